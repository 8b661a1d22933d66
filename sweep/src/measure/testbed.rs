//! One problem set up on a device, to check and time whatever claims to solve it.

use std::{collections::HashMap, sync::Arc};

use macrotile_formats::Workload;
use macrotile_generator::{Jit, render_tool};
use macrotile_runtime::{
    Batching, Buffer, Choice, Context, DType, Error, Event, Footprint, Kernel, Matrix, Operands,
    Plan, Problem, RawStream, Result, Scratch, Selector, Stream, Workspace, argument_struct,
    backend::{Command, Function, Graph},
    route,
};
use rayon::prelude::*;

use super::{
    inputs::{Inputs, factor_bytes, slot_bytes},
    tolerance::{Contender, Tolerance},
};

/// Operands rotate through this many times the cache, so that none is still there on its next use.
const CACHE_MULTIPLE: f64 = 3.0;
const MAX_SETS: u64 = 64;
/// A few tokens read few experts, but each set holds them all.
const MAX_GROUPED_BYTES: u64 = 8 << 30;
const MAX_LAUNCHES: u64 = 256;
/// Elements of the reference that the host computes again.
const SPOT_CHECKS: usize = 16;

argument_struct! {
    /// For `kernels/compare.hip`.
    CompareArgs {
        found: u64,
        expected: u64,
        flag: u64,
        m: u64,
        n: u64,
        batch: u64,
        ld: u64,
        stride: u64,
        blocks: u64,
        absolute: f64,
        relative: f64,
        largest: f64,
    }
}

/// Enqueues one GEMM on the operands, workspace and stream given.
pub(crate) type Launch<'a> = dyn Fn(&Operands, Workspace, RawStream) -> Result<()> + 'a;

/// Launches on rotating operands, captured for replay.
pub(crate) struct Recording {
    graph: Box<dyn Graph>,
    pub(crate) launches: u64,
}

/// Memory that grows to the largest problem seen, so that a sweep does not spend its time allocating.
pub(crate) struct Testbed<'a> {
    context: &'a Context,
    jit: &'a Jit,
    stream: Stream,
    events: Vec<Event>,
    comparers: HashMap<DType, Arc<dyn Function>>,
    inputs: Inputs,
    /// The reference's results, then each set's.
    outputs: Scratch,
    workspace: Scratch,
    flag: Buffer,
    workload: Workload,
    sets: u64,
}

pub(crate) fn median(times: &[f64]) -> f64 {
    let mut sorted = times.to_vec();
    sorted.sort_by(f64::total_cmp);
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}

impl<'a> Testbed<'a> {
    pub(crate) fn new(context: &'a Context, jit: &'a Jit) -> Result<Self> {
        let device = context.device();
        Ok(Self {
            context,
            jit,
            stream: device.stream()?,
            events: Vec::new(),
            comparers: HashMap::new(),
            inputs: Inputs::default(),
            outputs: Scratch::default(),
            workspace: Scratch::default(),
            flag: device.alloc(4)?,
            workload: Workload::new(Problem::new(DType::F32, Default::default(), [0; 3])),
            sets: 1,
        })
    }

    /// The problem as it is timed: pointer arrays become strided batches.
    pub(crate) fn timed_problem(workload: &Workload) -> Problem {
        let problem = workload.problem;
        let batching = if problem.batching == Batching::Pointers {
            Batching::Strided
        } else {
            problem.batching
        };
        Problem { batching, ..problem }
    }

