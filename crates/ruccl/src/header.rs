//! What a rank says of its call, for the others to compare with their own.

use std::fmt;

use ruda_core::{Backend, DType, Dims, Error, MAX_RANK, Result, Shape, error};
use ruda_tensor::Tensor;

use crate::request::{Operation, Reduction, Request};

const FIXED_WORDS: usize = 2;
pub(crate) const HEADER_WORDS: usize = FIXED_WORDS + MAX_RANK;

/// The bytes of the first word. Those for a choice hold one more than its position, or zero for none.
#[derive(Clone, Copy)]
pub(crate) enum Field {
    Operation,
    DType,
    Reduction,
    Backend,
    Rank,
    /// The first axis is cut unevenly, so the shape leaves it out.
    IsUneven,
    /// The rank's own arguments are wrong, and it has come only to say so.
    IsRefused,
    /// A message's elements follow by NCCL or HCCL.
    IsByEngine,
}

/// The fields, one more than the root, and the shape.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct Header(pub(crate) [u64; HEADER_WORDS]);

fn code_of<T: PartialEq>(all: &[T], choice: T) -> u8 {
    all.iter().position(|one| *one == choice).map_or(0, |position| position as u8 + 1)
}

impl Header {
    pub(crate) fn bare(operation: Operation) -> Self {
        Self([0; HEADER_WORDS]).with(Field::Operation, operation as u8 + 1)
    }

    pub(crate) fn of(request: &Request) -> Self {
        let mut header = Self::bare(request.operation)
            .with(Field::Reduction, request.reduction.map_or(0, |reduction| reduction as u8 + 1))
            .with(Field::Backend, code_of(Backend::ALL, request.device().backend()))
            .with(Field::IsUneven, request.splits.is_some())
            .rooted(request.peer);
        if let Some(x) = &request.x {
            let shape = &x.shape()[usize::from(request.splits.is_some()).min(x.rank())..];
            header.0[FIXED_WORDS..].iter_mut().zip(shape).for_each(|(word, &len)| *word = len as u64);
            header = header.with(Field::DType, code_of(DType::ALL, x.dtype())).with(Field::Rank, shape.len() as u8);
        }
        header
    }

    pub(crate) fn from_words(words: &[u64]) -> Self {
        let mut header = Self([0; HEADER_WORDS]);
        header.0.iter_mut().zip(words).for_each(|(word, given)| *word = *given);
        header
    }

    pub(crate) fn to_tensor(self) -> Result<Tensor> {
        Tensor::from_slice(&self.0, &[HEADER_WORDS])
    }

    #[must_use]
    pub(crate) fn with(mut self, field: Field, value: impl Into<u8>) -> Self {
        let mut fields = self.0[0].to_le_bytes();
        fields[field as usize] = value.into();
        self.0[0] = u64::from_le_bytes(fields);
        self
    }

    #[must_use]
    pub(crate) fn rooted(mut self, root: Option<usize>) -> Self {
        self.0[1] = root.map_or(0, |root| (root as u64).saturating_add(1));
        self
    }

    pub(crate) fn get(&self, field: Field) -> u8 {
        self.0[0].to_le_bytes()[field as usize]
    }

    fn choice<T: Copy>(&self, field: Field, all: &[T]) -> Option<T> {
        all.get(usize::from(self.get(field)).checked_sub(1)?).copied()
    }

    /// The words that are not zero for want of axes.
    pub(crate) fn used(&self) -> &[u64] {
        &self.0[..FIXED_WORDS + MAX_RANK.min(self.get(Field::Rank).into())]
    }

    pub(crate) fn operation(&self) -> Operation {
        self.choice(Field::Operation, Operation::ALL).unwrap_or(Operation::Unknown)
    }

    pub(crate) fn array(&self) -> Option<(Shape, DType)> {
        let dtype = self.choice(Field::DType, DType::ALL)?;
        Some((self.used()[FIXED_WORDS..].iter().map(|&len| len as usize).collect(), dtype))
    }
}

impl fmt::Display for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.operation().name())?;
        if let Some(reduction) = self.choice(Field::Reduction, &Reduction::ALL) {
            write!(f, " ({})", reduction.name())?;
        }
        if let Some((shape, dtype)) = self.array() {
            let what = if self.get(Field::IsUneven) != 0 { "uneven rows" } else { "array" };
            write!(f, " with {dtype} {what} of shape {}", Dims(&shape))?;
        }
        if let Some(backend) = self.choice(Field::Backend, Backend::ALL).filter(|&backend| backend != Backend::Cpu) {
            write!(f, " on {backend}")?;
        }
        if let Some(root) = self.0[1].checked_sub(1) {
            write!(f, ", root {root}")?;
        }
        if self.get(Field::IsRefused) != 0 { f.write_str(", and its arguments were refused") } else { Ok(()) }
    }
}

/// "rank 1", or "ranks 0, 2".
pub(crate) fn named_ranks(ranks: &[usize]) -> String {
    let numbers: Vec<_> = ranks.iter().map(usize::to_string).collect();
    format!("rank{} {}", if ranks.len() == 1 { "" } else { "s" }, numbers.join(", "))
}

/// Says who called what.
pub(crate) fn disagreement(headers: &[Header]) -> Error {
    let mut parties: Vec<(Header, Vec<usize>)> = Vec::new();
    for (rank, header) in headers.iter().enumerate() {
        match parties.iter_mut().find(|party| party.0 == *header) {
            Some(party) => party.1.push(rank),
            None => parties.push((*header, vec![rank])),
        }
    }
    let calls: Vec<_> =
        parties.iter().map(|(header, ranks)| format!("{} called {header}", named_ranks(ranks))).collect();
    error!(Collective, "the ranks disagree: {}", calls.join("; "))
}
