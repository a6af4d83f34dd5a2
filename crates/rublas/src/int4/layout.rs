//! How the kernels find a weight.
//!
//! A slab holds 16 rows over 128 steps of k: 256 words of codes, and then a word for each row of each piece. A piece
//! is a run of steps in one group, and its word is a float32 scale with the zero point in its last four bits.
//!
//! On the CPU a word of codes is eight steps of a row, and the 16 rows' words lie side by side. On CUDA it is a lane's
//! share of the left operand of one `mma.sync` or `wgmma`, whose rows `i` and `i + 8` are rows `2i` and `2i + 1`.

use ruda_core::{DType, Device, Layout, Result};
use ruda_tensor::Tensor;
use ruprim::{OutOfRange, Padding, bitwise_and, bitwise_or, bitwise_right_shift};

use super::Int4Parts;

pub(crate) const ROWS: usize = 16;
pub(crate) const DEPTH: usize = 128;
pub(crate) const CODE_WORDS: usize = ROWS * DEPTH / 8;
pub(crate) const ZERO_BITS: u32 = 15;

#[derive(Clone, Debug)]
pub(crate) struct Packed {
    /// uint32, `[tiles of rows, slabs, words]`.
    pub(crate) words: Tensor,
    /// The steps in a piece: 32, 64 or 128.
    pub(crate) piece: usize,
    /// int32: the column at each step, or -1. It is needed where a group is scattered, or is not whole pieces.
    pub(crate) order: Option<Tensor>,
    /// A piece of each group.
    first_pieces: Vec<i32>,
}

/// The lengths that a slab's rows and steps are cut into, and the order that those axes are stored in. Axis 0 counts
/// the tiles, and the first after the rows' counts the slabs.
fn arrangement(device: Device) -> (&'static [usize], &'static [usize], &'static [isize]) {
    match device {
        Device::Cuda(_) => (&[8, 2], &[2, 4, 2, 4, 2], &[0, 3, 4, 1, 7, 5, 8, 6, 2]),
        _ => (&[16], &[16, 8], &[0, 2, 3, 1, 4]),
    }
}

fn columns(x: &Tensor, chosen: &[i32]) -> Result<Tensor> {
    ruprim::take(x, &Tensor::from_slice(chosen, &[chosen.len()])?.to(x.device())?, Some(1), OutOfRange::Raise, None)
}

fn padded(x: &Tensor, lens: [usize; 2]) -> Result<Tensor> {
    ruprim::pad(x, &[0, 1].map(|axis| [0, lens[axis] - x.shape()[axis]]), Padding::Constant(&[[0.into(); 2]]))
}

/// The bytes of a contiguous tensor, as another dtype.
pub(super) fn bits_as(x: &Tensor, dtype: DType, shape: &[usize]) -> Result<Tensor> {
    let layout = Layout::contiguous(shape)?;
    assert!(x.is_contiguous() && layout.size() * dtype.size() == x.size() * x.dtype().size());
    assert!(x.address().is_multiple_of(dtype.size()));
    // SAFETY: as asserted.
    Ok(unsafe { x.reinterpret(dtype, layout, 0) })
}

/// Two codes to a byte along the last axis, which has length two, the first in the low half.
fn paired(codes: &Tensor) -> Result<Tensor> {
    let [low, high] = [0, 1].map(|half| codes.narrow(codes.rank() - 1, half..half + 1));
    bitwise_or(&low, &ruprim::bitwise_left_shift(&high, 4)?)?.contiguous()
}

/// The codes in the bytes of any tensor, in order.
pub(super) fn nibbles(x: &Tensor) -> Result<Tensor> {
    let bytes = bits_as(&x.copy()?, DType::U8, &[x.size() * x.dtype().size()])?;
    ruprim::stack(&[&bitwise_and(&bytes, 15)?, &bitwise_right_shift(&bytes, 4)?], 1, None, None)
}

