//! A sweep's results on disk: one JSON record a line, appended as they come.

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io::Write,
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
    time::SystemTime,
};

use macrotile_formats::Workload;
use macrotile_runtime::{
    Arch, DeviceInfo, Error, Kernel, LogicSolution, Problem, Result, Solution,
};
use serde::{Deserialize, Serialize};

/// The version of the records.
const FORMAT: u32 = 2;
const PREFIX: &str = "results-";
const EXTENSION: &str = ".jsonl";

/// One of `count` equal parts of a problem list, written `i/n` and counted from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    /// Which part.
    pub index: usize,
    /// How many there are.
    pub count: usize,
}

impl FromStr for Shard {
    type Err = Error;

    /// `n/n` is `0/n`, so that job arrays may count from 0 or from 1.
    fn from_str(text: &str) -> Result<Self> {
        let parts = text
            .split_once('/')
            .and_then(|(index, count)| Some((index.parse::<usize>().ok()?, count.parse().ok()?)));
        let shard = parts
            .filter(|&(index, count)| index <= count && count > 0)
            .map(|(index, count)| Self { index: index % count, count });
        shard.ok_or_else(|| {
            Error::argument("shard", format!("{text:?} is not i/n with i at most n"))
        })
    }
}

/// What the records that follow were measured on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Setting {
    format: u32,
    pub arch: Arch,
    pub compute_units: u32,
    pub device: String,
    pub compiler: String,
}

impl Setting {
    pub(super) fn new(info: &DeviceInfo, compiler: &str) -> Self {
        Self {
            format: FORMAT,
            arch: info.target.arch,
            compute_units: info.limits.compute_units,
            device: info.name.clone(),
            compiler: compiler.into(),
        }
    }

    /// The partitions of a card share its name, and differ in their compute units.
    pub(super) fn is_for(&self, info: &DeviceInfo) -> bool {
        self.device == info.name && self.compute_units == info.limits.compute_units
    }
}

/// Every timed candidate's microseconds on one problem.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timings {
    /// The workload's label.
    pub group: String,
    /// How often it is called.
    pub count: u64,
    /// The problem.
    pub problem: Problem,
    /// The lengths of its groups, if its list gave them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub group_sizes: Vec<u32>,
    /// When the race ended, in milliseconds since 1970. Format 1 does not say.
    pub ended_ms: Option<u64>,
    /// The candidate that would run without this sweep.
    pub pick: String,
    /// Microseconds by name.
    pub us: BTreeMap<String, f32>,
}

impl Timings {
    /// The problem with its label and count. Beta is 1 if C was read.
    pub fn workload(&self) -> Workload {
        Workload {
            group: self.group.clone(),
            count: self.count,
            group_sizes: self.group_sizes.clone(),
            ..Workload::new(self.problem)
        }
    }
}

/// A problem as format 1 recorded it, which was without saying whether C is read.
pub(super) fn as_format_1(mut problem: Problem) -> Problem {
    problem.epilogue.reads_c = false;
    problem
}

/// What records call a kernel.
pub(super) fn recorded_name(kernel: &Kernel) -> String {
    let symbol = kernel.name();
    symbol.strip_prefix("macrotile_").unwrap_or(&symbol).into()
}

/// A solution's usual kernel, and the one that runs a problem, which may be its fused twin. A fault
/// in either keeps the solution from that problem, and a twin's keeps it from no plain one.
pub(super) fn kernel_names(solution: &Arc<Solution>, problem: &Problem) -> [String; 2] {
    [solution.kernel_name.clone(), recorded_name(&Kernel::main(solution, problem))]
}

/// What one thread of a compiled kernel uses.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelUsage {
    /// Its 32-bit registers.
    pub registers: u32,
    /// Those that it spills.
    pub spills: u32,
}

/// How a kernel failed, which decides whether a later sweep tries it again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Cause {
    /// It gave a wrong result.
    Wrong,
    /// The processor stopped it for a bad access or instruction.
    Crashed,
    /// It ran past this limit, and may end within a longer one.
    Hung { timeout_s: u32 },
    /// The driver or the process gave up while it ran, for which the machine may be to blame.
    #[default]
    Unknown,
}

/// A kernel that enters no logic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Failure {
    pub kernel: String,
    pub reason: String,
    #[serde(default)]
    pub cause: Cause,
    /// What it was running. Format 1 does not say.
    pub problem: Option<Problem>,
}

/// The problems that a run still has to race.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Pending {
    /// When the list was made. Only a later race takes a problem off it.
    pub since_ms: Option<u64>,
    pub problems: Vec<Problem>,
}

