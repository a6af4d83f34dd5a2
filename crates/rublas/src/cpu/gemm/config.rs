//! The choice of a path. It fixes the order of every sum, so it never looks at the thread count.

use std::fmt;

use ruda_cpu::Isa;

use super::kernels::Direct;
use crate::gemm::{Matrix, Problem};

/// Up to this many rows, reading `b` once more is cheaper than packing it.
const SKINNY_ROWS: usize = 18;
/// Inner products end in a sum across the lanes, which a shorter k does not pay for.
const DOTS_FROM_DEPTH: usize = 32;
/// A `b` of up to this many bytes stays in the level 1 cache unpacked.
const SMALL_BYTES: usize = 20 << 10;
/// With fewer elements than this, a result cannot keep many threads busy, so k is split.
const SPLIT_BELOW: usize = 96 * 96;
/// The least depth, and the fewest multiply-adds, that a part of a split gets.
const PART_DEPTH: usize = 1024;
const PART_WORK: usize = 1 << 16;
const MAX_PARTS: usize = 32;
/// [`SPLIT_BELOW`] and [`PART_DEPTH`] for a few long rows.
const STREAMED_SPLIT_BELOW: usize = 1 << 15;
const STREAMED_PART_DEPTH: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Path {
    /// Outer products on packed, cache-sized blocks.
    Packed,
    /// Outer products on the dense rows of `b`, read where they lie.
    Streamed,
    /// Inner products with the dense columns of `b`, read where they lie.
    Dots,
    /// Outer products on a `b` that is in [`Panels`](super::Panels) already.
    Panels,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Config {
    pub(super) path: Path,
    /// Compute `b.T @ a.T`.
    pub(super) transposed: bool,
    /// The pieces that k is cut into, whose sums are added in order.
    pub(super) parts: usize,
}

impl Config {
    pub(crate) const PANELS: Self = Self { path: Path::Panels, transposed: false, parts: 1 };

    #[inline]
    pub(crate) fn best(problem: &Problem, isa: Isa) -> Self {
        let [m, n, k] = problem.sizes();
        let suits = |path: Path, transposed| path.suits(problem, transposed, isa);
        let skinny = |transposed| {
            let (rows, b) = (if transposed { n } else { m }, right_operand(problem, transposed));
            let dots = k >= DOTS_FROM_DEPTH && suits(Path::Dots, transposed);
            let streamed = suits(Path::Streamed, transposed) && !(dots && b.columns < 4);
            let path = if streamed { Some(Path::Streamed) } else { dots.then_some(Path::Dots) };
            path.filter(|_| rows <= SKINNY_ROWS).map(|path| (path, transposed))
        };
        // Rows of the result should be dense, unless they are too short to fill vectors.
        let column_major = !problem.out.has_dense_rows() && problem.out.has_dense_columns() && m > 1;
        let (rows, columns) = if column_major { (n, m) } else { (m, n) };
        let narrow = columns < rows && (columns < 8 || (columns <= SKINNY_ROWS && k >= 16 * DOTS_FROM_DEPTH));
        let (path, transposed) =
            (narrow.then(|| skinny(!column_major)).flatten()).or_else(|| skinny(column_major)).unwrap_or_else(|| {
                let small = k.saturating_mul(columns) <= SMALL_BYTES / problem.sum.size();
                let unconverted = right_operand(problem, column_major).dtype == problem.sum;
                let streamed = small && unconverted && suits(Path::Streamed, column_major);
                (if streamed { Path::Streamed } else { Path::Packed }, column_major)
            });
        Self { path, transposed, parts: path.parts(problem) }
    }

    /// The same, with no workspace.
    pub(crate) fn whole(self) -> Self {
        Self { parts: 1, ..self }
    }

    pub(crate) fn all(problem: &Problem, isa: Isa) -> impl Iterator<Item = Self> {
        let splits = |path: Path| Some(path.parts(problem)).filter(|&parts| parts > 1).into_iter().chain([1]);
        let paths =
            [Path::Packed, Path::Streamed, Path::Dots].into_iter().flat_map(|path| [(path, false), (path, true)]);
        paths
            .filter(move |&(path, transposed)| path.suits(problem, transposed, isa))
            .flat_map(move |(path, transposed)| splits(path).map(move |parts| Self { path, transposed, parts }))
    }

    pub(crate) fn suits(self, problem: &Problem, isa: Isa) -> bool {
        self.path.suits(problem, self.transposed, isa)
    }

    #[inline]
    pub(crate) fn workspace_bytes(self, problem: &Problem) -> usize {
        let [m, n, _] = problem.sizes();
        if self.parts == 1 { 0 } else { self.parts * problem.batch_count() * m * n * problem.sum.size() }
    }
}

impl Path {
    #[inline]
    fn suits(self, problem: &Problem, transposed: bool, isa: Isa) -> bool {
        let b = right_operand(problem, transposed);
        let readable = || Direct::find(isa, problem.sum, b.dtype).is_some();
        match self {
            Self::Packed => true,
            Self::Panels => false,
            Self::Streamed => b.has_dense_rows() && readable(),
            Self::Dots => b.has_dense_columns() && readable(),
        }
    }

    #[inline]
    fn parts(self, problem: &Problem) -> usize {
        let [m, n, k] = problem.sizes();
        let elements = problem.batch_count() * m * n;
        // Threads that shared out the columns of a streamed `b` would each read it in short runs.
        let (most_elements, part_depth) = match self {
            Self::Streamed if m.max(n) >= 1024 => (STREAMED_SPLIT_BELOW, STREAMED_PART_DEPTH),
            _ if m.max(n) >= 1024 => return 1,
            _ => (SPLIT_BELOW, PART_DEPTH),
        };
        if k < 2 * PART_DEPTH || elements >= most_elements {
            return 1;
        }
        let most = (k / part_depth).min(k.saturating_mul(elements) / PART_WORK).clamp(1, MAX_PARTS);
        1 << most.ilog2()
    }
}

#[inline]
fn right_operand(problem: &Problem, transposed: bool) -> Matrix {
    if transposed { problem.a.transposed() } else { problem.b }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", format!("{:?}", self.path).to_lowercase())?;
        if self.transposed {
            f.write_str(", transposed")?;
        }
        if self.parts > 1 {
            write!(f, ", k in {} parts", self.parts)?;
        }
        Ok(())
    }
}
