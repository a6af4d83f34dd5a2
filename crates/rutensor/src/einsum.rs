//! Products of any number of tensors, and the cache of their programs.

use std::{cell::RefCell, rc::Rc};

use rublas::Precision;
use ruda_core::{Backend, DType, Dims, Kind, Layout, Named, Result, Scalar, ensure, error, resolve_axis};
use ruda_tensor::{Detour, Tensor, check_output};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{
    Label, Search, Subscripts,
    cost::Machine,
    lower::lower,
    network::Network,
    order::Order,
    pair::Method,
    program::{Finish, Program},
};

const MOST_REMEMBERED: usize = 256;

/// All that a program depends on.
#[derive(PartialEq, Eq, Hash)]
struct Question {
    subscripts: Subscripts,
    /// Each operand's rank, shape and strides.
    layouts: SmallVec<[usize; 16]>,
    choices: (Search, Option<usize>, Option<Method>),
    machine: (Backend, DType),
}

pub(crate) struct Answer {
    pub(crate) shape: Vec<usize>,
    /// There is none if some length is zero.
    program: Option<Program>,
    pub(crate) methods: Vec<Method>,
}

thread_local! {
    static ANSWERS: RefCell<FxHashMap<Question, Rc<Answer>>> = RefCell::default();
}

/// `numpy.einsum`. The result is always a new, contiguous tensor.
pub fn einsum(subscripts: &str, operands: &[&Tensor]) -> Result<Tensor> {
    Einsum::new(subscripts.parse().named("einsum")?).run(operands, None)
}

/// `numpy.tensordot`: the sum over these axes of `a` and of `b`. The result has the others of `a`, and then of `b`.
pub fn tensordot(a: &Tensor, b: &Tensor, [of_a, of_b]: [&[isize]; 2], out: Option<&Tensor>) -> Result<Tensor> {
    let multiply = || {
        ensure!(of_a.len() == of_b.len(), Value, "{} axes of a cannot meet {} of b", of_a.len(), of_b.len());
        let [left, mut right] = [0..a.rank(), a.rank()..a.rank() + b.rank()].map(Vec::from_iter);
        for (&in_a, &in_b) in of_a.iter().zip(of_b) {
            let (in_a, in_b) = (resolve_axis(in_a, a.rank())?, resolve_axis(in_b, b.rank())?);
            ensure!(
                !right.contains(&in_a) && right[in_b] >= a.rank(),
                Value,
                "an axis is repeated in {of_a:?} or {of_b:?}"
            );
            let (shapes, fits) = ([a, b].map(|x| Dims(x.shape())), a.shape()[in_a] == b.shape()[in_b]);
            ensure!(fits, Value, "a is {} and b is {}; axes {in_a} and {in_b} must match", shapes[0], shapes[1]);
            right[in_b] = in_a;
        }
        let labels = [left, right].map(|axes| Vec::from_iter(axes.into_iter().map(|axis| Label::Number(axis as i64))));
        Einsum { name: "tensordot", ..Einsum::new(Subscripts::new([&labels[0][..], &labels[1]], None)) }
            .run(&[a, b], out)
    };
    multiply().named("tensordot")
}

/// `alpha * einsum(operands) + beta * addend`, with every option.
///
/// ```
/// # use ruda_tensor::Tensor;
/// let a = Tensor::from_slice(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2])?;
/// let half_trace = rutensor::Einsum::new("ij,ji".parse()?).alpha(0.5).run(&[&a, &a], None)?;
/// assert_eq!(half_trace.to_vec::<f32>()?, [14.5]);
/// # Ok::<(), ruda_core::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Einsum {
    name: &'static str,
    subscripts: Subscripts,
    search: Search,
    memory_limit: Option<usize>,
    dtype: Option<DType>,
    precision: Precision,
    alpha: Scalar,
    beta: Option<Scalar>,
    addend: Option<Tensor>,
    pub(crate) method: Option<Method>,
}

impl Einsum {
    /// With the order that [`Search::Auto`] finds.
    pub fn new(subscripts: Subscripts) -> Self {
        let (name, search, precision, alpha) = ("einsum", Search::Auto, Precision::Full, Scalar::Bool(true));
        let (memory_limit, dtype, beta, addend, method) = (None, None, None, None, None);
        Self { name, subscripts, search, memory_limit, dtype, precision, alpha, beta, addend, method }
    }

    /// For a pair, by the labels of its axes and of the result's.
    pub fn contract(modes_a: &[Label], modes_b: &[Label], modes_out: &[Label]) -> Self {
        Self { name: "contract", ..Self::new(Subscripts::new([modes_a, modes_b], Some(modes_out))) }
    }

    ruda_core::setters! {
        /// How the order of contraction is found.
        search(search: Search);
        /// The most elements that an intermediate may have. If no order is found within it, that is an error.
        memory_limit(memory_limit: Option<usize>);
        /// What the operands are cast to; by default what they, and `out`, promote to.
        dtype(dtype: Option<DType>);
        /// Allows faster and less exact products.
        precision(precision: Precision);
        /// Scales the product.
        alpha(alpha: Scalar);
        /// Scales the addend; the default is one. With zero, the addend is not read.
        beta(beta: Option<Scalar>);
        /// It broadcasts to the result.
        addend(addend: Option<Tensor>);
    }

