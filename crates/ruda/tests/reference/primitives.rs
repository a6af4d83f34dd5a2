//! Copies, ruprim and ruccl.

use ruda::{
    DType, Result, Tensor,
    ruccl::{self, Communicator, Options},
    ruprim::{self, Accumulation, Apply, Function, Reduce, Reduction, Scan, Sort},
};

use crate::{FLOATS, assert_close, sample, transposed};

#[test]
fn transposes_and_casts() -> Result<()> {
    let values: Vec<_> = (0..67 * 45).map(|at| f64::from(at % 127)).collect();
    for &dtype in &DType::ALL[1..] {
        let x = Tensor::from_slice(&values, &[67, 45])?.astype(dtype)?;
        assert_eq!(x.t().copy()?.to_vec::<f64>()?, transposed(&values, 67), "{dtype}");
    }
    Ok(())
}

#[test]
fn elementwise_functions() -> Result<()> {
    type Plain = fn(f64) -> f64;
    let functions: [(Function, Plain); 9] = [
        (Function::Exp, f64::exp),
        (Function::Expm1, f64::exp_m1),
        (Function::Log1p, f64::ln_1p),
        (Function::Sin, f64::sin),
        (Function::Cos, f64::cos),
        (Function::Tanh, f64::tanh),
        (Function::Asinh, f64::asinh),
        (Function::Rint, f64::round_ties_even),
        (Function::Sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
    ];
    let values: Vec<_> = (-15..128).map(|step| f64::from(step) / 16.0).collect();
    for (dtype, (function, plain)) in FLOATS.into_iter().flat_map(|dtype| functions.map(|entry| (dtype, entry))) {
        let x = Tensor::from_slice(&values, &[values.len()])?.astype(dtype)?;
        let results = Apply::new(function, &[(&x).into()]).run()?;
        for (at, &value) in (0..).zip(&values) {
            assert_close(&results.index(&[at.into()])?, &[plain(value)], 4);
        }
    }
    Ok(())
}

#[test]
fn reductions_and_scans() -> Result<()> {
    for dtype in FLOATS {
        let (x, values) = sample(&[37, 1003], dtype, 1)?;
        for (axis, len, values) in [(0, 37, transposed(&values, 37)), (1, 1003, values.clone())] {
            let reduced = |reduction| Reduce::new(reduction, &x).axes(&[axis]).run();
            let each = |plain: fn(&[f64]) -> f64| values.chunks(len).map(plain).collect::<Vec<_>>();
            assert_close(&reduced(Reduction::Sum)?, &each(|line| line.iter().sum()), 0);
            assert_close(&reduced(Reduction::Max)?, &each(|line| line.iter().fold(-1.0, |a, b| b.max(a))), 0);
            let first_least =
                |line: &[f64]| (0..line.len()).min_by(|&a, &b| line[a].total_cmp(&line[b])).unwrap() as f64;
            assert_close(&reduced(Reduction::ArgMin)?, &each(first_least), 0);
        }
        let narrow: Vec<f64> = transposed(&values, 1003).chunks(1003).map(|column| column.iter().sum()).collect();
        assert_close(&Reduce::new(Reduction::Sum, &x.reshape(&[1003, 37])?).axes(&[0]).run()?, &narrow, 0);
        let sums: Vec<_> = values.iter().scan(0.0, |sum, x| Some(*sum + x).inspect(|next| *sum = *next)).collect();
        assert_close(&Scan::new(Accumulation::Sum, &x.reshape(&[-1])?).run()?, &sums, 0);
    }
    Ok(())
}

#[test]
fn sorting() -> Result<()> {
    for (dtype, len) in FLOATS.into_iter().flat_map(|dtype| [(dtype, 5), (dtype, 13), (dtype, 20_011)]) {
        let (x, values) = sample(&[len], dtype, 1)?;
        let mut order = Vec::from_iter(0..len as u64);
        order.sort_by(|&a, &b| values[b as usize].total_cmp(&values[a as usize]));
        assert_eq!(Sort::indices(&x).descending(true).run()?.to_vec::<u64>()?, order);
        assert_eq!(ruprim::topk(&x, 5, 0, true)?.1.to_vec::<u64>()?, order[..5]);
        let ascending: Vec<_> = order.iter().rev().map(|&at| values[at as usize]).collect();
        assert_eq!(Sort::values(&x).run()?.to_vec::<f64>()?, ascending);
    }
    Ok(())
}

#[test]
fn a_lone_rank_keeps_its_values() -> Result<()> {
    let (world, (x, values)) = (Communicator::init(Options::default())?, sample(&[1003], DType::F16, 1)?);
    assert_eq!(world.all_reduce(&x, ruccl::Reduction::Mean)?.to_vec::<f64>()?, values);
    world.close()
}
