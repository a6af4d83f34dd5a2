//! The order in which a network's tensors are contracted.

use std::{cmp::Reverse, collections::BinaryHeap, str::FromStr};

use ruda_core::{Error, Result, ensure, error};
use smallvec::SmallVec;

use crate::network::Network;

/// The most operands whose orders are all tried: by default, and when that is asked for.
const FEW_OPERANDS: usize = 7;
const MOST_FOR_OPTIMAL: usize = 16;
/// Each greedy search's weight for what a step frees, and how far chance moves its choices.
const TRIALS: [(f64, f64); 10] = [
    (1.0, 0.0),
    (2.0, 0.0),
    (0.5, 0.0),
    (4.0, 0.0),
    (1.0, 0.1),
    (2.0, 0.3),
    (1.0, 0.3),
    (3.0, 0.1),
    (1.5, 0.5),
    (0.7, 0.2),
];
/// A label that many tensors share pairs each with only so many.
const MOST_PARTNERS: usize = 12;

/// How the order is found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Search {
    /// Optimal for a few operands, and greedy for more.
    #[default]
    Auto,
    /// The best of several greedy searches.
    Greedy,
    /// The fewest FLOPs, for up to 16 operands.
    Optimal,
    /// From left to right.
    InOrder,
    /// NumPy's path: each step takes operands from these positions, and puts their product last.
    Given(Vec<Vec<usize>>),
}

impl FromStr for Search {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "auto" => Ok(Self::Auto),
            "greedy" => Ok(Self::Greedy),
            "optimal" => Ok(Self::Optimal),
            _ => Err(error!(Value, "optimize must be \"auto\", \"greedy\" or \"optimal\", not {name:?}")),
        }
    }
}

pub(crate) type Labels = SmallVec<[usize; 8]>;

/// Contractions so far. The inputs are the first tensors, and each step's result is the next.
#[derive(Clone)]
pub(crate) struct Order<'a> {
    network: &'a Network,
    /// Sorted. An input's lack those that only it has, which are summed first.
    pub(crate) tensors: Vec<Labels>,
    pub(crate) steps: Vec<Step>,
    /// How many tensors that are left have each label, counting the output.
    holders: Vec<usize>,
    is_spent: Vec<bool>,
    flops: f64,
}

#[derive(Clone, Copy)]
pub(crate) struct Step {
    pub(crate) operands: [usize; 2],
    /// Two for each product that is summed, and otherwise one.
    pub(crate) flops: f64,
    pub(crate) size: f64,
}

/// Visits each label of either, with how many of the two have it.
#[inline]
fn for_each_in_union(mut a: &[usize], mut b: &[usize], mut visit: impl FnMut(usize, usize)) {
    while let Some(&label) = a.first().into_iter().chain(b.first()).min() {
        let [in_a, in_b] = [a, b].map(|labels| usize::from(labels.first() == Some(&label)));
        visit(label, in_a + in_b);
        (a, b) = (&a[in_a..], &b[in_b..]);
    }
}

impl<'a> Order<'a> {
    /// No intermediate has more elements than `limit`.
    pub(crate) fn find(network: &'a Network, search: &Search, limit: Option<usize>) -> Result<Self> {
        let (start, count, most) =
            (Self::new(network), network.inputs.len(), limit.map_or(f64::INFINITY, |n| n as f64));
        let in_order = || start.clone().following(&[Vec::from_iter(0..count)]);
        let found = match search {
            Search::Given(path) => Some(start.clone().following(path)?),
            _ if count < 3 => Some(in_order()?),
            Search::InOrder => Some(in_order()?),
            Search::Optimal if count > MOST_FOR_OPTIMAL => {
                return Err(error!(Value, "the optimal order is for up to {MOST_FOR_OPTIMAL} operands, not {count}"));
            }
            Search::Optimal => start.optimal(most),
            Search::Auto if count <= FEW_OPERANDS => start.optimal(most),
            _ => TRIALS.iter().fold(None, |best: Option<Self>, &trial| {
                start.clone().greedy(trial, most, best.as_ref().map(|best| best.flops)).or(best)
            }),
        };
        let fits = |order: &Self| order.steps.iter().rev().skip(1).all(|step| step.size <= most);
        found.filter(fits).ok_or_else(|| error!(Value, "no order was found that keeps within {most} elements"))
    }

