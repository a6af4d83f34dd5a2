//! `ruccl.Communicator` and `ruccl.Handle`. They have no Python wrapper, which would cost as much as a short message.

use pyo3::{prelude::*, sync::PyOnceLock};
use ruda::{
    Tensor,
    ruccl::{Communicator, Handle, Reduction, Request},
};

use crate::{
    Array, Object,
    device::PyDevice,
    failure::{Outcome, named},
    interop::{Call, choice},
    scalar,
};

type Optional<'a, 'py> = Option<Object<'a, 'py>>;

/// One rank's end of a group of processes, from `ruccl.init` or `split`.
///
/// Every rank makes the same collective calls in the same order. Each returns this rank's result, which is `out` if
/// that is given. With `async_op=True` it returns a `Handle`. Leaving a `with` block closes the communicator.
#[pyclass(name = "Communicator", module = "ruccl", frozen, weakref)]
pub(crate) struct PyCommunicator(pub(super) Communicator);

/// The arguments that most calls have.
struct Given<'a, 'py> {
    py: Python<'py>,
    name: &'static str,
    x: Optional<'a, 'py>,
    out: Optional<'a, 'py>,
    async_op: Optional<'a, 'py>,
}

fn reduction(op: Optional) -> Outcome<Reduction> {
    Ok(choice("op", op)?.unwrap_or(Reduction::Sum))
}

fn root_of(root: Optional) -> Outcome<usize> {
    root.map_or(Ok(0), |root| scalar::count("root", root))
}

impl PyCommunicator {
    fn call<'py>(
        &self,
        given: Given<'_, 'py>,
        request: impl FnOnce(Option<&Tensor>) -> Outcome<Request>,
    ) -> Array<'py> {
        let (Given { py, name, x, out, async_op }, mut call) = (&given, Call::lengthy(given.py));
        let read = || {
            let source = x.map(|x| call.input(x)).transpose()?;
            let target = out.map(|out| call.output(out)).transpose()?;
            let is_async = async_op.map_or(Ok(false), |flag| scalar::flag("async_op", flag))?;
            Ok((request(source.as_ref())?.out(target.as_ref()), is_async))
        };
        let (request, is_async) = named(name, read).or_else(|failure| self.refuse(*py, name).and(Err(failure)))?;
        if is_async {
            let [like, out] = [x, out].map(|object| object.map(|object| object.clone().unbind()));
            let handle = call.run(|| self.0.start(request))?;
            return Ok(Bound::new(*py, PyHandle { handle, like, out, result: PyOnceLock::new() })?.into_any());
        }
        call.run(|| self.0.run(&request))?
            .map_or_else(|| Ok(py.None().into_bound(*py)), |result| call.finish(result, *out))
    }

    /// A call of an array that every rank must give.
    fn call_on<'py>(
        &self,
        name: &'static str,
        (x, out, async_op): (Object<'_, 'py>, Optional<'_, 'py>, Optional<'_, 'py>),
        request: impl FnOnce(&Tensor) -> Outcome<Request>,
    ) -> Array<'py> {
        self.call(Given { py: x.py(), name, x: Some(x), out, async_op }, |x| request(x.expect("it was given")))
    }

    fn refuse(&self, py: Python<'_>, name: &str) -> Outcome<()> {
        if matches!(name, "send" | "recv") { Ok(()) } else { Ok(py.detach(|| self.0.refuse())?) }
    }
}

#[pymethods]
impl PyCommunicator {
    /// This process's number, from zero.
    #[getter]
    fn rank(&self) -> usize {
        self.0.rank()
    }

    /// The number of ranks.
    #[getter]
    fn size(&self) -> usize {
        self.0.size()
    }

    /// The device that this rank should use: `RUDA_DEVICE`, else its turn of the host's accelerators, else the CPU.
    #[getter]
    fn device(&self) -> Outcome<PyDevice> {
        Ok(PyDevice(self.0.device()?))
    }

