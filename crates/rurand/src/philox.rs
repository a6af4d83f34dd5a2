//! The block function, and a place in its stream.

const MULTIPLIERS: [u64; 2] = [0xd251_1f53, 0xcd9e_8d57];
const KEY_STEPS: [u32; 2] = [0x9e37_79b9, 0xbb67_ae85];
const ROUNDS: usize = 10;
/// What the key is changed by, times the number of the try, when an integer is drawn again.
const RETRY_STEP: u64 = 0x9e37_79b9_7f4a_7c15;

/// A key, and the counter of the next block of 128 bits. The low 32 bits of each are Philox's first word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct State {
    /// Chooses the stream.
    pub key: u64,
    /// It wraps.
    pub counter: u128,
}

impl State {
    /// The seed's low half is the key, and its high half is the counter's.
    pub fn seeded(seed: u128) -> Self {
        Self { key: seed as u64, counter: seed >> 64 << 64 }
    }

    /// So many blocks on.
    #[must_use]
    pub fn advanced(self, blocks: usize) -> Self {
        Self { counter: self.counter.wrapping_add(blocks as u128), ..self }
    }

    /// The next block, with its first word lowest.
    pub fn block(self) -> u128 {
        let [low, high] = self.block_at(self.counter as u32);
        u128::from(low) | u128::from(high) << 64
    }

    /// How many blocks differ only in the counter's first word.
    #[inline(always)]
    pub(crate) fn blocks_before_carry(self) -> usize {
        !(self.counter as u32) as usize + 1
    }

    pub(crate) fn retried(self, tries: u64) -> Self {
        Self { key: self.key ^ RETRY_STEP.wrapping_mul(tries), ..self }
    }

    /// With this for the counter's first word. A word has 64 bits to itself, which is how vectors multiply.
    #[inline(always)]
    fn block_at(self, first: u32) -> [u64; 2] {
        let low = |x: u64| x & 0xffff_ffff;
        let mut x =
            [first.into(), (self.counter >> 32) as u64, (self.counter >> 64) as u64, (self.counter >> 96) as u64];
        let mut key = [self.key as u32, (self.key >> 32) as u32];
        for _ in 0..ROUNDS {
            let [a, b] = [low(x[0]) * MULTIPLIERS[0], low(x[2]) * MULTIPLIERS[1]];
            x = [b >> 32 ^ x[1] ^ u64::from(key[0]), b, a >> 32 ^ x[3] ^ u64::from(key[1]), a];
            key = [key[0].wrapping_add(KEY_STEPS[0]), key[1].wrapping_add(KEY_STEPS[1])];
        }
        [low(x[0]) | x[1] << 32, low(x[2]) | x[3] << 32]
    }

    /// The next blocks, in halves.
    #[inline(always)]
    pub(crate) fn fill(mut self, mut blocks: &mut [[u64; 2]]) {
        while !blocks.is_empty() {
            let (first, run) = (self.counter as u32, blocks.len().min(self.blocks_before_carry()));
            for (index, block) in blocks[..run].iter_mut().enumerate() {
                *block = self.block_at(first.wrapping_add(index as u32));
            }
            (self, blocks) = (self.advanced(run), &mut blocks[run..]);
        }
    }
}
