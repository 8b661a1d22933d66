//! Runs a sweep: hands a worker process its job, saves what that reports, and decides who is to
//! blame when it dies.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use macrotile_formats::Workload;
use macrotile_generator::Compiler;
use macrotile_runtime::{DeviceInfo, Error, Problem, Result};

use super::{
    journal::{Cause, Failure, Journal, Pending, Record, Setting, Shard, Timings, now_ms},
    messages::{Ending, Event, HEARTBEAT, Job, Stage},
    plan::{Planner, share},
    process::{Death, WorkerProcess},
    results::Results,
};

/// A problem is left to a later sweep after this many setbacks, and a sweep stops after this many
/// workers in a row that did not reach a problem.
const ATTEMPTS: u32 = 3;
/// A worker that says nothing for this long, or for the timeout if that is longer, is replaced.
const LEAST_SILENCE: Duration = Duration::from_secs(10);

/// One shard of a sweep on one device.
pub struct Sweep<'a> {
    /// The device, which only the worker opens.
    pub device: &'a DeviceInfo,
    /// Chooses the candidates.
    pub planner: Planner<'a>,
    /// The problems of all shards.
    pub workloads: &'a [Workload],
    /// The part of them to time.
    pub shard: Shard,
    /// Where results are kept.
    pub directory: &'a Path,
    /// No problem is begun after this long.
    pub budget: Option<Duration>,
    /// A kernel that runs for this many seconds has hung.
    pub timeout_s: u32,
}

/// A step for a progress bar.
#[derive(Clone, Copy, Debug)]
pub enum Progress {
    /// This many problems will be timed.
    Timing(u64),
    /// One is over.
    Timed,
    /// This many kernels will be compiled.
    Compiling(u64),
    /// One was.
    Compiled,
}

/// What a sweep could not do.
#[derive(Debug, Default)]
pub struct Outcome {
    /// Each kernel that was not raced, with the reason.
    pub left_out: BTreeMap<String, String>,
    /// Each problem with work left that a later sweep may manage, with the reason.
    pub unfinished: Vec<(Problem, String)>,
    /// How many problems the budget left no time for.
    pub over_budget: usize,
}

impl Sweep<'_> {
    /// Times what the directory lacks. `worker` makes a process that calls [`work`](super::work).
    pub fn run(&self, worker: &mut Command, progress: &mut dyn FnMut(Progress)) -> Result<Outcome> {
        let (started, earlier) = (Instant::now(), Results::of_device(self.directory, self.device)?);
        let compiler = Compiler::find(self.device.target)?;
        let workloads = share(self.workloads, self.shard);
        let mut state = State::new(self, &workloads, earlier)?;
        state.journal.append(&Record::Setting(Setting::new(self.device, compiler.identity())))?;
        let (mut outcome, mut false_starts) = (Outcome::default(), 0);
        loop {
            let budget = self.budget.map(|budget| budget.saturating_sub(started.elapsed()));
            let open = workloads.iter().filter(|workload| state.is_open(&workload.problem));
            let may_run = |kernel: &str, problem: &Problem| state.may_run(kernel, problem);
            let job = self.planner.job(open, &state.timings, &may_run, budget)?;
            let problems = job.tasks.iter().map(|task| task.problem);
            if job.tasks.is_empty() || budget == Some(Duration::ZERO) {
                outcome.over_budget = job.tasks.len();
                break;
            }
            state.journal.append(&Pending::record(problems))?;
            progress(Progress::Timing(job.tasks.len() as u64));
            match state.supervise(worker, &job, progress)? {
                Some(reason) if false_starts + 1 == ATTEMPTS => {
                    return Err(Error::Device(format!("no worker reached a problem: {reason}")));
                }
                Some(_) => false_starts += 1,
                None => false_starts = 0,
            }
        }
        for Workload { problem, .. } in &workloads {
            if let Some((ATTEMPTS.., reason)) = state.setbacks.remove(problem) {
                outcome.unfinished.push((*problem, reason));
            }
        }
        let unfinished = outcome.unfinished.iter().map(|(problem, _)| *problem);
        state.journal.append(&Pending::record(unfinished))?;
        Ok(Outcome { left_out: state.left_out, ..outcome })
    }
}

/// What a sweep has learned since it began.
struct State<'a> {
    journal: Journal,
    timeout_s: u32,
    workloads: HashMap<Problem, &'a Workload>,
    /// The solutions that this run has written to the journal.
    named: HashSet<String>,
    left_out: BTreeMap<String, String>,
    /// Kernels that one worker died of. One is blamed only if a fresh worker dies of it too.
    suspects: HashSet<String>,
    /// Kernels that failed earlier, perhaps through no fault of theirs. Each races again only
    /// after it has run the problem that it failed on.
    on_trial: HashMap<String, Problem>,
    /// Every race, the latest last.
    timings: Vec<Timings>,
    /// Each problem's count of failed attempts, and the last reason.
    setbacks: HashMap<Problem, (u32, String)>,
}

impl<'a> State<'a> {
    fn new(sweep: &Sweep, workloads: &'a [Workload], earlier: Results) -> Result<Self> {
        let would_recur = |failure: &Failure| match failure.cause {
            Cause::Wrong | Cause::Crashed => true,
            Cause::Hung { timeout_s } => timeout_s >= sweep.timeout_s,
            Cause::Unknown => false,
        };
        let (certain, doubtful): (Vec<_>, _) = earlier.failures.into_iter().partition(would_recur);
        let trial = |failure: Failure| Some((failure.kernel, failure.problem?));
        Ok(Self {
            journal: Journal::open(sweep.directory, sweep.shard)?,
            timeout_s: sweep.timeout_s,
            workloads: workloads.iter().map(|workload| (workload.problem, workload)).collect(),
            named: HashSet::new(),
            left_out: certain.into_iter().map(|failure| (failure.kernel, failure.reason)).collect(),
            suspects: HashSet::new(),
            on_trial: doubtful.into_iter().filter_map(trial).collect(),
            timings: earlier.timings,
            setbacks: HashMap::new(),
        })
    }

