//! Elementwise functions: the checks, and the dispatch to a backend.

mod brief;
mod composed;
mod expression;
mod formula;
mod table;
mod typing;

use std::str::FromStr;

pub use brief::{Brief, BriefOperand};
pub use composed::{clip, round, r#where};
pub use expression::{Expression, Term};
pub use formula::Formula;
pub(crate) use formula::{numeric_signature, unary_kernel};
use ruda_core::{DType, Device, Error, Kind, Named, Result, Shape, broadcast_shapes, ensure, error, with_element};
use ruda_tensor::{MAX_INPUTS, Operand, Tensor, Traversal, check_output, common_device};
pub use table::Function;
pub(crate) use table::functions;
pub(crate) use typing::{Inputs, Kernel, Rule, is_integer, real_part, widened};

use crate::{detour, lookup::check_range};

/// A call of an elementwise function, with every option.
///
/// ```
/// # use ruda_tensor::Tensor;
/// use ruprim::{Apply, Function};
///
/// let x = Tensor::from_slice(&[1, 2, 3], &[3])?;
/// Apply::new(Function::Add, &[(&x).into(), 10.into()]).out(&x).run()?;
/// assert_eq!(x.to_vec::<i32>()?, [11, 12, 13]);
/// # Ok::<(), ruda_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Apply<'a> {
    function: Function,
    operands: &'a [Operand<'a>],
    out: Option<&'a Tensor>,
    dtype: Option<DType>,
    mask: Option<&'a Tensor>,
}

impl Function {
    /// NumPy's name for it.
    #[inline]
    pub fn name(self) -> &'static str {
        self.entry().0
    }
}

impl FromStr for Function {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let mut functions = Self::ALL.iter().copied().chain([Self::MultiplyAdd]);
        functions.find(|function| function.name() == name).ok_or_else(|| error!(Value, "there is no function {name:?}"))
    }
}

