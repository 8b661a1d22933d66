//! Loads each kernel onto a device once.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread::{self, Builder},
};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::{
    device::handles::{Device, Stream},
    digest::digest,
    error::Result,
    kernel::{entry::Kernel, source::KernelSource},
    plan::step::Loaded,
    warnings,
};

pub(crate) struct Loader {
    pub device: Device,
    pub source: Arc<dyn KernelSource>,
    /// A slot for each kernel, so that threads wait only for the one that they need.
    slots: Mutex<HashMap<String, Arc<Mutex<Option<Loaded>>>>>,
    rehearsal_stream: Mutex<Option<Stream>>,
}

impl Loader {
    pub(crate) fn new(device: Device, source: Arc<dyn KernelSource>) -> Self {
        Self { device, source, slots: Mutex::default(), rehearsal_stream: Mutex::default() }
    }

    /// `likely` gives the kernels that may follow, if the source asks.
    pub(crate) fn load(&self, kernel: &Kernel, likely: &dyn Fn() -> Vec<Kernel>) -> Result<Loaded> {
        let name = kernel.name();
        let slot = self.slots.lock().entry(name.clone()).or_default().clone();
        let mut slot = slot.lock();
        // Solutions that differ only in how they launch share their code.
        if let Some(loaded) = &*slot {
            return Ok(Loaded { kernel: kernel.clone(), ..loaded.clone() });
        }
        let code = self.source.code_among(kernel, self.device.info().target, likely)?;
        // SAFETY: a `KernelSource` promises code for this kernel and target.
        let function =
            unsafe { self.device.backend().load(&code.bytes, &name, kernel.footprint())? };
        let (checksum, compiler, rehearsed) = (digest(&code.bytes), code.compiler, Arc::default());
        let (kernel, scratch_bytes) = (kernel.clone(), code.scratch_bytes);
        Ok(slot
            .insert(Loaded { kernel, function, checksum, compiler, scratch_bytes, rehearsed })
            .clone())
    }

    /// Loads kernels on every core. Whoever needs one that failed will meet the failure again.
    pub(crate) fn load_all(&self, kernels: &[Kernel]) {
        let next = AtomicUsize::new(0);
        let load_some = || {
            let _outside_capture = self.device.outside_capture();
            while let Some(kernel) = kernels.get(next.fetch_add(1, Ordering::Relaxed)) {
                let _ = self.load(kernel, &Vec::new);
            }
        };
        let cores = thread::available_parallelism().map_or(1, usize::from);
        thread::scope(|scope| {
            let start = |_| Builder::new().spawn_scoped(scope, || warnings::collect(load_some).1);
            let helpers = Vec::from_iter((1..cores.min(kernels.len())).flat_map(start));
            load_some();
            let messages = helpers.into_iter().flat_map(|helper| helper.join().unwrap_or_default());
            messages.for_each(|message| warnings::report(&message));
        });
    }

    /// Once a kernel has written part of D, it is too late for the device to refuse a later one.
    /// So each of those is launched once beforehand, with nothing to do.
    pub(crate) fn rehearse(&self, route: &[Loaded]) -> Result<()> {
        let later = route.iter().skip_while(|loaded| loaded.kernel.solution().is_none()).skip(1);
        for loaded in later.filter(|loaded| !loaded.rehearsed.load(Ordering::Relaxed)) {
            let mut stream = self.rehearsal_stream.lock();
            let stream = match &mut *stream {
                Some(stream) => stream,
                empty => empty.insert(self.device.stream()?),
            };
            let structs = loaded.kernel.declarations(self.device.info().target).structs;
            let no_jobs = vec![0; structs.last().map_or(0, |args| args.size)];
            let blocks = loaded.kernel.footprint().cluster_blocks;
            // SAFETY: with arguments that are all zero, a kernel has no jobs and touches no memory.
            unsafe { loaded.function.launch(blocks, &no_jobs, stream.raw())? };
            loaded.rehearsed.store(true, Ordering::Relaxed);
        }
        Ok(())
    }
}
