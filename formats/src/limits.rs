//! The most that a reader accepts. Each limit is checked before the work that it bounds.

/// Bytes in a file.
pub const FILE_BYTES: u64 = 256 << 20;
/// Bytes in a row of a problem list, or in a line of a trace that holds a call.
pub const LINE_BYTES: usize = 1 << 20;
/// Values in a YAML file, counting an alias as everything that it stands for.
pub const YAML_VALUES: u64 = 16_000_000;
/// Levels of YAML lists and mappings, through aliases too.
pub const YAML_DEPTH: u32 = 32;
/// Candidates that a file's forks make: combinations times families.
pub const CANDIDATES: u64 = 1_000_000;
/// Problems in a file.
pub const PROBLEMS: u64 = 1_000_000;
