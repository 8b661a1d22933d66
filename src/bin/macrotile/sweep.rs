//! `macrotile sweep`. It watches a worker process, saves what that reports, and starts another
//! when a kernel kills it.

use std::{
    env,
    io::{self, BufRead, BufReader, Write},
    path::PathBuf,
    process::{Command, Stdio},
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use clap::Args;
use macrotile::{
    Arch, Context, Error, Selector, Store,
    formats::{self, Workload},
    generator::Jit,
    write_atomically,
};
use macrotile_sweep::{
    report::{self, Heading},
    tune::{self, Event, Journal, Options, Record, Results, Shard},
};

use crate::{
    flags::{CatalogFlags, DeviceFlag},
    progress,
};

#[derive(Args, Debug)]
pub struct Flags {
    /// Solutions files or Tensile configs [default: the built-in solutions]
    files: Vec<PathBuf>,
    /// The problem list or trace [default: the sizes that the files list]
    #[arg(long, value_name = "FILE")]
    problems: Option<PathBuf>,
    /// Where the results, logic.yaml and report.html go. A sweep resumes from what is there
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Sweep only part i of n
    #[arg(long, value_name = "I/N", default_value = "0/1")]
    shard: Shard,
    /// Time nothing: write the logic from the results in --out and in these directories
    #[arg(long, value_name = "DIR", num_args = 0..)]
    merge: Option<Vec<PathBuf>>,
    /// Begin no problem after this many seconds. The problems that cost most go first
    #[arg(long, value_name = "SECONDS")]
    budget: Option<u32>,
    /// Time candidates that the model puts within this factor of the best
    #[arg(long, value_name = "FACTOR", default_value_t = 2.0)]
    within: f32,
    /// Time at most this many candidates on a problem
    #[arg(long, value_name = "COUNT", default_value_t = 32)]
    keep: usize,
    /// Write no entry where the fitted model already picks within this much of the winner
    #[arg(long, value_name = "PERCENT")]
    spare: Option<f32>,
    /// Take a kernel that runs for this many seconds as hung [default: 60; 3600 on the emulator]
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u32>,
    #[command(flatten)]
    device: DeviceFlag,
    /// Be the worker, with this many milliseconds of the budget spent
    #[arg(long, hide = true)]
    worker: Option<u64>,
}

impl Flags {
    fn catalog(&self, arch: Arch) -> macrotile::Result<macrotile::Catalog> {
        CatalogFlags { solutions: self.files.clone(), logic: Vec::new() }.catalog(arch)
    }

    fn workloads(&self, arch: Arch) -> macrotile::Result<Vec<Workload>> {
        let mut workloads = self
            .problems
            .iter()
            .map(formats::read_problems)
            .next()
            .transpose()?
            .unwrap_or_default();
        for file in self.files.iter().filter(|_| self.problems.is_none()) {
            workloads.extend(formats::read_solutions(file, arch)?.problems);
        }
        if workloads.is_empty() {
            return Err(Error::argument(
                "problems",
                "there is nothing to sweep: name a list, or a config that has sizes",
            ));
        }
        Ok(workloads)
    }
}

pub fn run(flags: &Flags) -> Result<()> {
    if let Some(spent) = flags.worker {
        return work(flags, Duration::from_millis(spent));
    }
    if flags.merge.is_none() {
        supervise(flags)?;
    }
    let mut directories = flags.merge.clone().unwrap_or_default();
    directories.extend(Some(flags.out.clone()).filter(|out| out.exists()));
    conclude(flags, &Results::read(&directories)?)
}

fn work(flags: &Flags, spent: Duration) -> Result<()> {
    let device = flags.device.open()?;
    let (arch, jit) = (device.info().target.arch, Arc::new(Jit::new(Store::cache())));
    let context = Context::new(device, flags.catalog(arch)?, jit.clone(), Store::cache());
    let budget =
        flags.budget.map(|seconds| Duration::from_secs(seconds.into()).saturating_sub(spent));
    let options = Options { shard: flags.shard, within: flags.within, keep: flags.keep, budget };
    let tell = |event: Event| {
        // Nobody is left to save the results, so there is no reason to go on.
        if writeln!(io::stdout(), "{}", serde_json::json!(event)).is_err() {
            std::process::exit(1);
        }
    };
    let earlier = Results::read(std::slice::from_ref(&flags.out))?;
    Ok(tune::work(&context, &jit, &flags.workloads(arch)?, &earlier, options, &tell)?)
}

fn supervise(flags: &Flags) -> Result<()> {
    // Bad input is found here, where it can set the exit status.
    let info = flags.device.open()?.info().clone();
    flags.workloads(info.target.arch)?;
    flags.catalog(info.target.arch)?;
    let (started, mut journal) = (Instant::now(), Journal::open(&flags.out, flags.shard)?);
    let earlier = Results::read(std::slice::from_ref(&flags.out))?;
    if earlier.target.is_some_and(|(arch, _)| arch != info.target.arch) {
        return Err(Error::argument(
            "out",
            format!("it holds results that are not for {}", info.target.arch),
        )
        .into());
    }
    let timeout = Duration::from_secs(
        flags.timeout.unwrap_or(if info.target.emulated { 3600 } else { 60 }).into(),
    );
    loop {
        let mut command = Command::new(env::current_exe()?);
        command
            .args(env::args_os().skip(1))
            .arg(format!("--worker={}", started.elapsed().as_millis()));
        let mut child = command
            .env("MACROTILE_DEVICE", &info.id)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()?;
        let (sender, events) = mpsc::channel();
        let lines = child
            .stdout
            .take()
            .into_iter()
            .flat_map(|out| BufReader::new(out).lines().map_while(Result::ok));
        thread::spawn(move || {
            lines
                .filter_map(|line| serde_json::from_str(&line).ok())
                .try_for_each(|event| sender.send(event).ok())
        });

        let watched = watch(&events, &mut journal, timeout);
        if !matches!(watched, Ok((_, false))) {
            child.kill()?;
        }
        let (status, (suspect, hung)) = (child.wait()?, watched?);
        let reason = if hung {
            format!("it ran for over {} s", timeout.as_secs())
        } else {
            format!("the worker stopped with {status}")
        };
        match suspect {
            _ if status.success() => return Ok(()),
            Some(Record::Failed { kernel, .. }) => {
                journal.append(&Record::Failed { kernel, reason })?
            }
            Some(Record::Skipped { problem, .. }) => {
                journal.append(&Record::Skipped { problem, reason })?
            }
            _ => bail!("{reason} before it ran a kernel"),
        }
    }
}

/// Follows one worker to its end. Returns what it was trying, and whether it hung.
fn watch(
    events: &mpsc::Receiver<Event>,
    journal: &mut Journal,
    timeout: Duration,
) -> Result<(Option<Record>, bool)> {
    let (mut suspect, mut timing, mut compiling) = (None, None, None);
    loop {
        let event = match events.recv_timeout(timeout) {
            Ok(event) => event,
            Err(mpsc::RecvTimeoutError::Timeout) if suspect.is_none() => continue,
            Err(why) => return Ok((suspect, why == mpsc::RecvTimeoutError::Timeout)),
        };
        match event {
            Event::Timing(problems) => timing = Some(progress::bar("Timing", problems)),
            Event::Compiling(kernels) => {
                (suspect, compiling) = (None, Some(progress::bar("Compiling", kernels)))
            }
            Event::Compiled => compiling.iter().for_each(|bar| bar.inc(1)),
            Event::Trying(record) => (suspect, compiling) = (Some(record), None),
            Event::Save(record) => {
                journal.append(&record)?;
                if matches!(record, Record::Timed(_) | Record::Skipped { .. }) {
                    timing.iter().for_each(|bar| bar.inc(1));
                    suspect = None;
                }
            }
        }
    }
}

fn conclude(flags: &Flags, results: &Results) -> Result<()> {
    let mut out = io::stdout();
    for (kernel, reason) in &results.failed {
        writeln!(out, "left out {kernel}: {reason}")?;
    }
    for (problem, reason) in &results.skipped {
        writeln!(out, "skipped {problem}: {reason}")?;
    }
    let Some(((arch, _), limits)) =
        results.target.zip(results.limits()).filter(|_| !results.timings.is_empty())
    else {
        if flags.shard.count > 1 && results.failed.is_empty() && results.skipped.is_empty() {
            return Ok(writeln!(out, "this shard has no problems")?);
        }
        bail!("no problem was timed, so there is no logic to write");
    };
    let catalog = flags.catalog(arch)?;
    let logic = tune::logic(results, arch, &catalog, flags.spare.map(|percent| percent / 100.0));
    let selector = Selector::new(arch, limits, catalog);
    if let Some(tune::Quality { problems, mean, worst }) = tune::quality(results, &selector) {
        let (mean, worst) = (100.0 * mean, 100.0 * worst);
        writeln!(
            out,
            "without this logic, the pick averages {mean:.1}% of the best on {problems} problems, and is at worst {worst:.1}%"
        )?;
    }
    let heading =
        Heading { device: &logic.device, ours: "the winner", peer: "the pick before this sweep" };
    let (logic_path, report_path) = (flags.out.join("logic.yaml"), flags.out.join("report.html"));
    write_atomically(&logic_path, formats::write_logic(&logic).as_bytes())?;
    write_atomically(&report_path, report::html(&heading, &tune::winners(results))?.as_bytes())?;
    Ok(writeln!(
        out,
        "{} entries in {}; report in {}",
        logic.entries.len(),
        logic_path.display(),
        report_path.display()
    )?)
}
