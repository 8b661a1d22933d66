//! Bundles of other releases: their code never runs, and all that their makers chose is kept.

use std::{fs, sync::Arc};

use macrotile::{
    Arch, Bundle, Context, DType, Device, DeviceId, Family, Reason, Result, Trans, digest,
    open_bundle,
};
use macrotile_sweep::check::{Allocation, Case, Rig};
use serde_json::json;
use tempfile::{TempDir, tempdir};

use crate::{
    expect, macrotile,
    support::{read, write},
};

const EMULATOR: DeviceId = DeviceId::Emulator(Arch::GFX942);
const TILE: [u32; 3] = [32, 32, 16];

/// Writes `old` as 0.1.0 did, for two emulators, with code that cannot be loaded. Its f32 has one
/// tile, and its f64 has only an edge kernel.
fn with_format_3() -> TempDir {
    let directory = tempdir().unwrap();
    let tile = "f32_f32_NN_32x32x16_i16x16x4_w2x2_v2x4_s2_o1_guarded";
    let kernels = [
        "repack",
        tile,
        "f32_f32_NN_64x64x16_i16x16x4_w2x2_v1x1_s2_o1_any",
        "f64_f64_NN_64x64x16_i16x16x4_w2x2_v1x1_s2_o1_any",
        "reduce_f32_f32",
    ];
    let kernels = kernels.map(|name| format!("macrotile_{name}"));
    let parts = ["gfx90a", "gfx942"].map(|arch| {
        let record = json!({"checksum": digest(b"old code"), "compiler": "c++", "format": 3});
        for name in &kernels {
            write(&directory, &format!("old/{name}.{arch}.so"), "old code");
            write(&directory, &format!("old/{name}.{arch}.so.json"), &record.to_string());
        }
        let solution = json!({
            "name": tile, "family": {"type": "f32", "output": "f32", "trans": "NN"},
            "parameters": {
                "macro_tile": TILE, "main_loop": "staged", "instruction": "16x16x4", "waves": [2, 2],
                "vector_width": [2, 4], "stages": 2, "swizzle": true, "guarded": true, "occupancy": 1,
            },
        });
        let logic = json!({
            "format": 2, "arch": arch, "device": "", "compiler": "", "solutions": [solution],
            "entries": [{"size": [64, 32, 32, 1], "solution": tile, "us": 405.52}],
        });
        json!({"target": format!("emulator:{arch}"), "kernels": kernels, "logic": logic})
    });
    write(&directory, "old/manifest.json", &json!({"format": 3, "targets": parts}).to_string());
    directory
}

fn bundle(directory: &TempDir, name: &str) -> Bundle {
    Bundle::open(directory.path().join(name)).unwrap()
}

/// A context that has only the bundle's own code, as in a build without `jit`.
fn without_jit(bundle: Bundle) -> Context {
    let device = Device::open(EMULATOR).unwrap();
    let catalog = bundle.catalog(device.info().target).unwrap();
    Context::new(device, catalog, Arc::new(bundle), None)
}

/// Runs and checks a product, and returns the tile that ran and why.
fn run(context: &Context, input: DType) -> Result<([u32; 3], Reason)> {
    let case = Case::tight(Family::new(input, Trans::default()), [64, 32, 32]);
    let plan = context.plan(&case.problem, 0)?;
    let mut rig = Rig::new(context.device(), Allocation::usual(context.device()))?;
    // SAFETY: the rig made the operands for this problem.
    let checked = rig.load(&case)?.check(0, |operands, workspace, stream| unsafe {
        plan.launch(operands, workspace, stream.raw())
    });
    checked.unwrap();
    Ok((plan.solution().tile, context.selector().select(&case.problem, 0)?.1))
}

#[track_caller]
fn assert_whole(context: &Context) {
    assert_eq!(run(context, DType::F32).unwrap(), (TILE, Reason::Entry));
    assert_eq!(run(context, DType::F64).unwrap().1, Reason::Fallback);
}

#[track_caller]
fn assert_refused(bundle: Bundle) {
    let refusal = run(&without_jit(bundle), DType::F32).unwrap_err().to_string();
    assert!(refusal.contains("macrotile generate") && refusal.contains("--out NEW"), "{refusal}");
}

fn generate(directory: &TempDir, arguments: &str, status: i32, words: &str) -> String {
    expect(macrotile(&format!("generate {arguments}")).current_dir(directory), status, words).stderr
}

