//! What a built operator takes and gives, and the steps between.

use std::{fmt::Display, ops::Range, str::FromStr};

use ruda_core::{DType, Result, ensure};
use serde::{Deserialize, Deserializer, de::Error};

/// One of an operator's arrays.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Array {
    /// What its author called it.
    pub name: String,
    /// Its lengths.
    pub shape: Vec<usize>,
    /// The type of its elements.
    #[serde(deserialize_with = "parsed")]
    pub dtype: DType,
    /// Those of a constant table.
    #[serde(default)]
    pub(crate) values: Option<Vec<i64>>,
}

fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(source: D) -> Result<T, D::Error> {
    String::deserialize(source)?.parse().map_err(D::Error::custom)
}

/// The steps name arrays by their position among the inputs, the outputs and the temporaries.
#[derive(Deserialize)]
pub(crate) struct Manifest {
    pub(crate) name: String,
    /// A processor such as `x86-64-v3`, a GPU such as `sm_90`, or a chip such as `Ascend310`.
    pub(crate) target: String,
    pub(crate) inputs: Vec<Array>,
    pub(crate) outputs: Vec<Array>,
    pub(crate) temporaries: Vec<Array>,
    /// Whether even one output is given as a tuple.
    pub(crate) gives_tuple: bool,
    pub(crate) steps: Vec<Step>,
}

#[derive(Deserialize)]
pub(crate) struct Step {
    pub(crate) reads: Vec<usize>,
    pub(crate) writes: Vec<usize>,
    #[serde(flatten)]
    pub(crate) action: Action,
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[cfg_attr(not(all(feature = "cuda", feature = "ascend")), allow(dead_code))]
pub(crate) enum Action {
    /// A C function of the arrays' addresses, some scratch, and a task's number.
    Cpu {
        binary: Range<usize>,
        symbol: String,
        tasks: usize,
        scratch: usize,
    },
    /// A kernel of the arrays' addresses.
    Cuda {
        binary: Range<usize>,
        symbol: String,
        blocks: u32,
        threads: u32,
    },
    /// TE's binary and its JSON.
    Ascend {
        binary: Range<usize>,
        metadata: Range<usize>,
    },
    Matmul {
        transposed: [bool; 2],
    },
    Concatenate {
        axis: isize,
    },
    Argsort {
        axis: isize,
        descending: bool,
    },
    /// Refuses indices that are negative, or are not below the bound.
    CheckIndices {
        bound: i64,
    },
}

impl Manifest {
    pub(crate) fn arrays(&self) -> impl Iterator<Item = &Array> {
        self.inputs.iter().chain(&self.outputs).chain(&self.temporaries)
    }

    pub(crate) fn check(&self, binary_bytes: usize) -> Result<()> {
        let (count, holds) =
            (self.arrays().count(), |range: &Range<usize>| range.start <= range.end && range.end <= binary_bytes);
        let is_sound = |Step { reads, writes, action }: &Step| {
            let is_named = reads.iter().all(|&array| array < count)
                && writes.iter().all(|array| (self.inputs.len()..count).contains(array));
            is_named
                && match action {
                    Action::Cpu { binary, scratch, .. } => holds(binary) && *scratch <= ruda_cpu::SCRATCH_BYTES,
                    Action::Cuda { binary, .. } => holds(binary) && !writes.is_empty(),
                    Action::Ascend { binary, metadata } => holds(binary) && holds(metadata),
                    Action::Matmul { .. } => (reads.len(), writes.len()) == (2, 1),
                    Action::Concatenate { .. } | Action::Argsort { .. } => !reads.is_empty() && writes.len() == 1,
                    Action::CheckIndices { .. } => reads.len() == 1,
                }
        };
        ensure!(
            !self.outputs.is_empty() && self.steps.iter().all(is_sound),
            Value,
            "the operator's manifest contradicts itself"
        );
        Ok(())
    }
}
