//! Which instruction set the kernels use.

use std::{env, fmt, sync::OnceLock};

use ruda_core::{Result, error};

/// A level of SIMD support. Each x86 level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isa {
    /// Whatever the compiler makes of plain Rust.
    Portable,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
    /// Adds dot products of bytes.
    Avx512Vnni,
    /// Adds dot products of bfloat16.
    Avx512Bf16,
    /// Adds the matrix units for bfloat16 and bytes.
    Avx512Amx,
    /// Arm's Advanced SIMD.
    Neon,
}

impl Isa {
    /// The levels that this processor has, best last.
    pub fn available() -> Vec<Self> {
        let mut levels = vec![Self::Portable];
        #[cfg(target_arch = "x86_64")]
        {
            use std::is_x86_feature_detected as has;
            let ladder = [
                (Self::Avx2, has!("avx2") && has!("fma") && has!("f16c") && has!("popcnt")),
                (Self::Avx512, has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl")),
                (Self::Avx512Vnni, has!("avx512vnni")),
                (Self::Avx512Bf16, has!("avx512bf16")),
                (Self::Avx512Amx, has!("avx512bf16") && may_use_amx()),
            ];
            levels.extend(ladder.into_iter().map_while(|(level, present)| present.then_some(level)));
        }
        #[cfg(target_arch = "aarch64")]
        levels.push(Self::Neon);
        levels
    }

    /// The level that `RUDA_CPU_ISA` names, or else the best one.
    #[inline]
    pub fn current() -> Result<Self> {
        static CURRENT: OnceLock<Result<Isa>> = OnceLock::new();
        CURRENT.get_or_init(|| Self::choose(&env::var("RUDA_CPU_ISA").unwrap_or_default())).clone()
    }

    fn choose(name: &str) -> Result<Self> {
        let levels = Self::available();
        levels.iter().copied().rfind(|level| name.is_empty() || level.name() == name).ok_or_else(|| {
            let names: Vec<_> = levels.iter().map(|level| level.name()).collect();
            error!(Value, "RUDA_CPU_ISA is {name:?}, but this processor has only {}", names.join(", "))
        })
    }

    /// The name that `RUDA_CPU_ISA` takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
            Self::Avx512Vnni => "avx512-vnni",
            Self::Avx512Bf16 => "avx512-bf16",
            Self::Avx512Amx => "avx512-amx",
            Self::Neon => "neon",
        }
    }

    /// Whether this level includes AVX-512.
    #[inline]
    pub fn has_avx512(self) -> bool {
        matches!(self, Self::Avx512 | Self::Avx512Vnni | Self::Avx512Bf16 | Self::Avx512Amx)
    }

    /// Whether this level includes AVX2.
    #[inline]
    pub fn has_avx2(self) -> bool {
        self == Self::Avx2 || self.has_avx512()
    }
}

/// Linux saves the tile registers only for a process that has asked, and refuses if the processor has none.
#[cfg(target_arch = "x86_64")]
fn may_use_amx() -> bool {
    #[cfg(target_os = "linux")]
    {
        const REQUEST_PERMISSION: libc::c_long = 0x1023;
        const TILE_DATA: libc::c_long = 18;
        const BF16_TILES_AND_INT8: u32 = 1 << 22 | 1 << 24 | 1 << 25;
        // SAFETY: the request takes no pointer, and a processor with tiles has this leaf.
        unsafe {
            libc::syscall(libc::SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0
                && std::arch::x86_64::__cpuid_count(7, 0).edx & BF16_TILES_AND_INT8 == BF16_TILES_AND_INT8
        }
    }
    #[cfg(not(target_os = "linux"))]
    false
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Runs plain Rust compiled for the current instruction set. Mark the closure `#[inline(always)]`.
#[inline(always)]
pub fn vectorized<R>(body: impl FnOnce() -> R) -> R {
    vectorized_with(
        #[inline(always)]
        |_| body(),
    )
}

/// The instruction set's quickest `a * b + c`. It rounds once or twice, so results differ between instruction sets.
#[derive(Clone, Copy)]
pub struct MultiplyAdd {
    is_fused: bool,
}

impl MultiplyAdd {
    /// `a * b + c`.
    #[inline(always)]
    pub fn of<T: num_traits::Float>(self, a: T, b: T, c: T) -> T {
        if self.is_fused { a.mul_add(b, c) } else { a * b + c }
    }
}

/// Like [`vectorized`], for code that may fuse.
#[inline(always)]
pub fn vectorized_with<R>(body: impl FnOnce(MultiplyAdd) -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        use crate::simd::{Target, avx2::Avx2, avx512::Avx512};
        if let Some(isa) = Isa::current().ok().filter(|isa| isa.has_avx2()) {
            let fused = std::convert::identity(
                #[inline(always)]
                || body(MultiplyAdd { is_fused: true }),
            );
            // SAFETY: `current` returns only levels that the processor has.
            return unsafe { if isa.has_avx512() { Avx512::enter(fused) } else { Avx2::enter(fused) } };
        }
    }
    body(MultiplyAdd { is_fused: cfg!(target_arch = "aarch64") })
}

/// Like [`vectorized`], for loops that memory holds back: wider vectors than AVX2's would only add code.
#[inline(always)]
pub fn streamed<R>(body: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if Isa::current().is_ok_and(Isa::has_avx2) {
        // SAFETY: `current` returns only levels that the processor has.
        return unsafe { <crate::simd::avx2::Avx2 as crate::simd::Target>::enter(body) };
    }
    body()
}
