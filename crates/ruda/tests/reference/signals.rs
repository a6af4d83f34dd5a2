//! rufft and rurand.

use std::f64::consts::{FRAC_PI_2, TAU};

use ruda::{
    DType, Device, Result, Tensor, c128,
    rufft::{Function, Transform},
    rurand::{Generator, Output, State},
};

use crate::{assert_close, epsilon, sample};

fn dft(line: &[c128], frequencies: usize) -> impl Iterator<Item = c128> {
    let root = |power: usize| c128::cis(-TAU * (power % line.len()) as f64 / line.len() as f64);
    (0..frequencies).map(move |frequency| line.iter().enumerate().map(|(at, x)| x * root(at * frequency)).sum())
}

#[test]
fn transforms() -> Result<()> {
    for (real, n) in [DType::F32, DType::F64].into_iter().flat_map(|real| [8, 60, 101, 256].map(|n| (real, n))) {
        let ((x, re), (_, im)) = (sample(&[5, n], real, 1)?, sample(&[5, n], real, 2)?);
        let complex: Vec<_> = re.iter().zip(im).map(|(&re, im)| c128::new(re, im)).collect();
        let z = Tensor::from_slice(&complex, &[5, n])?.astype(real.promote(DType::C64))?;
        for (function, input, frequencies) in [(Function::Fft, &z, n), (Function::Rfft, &x, n / 2 + 1)] {
            let actual = Transform::line(function, None, -1).run(input, None)?.to_vec::<c128>()?;
            let expected: Vec<_> = input.to_vec()?.chunks(n).flat_map(|line| dft(line, frequencies)).collect();
            let is_close = |(a, b): (&c128, &c128)| (a - b).norm() < 2.0 * n as f64 * epsilon(real);
            assert!(actual.len() == expected.len() && actual.iter().zip(&expected).all(is_close), "{input:?}");
        }
        let spectrum = Transform::new(Function::Rfft).run(&x, None)?;
        assert_close(&Transform::new(Function::Irfft).lens(Some(&[5, n as isize])).run(&spectrum, None)?, &re, n + 5);
    }
    Ok(())
}

fn philox(mut key: [u32; 2], mut x: [u32; 4]) -> [u32; 4] {
    for _ in 0..10 {
        let (a, b) = (u64::from(x[0]) * 0xd251_1f53, u64::from(x[2]) * 0xcd9e_8d57);
        x = [(b >> 32) as u32 ^ x[1] ^ key[0], b as u32, (a >> 32) as u32 ^ x[3] ^ key[1], a as u32];
        key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
    }
    x
}

/// As docs/rurand.md defines it.
#[test]
fn the_random_stream() -> Result<()> {
    let words: Vec<_> = (0..251).flat_map(|counter| philox([7, 0], [counter, 0, 0, 0])).take(1002).collect();
    let (generator, output) = (|| Generator::new(State::seeded(7), Device::Cpu), Output::of(&[1002]));
    assert_eq!(generator().bits(output)?.to_vec::<u32>()?, words);

    let fraction = |word: u32| f64::from(word >> 8) / 2f64.powi(24);
    assert_eq!(generator().random(output)?.to_vec::<f64>()?, Vec::from_iter(words.iter().copied().map(fraction)));

    let normals = words.chunks(2).flat_map(|pair| {
        let radius = (-2.0 * ((f64::from(pair[0] / 2) + 0.5) / 2f64.powi(31)).ln()).sqrt();
        let (sine, cosine) = ((fraction(pair[1]) - 0.5) * FRAC_PI_2).sin_cos();
        let values = if pair[1] & 1 == 0 { [cosine, sine] } else { [sine, cosine] };
        values.map(|x| if pair[1] & 2 == 0 { radius * x } else { -radius * x })
    });
    assert_close(&generator().normal(0, 1, output)?, &Vec::from_iter(normals), 4);
    Ok(())
}
