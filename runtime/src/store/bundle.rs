//! Bundles: kernels compiled ahead of time, with the tables that choose among them.

use std::{collections::HashSet, path::PathBuf, sync::OnceLock};

use crate::{
    arch::Target,
    error::{Error, Result},
    kernel::{
        entry::Kernel,
        source::{Code, KernelSource},
    },
    problem::family::Family,
    select::catalog::Catalog,
    store::{
        files::{Record, Store},
        manifest::{BundleTarget, Manifest},
    },
};

type Reader = Box<dyn Fn(&str) -> Result<Vec<u8>> + Send + Sync>;

/// The output of `macrotile generate`, opened for use.
pub struct Bundle {
    /// Its directory, for messages; none if it is embedded.
    directory: Option<PathBuf>,
    manifest: Manifest,
    read: Reader,
    /// The names that this release gives to the kernels of each target.
    current_names: OnceLock<HashSet<(Target, String)>>,
}

impl Bundle {
    /// Opens the bundle in a directory.
    pub fn open(directory: impl Into<PathBuf>) -> Result<Self> {
        let directory = directory.into();
        let store = Store::new(&directory);
        Self::with_reader(Some(directory), Box::new(move |file| store.read(file)))
    }

    /// Opens a bundle that is part of the program. `file` looks up a file by its name.
    pub fn embedded(
        file: impl Fn(&str) -> Option<&'static [u8]> + Send + Sync + 'static,
    ) -> Result<Self> {
        let read = move |name: &str| {
            file(name)
                .map(<[u8]>::to_vec)
                .ok_or_else(|| Error::io(name)(std::io::ErrorKind::NotFound.into()))
        };
        Self::with_reader(None, Box::new(read))
    }

    fn with_reader(directory: Option<PathBuf>, read: Reader) -> Result<Self> {
        let manifest = Manifest::parse(&read(Manifest::FILE)?)?;
        Ok(Self { directory, manifest, read, current_names: OnceLock::new() })
    }

    /// The name of a kernel's compiled code within a bundle.
    pub fn file_name(kernel: &Kernel, target: Target) -> String {
        format!("{}.{}.{}", kernel.name(), target.arch, target.extension())
    }

    /// What the bundle holds.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The candidates and tables for a target.
    pub fn catalog(&self, target: Target) -> Result<Catalog> {
        Ok(Catalog { recipes: Vec::new(), logic: vec![self.part(target)?.logic.clone()] })
    }

    /// What the bundle holds for a target.
    pub fn part(&self, target: Target) -> Result<&BundleTarget> {
        let part = self.manifest.targets.iter().find(|part| part.target == target);
        part.ok_or_else(|| Error::Missing {
            what: format!("the bundle has no kernels for {target}"),
            remedy: format!("make one with `macrotile generate --arch {target}`"),
        })
    }

    /// A kernel's code, or `None` if the bundle's is outdated: compiled for another contract, or
    /// under another name.
    pub fn current_code(&self, kernel: &Kernel, target: Target) -> Result<Option<Code>> {
        let (part, name) = (self.part(target)?, kernel.name());
        if part.kernels.contains(&name) {
            let file = Self::file_name(kernel, target);
            let record = Record::read(&file, &self.read)?;
            let is_current = record.has_contract(&kernel.contract(target));
            is_current.then(|| record.read_code(&file, &self.read)).transpose()
        } else if self.current_names().contains(&(target, name)) {
            Ok(None)
        } else {
            Err(Error::NoKernel(format!("the bundle has no {}", kernel.name())))
        }
    }

    /// Whether the code that a target's families share is outdated. This is a quick look: each
    /// other kernel is checked when it is loaded.
    pub fn is_outdated(&self, target: Target) -> bool {
        matches!(self.current_code(&Kernel::Repack, target), Ok(None))
    }

    /// The error for outdated code, which names the command that migrates it.
    pub fn outdated(&self) -> Error {
        let old = self.directory.as_ref().map_or("OLD".into(), |path| path.to_string_lossy());
        Error::Missing {
            what: "the bundle's code is for another release of Macrotile".into(),
            remedy: format!("migrate it with `macrotile generate {old} --out NEW`"),
        }
    }

    fn current_names(&self) -> &HashSet<(Target, String)> {
        self.current_names.get_or_init(|| {
            let compiled = self.manifest.targets.iter().filter(|part| !part.kernels.is_empty());
            let names = compiled.flat_map(|part| {
                part.launchable().into_iter().map(|kernel| (part.target, kernel.name()))
            });
            names.collect()
        })
    }
}

// SAFETY: code is checked against its checksum and its contract, and a bundle is trusted as the
// program is.
unsafe impl KernelSource for Bundle {
    fn code(&self, kernel: &Kernel, target: Target) -> Result<Code> {
        self.current_code(kernel, target)?.ok_or_else(|| self.outdated())
    }

    fn check_family(&self, family: Family, target: Target) -> Result<()> {
        let part = self.part(target)?;
        if part.families.contains(&family) && !part.kernels.is_empty() {
            return Ok(());
        }
        let Family { input, output, trans, gating, grouping, mixed, quantisation } = family;
        let mut flags = format!("--arch {target} --type {input} --output {output} --trans {trans}");
        if !gating.is_none() {
            flags += &format!(" --gating {gating}");
        }
        if !grouping.is_none() {
            flags += &format!(" --grouping {grouping}");
        }
        if mixed {
            flags += " --mixed";
        }
        if !quantisation.is_none() {
            flags += &format!(" --quantisation {quantisation}");
        }
        let out = self.directory.as_ref().map_or("BUNDLE".into(), |path| path.to_string_lossy());
        Err(Error::NoKernel(format!(
            "the bundle has no code for {family}; add it with `macrotile generate {flags} --out {out}`"
        )))
    }
}
