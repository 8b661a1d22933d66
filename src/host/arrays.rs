//! Products of host arrays of any rank, with any epilogue.

use std::sync::Arc;

use macrotile_runtime::{
    Buffer, Context, Error, Result, Scratch, Stream,
    backend::{Command, Transfer},
};

use crate::{
    call::{
        array::RawArray,
        array_gemm::ArrayGemm,
        folded::Folded,
        launch::gemm_with_allocator,
        operand::{Operand, PerOperand, Rejection},
    },
    host::{
        compaction::Compaction,
        gemm::{HostGemm, Residence, check_tileable},
        tiling::Tiling,
    },
};

/// Larger copies are freed after their call, which took far longer than allocating.
const MAX_KEPT_BYTES: usize = 64 << 20;

/// Runs an [`ArrayGemm`] whose arrays are in host memory. A product that [`HostGemm`] takes goes
/// there, and may be larger than the device's memory. Any other is uploaded whole.
pub struct HostArrays {
    context: Arc<Context>,
    tiled: HostGemm,
    stream: Stream,
    copies: PerOperand<Scratch>,
    workspace: Scratch,
}

impl HostArrays {
    /// Makes the streams. Memory is allocated as products need it.
    pub fn new(context: impl Into<Arc<Context>>) -> Result<Self> {
        let context = context.into();
        let tiled = HostGemm::new(context.clone(), Tiling::default())?;
        let (stream, (copies, workspace)) = (context.device().stream()?, Default::default());
        Ok(Self { context, tiled, stream, copies, workspace })
    }

    /// Multiplies, and waits.
    ///
    /// # Safety
    /// The arrays must be in host memory. During the call, nothing else may touch the results or
    /// write the inputs.
    pub unsafe fn run(&mut self, product: &ArrayGemm) -> Result<(), Rejection> {
        let folded = Folded::new(product)?;
        let mut needs_upload = false;
        folded.for_each(
            &product.addresses(),
            [product.alpha, product.beta],
            |problem, operands| {
                needs_upload = !folded.is_single() || check_tileable(problem, operands).is_err();
                if needs_upload {
                    return Ok(());
                }
                // SAFETY: passed on to the caller.
                unsafe { self.tiled.run_raw(problem, operands, Residence::Host) }
                    .map_err(|failure| failure.cause)
            },
        )?;
        if let Some(groups) = folded.groups() {
            // SAFETY: the caller vouches for the arrays, and folding has checked their alignment.
            unsafe { groups.check_on_host() }?;
        }
        if !needs_upload {
            return Ok(());
        }
        // SAFETY: passed on to the caller.
        let outcome = unsafe { self.run_whole(product) };
        for scratch in self.copies.iter_mut().chain([&mut self.workspace]) {
            scratch.release_over(MAX_KEPT_BYTES);
        }
        outcome
    }

    /// Uploads the elements of every input, multiplies, and downloads the results.
    unsafe fn run_whole(&mut self, product: &ArrayGemm) -> Result<(), Rejection> {
        let Self { context, stream, copies, workspace, .. } = self;
        let results = || product.arrays().filter(|(operand, _)| operand.is_result());
        // Downloading a result whole would overwrite whatever lies in its gaps.
        let has_gaps = |it: &RawArray| Compaction::of(it).bytes() as u64 != it.span_bytes();
        if let Some((operand, array)) = results().find(|(_, array)| has_gaps(array)) {
            return Err(Rejection::Layout(operand, array.shape.clone()));
        }
        let mut uploaded = product.clone();
        for (operand, array) in
            product.arrays().filter(|it| it.0 != Operand::C || product.reads_c())
        {
            let compaction = Compaction::of(&array.storage());
            let buffer = copies[operand as usize].reserve(context.device(), compaction.bytes())?;
            if !operand.is_result() {
                // SAFETY: the caller vouches for the array.
                unsafe { upload(&compaction, buffer, stream) }?;
            }
            let (address, strides) = (buffer.address(), compaction.strides);
            uploaded.set(operand, RawArray { address, strides, ..array.clone() });
        }
        let (addresses, scalars) = (uploaded.addresses(), [product.alpha, product.beta]);
        Folded::new(&uploaded)?.for_each(&addresses, scalars, |problem, operands| {
            let allocate = |bytes| Ok(workspace.reserve(context.device(), bytes)?.address());
            // SAFETY: every array is in scratch now, which only this stream uses.
            unsafe { gemm_with_allocator(context, problem, operands, stream.raw(), allocate) }
        })?;
        for (operand, array) in results() {
            let (from, bytes) = (addresses[operand as usize], array.span_bytes() as usize);
            let download = Transfer::contiguous(from, array.address, bytes);
            // SAFETY: a result has no gaps, so its copy has the same size and layout.
            unsafe { stream.enqueue(Command::Copy(download)) }?;
        }
        Ok(stream.synchronize()?)
    }
}

/// Copies an array's elements into `buffer`, and waits.
///
/// # Safety
/// The array must be in host memory.
unsafe fn upload(compaction: &Compaction, buffer: &mut Buffer, stream: &Stream) -> Result<()> {
    // SAFETY: passed on to the caller.
    let mut runs = unsafe { compaction.runs() };
    if compaction.is_contiguous() {
        return runs.try_for_each(|whole| stream.write(buffer, 0, whole));
    }
    let mut gathered = Vec::new();
    gathered
        .try_reserve_exact(compaction.bytes())
        .map_err(|_| Error::OutOfMemory(compaction.bytes()))?;
    runs.for_each(|run| gathered.extend_from_slice(run));
    stream.write(buffer, 0, &gathered)
}
