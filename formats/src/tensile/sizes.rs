//! `ProblemSizes`, and the sizes in a logic table: M, N, the batch if there is one, K, and then
//! perhaps ldd, ldc, lda and ldb.

use macrotile_runtime::{Batching, Groups, Matrix, Problem};

use super::{epilogue::Epilogue, is_among, problem_type::ProblemType};
use crate::{
    gather::{Gathered, combinations},
    limits,
    source::{Parsed, quote},
    workload::Workload,
    workload::with_layouts,
    yaml::Node,
};

const STRIDE_KEYS: [&str; 4] = ["stridesA", "stridesB", "stridesC", "stridesD"];

/// Turns sizes into problems of one type.
pub struct Sizes<'a> {
    pub problem_type: &'a ProblemType,
    pub epilogue: Epilogue,
    pub alpha: f64,
    pub beta: f64,
}

impl Sizes<'_> {
    /// Reads the value of `ProblemSizes`.
    pub fn read(&self, list: &Node, found: &mut Gathered) -> Parsed<()> {
        for item in list.list().map_err(|fault| fault.of("ProblemSizes"))? {
            if !item.is_map() {
                return Err(item.expected("Exact or Range"));
            }
            for (form, value) in item.entries() {
                let outcome = match &*form.to_ascii_lowercase() {
                    "exact" if value.is_map() => self.exact_with_strides(value, found),
                    "exact" => self.exact(value, found),
                    "range" => self.range(value, found),
                    "minstride" => {
                        found.ignore(form);
                        Ok(())
                    }
                    _ => Err(item.fault(format!("{} is not Exact or Range", quote(form)))),
                };
                outcome.map_err(|fault| fault.of("ProblemSizes"))?;
            }
        }
        Ok(())
    }

    /// Adds the problem of a logic table's row, and returns it. Tensile reads only the sizes
    /// there, so other values may follow.
    pub fn row(&self, node: &Node, found: &mut Gathered) -> Parsed<Problem> {
        found.allow_problems(&[1], node.line)?;
        let mut numbers = self.numbers(node, |_| true)?;
        if numbers.len() < self.indices() + 4 {
            numbers.truncate(self.indices());
        }
        Ok(self.add(&numbers, [[None; 3]; 4], 1, node.line, found))
    }

    fn exact(&self, node: &Node, found: &mut Gathered) -> Parsed<()> {
        found.allow_problems(&[1], node.line)?;
        self.add(&self.numbers(node, all_lds_or_none)?, [[None; 3]; 4], 1, node.line, found);
        Ok(())
    }

    fn exact_with_strides(&self, node: &Node, found: &mut Gathered) -> Parsed<()> {
        found.allow_problems(&[1], node.line)?;
        let known = |key: &str| is_among(key, "sizes count stridesA stridesB stridesC stridesD");
        if let Some((key, value)) = node.entries().find(|(key, _)| !known(key)) {
            let rule = format!("{} is refused: a GEMM's sizes have only strides", quote(key));
            found.reject(key, value.line, rule);
            return Ok(());
        }
        let mut strides = [[None; 3]; 4];
        for (strides, key) in strides.iter_mut().zip(STRIDE_KEYS) {
            let given = node.optional::<Vec<i64>>(key)?.unwrap_or_default();
            strides.iter_mut().zip(given).for_each(|(to, from)| *to = from.try_into().ok());
        }
        let count = node.optional::<i64>("count")?.unwrap_or(1).max(1) as u64;
        self.add(
            &self.numbers(node.require("sizes")?, all_lds_or_none)?,
            strides,
            count,
            node.line,
            found,
        );
        Ok(())
    }

    fn range(&self, node: &Node, found: &mut Gathered) -> Parsed<()> {
        let items = node.list()?;
        if !(1..=self.indices() + 4).contains(&items.len()) {
            return Err(node.expected(&format!("a range for each of {}", self.index_names())));
        }
        let mut axes = Vec::new();
        for (index, item) in items.iter().enumerate() {
            axes.push(match item.as_list() {
                Some(_) => Axis::Values(steps(item, if index < self.indices() { 0 } else { -1 })?),
                None => match item.read::<u32>()? as usize {
                    source if source < index => Axis::Copy(source),
                    _ => {
                        return Err(
                            item.fault("a bare number copies an earlier index; put a size in [ ]")
                        );
                    }
                },
            });
        }
        axes.extend((axes.len()..self.indices()).map(|_| Axis::Copy(0)));
        let widths: Vec<_> = axes.iter().map(Axis::width).collect();
        found.allow_problems(&widths, node.line)?;
        for picks in combinations(&widths) {
            let mut numbers = Vec::new();
            for (axis, pick) in axes.iter().zip(picks) {
                numbers.push(match axis {
                    Axis::Values(values) => values[pick],
                    Axis::Copy(source) => numbers[*source],
                });
            }
            self.add(&numbers, [[None; 3]; 4], 1, node.line, found);
        }
        Ok(())
    }

    fn indices(&self) -> usize {
        3 + usize::from(self.problem_type.batched)
    }

    fn index_names(&self) -> &'static str {
        if self.problem_type.batched { "M, N, batch and K" } else { "M, N and K (Batched is off)" }
    }

    fn numbers(&self, node: &Node, allows_extra: fn(usize) -> bool) -> Parsed<Vec<i64>> {
        let (numbers, indices) = (node.read::<Vec<i64>>()?, self.indices());
        if !numbers.len().checked_sub(indices).is_some_and(allows_extra) {
            let names = self.index_names();
            return Err(node.expected(&format!("{names}, then four leading dimensions or none")));
        }
        match numbers[..indices].iter().find(|&&size| size < 0) {
            Some(size) => Err(node.fault(format!("a size cannot be {size}"))),
            None => Ok(numbers),
        }
    }

    /// `strides` are those of A, B, C and D, fastest index first.
    fn add(
        &self,
        numbers: &[i64],
        mut strides: [[Option<u64>; 3]; 4],
        count: u64,
        line: u64,
        found: &mut Gathered,
    ) -> Problem {
        let ProblemType { family, trans, batched, pointer_arrays, reads_c, .. } =
            *self.problem_type;
        let number = |index: usize| numbers.get(index).map_or(0, |&number| number.max(0) as u64);
        let ([m, n, k], cut) = ([0, 1, self.indices() - 1].map(number), family.grouping.cut());
        let batch = if batched { number(2) } else { 1 };
        let mut problem = match cut {
            // A size is one group's, and its batch counts the groups.
            Some(cut) => Problem::new(family.input, trans, [m, n.saturating_mul(batch), k])
                .with_groups(Groups::new(cut), batch),
            None => Problem::new(family.input, trans, [m, n, k]).with_batch(batch),
        };
        (problem.b.dtype, problem.output) = (family.input_b(), family.output);
        problem = self.epilogue.applied_to(problem).with_vectors_per_group();
        if pointer_arrays {
            problem.batching = Batching::Pointers;
        }
        for (given, fixed) in strides.iter_mut().zip(self.problem_type.strides) {
            *given = [0, 1, 2].map(|place| given[place].or(fixed[place]));
        }
        // A leading dimension among the sizes is raised to the tight one; one among the strides is not.
        let lds = Matrix::ALL.map(|matrix| {
            let listed = number(self.indices() + [2, 3, 1, 0][matrix as usize]);
            strides[matrix as usize][1].or(Some(listed.max(problem.layout(matrix).ld)))
        });
        let problem = with_layouts(problem, &lds, &strides.map(|strides| strides[2]));
        if let Some(step) = strides.iter().find_map(|strides| strides[0].filter(|&step| step != 1))
        {
            let rule = format!("a first stride of {step} is refused: columns are contiguous");
            found.reject(problem, line, rule);
        } else {
            let (alpha, beta) = (self.alpha.into(), if reads_c { self.beta } else { 0.0 }.into());
            // A size that is listed twice is still benchmarked once.
            let workload = Workload { count, ..Workload::new(problem).with_scalars(alpha, beta) };
            found.merge_valid_problem(workload, line, u64::max);
        }
        problem
    }
}

