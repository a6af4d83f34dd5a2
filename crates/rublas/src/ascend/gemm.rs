//! Matrix products on the cube unit: `rublas/gemm.py`.

use ruda_ascend::{BLOCK_BYTES, Module, te_module};
use ruda_core::{Axis, DType, Kind, Layout, Result, Scalar, Shape, offsets_at};
use ruda_tensor::{
    Tensor,
    ascend::{Array, FLOATS, MOVE, Program, bucket, can_cast, can_widen, declined, json},
};

use super::fractal::{SIDE, tiled, untiled};
use crate::{
    Activation,
    gemm::{Matrix, Problem},
};

/// What `finish` and other kernels apply.
pub static ACTIVATIONS: Module = te_module!("ruda/activations.py", FLOATS);
/// The products, and `finish`.
pub static GEMM: Module = te_module!("rublas/gemm.py", ACTIVATIONS, FLOATS, MOVE);

/// The float16 terms that hold a float32 exactly. Products of terms whose places add up to this many are dropped.
const TERMS: usize = 3;

/// Whether the chip takes `a`, `b` and maybe `c` in these dtypes, sums in `sum`, and can store `out`.
pub(crate) fn is_native([a, b]: [DType; 2], c: Option<DType>, sum: DType, out: DType) -> bool {
    let adds = c.is_none_or(|c| can_cast(c, sum));
    match sum {
        DType::I32 => adds && [a, b] == [DType::I8; 2] && out.kind() == Kind::Signed,
        DType::F32 => adds && can_widen(a, sum) && can_widen(b, sum) && can_cast(sum, out),
        _ => false,
    }
}

/// The result, as a dense array of the batch's axes, the rows and the columns.
pub(crate) fn plan(
    program: &mut Program,
    problem: &Problem,
    operands: [&Tensor; 2],
    c: Option<&Tensor>,
) -> Result<Array> {
    let Problem { a, b, sum, out, .. } = *problem;
    let factors_fit = [problem.alpha, problem.beta]
        .iter()
        .all(|factor| factor.to::<f32>().is_finite() && factor.check_fits(sum).is_ok());
    if !(is_native([a.dtype, b.dtype], problem.c.map(|c| c.dtype), sum, out.dtype) && factors_fit) {
        return Err(declined(format_args!("this product of {} and {} into {}", a.dtype, b.dtype, out.dtype)));
    }
    let [m, n, k] = problem.sizes();
    let shape: Shape = problem.batch.iter().map(|axis| axis.len).chain([m, n]).collect();
    let mut terms = vec![];
    for (name, factor) in [("alpha", problem.alpha), ("beta", problem.beta)] {
        if !factor.equals(1.0) && (name == "alpha" || problem.c.is_some()) {
            terms.push((name, program.number(factor, sum)));
        }
    }
    if let Some((matrix, c)) = problem.c.zip(c) {
        let addend = program.load_distinct(&stack(problem, matrix, 2, c)?)?;
        terms.push(("c", addend));
    }
    let is_plain = terms.is_empty() && problem.activation.is_none();
    let stored = if sum == DType::I32 { sum } else { out.dtype };
    let product = match k {
        0 => program.zeros(&shape, sum),
        _ => multiply(program, problem, operands, if is_plain { stored } else { sum })?.shaped(&shape),
    };

    let result = if is_plain {
        program.cast(&product, stored)?
    } else {
        let (names, arrays): (Vec<_>, Vec<_>) = [("product", product)].into_iter().chain(terms).unzip();
        let activation = problem.activation.map(Activation::name);
        program.map(GEMM.entry("finish"), &arrays, stored, json!({"names": names, "activation": activation}))?
    };
    // A narrower integer wraps, so it is the low bytes.
    program.select(&result.reinterpreted(out.dtype), &[(result.size(), (stored.size() / out.dtype.size()) as isize)])
}

pub(crate) fn run(
    problem: &Problem,
    operands: [&Tensor; 2],
    c: Option<&Tensor>,
    out: &Tensor,
    workspace: Option<&Tensor>,
) -> Result<()> {
    let mut program = Program::new(out.device());
    let result = plan(&mut program, problem, operands, c)?;
    program.store(&stack(problem, problem.out, 3, out)?, &result)?;
    program.run(workspace)
}

/// The matrix at every step of the batch, as a view of its tensor. `operand` says which strides are its own.
fn stack(problem: &Problem, matrix: Matrix, operand: usize, tensor: &Tensor) -> Result<Tensor> {
    let batch = problem.batch.iter().map(|axis| (axis.len, axis.strides[operand]));
    let (lens, strides) =
        batch.chain([(matrix.rows, matrix.row_stride), (matrix.columns, matrix.column_stride)]).unzip();
    // SAFETY: the problem was made from this tensor.
    Ok(unsafe { tensor.reinterpret(matrix.dtype, Layout::new(lens, strides)?, 0) })
}

/// `a` or `b`, ready for the cube. Its lines are the rows of `a` or the columns of `b`.
struct Factor {
    /// Stacks of tiled matrices, each 2^11 times smaller than the one before.
    terms: Vec<Array>,
    /// For each line, what its products are multiplied by twice.
    unscale: Option<Array>,
    lines: usize,
    /// Whether the lines are the rows of the tiled matrices.
    is_by_rows: bool,
    /// The step through the stack along each axis of the batch.
    steps: Vec<isize>,
}

