//! Causal attention, beside the products and the softmax that it fuses: `cargo run --release --example attention`.

use ruda::{
    Array, DType, Tensor,
    rudnn::{self, Attention},
    ruprim::{self, Reduce, Reduction},
    rurand::{Generator, Output, State},
};

const TOKENS: usize = 100;
const DEPTH: usize = 64;

fn main() -> ruda::Result<()> {
    let device = ruda::default_device()?;
    let generator = Generator::new(State::seeded(0), device);
    let draw = || generator.normal(0, 1, Output::of(&[8, TOKENS, DEPTH])).map(Array::from);
    let (q, k, v) = (draw()?, draw()?, draw()?);
    let fused = Attention::default().is_causal(true).run([&q, &k, &v], None, None)?;

    let future = ruprim::triu(&Tensor::full(&[TOKENS, TOKENS], -1e4, DType::F32, device)?, 1)?;
    let scores = ((q.matmul(&k.transpose(&[0, 2, 1])?)? + future)? / (DEPTH as f64).sqrt())?;
    let weights = Array::from(rudnn::softmax(&scores, -1, None, None)?);
    let errors = ruprim::abs(&(weights.matmul(&v)? - fused)?)?;

    let largest: f64 = Reduce::new(Reduction::Max, &errors).run()?.item()?.to();
    println!("the two differ by at most {largest:.1e}");
    assert!(largest < 1e-4);
    Ok(())
}
