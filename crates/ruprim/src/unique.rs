//! The distinct elements of an array.

use ruda_core::{DType, Device, Kind, Named, Result, resolve_axis};
use ruda_tensor::{Results, Tensor};

use crate::{
    Accumulation, Apply, Function, Key, OutOfRange, Reduce, Reduction, Scan, Sort,
    arrange::fill,
    assign, detour, isnan, logical_not, not_equal,
    select::{pick, true_positions},
    subtract, take,
};

/// The distinct elements or slices of an array, in ascending order. Making one waits for the device.
#[derive(Debug)]
pub struct Unique {
    x: Tensor,
    axis: Option<isize>,
    /// Where the results go. The rest may be on the host.
    device: Device,
    /// The items in order, each as a row if they are slices.
    sorted: Tensor,
    /// Where each of those came from, if that has been needed.
    order: Option<Tensor>,
    /// Which of them differ from the one before, as a mask and as positions.
    is_first: Tensor,
    firsts: Tensor,
}

impl Unique {
    /// Of the slices along an axis, or with no axis of the elements. With `equal_nan`, elements that are NaN count as
    /// one.
    pub fn new(x: &Tensor, axis: Option<isize>, equal_nan: bool) -> Result<Self> {
        if let Some(detour) = detour([x], None) {
            return detour.always("unique", |site| Self::new(site.of(x), axis, equal_nan));
        }
        Self::find(x, axis, equal_nan).named("unique")
    }

    fn find(x: &Tensor, axis: Option<isize>, equal_nan: bool) -> Result<Self> {
        let (sorted, order) = match axis.map(|axis| resolve_axis(axis, x.rank())).transpose()?.filter(|_| x.rank() > 1)
        {
            Some(axis) => sort_rows(&x.moved(axis, 0)).map(|(rows, order)| (rows, Some(order)))?,
            None => (Sort::values(x).axis(None).run()?, None),
        };
        let len = sorted.shape()[0];
        let is_first = Tensor::empty(&[len], DType::Bool, x.device())?;
        if len > 0 {
            fill(&is_first.narrow(0, 0..1), true.into())?;
            let (before, after, rest) =
                (sorted.narrow(0, 0..len - 1), sorted.narrow(0, 1..len), is_first.narrow(0, 1..len));
            if order.is_some() {
                Reduce::new(Reduction::Any, &not_equal(&before, &after)?).axes(&[1]).out(&rest).run()?;
            } else {
                Apply::new(Function::NotEqual, &[(&before).into(), (&after).into()]).out(&rest).run()?;
            }
            if order.is_none() && equal_nan && x.dtype().kind() >= Kind::Float {
                Apply::new(Function::LogicalAnd, &[(&rest).into(), (&logical_not(&isnan(&before)?)?).into()])
                    .out(&rest)
                    .run()?;
            }
        }
        Ok(Self { x: x.clone(), axis, device: x.device(), sorted, order, firsts: true_positions(&is_first)?, is_first })
    }

    /// The distinct items.
    pub fn values(&mut self) -> Result<Tensor> {
        match self.sorted.rank() {
            1 => pick(&self.sorted, &self.firsts, 0),
            _ => take(&self.x.clone(), &pick(&self.order()?, &self.firsts, 0)?, self.axis, OutOfRange::Raise, None),
        }?
        .to(self.device)
    }

    /// Where each first occurs.
    pub fn indices(&mut self) -> Result<Tensor> {
        pick(&self.order()?, &self.firsts, 0)?.to(self.device)
    }

    /// For each item of the array, its place among the distinct ones. With no axis, this has the array's shape.
    pub fn inverse(&mut self) -> Result<Tensor> {
        let places = subtract(&Scan::new(Accumulation::Sum, &self.is_first).run()?, 1)?;
        let shape = if self.axis.is_some() { places.shape() } else { self.x.shape() };
        let inverse = Tensor::empty(shape, DType::I64, self.x.device())?;
        assign(&inverse.reshaped(places.shape())?, &[Key::Array(&self.order()?)], &places)?;
        inverse.to(self.device)
    }

    /// How often each occurs.
    pub fn counts(&self) -> Result<Tensor> {
        let (counts, len) = (subtract(self.is_first.size() as i64, &self.firsts)?, self.firsts.size());
        if len > 1 {
            let [starts, ends] = [0, 1].map(|first| self.firsts.narrow(0, first..first + len - 1));
            Apply::new(Function::Subtract, &[(&ends).into(), (&starts).into()])
                .out(&counts.narrow(0, 0..len - 1))
                .run()?;
        }
        counts.to(self.device)
    }

    fn order(&mut self) -> Result<Tensor> {
        let order = self.order.take().map_or_else(|| Sort::indices(&self.x).axis(None).run(), Ok)?;
        Ok(self.order.insert(order).clone())
    }
}

impl Results for Unique {
    fn returned(self, device: Device, _: Option<&Tensor>) -> Result<Self> {
        Ok(Self { device, ..self })
    }
}

/// The slices as rows in dictionary order, and where each came from: a stable sort by each column, from the last.
fn sort_rows(slices: &Tensor) -> Result<(Tensor, Tensor)> {
    let (len, width) = (slices.shape()[0], slices.shape()[1..].iter().product());
    let rows = slices.reshaped(&[len, width])?;
    let mut order = Tensor::arange(0, len as i64, 1, DType::I64, slices.device())?;
    for column in (0..if len > 1 { width } else { 0 }).rev() {
        let keys = pick(&rows.narrow(1, column..column + 1), &order, 0)?;
        order = pick(&order, &Sort::indices(&keys).axis(None).run()?, 0)?;
    }
    Ok((pick(&rows, &order, 0)?, order))
}
