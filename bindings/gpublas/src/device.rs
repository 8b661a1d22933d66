//! The caller's current device, and running a product on it.

use std::{
    collections::BTreeMap,
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use macrotile::{
    Arithmetic, Complex64, Context, DType, DeviceId, Error, Operands, Problem, RawStream, Result,
    backend::{Command, Transfer},
    environment::memory_limit,
    gemm_with_allocator,
};
use parking_lot::RwLock;

use crate::{
    platform::{Driver, Platform, Sequence},
    workspace::Workspaces,
};

/// A device's state. Calls have no handle of ours, so it lives as long as the process.
pub struct Gpu {
    context: Context,
    platform: Platform,
    /// The emulator has none.
    driver: Option<&'static Driver>,
    workspaces: Workspaces,
    /// Set once it is known that there is no compiler, so that later calls do not look again.
    lacks_tools: AtomicBool,
}

/// Why a product did not run.
pub enum Failure {
    /// Nothing was written, so the vendor can have the call. An error is news to the user.
    Declined(Option<Error>),
    /// The result may be partly written.
    Broken(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Declined(Some(error))
    }
}

/// A call that is the vendor's in the ordinary way.
pub const DECLINED: Failure = Failure::Declined(None);

impl Gpu {
    /// This thread's current device, or the emulator if `MACROTILE_DEVICE` names it.
    pub fn current(platform: Platform) -> Result<&'static Self, Failure> {
        static EMULATOR: LazyLock<Option<DeviceId>> = LazyLock::new(|| {
            let named = DeviceId::from_env().inspect_err(|error| macrotile::warn!("{error}"));
            named.ok().flatten().filter(|id| matches!(id, DeviceId::Emulator(_)))
        });
        /// By platform and context. One that could not be opened is not tried again.
        static OPENED: RwLock<BTreeMap<(u8, u64), Option<&Gpu>>> = RwLock::new(BTreeMap::new());

        let driver = EMULATOR.is_none().then(|| platform.driver()).transpose()?;
        let key = (platform as u8, driver.map_or(Some(0), Driver::context_id).ok_or(DECLINED)?);
        if let Some(gpu) = OPENED.read().get(&key) {
            return gpu.filter(|gpu| !gpu.lacks_tools.load(Relaxed)).ok_or(DECLINED);
        }
        let mut opened = OPENED.write();
        if let Some(gpu) = opened.get(&key) {
            return gpu.ok_or(DECLINED);
        }
        let slot = opened.entry(key).or_default();
        let id = driver.map_or(*EMULATOR, Driver::device).ok_or_else(|| {
            Error::Device("the current context is not its device's primary one".into())
        })?;
        Ok(slot.insert(Box::leak(Box::new(Self {
            workspaces: Workspaces::new(memory_limit()?),
            context: macrotile::open(id)?,
            platform,
            driver,
            lacks_tools: AtomicBool::new(false),
        }))))
    }

    /// Whether its matrix units take f16 subnormals as zero.
    pub fn flushes_f16(&self) -> bool {
        Arithmetic::of(self.context.device().info().target.arch, DType::F16).flushes(DType::F16)
    }

    /// Waits for `stream`, and reads a scalar from the device.
    ///
    /// # Safety
    /// The stream must be live, and the address must hold a `dtype`.
    pub unsafe fn fetch(
        &self,
        address: u64,
        dtype: DType,
        stream: RawStream,
    ) -> Result<Complex64, Failure> {
        let (backend, mut bytes) = (self.context.device().backend(), [0; 16]);
        let copy = Transfer::contiguous(address, bytes.as_mut_ptr() as u64, dtype.bytes());
        // SAFETY: the caller vouches for the source and the stream, and `bytes` outlives the wait.
        unsafe {
            if self.sequence(stream)?.capture.is_some() {
                return Err(DECLINED);
            }
            backend.enqueue(Command::Copy(copy), stream)?;
            backend.synchronize(stream)?;
        }
        Ok(dtype.decode(&bytes))
    }

    /// Enqueues a valid product.
    ///
    /// # Safety
    /// As for `Plan::launch`.
    pub unsafe fn gemm(
        &self,
        problem: &Problem,
        operands: &Operands,
        stream: RawStream,
    ) -> Result<(), Failure> {
        let plan = self.context.plan(problem, u64::MAX).inspect_err(|error| {
            self.lacks_tools.fetch_or(matches!(error, Error::Missing { .. }), Relaxed);
        })?;
        let launch = |reserve: &mut dyn FnMut(usize) -> Result<u64>| {
            let allocate = |bytes| match reserve(bytes) {
                // Without workspace, our kernel is likely to be slower than the vendor's.
                Err(Error::OutOfMemory(_)) if self.platform.vendor_is_safe() => {
                    let why = "its workspace does not fit the device or MACROTILE_MEMORY_LIMIT";
                    Err(Error::NoKernel(why.into()))
                }
                outcome => outcome,
            };
            // SAFETY: the workspace is this sequence's own, and the caller vouches for the rest.
            unsafe { gemm_with_allocator(&self.context, problem, operands, stream, allocate) }
        };
        let outcome = match plan.workspace_bytes() {
            0 => launch(&mut |bytes| Err(Error::OutOfMemory(bytes))),
            // SAFETY: passed on to the caller.
            _ => self.workspaces.with(
                self.context.device(),
                unsafe { self.sequence(stream) }?,
                launch,
            ),
        };
        outcome.map_err(|error| match error {
            Error::Device(_) => Failure::Broken(error),
            Error::Argument { .. } => DECLINED,
            _ => error.into(),
        })
    }

    unsafe fn sequence(&self, stream: RawStream) -> Result<Sequence, Failure> {
        match self.driver {
            // SAFETY: the caller passes a live stream.
            Some(driver) => unsafe { driver.sequence(stream) }.ok_or(DECLINED),
            None => Ok(Sequence { stream, capture: None }),
        }
    }
}
