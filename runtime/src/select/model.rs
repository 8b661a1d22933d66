//! The cost model: a kernel's time from the work that its schedule gives the busiest unit.

use serde::{Deserialize, Serialize};

use super::Fit;
use crate::{Limits, Matrix, Problem, Solution};

/// One solution's costs in microseconds, each per unit of the like-named [`Work`].
/// A sweep fits them to its timings; without one they come from [`Costs::modelled`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Costs(pub [f32; Work::TERMS]);

/// What a launch asks of the device, in the order of [`Work::NAMES`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Work(pub [f32; Self::TERMS]);

impl Work {
    /// The number of terms.
    pub const TERMS: usize = 12;
    /// What each term counts.
    pub const NAMES: [&'static str; Self::TERMS] = [
        "launch",
        "iterations of the busiest worker",
        "tiles of the busiest worker",
        "iterations of the busiest unit",
        "tiles of the busiest unit",
        "iterations of the average unit",
        "megabytes of A, B and D",
        "tiles of the busiest unit when D is misaligned",
        "repack",
        "megabytes repacked",
        "reduction",
        "megabytes of partial sums",
    ];

    /// Counts the work.
    pub fn new(solution: &Solution, problem: &Problem, fit: &Fit, limits: &Limits) -> Self {
        let schedule = &fit.schedule;
        let (iterations, share) = (schedule.iterations as f32, schedule.share_iterations as f32);
        let busiest = |lanes: u32| {
            let (whole, shares) = (
                schedule.whole_tiles.div_ceil(lanes) as f32,
                schedule.shares.div_ceil(lanes) as f32,
            );
            (whole * iterations + shares * share, whole + shares)
        };
        let (worker_iterations, worker_tiles) = busiest(schedule.workers);
        let (unit_iterations, unit_tiles) =
            busiest((schedule.workers / solution.resident_blocks).max(1));
        let blocks = (schedule.whole_tiles + schedule.shared_tiles) as f32
            * solution.footprint.cluster_blocks as f32;
        let repacked = fit.repacks.iter().flatten().map(|repack| repack.bytes()).sum::<u64>();
        let misaligned = problem.column_alignment(Matrix::D) < 16;
        Self([
            1.0,
            worker_iterations,
            worker_tiles,
            unit_iterations,
            unit_tiles,
            blocks * iterations / limits.compute_units as f32,
            problem.traffic_bytes() as f32 * 1e-6,
            if misaligned { unit_tiles } else { 0.0 },
            f32::from(repacked > 0),
            repacked as f32 * 1e-6,
            f32::from(schedule.shares > 0),
            fit.partial_bytes as f32 * 1e-6,
        ])
    }
}

impl Costs {
    /// The predicted time. Latency, arithmetic and memory overlap, so the slowest dominates.
    pub fn predict_us(&self, work: &Work) -> f32 {
        let term: [f32; Work::TERMS] = std::array::from_fn(|i| self.0[i] * work.0[i]);
        let overlapping = [term[1] + term[2], term[3] + term[4] + term[5], term[6]];
        let slowest = overlapping.iter().map(|time| time.powi(4)).sum::<f32>().sqrt().sqrt();
        term[0] + slowest + term[7..].iter().sum::<f32>()
    }
}