#[test]
fn format_3_is_compiled_again_with_jit_and_refused_without() {
    let directory = with_format_3();
    assert_whole(&open_bundle(EMULATOR, bundle(&directory, "old")).unwrap());
    assert_refused(bundle(&directory, "old"));

    let old = directory.path().join("old");
    let embedded = Bundle::embedded(move |name| Some(&*fs::read(old.join(name)).ok()?.leak()));
    assert_whole(&open_bundle(EMULATOR, embedded.unwrap()).unwrap());
}

#[test]
fn generate_migrates_elsewhere_and_in_place() {
    let directory = with_format_3();
    let before = read(&directory, "old/manifest.json");
    generate(&directory, "old --arch sm_90 --out new", 2, "nothing for sm_90");
    generate(&directory, "old other.yaml --out new", 2, "takes no other FILE");
    generate(&directory, "old --out new", 0, "emulator:gfx90a: 8 kernels");
    assert_whole(&without_jit(bundle(&directory, "new")));
    assert_eq!(read(&directory, "old/manifest.json"), before);

    generate(&directory, "old --out old", 0, "emulator:gfx942: 8 kernels");
    assert_whole(&without_jit(bundle(&directory, "old")));
    assert_eq!(read(&directory, "old/manifest.json"), read(&directory, "new/manifest.json"));
}

#[test]
fn adding_to_an_old_bundle_loses_nothing() {
    let directory = with_format_3();
    write(&directory, "more.csv", "type,trans,m,n,k\nf32,TN,8,8,8\n");
    let add = "--problems more.csv --arch emulator:gfx942 --out old";
    let notes = generate(&directory, add, 0, "kernels in old");
    assert!(notes.contains("emulator:gfx90a: kept, but"), "{notes}");
    assert_whole(&without_jit(bundle(&directory, "old")));
    let other = open_bundle(DeviceId::Emulator(Arch::GFX90A), bundle(&directory, "old"));
    assert_whole(&other.unwrap());
}

#[test]
fn code_for_another_geometry_is_refused_whatever_its_name() {
    let directory = tempdir().unwrap();
    let tile = "{macro_tile: [32, 32, 16], waves: [2, 1], vector_width: [2, 4], guarded: true}";
    write(&directory, "tile.yaml", &format!("{{type: f32, trans: NN, solutions: [{tile}]}}"));
    generate(&directory, "tile.yaml --arch emulator:gfx942 --out old", 0, "5 kernels");
    let assert_only_compiled_again = || {
        assert_refused(bundle(&directory, "old"));
        let context = open_bundle(EMULATOR, bundle(&directory, "old")).unwrap();
        assert_eq!(run(&context, DType::F32).unwrap().0, TILE);
    };

    // The solution now has twice the threads, so its kernel has another name.
    let manifest = read(&directory, "old/manifest.json").replace("[2,1]", "[2,2]");
    write(&directory, "old/manifest.json", &manifest);
    assert_only_compiled_again();

    // The old code and its record now have that name.
    write(&directory, "old/manifest.json", &manifest.replace("_w2x1_", "_w2x2_"));
    for entry in Vec::from_iter(directory.path().join("old").read_dir().unwrap()) {
        let path = entry.unwrap().path();
        fs::rename(&path, path.to_str().unwrap().replace("_w2x1_", "_w2x2_")).unwrap();
    }
    assert_only_compiled_again();

    generate(&directory, "old --out old", 0, "5 kernels");
    assert_eq!(run(&without_jit(bundle(&directory, "old")), DType::F32).unwrap().0, TILE);
}

#[test]
fn formats_before_3_and_after_this_one_are_refused() {
    let directory = tempdir().unwrap();
    for format in [2, 99] {
        let manifest = json!({"format": format, "targets": []}).to_string();
        write(&directory, "old/manifest.json", &manifest);
        generate(&directory, "old --out new", 2, &format!("it has format {format}"));
    }
}

#[test]
fn an_entry_without_its_solution_is_skipped_with_a_warning() {
    let directory = with_format_3();
    let manifest = read(&directory, "old/manifest.json");
    write(&directory, "old/manifest.json", &manifest.replace("\"name\":\"", "\"name\":\"x"));
    let (_, warnings) = macrotile::warnings::collect(|| bundle(&directory, "old"));
    assert!(warnings.concat().contains("no solution has that name"), "{warnings:?}");
}
