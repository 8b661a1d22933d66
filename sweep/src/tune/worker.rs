//! The part of a sweep that touches the device. It runs in a process of its own, because a
//! kernel that crashes or hangs takes its context with it, and it says what it is about to try.

use std::{
    cmp::Reverse,
    collections::HashSet,
    str::FromStr,
    sync::Arc,
    time::{Duration, Instant},
};

use macrotile_formats::Workload;
use macrotile_generator::Jit;
use macrotile_runtime::{
    Choice, Context, Error, Kernel, LogicSolution, Problem, Result, Solution, digest,
};
use serde::{Deserialize, Serialize};

use super::{Record, Results, Timings, race::race};
use crate::measure::{Partials, Recording, Testbed};

/// Each candidate runs for at least this long at a turn.
const TURN_US: f64 = 250.0;

/// One of `count` equal parts of a problem list, written `i/n` and counted from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    /// Which part.
    pub index: usize,
    /// How many there are.
    pub count: usize,
}

impl FromStr for Shard {
    type Err = Error;

    /// `n/n` is `0/n`, so that job arrays may count from 0 or from 1.
    fn from_str(text: &str) -> Result<Self> {
        let parts = text
            .split_once('/')
            .and_then(|(index, count)| Some((index.parse::<usize>().ok()?, count.parse().ok()?)));
        let shard = parts
            .filter(|&(index, count)| index <= count && count > 0)
            .map(|(index, count)| Self { index: index % count, count });
        shard.ok_or_else(|| {
            Error::argument("shard", format!("{text:?} is not i/n with i at most n"))
        })
    }
}

/// How much to sweep.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The part of the list.
    pub shard: Shard,
    /// Candidates predicted to be slower than the best by more than this factor are not timed.
    pub within: f32,
    /// The most candidates timed on one problem.
    pub keep: usize,
    /// No problem is begun after this long.
    pub budget: Option<Duration>,
}

/// What a worker tells whoever watches it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    /// This many kernels will be compiled.
    Compiling(u64),
    /// One was.
    Compiled,
    /// This many problems will be timed.
    Timing(u64),
    /// The record that applies if the worker now dies or falls silent, less its reason.
    Trying(Record),
    /// A record to save.
    Save(Record),
}

/// A problem and the candidates that survived pruning.
struct Task<'a> {
    workload: &'a Workload,
    problem: Problem,
    field: String,
    pick: String,
    choices: Vec<Choice<'a>>,
}

/// Times what `earlier` lacks, the problems that cost their callers most first.
pub fn work(
    context: &Context,
    jit: &Jit,
    workloads: &[Workload],
    earlier: &Results,
    options: Options,
    tell: &(dyn Fn(Event) + Sync),
) -> Result<()> {
    let (started, info) = (Instant::now(), context.device().info());
    let compiler = jit.compiler(info.target)?.identity().into();
    tell(Event::Save(Record::setting(
        info.target.arch,
        info.limits.compute_units,
        info.name.clone(),
        compiler,
    )));
    let tasks = plan_tasks(context, workloads, earlier, options)?;
    let mut worker = Worker {
        context,
        testbed: Testbed::new(context, jit)?,
        tell,
        named: HashSet::new(),
        failed: earlier.failed.keys().cloned().collect(),
    };
    tell(Event::Timing(tasks.len() as u64));
    // With a budget, compiling goes a few problems ahead, so that it cannot use all the time.
    let mut compiled = HashSet::new();
    for batch in tasks.chunks(if options.budget.is_some() { 4 } else { usize::MAX }) {
        let in_time = || options.budget.is_none_or(|budget| started.elapsed() < budget);
        let kernels = batch.iter().flat_map(|task| {
            let own = task
                .choices
                .iter()
                .flat_map(|choice| Kernel::needed(&choice.candidate.solution, &choice.fit));
            own.chain(Testbed::reference_kernel(context.selector(), &task.problem))
        });
        let kernels: Vec<_> =
            kernels.filter(|kernel| in_time() && compiled.insert(kernel.name())).collect();
        tell(Event::Compiling(kernels.len() as u64));
        jit.compile_all(&kernels, info.target, &|| tell(Event::Compiled));
        // A batch that was worth compiling gets at least one problem timed.
        for (_, task) in batch
            .iter()
            .enumerate()
            .take_while(|&(index, _)| in_time() || (index == 0 && !kernels.is_empty()))
        {
            match worker.time(task) {
                Err(error @ Error::OutOfMemory(_)) => tell(Event::Save(Record::Skipped {
                    problem: task.problem,
                    reason: error.to_string(),
                })),
                outcome => outcome?,
            }
        }
    }
    Ok(())
}

