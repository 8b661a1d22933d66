//! `macrotile verify`.

use std::{
    collections::HashSet, env, fmt::Write as _, num::NonZero, path::PathBuf, sync::Arc, thread,
};

use anyhow::{Result, ensure};
use clap::Args;
use macrotile::{
    Context, DType, Error, Family, Gating, Grouping, Kernel, Op, Solution, Trans, formats::Source,
    generator::Jit, write_atomically,
};
use macrotile_sweep::check::{
    self, Allocation, Case, Data, Failure, Rig, Summary, Task, solutions_of,
};

use crate::{
    files::Inputs,
    flags::{CatalogFlags, DeviceFlag, FamilyFlags},
    progress::{self, say},
};

/// A listed problem with less arithmetic than this runs on small integers as well as real values.
const CHEAP_FLOPS: f64 = 2e8;

#[derive(Args)]
pub struct Flags {
    /// Run these problems instead of the built-in edge cases
    #[arg(long, value_name = "FILE", conflicts_with_all = ["random", "quick"])]
    problems: Option<PathBuf>,
    /// Run this many random problems around the tiles' boundaries instead
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=2_000_000))]
    random: Option<u32>,
    /// The seed of --random
    #[arg(long, value_name = "S", default_value_t = 0, requires = "random")]
    seed: u64,
    /// Only one kernel of each kind, on four cases in exact allocations; suits compute-sanitizer
    #[arg(long, conflicts_with = "all")]
    quick: bool,
    /// Every output type and every kernel without a gate or groups, more of those with groups, and whole problems on the emulator
    #[arg(long)]
    all: bool,
    /// Only these kinds of gate: none, separate or interleaved [default: none, and a sample of
    /// the others]
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    gating: Vec<Gating>,
    /// Only these kinds of groups: none, m, n, k or gathered [default: none, and without --gating a
    /// sample of the others]
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    grouping: Vec<Grouping>,
    /// Write the device, the compiler, what ran and each failure to a file for a bug report
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Cases to run at once [default: one for each core]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZero<u8>>,
    #[command(flatten)]
    families: FamilyFlags,
    #[command(flatten)]
    catalog: CatalogFlags,
    #[command(flatten)]
    device: DeviceFlag,
}

impl Flags {
    fn allow(&self, family: Family) -> bool {
        self.families.allow(family)
            && (self.gating.is_empty() || self.gating.contains(&family.gating))
            && (self.grouping.is_empty() || self.grouping.contains(&family.grouping))
    }
}

pub fn run(flags: Flags) -> Result<()> {
    let mut inputs = Inputs::default();
    let (context, jit) = flags.catalog.context(&mut inputs, flags.device.open()?)?;
    let (mut tasks, coverage) = match &flags.problems {
        Some(path) => listed_tasks(&flags, &context, &*inputs.read(path)?)?,
        None => generated_tasks(&flags, &context)?,
    };
    flags.report.iter().try_for_each(|path| inputs.protect("report", path))?;
    let info = context.device().info();
    let compiler = jit.compiler(info.target)?;
    let mut report = format!(
        "Device: {} ({}, {})\nCompiler: {}\nCovers: {coverage}\n",
        info.id,
        info.name,
        info.driver,
        compiler.identity()
    );
    say!("{}", report.trim_end())?;

    let uncompiled = compile(&context, &jit, &mut tasks);
    uncompiled.iter().try_for_each(|error| say!("FAILED {error}"))?;
    let summary = check_all(&flags, &context, &tasks)?;
    let mut verdict = summary.to_string();
    if !uncompiled.is_empty() {
        write!(verdict, ", and {} kernels did not compile", uncompiled.len())?;
    }
    if let Some(error) = &summary.stopped {
        write!(verdict, "\nStopped early, perhaps by another thread's kernel (try -j 1): {error}")?;
    }
    if let Some(path) = &flags.report {
        let command: Vec<_> = env::args_os().skip(1).collect();
        writeln!(report, "Limits: {:?}\nMacrotile: {}", info.limits, env!("CARGO_PKG_VERSION"))?;
        writeln!(report, "Arguments: {command:?}\n\n{verdict}\n")?;
        uncompiled.iter().try_for_each(|error| writeln!(report, "FAILED {error}"))?;
        summary.failures.iter().try_for_each(|failure| writeln!(report, "FAILED {failure}"))?;
        writeln!(report, "\nCases run by each kernel:")?;
        summary.checks.iter().try_for_each(|(name, count)| writeln!(report, "{count:7} {name}"))?;
        write_atomically(path, report.as_bytes())?;
    }
    say!("{verdict}")?;
    ensure!(summary.passed() && uncompiled.is_empty(), "verification failed");
    Ok(())
}

