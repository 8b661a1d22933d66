//! `ProblemType`: what Tensile's kernels compute. Each key is honoured or refused by name.

use macrotile_runtime::{DType, Family, Grouping, Op, Trans};

use super::{
    epilogue::{Epilogue, PROBLEM_TYPE},
    is_among, is_off,
    types::Dialect,
};
use crate::{
    gather::Gathered,
    source::{Fault, Parsed, quote, rule_of},
    workload::UNMIXED,
    yaml::Node,
};

/// Keys that this file and `epilogue.rs` read.
const HONOURED: &str = "OperationType DataType DataTypeA DataTypeB MacDataTypeA MacDataTypeB
    DestDataType ComputeDataType HighPrecisionAccumulate F32XdlMathOp TransposeA TransposeB
    ComplexConjugateA ComplexConjugateB Batched StridedBatched UseBeta SetConstStrideA
    SetConstStrideB UseBias BiasDataTypeList Activation ActivationType UseScaleAB UseScaleAlphaVec
    UseE GroupedGemm";
/// Every kernel with such an output takes D's scale and `amax`. C's scale goes into beta.
const WITH_FP8_OUTPUT: &str = "UseScaleCD OutputAmaxD";

/// Keys that follow from the others, or that matter only with a feature that is refused.
const NO_EFFECT: &str = "AssignedDerivedParameters TLUA TLUB Tensor0 Tensor1 TileA TileB
    TotalIndices TileAwareSelection SilentHighPrecisionAccumulate AllowNoFreeDims SupportUserArgs
    BiasSrc BetaOnlyUseBias SetConstStrideBias DataTypeE DataTypeAmaxD DataTypeMetadata
    DataTypeMXSA DataTypeMXSB ActivationComputeDataType ActivationNoGuard ActivationHPA
    Fp32toFp8SWClip Fp8NoPackUpConversion UseInitialStrides UseInitialStridesAB UseInitialStridesCD";
const NO_EFFECT_STARTS: [&str; 3] = ["Index", "Indices", "NumIndices"];

/// Features that change what A and B mean, so that nothing under them is a plain GEMM.
const OTHER_INPUTS: &str = "Sparse SparseA MirrorDimsA MirrorDimsB ZeroPadA ZeroPadB
    SwizzleTensorA SwizzleTensorB MXBlockA MXBlockB";

#[derive(Clone, Copy)]
pub struct ProblemType {
    pub family: Family,
    /// With conjugation, which `family` leaves out.
    pub trans: Trans,
    /// Whether sizes have a batch before K.
    pub batched: bool,
    pub pointer_arrays: bool,
    pub reads_c: bool,
    pub epilogue: Epilogue,
    /// Fixed strides of A and of B, fastest index first.
    pub strides: [[Option<u64>; 3]; 2],
}

/// Why none of a problem type's solutions or sizes can be used.
pub struct Unusable {
    pub fault: Fault,
    pub is_gemm: bool,
}

impl Unusable {
    pub fn reject(&self, found: &mut Gathered) {
        found.reject(PROBLEM_TYPE, self.fault.line.unwrap_or(1), &self.fault.rule);
    }
}

impl ProblemType {
    /// A feature that Macrotile lacks is added to the rejections. The tiles still serve calls
    /// without that feature, unless it changes what the inputs are.
    pub fn read(
        node: &Node,
        mut dialect: Dialect,
        found: &mut Gathered,
    ) -> Parsed<Result<Self, Unusable>> {
        if !node.is_map() {
            return Err(node.expected("a ProblemType mapping"));
        }
        let operation = node.optional::<String>("OperationType")?;
        if let Some(other) = operation.filter(|name| !name.eq_ignore_ascii_case("GEMM")) {
            let fault = node.require("OperationType")?.fault(format!(
                "OperationType {} is refused: Macrotile makes GEMMs, and no general tensor \
                 contraction or convolution",
                quote(&other)
            ));
            return Ok(Err(Unusable { fault, is_gemm: false }));
        }
        dialect.lite |= node.get("DataTypeA").is_some();
        let (input, mixed) = match input_type(node, dialect, found)? {
            Ok(input) => input,
            Err(fault) => return Ok(Err(Unusable { fault, is_gemm: true })),
        };
        let output = output_type(node, input, dialect, found)?;
        refuse_features(node, output, found);
        let epilogue = Epilogue::read(node, output, dialect, found)?;

        let flag = |key, default| Ok::<_, Fault>(node.optional(key)?.unwrap_or(default));
        let mut ops = [Op::N; 2];
        let sides = [("TransposeA", "ComplexConjugateA"), ("TransposeB", "ComplexConjugateB")];
        for (side, (transpose, conjugate)) in sides.into_iter().enumerate() {
            let conjugated = flag(conjugate, false)? && input.is_complex();
            ops[side] = match (flag(transpose, side == 1)?, conjugated) {
                (false, false) => Op::N,
                (true, false) => Op::T,
                (true, true) => Op::C,
                (false, true) => {
                    let rule = format!("{conjugate} without {transpose} is refused, as in BLAS");
                    return Ok(Err(Unusable { fault: node.fault(rule), is_gemm: true }));
                }
            };
        }
        let (trans, batched) = (Trans(ops[0], ops[1]), flag("Batched", false)?);
        // Each of Tensile's groups is a GEMM of its own. Those of a model's experts differ in N.
        let grouping = if flag("GroupedGemm", false)? { Grouping::N } else { Grouping::None };
        let family = Family { output, grouping, mixed, ..Family::new(input, trans) };
        if let Err(error) = family.validate() {
            let fault = node.fault(format!("GroupedGemm is refused: {}", rule_of(error)));
            return Ok(Err(Unusable { fault, is_gemm: true }));
        }
        Ok(Ok(Self {
            family,
            trans,
            batched,
            pointer_arrays: batched && grouping.is_none() && !flag("StridedBatched", true)?,
            reads_c: flag("UseBeta", true)?,
            epilogue,
            strides: constant_strides(node, trans, batched)?,
        }))
    }
}

