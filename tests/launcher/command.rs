//! What `generate --launcher` writes and refuses.

use std::{collections::BTreeSet, fs, process::Command};

use macrotile::{
    Arch, Family, Problem, Standalone, Target, builtin_catalog,
    generator::{Launcher, Library},
    route,
};

use crate::headers::{generate, succeed};

#[test]
fn solutions_that_need_the_runtime_are_refused_by_name() {
    for (solution, flags, words) in [
        ("trans: NN, split_k: 2", "--arch gfx942", "_split2: it splits k"),
        ("trans: NN, stream_k: true", "--arch gfx942", "_stream: it splits k"),
        ("trans: NT, main_loop: tma", "--arch sm_90", "the repack kernel makes"),
        ("trans: NN", "--arch gfx942 --gating separate", "takes no gate"),
        ("trans: NN", "--arch emulator:gfx942", "runs only inside Macrotile"),
    ] {
        let file = format!("solutions: [{{type: tf32, macro_tile: [64, 64, 32], {solution}}}]");
        let (directory, output) = generate(&file, flags);
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(2), "{message}");
        assert!(message.contains("_64x64x32_") && message.contains(words), "{message}");
        assert!(!directory.path().join("out").exists());
    }
    let some = "solutions: [{type: f32, trans: NN, macro_tile: [64, 64, 16], split_k: [1, 2]}]";
    let (_, output) = generate(some, "--arch gfx942");
    assert!(output.status.success());
    assert!(String::from_utf8(output.stderr).unwrap().contains("_split2: it splits k"));
}

#[test]
fn sources_say_what_they_compute_and_share_a_file() {
    let tiles =
        "solutions: [{type: [f16, f64], trans: TN, macro_tile: [32, 32, 32], guarded: false}]";
    let (directory, _) = generate(tiles, "--arch gfx942 --output f16,f64");
    let (mut all, mut exact) = (String::new(), 0);
    for entry in directory.path().join("out").read_dir().unwrap() {
        let path = entry.unwrap().path();
        let (name, text) = (path.to_str().unwrap(), fs::read_to_string(&path).unwrap());
        if name.ends_with(".hip") || name.ends_with(".h") {
            let comment = text.split("\n\n").next().unwrap();
            assert!(comment.contains("Requires"), "{name}");
            let is_main = name.contains("_TN_");
            assert_eq!(comment.contains("D = activation(alpha A^T B + beta C + bias)"), is_main);
            let words = ["multiples of 32, 32 and 32", "k from 0 to 2147483647, a multiple of 32"];
            exact += usize::from(words.iter().any(|words| comment.contains(words)));
        }
        if name.ends_with(".hip") {
            all += &text;
        }
    }
    assert_eq!(exact, 4);
    fs::write(directory.path().join("all.hip"), all).unwrap();
    let flags = "-std=c++17 --offload-arch=gfx942 --offload-device-only -nogpuinc -nogpulib \
                 -Werror -fsyntax-only all.hip";
    succeed(Command::new("clang-22").args(flags.split(' ')).current_dir(&directory));
}

/// The launchers of an architecture's whole library.
fn shipped(arch: Arch) -> (Target, Vec<Launcher>) {
    let (target, families) = (Target { arch, emulated: false }, Vec::from_iter(Family::all()));
    let library = Library::for_families(target, builtin_catalog(arch).unwrap(), &families);
    (target, Launcher::for_kernels(library.launchable(), target).0)
}

#[test]
fn the_runtime_too_would_launch_each_shipped_launchers_kernel_alone() {
    for (target, launchers) in [Arch::GFX942, Arch::SM_90].map(shipped) {
        for kernel in launchers.iter().map(Launcher::kernel) {
            let Standalone { m, n, k, .. } = Standalone::new(kernel, target).unwrap();
            let sizes = [m, n, k]
                .map(|it| it.least.max(1024).min(it.most).next_multiple_of(it.multiple).into());
            let solution = kernel.solution().unwrap();
            let problem = Problem::of_family(solution.family, sizes);
            let fit = solution.fit(&problem, &target.limits(), u64::MAX).expect(&solution.name);
            assert_eq!(route(solution, &problem, &fit), std::slice::from_ref(kernel));
        }
    }
}

/// Random calls cannot show that a new argument matters only in a case that they lack.
#[test]
fn every_argument_is_set_or_known_to_be_zero() {
    let zero = "zero unused padding partials verdict shared_tiles alpha_address beta_address \
                scale_a scale_b gate_bias gate_scale map_aux maps_gate ends counter groups gather \
                source_columns scatter columns bias_pitch scale_a_pitch scale_b_pitch \
                scale_d amax group_shift scales_a scales_b gate_scales line_stride block_stride";
    let (target, launchers) = shipped(Arch::SM_90);
    let mut seen = BTreeSet::new();
    for launcher in &launchers {
        let structs = launcher.kernel().declarations(target).structs;
        if seen.insert(structs.last().unwrap().name) {
            let header = launcher.render().unwrap();
            let (_, host) = header.split_once("namespace launcher {").unwrap();
            for field in structs.iter().flat_map(|it| it.fields).map(|field| field.name) {
                let uses = [" =", " |=", ",", ";"].map(|after| format!(".{field}{after}"));
                let is_set = uses.iter().any(|text| host.contains(text));
                let is_zero = zero.split(' ').any(|name| name == field);
                assert!(is_set || is_zero, "set {field} in kernels/launcher, or list it here");
            }
        }
    }
    assert_eq!(seen.len(), 2);
}
