//! Derives a solution from its parameters.

use std::{ops::Deref, sync::Arc};

use crate::{
    arch::{Arch, Footprint, Isa, Limits},
    problem::{
        dtype::DType,
        epilogue::Gating,
        factor::{Op, Scaling, Trans},
        family::{Family, Quantisation},
        groups::Grouping,
        product::Problem,
    },
    solution::{
        main_loop::Derived,
        parameters::{InstructionChoice, MainLoop, Parameters, Refusal, require},
        slices,
        staged::Staged,
        thin::Thin,
        tma::Tma,
    },
};

/// The numbers that only one main loop has.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Design {
    /// The portable loop.
    Staged(Staged),
    /// Hopper's loop.
    Tma(Tma),
    /// The loop for problems that cannot fill a tile.
    Thin(Thin),
}

/// How the k range is divided among blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Split {
    /// A block sums all of k.
    None,
    /// Every tile is cut into this many slices.
    Slices(u32),
    /// The tiles that do not fill a wave are shared evenly among all blocks.
    Stream,
}

/// A candidate kernel for one architecture and family, and how to launch it.
///
/// Its [`Properties`] can be read and never changed, since launches trust them to match the code.
///
/// ```compile_fail,E0594
/// # fn shrink(solution: &mut macrotile_runtime::Solution) {
/// solution.footprint.lds_bytes = 0;
/// # }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Solution(Properties);

impl Deref for Solution {
    type Target = Properties;

    fn deref(&self) -> &Properties {
        &self.0
    }
}

/// The fields of a [`Solution`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Properties {
    /// The architecture.
    pub arch: Arch,
    /// The types and transposes.
    pub family: Family,
    /// The m, n and k of a block's tile, or in a thin kernel a thread's. With a gate, half of its m is the gate's.
    pub tile: [u32; 3],
    /// The main loop.
    pub design: Design,
    /// For a solution on bf16 slices, the one that takes over when those cannot carry the data.
    pub native: Option<Arc<Solution>>,
    /// What a block needs.
    pub footprint: Footprint,
    /// Blocks expected to share a compute unit.
    pub resident_blocks: u32,
    /// The band width; see [`Parameters::tile_order`].
    pub tile_order: i32,
    /// The division of k.
    pub split: Split,
    /// What m, n and k must be multiples of.
    pub multiples: [u32; 3],
    /// The smallest m, n and k taken.
    pub min_size: [u32; 3],
    /// The largest m, n and k taken.
    pub max_size: [u32; 3],
    /// Every parameter that shapes the kernel, spelled out, so a stored copy means the same later.
    pub parameters: Parameters,
    /// The compiled kernel's name. Solutions that differ only in how they launch share it.
    pub kernel_name: String,
    /// A name derived from the parameters alone.
    pub name: String,
}

const NO_MAX: [u32; 3] = [Problem::MAX_SIZE as u32; 3];

impl Solution {
    /// Derives what `given` leaves out and checks every rule. The staged loop is guarded unless
    /// `given` says otherwise.
    pub fn new(arch: Arch, family: Family, given: &Parameters) -> Result<Self, Refusal> {
        Self::derive(arch, family, given, false)
    }

    /// The candidates that `given` stands for: the exact-fit kernel and its guarded twin.
    pub fn twins(arch: Arch, family: Family, given: &Parameters) -> Result<Vec<Self>, Refusal> {
        let guarded = Self::new(arch, family, given)?;
        let is_staged = matches!(guarded.design, Design::Staged(_));
        if given.guarded.is_some() || !is_staged || !family.grouping.is_none() {
            return Ok(vec![guarded]);
        }
        let exact = Parameters { guarded: Some(false), ..guarded.parameters };
        Ok(vec![Self::new(arch, family, &exact)?, guarded])
    }