/// A's type, and whether B's is the other 8-bit float.
fn input_type(
    node: &Node,
    dialect: Dialect,
    found: &mut Gathered,
) -> Parsed<Result<(DType, bool), Fault>> {
    let given = node.require("DataType")?;
    let input = dialect.read(given)?;
    let Some(mut dtype) = input.dtype.filter(|dtype| !dtype.outputs().is_empty()) else {
        let rule = "the type of A and B is S, D, C, Z, H, B, I8, F8, B8, F8B8 or B8F8";
        let rule = format!("DataType {} is refused: {rule}", quote(&input.letter));
        return Ok(Err(given.fault(rule)));
    };
    for key in ["DataTypeA", "DataTypeB", "MacDataTypeA", "MacDataTypeB"] {
        let Some(value) = node.get(key) else { continue };
        let other = dialect.read(value)?;
        let side = usize::from(key.ends_with('B'));
        if other.of_side(side) != input.of_side(side) {
            let (other, own) = (quote(&other.letter), input.letter);
            let rule = format!("{key} {other} with DataType {own} is refused: {UNMIXED}");
            return Ok(Err(value.fault(rule)));
        }
    }
    for key in OTHER_INPUTS.split_ascii_whitespace() {
        if let Some(value) = node.get(key).filter(|value| !is_off(value)) {
            return Ok(Err(value.fault(format!("{key} is refused: A and B are plain matrices"))));
        }
    }
    if input.letter == "4XI8" {
        let rule = "DataType 4xi8's packing is refused; its tiles and sizes are taken as plain I8";
        found.reject(PROBLEM_TYPE, given.line, rule);
    }
    if let Some(math) = node.get("F32XdlMathOp").filter(|_| dtype == DType::F32) {
        dtype = dialect.read(math)?.dtype.filter(|&math| math == DType::Tf32).unwrap_or(dtype);
    }
    Ok(Ok((dtype, input.mixed)))
}

fn output_type(node: &Node, input: DType, dialect: Dialect, found: &mut Gathered) -> Parsed<DType> {
    let given = node.get("DestDataType").map_or_else(|| node.require("DataType"), Ok)?;
    let output = dialect.read(given)?;
    let stored = output.dtype.map(|dtype| if dtype == DType::Tf32 { DType::F32 } else { dtype });
    Ok(stored.filter(|&output| input.can_give(output)).unwrap_or_else(|| {
        let (letter, instead) = (quote(&output.letter), input.default_output());
        let rule = format!(
            "DestDataType {letter} is refused for {input} inputs; the tiles and sizes are taken \
             with {instead} output"
        );
        found.reject(PROBLEM_TYPE, given.line, rule);
        instead
    }))
}

/// An unknown key that is switched on may change the result, so it is refused too.
fn refuse_features(node: &Node, output: DType, found: &mut Gathered) {
    let is_honoured =
        |key: &str| is_among(key, HONOURED) || (output.is_fp8() && is_among(key, WITH_FP8_OUTPUT));
    for (key, value) in node.entries().filter(|(key, _)| !is_honoured(key)) {
        let derived = NO_EFFECT_STARTS.iter().any(|start| key.starts_with(start));
        if derived || is_among(key, NO_EFFECT) || is_off(value) {
            found.ignore(key);
        } else {
            let rule = format!("{} is refused; the tiles serve calls without it", quote(key));
            found.reject(PROBLEM_TYPE, value.line, rule);
        }
    }
}

/// `SetConstStrideA` and `B` pair an index (0 for M, 1 for N, then the batch, then K) with a stride.
fn constant_strides(node: &Node, trans: Trans, batched: bool) -> Parsed<[[Option<u64>; 3]; 2]> {
    let mut strides = [[None; 3]; 2];
    for (side, key) in ["SetConstStrideA", "SetConstStrideB"].into_iter().enumerate() {
        let (free, k) = (side as u32, 2 + u32::from(batched));
        let order = if trans.k_major()[side] { [k, free, 2] } else { [free, k, 2] };
        for pair in node.items(key)? {
            let [index, stride] = pair.read::<[u32; 2]>().map_err(|fault| fault.of(key))?;
            let place = order.iter().position(|&own| own == index);
            let place =
                place.ok_or_else(|| pair.fault(format!("{key}: there is no index {index}")))?;
            strides[side][place] = Some(stride.into());
        }
    }
    Ok(strides)
}
