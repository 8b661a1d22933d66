//! Puts a case on a device, runs kernels on it, and looks at everything that they could touch.

use std::sync::Arc;

use macrotile_runtime::{
    Batching, Buffer, Coefficient, Context, Device, Error, Matrix, Operands, Plan, Result, Scratch,
    Solution, Stream, Workspace,
    backend::{Command, Transfer},
};

use crate::check::{
    case::Case,
    fault::Fault,
    image::{GUARD_BYTES, Image, Images},
    reference::Reference,
};

/// Reused buffers start at this size, so that few ever grow.
const SMALLEST_BYTES: usize = 4 << 20;
/// A larger buffer is not kept for the next case.
const LARGEST_KEPT_BYTES: usize = 256 << 20;

/// Where operands are put.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allocation {
    /// Each input ends with an allocation of its own, so the emulator and compute-sanitizer
    /// catch a read of one byte too far.
    Exact,
    /// Buffers are kept from case to case, with guards of NaN around each operand.
    Reused,
}

impl Allocation {
    /// Exact on the emulator, where it is free, and reused on a GPU, where it is slow.
    pub fn usual(device: &Device) -> Self {
        if device.info().target.emulated { Self::Exact } else { Self::Reused }
    }
}

/// One thread's stream and memory.
pub struct Rig {
    stream: Stream,
    allocation: Allocation,
    buffers: Vec<Scratch>,
    workspace: Scratch,
    /// Page-locked, so that copies do not hold up the driver's other threads.
    staging: Scratch,
}

/// Makes `slot` a buffer of at least `bytes`, and returns its address.
fn reserve(
    slot: &mut Scratch,
    bytes: usize,
    allocation: Allocation,
    alloc: impl FnOnce(usize) -> Result<Buffer>,
) -> Result<u64> {
    let reuse = allocation == Allocation::Reused && bytes <= LARGEST_KEPT_BYTES;
    if !reuse {
        *slot = Scratch::default();
    }
    let size = if reuse { bytes.next_power_of_two().max(SMALLEST_BYTES) } else { bytes };
    Ok(slot.reserve_with(bytes, || alloc(size))?.address())
}

impl Rig {
    /// The most host memory that one case may need.
    pub const MAX_HOST_BYTES: f64 = (16u64 << 30) as f64;

    /// A rig with a stream of its own.
    pub fn new(device: &Device, allocation: Allocation) -> Result<Self> {
        let stream = device.stream()?;
        let (buffers, workspace, staging) = Default::default();
        Ok(Self { stream, allocation, buffers, workspace, staging })
    }

    /// Its stream.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// About how much host memory a case needs, or why it cannot be checked.
    pub fn host_bytes(case: &Case) -> Result<f64> {
        let problem = &case.problem;
        problem.validate()?;
        case.routing.check_lengths(problem)?;
        let mut nothing = *problem;
        nothing.m = 0;
        case.blank_operands().validate(&nothing)?;
        if case.in_place && problem.c != problem.d {
            return Err(Error::argument("c", "it can be D only if their layouts are equal"));
        }
        let image = |matrix| {
            let region = problem.region(matrix, 0);
            let pitch = region.column_pitch.min(region.column_bytes + 2 * GUARD_BYTES);
            let copies = if case.uses(matrix) { 3.0 * problem.entries(matrix) as f64 } else { 0.0 };
            copies * (pitch.max(region.column_bytes) as f64 * region.columns as f64 + 8.0)
        };
        let references = problem.epilogue.gating().products() + u32::from(problem.has(Matrix::Aux));
        let reference = 24.0 * f64::from(references) * problem.m as f64 * problem.n as f64;
        let bytes = problem.matrices().map(image).sum::<f64>()
            + reference * problem.entries(Matrix::D) as f64;
        if bytes > Self::MAX_HOST_BYTES {
            let gib = bytes / f64::from(1 << 30);
            let rule = format!("checking {problem} needs {gib:.0} GiB of memory; the limit is 16");
            return Err(Error::argument("problem", rule));
        }
        Ok(bytes)
    }

    /// Makes a case's operands, computes its reference, and copies it to the device.
    pub fn load<'a>(&'a mut self, case: &'a Case) -> Result<Trial<'a>> {
        Self::host_bytes(case)?;
        let (operands, references) = (case.blank_operands(), Vec::new());
        let mut trial = Trial {
            rig: self,
            case,
            operands,
            placed: Vec::new(),
            result_count: 0,
            references,
            staged: 0,
        };
        if !case.problem.is_empty() {
            trial.fill()?;
        }
        Ok(trial)
    }

