//! PyTorch's TunableOp lines, in lower case: `gemmtunableop_half_tn,tn_96_80_64_ld_64_64_96`.

use macrotile_runtime::{Axis, BiasVector, DType, Matrix, Problem, Scaling, Trans};

use crate::{
    gather::Gathered,
    source::{quote, rule_of},
    workload::{UNMIXED, Workload, usable_bias_type, with_layouts},
};

/// A name comes before any other that starts it.
const TYPES: [(&str, DType); 11] = [
    ("float8_e4m3fnuz", DType::F8E4M3Fnuz),
    ("float8_e5m2fnuz", DType::F8E5M2Fnuz),
    ("float8_e4m3fn", DType::F8E4M3),
    ("float8_e5m2", DType::F8E5M2),
    ("float", DType::F32),
    ("tf32", DType::Tf32),
    ("double", DType::F64),
    ("half", DType::F16),
    ("bfloat16", DType::Bf16),
    ("c10::complex<float>", DType::C32),
    ("c10::complex<double>", DType::C64),
];

pub fn workload(line: &str, found: &mut Gathered) -> Result<Workload, String> {
    let mut fields = line.split([',', ';', '\t', ' ', '"']).filter(|field| !field.is_empty());
    let (operation, signature) =
        (fields.next().unwrap_or_default(), fields.next().unwrap_or_default());
    let malformed = || format!("{} is not like tn_96_80_64_ld_64_64_96", quote(signature));
    let (kind, types) = operation
        .split_once("tunableop_")
        .filter(|(kind, _)| ["gemm", "gemmandbias", "gemmstridedbatched"].contains(kind))
        .ok_or_else(|| format!("{} names no operation like GemmTunableOp_Half_TN", quote(line)))?;
    let [input, input_b, output] = read_types(types)?;

    let mut words = signature.split('_').peekable();
    let trans: Trans = words.next().unwrap_or_default().parse().map_err(rule_of)?;
    // The numbers after `label`, if it comes next.
    let mut numbers = |label: &str, count: usize| -> Result<Vec<u64>, String> {
        let present = label.is_empty() || words.next_if_eq(&label).is_some();
        let number = |_| words.next().and_then(|word| word.parse().ok()).ok_or_else(malformed);
        (0..if present { count } else { 0 }).map(number).collect()
    };
    let (sizes, batch, lds) = (numbers("", 3)?, numbers("b", 1)?, numbers("ld", 3)?);
    let problem = Problem::new(input, trans, [sizes[0], sizes[1], sizes[2]]);
    let mut problem = Problem { output, ..problem.with_batch(batch.first().copied().unwrap_or(1)) };
    problem.b.dtype = input_b;
    // PyTorch multiplies fp8 only with scales.
    if input.is_fp8() {
        let scaling = if signature.contains("_rw_1") { Scaling::Vector } else { Scaling::Tensor };
        (problem.a.scaling, problem.b.scaling) = (scaling, scaling);
    }
    let bias_name = signature.split_once("_bias_").map(|(_, name)| name);
    if kind == "gemmandbias" || bias_name.is_some_and(|name| name != "none") {
        let named = bias_name.and_then(|name| name.parse().ok());
        let usable = named.and_then(|named| usable_bias_type(named, output));
        if named != usable {
            found.ignore("the bias's type");
        }
        problem.epilogue.bias =
            Some(BiasVector { axis: Axis::Row, dtype: usable.unwrap_or(output) });
    }
    // PyTorch logs any leading dimension for a matrix of one column, and makes it tight later.
    let lds = Matrix::ALL
        .map(|matrix| lds.get(matrix as usize).copied().filter(|_| problem.extent(matrix)[1] > 1));
    Ok(Workload::new(with_layouts(problem, &lds, &[])))
}

/// One type, or those of A, B and the result; then the transposes.
fn read_types(mut text: &str) -> Result<[DType; 3], String> {
    let mut types = Vec::new();
    while text.contains('_') && types.len() < 4 {
        let rest = |(name, dtype)| Some((text.strip_prefix(name)?.strip_prefix('_')?, dtype));
        let known = TYPES.into_iter().find_map(rest);
        let (rest, dtype) =
            known.ok_or_else(|| format!("the type in {} is refused", quote(text)))?;
        types.push(dtype);
        text = rest;
    }
    match types[..] {
        [input] => Ok([input, input, input.default_output()]),
        [a, b, output] if a.pairs_with(b) => Ok([a, b, output]),
        [a, b, _] => Err(format!("{a} times {b} is refused: {UNMIXED}")),
        _ => Err("the operation names neither one type nor three".into()),
    }
}
