//! Compiled kernels on disk. The cache and bundles share this format: each code file has a
//! `.json` record beside it with its checksum and, in a bundle, its contract.

use std::{
    env, fs,
    io::{self, Read, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    digest::digest,
    environment,
    error::{Error, Result},
    kernel::{config::Contract, source::Code},
    store::limit::{Limit, note_use},
};

/// Some dozens of whole libraries.
const DEFAULT_CACHE_BYTES: u64 = 1 << 30;

/// What is known of a code file.
#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    compiler: String,
    checksum: String,
    #[serde(default)]
    scratch_bytes: u32,
    /// Another release's contract may have another shape, or be absent. The cache needs none,
    /// since its keys cover the whole source.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    contract: Value,
}

impl Record {
    /// Reads the record of `file` through `read`.
    pub(crate) fn read(file: &str, read: impl Fn(&str) -> Result<Vec<u8>>) -> Result<Self> {
        serde_json::from_slice(&read(&format!("{file}.json"))?)
            .map_err(|error| damaged(file, format!("its record is damaged: {error}")))
    }

    pub(crate) fn has_contract(&self, contract: &Contract) -> bool {
        self.contract == json!(contract)
    }

    /// Reads the `file` that this describes through `read`, and checks it.
    pub(crate) fn read_code(
        self,
        file: &str,
        read: impl Fn(&str) -> Result<Vec<u8>>,
    ) -> Result<Code> {
        let bytes = read(file)?;
        if self.checksum != digest(&bytes) {
            return Err(damaged(file, "it does not match the checksum in its record".into()));
        }
        Ok(Code { bytes, compiler: self.compiler, scratch_bytes: self.scratch_bytes })
    }
}

fn damaged(file: &str, rule: String) -> Error {
    Error::Format { file: file.into(), line: None, rule }
}

/// Writes a file so that readers see either all of it or none, creating its directory. A file that
/// is replaced keeps its mode and, where the system allows, its owner and group.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let old = path.metadata().ok();
    // Renaming would replace a device or a link, where the user means what it leads to.
    if old.as_ref().map_or(path.is_symlink(), |old| !old.is_file()) {
        return fs::write(path, bytes).map_err(Error::io(path));
    }
    let target = path.canonicalize().unwrap_or_else(|_| path.into());
    let directory =
        target.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let write = || {
        fs::create_dir_all(directory)?;
        let mode =
            old.as_ref().map_or(fs::Permissions::from_mode(0o666), fs::Metadata::permissions);
        let mut file = tempfile::Builder::new().permissions(mode.clone()).tempfile_in(directory)?;
        if let Some(old) = &old {
            // Only root can give a file away, and only a member can give it to a group.
            let _ = fchown(&file, None, Some(old.gid()));
            let _ = fchown(&file, Some(old.uid()), None);
            // The umask has narrowed it.
            file.as_file().set_permissions(mode)?;
        }
        file.write_all(bytes)?;
        file.persist(&target)?;
        Ok(())
    };
    write().map_err(Error::io(path))
}

/// Writes `file` and then its record through `write`.
fn write_code(
    file: &str,
    code: &Code,
    contract: Option<&Contract>,
    write: impl Fn(&str, &[u8]) -> Result<()>,
) -> Result<()> {
    let (compiler, checksum) = (code.compiler.clone(), digest(&code.bytes));
    let record =
        Record { compiler, checksum, scratch_bytes: code.scratch_bytes, contract: json!(contract) };
    write(file, &code.bytes)?;
    write(&format!("{file}.json"), json!(record).to_string().as_bytes())
}

/// A directory of compiled kernels.
#[derive(Clone, Debug)]
pub struct Store {
    directory: PathBuf,
    limit: Option<Arc<Limit>>,
}

impl Store {
    /// The store in `directory`, which is created on first write.
    pub fn new(directory: impl Into<PathBuf>) -> Self {
        Self { directory: directory.into(), limit: None }
    }

    /// The same as a cache of at most `bytes`, from which the least recently used entries go.
    pub fn with_limit(self, bytes: u64) -> Self {
        Self { limit: Some(Arc::new(Limit::new(bytes))), ..self }
    }

