//! The routes by which a pair of arrays can be contracted.

use rublas::arrays::widened;
use ruda_core::{Axes, Axis, Backend, Result};

use crate::{
    lower::{Array, Draft},
    network::Network,
    program::Action,
};

/// A piece's copies stay in the level 2 cache.
const PIECE_BYTES: f64 = (256 << 10) as f64;
/// A product that is stored before it is summed is at most this many times its larger operand.
const MOST_GROWTH: f64 = 4.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Method {
    /// The axes fold into a strided batch of matrices.
    Folded,
    /// They do once some of the arrays are transposed.
    Transposed,
    /// The product packs from the strided arrays: as a GPU's kernel loads, or on the CPU a cached piece at a time.
    Packed,
    /// Elementwise, and then summed.
    Elementwise,
}

pub(crate) struct Route<'a> {
    pub(crate) method: Method,
    pub(crate) draft: Draft<'a>,
    pub(crate) product: Array,
}

#[derive(Clone)]
pub(crate) struct Pair {
    a: Array,
    b: Array,
    /// Where the product must go, if it matters.
    target: Option<Array>,
    /// The labels of all three, of `a` and the product, of `b` and the product, and of `a` and `b`.
    batch: Vec<usize>,
    m: Vec<usize>,
    n: Vec<usize>,
    k: Vec<usize>,
}

/// In the order that they have in an array's memory.
fn as_in(array: &Array, labels: &[usize]) -> Vec<usize> {
    array.labels().into_iter().filter(|label| labels.contains(label)).collect()
}

/// The labels of a copy, whose innermost are of the same side as the original's, so that it is quick to make.
fn arranged(original: &Array, batch: &[usize], [outer, inner]: [&[usize]; 2]) -> Vec<usize> {
    let is_swapped = original.labels().last().is_some_and(|label| outer.contains(label));
    if is_swapped { [batch, inner, outer].concat() } else { [batch, outer, inner].concat() }
}

impl Pair {
    /// Each label of an operand is in the other or is kept.
    pub(crate) fn new(a: &Array, b: &Array, kept: &[usize], target: Option<&Array>) -> Self {
        let select = |own: &Array, other: &Array, sides: (bool, bool)| {
            own.labels()
                .into_iter()
                .filter(|&label| (other.stride(label).is_some(), kept.contains(&label)) == sides)
                .collect()
        };
        let (batch, k) = (select(a, b, (true, true)), select(a, b, (true, false)));
        let (m, n) = (select(a, b, (false, true)), select(b, a, (false, true)));
        Self { a: a.clone(), b: b.clone(), target: target.cloned(), batch, m, n, k }
    }

    fn swapped(&self) -> Self {
        Self { a: self.b.clone(), b: self.a.clone(), m: self.n.clone(), n: self.m.clone(), ..self.clone() }
    }

