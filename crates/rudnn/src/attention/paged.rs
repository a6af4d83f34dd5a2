//! Attention for a batch of uneven sequences, whose keys and values are in pages.

use rublas::arrays::lifted;
use ruda_core::{Device, Dims, Error, Kind, Named, Result, ensure, error};
use ruda_tensor::{Tensor, common_device};

use super::{Band, Config, Problem, Sequence, scale_for};
use crate::{
    call::{call, delivered},
    cpu,
};

/// A cache of keys and values, and some new tokens' places in it. On CUDA nothing waits for its tables, so a bad entry
/// is raised later.
#[derive(Clone, Copy, Debug)]
pub struct PagedCache<'a> {
    /// `[pages, page size, key heads, D]`.
    pub k_cache: &'a Tensor,
    /// `[pages, page size, key heads, E]`, of the same dtype.
    pub v_cache: &'a Tensor,
    /// `[sequences, most pages]`: each sequence's pages, in order. Entries beyond its length are not read.
    pub page_table: &'a Tensor,
    /// `[sequences]`: each one's keys, which end with those of its new tokens.
    pub lengths: &'a Tensor,
    /// `[sequences + 1]`: where each one's new tokens start among them all. With none, each has one.
    pub query_offsets: Option<&'a Tensor>,
}

/// Those three, which are integers of the right shapes.
pub(crate) struct Tables<'a> {
    pub(crate) pages: &'a Tensor,
    pub(crate) lengths: &'a Tensor,
    pub(crate) offsets: Option<&'a Tensor>,
}

pub(crate) fn bad_offset(offset: i64, tokens: i64) -> Error {
    error!(Value, "query_offsets must rise from 0 to {tokens}, and {offset} is out of place")
}

pub(crate) fn bad_length(length: i64, capacity: i64) -> Error {
    error!(Value, "a length must be from its sequence's new tokens to {capacity}, and one is {length}")
}

pub(crate) fn bad_page(page: i64, pages: i64) -> Error {
    error!(Index, "page_table has page {page}, and the cache has {pages} pages")
}

/// `[1, heads, tokens, D]`.
fn by_head(tokens: &Tensor) -> Result<Tensor> {
    lifted(&tokens.moved(1, 0), 3)
}

impl<'a> PagedCache<'a> {
    /// `paged_attention`. `q` is `[tokens, heads, D]`, and each token sees its sequence's keys up to its own.
    pub fn attend(&self, q: &Tensor, scale: Option<f64>, out: Option<&Tensor>) -> Result<Tensor> {
        let [k, v, pages, lengths] = self.named();
        let optional = [("query_offsets", self.query_offsets)];
        call(
            "paged_attention",
            [("q", q), k, v, pages, lengths],
            optional,
            out,
            |[q, k_cache, v_cache, page_table, lengths], [query_offsets], out| {
                let (problem, tables) =
                    PagedCache { k_cache, v_cache, page_table, lengths, query_offsets }.check("q", q, scale)?;
                let [_, heads, tokens, depth] = problem.result_shape();
                let result = Tensor::empty(&[tokens, heads, depth], k_cache.dtype(), q.device())?;
                let view = by_head(&result)?;
                match q.device() {
                    #[cfg(feature = "cuda")]
                    Device::Cuda(_) if !problem.has_empty_axis() => {
                        crate::cuda::attention::attend(&problem, &tables, &view)?
                    }
                    Device::Cpu if !problem.has_empty_axis() => {
                        let sequences = tables.sequences(&problem)?;
                        cpu::attention::forward(
                            &problem,
                            &sequences,
                            cpu::attention::parts(&problem, &sequences),
                            &view,
                            None,
                        )?;
                    }
                    _ => tables
                        .sequences(&problem)?
                        .iter()
                        .try_for_each(|sequence| attend_to_copies(&problem, sequence, &view))?,
                }
                delivered(result, out)
            },
        )
    }

