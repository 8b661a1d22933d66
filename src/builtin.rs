//! The solutions and logic that ship inside the library, and the user's logic on top.

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
};

use include_dir::{Dir, File, include_dir};
use macrotile_formats::{Source, read_logic};
use macrotile_generator::Jit;
use macrotile_runtime::{
    Arch, Catalog, Context, Device, DeviceId, Error, Logic, Result, Store, environment,
};

static SOLUTIONS: Dir = include_dir!("$CARGO_MANIFEST_DIR/solutions");
static LOGIC: Dir = include_dir!("$CARGO_MANIFEST_DIR/logic");
/// The solutions files that every architecture has beside its own, and what each holds.
const SHARED: [(&str, &str); 2] = [
    ("thin.yaml", "Thin kernels, whose tile is one thread's."),
    ("quantised.yaml", "Packed weights and block scales."),
];

/// Opens a device with the built-in catalog and [`user_logic`]. Kernels compile on first use, with
/// their likely neighbours in the background, and stay in the disk cache.
pub fn open(id: DeviceId) -> Result<Context> {
    let device = Device::open(id)?;
    let arch = device.info().target.arch;
    let mut catalog = builtin_catalog(arch)?;
    catalog.logic.extend(user_logic(arch)?);
    let threads = environment::background_threads()?.unwrap_or_else(|| spare_cores(&device));
    let cache = Store::cache();
    let jit = Jit::new(cache.clone()).with_background_threads(threads);
    let context = Context::new(device, catalog, Arc::new(jit), cache);
    context.set_batch_invariant(environment::batch_invariant()?);
    Ok(context)
}

/// The cores that may compile kernels which nobody has asked for yet. A small machine has none to
/// spare, and the emulator needs them all. A part of NVRTC runs one compile at a time, so with more
/// threads the likeliest kernels would wait for unlikely ones.
fn spare_cores(device: &Device) -> usize {
    match thread::available_parallelism().map_or(1, usize::from) {
        cores @ 5.. if !device.info().target.emulated => (cores - 2).min(5),
        _ => 0,
    }
}

/// The shipped solutions for an architecture, as the text of one file.
pub fn builtin_solutions(arch: Arch) -> String {
    let text = |file: Option<&'static File>| file.and_then(File::contents_utf8).unwrap_or_default();
    SHARED.into_iter().fold(text(solutions_file(arch)).into(), |all, (file, title)| {
        let items = text(SOLUTIONS.get_file(file)).split_once("solutions:\n").unwrap_or_default().1;
        format!("{all}\n  # {title}\n{items}")
    })
}

/// An architecture without solutions of its own gets its nearest sibling's, or else the generic ones.
fn solutions_file(arch: Arch) -> Option<&'static File<'static>> {
    let siblings = SOLUTIONS.get_file(format!("{}.yaml", arch.sibling()));
    siblings.or_else(|| SOLUTIONS.get_file("generic.yaml"))
}

/// The shipped solutions and logic for an architecture, with the solutions that all have.
pub fn builtin_catalog(arch: Arch) -> Result<Catalog> {
    let own = format!("{arch}.yaml");
    let mut recipes = Vec::new();
    let shared = SHARED.into_iter().filter_map(|(file, _)| SOLUTIONS.get_file(file));
    for file in solutions_file(arch).into_iter().chain(shared) {
        recipes.extend(source("solutions", file).unchecked_recipes()?);
    }
    let parts = LOGIC.get_dir(arch.to_string()).into_iter().flat_map(Dir::files);
    let tables = LOGIC.get_file(&own).into_iter().chain(parts).filter(|file| is_yaml(file.path()));
    let tables = tables.map(|file| source("logic", file).logic(arch));
    let fitted = LOGIC.get_file(format!("{arch}.json")).map(json_logic);
    Ok(Catalog { recipes, logic: fitted.into_iter().chain(tables).collect::<Result<_>>()? })
}

/// A table with every kernel's costs is kept as JSON. As YAML it would double a program's start-up.
fn json_logic(file: &File) -> Result<Logic> {
    serde_json::from_slice(file.contents()).map_err(|error| Error::Format {
        file: file.path().display().to_string(),
        line: None,
        rule: error.to_string(),
    })
}

