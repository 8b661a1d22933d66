//! What LLVM's tools say about an AMD code object.

use std::{collections::VecDeque, io::Write, process::Command};

/// A code object's metadata and instructions.
pub struct Listing {
    notes: String,
    /// The kernel descriptor, as assembler directives.
    descriptor: String,
    lines: Vec<Line>,
}

struct Line {
    address: i64,
    opcode: String,
    operands: String,
}

/// One trip of a main loop.
pub struct MainLoop {
    /// Instructions of the kernel's [`Listing::unit`].
    pub arithmetic: usize,
    /// All other instructions.
    pub others: usize,
    /// The least arithmetic issued between a global load and the wait for it.
    pub covering: usize,
}

impl MainLoop {
    pub fn instructions(&self) -> usize {
        self.arithmetic + self.others
    }

    pub fn others_each(&self) -> f64 {
        self.others as f64 / self.arithmetic as f64
    }

    pub fn arithmetic_share(&self) -> f64 {
        1.0 / (1.0 + self.others_each())
    }
}

impl Line {
    fn parse(text: &str) -> Option<Self> {
        let (instruction, comment) = text.split_once("// ")?;
        let (opcode, operands) = instruction.trim_start().split_once(' ')?;
        let address = i64::from_str_radix(comment.split_once(':')?.0, 16).ok()?;
        Some(Self { address, opcode: opcode.into(), operands: operands.trim().into() })
    }

    fn is(&self, prefixes: &[&str]) -> bool {
        prefixes.iter().any(|prefix| self.opcode.starts_with(prefix))
    }

    /// Where a branch goes.
    fn destination(&self) -> Option<i64> {
        let words = self.operands.parse::<u16>().ok()? as i16;
        self.is(&["s_branch", "s_cbranch"]).then(|| self.address + 4 + 4 * i64::from(words))
    }

    /// How many global loads a wait leaves in flight.
    fn loads_left(&self) -> Option<usize> {
        let mask = || usize::from_str_radix(self.operands.strip_prefix("0x")?, 16).ok();
        match self.opcode.as_str() {
            "s_waitcnt" => self.operands.split_once("vmcnt(")?.1.split_once(')')?.0.parse().ok(),
            "s_wait_loadcnt" => mask(),
            "s_wait_loadcnt_dscnt" => Some(mask()? >> 8),
            _ => None,
        }
    }
}

/// The kinds of instruction that can do a kernel's products, fastest first.
const UNITS: [(&str, &[&str]); 3] = [
    ("matrix", &["v_mfma", "v_wmma"]),
    ("dot", &["v_dot"]),
    ("fma", &["v_fma", "v_pk_fma", "v_dual_fma", "v_mad_i"]),
];
const GLOBAL_LOAD: &[&str] = &["buffer_load", "global_load", "flat_load"];
const LDS_READ: &[&str] = &["ds_read", "ds_load"];
const LDS_WRITE: &[&str] = &["ds_write", "ds_store"];

impl Listing {
    pub fn new(code: &[u8]) -> Self {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(code).unwrap();
        let run = |tool: &str, options: &[&str]| {
            let output = Command::new(tool).args(options).arg(file.path()).output();
            let output = output.unwrap_or_else(|why| panic!("{tool}, from llvm-22: {why}"));
            assert!(output.status.success(), "{tool}: {output:?}");
            String::from_utf8(output.stdout).unwrap()
        };
        Self {
            notes: run("llvm-readelf-22", &["--notes"]),
            descriptor: run("llvm-objdump-22", &["-d", "-j", ".rodata"]),
            lines: run("llvm-objdump-22", &["-d"]).lines().filter_map(Line::parse).collect(),
        }
    }

    /// The first value of a key in the metadata. The kernel's own argument comes before hidden ones.
    pub fn text(&self, key: &str) -> &str {
        let after = self.notes.split_once(&format!(" .{key}:")).expect(key).1;
        after.split_whitespace().next().unwrap()
    }

    pub fn number(&self, key: &str) -> u32 {
        self.text(key).parse().unwrap()
    }

    /// Whether a launch hands the kernel its dispatch packet, which lies in host memory.
    pub fn enables_dispatch_pointer(&self) -> bool {
        self.directive("user_sgpr_dispatch_ptr") != "0"
    }

    pub fn flushes_f32_subnormals(&self) -> bool {
        self.directive("float_denorm_mode_32") != "3"
    }

    fn directive(&self, name: &str) -> &str {
        let after = self.descriptor.split_once(&format!(".amdhsa_{name} ")).expect(name).1;
        after.split_whitespace().next().unwrap()
    }

    pub fn has(&self, opcode: &str) -> bool {
        self.lines.iter().any(|line| line.is(&[opcode]))
    }

    fn fastest_unit(&self) -> (&'static str, &'static [&'static str]) {
        let is_used = |(_, opcodes): &(_, &[&str])| opcodes.iter().any(|opcode| self.has(opcode));
        UNITS.into_iter().find(is_used).unwrap_or(("none", &[]))
    }

    /// `matrix`, `dot` or `fma`.
    pub fn unit(&self) -> &'static str {
        self.fastest_unit().0
    }

    /// The shortest loop that loads, passes through LDS and multiplies, but does not store.
    pub fn main_loop(&self) -> Option<MainLoop> {
        let (_, arithmetic) = self.fastest_unit();
        let loops = self.lines.iter().enumerate().filter_map(|(end, line)| {
            let to = line.destination()?;
            self.lines.get(self.lines.partition_point(|line| line.address < to)..=end)
        });
        let whole = |body: &&[Line]| {
            let kinds = [arithmetic, GLOBAL_LOAD, LDS_READ, LDS_WRITE];
            let has = |kind| body.iter().any(|line| line.is(kind));
            kinds.into_iter().all(has) && !has(&["global_store", "flat_store"])
        };
        let body = loops.filter(whole).min_by_key(|body| body.len())?;

        // Loads return in order. A second trip shows the waits for the first one's.
        let (mut issued, mut in_flight, mut covering) = (0, VecDeque::new(), usize::MAX);
        for line in body.iter().chain(body) {
            issued += usize::from(line.is(arithmetic));
            in_flight.extend(line.is(GLOBAL_LOAD).then_some(issued));
            let arrived = line.loads_left().map_or(0, |left| in_flight.len().saturating_sub(left));
            covering =
                in_flight.drain(..arrived).fold(covering, |least, at| least.min(issued - at));
        }
        Some(MainLoop { arithmetic: issued / 2, others: body.len() - issued / 2, covering })
    }
}
