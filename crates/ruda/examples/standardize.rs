//! Standardises a table's columns, and ranks its rows by their sums: `cargo run --release --example standardize`.

use ruda::{
    Array,
    ruprim::{Reduce, Reduction, Sort},
};

fn main() -> ruda::Result<()> {
    let table = Array::from_slice(&[1.0f32, 400.0, 9.0, 300.0, 2.0, 100.0], &[3, 2])?.to(ruda::default_device()?)?;
    let of_columns = |reduction| Reduce::new(reduction, &table).axes(&[0]).run();
    let scores = ((&table - of_columns(Reduction::Mean))? / of_columns(Reduction::Std))?;

    let totals = Reduce::new(Reduction::Sum, &scores).axes(&[1]).run()?;
    let ranking = Sort::indices(&totals).descending(true).run()?.to_vec::<i64>()?;
    println!("the rows score {:.2?}, and so rank {ranking:?}", totals.to_vec::<f32>()?);
    assert_eq!(ranking, [1, 0, 2]);
    Ok(())
}
