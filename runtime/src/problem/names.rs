//! What flags, problem lists and traces call the choices in a problem.

use std::{fmt, str::FromStr};

use crate::{
    error::{Error, Result},
    problem::{
        epilogue::{Axis, Gating},
        factor::Scaling,
        groups::{Cut, Grouping, Groups},
        layout::Batching,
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
named!(Scaling, "scale", None = "none", Tensor = "tensor", Vector = "vector");
