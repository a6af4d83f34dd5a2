//! ONNX's operators, in terms of the graph's.

/// Declares a file's table. Each body reads the call by the name that is given first.
macro_rules! operators {
    ($call:ident; $($name:literal => $body:expr,)*) => {
        pub(super) const OPERATORS: &[(&str, super::Operator)] =
            &[$(($name, |$call| Ok(super::Results::values($body)))),*];
    };
}

mod attention;
mod elementwise;
mod indexing;
mod layers;
mod reductions;
mod resize;
mod shapes;
mod windows;

use ruda_core::Result;

use super::{array::Array, call::Call, syntax::Kind};
use crate::Value;

type Operator = for<'a> fn(&'a Call<'a>) -> Result<Vec<Value>>;

/// The tracer takes this one, since it has graphs of its own.
const IF: &str = "If";

fn table() -> impl Iterator<Item = &'static (&'static str, Operator)> {
    let tables = [attention::OPERATORS, elementwise::OPERATORS, indexing::OPERATORS, layers::OPERATORS];
    tables
        .into_iter()
        .chain([reductions::OPERATORS, resize::OPERATORS, shapes::OPERATORS, windows::OPERATORS])
        .flatten()
}

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    table().map(|entry| entry.0).chain([IF])
}

pub(super) fn has([domain, name, _]: &Kind) -> bool {
    domain.is_empty() && names().any(|own| own == name)
}

pub(super) fn find([_, name, _]: &Kind) -> Option<Operator> {
    table().find(|entry| entry.0 == name).map(|entry| entry.1)
}

trait Results {
    fn values(self) -> Vec<Value>;
}

impl Results for Array<'_> {
    fn values(self) -> Vec<Value> {
        vec![self.value]
    }
}

impl Results for Vec<Array<'_>> {
    fn values(self) -> Vec<Value> {
        self.iter().map(|array| array.value).collect()
    }
}
