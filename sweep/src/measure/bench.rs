//! Times the selector's pick beside the vendor's library.

use std::sync::Arc;

use macrotile_formats::Workload;
use macrotile_generator::Jit;
use macrotile_runtime::{
    Context, Error, Kernel, Operands, RawStream, Result, Solution, Workspace, route,
};

use crate::measure::{
    peer::Peer,
    testbed::{Launch, Recording, Testbed, median},
    tolerance::Contender,
};

/// Each side runs for at least this long at a turn.
const TURN_US: f64 = 2000.0;
/// Both sides run this many turns unmeasured, while the clock settles under load.
const WARM_ROUNDS: usize = 4;
const ROUNDS: usize = 16;

/// One problem's times.
#[derive(Clone, Debug)]
pub struct Timed {
    /// The problem.
    pub workload: Workload,
    /// What ran it.
    pub solution: Arc<Solution>,
    /// Microseconds a call, with any repack and reduction.
    pub us: f64,
    /// The same for what it is compared with.
    pub peer_us: Option<f64>,
}

impl Timed {
    /// The peer's time over ours.
    pub fn ratio(&self) -> Option<f64> {
        self.peer_us.map(|peer| peer / self.us)
    }

    /// Our arithmetic rate.
    pub fn tflops(&self) -> f64 {
        self.workload.problem.flops() / self.us * 1e-6
    }
}

/// The geometric mean of the rows' ratios, each weighted by its call count.
pub fn geometric_mean<'a>(rows: impl IntoIterator<Item = &'a Timed>) -> Option<f64> {
    let weighted =
        rows.into_iter().filter_map(|row| Some((row.ratio()?.ln(), row.workload.count as f64)));
    let (sum, weight) = weighted
        .fold((0.0, 0.0), |(sum, total), (log, weight)| (sum + log * weight, total + weight));
    (weight > 0.0).then(|| (sum / weight).exp())
}

/// A device, ready to time problems.
pub struct Bench<'a> {
    context: &'a Context,
    testbed: Testbed<'a>,
    peer: Option<Peer>,
}

impl<'a> Bench<'a> {
    /// Opens the vendor's library too, or warns that only our side will be timed.
    pub fn new(context: &'a Context, jit: &'a Jit) -> Result<Self> {
        let peer = Peer::open(context.device()).inspect_err(|why| tracing::warn!("{why}")).ok();
        Ok(Self { peer, ..Self::without_peer(context, jit)? })
    }

    /// Times only our side, and leaves the vendor's library unopened.
    pub fn without_peer(context: &'a Context, jit: &'a Jit) -> Result<Self> {
        Ok(Self { context, testbed: Testbed::new(context, jit)?, peer: None })
    }

    /// The peer's name and version.
    pub fn peer(&self) -> Option<&str> {
        self.peer.as_ref().map(Peer::name)
    }

    /// What timing these workloads will load, to compile beforehand.
    pub fn kernels(&self, workloads: &[Workload]) -> Result<Vec<Kernel>> {
        let (selector, mut kernels) = (self.context.selector(), Vec::new());
        for problem in workloads.iter().map(Testbed::timed_problem) {
            let (choice, _) = selector.select(&problem, u64::MAX)?;
            kernels.extend(route(&choice.candidate.solution, &problem, &choice.fit));
            kernels.extend(Testbed::reference_kernels(selector, &problem));
        }
        kernels.sort_by_cached_key(Kernel::name);
        kernels.dedup_by_key(|kernel| kernel.name());
        Ok(kernels)
    }

    /// Checks and times one problem. A wrong result of ours is an error.
    pub fn time(&mut self, workload: &Workload) -> Result<Timed> {
        let problem = Testbed::timed_problem(workload);
        let plan = self.context.plan(&problem, u64::MAX)?;
        self.testbed.prepare(workload, plan.workspace_bytes().max(Peer::WORKSPACE_BYTES))?;
        let launch = Testbed::launcher(&plan);
        let rough_us =
            check(&mut self.testbed, &launch, Contender::Macrotile)?.ok_or_else(|| {
                Error::Device(format!("{} is wrong for {problem}", plan.solution().name))
            })?;
        let ours = self.testbed.record(&launch, rough_us, TURN_US)?;
        let peer = match self.record_peer(workload) {
            Err(Error::Refused(why)) => {
                tracing::warn!("{problem} has no peer time: {why}");
                None
            }
            recorded => recorded?,
        };
        let sides: Vec<_> = [&ours].into_iter().chain(&peer).collect();
        let (warm, timed) = if self.context.device().info().target.emulated {
            (0, 1)
        } else {
            (WARM_ROUNDS, ROUNDS)
        };
        // Each side goes first in every other round.
        let turns: Vec<_> = (0..(warm + timed) * sides.len())
            .map(|turn| (turn + turn / sides.len()) % sides.len())
            .collect();
        let times = self.testbed.race(&sides, &turns)?;
        let side = |side: usize| {
            let own = turns.iter().zip(&times).filter(|turn| *turn.0 == side).skip(warm);
            (side < sides.len()).then(|| median(&own.map(|turn| *turn.1).collect::<Vec<_>>()))
        };
        Ok(Timed {
            workload: workload.clone(),
            solution: plan.solution().clone(),
            us: side(0).unwrap_or(rough_us),
            peer_us: side(1),
        })
    }

    fn record_peer(&mut self, workload: &Workload) -> Result<Option<Recording>> {
        let Some(peer) = &self.peer else { return Ok(None) };
        let plan = peer.plan(&Testbed::timed_problem(workload), &self.testbed.operands(0))?;
        // SAFETY: the testbed passes its own buffers, laid out for this problem, with enough workspace.
        let launch = |operands: &Operands, workspace: Workspace, stream: RawStream| unsafe {
            plan.launch(operands, workspace, stream)
        };
        let rough_us = check(&mut self.testbed, &launch, Contender::Vendor)?
            .ok_or_else(|| Error::Refused(format!("the result of {} differs", peer.name())))?;
        self.testbed.record(&launch, rough_us, TURN_US).map(Some)
    }
}

/// The rough time of a right result. A first launch also pays for loading, so it is the second's.
fn check(testbed: &mut Testbed, launch: &Launch, contender: Contender) -> Result<Option<f64>> {
    Ok(testbed.check(launch, contender)?.and(testbed.check(launch, contender)?))
}
