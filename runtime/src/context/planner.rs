//! Turns problems into plans, and sets aside the kernels that fail.

use std::sync::Arc;

use crate::{
    context::{loader::Loader, neighbours::likely_kernels, plans::Plans, probation::Probation},
    device::{backend::RawStream, handles::Device},
    error::{Error, Result},
    kernel::{entry::Kernel, source::KernelSource},
    plan::{
        fit::Fit,
        launch::Plan,
        route::route,
        step::{Loaded, Setting},
        workspace::Workspace,
    },
    problem::{operands::Operands, product::Problem},
    select::{catalog::Catalog, selector::Selector},
    solution::derive::Solution,
    store::files::Store,
};

/// Runs GEMMs on one device. All of its methods can be called from many threads.
pub struct Context {
    loader: Loader,
    selector: Selector,
    probation: Probation,
    plans: Plans,
}

impl Context {
    /// A context that picks from `catalog` and gets code from `source`. It remembers in `cache`
    /// which kernels passed their first-use check.
    pub fn new(
        device: Device,
        catalog: Catalog,
        source: Arc<dyn KernelSource>,
        cache: Option<Store>,
    ) -> Self {
        Self {
            selector: Selector::new(device.info().target, device.info().limits, catalog),
            probation: Probation::new(cache),
            loader: Loader::new(device, source),
            plans: Plans::new(),
        }
    }

    /// The device.
    pub fn device(&self) -> &Device {
        &self.loader.device
    }

    /// The selector.
    pub fn selector(&self) -> &Selector {
        &self.selector
    }

    /// Where kernels come from.
    pub fn source(&self) -> &Arc<dyn KernelSource> {
        &self.loader.source
    }

    /// Turns batch-invariant mode on or off for later plans. In it, an element of D has the same
    /// bits whatever m, n and the batch are, and whatever the other rows and columns hold.
    pub fn set_batch_invariant(&self, on: bool) {
        self.selector.set_batch_invariant(on);
    }

    /// Whether that mode is on.
    pub fn is_batch_invariant(&self) -> bool {
        self.selector.is_batch_invariant()
    }

    /// Plans a problem with at most `workspace_limit` bytes of workspace. 0 always works, except
    /// in batch-invariant mode, where a repack or a grouped product may need some.
    ///
    /// A kernel's first use may compile, load and check it. One that the device refuses or that
    /// computes wrongly is set aside for the next candidate.
    pub fn plan(&self, problem: &Problem, workspace_limit: u64) -> Result<Arc<Plan>> {
        let invariant = self.is_batch_invariant();
        let make = || self.first_usable_plan(problem, workspace_limit, invariant)?.traced();
        self.plans.find(problem, (workspace_limit, invariant), &make)
    }

    /// Plans problems with all the workspace that helps, compiling their kernels on every core.
    pub fn warm_up(&self, problems: &[Problem]) -> Result<()> {
        let (_call, mut kernels) = (crate::fork::enter()?, Vec::new());
        for problem in problems {
            let (choice, _) = self.selector.select(problem, u64::MAX)?;
            kernels.extend(route(&choice.candidate.solution, problem, &choice.fit));
        }
        kernels.sort_by_cached_key(Kernel::name);
        kernels.dedup_by_key(|kernel| kernel.name());
        self.loader.load_all(&kernels);
        problems.iter().try_for_each(|problem| self.plan(problem, u64::MAX).map(drop))
    }

    /// Plans a problem with one given solution, unchecked and with no fallback: for tuning and tests.
    pub fn plan_with(&self, solution: &Arc<Solution>, problem: &Problem) -> Result<Plan> {
        let fit = self.fit_of(solution, problem)?;
        self.build_plan(solution, problem, fit, route(solution, problem, &fit), None)
    }

    /// The same without a [fused kernel](Kernel::Fused), as from a bundle that has none.
    pub fn plan_unfused(&self, solution: &Arc<Solution>, problem: &Problem) -> Result<Plan> {
        let fit = self.fit_of(solution, problem)?;
        let kernels = route(solution, problem, &fit).into_iter().map(Kernel::unfused).collect();
        self.build_plan(solution, problem, fit, kernels, None)
    }

    fn fit_of(&self, solution: &Solution, problem: &Problem) -> Result<Fit> {
        problem.validate()?;
        let fit = solution.fit(problem, self.selector.limits(), u64::MAX);
        fit.map_err(|why| Error::NoKernel(format!("{} declines {problem}: {why}", solution.name)))
    }