    fn new(network: &'a Network) -> Self {
        let mut holders = vec![0; network.lens.len()];
        network
            .inputs
            .iter()
            .flatten()
            .map(|mode| mode.label)
            .chain(network.output.clone())
            .for_each(|at| holders[at] += 1);
        let shared = |modes: &Vec<crate::network::Mode>| {
            let mut labels: Labels = modes.iter().map(|mode| mode.label).filter(|&label| holders[label] > 1).collect();
            labels.sort_unstable();
            labels
        };
        let tensors = Vec::from_iter(network.inputs.iter().map(shared));
        Self { network, is_spent: vec![false; tensors.len()], tensors, steps: Vec::new(), holders, flops: 0.0 }
    }

    fn size(&self, tensor: usize) -> f64 {
        self.network.size(self.tensors[tensor].iter().copied())
    }

    fn size_of_product(&self, [a, b]: [usize; 2]) -> f64 {
        let mut size = 1.0;
        for_each_in_union(&self.tensors[a], &self.tensors[b], |label, count| {
            size *= if self.holders[label] > count { self.network.lens[label] as f64 } else { 1.0 };
        });
        size
    }

    fn contract(&mut self, operands @ [a, b]: [usize; 2]) -> usize {
        let (mut kept, mut products, mut sums) = (Labels::new(), 1.0, false);
        for_each_in_union(&self.tensors[a], &self.tensors[b], |label, count| {
            products *= self.network.lens[label] as f64;
            self.holders[label] -= count;
            match self.holders[label] {
                0 => sums = true,
                _ => kept.push(label),
            }
        });
        kept.iter().for_each(|&label| self.holders[label] += 1);
        let (flops, size) = (if sums { 2.0 * products } else { products }, self.network.size(kept.iter().copied()));
        (self.flops, self.is_spent[a], self.is_spent[b]) = (self.flops + flops, true, true);
        self.steps.push(Step { operands, flops, size });
        self.tensors.push(kept);
        self.is_spent.push(false);
        self.tensors.len() - 1
    }

    fn following(mut self, path: &[Vec<usize>]) -> Result<Self> {
        let mut left = Vec::from_iter(0..self.tensors.len());
        for step in path {
            let is_valid = |(at, position): (usize, &usize)| *position < left.len() && !step[..at].contains(position);
            let (count, is_valid) = (left.len(), !step.is_empty() && step.iter().enumerate().all(is_valid));
            ensure!(is_valid, Value, "the path's step {step:?} is not of the {count} operands that are left");
            let taken = Vec::from_iter(step.iter().map(|&position| left[position]));
            left.retain(|tensor| !taken.contains(tensor));
            left.extend(taken.into_iter().reduce(|a, b| self.contract([a, b])));
        }
        ensure!(left.len() == 1, Value, "the path leaves {} operands", left.len());
        Ok(self)
    }