impl<'a> Apply<'a> {
    /// The operands broadcast together.
    #[inline]
    pub fn new(function: Function, operands: &'a [Operand<'a>]) -> Self {
        Self { function, operands, out: None, dtype: None, mask: None }
    }

    ruda_core::setters! {
        /// Writes the result here. The operands broadcast to it, and it may overlap them.
        out(out: Option<&'a Tensor>);
        /// Computes in this dtype, whose kind is not below the operands'.
        dtype(dtype: Option<DType>);
        /// Changes `out` only where this bool array is true: NumPy's `where=`.
        mask(mask: Option<&'a Tensor>);
    }

    /// Queues the work on the current stream, and returns the result.
    #[inline]
    pub fn run(&self) -> Result<Tensor> {
        // A mask leaves some of `out` as it was.
        let inputs =
            self.operands.iter().filter_map(|operand| operand.tensor()).chain(self.mask).chain(self.mask.and(self.out));
        if let Some(detour) = detour(inputs, self.out) {
            return detour.if_declined(self.function.name(), |site| {
                let operands: Vec<_> = self.operands.iter().map(|&operand| site.of_operand(operand)).collect();
                Apply { operands: &operands, out: site.out(), mask: site.of_some(self.mask), ..*self }.run()
            });
        }
        self.check_and_run().named(self.function.name())
    }

    fn check_and_run(&self) -> Result<Tensor> {
        let ((_, names, rule), count) = (self.function.entry(), self.operands.len());
        ensure!(count == names.len(), Type, "{} operands are needed, not {count}", names.len());
        let arrays = names.iter().copied().zip(self.operands.iter().map(|operand| operand.tensor()));
        let device = common_device(arrays.chain([("out", self.out), ("where", self.mask)]))?;
        let conditions = usize::from(self.function == Function::Where);
        let [input, output] = typing::signature(rule, &self.operands[conditions..], self.dtype)?;
        let shape = self.shape()?;
        if let Some(out) = self.out {
            check_output(out, &shape, output)?;
        }
        if let Some(mask) = self.mask {
            return self.run_masked(mask);
        }
        if rule == Rule::Comparison && input == DType::F64 && self.operands.iter().all(|x| is_integer(x.dtype())) {
            return self.compare_mixed_signs(device);
        }

        let mut operands = [self.operands[0]; MAX_INPUTS];
        operands[..count].copy_from_slice(self.operands);
        for operand in &mut operands[conditions..count] {
            if let Operand::Scalar(number) = operand {
                number.check_fits(input)?;
                *number = with_element!(input, T => number.to::<T>().into());
            }
        }
        if self.function == Function::Pow && input.kind() == Kind::Signed && !shape.contains(&0) {
            check_exponents(operands[1])?;
        }
        let target = match self.out {
            Some(out) if !self.clobbers_an_operand(out) => out.clone(),
            _ => Tensor::empty_like(self.operands, &shape, output, device)?,
        };
        if !shape.contains(&0) {
            let (kernel, order) = Kernel::of(self.function, input, operands[1].scalar());
            let count = order.arrange(&mut operands[..count], 0.into());
            launch(&Traversal::new(&target, &operands[..count]), kernel)?;
        }
        crate::job::deliver(target, self.out)
    }

    /// What the operands broadcast to, or `out`'s shape if they broadcast to that.
    #[inline]
    fn shape(&self) -> Result<Shape> {
        let mut shapes = self.operands.iter().filter_map(|operand| operand.tensor()).map(Tensor::shape);
        let first = Shape::from_slice(shapes.next().unwrap_or_default());
        let shape =
            shapes.try_fold(first, |all, own| if *all == *own { Ok(all) } else { broadcast_shapes(&all, own) })?;
        Ok(self.out.and_then(|out| broadcast_shapes(&shape, out.shape()).ok()).unwrap_or(shape))
    }

    /// Each element of an operand is read just before the same element of the result is written.
    #[inline]
    fn clobbers_an_operand(&self, out: &Tensor) -> bool {
        self.operands.iter().filter_map(|operand| operand.tensor()).any(|x| x.may_overlap(out) && !x.is_same_view(out))
    }

    #[cold]
    fn run_masked(&self, mask: &Tensor) -> Result<Tensor> {
        ensure!(mask.dtype() == DType::Bool, Type, "where must be bool, not {}", mask.dtype());
        let out = self.out.ok_or_else(|| error!(Value, "where needs an out, to hold the other elements"))?;
        mask.broadcast_to(out.shape())?;
        let everywhere = Self { out: None, mask: None, ..*self };
        let result = match self.operands {
            // An exponent that is masked out may be negative.
            &[base, exponent] if self.function == Function::Pow && exponent.tensor().is_some() => {
                let exponent = r#where(mask, exponent, false)?;
                Apply { operands: &[base, (&exponent).into()], ..everywhere }.run()?
            }
            _ => everywhere.run()?,
        };
        let result = result.astype(out.dtype())?;
        Apply::new(Function::Where, &[mask.into(), (&result).into(), out.into()]).out(out).run()
    }

    /// Signed integers and uint64 promote to float64, which would round them.
    #[cold]
    fn compare_mixed_signs(&self, device: Device) -> Result<Tensor> {
        let [a, b] = [self.operands[0], self.operands[1]].map(|operand| match operand.scalar() {
            Some(number) => Tensor::full(&[], number, number.dtype(), device),
            None => Ok(operand.tensor().expect("an operand is a number or an array").clone()),
        });
        let (a, b) = (a?, b?);
        let as_unsigned =
            Apply::new(self.function, &[(&a.astype(DType::U64)?).into(), (&b.astype(DType::U64)?).into()]).run()?;
        let (signed, below) = if a.dtype() == DType::U64 { (&b, [0, -1]) } else { (&a, [-1, 0]) };
        let if_negative = Apply::new(self.function, &below.map(Operand::from)).run()?.item()?;
        let negative = functions::less(signed, 0)?;
        Apply::new(Function::Where, &[(&negative).into(), if_negative.into(), (&as_unsigned).into()])
            .out(self.out)
            .run()
    }
}

#[inline]
pub(crate) fn launch(traversal: &Traversal, kernel: Kernel) -> Result<()> {
    match traversal.target.device() {
        #[cfg(feature = "ascend")]
        Device::Ascend(_) => crate::ascend::elementwise::run(traversal, kernel),
        device => dispatch!(device, elementwise::run(traversal, kernel)),
    }
}

fn check_exponents(exponents: Operand) -> Result<()> {
    let negative = |value, _| error!(Value, "an integer cannot be raised to the negative power {value}");
    match (exponents.tensor(), exponents.scalar().map(|number| number.to::<i64>())) {
        (Some(array), _) if array.dtype().kind() == Kind::Signed => check_range(array, 0..=i64::MAX, negative),
        (_, Some(value @ ..0)) => Err(negative(value, 0)),
        _ => Ok(()),
    }
}