    /// Plans for the operands' real alignment and the workspace's size, then launches.
    ///
    /// # Safety
    /// As for [`Plan::launch`].
    pub unsafe fn gemm(
        &self,
        problem: &Problem,
        operands: &Operands,
        workspace: Workspace,
        stream: RawStream,
    ) -> Result<()> {
        let problem = operands.aligned(*problem);
        loop {
            let plan = self.plan(&problem, workspace.bytes)?;
            // SAFETY: the caller's promise is the one that `launch` asks for.
            match unsafe { plan.launch(operands, workspace, stream) } {
                Err(refusal @ Error::Refused(_)) => self.set_aside(plan.solution(), &refusal),
                outcome => return outcome,
            }
        }
    }

    fn first_usable_plan(
        &self,
        problem: &Problem,
        workspace_limit: u64,
        batch_invariant: bool,
    ) -> Result<Plan> {
        let mut last_failure = None;
        loop {
            let (choice, _) = self
                .selector
                .select_in_mode(problem, workspace_limit, batch_invariant)
                .map_err(|none| last_failure.take().unwrap_or(none))?;
            let solution = &choice.candidate.solution;
            let kernels = route(solution, problem, &choice.fit);
            if !kernels.is_empty() {
                self.source().check_family(solution.family, self.device().info().target)?;
            }
            let main = kernels.iter().find(|kernel| kernel.solution().is_some()).cloned();
            match self.build_plan(solution, problem, choice.fit, kernels, Some(workspace_limit)) {
                Ok(plan) => {
                    // Code that spills more than was expected may no longer be the best.
                    let scratch_bytes = main.map_or(Ok(0), |it| self.scratch_bytes(&it))?;
                    if !choice.candidate.charge_for_spills(scratch_bytes / 4) {
                        return Ok(plan);
                    }
                }
                Err(failure @ (Error::Refused(_) | Error::Compile { .. } | Error::NoKernel(_))) => {
                    self.set_aside(solution, &failure);
                    last_failure = Some(failure);
                }
                outcome => return outcome,
            }
        }
    }

    fn set_aside(&self, solution: &Solution, why: &Error) {
        crate::warn!("setting {} aside on {}: {why}", solution.name, self.device().info().name);
        let candidates = self.selector.candidates(solution.family).iter();
        candidates
            .filter(|other| other.solution.name == solution.name)
            .for_each(|other| other.set_aside());
        self.plans.forget(&solution.name);
    }

    /// A solution that was `picked_within` a workspace limit is checked, and has neighbours.
    fn build_plan(
        &self,
        solution: &Arc<Solution>,
        problem: &Problem,
        mut fit: Fit,
        kernels: Vec<Kernel>,
        picked_within: Option<u64>,
    ) -> Result<Plan> {
        let _outside_capture = self.device().outside_capture()?;
        let likely = || {
            let others = |limit| [kernels.clone(), likely_kernels(&self.selector, problem, limit)];
            picked_within.map(others).unwrap_or_default().concat()
        };
        let kernels =
            kernels.iter().map(|kernel| self.load(kernel, &likely)).collect::<Result<Vec<_>>>()?;
        self.loader.rehearse(&kernels)?;
        if picked_within.is_some() {
            self.probation.admit(self.device(), solution, &kernels)?;
        }
        // A persistent grid larger than the device can hold would run its last blocks alone.
        if let Some(clusters) = kernels.iter().find_map(|it| it.function.resident_clusters()) {
            fit.schedule.workers = fit.schedule.workers.min(clusters);
        }
        let (device, solution) = (self.device().clone(), solution.clone());
        Plan::new(Setting { device, problem: *problem, solution, fit, stands_by: false }, &kernels)
    }

    fn scratch_bytes(&self, kernel: &Kernel) -> Result<u32> {
        Ok(self.load(kernel, &Vec::new)?.scratch_bytes)
    }

    fn load(&self, kernel: &Kernel, likely: &dyn Fn() -> Vec<Kernel>) -> Result<Loaded> {
        match (self.loader.load(kernel, likely), kernel) {
            // A bundle has fused kernels only on request, and the usual one takes any epilogue.
            (Err(Error::NoKernel(_)), Kernel::Fused(solution, _)) => {
                self.loader.load(&Kernel::Gemm(solution.clone()), likely)
            }
            (outcome, _) => outcome,
        }
    }
}
