//! Expressions: the labels of each operand's axes, and of the result's.

use std::{fmt, str::FromStr, sync::Arc};

use ruda_core::{Error, Result, ensure};
use smallvec::SmallVec;

/// What an axis is called.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Label {
    /// Any axes that are left over, which broadcast.
    Ellipsis,
    /// A letter, or any character beyond ASCII.
    Letter(char),
    /// A number, as in NumPy's interleaved form.
    Number(i64),
    /// A word.
    Name(Arc<str>),
}

/// The labels of a product of tensors.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Subscripts {
    /// Each operand's, and then the result's.
    labels: SmallVec<[Label; 12]>,
    ends: SmallVec<[usize; 4]>,
    is_explicit: bool,
}

impl Label {
    /// Those in text such as `"ij..."`.
    pub fn parse_all(text: &str) -> Result<Vec<Self>> {
        let mut labels = SmallVec::new();
        parse_term(text, text, &mut labels).map(|()| labels.into_vec())
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ellipsis => f.write_str("..."),
            Self::Letter(letter) => letter.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

/// Letters run together, and other labels are listed.
pub(crate) fn spelled(labels: &[Label]) -> String {
    let words = Vec::from_iter(labels.iter().map(Label::to_string));
    match labels.iter().all(|label| matches!(label, Label::Letter(_) | Label::Ellipsis)) {
        true => words.concat(),
        false => format!("[{}]", words.join(" ")),
    }
}

impl Subscripts {
    /// Without `output`, the result has the ellipsis and then the labels that occur once, in their order.
    pub fn new<'a>(inputs: impl IntoIterator<Item = &'a [Label]>, output: Option<&[Label]>) -> Self {
        let (mut labels, mut ends) = (SmallVec::new(), SmallVec::new());
        for input in inputs {
            labels.extend(input.iter().cloned());
            ends.push(labels.len());
        }
        labels.extend(output.into_iter().flatten().cloned());
        Self { labels, ends, is_explicit: output.is_some() }
    }

    pub(crate) fn inputs(&self) -> impl ExactSizeIterator<Item = &[Label]> {
        (0..self.ends.len())
            .map(|index| &self.labels[index.checked_sub(1).map_or(0, |last| self.ends[last])..self.ends[index]])
    }

    pub(crate) fn output(&self) -> Vec<Label> {
        if self.is_explicit {
            return self.labels[self.ends.last().copied().unwrap_or(0)..].to_vec();
        }
        let mut sorted = self.labels.to_vec();
        sorted.sort();
        let kept = sorted.chunk_by(Label::eq).filter(|equal| equal.len() == 1 || equal[0] == Label::Ellipsis);
        kept.map(|equal| equal[0].clone()).collect()
    }
}

impl FromStr for Subscripts {
    type Err = Error;

    /// NumPy's notation, such as `"ij,jk->ik"`.
    fn from_str(text: &str) -> Result<Self> {
        let (inputs, output) = text.split_once("->").map_or((text, None), |(inputs, output)| (inputs, Some(output)));
        let mut parsed = Self { labels: SmallVec::new(), ends: SmallVec::new(), is_explicit: output.is_some() };
        for input in inputs.split(',') {
            parse_term(text, input, &mut parsed.labels)?;
            parsed.ends.push(parsed.labels.len());
        }
        parse_term(text, output.unwrap_or(&text[..0]), &mut parsed.labels).map(|()| parsed)
    }
}

/// `term` is a part of `whole`.
fn parse_term(whole: &str, mut term: &str, labels: &mut SmallVec<[Label; 12]>) -> Result<()> {
    while let Some(letter) = term.chars().next() {
        if let Some(rest) = term.strip_prefix("...") {
            labels.push(Label::Ellipsis);
            term = rest;
            continue;
        }
        let position = || whole[..term.as_ptr() as usize - whole.as_ptr() as usize].chars().count();
        let is_label = letter.is_ascii_alphabetic() || !letter.is_ascii();
        ensure!(
            is_label || letter.is_whitespace(),
            Value,
            "{letter:?}, at position {} of {whole:?}, is no label",
            position()
        );
        labels.extend(is_label.then_some(Label::Letter(letter)));
        term = &term[letter.len_utf8()..];
    }
    Ok(())
}