/// The tasks for a problem list, and what they cover.
fn listed_tasks(flags: &Flags, context: &Context, list: &Source) -> Result<(Vec<Task>, String)> {
    let mut workloads = list.problems_for(context.selector().arch())?;
    let listed = workloads.len();
    workloads.retain(|workload| flags.allow(workload.problem.family()));
    if workloads.is_empty() {
        let rule = format!("none of the {listed} in {} is left to run", list.name());
        return Err(Error::argument("problems", rule).into());
    }
    let (mut tasks, mut notes) = (Vec::new(), String::new());
    for workload in &workloads {
        let case = Case::of_workload(workload);
        Rig::host_bytes(&case)?;
        let integers = (workload.problem.flops() < CHEAP_FLOPS).then(|| case.clone());
        for case in [case.with_data(Data::Reals)].into_iter().chain(integers) {
            let mut task =
                Task { always_fuses: true, ..Task::everywhere(context.selector(), case) };
            let emulated = context.device().info().target.emulated;
            if emulated
                && !flags.all
                && let Some(short) = task.shorten(context.selector())
            {
                let (kernels, part) = (short.solutions.len(), short.case.problem);
                write!(
                    notes,
                    "\n  {}: the selector's pick runs it whole, and {kernels} other \
                     kernels run {part} (--all runs it whole on them too)",
                    workload.problem
                )?;
                tasks.push(short);
            }
            tasks.push(task);
        }
    }
    let coverage =
        format!("{} listed problems, on every kernel that accepts each", workloads.len());
    Ok((tasks, coverage + &notes))
}

/// Every family that has no gate and no groups.
fn bare_families() -> impl Iterator<Item = Family> {
    let is_bare = |family: &Family| family.gating.is_none() && family.grouping.is_none();
    Family::all().flat_map(Family::variants).filter(is_bare)
}

/// The families that the flags ask for, without their gates, and whether outputs were left out.
fn asked_families(flags: &Flags, context: &Context) -> (Vec<Family>, bool) {
    let offered = |family: &Family| {
        let candidates = context.selector().candidates(*family);
        candidates.iter().any(|candidate| !candidate.solution.is_edge_kernel())
    };
    let own = context.selector().catalog().own_quantised_families();
    let is_asked = |&family: &Family| flags.families.select(family, own.contains(&family));
    let mut families = Vec::from_iter(bare_families().filter(is_asked));
    families.retain(|family| flags.catalog.solutions.is_empty() || offered(family));
    let is_default = |family: &Family| family.output == family.input.default_output();
    let every_output = flags.all || flags.quick || !flags.families.outputs.is_empty();
    // A file may name other outputs and no default one.
    let asked = families.clone();
    families.retain(|family| {
        every_output
            || is_default(family)
            || !asked.contains(&Family { output: family.input.default_output(), ..*family })
    });
    let left_out = families.len() < asked.len();
    (families, left_out)
}

/// The solutions of the families with each of these kinds of gate that they can have.
fn with_gates(context: &Context, families: &[Family], kinds: &[Gating]) -> Vec<Arc<Solution>> {
    let gated = families.iter().flat_map(|family| kinds.iter().map(|&it| family.with_gating(it)));
    solutions_of(context.selector(), gated.filter(|family| family.validate().is_ok()))
}

/// The families with each of these kinds of groups.
fn with_groups(families: &[Family], kinds: &[Grouping]) -> Vec<Family> {
    families.iter().flat_map(|family| kinds.iter().map(|&it| family.with_grouping(it))).collect()
}

/// Whether `--all` runs every kernel of a grouped family: it is a layer of row-major experts, or
/// one of its gradients, in a type of each size.
fn is_usual_grouped(family: Family) -> bool {
    let layouts: &[_] = match family.grouping {
        Grouping::K => &[Trans(Op::N, Op::T)],
        Grouping::N if family.input == DType::Bf16 => &[Trans(Op::T, Op::N), Trans(Op::N, Op::N)],
        _ => &[Trans(Op::T, Op::N)],
    };
    [DType::Bf16, DType::F32, DType::F8E4M3].contains(&family.input)
        && family == Family::new(family.input, family.trans).with_grouping(family.grouping)
        && layouts.contains(&family.trans)
}

/// The grouped solutions that are run unasked, and how many there are in all.
fn some_grouped(
    flags: &Flags,
    context: &Context,
    families: &[Family],
) -> (Vec<Arc<Solution>>, usize) {
    let all = with_gates(context, &with_groups(families, &Grouping::ALL[1..]), &Gating::ALL);
    let mut sample = check::grouped_sample(&all, !flags.quick);
    if flags.all {
        sample.retain(|solution| !is_usual_grouped(solution.family));
        sample.extend(all.iter().filter(|solution| is_usual_grouped(solution.family)).cloned());
    }
    (sample, all.len())
}

