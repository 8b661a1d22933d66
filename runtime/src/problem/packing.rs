//! Packed weights: a factor that is stored as codes of 4 or 8 bits, with a scale for each group.
//!
//! Each row of op(A) is one line: its codes, with k rounded up to whole groups, then a header for
//! each group, and then zeros up to a multiple of 16 bytes. Every target reads this one layout.

use std::{fmt, str::FromStr};

use crate::error::{Error, Result, serde_as_text};

/// What the codes of a packed weight stand for. Each value is rounded to the weight's own type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum WeightFormat {
    /// (code - 8) scale, with a scale of the weight's type.
    Int4,
    /// (code - zero point) scale. The header has the scale and then the zero point, in that type.
    Int4Zeros,
    /// A signed byte, times a scale of the weight's type.
    Int8,
    /// OCP's e4m3, times an f32 scale.
    F8E4M3,
    /// OCP's MXFP4: e2m1, times 2 to the power of the header's byte less 127. A byte of 255 is NaN.
    Mxfp4,
}

impl WeightFormat {
    /// Every one.
    pub const ALL: [Self; 5] = [Self::Int4, Self::Int4Zeros, Self::Int8, Self::F8E4M3, Self::Mxfp4];

    /// The size of a code.
    pub fn bits(self) -> u32 {
        if matches!(self, Self::Int8 | Self::F8E4M3) { 8 } else { 4 }
    }

    /// The size of a group's header.
    pub fn header_bytes(self) -> u32 {
        match self {
            Self::Mxfp4 => 1,
            Self::Int4 | Self::Int8 => 2,
            Self::Int4Zeros | Self::F8E4M3 => 4,
        }
    }

    /// Whether each group stores a zero point of its own.
    pub fn has_zero_points(self) -> bool {
        self == Self::Int4Zeros
    }

    /// The sizes that a group can have. The last is the default.
    pub fn group_sizes(self) -> &'static [u32] {
        if self == Self::Mxfp4 { &[32] } else { &[32, 64, 128] }
    }
}

/// A format with its size of group, written as `int4_g64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Packing {
    format: WeightFormat,
    group_size: u8,
}

impl Packing {
    /// What the address of every line must be a multiple of.
    pub const ALIGNMENT: u32 = 16;

    /// With no size, a group is as large as the format allows.
    pub fn new(format: WeightFormat, group_size: Option<u32>) -> Result<Self> {
        let sizes = format.group_sizes();
        match group_size {
            None => Ok(format.into()),
            Some(size) if sizes.contains(&size) => Ok(Self { format, group_size: size as u8 }),
            Some(size) => {
                let sizes = Vec::from_iter(sizes.iter().map(u32::to_string)).join(" or ");
                Err(Error::argument("group_size", format!("{format} takes {sizes}, not {size}")))
            }
        }
    }

    /// The format.
    pub fn format(self) -> WeightFormat {
        self.format
    }

    /// The consecutive k that share a scale.
    pub fn group_size(self) -> u32 {
        self.group_size.into()
    }

    /// The groups in a line. The last may be short.
    pub fn groups(self, k: u64) -> u64 {
        k.div_ceil(self.group_size.into())
    }

    /// Where a line's headers start.
    pub fn code_bytes(self, k: u64) -> u64 {
        self.groups(k).saturating_mul((self.group_size() * self.format.bits() / 8).into())
    }

    /// The size of a line.
    pub fn line_bytes(self, k: u64) -> u64 {
        let headers = self.groups(k) * u64::from(self.format.header_bytes());
        self.code_bytes(k).saturating_add(headers.next_multiple_of(Self::ALIGNMENT.into()))
    }
}

impl From<WeightFormat> for Packing {
    fn from(format: WeightFormat) -> Self {
        let sizes = format.group_sizes();
        Self { format, group_size: sizes[sizes.len() - 1] as u8 }
    }
}

impl fmt::Display for Packing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}_g{}", self.format, self.group_size))
    }
}

/// The size of group may be left out.
impl FromStr for Packing {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().to_ascii_lowercase();
        match text.rsplit_once("_g").and_then(|(format, size)| Some((format, size.parse().ok()?))) {
            Some((format, size)) => Self::new(format.parse()?, Some(size)),
            None => Self::new(text.parse()?, None),
        }
    }
}

serde_as_text!(Packing);
