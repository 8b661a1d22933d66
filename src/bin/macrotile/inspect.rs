//! `macrotile inspect`.

use std::{
    collections::HashSet,
    io::{self, Write},
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Context, Result};
use clap::Args;
use macrotile::{
    Arch, Family, Kernel, LogicEntry, Parameters, Solution, Store,
    formats::{Contents, Kind, Rejected, Source, Workload},
    generator::{Jit, Resources},
};
use serde::Serialize;

#[derive(Args)]
pub struct Flags {
    /// Solutions, logic, a problem list, a trace, or a Tensile config or logic file
    file: PathBuf,
    /// The architecture to build the solutions for [default: the file's own, else gfx942]
    #[arg(long)]
    arch: Option<Arch>,
    /// Compile each solution, and give its registers, LDS, spills and occupancy
    #[arg(long)]
    resources: bool,
    /// Answer in JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    kind: Kind,
    arch: Arch,
    problems: &'a [Workload],
    solutions: Vec<Listed>,
    entries: &'a [LogicEntry],
    rejected: &'a [Rejected],
    changed: &'a [String],
    ignored: &'a [String],
}

/// A solution with every parameter spelled out. A guarded one stands for its exact-fit twin too.
#[derive(Serialize)]
struct Listed {
    name: String,
    #[serde(flatten)]
    family: Family,
    #[serde(flatten)]
    parameters: Parameters,
    #[serde(flatten)]
    usage: Option<Usage>,
    #[serde(skip)]
    solution: Arc<Solution>,
}

/// What a solution's compiled kernel uses.
#[derive(Serialize)]
struct Usage {
    registers: u32,
    lds_bytes: u32,
    spills: u32,
    /// The blocks that fit on a compute unit. It stands in for the parameter, which is their least.
    occupancy: u32,
}

impl Listed {
    fn describe(&self) -> String {
        let name = &self.name;
        match self.usage {
            Some(Usage { registers, lds_bytes, spills, occupancy }) => format!(
                "{name}: {registers} registers, {lds_bytes} bytes of LDS, {spills} spills, occupancy {occupancy}"
            ),
            None if self.solution.expected_spills() > 0 => format!("{name}: expected to spill"),
            None => name.clone(),
        }
    }
}

fn add_usage(solutions: &mut [Listed], arch: Arch) -> Result<()> {
    let kernels = Vec::from_iter(solutions.iter().map(|it| Kernel::Gemm(it.solution.clone())));
    let bar = crate::progress::bar("compiling", kernels.len() as u64);
    let compiled = Jit::new(Store::cache()).compile_all(&kernels, arch.into(), &|| bar.inc(1));
    for (listed, code) in solutions.iter_mut().zip(compiled) {
        let Resources { registers, spills, .. } = Resources::of(&code?.bytes)
            .with_context(|| format!("the code of {} lists no resources", listed.name))?;
        let footprint = listed.solution.footprint;
        let (lds_bytes, occupancy) = (footprint.lds_bytes, arch.occupancy(footprint, registers));
        listed.usage = Some(Usage { registers, lds_bytes, spills, occupancy });
        listed.parameters.occupancy = None;
    }
    Ok(())
}

pub fn run(flags: Flags) -> Result<()> {
    let Contents { kind, arch, solutions: found, logic } =
        Source::read(&flags.file)?.contents(flags.arch)?;
    let (mut solutions, mut seen) = (Vec::new(), HashSet::new());
    for recipe in &found.recipes {
        for &family in &recipe.families {
            let solution = Arc::new(Solution::new(arch, family, &recipe.parameters)?);
            let (name, parameters) = (solution.name.clone(), solution.parameters);
            if seen.insert(name.clone()) {
                solutions.push(Listed { name, family, parameters, usage: None, solution });
            }
        }
    }
    if flags.resources {
        add_usage(&mut solutions, arch)?;
    }
    if let lost @ 1.. = found.rejected.iter().filter(|one| one.macro_tile.is_none()).count() {
        macrotile_runtime::warn!("{}: rejected items: {lost}", flags.file.display());
    }
    let report = Report {
        kind,
        arch,
        problems: &found.problems,
        solutions,
        entries: logic.as_ref().map_or(&[], |logic| &logic.entries),
        rejected: &found.rejected,
        changed: &found.changed,
        ignored: &found.ignored,
    };
    let mut out = io::BufWriter::new(io::stdout().lock());
    if flags.json {
        serde_json::to_writer(&mut out, &report).map_err(io::Error::from)?;
        writeln!(out)?;
    } else {
        report.write(&mut out)?;
    }
    Ok(out.flush()?)
}

impl Report<'_> {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        match self.kind {
            Kind::Problems | Kind::Trace => writeln!(out, "This is {}.", self.kind)?,
            kind => writeln!(out, "This is {kind}, read for {}.", self.arch)?,
        }
        section(
            out,
            "Problems",
            self.problems,
            |Workload { group, problem, alpha, beta, count, group_sizes }| {
                let mut text = problem.to_string();
                for (name, value, usual) in [("alpha", alpha, 1.0), ("beta", beta, 0.0)] {
                    match value.im == 0.0 {
                        true if value.re == usual => {}
                        true => text += &format!(" {name} {}", value.re),
                        false => text += &format!(" {name} {value}"),
                    }
                }
                if !group_sizes.is_empty() {
                    text += &format!(", of sizes {group_sizes:?}");
                }
                if *count != 1 {
                    text += &format!(", {count} calls");
                }
                if group.is_empty() { text } else { format!("{group}: {text}") }
            },
        )?;
        section(out, "Solutions", &self.solutions, Listed::describe)?;
        section(out, "Entries", self.entries, |LogicEntry { size, when, solution, .. }| {
            let [m, n, k, batch] = size;
            let when = if when.is_empty() {
                String::new()
            } else {
                format!(" when {}", serde_json::json!(when))
            };
            format!("{m}x{n}x{k} batch {batch}: {solution}{when}")
        })?;
        section(out, "Rejected", self.rejected, |Rejected { name, line, reason, .. }| {
            format!("line {line}, {name}: {reason}")
        })?;
        section(out, "Changed", self.changed, String::clone)?;
        section(out, "Ignored", self.ignored, String::clone)
    }
}

fn section<T>(
    out: &mut impl Write,
    title: &str,
    items: &[T],
    line: impl Fn(&T) -> String,
) -> io::Result<()> {
    if !items.is_empty() {
        writeln!(out, "\n{title}: {}", items.len())?;
    }
    // A file's names must not reach the terminal as control codes.
    items
        .iter()
        .try_for_each(|item| writeln!(out, "  {}", line(item).replace(char::is_control, " ")))
}
