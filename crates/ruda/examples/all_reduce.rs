//! Estimates pi, with each rank summing its share of a series.
//!
//! `cargo build --release --example all_reduce`, then `mpiexec -n 4 target/release/examples/all_reduce`.

use ruda::{
    Tensor,
    ruccl::{Communicator, Options, Reduction, Request},
};

const TERMS: usize = 1_000_000;

fn main() -> ruda::Result<()> {
    let world = Communicator::init(Options::default())?;
    let term = |index: usize| 4.0 / (1.0 + ((index as f64 + 0.5) / TERMS as f64).powi(2)) / TERMS as f64;
    let share = Tensor::from_slice(&[(world.rank()..TERMS).step_by(world.size()).map(term).sum::<f64>()], &[])?;

    let shares = world.all_gather(&share)?;
    world.start(Request::all_reduce(&share, Reduction::Sum).out(&share))?.wait()?;
    if world.rank() == 0 {
        println!("{:?} add up to {:.10}", shares.to_vec::<f64>()?, share.to_vec::<f64>()?[0]);
    }
    world.close()
}
