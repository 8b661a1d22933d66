//! Puts a kernel's source together: its `Config`, its argument structs, and the files in `kernels/`.

use std::sync::LazyLock;

use macrotile_runtime::{
    Activation, DType, Design, Error, Footprint, Isa, Kernel, Result, Solution, Target,
    args::{Field, Fields, GemmArgs, Reciprocals, RepackArgs, RepackJob, TmaArgs, flag},
};
use serde::Serialize;
use serde_json::{Value, json};
use tera::Tera;

use crate::instruction;

macro_rules! kernel_file {
    ($name:literal) => {
        include_str!(concat!("../kernels/", $name))
    };
}

static TEMPLATES: LazyLock<Result<Tera, String>> = LazyLock::new(|| {
    let templates = [
        ("kernel", kernel_file!("kernel.tera")),
        ("instruction", kernel_file!("instruction.tera")),
        ("wgmma", kernel_file!("wgmma.tera")),
    ];
    let mut tera = Tera::new();
    tera.add_raw_templates(templates).map(|()| tera).map_err(|error| error.to_string())
});

/// What differs from one kind of kernel to the next.
#[derive(Default)]
struct Parts {
    /// Objects whose fields become the constants of `Config`.
    constants: Vec<Value>,
    /// The same for `Config::A` and `Config::B`.
    sides: Vec<Value>,
    types: Vec<(&'static str, DType)>,
    /// The argument structs; the entry point takes the last.
    structs: Vec<Struct>,
    /// A template's name and its values.
    instruction: Option<(&'static str, Value)>,
    files: Vec<&'static str>,
}

#[derive(Serialize)]
struct Struct {
    name: &'static str,
    size: usize,
    /// Tensor maps must lie on 64 bytes.
    aligned: bool,
    fields: &'static [Field],
}

impl Struct {
    fn of<T: Fields>() -> Self {
        let aligned = T::FIELDS.iter().any(|field| field.kind == "TensorMap");
        Self { name: T::NAME, size: size_of::<T>(), aligned, fields: T::FIELDS }
    }
}

/// A kernel's whole source, which needs no header and no macro from the command line.
pub fn render(kernel: &Kernel, target: Target) -> Result<String> {
    let parts = match kernel {
        Kernel::Gemm(solution) => gemm_parts(solution, target)?,
        Kernel::Repack => Parts {
            constants: vec![
                json!({"chunks": Kernel::REPACK_CHUNKS, "transpose_side": Kernel::TRANSPOSE_SIDE}),
                // Only TMA needs transposes, and on AMD their code would take every register.
                json!({"transposes": target.arch.limits().tma}),
            ],
            structs: vec![Struct::of::<RepackJob>(), Struct::of::<RepackArgs>()],
            files: vec![kernel_file!("repack.hip")],
            ..Parts::default()
        },
        &Kernel::Reduce { sum, output } => Parts {
            constants: vec![
                json!({"scaled": matches!(sum, DType::F32 | DType::I32), "takes_pairs": kernel.takes_pairs()}),
            ],
            types: vec![("Sum", sum), ("Output", output)],
            structs: vec![Struct::of::<Reciprocals>(), Struct::of::<GemmArgs>()],
            files: vec![
                kernel_file!("scheduler.h"),
                kernel_file!("epilogue.h"),
                kernel_file!("reduce.hip"),
            ],
            ..Parts::default()
        },
    };
    let occupancy = match kernel {
        Kernel::Gemm(solution) => solution.parameters.occupancy.unwrap_or(1),
        // A wave of blocks then holds all the partial sums of a full device.
        _ if kernel.takes_pairs() => 4,
        _ => 1,
    };
    assemble(&kernel.name(), launch_constants(kernel.footprint(), occupancy, target), parts, target)
}

/// The source of a tool's own kernel, which may use the intrinsics and number types. `body`
/// defines `run(const Args&, u8* lds)`, and knows `element` as `Element`.
pub fn render_tool<Args: Fields>(
    name: &str,
    footprint: Footprint,
    element: DType,
    body: &'static str,
    target: Target,
) -> Result<String> {
    let parts = Parts {
        types: vec![("Element", element)],
        structs: vec![Struct::of::<Args>()],
        files: vec![body],
        ..Parts::default()
    };
    assemble(name, launch_constants(footprint, 1, target), parts, target)
}

fn assemble(name: &str, launch: Value, parts: Parts, target: Target) -> Result<String> {
    let failed = |log: String| Error::Compile { kernel: name.into(), log };
    let fill = |template: &str, values: &Value| {
        let tera = TEMPLATES.as_ref().map_err(|error| failed(error.clone()))?;
        let text =
            tera::Context::from_serialize(values).and_then(|values| tera.render(template, &values));
        text.map_err(|error| failed(error.to_string()))
    };
    let activations =
        [("RELU", Activation::Relu), ("GELU", Activation::Gelu), ("SILU", Activation::Silu)];
    let flags =
        flag::ALL.iter().copied().chain(activations.map(|(name, value)| (name, value as u32)));
    let all_constants = [&[launch], &parts.constants[..]].concat();
    let sides = ["A", "B"].into_iter().zip(&parts.sides);
    let values = json!({
        "name": name,
        "target": target,
        "prelude": kernel_file!("prelude.h"),
        "constants": all_constants.iter().flat_map(constants).collect::<Vec<_>>(),
        "sides": sides.map(|(name, side)| json!({"name": name, "constants": constants(side)})).collect::<Vec<_>>(),
        "intrinsics": match (target.emulated, target.arch.is_amd()) {
            (true, _) => kernel_file!("target/emulator.h"),
            (false, true) => kernel_file!("target/amd.h"),
            (false, false) => kernel_file!("target/nvidia.h"),
        },
        "numbers": kernel_file!("numbers.h"),
        "aliases": parts.types.iter().map(|(name, value)| json!({"name": name, "value": value})).collect::<Vec<_>>(),
        "flags": flags.map(|(name, value)| json!({"name": name, "value": value})).collect::<Vec<_>>(),
        "structs": parts.structs,
        "arguments": parts.structs.last().map(|last| last.name),
        "instruction": parts.instruction.map(|(template, values)| fill(template, &values)).transpose()?.unwrap_or_default(),
        "files": parts.files,
    });
    fill("kernel", &values)
}

fn constants(object: &Value) -> Vec<Value> {
    let declare = |(name, value): (&String, &Value)| json!({"kind": if value.is_boolean() { "bool" } else { "u32" }, "name": name, "value": value.to_string()});
    object.as_object().into_iter().flatten().map(declare).collect()
}

/// What the intrinsics header needs to know.
fn launch_constants(footprint: Footprint, occupancy: u32, target: Target) -> Value {
    let arch = target.arch;
    json!({
        "threads": footprint.threads,
        "lds_bytes": footprint.lds_bytes,
        "wave_size": arch.wave_size(),
        "occupancy": occupancy,
        "waves_per_simd": (occupancy * footprint.threads / arch.wave_size()).div_ceil(4).min(8),
        "chiplets": if matches!(arch.isa(), Isa::Cdna3 | Isa::Cdna4) { 8 } else { 1 },
        // The last word of a buffer descriptor; 0 where we do not know it.
        "buffer_flags": match arch.isa() {
            Isa::Cdna2 | Isa::Cdna3 | Isa::Cdna4 => 0x0002_0000,
            Isa::Rdna3 | Isa::Rdna4 => 0x3100_4000,
            _ => 0,
        },
    })
}

fn gemm_parts(solution: &Solution, target: Target) -> Result<Parts> {
    let input = solution.family.input;
    if solution.arch != target.arch {
        return Err(Error::NoKernel(format!(
            "{} is for {}, not {target}",
            solution.name, solution.arch
        )));
    }
    let mut parts = Parts {
        constants: vec![json!({"depth": solution.tile[2], "scaled": input.bytes() == 1})],
        types: vec![("Input", input), ("Sum", input.compute()), ("Output", solution.family.output)],
        structs: vec![Struct::of::<Reciprocals>(), Struct::of::<GemmArgs>()],
        files: vec![kernel_file!("scheduler.h"), kernel_file!("epilogue.h")],
        ..Parts::default()
    };
    match &solution.design {
        Design::Staged(staged) => {
            let (atom, [m, n, k]) = (staged.instruction, staged.instruction.shape);
            let sums = m * n / target.arch.wave_size();
            parts.constants.push(json!({"atom_m": m, "atom_n": n, "atom_k": k, "atom_sums": sums, "k_groups": atom.k_groups()}));
            parts.constants.push(json!(staged));
            parts.sides.extend(staged.operands.iter().map(|operand| json!(operand)));
            parts.types.push(("Operand", atom.operand));
            parts.instruction = Some(("instruction", instruction::staged(staged, target)));
            parts.files.extend([
                kernel_file!("loader.h"),
                kernel_file!("atom.h"),
                kernel_file!("staged.hip"),
            ]);
        }
        Design::Tma(_) if target.emulated => {
            return Err(Error::NoKernel("the emulator has no TMA or wgmma".into()));
        }
        Design::Tma(tma) => {
            parts.constants.push(json!(tma));
            parts.sides.extend(tma.operands.iter().map(|operand| json!(operand)));
            parts.structs.push(Struct::of::<TmaArgs>());
            let double = input.real() == DType::F64;
            parts.instruction = (!double).then(|| ("wgmma", instruction::wgmma(tma, input)));
            let wgmma = kernel_file!("tma_wgmma.h");
            parts.files.extend([kernel_file!("target/hopper.h"), kernel_file!("tma_output.h")]);
            parts.files.extend(match (double, tma.register_transpose) {
                (true, _) => vec![kernel_file!("tma_f64.h")],
                (_, true) => vec![wgmma, kernel_file!("tma_wgmma_registers.h")],
                _ => vec![wgmma, kernel_file!("tma_wgmma_direct.h")],
            });
            parts.files.push(kernel_file!("tma.hip"));
        }
    }
    Ok(parts)
}