    /// What carries host memory: "shared", "mpi", or "store", which carries no arrays.
    #[getter]
    fn transport(&self) -> Outcome<&'static str> {
        Ok(self.0.transport()?)
    }

    /// What the first collective on an accelerator chose: "nccl", "hccl", "host" or "alone". None until then.
    #[getter]
    fn engine(&self) -> Outcome<Option<&'static str>> {
        Ok(self.0.engine()?)
    }

    /// Combines the ranks' arrays by "sum", "prod", "min", "max" or "mean". Every rank gets the same bits.
    #[pyo3(signature = (x, op=None, out=None, *, async_op=None), text_signature = "($self, x, op='sum', out=None, *, async_op=False)")]
    fn all_reduce<'py>(
        &self,
        x: Object<'_, 'py>,
        op: Optional,
        out: Optional<'_, 'py>,
        async_op: Optional<'_, 'py>,
    ) -> Array<'py> {
        self.call_on("all_reduce", (x, out, async_op), |x| Ok(Request::all_reduce(x, reduction(op)?)))
    }

    /// Like `all_reduce`, for the root alone. The others get None.
    #[pyo3(signature = (x, op=None, root=None, out=None, *, async_op=None))]
    #[pyo3(text_signature = "($self, x, op='sum', root=0, out=None, *, async_op=False)")]
    fn reduce<'py>(
        &self,
        x: Object<'_, 'py>,
        op: Optional,
        root: Optional,
        out: Optional<'_, 'py>,
        async_op: Optional<'_, 'py>,
    ) -> Array<'py> {
        self.call_on("reduce", (x, out, async_op), |x| Ok(Request::reduce(x, reduction(op)?, root_of(root)?)))
    }

    /// Like `all_reduce`, with the result cut along its first axis into equal parts, one for each rank.
    #[pyo3(signature = (x, op=None, out=None, *, async_op=None), text_signature = "($self, x, op='sum', out=None, *, async_op=False)")]
    fn reduce_scatter<'py>(
        &self,
        x: Object<'_, 'py>,
        op: Optional,
        out: Optional<'_, 'py>,
        async_op: Optional<'_, 'py>,
    ) -> Array<'py> {
        self.call_on("reduce_scatter", (x, out, async_op), |x| Ok(Request::reduce_scatter(x, reduction(op)?)))
    }

    /// The root's array. The others give one of the same shape and dtype, which is not read.
    #[pyo3(signature = (x, root=None, out=None, *, async_op=None), text_signature = "($self, x, root=0, out=None, *, async_op=False)")]
    fn broadcast<'py>(
        &self,
        x: Object<'_, 'py>,
        root: Optional,
        out: Optional<'_, 'py>,
        async_op: Optional<'_, 'py>,
    ) -> Array<'py> {
        self.call_on("broadcast", (x, out, async_op), |x| Ok(Request::broadcast(x, root_of(root)?)))
    }

    /// Every rank's array, along a new first axis.
    #[pyo3(signature = (x, out=None, *, async_op=None), text_signature = "($self, x, out=None, *, async_op=False)")]
    fn all_gather<'py>(&self, x: Object<'_, 'py>, out: Optional<'_, 'py>, async_op: Optional<'_, 'py>) -> Array<'py> {
        self.call_on("all_gather", (x, out, async_op), |x| Ok(Request::all_gather(x)))
    }

    /// Like `all_gather`, for the root alone. The others get None.
    #[pyo3(signature = (x, root=None, out=None, *, async_op=None), text_signature = "($self, x, root=0, out=None, *, async_op=False)")]
    fn gather<'py>(
        &self,
        x: Object<'_, 'py>,
        root: Optional,
        out: Optional<'_, 'py>,
        async_op: Optional<'_, 'py>,
    ) -> Array<'py> {
        self.call_on("gather", (x, out, async_op), |x| Ok(Request::gather(x, root_of(root)?)))
    }

    /// `x[rank]` of the root's array, which undoes `gather`. The others may give None.
    #[pyo3(signature = (x, root=None, out=None, *, async_op=None), text_signature = "($self, x, root=0, out=None, *, async_op=False)")]
    fn scatter<'py>(
        &self,
        py: Python<'py>,
        x: Optional<'_, 'py>,
        root: Optional,
        out: Optional<'_, 'py>,
        async_op: Optional<'_, 'py>,
    ) -> Array<'py> {
        self.call(Given { py, name: "scatter", x, out, async_op }, |x| Ok(Request::scatter(x, root_of(root)?)))
    }

    /// Sends rank i the next `splits[i]` rows of `x`, or an equal part, and joins the rows that arrive in rank order.
    ///
    /// `all_to_all(splits)` gives the number of rows that come from each rank.
    #[pyo3(signature = (x, splits=None, out=None, *, async_op=None))]
    #[pyo3(text_signature = "($self, x, splits=None, out=None, *, async_op=False)")]
    fn all_to_all<'py>(
        &self,
        x: Object<'_, 'py>,
        splits: Optional,
        out: Optional<'_, 'py>,
        async_op: Optional<'_, 'py>,
    ) -> Array<'py> {
        self.call_on("all_to_all", (x, out, async_op), |x| {
            let splits = splits.map(|splits| scalar::counts("splits", splits, self.0.size())).transpose()?;
            Ok(Request::all_to_all(x, splits.as_deref()))
        })
    }

    /// Sends an array to one rank. A long one waits for its `recv`, unless `async_op` is set.
    #[pyo3(signature = (x, dst, *, async_op=None), text_signature = "($self, x, dst, *, async_op=False)")]
    fn send<'py>(&self, x: Object<'_, 'py>, dst: Object, async_op: Optional<'_, 'py>) -> Array<'py> {
        self.call_on("send", (x, None, async_op), |x| Ok(Request::send(x, scalar::count("dst", dst)?)))
    }

    /// The next array that rank `src` sends: in `out`, which must have its shape and dtype, or as a NumPy array.
    #[pyo3(signature = (src, out=None, *, async_op=None), text_signature = "($self, src, out=None, *, async_op=False)")]
    fn recv<'py>(&self, src: Object<'_, 'py>, out: Optional<'_, 'py>, async_op: Optional<'_, 'py>) -> Array<'py> {
        let given = Given { py: src.py(), name: "recv", x: None, out, async_op };
        self.call(given, |_| Ok(Request::recv(scalar::count("src", src)?)))
    }

    /// Waits until every rank has called it. It does not wait for any device.
    #[pyo3(signature = (*, async_op=None), text_signature = "($self, *, async_op=False)")]
    fn barrier<'py>(&self, py: Python<'py>, async_op: Optional<'_, 'py>) -> Array<'py> {
        self.call(Given { py, name: "barrier", x: None, out: None, async_op }, |_| Ok(Request::barrier()))
    }

    /// A communicator of the ranks that give this color, ordered by `key` and then by rank. None for a color of None.
    #[pyo3(signature = (color, key=None), text_signature = "($self, color, key=0)")]
    fn split(&self, py: Python<'_>, color: Optional, key: Optional) -> Outcome<Option<Self>> {
        named("split", || {
            let read =
                |name, number: Optional| number.map(|number| Ok(scalar::integer(name, number)? as i64)).transpose();
            let given: Outcome<_> = read("color", color).and_then(|color| Ok((color, read("key", key)?)));
            let (color, key) = given.or_else(|failure| self.refuse(py, "split").and(Err(failure)))?;
            Ok(py.detach(|| self.0.split(color, key.unwrap_or(0)))?.map(Self))
        })
    }

    /// Waits for the calls that have been started, and leaves. Closing it again does nothing.
    fn close(&self, py: Python<'_>) -> Outcome<()> {
        Ok(py.detach(|| self.0.close())?)
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __exit__(&self, kind: Object, _value: Object, _traceback: Object) -> Outcome<()> {
        self.close(kind.py())
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}

/// A call that was started with `async_op=True`. Leave its arrays alone until `wait` returns.
#[pyclass(name = "Handle", module = "ruccl", frozen)]
pub(crate) struct PyHandle {
    handle: Handle,
    /// The input, whose package the result is of.
    like: Option<Py<PyAny>>,
    out: Option<Py<PyAny>>,
    result: PyOnceLock<Py<PyAny>>,
}

#[pymethods]
impl PyHandle {
    /// What the call would have returned or raised. On an accelerator, the result is ready on the call's stream.
    fn wait(&self, py: Python<'_>) -> Outcome<Py<PyAny>> {
        let Some(result) = py.detach(|| self.handle.wait())? else { return Ok(py.None()) };
        let export = || -> Outcome<_> {
            let (mut call, out) = (Call::lengthy(py), self.out.as_ref().map(|out| out.bind(py)));
            match (out, &self.like) {
                // An array that kernels cannot address has had a stand-in.
                (Some(out), _) => call.output(out).and_then(|target| call.run(|| target.assign(&result)))?,
                (None, Some(like)) => drop(call.array(like.bind(py))?),
                (None, None) => {}
            }
            Ok(call.finish(result, out)?.unbind())
        };
        Ok(self.result.get_or_try_init(py, export)?.clone_ref(py))
    }

    /// Whether `wait` would return at once.
    fn is_completed(&self) -> bool {
        self.handle.is_done()
    }
}
