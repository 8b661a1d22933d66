//! `macrotile bench`.

use std::{io, path::PathBuf};

use anyhow::Result;
use clap::Args;
use macrotile::{Error, write_atomically};
use macrotile_sweep::{
    measure::{Bench, Timed, geometric_mean},
    report::{self, Heading},
};

use crate::{
    files::{self, Inputs},
    flags::{CatalogFlags, DeviceFlag, ModeFlag},
    progress::{self, say},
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
    /// Time only Macrotile. rocBLAS ends the process on a card that it was not built for
    #[arg(long)]
    no_peer: bool,
    #[command(flatten)]
    device: DeviceFlag,
    #[command(flatten)]
    catalog: CatalogFlags,
    #[command(flatten)]
    mode: ModeFlag,
}

impl Flags {
    /// Where the report goes, once it is known that no output replaces another file.
    fn checked_html(&self, inputs: &Inputs) -> macrotile::Result<Option<PathBuf>> {
        // Nothing goes beside a terminal or a pipe.
        let stored_csv = self.csv.as_ref().filter(|csv| csv.is_file() || !csv.exists());
        let html = self.html.clone().or(stored_csv.map(|csv| csv.with_extension("html")));
        self.csv.iter().try_for_each(|csv| inputs.protect("csv", csv))?;
        let Some(html) = html else { return Ok(None) };
        inputs.protect("html", &html)?;
        if stored_csv.is_some_and(|csv| files::is_same_file(csv, &html)) {
            return Err(Error::argument("csv", "the results and the report need a file each"));
        }
        if self.html.is_none() {
            files::protect_bystander(&html, files::is_report, "name the report with --html")?;
        }
        Ok(Some(html))
    }
}

pub fn run(flags: &Flags) -> Result<()> {
    let mut inputs = Inputs::default();
    let (source, device) = (inputs.read(&flags.problems)?, flags.device.open()?);
    let info = device.info().clone();
    let workloads = source.problems_for(info.target.arch)?;
    let (context, jit) = flags.catalog.context(&mut inputs, device)?;
    flags.mode.apply(context.selector())?;
    let html = flags.checked_html(&inputs)?;
    let open = if flags.no_peer { Bench::without_peer } else { Bench::new };
    let mut bench = open(&context, &jit)?;

    let kernels = bench.kernels(&workloads)?;
    let bar = progress::bar("Compiling", kernels.len() as u64);
    jit.compile_all(&kernels, info.target, &|| bar.inc(1));
    drop(bar);

    let (bar, mut rows) = (progress::bar("Timing", workloads.len() as u64), Vec::new());
    say!("{} beside {}", info.name, bench.peer().unwrap_or("nothing"))?;
    let names = workloads.iter().map(|workload| workload.problem.to_string().len());
    let width = names.fold(44, usize::max);
    say!(
        "{:<width$} {:>10} {:>10} {:>6} {:>8}  solution",
        "problem",
        "us",
        "peer us",
        "ratio",
        "TFLOP/s"
    )?;
    // The rows that were timed are saved even if a later one fails.
    let outcome = workloads.iter().try_for_each(|workload| -> Result<()> {
        rows.push(bench.time(workload)?);
        bar.inc(1);
        Ok(print_row(&rows[rows.len() - 1], width)?)
    });
    drop(bar);
    if rows.is_empty() {
        return outcome;
    }
    if let Some(path) = &flags.csv {
        write_atomically(path, &report::csv(&source.columns(), &rows))?;
    }
    if let Some(path) = &html {
        let heading = Heading {
            device: &info.name,
            ours: "Macrotile",
            peer: bench.peer().unwrap_or("no peer"),
        };
        write_atomically(path, report::html(&heading, &rows, &Default::default())?.as_bytes())?;
    }
    outcome?;

    for (group, members) in report::groups(&rows) {
        if let Some(mean) = geometric_mean(members.iter().copied()) {
            let least = members.iter().filter_map(|row| row.ratio()).fold(f64::INFINITY, f64::min);
            say!(
                "{group:<12} {:>4} rows, geometric mean {mean:.3}, least {least:.3}",
                members.len()
            )?;
        }
    }
    Ok(())
}

fn print_row(row: &Timed, width: usize) -> io::Result<()> {
    let figure = |value: Option<f64>| value.map_or("-".into(), |value| format!("{value:.2}"));
    let (problem, peer, ratio) =
        (row.workload.problem.to_string(), figure(row.peer_us), figure(row.ratio()));
    say!(
        "{problem:<width$} {:>10.2} {peer:>10} {ratio:>6} {:>8.1}  {}",
        row.us,
        row.tflops(),
        row.solution.name
    )
}
