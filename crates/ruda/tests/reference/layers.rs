//! rudnn.

use ruda::{
    DType, Result,
    rudnn::{self, Attention, Convolution, Pool, RowNorm, kernel::Plan},
};

use crate::{FLOATS, assert_close, product, sample, transposed};

fn softmax(row: &[f64]) -> Vec<f64> {
    let total: f64 = row.iter().map(|x| x.exp()).sum();
    row.iter().map(|x| x.exp() / total).collect()
}

#[test]
fn rows() -> Result<()> {
    for (dtype, len) in FLOATS.into_iter().flat_map(|dtype| [(dtype, 21), (dtype, 131)]) {
        let (x, values) = sample(&[5, len], dtype, 1)?;
        assert_close(&rudnn::softmax(&x, -1, None, None)?, &Vec::from_iter(values.chunks(len).flat_map(softmax)), 16);
        let normalized = values.chunks(len).flat_map(|row| {
            let mean = row.iter().sum::<f64>() / len as f64;
            let deviation = (row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / len as f64).sqrt();
            row.iter().map(move |x| (x - mean) / deviation)
        });
        assert_close(&RowNorm::layer([len]).eps(0.0).run(&x, None, None, None)?, &Vec::from_iter(normalized), 16);
    }
    Ok(())
}

#[test]
fn causal_attention_and_its_gradients() -> Result<()> {
    let (n, depth) = (75, 18);
    let scale = (depth as f64).sqrt().recip();
    for dtype in [DType::F32, DType::F64] {
        let [(q, qs), (k, ks), (v, vs), (g, gs)] =
            [1, 2, 3, 4].map(|seed| sample(&[1, n, depth], dtype, seed).unwrap());
        let scores = product(&qs, &transposed(&ks, n), [n, n, depth]);
        let masked = |at: usize| if at % n > at / n { f64::NEG_INFINITY } else { scores[at] * scale };
        let weights: Vec<_> = Vec::from_iter((0..n * n).map(masked)).chunks(n).flat_map(softmax).collect();
        let attention = Attention::default().is_causal(true);
        assert_close(&attention.run([&q, &k, &v], None, None)?, &product(&weights, &vs, [n, depth, n]), n);

        let of_weights = product(&gs, &transposed(&vs, n), [n, n, depth]);
        let mean = |row: usize| (row * n..row * n + n).map(|at| weights[at] * of_weights[at]).sum::<f64>();
        let of_scores: Vec<_> = (0..n * n).map(|at| weights[at] * (of_weights[at] - mean(at / n)) * scale).collect();
        let gradients = attention.backward(&g, [&q, &k, &v], None, None)?;
        assert_close(&gradients.q, &product(&of_scores, &ks, [n, depth, n]), n);
        assert_close(&gradients.k, &product(&transposed(&of_scores, n), &qs, [n, depth, n]), n);
        assert_close(&gradients.v, &product(&transposed(&weights, n), &gs, [n, depth, n]), n);
    }
    Ok(())
}

/// Gathered windows, Winograd's transform, shifted terms, and both depthwise kernels.
#[test]
fn every_config_of_a_convolution() -> Result<()> {
    let side = 11;
    for (dtype, channels, features, groups) in [
        (DType::F16, 32, 32, 1),
        (DType::F32, 48, 48, 1),
        (DType::F64, 32, 32, 1),
        (DType::F32, 40, 3, 1),
        (DType::F32, 35, 35, 35),
        (DType::F32, 24, 24, 24),
    ] {
        let (seen, pixels) = (channels / groups, side * side);
        let (x, images) = sample(&[1, channels, side, side], dtype, 1)?;
        let (weight, taps) = sample(&[features, seen, 3, 3], dtype, 2)?;
        let term = |at: usize, tap: usize| {
            let (feature, row, column) = (at / pixels, at % pixels / side + tap % 9 / 3, at % side + tap % 3);
            let (channel, inside) = (feature / (features / groups) * seen + tap / 9, 1..=side);
            (inside.contains(&row) && inside.contains(&column))
                .then(|| images[channel * pixels + (row - 1) * side + column - 1] * taps[feature * seen * 9 + tap])
        };
        let expected: Vec<f64> =
            (0..features * pixels).map(|at| (0..seen * 9).filter_map(|tap| term(at, tap)).sum()).collect();

        let layer = Convolution::new(2).padding([1]).groups(groups);
        let plan = |config| Plan::convolution(&layer, &x, &weight, None, config);
        assert!(plan(None)?.configs().len() > 1);
        for &config in plan(None)?.configs() {
            let (plan, out) = (plan(Some(config))?, sample(&[1, features, side, side], dtype, 3)?.0);
            let workspace = ruda::Tensor::zeros(&[plan.workspace_bytes()], DType::U8, x.device())?;
            plan.launch(&[&x, &weight], &out, Some(&workspace))?;
            assert_close(&out, &expected, 4);
        }
    }
    Ok(())
}

#[test]
fn pooling() -> Result<()> {
    for dtype in FLOATS {
        let (x, values) = sample(&[19, 69], dtype, 1)?;
        let each = |plain: fn(&[f64]) -> f64| values.chunks(3).map(plain).collect::<Vec<_>>();
        for x in [x.clone(), x.t().copy()?.t()] {
            assert_close(&Pool::max(1, [3]).run(&x, None)?, &each(|w| w[0].max(w[1]).max(w[2])), 0);
            assert_close(&Pool::average(1, [3]).run(&x, None)?, &each(|w| w.iter().sum::<f64>() / 3.0), 3);
        }
    }
    Ok(())
}
