//! Other libraries' records of their calls, found among whatever else a log holds.

mod call;
mod tunable;

use call::Call;
use foldhash::HashMap;

use crate::{
    Solutions, Workload,
    gather::Gathered,
    source::{Parsed, check_line},
    yaml::{self, Node},
};

/// The forms that a line can have.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Form {
    Command,
    Profile,
    TunableOp,
}

/// Reads a trace, or returns nothing if the text has no call in it.
pub fn read(text: &str) -> Parsed<Option<Solutions>> {
    let text = text.to_ascii_lowercase();
    if !["-bench", "function", "tunableop_"].iter().any(|word| text.contains(word)) {
        return Ok(None);
    }
    // A profile that is whole YAML may be laid out in any way.
    if let Ok(Some(found)) = yaml::parse(&text, whole_profile) {
        return Ok(Some(found));
    }
    // Logs repeat a few lines millions of times, so each is parsed once.
    let mut found = Gathered::default();
    let mut records = HashMap::<(Form, &str), (u64, u64)>::default();
    for (line, text) in commands_and_lines(&text) {
        let Some((form, start)) = locate(text) else { continue };
        check_line(text, line)?;
        let mut first = None;
        let (_, count) = records.entry((form, text[start..].trim_end())).or_insert_with(|| {
            first = Some(line);
            (line, 0)
        });
        *count = count.saturating_add(uniq_count(text).unwrap_or(1));
        first.map_or(Ok(()), |line| found.allow_problems(&[1], line))?;
    }
    let mut records: Vec<_> = records.into_iter().collect();
    records.sort_by_key(|(_, (line, _))| *line);
    for &((form, text), (line, count)) in &records {
        let workloads = match form {
            Form::Command => Call::from_command(text).workloads(&mut found),
            Form::Profile => {
                let mapping = text.split_inclusive('}').next().unwrap_or(text);
                let read = |node: &Node| Ok(Call::from_mapping(node).workloads(&mut found));
                yaml::parse(mapping, read).unwrap_or_else(|fault| Err(fault.rule))
            }
            Form::TunableOp => tunable::workload(text, &mut found).map(|one| vec![one]),
        };
        add(workloads, line, count, &mut found)?;
    }
    Ok((!records.is_empty()).then(|| found.finish()))
}

fn whole_profile(root: &Node) -> Parsed<Option<Solutions>> {
    let is_call = |node: &Node| node.get("rocblas_function").or(node.get("function")).is_some();
    let Some(nodes) = root.as_list().filter(|nodes| !nodes.is_empty() && nodes.iter().all(is_call))
    else {
        return Ok(None);
    };
    let mut found = Gathered::default();
    found.allow_problems(&[nodes.len()], root.line)?;
    for node in nodes {
        add(Call::from_mapping(node).workloads(&mut found), node.line, 1, &mut found)?;
    }
    Ok(Some(found.finish()))
}

/// A call that cannot be used is listed, since one torn line should not cost a whole log.
fn add(
    workloads: Result<Vec<Workload>, String>,
    line: u64,
    repeats: u64,
    found: &mut Gathered,
) -> Parsed<()> {
    let workloads = workloads.unwrap_or_else(|rule| {
        found.reject("call", line, rule);
        Vec::new()
    });
    // The line itself was counted as one problem.
    found.allow_problems(&[workloads.len().saturating_sub(1)], line)?;
    for workload in workloads {
        let count = workload.count.saturating_mul(repeats);
        found.merge_valid_problem(Workload { count, ..workload }, line, u64::saturating_add);
    }
    Ok(())
}

/// Lines with their numbers. A command that a backslash continues is one line.
fn commands_and_lines(text: &str) -> impl Iterator<Item = (u64, &str)> {
    let (mut start, mut end, mut first_line) = (0, 0, 1);
    text.split_inclusive('\n').zip(1..).filter_map(move |(piece, line)| {
        end += piece.len();
        let continued = piece.trim_end().ends_with(" \\") && end < text.len();
        if continued && (first_line < line || piece.contains("-bench")) {
            return None;
        }
        let whole = (first_line, &text[start..end]);
        (start, first_line) = (end, line + 1);
        Some(whole)
    })
}

/// The form of a line's call, and where the call starts.
fn locate(line: &str) -> Option<(Form, usize)> {
    if line.trim_start().starts_with('#') {
        return None;
    }
    let tunable = || Some((Form::TunableOp, line.find("gemm").filter(|_| tunable::is_call(line))?));
    let command = || {
        let start = line.find("rocblas-bench").or_else(|| line.find("hipblaslt-bench"))?;
        let first = line[start..].split_ascii_whitespace().filter(|word| *word != "\\").nth(1)?;
        let is_flag = first.starts_with('-') && first.contains(char::is_alphabetic);
        is_flag.then_some((Form::Command, start))
    };
    let profile = || {
        let key = line.find("rocblas_function").or_else(|| line.find("function: matmul"))?;
        Some((Form::Profile, line[..key].rfind('{')?))
    };
    tunable().or_else(command).or_else(profile)
}

/// The count that `uniq -c` puts before a line, right-aligned in seven columns.
fn uniq_count(line: &str) -> Option<u64> {
    let (count, rest) = line.trim_start_matches(' ').split_once(' ')?;
    let width = line.len() - rest.len() - 1;
    count.parse().ok().filter(|_| width == 7 && line.starts_with(' '))
}
