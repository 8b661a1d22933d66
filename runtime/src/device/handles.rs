//! Devices, and the memory, streams and events that belong to them.

use std::{env, fmt, str::FromStr, sync::Arc};

use crate::{
    arch::{Arch, Target},
    device::{
        backend::{Backend, Command, DeviceInfo, Graph, RawStream, Resource, Transfer},
        emulator::Emulator,
        gpu::{Gpu, Vendor},
    },
    error::{Error, Result},
};

/// Which device to open, written as for `--device`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum DeviceId {
    /// The first GPU, AMD before NVIDIA. Never the emulator.
    #[default]
    Auto,
    /// An AMD GPU.
    Hip(u32),
    /// An NVIDIA GPU.
    Cuda(u32),
    /// The CPU emulator, posing as this architecture.
    Emulator(Arch),
}

impl DeviceId {
    /// What `MACROTILE_DEVICE` names, if it is set.
    pub fn from_env() -> Result<Option<Self>> {
        let text = env::var_os("MACROTILE_DEVICE").filter(|text| !text.is_empty());
        text.map(|text| text.to_string_lossy().parse()).transpose()
    }
}

impl FromStr for DeviceId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.trim().to_ascii_lowercase();
        let (kind, detail) =
            lower.split_once(':').map_or((&*lower, None), |(kind, detail)| (kind, Some(detail)));
        match (kind, detail.unwrap_or("0").parse()) {
            ("auto", _) if detail.is_none() => Ok(Self::Auto),
            ("hip", Ok(ordinal)) => Ok(Self::Hip(ordinal)),
            ("cuda", Ok(ordinal)) => Ok(Self::Cuda(ordinal)),
            ("emulator", _) => detail.map_or(Ok(Arch::GFX942), str::parse).map(Self::Emulator),
            _ => Err(Error::argument(
                "device",
                format!("{text:?} is not like auto, hip:0, cuda:0 or emulator:gfx942"),
            )),
        }
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Hip(ordinal) => write!(f, "hip:{ordinal}"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
            Self::Emulator(arch) => write!(f, "emulator:{arch}"),
        }
    }
}

/// An open device. Clones share it.
#[derive(Clone)]
pub struct Device {
    backend: Arc<dyn Backend>,
    info: Arc<DeviceInfo>,
}

impl Device {
    /// Opens a device.
    pub fn open(id: DeviceId) -> Result<Self> {
        let _call = crate::fork::enter()?;
        match id {
            DeviceId::Hip(ordinal) => Gpu::open(Vendor::Hip, ordinal).map(Self::new),
            DeviceId::Cuda(ordinal) => Gpu::open(Vendor::Cuda, ordinal).map(Self::new),
            DeviceId::Emulator(arch) => Ok(Self::new(Emulator::new(arch))),
            DeviceId::Auto => Self::open(DeviceId::Hip(0)).or_else(|hip| {
                crate::fork::check_gpu()?;
                Self::open(DeviceId::Cuda(0)).map_err(|cuda| Error::Missing {
                    what: format!("no GPU was found. HIP: {hip}. CUDA: {cuda}"),
                    remedy: "to run on the CPU, ask for the device emulator:gfx942".into(),
                })
            }),
        }
    }

    /// Wraps a back end.
    pub fn new(backend: impl Backend + 'static) -> Self {
        Self { info: Arc::new(backend.info().clone()), backend: Arc::new(backend) }
    }

    /// The same device, taking code for the [generic target](crate::Arch::generic) of its family.
    pub fn as_generic(&self) -> Option<Self> {
        let target = Target { arch: self.info.target.arch.generic()?, ..self.info.target };
        let info = Arc::new(DeviceInfo { target, ..self.info().clone() });
        Some(Self { backend: self.backend.clone(), info })
    }

    /// HIP's devices and then CUDA's, or why that driver cannot be used.
    pub fn gpus() -> [Result<Vec<DeviceId>>; 2] {
        let list = |vendor: Vendor, id: fn(u32) -> DeviceId| {
            Ok((0..vendor.count_devices()?).map(id).collect())
        };
        [list(Vendor::Hip, DeviceId::Hip), list(Vendor::Cuda, DeviceId::Cuda)]
    }

    /// What the device is.
    pub fn info(&self) -> &DeviceInfo {
        &self.info
    }

    /// The raw layer.
    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    /// Whether both came from the same call of [`open`](Self::open).
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.backend, &other.backend)
    }

    /// Allocates device memory, aligned to at least 256 bytes, with unspecified contents.
    pub fn alloc(&self, bytes: usize) -> Result<Buffer> {
        Ok(Buffer(self.own(Resource::Memory(bytes))?, bytes))
    }

    /// Allocates page-locked host memory, which copies can use while the host goes on.
    pub fn alloc_pinned(&self, bytes: usize) -> Result<Buffer> {
        Ok(Buffer(self.own(Resource::Pinned(bytes))?, bytes))
    }

    /// Creates a stream.
    pub fn stream(&self) -> Result<Stream> {
        self.own(Resource::Stream).map(Stream)
    }

    /// Creates an event.
    pub fn event(&self) -> Result<Event> {
        self.own(Resource::Event).map(Event)
    }

    /// Until the result drops, this thread may load and allocate although a graph is being captured.
    pub fn outside_capture(&self) -> Result<impl Drop> {
        struct Restore<'a>(&'a dyn Backend, i32);
        impl Drop for Restore<'_> {
            fn drop(&mut self) {
                let _ = self.0.exchange_capture_mode(self.1);
            }
        }
        const RELAXED: i32 = 2;
        Ok(Restore(self.backend(), self.backend.exchange_capture_mode(RELAXED)?))
    }

    fn own(&self, resource: Resource) -> Result<Owned> {
        let _call = crate::fork::enter()?;
        Ok(Owned { handle: self.backend.create(resource)?, resource, device: self.clone() })
    }
}

