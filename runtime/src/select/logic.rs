//! What the selector is told: candidate recipes, and tuned tables.

use serde::{Deserialize, Serialize};

use super::RegimeCosts;
use crate::{Arch, Family, Parameters, Solution};

/// One set of parameters, offered for some families.
#[derive(Clone, Debug, PartialEq)]
pub struct Recipe {
    /// The families.
    pub families: Vec<Family>,
    /// The parameters.
    pub parameters: Parameters,
}

/// Everything that a selector chooses from, apart from the edge kernels that it always has.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    /// Candidates. One that makes no kernel for an architecture is left out there.
    pub recipes: Vec<Recipe>,
    /// Tables. Their solutions are candidates too, and a later table overrides an earlier one.
    pub logic: Vec<Logic>,
}

/// A tuned table for one architecture: the contents of a logic file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Logic {
    /// [`Logic::FORMAT`] when written.
    pub format: u32,
    /// The architecture.
    pub arch: Arch,
    /// The device that was timed; empty if none was.
    #[serde(default)]
    pub device: String,
    /// The compiler that built what was timed.
    #[serde(default)]
    pub compiler: String,
    /// The candidates.
    pub solutions: Vec<LogicSolution>,
    /// The winner for each tuned problem.
    #[serde(default)]
    pub entries: Vec<LogicEntry>,
}

/// A candidate in a table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LogicSolution {
    /// What the table's entries call it.
    pub name: String,
    /// Its types and transposes.
    pub family: Family,
    /// Its parameters. Without `guarded` they stand for both twins.
    pub parameters: Parameters,
    /// The cost model's fit to its timings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub costs: Option<RegimeCosts>,
}

/// The winner for one problem.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LogicEntry {
    /// m, n, k and batch.
    pub size: [u32; 4],
    /// The winner's name, which also gives the types and transposes.
    pub solution: String,
    /// Its time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub us: Option<f32>,
}

impl Logic {
    /// The version of the format.
    pub const FORMAT: u32 = 2;

    /// An empty table.
    pub fn new(arch: Arch) -> Self {
        Self {
            format: Self::FORMAT,
            arch,
            device: String::new(),
            compiler: String::new(),
            solutions: Vec::new(),
            entries: Vec::new(),
        }
    }
}

impl LogicSolution {
    /// A solution with every parameter spelled out.
    pub fn new(solution: &Solution, costs: Option<RegimeCosts>) -> Self {
        Self {
            name: solution.name.clone(),
            family: solution.family,
            parameters: solution.parameters,
            costs,
        }
    }
}
