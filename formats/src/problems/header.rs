//! The columns of a problem list, and which of them a header names.

use std::collections::HashMap;

use csv::StringRecord;

use crate::{
    source::{nearest, quote},
    table::squeeze,
};

#[rustfmt::skip]
pub const COLUMNS: [&str; 41] = [
    "group", "type", "trans_a", "trans_b", "m", "n", "k", "batch", "lda", "ldb", "ldc", "alpha",
    "beta", "output", "ldd", "batching", "stride_a", "stride_b", "stride_c", "stride_d", "count",
    "bias", "bias_type", "activation", "gate", "ld_gate", "stride_gate", "aux", "ld_aux",
    "stride_aux", "scale_a", "scale_b", "gather", "scatter", "stride_bias", "stride_scale_a",
    "stride_scale_b", "group_sizes", "type_b", "packing", "trans",
];
/// Columns that are one letter from an unrelated name, such as `bits`, `date` or `scaleAB`.
const NEAR_OTHER_WORDS: [&str; 7] =
    ["bias", "gate", "scale_a", "scale_b", "group_sizes", "type_b", "packing"];
/// Other tools' names for columns. Ignoring one of them would change the problem unseen.
const SYNONYMS: [(&str, &[&str]); 15] = [
    (
        "type",
        &["dtype", "datatype", "precision", "atype", "typea", "indtype", "inputtype", "inputdtype"],
    ),
    ("type_b", &["btype"]),
    ("output", &["ctype", "outdtype", "outtype", "outputtype", "outputdtype"]),
    ("trans", &["transpose"]),
    ("trans_a", &["transposea", "opa"]),
    ("trans_b", &["transposeb", "opb"]),
    ("batch", &["batchcount", "batchsize", "batches"]),
    ("count", &["callcount", "calls"]),
    ("bias", &["biasaxis", "usebias", "hasbias"]),
    ("bias_type", &["biasdtype"]),
    ("activation", &["act", "activationtype", "activationfunction"]),
    ("gate", &["gating", "gated"]),
    ("aux", &["withaux"]),
    ("scale_a", &["scalinga"]),
    ("scale_b", &["scalingb"]),
];
/// What a spreadsheet saves for a formula that failed.
const SPREADSHEET_ERRORS: [&str; 8] =
    ["#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#SPILL!", "#VALUE!"];
/// How the header that `MACROTILE_TRACE` writes begins.
const TRACE_START: [&str; 9] =
    ["type", "output", "trans_a", "trans_b", "m", "n", "k", "batch", "batching"];

pub struct Header {
    /// The names as the file spells them.
    pub names: StringRecord,
    /// The places of each of [`COLUMNS`]. Where one has several, their cells must agree.
    pub places: HashMap<&'static str, Vec<usize>>,
    /// Columns up to the last one that has a name.
    pub width: usize,
}

impl Header {
    pub fn new(names: StringRecord) -> Result<Self, String> {
        let mut header = Self { names, places: HashMap::new(), width: 0 };
        for (place, name) in header.names.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            header.width = place + 1;
            if let Some(column) = column(name) {
                header.places.entry(column).or_default().push(place);
            }
        }
        if let Some(place) = header.place_of("b") {
            header.places.entry("batch").or_insert(vec![place]);
        }
        for name in header.ignored() {
            if let Some((1, meant)) = nearest(name, &COLUMNS)
                && meant.len() > 3
                && !NEAR_OTHER_WORDS.contains(&meant)
                && !header.has(meant)
            {
                return Err(format!("unknown column {}; did you mean {meant}?", quote(name)));
            }
        }
        Ok(header)
    }

    /// Whether one of [`COLUMNS`] is there, under any of its names.
    pub fn has(&self, column: &str) -> bool {
        self.places.contains_key(column)
    }

    /// Finds a column by its own name, without case or punctuation.
    pub fn place_of(&self, squeezed: &str) -> Option<usize> {
        self.names.iter().position(|name| squeeze(name) == squeezed)
    }

    /// Those of [`COLUMNS`] that are there, in the file's order.
    pub fn columns(&self) -> Vec<&'static str> {
        let mut columns: Vec<_> = self.places.keys().copied().collect();
        columns.sort_by_key(|column| self.places[column][0]);
        columns
    }

    /// The names that mean nothing here.
    pub fn ignored(&self) -> impl Iterator<Item = &str> {
        let is_known = |place| self.places.values().flatten().any(|&known| known == place);
        let unknown = move |&(place, name): &(usize, &str)| !name.is_empty() && !is_known(place);
        self.names.iter().enumerate().filter(unknown).map(|(_, name)| name)
    }

    /// Whether `MACROTILE_TRACE` wrote it.
    pub fn is_trace(&self) -> bool {
        self.has("count") && self.columns().starts_with(&TRACE_START)
    }

    /// A row that starts with `#` is a comment, unless it is whole and `#` begins its group's name.
    /// So is the fence around a list that was copied from Markdown.
    pub fn is_comment(&self, cells: &StringRecord) -> bool {
        let named = self.places.get("group").is_some_and(|places| places[0] == 0)
            && cells.len() >= self.width
            && cells.iter().skip(1).any(|cell| !cell.is_empty());
        let first = cells.get(0).unwrap_or_default();
        let is_remark = first.starts_with('#') && !named && !SPREADSHEET_ERRORS.contains(&first);
        is_remark || first.starts_with("```")
    }
}

fn column(name: &str) -> Option<&'static str> {
    // rocBLAS's d_type is D's, where PyTorch's dtype is the inputs'.
    if name.to_ascii_lowercase().replace([' ', '-'], "_") == "d_type" {
        return Some("output");
    }
    let name = squeeze(name);
    let own = COLUMNS.into_iter().find(|column| squeeze(column) == name);
    own.or_else(|| SYNONYMS.iter().find(|row| row.1.contains(&&*name)).map(|row| row.0))
}
