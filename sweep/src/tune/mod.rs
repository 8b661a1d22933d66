//! The sweep: prunes candidates by the cost model, verifies and times the rest, and turns the
//! timings into logic.

mod calibrate;
mod journal;
mod race;
mod table;
mod worker;

pub use journal::{Journal, Record, Results, Timings};
pub use table::{Quality, logic, quality, winners};
pub use worker::{Event, Options, Shard, work};
