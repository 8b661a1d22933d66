//! What a sweep and its worker process say to each other: one JSON value a line.

use std::{collections::BTreeMap, time::Duration};

use macrotile_formats::Workload;
use macrotile_runtime::{Complex64, LogicSolution, Problem};
use serde::{Deserialize, Serialize};

use super::journal::KernelUsage;

/// How often a worker says that it is running.
pub(super) const HEARTBEAT: Duration = Duration::from_millis(250);

/// Everything that a worker needs. It reads no file of the user's, which might be a pipe.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Job {
    /// The candidates that the tasks name.
    pub solutions: BTreeMap<String, LogicSolution>,
    pub tasks: Vec<Task>,
    /// No task is begun after this long.
    pub budget: Option<Duration>,
}

/// One problem's race.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Task {
    pub problem: Problem,
    /// The bits of alpha's and beta's parts, since JSON has no infinity.
    scalars: [[u64; 2]; 2],
    group_sizes: Vec<u32>,
    /// The candidates, starting with the one that would run without this sweep.
    pub entrants: Vec<String>,
    /// The race is worth running only with one of these.
    pub untimed: Vec<String>,
}

impl Task {
    pub(super) fn new(workload: &Workload, entrants: Vec<String>, untimed: Vec<String>) -> Self {
        let scalars = [workload.alpha, workload.beta].map(|x| [x.re, x.im].map(f64::to_bits));
        Self {
            problem: workload.problem,
            scalars,
            group_sizes: workload.group_sizes.clone(),
            entrants,
            untimed,
        }
    }

    pub(super) fn workload(&self) -> Workload {
        let [alpha, beta] =
            self.scalars.map(|[re, im]| Complex64::new(f64::from_bits(re), f64::from_bits(im)));
        Workload {
            alpha,
            beta,
            group_sizes: self.group_sizes.clone(),
            ..Workload::new(self.problem)
        }
    }
}

/// What a worker is doing. Tasks are given by their place in the job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Stage {
    /// Compiling this many kernels.
    Compiling(u64),
    /// Loading a task's kernels, which may compile them.
    Loading(usize),
    /// Making its data and its reference.
    Preparing(usize),
    /// Running one kernel alone.
    Checking(usize, String),
    /// Running all that were right, which should take at most this long.
    Racing(usize, Duration),
}

/// How a task ended.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Ending {
    /// Microseconds by solution; empty without a race.
    pub us: BTreeMap<String, f32>,
    /// The kernels that those times clear of suspicion.
    pub kernels: Vec<String>,
    /// Why any times are missing that another attempt might get.
    pub setback: Option<String>,
}

/// What a worker tells its sweep.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Event {
    /// A [`HEARTBEAT`] has passed. Hangs are measured in these, which a suspended process omits.
    Alive,
    /// A stage begins.
    Begin(Stage),
    /// A kernel was compiled.
    Compiled,
    /// What the kernels that were compiled use.
    Usage(BTreeMap<String, KernelUsage>),
    /// The compiler or the device will not take a kernel.
    Rejected { kernel: String, reason: String },
    /// The kernel that was being checked gave a wrong result.
    Wrong,
    /// A task is over.
    Ended(usize, Ending),
    /// The worker cannot go on, and exits.
    Stopped(String),
    /// The worker has ended every task, or spent its budget.
    Finished,
}
