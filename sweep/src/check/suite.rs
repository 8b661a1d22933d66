//! Runs many cases on all cores, and counts what ran.

use std::{
    collections::{BTreeMap, HashSet},
    fmt,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use macrotile_runtime::{
    Context, Cut, Error, Family, Fusion, Kernel, Problem, Result, Selector, Solution, route,
};
use parking_lot::Mutex;

use crate::check::{
    case::{Case, Data},
    fault::Fault,
    fusions::own_fusion,
    rig::{Allocation, Rig},
};

/// Cases that need more memory than this, on the host or the device, take turns.
const LARGE_BYTES: f64 = 1e9;
/// The entries, and the least k, that [`Task::shorten`] keeps.
const SHORT: u64 = 256;
/// More arithmetic than this takes the emulator seconds for each kernel.
const SLOW_FLOPS: f64 = 1e9;

/// A case, and the solutions to run on it.
#[derive(Clone)]
pub struct Task {
    /// The case.
    pub case: Case,
    /// The solutions, each of which accepts it.
    pub solutions: Vec<Arc<Solution>>,
    /// Whether each solution gets a kernel with this epilogue compiled in, as it would for a
    /// caller. Otherwise only those do whose [own fusion](own_fusion) it is, and the rest run it
    /// on their usual kernel.
    pub always_fuses: bool,
}

impl Task {
    /// A case for those of `solutions` that accept it.
    pub fn new(selector: &Selector, case: Case, solutions: &[Arc<Solution>]) -> Self {
        let accepts = |solution: &&Arc<Solution>| {
            solution.fit(&case.problem, selector.limits(), u64::MAX).is_ok()
        };
        Self {
            solutions: solutions.iter().filter(accepts).cloned().collect(),
            case,
            always_fuses: false,
        }
    }

    fn fuses(&self, solution: &Solution) -> bool {
        self.always_fuses || own_fusion(solution) == Some(Fusion::of(&self.case.problem))
    }

    /// A case for every kernel that accepts it.
    pub fn everywhere(selector: &Selector, case: Case) -> Self {
        let solutions = solutions_of(selector, [case.problem.family()]);
        Self::new(selector, case, &solutions)
    }

    /// Makes a long batch, or a large product's long sums, affordable on the emulator: every
    /// solution but the selector's pick moves to a new task with fewer entries or a shorter k.
    pub fn shorten(&mut self, selector: &Selector) -> Option<Self> {
        let (problem, mut case) = (self.case.problem, self.case.clone());
        if problem.batch > 4 * SHORT && problem.groups().is_none() {
            case.problem.batch = SHORT;
        }
        if problem.k > 4 * SHORT && problem.flops() > SLOW_FLOPS && problem.cut() != Some(Cut::K) {
            // The same tail is left over, for any depth that is a power of two up to this.
            case.problem.k = SHORT + problem.k % SHORT;
        }
        if case.problem == problem {
            return None;
        }
        let pick = &selector.select(&problem, u64::MAX).ok()?.0.candidate.solution;
        let others: Vec<_> = self.solutions.extract_if(.., |solution| solution != pick).collect();
        (!others.is_empty())
            .then(|| Self { always_fuses: self.always_fuses, ..Self::new(selector, case, &others) })
    }
}

/// The candidates for some families, less those that the device could run on no problem.
pub fn solutions_of(
    selector: &Selector,
    families: impl IntoIterator<Item = Family>,
) -> Vec<Arc<Solution>> {
    use macrotile_runtime::Mismatch::{Lds, Threads, Tma};
    let runs = |solution: &Arc<Solution>| {
        let problem = Problem::of_family(solution.family, [1; 3]);
        let fit = solution.fit(&problem, selector.limits(), u64::MAX);
        !matches!(fit, Err(Lds { .. } | Threads { .. } | Tma))
    };
    let candidates = families.into_iter().flat_map(|family| selector.candidates(family));
    candidates.map(|candidate| candidate.solution.clone()).filter(runs).collect()
}

/// Every kernel that the tasks launch, once each, to compile ahead.
pub fn kernels_needed(selector: &Selector, tasks: &[Task]) -> Vec<Kernel> {
    let launches = tasks.iter().filter(|task| !task.case.problem.is_empty()).flat_map(|task| {
        task.solutions.iter().flat_map(|solution| {
            let fit = solution.fit(&task.case.problem, selector.limits(), u64::MAX);
            let kernels = fit.into_iter().flat_map(|fit| route(solution, &task.case.problem, &fit));
            kernels.map(|kernel| if task.fuses(solution) { kernel } else { kernel.unfused() })
        })
    });
    let mut names = HashSet::new();
    launches.filter(|kernel| names.insert(kernel.name())).collect()
}

/// A solution that failed a case.
#[derive(Debug)]
pub struct Failure {
    /// The solution's name.
    pub solution: String,
    /// The case, in words.
    pub case: String,
    /// What went wrong.
    pub fault: Fault,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}: {}", self.solution, self.case, self.fault)
    }
}

