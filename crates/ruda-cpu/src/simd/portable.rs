//! Arrays that stand in for vectors on any processor.

use ruda_core::{Element, bf16, f16};

use super::{Pairs, Rectify, Vector, Widen, widen_own_lanes};

crate::target!(
    /// The features that the whole crate is compiled for.
    pub Portable
);

/// `array::from_fn`, which a build with no link-time optimisation leaves as a call.
#[inline(always)]
fn lanes<T: Copy + Default, const N: usize>(lane: impl Fn(usize) -> T) -> [T; N] {
    let mut values = [T::default(); N];
    for (index, value) in values.iter_mut().enumerate() {
        *value = lane(index);
    }
    values
}

macro_rules! vector {
    ($name:ident = $lanes:literal x $lane:ty: $add:path, $multiply:path) => {
        #[doc = concat!($lanes, " `", stringify!($lane), "`.")]
        #[derive(Clone, Copy)]
        pub struct $name([$lane; $lanes]);

        impl Vector for $name {
            type Target = Portable;
            type Lane = $lane;
            const LANES: usize = $lanes;

            intrinsics! {
                fn splat(lane: $lane) -> Self = Self([lane; $lanes]);
                fn load(source: *const $lane) -> Self = source.cast::<Self>().read_unaligned();
                fn store(self, target: *mut $lane) = target.cast::<Self>().write_unaligned(self);
                fn add(self, other: Self) -> Self = Self(lanes(|i| $add(self.0[i], other.0[i])));
                fn add_product(self, a: Self, b: Self) -> Self =
                    self.add(Self(lanes(|i| $multiply(a.0[i], b.0[i]))));
                fn sum(self) -> $lane = self.0.into_iter().fold(Default::default(), $add);
            }
        }

        widen_own_lanes!($name: $lane);
    };
}

vector!(F32 = 4 x f32: std::ops::Add::add, std::ops::Mul::mul);
vector!(F64 = 2 x f64: std::ops::Add::add, std::ops::Mul::mul);
vector!(I32 = 4 x i32: i32::wrapping_add, i32::wrapping_mul);
vector!(I64 = 1 x i64: i64::wrapping_add, i64::wrapping_mul);

macro_rules! widen {
    ($($narrow:ty => $vector:ty),*) => {$(
        impl Widen<$narrow> for $vector {
            intrinsics! {
                fn widen(source: *const $narrow) -> Self =
                    Self(lanes(|i| source.add(i).read_unaligned().to_scalar().to()));
            }
        }
    )*};
}

widen!(f16 => F32, bf16 => F32, i8 => I32);

macro_rules! pairs {
    ($($vector:ty),*) => {$(
        impl Pairs for $vector {
            intrinsics! {
                fn firsts(self) -> Self = Self(lanes(|i| self.0[i & !1]));
                fn seconds(self) -> Self = Self(lanes(|i| self.0[i | 1]));
                fn times_i(self) -> Self =
                    Self(lanes(|i| if i % 2 == 0 { -self.0[i + 1] } else { self.0[i - 1] }));
            }
        }
    )*};
}

pairs!(F32, F64);

impl Rectify for F32 {
    intrinsics! {
        fn relu(self) -> Self = Self(self.0.map(crate::math::relu));
    }
}
