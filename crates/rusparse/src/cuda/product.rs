//! Each format's product: `tiles.cu` and `carries.cu`, or `ell.cu`.

use ruda_core::{DType, Result, c128};
use ruda_tensor::Tensor;

use super::{Kernel, Problem, THREADS};
use crate::{
    compressed::Compressed,
    entries::Entries,
    matrix::Ell,
    product::Operands,
    steps::{cached, counting},
};

/// The products that a tile keeps in shared memory, and the most columns that they are of.
const TILE_TERMS: usize = 1024;
const MOST_LANES: usize = 32;
/// Wide tiles keep more, so as to have this many steps. Every tile of CSR has a multiple of it.
const LEAST_STEPS: usize = 64;

/// Some sizes, and then alpha and beta.
fn with_factors(sizes: &[usize], operands: Operands) -> Vec<usize> {
    let [alpha, beta] = [operands.alpha, operands.beta].map(|factor| factor.to::<c128>());
    [sizes, &[alpha.re, alpha.im, beta.re, beta.im].map(|part| part.to_bits() as usize)].concat()
}

pub(crate) fn of_rows(a: &Compressed, operands: Operands) -> Result<()> {
    let (lanes, block_columns) = match a.values.shape()[1..] {
        [height, width] => (height, width),
        _ => (operands.width.next_power_of_two().min(MOST_LANES), 0),
    };
    let steps = (TILE_TERMS / lanes).max(if block_columns > 0 { 1 } else { LEAST_STEPS });
    let grain = if block_columns > 0 { steps } else { LEAST_STEPS };
    let first_rows = cached(&a.cache.first_rows, || {
        let device = a.offsets.device();
        let starts = ruprim::add(&a.offsets.narrow(0, 0..a.rows()), &counting(a.rows(), DType::I64, device)?)?;
        let marks = Tensor::arange(0, (a.rows() + a.len() + TILE_TERMS + 1) as i64, grain as i64, DType::I64, device)?;
        ruprim::searchsorted(&starts, &marks, ruprim::Side::Left, None)
    })?;
    let kernel = Kernel::Tiles { lanes, steps, block_columns, lists_rows: false };
    let sizes = [steps / grain, (a.rows() + a.len()).div_ceil(steps), lanes];
    in_tiles(kernel, [&a.offsets, &a.indices, &a.values], Some(first_rows), sizes, operands)
}

/// Adds the product to `out`.
pub(crate) fn add_entries(a: &Entries, operands: Operands) -> Result<()> {
    let kernel = Kernel::Tiles { lanes: 1, steps: TILE_TERMS, block_columns: 0, lists_rows: true };
    in_tiles(kernel, [&a.rows, &a.columns, &a.values], None, [0, a.len().div_ceil(TILE_TERMS), 1], operands)
}

fn in_tiles(
    kernel: Kernel,
    [rows, indices, values]: [&Tensor; 3],
    first_rows: Option<&Tensor>,
    [grains, tiles, lanes]: [usize; 3],
    operands: Operands,
) -> Result<()> {
    let Operands { x, addend, out, width, .. } = operands;
    // Each tile's carry, and then its row.
    let rows_at = (tiles * width * out.dtype().size()).div_ceil(8);
    let scratch = Tensor::empty(&[rows_at + tiles], DType::I64, out.device())?;
    let (carry_rows, chunks) = (scratch.narrow(0, rows_at..rows_at + tiles), width.div_ceil(lanes));
    let (written, sizes) = (&[out, &scratch, &carry_rows], [indices.size(), width, chunks, grains]);
    let read = &[Some(rows), Some(indices), Some(values), first_rows, Some(x), addend];
    let problem = Problem { read, written, words: &with_factors(&sizes, operands) };
    // SAFETY: these are the problems of `tiles.cu` and `carries.cu`.
    unsafe {
        kernel.of(x, indices).launch(tiles * chunks * THREADS, problem)?;
        let problem = Problem { read: &[], written, words: &[tiles, width] };
        Kernel::Carries.of(out, &scratch).launch(tiles.saturating_sub(1) * width, problem)
    }
}

pub(crate) fn of_ell(a: &Ell, operands: Operands) -> Result<()> {
    let Operands { x, addend, out, .. } = operands;
    let words = &with_factors(&[out.size(), a.values.shape()[0]], operands);
    let problem = Problem { read: &[Some(&a.indices), Some(&a.values), Some(x), addend], written: &[out], words };
    // SAFETY: this is the problem of `ell.cu`.
    unsafe { Kernel::Ell.of(x, &a.indices).launch(out.size(), problem) }
}
