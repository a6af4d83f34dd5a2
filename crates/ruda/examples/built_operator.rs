//! Runs a file from `ruda op build` on ramps, with no Python and no compiler.
//!
//! `cargo run --release --example built_operator reduction.rudaop [DEVICE]`

use std::env;

use ruda::{DType, Device, Tensor, op::Operator};

fn main() -> ruda::Result<()> {
    let mut arguments = env::args().skip(1);
    let operator = Operator::load(arguments.next().unwrap_or_default())?;
    let device = arguments.next().map_or(Ok(Device::Cpu), |name| name.parse())?;

    let mut inputs = Vec::new();
    for array in operator.inputs() {
        let ramp = Tensor::arange(0, array.shape.iter().product::<usize>() as i64, 1, DType::I64, Device::Cpu)?;
        let shape: Vec<_> = array.shape.iter().map(|&len| len as isize).collect();
        inputs.push(ramp.reshape(&shape)?.astype(array.dtype)?.to(device)?);
    }
    for result in operator.run(&Vec::from_iter(&inputs), None)? {
        println!("{:?}", result.to_vec::<f64>()?);
    }
    Ok(())
}
