//! What is particular to HIP: device properties, the current device and the launch call.

use std::{
    env,
    ffi::{CStr, c_int, c_uint, c_void},
    ptr,
    sync::OnceLock,
};

use super::{
    DeviceInfo, RawStream, Transfer,
    driver::{Driver, Handle, Status, function_table, open_library},
    gpu::Api,
};
use crate::{Error, Footprint, Limits, Result, Target};

function_table! {
    Calls {
        properties(*mut Properties, c_int) = "hipGetDevicePropertiesR0600";
        current_device(*mut c_int) = "hipGetDevice";
        set_device(c_int) = "hipSetDevice";
        launch(Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *const c_void, *const usize) = "hipModuleLaunchKernel";
        copy(u64, u64, usize, c_int, Handle) = "hipMemcpyAsync";
        copy_2d(u64, usize, u64, usize, usize, usize, c_int, Handle) = "hipMemcpy2DAsync";
    }
}

/// `hipDeviceProp_tR0600`, which ROCm 6 and 7 share.
#[repr(C, align(8))]
pub(super) struct Properties([u8; 1472]);

impl Properties {
    const NAME: usize = 0;
    const SHARED_BYTES: usize = 296;
    const THREADS: usize = 320;
    const COMPUTE_UNITS: usize = 388;
    const L2_BYTES: usize = 616;
    const ARCH: usize = 1160;

    fn number(&self, offset: usize) -> u32 {
        bytemuck::pod_read_unaligned(&self.0[offset..offset + 4])
    }

    fn text(&self, offset: usize) -> String {
        CStr::from_bytes_until_nul(&self.0[offset..]).unwrap_or_default().to_string_lossy().into()
    }
}

pub(super) struct Hip {
    driver: &'static Driver,
    calls: &'static Calls,
    ordinal: c_int,
}

/// The names under which a ROCm library may be found, newest first.
pub fn rocm_library_names(stem: &str) -> Vec<String> {
    let root = env::var("ROCM_PATH").unwrap_or("/opt/rocm".into());
    let names =
        |directory: &str| [".7", ".6", ""].map(|version| format!("{directory}{stem}.so{version}"));
    [names(""), names(&format!("{root}/lib/"))].concat()
}

fn tables() -> Result<&'static (Driver, Calls)> {
    static TABLES: OnceLock<(Driver, Calls)> = OnceLock::new();
    if let Some(tables) = TABLES.get() {
        return Ok(tables);
    }
    let library =
        open_library(&rocm_library_names("libamdhip64")).map_err(|why| Error::Missing {
            what: format!("the HIP runtime is missing ({why})"),
            remedy: "install ROCm 6 or later, or set ROCM_PATH to it".into(),
        })?;
    let tables = (Driver::load(library, 0)?, Calls::load(library, 0)?);
    Ok(TABLES.get_or_init(|| tables))
}

impl Hip {
    pub(super) fn driver() -> Result<&'static Driver> {
        Ok(&tables()?.0)
    }

    pub(super) fn open(ordinal: c_int) -> Result<(Self, DeviceInfo)> {
        let (driver, calls) = tables()?;
        let mut properties = Properties([0; 1472]);
        // SAFETY: both pointers are to locals of the size that the call writes.
        let version = unsafe {
            driver.check("opening the device", (calls.properties)(&raw mut properties, ordinal))?;
            driver.get("reading the driver's version", |version| (driver.version)(version))?
        };
        let info = DeviceInfo {
            id: format!("hip:{ordinal}"),
            name: properties.text(Properties::NAME),
            driver: format!(
                "HIP {}.{}.{}",
                version / 10_000_000,
                version / 100_000 % 100,
                version % 100_000
            ),
            target: Target { arch: properties.text(Properties::ARCH).parse()?, emulated: false },
            limits: Limits {
                compute_units: properties.number(Properties::COMPUTE_UNITS).max(1),
                threads: properties.number(Properties::THREADS),
                lds_bytes: properties.number(Properties::SHARED_BYTES),
                tma: false,
            },
            cache_bytes: properties.number(Properties::L2_BYTES) as usize,
        };
        Ok((Self { driver, calls, ordinal }, info))
    }
}

impl Api for Hip {
    fn driver(&self) -> &'static Driver {
        self.driver
    }

    fn enter(&self) -> Result<Option<i32>> {
        // SAFETY: the pointer is to a local, and the ordinal was checked on opening.
        unsafe {
            let current = self.driver.get("reading the current device", |current| {
                (self.calls.current_device)(current)
            })?;
            if current == self.ordinal {
                return Ok(None);
            }
            self.driver
                .check("choosing the device", (self.calls.set_device)(self.ordinal))
                .map(|()| Some(current))
        }
    }

    fn leave(&self, previous: i32) {
        // SAFETY: the ordinal came from the driver.
        unsafe { (self.calls.set_device)(previous) };
    }

    fn configure(&self, _function: Handle, _footprint: Footprint) -> Result<Option<u32>> {
        Ok(None)
    }

    unsafe fn launch(
        &self,
        function: Handle,
        footprint: Footprint,
        blocks: u32,
        args: &[u8],
        stream: RawStream,
    ) -> Status {
        const BUFFER: usize = 1;
        const BUFFER_SIZE: usize = 2;
        const END: usize = 3;
        let size = args.len();
        let extra = [BUFFER, args.as_ptr() as usize, BUFFER_SIZE, &raw const size as usize, END];
        // SAFETY: the caller vouches for the arguments. AMD kernels declare their LDS statically.
        unsafe {
            (self.calls.launch)(
                function,
                blocks,
                1,
                1,
                footprint.threads,
                1,
                1,
                0,
                stream.0,
                ptr::null(),
                extra.as_ptr(),
            )
        }
    }

    unsafe fn copy(&self, transfer: Transfer, stream: RawStream) -> Status {
        const INFER_DIRECTION: c_int = 4;
        let Transfer { from, from_pitch, to, to_pitch, column_bytes, columns } = transfer;
        // SAFETY: the caller vouches for both sides.
        unsafe {
            match columns {
                1 => (self.calls.copy)(to, from, column_bytes, INFER_DIRECTION, stream.0),
                _ => (self.calls.copy_2d)(
                    to,
                    to_pitch,
                    from,
                    from_pitch,
                    column_bytes,
                    columns,
                    INFER_DIRECTION,
                    stream.0,
                ),
            }
        }
    }
}
