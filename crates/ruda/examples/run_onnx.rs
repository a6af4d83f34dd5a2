//! Runs an ONNX model on zeros, and shows where the time goes: `cargo run --example run_onnx -- model.onnx`.

use ruda::{Tensor, graph::onnx::Loader};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (path, device) = (std::env::args().nth(1).ok_or("give the path of a model")?, ruda::default_device()?);
    let model = Loader::new(device).load(path)?;

    let mut inputs = Vec::new();
    for input in model.inputs() {
        let shape: Vec<_> = input.shape.iter().flatten().map(|len| len.fixed().unwrap_or(1)).collect();
        inputs.push((&*input.name, Tensor::zeros(&shape, input.dtype, device)?));
    }
    for (output, result) in model.outputs().iter().zip(model.run(&inputs)?) {
        println!("{} is {result:?}", output.name);
    }
    for step in model.profile(&inputs)? {
        println!("{:9.3} ms  {}  {}", step.seconds * 1e3, step.operation, step.name);
    }
    Ok(())
}
