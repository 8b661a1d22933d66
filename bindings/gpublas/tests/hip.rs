//! rocBLAS's names on the HIP back end. Doubles play HIP and rocBLAS, and the emulator runs each launch.

use std::{
    collections::HashMap,
    env,
    ffi::{CStr, c_char, c_int},
    fs,
    path::Path,
    process::Command,
    slice,
    sync::{LazyLock, Mutex},
};

use libloading::Library;
use macrotile::{
    Arch, Context, DType, DeviceId, Kernel, KernelSource, Problem, RawStream, Store,
    backend::{Backend, Resource, emulator::Emulator},
    generator::Jit,
    route,
};
use macrotile_gpublas as _;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
/// Sizes whose best plan splits k, and so needs workspace.
const SIZES: [usize; 3] = [32, 32, 8192];

static EMULATOR: LazyLock<Emulator> = LazyLock::new(|| Emulator::new(Arch::GFX942));
static KERNELS: LazyLock<Mutex<HashMap<String, Kernel>>> = LazyLock::new(Mutex::default);
static ALLOCATIONS: Mutex<usize> = Mutex::new(0);

/// The start of the HIP double's `Launch`.
#[repr(C)]
struct Launch {
    name: *const c_char,
    image: [usize; 2],
    args: *const u8,
    args_bytes: usize,
    blocks: u32,
}

extern "C" fn allocate(bytes: usize) -> usize {
    *ALLOCATIONS.lock().unwrap() += 1;
    EMULATOR.create(Resource::Memory(bytes)).unwrap()
}

extern "C" fn launch(launch: &Launch) -> c_int {
    // SAFETY: the double passes whole buffers, and the twin is the same kernel for the emulator.
    unsafe {
        let name = CStr::from_ptr(launch.name).to_str().unwrap();
        let kernel = &KERNELS.lock().unwrap()[name];
        let twin = Jit::new(Store::cache()).code(kernel, EMULATOR.info().target).unwrap();
        let function = EMULATOR.load(&twin.bytes, name, kernel.footprint()).unwrap();
        let args = slice::from_raw_parts(launch.args, launch.args_bytes);
        function.launch(launch.blocks, args, RawStream::default()).unwrap();
    }
    0
}

/// Compiles a double, and loads it locally, as a framework's libraries are.
fn load(source: &str, soname: &str, directory: &Path) -> Library {
    let tools = env::var("MACROTILE_TOOLS").expect("scripts/test sets MACROTILE_TOOLS");
    let built = Command::new("c++")
        .args([
            "-std=c++17",
            "-shared",
            "-fPIC",
            "-D__HIP_PLATFORM_AMD__",
            "-DNAMES=<names.h>",
            "-I.",
        ])
        .args(["hip", "rocblas_header/usr"].map(|it| format!("-isystem{tools}/{it}/include")))
        .args([&format!("{ROOT}/{source}"), &format!("-Wl,-soname,{soname}"), "-o", soname])
        .current_dir(directory)
        .status();
    assert!(built.unwrap().success());
    // SAFETY: the library is ours.
    unsafe { Library::new(directory.join(soname)).unwrap() }
}

/// Calls a function whose arguments are all words.
macro_rules! call {
    ($library:ident.$name:ident($($argument:expr),*)) => {{
        type Function = extern "C" fn($(call!(@word $argument)),*) -> c_int;
        // SAFETY: integers and pointers are passed alike, and the library is one of the doubles.
        let function = *unsafe { $library.get::<Function>(stringify!($name)) }.unwrap();
        function($($argument as usize),*)
    }};
    (@word $argument:expr) => { usize };
}

unsafe extern "C" {
    #[rustfmt::skip]
    fn rocblas_sgemm(
        handle: usize,
        op_a: c_int,
        op_b: c_int,
        m: c_int,
        n: c_int,
        k: c_int,
        alpha: &f32,
        a: *const f32,
        lda: c_int,
        b: *const f32,
        ldb: c_int,
        beta: &f32,
        c: *mut f32,
        ldc: c_int,
    ) -> c_int;
}

/// Tells `launch` the kernels of the library's plan.
fn note_kernels(context: &Context) {
    let problem = Problem::new(DType::F32, "TN".parse().unwrap(), SIZES.map(|size| size as u64));
    let (choice, _) = context.selector().select(&problem, u64::MAX).unwrap();
    assert!(choice.fit.workspace_bytes() > 0);
    let kernels = route(&choice.candidate.solution, &problem, &choice.fit);
    KERNELS.lock().unwrap().extend(kernels.into_iter().map(|kernel| (kernel.name(), kernel)));
}

#[test]
fn calls_follow_their_stream_and_each_graph_has_its_own_workspace() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("names.h"), "NAME(rocblas_sgemm)").unwrap();
    let hip = load("tests/amd/hip_double.cpp", "libamdhip64.so.7", directory.path());
    let rocblas =
        load("bindings/tests/programs/gpublas/double.cpp", "librocblas.so.5", directory.path());
    call!(hip.double_start(allocate as *const (), launch as *const ()));
    note_kernels(&macrotile::open(DeviceId::Hip(0)).unwrap());

    let [mut handle, mut stream, mut graph, mut executable] = [0usize; 4];
    call!(rocblas.rocblas_create_handle(&raw mut handle));
    call!(hip.hipStreamCreateWithFlags(&raw mut stream, 1));
    call!(rocblas.rocblas_set_stream(handle, stream));
    let [m, n, k] = SIZES;
    let (ones, mut c) = (vec![1.0f32; m.max(n) * k], vec![0.0f32; m * n]);
    let (ones, c) = (ones.as_ptr(), c.as_mut_ptr());
    let add_product = || {
        let [m, n, k] = SIZES.map(|size| size as c_int);
        // SAFETY: the matrices have these sizes, and outlive the graphs' replays.
        unsafe { rocblas_sgemm(handle, 112, 111, m, n, k, &1.0, ones, k, ones, k, &1.0, c, m) }
    };
    let holds = |products: usize| {
        // SAFETY: nothing runs in the background.
        unsafe { slice::from_raw_parts(c, m * n) }.iter().all(|&x| x == (products * k) as f32)
    };
    let allocations = || *ALLOCATIONS.lock().unwrap();

    // The first call of all is captured, with its compiling and its first-use check.
    for round in 0..2 {
        let before = allocations();
        call!(hip.hipStreamBeginCapture(stream, 1));
        assert_eq!([add_product(), add_product()], [0, 0]);
        call!(hip.hipStreamEndCapture(stream, &raw mut graph));
        assert!(holds(2 * round), "captured work ran");
        assert!(round == 0 || allocations() == before + 1);
        call!(hip.hipGraphInstantiateWithFlags(&raw mut executable, graph, 0));
        assert_eq!(call!(hip.hipGraphLaunch(executable, stream)), 0);
        assert!(holds(2 * round + 2));
    }

    let before = allocations();
    assert_eq!([add_product(), add_product()], [0, 0]);
    assert!(holds(6));
    assert_eq!(allocations(), before + 1);

    const LAUNCH_FAILURE: c_int = 719;
    const INTERNAL_ERROR: c_int = 6;
    call!(hip.double_fail_next_launch(LAUNCH_FAILURE));
    assert_eq!(add_product(), INTERNAL_ERROR);
}
