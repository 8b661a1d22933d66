//! Macrotile's own logic files.

use foldhash::{HashMap, HashSet};
use macrotile_runtime::{
    Arch, Costs, DType, Family, Logic, LogicEntry, LogicSolution, Problem, Regime, RegimeCosts,
    Solution, Work,
};
use serde::Serialize;

use crate::{
    Contents, Kind, Workload,
    gather::Gathered,
    solutions::check_format,
    source::{Parsed, quote},
    yaml::{self, FromNode, Node, OneLine},
};

/// A logic file's text, with one line for each solution and each entry.
pub fn write_logic(logic: &Logic) -> String {
    #[derive(Serialize)]
    struct File<'a> {
        format: u32,
        arch: Arch,
        device: &'a str,
        compiler: &'a str,
        solutions: Vec<OneLine<&'a LogicSolution>>,
        entries: Vec<OneLine<&'a LogicEntry>>,
    }
    let Logic { format, arch, device, compiler, solutions, entries } = logic;
    yaml::write(&File {
        format: *format,
        arch: *arch,
        device,
        compiler,
        solutions: solutions.iter().map(OneLine).collect(),
        entries: entries.iter().map(OneLine).collect(),
    })
}

/// Reads a file. Whether its solutions still make kernels is left to the selector, which asks
/// only for the families in use.
pub(crate) fn read(root: &Node) -> Parsed<Logic> {
    check_format(root, Logic::FORMAT)?;
    root.check_keys(&["arch", "format", "device", "compiler", "solutions", "entries"])?;
    let mut logic = Logic {
        format: root.required("format")?,
        arch: root.required("arch")?,
        device: root.optional("device")?.unwrap_or_default(),
        compiler: root.optional("compiler")?.unwrap_or_default(),
        solutions: Vec::new(),
        entries: Vec::new(),
    };
    let mut names = HashSet::default();
    for node in root.require("solutions")?.list()? {
        let solution = solution(node)?;
        if !names.insert(solution.name.clone()) {
            return Err(node.fault(format!("two solutions are named {}", quote(&solution.name))));
        }
        logic.solutions.push(solution);
    }
    for node in root.items("entries")? {
        node.check_keys(&["size", "solution", "us"])?;
        let entry = LogicEntry {
            size: node.required("size")?,
            solution: node.required("solution")?,
            us: node.optional("us")?,
        };
        if names.contains(&entry.solution) {
            logic.entries.push(entry);
        } else {
            let (line, name) = (node.line, quote(&entry.solution));
            tracing::warn!("skipping the entry on line {line}: no solution is named {name}");
        }
    }
    Ok(logic)
}

/// Reads a file as candidates and problems too.
pub(crate) fn contents(root: &Node, arch: Option<Arch>) -> Parsed<Contents> {
    let (logic, mut found) = (read(root)?, Gathered::default());
    let (arch, nodes) = (arch.unwrap_or(logic.arch), root.require("solutions")?.list()?);
    found.allow_candidates(&[nodes.len()], root.line)?;
    found.allow_problems(&[logic.entries.len()], root.line)?;
    let mut families = HashMap::default();
    for (stored, node) in logic.solutions.iter().zip(nodes) {
        let LogicSolution { family, parameters, .. } = *stored;
        families.insert(&stored.name, (family, node.line));
        match Solution::new(arch, family, &parameters) {
            Ok(solution) => found.add_candidate(solution.family, parameters),
            Err(why) => found.reject_candidate(family, parameters.macro_tile, node.line, why),
        }
    }
    for entry in &logic.entries {
        let (Family { input, output, trans }, line) = families[&entry.solution];
        let [m, n, k, batch] = entry.size.map(u64::from);
        let problem = Problem { output, ..Problem::new(input, trans, [m, n, k]).with_batch(batch) };
        found.merge_valid_problem(Workload::new(problem), line, u64::max);
    }
    Ok(Contents { kind: Kind::Logic, arch, solutions: found.finish(), logic: Some(logic) })
}

fn solution(node: &Node) -> Parsed<LogicSolution> {
    node.check_keys(&["name", "family", "parameters", "costs"])?;
    // Costs that were fitted to another model are dropped; the solution is as good as ever.
    let costs = node.optional("costs")?.and_then(|CostLists(lists)| {
        match lists.map(|list| list.try_into().map(Costs)) {
            [Ok(short), Ok(memory), Ok(arithmetic)] => {
                Some(RegimeCosts([short, memory, arithmetic]))
            }
            _ => {
                let (line, terms) = (node.line, Work::TERMS);
                tracing::warn!("skipping the costs on line {line}: the model has {terms} terms");
                None
            }
        }
    });
    Ok(LogicSolution {
        name: node.required("name")?,
        family: node.required("family")?,
        parameters: node.required("parameters")?,
        costs,
    })
}

/// Costs as written: a list for each regime, or one for them all.
struct CostLists([Vec<f32>; Regime::ALL.len()]);

impl FromNode for CostLists {
    fn from_node(node: &Node) -> Parsed<Self> {
        if node.list()?.first().is_some_and(|first| first.as_list().is_some()) {
            return node.read().map(Self);
        }
        let all: Vec<f32> = node.read()?;
        Ok(Self(Regime::ALL.map(|_| all.clone())))
    }
}

impl FromNode for Family {
    fn from_node(node: &Node) -> Parsed<Self> {
        node.check_keys(&["type", "output", "trans"])?;
        let input: DType = node.required("type")?;
        let output = node.optional("output")?.unwrap_or(input.default_output());
        Ok(Self { input, output, trans: node.required("trans")? })
    }
}
