//! Families: what about a problem decides the structure of its kernels.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    error::{Error, Result},
    problem::{
        dtype::DType,
        epilogue::Gating,
        factor::{Op, Trans},
        groups::Grouping,
    },
};

/// The problems that one kernel can serve: their types, transposes, gating and grouping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "WrittenFamily")]
pub struct Family {
    /// The type of A and B.
    #[serde(rename = "type")]
    pub input: DType,
    /// The type of C and D.
    pub output: DType,
    /// One of [`Trans::LAYOUTS`].
    pub trans: Trans,
    /// Whether the kernel computes two products, and how it finds the second.
    #[serde(skip_serializing_if = "Gating::is_none")]
    pub gating: Gating,
    /// Whether the kernel finds its tiles in groups, and of what.
    #[serde(skip_serializing_if = "Grouping::is_none")]
    pub grouping: Grouping,
}

/// A file may leave the output type, the gating and the grouping out.
#[derive(Deserialize)]
struct WrittenFamily {
    r#type: DType,
    output: Option<DType>,
    trans: Trans,
    #[serde(default)]
    gating: Gating,
    #[serde(default)]
    grouping: Grouping,
}

impl From<WrittenFamily> for Family {
    fn from(
        WrittenFamily { r#type: input, output, trans, gating, grouping }: WrittenFamily,
    ) -> Self {
        Self { input, output: output.unwrap_or(input.default_output()), trans, gating, grouping }
    }
}

impl Family {
    /// The family with the default output type.
    pub fn new(input: DType, trans: Trans) -> Self {
        let (gating, grouping) = Default::default();
        Self { input, output: input.default_output(), trans: trans.layout(), gating, grouping }
    }

    /// Every [plain](Self::plain) family. The others are built only on request.
    pub fn all() -> impl Iterator<Item = Self> {
        DType::INPUTS.into_iter().flat_map(|input| {
            let layouts = move |&output| {
                Trans::LAYOUTS.map(|trans| Self { output, ..Self::new(input, trans) })
            };
            input.outputs().iter().flat_map(layouts)
        })
    }

    /// The family of the same types and transposes with another gating, or with none.
    pub fn with_gating(self, gating: Gating) -> Self {
        Self { gating, ..self }
    }

    /// The same with another grouping, or with none.
    pub fn with_grouping(self, grouping: Grouping) -> Self {
        Self { grouping, ..self }
    }

    /// The family of the same types and transposes with no gate and no groups.
    pub fn plain(self) -> Self {
        Self { gating: Gating::None, grouping: Grouping::None, ..self }
    }

    /// The same with each gating and each grouping, valid or not.
    pub fn variants(self) -> impl Iterator<Item = Self> {
        let gatings = move |grouping| Gating::ALL.map(|gating| Self { gating, grouping, ..self });
        Grouping::ALL.into_iter().flat_map(gatings)
    }

    /// Families with the same value take about the same time with the same parameters.
    pub fn cost_class(self) -> (DType, usize) {
        let like = match self.input {
            DType::F16 => DType::Bf16,
            fp8 if fp8.is_fp8() => DType::F8E4M3,
            other => other,
        };
        (like, self.output.bytes())
    }

    /// Checks that kernels exist for the family.
    pub fn validate(self) -> Result<()> {
        let Self { input, output, .. } = self;
        if input.outputs().is_empty() {
            return Err(Error::argument("type", format!("{input} is only an output type")));
        }
        if !input.outputs().contains(&output) {
            let names: Vec<_> = input.outputs().iter().map(|dtype| dtype.name()).collect();
            let rule = format!("{input} inputs give {}, not {output}", names.join(" or "));
            return Err(Error::argument("output", rule));
        }
        if self.gating != Gating::None && input.is_complex() {
            return Err(Error::argument("gate", format!("{input} takes no gate")));
        }
        if self.gating == Gating::Interleaved && self.trans.0 != Op::N {
            let rule = "only an A that is not transposed can have its gate's rows between its own";
            return Err(Error::argument("gate", rule));
        }
        if !self.grouping.is_none() && input.is_complex() {
            return Err(Error::argument("type", format!("{input} takes no groups")));
        }
        if self.grouping == Grouping::Gathered && self.trans.1 != Op::N {
            return Err(Error::argument("b", "to be gathered, it must be contiguous along k"));
        }
        Ok(())
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.input)?;
        if self.output != self.input.default_output() {
            write!(f, " to {}", self.output)?;
        }
        write!(f, " {}", self.trans)?;
        match self.grouping {
            Grouping::None => {}
            Grouping::Gathered => f.write_str(" gathered")?,
            cut => write!(f, " grouped by {cut}")?,
        }
        f.write_str(match self.gating {
            Gating::None => "",
            Gating::Separate => " gated",
            Gating::Interleaved => " gated (interleaved)",
        })
    }
}
