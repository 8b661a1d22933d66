//! The Rust types that a matrix can hold.

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};
use macrotile_runtime::DType;
use num_complex::{Complex32, Complex64};

/// Bounds checks trust `DTYPE`'s size, so no other crate may add an element.
mod sealed {
    pub trait Sealed {}
}

/// A matrix element.
pub trait Element: Pod + Send + Sync + sealed::Sealed {
    /// The type's name at run time.
    const DTYPE: DType;
}

/// BLAS's four types, which are summed in their own precision.
pub trait BlasElement: Element + Scalar {}

/// A value for alpha or beta.
pub trait Scalar {
    /// The same value in double precision.
    fn widen(self) -> Complex64;
}

macro_rules! elements {
    ($($type:ty = $dtype:ident),+) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )+};
}

macro_rules! fp8 {
    ($($name:ident),+) => {$(
        #[doc = concat!("The bits of a [`DType::", stringify!($name), "`].")]
        #[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
        #[repr(transparent)]
        pub struct $name(pub u8);

        impl $name {
            /// The nearest value, saturating.
            pub fn from_f32(value: f32) -> Self {
                let mut bits = [0];
                Self::DTYPE.encode(value.widen(), &mut bits);
                Self(bits[0])
            }

            /// The value, exactly.
            pub fn to_f32(self) -> f32 {
                Self::DTYPE.decode(&[self.0]).re as f32
            }
        }

        elements!($name = $name);
    )+};
}

elements!(f64 = F64, f32 = F32, f16 = F16, bf16 = Bf16, i8 = I8, i32 = I32);
elements!(Complex32 = C32, Complex64 = C64);
fp8!(F8E4M3, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz);

impl BlasElement for f32 {}
impl BlasElement for f64 {}
impl BlasElement for Complex32 {}
impl BlasElement for Complex64 {}

impl Scalar for f32 {
    fn widen(self) -> Complex64 {
        f64::from(self).into()
    }
}

impl Scalar for f64 {
    fn widen(self) -> Complex64 {
        self.into()
    }
}

impl Scalar for Complex32 {
    fn widen(self) -> Complex64 {
        Complex64::new(self.re.into(), self.im.into())
    }
}

impl Scalar for Complex64 {
    fn widen(self) -> Complex64 {
        self
    }
}
