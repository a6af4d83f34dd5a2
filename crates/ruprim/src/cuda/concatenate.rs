//! Joining many arrays in one launch: `concatenate.cu`.

use ruda_core::Result;
use ruda_tensor::{
    Tensor,
    cuda::{ACCESS_BYTES, Divisor, index_type},
};

use super::{
    instance::{Instance, arguments, instance},
    stream_for,
};

/// `kThreads` and `kPieces` in the kernel.
const THREADS: usize = 256;
const PIECES: usize = 16;

#[derive(Clone, Copy)]
#[repr(C)]
struct Piece {
    addresses: [usize; 2],
    words: usize,
    first_block: usize,
    row: Divisor,
}

/// `Problem` in the kernel.
#[repr(C)]
struct Arguments {
    pitch: usize,
    count: usize,
    pieces: [Piece; PIECES],
}

pub(super) fn kernel(word_bytes: usize, words: usize) -> Instance {
    instance!("ruprim/concatenate.cu", "concatenate", BYTES = word_bytes, INDEX = index_type(words))
}

/// All are contiguous, and have one dtype. Each array gives a part of each of the target's `rows`, which are not empty.
pub(crate) fn concatenate(arrays: &[&Tensor], rows: usize, target: &Tensor) -> Result<()> {
    let stream = stream_for(arrays.iter().copied(), target, None)?;
    let row_bytes = |x: &Tensor| x.size() / rows * x.dtype().size();
    let arrays: Vec<_> = arrays.iter().copied().filter(|array| array.size() > 0).collect();
    let bits = arrays.iter().chain([&target]).fold(ACCESS_BYTES, |bits, x| bits | x.address() | row_bytes(x));
    let word_bytes = 1 << bits.trailing_zeros();
    let (pitch, block_words) = (row_bytes(target) / word_bytes, THREADS * if word_bytes < 8 { 8 } else { 4 });
    let mut place = target.address();
    for some in arrays.chunks(PIECES) {
        let unused = Piece { addresses: [0; 2], words: 0, first_block: 0, row: Divisor::new(1) };
        let (mut arguments, mut blocks) = (Arguments { pitch, count: some.len(), pieces: [unused; PIECES] }, 0);
        for (piece, array) in arguments.pieces.iter_mut().zip(some) {
            let (addresses, row) = ([array.address(), place], row_bytes(array) / word_bytes);
            *piece = Piece { addresses, words: rows * row, first_block: blocks, row: Divisor::new(row) };
            (blocks, place) = (blocks + piece.words.div_ceil(block_words), place + row_bytes(array));
        }
        // SAFETY: the argument is the kernel's, and each piece reads its array and writes its columns of the target.
        unsafe { kernel(word_bytes, rows * pitch).launch(stream, [blocks, THREADS], 0, arguments![arguments])? };
    }
    Ok(())
}
