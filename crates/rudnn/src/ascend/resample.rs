//! Pooling in NC1HWC0: `rudnn/images.py`.

use rublas::Window;
use ruda_core::{DType, Result};
use ruda_tensor::{
    Tensor,
    ascend::{Program, declined, json},
};

use super::{BLOCK, IMAGES, blocked, paddings, store_unblocked};
use crate::{
    images::{is_channels_last, new_images},
    resample::{Resampling, Windows},
};

pub(crate) fn run(_: Resampling<Windows>) -> Result<()> {
    Err(declined("this pooling"))
}

pub(crate) fn pool(x: &Tensor, windows: [Window; 3], is_max: bool, counts_padding: bool) -> Result<Tensor> {
    let ([_, down, along], paddings) = (windows, paddings(x, windows)?);
    // TE's mean counts all the padding that it is given.
    let divides_alike = paddings.iter().all(|&[before, after]| after <= before && (counts_padding || before == 0));
    if down.dilation * along.dilation > 1 || !(is_max || divides_alike) {
        return Err(declined("such a window"));
    }
    let out = new_images(
        [x.shape()[0], x.shape()[1], 1, down.outputs, along.outputs],
        DType::F16,
        x.device(),
        is_channels_last(x),
    )?;
    if out.size() > 0 {
        let mut program = Program::new(x.device());
        let x = blocked(&mut program, x)?;
        let pooled = program.empty(&[x.shape[0], x.shape[1], down.outputs * along.outputs, BLOCK], DType::F16);
        let (taps, strides) = ([down.taps, along.taps], [down.stride, along.stride]);
        let attributes =
            json!({"mode": if is_max { "MAX" } else { "AVG" }, "taps": taps, "strides": strides, "paddings": paddings});
        program.launch(IMAGES.entry("pool"), &[x], std::slice::from_ref(&pooled), attributes)?;
        store_unblocked(&mut program, &out, &pooled)?;
        program.run(None)?;
    }
    Ok(out)
}
