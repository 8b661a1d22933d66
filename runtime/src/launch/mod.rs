//! A plan: loaded kernels and everything about their launch that addresses do not change.

pub mod args;
mod reciprocals;
mod reduction;
mod streaming;
mod tensor_maps;

use std::sync::Arc;

use args::{GemmArgs, Reciprocals, RepackArgs, RepackJob, flag};
use bytemuck::bytes_of;
use reduction::Reduction;
use tensor_maps::TensorMaps;

use crate::{
    Batching, Bias, Design, Device, Error, Fit, Kernel, Matrix, Op, Operands, Problem, RawStream,
    Region, Repack, Result, Scale, Solution, backend::Function,
};

/// HIP limits a grid to 2^32 threads. Kernels loop over jobs beyond their grid.
const MAX_BLOCKS: u32 = 1 << 21;

/// Scratch memory that one launch may use until it completes. Its contents do not matter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Workspace {
    /// A device address.
    pub address: u64,
    /// The size.
    pub bytes: u64,
}

impl Workspace {
    /// No workspace.
    pub const NONE: Self = Self { address: 0, bytes: 0 };
}

/// The loaded kernels of a plan.
#[derive(Clone)]
pub(crate) struct Functions {
    pub repack: Option<Arc<dyn Function>>,
    pub gemm: Arc<dyn Function>,
    pub reduce: Option<Arc<dyn Function>>,
}

/// A problem, ready to launch any number of times from any thread.
pub struct Plan {
    device: Device,
    problem: Problem,
    solution: Arc<Solution>,
    fit: Fit,
    /// Absent when D is empty.
    functions: Option<Functions>,
    reduction: Reduction,
    reciprocals: Reciprocals,
    /// Whether A and B should leave the cache first.
    streams: [bool; 2],
    maps: TensorMaps,
    /// Whether launches go into the trace. Those of tuning and of first-use checks do not.
    traced: bool,
}

impl Plan {
    pub(crate) fn new(
        device: Device,
        problem: Problem,
        solution: Arc<Solution>,
        fit: Fit,
        functions: Option<Functions>,
    ) -> Self {
        let reduction = Reduction::new(&solution, &fit.schedule, &device.info().limits);
        Self {
            reduction,
            reciprocals: match functions {
                Some(_) => Reciprocals::new(&solution, &fit.schedule, reduction),
                None => Reciprocals::default(),
            },
            streams: streaming::streams(&problem, &fit, device.info().cache_bytes),
            device,
            problem,
            solution,
            fit,
            functions,
            maps: TensorMaps::default(),
            traced: false,
        }
    }

    /// The same plan, with its launches recorded if `MACROTILE_TRACE` is set.
    pub(crate) fn traced(self) -> Result<Self> {
        Ok(Self { traced: crate::trace::is_on()?, ..self })
    }

    /// The problem.
    pub fn problem(&self) -> &Problem {
        &self.problem
    }

    /// The solution that runs it.
    pub fn solution(&self) -> &Arc<Solution> {
        &self.solution
    }

    /// How the solution runs it.
    pub fn fit(&self) -> &Fit {
        &self.fit
    }

    /// The workspace that [`launch`](Self::launch) needs.
    pub fn workspace_bytes(&self) -> u64 {
        self.fit.workspace_bytes()
    }

    /// Enqueues the GEMM. This never compiles, allocates or synchronises, so a graph can capture it.
    ///
    /// # Safety
    /// The operands must be device memory laid out as the problem says, and `stream` must belong
    /// to the plan's device. Until the GEMM completes, the operands and workspace must stay
    /// alive, and nothing else may touch D or the workspace or write the inputs. The outputs of
    /// a pointer array must overlap neither each other nor any input.
    pub unsafe fn launch(
        &self,
        operands: &Operands,
        workspace: Workspace,
        stream: RawStream,
    ) -> Result<()> {
        operands.validate(&self.problem)?;
        let Some(functions) = &self.functions else { return Ok(()) };
        let parts = self.divide(workspace, operands)?;
        let mut args = self.gemm_args(operands, parts[2]);
        // SAFETY: the arguments stay within the operands and workspace that the caller vouches for.
        let launch = |function: &dyn Function, blocks: u32, args: &[u8]| unsafe {
            function.launch(blocks, args, stream)
        };

        if let Some(function) = functions.repack.as_deref().filter(|_| args.k > 0) {
            let [a, b] = [Matrix::A, Matrix::B].map(|matrix| {
                let repack = self.fit.repacks[matrix as usize];
                repack
                    .map(|repack| self.redirect(&mut args, matrix, repack, parts[matrix as usize]))
                    .unwrap_or_default()
            });
            launch(
                function,
                (a.pieces + b.pieces).min(MAX_BLOCKS),
                bytes_of(&RepackArgs { a, b }),
            )?;
        }
        let jobs = args.whole_tiles + args.shares;
        match &self.solution.design {
            Design::Staged(_) => launch(&*functions.gemm, jobs.min(MAX_BLOCKS), bytes_of(&args))?,
            Design::Tma(tma) => {
                let blocks =
                    jobs.min(self.fit.schedule.workers) * self.solution.footprint.cluster_blocks;
                args.prefetch = tma.prefetch;
                let args = self.maps.arguments(self.device.backend(), &self.problem, tma, &args)?;
                launch(&*functions.gemm, blocks, bytes_of(&args))?;
            }
        }
        if let Some(function) = functions.reduce.as_deref().filter(|_| args.shares > 0) {
            args.flags |= self.reduction.flag;
            launch(function, self.reduction.blocks, bytes_of(&args))?;
        }
        if self.traced {
            crate::trace::record(&self.problem, operands);
        }
        Ok(())
    }

