//! The comment at the top of a source: what the kernel computes, and what it requires.

use macrotile_runtime::{
    Activation, DType, Design, Gating, Grouping, Kernel, Quantisation, Solution, Standalone, Target,
};

/// The lines for a kernel's own source. They hold for every solution that shares the kernel.
pub(crate) fn kernel(kernel: &Kernel, target: Target) -> Vec<String> {
    let mut lines = vec![String::new()];
    if let Some(solution) = kernel.solution() {
        lines.extend(computes(kernel, solution, target));
        lines.push("Requires:".into());
        lines.extend(loop_requirements(solution));
    } else {
        lines.push(match kernel {
            Kernel::Reduce(it) => format!(
                "Adds the {} partial sums of a split k in order, and applies the epilogue to give D in {}.",
                it.sum, it.output
            ),
            _ => "Copies A and B into workspace, in the form that a main kernel reads.".into(),
        });
        lines.push("Requires:".into());
        lines.push("  - the workspace of that main kernel's launch, on the same stream".into());
    }
    let footprint = kernel.footprint();
    let memory = if target.arch.is_amd() { "static LDS" } else { "dynamic shared memory" };
    let clusters = match footprint.cluster_blocks {
        1 => String::new(),
        blocks => format!(", in clusters of {blocks}"),
    };
    lines.push(format!(
        "  - a 1-D grid of blocks of {} threads, with {} bytes of {memory}{clusters}",
        footprint.threads, footprint.lds_bytes
    ));
    lines.push("  - its argument struct, as Macrotile's runtime fills it in".into());
    if kernel.solution().is_some() {
        lines.push("`macrotile generate --launcher` writes a header that needs no runtime.".into());
    }
    lines
}

/// The lines for a launcher's header: the same product, and the calls that it takes.
pub(crate) fn launcher(kernel: &Kernel, numbers: &Standalone, target: Target) -> Vec<String> {
    let mut lines = vec![String::new()];
    lines.extend(kernel.solution().into_iter().flat_map(|it| computes(kernel, it, target)));
    lines.push("Requires, and refuses any other call:".into());
    for (name, size) in [("m", numbers.m), ("n", numbers.n), ("k", numbers.k)] {
        let multiple = match size.multiple {
            1 => String::new(),
            multiple => format!(", a multiple of {multiple}"),
        };
        lines.push(format!("  - {name} from {} to {}{multiple}", size.least, size.most));
    }
    for (name, ld, factor) in [("A", "lda", numbers.a), ("B", "ldb", numbers.b)] {
        let limit = match factor.most_ld {
            0 => String::new(),
            most => format!(", and {ld} at most {most}"),
        };
        let bytes = factor.alignment_bytes;
        lines.push(format!("  - every column of {name} aligned to {bytes} bytes{limit}"));
    }
    lines.push(
        "D must overlap no other operand, except that C may be D. That is not checked.".into(),
    );
    lines
}

fn computes(kernel: &Kernel, solution: &Solution, target: Target) -> Vec<String> {
    let (family, declared) = (solution.family, kernel.declarations(target));
    // A kernel may read copies, whose type and order are not those of the solution's family.
    let input = declared.types.iter().find(|(name, _)| *name == "Input");
    let input = input.map_or(family.input, |&(_, dtype)| dtype);
    let k_major = |name: &str| declared.constants[name]["k_major"] == true;
    let (a, a_shape) = if k_major("A") { ("A^T", "k x m") } else { ("A", "m x k") };
    let (b, b_shape) = if k_major("B") { ("B", "k x n") } else { ("B^T", "n x k") };
    let formula = match family.gating {
        Gating::None => format!("activation(alpha {a} {b} + beta C + bias)"),
        _ => {
            let gate = a.replace('A', "G");
            format!("activation(alpha {gate} {b} + gate_bias) * (alpha {a} {b} + bias)")
        }
    };
    let [m, n, k] = solution.tile;
    let mut lines = vec![
        match family.grouping.cut() {
            None => format!("Computes D = {formula}, for each entry of a batch."),
            Some(cut) => format!("Computes D = {formula}, for each group of {cut}."),
        },
        format!("Matrices are column-major. A is {a_shape} and B is {b_shape}, in {input}."),
        format!(
            "C and D are m x n, in {}. Sums are in {}, over tiles of {m} x {n} x {k}.",
            family.output,
            solution.sum()
        ),
    ];
    match family.gating {
        Gating::None => {}
        Gating::Separate => lines.push("The gate G is shaped as A.".into()),
        Gating::Interleaved => lines.push("The rows of the gate G alternate with A's.".into()),
    }
    if family.grouping == Grouping::Gathered {
        lines.push("B's columns are taken by index.".into());
    }
    if family.mixed {
        lines.push(format!("B alone is in {}.", family.input_b()));
    }
    match family.quantisation {
        Quantisation::None => {}
        Quantisation::Blocks => lines.push("A and B have a scale for each 128 of k.".into()),
        Quantisation::Packed(format) => lines.push(format!("A is decoded from lines of {format}.")),
    }
    if input != family.input {
        lines.push(format!("A and B are {input} slices of {} matrices.", family.input));
    }
    if input == DType::Tf32 {
        lines.push("tf32 is stored as f32, and multiplied with 10 bits of fraction.".into());
    }
    if let Kernel::Fused(_, fusion) = kernel {
        let parts = [
            (fusion.activation != Activation::None).then_some(fusion.activation.name()),
            fusion.vectors.then_some("a bias by columns or scale vectors"),
            fusion.aux.then_some("aux"),
        ];
        let parts = Vec::from_iter(parts.into_iter().flatten()).join(", and ");
        lines.push(format!("It takes any epilogue, and is fastest with {parts}."));
    }
    lines.push(String::new());
    lines
}

fn loop_requirements(solution: &Solution) -> Vec<String> {
    let mut lines = Vec::new();
    if !solution.is_guarded() {
        let [m, n, k] = solution.result_tile();
        lines.push(format!("  - m, n and k that are multiples of {m}, {n} and {k}"));
    }
    if let Design::Staged(staged) = &solution.design
        && !staged.wide_offsets
    {
        let [a, b] = staged.operands.each_ref().map(|operand| operand.vector);
        lines.push(format!("  - columns of whole, aligned vectors: {a} elements in A, {b} in B"));
        lines.push("  - leading dimensions at which a tile spans less than 1 GiB".into());
    }
    if let Design::Tma(_) = &solution.design {
        lines.push("  - tensor maps of A and B, whose columns are aligned to 16 bytes".into());
    }
    lines
}