/// The quantised solutions that are run unasked, beside those of `families`. Layers are TN, so the
/// sample comes from that layout unless the flags leave it out.
fn some_quantised(flags: &Flags, context: &Context, families: &[Family]) -> Vec<Arc<Solution>> {
    let mut usual = families.to_vec();
    if usual.iter().any(|family| family.trans == Trans(Op::T, Op::N)) {
        usual.retain(|family| family.trans == Trans(Op::T, Op::N));
    }
    let variants = usual.into_iter().flat_map(Family::variants);
    let quantised = variants.filter(|&family| family.is_quantised() && flags.allow(family));
    check::quantised_sample(&solutions_of(context.selector(), quantised), !flags.quick)
}

/// The built-in or random tasks, and what they cover.
fn generated_tasks(flags: &Flags, context: &Context) -> Result<(Vec<Task>, String)> {
    let (selector, own_solutions) = (context.selector(), !flags.catalog.solutions.is_empty());
    let (families, left_out) = asked_families(flags, context);
    let outputs = if left_out { ", default output types only" } else { "" };
    let families =
        if flags.grouping.is_empty() { families } else { with_groups(&families, &flags.grouping) };
    let kinds = if flags.gating.is_empty() { &[Gating::None][..] } else { &flags.gating };
    let mut solutions = with_gates(context, &families, kinds);
    if solutions.is_empty() {
        let rule = "no kernel has these types, transposes, gates, groups and quantisation";
        return Err(Error::argument("type", rule).into());
    }

    let (total, emulated) = (solutions.len(), context.device().info().target.emulated);
    let narrowed = own_solutions || !flags.families.inputs.is_empty();
    let mut kernels = format!("all {total} kernels{outputs}");
    if flags.quick || (emulated && !narrowed && !flags.all) {
        solutions = check::representatives(&solutions, !flags.quick);
        kernels = format!(
            "{} of {total} kernels{outputs}, which between them have every type, transpose, \
             instruction{} and loader (--type or --all runs the rest)",
            solutions.len(),
            if flags.quick { "" } else { ", tile" },
        );
    }
    if flags.gating.is_empty() {
        let gated = with_gates(context, &families, &[Gating::Separate, Gating::Interleaved]);
        let sample = check::gated_sample(&gated, !flags.quick);
        if !sample.is_empty() {
            let (some, all) = (sample.len(), gated.len());
            let hint = if some < all { " (--gating runs more)" } else { "" };
            write!(kernels, ", and {some} of {all} with a gate{hint}")?;
        }
        solutions.extend(sample);
    }
    if flags.gating.is_empty() && flags.grouping.is_empty() {
        let (sample, all) = some_grouped(flags, context, &families);
        if !sample.is_empty() {
            write!(kernels, ", and {} of {all} with groups (--grouping runs more)", sample.len())?;
        }
        solutions.extend(sample);
        let sample = some_quantised(flags, context, &families);
        if !sample.is_empty() {
            write!(
                kernels,
                ", and {} quantised ones (--quantisation or --mixed runs more)",
                sample.len()
            )?;
        }
        solutions.extend(sample);
    }
    let (tasks, cases) = match flags.random {
        Some(count) => (
            check::random_tasks(selector, &solutions, count as usize, flags.seed),
            format!("{count} random problems from seed {}", flags.seed),
        ),
        None if flags.quick => (check::quick_tasks(context, &solutions), "four cases".into()),
        None => (check::edge_tasks(context, &solutions), "edge cases".into()),
    };
    Ok((tasks, format!("{cases} around the tiles of {kernels}")))
}

/// Compiles what the tasks need. Solutions that do not compile leave the tasks.
fn compile(context: &Context, jit: &Jit, tasks: &mut [Task]) -> Vec<Error> {
    let kernels = check::kernels_needed(context.selector(), tasks);
    let bar = progress::bar("Compiling kernels", kernels.len() as u64);
    let compiled = jit.compile_all(&kernels, context.device().info().target, &|| bar.inc(1));
    let failed = kernels
        .iter()
        .zip(compiled)
        .filter_map(|(kernel, code)| Some((kernel.clone().unfused().name(), code.err()?)));
    let (names, errors): (HashSet<_>, Vec<_>) = failed.unzip();
    for task in tasks.iter_mut().filter(|_| !names.is_empty()) {
        task.solutions.retain(|solution| !names.contains(&Kernel::Gemm(solution.clone()).name()));
    }
    errors
}

fn check_all(flags: &Flags, context: &Context, tasks: &[Task]) -> Result<Summary> {
    let allocation =
        if flags.quick { Allocation::Exact } else { Allocation::usual(context.device()) };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let threads = flags.jobs.map_or(cores, |jobs| jobs.get().into());
    let bar = progress::bar("Checking cases", tasks.len() as u64);
    let done = |failures: &[Failure]| {
        for failure in failures {
            // A stdout that cannot be written is reported with the summary.
            let _ = say!("FAILED {failure}");
        }
        bar.inc(1);
    };
    Ok(check::run_suite(context, tasks, allocation, threads, &done)?)
}