fn plan_tasks<'a>(
    context: &'a Context,
    workloads: &'a [Workload],
    earlier: &Results,
    options: Options,
) -> Result<Vec<Task<'a>>> {
    let (selector, done, mut seen) = (context.selector(), earlier.done(), HashSet::new());
    let distinct = workloads.iter().filter(|workload| {
        !workload.problem.is_empty() && seen.insert(Testbed::timed_problem(workload))
    });
    let mut tasks = Vec::new();
    for workload in distinct.skip(options.shard.index).step_by(options.shard.count) {
        let problem = Testbed::timed_problem(workload);
        let candidates = selector.candidates(problem.family());
        let names: String = candidates.iter().map(|candidate| &*candidate.solution.name).collect();
        let field = digest(names.as_bytes())[..8].to_owned();
        if done.contains(&(problem, &*field))
            || earlier.skipped.iter().any(|skipped| skipped.0 == problem)
        {
            continue;
        }
        let (pick, _) = selector.select(&problem, u64::MAX)?;
        let usable = |solution: &Solution| {
            !solution.is_edge_kernel() && !earlier.failed.contains_key(&solution.kernel_name)
        };
        let others = candidates
            .iter()
            .filter(|other| usable(&other.solution) && !std::ptr::eq(*other, pick.candidate));
        let mut choices: Vec<_> =
            others.filter_map(|other| selector.assess(other, &problem, u64::MAX).ok()).collect();
        choices.sort_by(|x, y| x.predicted_us.total_cmp(&y.predicted_us));
        let fastest = choices.first().map_or(0.0, |choice| choice.predicted_us);
        choices.retain(|choice| choice.predicted_us <= options.within * fastest);
        choices.insert(0, pick);
        choices.truncate(options.keep.max(1));
        tasks.push(Task {
            workload,
            problem,
            field,
            pick: pick.candidate.solution.name.clone(),
            choices,
        });
    }
    // Grouping by type spares refilling the data, unless a budget makes the order matter.
    let weight =
        |task: &Task| (task.workload.count as f64 * f64::from(task.choices[0].predicted_us)) as u64;
    tasks.sort_by_key(|task| {
        (options.budget.is_none().then_some(task.problem.input), Reverse(weight(task)))
    });
    Ok(tasks)
}

struct Worker<'a> {
    context: &'a Context,
    testbed: Testbed<'a>,
    tell: &'a (dyn Fn(Event) + Sync),
    named: HashSet<String>,
    failed: HashSet<String>,
}

impl Worker<'_> {
    fn time(&mut self, task: &Task) -> Result<()> {
        let whole_problem =
            || Event::Trying(Record::Skipped { problem: task.problem, reason: String::new() });
        (self.tell)(whole_problem());
        let workspace = task.choices.iter().map(|choice| choice.fit.workspace_bytes()).max();
        self.testbed.prepare(task.workload, workspace.unwrap_or(0))?;

        // Solutions that come down to the same launch share one recording.
        let mut entrants: Vec<(Vec<&Choice>, Recording)> = Vec::new();
        for choice in &task.choices {
            let launch = |choice: &Choice| {
                let solution = &choice.candidate.solution;
                (
                    solution.kernel_name.clone(),
                    solution.tile_order,
                    solution.parameters.prefetch,
                    choice.fit,
                )
            };
            match entrants.iter_mut().find(|(same, _)| launch(same[0]) == launch(choice)) {
                Some((same, _)) => same.push(choice),
                None => entrants.extend(
                    self.enter(&choice.candidate.solution, &task.problem)?
                        .map(|recording| (vec![choice], recording)),
                ),
            }
        }
        (self.tell)(whole_problem());
        let times = race(
            &mut self.testbed,
            &entrants.iter().map(|entrant| &entrant.1).collect::<Vec<_>>(),
            !self.context.device().info().target.emulated,
        )?;

        let (group, count) = (task.workload.group.clone(), task.workload.count);
        let mut timings = Timings {
            group,
            count,
            problem: task.problem,
            field: task.field.clone(),
            pick: task.pick.clone(),
            us: Default::default(),
        };
        for ((same, _), us) in entrants.iter().zip(times) {
            for solution in same.iter().map(|choice| &choice.candidate.solution) {
                if self.named.insert(solution.name.clone()) {
                    (self.tell)(Event::Save(Record::Solution(
                        LogicSolution::new(solution, None).into(),
                    )));
                }
                timings.us.insert(solution.name.clone(), ((us * 100.0).round() / 100.0) as f32);
            }
        }
        (self.tell)(Event::Save(Record::Timed(timings)));
        Ok(())
    }

    /// Checks a candidate, and records it for the race if it is right.
    fn enter(&mut self, solution: &Arc<Solution>, problem: &Problem) -> Result<Option<Recording>> {
        if self.failed.contains(&solution.kernel_name) {
            return Ok(None);
        }
        let failure =
            |reason: String| Record::Failed { kernel: solution.kernel_name.clone(), reason };
        (self.tell)(Event::Trying(failure(String::new())));
        let attempt = self.context.plan_with(solution, problem).and_then(|plan| {
            let launch = Testbed::launcher(&plan);
            let rough_us = self
                .testbed
                .check(&launch, Partials::Wide)?
                .ok_or_else(|| Error::Refused(format!("it is wrong for {problem}")))?;
            self.testbed.record(&launch, rough_us, TURN_US)
        });
        let reason = match attempt {
            Ok(recording) => return Ok(Some(recording)),
            Err(Error::Refused(reason)) => reason,
            Err(error @ (Error::Compile { .. } | Error::NoKernel(_))) => error.to_string(),
            Err(error) => return Err(error),
        };
        self.failed.insert(solution.kernel_name.clone());
        (self.tell)(Event::Save(failure(reason)));
        Ok(None)
    }
}
