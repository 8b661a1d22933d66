//! What `--help` says after the flags: examples, the layout and the types.

use clap::Command;
use macrotile::DType;

/// Each starts with its command's name.
const EXAMPLES: &[&str] = &[
    "run -m 130 -n 70 -k 45 --type f16",
    "run --a A.npy --b B.npy --out D.npy",
    "verify --type bf16 --trans TN",
    "verify --solutions tiles.yaml --random 1000",
    "select -m 4096 -n 80 -k 4096 --type bf16 --trans TN --arch gfx942 --explain",
    "select --problems calls.csv --arch sm_90 --logic tuned/logic.yaml",
    "generate --arch gfx942,sm_90 --type bf16 --out bundle",
    "generate --arch gfx942 --problems calls.csv --logic tuned/logic.yaml --out bundle",
    "sweep --problems calls.csv --out tuned",
    "sweep tiles.yaml --problems calls.csv --out tuned --shard 3/16",
    "sweep --out tuned --merge",
    "bench --problems calls.csv --csv times.csv",
    "inspect tiles.yaml --arch gfx942 --resources",
    "inspect rocblas.log --json",
    "solutions --arch gfx942",
    "explain bf16_bf16_TN_256x128x64_tma_w1x8_c1x2_s4_o1_stream",
    "devices",
];

const LAYOUT: &str = "\
D = activation(alpha op(A) op(B) + beta C + bias). Matrices are column-major, as in BLAS:
D has m rows and n columns. A row-major x @ w.T is TN, with m = w's rows and n = x's rows.";

const EXIT_STATUS: &str = "\
Exit status: 0 success; 1 a check or the device failed, or a sweep is unfinished; 2 bad input.";

/// Adds the text to the program and to each of its commands. The program shows each one's first example.
pub fn with_examples(program: Command) -> Command {
    let first_of = |command: &Command| examples(command.get_name()).next();
    let text = closing_text(program.get_subcommands().filter_map(first_of));
    program.after_help(format!("{text}\n\n{EXIT_STATUS}")).mut_subcommands(|command| {
        let text = closing_text(examples(command.get_name()));
        command.after_help(text)
    })
}

fn examples(command: &str) -> impl Iterator<Item = &'static str> {
    EXAMPLES.iter().copied().filter(move |example| example.split(' ').next() == Some(command))
}

fn closing_text(examples: impl Iterator<Item = &'static str>) -> String {
    let examples: String = examples.map(|example| format!("\n  macrotile {example}")).collect();
    format!(
        "Examples:{examples}\n\n{LAYOUT}\n\nTypes of A and B, and of C and D (default first):{}",
        types()
    )
}

/// A line for each run of input types that have the same outputs.
fn types() -> String {
    let outputs = |input: &DType| {
        let mut outputs = input.outputs().to_vec();
        outputs.sort_by_key(|&output| output != input.default_output());
        let name = |output: &DType| if output == input { "the same" } else { output.name() };
        let fp8 = input.is_fp8().then_some("either fp8 of its dialect");
        Vec::from_iter(outputs.iter().map(name).chain(fp8)).join(", ")
    };
    let line = |inputs: &[DType]| {
        let names = Vec::from_iter(inputs.iter().map(|input| input.name())).join(", ");
        format!("\n  {names:40}{}", outputs(&inputs[0]))
    };
    DType::INPUTS.chunk_by(|x, y| outputs(x) == outputs(y)).map(line).collect()
}
