//! The device under test, and ways to run cases on it.

use std::{
    collections::{BTreeMap, HashSet},
    env,
    process::{Child, Command, Stdio},
    sync::{Arc, LazyLock, Mutex, PoisonError},
    thread,
};

use macrotile::{
    Arch, Catalog, Code, Context, DType, Device, DeviceId, Family, Gating, Kernel, KernelSource,
    Limits, Parameters, Recipe, Result, Solution, Store, Target,
    backend::emulator::Emulator,
    builtin_catalog,
    formats::Source,
    generator::{Jit, render},
};
use macrotile_sweep::check::{
    Allocation, Case, Fault, Rig, Summary, Task, kernels_needed, run_suite, solutions_of,
};

pub static JIT: LazyLock<Arc<Jit>> = LazyLock::new(|| Arc::new(Jit::new(Store::cache())));

/// The context that most tests share.
pub static CONTEXT: LazyLock<Context> = LazyLock::new(|| context_on(open_device()));

/// Every input type, every kind of output, and every transpose for a real and a complex type.
pub static FAMILIES: LazyLock<Vec<Family>> = LazyLock::new(|| {
    let names = "f16 NN,f16 NT,f16 TN,f16 TT,f16 TN f32,bf16 NN,f32 NN,tf32 TN,f64 NT,i8 TN,i8 NT i8,\
        f8e4m3 TN,f8e5m2 NN f16,f8e4m3fnuz TT f32,f8e5m2fnuz NT,c32 NN,c32 NT,c32 TN,c32 TT,c64 TT";
    names.split(',').map(family).collect()
});

/// Each kind of gate with every layout of A that it can have, and every type of sum.
pub static GATED: LazyLock<Vec<Family>> = LazyLock::new(|| {
    let separate = ["f16 NN", "f16 TN f32", "i8 TN", "f8e4m3 TN"].map(family);
    let interleaved = ["f16 NT", "f64 NT", "i8 NT i8"].map(family);
    let separate = separate.into_iter().map(|family| family.with_gating(Gating::Separate));
    separate.chain(interleaved.map(|family| family.with_gating(Gating::Interleaved))).collect()
});

/// Reads an input type, transposes and perhaps an output type, such as `f16 TN f32`.
pub fn family(name: &str) -> Family {
    let words: Vec<_> = name.split(' ').collect();
    let usual = Family::new(words[0].parse().unwrap(), words[1].parse().unwrap());
    Family { output: words.get(2).map_or(usual.output, |word| word.parse().unwrap()), ..usual }
}

pub fn families_where(wanted: impl Fn(DType) -> bool) -> Vec<Family> {
    FAMILIES.iter().copied().filter(|family| wanted(family.input)).collect()
}

/// Opens what `MACROTILE_DEVICE` names, or else the gfx942 emulator.
pub fn open_device() -> Device {
    match DeviceId::from_env().unwrap().unwrap_or(DeviceId::Emulator(Arch::GFX942)) {
        DeviceId::Emulator(arch) => emulator(arch),
        gpu => Device::open(gpu).unwrap(),
    }
}

/// An emulator with so few compute units that small problems have several waves of tiles.
pub fn emulator(arch: Arch) -> Device {
    Device::new(Emulator::with_limits(arch, Limits { compute_units: 3, ..arch.limits() }))
}

pub fn is_emulated() -> bool {
    CONTEXT.device().info().target.emulated
}

/// `small.yaml`, after the built-in catalog if the device is a GPU.
pub fn catalog_for(device: &Device) -> Catalog {
    let Target { arch, emulated } = device.info().target;
    let mut catalog = if emulated { Catalog::default() } else { builtin_catalog(arch).unwrap() };
    let small = Source::new("small.yaml", &include_bytes!("small.yaml")[..]);
    catalog.recipes.extend(small.unchecked_recipes().unwrap());
    catalog
}

/// A catalog that offers each of `parameters` for one family.
pub fn catalog_of(family: Family, parameters: &[Parameters]) -> Catalog {
    let recipe = |&parameters| Recipe { families: vec![family], parameters };
    Catalog { recipes: parameters.iter().map(recipe).collect(), logic: Vec::new() }
}

/// A context that has loaded nothing and remembers no first-use check.
pub fn context_on(device: Device) -> Context {
    Context::new(device.clone(), catalog_for(&device), JIT.clone(), None)
}

/// A family's solutions, compiled.
pub fn solutions(family: Family) -> Vec<Arc<Solution>> {
    let all = solutions_of(CONTEXT.selector(), [family]);
    compile(CONTEXT.device().info().target, all.iter().cloned().map(Kernel::Gemm).collect());
    all
}

/// The solutions that accept a case, compiled.
pub fn accepting(case: &Case) -> Vec<Arc<Solution>> {
    Task::new(CONTEXT.selector(), case.clone(), &solutions(case.problem.family())).solutions
}

/// The m, n and k that one worker covers in one trip.
pub fn tile_of(solution: &Solution) -> [u64; 3] {
    let [m, n] = solution.worker_tile();
    [m, n, solution.worker_depth()].map(u64::from)
}