impl Packed {
    pub(super) fn new(parts: &Int4Parts, groups: Option<&[u32]>) -> Result<Self> {
        let ([n, k], size, device) =
            ([0, 1].map(|axis| parts.codes.shape()[axis]), parts.group_size, parts.codes.device());
        let count = k.div_ceil(size);
        let piece = [128, 64].into_iter().find(|&piece| count == 1 || size.is_multiple_of(piece)).unwrap_or(32);
        let mut members = vec![Vec::new(); count];
        (0..k).for_each(|column| {
            members[groups.map_or(column / size, |groups| groups[column] as usize)].push(column as i32)
        });
        let (mut order, mut first_pieces, mut owners) = (Vec::new(), Vec::new(), Vec::new());
        for (group, members) in members.iter().enumerate() {
            first_pieces.push(if members.is_empty() { 0 } else { owners.len() as i32 });
            order.extend(members);
            order.resize(order.len().next_multiple_of(piece), -1);
            owners.resize(order.len() / piece, group as i32);
        }
        order.resize(order.len().next_multiple_of(DEPTH), -1);
        owners.resize(order.len() / piece, 0);
        let is_in_order = (0..k as i32).eq(order[..k].iter().copied());

        let (tiles, slabs) = (n.div_ceil(ROWS), order.len() / DEPTH);
        let codes = if is_in_order { parts.codes.clone() } else { columns(&parts.codes, &order)? };
        let (rows, steps, axes) = arrangement(device);
        let codes =
            padded(&codes, [tiles * ROWS, order.len()])?.reshaped(&[&[tiles], rows, &[slabs], steps].concat())?;
        let codes = paired(&codes.transpose(axes)?.reshape(&[-1, 2])?)?;

        let scales = bits_as(&parts.scales.astype(DType::F32)?.copy()?, DType::U32, &[n, count])?;
        let parameters = bitwise_or(&bitwise_and(&scales, !ZERO_BITS)?, &parts.zeros)?;
        let parameters = padded(&columns(&parameters, &owners)?, [tiles * ROWS, owners.len()])?;
        let parameters = parameters.reshaped(&[tiles, ROWS, owners.len()])?.moved(1, 2);
        let both = [
            bits_as(&codes, DType::U32, &[tiles, slabs, CODE_WORDS])?,
            parameters.reshaped(&[tiles, slabs, ROWS * DEPTH / piece])?,
        ];
        let order = (!is_in_order).then(|| Tensor::from_slice(&order, &[order.len()])?.to(device)).transpose()?;
        Ok(Self { words: ruprim::concatenate(&both.each_ref(), Some(2), None, None)?, piece, order, first_pieces })
    }

    /// The codes, the zero points and the float32 scales.
    pub(super) fn unpacked(&self, [n, k]: [usize; 2]) -> Result<[Tensor; 3]> {
        let ([tiles, slabs, words], (rows, steps, axes)) = (self.lens(), arrangement(self.words.device()));
        let lens = [&[tiles], rows, &[slabs], steps].concat();
        let stored = nibbles(&self.words.narrow(2, 0..CODE_WORDS))?
            .reshaped(&axes.iter().map(|&axis| lens[axis as usize]).collect::<Vec<_>>())?;
        let back: Vec<_> = (0..axes.len() as isize)
            .filter_map(|axis| Some(axes.iter().position(|&own| own == axis)? as isize))
            .collect();
        let mut codes = stored.transpose(&back)?.reshaped(&[tiles * ROWS, slabs * DEPTH])?.narrow(0, 0..n);
        if let Some(order) = &self.order {
            let mut places = vec![0; k];
            order
                .to_vec::<i32>()?
                .into_iter()
                .zip(0..)
                .filter(|step| step.0 >= 0)
                .for_each(|(column, step)| places[column as usize] = step);
            codes = columns(&codes, &places)?;
        }
        let pieces = slabs * DEPTH / self.piece;
        let parameters = self.words.narrow(2, CODE_WORDS..words).reshaped(&[tiles, pieces, ROWS])?.moved(1, 2);
        let parameters = columns(&parameters.reshaped(&[tiles * ROWS, pieces])?.narrow(0, 0..n), &self.first_pieces)?;
        let scales = bits_as(&bitwise_and(&parameters, !ZERO_BITS)?, DType::F32, parameters.shape())?;
        Ok([codes.narrow(1, 0..k).contiguous()?, bitwise_and(&parameters, ZERO_BITS)?.astype(DType::U8)?, scales])
    }

    /// The tiles of rows, the slabs in each, and the words in a slab.
    pub(crate) fn lens(&self) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.words.shape()[axis])
    }
}
