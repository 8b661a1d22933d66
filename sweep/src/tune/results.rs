//! What some journals hold together.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use macrotile_runtime::{Arch, DeviceInfo, Error, Limits, Logic, Problem, Result, Solution};

use super::journal::{
    Cause, Failure, KernelUsage, Pending, Record, Run, Timings, as_format_1, kernel_names,
    read_runs,
};

/// The timings and failures of one or more sweeps.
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
    /// Each device's latest race of each problem, oldest first, without failed kernels.
    pub timings: Vec<Timings>,
    /// The problems that a sweep set out to race, and that none has raced since.
    pub unfinished: Vec<Problem>,
    /// In a merge, how many shards never started.
    pub missing_shards: usize,
    /// Kernels that the compiler or the device would not take, with the reasons. No journal keeps
    /// these, so only the sweep that met them can fill them in.
    pub rejected: BTreeMap<String, String>,
    pub(super) usage: BTreeMap<String, KernelUsage>,
    pub(super) failures: Vec<Failure>,
}

impl Results {
    /// Every device's results in these directories. The emulator's count only if they are alone.
    pub fn merged(directories: &[PathBuf]) -> Result<Self> {
        let mut runs = read_runs(directories)?;
        if let Some(first) = runs.first() {
            require_arch(&runs, first.setting.arch)?;
        }
        let is_emulated = |run: &Run| Logic::names_emulator(&run.setting.device);
        if runs.iter().any(is_emulated) && !runs.iter().all(is_emulated) {
            tracing::warn!("leaving out the emulator's results, since there are a GPU's too");
            runs.retain(|run| !is_emulated(run));
        }
        Ok(Self { missing_shards: missing_shards(&runs), ..Self::new(runs) })
    }

    /// The results in a directory that were measured on this kind of device.
    pub fn of_device(directory: &Path, info: &DeviceInfo) -> Result<Self> {
        let mut runs = if directory.exists() { read_runs(&[directory.into()])? } else { vec![] };
        require_arch(&runs, info.target.arch)?;
        runs.retain(|run| run.setting.is_for(info));
        Ok(Self::new(runs))
    }

    /// Whether a sweep has written results to a directory.
    pub fn exist_in(directory: &Path) -> Result<bool> {
        Ok(!read_runs(&[directory.into()])?.is_empty())
    }

    /// The limits of the device that was swept.
    pub fn limits(&self) -> Option<Limits> {
        self.target.map(|(arch, compute_units)| Limits { compute_units, ..arch.limits() })
    }

    /// Each failed kernel's reason.
    pub fn failed(&self) -> BTreeMap<String, String> {
        let entry = |failure: &Failure| (failure.kernel.clone(), failure.reason.clone());
        self.rejected.clone().into_iter().chain(self.failures.iter().map(entry)).collect()
    }

    fn new(runs: Vec<Run>) -> Self {
        let (mut results, mut races, mut pending) = (Self::default(), Vec::new(), BTreeMap::new());
        let mut described = HashSet::new();
        for Run { journal, setting, records } in runs {
            results.target.get_or_insert((setting.arch, setting.compute_units));
            let device = place_in(&mut results.devices, setting.device);
            place_in(&mut results.compilers, setting.compiler);
            let pending: &mut Pending = pending.entry((journal, device)).or_default();
            for record in records {
                match record {
                    Record::Solution(stored) => {
                        described.insert(stored.name.clone());
                        match Solution::new(setting.arch, stored.family, &stored.parameters) {
                            Ok(made) => drop(results.solutions.insert(stored.name, made.into())),
                            Err(refusal) => {
                                tracing::warn!("skipping the timings of {}: {refusal}", stored.name)
                            }
                        }
                    }
                    Record::Usage(kernels) => results.usage.extend(kernels),
                    Record::Timed(timings) => races.push((device, timings)),
                    Record::Failed(failure) => results.failures.push(failure),
                    Record::Pending(list) => *pending = list,
                    Record::Skipped { problem } => pending.problems.push(problem),
                    Record::Setting(_) => {}
                }
            }
        }
        results.timings = latest(races);
        let timed = results.timings.iter().flat_map(|timings| timings.us.keys());
        for name in BTreeSet::from_iter(timed.filter(|&name| !described.contains(name))) {
            tracing::warn!("skipping the timings of {name:?}: no record describes that solution");
        }
        results.drop_disproved_failures();
        results.drop_failed_timings();
        results.unfinished = results.not_raced(pending.into_values());
        results
    }

    /// The problems of these lists that no later race has settled, each once.
    fn not_raced(&self, lists: impl Iterator<Item = Pending>) -> Vec<Problem> {
        let ended: HashMap<_, _> =
            self.timings.iter().map(|timings| (timings.problem, timings.ended_ms)).collect();
        let raced: HashSet<_> = ended.keys().copied().map(as_format_1).collect();
        let (mut problems, mut seen) = (Vec::new(), HashSet::new());
        for Pending { since_ms, problems: listed } in lists {
            let is_settled = |problem: &Problem| match since_ms {
                Some(_) => ended.get(problem).is_some_and(|&ended_ms| ended_ms > since_ms),
                None => raced.contains(problem),
            };
            problems.extend(listed.into_iter().filter(|one| !is_settled(one) && seen.insert(*one)));
        }
        problems
    }

