//! rublas, rutensor and rusparse. rublas's own tests run every config of its general product.

use ruda::{
    DType, Result, Tensor,
    rublas::{self, Activation, Triangular},
    rusparse::{self, Format, Matrix, Product},
    rutensor,
};

use crate::{FLOATS, assert_close, product, sample, transposed};

#[test]
fn linear_layers() -> Result<()> {
    for (dtype, [m, n, k]) in FLOATS.into_iter().flat_map(|dtype| [(dtype, [2, 37, 45]), (dtype, [41, 67, 45])]) {
        let ((x, a), (weight, b)) = (sample(&[m, k], dtype, 1)?, sample(&[n, k], dtype, 2)?);
        let (bias, c) = sample(&[n], dtype, 3)?;
        let sums = product(&a, &transposed(&b, n), [m, n, k]);
        let expected: Vec<_> = sums.iter().zip(c.iter().cycle()).map(|(x, c)| (x + c).max(0.0)).collect();
        assert_close(&rublas::linear(&x, &weight, Some(&bias), Some(Activation::Relu))?, &expected, 0);
    }
    Ok(())
}

#[test]
fn int4_products() -> Result<()> {
    let (n, k) = (37, 300);
    let weight = rublas::quantize_int4(&sample(&[n, k], DType::F32, 1)?.0, 128)?;
    let parts = weight.parts()?;
    let [codes, zeros, scales] = [parts.codes, parts.zeros, parts.scales].map(|x| x.to_vec::<f64>().unwrap());
    let group = |at: usize| at / k * k.div_ceil(128) + at % k / 128;
    let dense: Vec<_> = (0..n * k).map(|at| (codes[at] - zeros[group(at)]) * scales[group(at)]).collect();
    for m in [1, 3, 5, 11, 70] {
        let (x, a) = sample(&[m, k], DType::F32, 2)?;
        assert_close(
            &rublas::int4_matmul(&x, &weight, None, None)?,
            &product(&a, &transposed(&dense, n), [m, n, k]),
            k,
        );
    }
    Ok(())
}

#[test]
fn norms_and_triangles() -> Result<()> {
    for dtype in [DType::F32, DType::F64] {
        let (x, values) = sample(&[1003], dtype, 1)?;
        assert_close(&rublas::nrm2(&x, None)?, &[values.iter().map(|x| x * x).sum::<f64>().sqrt()], 2);
        assert_close(&rublas::asum(&x, None)?, &[values.iter().map(|x| x.abs()).sum()], 0);

        let (side, columns) = (70, 19);
        let (_, mut lower) = sample(&[side, side], dtype, 2)?;
        for (at, x) in lower.iter_mut().enumerate() {
            *x = if at % side == at / side { 16.0 } else { *x * f64::from(at % side < at / side) };
        }
        let (_, solution) = sample(&[side, columns], dtype, 3)?;
        let a = Tensor::from_slice(&lower, &[side, side])?.astype(dtype)?;
        let b = Tensor::from_slice(&product(&lower, &solution, [side, columns, side]), &[side, columns])?;
        assert_close(&Triangular::new(&a).lower(true).solve(&b.astype(dtype)?)?, &solution, side);
    }
    Ok(())
}

#[test]
fn contractions() -> Result<()> {
    for dtype in FLOATS {
        let ((a, x), (b, y)) = (sample(&[9, 13, 7], dtype, 1)?, sample(&[7, 21, 9], dtype, 2)?);
        let term = |i: usize, j: usize, step: usize| {
            x[step / 7 * 91 + i * 7 + step % 7] * y[step % 7 * 189 + j * 9 + step / 7]
        };
        let expected: Vec<f64> =
            (0..21 * 13).map(|at| (0..63).map(|step| term(at % 13, at / 13, step)).sum()).collect();
        assert_close(&rutensor::einsum("kil,ljk->ji", &[&a, &b])?, &expected, 0);
    }
    Ok(())
}

#[test]
fn sparse_products() -> Result<()> {
    let (m, k) = (45, 131);
    for dtype in [DType::F32, DType::F64] {
        let values: Vec<_> = sample(&[m, k], dtype, 1)?.1.iter().map(|&x| if x > 0.5 { x } else { 0.0 }).collect();
        let dense = Tensor::from_slice(&values, &[m, k])?.astype(dtype)?;
        for format in [Format::Coo, Format::Csr, Format::Csc, Format::Bsr([2, 3]), Format::Ell, Format::Hyb(None)] {
            let a = Matrix::from_dense(&dense, format)?;
            let ((x, vector), (b, matrix)) = (sample(&[k], dtype, 2)?, sample(&[k, 71], dtype, 3)?);
            assert_close(&Product::spmv(&a, &x).run()?, &product(&values, &vector, [m, 1, k]), 0);
            assert_close(&Product::spmm(&a, &b).run()?, &product(&values, &matrix, [m, 71, k]), 0);
        }
        let ((x, left), (y, right)) = (sample(&[m, 37], dtype, 4)?, sample(&[37, k], dtype, 5)?);
        let sums = product(&left, &right, [m, k, 37]);
        let expected: Vec<_> = sums.iter().zip(&values).map(|(sum, &x)| sum * f64::from(x != 0.0)).collect();
        assert_close(
            &rusparse::sddmm(&Matrix::from_dense(&dense, Format::Csr)?, &x, &y, 1, 0)?.to_dense()?,
            &expected,
            0,
        );
    }
    Ok(())
}
