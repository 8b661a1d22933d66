//! What a grouped call keeps on the device: where its groups end, and any indices.

use std::{fmt, ops::Range};

use fastrand::Rng;
use macrotile_runtime::{Error, Groups, Matrix, Problem, Result};

/// A description names the ends of up to this many groups.
const MOST_SHOWN: usize = 8;

/// The values behind a grouped call's `ends`, `gather` and `scatter`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Routing {
    /// Where each group ends.
    pub ends: Vec<i32>,
    /// For each of the product's columns, which of B's it multiplies.
    pub gather: Vec<i32>,
    /// For each of them, where it lies in C, D and `aux`.
    pub scatter: Vec<i32>,
}

/// The part of a product that one group or batch entry covers.
#[derive(Clone)]
pub(crate) struct Span {
    pub entry: usize,
    /// Along m, n and k.
    pub ranges: [Range<usize>; 3],
}

impl Routing {
    /// Groups of these lengths, with no indices yet.
    pub fn of_sizes(sizes: impl IntoIterator<Item = impl Into<u64>>) -> Self {
        let ends = sizes.into_iter().scan(0, |end, size| {
            *end += size.into();
            Some(*end as i32)
        });
        Self { ends: ends.collect(), ..Self::default() }
    }

    /// The same with whatever a problem needs and this lacks drawn at random. The groups then fill
    /// the cut, with shares from Dirichlet(2), which is about as uneven as a router's.
    pub fn completed(&self, problem: &Problem, seed: u64) -> Self {
        let Some(groups) = problem.groups() else { return Self::default() };
        let (mut rng, mut whole) = (Rng::with_seed(seed), self.clone());
        if whole.ends.is_empty() {
            let totals = (0..problem.batch).scan(0.0, |total, _| {
                *total -= ((1.0 - rng.f64()) * (1.0 - rng.f64())).ln();
                Some(*total)
            });
            let (totals, length) = (Vec::from_iter(totals), problem.sizes()[groups.cut as usize]);
            let end =
                |total: &f64| (total / totals[totals.len() - 1] * length as f64).round() as i32;
            whole.ends = totals.iter().map(end).collect();
        }
        if let Some(columns) = groups.gather_from.filter(|_| whole.gather.is_empty()) {
            whole.gather = (0..problem.n).map(|_| rng.i32(0..columns as i32)).collect();
        }
        if groups.scatter && whole.scatter.is_empty() {
            whole.scatter = (0..problem.n as i32).collect();
            rng.shuffle(&mut whole.scatter);
        }
        whole
    }

    /// Requires each list that is given to be as long as a valid problem reads.
    pub(super) fn check_lengths(&self, problem: &Problem) -> Result<()> {
        let length = |has: fn(&Groups) -> bool, length| {
            if problem.groups().is_some_and(has) { length } else { 0 }
        };
        let lists = [
            ("ends", &self.ends, length(|_| true, problem.batch)),
            ("gather", &self.gather, length(|it| it.gather_from.is_some(), problem.n)),
            ("scatter", &self.scatter, length(|it| it.scatter, problem.n)),
        ];
        for (name, list, needed) in lists {
            if !list.is_empty() && list.len() as u64 != needed {
                let rule = format!("it has {} values, and needs {needed}", list.len());
                return Err(Error::argument(name, rule));
            }
        }
        Ok(())
    }

    /// Whether every end and index is in order and in range, so that the results are defined.
    pub(super) fn is_sound(&self, problem: &Problem) -> bool {
        let lists = [("ends", &*self.ends), ("gather", &self.gather), ("scatter", &self.scatter)];
        problem.groups().is_none_or(|groups| groups.check_lists(problem.sizes(), lists).is_ok())
    }

    /// What adds up to one entry of D: the entry's own product, or every group of m or n.
    pub(crate) fn spans(&self, problem: &Problem, entry: usize) -> impl Iterator<Item = Span> {
        let is_whole = problem.entries(Matrix::D) == problem.batch;
        let entries = if is_whole { entry..entry + 1 } else { 0..self.ends.len() };
        entries.map(|entry| {
            let mut ranges = problem.sizes().map(|size| 0..size as usize);
            if let Some(cut) = problem.cut() {
                let begin = entry.checked_sub(1).map_or(0, |earlier| self.ends[earlier]);
                ranges[cut as usize] = begin as usize..self.ends[entry] as usize;
            }
            Span { entry, ranges }
        })
    }

    /// The column of B that one of the product's multiplies.
    pub(crate) fn source_column(&self, column: usize) -> usize {
        self.gather.get(column).map_or(column, |&index| index as usize)
    }

    /// Where one of the product's columns lies in C, D and `aux`.
    pub(crate) fn stored_column(&self, column: usize) -> usize {
        self.scatter.get(column).map_or(column, |&index| index as usize)
    }
}

/// The first few ends.
impl fmt::Display for Routing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ends")?;
        self.ends.iter().take(MOST_SHOWN).try_for_each(|end| write!(f, " {end}"))?;
        f.write_str(if self.ends.len() > MOST_SHOWN { " ..." } else { "" })
    }
}
