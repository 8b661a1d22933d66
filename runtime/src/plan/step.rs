//! One launch of a plan: a loaded kernel, and its arguments as far as the problem fixes them.

use std::sync::{Arc, atomic::AtomicBool};

use bytemuck::{Pod, bytes_of};

use crate::{
    device::{
        backend::{Command, Function, RawStream},
        handles::Device,
    },
    error::{Error, Result},
    kernel::{
        args::{
            Divisor, EpilogueArgs, GemmArgs, LoopArgs, MatrixArgs, ReduceArgs, RepackArgs,
            SchedulerArgs, SliceArgs, StagedArgs, ThinArgs, TmaArgs, flag,
        },
        entry::Kernel,
        fusion::{Fusion, stores_from_accumulators},
        reduce::Reduction,
        slicing,
    },
    plan::{fit::Fit, schedule::Schedule, workspace::Parts},
    problem::{
        dtype::DType,
        layout::Matrix,
        operands::{Coefficient, Operands},
        product::Problem,
    },
    solution::derive::{Design, Solution},
};

/// HIP limits a grid to 2^32 threads. Kernels loop over the jobs beyond their grid.
pub(super) const MAX_BLOCKS: u32 = 1 << 21;

/// A kernel on a device, and what identifies its code.
#[derive(Clone)]
pub(crate) struct Loaded {
    pub kernel: Kernel,
    pub function: Arc<dyn Function>,
    pub compiler: String,
    pub checksum: String,
    pub scratch_bytes: u32,
    /// Whether the device has been seen to launch it.
    pub rehearsed: Arc<AtomicBool>,
}

/// What the steps of a plan have in common.
pub(crate) struct Setting {
    pub device: Device,
    pub problem: Problem,
    pub solution: Arc<Solution>,
    pub fit: Fit,
    /// Whether the solution usually has nothing to do, since a kernel on slices does the product.
    pub stands_by: bool,
}

impl Setting {
    fn standing_by(&self, native: &Arc<Solution>) -> Result<Self> {
        let fit = native.fit(&self.problem, &self.device.info().limits, 0);
        let fit = fit.map_err(|why| Error::NoKernel(why.to_string()))?;
        Ok(Self {
            device: self.device.clone(),
            problem: self.problem,
            solution: native.clone(),
            fit,
            stands_by: true,
        })
    }
}

/// What one launch of a plan adds.
pub(super) struct Call<'a> {
    pub operands: &'a Operands,
    pub parts: Parts,
    pub stream: RawStream,
}

/// One kernel's launch.
pub struct Step {
    kernel: Kernel,
    function: Arc<dyn Function>,
    setting: Arc<Setting>,
    args: Args,
}

enum Args {
    Repack(Box<RepackArgs>),
    Slice(Box<SliceArgs>),
    Staged(Box<StagedArgs>),
    Tma(Box<TmaArgs>),
    Thin(Box<ThinArgs>),
    Reduce(Box<ReduceArgs>),
}

impl Step {
    pub(super) fn new(loaded: &Loaded, plan: &Arc<Setting>) -> Result<Self> {
        let setting = &match loaded.kernel.solution() {
            Some(native) if plan.solution.is_sliced() && !native.is_sliced() => {
                Arc::new(plan.standing_by(native)?)
            }
            _ => plan.clone(),
        };
        let args = match &loaded.kernel {
            Kernel::Slice(_) => Args::Slice(Box::new(slice_args(setting))),
            Kernel::Repack => Args::Repack(Box::new(repack_args(setting))),
            Kernel::Gemm(_) => main_args(setting, Fusion::default())?,
            Kernel::Fused(_, fusion) => main_args(setting, *fusion)?,
            Kernel::Reduce(reduction) => Args::Reduce(Box::new(reduce_args(setting, *reduction))),
        };
        Ok(Self {
            kernel: loaded.kernel.clone(),
            function: loaded.function.clone(),
            setting: setting.clone(),
            args,
        })
    }

    /// The kernel.
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// Makes the TMA loop take its sums through shared memory, whatever the epilogue.
    pub(crate) fn avoid_accumulator_epilogue(&mut self) {
        if let Args::Tma(args) = &mut self.args {
            args.gemm.epilogue.flags &= !flag::IN_ACCUMULATORS;
        }
    }

