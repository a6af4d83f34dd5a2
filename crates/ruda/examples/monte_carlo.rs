//! Estimates pi from random points, which are the same on every device: `cargo run --release --example monte_carlo`.

use std::f64::consts::PI;

use ruda::{
    Array,
    ruprim::{self, Reduce, Reduction},
    rurand::{Generator, Output, State},
};

fn main() -> ruda::Result<()> {
    let generator = Generator::new(State::seeded(0), ruda::default_device()?);
    let draw = || generator.uniform(-1, 1, Output::of(&[1_000_000])).map(Array::from);
    let (x, y) = (draw()?, draw()?);

    let is_inside = ruprim::less(&((&x * &x)? + &y * &y)?, 1)?;
    let estimate = 4.0 * Reduce::new(Reduction::Mean, &is_inside).run()?.item()?.to::<f64>();
    println!("pi is about {estimate}");
    assert!((estimate - PI).abs() < 0.01);
    Ok(())
}
