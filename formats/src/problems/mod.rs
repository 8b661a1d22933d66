//! Problem lists: Macrotile's own, its traces, and aiter's.

mod aiter;
mod header;
mod range;
mod row;

use std::borrow::Cow;

use csv::StringRecord;
use header::{COLUMNS, Header};
use macrotile_runtime::DType;
use range::Ranges;
use row::{FORMULA_STARTS, Row};

use crate::{
    found::Solutions,
    gather::Gathered,
    source::{Fault, MAY_BE_CUT, Parsed, check_line},
    table::{find_header, names_sizes, records},
    workload::Workload,
};

/// A problem list with every column.
pub fn write_problems(workloads: &[Workload]) -> String {
    let mut writer = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
    // Rows of one length cannot fail to go into memory.
    let _ = writer.write_record(problem_columns());
    for workload in workloads {
        let group = spreadsheet_text(&workload.group).into_owned();
        let _ = writer.serialize(Workload { group, ..workload.clone() });
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}

/// A user's text as a CSV cell that a spreadsheet shows and does not evaluate.
pub fn spreadsheet_text(text: &str) -> Cow<'_, str> {
    if text.starts_with(FORMULA_STARTS) { format!("'{text}").into() } else { text.into() }
}

/// The columns that say everything about a problem.
pub fn problem_columns() -> Vec<&'static str> {
    COLUMNS.into_iter().filter(|&column| column != "trans").collect()
}

pub(crate) struct List {
    pub found: Solutions,
    /// The columns with which to write its problems out again.
    pub columns: Vec<&'static str>,
}

/// What a header's rows are.
enum Dialect {
    /// A list that somebody wrote, in which a bad row is an error.
    Own,
    /// What `MACROTILE_TRACE` wrote, in which a row that a full disk cut is passed over.
    Trace,
    Aiter(aiter::List),
}

/// Reads a list from the file `name`. Where it has a `count` column, equal rows merge.
pub(crate) fn read(text: &str, name: &str) -> Parsed<List> {
    let (start, delimiter) = find_header(text).ok_or_else(|| no_header(text, name))?;
    text.lines().zip(1..).try_for_each(|(text, line)| check_line(text, line))?;
    let unended_line = (!text.ends_with('\n')).then(|| text.lines().count() as u64);
    let mut rows = records(text, start, delimiter);
    let (header_line, names) = rows.next().ok_or_else(|| Fault::whole("it is empty"))??;
    let (mut found, mut columns) = (Gathered::default(), Vec::new());
    let mut read_header = |names, line, found: &mut Gathered| {
        let header = Header::new(names).map_err(|rule| Fault::at(line, rule))?;
        let (dialect, used) = match aiter::List::recognise(&header, name)? {
            Some(list) => (Dialect::Aiter(list), problem_columns()),
            None if header.is_trace() => (Dialect::Trace, header.columns()),
            None => (Dialect::Own, header.columns()),
        };
        let is_read = |name: &str| matches!(dialect, Dialect::Aiter(_)) && aiter::reads(name);
        header.ignored().filter(|name| !is_read(name)).for_each(|name| found.ignore(name));
        let added: Vec<_> = used.into_iter().filter(|column| !columns.contains(column)).collect();
        columns.extend(added);
        Parsed::Ok((header, dialect))
    };
    let (mut header, mut dialect) = read_header(names, header_line, &mut found)?;
    for row in rows {
        let (line, cells) = row?;
        if cells.iter().all(str::is_empty) || header.is_comment(&cells) {
            continue;
        }
        // Lists that were joined end to end each bring their header.
        let has_number = cells.iter().any(|cell| cell.parse::<u64>().is_ok());
        if !has_number && names_sizes(cells.iter()) {
            (header, dialect) = read_header(cells, line, &mut found)?;
            continue;
        }
        let row = Row { header: &header, cells: &cells, decimal_comma: delimiter != b',' };
        let at_line = |rule| Fault::at(line, rule);
        if !matches!(dialect, Dialect::Own) {
            found.allow_problems(&[1], line)?;
        }
        match &dialect {
            Dialect::Own => add_own(&row, line, &mut found)?,
            Dialect::Trace if unended_line == Some(line) => found.reject("row", line, MAY_BE_CUT),
            Dialect::Trace => add_traced(&row, line, &mut found),
            Dialect::Aiter(list) => match list.workload(&row, row.shape().map_err(at_line)?) {
                // A tuned list has a row for each card.
                Ok(workload) => found.merge_valid_problem(workload, line, u64::max),
                Err(rule) => found.reject("row", line, rule),
            },
        }
    }
    let found = found.finish();
    if found.problems.is_empty() && found.rejected.is_empty() {
        return Err(Fault::at(header_line, "no problems follow the header"));
    }
    Ok(List { found, columns })
}

fn no_header(text: &str, name: &str) -> Fault {
    if text.trim().is_empty() {
        return Fault::whole("it is empty");
    }
    aiter::refuse_other_operation(text, name).unwrap_or_else(|| {
        Fault::whole(
            "no header names the columns m, n and k (between commas, semicolons or tabs), and no \
             line is a logged call",
        )
    })
}

/// Adds a row's problems: one, or one for each size in its ranges.
fn add_own(row: &Row, line: u64, found: &mut Gathered) -> Parsed<()> {
    let at_line = |rule| Fault::at(line, rule);
    let ranges = Ranges::of(row.header, row.cells).map_err(at_line)?;
    let widths = ranges.widths();
    found.allow_problems(&widths, line)?;
    for cells in ranges.rows(&widths, row.cells) {
        let workload = Row { cells: &cells, ..*row }.workload().map_err(at_line)?;
        match row.header.has("count") {
            true => found.merge_problem(workload, u64::saturating_add),
            false => found.push_problem(workload),
        }
    }
    Ok(())
}

fn add_traced(row: &Row, line: u64, found: &mut Gathered) {
    let workload = row.workload().or_else(|rule| {
        found.reject("row", line, format!("it is cut short or damaged: {rule}"));
        let cells = row_after_cut(row).ok_or(rule)?;
        Row { cells: &cells, ..*row }.workload()
    });
    if let Ok(workload) = workload {
        found.merge_problem(workload, u64::saturating_add);
    }
}

/// The whole row that another process appended to one that was cut short. Its first cell, the
/// type, is joined to what was left of the cut cell.
fn row_after_cut(row: &Row) -> Option<StringRecord> {
    let mut cells = row.cells.iter().skip(row.cells.len().checked_sub(row.header.width)?);
    let joined = cells.next()?;
    let types = DType::INPUTS.map(DType::name).into_iter().filter(|name| joined.ends_with(name));
    Some(types.max_by_key(|name| name.len()).into_iter().chain(cells).collect())
}