    /// Binds the call's addresses and enqueues the kernel, unless the call has no work for it.
    ///
    /// # Safety
    /// As for [`Plan::launch`](crate::Plan::launch), with operands and workspace that are valid
    /// for the setting.
    pub(super) unsafe fn launch(&self, call: &Call) -> Result<()> {
        let setting = &*self.setting;
        let (problem, operands) = (&setting.problem, call.operands);
        let multiplies = operands.uses(problem, Matrix::A);
        match &self.args {
            Args::Repack(_) | Args::Slice(_) | Args::Reduce(_) if !multiplies => Ok(()),
            Args::Staged(_) if !multiplies && setting.stands_by => Ok(()),
            Args::Slice(args) => {
                let mut args = **args;
                (args.a.source.address, args.b.source.address) = (operands.a, operands.b);
                [args.a.copy, args.b.copy, _] = call.parts.copies;
                args.verdict = call.parts.verdict;
                let bytes = slicing::VERDICT_BYTES as usize;
                let clear = Command::Fill { address: args.verdict, bytes, value: 0 };
                // SAFETY: both read the factors, and write only their parts of the workspace.
                unsafe {
                    setting.device.backend().enqueue(clear, call.stream)?;
                    self.enqueue(args.blocks, &args, call)
                }
            }
            Args::Repack(args) => {
                let mut args = **args;
                let jobs = [&mut args.a, &mut args.b, &mut args.gate];
                for ((job, matrix), copy) in
                    jobs.into_iter().zip(Matrix::FACTORS).zip(call.parts.copies)
                {
                    (job.source, job.copy) = (operands.address(problem, matrix), copy);
                }
                // SAFETY: the jobs read the factors and write their parts of the workspace.
                unsafe { self.enqueue(args.blocks, &args, call) }
            }
            Args::Staged(args) => {
                let mut args = **args;
                bind_main(&mut args.gemm, setting, call);
                // SAFETY: the arguments name only the operands and the workspace.
                unsafe { self.enqueue(args.gemm.scheduler.workers, &args, call) }
            }
            Args::Tma(args) => {
                let mut args = **args;
                bind_main(&mut args.gemm, setting, call);
                settle_store_path(&mut args.gemm.epilogue, problem, operands);
                args.move_maps(setting.device.backend())?;
                let blocks = args.gemm.scheduler.workers * self.kernel.footprint().cluster_blocks;
                if setting.fit.counts_jobs {
                    let bytes = size_of::<u32>();
                    let clear = Command::Fill { address: call.parts.counter, bytes, value: 0 };
                    // SAFETY: the counter is a part of the workspace.
                    unsafe { setting.device.backend().enqueue(clear, call.stream)? };
                }
                // SAFETY: the arguments and their maps name only the operands and the workspace.
                unsafe { self.enqueue(blocks, &args, call) }
            }
            Args::Thin(args) => {
                let mut args = **args;
                bind_main(&mut args.gemm, setting, call);
                // SAFETY: the arguments name only the operands and the workspace.
                unsafe { self.enqueue(args.gemm.scheduler.workers, &args, call) }
            }
            Args::Reduce(args) => {
                let mut args = **args;
                args.scheduler.partials = call.parts.partials;
                args.scheduler.verdict = call.parts.verdict;
                args.epilogue.bind(problem, operands);
                // SAFETY: the arguments name only the operands and the workspace.
                unsafe {
                    self.enqueue(args.tiles_at_once * args.blocks_per_tile.value, &args, call)
                }
            }
        }
    }

    /// # Safety
    /// As for [`Function::launch`].
    unsafe fn enqueue(&self, blocks: u32, args: &impl Pod, call: &Call) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.function.launch(blocks, bytes_of(args), call.stream) }
    }
}

fn repack_args(Setting { problem, fit, .. }: &Setting) -> RepackArgs {
    let mut pieces = 0;
    let [a, b, gate] = std::array::from_fn(|index| {
        let job = fit.repacks[index].map(|repack| repack.job(problem, Matrix::FACTORS[index]));
        let (mut job, own_pieces) = job.unwrap_or_default();
        job.first_piece = pieces;
        pieces += own_pieces;
        job
    });
    RepackArgs { a, b, gate, pieces, blocks: pieces.min(MAX_BLOCKS) }
}

fn slice_args(Setting { problem, solution, fit, .. }: &Setting) -> SliceArgs {
    let [(a, pieces_of_a), (b, pieces_of_b)] = [Matrix::A, Matrix::B].map(|matrix| {
        let job = |copy| slicing::job(problem, matrix, MatrixArgs::new(problem, matrix), &copy);
        fit.repacks[matrix.side()].map(job).unwrap_or_default()
    });
    let (pieces, slice_depth) = (pieces_of_a + pieces_of_b, solution.slice_depth());
    SliceArgs { a, b, verdict: 0, slice_depth, pieces_of_a, pieces, blocks: pieces.min(MAX_BLOCKS) }
}

