//! What a reader has found so far, with repeats left out.

use std::{collections::BTreeSet, fmt::Display};

use foldhash::{HashMap, HashSet};
use macrotile_runtime::{Family, Parameters, Problem, Recipe};

use crate::{
    found::{Rejected, Solutions},
    limits,
    source::{Fault, Parsed},
    workload::Workload,
};

#[derive(Default)]
pub struct Gathered {
    found: Solutions,
    problem_places: HashMap<(String, Problem, [u64; 4], Vec<u32>), usize>,
    recipe_places: HashMap<Parameters, usize>,
    rejections: HashSet<(String, String)>,
    changed: BTreeSet<String>,
    ignored: BTreeSet<String>,
    candidates_asked: u64,
    problems_asked: u64,
}

impl Gathered {
    pub fn finish(self) -> Solutions {
        let [changed, ignored] = [self.changed, self.ignored].map(Vec::from_iter);
        Solutions { changed, ignored, ..self.found }
    }

    /// Counts a fork with these widths against the limit, before it is multiplied out.
    pub fn allow_candidates(&mut self, widths: &[usize], line: u64) -> Parsed<()> {
        allow(&mut self.candidates_asked, widths, limits::CANDIDATES, "candidates", line)
    }

    /// Counts a range with these widths against the limit, before it is multiplied out.
    pub fn allow_problems(&mut self, widths: &[usize], line: u64) -> Parsed<()> {
        allow(&mut self.problems_asked, widths, limits::PROBLEMS, "problems", line)
    }

    pub fn add_candidate(&mut self, family: Family, parameters: Parameters) {
        let recipes = &mut self.found.recipes;
        let place = *self.recipe_places.entry(parameters).or_insert_with(|| {
            recipes.push(Recipe { families: Vec::new(), parameters });
            recipes.len() - 1
        });
        if !recipes[place].families.contains(&family) {
            recipes[place].families.push(family);
        }
    }

    /// Saves a long table from being moved as it grows.
    pub fn reserve_problems(&mut self, count: usize) {
        let count = count.min(limits::PROBLEMS as usize);
        self.found.problems.reserve(count);
        self.problem_places.reserve(count);
    }

    /// Adds a problem, even if it is a repeat.
    pub fn push_problem(&mut self, workload: Workload) {
        self.found.problems.push(workload);
    }

    /// Adds a problem, or combines its count with that of an equal one.
    pub fn merge_problem(&mut self, workload: Workload, combine: fn(u64, u64) -> u64) {
        let Workload { alpha, beta, .. } = workload;
        // Adding zero turns -0 into 0.
        let scalars = [alpha.re, alpha.im, beta.re, beta.im].map(|part| (part + 0.0).to_bits());
        let key = (workload.group.clone(), workload.problem, scalars, workload.group_sizes.clone());
        let place = *self.problem_places.entry(key).or_insert(self.found.problems.len());
        match self.found.problems.get_mut(place) {
            Some(first) => first.count = combine(first.count, workload.count),
            None => self.push_problem(workload),
        }
    }

    /// As [`Self::merge_problem`], but rejects a problem that breaks a rule.
    pub fn merge_valid_problem(
        &mut self,
        workload: Workload,
        line: u64,
        combine: fn(u64, u64) -> u64,
    ) {
        match workload.problem.validate() {
            Ok(()) => self.merge_problem(workload, combine),
            Err(error) => self.reject(workload.problem, line, error),
        }
    }

    pub fn reject(&mut self, name: impl ToString, line: u64, reason: impl ToString) {
        self.add_rejection(name.to_string(), None, line, reason.to_string());
    }

    pub fn reject_candidate(
        &mut self,
        family: impl Display,
        tile: [u32; 3],
        line: u64,
        reason: impl ToString,
    ) {
        self.add_rejection(describe(family, tile), Some(tile), line, reason.to_string());
    }

    fn add_rejection(&mut self, name: String, tile: Option<[u32; 3]>, line: u64, reason: String) {
        if self.rejections.insert((name.clone(), reason.clone())) {
            self.found.rejected.push(Rejected { name, macro_tile: tile, line, reason });
        }
    }

    /// Records how a candidate differs from the `tile` that the file asks for.
    pub fn change(&mut self, family: Family, tile: [u32; 3], how: &str) {
        self.changed.insert(format!("{}: {how}", describe(family, tile)));
    }

    pub fn ignore(&mut self, name: &str) {
        if !self.ignored.contains(name) {
            self.ignored.insert(name.into());
        }
    }
}

/// What messages call a candidate that has no solution to name it.
pub fn describe(family: impl Display, [m, n, k]: [u32; 3]) -> String {
    format!("{family} {m}x{n}x{k}")
}

/// Every way to pick one of `widths[i]` things for each i. The first varies fastest.
pub fn combinations(widths: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    (0..widths.iter().product()).map(move |mut rest: usize| {
        let pick = |width: &usize| {
            let pick = rest % width;
            rest /= width;
            pick
        };
        widths.iter().map(pick).collect()
    })
}

fn allow(total: &mut u64, widths: &[usize], limit: u64, what: &str, line: u64) -> Parsed<()> {
    let product = widths.iter().fold(1u64, |product, &width| product.saturating_mul(width as u64));
    *total = total.saturating_add(product);
    if *total > limit {
        return Err(Fault::at(line, format!("the file asks for over the limit of {limit} {what}")));
    }
    Ok(())
}