impl Factor {
    fn new(program: &mut Program, problem: &Problem, operand: usize, tensor: &Tensor) -> Result<Self> {
        let matrix = if operand == 0 { problem.a } else { problem.b.transposed() };
        let (lines, k, is_integer) = (matrix.rows, matrix.columns, problem.sum == DType::I32);
        let is_by_rows = is_integer || lines == 1 || (k > 1 && matrix.column_stride.abs() <= matrix.row_stride.abs());
        let mut view = stack(problem, if is_by_rows { matrix } else { matrix.transposed() }, operand, tensor)?;
        for axis in (0..problem.batch.len()).filter(|&axis| problem.batch[axis].strides[operand] == 0) {
            view = view.narrow(axis, 0..1);
        }
        let (batch, sides) = view.shape().split_at(problem.batch.len());
        let steps = Layout::contiguous(batch)?.axes().map(|(len, step)| if len > 1 { step } else { 0 }).collect();
        let count = batch.iter().product();
        let mut values = program.load(&view)?.shaped(&[count, sides[0], sides[1]]);
        if !is_integer && values.dtype != DType::F32 {
            values = program.cast(&values, DType::F16)?;
        }

        let width = if is_integer { BLOCK_BYTES } else { SIDE };
        let (along_lines, along_k) = if is_by_rows { (1, 2) } else { (2, 1) };
        values = program.pad(&values, along_k, k.next_multiple_of(width), Scalar::Int(0))?;
        // Whatever is in the lines after the last gives only results that are dropped.
        let spare = if operand == 0 && problem.batch.is_empty() && is_by_rows { bucket(lines, k) } else { lines };
        let lines = spare.next_multiple_of(SIDE);
        values = match (count, is_by_rows) {
            (1, true) => values.shaped(&[1, lines, values.shape[2]]),
            _ => program.pad(&values, along_lines, lines, Scalar::Int(0))?,
        };
        let factor = Self { terms: vec![tiled(program, &values, width)?], unscale: None, lines, is_by_rows, steps };
        if values.dtype == DType::F32 {
            factor.split(program, if problem.tf32 { 1 } else { TERMS })
        } else {
            Ok(factor)
        }
    }

    fn split(self, program: &mut Program, count: usize) -> Result<Self> {
        let tiles = &self.terms[0];
        let values = tiles.shaped(&[tiles.shape[0], tiles.shape[1], tiles.shape[2] * SIDE, SIDE]);
        let axes: &[usize] = if self.is_by_rows { &[1, 3] } else { &[2] };
        let by_line: Shape = (0..4).map(|axis| if axes.contains(&axis) { 1 } else { values.shape[axis] }).collect();
        let scales = [(); 2].map(|()| program.empty(&[tiles.shape[0], self.lines], DType::F32));
        program.launch(GEMM.entry("scales"), std::slice::from_ref(&values), &scales, json!({"axes": axes}))?;
        let terms: Vec<_> = (0..count).map(|_| program.empty(&tiles.shape, DType::F16)).collect();
        let [scale, unscale] = scales;
        program.launch(GEMM.entry("split"), &[values, scale.shaped(&by_line)], &terms, json!({"count": count}))?;
        Ok(Self { terms, unscale: Some(unscale), ..self })
    }
}

/// `[count, m, n]` products, in the sum's dtype or else in `wanted`, where that takes no further pass.
fn multiply(program: &mut Program, problem: &Problem, operands: [&Tensor; 2], wanted: DType) -> Result<Array> {
    let (a, b) = (Factor::new(program, problem, 0, operands[0])?, Factor::new(program, problem, 1, operands[1])?);
    let ([m, n, _], count) = (problem.sizes(), problem.batch_count());
    let results = program.empty(&[count, b.lines / SIDE, a.lines / SIDE, SIDE, SIDE], wanted);
    let is_scaled = a.unscale.is_some() || b.unscale.is_some();
    // The least products are added first.
    let mut pairs: Vec<_> =
        (0..a.terms.len()).flat_map(|i| (0..b.terms.len().min(TERMS - i)).map(move |j| (i, j))).collect();
    pairs.sort_by_key(|(i, j)| std::cmp::Reverse(i + j));
    let steps = problem.batch.iter().zip(a.steps.iter().zip(&b.steps));
    let batch: Vec<_> = steps.map(|(axis, (&a, &b))| Axis { len: axis.len, strides: [a, b] }).collect();

    for index in 0..count {
        let ([in_a, in_b], result) = (offsets_at(&batch, index).map(|at| at as usize), results.slice(index));
        let mut total: Option<(Array, usize)> = None;
        for &(i, j) in &pairs {
            let next_order = total.as_ref().is_some_and(|earlier| earlier.1 > i + j);
            let factors = [a.terms[i].slice(in_a), b.terms[j].slice(in_b)];
            let inputs: Vec<_> = factors.into_iter().chain(total.map(|earlier| earlier.0)).collect();
            let sum = if is_scaled { program.empty(&result.shape, DType::F32) } else { result.clone() };
            let attributes = json!({"trans": [!a.is_by_rows, b.is_by_rows], "next_order": next_order});
            program.launch(GEMM.entry("product"), &inputs, std::slice::from_ref(&sum), attributes)?;
            total = Some((sum, i + j));
        }
        if let Some((total, _)) = total.filter(|_| is_scaled) {
            let rows = a.unscale.as_ref().map(|rows| rows.slice(in_a).shaped(&[1, a.lines, 1]));
            let columns = b.unscale.as_ref().map(|columns| columns.slice(in_b).shaped(&[b.lines / SIDE, 1, SIDE]));
            let inputs: Vec<_> =
                [total.shaped(&[b.lines / SIDE, a.lines, SIDE])].into_iter().chain(rows).chain(columns).collect();
            program.launch(GEMM.entry("unscale"), &inputs, &[result], json!({}))?;
        }
    }
    untiled(program, &results, m, n)
}