    /// The cheapest way to make each subset of the inputs, from those of its two parts.
    fn optimal(&self, most: f64) -> Option<Self> {
        let count = self.tensors.len();
        // For each label, the inputs that have it, with a further bit for the output.
        let mut labels = Vec::from_iter(self.network.lens.iter().map(|&len| (0usize, len as f64)));
        for (bit, own) in self.tensors.iter().map(|own| &own[..]).chain([&self.network.output[..]]).enumerate() {
            own.iter().for_each(|&label| labels[label].0 |= 1 << bit);
        }
        let (all, mut best) = ((1usize << count) - 1, vec![(0.0, 0); 1 << count]);
        for set in (1..=all).filter(|set| !set.is_power_of_two()) {
            let kept = labels.iter().filter(|label| label.0 & set != 0 && label.0 & !set != 0);
            let (size, mut part): (f64, _) = (kept.map(|label| label.1).product(), set);
            let inner: SmallVec<[_; 32]> = labels.iter().filter(|label| label.0 != 0 && label.0 & !set == 0).collect();
            best[set] = (f64::INFINITY, 0);
            if size > most && set != all {
                continue;
            }
            loop {
                part = (part - 1) & set;
                if part < set ^ part {
                    break;
                }
                let before = best[part].0 + best[set ^ part].0;
                if before + size < best[set].0 {
                    let summed = inner.iter().filter(|label| label.0 & part != 0 && label.0 & !part != 0);
                    let flops =
                        before + summed.map(|label| label.1).reduce(|a, b| a * b).map_or(size, |k| 2.0 * k * size);
                    best[set] = if flops < best[set].0 { (flops, part) } else { best[set] };
                }
            }
        }
        fn make(order: &mut Order, best: &[(f64, usize)], set: usize) -> usize {
            if set.is_power_of_two() {
                return set.trailing_zeros() as usize;
            }
            let operands = [set ^ best[set].1, best[set].1].map(|part| make(order, best, part));
            order.contract(operands)
        }
        let mut order = Some(self.clone()).filter(|_| best[all].0.is_finite())?;
        make(&mut order, &best, all);
        Some(order)
    }

    /// Joins the neighbours that free the most memory, and at last the smallest. It gives up at a rival's FLOPs.
    fn greedy(mut self, (weight, chance): (f64, f64), most: f64, rival: Option<f64>) -> Option<Self> {
        let (mut heap, mut sharers) = (BinaryHeap::new(), vec![SmallVec::<[usize; 4]>::new(); self.holders.len()]);
        let (mut sizes, mut random) = (Vec::new(), (weight + chance).to_bits());
        loop {
            for tensor in sizes.len()..self.tensors.len() {
                sizes.push(self.size(tensor));
                let mut partners = SmallVec::<[usize; 16]>::new();
                for &label in &self.tensors[tensor] {
                    sharers[label].retain(|&mut other| !self.is_spent[other]);
                    partners.extend(sharers[label].iter().rev().take(MOST_PARTNERS).copied());
                    sharers[label].push(tensor);
                }
                partners.sort_unstable();
                partners.dedup();
                for pair in partners.into_iter().map(|other| [other, tensor]) {
                    random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                    let (size, luck) =
                        (self.size_of_product(pair), 1.0 + chance * (random as i64 as f64 / 2f64.powi(63)));
                    let growth = size * luck - weight * (sizes[pair[0]] + sizes[tensor]);
                    heap.extend((size <= most).then_some(Reverse((ordered(growth), pair))));
                }
            }
            let Some(Reverse((_, pair))) = heap.pop() else { break };
            if !pair.iter().any(|&tensor| self.is_spent[tensor]) {
                self.contract(pair);
                rival.is_none_or(|flops| self.flops < flops).then_some(())?;
            }
        }
        let by_size = |order: &Self, tensor: usize| Reverse((ordered(order.size(tensor)), tensor));
        let mut left =
            BinaryHeap::from_iter((0..sizes.len()).filter(|&at| !self.is_spent[at]).map(|at| by_size(&self, at)));
        while let (Some(Reverse((_, a))), Some(Reverse((_, b)))) = (left.pop(), left.pop()) {
            let product = self.contract([a, b]);
            (left.is_empty() || self.size(product) <= most).then_some(())?;
            left.push(by_size(&self, product));
        }
        rival.is_none_or(|flops| self.flops < flops).then_some(self)
    }
}

/// An integer that sorts as the number does.
fn ordered(x: f64) -> i64 {
    let bits = x.to_bits() as i64;
    bits ^ (bits >> 63 & i64::MAX)
}
