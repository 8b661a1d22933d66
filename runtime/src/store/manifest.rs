//! A bundle's table of contents. It holds all that the bundle's maker chose, in terms that outlive
//! the code, so any later release can compile the same bundle again.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::{
    arch::Target,
    error::{Error, Result},
    kernel::{entry::Kernel, fusion::Fusion},
    problem::{dtype::DType, family::Family},
    select::logic::Logic,
    solution::derive::Solution,
};

/// The contents of a bundle's `manifest.json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    /// What the bundle has for each target.
    pub targets: Vec<BundleTarget>,
}

/// One target's part of a bundle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BundleTarget {
    /// The target.
    pub target: Target,
    /// The names of its compiled kernels; none if only sources were written.
    pub kernels: Vec<String>,
    /// The families whose every problem it runs.
    #[serde(default)]
    pub families: BTreeSet<Family>,
    /// The epilogues that are compiled into twins of a solution, by its name in `logic`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub fusions: BTreeMap<String, Vec<Fusion>>,
    /// Its candidates and tuned entries.
    pub logic: Logic,
}

impl Manifest {
    /// The manifest's name within a bundle.
    pub const FILE: &str = "manifest.json";

    /// The version of the format.
    pub const FORMAT: u32 = 4;

    /// A manifest in the current format.
    pub fn new(targets: Vec<BundleTarget>) -> Self {
        Self { format: Self::FORMAT, targets }
    }

    /// Reads a manifest, and migrates one of format 3.
    pub(crate) fn parse(text: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let bad = |line, rule| Error::Format { file: Self::FILE.into(), line, rule };
        let unreadable =
            |error: serde_json::Error| bad(Some(error.line() as u64), error.to_string());
        let Version { format } = serde_json::from_slice(text).map_err(unreadable)?;
        if !(3..=Self::FORMAT).contains(&format) {
            let rule =
                format!("it has format {format}; this Macrotile reads 3 to {}", Self::FORMAT);
            return Err(bad(None, rule));
        }
        let Self { mut targets, .. } = serde_json::from_slice(text).map_err(unreadable)?;
        if format == 3 {
            targets.iter_mut().for_each(BundleTarget::migrate_format_3);
        }
        targets.iter().for_each(BundleTarget::warn_of_unknown_solutions);
        Ok(Self::new(targets))
    }
}

impl BundleTarget {
    /// The kernels that this release needs in order to run the part's families, with each
    /// solution that shares a kernel.
    pub fn launchable(&self) -> Vec<Kernel> {
        let arch = self.target.arch;
        let mut kernels = vec![Kernel::Repack];
        let mut add = |solution: Solution, fusions: &[Fusion]| {
            let solution = Arc::new(solution);
            kernels.extend(Kernel::before_main(&solution, solution.is_sliced()));
            kernels.extend([Kernel::Gemm(solution.clone()), Kernel::reduce(&solution)]);
            kernels.extend(fusions.iter().map(|&fusion| Kernel::Fused(solution.clone(), fusion)));
        };
        for stored in &self.logic.solutions {
            let fusions = self.fusions.get(&stored.name).map_or(&[][..], Vec::as_slice);
            let twins = Solution::twins(arch, stored.family, &stored.parameters);
            twins.into_iter().flatten().for_each(|twin| add(twin, fusions));
        }
        for &family @ Family { input, output, .. } in &self.families {
            // Only the second edge kernel takes every k of i8 without workspace. For other types it
            // is a spare, which a whole library has room for only with the usual output.
            let count = if input == DType::I8 || output == input.default_output() { 2 } else { 1 };
            Solution::edge_kernels(arch, family).take(count).for_each(|edge| add(edge, &[]));
        }
        kernels
    }

    /// [`Self::launchable`], with each piece of code once.
    pub fn distinct_kernels(&self) -> Vec<Kernel> {
        let (mut kernels, mut names) = (self.launchable(), HashSet::new());
        kernels.retain(|kernel| names.insert(kernel.name()));
        kernels
    }

    fn warn_of_unknown_solutions(&self) {
        let known: HashSet<_> = self.logic.solutions.iter().map(|stored| &stored.name).collect();
        let named = self.logic.entries.iter().map(|entry| &entry.solution);
        for name in BTreeSet::from_iter(named.filter(|name| !known.contains(name))) {
            crate::warn!(
                "{}: skipping the entries of {name:?}: no solution has that name",
                Manifest::FILE
            );
        }
    }

    /// Format 3 did not list families, but each has solutions or an edge kernel that is named for it.
    fn migrate_format_3(&mut self) {
        let has_edge_kernel = |&Family { input, output, trans, .. }: &Family| {
            let prefix = format!("macrotile_{input}_{output}_{trans}_");
            self.kernels.iter().any(|name| name.starts_with(&prefix) && name.ends_with("_any"))
        };
        let with_solutions = self.logic.solutions.iter().map(|stored| stored.family);
        self.families = Family::all().filter(has_edge_kernel).chain(with_solutions).collect();
    }
}