    /// `paged_append`: writes the new tokens' keys and values, `[tokens, key heads, D]`, to their sequences' ends.
    pub fn append(&self, k: &Tensor, v: &Tensor) -> Result<()> {
        let append = || {
            let named = self.named().into_iter().chain([("k", k), ("v", v)]).map(|(name, x)| (name, Some(x)));
            common_device(named.chain([("query_offsets", self.query_offsets)]))?;
            let apart = |x: &Tensor| {
                if [self.k_cache, self.v_cache].iter().any(|cache| cache.may_overlap(x)) {
                    x.copy()
                } else {
                    Ok(x.clone())
                }
            };
            let (problem, tables) = self.check("k", &apart(k)?, None)?;
            let shape = [k.shape()[0], self.v_cache.shape()[2], self.v_cache.shape()[3]];
            ensure!(k.shape()[1] == shape[1], Value, "k is {}, and the cache has {} heads", Dims(k.shape()), shape[1]);
            crate::call::check_shape("v", v, &shape)?;
            self.k_cache.check_writable("k_cache").and(self.v_cache.check_writable("v_cache"))?;
            let values = by_head(&apart(v)?.astype(self.v_cache.dtype())?)?;
            #[cfg(feature = "cuda")]
            if matches!(k.device(), Device::Cuda(_)) && !problem.has_empty_axis() {
                return crate::cuda::attention::append(&problem, &tables, &values);
            }
            for sequence in tables.sequences(&problem)? {
                let (mut token, size) = (sequence.queries.start, problem.k.shape()[2]);
                for (page, rows) in sequence.runs(sequence.keys - sequence.queries.len()..sequence.keys, size) {
                    for (cache, source) in [(&problem.k, &problem.q), (&problem.v, &values)] {
                        cache
                            .narrow(0, page..page + 1)
                            .narrow(2, rows.clone())
                            .assign(&source.narrow(2, token..token + rows.len()))?;
                    }
                    token += rows.len();
                }
            }
            Ok(())
        };
        append().named("paged_append")
    }

    fn named(&self) -> [(&'static str, &'a Tensor); 4] {
        [
            ("k_cache", self.k_cache),
            ("v_cache", self.v_cache),
            ("page_table", self.page_table),
            ("lengths", self.lengths),
        ]
    }

    /// The problem has one batch of queries, and a batch of keys for each page.
    fn check(&self, name: &str, q: &Tensor, scale: Option<f64>) -> Result<(Problem, Tables<'a>)> {
        let Self { k_cache, v_cache, page_table, lengths, query_offsets } = *self;
        let (shapes, dtype) = ([q, k_cache, v_cache, page_table].map(|operand| Dims(operand.shape())), k_cache.dtype());
        let are_caches = k_cache.rank() == 4 && v_cache.rank() == 4 && k_cache.shape()[..3] == v_cache.shape()[..3];
        ensure!(
            are_caches,
            Value,
            "the caches must be [pages, page size, key heads, D], and are {} and {}",
            shapes[1],
            shapes[2]
        );
        ensure!(
            dtype.kind() == Kind::Float && v_cache.dtype() == dtype,
            Type,
            "the caches must have one float dtype, not {dtype} and {}",
            v_cache.dtype()
        );
        let fits =
            q.rank() == 3 && q.shape()[1].is_multiple_of(k_cache.shape()[2]) && q.shape()[2] == k_cache.shape()[3];
        ensure!(
            fits,
            Value,
            "{name} is {} and k_cache is {}; {name} must be [tokens, a multiple of the key heads, D]",
            shapes[0],
            shapes[1]
        );
        crate::call::float_dtype([q])?;
        let &[sequences, _] = page_table.shape() else {
            return Err(error!(Value, "page_table must be [sequences, pages], not {}", shapes[3]));
        };
        for (name, table, len) in [
            ("page_table", Some(page_table), None),
            ("lengths", Some(lengths), Some(sequences)),
            ("query_offsets", query_offsets, Some(sequences + 1)),
        ] {
            let Some(table) = table else { continue };
            let is_whole = matches!(table.dtype().kind(), Kind::Signed | Kind::Unsigned) || table.size() == 0;
            ensure!(is_whole, Type, "{name} must be integers, not {}", table.dtype());
            ensure!(
                len.is_none_or(|len| table.shape() == [len]),
                Value,
                "{name} is {} for {sequences} sequences",
                Dims(table.shape())
            );
        }
        let tokens = q.shape()[0];
        let is_shared_out = if query_offsets.is_some() { sequences > 0 || tokens == 0 } else { tokens == sequences };
        ensure!(
            is_shared_out,
            Value,
            "there are {tokens} tokens for {sequences} sequences; query_offsets must say whose they are"
        );
        let (k, v, scale) = (k_cache.moved(2, 1), v_cache.moved(2, 1), scale_for(scale, q.shape()[2])?);
        let problem = Problem {
            q: by_head(&q.astype(dtype)?)?,
            k,
            v,
            mask: None,
            scale,
            band: Band { low: 0, high: 0 },
            dropout: None,
        };
        Ok((problem, Tables { pages: page_table, lengths, offsets: query_offsets }))
    }
}

