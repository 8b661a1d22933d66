//! How each matrix instruction is spelled for its compiler.

use std::ops::Range;

use macrotile_runtime::{DType, Family, Instruction, Isa, LaneMap, Staged, Target, Tma};
use serde_json::{Value, json};

/// The values for `instruction.tera`.
pub(crate) fn staged(staged: &Staged, target: Target) -> Value {
    let instruction = staged.instruction;
    let (operand, [m, n, k]) = (instruction.operand, instruction.shape);
    let per_lane = staged.cell_rows * instruction.k_per_lane();
    let words_b = per_lane * operand.bytes() as u32 / 4;
    let words_a = if instruction.lanes == LaneMap::MmaSync { 2 * words_b } else { words_b };
    let sums = m * n / target.arch.wave_size();
    let mut values = match instruction.lanes {
        LaneMap::Fma => json!({"form": "none"}),
        _ if target.emulated => {
            let operand = DType::INPUTS.iter().position(|&input| input == operand);
            json!({"form": "emulated", "identity": [operand, u32::from(instruction.mixed), m, n, k]})
        }
        LaneMap::MmaSync => mma_sync(instruction, sums, [words_a, words_b]),
        _ => amd_builtin(instruction, target.arch.isa(), words_b),
    };
    values["lanes"] = json!(format!("{:?}", instruction.lanes));
    values["sum"] = json!(operand.compute());
    values["sums"] = json!(sums);
    values["words_a"] = json!(words_a);
    values["words_b"] = json!(words_b);
    values
}

fn amd_builtin(instruction: Instruction, isa: Isa, words: u32) -> Value {
    use DType::*;
    let (operand, [m, n, k]) = (instruction.operand, instruction.shape);
    let (sum, wmma) = (operand.compute(), matches!(isa, Isa::Rdna3 | Isa::Rdna4));
    let doubled = isa == Isa::Cdna4 && words == 4;
    let raw = match (operand, words) {
        (F32 | F64, _) => operand.to_string(),
        (Tf32, _) => "Vector<f32, 2>".into(),
        (F16, _) => format!("Vector<_Float16, {}>", 2 * words),
        (Bf16, _) => format!("Vector<{}, {}>", if doubled { "__bf16" } else { "short" }, 2 * words),
        (_, 1) => "int".into(),
        (_, 2) if !wmma => "long".into(),
        _ => format!("Vector<int, {words}>"),
    };
    let name = |dtype| match dtype {
        Tf32 => "xf32",
        F8E4M3 | F8E4M3Fnuz => "fp8",
        F8E5M2 | F8E5M2Fnuz => "bf8",
        I8 if wmma => "iu8",
        other => other.name(),
    };
    let dtype = match operand.is_fp8() {
        true => format!("{}_{}", name(operand), name(instruction.operand_b())),
        false => name(operand).into(),
    };
    let [a, b] = ["bit_cast<Raw>(a)", "bit_cast<Raw>(b)"];
    let (opcode, arguments) = if wmma {
        let family = if isa == Isa::Rdna4 { "_gfx12" } else { "" };
        // The integer form takes each operand's signedness, and whether to clamp.
        let arguments = if operand == I8 {
            format!("true, {a}, true, {b}, d, false")
        } else {
            format!("{a}, {b}, d")
        };
        (format!("wmma_{sum}_{m}x{n}x{k}_{dtype}_w32{family}"), arguments)
    } else {
        // The instructions that gfx90a already had keep an older spelling.
        let older = !doubled && (matches!(operand, F16 | Bf16 | F32 | F64) || words == 1);
        let joint = if older { "" } else { "_" };
        // This tells gfx90a's bf16 from gfx908's, which is half as deep.
        let suffix = if operand == Bf16 && words == 2 { "_1k" } else { "" };
        (format!("mfma_{sum}_{m}x{n}x{k}{joint}{dtype}{suffix}"), format!("{a}, {b}, d, 0, 0, 0"))
    };
    json!({"form": "builtin", "opcode": opcode, "operand": raw, "arguments": arguments})
}