    fn is_open(&self, problem: &Problem) -> bool {
        self.setbacks.get(problem).is_none_or(|(count, _)| *count < ATTEMPTS)
    }

    fn may_run(&self, kernel: &str, problem: &Problem) -> bool {
        !self.left_out.contains_key(kernel)
            && self.on_trial.get(kernel).is_none_or(|trial| trial == problem)
    }

    /// Runs one worker to its end. Returns the reason if it died outside any task.
    fn supervise(
        &mut self,
        command: &mut Command,
        job: &Job,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Option<String>> {
        let mut worker = WorkerProcess::start(command, job)?;
        let mut stage = None;
        let Some(Death { reason, cause }) = self.watch(&mut worker, job, &mut stage, progress)?
        else {
            return Ok(None);
        };
        tracing::info!("starting another worker: {reason}");
        match (stage, cause) {
            (None | Some(Stage::Compiling(_)), _) => return Ok(Some(reason)),
            (Some(Stage::Checking(task, kernel)), Some(cause)) => {
                if !self.suspects.insert(kernel.clone()) {
                    let problem = Some(job.tasks[task].problem);
                    self.blame(Failure { kernel, reason, cause, problem })?;
                }
            }
            (
                Some(
                    Stage::Loading(task)
                    | Stage::Preparing(task)
                    | Stage::Checking(task, _)
                    | Stage::Racing(task, _),
                ),
                _,
            ) => self.set_back(job.tasks[task].problem, reason),
        }
        Ok(None)
    }

    /// Saves what a worker reports, and keeps `stage` up to date, until it finishes or dies.
    fn watch(
        &mut self,
        worker: &mut WorkerProcess,
        job: &Job,
        stage: &mut Option<Stage>,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Option<Death>> {
        let timeout = Duration::from_secs(self.timeout_s.into());
        let mut in_stage = Duration::ZERO;
        loop {
            let event = match worker.next_event(timeout.max(LEAST_SILENCE)) {
                Ok(event) => event,
                Err(death) => return Ok(Some(death)),
            };
            match event {
                Event::Alive => {
                    let limit = match stage {
                        Some(Stage::Preparing(_) | Stage::Checking(..)) => timeout,
                        Some(Stage::Racing(_, expected)) => timeout + 2 * *expected,
                        _ => Duration::MAX,
                    };
                    // The first heartbeat of a stage may come at once.
                    if in_stage > limit {
                        let reason = format!("it ran for over {} s", limit.as_secs());
                        let cause = Some(Cause::Hung { timeout_s: self.timeout_s });
                        return Ok(Some(Death { reason, cause }));
                    }
                    in_stage += HEARTBEAT;
                }
                Event::Begin(next) => {
                    if let Stage::Compiling(kernels) = next {
                        progress(Progress::Compiling(kernels));
                    }
                    (*stage, in_stage) = (Some(next), Duration::ZERO);
                }
                Event::Compiled => progress(Progress::Compiled),
                Event::Usage(kernels) if kernels.is_empty() => {}
                Event::Usage(kernels) => self.journal.append(&Record::Usage(kernels))?,
                // Asking again costs a later sweep little, so this is not saved.
                Event::Rejected { kernel, reason } => drop(self.left_out.insert(kernel, reason)),
                Event::Wrong => {
                    if let Some(Stage::Checking(task, kernel)) = stage.clone() {
                        let problem = job.tasks[task].problem;
                        let (reason, cause) = (format!("it is wrong for {problem}"), Cause::Wrong);
                        self.blame(Failure { kernel, reason, cause, problem: Some(problem) })?;
                    }
                }
                Event::Ended(task, ending) => {
                    *stage = None;
                    self.end(job, task, ending)?;
                    progress(Progress::Timed);
                }
                Event::Stopped(reason) => {
                    return Ok(Some(Death { reason, cause: Some(Cause::Unknown) }));
                }
                Event::Finished => return Ok(None),
            }
        }
    }

    fn end(
        &mut self,
        job: &Job,
        task: usize,
        Ending { us, kernels, setback }: Ending,
    ) -> Result<()> {
        let (problem, pick) = (job.tasks[task].problem, job.tasks[task].entrants[0].clone());
        if let Some(reason) = setback {
            self.set_back(problem, reason);
        }
        // Without a setback, an entrant was left out, and the next job does without it.
        if us.is_empty() {
            return Ok(());
        }
        for name in us.keys().filter(|&name| self.named.insert(name.clone())) {
            self.journal.append(&Record::Solution(job.solutions[name].clone().into()))?;
        }
        kernels.iter().for_each(|kernel| _ = self.on_trial.remove(kernel));
        let Workload { group, count, group_sizes, .. } = self.workloads[&problem].clone();
        let timings =
            Timings { group, count, problem, group_sizes, ended_ms: Some(now_ms()), pick, us };
        self.timings.push(timings.clone());
        self.journal.append(&Record::Timed(timings))
    }

    fn blame(&mut self, failure: Failure) -> Result<()> {
        self.left_out.insert(failure.kernel.clone(), failure.reason.clone());
        self.journal.append(&Record::Failed(failure))
    }

    fn set_back(&mut self, problem: Problem, reason: String) {
        let setbacks = self.setbacks.entry(problem).or_default();
        *setbacks = (setbacks.0 + 1, reason);
    }
}
