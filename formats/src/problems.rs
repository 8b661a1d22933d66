//! Problem lists: CSV, as people and spreadsheets save it.

use std::{borrow::Cow, collections::HashMap, str::FromStr};

use csv::StringRecord;
use macrotile_runtime::{Batching, Complex64, DType, Error, Matrix, Problem, Trans};

use crate::{
    Solutions, Workload,
    gather::Gathered,
    source::{Fault, Parsed, check_line, nearest, quote, rule_of},
    workload::with_layouts,
};

#[rustfmt::skip]
const COLUMNS: [&str; 22] = [
    "group", "type", "trans_a", "trans_b", "m", "n", "k", "batch", "lda", "ldb", "ldc", "alpha",
    "beta", "output", "ldd", "batching", "stride_a", "stride_b", "stride_c", "stride_d", "count",
    "trans",
];
/// Other tools' names for columns. Ignoring one of them would change the problem unseen.
const SYNONYMS: [(&str, &str); 10] = [
    ("dtype", "type"),
    ("datatype", "type"),
    ("precision", "type"),
    ("atype", "type"),
    ("transposea", "trans_a"),
    ("transposeb", "trans_b"),
    ("batchcount", "batch"),
    ("batchsize", "batch"),
    ("callcount", "count"),
    ("calls", "count"),
];
/// Lines that may come before the header.
const TITLE_LINES: usize = 100;
/// What makes a spreadsheet take a cell for a formula.
const FORMULA_STARTS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

/// A problem list with every column.
pub fn write_problems(workloads: &[Workload]) -> String {
    let mut writer = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
    // Rows of one length cannot fail to go into memory.
    let _ = writer.write_record(COLUMNS.iter().filter(|&&column| column != "trans"));
    for workload in workloads {
        let group = spreadsheet_text(&workload.group).into_owned();
        let _ = writer.serialize(Workload { group, ..*workload });
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}

/// A user's text as a CSV cell that a spreadsheet shows and does not evaluate.
pub fn spreadsheet_text(text: &str) -> Cow<'_, str> {
    if text.starts_with(FORMULA_STARTS) { format!("'{text}").into() } else { text.into() }
}

/// Reads a list. One with a `count` column is a trace, and its equal rows merge.
pub(crate) fn read(text: &str) -> Parsed<Solutions> {
    let (start, delimiter) = find_header(text).ok_or_else(|| {
        Fault::whole(match text.trim().is_empty() {
            true => "it is empty",
            false => {
                "no header names the columns m, n and k (between commas, semicolons or tabs), \
 and no line is a logged call"
            }
        })
    })?;
    text.lines().zip(1..).try_for_each(|(text, line)| check_line(text, line))?;
    let mut rows = records(text, start, delimiter);
    let (header_line, names) = rows.next().ok_or_else(|| Fault::whole("it is empty"))??;
    let header = Header::new(&names).map_err(|rule| Fault::at(header_line, rule))?;
    let mut found = Gathered::default();
    header.ignored.iter().for_each(|name| found.ignore(name));
    for row in rows {
        let (line, cells) = row?;
        // Lists that were joined end to end repeat their header.
        if cells.iter().all(str::is_empty) || cells == names || header.is_comment(&cells) {
            continue;
        }
        let row = Row { header: &header, cells: &cells, decimal_comma: delimiter != b',' };
        let workload = row.workload().map_err(|rule| Fault::at(line, rule))?;
        found.allow_problems(&[1], line)?;
        match header.places.contains_key("count") {
            true => found.merge_problem(workload, u64::saturating_add),
            false => found.push_problem(workload),
        }
    }
    let found = found.finish();
    if found.problems.is_empty() {
        return Err(Fault::at(header_line, "no problems follow the header"));
    }
    Ok(found)
}

/// The columns that a list has and we know, in its order; the usual ones for any other file.
pub(crate) fn columns(text: &str) -> Vec<&'static str> {
    let header = find_header(text)
        .and_then(|(start, delimiter)| records(text, start, delimiter).next()?.ok());
    header.map_or(COLUMNS[..21].to_vec(), |(_, names)| names.iter().filter_map(column).collect())
}

