//! What a rank asks of its communicator.

use std::str::FromStr;

use ruda_core::{Device, Error, Result, error};
use ruda_tensor::Tensor;

/// How the ranks' elements are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// Integers wrap, and bools give "or".
    Sum,
    /// Integers wrap, and bools give "and".
    Prod,
    /// NaN if any is.
    Min,
    /// NaN if any is.
    Max,
    /// Integers give float64.
    Mean,
}

impl Reduction {
    pub(crate) const ALL: [Self; 5] = [Self::Sum, Self::Prod, Self::Min, Self::Max, Self::Mean];

    /// Such as `"sum"`.
    pub fn name(self) -> &'static str {
        ["sum", "prod", "min", "max", "mean"][self as usize]
    }
}

impl FromStr for Reduction {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let unknown = || error!(Value, "op must be one of {:?}, not {name:?}", Self::ALL.map(Self::name));
        Self::ALL.into_iter().find(|reduction| reduction.name() == name).ok_or_else(unknown)
    }
}

macro_rules! operations {
    ($($variant:ident $name:literal),*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Operation {
            $($variant),*
        }

        impl Operation {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant),*];

            pub(crate) fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }
        }
    };
}

operations! {
    AllReduce "all_reduce", Reduce "reduce", ReduceScatter "reduce_scatter", Broadcast "broadcast",
    AllGather "all_gather", Gather "gather", Scatter "scatter", AllToAll "all_to_all", Barrier "barrier",
    Send "send", Recv "recv", Split "split", Close "close", Unknown "a collective"
}

/// One call, with every option, for [`Communicator::run`](crate::Communicator::run) or
/// [`start`](crate::Communicator::start).
///
/// ```
/// # use ruda_tensor::Tensor;
/// use ruccl::{Communicator, Options, Reduction, Request};
///
/// let world = Communicator::init(Options::default())?;
/// let gradient = Tensor::from_slice(&[1.0f32, 2.0], &[2])?;
/// let handle = world.start(Request::all_reduce(&gradient, Reduction::Mean).out(&gradient))?;
/// handle.wait()?;
/// assert_eq!(gradient.to_vec::<f32>()?, [1.0, 2.0]);
/// # Ok::<(), ruda_core::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Request {
    pub(crate) operation: Operation,
    pub(crate) x: Option<Tensor>,
    pub(crate) out: Option<Tensor>,
    pub(crate) reduction: Option<Reduction>,
    /// The root, or a message's other end.
    pub(crate) peer: Option<usize>,
    pub(crate) splits: Option<Vec<usize>>,
}

impl Request {
    fn new(operation: Operation, x: Option<&Tensor>, reduction: Option<Reduction>, peer: Option<usize>) -> Self {
        Self { operation, x: x.cloned(), out: None, reduction, peer, splits: None }
    }

    /// Every rank gets the combination of all the arrays.
    pub fn all_reduce(x: &Tensor, op: Reduction) -> Self {
        Self::new(Operation::AllReduce, Some(x), Some(op), None)
    }

    /// The root gets the combination of all the arrays.
    pub fn reduce(x: &Tensor, op: Reduction, root: usize) -> Self {
        Self::new(Operation::Reduce, Some(x), Some(op), Some(root))
    }

    /// The combination is cut along its first axis into equal parts, one for each rank.
    pub fn reduce_scatter(x: &Tensor, op: Reduction) -> Self {
        Self::new(Operation::ReduceScatter, Some(x), Some(op), None)
    }

    /// Every rank gets the root's array. The others' give only the shape, dtype and device.
    pub fn broadcast(x: &Tensor, root: usize) -> Self {
        Self::new(Operation::Broadcast, Some(x), None, Some(root))
    }

    /// Every rank gets all the arrays, along a new first axis.
    pub fn all_gather(x: &Tensor) -> Self {
        Self::new(Operation::AllGather, Some(x), None, None)
    }

    /// The root gets all the arrays, along a new first axis.
    pub fn gather(x: &Tensor, root: usize) -> Self {
        Self::new(Operation::Gather, Some(x), None, Some(root))
    }

    /// Rank `i` gets `x[i]` of the root. The others need no array.
    pub fn scatter(x: Option<&Tensor>, root: usize) -> Self {
        Self::new(Operation::Scatter, x, None, Some(root))
    }

    /// Rank `i` is sent the next `splits[i]` rows, or an equal part, and joins what it gets in the order of the ranks.
    pub fn all_to_all(x: &Tensor, splits: Option<&[usize]>) -> Self {
        Self { splits: splits.map(Vec::from), ..Self::new(Operation::AllToAll, Some(x), None, None) }
    }

    /// Waits until every rank has come this far.
    pub fn barrier() -> Self {
        Self::new(Operation::Barrier, None, None, None)
    }

    /// Sends an array, with its shape and dtype. A long one waits for its receiver.
    pub fn send(x: &Tensor, dst: usize) -> Self {
        Self::new(Operation::Send, Some(x), None, Some(dst))
    }

    /// The next array that `src` sends. It is on the CPU unless there is an `out`.
    pub fn recv(src: usize) -> Self {
        Self::new(Operation::Recv, None, None, Some(src))
    }

    /// Writes the result here, if this rank has one. It may overlap the input.
    pub fn out<'a>(self, out: impl Into<Option<&'a Tensor>>) -> Self {
        Self { out: out.into().cloned(), ..self }
    }

    /// Where the result goes.
    pub(crate) fn device(&self) -> Device {
        self.x.as_ref().or(self.out.as_ref()).map_or(Device::Cpu, Tensor::device)
    }
}
