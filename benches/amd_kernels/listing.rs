//! What LLVM's tools say about an AMD code object.

use std::{collections::VecDeque, io::Write, process::Command};

use macrotile::{Arch, Isa};

/// A code object's metadata and instructions.
pub struct Listing {
    notes: String,
    lines: Vec<Line>,
}

struct Line {
    address: i64,
    opcode: String,
    operands: String,
}

/// One trip of a main loop.
pub struct MainLoop {
    /// Matrix instructions, or fused multiply-adds in a kernel that has none.
    pub arithmetic: usize,
    /// All other instructions.
    pub others: usize,
    /// The least arithmetic issued between a global load and the wait for it.
    pub covering: usize,
}

impl MainLoop {
    pub fn others_each(&self) -> f64 {
        self.others as f64 / self.arithmetic as f64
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

const MATRIX: &[&str] = &["v_mfma", "v_wmma"];
const FMA: &[&str] = &["v_fma", "v_pk_fma", "v_dual_fma", "v_mad_", "v_mul_lo", "v_dot"];
const GLOBAL_LOAD: &[&str] = &["buffer_load", "global_load"];
const LDS_READ: &[&str] = &["ds_read", "ds_load"];
const LDS_WRITE: &[&str] = &["ds_write", "ds_store"];

impl Listing {
    pub fn new(code: &[u8]) -> Self {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(code).unwrap();
        let run = |tool: &str, option: &str| {
            let output = Command::new(tool).arg(option).arg(file.path()).output();
            let output = output.unwrap_or_else(|why| panic!("{tool}, from llvm-22: {why}"));
            assert!(output.status.success(), "{tool}: {output:?}");
            String::from_utf8(output.stdout).unwrap()
        };
        Self {
            notes: run("llvm-readelf-22", "--notes"),
            lines: run("llvm-objdump-22", "-d").lines().filter_map(Line::parse).collect(),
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

    /// Spilled registers, and words of scratch memory for any other reason.
    pub fn spills(&self) -> u32 {
        let scratch_words = self.number("private_segment_fixed_size") / 4;
        self.number("sgpr_spill_count") + self.number("vgpr_spill_count").max(scratch_words)
    }

    /// The waves that registers and LDS let each SIMD hold.
    pub fn waves_per_simd(&self, arch: Arch) -> f64 {
        // RDNA's four SIMDs are those of two compute units, and share both their LDS.
        let (file, granule, most, units) = match arch.isa() {
            Isa::Rdna3 | Isa::Rdna4 => (1536, 24, 16, 2),
            _ => (512, 8, 8, 1),
        };
        let waves = self.number("max_flat_workgroup_size") / self.number("wavefront_size");
        let by_registers = (file / self.number("vgpr_count").next_multiple_of(granule)).min(most);
        let by_lds =
            units * arch.limits().lds_bytes / self.number("group_segment_fixed_size").max(1);
        f64::from(by_lds.min(4 * by_registers / waves) * waves) / 4.0
    }

    pub fn uses_matrix_units(&self) -> bool {
        self.lines.iter().any(|line| line.is(MATRIX))
    }

    /// The shortest loop that loads, passes through LDS and multiplies, but does not store.
    pub fn main_loop(&self) -> Option<MainLoop> {
        let arithmetic = if self.uses_matrix_units() { MATRIX } else { FMA };
        let loops = self.lines.iter().enumerate().filter_map(|(end, line)| {
            let to = line.destination()?;
            self.lines.get(self.lines.partition_point(|line| line.address < to)..=end)
        });
        let whole = |body: &&[Line]| {
            let kinds = [arithmetic, GLOBAL_LOAD, LDS_READ, LDS_WRITE];
            let has = |kind| body.iter().any(|line| line.is(kind));
            kinds.into_iter().all(has) && !has(&["global_store"])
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
