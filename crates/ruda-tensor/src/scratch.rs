//! Laying out scratch memory, so that pieces whose lives do not meet share memory.

use std::ops::Range;

/// Memory that some steps use.
#[derive(Clone, Debug, Default)]
pub struct Piece {
    pub(crate) bytes: usize,
    /// The steps from its first use to its last.
    pub(crate) life: Range<usize>,
}

impl Piece {
    /// Notes a use of the first so many bytes.
    pub fn extend(&mut self, bytes: usize, step: usize) {
        self.bytes = self.bytes.max(bytes);
        self.life = if self.life.is_empty() { step } else { self.life.start.min(step) }..self.life.end.max(step + 1);
    }
}

/// The offset of each piece, and the bytes that they all take. `room` gives what a piece's bytes take up.
pub fn lay_out(pieces: &[Piece], room: impl Fn(usize) -> usize) -> (Vec<usize>, usize) {
    let mut order: Vec<_> = (0..pieces.len()).filter(|&piece| !pieces[piece].life.is_empty()).collect();
    order.sort_by_key(|&piece| pieces[piece].life.start);
    let (mut offsets, mut total) = (vec![0; pieces.len()], 0);
    // Each with the end of its life, in the order of their addresses.
    let mut live: Vec<(Range<usize>, usize)> = Vec::new();
    for piece in order {
        let Piece { bytes, ref life } = pieces[piece];
        let bytes = room(bytes);
        live.retain(|other| other.1 > life.start);
        let after = |position: usize| position.checked_sub(1).map_or(0, |before| live[before].0.end);
        let gap =
            (0..live.len()).find(|&position| after(position) + bytes <= live[position].0.start).unwrap_or(live.len());
        offsets[piece] = after(gap);
        total = total.max(offsets[piece] + bytes);
        live.insert(gap, (offsets[piece]..offsets[piece] + bytes, life.end));
    }
    (offsets, total)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_needs_room_for_two() {
        let chain: Vec<_> = (0..5).map(|step| Piece { bytes: 1000, life: step..step + 2 }).collect();
        assert_eq!(lay_out(&chain, |bytes| bytes + 88), (vec![0, 1088, 0, 1088, 0], 2176));
    }
}
