//! `macrotile bench`.

use std::{
    io::{self, Write},
    path::PathBuf,
    sync::Arc,
};

use anyhow::Result;
use clap::Args;
use macrotile::{Context, Store, formats, generator::Jit, write_atomically};
use macrotile_sweep::{
    measure::{Bench, Timed, geometric_mean},
    report::{self, Heading},
};

use crate::{
    flags::{CatalogFlags, DeviceFlag},
    progress,
};

#[derive(Args, Debug)]
pub struct Flags {
    /// The problem list or trace
    #[arg(long, value_name = "FILE")]
    problems: PathBuf,
    /// Write the list here, with the columns us, peer_us and ratio added
    #[arg(long, value_name = "OUT")]
    csv: Option<PathBuf>,
    /// Write the report here [default: beside --csv]
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceFlag,
    #[command(flatten)]
    catalog: CatalogFlags,
}

pub fn run(flags: &Flags) -> Result<()> {
    let source = formats::Source::read(&flags.problems)?;
    let (workloads, device) = (source.problems()?, flags.device.open()?);
    let html = flags.html.clone().or(flags.csv.as_ref().map(|csv| csv.with_extension("html")));
    let same_file = |path: &PathBuf| path.canonicalize().ok() == flags.problems.canonicalize().ok();
    if [&flags.csv, &html].into_iter().flatten().any(same_file)
        || (html.is_some() && html == flags.csv)
    {
        return Err(macrotile::Error::argument(
            "csv",
            "the list, the results and the report need a file each",
        )
        .into());
    }
    let (info, jit) = (device.info().clone(), Arc::new(Jit::new(Store::cache())));
    let context =
        Context::new(device, flags.catalog.catalog(info.target.arch)?, jit.clone(), Store::cache());
    let mut bench = Bench::new(&context, &jit)?;

    let kernels = bench.kernels(&workloads)?;
    let bar = progress::bar("Compiling", kernels.len() as u64);
    jit.compile_all(&kernels, info.target, &|| bar.inc(1));
    drop(bar);

    let (bar, mut out, mut rows) =
        (progress::bar("Timing", workloads.len() as u64), io::stdout(), Vec::new());
    writeln!(out, "{} beside {}", info.name, bench.peer().unwrap_or("nothing"))?;
    writeln!(
        out,
        "{:<44} {:>10} {:>10} {:>6} {:>8}  solution",
        "problem", "us", "peer us", "ratio", "TFLOP/s"
    )?;
    // The rows that were timed are saved even if a later one fails.
    let outcome = workloads.iter().try_for_each(|workload| -> Result<()> {
        rows.push(bench.time(workload)?);
        bar.inc(1);
        Ok(progress::suspend(|| print_row(&mut out, &rows[rows.len() - 1]))?)
    });
    drop(bar);
    if let Some(path) = &flags.csv {
        write_atomically(path, &report::csv(&source.columns(), &rows))?;
    }
    if let Some(path) = &html {
        let heading = Heading {
            device: &info.name,
            ours: "Macrotile",
            peer: bench.peer().unwrap_or("no peer"),
        };
        write_atomically(path, report::html(&heading, &rows)?.as_bytes())?;
    }
    outcome?;

    for (group, members) in report::groups(&rows) {
        if let Some(mean) = geometric_mean(members.iter().copied()) {
            let least = members.iter().filter_map(|row| row.ratio()).fold(f64::INFINITY, f64::min);
            writeln!(
                out,
                "{group:<12} {:>4} rows, geometric mean {mean:.3}, least {least:.3}",
                members.len()
            )?;
        }
    }
    Ok(())
}

fn print_row(out: &mut impl Write, row: &Timed) -> io::Result<()> {
    let figure = |value: Option<f64>| value.map_or("-".into(), |value| format!("{value:.2}"));
    let (problem, peer, ratio) =
        (row.workload.problem.to_string(), figure(row.peer_us), figure(row.ratio()));
    writeln!(
        out,
        "{problem:<44} {:>10.2} {peer:>10} {ratio:>6} {:>8.1}  {}",
        row.us,
        row.tflops(),
        row.solution.name
    )
}