/// For a kernel that has `fusion` compiled in.
fn main_args(
    Setting { device, problem, solution, fit, stands_by }: &Setting,
    fusion: Fusion,
) -> Result<Args> {
    let gemm = |most_workers| GemmArgs {
        scheduler: SchedulerArgs::new(solution, problem, &fit.schedule, most_workers),
        factors: LoopArgs::new(solution, problem, fit, device.info().cache_bytes),
        epilogue: EpilogueArgs::new(problem),
    };
    // Blocks that only find that they are not needed should be few.
    let staged_blocks = if *stands_by { fit.schedule.workers } else { MAX_BLOCKS };
    match &solution.design {
        Design::Staged(_) => {
            let chiplets = Divisor::new(device.info().limits.chiplets);
            Ok(Args::Staged(Box::new(StagedArgs {
                gemm: gemm(staged_blocks),
                chiplets,
                unused: 0,
            })))
        }
        Design::Thin(thin) => {
            let Schedule { spread, workers, .. } = fit.schedule;
            Ok(Args::Thin(Box::new(ThinArgs::new(thin, problem, spread, gemm(workers)))))
        }
        Design::Tma(tma) => {
            let mut args = TmaArgs::new(
                device.backend(),
                problem,
                solution.loop_family().input,
                tma,
                gemm(fit.schedule.workers),
            )?;
            let takes =
                fusion == Fusion::of(problem) && stores_from_accumulators(solution, problem);
            args.gemm.epilogue.flags |= flag::when(takes, flag::IN_ACCUMULATORS);
            Ok(Args::Tma(Box::new(args)))
        }
    }
}

fn reduce_args(
    Setting { device, problem, solution, fit, .. }: &Setting,
    reduction: Reduction,
) -> ReduceArgs {
    let ([rows, columns], shared_tiles) = (fit.schedule.slot_sides(), fit.schedule.shared_tiles);
    let elements = u64::from(shared_tiles) * u64::from(rows * columns);
    let thread_elements = reduction.thread_elements(elements, device.info().limits.compute_units);
    let threads = rows * columns / thread_elements * reduction.slot_lanes(thread_elements);
    let blocks_per_tile = threads.div_ceil(Reduction::FOOTPRINT.threads);
    ReduceArgs {
        scheduler: SchedulerArgs::new(solution, problem, &fit.schedule, MAX_BLOCKS),
        epilogue: EpilogueArgs::new(problem),
        thread_elements,
        tiles_at_once: shared_tiles.min(MAX_BLOCKS / blocks_per_tile),
        blocks_per_tile: Divisor::new(blocks_per_tile),
        squares_down: Divisor::new(rows / 8),
    }
}

fn bind_main(args: &mut GemmArgs, Setting { problem, fit, .. }: &Setting, call: &Call) {
    args.epilogue.bind(problem, call.operands);
    (args.scheduler.ends, args.scheduler.counter) = (call.operands.ends, call.parts.counter);
    args.factors.gather = call.operands.gather;
    if !call.operands.uses(problem, Matrix::A) {
        args.factors.k = 0;
        return args.scheduler.drop_product();
    }
    (args.scheduler.partials, args.scheduler.verdict) = (call.parts.partials, call.parts.verdict);
    if problem.a.scaling.is_by_blocks() {
        args.factors.bind_block_scales(problem, call.operands);
    }
    let LoopArgs { a, b, gate, .. } = &mut args.factors;
    for (index, (factor, matrix)) in [a, b, gate].into_iter().zip(Matrix::FACTORS).enumerate() {
        factor.address = match fit.repacks[index] {
            Some(_) => call.parts.copies[index],
            None if problem.has(matrix) => call.operands.address(problem, matrix),
            None => 0,
        };
    }
}

/// The scalars can still rule the TMA loop's fast store paths out. C comes by TMA only for those.
fn settle_store_path(args: &mut EpilogueArgs, problem: &Problem, operands: &Operands) {
    let lacks_c = args.c.address != 0 && args.c.flags & flag::MAPPED == 0;
    let needs_f64 = problem.output == DType::I32 && operands.alpha != Coefficient::ONE;
    if lacks_c || needs_f64 {
        args.flags &= !flag::IN_ACCUMULATORS;
    }
    if args.c.address == 0 || args.flags & flag::IN_ACCUMULATORS == 0 {
        args.c.flags &= !flag::MAPPED;
    }
}