/// The tables that `MACROTILE_LOGIC` names, a list like `PATH` of what [`logic_at`] takes.
/// Later ones override earlier ones.
pub fn user_logic(arch: Arch) -> Result<Vec<Logic>> {
    user_logic_files()?.iter().map(|file| read_logic(file, arch)).collect()
}

/// The files that [`user_logic`] reads.
pub fn user_logic_files() -> Result<Vec<PathBuf>> {
    let list = env::var_os("MACROTILE_LOGIC").unwrap_or_default();
    let mut files = Vec::new();
    for path in env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()) {
        files.extend(logic_files(&path)?);
    }
    Ok(files)
}

/// The table in a file, or those in a directory's `.yaml` files, in order of name.
pub fn logic_at(path: &Path, arch: Arch) -> Result<Vec<Logic>> {
    logic_files(path)?.iter().map(|file| read_logic(file, arch)).collect()
}

/// The files that [`logic_at`] reads.
pub fn logic_files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let listing = path.read_dir().and_then(|entries| {
        entries.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()
    });
    let mut files = listing.map_err(Error::io(path))?;
    files.retain(|file| is_yaml(file));
    files.sort();
    if files.is_empty() {
        let (file, rule) = (path.display().to_string(), "it holds no .yaml file".into());
        return Err(Error::Format { file, line: None, rule });
    }
    Ok(files)
}

fn source<'a>(directory: &str, file: &'a File) -> Source<'a> {
    Source::new(format!("{directory}/{}", file.path().display()), file.contents())
}

/// Hidden files are left out, since editors and macOS put theirs beside the real ones.
fn is_yaml(path: &Path) -> bool {
    let hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    matches!(path.extension().and_then(OsStr::to_str), Some("yaml" | "yml")) && !hidden
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DType, Family, Op, Selector, Solution, Trans};

    #[test]
    fn the_json_table_is_what_the_checking_reader_makes_of_it() {
        let file = LOGIC.get_file("sm_90.json").unwrap();
        assert_eq!(json_logic(file).unwrap(), source("logic", file).logic(Arch::SM_90).unwrap());
    }

    #[test]
    fn every_quantised_family_has_tiles_on_every_architecture() {
        for arch in Arch::SHIPPED.into_iter().chain(Arch::OTHER_AMD) {
            let selector = Selector::new(arch, arch.limits(), builtin_catalog(arch).unwrap());
            let inputs = [DType::F16, DType::F8E4M3Fnuz];
            let plain = inputs.map(|input| Family::new(input, Trans(Op::T, Op::N)));
            for family in
                plain.into_iter().flat_map(Family::variants).filter(|it| it.is_quantised())
            {
                let tiles =
                    selector.candidates(family).iter().filter(|it| !it.solution.is_edge_kernel());
                assert!(tiles.count() > 0, "{family} on {arch}");
            }
        }
    }

    /// Start-up skips these checks, so that it pays only for the families in use.
    #[test]
    fn every_shipped_solution_makes_a_kernel() {
        for file in SOLUTIONS.files().filter(|file| !file.path().ends_with("quantised.yaml")) {
            let own = file.path().file_stem().and_then(|stem| stem.to_str()?.parse().ok());
            let strangers = [Arch::Gfx(0x700), Arch::Gfx(0x1300), Arch::Sm(75), Arch::Sm(86)];
            for arch in own.map_or(strangers.to_vec(), |arch| vec![arch]) {
                let read = source("solutions", file).solutions(arch).unwrap();
                assert!(read.rejected.is_empty(), "{arch}: {:?}", read.rejected);
                for family in Family::all().filter(|_| own.is_none()) {
                    assert!(read.recipes.iter().any(|recipe| recipe.families.contains(&family)));
                }
            }
        }
        for arch in Arch::OTHER_AMD {
            let file = SOLUTIONS.get_file(format!("{}.yaml", arch.sibling())).unwrap();
            let rejected = source("solutions", file).solutions(arch).unwrap().rejected;
            assert!(rejected.is_empty(), "{arch}: {rejected:?}");
        }
        for arch in Arch::SHIPPED {
            for logic in builtin_catalog(arch).unwrap().logic {
                assert_eq!(logic.arch, arch);
                for stored in logic.solutions {
                    Solution::new(arch, stored.family, &stored.parameters).expect(&stored.name);
                }
            }
        }
    }
}
