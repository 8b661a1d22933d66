//! Reads and writes Macrotile's files: solutions, logic and problem lists.
//!
//! A file's kind is told from its contents, never from its name.

pub mod limits;
mod logic;
mod parameters;
mod problems;
mod solutions;
mod source;
mod workload;
mod yaml;

use std::path::Path;

pub use logic::write_logic;
use macrotile_runtime::{Arch, Logic, Recipe, Result};
pub use problems::{spreadsheet_text, write_problems};
pub use source::Source;
pub use workload::Workload;

/// What a solutions file holds for one architecture.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Solutions {
    /// The candidates. Each makes a kernel for every one of its families.
    pub recipes: Vec<Recipe>,
    /// The problems that the file lists, if its kind has any.
    pub problems: Vec<Workload>,
    /// What the file asks for and cannot be had.
    pub rejected: Vec<Rejected>,
    /// The names of parameters that have no effect here, each once.
    pub ignored: Vec<String>,
}

/// Something in a file that was left out.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize)]
pub struct Rejected {
    /// What it is.
    pub name: String,
    /// Its tile, if it is a candidate that has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub macro_tile: Option<[u32; 3]>,
    /// Where it is.
    pub line: u64,
    /// The rule, the value and the limit.
    pub reason: String,
}

/// Reads the candidates in a file.
pub fn read_solutions(path: impl AsRef<Path>, arch: Arch) -> Result<Solutions> {
    Source::read(path.as_ref())?.solutions(arch)
}

/// Reads the table in a file.
pub fn read_logic(path: impl AsRef<Path>, arch: Arch) -> Result<Logic> {
    Source::read(path.as_ref())?.logic(arch)
}

/// Reads the problems in a file.
pub fn read_problems(path: impl AsRef<Path>) -> Result<Vec<Workload>> {
    Source::read(path.as_ref())?.problems()
}

impl Source<'_> {
    /// As [`read_solutions`].
    pub fn solutions(&self, arch: Arch) -> Result<Solutions> {
        self.parse(|text| solutions::read(&yaml::parse(text)?, arch))
    }

    /// The recipes of a solutions file, without the cost of checking that they make kernels.
    pub fn unchecked_recipes(&self) -> Result<Vec<Recipe>> {
        self.parse(|text| solutions::read_unchecked(&yaml::parse(text)?))
    }

    /// As [`read_logic`].
    pub fn logic(&self, _arch: Arch) -> Result<Logic> {
        self.parse(|text| logic::read(&yaml::parse(text)?))
    }

    /// The columns with which to write this file's problems out again.
    pub fn columns(&self) -> Vec<&'static str> {
        self.parse(|text| Ok(problems::columns(text))).unwrap_or_default()
    }

    /// As [`read_problems`].
    pub fn problems(&self) -> Result<Vec<Workload>> {
        self.parse(|text| Ok(problems::read(text)?.problems))
    }
}
