//! A sweep's results on disk: one JSON record a line, appended as they come.

use std::{
    collections::{BTreeMap, HashSet},
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    sync::Arc,
};

use macrotile_runtime::{Arch, Error, Limits, LogicSolution, Problem, Result, Solution};
use serde::{Deserialize, Serialize};

use super::Shard;

/// The version of the records.
const FORMAT: u32 = 1;
const EXTENSION: &str = "jsonl";

/// Every timed candidate's microseconds on one problem.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timings {
    /// The workload's label.
    pub group: String,
    /// How often it is called.
    pub count: u64,
    /// The problem.
    pub problem: Problem,
    /// The candidates that were considered, as a digest, so that a changed list is swept again.
    pub field: String,
    /// The candidate that the selector would have picked.
    pub pick: String,
    /// Microseconds by name.
    pub us: BTreeMap<String, f32>,
}

/// One line of a journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "the variants' comments cover their fields")]
pub enum Record {
    /// What the following records were measured on.
    Setting { format: u32, arch: Arch, compute_units: u32, device: String, compiler: String },
    /// A candidate that later records name.
    Solution(Box<LogicSolution>),
    /// A problem is done.
    Timed(Timings),
    /// A kernel was wrong, crashed or hung. No solution that uses it enters the logic.
    Failed { kernel: String, reason: String },
    /// A problem could not be set up.
    Skipped { problem: Problem, reason: String },
}

impl Record {
    pub(super) fn setting(
        arch: Arch,
        compute_units: u32,
        device: String,
        compiler: String,
    ) -> Self {
        Self::Setting { format: FORMAT, arch, compute_units, device, compiler }
    }
}

/// One shard's file, open for appending.
pub struct Journal {
    path: PathBuf,
    file: File,
}

impl Journal {
    /// Opens the shard's journal in `directory`, keeping what it holds.
    pub fn open(directory: &Path, shard: Shard) -> Result<Self> {
        fs::create_dir_all(directory).map_err(Error::io(directory))?;
        let path =
            directory.join(format!("results-{}-of-{}.{EXTENSION}", shard.index, shard.count));
        let file =
            File::options().create(true).append(true).open(&path).map_err(Error::io(&path))?;
        Ok(Self { path, file })
    }

    /// Saves a record. It starts a line of its own, in case the last one was cut short.
    pub fn append(&mut self, record: &Record) -> Result<()> {
        let line = serde_json::to_string(record)
            .map(|json| format!("\n{json}"))
            .map_err(std::io::Error::from);
        line.and_then(|line| self.file.write_all(line.as_bytes())).map_err(Error::io(&self.path))
    }
}

/// What some journals hold together.
#[derive(Debug, Default)]
pub struct Results {
    /// The architecture and its compute units, once any journal names them.
    pub target: Option<(Arch, u32)>,
    /// The devices.
    pub devices: Vec<String>,
    /// The compilers.
    pub compilers: Vec<String>,
    /// The candidates by name.
    pub solutions: BTreeMap<String, Arc<Solution>>,
    /// The problems, without the timings of failed kernels.
    pub timings: Vec<Timings>,
    /// Each failed kernel's reason.
    pub failed: BTreeMap<String, String>,
    /// Each skipped problem, with its reason.
    pub skipped: Vec<(Problem, String)>,
}

impl Results {
    /// Reads every journal in these directories.
    pub fn read(directories: &[PathBuf]) -> Result<Self> {
        let mut paths = Vec::new();
        for directory in directories {
            for entry in fs::read_dir(directory).map_err(Error::io(directory))? {
                paths.push(entry.map_err(Error::io(directory))?.path());
            }
        }
        paths.retain(|path| path.extension().is_some_and(|extension| extension == EXTENSION));
        paths.retain(|path| {
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"results-"))
        });
        paths.sort();
        paths.dedup();
        let mut results = Self::default();
        for path in paths {
            let text = fs::read(&path).map_err(Error::io(&path))?;
            for (line, bytes) in (1..).zip(text.split(|&byte| byte == b'\n')) {
                let bad = |rule| Error::Format {
                    file: path.display().to_string(),
                    line: Some(line),
                    rule,
                };
                match serde_json::from_slice(bytes) {
                    Ok(record) => results.add(record).map_err(bad)?,
                    // A sweep that was killed may have left half a line.
                    Err(error) if error.is_eof() => {}
                    Err(error) => return Err(bad(format!("this is no sweep record: {error}"))),
                }
            }
        }
        let usable = |name: &String| {
            results
                .solutions
                .get(name)
                .is_some_and(|solution| !results.failed.contains_key(&solution.kernel_name))
        };
        results
            .timings
            .iter_mut()
            .for_each(|timings| timings.us.retain(|name, us| usable(name) && *us > 0.0));
        results.timings.retain(|timings| !timings.us.is_empty());
        Ok(results)
    }

    /// The limits of the device that was swept.
    pub fn limits(&self) -> Option<Limits> {
        self.target.map(|(arch, compute_units)| Limits { compute_units, ..arch.limits() })
    }

    /// The problems that need no more work, each with the digest of its candidates.
    pub(super) fn done(&self) -> HashSet<(Problem, &str)> {
        self.timings.iter().map(|timings| (timings.problem, &*timings.field)).collect()
    }

    fn add(&mut self, record: Record) -> Result<(), String> {
        match record {
            Record::Setting { format, .. } if format != FORMAT => {
                return Err(format!("it has format {format}; this Macrotile reads {FORMAT}"));
            }
            Record::Setting { arch, compute_units, device, compiler, .. } => {
                let (first, _) = *self.target.get_or_insert((arch, compute_units));
                if first != arch {
                    return Err(format!("it is for {arch}, and other results are for {first}"));
                }
                for (list, name) in [(&mut self.devices, device), (&mut self.compilers, compiler)] {
                    list.extend(Some(name).filter(|name| !list.contains(name)));
                }
            }
            Record::Solution(stored) => {
                let (arch, _) = self.target.ok_or("no earlier record names the architecture")?;
                match Solution::new(arch, stored.family, &stored.parameters) {
                    Ok(solution) => drop(self.solutions.insert(stored.name, Arc::new(solution))),
                    Err(refusal) => {
                        tracing::warn!("skipping the timings of {}: {refusal}", stored.name)
                    }
                }
            }
            Record::Timed(timings) => {
                timings.problem.validate().map_err(|error| error.to_string())?;
                self.timings.push(timings);
            }
            Record::Failed { kernel, reason } => drop(self.failed.insert(kernel, reason)),
            Record::Skipped { problem, reason } => self.skipped.push((problem, reason)),
        }
        Ok(())
    }
}
