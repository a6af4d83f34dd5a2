//! The kernels to compile ahead of time.

use ruda_core::{Axes, Axis, DType, Kind};
use ruda_cuda::{Source, Template};
use ruda_tensor::cuda::dense_map_source;

use super::{elementwise, instance::Instance, lookup, reduce::Round, scan, sort};
use crate::{
    Function, Reduction,
    elementwise::Kernel,
    reduce::{Fold, Pass},
    sort::Order,
};

const SIDE: usize = 1 << 12;

/// The source of a function of dense arrays of one dtype, if it takes that.
fn dense_function(function: Function, dtype: DType) -> Option<Source> {
    let (_, names, rule) = function.entry();
    let input = rule.lift(dtype)?;
    let (kernel, count) = (Kernel::of(function, input, None).0, names.len());
    let first = if function == Function::Where { DType::Bool } else { dtype };
    Some(dense_map_source(elementwise::function(kernel), &[rule.result(input), first, dtype, dtype][..=count]))
}

/// The rounds that reduce a square matrix whole, along its rows and along its columns.
fn reductions(reduction: Reduction, stored: DType) -> Vec<Instance> {
    let out = reduction.dtype(stored, None).expect("no dtype is asked for");
    let (fold, computed) = Fold::of(reduction, stored, out);
    let (rows, columns) = (Axis { len: SIDE, strides: [SIDE as isize, 1] }, Axis { len: SIDE, strides: [1, 1] });
    let nests = [[Axis::UNIT, Axis { len: SIDE * SIDE, ..columns }], [rows, columns], [columns, rows]];
    let passes = nests.map(|loops| {
        let [kept, reduced] = loops.map(|axis| Axes::from_slice(&[axis]));
        Pass { fold, stored, computed, kept, reduced, divisor: None, root: false, unary: None }
    });
    passes.iter().flat_map(|pass| Round::all(pass).map(|round| round.instance(0, out))).collect()
}

fn scan_problem(fold: Fold, computed: DType, lanes: usize) -> crate::scan::Problem {
    let (lanes, steps) =
        (Axes::from_slice(&[Axis { len: lanes, strides: [SIDE as isize; 2] }]), Axis { len: SIDE, strides: [1, 1] });
    crate::scan::Problem { fold, computed, lanes, steps, exclusive: false, reverse: false, offsets: None }
}

fn sort_problem(dtype: DType, len: usize, order: Order, positions: bool) -> crate::sort::Problem {
    crate::sort::Problem { rows: 1, len, dtype, order, positions: positions || dtype.kind() == Kind::Complex }
}

/// The kernels for everyday calls on contiguous arrays of these dtypes.
pub fn common_kernels(dtypes: &[DType]) -> Vec<Source> {
    use Function::{Add, Divide, Exp, Less, Log, Maximum, Multiply, Sqrt, Subtract, Where};
    let (mut sources, mut instances) = (Vec::new(), Vec::new());
    for &dtype in dtypes {
        let functions = [Add, Subtract, Multiply, Divide, Maximum, Less, Where, Exp, Log, Sqrt];
        sources.extend(functions.into_iter().filter_map(|function| dense_function(function, dtype)));
        instances
            .extend([Reduction::Sum, Reduction::Max].into_iter().flat_map(|reduction| reductions(reduction, dtype)));
        let sums = Reduction::Sum.dtype(dtype, None).expect("no dtype is asked for");
        let problem = scan_problem(Fold::Sum, Fold::of(Reduction::Sum, dtype, sums).1, 1);
        instances.push(scan::along(&problem, &[problem.steps], [(0, dtype), (0, sums)]));
        instances.extend(sort::Radix::new(&sort_problem(dtype, SIDE * SIDE, Order::Ascending, false)).kernels());
        instances.push(lookup::mover(dtype.size(), DType::I64, false, &[Axis::UNIT]));
    }
    let distinct = instances.iter().enumerate().filter(|&(index, instance)| !instances[..index].contains(instance));
    sources.extend(distinct.map(|(_, instance)| instance.source()));
    sources
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use ruda_cuda::Arch;

    use super::*;
    use crate::cuda::{concatenate, nonzero, search, segment, tally, top};

    /// Every kernel and every function, with the dtypes and the architectures taking turns.
    #[test]
    #[ignore = "needs NVRTC"]
    fn every_kernel_compiles() {
        use DType::*;
        let mut sources = Vec::new();
        for (turn, &function) in Function::ALL.iter().enumerate() {
            let dtypes = [[Bool, I8, U16, I64][turn % 4], [F16, BF16, F32, F64][turn % 4], [C64, C128][turn % 2]];
            sources.extend(dtypes.into_iter().filter_map(|dtype| dense_function(function, dtype)));
        }
        let mut instances = Vec::from(segment::offset_kernels());
        instances.extend([
            nonzero::kernel(true, false),
            nonzero::kernel(false, true),
            concatenate::kernel(1, 1 << 32),
            concatenate::kernel(16, 1),
            lookup::checker(I32, &[Axis::UNIT]),
        ]);
        instances.extend([F16, F64, C64, C128].into_iter().flat_map(|dtype| reductions(Reduction::Var, dtype)));
        for (turn, &dtype) in DType::ALL.iter().enumerate() {
            let (odd, order) = (turn % 2 == 1, [Order::Ascending, Order::Descending, Order::Largest][turn % 3]);
            instances.extend(reductions(Reduction::NAMES[turn % 12].0, dtype));
            let reduction = [Reduction::Sum, Reduction::Prod, Reduction::Min, Reduction::Max][turn % 4];
            let out = reduction.dtype(dtype, None).unwrap();
            let (fold, computed) = Fold::of(reduction, dtype, out);
            let problem = scan_problem(fold, computed, 1 + turn % 3);
            instances.push(scan::along(&problem, &[problem.steps], [(0, dtype), (0, out)]));
            instances.extend([
                scan::across(&problem, [dtype, out], odd),
                segment::reduction(fold, [dtype, computed, out], 1 + usize::from(odd), odd),
            ]);
            let problem = sort_problem(dtype, 1 << (turn % 12), order, odd);
            instances.extend(sort::Radix::new(&problem).kernels());
            instances.extend([sort::block(&problem), top::kernel(&problem, 1 + 17 * turn), search::kernel(dtype)]);
            instances.extend([
                lookup::mover(dtype.size(), I32, odd, &[Axis::UNIT; 2]),
                tally::kernel(dtype, odd, turn % 3 == 0),
            ]);
        }
        let (mut expression, number) = (crate::Expression::new(vec![F16; 2]), crate::Term::Number(2.into()));
        let mut last = expression.apply(Function::Less, F16, &[0, 1].map(crate::Term::Array));
        for function in [Function::Where, Function::Clip, Function::MultiplyAdd] {
            last = expression.apply(function, F16, &[last, number, number]);
        }
        sources.push(dense_map_source(crate::cuda::expression::on_device(&expression).0, &[F16; 3]));
        sources.extend(instances.iter().map(Template::source));
        let failures = Mutex::new(Vec::new());
        ruda_cpu::parallel_for(ruda_cpu::num_threads().unwrap(), sources.len(), |index| {
            if let Err(error) = sources[index].build(Arch([90, 75, 80, 120, 90][index % 5])) {
                failures.lock().unwrap().push(error.to_string());
            }
        });
        let failures = failures.into_inner().unwrap();
        assert!(failures.is_empty(), "{} of {} fail:\n{}", failures.len(), sources.len(), failures.join("\n"));
    }
}
