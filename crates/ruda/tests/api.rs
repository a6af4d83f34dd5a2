//! What only a Rust program can write: operators, and arguments that the Python functions cannot pass.

#![cfg(all(feature = "ccl", feature = "fft", feature = "graph", feature = "sparse"))]

use std::panic::{AssertUnwindSafe, catch_unwind};

use ruda::{Array, DType, Device, ErrorKind, Index, Layout, Result, Tensor, c128};
use ruda::{rudnn, rufft, ruprim, rurand, rusparse, rutensor};

fn vector<T: ruda::Element>(values: &[T]) -> Array {
    Array::from_slice(values, &[values.len()]).unwrap()
}

#[test]
fn each_operator_is_numpys() -> Result<()> {
    let (a, b) = (vector(&[-7, 6]), vector(&[2, 3]));
    let results =
        [&a + &b, &a - &b, &a * &b, &a / &b, &a % &b, &a & &b, &a | &b, &a ^ &b, &a << &b, &a >> &b, -&a, !&a];
    let first = [-5.0, -9.0, -14.0, -3.5, 1.0, 0.0, -5.0, -5.0, -28.0, -2.0, 7.0, 6.0];
    let second = [9.0, 3.0, 18.0, 2.0, 0.0, 2.0, 7.0, 5.0, 48.0, 0.0, -6.0, -7.0];
    for (at, result) in results.into_iter().enumerate() {
        assert_eq!(result?.to_vec::<f64>()?, [first[at], second[at]], "operator {at}");
    }
    Ok(())
}

#[test]
fn every_kind_of_operand_keeps_its_side() -> Result<()> {
    let (x, one) = (vector(&[5.0f32]), vector(&[1.0f32]));
    let tensor = || Tensor::from(one.clone());
    let on_the_right =
        [&x - one.clone(), &x - tensor(), &x - &tensor(), &x - one.copy(), &x - tensor().copy(), &x - 1u8];
    let on_the_left = [one.clone() - &x, tensor() - &x, &tensor() - &x, one.copy() - &x, tensor().copy() - &x, 1 - &x];
    for (right, left) in on_the_right.into_iter().zip(on_the_left) {
        assert_eq!([right?.item()?.to::<f64>(), left?.item()?.to()], [4.0, -4.0]);
    }
    Ok(())
}

#[test]
fn a_number_raises_the_kind_and_not_the_size() -> Result<()> {
    let (bytes, floats) = (vector(&[1i8]), vector(&[1.0f32]));
    assert_eq!((&bytes + 1i64)?.dtype(), DType::I8);
    assert_eq!((0.5 * &bytes)?.dtype(), DType::F64);
    assert_eq!((&floats * 0.5f64)?.dtype(), DType::F32);
    assert_eq!((c128::I * &floats)?.dtype(), DType::C64);
    assert_eq!((bytes + 300).unwrap_err().kind(), ErrorKind::Value);
    assert_eq!((floats << 1).unwrap_err().kind(), ErrorKind::Type);
    Ok(())
}

#[test]
fn the_first_error_ends_a_chain() {
    let (a, b) = (vector(&[1, 2]), vector(&[1, 2, 3]));
    for result in [&a * &b + &a - &a, &a - (&a + &a * &b)] {
        assert_eq!(result.unwrap_err().to_string(), "multiply: shapes (2,) and (3,) do not broadcast");
    }
}

#[test]
fn an_array_goes_where_a_tensor_does() -> Result<()> {
    let x = vector(&[1, 2, 3, 4]);
    ruprim::Apply::new(ruprim::Function::Square, &[(&x).into()]).out(&x).run()?;
    assert_eq!(rutensor::einsum("i,i", &[&x, &x])?.to_vec::<i32>()?, [354]);
    let views = [(1..3).into(), (2..).into(), (..-3).into(), (..).into(), Index::from(-1)];
    let expected: [&[i32]; 5] = [&[4, 9], &[9, 16], &[1], &[1, 4, 9, 16], &[16]];
    for (index, expected) in views.into_iter().zip(expected) {
        assert_eq!(x.index(&[index])?.to_vec::<i32>()?, expected);
    }
    Ok(())
}

macro_rules! assert_refused {
    ($($call:expr;)*) => {
        let mut faults = Vec::new();
        $(match catch_unwind(AssertUnwindSafe(|| $call.is_err())) {
            Ok(true) => {}
            Ok(false) => faults.push(concat!("accepted: ", stringify!($call))),
            Err(_) => faults.push(concat!("panicked: ", stringify!($call))),
        })*
        assert!(faults.is_empty(), "{faults:#?}");
    };
}

