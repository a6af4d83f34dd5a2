//! Incomplete factorisations, a row at a time.

use std::ops::Range;

use ruda_core::Result;

use super::{
    elements,
    number::{Index, Number},
    own,
};
use crate::{compressed::Compressed, factor::Method, triangular::Analysis};

/// Overwrites the values, which are the caller's own copy. Every row has a pivot.
pub(crate) fn factor(a: &Compressed, analysis: &Analysis, method: Method) -> Result<()> {
    typed!(a.values.dtype(), a.indices.dtype(), run(a, analysis, method));
    Ok(())
}

fn run<T: Number, I: Index>(a: &Compressed, analysis: &Analysis, method: Method) {
    let [offsets, indices, pivots] = [&a.offsets, &a.indices, &analysis.diagonal.starts].map(elements::<I>);
    // SAFETY: nothing else has the copy.
    let values = unsafe { own::<T>(&a.values, 0..a.len()) };
    for row in 0..a.rows() {
        let (start, pivot, end) = (offsets[row].get(), pivots[row].get(), offsets[row + 1].get());
        for entry in start..pivot {
            let above = indices[entry].get();
            let (its_start, its_pivot, its_end) = (offsets[above].get(), pivots[above].get(), offsets[above + 1].get());
            let mut value = values[entry];
            if method == Method::Lu {
                value = value.over(values[its_pivot]);
                let ranges = [entry + 1..end, its_pivot + 1..its_end];
                for_each_common(indices, ranges, |own, its| {
                    let product = value * values[its];
                    values[own] -= product;
                });
            } else {
                let ranges = [start..entry, its_start..its_pivot];
                for_each_common(indices, ranges, |own, its| value -= values[own] * values[its].conjugate());
                value = value.over(values[its_pivot]);
                values[pivot] -= value * value.conjugate();
            }
            values[entry] = value;
        }
        if method == Method::Cholesky {
            values[pivot] = values[pivot].root();
        }
    }
}

/// Visits the pairs of entries that have one column. It walks the shorter run, so that a dense row costs little.
#[inline(always)]
fn for_each_common<I: Index>(indices: &[I], [own, its]: [Range<usize>; 2], mut visit: impl FnMut(usize, usize)) {
    let is_swapped = its.len() < own.len();
    let (short, mut long) = if is_swapped { (its, own) } else { (own, its) };
    for entry in short {
        match indices[long.clone()].binary_search(&indices[entry]) {
            Ok(place) if is_swapped => visit(long.start + place, entry),
            Ok(place) => visit(entry, long.start + place),
            Err(place) => long.start += place,
        }
    }
}
