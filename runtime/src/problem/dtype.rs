//! Element types, and their encodings on the host.

use std::{fmt, str::FromStr};

use half::{bf16, f16};
use num_complex::Complex64;

use crate::error::{Error, Result, serde_as_text};

/// The type of a matrix's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum DType {
    /// IEEE double precision.
    F64,
    /// IEEE single precision.
    F32,
    /// Stored as f32; the caller allows rounding inputs to 10 fraction bits.
    Tf32,
    /// IEEE half precision.
    F16,
    /// bfloat16.
    Bf16,
    /// OCP e4m3, largest value 448.
    F8E4M3,
    /// OCP e5m2.
    F8E5M2,
    /// AMD's e4m3, largest value 240.
    F8E4M3Fnuz,
    /// AMD's e5m2, without infinities.
    F8E5M2Fnuz,
    /// Signed 8-bit integer.
    I8,
    /// Signed 32-bit integer; an output only.
    I32,
    /// A pair of f32, real part first.
    C32,
    /// A pair of f64, real part first.
    C64,
}

impl DType {
    /// Every type that A and B can have.
    pub const INPUTS: [Self; 12] = {
        use DType::*;
        [F64, F32, Tf32, F16, Bf16, F8E4M3, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz, I8, C32, C64]
    };

    /// The name used in files and flags.
    pub fn name(self) -> &'static str {
        match self {
            Self::F64 => "f64",
            Self::F32 => "f32",
            Self::Tf32 => "tf32",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::F8E4M3 => "f8e4m3",
            Self::F8E5M2 => "f8e5m2",
            Self::F8E4M3Fnuz => "f8e4m3fnuz",
            Self::F8E5M2Fnuz => "f8e5m2fnuz",
            Self::I8 => "i8",
            Self::I32 => "i32",
            Self::C32 => "c32",
            Self::C64 => "c64",
        }
    }

    /// The size of one element.
    pub fn bytes(self) -> usize {
        match self {
            Self::C64 => 16,
            Self::F64 | Self::C32 => 8,
            Self::F32 | Self::Tf32 | Self::I32 => 4,
            Self::F16 | Self::Bf16 => 2,
            _ => 1,
        }
    }

    /// The type of each part of a complex type; any other type is its own.
    pub fn real(self) -> Self {
        match self {
            Self::C32 => Self::F32,
            Self::C64 => Self::F64,
            real => real,
        }
    }

    /// Whether elements have an imaginary part.
    pub fn is_complex(self) -> bool {
        self.real() != self
    }

    /// Whether this is one of the four 8-bit floats.
    pub fn is_fp8(self) -> bool {
        self.bytes() == 1 && self != Self::I8
    }

    /// For an 8-bit float, the other one of its dialect: e5m2 for e4m3, and the reverse.
    pub fn other_fp8(self) -> Option<Self> {
        match self {
            Self::F8E4M3 => Some(Self::F8E5M2),
            Self::F8E5M2 => Some(Self::F8E4M3),
            Self::F8E4M3Fnuz => Some(Self::F8E5M2Fnuz),
            Self::F8E5M2Fnuz => Some(Self::F8E4M3Fnuz),
            _ => None,
        }
    }

    /// The types that B can have if A has this one.
    pub fn partners(self) -> impl Iterator<Item = Self> {
        [self].into_iter().chain(self.other_fp8())
    }

    /// Whether `b` is one of its [partners](Self::partners).
    pub fn pairs_with(self, b: Self) -> bool {
        self.partners().any(|partner| partner == b)
    }

    /// The type of B if A has this one, in a product that is `mixed` or is not.
    pub(crate) fn partner(self, mixed: bool) -> Self {
        self.other_fp8().filter(|_| mixed).unwrap_or(self)
    }

    /// Whether `output` is one of [all its outputs](Self::all_outputs).
    pub fn can_give(self, output: Self) -> bool {
        self.all_outputs().any(|it| it == output)
    }

    /// Every type that C and D can have for this input type: the [usual ones](Self::outputs), and
    /// for an 8-bit float, both of its dialect.
    pub fn all_outputs(self) -> impl Iterator<Item = Self> {
        self.outputs().iter().copied().chain(self.partners().filter(|it| it.is_fp8()))
    }

    /// The usual types of C and D for this input type. The first is the default.
    pub fn outputs(self) -> &'static [Self] {
        use DType::*;
        match self {
            F64 => &[F64],
            F32 | Tf32 => &[F32],
            F16 => &[F16, F32],
            Bf16 => &[Bf16, F32],
            F8E4M3 | F8E5M2 | F8E4M3Fnuz | F8E5M2Fnuz => &[Bf16, F16, F32],
            I8 => &[I32, I8, Bf16, F16, F32],
            I32 => &[],
            C32 => &[C32],
            C64 => &[C64],
        }
    }

    /// The type of C and D when the caller names none.
    pub fn default_output(self) -> Self {
        self.outputs().first().copied().unwrap_or(self)
    }

    /// The narrowest type in which products of this type are ever summed.
    pub fn compute(self) -> Self {
        match self {
            Self::F64 | Self::C32 | Self::C64 => self,
            Self::I8 | Self::I32 => Self::I32,
            _ => Self::F32,
        }
    }

    /// The type of the alpha and beta that go with sums of this type.
    pub fn scalar(self) -> Self {
        if self == Self::I32 { Self::F32 } else { self }
    }

    /// Reads the element at the start of `bytes`, which must hold one.
    pub fn decode(self, bytes: &[u8]) -> Complex64 {
        use bytemuck::pod_read_unaligned as read;
        let bytes = &bytes[..self.bytes()];
        let real = match self {
            Self::C32 | Self::C64 => {
                let (re, im) = bytes.split_at(bytes.len() / 2);
                return Complex64::new(self.real().decode(re).re, self.real().decode(im).re);
            }
            Self::F64 => read::<f64>(bytes),
            Self::F32 | Self::Tf32 => read::<f32>(bytes).into(),
            Self::F16 => read::<f16>(bytes).into(),
            Self::Bf16 => read::<bf16>(bytes).into(),
            Self::I32 => read::<i32>(bytes).into(),
            Self::I8 => read::<i8>(bytes).into(),
            _ => self.decode_fp8(bytes[0]),
        };
        real.into()
    }

    /// Writes the nearest element (ties to even) at the start of `bytes`, which must hold one.
    /// Integers and 8-bit floats saturate.
    pub fn encode(self, value: Complex64, bytes: &mut [u8]) {
        let bytes = &mut bytes[..self.bytes()];
        let real = value.re;
        // `half` ignores the low 32 bits, and would take a value just past a tie for the tie.
        let bits = real.to_bits();
        let sticky = f64::from_bits((bits >> 32 | u64::from(bits as u32 != 0)) << 32);
        match self {
            Self::C32 | Self::C64 => {
                let (re, im) = bytes.split_at_mut(self.bytes() / 2);
                self.real().encode(real.into(), re);
                self.real().encode(value.im.into(), im);
            }
            Self::F64 => bytes.copy_from_slice(&real.to_ne_bytes()),
            Self::F32 | Self::Tf32 => bytes.copy_from_slice(&(real as f32).to_ne_bytes()),
            Self::F16 => bytes.copy_from_slice(&f16::from_f64(sticky).to_ne_bytes()),
            Self::Bf16 => bytes.copy_from_slice(&bf16::from_f64(sticky).to_ne_bytes()),
            Self::I32 => bytes.copy_from_slice(&(real.round_ties_even() as i32).to_ne_bytes()),
            Self::I8 => bytes[0] = real.round_ties_even() as i8 as u8,
            _ => bytes[0] = self.encode_fp8(real),
        }
    }

    /// The value of the element that a real number is [encoded](Self::encode) as.
    pub fn nearest(self, value: f64) -> f64 {
        let mut bytes = [0; 16];
        self.encode(value.into(), &mut bytes);
        self.decode(&bytes).re
    }

    /// Fraction bits, exponent bias, the code of the largest finite value, and a NaN's code.
    fn fp8_format(self) -> (i32, i32, u8, u8) {
        match self {
            Self::F8E4M3 => (3, 7, 0x7e, 0x7f),
            Self::F8E5M2 => (2, 15, 0x7b, 0x7f),
            Self::F8E4M3Fnuz => (3, 8, 0x7f, 0x80),
            _ => (2, 16, 0x7f, 0x80),
        }
    }

    fn decode_fp8(self, code: u8) -> f64 {
        let (fraction_bits, bias, largest, nan) = self.fp8_format();
        let (sign, magnitude) = (if code < 0x80 { 1.0 } else { -1.0 }, code & 0x7f);
        if self == Self::F8E5M2 && magnitude == largest + 1 {
            return sign * f64::INFINITY;
        }
        if code == nan || magnitude > largest {
            return f64::NAN;
        }
        let exponent = (i32::from(magnitude) >> fraction_bits).max(1);
        let significand = i32::from(magnitude) - ((exponent - 1) << fraction_bits);
        sign * f64::from(significand) * 2f64.powi(exponent - bias - fraction_bits)
    }

    fn encode_fp8(self, value: f64) -> u8 {
        let (fraction_bits, bias, largest, nan) = self.fp8_format();
        if value.is_nan() {
            return nan;
        }
        let magnitude = value.abs().min(self.decode_fp8(largest));
        let exponent = ((magnitude.to_bits() >> 52) as i32 - 1023 + bias).max(1);
        let significand =
            (magnitude / 2f64.powi(exponent - bias - fraction_bits)).round_ties_even();
        let code = (significand as i32 + ((exponent - 1) << fraction_bits)) as u8;
        // Zero stays positive because FNUZ spends the negative zero on its NaN.
        if value < 0.0 && code != 0 { code | 0x80 } else { code }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What PyTorch, NumPy, rocBLAS and hipBLASLt call each type. PyTorch and NumPy count both parts
/// of a complex number, so their `complex64` is `c32`.
const OTHER_NAMES: [(DType, &[&str]); 13] = [
    (DType::F64, &["float64", "fp64", "double", "f64_r", "d", "<f8"]),
    (DType::F32, &["float32", "fp32", "float", "single", "f32_r", "s", "<f4"]),
    (DType::Tf32, &["tfloat32", "xf32", "xf32_r"]),
    (DType::F16, &["float16", "fp16", "half", "f16_r", "h", "<f2"]),
    (DType::Bf16, &["bfloat16", "bf16_r"]),
    (DType::F8E4M3, &["float8_e4m3fn", "f8e4m3fn", "fp8_e4m3"]),
    (DType::F8E5M2, &["float8_e5m2", "fp8_e5m2"]),
    (DType::F8E4M3Fnuz, &["float8_e4m3fnuz", "f8_fnuz_r"]),
    (DType::F8E5M2Fnuz, &["float8_e5m2fnuz", "bf8_fnuz_r"]),
    (DType::I8, &["int8", "i8_r", "|i1"]),
    (DType::I32, &["int32", "int", "intc", "i32_r", "<i4"]),
    (DType::C32, &["complex64", "cfloat", "csingle", "f32_c", "c", "<c8"]),
    (DType::C64, &["complex128", "cdouble", "f64_c", "z", "<c16"]),
];

/// Names that mean one type here and another there, with the types to choose from.
const AMBIGUOUS_NAMES: [(&[&str], &str); 5] = [
    (&["fp8", "f8_r", "float8"], "f8e4m3 or f8e4m3fnuz"),
    (&["bf8", "bf8_r"], "f8e5m2 or f8e5m2fnuz"),
    (&["f8"], "f8e4m3, f8e4m3fnuz or f64"),
    (&["np.float", "numpy.float"], "f32 or f64"),
    (&["np.cfloat", "numpy.cfloat", "complex"], "c32 or c64"),
];

/// Reads [`DType::name`], and the spellings of PyTorch, NumPy and rocBLAS, in any letter case.
impl FromStr for DType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refuse = |rule| Error::argument("type", format!("{text:?} {rule}"));
        let given = text.trim().to_ascii_lowercase();
        if let Some((_, choices)) = AMBIGUOUS_NAMES.iter().find(|row| row.0.contains(&&*given)) {
            return Err(refuse(format!("is ambiguous; write {choices}")));
        }
        let prefixes = ["torch.", "numpy.", "np.", "rocblas_datatype_"];
        let name = prefixes.iter().find_map(|prefix| given.strip_prefix(prefix)).unwrap_or(&given);
        let is_named =
            |(dtype, others): &&(Self, &[&str])| dtype.name() == name || others.contains(&name);
        OTHER_NAMES.iter().find(is_named).map(|&(dtype, _)| dtype).ok_or_else(|| {
            refuse(format!("is not one of {}", OTHER_NAMES.map(|row| row.0.name()).join(", ")))
        })
    }
}

