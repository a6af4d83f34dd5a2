//! The inputs that each result gathers along one axis.

use std::ops::Range;

use ruda_core::{Result, ensure, error};

/// Kernels count positions and entries in 31 bits.
pub(super) const MAX_ENTRIES: usize = 1 << 28;

pub(crate) struct Table {
    /// For each result, its first entry, and then the end of the last.
    pub(crate) starts: Vec<u32>,
    pub(crate) divisors: Vec<f64>,
    /// An input, and its weight.
    pub(crate) entries: Vec<(u32, f64)>,
    pub(crate) inputs: usize,
}

/// Evenly spaced runs of inputs, of weight one. A divisor counts those of its run, and so much of the padding.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Rule {
    pub(crate) taps: u32,
    pub(crate) stride: u32,
    pub(crate) before: u32,
    pub(crate) counted_padding: u32,
}

/// The tables of the three axes, which are made only for a kernel that needs them.
pub(crate) struct Windows<'a> {
    pub(super) table: &'a dyn Fn(usize) -> Result<Table>,
    /// The same in short, where it can be.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    pub(crate) rules: Option<[Rule; 3]>,
}

impl<'a> Windows<'a> {
    pub(super) fn listed(table: &'a dyn Fn(usize) -> Result<Table>) -> Self {
        Self { table, rules: None }
    }

    pub(crate) fn tables(&self) -> Result<[Table; 3]> {
        Ok([(self.table)(0)?, (self.table)(1)?, (self.table)(2)?])
    }
}

fn with_room<T>(len: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(len).map_err(|_| error!(Memory, "cannot allocate a table of {len} entries"))?;
    Ok(values)
}

impl Table {
    /// `gathered` gives a result's entries and its divisor.
    pub(super) fn new<I: Iterator<Item = (usize, f64)>>(
        inputs: usize,
        outputs: usize,
        gathered: impl Fn(usize) -> (I, f64),
    ) -> Result<Self> {
        let is_short = inputs.max(outputs) <= MAX_ENTRIES;
        let most = |output| gathered(output).0.size_hint().1.unwrap_or(0);
        let count = if is_short { (0..outputs).map(most).sum() } else { usize::MAX };
        ensure!(
            count <= MAX_ENTRIES,
            Value,
            "the windows along an axis of {inputs} cover more than {MAX_ENTRIES} elements"
        );
        let mut table =
            Self { starts: with_room(outputs + 1)?, divisors: with_room(outputs)?, entries: with_room(count)?, inputs };
        table.starts.push(0);
        for (entries, divisor) in (0..outputs).map(&gathered) {
            table.entries.extend(entries.map(|(input, weight)| (input as u32, weight)));
            table.starts.push(table.entries.len() as u32);
            table.divisors.push(divisor);
        }
        Ok(table)
    }

    #[inline(always)]
    pub(crate) fn span(&self, output: usize) -> Range<usize> {
        self.starts[output] as usize..self.starts[output + 1] as usize
    }

    /// The results that each input goes to.
    pub(super) fn transposed(&self) -> Result<Self> {
        let mut all = with_room(self.entries.len())?;
        for (output, divisor) in self.divisors.iter().enumerate() {
            all.extend(
                self.entries[self.span(output)]
                    .iter()
                    .map(|&(input, weight)| (input as usize, output, weight / divisor)),
            );
        }
        // A stable sort would allocate, and abort if it could not. Ties have one output, and are ordered by weight.
        all.sort_unstable_by_key(|&(input, output, weight)| (input, output, f64::to_bits(weight)));
        let start = |input| all.partition_point(|entry| entry.0 < input);
        Self::new(self.divisors.len(), self.inputs, |input| {
            (all[start(input)..start(input + 1)].iter().map(|entry| (entry.1, entry.2)), 1.0)
        })
    }
}
