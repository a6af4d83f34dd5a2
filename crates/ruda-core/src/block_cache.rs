//! The bookkeeping of a caching allocator, which every backend shares.

use std::collections::BTreeMap;

/// A device's memory use, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// Held by live tensors, or by dead ones that a stream may still read.
    pub allocated: usize,
    /// Free, and kept for reuse.
    pub cached: usize,
    /// The most that `allocated` has been.
    pub peak: usize,
}

/// Memory from a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    /// Its first byte.
    pub address: usize,
    /// Its [`size_class`].
    pub bytes: usize,
    /// The stream whose later work may reuse it without waiting.
    pub stream: usize,
}

/// Rounds a request up to one of eight sizes per doubling, so that near sizes share blocks.
pub fn size_class(bytes: usize) -> usize {
    let bytes = bytes.max(1);
    bytes.next_multiple_of((1 << bytes.ilog2() >> 3).max(512))
}

/// Free blocks, by stream and size.
#[derive(Debug, Default)]
pub struct BlockCache {
    /// From stream, size and time of release to address.
    free: BTreeMap<(usize, usize, u64), usize>,
    releases: u64,
    bytes: usize,
}

impl BlockCache {
    /// The bytes held.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The latest block of this size that `stream` released: the likeliest to be in a cache.
    pub fn take(&mut self, bytes: usize, stream: usize) -> Option<Block> {
        let (&key, _) = self.free.range((stream, bytes, 0)..=(stream, bytes, u64::MAX)).next_back()?;
        self.remove(key)
    }

    /// Keeps a block for reuse.
    pub fn put(&mut self, block: Block) {
        self.releases += 1;
        self.bytes += block.bytes;
        self.free.insert((block.stream, block.bytes, self.releases), block.address);
    }

    /// Removes the oldest blocks until at most `limit` bytes remain. The caller frees them.
    #[must_use]
    pub fn trim(&mut self, limit: usize) -> Vec<Block> {
        if self.bytes <= limit {
            return Vec::new();
        }
        let mut keys: Vec<_> = self.free.keys().copied().collect();
        // A block that exceeds the limit alone must go anyway, so it goes first and spares the rest.
        keys.sort_unstable_by_key(|&(_, bytes, released)| (bytes <= limit, released));
        keys.into_iter().map_while(|key| if self.bytes > limit { self.remove(key) } else { None }).collect()
    }

    fn remove(&mut self, key @ (stream, bytes, _): (usize, usize, u64)) -> Option<Block> {
        let address = self.free.remove(&key)?;
        self.bytes -= bytes;
        Some(Block { address, bytes, stream })
    }
}

/// A device's free blocks, and a count of those in use.
#[derive(Debug, Default)]
pub struct Ledger {
    /// The free blocks.
    pub cache: BlockCache,
    allocated: usize,
    peak: usize,
}

impl Ledger {
    /// Counts a block, cached or fresh, as in use.
    pub fn lend(&mut self, block: Block) {
        self.allocated += block.bytes;
        self.peak = self.peak.max(self.allocated);
    }

    /// Keeps a block that was lent for reuse.
    pub fn take_back(&mut self, block: Block) {
        self.allocated -= block.bytes;
        self.cache.put(block);
    }

    /// The counts.
    pub fn stats(&self) -> MemoryStats {
        MemoryStats { allocated: self.allocated, cached: self.cache.bytes, peak: self.peak }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_waste_at_most_an_eighth() {
        for bytes in (4096..1 << 24).step_by(4099) {
            assert!((bytes..=bytes + bytes / 8).contains(&size_class(bytes)));
        }
    }

    #[test]
    fn a_block_goes_only_to_its_own_stream() {
        let mut cache = BlockCache::default();
        let block = Block { address: 4096, bytes: 512, stream: 1 };
        cache.put(block);
        assert_eq!(cache.take(512, 2), None);
        assert_eq!(cache.take(512, 1), Some(block));
        assert_eq!(cache.bytes(), 0);
    }

    #[test]
    fn trimming_drops_the_oldest() {
        let mut cache = BlockCache::default();
        for (address, bytes) in [(1, 1024), (2, 512), (3, 512), (4, 4096)] {
            cache.put(Block { address, bytes, stream: 0 });
        }
        let dropped: Vec<_> = cache.trim(1024).iter().map(|block| block.address).collect();
        assert_eq!(dropped, [4, 1]);
    }
}