#[test]
fn bad_arguments_are_errors() -> Result<()> {
    use rudnn::{Convolution, Interpolation, Pool, RowNorm, kernel::Plan};
    use rufft::{Function::Fft, Transform};
    use ruprim::{Apply, Bins, Function, Padding, Repeats};
    use rusparse::{Assembly, Format, Matrix};
    use rutensor::{Einsum, Path, Search};

    const HUGE: usize = usize::MAX;
    let ones = |shape| Tensor::ones(shape, DType::F32, Device::Cpu);
    let (x, square, image) = (ones(&[3])?, ones(&[3, 3])?, ones(&[2, 2, 4, 4])?);
    let (positions, offsets) = (vector(&[0, 1, 2]), vector(&[0, 1, 2, 3]));
    let generator = rurand::Generator::new(rurand::State::seeded(0), Device::Cpu);
    let convolve = |layer: Convolution| layer.run(&image, &image, None, None);
    assert_refused! {
        Tensor::from_slice(&[1], &[HUGE, 2]);
        Tensor::zeros(&[1; 33], DType::F32, Device::Cpu);
        Layout::strided(&[2], &[]);
        x.to(Device::Cuda(u16::MAX));
        x.reshape(&[isize::MIN]);
        x.index(&[isize::MIN.into()]);
        x.broadcast_to(&[HUGE, 3]);
        Apply::new(Function::Add, &[]).run();
        Apply::new(Function::Where, &[1.into(); 4]).run();
        ruprim::concatenate(&[], Some(0), None, None);
        ruprim::stack(&[], 0, None, None);
        ruprim::tile(&x, &[HUGE]);
        ruprim::repeat(&x, Repeats::Each(HUGE), None);
        ruprim::pad(&x, &[[HUGE, 1]], Padding::Edge);
        ruprim::pad(&square, &[[1, 1]; 3], Padding::Edge);
        ruprim::topk(&x, HUGE, 0, true);
        ruprim::bincount(&positions, None, HUGE);
        ruprim::histogram(&x, Bins::Equal(HUGE, None), None, false);
        ruda::rublas::quantize_int4(&square, 0);
        generator.permutation(HUGE, Default::default());
        rufft::fftfreq(HUGE, 1.0, Device::Cpu);
        rufft::rfftfreq(HUGE, 1.0, Device::Cpu);
        rufft::next_fast_len(HUGE, true);
        Transform::line(Fft, Some(HUGE), 0).run(&x, None);
        Einsum::new("i,i".parse().unwrap()).run(&[], None);
        Einsum::new(rutensor::Subscripts::new([], None)).run(&[], None);
        Path::new(&"i,i".parse().unwrap(), &[&[3], &[3]], &Search::Given(vec![vec![HUGE]]), None);
        rutensor::elementwise(&[], &[], &[], None);
        Matrix::from_dense(&square, Format::Bsr([0, HUGE]));
        Matrix::from_dense(&square, Format::Hyb(Some(HUGE)));
        Assembly::default().shape([HUGE, HUGE]).coo(&x, &positions, &positions);
        Assembly::default().index_base(HUGE).csr(&x, &positions, &offsets);
        convolve(Convolution::new(0));
        convolve(Convolution::transposed(4));
        convolve(Convolution::new(2).stride([]));
        convolve(Convolution::new(2).padding([HUGE]));
        convolve(Convolution::new(2).dilation([HUGE]));
        convolve(Convolution::new(2).groups(HUGE));
        convolve(Convolution::transposed(2).stride([HUGE]));
        Plan::convolution(&Convolution::new(2), &image, &image, None, None).unwrap().launch(&[], &image, None);
        Pool::max(0, []).run(&image, None);
        Pool::average(2, [HUGE]).run(&image, None);
        Pool::adaptive_max(2, [Some(HUGE)]).run(&image, None);
        Interpolation::default().run(&image, None);
        Interpolation::default().size(vec![HUGE; 2]).run(&image, None);
        RowNorm::layer([HUGE; 5]).run(&x, None, None, None);
        rudnn::GroupNorm::new(0).run(&image, None, None, None);
        rudnn::Router::new(HUGE).run(&square);
        Pool::max(2, [2]).padding([HUGE]).run(&image, None);
        Pool::max(2, [2]).dilation([HUGE]).run(&image, None);
        convolve(Convolution::transposed(2).output_padding([HUGE]));
        rudnn::softmax(&x, isize::MIN, None, None);
        rudnn::Embedding::default().padding_idx(isize::MIN).run(&positions, &square, None);
        rusparse::Positions::new(&positions).index_base(HUGE).gather(&x, None);
        ruprim::roll(&square, &[1, 2, 3], Some(&[0, 1]));
        ruda::rublas::cross(&x, &x, [isize::MIN; 3], None);
        generator.random(rurand::Output::of(&[HUGE, HUGE]));
        ruda::set_num_threads(0);
    }
    Ok(())
}
