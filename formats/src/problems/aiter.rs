//! The shape lists of ROCm/aiter. A row is `x @ w.T` in row-major order, with x of M by K and w of
//! N by K, which in column-major order is a TN product of N by M by K.
//!
//! Many of them have only the columns M, N and K, and say the rest in the file's name.

use std::path::{self, Path};

use macrotile_runtime::{DType, Op, Problem, Trans};

use super::{header::Header, row::Row};
use crate::{
    source::{Fault, Parsed, quote, rule_of},
    table::{squeeze, unquoted},
    workload::Workload,
};

/// Any one of these columns makes a list aiter's.
const MARKS: [&str; 7] =
    ["qdtypew", "scaleab", "bpreshuffle", "cunum", "solidx", "libtype", "bintype"];
/// So does any one of these pairs.
const PAIRED_MARKS: [[&str; 2]; 2] = [["kernelid", "splitk"], ["outdtype", "splitk"]];
/// The columns of Macrotile's own that aiter's lists have too.
const SHARED_COLUMNS: [&str; 7] = ["m", "n", "k", "batch", "type", "output", "bias"];

/// Words in the names of files and kernels, and what they ask for that is not read.
const LACKING: [(&[&str], &str); 3] = [
    (&["blockscale", "mxscale", "mxfp", "per1x"], "block scales"),
    (&["a4w", "a6w", "a8w4", "a8w6", "a16w4", "a16w8", "fp4"], "4-bit, 6-bit or mixed types"),
    (&["grouped", "fmoe"], "aiter's own kinds of groups"),
];

pub struct List {
    /// The type that the file's name gives.
    named_type: Option<DType>,
    /// The places of `q_dtype_w`, `b_intype` and `kernelName`.
    weight_type: Option<usize>,
    weight_format: Option<usize>,
    kernel: Option<usize>,
}

/// Whether a column that is not one of Macrotile's own shapes the problem.
pub fn reads(column: &str) -> bool {
    squeeze(column) == "qdtypew"
}

impl List {
    /// Tells whether the file `name` with this header is aiter's, and refuses one that cannot run.
    pub fn recognise(header: &Header, name: &str) -> Parsed<Option<Self>> {
        let has = |column: &&str| header.place_of(column).is_some();
        let title = title(name);
        let marked = MARKS.iter().any(has) || PAIRED_MARKS.iter().any(|pair| pair.iter().all(has));
        let only_shared = header.columns().iter().all(|column| SHARED_COLUMNS.contains(column));
        if !only_shared || !(marked || is_aiters_name(name) && !has(&"type")) {
            return Ok(None);
        }
        if let Some(lacking) = lacking(&title) {
            return Err(Fault::whole(format!("it is aiter's list for {lacking}")));
        }
        Ok(Some(Self {
            named_type: type_in(&title),
            weight_type: header.place_of("qdtypew"),
            weight_format: header.place_of("bintype"),
            kernel: header.place_of("kernelname"),
        }))
    }

    /// The problem of a row with this M, N, K and batch, or why it cannot run.
    pub fn workload(&self, row: &Row, [m, n, k, batch]: [u64; 4]) -> Result<Workload, String> {
        let cell = |place: Option<usize>| {
            row.cells.get(place?).map(unquoted).filter(|cell| !cell.is_empty())
        };
        let kernel = cell(self.kernel).unwrap_or_default().to_ascii_lowercase();
        let format = cell(self.weight_format).unwrap_or_default().to_ascii_lowercase();
        if let Some(lacking) = lacking(&kernel).or_else(|| lacking(&format)) {
            return Err(format!("it is aiter's row for {lacking}"));
        }
        // Beside the weights' own type, `dtype` is that of the model, and so of the result.
        let (input, output) = match cell(self.weight_type) {
            Some(name) => {
                let input = name.parse().map_err(|error| format!("q_dtype_w: {}", rule_of(error)));
                (Some(input?), row.word("output")?.or(row.word("type")?))
            }
            None => (row.word("type")?, row.word("output")?),
        };
        let input = input.or(self.named_type).or_else(|| type_in(&kernel)).ok_or(
            "it is a row of aiter's, and neither it nor the file's name gives a type; add a \
             column dtype",
        )?;
        let problem = Problem::new(input, Trans(Op::T, Op::N), [n, m, k]).with_batch(batch);
        let problem = Problem { output: output.unwrap_or(problem.output), ..problem };
        row.with_epilogue(problem).map(Workload::new)
    }
}

/// Names a table of aiter's that has no M, N and K.
pub fn refuse_other_operation(text: &str, name: &str) -> Option<Fault> {
    let first_line = text.lines().find(|line| !line.trim().is_empty())?;
    let columns: Vec<_> = first_line.split([',', ';', '\t']).take(1000).map(squeeze).collect();
    let has = |column: &str| columns.iter().any(|name| name == column);
    let operation = if has("interdim") && has("topk") {
        "fused mixtures of experts, which need groups".into()
    } else if has("kh") && has("kw") {
        "convolutions".into()
    } else if has("cunum") || is_aiters_name(name) && columns.len() > 3 {
        format!("another operation than GEMM, with the columns {}", quote(first_line))
    } else {
        return None;
    };
    Some(Fault::whole(format!("it is aiter's list for {operation}; Macrotile cannot run those")))
}

/// The file's name in lower case, after its directory's where a model's lists are named so.
fn title(name: &str) -> String {
    let path = path::absolute(name).unwrap_or_default();
    let last = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let directory = path.parent().map(last).filter(|name| name.ends_with("_gemm_model_config"));
    format!("{}_{}", directory.unwrap_or_default(), last(&path))
}

/// Whether a file lies in `aiter/configs`, or is named as those are: `a8w8_untuned_gemm.csv`.
fn is_aiters_name(name: &str) -> bool {
    let title = title(name);
    let has_word = |wanted: &[&str]| title.split(['_', '.']).any(|word| wanted.contains(&word));
    let names_bits = |word: &str| {
        let bits = word.strip_prefix('a').and_then(|rest| rest.split_once('w'));
        bits.is_some_and(|(x, w)| x.parse::<u8>().is_ok() && w.parse::<u8>().is_ok())
    };
    let in_configs = |path: &Path| path.ancestors().any(|above| above.ends_with("aiter/configs"));
    let is_quantised = title.split(['_', '.']).any(names_bits);
    let is_tuning = has_word(&["tuned", "untuned"]);
    let is_gemm = has_word(&["gemm", "bmm"]);
    is_quantised && (is_tuning || is_gemm)
        || has_word(&["bf16"]) && is_tuning && is_gemm
        || path::absolute(name).is_ok_and(|path| in_configs(&path))
}

/// The input type in the name of a file or a kernel. aiter's preshuffled a8w8 lists are for fp8 as
/// well as for i8.
fn type_in(name: &str) -> Option<DType> {
    if name.contains("a8w8") {
        return (!name.contains("preshuffle")).then_some(DType::I8);
    }
    // In the name of an 8-bit kernel, bf16 is the result's type.
    let is_bf16 = name.split(['_', '.']).any(|word| word == "bf16") && !name.contains("8gemm");
    is_bf16.then_some(DType::Bf16)
}

fn lacking(name: &str) -> Option<String> {
    LACKING.iter().find_map(|(words, feature)| {
        let word = words.iter().find(|word| name.contains(*word))?;
        Some(format!("{feature} ({word}), which Macrotile cannot run"))
    })
}
