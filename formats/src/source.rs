//! A file's text, and what can be wrong with it.

use std::{borrow::Cow, fmt, fs::File, io::Read, path::Path};

use macrotile_runtime::{Error, Result, warn, warnings};

use crate::limits;

/// A file's text, with the name that messages give it.
#[derive(Clone, Debug)]
pub struct Source<'a> {
    name: String,
    text: Cow<'a, str>,
}

impl<'a> Source<'a> {
    /// A file that is already in memory. It is UTF-8 unless a byte-order mark says otherwise.
    pub fn new(name: impl Into<String>, bytes: &'a [u8]) -> Self {
        let mut text = encoding_rs::UTF_8.decode(bytes).0;
        // Readers count lines by line feeds. A log's progress bars end in carriage returns too.
        if text.contains('\r') {
            text = text.replace("\r\n", "\n").replace('\r', "\n").into();
        }
        // A log that was caught from a terminal has colour codes, which stick to its words.
        if text.contains('\x1b') {
            text = console::strip_ansi_codes(&text).into_owned().into();
        }
        // Text pasted from a web page has no-break spaces, which look like any other.
        if text.contains('\u{a0}') {
            text = text.replace('\u{a0}', " ").into();
        }
        Self { name: name.into(), text }
    }

    /// Reads a file or a pipe.
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let file = File::open(path).map_err(Error::io(path))?;
        let (stated, mut bytes) = (file.metadata().map_err(Error::io(path))?.len(), Vec::new());
        if stated <= limits::FILE_BYTES {
            file.take(limits::FILE_BYTES + 1).read_to_end(&mut bytes).map_err(Error::io(path))?;
        }
        if stated.max(bytes.len() as u64) > limits::FILE_BYTES {
            let rule = format!("it is over the limit of {} MiB", limits::FILE_BYTES >> 20);
            return Err(Error::Format { file: name, line: None, rule });
        }
        Ok(Self { text: Source::new("", &bytes).text.into_owned().into(), name })
    }

    /// The name that messages give the file.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The text as it was read. A pipe cannot be read twice, so this is what to hand to another
    /// process, which passes it to [`Source::new`].
    pub fn text(&self) -> &str {
        &self.text
    }

    /// JSON is YAML too.
    pub(crate) fn has_yaml_name(&self) -> bool {
        [".yaml", ".yml", ".json"].iter().any(|extension| self.name.ends_with(extension))
    }

    /// Runs a reader, and names this file in its messages.
    pub(crate) fn parse<T>(&self, reader: impl FnOnce(&str) -> Parsed<T>) -> Result<T> {
        let (parsed, warnings) = warnings::collect(|| reader(&self.text));
        warnings.iter().for_each(|message| warn!("{}: {message}", self.name));
        parsed.map_err(|Fault { line, rule }| Error::Format { file: self.name.clone(), line, rule })
    }
}

/// What is wrong with a text.
#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub line: Option<u64>,
    pub rule: String,
}

pub(crate) type Parsed<T> = Result<T, Fault>;

impl Fault {
    pub fn at(line: u64, rule: impl fmt::Display) -> Self {
        Self { line: Some(line), rule: rule.to_string() }
    }

    /// A fault of the whole file.
    pub fn whole(rule: impl fmt::Display) -> Self {
        Self { line: None, rule: rule.to_string() }
    }

    /// The same fault, said of `key`.
    pub fn of(self, key: &str) -> Self {
        Self { rule: format!("{key}: {}", self.rule), ..self }
    }
}

/// Why the last line of a log is rejected if it has no line ending.
pub(crate) const MAY_BE_CUT: &str =
    "the last line has no line ending, so it may be cut short; if it is whole, add one";

/// Refuses a line whose cells or words alone could exhaust memory.
pub(crate) fn check_line(text: &str, line: u64) -> Parsed<()> {
    if text.len() > limits::LINE_BYTES {
        let limit = limits::LINE_BYTES >> 20;
        return Err(Fault::at(line, format!("the line is over the limit of {limit} MiB")));
    }
    Ok(())
}

/// The rule in an error, without the argument's name that the file's own key replaces.
pub(crate) fn rule_of(error: Error) -> String {
    match error {
        Error::Argument { rule, .. } => rule,
        other => other.to_string(),
    }
}

/// A user's text for a message: quoted, escaped and short.
pub(crate) fn quote(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The name that is fewest typing slips from `given`, and their number.
pub(crate) fn nearest<'n>(given: &str, names: &[&'n str]) -> Option<(usize, &'n str)> {
    let given: String = given.chars().take(60).flat_map(char::to_lowercase).collect();
    let scored =
        names.iter().map(|&name| (strsim::osa_distance(&given, &name.to_lowercase()), name));
    scored.min_by_key(|&(slips, _)| slips)
}
