//! Weights of four bits.

mod checkpoint;
pub(crate) mod layout;
pub(crate) mod matmul;
mod quantize;

use layout::Packed;
pub use matmul::int4_matmul;
pub use quantize::quantize_int4;
use ruda_core::{DType, Device, Dims, Named, Result, ensure};
use ruda_tensor::{Results, Tensor, common_device};
use ruprim::{OutOfRange, Reduce, Reduction};

use crate::arrays::detour;

/// A weight matrix, `[N, K]`, of 4-bit codes. An element is `(code - zero) * scale`, with those of its group.
///
/// ```
/// # use ruda_tensor::Tensor;
/// let weight = rublas::quantize_int4(&Tensor::from_slice(&[0.0f32, 1.0, 7.0, 15.0], &[1, 4])?, 128)?;
/// let x = Tensor::from_slice(&[1.0f32; 4], &[4])?;
/// assert_eq!(rublas::int4_matmul(&x, &weight, None, None)?.to_vec::<f32>()?, [23.0]);
/// # Ok::<(), ruda_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Int4Weight {
    pub(crate) packed: Packed,
    shape: [usize; 2],
    dtype: DType,
    group_size: usize,
    /// Each column's group, unless they are runs of `group_size`.
    groups: Option<Vec<u32>>,
}

/// An [`Int4Weight`] in a form that is the same on every device.
#[derive(Clone, Debug)]
pub struct Int4Parts {
    /// uint8, `[N, K]`, from 0 to 15.
    pub codes: Tensor,
    /// uint8, `[N, groups]`, from 0 to 15.
    pub zeros: Tensor,
    /// `[N, groups]`, of the weight's dtype: float16, bfloat16, or float32, of which 20 bits are kept.
    pub scales: Tensor,
    /// The columns that share a scale. The last group may have fewer.
    pub group_size: usize,
    /// Each column's group, unless they are runs of `group_size`.
    pub groups: Option<Vec<u32>>,
}

impl Int4Weight {
    /// Checks the parts, and arranges them for their device.
    pub fn from_parts(parts: &Int4Parts) -> Result<Self> {
        let Int4Parts { codes, zeros, scales, group_size, .. } = parts;
        common_device([("codes", Some(codes)), ("zeros", Some(zeros)), ("scales", Some(scales))])?;
        if let Device::Ascend(_) = codes.device() {
            return Self::from_parts(&parts.to(Device::Cpu)?)?.to(codes.device());
        }
        let is_matrix =
            codes.rank() == 2 && (1..=1 << 30).contains(&codes.shape()[0]) && (1..=1 << 24).contains(&codes.shape()[1]);
        ensure!(
            is_matrix,
            Value,
            "a weight must be [N, K], up to 2^30 by 2^24 and not empty, and is {}",
            Dims(codes.shape())
        );
        ensure!(*group_size > 0, Value, "group_size must be positive");
        let [n, k] = [0, 1].map(|axis| codes.shape()[axis]);
        let count = k.div_ceil(*group_size);
        for (name, part) in [("zeros", zeros), ("scales", scales)] {
            ensure!(part.shape() == [n, count], Value, "{name} must be {n}x{count}, not {}", Dims(part.shape()));
        }
        check_float("scales", scales.dtype())?;
        ensure!([codes.dtype(), zeros.dtype()] == [DType::U8; 2], Type, "codes and zeros must be uint8");
        let greatest = |x: &Tensor| Reduce::new(Reduction::Max, x).run()?.item().map(|value| value.to::<f64>());
        ensure!(greatest(codes)?.max(greatest(zeros)?) <= 15.0, Value, "codes and zeros must be below 16");
        ensure!(greatest(&ruprim::abs(scales)?)?.is_finite(), Value, "the weight has an infinity or a NaN");
        let is_regular =
            |groups: &Vec<u32>| groups.iter().map(|&group| group as usize).eq((0..k).map(|column| column / group_size));
        let groups = parts.groups.clone().filter(|groups| !is_regular(groups));
        let are_valid = groups
            .as_ref()
            .is_none_or(|groups| groups.len() == k && groups.iter().all(|&group| (group as usize) < count));
        ensure!(are_valid, Value, "each of the {k} columns needs a group from 0 to {}", count - 1);
        let packed = Packed::new(parts, groups.as_deref())?;
        Ok(Self { packed, shape: [n, k], dtype: scales.dtype(), group_size: *group_size, groups })
    }

