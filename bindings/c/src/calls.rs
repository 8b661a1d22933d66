//! The C interface's functions. Each pointer must be null or valid, which is all that they assume.

use std::{
    collections::HashMap,
    ffi::{CStr, OsStr, c_char, c_void},
    mem::{ManuallyDrop, MaybeUninit},
    os::unix::ffi::OsStrExt,
    ptr,
    sync::Arc,
};

use macrotile::{
    Buffer, Bundle, Context, DeviceId, Error, HostGemm, RawStream, Residence, Result, Workspace,
    backend::{Command, Transfer},
    warnings,
};
use parking_lot::Mutex;

use crate::{
    boundary::{LAST_ERROR, guard, optional_text, required},
    sized,
    types::{macrotile_gemm_args, macrotile_host_options, macrotile_status},
};

/// A device with its kernels and plans. Threads can share one.
pub struct macrotile_context {
    context: Arc<Context>,
    allocations: Mutex<HashMap<u64, Buffer>>,
    host: Mutex<Option<HostGemm>>,
}

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn macrotile_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// The message of this thread's latest failure. It is valid until the next one.
#[unsafe(no_mangle)]
pub extern "C" fn macrotile_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Sends the warnings of later calls to `handler`, with `user_data`. It runs on the thread that made
/// the call, just before that returns. With NULL, each distinct warning goes once to stderr.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn macrotile_set_warning_handler(
    handler: Option<unsafe extern "C" fn(message: *const c_char, user_data: *mut c_void)>,
    user_data: *mut c_void,
) {
    // SAFETY: passed on to the caller.
    unsafe { warnings::set_c_handler(handler, user_data) }
}

/// Opens a device, such as "hip:0". NULL takes MACROTILE_DEVICE, or else the first GPU.
/// Kernels come from the directory `bundle`, or if that is NULL, are compiled on first use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn macrotile_open(
    device: *const c_char,
    bundle: *const c_char,
    context: Option<&mut MaybeUninit<*mut macrotile_context>>,
) -> macrotile_status {
    // SAFETY: the caller passes strings or null.
    let (device, bundle) = unsafe { (optional_text(device), optional_text(bundle)) };
    guard(|| {
        let handle = required("context", context)?.write(ptr::null_mut());
        let id = match device {
            Some(name) => name.to_string_lossy().parse()?,
            None => DeviceId::from_env()?.unwrap_or_default(),
        };
        let context = Arc::new(open(id, bundle)?);
        let (allocations, host) = Default::default();
        *handle = Box::into_raw(Box::new(macrotile_context { context, allocations, host }));
        Ok(())
    })
}

pub(crate) fn open(id: DeviceId, bundle: Option<&CStr>) -> Result<Context> {
    match bundle {
        Some(path) => macrotile::open_bundle(id, Bundle::open(OsStr::from_bytes(path.to_bytes()))?),
        #[cfg(feature = "jit")]
        None => macrotile::open(id),
        #[cfg(not(feature = "jit"))]
        None => Err(Error::argument(
            "bundle",
            "this library was built without a compiler, and needs one",
        )),
    }
}

/// Closes a context, with all that `macrotile_alloc` gave. NULL is allowed.
#[unsafe(no_mangle)]
pub extern "C" fn macrotile_close(context: Option<Box<macrotile_context>>) {
    // After an unlucky fork the body does not run, and dropping could wait on a parent's lock.
    let context = ManuallyDrop::new(context);
    guard(|| {
        drop(ManuallyDrop::into_inner(context));
        Ok(())
    });
}

/// Turns batch-invariant mode on or off for later calls. In it, an element of D has the same bits
/// whatever m, n and the batch are. A call then needs the workspace that `macrotile_prepare` asks for.
/// A context starts as MACROTILE_BATCH_INVARIANT says, and otherwise with the mode off.
#[unsafe(no_mangle)]
pub extern "C" fn macrotile_set_batch_invariant(
    context: Option<&macrotile_context>,
    on: bool,
) -> macrotile_status {
    guard(|| {
        required("context", context)?.context.set_batch_invariant(on);
        Ok(())
    })
}

/// Readies the fastest kernel for a call, and gives the workspace that it needs.
/// It refuses what `macrotile_gemm` would. The pointers in `args` are not followed, but their
/// alignment and overlap count. A matrix's may be NULL, which counts as aligned and apart.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn macrotile_prepare_sized(
    context: Option<&macrotile_context>,
    args: *const macrotile_gemm_args,
    args_size: usize,
    workspace_bytes: Option<&mut MaybeUninit<usize>>,
) -> macrotile_status {
    guard(|| {
        // SAFETY: the caller passes the struct with its size, or null.
        let args = unsafe { sized::read("args", args, args_size) }?;
        let problem = required("args", args)?.rehearse()?;
        let plan = required("context", context)?.context.plan(&problem, u64::MAX)?;
        required("workspace_bytes", workspace_bytes)?.write(plan.workspace_bytes() as usize);
        Ok(())
    })
}

