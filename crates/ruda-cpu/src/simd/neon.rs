//! 128-bit Arm vectors.

use std::arch::{aarch64::*, asm};

use ruda_core::{bf16, f16};

use super::{Pairs, Rectify, Vector, Widen, widen_own_lanes};

crate::target!(
    /// Advanced SIMD, which every 64-bit Arm processor has.
    pub Neon
);

macro_rules! vector {
    ($name:ident($register:ty) = $lanes:literal x $lane:ty:
     $splat:ident $load:ident $store:ident $add:ident $add_product:ident $sum:ident) => {
        #[doc = concat!($lanes, " `", stringify!($lane), "`.")]
        #[derive(Clone, Copy)]
        pub struct $name(pub $register);

        impl Vector for $name {
            type Target = Neon;
            type Lane = $lane;
            const LANES: usize = $lanes;

            intrinsics! {
                fn splat(lane: $lane) -> Self = Self($splat(lane));
                fn load(source: *const $lane) -> Self = Self($load(source));
                fn store(self, target: *mut $lane) = $store(target, self.0);
                fn add(self, other: Self) -> Self = Self($add(self.0, other.0));
                fn add_product(self, a: Self, b: Self) -> Self = Self($add_product(self.0, a.0, b.0));
                fn sum(self) -> $lane = $sum(self.0);
            }
        }
    };
}

vector!(F32(float32x4_t) = 4 x f32: vdupq_n_f32 vld1q_f32 vst1q_f32 vaddq_f32 vfmaq_f32 vaddvq_f32);
vector!(F64(float64x2_t) = 2 x f64: vdupq_n_f64 vld1q_f64 vst1q_f64 vaddq_f64 vfmaq_f64 vaddvq_f64);
vector!(I32(int32x4_t) = 4 x i32: vdupq_n_s32 vld1q_s32 vst1q_s32 vaddq_s32 vmlaq_s32 vaddvq_s32);

widen_own_lanes!(F32: f32, F64: f64, I32: i32);

impl Widen<f16> for F32 {
    intrinsics! {
        // The intrinsic for this instruction is newer than our oldest Rust.
        fn widen(source: *const f16) -> Self = {
            let halves = vld1_u16(source.cast());
            let floats;
            asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) floats, in(vreg) halves, options(pure, nomem, nostack));
            Self(floats)
        };
    }
}

impl Widen<bf16> for F32 {
    intrinsics! {
        fn widen(source: *const bf16) -> Self =
            Self(vreinterpretq_f32_u32(vshll_n_u16::<16>(vld1_u16(source.cast()))));
    }
}

impl Widen<i8> for I32 {
    intrinsics! {
        fn widen(source: *const i8) -> Self = {
            let bytes = vcreate_s8(source.cast::<u32>().read_unaligned().into());
            Self(vmovl_s16(vget_low_s16(vmovl_s8(bytes))))
        };
    }
}

impl Pairs for F32 {
    intrinsics! {
        fn firsts(self) -> Self = Self(vtrn1q_f32(self.0, self.0));
        fn seconds(self) -> Self = Self(vtrn2q_f32(self.0, self.0));
        fn times_i(self) -> Self = Self(vtrn1q_f32(vnegq_f32(self.seconds().0), self.0));
    }
}

impl Pairs for F64 {
    intrinsics! {
        fn firsts(self) -> Self = Self(vtrn1q_f64(self.0, self.0));
        fn seconds(self) -> Self = Self(vtrn2q_f64(self.0, self.0));
        fn times_i(self) -> Self = Self(vextq_f64::<1>(vnegq_f64(self.0), self.0));
    }
}

impl Rectify for F32 {
    intrinsics! {
        fn relu(self) -> Self = Self(vmaxq_f32(self.0, vdupq_n_f32(0.0)));
    }
}
