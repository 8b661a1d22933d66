//! Makes a bundle in a build script, for a program that carries its kernels.
//!
//! In `build.rs`, with `macrotile` and its `jit` feature among the `[build-dependencies]`:
//!
//! ```no_run
//! macrotile::build::BundleBuilder::new(["gfx942", "sm_90"]).problems("calls.csv").compile()?;
//! # Ok::<(), macrotile::Error>(())
//! ```
//!
//! The program needs no `jit`, and gets the bundle from [`include_bundle!`](crate::include_bundle).

use std::{
    env, fs,
    io::{self, Write},
    path::PathBuf,
};

use macrotile_formats::Source;
use macrotile_generator::{BundleWriter, Jit, Library};
use macrotile_runtime::{
    Bundle, Catalog, Error, Family, Manifest, Result, Store, Target, write_atomically,
};

use crate::builtin::{builtin_catalog, logic_at};

/// What `macrotile generate --no-source` does, for `build.rs`. Paths are relative to the package.
/// `MACROTILE_LOGIC` is not read, so that a build depends only on the files named here.
#[derive(Clone, Debug)]
#[must_use]
pub struct BundleBuilder {
    targets: Vec<String>,
    solutions: Vec<PathBuf>,
    problems: Vec<PathBuf>,
    logic: Vec<PathBuf>,
}

impl BundleBuilder {
    /// A bundle for targets such as `gfx942`, `sm_90` or `emulator:gfx942`.
    pub fn new(targets: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let targets = targets.into_iter().map(Into::into).collect();
        Self { targets, solutions: Vec::new(), problems: Vec::new(), logic: Vec::new() }
    }

    /// Takes the candidates from a solutions file, in place of the built-in ones unless it extends them.
    pub fn solutions(mut self, file: impl Into<PathBuf>) -> Self {
        self.solutions.push(file.into());
        self
    }

    /// Keeps only the kernels that a trace or a problem list picks, and their edge kernels.
    pub fn problems(mut self, file: impl Into<PathBuf>) -> Self {
        self.problems.push(file.into());
        self
    }

    /// Puts a tuned table, or a directory of them, over the others.
    pub fn logic(mut self, path: impl Into<PathBuf>) -> Self {
        self.logic.push(path.into());
        self
    }

    /// Compiles the package's one bundle into `OUT_DIR`, and tells Cargo to do so again when one of
    /// the files changes. Returns the bundle's directory.
    pub fn compile(self) -> Result<PathBuf> {
        if self.targets.is_empty() {
            return Err(Error::argument("targets", "name at least one, such as gfx942 or sm_90"));
        }
        if self.solutions.is_empty() && self.problems.is_empty() {
            let rule =
                "call `solutions` or `problems`, since a whole library has hundreds of kernels";
            return Err(Error::argument("bundle", rule));
        }
        let out = PathBuf::from(env::var_os("OUT_DIR").ok_or(Error::Missing {
            what: "OUT_DIR is not set".into(),
            remedy: "call this from build.rs, or use `macrotile generate`".into(),
        })?);
        let libraries = self.targets.iter().map(|target| self.library(target.parse()?));
        let libraries = libraries.collect::<Result<Vec<_>>>()?;

        // A bundle keeps what it had, and an earlier build's choices must not reach this one.
        let directory = out.join("macrotile-bundle");
        if directory.exists() {
            fs::remove_dir_all(&directory).map_err(Error::io(&directory))?;
        }
        let (writer, jit) = (BundleWriter::open(&directory)?, Jit::new(Store::cache()));
        let mut files = vec![Manifest::FILE.to_owned()];
        for library in &libraries {
            writer.write_code(library, &jit, &|| ())?;
            for kernel in library.kernels() {
                let code = Bundle::file_name(kernel, library.target());
                files.extend([format!("{code}.json"), code]);
            }
        }
        write_atomically(&out.join("macrotile-bundle.rs"), embedding(&files).as_bytes())?;
        self.tell_cargo().map_err(Error::io("stdout"))?;
        Ok(directory)
    }

    fn library(&self, target: Target) -> Result<Library> {
        let arch = target.arch;
        let named = self.solutions.iter().map(|file| Source::read(file)?.solutions(arch));
        let named = named.collect::<Result<Vec<_>>>()?;
        let has_builtin = named.is_empty() || named.iter().any(|file| file.extends_builtin);
        let mut catalog = if has_builtin { builtin_catalog(arch)? } else { Catalog::default() };
        catalog.recipes.extend(named.into_iter().flat_map(|file| file.recipes));
        for path in &self.logic {
            catalog.logic.extend(logic_at(path, arch)?);
        }
        let mut problems = Vec::new();
        for file in &self.problems {
            let workloads = Source::read(file)?.problems_for(arch)?;
            problems.extend(workloads.iter().map(|workload| workload.problem));
        }
        if !problems.is_empty() {
            return Library::for_problems(target, catalog, &problems);
        }
        if !self.problems.is_empty() {
            return Err(Error::argument("problems", "the files list none"));
        }
        let mut families = Vec::from_iter(Family::all());
        families.retain(|&family| Library::has_candidates(&catalog, family));
        families.extend(catalog.own_quantised_families());
        if families.is_empty() {
            return Err(Error::argument("solutions", format!("the files have none for {target}")));
        }
        Ok(Library::for_families(target, catalog, &families))
    }

    fn tell_cargo(&self) -> io::Result<()> {
        for path in [&self.solutions, &self.problems, &self.logic].into_iter().flatten() {
            writeln!(io::stdout(), "cargo::rerun-if-changed={}", path.display())?;
        }
        Ok(())
    }
}

/// An array of each file's name and bytes, as Rust that lies beside the bundle's directory.
fn embedding(files: &[String]) -> String {
    let row = |file| format!("({file:?}, include_bytes!(\"macrotile-bundle/{file}\")),\n");
    format!("&[\n{}]\n", String::from_iter(files.iter().map(row)))
}