impl Pending {
    pub(super) fn record(problems: impl Iterator<Item = Problem>) -> Record {
        Record::Pending(Self { since_ms: Some(now_ms()), problems: problems.collect() })
    }
}

/// Milliseconds since 1970.
pub(super) fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// One line of a journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Record {
    /// A run begins.
    Setting(Setting),
    /// A candidate that later records name.
    Solution(Box<LogicSolution>),
    /// What some kernels use, by name.
    Usage(BTreeMap<String, KernelUsage>),
    /// A problem's race.
    Timed(Timings),
    /// A kernel's fault.
    Failed(Failure),
    /// The work that is left. It replaces any earlier such record.
    Pending(Pending),
    /// Format 1's record of a problem that could not be set up.
    Skipped { problem: Problem },
}

/// What one `macrotile sweep` added to a journal.
pub(super) struct Run {
    pub journal: PathBuf,
    pub setting: Setting,
    pub records: Vec<Record>,
}

impl Run {
    /// Which shard ran, by the journal's name.
    pub(super) fn shard(&self) -> Option<Shard> {
        let name = self.journal.file_name()?.to_str()?;
        let (index, count) =
            name.strip_prefix(PREFIX)?.strip_suffix(EXTENSION)?.split_once("-of-")?;
        Some(Shard { index: index.parse().ok()?, count: count.parse().ok()? })
    }
}

/// One shard's file, open for appending.
pub(super) struct Journal {
    path: PathBuf,
    file: File,
}

impl Journal {
    /// Opens the shard's journal in `directory`, keeping what it holds.
    pub(super) fn open(directory: &Path, Shard { index, count }: Shard) -> Result<Self> {
        fs::create_dir_all(directory).map_err(Error::io(directory))?;
        let path = directory.join(format!("{PREFIX}{index}-of-{count}{EXTENSION}"));
        let file =
            File::options().create(true).append(true).open(&path).map_err(Error::io(&path))?;
        // Two writers would mix their runs. A file system without locks is no reason to stop.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            let rule = format!("another sweep is writing {}", path.display());
            return Err(Error::argument("out", rule));
        }
        Ok(Self { path, file })
    }

    /// Saves a record. It starts a line of its own, in case the last one was cut short.
    pub(super) fn append(&mut self, record: &Record) -> Result<()> {
        let line = serde_json::to_string(record)
            .map(|json| format!("\n{json}"))
            .map_err(std::io::Error::from);
        line.and_then(|line| self.file.write_all(line.as_bytes())).map_err(Error::io(&self.path))
    }
}

/// The runs of every journal in these directories.
pub(super) fn read_runs(directories: &[PathBuf]) -> Result<Vec<Run>> {
    let mut paths = Vec::new();
    for directory in directories {
        for entry in fs::read_dir(directory).map_err(Error::io(directory))? {
            let entry = entry.map_err(Error::io(directory))?;
            let name = entry.file_name().into_string().unwrap_or_default();
            if name.starts_with(PREFIX) && name.ends_with(EXTENSION) {
                paths.push(entry.path());
            }
        }
    }
    paths.sort();
    paths.dedup();
    let mut runs = Vec::new();
    for path in paths {
        runs.extend(read_journal(&path)?);
    }
    Ok(runs)
}

fn read_journal(path: &Path) -> Result<Vec<Run>> {
    let (text, mut runs) = (fs::read(path).map_err(Error::io(path))?, Vec::<Run>::new());
    for (line, bytes) in (1..).zip(text.split(|&byte| byte == b'\n')) {
        let bad = |rule| Error::Format { file: path.display().to_string(), line: Some(line), rule };
        // A sweep that was killed may have left half a line, which a power cut pads with zeros.
        let written = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
        let mut record = match serde_json::from_slice(written) {
            Ok(record) => record,
            Err(error) if error.is_eof() => continue,
            Err(error) => return Err(bad(format!("this is no sweep record: {error}"))),
        };
        match &mut record {
            Record::Setting(Setting { format, .. }) if *format > FORMAT => {
                return Err(bad(format!(
                    "it has format {format}; this Macrotile reads up to {FORMAT}"
                )));
            }
            Record::Setting(setting) => {
                runs.push(Run { journal: path.into(), setting: setting.clone(), records: vec![] });
                continue;
            }
            Record::Timed(timings) => {
                timings.problem.validate().map_err(|error| bad(error.to_string()))?;
            }
            // Format 1 blamed the kernel for anything, and only this reason is sure to be right.
            Record::Failed(failure) if failure.reason.starts_with("it is wrong") => {
                failure.cause = Cause::Wrong;
            }
            _ => {}
        }
        let run =
            runs.last_mut().ok_or_else(|| bad("no earlier record names the device".into()))?;
        run.records.push(record);
    }
    Ok(runs)
}