    /// The kernels that take any size, stride and alignment: the usual one, then one that needs
    /// a single wave, 16 KiB of LDS and no matrix unit. The second sums i8 in f64, so it needs no
    /// workspace for any k.
    pub fn edge_kernels(arch: Arch, family: Family) -> impl Iterator<Item = Self> {
        let side = if family.input.is_complex() { 32 } else { 64 };
        // NVIDIA's lanes have no registers to spare for the offsets of a deeper tile.
        let shallow = !arch.is_amd() && family.input != DType::I8;
        let is_packed = family.quantisation.format().is_some();
        // Nor has RDNA4 the scalar registers for those of three factors that all lie across k.
        let crowded = arch.isa() == Isa::Rdna4
            && family.gating == Gating::Separate
            && family.trans.k_major() == [false; 2];
        let depth = match family.input {
            DType::F16 | DType::Bf16 if crowded => 16,
            // Hopper widens f32 to f64, whose fragments take twice the registers.
            DType::F32 if arch.isa() == Isa::Hopper => 8,
            narrow if narrow.bytes() <= 2 && !shallow => 32,
            _ => 16,
        };
        let usual = Parameters {
            main_loop: Some(MainLoop::Staged),
            // A packed line is always aligned, and is read in whole words.
            vector_width: Some([if is_packed { 8 } else { 1 }, 1]),
            ..Parameters::tile([side, side, depth])
        };
        let least = Parameters {
            macro_tile: [32, side / 2, if is_packed { 8 } else { 4 }],
            instruction: Some(InstructionChoice::Fma),
            waves: Some([1, 1]),
            ..usual
        };
        [usual, least]
            .into_iter()
            .filter_map(move |given| Self::derive(arch, family, &given, true).ok())
    }

    fn derive(arch: Arch, family: Family, given: &Parameters, edge: bool) -> Result<Self, Refusal> {
        let family = Family { trans: family.trans.layout(), ..family };
        family.validate().map_err(|error| Refusal { key: "type", rule: error.to_string() })?;
        check_ranges(given)?;
        if !family.grouping.is_none() {
            check_for_groups(given)?;
        }
        let rows = given.macro_tile[0];
        let halves = rows.is_multiple_of(family.gating.products());
        require!(halves, "macro_tile", "a gate takes half of m, and {rows} is odd");
        let (macro_tile, sliced) = (given.macro_tile, given.slices == Some(true));
        let (given, native) = match sliced {
            true => {
                let for_loop = slices::loop_parameters(arch, family, given)?;
                let native =
                    Self::new(arch, family, &slices::native_parameters(arch, family.input))?;
                (for_loop, Some(Arc::new(native)))
            }
            false => (*given, None),
        };
        let given = &given;
        let tma = match given.main_loop {
            Some(main_loop) => main_loop == MainLoop::Tma,
            None => {
                given.cluster.is_some()
                    || given.cluster_k.is_some()
                    || given.swap_operands.is_some()
                    || given.register_transpose.is_some()
                    || Tma::derive(arch, family, given).is_ok()
            }
        };
        check_for_quantisation(family, given, tma)?;
        let Derived { numbers: design, footprint, resident_blocks, parameters, label } = match tma {
            true => Tma::derive(arch, family, given)?.map(Design::Tma),
            false if given.main_loop == Some(MainLoop::Thin) => {
                Thin::derive(arch, family, given)?.map(Design::Thin)
            }
            false => Staged::derive(arch, family, given, edge)?.map(Design::Staged),
        };
        let label = if family.mixed { format!("{label}_mixed") } else { label };
        let label = match family.quantisation {
            Quantisation::None => label,
            kind => format!("{label}_{kind}"),
        };
        let label = match family.gating {
            Gating::None if sliced => format!("{label}_sliced"),
            Gating::None => label,
            Gating::Separate => format!("{label}_gated"),
            Gating::Interleaved => format!("{label}_gated_interleaved"),
        };
        let label = match family.grouping {
            Grouping::None => label,
            Grouping::Gathered => format!("{label}_gathered"),
            cut => format!("{label}_groups{cut}"),
        };
        let [m, n, k] = macro_tile;
        let Family { input, output, trans, .. } = family;
        let mut solution = Self(Properties {
            arch,
            family,
            tile: macro_tile,
            native,
            design,
            footprint,
            resident_blocks,
            tile_order: given.tile_order.unwrap_or(8),
            split: match (given.stream_k, given.split_k) {
                (Some(true), _) => Split::Stream,
                (_, Some(slices @ 2..)) => Split::Slices(slices),
                _ => Split::None,
            },
            multiples: given.multiples.unwrap_or([1; 3]),
            min_size: given.min_size.unwrap_or([0; 3]),
            max_size: given.max_size.unwrap_or(NO_MAX),
            // Defaults are left out, so that equal solutions have equal parameters.
            parameters: Parameters {
                tile_order: given.tile_order.filter(|&order| order != 8),
                split_k: given.split_k.filter(|&slices| slices > 1),
                stream_k: given.stream_k.filter(|&stream| stream),
                slices: sliced.then_some(true),
                optional: given.optional.filter(|&optional| optional),
                macro_tile,
                ..parameters
            },
            kernel_name: format!("{input}_{output}_{trans}_{m}x{n}x{k}_{label}"),
            name: String::new(),
        });
        solution.0.name = solution.launch_name();
        // A repack gives the TMA loop the layout that it reads, so one kernel can serve several.
        if let Design::Tma(Tma { operands: [a, b], .. }) = &solution.design {
            let read =
                Trans(if a.k_major { Op::T } else { Op::N }, if b.k_major { Op::N } else { Op::T });
            solution.0.kernel_name = format!("{input}_{output}_{read}_{m}x{n}x{k}_{label}");
        } else if sliced {
            let read = solution.loop_family().trans;
            solution.0.kernel_name = format!("{input}_{output}_{read}_{m}x{n}x{k}_{label}");
        }
        Ok(solution)
    }