/// What a suite did.
#[derive(Debug, Default)]
pub struct Summary {
    /// The cases that at least one solution ran.
    pub cases: u64,
    /// For each solution by name, the cases that it ran, passed or not.
    pub checks: BTreeMap<String, u64>,
    /// The checks that failed.
    pub failures: Vec<Failure>,
    /// Why the suite stopped early: a GPU that has faulted runs nothing more.
    pub stopped: Option<Error>,
}

/// Runs every task on `threads` threads, and calls `done` with each one's failures. A failure
/// stops nothing unless it leaves the device unusable.
pub fn run_suite(
    context: &Context,
    tasks: &[Task],
    allocation: Allocation,
    threads: usize,
    done: &(dyn Fn(&[Failure]) + Sync),
) -> Result<Summary> {
    tasks.iter().try_for_each(|task| Rig::host_bytes(&task.case).map(drop))?;
    let (next, large, summary) =
        (AtomicUsize::new(0), Mutex::new(()), Mutex::new(Summary::default()));
    let work = || {
        let mut rig = Rig::new(context.device(), allocation)?;
        while let Some(task) = tasks.get(next.fetch_add(1, Ordering::Relaxed)) {
            let problem = &task.case.problem;
            let spans = problem.matrices().map(|matrix| problem.region(matrix, 0).span_bytes());
            let bytes = Rig::host_bytes(&task.case)?.max(spans.sum::<u64>() as f64);
            let _turn = (bytes > LARGE_BYTES).then(|| large.lock());
            let failures = run_task(context, &mut rig, task);
            done(&failures);
            summary.lock().add(task, failures);
            rig.stream().synchronize()?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        for _ in 0..threads.clamp(1, tasks.len().max(1)) {
            scope.spawn(|| {
                if let Err(error) = work() {
                    next.store(tasks.len(), Ordering::Relaxed);
                    summary.lock().stopped.get_or_insert(error);
                }
            });
        }
    });
    Ok(summary.into_inner())
}

fn run_task(context: &Context, rig: &mut Rig, task: &Task) -> Vec<Failure> {
    let failure = |solution: &str, fault| Failure {
        solution: solution.into(),
        case: task.case.to_string(),
        fault,
    };
    if task.solutions.is_empty() {
        return Vec::new();
    }
    let mut trial = match rig.load(&task.case) {
        Ok(trial) => trial,
        Err(error) => return vec![failure("loading the operands", error.into())],
    };
    // Only real values show the order of the sums.
    let compares_bits = matches!(task.case.data, Data::Reals) && task.solutions.len() > 1;
    let mut first_invariant = None;
    let check = |solution: &Arc<Solution>| {
        let plan = match task.fuses(solution) {
            true => context.plan_with(solution, &task.case.problem),
            false => context.plan_unfused(solution, &task.case.problem),
        };
        if let Err(fault) = plan.map_err(Fault::from).and_then(|plan| trial.check_plan(&plan)) {
            return Some(failure(&solution.name, fault));
        }
        if !compares_bits || !context.selector().is_invariant_choice(solution, &task.case.problem) {
            return None;
        }
        let bits = trial.result_bytes();
        let (name, expected) =
            first_invariant.get_or_insert_with(|| (solution.name.clone(), bits.clone()));
        (bits != *expected).then(|| failure(&solution.name, Fault::Disagrees(name.clone())))
    };
    task.solutions.iter().filter_map(check).collect()
}

impl Summary {
    fn add(&mut self, task: &Task, failures: Vec<Failure>) {
        self.cases += u64::from(!task.solutions.is_empty());
        for solution in &task.solutions {
            *self.checks.entry(solution.name.clone()).or_default() += 1;
        }
        self.failures.extend(failures);
    }

    /// Whether every task ran and passed.
    pub fn passed(&self) -> bool {
        self.failures.is_empty() && self.stopped.is_none()
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (checks, failed) = (self.checks.values().sum::<u64>(), self.failures.len());
        let (cases, kernels) = (self.cases, self.checks.len());
        write!(f, "{checks} checks of {kernels} kernels on {cases} cases: {failed} failed")
    }
}