    /// Queues the work on the current stream, and returns the result. `out` may overlap the operands.
    pub fn run(&self, operands: &[&Tensor], out: Option<&Tensor>) -> Result<Tensor> {
        let Some(detour) = Detour::open("rutensor", operands.iter().copied().chain(&self.addend), out) else {
            return self.check_and_run(operands, self.addend.as_ref(), out).named(self.name);
        };
        detour.if_declined(self.name, |site| {
            self.check_and_run(&site.of_all(operands), site.of_some(self.addend.as_ref()), site.out())
        })
    }

    fn check_and_run(&self, operands: &[&Tensor], addend: Option<&Tensor>, out: Option<&Tensor>) -> Result<Tensor> {
        let device = common_device(operands, [("c", addend), ("out", out)])?;
        let (beta, dtype) = (self.beta.unwrap_or(Scalar::Bool(true)), self.result_dtype(operands, addend, out)?);
        ensure!(addend.is_some() || self.beta.is_none_or(|beta| beta.equals(0.0)), Value, "beta is given without c");
        let is_cast = |x: &&Tensor| x.dtype() != dtype;
        let casts = operands.iter().copied().filter(is_cast).map(|x| x.astype(dtype)).collect::<Result<Vec<_>>>()?;
        let mut unused = casts.iter();
        let inputs: SmallVec<[_; 4]> =
            operands.iter().map(|x| if is_cast(x) { unused.next().unwrap_or(x) } else { x }).collect();
        let answer = self.answer(&inputs)?;
        out.map_or(Ok(()), |out| check_output(out, &answer.shape, dtype))?;
        let addend = addend.map(|c| c.broadcast_to(&answer.shape)).transpose()?.filter(|_| !beta.equals(0.0));
        let addend = addend.map(|c| c.astype(dtype)?.contiguous()).transpose()?;
        let is_apart = |out: &Tensor| !inputs.iter().copied().chain(&addend).any(|x| x.may_overlap(out));
        let direct = out.filter(|out| out.dtype() == dtype && out.is_contiguous() && is_apart(out));
        let result = direct.cloned().map_or_else(|| Tensor::empty(&answer.shape, dtype, device), Ok)?;
        let whole = |factor: Scalar| if dtype.kind() < Kind::Float { factor.simplified() } else { factor };
        let finish = Finish {
            alpha: whole(self.alpha),
            addend: addend.as_ref().map(|c| (whole(beta), c)),
            precision: self.precision,
        };
        match &answer.program {
            // SAFETY: the program was made for these layouts and a contiguous result, which is apart from the rest.
            Some(program) => unsafe { program.run(&inputs, &result, finish)? },
            None => result.assign(&Tensor::zeros(&[], dtype, device)?).and_then(|()| finish.apply(&result))?,
        }
        out.map_or(Ok(result.clone()), |out| out.assign(&result).map(|()| out.clone()))
    }

    fn result_dtype(&self, operands: &[&Tensor], addend: Option<&Tensor>, out: Option<&Tensor>) -> Result<DType> {
        let natural = operands.iter().copied().chain(addend).fold(DType::Bool, |dtype, x| dtype.promote(x.dtype()));
        let factors = [self.alpha].into_iter().chain(self.beta).filter(|&factor| factor != Scalar::Int(1));
        let natural = factors.fold(natural, |dtype, factor| factor.promote(dtype));
        let dtype = self.dtype.or(out.map(Tensor::dtype).filter(|&out| natural.promote(out) == out)).unwrap_or(natural);
        ensure!(dtype.kind() >= natural.kind(), Type, "{natural} operands cannot be cast to {dtype}");
        Ok(dtype)
    }

    /// The operands have one dtype and one device.
    pub(crate) fn answer(&self, inputs: &[&Tensor]) -> Result<Rc<Answer>> {
        let first = inputs.first().ok_or_else(|| error!(Value, "there must be an operand"))?;
        let mut question = Question {
            subscripts: self.subscripts.clone(),
            layouts: SmallVec::new(),
            choices: (self.search.clone(), self.memory_limit, self.method),
            machine: (first.device().backend(), first.dtype()),
        };
        for x in inputs {
            question.layouts.push(x.rank());
            question.layouts.extend(x.layout().axes().flat_map(|(len, stride)| [len, stride as usize]));
        }
        if let Some(answer) = ANSWERS.with_borrow(|answers| answers.get(&question).cloned()) {
            return Ok(answer);
        }
        let layouts: Vec<&Layout> = inputs.iter().map(|x| x.layout()).collect();
        let network = Network::new(&self.subscripts, &layouts)?;
        let (order, machine) = (Order::find(&network, &self.search, self.memory_limit)?, question.machine);
        let lowered = (!network.lens.contains(&0))
            .then(|| lower(&network, &order, Machine::new(machine.0, machine.1), self.method));
        let (program, methods) = lowered.transpose()?.unzip();
        let answer = Rc::new(Answer { shape: network.shape(), program, methods: methods.unwrap_or_default() });
        ANSWERS.with_borrow_mut(|answers| {
            if answers.len() == MOST_REMEMBERED {
                answers.clear();
            }
            answers.insert(question, answer.clone());
        });
        Ok(answer)
    }
}

/// The operands are named only if they are on two devices.
pub(crate) fn common_device<const N: usize>(
    operands: &[&Tensor],
    others: [(&str, Option<&Tensor>); N],
) -> Result<ruda_core::Device> {
    let stray = operands.iter().position(|x| x.device() != operands[0].device());
    let name = stray.map(|index| format!("operand {index}")).unwrap_or_default();
    let named = [("operand 0", operands.first().copied()), (&name, stray.map(|index| operands[index]))];
    ruda_tensor::common_device(named.into_iter().chain(others))
}
