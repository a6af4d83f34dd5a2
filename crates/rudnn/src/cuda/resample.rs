//! Pooling and interpolation: `resample.cu`.

use ruda_core::{DType, Result};
use ruda_cuda::{Argument, KernelTable, Launch, Source, Template, kernel_file, type_name};
use ruda_tensor::{
    Stream, Tensor,
    cuda::{Divisor, index_type},
};

use super::{address_or_null, vector_width};
use crate::resample::{Gathering, Resampling, Rule, Table, Windows};

const THREADS: usize = 256;
/// Tables of up to so many words travel with the launch, which saves a copy to the device.
const CARRIED_WORDS: usize = 480;
/// They are slower to read there, so with more results the copy pays.
const CARRYING_RESULTS: usize = 1 << 19;
/// Windows of up to so many elements follow their rules, and need no table.
const UNROLLED_TAPS: u32 = 32;

static KERNELS: KernelTable<Instance> = KernelTable::new();

#[derive(Clone, PartialEq, Eq, Hash)]
struct Instance {
    gathering: Gathering,
    dtype: DType,
    width: usize,
    index: DType,
    carries: bool,
    /// Of each axis's rule, or zeros.
    taps: [u32; 3],
    is_flat: bool,
    has_indices: bool,
}

impl Template for Instance {
    fn source(&self) -> Source {
        Source::new(kernel_file!("rudnn/resample.cu"), "resample")
            .header(kernel_file!("ruda/nest.cuh"))
            .define("GATHERING", format_args!("{:?}", self.gathering))
            .define("TYPE", type_name(self.dtype))
            .define("WIDTH", self.width)
            .define("INDEX", type_name(self.index))
            .define("TAPS", self.taps.map(|taps| taps.to_string()).join(","))
            .define("FLAT", self.is_flat)
            .define("HAS_INDICES", self.has_indices)
            .define("CARRIED_WORDS", if self.carries { CARRIED_WORDS } else { 1 })
    }
}

/// `Problem` in `resample.cu`.
#[repr(C)]
struct Arguments {
    addresses: [usize; 4],
    count: usize,
    inner: Divisor,
    outputs: [Divisor; 3],
    inputs: [usize; 3],
    positions: [usize; 3],
    rules: [Rule; 3],
}

/// The `Entry`s of `resample.cu`, and where each axis's positions start.
fn encoded(tables: &[Table; 3], is_double: bool) -> (Vec<u64>, [usize; 3]) {
    let (mut words, mut count) = (Vec::new(), 0);
    let positions = tables.each_ref().map(|table| {
        let (first, entries) = (count, count + table.starts.len());
        let positions = table
            .starts
            .iter()
            .zip(table.divisors.iter().chain([&1.0]))
            .map(|(&start, &divisor)| (entries as u32 + start, divisor));
        for (index, weight) in positions.chain(table.entries.iter().copied()) {
            match is_double {
                true => words.extend([index.into(), weight.to_bits()]),
                false => words.push(u64::from(index) | u64::from((weight as f32).to_bits()) << 32),
            }
        }
        count = entries + table.entries.len();
        first
    });
    (words, positions)
}

pub(crate) fn run(problem: Resampling<Windows>) -> Result<()> {
    let Resampling { gathering, tables, x, out, indices } = &problem;
    let (dtype, indices) = (x.dtype(), indices.as_ref());
    let rules = tables.rules.unwrap_or_default();
    let has_rules = (1..=UNROLLED_TAPS).contains(&rules.iter().fold(1, |taps, rule| rule.taps.saturating_mul(taps)));
    let (mut words, positions) =
        if has_rules { Default::default() } else { encoded(&tables.tables()?, dtype == DType::F64) };
    let carries = !has_rules && words.len() <= CARRIED_WORDS && out.size() <= CARRYING_RESULTS;
    let entries =
        (!has_rules && !carries).then(|| Tensor::from_slice(&words, &[words.len()])?.to(x.device())).transpose()?;
    words.resize(if carries { CARRIED_WORDS } else { 1 }, 0);
    let width = vector_width(dtype, x.shape()[4], [x, out].into_iter().chain(indices));
    let written: Vec<_> = [out].into_iter().chain(indices.filter(|_| *gathering == Gathering::Largest)).collect();
    let stream = Stream::prepared([x].into_iter().chain(&entries).chain(indices), &written)?.cuda()?;
    let arguments = Arguments {
        addresses: [Some(x), Some(out), indices, entries.as_ref()].map(address_or_null),
        count: out.size() / width,
        inner: Divisor::new(x.shape()[4] / width),
        outputs: [1, 2, 3].map(|axis| Divisor::new(out.shape()[axis])),
        inputs: [1, 2, 3].map(|axis| x.shape()[axis]),
        positions,
        rules,
    };
    let instance = Instance {
        gathering: *gathering,
        dtype,
        width,
        index: index_type(x.size().max(out.size())),
        carries,
        taps: rules.map(|rule| if has_rules { rule.taps } else { 0 }),
        is_flat: has_rules && rules[0].taps == 1 && x.shape()[1] == 1,
        has_indices: indices.is_some(),
    };
    let launch = Launch::linear(arguments.count.div_ceil(THREADS), THREADS, 0);
    // SAFETY: the arguments are those of `resample.cu`, and the tensors' use is announced.
    unsafe {
        KERNELS.get(stream.gpu(), instance)?.launch(
            stream,
            launch,
            &[Argument::of(&arguments), Argument::of(&words[..])],
        )
    }
}

#[cfg(test)]
pub(super) fn samples() -> Vec<(Source, u32)> {
    let cases = [
        (Gathering::Sum, DType::F64, 1, DType::U64),
        (Gathering::Largest, DType::F16, 8, DType::U32),
        (Gathering::Chosen, DType::F32, 4, DType::U32),
    ];
    cases
        .map(|(gathering, dtype, width, index)| {
            (
                Instance {
                    gathering,
                    dtype,
                    width,
                    index,
                    carries: width < 8,
                    taps: if width == 8 { [1, 3, 2] } else { [0; 3] },
                    is_flat: width == 8,
                    has_indices: width > 1,
                }
                .source(),
                75,
            )
        })
        .into()
}
