//! `macrotile verify`.

use std::{collections::HashSet, fs, os::unix::fs::PermissionsExt, path::Path};

use macrotile::{Arch, Family, Problem, Selector, builtin_catalog};
use tempfile::TempDir;

use crate::{expect, macrotile};

/// A directory with a solutions file for one tile, and a list of two problems.
fn files() -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    let solutions = "type: f16\ntrans: NN\nsolutions:\n  - macro_tile: [64, 48, 32]\n";
    fs::write(directory.path().join("tile.yaml"), solutions).unwrap();
    fs::write(directory.path().join("list.csv"), "type,m,n,k,beta\nf16,64,48,32,0\nf16,5,3,9,2\n")
        .unwrap();
    directory
}

#[test]
fn every_kernel_that_accepts_a_problem_runs_and_is_counted() {
    let directory = files();
    let verify = |more: &str, words| {
        let mut command = macrotile(&format!("verify --solutions tile.yaml {more}"));
        expect(command.current_dir(&directory), 0, words).stdout
    };
    // Two problems with two kinds of data, on two edge kernels and the guarded twin; one is exact.
    verify("--problems list.csv", "14 checks of 4 kernels on 4 cases: 0 failed");
    verify("", "all 4 kernels, default output types only, and 8 of 8 with a gate, and ");
    verify("--grouping k,gathered --gating none", "all 6 kernels, default output types only\n");
    verify("--gating none --random 9", "all 4 kernels, default output types only\n");
    verify("--gating interleaved --random 50 --report report.txt", "50 cases: 0 failed");
    let report = fs::read_to_string(directory.path().join("report.txt")).unwrap();
    assert_eq!(report.matches("_gated_interleaved\n").count(), 4, "{report}");
    verify("--quick", ": 0 failed");
    let random = verify("--random 50 --seed 7", "on 50 cases: 0 failed");
    assert_eq!(random, verify("--random 50 --seed 7 -j 1", ""));
}

#[test]
fn failures_are_all_listed_and_reported() {
    let directory = files();
    // A compiler with a bug that shows in one kernel, and another that stops a second.
    let script = "#!/bin/sh
[ \"$1\" = --version ] && exec echo faulty c++
grep -q _exact kernel.hip && echo internal error >&2 && exit 1
grep -q _guarded kernel.hip && sed -i.old 's/args.alpha_re,/args.alpha_re + 1,/; s/& BARE/\\& 0/' kernel.hip
exec c++ \"$@\"
";
    let compiler = directory.path().join("c++");
    fs::write(&compiler, script).unwrap();
    fs::set_permissions(&compiler, fs::Permissions::from_mode(0o755)).unwrap();
    let mut command =
        macrotile("verify --solutions tile.yaml --problems list.csv --report report.txt");
    command.current_dir(&directory).env("MACROTILE_CXX", compiler).env("MACROTILE_CACHE", "cache");
    let stdout = expect(&mut command, 1, "verification failed").stdout;
    let report = fs::read_to_string(directory.path().join("report.txt")).unwrap();
    for text in [stdout, report] {
        for words in [
            "Compiler: faulty c++",
            "_exact did not compile: internal error",
            "_guarded on f16 NN 5x3x9 beta 2, small integers: ",
            "12 checks of 3 kernels on 4 cases: 4 failed, and 1 kernels did not compile",
        ] {
            assert!(text.contains(words), "{words:?} is not in {text}");
        }
    }
}

#[test]
fn each_amd_target_passes_on_the_emulator() {
    for arch in ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"] {
        let arguments =
            format!("verify --quick --type f16 --output f16 --trans NT --device emulator:{arch}");
        expect(&mut macrotile(&arguments), 0, ": 0 failed");
    }
}

/// A whole family is run, so that `verify` has kernels of batch-invariant mode to compare.
#[test]
fn a_whole_built_in_family_passes_on_mfma_wmma_and_fma() {
    use macrotile::DType::{Bf16, F16, F32};
    // An f32 result hides no difference by its rounding.
    for (arch, input, output) in [
        (Arch::GFX942, F32, F32),
        (Arch::GFX942, Bf16, F32),
        (Arch::GFX1100, F16, F16),
        (Arch::Gfx(0x1030), Bf16, Bf16),
    ] {
        let family = Family { output, ..Family::new(input, "TN".parse().unwrap()) };
        let selector = Selector::new(arch, arch.limits(), builtin_catalog(arch).unwrap());
        let problem = Problem::of_family(family, [48, 32, 592]);
        let solutions = selector.candidates(family).iter().map(|it| &it.solution);
        let compared = solutions.filter(|it| selector.is_invariant_choice(it, &problem));
        let kernels = HashSet::<_>::from_iter(compared.map(|it| &it.kernel_name));
        assert!(kernels.len() > 1, "{arch} has only one kernel for {problem}");

        let arguments = format!(
            "verify --type {input} --output {output} --trans TN --gating none --grouping none \
             --device emulator:{arch}"
        );
        expect(&mut macrotile(&arguments), 0, ": 0 failed");
    }
}

#[test]
#[ignore = "reads ../shared"]
fn the_shared_cases_that_other_libraries_got_wrong_pass() {
    let list = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/workloads/cases.csv");
    expect(macrotile("verify --type f32,f16,bf16 --problems").arg(list), 0, ": 0 failed");
}
