//! A stream on a device, and what every draw from it does with its arguments.

use std::sync::{Mutex, MutexGuard, PoisonError};

use ruda_core::{DType, Device, Dims, Kind, Named, Result, Shape, broadcast_shapes, ensure};
use ruda_tensor::{Detour, Operand, Tensor};

use crate::{State, law::Law};

/// A place in a stream, which each draw moves on. Threads that share one get different values.
///
/// ```
/// # use ruda_core::Device;
/// use rurand::{Generator, Output, State};
///
/// let generator = Generator::new(State::seeded(7), Device::Cpu);
/// let roll = || generator.integers(1, 6, true, Output::of(&[10]))?.to_vec::<i64>();
/// let (saved, dice) = (generator.state(), roll()?);
/// generator.set_state(saved);
/// assert_eq!(roll()?, dice);
/// # Ok::<(), ruda_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Generator {
    state: Mutex<State>,
    device: Device,
}

/// What a draw gives. By default it has the shape that the parameters broadcast to.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Output<'a> {
    pub(crate) size: Option<&'a [usize]>,
    pub(crate) dtype: Option<DType>,
    pub(crate) out: Option<&'a Tensor>,
}

impl<'a> Output<'a> {
    /// A new tensor of this shape.
    pub fn of(size: &'a [usize]) -> Self {
        Self::default().size(size)
    }

    ruda_core::setters! {
        /// The shape. The parameters broadcast to it.
        size(size: Option<&'a [usize]>);
        /// By default, that of `out`, or else the distribution's own.
        dtype(dtype: Option<DType>);
        /// Fills this tensor.
        out(out: Option<&'a Tensor>);
    }

    /// The dtype, if `suits` it.
    pub(crate) fn dtype_or(self, default: DType, kind: &str, suits: impl Fn(DType) -> bool) -> Result<DType> {
        let dtype = self.dtype.or(self.out.map(Tensor::dtype)).unwrap_or(default);
        ensure!(suits(dtype), Type, "the dtype must be {kind}, not {dtype}");
        Ok(dtype)
    }

    /// `out`, or a new tensor. The parameters broadcast to `least`.
    pub(crate) fn target(self, least: &[usize], dtype: DType, device: Device) -> Result<Tensor> {
        let shape = self.size.or(self.out.map(Tensor::shape)).unwrap_or(least);
        let fits = broadcast_shapes(least, shape).is_ok_and(|joint| joint[..] == *shape);
        ensure!(fits, Value, "the parameters are {}, which does not broadcast to {}", Dims(least), Dims(shape));
        let Some(out) = self.out else { return Tensor::empty(shape, dtype, device) };
        ensure!(out.device() == device, Value, "the generator is on {device} and out is on {}", out.device());
        ensure!(out.shape() == shape, Value, "out is {} and size is {}", Dims(out.shape()), Dims(shape));
        ensure!(out.dtype() == dtype, Type, "out is {} and dtype is {dtype}", out.dtype());
        out.check_writable("out").map(|()| out.clone())
    }
}

impl Clone for Generator {
    fn clone(&self) -> Self {
        Self::new(self.state(), self.device)
    }
}

impl Generator {
    /// One that starts here, and draws on this device.
    pub fn new(state: State, device: Device) -> Self {
        Self { state: Mutex::new(state), device }
    }

    /// Where its results are.
    pub fn device(&self) -> Device {
        self.device
    }

    /// Where the next draw starts.
    pub fn state(&self) -> State {
        *self.locked()
    }

    /// Makes the next draw start here.
    pub fn set_state(&self, state: State) {
        *self.locked() = state;
    }

    /// An independent generator, whose seed is this one's next block.
    #[must_use]
    pub fn spawn(&self) -> Self {
        Self::new(State::seeded(self.reserve(1).block()), self.device)
    }

    /// The stream's words, as uint32.
    pub fn bits(&self, output: Output) -> Result<Tensor> {
        let dtype = output.dtype_or(DType::U32, "uint32", |dtype| dtype == DType::U32);
        self.draw("bits", [], dtype, output, |[], target| self.fill(Law::Bits, None, target))
    }

    fn locked(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn reserve(&self, blocks: usize) -> State {
        let mut state = self.locked();
        let first = *state;
        *state = first.advanced(blocks);
        first
    }

    pub(crate) fn fill(&self, law: Law, operand: Option<&Tensor>, target: &Tensor) -> Result<()> {
        law.fill(self.reserve(law.blocks(target)), operand, target)
    }

    /// A new tensor of this dtype, with the shape and device of `like`.
    pub(crate) fn drawn(&self, law: Law, operand: Option<&Tensor>, dtype: DType, like: &Tensor) -> Result<Tensor> {
        let values = Tensor::empty(like.shape(), dtype, like.device())?;
        self.fill(law, operand, &values).map(|()| values)
    }

    /// Makes the target, and has `body` fill it.
    pub(crate) fn draw<const N: usize>(
        &self,
        name: &'static str,
        parameters: [Operand; N],
        dtype: Result<DType>,
        output: Output,
        body: impl FnOnce([Operand; N], &Tensor) -> Result<()>,
    ) -> Result<Tensor> {
        let mut arrays = parameters.iter().filter_map(|parameter| parameter.tensor());
        let least = arrays.try_fold(Shape::new(), |shape, array| broadcast_shapes(&shape, array.shape()));
        let target = least.and_then(|least| output.target(&least, dtype?, self.device)).named(name)?;
        self.run(name, parameters, &target, body).map(|()| target)
    }

    /// Runs `body` on the device, or else on the host.
    pub(crate) fn run<const N: usize>(
        &self,
        name: &'static str,
        parameters: [Operand; N],
        target: &Tensor,
        body: impl FnOnce([Operand; N], &Tensor) -> Result<()>,
    ) -> Result<()> {
        let (ours, arrays) = (self.device, || parameters.iter().filter_map(|parameter| parameter.tensor()));
        let check = || {
            ensure!(parameters.iter().all(|x| x.dtype().kind() != Kind::Complex), Type, "the parameters must be real");
            arrays().map(Tensor::device).try_for_each(|theirs| {
                ensure!(theirs == ours, Value, "the generator is on {ours} and a parameter is on {theirs}");
                Ok(())
            })
        };
        check().named(name)?;
        match Detour::open("rurand", arrays(), Some(target)) {
            Some(detour) => detour.always(name, |site| body(parameters.map(|x| site.of_operand(x)), site.of(target))),
            None => body(parameters, target).named(name),
        }
    }
}

/// A parameter as an array of this dtype, on the device of `like`.
pub(crate) fn as_array(parameter: Operand, dtype: DType, like: &Tensor) -> Result<Tensor> {
    match (parameter.tensor(), parameter.scalar()) {
        (Some(array), _) => array.astype(dtype),
        (_, number) => Tensor::full(&[], number.expect("what is no array is a number"), dtype, like.device()),
    }
}
