//! Solves `-u'' = 2` between two fixed ends, by conjugate gradients: `cargo run --release --example poisson`.

use ruda::{
    DType, Tensor,
    rusparse::{Assembly, Convergence, Format, Krylov},
};

const POINTS: i64 = 199;

fn main() -> ruda::Result<()> {
    let (device, step) = (ruda::default_device()?, 1.0 / (POINTS + 1) as f64);
    let stencil = |row| [(row, row - 1, -1.0), (row, row, 2.0), (row, row + 1, -1.0)];
    let (rows, columns, values): (Vec<i64>, Vec<i64>, Vec<f64>) =
        (0..POINTS).flat_map(stencil).filter(|(_, column, _)| (0..POINTS).contains(column)).collect();
    let shape = [values.len()];
    let (rows, columns) = (Tensor::from_slice(&rows, &shape)?, Tensor::from_slice(&columns, &shape)?);
    let a = Assembly::default().format(Format::Csr).coo(&Tensor::from_slice(&values, &shape)?, &rows, &columns)?;

    let b = Tensor::full(&[POINTS as usize], 2.0 * step * step, DType::F64, device)?;
    let (u, convergence) = Krylov::default().rtol(1e-10).cg(&a.to(device)?, &b)?;
    assert_eq!(convergence, Convergence::Converged);

    // The solution is `x * (1 - x)`.
    let middle = u.to_vec::<f64>()?[POINTS as usize / 2];
    println!("u(0.5) is {middle:.9}");
    assert!((middle - 0.25).abs() < 1e-9);
    Ok(())
}
