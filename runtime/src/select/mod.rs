//! Picks the solution for a problem, from candidates, tuned tables and a cost model.

pub(crate) mod catalog;
pub(crate) mod conditions;
pub(crate) mod floor;
mod invariant;
pub(crate) mod logic;
pub(crate) mod model;
mod modelled;
pub(crate) mod named;
mod nearby;
pub(crate) mod regime;
pub(crate) mod selector;
mod size_index;
pub(crate) mod table;

pub use catalog::{Catalog, Recipe};
pub use conditions::{Conditions, EpilogueKey};
pub use logic::{Logic, LogicEntry, LogicSolution};
pub use model::{Costs, Work};
pub use named::NamedCosts;
pub use regime::{Regime, RegimeCosts};
pub use selector::{Choice, Reason, Selector};
pub use table::Candidate;