/// Enqueues a GEMM on `stream`, a hipStream_t or cudaStream_t. The call has the workspace to itself
/// until it completes. With less than `macrotile_prepare` asks for, or none, it takes a slower kernel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn macrotile_gemm_sized(
    context: Option<&macrotile_context>,
    args: *const macrotile_gemm_args,
    args_size: usize,
    workspace: *mut c_void,
    workspace_bytes: usize,
    stream: *mut c_void,
) -> macrotile_status {
    guard(|| {
        // SAFETY: the caller passes the struct with its size, or null.
        let args = unsafe { sized::read("args", args, args_size) }?;
        let (problem, operands) = required("args", args)?.lower()?;
        let bytes = if workspace.is_null() { 0 } else { workspace_bytes as u64 };
        let workspace = Workspace { address: workspace as u64, bytes };
        let context = &required("context", context)?.context;
        // SAFETY: the caller vouches for the device memory and the stream.
        unsafe { context.gemm(&problem, &operands, workspace, RawStream(stream as usize)) }
    })
}

/// Multiplies host matrices of any size, and waits. It takes one product of f32, tf32, f64, c32 or
/// c64, with only C, alpha and beta in its epilogue. `options` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn macrotile_host_gemm_sized(
    context: Option<&macrotile_context>,
    args: *const macrotile_gemm_args,
    args_size: usize,
    options: *const macrotile_host_options,
    options_size: usize,
) -> macrotile_status {
    guard(|| {
        // SAFETY: the caller passes the struct with its size, or null.
        let args = unsafe { sized::read("args", args, args_size) }?;
        let (problem, operands) = required("args", args)?.lower()?;
        // SAFETY: the caller passes the struct with its size, or null.
        let options = unsafe { sized::read("options", options, options_size) }?.unwrap_or_default();
        let context = required("context", context)?;
        let mut slot = context.host.lock();
        let kept = slot.take().filter(|host| host.tiling() == options.tiling());
        let host =
            kept.map_or_else(|| HostGemm::new(context.context.clone(), options.tiling()), Ok)?;
        let residence = if options.c_on_device { Residence::Device } else { Residence::Host };
        // SAFETY: the caller vouches for the matrices.
        unsafe { slot.insert(host).run_raw(&problem, &operands, residence) }
            .map_err(|failure| failure.cause)
    })
}

/// Allocates device memory, for programs that link neither HIP nor CUDA.
#[unsafe(no_mangle)]
pub extern "C" fn macrotile_alloc(
    context: Option<&macrotile_context>,
    bytes: usize,
    memory: Option<&mut MaybeUninit<*mut c_void>>,
) -> macrotile_status {
    guard(|| {
        let (context, memory) = (required("context", context)?, required("memory", memory)?);
        let memory = memory.write(ptr::null_mut());
        let buffer = context.context.device().alloc(bytes)?;
        *memory = buffer.address() as *mut c_void;
        context.allocations.lock().insert(buffer.address(), buffer);
        Ok(())
    })
}

/// Frees what `macrotile_alloc` gave. NULL is allowed.
#[unsafe(no_mangle)]
pub extern "C" fn macrotile_free(
    context: Option<&macrotile_context>,
    memory: *mut c_void,
) -> macrotile_status {
    guard(|| {
        let buffer = required("context", context)?.allocations.lock().remove(&(memory as u64));
        match buffer.is_some() || memory.is_null() {
            true => Ok(()),
            false => {
                Err(Error::argument("memory", "this context did not allocate it, or has freed it"))
            }
        }
    })
}

/// Copies between any two of host and device memory after the work on `stream`, and waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn macrotile_copy(
    context: Option<&macrotile_context>,
    to: *mut c_void,
    from: *const c_void,
    bytes: usize,
    stream: *mut c_void,
) -> macrotile_status {
    guard(|| {
        let (backend, stream) =
            (required("context", context)?.context.device().backend(), RawStream(stream as usize));
        let address = |name, pointer: *const c_void| {
            required(name, (!pointer.is_null()).then_some(pointer as u64))
        };
        // SAFETY: the caller vouches for both sides and the stream.
        unsafe {
            if bytes > 0 {
                let copy = Transfer::contiguous(address("from", from)?, address("to", to)?, bytes);
                backend.enqueue(Command::Copy(copy), stream)?;
            }
            backend.synchronize(stream)
        }
    })
}
