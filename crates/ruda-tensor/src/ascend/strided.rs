//! From tensors to dense, aligned arrays, and back.
//!
//! The DSL has no slice. But once an axis is first, a slice of it is a prefix, so transposes can cut out any view that
//! runs forward. And joining a few elements in front of an unaligned run moves it to an aligned address.

use std::cmp::Reverse;

use ruda_ascend::ALIGNMENT;
use ruda_core::{Result, Shape, merge_axes};

use super::{Array, Program, arrange::word, array::Place, bucket, declined};
use crate::Tensor;

/// How a view's elements lie in the memory that it spans. Its axes of length one are left out.
struct Nest {
    /// The first is a bucket, if the view has gaps and that axis is outermost.
    lens: Shape,
    /// The lengths and strides of the loops that have gaps in them, outermost first.
    cuts: Vec<(usize, usize)>,
    /// The order of the axes once the gaps are cut out.
    order: Shape,
    span: usize,
}

impl Nest {
    fn new(axes: impl Iterator<Item = (usize, isize)>) -> Result<Self> {
        let (mut lens, strides): (Shape, Vec<_>) = axes.filter(|axis| axis.0 > 1).unzip();
        let mut order: Shape = (0..lens.len()).collect();
        order.sort_by_key(|&axis| Reverse(strides[axis]));
        let span = order.iter().rev().try_fold(1, |span, &axis| match usize::try_from(strides[axis]) {
            Ok(stride) if stride >= span => Ok(span + stride * (lens[axis] - 1)),
            _ => Err(declined("strides that run backward or overlap")),
        })?;
        if span > lens.iter().product() && order[0] == 0 {
            lens[0] = bucket(lens[0], strides[0] as usize);
        }
        let (ordered_lens, ordered_strides): (Vec<_>, Vec<_>) =
            order.iter().map(|&axis| (lens[axis], strides[axis])).unzip();
        let runs = merge_axes(&ordered_lens, [&ordered_strides]);
        let cuts: Vec<_> = runs.iter().map(|run| (run.len, run.strides[0] as usize)).filter(|run| run.1 > 1).collect();
        // The axes of the run that has no gaps end up first.
        let dense =
            order.iter().filter(|&&axis| cuts.last().is_none_or(|cut| (strides[axis] as usize) < cut.1)).count();
        order.rotate_right(dense);
        Ok(Self { lens, cuts, order, span })
    }
}

impl Program {
    /// The tensor's elements. It is not empty.
    pub fn load(&mut self, tensor: &Tensor) -> Result<Array> {
        let distinct = self.load_distinct(tensor)?;
        self.broadcast(&distinct, tensor.shape())
    }

    /// The same, with length one along the axes that repeat an element.
    pub fn load_distinct(&mut self, tensor: &Tensor) -> Result<Array> {
        let axes: Vec<_> =
            tensor.layout().axes().map(|(len, stride)| (if stride == 0 { 1 } else { len }, stride)).collect();
        let span = self.load_run(tensor, Nest::new(axes.iter().copied())?.span)?;
        self.select(&span, &axes)
    }

    /// The elements that these lengths and strides reach from the start of an array.
    pub fn select(&mut self, array: &Array, axes: &[(usize, isize)]) -> Result<Array> {
        let nest = Nest::new(axes.iter().copied())?;
        let cut = self.cut(array, &nest)?.pop().unwrap_or_else(|| array.clone());
        let stored = cut.shaped(&nest.order.iter().map(|&axis| nest.lens[axis]).collect::<Shape>());
        let back: Shape =
            (0..nest.order.len()).filter_map(|axis| nest.order.iter().position(|&own| own == axis)).collect();
        Ok(self.transpose(&stored, &back)?.shaped(&axes.iter().map(|axis| axis.0).collect::<Shape>()))
    }

    /// Sets a tensor's elements to those of an array of its size and dtype.
    pub fn store(&mut self, tensor: &Tensor, array: &Array) -> Result<()> {
        let nest = Nest::new(tensor.layout().axes())?;
        let mut content = self.transpose(&array.shaped(&nest.lens), &nest.order)?;
        if !nest.cuts.is_empty() {
            let span = self.load_run(tensor, nest.span)?;
            for stage in self.cut(&span, &nest)?.iter().rev() {
                self.copy(stage, &content);
                content = self.transpose(stage, &[2, 0, 1])?;
            }
        }
        self.store_run(tensor, &content.shaped(&[nest.span]))
    }

    /// Each stage moves one loop from the front to the back, which leaves the gaps after its steps at the end.
    fn cut(&mut self, span: &Array, nest: &Nest) -> Result<Vec<Array>> {
        let (mut stages, mut moved) = (Vec::new(), 1);
        for &(len, stride) in &nest.cuts {
            let stage = self.transpose(&stages.last().unwrap_or(span).shaped(&[len, stride, moved]), &[1, 2, 0])?;
            stages.push(stage);
            moved *= len;
        }
        Ok(stages)
    }

    /// So many elements that lie end to end from a tensor's first.
    fn load_run(&mut self, tensor: &Tensor, len: usize) -> Result<Array> {
        self.read.push(tensor.clone());
        // What follows the run in its buffer may be what a kernel writes, which that kernel must not read too.
        let (buffer, end) = (tensor.ascend_buffer()?, tensor.address() + len * tensor.dtype().size());
        let end = if end < buffer.contents.end { end.next_multiple_of(ALIGNMENT).min(buffer.end) } else { buffer.end };
        let (aligned, skipped) = aligned_start(tensor, end);
        let mut run = aligned.clone();
        if skipped > 0 {
            let words = skipped + len * tensor.dtype().size() / aligned.dtype.size();
            let lead = self.empty(&[ALIGNMENT / aligned.dtype.size() - skipped], aligned.dtype);
            run = self.concatenate(&[lead, aligned.shaped(&[bucket(words, 1)])], 0)?.skipping(ALIGNMENT);
        }
        Ok(Array { dtype: tensor.dtype(), ..run.shaped(&[len]) })
    }

    fn store_run(&mut self, tensor: &Tensor, run: &Array) -> Result<()> {
        self.written.push(tensor.clone());
        let (buffer, end) = (tensor.ascend_buffer()?, tensor.address() + run.bytes());
        let (aligned, skipped) = aligned_start(tensor, if end == buffer.contents.end { buffer.end } else { end });
        let mut content = run.reinterpreted(aligned.dtype);
        if skipped > 0 {
            let (head, words) = (aligned.shaped(&[skipped]), content.size());
            content = self.concatenate(&[head, content.shaped(&[bucket(words, 1)])], 0)?.shaped(&[skipped + words]);
        }
        self.copy(&aligned, &content);
        Ok(())
    }
}

/// Words from the last aligned address that is not after the tensor's, and how many come before the tensor.
fn aligned_start(tensor: &Tensor, end: usize) -> (Array, usize) {
    let (dtype, skipped) = (word(tensor.dtype()), tensor.address() % ALIGNMENT);
    let place = Place::Memory { address: tensor.address() - skipped, end };
    (Array { place, dtype, shape: Shape::new() }, skipped / dtype.size())
}