    fn guard_bytes(&self) -> [u64; 2] {
        // Only the emulator reports a write past the end of an allocation by itself.
        match (self.allocation, self.stream.device().info().target.emulated) {
            (Allocation::Exact, true) => [0, 0],
            (Allocation::Exact, false) => [0, GUARD_BYTES],
            (Allocation::Reused, _) => [GUARD_BYTES; 2],
        }
    }
}

/// An image on the device.
struct Placed {
    image: Image,
    address: u64,
    /// Where its bytes are in each part of the staging buffer.
    staged_at: usize,
}

/// The parts of the staging buffer: every image, every image as read back, and then the results as
/// read back after the second run, followed by the workspace's guard.
#[derive(Clone, Copy)]
enum Part {
    Original,
    ReadBack,
    SecondRun,
}

/// A case on a device.
pub struct Trial<'a> {
    rig: &'a mut Rig,
    case: &'a Case,
    operands: Operands,
    /// The results first. Empty if D is.
    placed: Vec<Placed>,
    result_count: usize,
    /// One for each result, unless ends or indices are unsound and leave their values open.
    references: Vec<Reference>,
    /// The size of all images together.
    staged: usize,
}

impl Trial<'_> {
    /// The call's arguments, valid while the trial lives.
    pub fn operands(&self) -> Operands {
        self.operands
    }

    /// Checks one solution, with no fallback. Returns the largest error of any element.
    pub fn check_solution(
        &mut self,
        context: &Context,
        solution: &Arc<Solution>,
    ) -> Result<f64, Fault> {
        if !context.device().is(self.rig.stream.device()) {
            return Err(Error::argument("context", "it is not of the rig's device").into());
        }
        self.check_plan(&context.plan_with(solution, &self.case.problem)?)
    }

    /// The same for a plan of the case's problem on the rig's device.
    pub(super) fn check_plan(&mut self, plan: &Plan) -> Result<f64, Fault> {
        self.check(plan.workspace_bytes(), |operands, workspace, stream| {
            // SAFETY: the trial holds this problem's operands on the plan's device, and waits.
            unsafe { plan.launch(operands, workspace, stream.raw()) }
        })
    }

    /// Calls `launch` twice, each time on fresh results and a dirty workspace, and checks those,
    /// the guards, the inputs, and that both runs agree. Returns the largest error of any element.
    pub fn check(
        &mut self,
        workspace_bytes: u64,
        mut launch: impl FnMut(&Operands, Workspace, &Stream) -> Result<()>,
    ) -> Result<f64, Fault> {
        if self.placed.is_empty() {
            return Ok(launch(&self.operands, Workspace::NONE, &self.rig.stream).map(|()| 0.0)?);
        }
        let guard = if workspace_bytes > 0 { self.rig.guard_bytes()[1] as usize } else { 0 };
        let enqueued = self.enqueue_runs(workspace_bytes, guard, &mut launch);
        let outcome = enqueued.and(self.rig.stream.synchronize()).map_err(Fault::from);
        let outcome = outcome.and_then(|()| self.inspect(guard));
        if outcome.is_err() {
            // The next kernel must not be blamed for what this one did to the inputs.
            let _ = self.upload(self.inputs());
        }
        outcome
    }

    /// The results of a check that has just passed, with their gaps and guards.
    pub(super) fn result_bytes(&self) -> Vec<u8> {
        let bytes = |result: &Placed| {
            let start = self.staging(Part::SecondRun, result) as *const u8;
            // SAFETY: the staging buffer has these bytes, and the check waited for their copy.
            unsafe { std::slice::from_raw_parts(start, result.image.bytes.len()) }
        };
        Vec::from_iter(self.results().iter().map(bytes)).concat()
    }

    fn fill(&mut self) -> Result<()> {
        let (case, device) = (self.case, self.rig.stream.device().clone());
        let images = Images::new(case, self.rig.guard_bytes());
        if images.routing.is_sound(&case.problem) {
            self.references = Reference::of_results(case, &images, device.info().target);
        }
        self.place_all(images)?;
        let bytes = self.workspace_guard_at() + GUARD_BYTES as usize;
        reserve(&mut self.rig.staging, bytes, Allocation::Reused, |size| {
            device.alloc_pinned(size)
        })?;
        for placed in &self.placed {
            let (bytes, to) =
                (&placed.image.bytes, self.staging(Part::Original, placed) as *mut u8);
            // SAFETY: the buffer was just sized for this, and the last trial waited for its copies.
            unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        }
        self.upload(&self.placed)
    }

    /// Allocates for every image, and notes the addresses in the operands.
    fn place_all(&mut self, images: Images) -> Result<()> {
        let Images { factors, c, results, biases, scales, scalars, scale_d, indices, .. } = images;
        self.result_count = results.len();
        results.into_iter().try_for_each(|image| self.place(image).map(drop))?;
        let d = self.matrix_argument(0)?;
        let aux = if self.case.problem.has(Matrix::Aux) { self.matrix_argument(1)? } else { 0 };
        let amax = self.results().iter().find(|result| result.image.name == "amax");
        let amax = amax.map_or(0, |amax| amax.address + amax.image.entries[0]);
        let mut matrix = |image: Option<Image>| {
            let Some(image) = image else { return Ok(0) };
            self.place(image)?;
            self.matrix_argument(self.placed.len() - 1)
        };
        let [a, b, gate] = factors.map(&mut matrix);
        let (mut a, b, mut gate, c) = (a?, b?, gate?, matrix(c)?);
        if let Some(parity) = self.case.row_parity(Matrix::A).filter(|_| a != 0) {
            let element = self.case.problem.input().bytes() as u64;
            (a, gate) = (a + parity * element, a + (1 - parity) * element);
        }
        let Operands { alpha, beta, block_strides, .. } = self.operands;
        let mut vector = |image: Option<Image>| image.map_or(Ok(0), |image| self.place(image));
        let [bias, gate_bias] = biases.map(&mut vector);
        let [scale_a, scale_b, gate_scale] = scales.map(&mut vector);
        let [ends, gather, scatter] = indices.map(&mut vector);
        let scale_d = vector(scale_d)?;
        let [alpha_address, beta_address] = scalars.map(vector);
        let scalar = |host, address| if address == 0 { host } else { Coefficient::Device(address) };
        self.operands = Operands {
            c: if self.case.in_place { d } else { c },
            gate,
            aux,
            alpha: scalar(alpha, alpha_address?),
            beta: scalar(beta, beta_address?),
            bias: bias?,
            gate_bias: gate_bias?,
            scale_a: scale_a?,
            scale_b: scale_b?,
            gate_scale: gate_scale?,
            block_strides,
            scale_d,
            amax,
            ends: ends?,
            gather: gather?,
            scatter: scatter?,
            ..Operands::new(a, b, d)
        };
        Ok(())
    }

    /// Allocates for an image, and returns the address of its first entry.
    fn place(&mut self, image: Image) -> Result<u64> {
        let (rig, index) = (&mut *self.rig, self.placed.len());
        rig.buffers.resize_with(rig.buffers.len().max(index + 1), Scratch::default);
        let alloc = |size| rig.stream.device().alloc(size);
        let address = reserve(&mut rig.buffers[index], image.size as usize, rig.allocation, alloc)?;
        let (first, staged_at) = (address + image.entries[0], self.staged);
        self.staged += image.bytes.len().next_multiple_of(256);
        self.placed.push(Placed { image, address, staged_at });
        Ok(first)
    }

    /// The argument for a placed matrix: its address, or that of a new pointer array.
    fn matrix_argument(&mut self, index: usize) -> Result<u64> {
        let Placed { image, address, .. } = &self.placed[index];
        match self.case.problem.batching {
            Batching::Pointers => self.place(image.pointers(*address)),
            _ => Ok(address + image.entries[0]),
        }
    }

    fn results(&self) -> &[Placed] {
        &self.placed[..self.result_count]
    }

    fn inputs(&self) -> &[Placed] {
        &self.placed[self.result_count..]
    }

    /// Where the workspace's guard is read back to, from the start of the staging buffer.
    fn workspace_guard_at(&self) -> usize {
        2 * self.staged + self.inputs().first().map_or(self.staged, |input| input.staged_at)
    }

    fn staging_address(&self, offset: usize) -> u64 {
        self.rig.staging.address() + offset as u64
    }

    fn staging(&self, part: Part, placed: &Placed) -> u64 {
        self.staging_address(part as usize * self.staged + placed.staged_at)
    }

    fn upload(&self, images: &[Placed]) -> Result<()> {
        images.iter().try_for_each(|placed| self.copy(placed, Part::Original))
    }

    /// Enqueues a copy from the original, or into one of the other parts.
    fn copy(&self, placed: &Placed, part: Part) -> Result<()> {
        placed.image.segments.iter().try_for_each(|segment| {
            let host = self.staging(part, placed) + segment.mirror.start as u64;
            let device = placed.address + segment.offset;
            let (from, to) =
                if let Part::Original = part { (host, device) } else { (device, host) };
            let copy = Command::Copy(Transfer::contiguous(from, to, segment.mirror.len()));
            // SAFETY: both sides are the rig's, which waits before it reads or reuses them.
            unsafe { self.rig.stream.enqueue(copy) }
        })
    }

    fn enqueue_runs(
        &mut self,
        bytes: u64,
        guard: usize,
        launch: &mut dyn FnMut(&Operands, Workspace, &Stream) -> Result<()>,
    ) -> Result<()> {
        let (rig, mut workspace) = (&mut *self.rig, Workspace::NONE);
        if bytes > 0 {
            // Any address must do. With this one, the plan's aligned parts use the very last byte.
            let size = 1 + bytes as usize + guard;
            let alloc = |size| rig.stream.device().alloc(size);
            let address = 1 + reserve(&mut rig.workspace, size, rig.allocation, alloc)?;
            workspace = Workspace { address, bytes };
        }
        let stream = &self.rig.stream;
        for part in [Part::ReadBack, Part::SecondRun] {
            self.upload(self.results())?;
            if bytes > 0 {
                let (address, bytes) = (workspace.address, bytes as usize + guard);
                // SAFETY: the range was reserved above.
                unsafe { stream.enqueue(Command::Fill { address, bytes, value: 0xff })? };
            }
            launch(&self.operands, workspace, stream)?;
            self.results().iter().try_for_each(|result| self.copy(result, part))?;
        }
        if guard > 0 {
            let to = self.staging_address(self.workspace_guard_at());
            let copy = Transfer::contiguous(workspace.address + bytes, to, guard);
            // SAFETY: the workspace and the staging buffer were both sized with this guard.
            unsafe { stream.enqueue(Command::Copy(copy))? };
        }
        self.inputs().iter().try_for_each(|placed| self.copy(placed, Part::ReadBack))
    }

    /// Judges what has been read back. The stream must be idle.
    fn inspect(&mut self, workspace_guard: usize) -> Result<f64, Fault> {
        let staged = |address: u64, length: usize| {
            // SAFETY: the staging buffer has these bytes, and each range is asked for only once.
            unsafe { std::slice::from_raw_parts_mut(address as *mut u8, length) }
        };
        let read_back =
            |part, placed: &Placed| staged(self.staging(part, placed), placed.image.bytes.len());
        let (mut largest_error, mut same_bits) = (0.0, true);
        for (index, result) in self.results().iter().enumerate() {
            let (image, first) = (&result.image, read_back(Part::ReadBack, result));
            if let Some(reference) = self.references.get(index) {
                largest_error = reference.compare(image, first)?.max(largest_error);
                same_bits &= first == read_back(Part::SecondRun, result);
            }
            for (entry, column) in image.columns() {
                let column = image.column(entry, column);
                first[column.clone()].copy_from_slice(&image.bytes[column]);
            }
            if let Some(offset) = image.first_change(first) {
                return Err(Fault::Stray { name: image.name, offset });
            }
        }
        for input in self.inputs() {
            if let Some(offset) = input.image.first_change(read_back(Part::ReadBack, input)) {
                return Err(Fault::Changed { name: input.image.name, offset });
            }
        }
        let guard = staged(self.staging_address(self.workspace_guard_at()), workspace_guard);
        if guard.iter().any(|&byte| byte != 0xff) {
            return Err(Fault::Workspace);
        }
        if same_bits { Ok(largest_error) } else { Err(Fault::Drift) }
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        // Copies may still be reading the staging buffer. A failure shows again at the next use.
        let _ = self.rig.stream.synchronize();
        let Rig { buffers, workspace, staging, .. } = &mut *self.rig;
        for slot in buffers.iter_mut().chain([workspace, staging]) {
            slot.release_over(LARGEST_KEPT_BYTES);
        }
    }
}
