//! Families: what about a problem decides the structure of its kernels.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    error::{Error, Result},
    problem::{
        dtype::DType,
        epilogue::Gating,
        factor::{Op, Trans},
        groups::{Cut, Grouping},
        packing::WeightFormat,
    },
};

/// What a main loop does to its factors besides multiplying them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Quantisation {
    /// Nothing. Any scales are the epilogue's.
    #[default]
    None,
    /// It scales each block's sums.
    Blocks,
    /// It decodes A, and any gate, from this format.
    Packed(WeightFormat),
}

impl Quantisation {
    /// Every kind.
    pub fn all() -> impl Iterator<Item = Self> {
        [Self::None, Self::Blocks].into_iter().chain(WeightFormat::ALL.map(Self::Packed))
    }

    /// Whether the loop only multiplies.
    pub fn is_none(&self) -> bool {
        *self == Self::None
    }

    /// Kinds with the same value take about the same time with the same parameters.
    pub fn cost_class(self) -> Self {
        match self.format().map(WeightFormat::bits) {
            Some(4) => Self::Packed(WeightFormat::Int4),
            Some(_) => Self::Packed(WeightFormat::Int8),
            None => self,
        }
    }

    /// A's format, if it is packed.
    pub fn format(self) -> Option<WeightFormat> {
        if let Self::Packed(format) = self { Some(format) } else { None }
    }
}

/// The problems that one kernel can serve: their types, transposes, gating, grouping and
/// quantisation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "WrittenFamily")]
pub struct Family {
    /// The type of A, and of B unless they are `mixed`.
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
    /// Whether B is the [other 8-bit float](DType::other_fp8).
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub mixed: bool,
    /// Whether the kernel scales blocks, or decodes weights.
    #[serde(skip_serializing_if = "Quantisation::is_none")]
    pub quantisation: Quantisation,
}

/// A file may leave out all but the type and the transposes.
#[derive(Deserialize)]
struct WrittenFamily {
    r#type: DType,
    output: Option<DType>,
    trans: Trans,
    #[serde(default)]
    gating: Gating,
    #[serde(default)]
    grouping: Grouping,
    #[serde(default)]
    mixed: bool,
    #[serde(default)]
    quantisation: Quantisation,
}

impl From<WrittenFamily> for Family {
    fn from(written: WrittenFamily) -> Self {
        let WrittenFamily { r#type: input, trans, gating, grouping, mixed, quantisation, .. } =
            written;
        let output = written.output.unwrap_or(input.default_output());
        Self { input, output, trans, gating, grouping, mixed, quantisation }
    }
}

impl Family {
    /// The family with the default output type.
    pub fn new(input: DType, trans: Trans) -> Self {
        let (gating, grouping, mixed, quantisation) = Default::default();
        let (output, trans) = (input.default_output(), trans.layout());
        Self { input, output, trans, gating, grouping, mixed, quantisation }
    }

    /// The type of B.
    pub fn input_b(self) -> DType {
        self.input.partner(self.mixed)
    }

    /// The format of A's codes, on side 0, if it is packed. B is never packed.
    pub(crate) fn weight_format(self, side: usize) -> Option<WeightFormat> {
        self.quantisation.format().filter(|_| side == 0)
    }

    /// The size in memory of an element of A, on side 0, or of B.
    pub(crate) fn element_bits(self, side: usize) -> u32 {
        self.weight_format(side).map_or(8 * self.input.bytes() as u32, WeightFormat::bits)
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

    /// The same with another quantisation, or with none.
    pub fn with_quantisation(self, quantisation: Quantisation) -> Self {
        Self { quantisation, ..self }
    }

    /// The same with B of A's type, and with the default output in place of an 8-bit float.
    pub fn with_usual_types(self) -> Self {
        let output = if self.output.is_fp8() { self.input.default_output() } else { self.output };
        Self { output, mixed: false, ..self }
    }

    /// The family of the usual types with no gate, no groups and no quantisation.
    pub fn plain(self) -> Self {
        let (gating, grouping, quantisation) = Default::default();
        Self { gating, grouping, quantisation, ..self.with_usual_types() }
    }

    /// Whether it has packed weights, block scales, mixed types or an 8-bit float for its output.
    pub fn is_quantised(self) -> bool {
        !self.quantisation.is_none() || self != self.with_usual_types()
    }

    /// Every valid family whose [plain](Self::plain) one this is.
    pub fn variants(self) -> impl Iterator<Item = Self> {
        let types = self
            .input
            .all_outputs()
            .flat_map(move |output| [false, true].map(|mixed| Self { output, mixed, ..self }));
        types
            .filter(move |it| it.plain() == self)
            .flat_map(|it| Quantisation::all().map(move |kind| it.with_quantisation(kind)))
            .filter(|it| it.validate().is_ok())
            .flat_map(|it| Grouping::ALL.map(|grouping| it.with_grouping(grouping)))
            .flat_map(|it| Gating::ALL.map(|gating| it.with_gating(gating)))
            .filter(|it| it.validate().is_ok())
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
        if !input.can_give(output) {
            let names: Vec<_> = input.all_outputs().map(DType::name).collect();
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
        if self.mixed && !input.is_fp8() {
            return Err(Error::argument("type", format!("only 8-bit floats mix, not {input}")));
        }
        if self.quantisation.is_none() { Ok(()) } else { self.validate_quantisation() }
    }

    fn validate_quantisation(self) -> Result<()> {
        let (input, is_packed) = (self.input, self.quantisation.format().is_some());
        let what = if is_packed { "packed weights" } else { "block scales" };
        let (name, rule) = match is_packed {
            true if !matches!(input, DType::F16 | DType::Bf16) => {
                ("type", format!("{what} are f16 or bf16, not {input}"))
            }
            true if self.trans.0 == Op::N => {
                ("trans", format!("{what} run along k, so A must be transposed"))
            }
            false if !input.is_fp8() => {
                ("type", format!("{what} are for 8-bit floats, not {input}"))
            }
            _ if self.grouping.cut() == Some(Cut::K) => {
                ("batching", format!("{what} take no groups of k"))
            }
            _ if self.gating == Gating::Interleaved => {
                ("gate", format!("with {what} it cannot be interleaved"))
            }
            _ => return Ok(()),
        };
        Err(Error::argument(name, rule))
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.input)?;
        if self.mixed {
            write!(f, " by {}", self.input_b())?;
        }
        if self.output != self.input.default_output() {
            write!(f, " to {}", self.output)?;
        }
        write!(f, " {}", self.trans)?;
        match self.quantisation {
            Quantisation::None => {}
            Quantisation::Blocks => f.write_str(" block-scaled")?,
            Quantisation::Packed(format) => write!(f, " {format}")?,
        }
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
