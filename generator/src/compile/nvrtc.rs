//! Finds an NVRTC that knows the architecture, and whose code the driver can load.

use std::ffi::c_int;

use libloading::Library;
use macrotile_runtime::{
    Arch, Error, Isa, Result,
    backend::{cuda_releases, open_library},
};

use crate::compile::{
    program::chosen,
    rtc::{Rtc, symbol},
};

/// The first release that the kernels are tested with.
const OLDEST: (c_int, c_int) = (12, 1);

/// The newest NVRTC that suits `arch`, or the package that would.
pub(super) fn find(arch: Arch) -> Result<Rtc> {
    let releases = cuda_releases(arch);
    let cuda = chosen("CUDA_PATH").unwrap_or("/usr/local/cuda".into());
    let usual =
        |major| ["", &format!("{cuda}/lib64/")].map(|at| format!("{at}libnvrtc.so.{major}"));
    let names = chosen("MACROTILE_NVRTC")
        .map_or_else(|| releases.iter().flat_map(usual).collect(), |path| vec![path]);
    let mut reasons = Vec::new();
    for name in names {
        match open(&name, arch, &releases) {
            Ok(rtc) => return Ok(rtc),
            Err(reason) => reasons.push(reason),
        }
    }
    let major = releases[0];
    let package = match major {
        12 => "nvidia-cuda-nvrtc-cu12".into(),
        _ => format!("'nvidia-cuda-nvrtc=={major}.*'"),
    };
    Err(Error::Missing {
        what: format!("{arch} kernels need NVRTC, and none here will do ({})", reasons.join("; ")),
        remedy: format!(
            "install the latest CUDA {major} toolkit, or `pip install --upgrade {package}` and \
             name its libnvrtc.so.{major} in MACROTILE_NVRTC"
        ),
    })
}

/// The options with which a release compiles for `arch`.
pub(super) fn options(arch: Arch, release: (c_int, c_int)) -> Vec<String> {
    let suffix = if arch.isa() == Isa::Hopper { "a" } else { "" };
    let mut options =
        vec![format!("--gpu-architecture={arch}{suffix}"), "--std=c++17".into(), "-w".into()];
    // These change no code. They skip declarations that no kernel uses, and the driver's own cache.
    options.extend((release >= (12, 4)).then(|| "--minimal".into()));
    options.extend((release >= (12, 9)).then(|| "--no-cache".into()));
    options
}

/// One library, or why it will not do.
fn open(name: &str, arch: Arch, releases: &[u32]) -> Result<Rtc, String> {
    let library = open_library(&[name.into()])?;
    let rtc = Rtc::new(library, "nvrtc", "CUBIN").map_err(|why| format!("{name}: {why}"))?;
    let (major, minor) = rtc.version();
    let unsuitable = |why: &str| Err(format!("{name} is NVRTC {major}.{minor}, {why}"));
    if (major, minor) < OLDEST {
        return unsuitable(&format!("older than {}.{}", OLDEST.0, OLDEST.1));
    }
    if !architectures(library)?.contains(&arch) {
        return unsuitable(&format!("which does not know {arch}"));
    }
    if !releases.contains(&(major as u32)) {
        return unsuitable("whose code this driver cannot load");
    }
    // NVRTC opens its builtins by bare name, which fails off the loader's path unless they are loaded.
    if let Some((directory, _)) = name.rsplit_once('/') {
        let _ = open_library(&[format!("{directory}/libnvrtc-builtins.so.{major}.{minor}")]);
    }
    Ok(rtc)
}

fn architectures(library: &'static Library) -> Result<Vec<Arch>, String> {
    type Getter = unsafe extern "C" fn(*mut c_int) -> c_int;
    let get_count: Getter = symbol(library, "nvrtcGetNumSupportedArchs")?;
    let get_all: Getter = symbol(library, "nvrtcGetSupportedArchs")?;
    let mut count = 0;
    // SAFETY: the list has the length that the library asks for.
    let capabilities = unsafe {
        get_count(&raw mut count);
        let mut capabilities = vec![0; count as usize];
        get_all(capabilities.as_mut_ptr());
        capabilities
    };
    Ok(capabilities.into_iter().map(|capability| Arch::Sm(capability as u16)).collect())
}