    /// There is at least one.
    pub(crate) fn routes<'a>(&self, start: &Draft<'a>) -> Result<Vec<Route<'a>>> {
        let attempt = |method, route: &dyn Fn(&mut Draft) -> Result<Option<Array>>| {
            let mut draft = start.clone();
            route(&mut draft).map(|product| product.map(|product| Route { method, draft, product }))
        };
        let mut attempts = vec![attempt(Method::Elementwise, &|draft| self.elementwise(draft))];
        if !self.k.is_empty() {
            for copies in self.choices_of_copies() {
                let method = if copies == [false; 3] { Method::Folded } else { Method::Transposed };
                attempts.push(attempt(method, &|draft| self.fold(draft, copies)));
            }
            for pair in [self, &self.swapped()] {
                attempts.push(attempt(Method::Packed, &|draft| match draft.machine.backend {
                    Backend::Cpu => pair.in_pieces(draft),
                    Backend::Cuda => pair.gather(draft),
                    _ => Ok(None),
                }));
            }
        }
        match attempts.iter().any(|attempt| matches!(attempt, Ok(Some(_)))) {
            true => Ok(attempts.into_iter().flatten().flatten().collect()),
            false => attempts.into_iter().filter_map(Result::transpose).collect(),
        }
    }

    /// Whether `a`, `b` and the product go through a copy.
    fn choices_of_copies(&self) -> impl Iterator<Item = [bool; 3]> + use<> {
        (0..if self.target.is_some() { 8 } else { 4 }).map(|bits| [1, 2, 4].map(|bit| bits & bit != 0))
    }

    fn product(&self, draft: &mut Draft, labels: &[usize]) -> Result<Array> {
        self.target.clone().map_or_else(|| draft.temporary(labels, draft.machine.dtype), Ok)
    }

    fn elementwise(&self, draft: &mut Draft) -> Result<Option<Array>> {
        let (larger, smaller) =
            if draft.size(&self.a) < draft.size(&self.b) { (&self.b, &self.a) } else { (&self.a, &self.b) };
        let all = Vec::from_iter(as_in(smaller, &[&self.m[..], &self.n].concat()).into_iter().chain(larger.labels()));
        let kept = Vec::from_iter(all.iter().copied().filter(|label| !self.k.contains(label)));
        let size = draft.network.size(all.clone());
        if !self.k.is_empty() && size > MOST_GROWTH * draft.size(larger) {
            return Ok(None);
        }
        let product = self.product(draft, &kept)?;
        let terms =
            if self.k.is_empty() { product.clone() } else { draft.temporary(&all, widened(draft.machine.dtype))? };
        let arrays = [&self.a, &self.b, &terms];
        let loops = draft.loops(&terms.labels(), arrays);
        let [a, b, out] = [0, 1, 2].map(|at| arrays[at].view(loops.iter().map(|axis| (axis.len, axis.strides[at]))));
        draft.push(
            Action::Multiply,
            [a?, b?, out?],
            draft.machine.pass(size + draft.size(larger) + draft.size(smaller)),
        );
        if !self.k.is_empty() {
            draft.transfer(&terms, &product)?;
        }
        Ok(Some(product))
    }

    /// One run of the rows and one of the columns make the matrices, and the others join the batch.
    fn fold(&self, draft: &mut Draft, [copies_a, copies_b, copies_out]: [bool; 3]) -> Result<Option<Array>> {
        let fixed = self.target.as_ref().filter(|_| !copies_out);
        let m = as_in(fixed.filter(|_| copies_a).unwrap_or(&self.a), &self.m);
        let n = as_in(fixed.filter(|_| copies_b).unwrap_or(&self.b), &self.n);
        let follows_b = copies_a && (!copies_b || draft.size(&self.b) > draft.size(&self.a));
        let (k, batch) =
            (as_in(if follows_b { &self.b } else { &self.a }, &self.k), as_in(fixed.unwrap_or(&self.a), &self.batch));
        let a = if copies_a { draft.copy(&self.a, &arranged(&self.a, &batch, [&m, &k]))? } else { self.a.clone() };
        let b = if copies_b { draft.copy(&self.b, &arranged(&self.b, &batch, [&k, &n]))? } else { self.b.clone() };
        let out = match (fixed, &self.target) {
            (Some(target), _) => target.clone(),
            (_, Some(target)) => draft.temporary(&arranged(target, &batch, [&m, &n]), draft.machine.dtype)?,
            _ => draft.temporary(&[&batch[..], &m, &n].concat(), draft.machine.dtype)?,
        };
        let [batch, m, n, k] = [batch, m, n, k].map(|labels| draft.loops(&labels, [&a, &b, &out]));
        let [k] = k[..] else { return Ok(None) };
        let choose = |rows: usize, columns: usize| {
            let (mut outer, mut sides) = (batch.clone(), [Axis::UNIT; 2]);
            for (side, (runs, chosen)) in [(&m, rows), (&n, columns)].into_iter().enumerate() {
                sides[side] = runs.get(chosen).copied().unwrap_or(Axis::UNIT);
                outer.extend(runs.iter().enumerate().filter(|run| run.0 != chosen).map(|run| *run.1));
            }
            (draft.machine.gemm(&outer, [sides[0], sides[1], k]), outer, sides)
        };
        let choices = (0..m.len().max(1)).flat_map(|rows| (0..n.len().max(1)).map(move |columns| (rows, columns)));
        let (time, outer, [m, n]) =
            choices.map(|(m, n)| choose(m, n)).min_by_key(|choice| choice.0 as u64).expect("one");
        let view = |array: &Array, at: usize, sides: [Axis<3>; 2]| {
            array.view(outer.iter().chain(&sides).map(|axis| (axis.len, axis.strides[at])))
        };
        draft.push(Action::Gemm, [view(&a, 0, [m, k])?, view(&b, 1, [k, n])?, view(&out, 2, [m, n])?], time);
        self.deliver(draft, out)
    }

    fn deliver(&self, draft: &mut Draft, out: Array) -> Result<Option<Array>> {
        match &self.target {
            Some(target) if target.slot != out.slot => draft.transfer(&out, target).map(|()| Some(target.clone())),
            _ => Ok(Some(out)),
        }
    }

    /// Cuts the batch and the rows, outermost first, until a piece of `a` and of the product fits the cache.
    fn in_pieces(&self, draft: &mut Draft) -> Result<Option<Array>> {
        let out = self.product(draft, &[&self.batch[..], &self.m, &self.n].concat())?;
        let (mut lens, mut loops, arrays) = (draft.network.lens.clone(), Axes::new(), [&self.a, &self.b, &out]);
        let mut bytes = (draft.size(&self.a) + draft.size(&out)) * draft.machine.dtype.size() as f64;
        let mut labels = [&self.batch[..], &self.m].concat();
        labels.sort_by_key(|&label| {
            std::cmp::Reverse([&self.a, &out].map(|x| x.stride(label).map(isize::abs)).into_iter().min())
        });
        for label in labels {
            let (len, wanted) = (lens[label], (lens[label] as f64 * PIECE_BYTES / bytes) as usize);
            let Some(side) = (1..=wanted.clamp(1, len)).rev().take(1 << 12).find(|&side| len.is_multiple_of(side))
            else {
                continue;
            };
            Axis { len, strides: arrays.map(|array| array.stride(label).unwrap_or(0)) }
                .in_pieces(side)
                .nest_in(&mut loops);
            (lens[label], bytes) = (side, bytes / (len / side) as f64);
        }
        let pieces = ruda_core::step_count(&loops);
        if pieces < 4 {
            return Ok(None);
        }
        let network = Network { lens, ..Network::default() };
        let [a, b, target] = [0, 1, 2].map(|slot| Array { slot, modes: arrays[slot].modes.clone() });
        let piece = Self { a, b, target: Some(target), ..self.clone() };
        let drafts = piece.choices_of_copies().filter_map(|copies| {
            let mut each = Draft::new(&network, draft.machine.within_cache(), 3);
            piece.fold(&mut each, copies).ok()?.map(|_| each)
        });
        let Some(each) = drafts.min_by_key(|each| each.time as u64) else { return Ok(None) };
        let time = each.time * pieces as f64 + 0.5 * draft.machine.pass(draft.size(&self.a) + draft.size(&out));
        let [a, b, whole] = arrays.map(|array| array.view([]));
        draft.push(Action::InPieces(loops, Box::new(each.program)), [a?, b?, whole?], time);
        Ok(Some(out))
    }

    /// The kernel reads `a` where it lies, by a few axes of rows and a few that are summed.
    fn gather(&self, draft: &mut Draft) -> Result<Option<Array>> {
        let (k, dtype) = (as_in(&self.a, &self.k), draft.machine.dtype);
        let [batch, m, n] =
            [&self.batch, &self.m, &self.n].map(|labels| as_in(self.target.as_ref().unwrap_or(&self.a), labels));
        let n = if self.target.is_some() { n } else { self.n.clone() };
        let is_in_order =
            |m: &[usize]| self.target.as_ref().is_some_and(|target| target.labels() == [&batch[..], m, &n].concat());
        let m = if is_in_order(&m)
            && self.a.labels().last().is_some_and(|last| k.contains(last) || m.last() == Some(last))
        {
            m
        } else {
            self.m.clone()
        };
        let out = match &self.target {
            Some(target) if is_in_order(&m) => target.clone(),
            _ => draft.temporary(&[&batch[..], &m, &n].concat(), dtype)?,
        };
        let b = draft.copy(&self.b, &arranged(&self.b, &batch, [&k, &n]))?;
        let [rows, steps] = [&m, &k].map(|labels| draft.loops(labels, [&self.a]));
        let whole = |labels: &[usize], arrays| match draft.loops::<3>(labels, arrays)[..] {
            [] => Some(Axis::UNIT),
            [axis] => Some(axis),
            _ => None,
        };
        let sides = [(&m, [&out, &b, &out]), (&n, [&self.a, &b, &out]), (&k, [&b, &b, &out])]
            .map(|(labels, arrays)| whole(labels, arrays));
        let (Some(batch), [Some(m), Some(n), Some(k)]) = (whole(&batch, [&self.a, &b, &out]), sides) else {
            return Ok(None);
        };
        let axes = rows.iter().chain(&steps).map(|axis| (axis.len, axis.strides[0]));
        let a = self.a.view([(batch.len, batch.strides[0])].into_iter().chain(axes))?;
        if !rublas::can_gather(&a.layout, rows.len(), dtype) {
            return Ok(None);
        }
        let view = |array: &Array, at: usize, [first, second]: [Axis<3>; 2]| {
            array.view([batch, first, second].map(|axis| (axis.len, axis.strides[at])))
        };
        let views = [a, view(&b, 1, [k, n])?, view(&out, 2, [m, n])?];
        let dense =
            [Axis { strides: [k.len as isize, 0, m.strides[2]], ..m }, n, Axis { strides: [1, k.strides[1], 0], ..k }];
        draft.push(Action::GatheredGemm(rows.len()), views, draft.machine.gathering().gemm(&[batch], dense));
        self.deliver(draft, out)
    }
}
