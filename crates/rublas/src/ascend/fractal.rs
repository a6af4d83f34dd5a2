//! FRACTAL_NZ, the cube's layout: a matrix as strips that are 32 bytes of the cube's dtype wide.

use ruda_core::Result;
use ruda_tensor::ascend::{Array, Program};

/// The rows of a tile, and the columns of a result's.
pub(super) const SIDE: usize = 16;

/// From `[count, rows, columns]`, of whole tiles, to `[count, strips, tiles, SIDE, width]`.
pub(super) fn tiled(program: &mut Program, matrices: &Array, width: usize) -> Result<Array> {
    let [count, rows, columns] = matrices.shape[..] else { unreachable!("a stack of matrices has three axes") };
    let strips = program.transpose(&matrices.shaped(&[count, rows, columns / width, width]), &[0, 2, 1, 3])?;
    Ok(strips.shaped(&[count, columns / width, rows / SIDE, SIDE, width]))
}

/// Back to `[count, rows, columns]`, without what lies beyond those.
pub(super) fn untiled(program: &mut Program, tiles: &Array, rows: usize, columns: usize) -> Result<Array> {
    let (count, strips, height) = (tiles.shape[0], tiles.shape[1], tiles.shape[2] * SIDE);
    let padded = program.transpose(&tiles.shaped(&[count, strips, height, SIDE]), &[0, 2, 1, 3])?;
    let pitch = (strips * SIDE) as isize;
    program.select(&padded, &[(count, height as isize * pitch), (rows, pitch), (columns, 1)])
}
