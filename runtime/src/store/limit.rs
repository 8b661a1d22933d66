//! Keeps the cache under a size, by deleting the entries that have been unused for longest.

use std::{
    collections::HashMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, SystemTime},
};

/// A file takes whole blocks of about this size.
const BLOCK_BYTES: u64 = 4096;
/// An entry's time of last use is kept to within this, so that most reads write nothing.
const USE_RESOLUTION: Duration = Duration::from_secs(3600);

/// Listing a cache is slow. So a process does that at its first write, makes some room, and lists
/// it again when it has filled that.
#[derive(Debug)]
pub(super) struct Limit {
    bytes: u64,
    room_bytes: AtomicU64,
}

/// A code file with its record, or a verdict.
#[derive(Default)]
struct Entry {
    last_use: Option<SystemTime>,
    bytes: u64,
    files: Vec<PathBuf>,
}

impl Limit {
    pub(super) fn new(bytes: u64) -> Self {
        Self { bytes, room_bytes: 0.into() }
    }

    /// Takes note of a file that was just written to `directory`.
    pub(super) fn charge(&self, directory: &Path, file_bytes: u64) {
        let take = |room: u64| room.checked_sub(file_bytes.next_multiple_of(BLOCK_BYTES));
        if self.room_bytes.fetch_update(Relaxed, Relaxed, take).is_err() {
            let room = self.bytes / 8;
            self.room_bytes.store(room, Relaxed);
            trim(directory, self.bytes - room);
        }
    }
}

/// Records that an entry has been read. That fails, harmlessly, if it is root's or read-only.
pub(super) fn note_use(file: &fs::File, metadata: &fs::Metadata) {
    let age = metadata.modified().ok().and_then(|time| time.elapsed().ok());
    if age.is_some_and(|age| age > USE_RESOLUTION) {
        let _ = file.set_modified(SystemTime::now());
    }
}

fn trim(directory: &Path, most_bytes: u64) {
    let mut entries = own_entries(directory);
    let mut total: u64 = entries.iter().map(|entry| entry.bytes).sum();
    entries.sort_by_key(|entry| entry.last_use);
    for entry in entries {
        if total <= most_bytes {
            break;
        }
        // Another process may have deleted them first.
        entry.files.iter().for_each(|file| drop(fs::remove_file(file)));
        total -= entry.bytes;
    }
}

/// The directory may hold anything else too, and other users' entries. Those are left alone.
fn own_entries(directory: &Path) -> Vec<Entry> {
    // SAFETY: `geteuid` has no preconditions.
    let user = unsafe { libc::geteuid() };
    let mut entries: HashMap<String, Entry> = HashMap::new();
    for file in directory.read_dir().into_iter().flatten().flatten() {
        let name = file.file_name();
        let Some(key) = name.to_str().and_then(key_of) else { continue };
        let Ok(metadata) = file.metadata() else { continue };
        if metadata.is_file() && metadata.uid() == user {
            let entry = entries.entry(key.into()).or_default();
            entry.last_use = entry.last_use.max(metadata.modified().ok());
            entry.bytes += metadata.len().next_multiple_of(BLOCK_BYTES);
            entry.files.push(file.path());
        }
    }
    entries.into_values().collect()
}

/// The digest in the name of a cache's file.
fn key_of(name: &str) -> Option<&str> {
    let key = match Vec::from_iter(name.split('.'))[..] {
        [key, "verdict"] => key,
        [_, key, "so" | "cubin" | "hsaco"] | [_, key, "so" | "cubin" | "hsaco", "json"] => key,
        _ => return None,
    };
    (key.len() == 32 && key.bytes().all(|digit| digit.is_ascii_hexdigit())).then_some(key)
}