/// The records from byte `start` on, each with its line.
fn records(
    text: &str,
    start: usize,
    delimiter: u8,
) -> impl Iterator<Item = Parsed<(u64, StringRecord)>> {
    let lines_before = text[..start].matches('\n').count() as u64;
    let bytes = &text.as_bytes()[start..];
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true);
    builder.from_reader(bytes).into_records().map(move |record| {
        let record = record.map_err(Fault::whole)?;
        let line = record.position().map_or(1, |position| {
            let blank = bytes.iter().skip(position.byte() as usize).take_while(|&&b| b == b'\n');
            position.line() + blank.count() as u64
        });
        let cells = record.iter().map(|cell| cell.trim_matches(is_padding));
        Ok((lines_before + line, cells.collect()))
    })
}

/// A byte-order mark lands inside a file when lists are joined.
fn is_padding(letter: char) -> bool {
    letter.is_whitespace() || letter == '\u{feff}'
}

/// Where the header starts, and the delimiter that makes it one.
pub(crate) fn find_header(text: &str) -> Option<(usize, u8)> {
    let mut start = 0;
    for line in text.split_inclusive('\n').take(TITLE_LINES) {
        for delimiter in [',', ';', '\t'] {
            let has = |size| {
                let mut names = line.split(delimiter).take(1000);
                names.any(|name| name.len() < 64 && column(name) == Some(size))
            };
            if !line.starts_with('#') && ["m", "n", "k"].into_iter().all(has) {
                return Some((start, delimiter as u8));
            }
        }
        start += line.len();
    }
    None
}

/// A name without case, spaces or punctuation: `Trans A` and `trans_a` are the same.
fn squeeze(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn column(name: &str) -> Option<&'static str> {
    let name = squeeze(name);
    let own = COLUMNS.into_iter().find(|column| squeeze(column) == name);
    own.or_else(|| SYNONYMS.iter().find(|(other, _)| *other == name).map(|&(_, column)| column))
}

struct Header {
    places: HashMap<&'static str, usize>,
    /// Columns up to the last one that has a name.
    width: usize,
    ignored: Vec<String>,
}

impl Header {
    fn new(names: &StringRecord) -> Result<Self, String> {
        let mut header = Self { places: HashMap::new(), width: 0, ignored: Vec::new() };
        for (place, name) in names.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            header.width = place + 1;
            match column(name) {
                Some(column) if header.places.insert(column, place).is_some() => {
                    return Err(format!("two columns give {column}"));
                }
                Some(_) => {}
                None => header.ignored.push(name.into()),
            }
        }
        for name in &header.ignored {
            if let Some((1, meant)) = nearest(name, &COLUMNS)
                && meant.len() > 3
                && !header.places.contains_key(meant)
            {
                return Err(format!("unknown column {}; did you mean {meant}?", quote(name)));
            }
        }
        Ok(header)
    }

    /// A row that starts with `#` is a comment, unless it is whole and `#` begins its group's name.
    fn is_comment(&self, cells: &StringRecord) -> bool {
        let named = self.places.get("group") == Some(&0)
            && cells.len() >= self.width
            && cells.iter().skip(1).any(|cell| !cell.is_empty());
        cells.get(0).is_some_and(|first| first.starts_with('#')) && !named
    }
}

struct Row<'a> {
    header: &'a Header,
    cells: &'a StringRecord,
    decimal_comma: bool,
}

