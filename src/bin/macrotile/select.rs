//! `macrotile select`.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::Result;
use clap::Args;
use macrotile::{Candidate, Choice, LogicEntry, Problem, Reason, Selector, Solution, Target};
use serde_json::{Value, json};

use crate::{
    files::Inputs,
    flags::{CatalogFlags, ModeFlag, ProblemFlags},
};

/// No candidate is refused for the workspace that it needs.
const AMPLE_WORKSPACE: u64 = u64::MAX;

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    problem: ProblemFlags,
    /// Give the pick for each row of this problem list or trace
    #[arg(long, value_name = "FILE", conflicts_with = "ProblemFlags")]
    problems: Option<PathBuf>,
    /// The architecture, such as gfx942, sm_90 or emulator:gfx942
    #[arg(long)]
    arch: Target,
    #[command(flatten)]
    catalog: CatalogFlags,
    #[command(flatten)]
    mode: ModeFlag,
    /// List every candidate, with its predicted time or why it declines the problem
    #[arg(long)]
    explain: bool,
    /// Answer in JSON
    #[arg(long)]
    json: bool,
}

/// A candidate, and how it would run the problem or why it would not.
type Verdict<'a> = (&'a Candidate, Result<Choice<'a>, macrotile::Mismatch>);

/// The pick for one problem.
struct Answer<'a> {
    problem: Problem,
    choice: Choice<'a>,
    reason: Reason,
    /// The reason in words.
    why: String,
    /// Every candidate, if they were asked for.
    verdicts: Vec<Verdict<'a>>,
}

pub fn run(flags: Flags) -> Result<()> {
    let (target, mut inputs) = (flags.arch, Inputs::default());
    let problems = match &flags.problems {
        Some(list) => {
            inputs.read(list)?.problems_for(target.arch)?.iter().map(|row| row.problem).collect()
        }
        None => vec![flags.problem.problem()?],
    };
    let catalog = flags.catalog.catalog(&mut inputs, target.arch)?;
    let selector = Selector::new(target, target.limits(), catalog);
    flags.mode.apply(&selector)?;
    let answers =
        problems.into_iter().map(|problem| Answer::new(&selector, problem, flags.explain));
    let answers = answers.collect::<Result<Vec<_>>>()?;
    let mut out = io::BufWriter::new(io::stdout().lock());
    match (flags.json, flags.problems.is_some()) {
        (true, true) => writeln!(out, "{:#}", Value::from_iter(answers.iter().map(Answer::json)))?,
        (true, false) => writeln!(out, "{:#}", answers[0].json())?,
        (false, true) if !flags.explain => write_picks(&mut out, &answers)?,
        (false, _) => {
            for (index, answer) in answers.iter().enumerate() {
                write!(out, "{}", if index > 0 { "\n" } else { "" })?;
                answer.write(&mut out, target)?;
            }
        }
    }
    Ok(out.flush()?)
}

impl<'a> Answer<'a> {
    fn new(selector: &'a Selector, problem: Problem, explain: bool) -> Result<Self> {
        let (choice, reason) = selector.select(&problem, AMPLE_WORKSPACE)?;
        let why = match (reason != Reason::Entry).then(|| passed_over(selector, &problem)) {
            Some(Some(why)) => format!("{why}; {reason}"),
            _ => reason.to_string(),
        };
        let verdicts = if explain { verdicts(selector, &problem) } else { Vec::new() };
        Ok(Self { problem, choice, reason, why, verdicts })
    }

    fn json(&self) -> Value {
        let mut answer = describe(&(self.choice.candidate, Ok(self.choice)));
        answer["problem"] = self.problem.to_string().into();
        answer["reason"] = self.why.as_str().into();
        if !self.verdicts.is_empty() {
            answer["candidates"] = self.verdicts.iter().map(describe).collect();
        }
        answer
    }

    fn write(&self, out: &mut impl Write, target: Target) -> io::Result<()> {
        let Self { problem, choice, why, verdicts, .. } = self;
        let solution = &choice.candidate.solution;
        let [m, n, k] = solution.tile;
        writeln!(out, "Problem:    {problem} on {target}\nSolution:   {}", solution.name)?;
        writeln!(out, "Macro tile: {m}x{n}x{k}\nFit:        {}", how(choice))?;
        writeln!(out, "Reason:     {why}")?;
        if verdicts.is_empty() { Ok(()) } else { write_table(out, verdicts, solution) }
    }
}

/// A line for each problem.
fn write_picks(out: &mut impl Write, answers: &[Answer]) -> io::Result<()> {
    let width = answers.iter().map(|it| it.problem.to_string().len()).max().unwrap_or(0);
    writeln!(out, "{:width$}  {:8}  {:5}  solution", "problem", "reason", "fit")?;
    for Answer { problem, choice, reason, .. } in answers {
        let reason = match reason {
            Reason::Entry => "entry",
            Reason::Nearby => "nearby",
            Reason::Model => "model",
            Reason::Fallback => "fallback",
        };
        let (problem, name) = (problem.to_string(), &choice.candidate.solution.name);
        writeln!(out, "{problem:width$}  {reason:8}  {:5}  {name}", fit(choice))?;
    }
    Ok(())
}

