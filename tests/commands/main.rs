//! The commands as a user's script sees them: output and exit status.

mod candidates;
mod files;
mod generate;
mod groups;
mod interruptions;
mod logic;
mod migration;
mod npy;
mod quantised;
mod resume;
mod support;
mod sweep;
mod verify;

use std::process::Command;

/// What a command did.
#[derive(Debug)]
struct Outcome {
    status: i32,
    stdout: String,
    stderr: String,
}

/// The command with arguments that are split at spaces, on the gfx942 emulator.
fn macrotile(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_macrotile"));
    command.args(arguments.split_whitespace()).env("MACROTILE_DEVICE", "emulator:gfx942");
    command.env_remove("MACROTILE_LOGIC");
    command
}

/// Runs a command, and requires its exit status and some words on stdout or, if it fails, stderr.
#[track_caller]
fn expect(command: &mut Command, status: i32, words: &str) -> Outcome {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    let outcome = Outcome { status: output.status.code().unwrap(), stdout, stderr };
    let text = if status == 0 { &outcome.stdout } else { &outcome.stderr };
    assert!(outcome.status == status && text.contains(words), "{command:?}: {outcome:#?}");
    outcome
}

#[test]
fn run_checks_a_ragged_problem() {
    let arguments =
        "run -m 70 -n 33 -k 45 --type f16 --trans TN --batch 2 --ldc 71 --alpha -2 --beta 0.5";
    let outcome = expect(&mut macrotile(arguments), 0, "passed; all 4620 elements");
    assert!(outcome.stdout.contains("Fit:      edge"), "{outcome:?}");
    expect(&mut macrotile("run -m 3 -n 2 -k 5 --type c32 --trans CN --alpha -1+2i"), 0, "passed");
    expect(&mut macrotile("run -m 0 -n 2 -k 5"), 0, "passed; all 0 elements");
}

#[test]
fn bad_input_exits_with_2_and_names_the_argument() {
    for (arguments, words) in [
        ("run -m 4 -n 4", "bad k"),
        ("run -m -4 -n 4 -k 4", "-4"),
        ("run -m 4 -n 4 -k 4 --lda 3", "bad lda: it is 3, and must be at least 4"),
        ("run -m 4 -n 4 -k 4 --type f17", "is not one of"),
        ("run -m 4 -n 4 -k 4 --trans NX", "bad trans"),
        ("run -m 4 -n 4 -k 4 --alpha 2i", "f32 takes real scalars"),
        ("run -m 4 -n 4 -k 4 --device tpu:0", "bad device"),
        ("run -m 4 -n 4 -k 4 --solutions absent.yaml", "absent.yaml"),
        ("run -m 1000000 -n 1000000 -k 1", "the limit is 16"),
        ("run --a a.npy --b b.npy", "--out"),
        ("run --a a.npy --b b.npy --out d.npy -m 4", "cannot be used with"),
        ("verify --problems absent.csv", "absent.csv"),
        ("verify --type f64 --output f16", "no kernel has these types"),
        ("verify --random 0", "--random"),
    ] {
        assert_eq!(expect(&mut macrotile(arguments), 2, words).stdout, "");
    }
    expect(macrotile("run -m 1 -n 1 -k 1").env("MACROTILE_DEVICE", "gpu"), 2, "bad device");
}

#[test]
fn a_missing_device_or_compiler_exits_with_1_and_is_named() {
    expect(&mut macrotile("run -m 1 -n 1 -k 1 --device cuda:99"), 1, "error");
    for arguments in ["run -m 1 -n 1 -k 1", "verify"] {
        expect(
            macrotile(arguments).env("MACROTILE_CXX", "absent-compiler"),
            1,
            "needs a C++ compiler",
        );
    }
    expect(macrotile("devices").env("MACROTILE_CXX", "absent-compiler"), 0, "needs a C++ compiler");
}

#[test]
fn auto_without_a_gpu_takes_the_emulator_and_says_so() {
    let mut command = macrotile("run -m 5 -n 4 -k 3 --device auto");
    command.env("CUDA_VISIBLE_DEVICES", "-1").env("HIP_VISIBLE_DEVICES", "-1");
    let outcome = expect(&mut command, 0, "emulator:gfx942");
    assert!(outcome.stderr.contains("No GPU was found"), "{outcome:?}");
}
