//! One call from Python: its operands, its stream and its result.

use std::array;

use pyo3::{prelude::*, types::PyTuple};
use ruda::{DType, Device, Kind, Operand, Stream, Tensor};
use ruda_core::{ensure, error};

use super::{Package, cupy, export, hosted, import, import_literal, numpy, package_of, torch};
use crate::{
    failure::{Outcome, type_name},
    scalar, stream,
};

/// A call whose operands' sizes multiply to less than this is over too soon to release the GIL for.
const BRIEF_BELOW: usize = 1 << 20;

/// The most operands that an elementwise function has.
const MAX_INPUTS: usize = 3;

pub(crate) struct Call<'py> {
    py: Python<'py>,
    /// Those of the first array.
    first: Option<(Package, Device)>,
    /// Where the work goes, if not to Ruda's current stream.
    stream: Option<Stream>,
    /// Other packages' device arrays, each with the stream that its package works on.
    lent: Vec<(Tensor, Stream)>,
    written: Vec<Written<'py>>,
    bulk: usize,
}

/// What is left to do for an array that the call writes.
enum Written<'py> {
    Torch(Bound<'py, PyAny>),
    /// An array that kernels cannot address, and the copy that they write instead.
    StandIn {
        target: Bound<'py, PyAny>,
        copy: Bound<'py, PyAny>,
    },
}

impl<'py> Call<'py> {
    #[inline]
    pub(crate) fn new(py: Python<'py>) -> Self {
        Self { py, first: None, stream: None, lent: Vec::new(), written: Vec::new(), bulk: 1 }
    }

    /// A call whose operands' sizes do not say how long it takes.
    pub(crate) fn lengthy(py: Python<'py>) -> Self {
        Self { bulk: usize::MAX, ..Self::new(py) }
    }

