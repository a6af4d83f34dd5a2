//! An order of contraction, as users see it.

use std::fmt;

use ruda_core::{Layout, Named, Result};

use crate::{Search, Subscripts, network::Network, order::Order, subscripts::spelled};

/// An order of contraction, and what it costs. It prints as a table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Path {
    /// As in NumPy: each step takes the operands at these positions, and puts their product last.
    pub steps: Vec<Vec<usize>>,
    /// Two for each product that is summed, and one for any other product or sum.
    pub flops: f64,
    /// The same, for one loop over every label.
    pub naive_flops: f64,
    /// The most elements that a step gives, the last included.
    pub largest_intermediate: f64,
    lines: Vec<(String, f64, f64)>,
}

impl Path {
    /// For operands of these shapes. `memory_limit` is the most elements that an intermediate may have.
    pub fn new(
        subscripts: &Subscripts,
        shapes: &[&[usize]],
        search: &Search,
        memory_limit: Option<usize>,
    ) -> Result<Self> {
        let find = || {
            let layouts = shapes.iter().map(|shape| Layout::contiguous(shape)).collect::<Result<Vec<_>>>()?;
            let network = Network::new(subscripts, &Vec::from_iter(&layouts))?;
            Ok(Self::of(&network, &Order::find(&network, search, memory_limit)?))
        };
        find().named("einsum_path")
    }

    fn of(network: &Network, order: &Order) -> Self {
        let spell =
            |labels: &[usize]| spelled(&Vec::from_iter(labels.iter().map(|&label| network.names[label].clone())));
        let (count, mut steps, mut lines) = (network.inputs.len(), Vec::new(), Vec::new());
        for (modes, shared) in network.inputs.iter().zip(&order.tensors).filter(|(all, some)| all.len() > some.len()) {
            let own = Vec::from_iter(modes.iter().map(|mode| mode.label));
            lines.push((
                format!("{}->{}", spell(&own), spell(shared)),
                network.size(own),
                network.size(shared.clone()),
            ));
        }
        let mut left = Vec::from_iter(0..count);
        for (step, product) in order.steps.iter().zip(count..) {
            steps.push((0..left.len()).filter(|&position| step.operands.contains(&left[position])).collect());
            left.retain(|tensor| !step.operands.contains(tensor));
            left.push(product);
            let [a, b] = step.operands.map(|tensor| spell(&order.tensors[tensor]));
            let result = spell(if left.len() == 1 { &network.output } else { &order.tensors[product] });
            lines.push((format!("{a},{b}->{result}"), step.flops, step.size));
        }
        steps.extend((count == 1).then(|| vec![0]));
        let each = (count - 1).max(1) + usize::from(network.lens.len() > network.output.len());
        Self {
            steps,
            flops: lines.iter().fold(0.0, |flops, line| flops + line.1),
            naive_flops: network.size(0..network.lens.len()) * each as f64,
            largest_intermediate: lines
                .iter()
                .fold(network.size(network.output.clone()), |most, line| line.2.max(most)),
            lines,
        }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "FLOPs: {:.3e}, and {:.3e} in one loop", self.flops, self.naive_flops)?;
        write!(
            f,
            "Largest intermediate: {:.3e} elements\n{:>10} {:>10}  step",
            self.largest_intermediate, "FLOPs", "elements"
        )?;
        self.lines.iter().try_for_each(|(step, flops, size)| write!(f, "\n{flops:>10.3e} {size:>10.3e}  {step}"))
    }
}