impl Row<'_> {
    fn workload(&self) -> Result<Workload, String> {
        let (cells, width) = (self.cells.len(), self.header.width);
        if cells < width || self.cells.iter().skip(width).any(|cell| !cell.is_empty()) {
            return Err(format!("the row has {cells} cells, and the header has {width}"));
        }
        let size = |name| self.whole(name)?.ok_or_else(|| format!("{name} is empty"));
        let Trans(a, b) = self.word("trans")?.unwrap_or_default();
        let trans = Trans(self.word("trans_a")?.unwrap_or(a), self.word("trans_b")?.unwrap_or(b));
        let input = self.word("type")?.unwrap_or(DType::F32);
        let mut problem = Problem::new(input, trans, [size("m")?, size("n")?, size("k")?])
            .with_batch(self.whole("batch")?.unwrap_or(1));
        problem.output = self.word("output")?.unwrap_or(problem.output);
        problem.batching = self.parse("batching", batching)?.unwrap_or(problem.batching);
        let (mut lds, mut strides) = ([None; 4], [None; 4]);
        for matrix in Matrix::ALL {
            lds[matrix as usize] = self.whole(matrix.ld_name())?;
            strides[matrix as usize] = self.whole(matrix.stride_name())?;
        }
        let problem = with_layouts(problem, lds, strides);
        problem.validate().map_err(|error| error.to_string())?;
        let group = self.cell("group").unwrap_or_default();
        if ["total", "totals", "sum"].contains(&&*group.to_lowercase())
            && self.cell("type").is_none()
        {
            return Err("a row of totals is not a problem; delete it, or give it a type".into());
        }
        let unescaped = group.strip_prefix('\'').filter(|rest| rest.starts_with(FORMULA_STARTS));
        Ok(Workload {
            group: unescaped.unwrap_or(group).into(),
            problem,
            alpha: self.scalar("alpha", input)?.unwrap_or(1.0.into()),
            beta: self.scalar("beta", input)?.unwrap_or(0.0.into()),
            count: self.whole("count")?.unwrap_or(1),
        })
    }

    fn cell(&self, column: &str) -> Option<&str> {
        let cell = self.cells.get(*self.header.places.get(column)?)?;
        // Quotes after a space are not the csv crate's to remove.
        let bare = cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        Some(bare.filter(|_| column != "group").unwrap_or(cell)).filter(|cell| !cell.is_empty())
    }

    fn parse<T>(
        &self,
        column: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        self.cell(column).map(parse).transpose().map_err(|rule| format!("{column}: {rule}"))
    }

    fn word<T: FromStr<Err = Error>>(&self, column: &str) -> Result<Option<T>, String> {
        self.parse(column, |text| text.parse().map_err(rule_of))
    }

    fn whole(&self, column: &str) -> Result<Option<u64>, String> {
        self.parse(column, whole_number)
    }

    fn scalar(&self, column: &str, input: DType) -> Result<Option<Complex64>, String> {
        self.parse(column, |text| {
            let plain = if self.decimal_comma { text.replace(',', ".") } else { text.into() };
            let number = plain.replace('\u{2212}', "-").parse::<Complex64>().ok();
            match number.filter(|number| number.is_finite()) {
                Some(number) if number.im == 0.0 || input.is_complex() => Ok(number),
                Some(_) => Err(format!("{} is complex, and {input} is not", quote(text))),
                None => Err(format!("{} is not a finite number such as -0.5", quote(text))),
            }
        })
    }
}

fn batching(text: &str) -> Result<Batching, String> {
    match &*text.to_ascii_lowercase() {
        "single" => Ok(Batching::Single),
        "strided" => Ok(Batching::Strided),
        "pointers" => Ok(Batching::Pointers),
        _ => Err(format!("{} is not single, strided or pointers", quote(text))),
    }
}

/// Takes `64.0` and `64,00` too. `4.000` may be four or four thousand, so it is refused.
fn whole_number(text: &str) -> Result<u64, String> {
    let (digits, fraction) = text.split_once(['.', ',']).unwrap_or((text, ""));
    match digits.parse() {
        Ok(number) if fraction.len() != 3 && fraction.bytes().all(|digit| digit == b'0') => {
            Ok(number)
        }
        _ => Err(format!(
            "{} is not a whole number of 0 or more, in plain digits with no thousands separator",
            quote(text)
        )),
    }
}
