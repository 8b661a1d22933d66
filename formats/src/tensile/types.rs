//! Tensile's element types, by letter, name and number.

use macrotile_runtime::{Arch, DType, Isa};

use crate::{source::Parsed, workload::has_ocp_fp8, yaml::Node};

/// The letters in the order of their numbers.
const CLASSIC: &str = "S D C Z H 4xi8 I B I8 X F8N B8N F8B8N B8F8N";
const LITE: &str = "S D C Z H 4xi8 I B I8 I64 X F8N B8N F8B8N B8F8N F8 B8 F8B8 B8F8";

const LONG_NAMES: [(&str, &str); 21] = [
    ("single", "S"),
    ("float", "S"),
    ("double", "D"),
    ("complexSingle", "C"),
    ("complexFloat", "C"),
    ("complexDouble", "Z"),
    ("half", "H"),
    ("int8x4", "4xi8"),
    ("int32", "I"),
    ("bfloat16", "B"),
    ("int8", "I8"),
    ("int64", "I64"),
    ("xfloat32", "X"),
    ("float8", "F8"),
    ("bfloat8", "B8"),
    ("float8_fnuz", "F8N"),
    ("bfloat8_fnuz", "B8N"),
    ("float8Bfloat8", "F8B8"),
    ("bfloat8Float8", "B8F8"),
    ("float8Bfloat8_fnuz", "F8B8N"),
    ("bfloat8Float8_fnuz", "B8F8N"),
];

/// What decides the meaning of a type's number or letter.
#[derive(Clone, Copy)]
pub struct Dialect {
    /// Whether numbers are TensileLite's.
    pub lite: bool,
    pub arch: Arch,
}

/// A type as a file gives it.
#[derive(Clone, PartialEq)]
pub struct Type {
    /// Tensile's letter.
    pub letter: String,
    /// The same type here, if there is one. Of a pair of 8-bit floats, this is A's.
    pub dtype: Option<DType>,
    /// Whether it is such a pair.
    pub mixed: bool,
}

impl Type {
    /// What it makes A, on side 0, or B.
    pub fn of_side(&self, side: usize) -> Option<DType> {
        if self.mixed && side == 1 { self.dtype?.other_fp8() } else { self.dtype }
    }
}

impl Dialect {
    pub fn read(self, node: &Node) -> Parsed<Type> {
        let text = node.as_text().ok_or_else(|| node.expected("a type such as S, H or B"))?;
        let (letter, ocp) = match text.parse::<usize>() {
            Ok(number) => {
                let letter = if self.lite { LITE } else { CLASSIC }.split(' ').nth(number);
                // TensileLite's gfx12 logic is older than its separate numbers for OCP's fp8.
                let gfx12 = self.lite && self.arch.isa() == Isa::Rdna4;
                let letter = letter.unwrap_or(text);
                (if gfx12 { letter.trim_end_matches('N') } else { letter }, true)
            }
            Err(_) => {
                let long = LONG_NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
                // A plain F8 is whichever kind the architecture multiplies.
                (long.map_or(text, |(_, letter)| letter), has_ocp_fp8(self.arch))
            }
        };
        let letter = letter.to_ascii_uppercase();
        let of_a = match &*letter {
            "F8B8" | "B8F8" => &letter[..2],
            "F8B8N" => "F8N",
            "B8F8N" => "B8N",
            single => single,
        };
        let mixed = of_a != letter;
        let dtype = match of_a {
            "S" => DType::F32,
            "D" => DType::F64,
            "C" => DType::C32,
            "Z" => DType::C64,
            "H" => DType::F16,
            "B" => DType::Bf16,
            "X" => DType::Tf32,
            "I" => DType::I32,
            "I8" | "4XI8" => DType::I8,
            "F8" if ocp => DType::F8E4M3,
            "B8" if ocp => DType::F8E5M2,
            "F8" | "F8N" => DType::F8E4M3Fnuz,
            "B8" | "B8N" => DType::F8E5M2Fnuz,
            _ => return Ok(Type { letter, dtype: None, mixed }),
        };
        Ok(Type { letter, dtype: Some(dtype), mixed })
    }
}
