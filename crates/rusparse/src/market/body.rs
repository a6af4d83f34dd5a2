//! The entries. Pieces of the text are parsed in parallel, and memory goes by what they hold, never by the header.

use std::{collections::TryReserveError, iter, sync::OnceLock};

use ruda_core::{DType, Device, Error, Result, ensure, error};
use ruda_cpu::try_parallel_for;
use ruda_tensor::{Tensor, cpu::Block};
use ruprim::{Reduction, greater, less, not_equal};
use rustc_hash::FxHashSet;

use super::{
    header::{Field, Header, Symmetry},
    text::{Cursor, ends_line, quoted},
};
use crate::{
    entries::Entries,
    steps::{index_dtype, reduced},
};

const PIECE_BYTES: usize = 1 << 18;

/// What a piece holds, up to its first bad line.
#[derive(Default)]
struct Piece {
    rows: Vec<i64>,
    columns: Vec<i64>,
    /// Two for each complex value.
    parts: Vec<f64>,
    len: usize,
    lines: usize,
    fault: Option<String>,
}

pub(super) fn parse(header: &Header, body: Cursor) -> Result<Entries> {
    let (texts, mut lines, mut len) = (Vec::from_iter(pieces(body.rest)), body.lines, 0);
    let parsed = Vec::from_iter(texts.iter().map(|_| OnceLock::new()));
    try_parallel_for(texts.len(), |index| {
        Piece::parse(header, texts[index]).map(|piece| _ = parsed[index].set(piece))
    })?;
    let pieces = Vec::from_iter(parsed.into_iter().filter_map(OnceLock::into_inner));
    for piece in &pieces {
        (lines, len) = (lines + piece.lines, len + piece.len);
        if len as u128 > header.len {
            return Err(at_entry(body, header.len as usize, format!("the header has only {} entries", header.len)));
        }
        piece.fault.as_ref().map_or(Ok(()), |fault| Err(error!(Value, "line {}: {fault}", lines + 1)))?;
    }
    let last = lines + usize::from(body.rest.last().is_some_and(|&byte| !ends_line(byte)));
    ensure!(len as u128 == header.len, Value, "line {last}: the file ends after {len} of {} entries", header.len);
    let entries = gathered(header, &pieces, len)?;
    let entries = if header.is_dense { entries.kept(&entries.values)? } else { entries };
    if header.symmetry == Symmetry::General { Ok(entries) } else { mirrored(header, &entries, body) }
}

/// Whole lines, of about one size.
fn pieces(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    iter::from_fn(move || {
        let mut cursor = Cursor { rest: &text[text.len().min(PIECE_BYTES)..], lines: 0 };
        cursor.next_line();
        text.split_off(..text.len() - cursor.rest.len()).filter(|piece| !piece.is_empty())
    })
}

fn no_room(_: TryReserveError) -> Error {
    error!(Memory, "the entries do not fit in memory")
}

fn at_entry(mut body: Cursor, entry: usize, fault: String) -> Error {
    for _ in 0..entry {
        body.find_data();
        body.next_line();
    }
    body.find_data();
    error!(Value, "line {}: {fault}", body.lines + 1)
}

impl Piece {
    fn parse(header: &Header, text: &[u8]) -> Result<Self> {
        let (mut piece, mut cursor) = (Self::default(), Cursor { rest: text, lines: 0 });
        let mut room = 0;
        while cursor.find_data() {
            if piece.len == room {
                // Lines are seldom shorter.
                room += piece.reserve(header, room.max(text.len().min(PIECE_BYTES) / 24 + 1))?;
            }
            if let Err(fault) = piece.parse_entry(header, &mut cursor) {
                return Ok(Self { lines: cursor.lines, fault: Some(fault), ..piece });
            }
            piece.len += 1;
            cursor.next_line();
        }
        Ok(Self { lines: cursor.lines, ..piece })
    }

    /// Makes room for so many more entries, and returns that count.
    fn reserve(&mut self, header: &Header, entries: usize) -> Result<usize> {
        let places = if header.is_dense { 0 } else { entries };
        let parts = self.parts.try_reserve_exact(entries << u8::from(header.field == Field::Complex));
        let all = parts.and(self.rows.try_reserve_exact(places)).and(self.columns.try_reserve_exact(places));
        all.map(|()| entries).map_err(no_room)
    }

