//! Tables of sizes in CSV, as people and spreadsheets save them.

use csv::StringRecord;

use crate::source::{Fault, Parsed, quote};

/// Lines that may come before the header.
const TITLE_LINES: usize = 100;

/// Where the header starts, and the delimiter that makes it one.
pub fn find_header(text: &str) -> Option<(usize, u8)> {
    let mut start = 0;
    for line in text.split_inclusive('\n').take(TITLE_LINES) {
        if let Some(delimiter) = header_delimiter(line) {
            return Some((start, delimiter));
        }
        start += line.len();
    }
    None
}

/// The delimiter, if the line is a header.
pub fn header_delimiter(line: &str) -> Option<u8> {
    let is_header = |&delimiter: &u8| names_sizes(line.split(char::from(delimiter)));
    [b',', b';', b'\t'].into_iter().find(is_header).filter(|_| !line.starts_with('#'))
}

/// Whether m, n and k are among these cells.
pub fn names_sizes<'a>(cells: impl Iterator<Item = &'a str>) -> bool {
    let names: Vec<_> = cells.take(1000).filter(|name| name.len() < 64).map(squeeze).collect();
    ["m", "n", "k"].iter().all(|size| names.iter().any(|name| name == size))
}

/// A name without case, spaces or punctuation: `Trans A` and `trans_a` are the same.
pub fn squeeze(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The records from byte `start` on, each with its line.
pub fn records(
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

/// A cell without the quotes that follow a space, which are not the csv crate's to remove.
pub fn unquoted(cell: &str) -> &str {
    cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(cell)
}

/// Takes `64.0`, `64,00` and `6.4e+01` too. `4.000` may be four or four thousand, and a spreadsheet
/// saves 4096 as `4.10E+03`, so those are refused.
pub fn whole_number(text: &str) -> Result<u64, String> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (digits, fraction) = mantissa.split_once(['.', ',']).unwrap_or((mantissa, ""));
    let may_be_thousands = mantissa == text && fraction.len() == 3;
    let number = exponent.parse().ok().filter(|_| !may_be_thousands).and_then(|shift| {
        let (units, zeros) = fraction.split_at_checked(shift)?;
        let is_whole = zeros.bytes().all(|digit| digit == b'0');
        [digits, units].concat().parse().ok().filter(|_| is_whole)
    });
    number.ok_or_else(|| {
        format!(
            "{} is not a whole number of 0 or more, with all of its digits and no thousands separator",
            quote(text)
        )
    })
}