impl Tables<'_> {
    /// This waits for the device.
    fn sequences(&self, problem: &Problem) -> Result<Vec<Sequence>> {
        let (tokens, [count, size]) = (problem.q.shape()[2] as i64, [0, 2].map(|axis| problem.k.shape()[axis]));
        let read = |table: &Tensor| table.to(Device::Cpu)?.to_vec::<i64>();
        let (table, lengths, width) = (read(self.pages)?, read(self.lengths)?, self.pages.shape()[1]);
        let offsets = self.offsets.map_or_else(|| Ok((0..=tokens).collect()), read)?;
        let sequence = |(index, &keys): (usize, &i64)| {
            let (start, end, capacity) =
                (offsets[index], offsets[index + 1], width.saturating_mul(size).min(i64::MAX as usize) as i64);
            let least = if index + 1 == lengths.len() { tokens } else { start };
            match () {
                () if index == 0 && start != 0 => return Err(bad_offset(start, tokens)),
                () if !(least..=tokens).contains(&end) => return Err(bad_offset(end, tokens)),
                () if !(end - start..=capacity).contains(&keys) => return Err(bad_length(keys, capacity)),
                () => {}
            }
            let used = &table[index * width..][..(keys as usize).div_ceil(size.max(1))];
            let pages = used.iter().map(|&page| {
                usize::try_from(page).ok().filter(|&page| page < count).ok_or_else(|| bad_page(page, count as i64))
            });
            let band = Band { low: (start - end) as isize, high: (keys + start - end) as isize };
            Ok(Sequence {
                batch: 0,
                queries: start as usize..end as usize,
                keys: keys as usize,
                band,
                pages: Some(pages.collect::<Result<_>>()?),
            })
        };
        lengths.iter().enumerate().map(sequence).collect()
    }
}

impl Sequence {
    /// The pages that hold some keys, each with its rows.
    pub(crate) fn runs(
        &self,
        keys: std::ops::Range<usize>,
        size: usize,
    ) -> impl Iterator<Item = (usize, std::ops::Range<usize>)> {
        let pages =
            self.pages.iter().flatten().enumerate().take(keys.end.div_ceil(size.max(1))).skip(keys.start / size.max(1));
        pages.map(move |(index, &page)| {
            (page, keys.start.saturating_sub(index * size)..size.min(keys.end - index * size))
        })
    }
}

fn attend_to_copies(problem: &Problem, sequence: &Sequence, out: &Tensor) -> Result<()> {
    if sequence.queries.is_empty() {
        return Ok(());
    }
    let joined = |cache: &Tensor| {
        let rows = |(page, rows): (usize, _)| cache.moved(2, 1).narrow(0, page..page + 1).narrow(1, rows);
        let pages: Vec<_> = sequence.runs(0..sequence.keys, cache.shape()[2]).map(rows).collect();
        ruprim::concatenate(&Vec::from_iter(&pages), Some(1), None, None).map(|joined| joined.moved(2, 1))
    };
    let (q, k, v) = (problem.q.narrow(2, sequence.queries.clone()), joined(&problem.k)?, joined(&problem.v)?);
    let (own, out) =
        (Problem { q, k, v, band: sequence.band, ..problem.clone() }, out.narrow(2, sequence.queries.clone()));
    let result = Tensor::empty(out.shape(), out.dtype(), out.device())?;
    own.run(Some(Config::Composed), &result, None)?;
    out.assign(&result)
}
