//! Finds the calls in the lines of a log in lower case, and tells which may be cut short.

use crate::source::MAY_BE_CUT;

/// The forms that a call can have.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Form {
    Command,
    Profile,
    TunableOp,
}

pub struct Logged<'a> {
    pub form: Form,
    pub call: &'a str,
    /// Why the call cannot be trusted to be whole.
    pub cut: Option<&'static str>,
}

/// The words that show each form. A TunableOp result may quote a profile's entry, so it is first.
const MARKS: [(Form, &[&str]); 3] = [
    (Form::TunableOp, &["gemmtunableop_", "gemmandbiastunableop_", "gemmstridedbatchedtunableop_"]),
    (Form::Command, &["rocblas-bench", "hipblaslt-bench"]),
    (Form::Profile, &["rocblas_function", "function: matmul"]),
];

const TUNABLE_OP_SEPARATORS: [char; 3] = [',', ';', '\t'];

const RUNS_INTO_ANOTHER: &str = "it is cut short, and another call begins on its line";

/// Lines with their numbers. A command that a backslash continues is one line.
pub fn numbered(text: &str) -> impl Iterator<Item = (u64, &str)> {
    let (mut start, mut end, mut first_line) = (0, 0, 1);
    text.split_inclusive('\n').zip(1..).filter_map(move |(piece, line)| {
        end += piece.len();
        let continued = piece.trim_end().ends_with(" \\") && end < text.len();
        if continued && (first_line < line || piece.contains("-bench")) {
            return None;
        }
        let whole = (first_line, &text[start..end]);
        (start, first_line) = (end, line + 1);
        Some(whole)
    })
}

/// The calls in a line. It has several where a script joins commands, or where a later run wrote
/// on after a call that was cut short.
pub fn calls(line: &str) -> impl Iterator<Item = Logged<'_>> {
    let found =
        MARKS.iter().filter(|_| !line.trim_start().starts_with('#')).find_map(|(form, marks)| {
            let places = marks.iter().flat_map(|mark| line.match_indices(mark));
            let mut starts: Vec<_> = places.filter_map(|(at, _)| form.start(line, at)).collect();
            starts.sort_unstable();
            starts.dedup();
            (!starts.is_empty()).then_some((*form, starts))
        });
    let unmarked = || (Form::TunableOp, Vec::from_iter(has_tunable_op_fields(line).then_some(0)));
    let (form, starts) = found.unwrap_or_else(unmarked);
    (0..starts.len()).map(move |index| {
        let next = starts.get(index + 1).copied();
        let text = &line[starts[index]..next.unwrap_or(line.len())];
        let end = form.end(text);
        let is_ended = text.ends_with('\n') && !text.trim_end().ends_with('\\');
        let reason = if next.is_some() { RUNS_INTO_ANOTHER } else { MAY_BE_CUT };
        let cut = (end.is_none() && !is_ended).then_some(reason);
        Logged { form, call: text[..end.unwrap_or(text.len())].trim_end(), cut }
    })
}

/// Whether a later field is a signature such as `tn_96_80_64`. That shows a TunableOp line whose
/// operation is damaged, unless the line has the three sizes of a list's row.
fn has_tunable_op_fields(line: &str) -> bool {
    let fields =
        line.split(TUNABLE_OP_SEPARATORS).map(|field| field.trim_matches([' ', '"', '\n']));
    let is_number = |text: &&str| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_digit() || ".e+".contains(c))
    };
    let is_signature = |field: &str| {
        let mut words = field.split(['_', ' ']);
        words.next().is_some_and(|op| op.len() == 2 && op.chars().all(|c| "ntc".contains(c)))
            && words.take(3).filter(is_number).count() == 3
    };
    fields.clone().skip(1).any(is_signature)
        && fields.filter(is_number).count() < 3
        && !line.trim_start().starts_with('#')
}

impl Form {
    /// Where the call starts whose mark is at byte `mark`, if the mark is part of a call.
    fn start(self, line: &str, mark: usize) -> Option<usize> {
        match self {
            Self::TunableOp => Some(mark),
            Self::Profile => line[..mark].rfind('{'),
            Self::Command => {
                let first = line[mark..].split_whitespace().filter(|word| *word != "\\").nth(1)?;
                (first.starts_with('-') && first.contains(char::is_alphabetic)).then_some(mark)
            }
        }
    }

    /// Where a call ends, if something follows it that shows it to be whole.
    fn end(self, text: &str) -> Option<usize> {
        match self {
            Self::Profile => text.find('}').map(|brace| brace + 1),
            // What follows belongs to the shell.
            Self::Command => {
                let end = text.find(['|', '>', '#', ';', '&'])?;
                Some(text[..end].strip_suffix(" 2").map_or(end, str::len))
            }
            // The operation and its signature come first, and then the kernel that won.
            Self::TunableOp => text.match_indices(TUNABLE_OP_SEPARATORS).nth(1).map(|(at, _)| at),
        }
    }
}

/// The count that `uniq -c` puts before a line, right-aligned in seven columns.
pub fn uniq_count(line: &str) -> Option<u64> {
    let (count, rest) = line.trim_start_matches(' ').split_once(' ')?;
    let width = line.len() - rest.len() - 1;
    count.parse().ok().filter(|_| width == 7 && line.starts_with(' '))
}
