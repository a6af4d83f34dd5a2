//! The banner, and the line of sizes.

use ruda_core::{Result, ensure, error};

use super::text::{Cursor, quoted};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Field {
    Real,
    Integer,
    Complex,
    Pattern,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Symmetry {
    General,
    Symmetric,
    Skew,
    Hermitian,
}

pub(super) struct Header {
    /// Whether the entries have no indices, and go down each column in turn.
    pub(super) is_dense: bool,
    pub(super) field: Field,
    pub(super) symmetry: Symmetry,
    pub(super) shape: [usize; 2],
    /// The entries that the file claims to hold.
    pub(super) len: u128,
}

fn choose<T: Copy>(cursor: &mut Cursor, choices: &[(&str, T)]) -> Result<T> {
    let (word, names) = (cursor.word(), Vec::from_iter(choices.iter().map(|choice| choice.0)).join(" or "));
    let chosen = choices.iter().find(|choice| choice.0.as_bytes().eq_ignore_ascii_case(word)).map(|choice| choice.1);
    chosen.ok_or_else(|| error!(Value, "line {}: expected {names}, and found {}", cursor.lines + 1, quoted(word)))
}

/// The cursor is at the start of the next line.
pub(super) fn parse(text: &[u8]) -> Result<(Header, Cursor<'_>)> {
    use {Field::*, Symmetry::*};
    let cursor = &mut Cursor { rest: text, lines: 0 };
    while !cursor.rest.is_empty() && { *cursor }.word().is_empty() {
        cursor.next_line();
    }
    choose(cursor, &[("%%MatrixMarket", ()), ("%MatrixMarket", ())])?;
    choose(cursor, &[("matrix", ())])?;
    let is_dense = choose(cursor, &[("coordinate", false), ("array", true)])?;
    let reals = [("real", Real), ("double", Real), ("integer", Integer), ("unsigned-integer", Integer)];
    let others = [("complex", Complex), ("pattern", Pattern)];
    let field = choose(cursor, &[&reals[..], &others[..2 - usize::from(is_dense)]].concat())?;
    let symmetries =
        [("general", General), ("symmetric", Symmetric), ("skew-symmetric", Skew), ("hermitian", Hermitian)];
    let symmetry = choose(cursor, &symmetries)?;
    cursor.next_line();

    cursor.find_data();
    let line = cursor.lines + 1;
    let mut size = |name: &str| {
        let size = cursor
            .count()
            .map_err(|word| error!(Value, "line {line}: expected the {name}, and found {}", quoted(word)))?;
        ensure!(crate::construct::check_shape([size; 2]).is_ok(), Value, "line {line}: there cannot be {size} {name}");
        Ok(size)
    };
    let (rows, columns) = (size("rows")?, size("columns")?);
    let (all, diagonal) = (rows as u128 * columns as u128, rows as u128);
    ensure!(symmetry == General || rows == columns, Value, "line {line}: {rows}x{columns} cannot have a symmetry");
    let len = match symmetry {
        _ if !is_dense => size("entries")? as u128,
        General => all,
        Skew => (all - diagonal) / 2,
        _ => (all + diagonal) / 2,
    };
    ensure!(cursor.is_spent(), Value, "line {line}: {} follows the sizes", quoted(cursor.word()));
    cursor.next_line();
    Ok((Header { is_dense, field, symmetry, shape: [rows, columns], len }, *cursor))
}
