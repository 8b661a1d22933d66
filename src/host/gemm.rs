//! Products of host matrices, which may be larger than the device's memory.

use std::sync::Arc;

use macrotile_runtime::{
    Activation, Batching, Coefficient, Context, Error, Matrix, Operands, Problem, Result, Scaling,
    Scratch, fork,
};

use crate::{
    call::{gemm::RawGemm, matrix::RawMatrix},
    host::{
        pipeline::{Job, Pipeline},
        tiling::{Block, Cut, PART_ALIGNMENT, Tiling},
    },
    typed::{element::BlasElement, queue::DeviceVec, view::View},
};

/// Where C and D are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Residence {
    /// In host memory, like A and B.
    Host,
    /// In device memory, with no work pending on them.
    Device,
}

/// A failure of [`HostGemm::run_raw`].
#[derive(Debug)]
pub struct Unfinished {
    /// What went wrong.
    pub cause: Error,
    /// If D is on the host, the blocks of it that are untouched. All the rest holds its result.
    pub blocks: Vec<Block>,
}

/// Computes C = alpha A B + beta C from host memory, in tiles, overlapping upload, arithmetic and
/// download. It keeps its streams and buffers for the next call, and each call waits for its result.
pub struct HostGemm {
    context: Arc<Context>,
    tiling: Tiling,
    pipeline: Pipeline,
    memory: Scratch,
}

impl HostGemm {
    /// Makes the streams. Memory is allocated as products need it.
    pub fn new(context: impl Into<Arc<Context>>, tiling: Tiling) -> Result<Self> {
        tiling.validate()?;
        let context = context.into();
        let pipeline = Pipeline::new(context.device(), tiling.streams)?;
        Ok(Self { context, tiling, pipeline, memory: Scratch::default() })
    }

    /// The settings.
    pub fn tiling(&self) -> Tiling {
        self.tiling
    }

    /// The device memory held now.
    pub fn device_bytes(&self) -> usize {
        self.memory.capacity()
    }

    /// Multiplies into a matrix on the host.
    pub fn run<T: BlasElement>(
        &mut self,
        alpha: T,
        a: View<&[T]>,
        b: View<&[T]>,
        beta: T,
        c: View<&mut [T]>,
    ) -> Result<()> {
        let address = c.storage.as_mut_ptr() as u64;
        let (problem, operands) = lower(alpha, &a, &b, beta, single::<T, _>("c", &c, address)?)?;
        // SAFETY: the views are in bounds, and borrowed until the call ends.
        unsafe { self.run_raw(&problem, &operands, Residence::Host) }
            .map_err(|failure| failure.cause)
    }

    /// Multiplies into a matrix that stays on the device.
    pub fn run_to_device<T: BlasElement>(
        &mut self,
        alpha: T,
        a: View<&[T]>,
        b: View<&[T]>,
        beta: T,
        c: View<&mut DeviceVec<T>>,
    ) -> Result<()> {
        let (problem, operands) =
            lower(alpha, &a, &b, beta, single::<T, _>("c", &c, c.storage.address())?)?;
        c.storage.memory.settle(self.context.device())?;
        // SAFETY: the views are in bounds and borrowed until the call ends, and C is idle.
        unsafe { self.run_raw(&problem, &operands, Residence::Device) }
            .map_err(|failure| failure.cause)
    }

    /// Multiplies by address: one product of f32, tf32, f64, c32 or c64, with only C and
    /// host scalars in its epilogue.
    ///
    /// # Safety
    /// A and B must be host memory, and C and D where `residence` says, laid out as the problem says.
    /// During the call, nothing else may touch D or write the inputs.
    pub unsafe fn run_raw(
        &mut self,
        problem: &Problem,
        operands: &Operands,
        residence: Residence,
    ) -> Result<(), Unfinished> {
        let untouched = |cause| Unfinished { cause, blocks: vec![[0..problem.m, 0..problem.n]] };
        let _call = fork::enter().map_err(untouched)?;
        let mut problem = operands.aligned(*problem);
        validate(&problem, operands).map_err(untouched)?;
        if problem.is_empty() {
            return Ok(());
        }
        if !operands.uses(&problem, Matrix::A) {
            problem.k = 0;
        }
        let context = self.context.clone();
        let job = self.prepare(&context, &problem, operands, residence).map_err(untouched)?;
        // SAFETY: the caller vouches for the matrices, and the job's memory is ours.
        unsafe { self.pipeline.run(&job) }.map_err(|cause| Unfinished {
            cause,
            blocks: self.pipeline.undelivered(problem.m, problem.n),
        })
    }

