//! The tables that rocblas-bench and hipblaslt-bench print, and hipBLASLt's tuning files.

use macrotile_runtime::Arch;

use super::call::{Call, Library};
use crate::{
    found::Solutions,
    gather::Gathered,
    source::{MAY_BE_CUT, Parsed, check_line},
    table::{header_delimiter, records, squeeze, unquoted},
    workload::Workload,
};

/// The benches' columns whose names have an underscore, which a spreadsheet's user may have lost.
const TWO_WORD_COLUMNS: &str = "a_type b_type c_type d_type compute_type batch_count batch_mode
    grouped_gemm stride_a stride_b stride_c stride_d swizzle_a swizzle_b bias_vector bias_type
    activation_type use_e stride_e scalealpha_vector";

struct Table {
    library: Library,
    delimiter: u8,
    names: Vec<String>,
}

/// Reads every table in a text in lower case, or returns nothing if it has none.
pub fn read(text: &str, arch: Option<Arch>) -> Parsed<Option<Solutions>> {
    let (mut found, mut table, mut has_a_table) = (Gathered::default(), None, false);
    for (text, line) in text.split_inclusive('\n').zip(1..) {
        if text.contains("gflops") || text.contains("gb/s") {
            check_line(text, line)?;
            // Another function's header ends a GEMM's table.
            table = Table::from_header(text);
            has_a_table |= table.is_some();
        } else if let Some(table) = &table {
            check_line(text, line)?;
            let cells = cells(text, table.delimiter);
            if !table.has_row(&cells) {
                continue;
            }
            found.allow_problems(&[1], line)?;
            match table.workload(&cells, text.ends_with('\n'), arch, &mut found) {
                // hipblaslt-bench prints a row for each kernel that it tries.
                Ok(Some(workload)) => found.merge_valid_problem(workload, line, u64::max),
                Ok(None) => {}
                Err(rule) => found.reject("row", line, rule),
            }
        }
    }
    Ok(has_a_table.then(|| found.finish()))
}

fn cells(line: &str, delimiter: u8) -> Vec<String> {
    let Some(Ok((_, record))) = records(line, 0, delimiter).next() else { return Vec::new() };
    let mut cells: Vec<String> = record.iter().map(|cell| unquoted(cell).into()).collect();
    cells.truncate(cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1));
    cells
}

impl Table {
    fn from_header(line: &str) -> Option<Self> {
        // hipblaslt-bench numbers its tables: `[0]:transA,...`.
        let line = line.split_once("]:").map_or(line, |(_, header)| header);
        let delimiter = header_delimiter(line)?;
        let name = |cell: &String| {
            let squeezed = squeeze(cell);
            let known = TWO_WORD_COLUMNS.split_whitespace().find(|name| squeeze(name) == squeezed);
            known.map_or(squeezed, str::to_owned)
        };
        let mut names: Vec<_> = cells(line, delimiter).iter().map(name).collect();
        let rate = ["rocblasgflops", "hipblasltgflops", "hipblasgflops"];
        let first_result = names.iter().position(|name| rate.contains(&&**name))?;
        let is_hipblaslt = names[first_result] == "hipblasltgflops";
        // Among the results, `batch` counts timed runs.
        names[first_result..].iter_mut().filter(|name| *name == "batch").for_each(String::clear);
        let library = if is_hipblaslt { Library::Hipblaslt } else { Library::Rocblas };
        Some(Self { library, delimiter, names })
    }

    /// Tells a row, even part of one, from the bench's other output.
    fn has_row(&self, cells: &[String]) -> bool {
        let mut named = self.names.iter().zip(cells);
        cells.len() == self.names.len()
            || named.any(|(name, cell)| name == "transa" && ["n", "t", "c"].contains(&&**cell))
    }

    fn workload(
        &self,
        cells: &[String],
        is_ended: bool,
        arch: Option<Arch>,
        found: &mut Gathered,
    ) -> Result<Option<Workload>, String> {
        let has = |wanted: &str| self.names.iter().any(|name| name == wanted);
        // The timings come last, so a row with all of its cells has lost nothing that is read.
        match (cells.len(), self.names.len()) {
            (given, width) if given == width => {}
            _ if !is_ended => return Err(MAY_BE_CUT.into()),
            (given, width) => {
                return Err(format!("the row has {given} cells, and the header has {width}"));
            }
        }
        // A default would stand in for the lost cell, and the benches leave none of these empty.
        let is_needed = |name: &str| {
            ["a_type", "b_type", "d_type", "precision", "type", "transa", "transb"].contains(&name)
        };
        if let Some((name, _)) =
            self.names.iter().zip(cells).find(|(name, cell)| is_needed(name) && cell.is_empty())
        {
            return Err(format!("{name} is empty"));
        }
        if !has("a_type") && !has("precision") && !has("type") {
            return Err("it is a bench's result with no type; run rocblas-bench with \
                        --log_datatype, or add a column precision"
                .into());
        }
        let cells: Vec<_> = cells.iter().map(|cell| cell.replace(',', ".")).collect();
        let names = self.names.iter().map(|name| if name == "type" { "precision" } else { name });
        let given = names.zip(cells.iter().map(String::as_str));
        let given = given.filter(|(name, cell)| !name.is_empty() && !cell.is_empty());
        // Without --log_function_name, only the columns tell which function ran.
        let function = match self.library {
            Library::Hipblaslt => "matmul",
            Library::Rocblas => match (has("stride_a"), has("batch_count"), has("ldd")) {
                (true, _, true) => "gemm_strided_batched_ex",
                (true, _, false) => "gemm_strided_batched",
                (false, true, false) => "gemm_batched",
                (false, false, false) => "gemm",
                // gemm_ex prints a batch count of 1.
                (false, _, true) => {
                    let is_batch = |(name, cell)| name == "batch_count" && cell != "1";
                    if given.clone().any(is_batch) { "gemm_batched_ex" } else { "gemm_ex" }
                }
            },
        };
        let arguments = [("function", function)].into_iter().chain(given);
        Call::from_record(self.library, arguments).workload(arch, found)
    }
}