    fn launch_name(&self) -> String {
        let mut name = self.kernel_name.clone();
        match self.split {
            Split::None => {}
            Split::Slices(slices) => name += &format!("_split{slices}"),
            Split::Stream => name += "_stream",
        }
        if let Some(tiles) = self.parameters.prefetch {
            name += &format!("_prefetch{tiles}");
        }
        if self.tile_order != 8 {
            let axis = if self.tile_order < 0 { 'm' } else { 'n' };
            name += &format!("_band{axis}{}", self.tile_order.abs());
        }
        let ranges = [
            ("of", self.multiples, [1; 3]),
            ("min", self.min_size, [0; 3]),
            ("max", self.max_size, NO_MAX),
        ];
        for (word, [m, n, k], _) in ranges.into_iter().filter(|range| range.1 != range.2) {
            name += &format!("_{word}{m}x{n}x{k}");
        }
        name
    }

    /// Solutions with the same key share one set of fitted costs.
    pub fn cost_key(&self) -> ((DType, usize), (Grouping, Quantisation), Parameters) {
        let Family { grouping, quantisation, .. } = self.family;
        (
            self.family.cost_class(),
            (grouping, quantisation.cost_class()),
            self.parameters.for_costs(),
        )
    }

    /// Whether this is one of [`Self::edge_kernels`].
    pub fn is_edge_kernel(&self) -> bool {
        matches!(&self.design, Design::Staged(staged) if staged.wide_offsets)
    }

    /// Whether this is a thin kernel.
    pub fn is_thin(&self) -> bool {
        matches!(self.design, Design::Thin(_))
    }

    /// Whether the kernel copes with sizes that are not multiples of its tile.
    pub fn is_guarded(&self) -> bool {
        !matches!(&self.design, Design::Staged(staged) if !staged.guarded)
    }

    /// The registers that its kernel is expected to spill, by an estimate that covers AMD only.
    pub fn expected_spills(&self) -> u32 {
        if let Design::Staged(staged) = &self.design { staged.expected_spills } else { 0 }
    }

    /// The same kernel, launched with another division of k.
    pub(crate) fn with_split(&self, split: Split) -> Self {
        Self(Properties { split, ..self.0.clone() })
    }

    /// Whether it multiplies bf16 slices of the inputs.
    pub fn is_sliced(&self) -> bool {
        self.native.is_some()
    }

    /// The type and transposes that the main loop reads.
    pub fn loop_family(&self) -> Family {
        if self.is_sliced() { slices::sliced_family(self.family) } else { self.family }
    }

    /// The k of one iteration as the main loop counts it, with each plane of any slices.
    pub fn loop_depth(&self) -> u32 {
        self.tile[2] * if self.is_sliced() { slices::planes(self.family.input) } else { 1 }
    }

    /// The k of a plane of slices: one step of the main loop.
    pub(crate) fn slice_depth(&self) -> u32 {
        match &self.design {
            Design::Staged(staged) => self.loop_depth() / staged.steps,
            _ => 16,
        }
    }

    /// The type of the sums that leave the main loop.
    pub fn sum(&self) -> DType {
        match &self.design {
            Design::Staged(staged) => staged.sum,
            Design::Tma(_) | Design::Thin(_) => self.family.input.compute(),
        }
    }

    /// The rows and columns of D that a block covers, and the k of one iteration.
    pub fn result_tile(&self) -> [u32; 3] {
        let [m, n, k] = self.tile;
        [if self.family.gating.is_none() { m } else { m / 2 }, n, k]
    }