fn all_lds_or_none(count: usize) -> bool {
    count == 0 || count == 4
}

enum Axis {
    Values(Vec<i64>),
    Copy(usize),
}

impl Axis {
    fn width(&self) -> usize {
        if let Self::Values(values) = self { values.len() } else { 1 }
    }
}

/// The values of one index. As in Tensile, the first is there even if it is past the end.
fn steps(node: &Node, least: i64) -> Parsed<Vec<i64>> {
    let (first, mut step, growth, last) = match node.read::<Vec<i64>>()?[..] {
        [only] => (only, 1, 0, only),
        [first, last] => (first, first, 0, last),
        [first, step, last] => (first, step, 0, last),
        [first, step, growth, last] => (first, step, growth, last),
        _ => return Err(node.expected("a range of one to four numbers")),
    };
    if first < least {
        return Err(node.fault(format!("a size cannot be {first}")));
    }
    if first < last && (step < 0 || growth < 0 || (step, growth) == (0, 0)) {
        return Err(node.fault("the range's steps never reach its end"));
    }
    let mut values = vec![first];
    // One value past the limit is enough for the caller to refuse the range.
    while first < last && values.len() as u64 <= limits::PROBLEMS {
        let next = values[values.len() - 1].checked_add(step);
        let Some(next) = next.filter(|&next| next <= last) else { break };
        values.push(next);
        step = step.saturating_add(growth);
    }
    Ok(values)
}
