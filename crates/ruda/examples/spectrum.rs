//! Finds the two tones in a second of sound: `cargo run --release --example spectrum`.

use std::f64::consts::TAU;

use ruda::{
    Array, DType,
    rufft::{Function, Transform},
    ruprim,
};

const RATE: f64 = 8000.0;

fn main() -> ruda::Result<()> {
    let seconds = Array::arange(0, 1, 1.0 / RATE, DType::F64, ruda::default_device()?)?;
    let tone = |hertz: f64| ruprim::sin(&(TAU * hertz * &seconds)?).map(Array::from);
    let sound = (tone(440.0)? + 0.5 * tone(660.0)?)?;

    let spectrum = Transform::line(Function::Rfft, None, -1).run(&sound, None)?;
    let (_, loudest) = ruprim::topk(&ruprim::abs(&spectrum)?, 2, -1, true)?;
    let hertz = loudest.to_vec::<i64>()?;
    println!("the tones are at {hertz:?} Hz");
    assert_eq!(hertz, [440, 660]);
    Ok(())
}