    /// Runs an operation that gives one array, under the rules that every function shares.
    #[inline]
    pub(crate) fn operation<const N: usize, const M: usize>(
        required: [&Bound<'py, PyAny>; N],
        optional: [Option<&Bound<'py, PyAny>>; M],
        out: Option<&Bound<'py, PyAny>>,
        body: impl FnOnce([&Tensor; N], [Option<&Tensor>; M], Option<&Tensor>) -> ruda::Result<Tensor> + Send,
    ) -> Outcome<Bound<'py, PyAny>> {
        let mut call = Self::new(required[0].py());
        let result = call.read_and_run(required, optional, out, true, body)?;
        call.finish(result, out)
    }

    /// Like [`Call::operation`], for operands that play different parts, so that a number keeps its own dtype.
    pub(crate) fn arrangement<const N: usize, const M: usize>(
        required: [&Bound<'py, PyAny>; N],
        optional: [Option<&Bound<'py, PyAny>>; M],
        out: Option<&Bound<'py, PyAny>>,
        body: impl FnOnce([&Tensor; N], [Option<&Tensor>; M], Option<&Tensor>) -> ruda::Result<Tensor> + Send,
    ) -> Outcome<Bound<'py, PyAny>> {
        let mut call = Self::lengthy(required[0].py());
        let result = call.read_and_run(required, optional, out, false, body)?;
        call.finish(result, out)
    }

    /// Like [`Call::arrangement`], for an operation that gives a tuple of arrays.
    pub(crate) fn several<const N: usize, const M: usize>(
        required: [&Bound<'py, PyAny>; N],
        optional: [Option<&Bound<'py, PyAny>>; M],
        body: impl FnOnce([&Tensor; N], [Option<&Tensor>; M]) -> ruda::Result<Vec<Tensor>> + Send,
    ) -> Outcome<Bound<'py, PyTuple>> {
        let tuple = Self::results(required, optional, None, |required, optional, _| {
            Ok(body(required, optional)?.into_iter().map(Some).collect())
        })?;
        Ok(tuple.cast_into().map_err(PyErr::from)?)
    }

    /// The same, where the first may go to `out`, and any may be `None`.
    pub(crate) fn results<const N: usize, const M: usize>(
        required: [&Bound<'py, PyAny>; N],
        optional: [Option<&Bound<'py, PyAny>>; M],
        mut out: Option<&Bound<'py, PyAny>>,
        body: impl FnOnce([&Tensor; N], [Option<&Tensor>; M], Option<&Tensor>) -> ruda::Result<Vec<Option<Tensor>>> + Send,
    ) -> Outcome<Bound<'py, PyAny>> {
        let mut call = Self::lengthy(required[0].py());
        let results = call.read_and_run(required, optional, out, false, body)?;
        let arrays = results.into_iter().map(|result| result.map(|result| call.finish(result, out.take())).transpose());
        Ok(PyTuple::new(call.py, arrays.collect::<Outcome<Vec<_>>>()?)?.into_any())
    }

    /// Like [`Call::several`], where `out` may be a tuple with an array for each result.
    pub(crate) fn several_into<const N: usize, const R: usize>(
        required: [&Bound<'py, PyAny>; N],
        out: Option<&Bound<'py, PyAny>>,
        body: impl FnOnce([&Tensor; N], Option<[&Tensor; R]>) -> ruda::Result<[Tensor; R]> + Send,
    ) -> Outcome<Bound<'py, PyAny>> {
        let Some(out) = out else {
            return Ok(Self::several(required, [], |required, []| body(required, None).map(Vec::from))?.into_any());
        };
        let arrays = out.cast::<PyTuple>().ok().filter(|arrays| arrays.len() == R);
        let arrays = arrays.ok_or_else(|| error!(Type, "out must be a tuple of {R} arrays"))?;
        let mut call = Self::lengthy(out.py());
        let targets = arrays.iter().map(|array| call.output(&array)).collect::<Outcome<Vec<_>>>()?;
        let targets = array::from_fn(|index| &targets[index]);
        call.read_and_run(required, [], None, false, |required, [], _| body(required, Some(targets)))?;
        Ok(out.clone())
    }

    /// Like [`Call::operation`], for any number of operands.
    pub(crate) fn of_many(
        py: Python<'py>,
        operands: &[Bound<'py, PyAny>],
        out: Option<&Bound<'py, PyAny>>,
        body: impl FnOnce(&[&Tensor], Option<&Tensor>) -> ruda::Result<Tensor> + Send,
    ) -> Outcome<Bound<'py, PyAny>> {
        let mut call = Self::new(py);
        let (operands, target) = (call.inputs(operands)?, out.map(|out| call.output(out)).transpose()?);
        call.finish(call.run(|| body(&Vec::from_iter(&operands), target.as_ref()))?, out)
    }

    /// The tensors of arrays, and of lists and numbers on their device.
    pub(crate) fn inputs(&mut self, objects: &[Bound<'py, PyAny>]) -> Outcome<Vec<Tensor>> {
        let mut tensors = objects.iter().map(|object| self.array(object)).collect::<Outcome<Vec<_>>>()?;
        if tensors.iter().any(Option::is_none) {
            self.place_literals(tensors.iter_mut().zip(objects.iter().map(Some)).collect(), true)?;
        }
        Ok(tensors.into_iter().flatten().collect())
    }

    /// Like [`Call::operation`], for a body that takes Python's numbers as they are.
    #[inline]
    pub(crate) fn elementwise(
        objects: &[&Bound<'py, PyAny>],
        mask: Option<&Bound<'py, PyAny>>,
        out: Option<&Bound<'py, PyAny>>,
        body: impl FnOnce(&[Operand], Option<&Tensor>, Option<&Tensor>) -> ruda::Result<Tensor> + Send,
    ) -> Outcome<Bound<'py, PyAny>> {
        let mut call = Self::new(objects[0].py());
        let (mut tensors, mut operands) = ([const { None }; MAX_INPUTS], [Operand::from(0); MAX_INPUTS]);
        for (slot, object) in tensors.iter_mut().zip(objects) {
            *slot = call.array(object)?;
        }
        let target = out.map(|out| call.output(out)).transpose()?;
        let inexact = tensors.iter().flatten().any(|tensor| tensor.dtype().kind() >= Kind::Float);
        for ((operand, slot), object) in operands.iter_mut().zip(&mut tensors).zip(objects) {
            *operand = match slot {
                Some(tensor) => (&*tensor).into(),
                None => match scalar::builtin(object) {
                    Ok(Some(number)) => number.into(),
                    Ok(None) => (&*slot.insert(call.input(object)?)).into(),
                    // An integer of any size can meet a float.
                    Err(failure) => object.extract::<f64>().ok().filter(|_| inexact).ok_or(failure)?.into(),
                },
            };
        }
        let mask = mask.map(|mask| call.input(mask)).transpose()?;
        let operands = &operands[..objects.len()];
        let result = call.run(|| body(operands, mask.as_ref(), target.as_ref()))?;
        call.finish(result, out)
    }

    #[inline]
    fn read_and_run<const N: usize, const M: usize, R: Send>(
        &mut self,
        required: [&Bound<'py, PyAny>; N],
        optional: [Option<&Bound<'py, PyAny>>; M],
        out: Option<&Bound<'py, PyAny>>,
        numbers_adapt: bool,
        body: impl FnOnce([&Tensor; N], [Option<&Tensor>; M], Option<&Tensor>) -> ruda::Result<R> + Send,
    ) -> Outcome<R> {
        let (mut tensors, mut extras) = ([const { None }; N], [const { None }; M]);
        let objects = || required.into_iter().map(Some).chain(optional);
        let mut literals = false;
        for (slot, object) in tensors.iter_mut().chain(&mut extras).zip(objects()) {
            if let Some(object) = object {
                *slot = self.array(object)?;
                literals |= slot.is_none();
            }
        }
        let target = out.map(|out| self.output(out)).transpose()?;
        if literals {
            self.place_literals(tensors.iter_mut().chain(&mut extras).zip(objects()).collect(), numbers_adapt)?;
        }
        let required = array::from_fn(|index| tensors[index].as_ref().expect("every operand is an array by now"));
        self.run(|| body(required, extras.each_ref().map(Option::as_ref), target.as_ref()))
    }

    /// `out`, or else the result as an array of the first operand's package.
    #[inline]
    pub(crate) fn finish(&self, result: Tensor, out: Option<&Bound<'py, PyAny>>) -> Outcome<Bound<'py, PyAny>> {
        match out {
            Some(out) => Ok(out.clone()),
            None => export(self.py, result, self.first.map_or(Package::NumPy, |first| first.0)),
        }
    }

    /// The tensor of an array, or `None` for a list or a number.
    #[inline]
    pub(crate) fn array(&mut self, object: &Bound<'py, PyAny>) -> Outcome<Option<Tensor>> {
        package_of(object)?.map(|package| self.admit(object, package)).transpose()
    }

    /// The tensor of an array, or of a list on the device of the arrays so far.
    pub(crate) fn input(&mut self, object: &Bound<'py, PyAny>) -> Outcome<Tensor> {
        self.input_as(object, None)
    }

    /// Sends lists to a device, unless an array has been read.
    pub(crate) fn prefer(&mut self, device: Device) {
        self.first = self.first.or((device != Device::Cpu).then_some((Package::Ruda, device)));
    }

    /// Like [`Call::input`], where a list or a number is read as `dtype`.
    pub(crate) fn input_as(&mut self, object: &Bound<'py, PyAny>, dtype: Option<DType>) -> Outcome<Tensor> {
        self.array(object)?.map_or_else(|| self.place(&import_literal(object, dtype)?), Ok)
    }

    /// The tensor of an array that the call writes.
    pub(crate) fn output(&mut self, object: &Bound<'py, PyAny>) -> Outcome<Tensor> {
        let package =
            package_of(object)?.ok_or_else(|| error!(Type, "an output must be an array, not {}", type_name(object)))?;
        let copy = match package {
            Package::Torch if hosted::is_in_kernel() => None,
            Package::Torch | Package::Hosted => {
                ensure!(
                    torch::pending_view(object)?.is_none(),
                    Value,
                    "an output cannot be a lazy conjugate or negative"
                );
                self.written.push(Written::Torch(object.clone()));
                torch::stand_in(object)?
            }
            Package::NumPy => numpy::stand_in(object)?,
            Package::CuPy | Package::Ruda => None,
        };
        self.written.extend(copy.clone().map(|copy| Written::StandIn { target: object.clone(), copy }));
        self.admit(copy.as_ref().unwrap_or(object), package)
    }

    /// Sends the work to the stream that the user named, if any.
    pub(crate) fn choose_stream(&mut self, object: Option<&Bound<'_, PyAny>>) -> Outcome<()> {
        let Some(stream) = object.map(stream::parse).transpose()? else { return Ok(()) };
        let (ours, theirs) = (self.first.map_or(stream.device(), |first| first.1), stream.device());
        ensure!(ours == theirs, Value, "the operands are on {ours} and the stream is on {theirs}");
        self.stream = Some(stream);
        Ok(())
    }

    /// Runs a plan's launch, which is given `out` and the workspace, once its inputs are read.
    pub(crate) fn launch(
        mut self,
        out: &Bound<'py, PyAny>,
        workspace: Option<&Bound<'py, PyAny>>,
        stream: Option<&Bound<'_, PyAny>>,
        body: impl FnOnce(&Tensor, Option<&Tensor>) -> ruda::Result<()> + Send,
    ) -> Outcome<Bound<'py, PyAny>> {
        let (target, workspace) = (self.output(out)?, workspace.map(|workspace| self.output(workspace)).transpose()?);
        self.choose_stream(stream)?;
        self.run(|| body(&target, workspace.as_ref()))?;
        Ok(out.clone())
    }

    /// Runs `body` on the call's stream, without the GIL unless it is brief.
    #[inline]
    pub(crate) fn run<R: Send>(&self, body: impl FnOnce() -> ruda::Result<R> + Send) -> Outcome<R> {
        let (stream, lent) = (&self.stream, &self.lent);
        let work = || {
            let result = match stream {
                Some(stream) => stream.scope(body),
                None => body(),
            };
            // A package's own stream must not run ahead of work that went elsewhere.
            lent.iter().try_for_each(|(tensor, stream)| tensor.write_on(stream)).and(result)
        };
        let brief = self.bulk < BRIEF_BELOW && self.first.is_none_or(|first| first.1 == Device::Cpu);
        let result = if brief { work() } else { self.py.detach(work) }?;
        for written in &self.written {
            match written {
                Written::Torch(tensor) => torch::bump_version(tensor)?,
                Written::StandIn { target, copy } => target.set_item(self.py.Ellipsis(), copy)?,
            }
        }
        Ok(result)
    }

    #[inline]
    fn admit(&mut self, object: &Bound<'py, PyAny>, package: Package) -> Outcome<Tensor> {
        let array = import(object, package)?;
        if self.first.is_none() {
            self.first = Some((array.package, array.tensor.device()));
            let allocator = if package == Package::Torch { torch::allocate } else { cupy::allocate };
            self.stream = array.stream.clone().map(|stream| stream.with_allocator(allocator));
        }
        if let Some(stream) = array.stream {
            self.lent.push((array.tensor.clone(), stream));
        }
        self.weigh(&array.tensor);
        Ok(array.tensor)
    }

    #[inline]
    fn weigh(&mut self, tensor: &Tensor) {
        self.bulk = tensor.shape().iter().fold(self.bulk, |bulk, &len| bulk.saturating_mul(len.max(1)));
    }

    /// Fills the empty slots. As in NumPy, a Python number that adapts takes the others' dtype if its kind allows.
    #[cold]
    fn place_literals(
        &mut self,
        mut slots: Vec<(&mut Option<Tensor>, Option<&Bound<'py, PyAny>>)>,
        numbers_adapt: bool,
    ) -> Outcome<()> {
        for numbers in [false, true] {
            let others = slots.iter().filter_map(|slot| slot.0.as_ref()).map(Tensor::dtype).reduce(|a, b| a.promote(b));
            for (slot, object) in &mut slots {
                let Some(object) = object.filter(|_| slot.is_none()) else { continue };
                let number = scalar::builtin(object)?;
                if number.is_some() == numbers {
                    let dtype =
                        number.zip(others).filter(|_| numbers_adapt).map(|(number, others)| number.promote(others));
                    **slot = Some(self.place(&import_literal(object, dtype)?)?);
                }
            }
        }
        Ok(())
    }

    fn place(&mut self, tensor: &Tensor) -> Outcome<Tensor> {
        self.weigh(tensor);
        let send = || tensor.to(self.first.map_or(Device::Cpu, |first| first.1));
        Ok(self.stream.as_ref().map_or_else(send, |stream| stream.scope(send))?)
    }
}
