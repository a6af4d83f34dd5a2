//! Dense arrays in new arrangements. Elements move as integers, so every dtype keeps its bits.

use ruda_core::{DType, Kind, Result, Scalar, Shape, merge_axes};

use super::{Array, MOVE, Program, bucket, json, map::merged_broadcast};

/// TE nests a choice for each part, and a kernel has only so many arguments.
const MOST_PARTS: usize = 32;

/// The widest integer that the chip moves and that an element is made of.
pub(super) fn word(dtype: DType) -> DType {
    DType::of(Kind::Signed, dtype.size().min(4)).expect("there are integers of 1, 2 and 4 bytes")
}

/// With one more axis, over the words of an element.
fn in_words(array: &Array) -> Array {
    let dtype = word(array.dtype);
    Array { dtype, ..array.shaped(&[&array.shape[..], &[array.dtype.size() / dtype.size()]].concat()) }
}

impl Program {
    /// Axis `i` of the result is axis `order[i]` of the array.
    pub fn transpose(&mut self, array: &Array, order: &[usize]) -> Result<Array> {
        let shape: Shape = order.iter().map(|&axis| array.shape[axis]).collect();
        let words = in_words(array);
        let stride = |axis: usize| words.shape[axis + 1..].iter().product::<usize>() as isize;
        let (lens, strides): (Vec<_>, Vec<_>) =
            order.iter().chain([&order.len()]).map(|&axis| (words.shape[axis], stride(axis))).unzip();
        let runs = merge_axes(&lens, [&strides]);
        if runs.len() <= 1 {
            return Ok(array.shaped(&shape));
        }
        let place = |run: usize| runs.iter().filter(|other| other.strides > runs[run].strides).count();
        let (axes, mut stored): (Vec<_>, _) = ((0..runs.len()).map(place).collect(), vec![0; runs.len()]);
        axes.iter().zip(&runs).for_each(|(&axis, run)| stored[axis] = run.len);
        let input = [words.shaped(&stored)];
        let output = self.empty(&runs.iter().map(|run| run.len).collect::<Shape>(), words.dtype);
        let (entry, attributes) = (MOVE.entry("transpose"), json!({"axes": axes}));
        match axes[0] {
            0 => self.launch_rows(entry, &input, output.clone(), attributes).map(drop)?,
            _ => self.launch(entry, &input, std::slice::from_ref(&output), attributes)?,
        }
        Ok(Array { dtype: array.dtype, ..output.shaped(&shape) })
    }

    /// The array repeated along its axes of length one. It has the rank of `shape`, or a single element.
    pub fn broadcast(&mut self, array: &Array, shape: &[usize]) -> Result<Array> {
        let result = self.empty(shape, array.dtype);
        if array.size() == result.size() {
            return Ok(array.shaped(shape));
        }
        let ranked = if array.size() == 1 { array.shaped(&vec![1; shape.len()]) } else { array.clone() };
        let [source, target] = &merged_broadcast(&[in_words(&ranked), in_words(&result)])[..] else {
            unreachable!("two arrays give two")
        };
        let rows = bucket(target.shape[0], target.size() / target.shape[0]);
        let (source, target) = (source.with_rows(if source.shape[0] > 1 { rows } else { 1 }), target.with_rows(rows));
        let attributes = json!({"shape": target.shape[..]});
        self.launch(MOVE.entry("broadcast"), &[source], &[target], attributes).map(|()| result)
    }

    /// An array with one value throughout.
    pub fn full(&mut self, shape: &[usize], value: Scalar, dtype: DType) -> Result<Array> {
        if value.to_bits(dtype) == [0; 2] {
            return Ok(self.zeros(shape, dtype));
        }
        let number = self.number(value, dtype);
        self.broadcast(&number, shape)
    }

    /// Arrays of one dtype, end to end along an axis.
    pub fn concatenate(&mut self, parts: &[Array], axis: usize) -> Result<Array> {
        if let [only] = parts {
            return Ok(only.clone());
        }
        if parts.len() > MOST_PARTS {
            let groups =
                parts.chunks(MOST_PARTS).map(|group| self.concatenate(group, axis)).collect::<Result<Vec<_>>>()?;
            return self.concatenate(&groups, axis);
        }
        let mut shape = parts[0].shape.clone();
        shape[axis] = parts.iter().map(|part| part.shape[axis]).sum();
        let (result, rows) = (self.empty(&shape, parts[0].dtype), shape[..axis].iter().product::<usize>());
        let as_rows = |array: &Array| {
            let words = in_words(array);
            words.shaped(&[rows, words.size() / rows])
        };
        let inputs: Vec<_> = parts.iter().map(as_rows).collect();
        self.launch_rows(MOVE.entry("concat"), &inputs, as_rows(&result), json!({"axis": 1})).map(|_| result)
    }

    /// The array with `value` after it, up to this length along an axis.
    pub fn pad(&mut self, array: &Array, axis: usize, len: usize, value: Scalar) -> Result<Array> {
        let mut shape = array.shape.clone();
        if shape[axis] == len {
            return Ok(array.clone());
        }
        if shape[..axis].iter().all(|&len| len == 1) {
            shape[axis] = len;
            let padded = self.full(&shape, value, array.dtype)?;
            self.copy(&padded, array);
            return Ok(padded);
        }
        shape[axis] = len - shape[axis];
        let border = self.full(&shape, value, array.dtype)?;
        self.concatenate(&[array.clone(), border], axis)
    }
}
