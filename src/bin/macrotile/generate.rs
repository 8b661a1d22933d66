//! `macrotile generate`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use macrotile::{
    Activation, Bundle, Error, Family, Fusion, Gating, Grouping, Store, Target,
    generator::{BundleWriter, Jit, Launcher, Library},
};

use crate::{
    files::Inputs,
    flags::{CatalogFlags, FamilyFlags},
    progress::{self, say},
};

#[derive(Args, Debug)]
pub struct Generate {
    /// Solutions files, or a bundle to migrate [default: the built-in solutions]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The targets, such as gfx942, sm_90 or emulator:gfx942 [default for a bundle: its own]
    #[arg(long = "arch", value_name = "ARCH", value_delimiter = ',')]
    targets: Vec<Target>,
    /// The bundle's directory
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    families: FamilyFlags,
    /// Only these kinds of gate: none, separate or interleaved [default: none, or the problems' own]
    #[arg(long, value_delimiter = ',')]
    gating: Vec<Gating>,
    /// Only these kinds of groups: none, m, n, k or gathered [default: none, or the problems' own]
    #[arg(long, value_delimiter = ',')]
    grouping: Vec<Grouping>,
    #[command(flatten)]
    fusions: FusionFlags,
    /// Add the built-in kernels that a whole library leaves out: thin ones, those for odd shapes and those on bf16 slices
    #[arg(long)]
    all_kinds: bool,
    /// Only the kernels that these problems pick, and the edge kernels of their types
    #[arg(long, value_name = "FILE")]
    problems: Vec<PathBuf>,
    /// Put this table, or this directory's, over the others
    #[arg(long, value_name = "FILE")]
    logic: Vec<PathBuf>,
    /// Write the sources and compile nothing
    #[arg(long)]
    source_only: bool,
    /// Write no sources
    #[arg(long, conflicts_with = "source_only")]
    no_source: bool,
    /// Also write KERNEL.ARCH.h: a kernel and a host function that launches it without Macrotile
    #[arg(long)]
    launcher: bool,
}

/// The epilogues that get kernels of their own, where those are faster.
#[derive(Args, Debug)]
struct FusionFlags {
    /// Add faster kernels for these activations, such as gelu or silu
    #[arg(long, value_delimiter = ',')]
    activation: Vec<Activation>,
    /// Add faster kernels for problems that write aux
    #[arg(long)]
    aux: bool,
    /// Add faster kernels for a bias by columns, or scales by rows or columns
    #[arg(long)]
    vectors: bool,
}

impl FusionFlags {
    /// Every combination of what was asked for.
    fn fusions(&self) -> Vec<Fusion> {
        let mut all = vec![Fusion::default()];
        let activated = |&activation| Fusion { activation, ..Fusion::default() };
        all.extend(self.activation.iter().map(activated));
        if self.aux {
            all.extend(all.clone().into_iter().map(|fusion| Fusion { aux: true, ..fusion }));
        }
        if self.vectors {
            all.extend(all.clone().into_iter().map(|fusion| Fusion { vectors: true, ..fusion }));
        }
        all.split_off(1)
    }
}

/// One target's library, and whether it is written without code.
struct Job {
    library: Library,
    source_only: bool,
}

pub fn run(args: Generate) -> Result<()> {
    // Every input is checked before anything is written.
    let jobs = match args.files.iter().find(|file| file.is_dir()) {
        Some(old) => args.migration(old)?,
        None => args.new_libraries()?,
    };
    let mut planned = Vec::new();
    for Job { library, source_only } in jobs {
        let library = library.with_fusions(&args.fusions.fusions());
        let launchers = if args.launcher { launchers(&library)? } else { Vec::new() };
        planned.push((library, source_only, launchers));
    }
    let (writer, jit) = (BundleWriter::open(&args.out)?, Jit::new(Store::cache()));
    let megabytes = |bytes: usize| format!("{:.1} MB", bytes as f64 / 1e6);
    for (library, source_only, launchers) in planned {
        let (target, count) = (library.target(), library.kernels().len());
        let mut sizes = Vec::new();
        if source_only || !args.no_source {
            let bytes = writer.write_sources(&library, source_only)?;
            sizes.push(format!("{} of source", megabytes(bytes)));
        }
        if !source_only {
            let compiled = writer.kernels_to_compile(&library)?.len();
            let bar = progress::bar("Compiling kernels", compiled as u64);
            let code = megabytes(writer.write_code(&library, &jit, &|| bar.inc(1))?);
            sizes.push(format!("{code} of code by {}", jit.compiler(target)?.identity()));
        }
        if args.launcher {
            launchers.iter().try_for_each(|launcher| writer.write_launcher(launcher))?;
            sizes.push(format!("{} launchers", launchers.len()));
        }
        say!("{target}: {count} kernels in {}, {}", args.out.display(), sizes.join(" and "))?;
    }
    let bundle = Bundle::open(&args.out)?;
    for part in bundle.manifest().targets.iter().filter(|part| bundle.is_outdated(part.target)) {
        progress::note(format_args!("{}: kept, but {}", part.target, bundle.outdated()));
    }
    Ok(())
}

