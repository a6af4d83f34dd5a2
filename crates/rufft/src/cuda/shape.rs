//! How a kernel lays out a length: its stages, and its threads.

use smallvec::SmallVec;

use crate::chirp::padded_len;

/// A larger prime factor goes through a chirp.
const LARGEST_PRIME: usize = 31;
const LARGEST_COMPOSITE: usize = 16;
const USUAL_THREADS: usize = 256;
const MOST_THREADS: usize = 512;
/// How much of each row a block takes, when its lines run across the rows.
const ROW_BYTES: usize = 128;
/// The least that memory moves.
pub(super) const SECTOR_BYTES: usize = 32;
/// What a block's lines take at most, so that two blocks can share a multiprocessor.
pub(super) const BLOCK_BYTES: usize = 64 << 10;

pub(super) type Radices = SmallVec<[u8; 8]>;

/// The length that the stages transform.
pub(super) fn staged_len(len: usize) -> usize {
    let mut rest = len;
    for factor in 2..=LARGEST_PRIME {
        while rest.is_multiple_of(factor) {
            rest /= factor;
        }
    }
    if rest == 1 { len } else { padded_len(len) }
}

/// The fewest, and then the most even. An odd one goes first, since its writes meet in no bank.
pub(super) fn radices(len: usize) -> Radices {
    fn best(len: usize, most: usize) -> Option<Radices> {
        let is_radix =
            |radix: &usize| *radix <= LARGEST_COMPOSITE || (2..*radix).all(|factor| !radix.is_multiple_of(factor));
        let with = |radix: usize| best(len / radix, radix).map(|rest| rest.into_iter().chain([radix as u8]).collect());
        let all = (2..=most).filter(|&radix| len.is_multiple_of(radix)).filter(is_radix).filter_map(with);
        let cost = |radices: &Radices| (radices.len(), radices.iter().map(|&radix| u32::from(radix)).sum::<u32>());
        if len == 1 { Some(Radices::new()) } else { all.min_by_key(cost) }
    }
    let mut radices = best(len, LARGEST_PRIME).filter(|_| len > 1).unwrap_or_else(|| Radices::from_slice(&[1]));
    radices.sort_by_key(|&radix| (radix % 2 == 0, u8::MAX - radix));
    radices
}

/// A block's lines, and the threads and the shared elements of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Block {
    pub(super) lines: usize,
    pub(super) lanes: usize,
    pub(super) pitch: usize,
    /// Its threads move all its lines between them, since each line's own would use only part of a sector.
    pub(super) moves_together: bool,
}

impl Block {
    /// For complex numbers of `size` bytes, of which a block may keep `room`.
    pub(super) fn new(radices: &[u8], size: usize, room: usize, is_across: bool) -> Self {
        let len: usize = radices.iter().map(|&radix| usize::from(radix)).product();
        let butterflies = len / radices.iter().max().map_or(1, |&radix| radix.into());
        let filling = (USUAL_THREADS / butterflies).min(room / (len + 32)).max(1);
        let lines = if is_across { 1 << filling.max(ROW_BYTES / size).min(room / len).max(1).ilog2() } else { filling };
        let lanes = butterflies.div_ceil(butterflies.div_ceil(MOST_THREADS / lines));
        // The lines that a warp's threads are in start in different banks.
        let banks = 128 / size;
        let offset = if is_across { (banks / lines).max(1) } else { lanes };
        let moves_together = !is_across && lanes * size < SECTOR_BYTES;
        // Pairs of reals have one frequency more, which then needs a place too.
        let used = len + len / banks + usize::from(moves_together);
        let pitch =
            if moves_together && lanes == 1 { used | 1 } else { used + (offset + banks - used % banks) % banks };
        Self { lines, lanes, pitch, moves_together }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_has_stages_and_a_block() {
        assert_eq!([512, 500, 1024].map(|len| radices(len).to_vec()), [[8, 8, 8], [5, 10, 10], [16, 8, 8]]);
        for len in (1..=8192).map(staged_len).filter(|&len| len <= 8192) {
            let stages = radices(len);
            assert_eq!(stages.iter().map(|&radix| usize::from(radix)).product::<usize>(), len);
            for Block { lines, lanes, pitch, .. } in
                [false, true].map(|is_across| Block::new(&stages, 8, 8192, is_across))
            {
                assert!(lines * lanes <= MOST_THREADS && lines * pitch * 8 <= BLOCK_BYTES * 2, "{len}");
            }
        }
    }
}