    /// The edge kernel that computes a problem's reference, which needs no workspace.
    fn reference<'s>(selector: &'s Selector, problem: &Problem) -> Option<Choice<'s>> {
        let candidates = selector.candidates(problem.family()).iter();
        let mut edges = candidates.filter(|candidate| candidate.solution.is_edge_kernel());
        edges.find_map(|edge| selector.assess(edge, problem, 0).ok())
    }

    /// The kernels that compute a problem's reference.
    pub(crate) fn reference_kernels(selector: &Selector, problem: &Problem) -> Vec<Kernel> {
        let kernels = |edge: Choice| route(&edge.candidate.solution, problem, &edge.fit);
        Self::reference(selector, problem).map(kernels).unwrap_or_default()
    }

    fn reference_plan(&self, problem: &Problem) -> Result<Plan> {
        let edge = Self::reference(self.context.selector(), problem).ok_or_else(|| {
            Error::NoKernel(format!("no edge kernel gives a reference for {problem}"))
        })?;
        self.context.plan_with(&edge.candidate.solution, problem)
    }

    /// Compiles and loads the kernels that checking a problem needs, so that no later step has to.
    pub(crate) fn load_tools(&mut self, problem: &Problem) -> Result<()> {
        self.reference_plan(problem)?;
        self.comparer(problem.output).map(drop)
    }

    /// Makes a problem's data, and its reference: the edge kernel's result, spot-checked on the host.
    pub(crate) fn prepare(&mut self, workload: &Workload, workspace_bytes: u64) -> Result<()> {
        let problem = Self::timed_problem(workload);
        self.workload = Workload { problem, ..workload.clone() };
        let cache = self.context.device().info().cache_bytes as f64;
        self.sets =
            ((CACHE_MULTIPLE * cache / problem.traffic_bytes()).ceil() as u64).clamp(1, MAX_SETS);
        if problem.groups().is_some() {
            self.sets = self.sets.min(MAX_GROUPED_BYTES / factor_bytes(&problem)).max(1);
        }
        self.inputs.prepare(&self.stream, &self.workload, self.sets)?;
        let output_bytes = (self.sets + 1) * self.result_bytes();
        self.outputs.reserve(self.context.device(), output_bytes as usize)?;
        self.workspace.reserve(self.context.device(), workspace_bytes as usize)?;

        let plan = self.reference_plan(&problem)?;
        Self::launcher(&plan)(&self.reference_operands(), Workspace::NONE, self.stream.raw())?;
        self.spot_check()
    }

    /// How a plan for the prepared problem is launched.
    pub(crate) fn launcher(plan: &Plan) -> impl Fn(&Operands, Workspace, RawStream) -> Result<()> {
        // SAFETY: a testbed passes only its own live buffers, laid out for this problem, on its one stream.
        |operands, workspace, stream| unsafe { plan.launch(operands, workspace, stream) }
    }

    /// Runs `launch` into a poisoned D and `aux`, and compares every element with the reference.
    /// A right result comes with a rough time.
    pub(crate) fn check(&mut self, launch: &Launch, contender: Contender) -> Result<Option<f64>> {
        let (problem, operands) = (self.workload.problem, self.operands(0));
        let comparer = self.comparer(problem.output)?;
        self.reserve_events(2)?;
        self.stream.fill(&mut self.flag, 0)?;
        // SAFETY: the range is the first set's D and `aux`.
        unsafe {
            self.stream.enqueue(Command::Fill {
                address: operands.d,
                bytes: self.result_bytes() as usize,
                value: 0xff,
            })?
        };
        self.stream.record(&self.events[0])?;
        launch(&operands, self.workspace(), self.stream.raw())?;
        self.stream.record(&self.events[1])?;
        let batch = problem.entries(Matrix::D);
        let blocks = (problem.m * problem.n * batch).div_ceil(1024).clamp(1, 1 << 13) as u32;
        for result in problem.matrices().filter(|matrix| matrix.is_result()) {
            let Tolerance { absolute, relative, largest } =
                Tolerance::new(&self.workload, result, contender);
            let args = CompareArgs {
                blocks: blocks.into(),
                found: operands.address(&problem, result),
                expected: self.reference_operands().address(&problem, result),
                flag: self.flag.address(),
                m: problem.m,
                n: problem.n,
                batch,
                ld: problem.layout(result).ld,
                stride: problem.layout(result).stride,
                absolute,
                relative,
                largest,
            };
            // SAFETY: both results and the flag are ours, and have the layout that `args` gives.
            unsafe { comparer.launch(blocks, bytemuck::bytes_of(&args), self.stream.raw())? };
        }
        let mut wrong = [0; 4];
        self.stream.read(&self.flag, 0, &mut wrong)?;
        (wrong == [0; 4]).then(|| self.events[1].us_since(&self.events[0])).transpose()
    }

    /// Captures whole rotations of `launch`, lasting at least `least_us` if each takes `rough_us`.
    pub(crate) fn record(
        &self,
        launch: &Launch,
        rough_us: f64,
        least_us: f64,
    ) -> Result<Recording> {
        let launches = ((least_us / rough_us).ceil() as u64)
            .clamp(1, MAX_LAUNCHES)
            .next_multiple_of(self.sets);
        let enqueue =
            |set| launch(&self.operands(set % self.sets), self.workspace(), self.stream.raw());
        Ok(Recording {
            graph: self.stream.capture(|| (0..launches).try_for_each(enqueue))?,
            launches,
        })
    }

    /// Replays the recordings named by `turns`, back to back, and returns each turn's
    /// microseconds per launch.
    pub(crate) fn race(&mut self, recordings: &[&Recording], turns: &[usize]) -> Result<Vec<f64>> {
        self.reserve_events(turns.len() + 1)?;
        // SAFETY: recordings touch only this testbed's buffers, which `prepare` alone replaces.
        let replay = |&index: &usize| unsafe { recordings[index].graph.replay(self.stream.raw()) };
        // An untimed replay keeps the device busy while the timed ones are enqueued.
        turns.iter().take(1).try_for_each(replay)?;
        self.stream.record(&self.events[0])?;
        for (index, event) in turns.iter().zip(&self.events[1..]) {
            replay(index)?;
            self.stream.record(event)?;
        }
        let time = |(&index, ends): (&usize, &[Event])| {
            Ok(ends[1].us_since(&ends[0])? / recordings[index].launches as f64)
        };
        turns.iter().zip(self.events.windows(2)).map(time).collect()
    }

    /// The bytes set aside for one set's D and `aux`.
    fn result_bytes(&self) -> u64 {
        [Matrix::D, Matrix::Aux]
            .map(|result| slot_bytes(&self.workload.problem, result))
            .iter()
            .sum()
    }

    /// One set of the prepared problem's operands.
    pub(super) fn operands(&self, set: u64) -> Operands {
        let results = self.outputs.address() + (set + 1) * self.result_bytes();
        self.inputs.operands(&self.workload, set, results)
    }

    fn reference_operands(&self) -> Operands {
        self.inputs.operands(&self.workload, 0, self.outputs.address())
    }

    fn workspace(&self) -> Workspace {
        Workspace { address: self.workspace.address(), bytes: self.workspace.capacity() as u64 }
    }

    fn reserve_events(&mut self, count: usize) -> Result<()> {
        while self.events.len() < count {
            self.events.push(self.context.device().event()?);
        }
        Ok(())
    }

    fn comparer(&mut self, dtype: DType) -> Result<Arc<dyn Function>> {
        if let Some(function) = self.comparers.get(&dtype) {
            return Ok(function.clone());
        }
        let (name, device) = (format!("macrotile_compare_{dtype}"), self.context.device());
        let (footprint, target) =
            (Footprint { threads: 64, lds_bytes: 0, cluster_blocks: 1 }, device.info().target);
        let source = render_tool::<CompareArgs>(
            &name,
            footprint,
            dtype,
            include_str!("../../kernels/compare.hip"),
            target,
        )?;
        let code = self.jit.compile(&name, &source, target)?;
        // SAFETY: the code was just compiled for this target and footprint.
        let function = unsafe { device.backend().load(&code.bytes, &name, footprint)? };
        Ok(self.comparers.entry(dtype).or_insert(function).clone())
    }

    fn spot_check(&self) -> Result<()> {
        let (problem, operands) = (self.workload.problem, self.reference_operands());
        let (output, mut random) = (problem.output, fastrand::Rng::with_seed(problem.k));
        let sizes = [problem.entries(Matrix::D), problem.m, problem.n];
        let count = if problem.is_empty() { 0 } else { SPOT_CHECKS };
        let places = Vec::from_iter((0..count).map(|_| sizes.map(|size| random.u64(..size))));
        let (inputs, workload) = (&self.inputs, &self.workload);
        // With a k of millions, each takes the host a good part of a second.
        let all: Vec<_> =
            places.par_iter().map(|&place| inputs.exact(workload, &operands, place)).collect();
        for ([entry, i, j], exact) in places.into_iter().zip(all) {
            let j = self.inputs.routing.stored_column(j as usize) as u64;
            let results = [Matrix::D, Matrix::Aux].into_iter().zip(exact);
            for (result, exact) in results.filter(|(result, _)| problem.has(*result)) {
                let bytes = &mut [0; 16][..output.bytes()];
                output.encode(exact, bytes);
                let (expected, layout) = (output.decode(bytes), problem.layout(result));
                let start = operands.address(&problem, result) - self.outputs.address();
                let index = entry * layout.stride + j * layout.ld + i;
                self.stream.read(
                    self.outputs.buffer().expect("a workload was prepared"),
                    start as usize + index as usize * bytes.len(),
                    bytes,
                )?;
                let found = output.decode(bytes);
                let mut tolerance = Tolerance::new(&self.workload, result, Contender::Macrotile);
                // The host rounds in other places than any kernel.
                tolerance.absolute *= 2.0;
                if !tolerance.admits(found, expected) {
                    return Err(Error::Device(format!(
                        "for {problem}, the edge kernel gives {found} and not {expected} at \
                         ({i}, {j}) of {}",
                        result.name()
                    )));
                }
            }
        }
        Ok(())
    }
}