/// Sizes that the exact-fit kernels take.
pub fn whole_tiles() -> [u64; 3] {
    if is_emulated() { [64, 96, 64] } else { [256, 768, 128] }
}

/// For every kernel of these families, the cases that `make` gives for its tile.
pub fn around_tiles<Cases: IntoIterator<Item = Case>>(
    families: &[Family],
    make: impl Fn(Family, [u64; 3]) -> Cases,
) -> Vec<Task> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for solution in solutions_of(CONTEXT.selector(), families.iter().copied()) {
        groups.entry((solution.family, tile_of(&solution))).or_default().push(solution);
    }
    let tasks = groups.iter().flat_map(|(&(family, tile), alike)| {
        make(family, tile).into_iter().map(|case| Task::new(CONTEXT.selector(), case, alike))
    });
    tasks.filter(|task| !task.solutions.is_empty()).collect()
}

/// Requires every kernel that accepts a case to pass it.
pub fn check(cases: impl IntoIterator<Item = Case>) {
    let task = |case| Task::everywhere(CONTEXT.selector(), case);
    check_tasks(&CONTEXT, &cases.into_iter().map(task).collect::<Vec<_>>());
}

/// A case for only the first kernel that accepts it.
pub fn first_kernel_on(context: &Context, case: Case) -> Task {
    let mut task = Task::everywhere(context.selector(), case);
    task.solutions.truncate(1);
    task
}

/// What seeds the property tests.
pub fn seed() -> u64 {
    env::var("MACROTILE_TEST_SEED").map_or(1, |text| text.parse().unwrap())
}

/// Requires every task to run and pass.
pub fn check_tasks(context: &Context, tasks: &[Task]) {
    let summary = run_tasks(context, tasks);
    let failures: Vec<_> = summary.failures.iter().take(20).map(ToString::to_string).collect();
    assert!(summary.passed(), "{summary}; {:?}\n{}", summary.stopped, failures.join("\n"));
    assert!(
        summary.cases > 0 && summary.cases == tasks.len() as u64,
        "{summary} of {}",
        tasks.len()
    );
    println!("{summary}");
}

/// Compiles on all cores, and keeps other callers waiting until the result drops.
fn compile(target: Target, mut kernels: Vec<Kernel>) -> impl Drop {
    static COMPILED: LazyLock<Mutex<HashSet<(Target, String)>>> = LazyLock::new(Mutex::default);
    let mut compiled = COMPILED.lock().unwrap_or_else(PoisonError::into_inner);
    kernels.retain(|kernel| compiled.insert((target, kernel.name())));
    for code in JIT.compile_all(&kernels, target, &|| {}) {
        code.unwrap_or_else(|error| panic!("{error}"));
    }
    compiled
}

fn run_tasks(context: &Context, tasks: &[Task]) -> Summary {
    let device = context.device();
    let _turn = compile(device.info().target, kernels_needed(context.selector(), tasks));
    let cores = thread::available_parallelism().unwrap().get();
    run_suite(context, tasks, Allocation::usual(device), cores, &|_| {}).unwrap()
}

pub fn rig(device: &Device) -> Rig {
    Rig::new(device, Allocation::usual(device)).unwrap()
}

/// Checks a case as a caller would run it: through the selector, with its fallbacks.
pub fn check_selected(context: &Context, case: &Case, workspace_bytes: u64) -> Result<f64, Fault> {
    rig(context.device()).load(case)?.check(workspace_bytes, |operands, workspace, stream| {
        // SAFETY: the trial holds this problem's operands on this device.
        unsafe { context.gemm(&case.problem, operands, workspace, stream.raw()) }
    })
}

/// Compiles the source that `edit` returns for a kernel, and the true source if it returns none.
pub struct Edited<F>(pub F);

// SAFETY: edits that break a kernel run only on the emulator, which checks every access.
unsafe impl<F: Fn(&Kernel, String) -> Option<String> + Send + Sync> KernelSource for Edited<F> {
    fn code(&self, kernel: &Kernel, target: Target) -> Result<Code> {
        let Some(source) = self.0(kernel, render(kernel, target)?) else {
            return JIT.code(kernel, target);
        };
        let code = JIT.compiler(target)?.compile(&kernel.name(), &source);
        // No compiler that the tests have proven would make this.
        Ok(Code { compiler: "edited".into(), ..code.unwrap_or_else(|error| panic!("{error}")) })
    }
}

const CHILD: &str = "MACROTILE_TEST_CHILD";

/// Whether this process was started by [`child`].
pub fn is_child() -> bool {
    env::var_os(CHILD).is_some()
}

/// A command that runs the calling test again, alone in a new process.
pub fn child() -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap()]).env(CHILD, "1");
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Requires a child to have run its one test and passed.
pub fn expect_pass(child: Child) {
    let output = child.wait_with_output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains(" 1 passed"), "{text}");
}

/// Runs `test` in a process that has done nothing else.
pub fn in_fresh_process(test: impl FnOnce()) {
    if is_child() { test() } else { expect_pass(child().spawn().unwrap()) }
}