    /// Cuts the product and allocates its memory, with smaller tiles for as long as that fails.
    fn prepare<'a>(
        &mut self,
        context: &'a Context,
        problem: &'a Problem,
        operands: &'a Operands,
        residence: Residence,
    ) -> Result<Job<'a>> {
        let device = context.device();
        let available = device.backend().free_bytes()? / 10 * 9 + self.memory.capacity();
        let mut budget = available.min(self.tiling.memory_limit.unwrap_or(usize::MAX));
        let (c_on_device, whole_k) = (residence == Residence::Device, context.is_batch_invariant());
        loop {
            let cut = Cut::within(budget, problem, &self.tiling, c_on_device, whole_k)?;
            let mut job = Job { context, problem, operands, cut, memory: 0, workspace_bytes: 0 };
            let [m, n, k] = cut.tile.map(|side| side as u64);
            let step = job.padded([m, n, k.min(problem.k)]);
            let spare = (budget - cut.bytes()) / cut.lanes / PART_ALIGNMENT * PART_ALIGNMENT;
            // Plans are cached by their limit, and free memory changes from call to call.
            let mut wanted = context.plan(&step, u64::MAX)?.workspace_bytes();
            if wanted > spare as u64 {
                wanted = context.plan(&step, spare as u64)?.workspace_bytes();
            }
            job.workspace_bytes = (wanted as usize).next_multiple_of(PART_ALIGNMENT);
            let bytes = cut.bytes() + cut.lanes * job.workspace_bytes;
            match self.memory.reserve(device, bytes) {
                Err(Error::OutOfMemory(_)) => budget = bytes / 2,
                outcome => return Ok(Job { memory: outcome?.address(), ..job }),
            }
        }
    }
}

fn validate(problem: &Problem, operands: &Operands) -> Result<()> {
    problem.validate()?;
    operands.validate(problem)?;
    check_tileable(problem, operands)
}

/// Refuses what cannot be computed panel by panel.
pub(super) fn check_tileable(problem: &Problem, operands: &Operands) -> Result<()> {
    if problem.batch > 1 || matches!(problem.batching, Batching::Pointers | Batching::Grouped(_)) {
        return Err(Error::argument("batch", "host matrices are multiplied one at a time"));
    }
    // Partial sums wait in C between panels, and a narrower type would round them.
    if problem.input().bytes() < 4 {
        let rule = format!("host matrices are f32, tf32, f64, c32 or c64, not {}", problem.input());
        return Err(Error::argument("type", rule));
    }
    let on_device = |scalar| matches!(scalar, Coefficient::Device(_));
    let terms = [
        ("bias", problem.epilogue.bias.is_some(), "bias"),
        ("activation", problem.epilogue.activation != Activation::None, "activation"),
        ("gate", problem.epilogue.gate.is_some(), "gate"),
        ("aux", problem.epilogue.aux.is_some(), "aux"),
        ("scale_a", problem.a.scaling != Scaling::None, "scales"),
        ("scale_b", problem.b.scaling != Scaling::None, "scales"),
        ("alpha", on_device(operands.alpha), "scalars on the device"),
        ("beta", on_device(operands.beta), "scalars on the device"),
    ];
    match terms.into_iter().find(|term| term.1) {
        Some((name, _, what)) => {
            Err(Error::argument(name, format!("host matrices take no {what}")))
        }
        None => Ok(()),
    }
}

fn single<T: BlasElement, S>(
    name: &'static str,
    view: &View<S>,
    storage: u64,
) -> Result<RawMatrix> {
    match view.entries() {
        None => Ok(view.raw::<T>(storage)),
        Some(_) => Err(Error::argument(name, "host matrices are multiplied one at a time")),
    }
}

fn lower<T: BlasElement>(
    alpha: T,
    a: &View<&[T]>,
    b: &View<&[T]>,
    beta: T,
    c: RawMatrix,
) -> Result<(Problem, Operands)> {
    let input = |name, view: &View<&[T]>| single::<T, _>(name, view, view.storage.as_ptr() as u64);
    let product = RawGemm::new(input("a", a)?, input("b", b)?, c);
    RawGemm { alpha: alpha.widen().into(), beta: beta.widen().into(), ..product }.lower()
}