serde_as_text!(DType);

#[cfg(test)]
mod tests {
    use super::DType::{self, *};

    #[test]
    fn other_libraries_spellings_name_the_same_types() {
        let spellings = [
            ("torch.bfloat16", Bf16),
            (" Half", F16),
            ("FP32", F32),
            ("np.float64", F64),
            ("torch.complex64", C32),
            ("numpy.complex128", C64),
            ("rocblas_datatype_f64_c", C64),
            ("torch.float8_e4m3fn", F8E4M3),
            ("bf8_fnuz_r", F8E5M2Fnuz),
            ("i8_r", I8),
        ];
        let own = DType::INPUTS.into_iter().chain([I32]).map(|dtype| (dtype.name(), dtype));
        for (name, dtype) in own.chain(spellings) {
            assert_eq!(name.parse::<DType>().unwrap(), dtype, "{name}");
        }
        for name in ["fp8", "f8", "np.cfloat"] {
            assert!(name.parse::<DType>().unwrap_err().to_string().contains("ambiguous"));
        }
    }

    #[test]
    fn fp8_dialects_read_the_same_bytes_differently() {
        let value = |dtype: DType, code| dtype.decode(&[code]).re;
        assert_eq!([value(F8E4M3, 0x40), value(F8E4M3Fnuz, 0x40)], [2.0, 1.0]);
        assert_eq!([value(F8E4M3, 0x7e), value(F8E4M3Fnuz, 0x7f)], [448.0, 240.0]);
        assert_eq!([value(F8E5M2, 0x7b), value(F8E5M2Fnuz, 0x7f)], [57344.0, 57344.0]);
        assert_eq!([value(F8E4M3, 0x01), value(F8E5M2, 0xfc)], [1.0 / 512.0, f64::NEG_INFINITY]);
        assert!(value(F8E4M3, 0xff).is_nan() && value(F8E5M2Fnuz, 0x80).is_nan());
    }

    #[test]
    fn a_value_just_past_a_tie_rounds_away_from_it() {
        for (dtype, step) in [(F16, 1.0 / 1024.0), (Bf16, 1.0 / 128.0)] {
            let tie: f64 = 1.0 + step / 2.0;
            for (value, nearest) in [(tie, 1.0), (tie.next_up(), 1.0 + step)] {
                let mut bytes = [0; 2];
                dtype.encode(value.into(), &mut bytes);
                assert_eq!(dtype.decode(&bytes).re, nearest, "{dtype} {value}");
            }
        }
    }

    #[test]
    fn every_finite_fp8_value_survives_a_round_trip() {
        for dtype in [F8E4M3, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz] {
            for code in (0..=255).filter(|&code| code != 0x80) {
                let (value, mut again) = (dtype.decode(&[code]), [0]);
                dtype.encode(value, &mut again);
                assert!(again == [code] || !value.is_finite(), "{dtype} {code:#x}");
            }
        }
    }
}
