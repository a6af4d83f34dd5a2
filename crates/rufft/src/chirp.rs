//! Bluestein's algorithm: a transform of any length is a convolution with a chirp, which a smooth length can do.

use std::slice;

use ruda_core::{DType, Device, Result, c128};
use ruda_tensor::Tensor;
use ruprim::{Apply, Function};

use crate::{
    pass::{Pass, blank_lines, line_len, part},
    recipe::{Key, Recipe},
    roots::root,
};

/// The length of the convolution: 1, 3 or 5 times a power of two.
pub(crate) fn padded_len(n: usize) -> usize {
    [1, 3, 5].map(|odd| (2 * n - 1).div_ceil(odd).next_power_of_two() * odd).into_iter().fold(usize::MAX, usize::min)
}

/// The chirp, and the spectrum that the convolution multiplies by. They are complex128, on the CPU.
pub(crate) fn tables(key: Key) -> Result<[Tensor; 2]> {
    let (n, padded) = (key.n, padded_len(key.n));
    let (factors, filter) =
        (Tensor::empty(&[n], DType::C128, Device::Cpu)?, Tensor::zeros(&[padded], DType::C128, Device::Cpu)?);
    // SAFETY: the tensors are new, and dense.
    let [chirp, taps] =
        [&factors, &filter].map(|x| unsafe { slice::from_raw_parts_mut(x.address() as *mut c128, x.size()) });
    let mut square = 0;
    for (j, factor) in chirp.iter_mut().enumerate() {
        *factor = root(square, 2 * n);
        (taps[j], taps[(padded - j) % padded]) = (factor.conj(), factor.conj());
        square = (square + 2 * j + 1) % (2 * n);
    }
    let host =
        Key { device: Device::Cpu, dtype: DType::C128, is_across: false, limit: usize::MAX, ..key.complex(padded) };
    Recipe::new(host)?.run(Pass { scale: 1.0 / padded as f64, ..Pass::plain(&filter, &filter) })?;
    Ok([factors, filter])
}

pub(crate) struct Chirp {
    pub(crate) inner: Recipe,
    pub(crate) factors: Tensor,
    pub(crate) spectrum: Tensor,
}

impl Chirp {
    pub(crate) fn new(key: Key) -> Result<Self> {
        let [factors, spectrum] = tables(key)?.map(|table| table.astype(key.dtype)?.to(key.device));
        let inner = Recipe::new(Key { is_across: false, ..key.complex(padded_len(key.n)) })?;
        Ok(Self { inner, factors: factors?, spectrum: spectrum? })
    }

    pub(crate) fn run(&self, Pass { source, target, conjugates, scale, .. }: Pass) -> Result<()> {
        let (n, padded) = (line_len(source), self.spectrum.size());
        let (signal, product) =
            (blank_lines(source, padded, source.dtype())?, blank_lines(source, padded, source.dtype())?);
        let multiply = |x: &Tensor, table: &Tensor, out: &Tensor| {
            Apply::new(Function::Multiply, &[x.into(), table.into()]).out(out).run()
        };
        let conjugate = |x: &Tensor, out: &Tensor| Apply::new(Function::Conj, &[x.into()]).out(out).run();
        let head = part(&signal, 0..n);
        multiply(&if conjugates[0] { conjugate(source, &head)? } else { source.clone() }, &self.factors, &head)?;
        part(&signal, n..padded).assign(&Tensor::zeros(&[], source.dtype(), source.device())?)?;
        self.inner.run(Pass::plain(&signal, &product))?;
        multiply(&product, &self.spectrum, &product)?;
        self.inner.run(Pass { conjugates: [true; 2], scale, ..Pass::plain(&product, &signal) })?;
        multiply(&head, &self.factors, target)?;
        if conjugates[1] { conjugate(target, target).map(drop) } else { Ok(()) }
    }
}
