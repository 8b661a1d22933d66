//! CUDA launchers, built by nvcc. The doubles run nothing, so `program.cpp` is only compiled.

use std::{process::Command, slice};

use libloading::Library;
use macrotile::{Code, Device, DeviceId, Kernel};

use crate::{
    calls::{self, Call},
    driver_double::driver,
    headers::{Headers, is_edge_kernel, source, succeed, tool},
};

/// `CUlaunchConfig`.
#[repr(C)]
struct LaunchConfig {
    /// The grid, the block and the shared memory.
    settings: [u32; 7],
    stream: usize,
    /// Each is an identifier, padding and a value.
    attributes: *const [u32; 18],
    attribute_count: u32,
}

extern "C" fn watch(config: &LaunchConfig, args: *const u8) {
    // SAFETY: the double passes on what a launch of the compared kernel gave it.
    unsafe {
        let attributes = slice::from_raw_parts(config.attributes, config.attribute_count as usize);
        let attributes = attributes.iter().flat_map(|words| [words[0], words[2]]);
        calls::record(&Vec::from_iter(config.settings.into_iter().chain(attributes)), args);
    }
}

fn nvcc(headers: &Headers, flags: &str) -> Command {
    let flags = format!("-Werror=all-warnings -Xcompiler=-fPIC,-Wall,-Werror {flags}");
    headers.compiler(tool("MACROTILE_TOOLS", "nvcc/nvidia/cu13/bin/nvcc"), &flags)
}

#[test]
fn nvcc_compiles_a_program_of_both_loops() {
    let solutions = "solutions:
      - {type: bf16, output: bf16, trans: TN, macro_tile: [64, 64, 64], main_loop: tma}
      - {type: f32, trans: NN, macro_tile: [32, 32, 16], guarded: false}";
    let headers = Headers::new(solutions, "sm_90".parse().unwrap(), |it| {
        !is_edge_kernel(it) && matches!(it.kernel(), Kernel::Gemm(_))
    });
    assert_eq!(headers.launchers.len(), 2);
    let flags = "-gencode=arch=compute_90a,code=[sm_90a,compute_90a] --compress-mode=none -x cu -c";
    succeed(nvcc(&headers, flags).arg(source("launcher/program.cpp")));
    assert!(
        headers.has("program.o", b"wgmma.mma_async") && headers.has("program.o", b"fma.rn.f32")
    );
}

#[test]
fn launchers_pass_what_the_runtime_passes() {
    let solutions = "solutions:
      - {type: bf16, output: [bf16, f32], trans: TN, macro_tile: [128, 128, 64], cluster: [2, 1]}
      - {type: f16, output: f16, trans: NT, macro_tile: [128, 256, 64], cluster: [2, 2], tile_order: -2}
      - {type: f16, output: f16, trans: TN, macro_tile: [128, 16, 64], swap_operands: true, prefetch: 1}
      - {type: [tf32, i8], trans: TN, macro_tile: [64, 64, 128], main_loop: tma}
      - {type: [f64, c64], trans: TN, macro_tile: [64, 64, 16], main_loop: tma}
      - {type: [f32, c32], trans: NT, macro_tile: [64, 32, 32], main_loop: tma}
      - {type: f32, trans: NN, macro_tile: [64, 64, 16]}";
    let headers = Headers::new(solutions, "sm_90".parse().unwrap(), |it| !is_edge_kernel(it));
    let double = driver(13000, 90);
    let libcuda = double.path().join("libcuda.so.1");
    // For another architecture the kernels are empty, and quick to compile.
    succeed(nvcc(&headers, "-arch=sm_75 -x cu -c").arg(source("launcher/by_index.cpp")));
    let mut linker = headers.compiler("c++", "-shared -fPIC -o program.so by_index.o -isystem");
    linker.arg(tool("MACROTILE_TOOLS", "nvcc/nvidia/cu13/include"));
    succeed(linker.arg(source("launcher/cudart_double.cpp")).arg(&libcuda));
    // SAFETY: both are ours, and those are the signatures. The driver is loaded first.
    let (_driver, program, set_device) = unsafe {
        let driver = Library::new(libcuda).unwrap();
        type Watch = extern "C" fn(extern "C" fn(&LaunchConfig, *const u8));
        driver.get::<Watch>("double_watch_launches").unwrap()(watch);
        let program = Library::new(headers.path("program.so")).unwrap();
        let set_device = *program.get::<extern "C" fn(i32) -> i32>("cudaSetDevice").unwrap();
        (driver, program, set_device)
    };
    let code = Code { bytes: vec![0], compiler: String::new(), scratch_bytes: 0 };
    calls::compare(&Device::open(DeviceId::Cuda(0)).unwrap(), &code, &program, &headers.launchers);

    set_device(1);
    let (addresses, scalars) = ([1, 2, 3, 4].map(|index| index << 20), [1.0, 0.0, 0.0, 0.0]);
    let call = Call { sizes: [64, 64, 64, 1], addresses, lds: [64; 4], scalars, ..Call::default() };
    let refusal = calls::launch(&program, 0, &call).unwrap_err();
    assert!(refusal.ends_with("it needs -gencode=arch=compute_90a,code=sm_90a"), "{refusal}");
}