    #[inline(always)]
    fn parse_entry(&mut self, header: &Header, cursor: &mut Cursor) -> Result<(), String> {
        let expected = |what: &str, word: &[u8]| format!("expected {what}, and found {}", quoted(word));
        let mut place = [0, 1];
        if !header.is_dense {
            for (axis, name) in ["row", "column"].into_iter().enumerate() {
                place[axis] = cursor.count().map_err(|word| expected(&format!("a {name}"), word))?;
                if place[axis].wrapping_sub(1) >= header.shape[axis] {
                    return Err(format!("{name} {} is not between 1 and {}", place[axis], header.shape[axis]));
                }
            }
            self.rows.push(place[0] as i64 - 1);
            self.columns.push(place[1] as i64 - 1);
        }
        for _ in 0..1 + usize::from(header.field == Field::Complex) {
            let part = if header.field == Field::Pattern { Ok(1.0) } else { cursor.real() };
            match part.map_err(|word| expected("a number", word))? {
                part if header.field == Field::Integer && part.fract() != 0.0 => {
                    return Err(format!("{part} is not an integer"));
                }
                part if header.symmetry == Symmetry::Skew && place[0] == place[1] && part != 0.0 => {
                    return Err(format!("a skew-symmetric matrix cannot have {part} on its diagonal"));
                }
                part => self.parts.push(part),
            }
        }
        if cursor.is_spent() { Ok(()) } else { Err(expected("the end of the line", cursor.word())) }
    }
}

fn gathered(header: &Header, pieces: &[Piece], len: usize) -> Result<Entries> {
    let ([height, width], is_complex) = (header.shape, header.field == Field::Complex);
    let index = index_dtype(DType::I32, [height, width, 2 * len]);
    let [rows, columns, values] = [index, index, if is_complex { DType::C128 } else { DType::F64 }]
        .map(|dtype| Tensor::empty(&[len], dtype, Device::Cpu));
    let all = Entries { rows: rows?, columns: columns?, values: values? };
    let firsts = Vec::from_iter(pieces.iter().scan(0, |next, piece| Some(std::mem::replace(next, *next + piece.len))));
    try_parallel_for(pieces.len(), |index| {
        let (piece, first) = (&pieces[index], firsts[index]);
        let implied = if header.is_dense { implied_places(header, first, piece.len) } else { Default::default() };
        let (rows, columns) = if header.is_dense { (&implied.0, &implied.1) } else { (&piece.rows, &piece.columns) };
        let sources = [(&all.rows, rows.as_ptr() as _, DType::I64), (&all.columns, columns.as_ptr() as _, DType::I64)];
        for (target, source, dtype) in
            sources.into_iter().chain([(&all.values, piece.parts.as_ptr() as _, all.values.dtype())])
        {
            let target = Block::dense(target.address() as _, target.dtype(), 0).offset(first as isize);
            // SAFETY: the piece has this many of each, and only this task has these entries.
            unsafe { target.assign(Block::dense(source, dtype, 0), [1, piece.len]) };
        }
        Ok(())
    })?;
    Ok(all)
}

/// The rows and the columns of some of a dense file's entries.
fn implied_places(header: &Header, first: usize, len: usize) -> (Vec<i64>, Vec<i64>) {
    let ([height, width], mut skipped) = (header.shape, first);
    let column = |column: usize| {
        let top = match header.symmetry {
            Symmetry::General => 0,
            Symmetry::Skew => column + 1,
            _ => column,
        };
        let start = height.min(top + skipped);
        skipped -= start - top;
        (start..height).map(move |row| (row as i64, column as i64))
    };
    (0..width).flat_map(column).take(len).unzip()
}

/// An entry may be in either triangle. One that is in both would be doubled, so that is refused.
fn mirrored(header: &Header, entries: &Entries, body: Cursor) -> Result<Entries> {
    let Entries { rows, columns, .. } = entries;
    if reduced(Reduction::Any, &less(rows, columns)?)? > 0 && reduced(Reduction::Any, &greater(rows, columns)?)? > 0 {
        let mut seen = FxHashSet::default();
        for (entry, (row, column)) in rows.to_vec::<i64>()?.into_iter().zip(columns.to_vec::<i64>()?).enumerate() {
            if row != column && seen.contains(&(column, row)) {
                let fault = format!("row {} and column {} are also given the other way round", row + 1, column + 1);
                return Err(at_entry(body, entry, fault + "; a file with both triangles must be \"general\""));
            }
            seen.try_reserve(1).map_err(no_room)?;
            seen.insert((row, column));
        }
    }
    let Entries { rows, columns, values } = entries.kept(&not_equal(rows, columns)?)?;
    let values = match header.symmetry {
        Symmetry::Skew => ruprim::negative(&values)?,
        Symmetry::Hermitian => ruprim::conj(&values)?,
        _ => values,
    };
    Entries::joined(&[entries, &Entries { rows: columns, columns: rows, values }])
}