    /// The rows and columns of D that one worker covers: a block, or a whole cluster.
    pub fn worker_tile(&self) -> [u32; 2] {
        let (tile, cluster) = (self.result_tile(), self.parameters.cluster.unwrap_or([1, 1]));
        [tile[0] * cluster[0], tile[1] * cluster[1]]
    }

    /// The k that it covers in one iteration.
    pub fn worker_depth(&self) -> u32 {
        self.tile[2] * self.parameters.cluster_k.unwrap_or(1)
    }

    /// The workers that a device runs at once.
    pub fn workers(&self, limits: &Limits) -> u32 {
        let cluster = self.footprint.cluster_blocks;
        // Clusters cannot straddle groups of SMs, which strands a few unless each pair fills up.
        let strands = !(2 * self.resident_blocks).is_multiple_of(cluster);
        let units = if strands { limits.compute_units * 10 / 11 } else { limits.compute_units };
        (units * self.resident_blocks / cluster).max(1)
    }
}

/// The host does not know the groups' sizes, so nothing may rest on them.
fn check_for_groups(given: &Parameters) -> Result<(), Refusal> {
    require!(given.guarded != Some(false), "guarded", "a group can end anywhere in a tile");
    require!(given.stream_k != Some(true), "stream_k", "groups take no split of k");
    require!(given.split_k.unwrap_or(1) == 1, "split_k", "groups take no split of k");
    require!(given.cluster_k.unwrap_or(1) == 1, "cluster_k", "groups take no split of k");
    require!(given.slices != Some(true), "slices", "they take no groups");
    require!(given.main_loop != Some(MainLoop::Thin), "main_loop", "the thin loop takes no groups");
    Ok(())
}

/// No iteration may end within a group that it did not start in, and none of the staged loop may
/// straddle the end of a block.
fn check_for_quantisation(family: Family, given: &Parameters, tma: bool) -> Result<(), Refusal> {
    let is_thin = given.main_loop == Some(MainLoop::Thin);
    require!(!(is_thin && family.mixed), "main_loop", "the thin loop takes no mixed types");
    let (what, most) = match family.quantisation {
        Quantisation::None => return Ok(()),
        Quantisation::Blocks => ("block scales", if tma { 1024 } else { Scaling::BLOCK as u32 }),
        Quantisation::Packed(_) => ("packed weights", 1024),
    };
    require!(!is_thin, "main_loop", "the thin loop takes no {what}");
    let depth = given.macro_tile[2];
    require!(
        depth.is_power_of_two() && depth <= most,
        "macro_tile",
        "{what} need a depth that is a power of two up to {most}, not {depth}"
    );
    Ok(())
}

/// Bounds that keep all later arithmetic far from overflow.
fn check_ranges(given: &Parameters) -> Result<(), Refusal> {
    let within = |key, values: Option<&[u32]>, most: u32| match values
        .unwrap_or_default()
        .iter()
        .find(|value| !(1..=most).contains(value))
    {
        Some(value) => Err(Refusal { key, rule: format!("{value} is not between 1 and {most}") }),
        None => Ok(()),
    };
    within("macro_tile", Some(&given.macro_tile), 1024)?;
    within("waves", given.waves.as_ref().map(|waves| &waves[..]), 32)?;
    within("vector_width", given.vector_width.as_ref().map(|widths| &widths[..]), 32)?;
    within("cluster", given.cluster.as_ref().map(|cluster| &cluster[..]), 4)?;
    within("cluster_k", Some(given.cluster_k.as_slice()), 8)?;
    within("multiples", given.multiples.as_ref().map(|sizes| &sizes[..]), NO_MAX[0])?;
    within("stages", Some(given.stages.as_slice()), 16)?;
    within("occupancy", Some(given.occupancy.as_slice()), 16)?;
    within("prefetch", Some(given.prefetch.filter(|&tiles| tiles > 0).as_slice()), 64)?;
    within("split_k", Some(given.split_k.as_slice()), 1024)?;
    within("tile_order", Some(given.tile_order.map(i32::unsigned_abs).as_slice()), 1024)?;
    let both = given.stream_k == Some(true) && given.split_k.unwrap_or(1) > 1;
    require!(!both, "split_k", "stream_k chooses its own slices, so split_k must be 1");
    let (least, most) = (given.min_size.unwrap_or([0; 3]), given.max_size.unwrap_or(NO_MAX));
    let ordered = (0..3).all(|axis| least[axis] <= most[axis]);
    require!(ordered, "min_size", "{least:?} is above max_size {most:?}");
    Ok(())
}