    /// A kernel that hung or stopped is cleared once it has been timed where it failed.
    fn drop_disproved_failures(&mut self) {
        let has_run = |failure: &Failure, timings: &Timings| {
            let is_it = |name| {
                let kernels = self.solutions.get(name).map(|it| kernel_names(it, &timings.problem));
                kernels.is_some_and(|kernels| kernels.contains(&failure.kernel))
            };
            // Format 1 names no problem, and never tried a kernel again.
            failure.problem.map_or(timings.ended_ms.is_some(), |problem| problem == timings.problem)
                && timings.us.keys().any(is_it)
        };
        self.failures.retain(|failure| {
            matches!(failure.cause, Cause::Wrong | Cause::Crashed)
                || !self.timings.iter().any(|timings| has_run(failure, timings))
        });
    }

    fn drop_failed_timings(&mut self) {
        let failed = self.failed();
        let usable = |name: &String, problem: &Problem| {
            let kernels = self.solutions.get(name).map(|timed| kernel_names(timed, problem));
            kernels.is_some_and(|kernels| !kernels.iter().any(|it| failed.contains_key(it)))
        };
        for timings in &mut self.timings {
            timings.us.retain(|name, us| usable(name, &timings.problem) && *us > 0.0);
        }
        self.timings.retain(|timings| !timings.us.is_empty());
    }
}

/// A list may have been cut in several ways. The most nearly whole one counts.
fn missing_shards(runs: &[Run]) -> usize {
    let mut started = BTreeMap::<_, BTreeSet<_>>::new();
    for shard in runs.iter().filter_map(Run::shard) {
        started.entry(shard.count).or_default().insert(shard.index);
    }
    started.iter().map(|(count, indices)| count.saturating_sub(indices.len())).min().unwrap_or(0)
}

fn require_arch(runs: &[Run], arch: Arch) -> Result<()> {
    match runs.iter().find(|run| run.setting.arch != arch) {
        None => Ok(()),
        Some(other) => Err(Error::Format {
            file: other.journal.display().to_string(),
            line: None,
            rule: format!("it holds results for {}, not for {arch}", other.setting.arch),
        }),
    }
}

/// Where a name is in a list, to which it is added if it is new.
fn place_in(list: &mut Vec<String>, name: String) -> usize {
    list.iter().position(|known| *known == name).unwrap_or_else(|| {
        list.push(name);
        list.len() - 1
    })
}

/// Each device's last race of each problem, in order of time.
fn latest(mut races: Vec<(usize, Timings)>) -> Vec<Timings> {
    races.sort_by_key(|(_, timings)| timings.ended_ms);
    let dated = races.iter().filter(|(_, timings)| timings.ended_ms.is_some());
    let raced_anew: HashSet<_> =
        dated.map(|(device, timings)| (*device, as_format_1(timings.problem))).collect();
    races.retain(|(device, timings)| {
        timings.ended_ms.is_some() || !raced_anew.contains(&(*device, timings.problem))
    });
    let last: HashMap<_, _> =
        (0..races.len()).map(|index| ((races[index].0, races[index].1.problem), index)).collect();
    let is_last = |(index, (device, timings)): (usize, (usize, Timings))| {
        (last[&(device, timings.problem)] == index).then_some(timings)
    };
    races.into_iter().enumerate().filter_map(is_last).collect()
}

#[cfg(test)]
mod tests {
    use macrotile_runtime::{Activation, DType, LogicSolution, Parameters, Trans};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_wrong_fused_twin_costs_only_its_own_problems_their_solution() {
        let plain = Problem::new(DType::Bf16, Trans::default(), [512; 3]);
        let [mut gelu, mut relu] = [plain; 2];
        (gelu.epilogue.activation, relu.epilogue.activation) = (Activation::Gelu, Activation::Relu);
        let tile = Parameters::tile([128, 128, 64]);
        let solution = Arc::new(Solution::new(Arch::SM_90, plain.family(), &tile).unwrap());
        let problems_left = |wrong_on: Problem| {
            let race = |problem| {
                let (pick, us) = (solution.name.clone(), [(solution.name.clone(), 1.0)].into());
                let (group, ended_ms) = (String::new(), Some(1));
                Record::Timed(Timings {
                    group,
                    count: 1,
                    problem,
                    group_sizes: Vec::new(),
                    ended_ms,
                    pick,
                    us,
                })
            };
            let [_, kernel] = kernel_names(&solution, &wrong_on);
            let (reason, cause, problem) = (String::new(), Cause::Wrong, Some(wrong_on));
            let mut records = vec![Record::Solution(LogicSolution::new(&solution, None).into())];
            records.extend([plain, gelu, relu].map(race));
            records.push(Record::Failed(Failure { kernel, reason, cause, problem }));
            let setting = json!({
                "format": 2, "arch": "sm_90", "compute_units": 132, "device": "", "compiler": ""
            });
            let setting = serde_json::from_value(setting).unwrap();
            let results = Results::new(vec![Run { journal: PathBuf::new(), setting, records }]);
            Vec::from_iter(results.timings.iter().map(|race| race.problem))
        };
        assert_eq!(problems_left(gelu), [plain, relu]);
        assert_eq!(problems_left(plain), []);
    }
}
