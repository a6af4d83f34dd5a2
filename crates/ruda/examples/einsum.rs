//! Finds a cheap order for a chain of products, and runs it: `cargo run --release --example einsum`.

use ruda::{
    DType, Tensor,
    rutensor::{self, Path, Search},
};

fn main() -> ruda::Result<()> {
    let (subscripts, device) = ("ij,jk,kl->il", ruda::default_device()?);
    let ones = |shape| Tensor::ones(shape, DType::F32, device);
    let (a, b, c) = (ones(&[200, 300])?, ones(&[300, 400])?, ones(&[400, 2])?);

    let path = Path::new(&subscripts.parse()?, &[a.shape(), b.shape(), c.shape()], &Search::Auto, None)?;
    println!("{path}");
    assert_eq!(path.steps[0], [1, 2]);
    assert_eq!(rutensor::einsum(subscripts, &[&a, &b, &c])?.to_vec::<f32>()?, [300.0 * 400.0; 200 * 2]);
    Ok(())
}
