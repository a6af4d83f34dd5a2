//! A network, whose weights are packed into panels, and an operator, whose machine code is linked at run time.

use std::{fs, path::Path};

use ruda::{DType, Device, Result, graph::onnx::Loader};

use crate::{assert_close, product, sample};

fn varint(value: usize) -> Vec<u8> {
    if value < 128 { vec![value as u8] } else { [vec![value as u8 | 128], varint(value >> 7)].concat() }
}

/// A protobuf field that holds a number.
fn number(tag: u8, value: usize) -> Vec<u8> {
    [vec![tag << 3], varint(value)].concat()
}

/// One that holds a string or a message.
fn field(tag: u8, parts: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let body: Vec<u8> = parts.iter().flat_map(AsRef::as_ref).copied().collect();
    [vec![tag << 3 | 2], varint(body.len()), body].concat()
}

/// The ONNX file of `y = relu(x @ w)`, in float32.
fn layer(weights: &[f64], [n, k]: [usize; 2]) -> Vec<u8> {
    let raw: Vec<_> = weights.iter().map(|&x| (x as f32).to_le_bytes()).collect();
    let port = |tag, name| field(tag, &[field(1, &[name]), field(2, &[field(1, &[number(1, 1)])])]);
    let graph = [
        field(1, &[field(1, &["x"]), field(1, &["w"]), field(2, &["sums"]), field(4, &["MatMul"])]),
        field(1, &[field(1, &["sums"]), field(2, &["y"]), field(4, &["Relu"])]),
        field(5, &[number(1, k), number(1, n), number(2, 1), field(8, &["w"]), field(9, &raw)]),
        port(11, "x"),
        port(12, "y"),
    ];
    [number(1, 8), field(7, &graph), field(8, &[number(2, 17)])].concat()
}

#[test]
fn a_network() -> Result<()> {
    let (n, k, path) = (131, 70, Path::new(env!("CARGO_TARGET_TMPDIR")).join("layer.onnx"));
    let (_, weights) = sample(&[k, n], DType::F32, 1)?;
    fs::write(&path, layer(&weights, [n, k])).unwrap();
    let model = Loader::new(Device::Cpu).load(path)?;
    for m in [1, 5, 67] {
        let (x, values) = sample(&[m, k], DType::F32, 2)?;
        let expected: Vec<_> = product(&values, &weights, [m, n, k]).iter().map(|x| x.max(0.0)).collect();
        assert_close(&model.run(&[("x", x)])?[0], &expected, 0);
    }
    Ok(())
}

/// `ruda op build wave.py:wave -i 131:float64 --target aarch64` made the file. It has calls to relocate.
#[test]
#[cfg(target_arch = "aarch64")]
fn a_built_operator() -> Result<()> {
    let wave = ruda::op::Operator::from_bytes(include_bytes!("wave.rudaop").to_vec())?;
    let (x, values) = sample(&[131], DType::F64, 1)?;
    let expected: Vec<_> = values.iter().map(|x| (x * 0.3).exp() + (x + 2.7).ln()).collect();
    assert_close(&wave.run(&[&x], None)?[0], &expected, 4);
    Ok(())
}