/// A resource that releases itself.
struct Owned {
    device: Device,
    resource: Resource,
    handle: usize,
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the handle came from `create`, and nothing can name it after this.
        unsafe { self.device.backend.destroy(self.resource, self.handle) }
    }
}

/// Untyped memory that a device can reach.
pub struct Buffer(Owned, usize);

impl Buffer {
    /// The first byte's address.
    pub fn address(&self) -> u64 {
        self.0.handle as u64
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.1
    }

    /// Whether the size is zero.
    pub fn is_empty(&self) -> bool {
        self.1 == 0
    }

    /// The device that owns it.
    pub fn device(&self) -> &Device {
        &self.0.device
    }
}

/// A point in a stream's work.
pub struct Event(Owned);

impl Event {
    /// Waits for this event, and returns the microseconds since `start`.
    pub fn us_since(&self, start: &Self) -> Result<f64> {
        // SAFETY: both events are alive; the driver refuses one from another device.
        unsafe { self.0.device.backend.elapsed_us(start.0.handle, self.0.handle) }
    }

    /// Waits for this event.
    pub fn synchronize(&self) -> Result<()> {
        self.us_since(self).map(drop)
    }
}

/// A queue of work.
pub struct Stream(Owned);

impl Stream {
    /// The driver's handle.
    pub fn raw(&self) -> RawStream {
        RawStream(self.0.handle)
    }

    /// The device that owns it.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Waits for everything enqueued so far.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { self.device().backend.synchronize(self.raw()) }
    }

    /// Copies `bytes` into `buffer` at `offset`, after earlier work, and waits.
    pub fn write(&self, buffer: &mut Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        let to = self.locate(buffer, offset, bytes.len())?;
        // SAFETY: both sides are in bounds, and borrowed until the wait is over.
        unsafe {
            self.enqueue(Command::Copy(Transfer::contiguous(
                bytes.as_ptr() as u64,
                to,
                bytes.len(),
            )))?
        };
        self.synchronize()
    }

    /// Fills `bytes` from `buffer` at `offset`, after earlier work, and waits.
    pub fn read(&self, buffer: &Buffer, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let from = self.locate(buffer, offset, bytes.len())?;
        // SAFETY: both sides are in bounds, and borrowed until the wait is over.
        unsafe {
            self.enqueue(Command::Copy(Transfer::contiguous(
                from,
                bytes.as_mut_ptr() as u64,
                bytes.len(),
            )))?
        };
        self.synchronize()
    }

    /// Sets every byte of `buffer`, after earlier work.
    pub fn fill(&self, buffer: &mut Buffer, value: u8) -> Result<()> {
        let address = self.locate(buffer, 0, buffer.len())?;
        // SAFETY: the range is the buffer's own, and freeing it waits for the device.
        unsafe { self.enqueue(Command::Fill { address, bytes: buffer.len(), value }) }
    }

    /// Completes `event` when the stream gets here.
    pub fn record(&self, event: &Event) -> Result<()> {
        self.check_owner("event", &event.0)?;
        // SAFETY: the event is alive and of this device.
        unsafe { self.enqueue(Command::Record(event.0.handle)) }
    }

    /// Holds later work until `event` completes.
    pub fn wait(&self, event: &Event) -> Result<()> {
        self.check_owner("event", &event.0)?;
        // SAFETY: the event is alive and of this device.
        unsafe { self.enqueue(Command::Wait(event.0.handle)) }
    }

    /// Records what `work` enqueues here, without running it.
    pub fn capture(&self, mut work: impl FnMut() -> Result<()>) -> Result<Box<dyn Graph>> {
        // SAFETY: the stream is alive.
        unsafe { self.device().backend.capture(self.raw(), &mut work) }
    }

    /// Enqueues a command without waiting.
    ///
    /// # Safety
    /// As for [`Backend::enqueue`].
    pub unsafe fn enqueue(&self, command: Command) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.device().backend.enqueue(command, self.raw()) }
    }

    fn locate(&self, buffer: &Buffer, offset: usize, bytes: usize) -> Result<u64> {
        self.check_owner("buffer", &buffer.0)?;
        if offset.saturating_add(bytes) > buffer.len() {
            let rule = format!("{bytes} bytes at {offset} do not fit in its {}", buffer.len());
            return Err(Error::argument("buffer", rule));
        }
        Ok(buffer.address() + offset as u64)
    }

    fn check_owner(&self, name: &'static str, owned: &Owned) -> Result<()> {
        match owned.device.is(self.device()) {
            true => Ok(()),
            false => Err(Error::argument(name, "it belongs to another device")),
        }
    }
}
