//! What flags, problem lists and traces call the choices in a problem.

use std::{fmt, str::FromStr};

use crate::{
    error::{Error, Result, serde_as_text},
    problem::{
        epilogue::{Axis, Gating},
        factor::Scaling,
        family::Quantisation,
        groups::{Cut, Grouping, Groups},
        layout::Batching,
        packing::WeightFormat,
    },
};

/// Writes an enum by these names, and reads them in any letter case.
macro_rules! named {
    ($kind:ident, $argument:literal, $($variant:ident $(($cut:ident))? = $name:literal),+) => {
        impl fmt::Display for $kind {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant $((Groups { cut: Cut::$cut, .. }))? => $name),+ })
            }
        }

        impl FromStr for $kind {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                match &*text.trim().to_ascii_lowercase() {
                    $($name => Ok(Self::$variant $((Groups::new(Cut::$cut)))?),)+
                    _ => {
                        let rule = format!("{text:?} is not one of {}", [$($name),+].join(", "));
                        Err(Error::argument($argument, rule))
                    }
                }
            }
        }
    };
}

named!(Axis, "bias", Row = "row", Column = "column");
named!(
    Batching,
    "batching",
    Single = "single",
    Strided = "strided",
    Pointers = "pointers",
    Grouped(M) = "grouped_m",
    Grouped(N) = "grouped_n",
    Grouped(K) = "grouped_k"
);
named!(Cut, "cut", M = "m", N = "n", K = "k");
named!(Grouping, "grouping", None = "none", M = "m", N = "n", K = "k", Gathered = "gathered");
named!(Gating, "gate", None = "none", Separate = "separate", Interleaved = "interleaved");
named!(
    Scaling,
    "scale",
    None = "none",
    Tensor = "tensor",
    Vector = "vector",
    Block1x128 = "block_1x128",
    Block128x128 = "block_128x128"
);
named!(
    WeightFormat,
    "format",
    Int4 = "int4",
    Int4Zeros = "int4_zeros",
    Int8 = "int8",
    F8E4M3 = "f8e4m3",
    Mxfp4 = "mxfp4"
);

impl fmt::Display for Quantisation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.pad("none"),
            Self::Blocks => f.pad("blocks"),
            Self::Packed(format) => format.fmt(f),
        }
    }
}

impl FromStr for Quantisation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_named = |it: &Self| it.to_string().eq_ignore_ascii_case(text.trim());
        Self::all().find(is_named).ok_or_else(|| {
            let names = Vec::from_iter(Self::all().map(|it| it.to_string())).join(", ");
            Error::argument("quantisation", format!("{text:?} is not one of {names}"))
        })
    }
}

serde_as_text!(Quantisation);
