//! Records launches as a problem list, in the file that `MACROTILE_TRACE` names.
//!
//! Rows are only ever appended, each batch in one write, so processes can share a file; readers
//! add up the counts of equal rows. A problem gets a row at its first, second, fourth... launch
//! and at exit, so a process that is killed leaves every problem and over half of each count.

use std::{
    env,
    ffi::c_int,
    fs::File,
    io::{self, Read, Write},
    os::unix::fs::FileExt,
    path::PathBuf,
    process,
    sync::LazyLock,
};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::{
    error::{Error, Result},
    problem::{layout::Matrix, operands::Operands, product::Problem},
};

/// The count is last, so that a row that was cut short lacks cells.
const HEADER: &str = "type,output,trans_a,trans_b,m,n,k,batch,batching,\
    lda,ldb,ldc,ldd,stride_a,stride_b,stride_c,stride_d,beta,bias,bias_type,activation,\
    gate,ld_gate,stride_gate,aux,ld_aux,stride_aux,scale_a,scale_b,\
    gather,scatter,stride_bias,stride_scale_a,stride_scale_b,type_b,packing,count\n";
/// A trace of an earlier release has the count in place of this column and those after it.
const FIRST_LATER_COLUMN: &str = "bias,";

/// Counts are written out and forgotten past this many, so ever-changing shapes cannot leak memory.
const MAX_CALLS: usize = 1 << 15;

static PATH: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    env::var_os("MACROTILE_TRACE").filter(|path| !path.is_empty()).map(PathBuf::from)
});
static TRACE: Mutex<Option<Trace>> = Mutex::new(None);

#[derive(Default)]
struct Count {
    launched: u64,
    written: u64,
}

struct Trace {
    file: File,
    /// The process that the counts belong to. A forked child starts its own.
    process: u32,
    calls: HashMap<Problem, Count>,
}

/// Whether launches are to be recorded. The first call opens the file.
pub(crate) fn is_on() -> Result<bool> {
    unsafe extern "C" {
        safe fn atexit(function: extern "C" fn()) -> c_int;
    }
    extern "C" fn finish() {
        let Ok(_call) = crate::fork::enter() else { return };
        TRACE.lock().iter_mut().for_each(Trace::write_rest);
    }
    let Some(path) = &*PATH else { return Ok(false) };
    let mut trace = TRACE.lock();
    if trace.is_none() {
        let file = File::options().read(true).append(true).create(true).open(path);
        let file = file.and_then(with_header).map_err(Error::io(path))?;
        *trace = Some(Trace { file, process: process::id(), calls: HashMap::default() });
        // Contexts are often statics that never drop.
        atexit(finish);
    }
    Ok(true)
}

/// Starts a new file, and refuses to append to one that is not a trace.
fn with_header(mut file: File) -> io::Result<File> {
    // Two processes may both find the file empty. Readers skip a repeated header.
    if file.metadata()?.len() == 0 {
        file.write_all(HEADER.as_bytes())?;
        return Ok(file);
    }
    let mut start = Vec::new();
    (&file).take(HEADER.len() as u64).read_to_end(&mut start)?;
    // A full disk can cut the header too.
    let missing = |header: &str| {
        let start = &start[..start.len().min(header.len())];
        header.as_bytes().strip_prefix(start).map(Vec::from)
    };
    let earlier = HEADER.split_once(FIRST_LATER_COLUMN).map(|(start, _)| format!("{start}count\n"));
    match (missing(HEADER), earlier.as_deref().and_then(missing)) {
        (Some(rest), _) => file.write_all(&rest)?,
        (None, Some(rest)) => {
            file.write_all(&rest)?;
            // Readers take each row by the last header above it.
            append_on_new_line(&file, HEADER)?;
        }
        (None, None) => {
            let rule = "MACROTILE_TRACE names a file that is not a Macrotile trace";
            return Err(io::Error::other(rule));
        }
    }
    Ok(file)
}

/// Appends rows on a line of their own, even if a full disk cut some process's last row short.
fn append_on_new_line(mut file: &File, rows: &str) -> io::Result<()> {
    let mut last_byte = [b'\n'];
    if let Some(offset) = file.metadata()?.len().checked_sub(1) {
        file.read_at(&mut last_byte, offset)?;
    }
    let line_break = if last_byte == [b'\n'] { "" } else { "\n" };
    file.write_all(format!("{line_break}{rows}").as_bytes())
}

/// Counts one launch.
pub(crate) fn record(problem: &Problem, operands: &Operands) {
    let Ok(_call) = crate::fork::enter() else { return };
    let mut guard = TRACE.lock();
    let Some(trace) = &mut *guard else { return };
    if trace.calls.len() >= MAX_CALLS || trace.process != process::id() {
        trace.write_rest();
    }
    let mut call = *problem;
    call.epilogue.reads_c = operands.uses(problem, Matrix::C);
    let count = trace.calls.entry(call).or_default();
    count.launched += 1;
    if count.launched.is_power_of_two() {
        let row = row(&call, count);
        count.written = count.launched;
        trace.append(&row);
    }
}

impl Trace {
    /// Writes the launches that have no row yet, and forgets every count.
    fn write_rest(&mut self) {
        if self.process == process::id() {
            let owed = self.calls.iter().filter(|(_, count)| count.launched > count.written);
            let rows: String = owed.map(|(call, count)| row(call, count)).collect();
            self.append(&rows);
        }
        self.process = process::id();
        self.calls.clear();
    }

    /// A full disk costs the trace, and not the GEMM, which is already on its way.
    fn append(&mut self, rows: &str) {
        if let Err(error) = append_on_new_line(&self.file, rows) {
            crate::warn!("cannot write to MACROTILE_TRACE: {error}");
        }
    }
}

fn row(problem: &Problem, count: &Count) -> String {
    let Problem { a, b, output, m, n, k, batch, batching, epilogue, .. } = *problem;
    let layouts = Matrix::ALL.map(|matrix| problem.layout(matrix));
    let numbers = layouts.map(|it| it.ld).into_iter().chain(layouts.map(|it| it.stride));
    let bias = epilogue.bias.map_or("none,".into(), |bias| format!("{},{}", bias.axis, bias.dtype));
    let layout_if_any = |matrix| match problem.has(matrix).then(|| problem.layout(matrix)) {
        Some(layout) => format!("{},{}", layout.ld, layout.stride),
        None => ",".into(),
    };
    let groups = problem.groups().map_or(",,,,".into(), |groups| {
        let gather = groups.gather_from.map(|from| from.to_string()).unwrap_or_default();
        let [scale_a, scale_b] = groups.scale_strides;
        format!("{gather},{},{},{scale_a},{scale_b}", groups.scatter, groups.bias_stride)
    });
    let cells = [
        format!("{},{output},{},{},{m},{n},{k},{batch},{batching}", a.dtype, a.op, b.op),
        Vec::from_iter(numbers.map(|number| number.to_string())).join(","),
        format!("{},{bias},{}", u8::from(epilogue.reads_c), epilogue.activation),
        format!("{},{}", epilogue.gating(), layout_if_any(Matrix::Gate)),
        format!("{},{}", epilogue.aux.is_some(), layout_if_any(Matrix::Aux)),
        format!("{},{},{groups},{}", a.scaling, b.scaling, b.dtype),
        a.packing.map(|packing| packing.to_string()).unwrap_or_default(),
        format!("{}\n", count.launched - count.written),
    ];
    cells.join(",")
}