    /// What [`Int4Weight::from_parts`] takes.
    pub fn parts(&self) -> Result<Int4Parts> {
        if let Device::Ascend(_) = self.device() {
            return self.to(Device::Cpu)?.parts()?.to(self.device());
        }
        let [codes, zeros, scales] = self.packed.unpacked(self.shape)?;
        Ok(Int4Parts {
            codes,
            zeros,
            scales: scales.astype(self.dtype)?,
            group_size: self.group_size,
            groups: self.groups.clone(),
        })
    }

    /// The dense matrix, in a float dtype, by default its own.
    pub fn dequantize(&self, dtype: Option<DType>) -> Result<Tensor> {
        if let Some(detour) = detour([&self.packed.words], None) {
            return detour.always("dequantize", |site| self.with_words(site.of(&self.packed.words))?.dequantize(dtype));
        }
        let expand = || {
            let (dtype, Int4Parts { codes, zeros, scales, .. }) = (dtype.unwrap_or(self.dtype), self.parts()?);
            ensure!(dtype.kind() == ruda_core::Kind::Float, Type, "dtype must be a float, not {dtype}");
            let regular = || (0..self.shape[1]).map(|column| (column / self.group_size) as u32).collect();
            let groups =
                Tensor::from_slice(&self.groups.clone().unwrap_or_else(regular), &[self.shape[1]])?.to(self.device())?;
            let by_column = |x: &Tensor| ruprim::take(x, &groups, Some(1), OutOfRange::Raise, None);
            let steps = ruprim::subtract(&codes.astype(DType::I8)?, &by_column(&zeros.astype(DType::I8)?)?)?;
            ruprim::multiply(&steps, &by_column(&scales.astype(DType::F32)?)?)?.astype(dtype)
        };
        expand().named("dequantize")
    }

    /// This weight on another device.
    pub fn to(&self, device: Device) -> Result<Self> {
        let is_gpu = |device| matches!(device, Device::Cuda(_));
        match (is_gpu(self.device()), is_gpu(device)) {
            (false, true) => Self::from_parts(&self.to(Device::Cpu)?.parts()?.to(device)?),
            (true, false) => Self::from_parts(&self.parts()?.to(Device::Cpu)?)?.to(device),
            _ => self.packed.words.to(device).and_then(|words| self.with_words(&words)),
        }
        .named("to")
    }

    /// `[N, K]`.
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// That of its scales.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The columns that share a scale.
    pub fn group_size(&self) -> usize {
        self.group_size
    }

    /// Where it is.
    pub fn device(&self) -> Device {
        self.packed.words.device()
    }

    /// The memory that it takes there.
    pub fn nbytes(&self) -> usize {
        4 * (self.packed.words.size() + self.packed.order.as_ref().map_or(0, Tensor::size))
    }

    /// With a copy of its words, which is on a device that has the same layout.
    fn with_words(&self, words: &Tensor) -> Result<Self> {
        let mut moved = self.clone();
        moved.packed.order = self.packed.order.as_ref().map(|order| order.to(words.device())).transpose()?;
        moved.packed.words = words.clone();
        Ok(moved)
    }
}

impl Int4Parts {
    fn to(&self, device: Device) -> Result<Self> {
        Ok(Self {
            codes: self.codes.to(device)?,
            zeros: self.zeros.to(device)?,
            scales: self.scales.to(device)?,
            ..self.clone()
        })
    }
}

impl Results for Int4Weight {
    fn returned(self, device: Device, _: Option<&Tensor>) -> Result<Self> {
        self.to(device)
    }
}

fn check_float(name: &str, dtype: DType) -> Result<()> {
    let is_taken = matches!(dtype, DType::F16 | DType::BF16 | DType::F32);
    ensure!(is_taken, Type, "{name} must be float16, bfloat16 or float32, not {dtype}");
    Ok(())
}