    /// The disk cache: `MACROTILE_CACHE`, else the user's cache directory if there is one.
    /// Its limit is `MACROTILE_CACHE_LIMIT`, else 1 GiB.
    pub fn cache() -> Option<Self> {
        let chosen =
            env::var_os("MACROTILE_CACHE").filter(|path| !path.is_empty()).map(PathBuf::from);
        let store = Self::new(chosen.or_else(|| Some(dirs::cache_dir()?.join("macrotile")))?);
        match environment::cache_limit() {
            Ok(limit) => Some(store.with_limit(limit.unwrap_or(DEFAULT_CACHE_BYTES))),
            Err(error) => {
                // The default might delete what a larger limit was meant to keep.
                crate::warn!("the cache has no limit: {error}");
                Some(store)
            }
        }
    }

    /// Where a file of this store is.
    pub fn path(&self, file: &str) -> PathBuf {
        self.directory.join(file)
    }

    /// A whole file.
    pub fn read(&self, file: &str) -> Result<Vec<u8>> {
        fs::read(self.path(file)).map_err(Error::io(self.path(file)))
    }

    /// Publishes code as `file` of a bundle.
    pub fn put(&self, file: &str, code: &Code, contract: &Contract) -> Result<()> {
        write_code(file, code, Some(contract), |name, bytes| {
            write_atomically(&self.path(name), bytes)
        })
    }

    /// The cached code in `file`, if it is there, whole and trusted.
    pub fn get(&self, file: &str) -> Result<Code> {
        let read = |name: &str| self.read_entry(name);
        Record::read(file, read)?.read_code(file, read)
    }

    /// Caches code as `file`.
    pub fn cache_code(&self, file: &str, code: &Code) -> Result<()> {
        write_code(file, code, None, |name, bytes| self.write_entry(name, bytes))
    }

    /// A cache entry that only this user or root can have written. Others may be able to write to
    /// the directory, so the file that was opened is judged, and not its path.
    pub(crate) fn read_entry(&self, file: &str) -> Result<Vec<u8>> {
        let path = self.path(file);
        let read = || {
            // A link's owner is not its target's, and opening a FIFO would wait.
            let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
            let mut entry = fs::File::options().read(true).custom_flags(flags).open(&path)?;
            let metadata = entry.metadata()?;
            if let Some(why) = distrust(&metadata) {
                crate::warn!("ignoring entries of the cache {}: {why}", self.directory.display());
                return Err(io::Error::other(why));
            }
            note_use(&entry, &metadata);
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes).map(|_| bytes)
        };
        read().map_err(Error::io(&path))
    }

    /// Publishes a cache entry that others cannot write, whatever the umask. What had the name is
    /// replaced: a link is not followed, and a mode is not inherited.
    pub(crate) fn write_entry(&self, file: &str, bytes: &[u8]) -> Result<()> {
        let write = || {
            fs::create_dir_all(&self.directory)?;
            let mut entry = tempfile::Builder::new()
                .permissions(fs::Permissions::from_mode(0o644))
                .tempfile_in(&self.directory)?;
            entry.write_all(bytes)?;
            entry.persist(self.path(file))?;
            if let Some(limit) = &self.limit {
                limit.charge(&self.directory, bytes.len() as u64);
            }
            Ok(())
        };
        // Without the temporary file's name, a lasting fault is always the same warning.
        write().map_err(|error: io::Error| Error::io(&self.directory)(error.kind().into()))
    }
}

/// Why a cache entry may not be this user's own work, if so.
fn distrust(entry: &fs::Metadata) -> Option<String> {
    const WRITABLE_BY_OTHERS: u32 = 0o022;
    // SAFETY: `geteuid` has no preconditions.
    let user = unsafe { libc::geteuid() };
    if ![user, 0].contains(&entry.uid()) {
        Some(format!("user {} owns them", entry.uid()))
    } else if entry.mode() & WRITABLE_BY_OTHERS != 0 {
        Some("other users can write them".into())
    } else {
        (!entry.is_file()).then(|| "they are not regular files".into())
    }
}
