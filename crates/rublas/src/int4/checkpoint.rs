//! The tensors of published checkpoints. Both kinds pack eight codes in an int32, and store the weight as `[K, N]`.

use ruda_core::{DType, Device, Dims, Kind, Named, Result, ensure, error};
use ruda_tensor::{Tensor, common_device};

use super::{Int4Parts, Int4Weight, check_float, layout::nibbles};

impl Int4Weight {
    /// AWQ's `qweight`, `[K, N / 8]`; `qzeros`, `[groups, N / 8]`; and `scales`, `[groups, N]`.
    pub fn from_awq(qweight: &Tensor, qzeros: &Tensor, scales: &Tensor) -> Result<Self> {
        // From the low end, a word has columns 0, 2, 4, 6, 1, 3, 5, 7.
        let columns = |words: &Tensor| {
            let [rows, count] = [0, 1].map(|axis| words.shape()[axis]);
            nibbles(words)?
                .reshaped(&[rows, count, 2, 4])?
                .moved(2, 3)
                .reshaped(&[rows, 8 * count])
                .map(|codes| codes.t())
        };
        read([qweight, qzeros, scales], |[qweight, qzeros, scales], n| {
            ensure!(
                qweight.shape()[1] * 8 == n,
                Value,
                "qweight must be [K, {}], not {}",
                n / 8,
                Dims(qweight.shape())
            );
            let group_size = group_size(qweight.shape()[0], scales.shape()[0])?;
            Ok(Int4Parts {
                codes: columns(qweight)?,
                zeros: columns(qzeros)?,
                scales: scales.t(),
                group_size,
                groups: None,
            })
        })
        .named("from_awq")
    }

    /// GPTQ's `qweight`, `[K / 8, N]`; `qzeros`, `[groups, N / 8]`; `scales`, `[groups, N]`; and each column's group.
    ///
    /// Version 1, `"gptq"`, stores each zero point less one, modulo 16. Version 2, `"gptq_v2"`, stores it as it is.
    pub fn from_gptq(
        qweight: &Tensor,
        qzeros: &Tensor,
        scales: &Tensor,
        g_idx: Option<&Tensor>,
        version: u32,
    ) -> Result<Self> {
        read([qweight, qzeros, scales], |[qweight, qzeros, scales], n| {
            ensure!(matches!(version, 1 | 2), Value, "version must be 1 or 2, not {version}");
            ensure!(qweight.shape()[1] == n, Value, "qweight must be [K / 8, {n}], not {}", Dims(qweight.shape()));
            let (k, count) = (8 * qweight.shape()[0], scales.shape()[0]);
            let groups = g_idx.map(|g_idx| {
                let is_whole = matches!(g_idx.dtype().kind(), Kind::Signed | Kind::Unsigned);
                ensure!(is_whole, Type, "g_idx must be integers, not {}", g_idx.dtype());
                ensure!(
                    g_idx.shape() == [k],
                    Value,
                    "g_idx must have a group for each of {k} columns, and is {}",
                    Dims(g_idx.shape())
                );
                Ok(g_idx
                    .to_vec::<i64>()?
                    .into_iter()
                    .map(|group| group.try_into().unwrap_or(u32::MAX))
                    .collect::<Vec<_>>())
            });
            let groups = groups.transpose()?;
            let first_group = groups.as_ref().map(|groups| groups.iter().filter(|&&group| group == 0).count());
            let group_size = first_group
                .filter(|&size| size > 0 && k.div_ceil(size) == count)
                .map_or_else(|| group_size(k, count), Ok)?;
            let zeros = ruprim::bitwise_and(&ruprim::add(&nibbles(qzeros)?.reshaped(&[count, n])?, 2 - version)?, 15)?;
            let codes = nibbles(&qweight.t())?.reshaped(&[n, k])?;
            Ok(Int4Parts { codes, zeros: zeros.t(), scales: scales.t(), group_size, groups })
        })
        .named("from_gptq")
    }
}

/// Checks what the two kinds share. `unpack` is given N.
fn read(tensors: [&Tensor; 3], unpack: impl Fn([&Tensor; 3], usize) -> Result<Int4Parts>) -> Result<Int4Weight> {
    let ([_, qzeros, scales], names) = (tensors, ["qweight", "qzeros", "scales"]);
    let device = common_device(names.into_iter().zip(tensors.map(Some)))?;
    for (name, tensor) in names.into_iter().zip(tensors) {
        ensure!(
            tensor.rank() == 2 && tensor.size() > 0,
            Value,
            "{name} must be a matrix that is not empty, and is {}",
            Dims(tensor.shape())
        );
        let is_packed = matches!(tensor.dtype(), DType::I32 | DType::U32);
        ensure!(is_packed || name == "scales", Type, "{name} must be int32, not {}", tensor.dtype());
    }
    check_float("scales", scales.dtype())?;
    let fits = [qzeros.shape()[0], 8 * qzeros.shape()[1]] == scales.shape();
    ensure!(
        fits,
        Value,
        "qzeros is {} and scales is {}; they must be [G, N / 8] and [G, N]",
        Dims(qzeros.shape()),
        Dims(scales.shape())
    );
    // Ascend has the host's layout, and no kernel to make it.
    let place = if let Device::Ascend(_) = device { Device::Cpu } else { device };
    let [qweight, qzeros, scales] = tensors.map(|tensor| tensor.to(place));
    Int4Weight::from_parts(&unpack([&qweight?, &qzeros?, &scales?], tensors[2].shape()[1])?)?.to(device)
}

/// A checkpoint does not store it. A power of two that gives this many groups is likelier than an even share.
fn group_size(k: usize, count: usize) -> Result<usize> {
    let share = k.div_ceil(count);
    let candidates = if k.is_multiple_of(count) && (share.is_multiple_of(32) || count == 1) {
        [share; 2]
    } else {
        [share.next_power_of_two(), share]
    };
    candidates
        .into_iter()
        .find(|&size| k.div_ceil(size) == count)
        .ok_or_else(|| error!(Value, "{k} columns cannot form {count} groups"))
}