    /// The addresses of the workspace's parts.
    fn divide(&self, workspace: Workspace, operands: &Operands) -> Result<[u64; 3]> {
        let needed = self.workspace_bytes();
        if needed == 0 {
            return Ok([0; 3]);
        }
        if workspace.bytes < needed || !(1..1 << 63).contains(&workspace.address) {
            let rule = format!(
                "the plan needs {needed} bytes, and {} are offered at {:#x}",
                workspace.bytes, workspace.address
            );
            return Err(Error::argument("workspace", rule));
        }
        let scratch = Region::contiguous(workspace.address, needed);
        for matrix in
            Matrix::ALL.into_iter().filter(|_| self.problem.batching != Batching::Pointers)
        {
            if operands.uses(&self.problem, matrix)
                && self.problem.region(matrix, operands.address(matrix)).overlaps(&scratch)
            {
                return Err(Error::argument("workspace", format!("it overlaps {}", matrix.name())));
            }
        }
        let (start, [a, b, _]) =
            (workspace.address.next_multiple_of(Fit::PART_ALIGNMENT), self.fit.parts());
        Ok([start, start + a, start + a + b])
    }

    fn gemm_args(&self, operands: &Operands, partials: u64) -> GemmArgs {
        let (problem, schedule) = (&self.problem, &self.fit.schedule);
        let pointers = problem.batching == Batching::Pointers;
        let stride = |matrix| if problem.batch > 1 { problem.layout(matrix).stride } else { 0 };
        let flags = [
            (flag::A_STREAMS, self.streams[0]),
            (flag::B_STREAMS, self.streams[1]),
            (flag::A_POINTERS | flag::B_POINTERS | flag::OUTPUT_POINTERS, pointers),
            (flag::CONJUGATE_A, problem.trans.0 == Op::C),
            (flag::CONJUGATE_B, problem.trans.1 == Op::C),
            (flag::READ_C, operands.uses(problem, Matrix::C)),
            (flag::BIAS_PER_COLUMN, matches!(operands.bias, Bias::PerColumn(_))),
            (flag::SCALE_A_VECTOR, matches!(operands.scale_a, Scale::PerRow(_))),
            (flag::SCALE_B_VECTOR, matches!(operands.scale_b, Scale::PerRow(_))),
        ];
        let [tile_m, tile_n] = self.solution.worker_tile();
        // With no product to add, every tile is a whole tile of no iterations.
        let without_product = GemmArgs {
            c: operands.c,
            d: operands.d,
            bias: operands.bias.address(),
            ldc: problem.c.ld,
            ldd: problem.d.ld,
            stride_c: stride(Matrix::C),
            stride_d: stride(Matrix::D),
            beta_re: operands.beta.re,
            beta_im: operands.beta.im,
            m: problem.m as u32,
            n: problem.n as u32,
            flags: flags.into_iter().filter(|flag| flag.1).map(|flag| flag.0).sum(),
            activation: operands.activation as u32,
            tile_order: self.solution.tile_order,
            tile_m,
            tile_n,
            tiles_m: schedule.tiles_m,
            tiles_n: schedule.tiles_n,
            whole_tiles: schedule.whole_tiles + schedule.shared_tiles,
            by: self.reciprocals,
            ..GemmArgs::default()
        };
        if !operands.uses(problem, Matrix::A) {
            return without_product;
        }
        GemmArgs {
            a: operands.a,
            b: operands.b,
            scale_a: operands.scale_a.address(),
            scale_b: operands.scale_b.address(),
            partials,
            lda: problem.a.ld,
            ldb: problem.b.ld,
            stride_a: stride(Matrix::A),
            stride_b: stride(Matrix::B),
            alpha_re: operands.alpha.re,
            alpha_im: operands.alpha.im,
            k: problem.k as u32,
            iterations: schedule.iterations,
            whole_tiles: schedule.whole_tiles,
            shared_tiles: schedule.shared_tiles,
            shares: schedule.shares,
            share_iterations: schedule.share_iterations,
            tile_pitch: schedule.tile_pitch,
            ..without_product
        }
    }

    /// Points `args` at the copy of A or B, and returns the job that makes the copy.
    fn redirect(
        &self,
        args: &mut GemmArgs,
        matrix: Matrix,
        repack: Repack,
        copy: u64,
    ) -> RepackJob {
        let (address, ld, stride, pointer_flag) = match matrix {
            Matrix::A => (&mut args.a, &mut args.lda, &mut args.stride_a, flag::A_POINTERS),
            _ => (&mut args.b, &mut args.ldb, &mut args.stride_b, flag::B_POINTERS),
        };
        let (source, element) =
            (self.problem.region(matrix, *address), self.problem.input.bytes() as u64);
        let squares = |side: u64| side.div_ceil(Kernel::TRANSPOSE_SIDE.into());
        let pieces = match repack.transpose {
            true => squares(source.columns) * squares(repack.columns) * repack.entries,
            false => (repack.bytes() / 16).div_ceil(Kernel::REPACK_CHUNKS.into()),
        };
        let job = RepackJob {
            source: source.address,
            source_column_pitch: source.column_pitch,
            source_entry_pitch: source.entry_pitch,
            column_bytes: source.column_bytes,
            copy,
            copy_column_pitch: repack.column_pitch,
            columns: source.columns as u32,
            entries: repack.entries as u32,
            pointers: args.flags & pointer_flag,
            transpose_bytes: if repack.transpose { element as u32 } else { 0 },
            pieces: pieces as u32,
            unused: 0,
        };
        *address = copy;
        *ld = repack.column_pitch / element;
        *stride = if repack.entries > 1 { *ld * repack.columns } else { 0 };
        args.flags &= !pointer_flag;
        job
    }
}
