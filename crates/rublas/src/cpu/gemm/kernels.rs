//! Which register tiles each instruction set has for each dtype.

use ruda_core::{DType, Element, bf16, c64, c128, f16};
use ruda_cpu::{
    Isa,
    simd::{self, ComplexVector, Rectify, Vector, Widen},
};

use super::{
    microkernel::{MAX_DOT_ROWS, MAX_ROWS, Multiplier, OfPanels, Plain, StripKernel, dots, tiles},
    pack::Format,
};

/// Outer-product kernels, and the form that they need `a` and a packed `b` in.
pub(super) struct Tiles {
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) format: Format,
    /// As a multiple of that of vectors.
    pub(super) speed: usize,
    /// For strips of one row and more.
    pub(super) by_rows: &'static [StripKernel],
}

/// The kernels that read `b` where it lies.
pub(super) struct Direct {
    pub(super) tiles: Tiles,
    /// For strips of 1 to [`MAX_DOT_ROWS`] rows.
    pub(super) dots: [StripKernel; MAX_DOT_ROWS],
    /// For a `b` in [`Panels`](super::Panels), which only float32 has.
    pub(super) panels: [StripKernel; MAX_ROWS],
}

const fn by_rows<M, B, const VECTORS: usize>() -> [StripKernel; MAX_ROWS]
where
    M: Multiplier<Sums: Widen<B>>,
    B: Copy + Default,
{
    [
        tiles::<M, B, 1, VECTORS>,
        tiles::<M, B, 2, VECTORS>,
        tiles::<M, B, 3, VECTORS>,
        tiles::<M, B, 4, VECTORS>,
        tiles::<M, B, 5, VECTORS>,
        tiles::<M, B, 6, VECTORS>,
    ]
}

impl Tiles {
    pub(super) const fn of<M, B, const VECTORS: usize>(rows: usize, format: Format) -> Self
    where
        M: Multiplier<Sums: Widen<B>>,
        B: Copy + Default,
    {
        let by_rows = const { &by_rows::<M, B, VECTORS>() };
        Self { rows, columns: VECTORS * M::Sums::LANES, format, speed: 1, by_rows }
    }

    /// The fastest kernels for packed operands.
    #[inline]
    pub(super) fn packed(isa: Isa, sum: DType, operands: [DType; 2]) -> &'static Self {
        #[cfg(target_arch = "x86_64")]
        if let Some(tiles) = super::x86::narrow_tiles(isa, sum, operands) {
            return tiles;
        }
        _ = operands;
        &Direct::find(isa, sum, sum).expect("every sum type has kernels").tiles
    }
}

impl Direct {
    const fn of<V, B, const VECTORS: usize>(rows: usize) -> Self
    where
        V: Widen<B, Lane: Element>,
        B: Copy + Default,
    {
        Self {
            tiles: Tiles::of::<Plain<V>, B, VECTORS>(rows, Format::plain(V::Lane::DTYPE)),
            dots: [dots::<V, B, 1, 4>, dots::<V, B, 2, 4>, dots::<V, B, 3, 3>, dots::<V, B, 4, 3>],
            panels: by_rows::<Plain<V>, B, VECTORS>(),
        }
    }

    const fn with_panels<V: Widen<f32> + Rectify, const VECTORS: usize>(rows: usize) -> Self {
        Self { panels: by_rows::<OfPanels<V>, f32, VECTORS>(), ..Self::of::<V, f32, VECTORS>(rows) }
    }

    /// The kernels that sum in `sum` and read elements of `b`, if there are any.
    #[inline]
    pub(super) fn find(isa: Isa, sum: DType, b: DType) -> Option<&'static Self> {
        // A complex tile also holds `b` times i, so it is smaller.
        macro_rules! family {
            ($module:ident: real 6 x $real:literal, complex $rows:literal x $complex:literal) => {{
                use simd::$module::{F32, F64, I32};
                Some(match (sum, b) {
                    (DType::F32, DType::F32) => const { &Self::with_panels::<F32, $real>(6) },
                    (DType::F32, DType::F16) => const { &Self::of::<F32, f16, $real>(6) },
                    (DType::F32, DType::BF16) => const { &Self::of::<F32, bf16, $real>(6) },
                    (DType::F64, DType::F64) => const { &Self::of::<F64, f64, $real>(6) },
                    (DType::C64, DType::C64) => const { &Self::of::<ComplexVector<F32>, c64, $complex>($rows) },
                    (DType::C128, DType::C128) => const { &Self::of::<ComplexVector<F64>, c128, $complex>($rows) },
                    (DType::I32, DType::I32 | DType::U32) => const { &Self::of::<I32, i32, $real>(6) },
                    (DType::I32, DType::I8) => const { &Self::of::<I32, i8, $real>(6) },
                    (DType::I64, DType::I64 | DType::U64) => const { &Self::of::<simd::portable::I64, i64, 2>(4) },
                    _ => return None,
                })
            }};
        }
        match isa {
            #[cfg(target_arch = "x86_64")]
            _ if isa.has_avx512() => family!(avx512: real 6 x 4, complex 6 x 3),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => family!(avx2: real 6 x 2, complex 5 x 2),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon => family!(neon: real 6 x 4, complex 6 x 3),
            _ => family!(portable: real 6 x 2, complex 3 x 2),
        }
    }
}
