//! Checks a kernel on a small problem before its first use on a device and compiler that the
//! project's tests have not run on.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::{
    arch::{Arch, Target},
    context::known_answer::{Data, REVISION, agree},
    device::handles::{Buffer, Device, Stream},
    digest::digest,
    error::{Error, Result},
    kernel::{entry::Kernel, fusion::Fusion, repack::Repack, slicing},
    plan::{
        launch::Plan,
        step::{Loaded, Setting, Step},
        workspace::Workspace,
    },
    problem::{layout::Matrix, product::Problem},
    solution::derive::{Design, Solution, Split},
    store::files::Store,
};

/// The hardware and compilers on which the test suite has passed.
const PROVEN: [(Target, &str); 1] = [(Target { arch: Arch::SM_90, emulated: false }, "nvrtc 13.0")];

/// The verdicts so far.
pub(crate) struct Probation {
    cache: Option<Store>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    verdicts: HashMap<String, bool>,
    /// Kept until the context goes: freeing would synchronise the device, which breaks a capture.
    buffers: Vec<Buffer>,
    stream: Option<Stream>,
}

impl Probation {
    pub(crate) fn new(cache: Option<Store>) -> Self {
        Self { cache, state: Mutex::default() }
    }

    /// Refuses a route whose kernels compute wrongly together.
    pub(crate) fn admit(
        &self,
        device: &Device,
        solution: &Solution,
        route: &[Loaded],
    ) -> Result<()> {
        // An empty problem has no kernels, and a trial of none would condemn its solution.
        if route.is_empty() {
            return Ok(());
        }
        // A split trial leaves D to the reduction, and a stream-K launch also finishes tiles by itself.
        if let [unsplit @ .., Loaded { kernel: Kernel::Reduce(_), .. }] = route {
            self.admit(device, solution, unsplit)?;
        }
        // The trial's data never needs the native kernel that stands by.
        if let (Some(native), [_, standing_by, _]) = (&solution.native, route) {
            self.admit(device, native, std::slice::from_ref(standing_by))?;
        }
        let info = device.info();
        let is_proven = |kernel: &Loaded| PROVEN.contains(&(info.target, &kernel.compiler));
        if route.iter().all(is_proven) {
            return Ok(());
        }
        let checksums: Vec<_> = route.iter().map(|kernel| &kernel.checksum).collect();
        let file = format!(
            "{}.verdict",
            digest(format!("{REVISION} {} {} {checksums:?}", info.name, info.driver).as_bytes())
        );
        let mut state = self.state.lock();
        let remembered = || {
            self.cache
                .as_ref()?
                .read_entry(&file)
                .ok()
                .and_then(|text| serde_json::from_slice(&text).ok())
        };
        let right = match state.verdicts.get(&file).copied().or_else(remembered) {
            Some(right) => right,
            None => {
                let right = state.trial(device, solution, route)?;
                let saved = self
                    .cache
                    .as_ref()
                    .map(|cache| cache.write_entry(&file, right.to_string().as_bytes()));
                if let Some(Err(error)) = saved {
                    crate::warn!("cannot remember a kernel's check: {error}");
                }
                right
            }
        };
        state.verdicts.insert(file, right);
        match right {
            true => Ok(()),
            false => Err(Error::Refused("it gave a wrong result in its first-use check".into())),
        }
    }
}

impl State {
    /// Whether a route computes a small problem rightly.
    fn trial(&mut self, device: &Device, solution: &Solution, route: &[Loaded]) -> Result<bool> {
        let plan = trial_plan(device, solution, route, Fusion::default())?;
        let (problem, arch) = (*plan.problem(), device.info().target.arch);
        if !Data::is_right(&problem, arch, &self.run(device, &plan)?) {
            return Ok(false);
        }
        // The host knows no activations, so a fused epilogue is held to the kernel's general one.
        let [.., Loaded { kernel: Kernel::Fused(_, fusion), .. }] = route else { return Ok(true) };
        let mut plan = trial_plan(device, solution, route, *fusion)?;
        let fused = self.run(device, &plan)?;
        plan.steps.iter_mut().for_each(Step::avoid_accumulator_epilogue);
        Ok(agree(problem.output, &fused, &self.run(device, &plan)?))
    }

    /// Launches a plan on the check's data, and returns the bytes from D on.
    fn run(&mut self, device: &Device, plan: &Plan) -> Result<Vec<u8>> {
        let data = Data::new(plan.problem())?;
        let total = data.bytes.len() + plan.workspace_bytes() as usize;
        if self.buffers.last().is_none_or(|buffer| buffer.len() < total) {
            self.buffers.push(device.alloc(total.next_power_of_two())?);
        }
        let stream = match &mut self.stream {
            Some(stream) => stream,
            empty => empty.insert(device.stream()?),
        };
        let last = self.buffers.len() - 1;
        let buffer = &mut self.buffers[last];
        stream.write(buffer, 0, &data.bytes)?;
        let operands = data.operands(plan.problem(), buffer.address());
        let address = buffer.address() + data.bytes.len() as u64;
        // SAFETY: everything lies in `buffer`, which the lock on `self` keeps to this call.
        unsafe {
            plan.launch(
                &operands,
                Workspace { address, bytes: plan.workspace_bytes() },
                stream.raw(),
            )?
        };
        let start = (operands.d - buffer.address()) as usize;
        let mut results = vec![0; data.bytes.len() - start];
        stream.read(buffer, start, &mut results)?;
        Ok(results)
    }
}

/// Two tiles by three iterations, ragged if the kernel is guarded, through every kernel of a route.
fn trial_plan(
    device: &Device,
    solution: &Solution,
    route: &[Loaded],
    fusion: Fusion,
) -> Result<Plan> {
    let reduces = route.iter().any(|loaded| matches!(loaded.kernel, Kernel::Reduce(_)));
    let repacks = route.iter().any(|loaded| loaded.kernel == Kernel::Repack);
    let solution = solution.with_split(if reduces { Split::Slices(2) } else { Split::None });
    let ([tile_m, tile_n], family) = (solution.worker_tile(), solution.family);
    let short = |side: u32| {
        if solution.is_guarded() && side > 16 && side.is_multiple_of(16) { 16 } else { 0 }
    };
    let sizes = [(tile_m, 2), (tile_n, 1), (solution.worker_depth(), 3)]
        .map(|(side, count)| u64::from(count * side - short(side)));
    let mut problem = fusion.example(Problem::of_family(family, sizes));
    let repacks = Matrix::FACTORS.map(|matrix| {
        let (side, exists) = (matrix.side(), problem.has(matrix));
        if exists {
            problem = problem.with_ld(matrix, problem.extent(matrix)[0].next_multiple_of(16));
        }
        if solution.is_sliced() && exists {
            return slicing::copy(&problem, matrix, solution.tile[2]);
        }
        let stored_k_major = family.trans.k_major()[side];
        let transpose = match &solution.design {
            Design::Tma(tma) => tma.operands[side].k_major != stored_k_major,
            _ => false,
        };
        (repacks && exists).then(|| Repack::new(&problem, matrix, transpose))
    });
    let fit =
        solution.fit_with(&problem, repacks, 2).map_err(|why| Error::Refused(why.to_string()))?;
    Plan::new(
        Setting {
            device: device.clone(),
            problem,
            solution: Arc::new(solution),
            fit,
            stands_by: false,
        },
        route,
    )
}
