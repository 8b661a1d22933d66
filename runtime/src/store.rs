//! Compiled kernels on disk. The cache and bundles share this format: each code file has a
//! `.json` record beside it with its checksum.

use std::{
    env, fs,
    io::Write,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{Code, Error, Result};

/// The version of records and manifests, and of the kernels' argument layout. Earlier kernels
/// read a part of today's arguments, so every earlier version runs.
pub(crate) const FORMAT: u32 = 3;

#[derive(Serialize, Deserialize)]
struct Record {
    format: u32,
    compiler: String,
    checksum: String,
}

/// A short name for some bytes, for cache keys and checksums.
pub fn digest(bytes: &[u8]) -> String {
    format!("{:032x}", twox_hash::XxHash3_128::oneshot(bytes))
}

/// Writes a file so that readers see either all of it or none, creating its directory.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    // Renaming would replace a device or a link, where the user means what it leads to.
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return fs::write(path, bytes).map_err(Error::io(path));
    }
    let target = path.canonicalize().unwrap_or_else(|_| path.into());
    let directory =
        target.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let write = || {
        fs::create_dir_all(directory)?;
        let create = |path: &Path| fs::File::create_new(path);
        let mut file = tempfile::Builder::new().make_in(directory, create)?;
        file.write_all(bytes)?;
        file.persist(&target)?;
        Ok(())
    };
    write().map_err(Error::io(path))
}

/// Reads `file` and its record through `read`, or says what is wrong with them.
pub(crate) fn read_code(file: &str, read: impl Fn(&str) -> Result<Vec<u8>>) -> Result<Code> {
    let damaged = |rule: String| Error::Format { file: file.into(), line: None, rule };
    let record: Record = serde_json::from_slice(&read(&format!("{file}.json"))?)
        .map_err(|error| damaged(format!("its record is damaged: {error}")))?;
    let bytes = read(file)?;
    if record.format > FORMAT || record.checksum != digest(&bytes) {
        return Err(damaged("it does not match the checksum in its record".into()));
    }
    Ok(Code { bytes, compiler: record.compiler })
}

/// A directory of compiled kernels.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Store {
    directory: PathBuf,
}

impl Store {
    /// The store in `directory`, which is created on first write.
    pub fn new(directory: impl Into<PathBuf>) -> Self {
        Self { directory: directory.into() }
    }

    /// The disk cache: `MACROTILE_CACHE`, else the user's cache directory if there is one.
    pub fn cache() -> Option<Self> {
        let chosen =
            env::var_os("MACROTILE_CACHE").filter(|path| !path.is_empty()).map(PathBuf::from);
        chosen.or_else(|| Some(dirs::cache_dir()?.join("macrotile"))).map(Self::new)
    }

    /// Where a file of this store is.
    pub fn path(&self, file: &str) -> PathBuf {
        self.directory.join(file)
    }

    /// A whole file.
    pub fn read(&self, file: &str) -> Result<Vec<u8>> {
        fs::read(self.path(file)).map_err(Error::io(self.path(file)))
    }

    /// The code in `file`, if it is there and whole.
    pub fn get(&self, file: &str) -> Result<Code> {
        read_code(file, |name| self.read(name))
    }

    /// Publishes code as `file`.
    pub fn put(&self, file: &str, code: &Code) -> Result<()> {
        let record = Record {
            format: FORMAT,
            compiler: code.compiler.clone(),
            checksum: digest(&code.bytes),
        };
        write_atomically(&self.path(file), &code.bytes)?;
        write_atomically(
            &self.path(&format!("{file}.json")),
            serde_json::json!(record).to_string().as_bytes(),
        )
    }
}
