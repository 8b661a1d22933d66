//! What only HIP or CUDA can say about the caller: its current device, and its streams.

use std::{
    ffi::{c_int, c_uint},
    ptr,
    sync::OnceLock,
};

use macrotile::{
    DeviceId, Error, RawStream, Result,
    backend::{open_library, open_rocm_library},
};

/// The stream that is a different one on each thread, in both. Those below it are the legacy one.
const PER_THREAD: RawStream = RawStream(2);

/// The GPUs that a vendor's library is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Platform {
    Hip,
    Cuda,
}

impl Platform {
    /// Whether a valid call is always safe with the vendor. rocBLAS aborts the process on a card
    /// that it has no kernels for, so there a slow result of ours is better than passing a call on.
    pub fn vendor_is_safe(self) -> bool {
        self == Self::Cuda
    }

    /// Its driver, which the vendor's library has already started.
    pub fn driver(self) -> Result<&'static Driver> {
        static DRIVERS: [OnceLock<Result<Driver, String>>; 2] = [const { OnceLock::new() }; 2];
        DRIVERS[self as usize].get_or_init(|| Driver::load(self)).as_ref().map_err(|why| {
            Error::Missing {
                what: format!("the GPU's driver is missing or old ({why})"),
                remedy: "Macrotile needs ROCm 6 or CUDA 12.3, or later".into(),
            }
        })
    }
}

type CaptureInfo = unsafe extern "C" fn(RawStream, *mut c_int, *mut u64) -> c_int;

/// The calls that are about the caller, and so are not in Macrotile's back ends.
pub enum Driver {
    Hip { device: unsafe extern "C" fn(*mut c_int) -> c_int, capture_info: CaptureInfo },
    Cuda(CudaCalls),
}

pub struct CudaCalls {
    context: unsafe extern "C" fn(*mut usize) -> c_int,
    context_id: unsafe extern "C" fn(usize, *mut u64) -> c_int,
    device: unsafe extern "C" fn(*mut c_int) -> c_int,
    primary_state: unsafe extern "C" fn(c_int, *mut c_uint, *mut c_int) -> c_int,
    retain_primary: unsafe extern "C" fn(*mut usize, c_int) -> c_int,
    release_primary: unsafe extern "C" fn(c_int) -> c_int,
    stream_id: unsafe extern "C" fn(RawStream, *mut u64) -> c_int,
    capture_info: CaptureInfo,
}

/// Work with the same value runs in order, and so can share memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Sequence {
    /// Tells the stream from all others that may have work in flight.
    pub stream: RawStream,
    /// The capture that the work goes into.
    pub capture: Option<u64>,
}

impl Driver {
    fn load(platform: Platform) -> Result<Self, String> {
        let library = match platform {
            Platform::Hip => open_rocm_library("libamdhip64", &[7, 6])?,
            Platform::Cuda => open_library(&["libcuda.so.1".into()])?,
        };
        macro_rules! function {
            ($symbol:literal) => {
                // SAFETY: the signatures are the vendors', and the library is never closed.
                *unsafe { library.get($symbol) }.map_err(|_| concat!("it has no ", $symbol))?
            };
        }
        Ok(match platform {
            Platform::Hip => Self::Hip {
                device: function!("hipGetDevice"),
                capture_info: function!("hipStreamGetCaptureInfo"),
            },
            Platform::Cuda => Self::Cuda(CudaCalls {
                context: function!("cuCtxGetCurrent"),
                context_id: function!("cuCtxGetId"),
                device: function!("cuCtxGetDevice"),
                primary_state: function!("cuDevicePrimaryCtxGetState"),
                retain_primary: function!("cuDevicePrimaryCtxRetain"),
                release_primary: function!("cuDevicePrimaryCtxRelease_v2"),
                stream_id: function!("cuStreamGetId"),
                capture_info: function!("cuStreamGetCaptureInfo"),
            }),
        })
    }

    /// Names this thread's current context. A CUDA device gets a new one when it is reset.
    pub fn context_id(&self) -> Option<u64> {
        // SAFETY: the pointers are to locals, and CUDA takes null for the current context.
        unsafe {
            match self {
                Self::Hip { device, .. } => get(|ordinal| device(ordinal)).map(|it| it as u64),
                Self::Cuda(cuda) => get(|id| (cuda.context_id)(0, id)),
            }
        }
    }

    /// The current device, if its context is the one that Macrotile would open.
    pub fn device(&self) -> Option<DeviceId> {
        let Self::Cuda(cuda) = self else { return Some(DeviceId::Hip(self.context_id()? as u32)) };
        // SAFETY: the pointers are to locals, and the release balances the retain.
        unsafe {
            let device = get(|device| (cuda.device)(device))?;
            // Retaining an idle primary context would start it.
            get(|active| (cuda.primary_state)(device, &mut 0, active)).filter(|&it| it != 0)?;
            let primary = get(|context| (cuda.retain_primary)(context, device))?;
            (cuda.release_primary)(device);
            let is_primary = get(|context| (cuda.context)(context))? == primary;
            is_primary.then_some(DeviceId::Cuda(device as u32))
        }
    }

    /// Where work on `stream` goes. Nothing if the driver refuses the stream.
    ///
    /// # Safety
    /// The stream must be live.
    pub unsafe fn sequence(&self, stream: RawStream) -> Option<Sequence> {
        let (Self::Hip { capture_info, .. } | Self::Cuda(CudaCalls { capture_info, .. })) = self;
        let (mut status, mut id) = (0, 0);
        let can_be_captured = stream.0 >= PER_THREAD.0;
        // SAFETY: the caller vouches for the stream, and the pointers are to locals.
        unsafe {
            if can_be_captured && capture_info(stream, &raw mut status, &raw mut id) != 0 {
                return None;
            }
            let capture = (status != 0).then_some(id);
            let stream = match (self, capture) {
                // CUDA destroys a stream without waiting, and may give its handle to the next.
                (Self::Cuda(cuda), None) => {
                    RawStream(get(|id| (cuda.stream_id)(stream, id))? as usize)
                }
                _ if stream == PER_THREAD => RawStream(this_thread()),
                _ => stream,
            };
            Some(Sequence { stream, capture })
        }
    }
}

/// Runs a call that returns one value through a pointer.
pub fn get<T: Default>(call: impl FnOnce(*mut T) -> c_int) -> Option<T> {
    let mut value = T::default();
    (call(&raw mut value) == 0).then_some(value)
}

/// An address that no stream and no other live thread has.
fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| ptr::from_ref(mark).addr())
}