/// Why the solution that a table names for this size does not run.
fn passed_over(selector: &Selector, problem: &Problem) -> Option<String> {
    let size = LogicEntry::size_of(problem);
    let stored = selector.catalog().logic.iter().rev().find_map(|logic| {
        let mut entries =
            logic.entries.iter().filter(|entry| entry.size == size && entry.when.admit(problem));
        entries.find_map(|entry| {
            let stored = logic.solutions.iter().find(|stored| stored.name == entry.solution);
            stored.filter(|stored| stored.family == problem.family())
        })
    })?;
    let why = match Solution::new(selector.arch(), stored.family, &stored.parameters) {
        Ok(solution) => {
            let mut candidates = selector.candidates(stored.family).iter();
            let candidate = candidates.find(|it| it.solution.name == solution.name)?;
            let mismatch = selector.assess_in_mode(candidate, problem, AMPLE_WORKSPACE).err()?;
            format!("declines the problem ({mismatch})")
        }
        Err(refusal) => format!("cannot be built ({refusal})"),
    };
    let [m, n, k] = stored.parameters.macro_tile;
    Some(format!("the logic table names a {m}x{n}x{k} tile that {why}"))
}

/// The fastest first, then the edge kernels, then those that decline.
fn verdicts<'a>(selector: &'a Selector, problem: &Problem) -> Vec<Verdict<'a>> {
    let assess =
        |candidate| (candidate, selector.assess_in_mode(candidate, problem, AMPLE_WORKSPACE));
    let mut verdicts: Vec<_> = selector.candidates(problem.family()).iter().map(assess).collect();
    // The bits of positive floats sort as the floats do.
    verdicts.sort_by_key(|(candidate, outcome)| {
        let us = outcome.ok().map(|choice| choice.predicted_us.to_bits());
        (us.is_none(), candidate.solution.is_edge_kernel(), us)
    });
    verdicts
}

fn fit(choice: &Choice) -> &'static str {
    if choice.fit.exact { "exact" } else { "edge" }
}

/// The operands that are copied first.
fn repacked(choice: &Choice) -> Vec<&'static str> {
    let sides = ["A", "B"].into_iter().zip(choice.fit.repacks);
    sides.filter_map(|(name, repack)| repack.and(Some(name))).collect()
}

fn how(choice: &Choice) -> String {
    let mut text = fit(choice).to_owned();
    if let sides @ [_, ..] = &repacked(choice)[..] {
        text += &format!(
            ", {} {}",
            if choice.fit.sliced { "slices" } else { "repacks" },
            sides.join(" and ")
        );
    }
    if let bytes @ 1.. = choice.fit.workspace_bytes() {
        text += &format!(", {} KiB of workspace", bytes.div_ceil(1024));
    }
    text
}

fn costs(candidate: &Candidate) -> &'static str {
    if candidate.fitted.is_some() { "fitted" } else { "modelled" }
}

fn describe((candidate, outcome): &Verdict) -> Value {
    let solution = &candidate.solution;
    match outcome {
        Ok(choice) => json!({
            "solution": solution.name,
            "macro_tile": solution.tile,
            "fit": fit(choice),
            "repacks": repacked(choice),
            "workspace_bytes": choice.fit.workspace_bytes(),
            "predicted_us": (f64::from(choice.predicted_us) * 100.0).round() / 100.0,
            "costs": costs(candidate),
        }),
        Err(mismatch) => json!({
            "solution": solution.name,
            "macro_tile": solution.tile,
            "refused": mismatch.to_string(),
        }),
    }
}

fn write_table(out: &mut impl Write, verdicts: &[Verdict], picked: &Solution) -> io::Result<()> {
    let width = verdicts.iter().map(|verdict| verdict.0.solution.name.len()).max().unwrap_or(0);
    writeln!(out, "\n  {:width$}  {:>12}  {:8}  fit", "candidate", "predicted us", "costs")?;
    for (candidate, outcome) in verdicts {
        let name = &candidate.solution.name;
        write!(out, "{} {name:width$}  ", if *name == picked.name { '*' } else { ' ' })?;
        match outcome {
            Ok(choice) => {
                let last = if candidate.solution.is_edge_kernel() { ", last resort" } else { "" };
                let (us, costs, how) = (choice.predicted_us, costs(candidate), how(choice));
                writeln!(out, "{us:12.1}  {costs:8}  {how}{last}")?;
            }
            Err(mismatch) => writeln!(out, "refused: {mismatch}")?,
        }
    }
    Ok(())
}