fn ptx_type(dtype: DType) -> &'static str {
    match dtype {
        DType::I8 => "s8",
        DType::I32 => "s32",
        DType::F8E4M3 => "e4m3",
        DType::F8E5M2 => "e5m2",
        other => other.name(),
    }
}

/// The inline-assembly constraint for a register that holds this type.
fn constraint(dtype: DType) -> &'static str {
    match dtype {
        DType::F32 => "f",
        DType::F64 => "d",
        _ => "r",
    }
}

fn register_list(operands: Range<u32>) -> String {
    format!("{{{}}}", operands.map(|index| format!("%{index}")).collect::<Vec<_>>().join(", "))
}

fn indices(count: u32) -> Vec<u32> {
    (0..count).collect()
}

fn mma_sync(instruction: Instruction, sums: u32, words: [u32; 2]) -> Value {
    let (operand, [m, n, k]) = (instruction.operand, instruction.shape);
    let (sum, input, double) =
        (ptx_type(operand.compute()), ptx_type(operand), operand == DType::F64);
    let [a, b] = words.map(|words| if double { words / 2 } else { words });
    let lists = [0..sums, sums..sums + a, sums + a..sums + a + b, 0..sums].map(register_list);
    json!({
        "form": "ptx",
        "opcode": format!("mma.sync.aligned.m{m}n{n}k{k}.row.col.{sum}.{input}.{input}.{sum}"),
        "placeholders": lists.join(", "),
        "operand": if double { "f64" } else { "u32" },
        "constraint": constraint(operand),
        "sum_constraint": constraint(operand.compute()),
        "d": indices(sums),
        "a": indices(a),
        "b": indices(b),
    })
}

/// The values for `wgmma.tera`.
pub(crate) fn wgmma(tma: &Tma, family: Family) -> Value {
    let input = family.input;
    let depth = 32 / input.bytes();
    let [a, b] = tma.operands.each_ref().map(|operand| u32::from(!operand.k_major));
    let (tall, wide) = if tma.tiling.swapped { (a, b) } else { (b, a) };
    let (sum, [of_a, of_b]) = (ptx_type(input.compute()), [input, family.input_b()].map(ptx_type));
    // The instruction's first operand is the tall one.
    let operands =
        if tma.tiling.swapped { format!("{of_a}.{of_b}") } else { format!("{of_b}.{of_a}") };
    let from_registers = tma.tiling.register_transpose || family.quantisation.format().is_some();
    // An operand in registers cannot be transposed.
    let transposes = if from_registers { format!("{wide}") } else { format!("{tall}, {wide}") };
    let shape = |width: u32| {
        let sums = width / 2;
        let (tall_list, wide_index) = match from_registers {
            true => (register_list(sums..sums + 4), sums + 4),
            false => (format!("%{sums}"), sums + 1),
        };
        json!({
            "width": width,
            "opcode": format!("wgmma.mma_async.sync.aligned.m64n{width}k{depth}.{sum}.{operands}"),
            "placeholders": format!("{}, {tall_list}, %{wide_index}", register_list(0..sums)),
            "keep": wide_index + 1,
            // Floats take each operand's sign, and 16-bit ones whether each is transposed.
            "modifiers": match input {
                DType::I8 => String::new(),
                DType::F16 | DType::Bf16 => format!(", %{}, 1, {transposes}", wide_index + 2),
                _ => ", 1, 1".into(),
            },
            "d": indices(sums),
        })
    };
    let step = tma.tiling.narrowing_step.unwrap_or(tma.tiling.width);
    json!({
        "width": tma.tiling.width,
        "shapes": Vec::from_iter((1..=tma.tiling.width / step).map(|steps| shape(steps * step))),
        "sum": input.compute(),
        "from_registers": from_registers,
        "constraint": constraint(input.compute()),
    })
}