impl Generate {
    /// What the bundle in `old` holds, for this release.
    fn migration(&self, old: &Path) -> Result<Vec<Job>> {
        let bundle = Bundle::open(old)?;
        if self.files.len() > 1 || !self.problems.is_empty() || !self.logic.is_empty() {
            let rule = format!(
                "the bundle {} has its own solutions and logic, so it takes no other FILE, \
                 --problems or --logic; add those in a second run",
                old.display()
            );
            return Err(Error::argument("FILE", rule).into());
        }
        let mut parts = Vec::from_iter(&bundle.manifest().targets);
        if let Some(target) = self.targets.iter().find(|&&target| bundle.part(target).is_err()) {
            let rule = format!("the bundle {} has nothing for {target}", old.display());
            return Err(Error::argument("arch", rule).into());
        }
        parts.retain(|part| self.targets.is_empty() || self.targets.contains(&part.target));
        parts.retain(|part| part.families.iter().any(|&family| self.allow(family)));
        if parts.is_empty() {
            return Err(nothing("the bundle has none of").into());
        }
        let jobs = parts.into_iter().map(|part| Job {
            library: Library::from_bundle(part, |family| self.allow(family)),
            source_only: self.source_only || part.kernels.is_empty(),
        });
        Ok(jobs.collect())
    }

    fn new_libraries(&self) -> Result<Vec<Job>> {
        if self.targets.is_empty() {
            let rule = "name the targets with --arch, such as gfx942 or sm_90";
            return Err(Error::argument("arch", rule).into());
        }
        let (mut inputs, source_only) = (Inputs::default(), self.source_only);
        let job = |&target| Ok(Job { library: self.library(&mut inputs, target)?, source_only });
        self.targets.iter().map(job).collect()
    }

    fn library(&self, inputs: &mut Inputs, target: Target) -> Result<Library> {
        let flags = CatalogFlags { solutions: self.files.clone(), logic: self.logic.clone() };
        let catalog = flags.catalog(inputs, target.arch)?;
        if self.problems.is_empty() {
            let mut families = Vec::from_iter(Family::all().flat_map(Family::variants));
            families.retain(|family| family.gating.is_none() || !self.gating.is_empty());
            families.retain(|family| family.grouping.is_none() || !self.grouping.is_empty());
            let own = catalog.own_quantised_families();
            let is_named = |family: Family| {
                own.contains(&family.with_gating(Gating::None).with_grouping(Grouping::None))
            };
            families.retain(|&family| {
                self.allow(family) && self.families.select(family, is_named(family))
            });
            families.retain(|&family| {
                self.files.is_empty() || Library::has_candidates(&catalog, family)
            });
            if families.is_empty() {
                return Err(nothing("no solution has").into());
            }
            let is_asked_for = self.all_kinds || !self.files.is_empty();
            let catalog = if is_asked_for { catalog } else { catalog.without_optional_kinds() };
            return Ok(Library::for_families(target, catalog, &families));
        }
        let mut problems = Vec::new();
        for path in &self.problems {
            let workloads = inputs.read(path)?.problems_for(target.arch)?;
            problems.extend(workloads.iter().map(|workload| workload.problem));
        }
        problems.retain(|problem| self.allow(problem.family()));
        if problems.is_empty() {
            return Err(nothing("no problem has").into());
        }
        Ok(Library::for_problems(target, catalog, &problems)?)
    }

    /// Whether every flag that was given allows a family.
    fn allow(&self, family: Family) -> bool {
        self.families.allow(family)
            && (self.gating.is_empty() || self.gating.contains(&family.gating))
            && (self.grouping.is_empty() || self.grouping.contains(&family.grouping))
    }
}

fn nothing(what: &str) -> Error {
    Error::argument(
        "type",
        format!("{what} these types, transposes, gating, grouping and quantisation"),
    )
}

/// The launchers of a library. Its solutions that can have none are named, and are an error if
/// they are all that it has.
fn launchers(library: &Library) -> Result<Vec<Launcher>> {
    const NAMES_SHOWN: usize = 8;
    let target = library.target();
    let (launchers, refused) = Launcher::for_kernels(library.launchable(), target);
    let refusals = Vec::from_iter(refused.iter().map(|(reason, names)| {
        let shown = names[..names.len().min(NAMES_SHOWN)].join(", ");
        let others = match names.len().saturating_sub(NAMES_SHOWN) {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        format!("{target} has no launcher for {shown}{others}: {reason}")
    }));
    let mut solutions = launchers.iter().filter_map(|launcher| launcher.kernel().solution());
    if !refusals.is_empty() && solutions.all(|solution| solution.is_edge_kernel()) {
        return Err(Error::argument("launcher", refusals.join("; ")).into());
    }
    refusals.iter().for_each(|refusal| progress::note(format_args!("{refusal}")));
    Ok(launchers)
}
