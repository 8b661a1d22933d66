//! One Tensile solution's parameters, turned into Macrotile's.

use macrotile_runtime::{Arch, InstructionChoice, Parameters, Problem};

use super::{
    is_off,
    nearest::{Built, nearest_kernel},
    problem_type::ProblemType,
};
use crate::{
    gather::Gathered,
    source::{Fault, Parsed},
    yaml::{FromNode, Node},
};

/// The parameters that have an effect. Forks over any other make no new candidates.
const KEYS: [&str; 21] = [
    "WorkGroup",
    "ThreadTile",
    "MatrixInstruction",
    "MIWaveGroup",
    "WavefrontSize",
    "MacroTile",
    "MacroTile0",
    "MacroTile1",
    "DepthU",
    "GlobalSplitU",
    "StreamK",
    "WorkGroupMapping",
    "AssertFree0ElementMultiple",
    "AssertFree1ElementMultiple",
    "AssertSummationElementMultiple",
    "AssertSizeMultiple",
    "AssertSizeEqual",
    "AssertSizeGreaterThan",
    "AssertSizeLessThan",
    "CustomKernelName",
    "EnableMatrixInstruction",
];

/// The values of [`KEYS`] in one solution, or in one choice of a fork.
#[derive(Clone, Copy, Default)]
pub struct Settings<'n, 'a>([Option<&'n Node<'a>>; KEYS.len()]);

/// A solution in Macrotile's terms, and its name if it makes a kernel.
pub struct Candidate {
    pub parameters: Parameters,
    pub name: Option<String>,
}

fn place(key: &str) -> Option<usize> {
    KEYS.iter().position(|known| known.eq_ignore_ascii_case(key))
}

pub fn has_effect(key: &str) -> bool {
    place(key).is_some()
}

impl<'n, 'a> Settings<'n, 'a> {
    /// Keeps the entries that have an effect, and lists the others as ignored.
    pub fn new(
        entries: impl IntoIterator<Item = (&'n str, &'n Node<'a>)>,
        found: &mut Gathered,
    ) -> Self {
        let mut settings = Self::default();
        for (key, value) in entries {
            match place(key) {
                Some(place) => settings.0[place] = Some(value).filter(|value| !value.is_null()),
                None => found.ignore(key),
            }
        }
        settings
    }

    /// These settings, overridden by `later`.
    pub fn with(self, later: &Self) -> Self {
        Self(std::array::from_fn(|place| later.0[place].or(self.0[place])))
    }

    /// Adds this solution to the candidates or to the rejections. `line` is where it begins.
    pub fn add(
        &self,
        problem_type: &ProblemType,
        arch: Arch,
        line: u64,
        found: &mut Gathered,
    ) -> Parsed<Option<Candidate>> {
        let family = problem_type.family;
        let geometry = match self.geometry(found)? {
            Ok(geometry) => geometry,
            Err(rule) => {
                found.reject(family, line, rule);
                return Ok(None);
            }
        };
        let mut plain = Parameters {
            split_k: self.read::<i32>("GlobalSplitU")?.filter(|&n| n > 1).map(i32::unsigned_abs),
            stream_k: self.node("StreamK").is_some_and(|mode| !is_off(mode)).then_some(true),
            tile_order: match self.read::<i32>("WorkGroupMapping")? {
                None | Some(8) => None,
                Some(0) => Some(1),
                Some(width) => Some(width.clamp(-1024, 1024)),
            },
            ..self.asserted_sizes(problem_type.batched)?
        };
        if !family.grouping.is_none() {
            // Groups take no split of k, and the tile serves without one.
            (plain.split_k, plain.stream_k) = (None, None);
        }
        let depth = self.read::<i32>("DepthU")?.and_then(|depth| u32::try_from(depth).ok());
        // Where Tensile would search, start at 64 bytes of k.
        let usual_depth = (64 / family.input.bytes() as u32).max(8);
        plain.macro_tile = [geometry.tile[0], geometry.tile[1], depth.unwrap_or(usual_depth)];
        // Tensile's waves suit its instruction, so they are not kept without it.
        let waves = geometry.instruction.and(geometry.waves);
        let asked = Parameters { instruction: geometry.instruction, waves, ..plain };
        match nearest_kernel(arch, family, asked) {
            Ok(Built { parameters, solution, why_shallower }) => {
                if let Some(why) = why_shallower.filter(|_| depth.is_some()) {
                    let how = format!("k is {}, because {why}", solution.tile[2]);
                    found.change(family, asked.macro_tile, &how);
                }
                found.add_candidate(family, parameters);
                Ok(Some(Candidate { parameters, name: Some(solution.name.clone()) }))
            }
            Err(refusal) => {
                found.reject_candidate(family, plain.macro_tile, line, refusal);
                Ok(Some(Candidate { parameters: plain, name: None }))
            }
        }
    }

    fn node(&self, key: &str) -> Option<&'n Node<'a>> {
        self.0[place(key)?]
    }

    fn read<T: FromNode>(&self, key: &str) -> Parsed<Option<T>> {
        self.node(key).map(Node::read).transpose().map_err(|fault| fault.of(key))
    }

    fn geometry(&self, found: &mut Gathered) -> Parsed<Result<Geometry, String>> {
        let [w0, w1, local_split] = self.read::<[u32; 3]>("WorkGroup")?.unwrap_or([16, 16, 1]);
        let [t0, t1] = self.read::<[u32; 2]>("ThreadTile")?.unwrap_or([4, 4]);
        if local_split > 1 {
            found.ignore("LocalSplitU");
        }
        // Some logic writes a missing instruction as [[]], or leaves one in that is switched off.
        let given =
            self.node("MatrixInstruction").filter(|node| !node.one_or_many().iter().all(is_off));
        let given = given.filter(|_| !self.node("EnableMatrixInstruction").is_some_and(is_off));
        let numbers: Vec<u32> = given
            .map_or(Ok(Vec::new()), Node::read)
            .map_err(|fault| fault.of("MatrixInstruction"))?;
        let stored = self.read("MacroTile0")?.zip(self.read("MacroTile1")?);
        let mut geometry = match numbers[..] {
            [] => {
                Geometry { tile: [product(&[w0, t0]), product(&[w1, t1])], ..Geometry::default() }
            }
            [m, n, k, b, bm, r0, r1, g0, g1] if !numbers.contains(&0) => {
                Geometry::of_instruction([m, n, k, b], bm, [r0, r1], [g0, g1])
            }
            [m, n, k, b] if !numbers.contains(&0) => {
                if stored.is_none() && !t1.is_multiple_of(m) {
                    return Ok(Err(format!(
                        "ThreadTile's {t1} is not a multiple of the instruction's {m}"
                    )));
                }
                let wave_size = self.read::<u32>("WavefrontSize")?.unwrap_or(64).max(1);
                let (waves, across) = ((product(&[w0, w1]) / wave_size).max(1), w0.max(m) / m);
                let bm = across.min(b);
                let g0 = (across / bm).min(waves);
                Geometry::of_instruction([m, n, k, b], bm, [t0, t1 / n], [g0, waves / g0])
            }
            _ => {
                let line = given.map_or(0, |node| node.line);
                let rule = "MatrixInstruction: expected four or nine positive numbers, or none";
                return Err(Fault::at(line, rule));
            }
        };
        if let Some((m, n)) = stored {
            geometry.tile = [m, n];
            geometry.waves = self.read("MIWaveGroup").unwrap_or_default().or(geometry.waves);
        } else if self.node("CustomKernelName").is_some_and(|name| !is_off(name)) {
            return Ok(
                Err("CustomKernelName is refused: its assembly states no macro tile".into()),
            );
        }
        match self.read::<Vec<u32>>("MacroTile")?.filter(|wanted| !wanted.is_empty()) {
            Some(wanted) if wanted != geometry.tile => {
                Ok(Err(format!("MacroTile {wanted:?} filters out the tile {:?}", geometry.tile)))
            }
            _ => Ok(Ok(geometry)),
        }
    }

    /// The `Assert` keys, as an exact-fit range.
    fn asserted_sizes(&self, batched: bool) -> Parsed<Parameters> {
        const MOST: u32 = Problem::MAX_SIZE as u32;
        let (mut multiples, mut least, mut most) = ([1; 3], [0; 3], [MOST; 3]);
        let keys =
            ["Free0", "Free1", "Summation"].map(|index| format!("Assert{index}ElementMultiple"));
        for (multiple, key) in multiples.iter_mut().zip(keys) {
            *multiple = self.read::<u32>(&key)?.unwrap_or(1).max(1);
        }
        for rule in ["Multiple", "Equal", "GreaterThan", "LessThan"] {
            let key = format!("AssertSize{rule}");
            for (index, value) in self.node(&key).into_iter().flat_map(Node::entries) {
                // Kernels take any batch, so an assertion about it needs no keeping.
                let indices = ["0", "1", if batched { "3" } else { "2" }];
                let Some(axis) = indices.iter().position(|&own| own == index) else { continue };
                let size = value.read::<i64>().map_err(|fault| fault.of(&key))?;
                if size < 0 {
                    continue;
                }
                let size = size.min(MOST.into()) as u32;
                match rule {
                    "Multiple" => {
                        multiples[axis] = least_common_multiple(multiples[axis], size.max(1))
                    }
                    "Equal" => (least[axis], most[axis]) = (size, size),
                    "GreaterThan" => least[axis] = least[axis].max(size + 1),
                    _ => most[axis] = most[axis].min(size.saturating_sub(1)),
                }
            }
        }
        Ok(Parameters {
            multiples: (multiples != [1; 3]).then_some(multiples),
            min_size: (least != [0; 3]).then_some(least),
            max_size: (most != [MOST; 3]).then_some(most),
            ..Parameters::default()
        })
    }
}

#[derive(Default)]
struct Geometry {
    tile: [u32; 2],
    instruction: Option<InstructionChoice>,
    waves: Option<[u32; 2]>,
}

impl Geometry {
    /// The tile of waves that each repeat an instruction of `blocks` blocks, `blocks_m` along M.
    fn of_instruction(
        [m, n, k, blocks]: [u32; 4],
        blocks_m: u32,
        repeats: [u32; 2],
        waves: [u32; 2],
    ) -> Self {
        let tile_m = product(&[m, blocks_m, repeats[0], waves[0]]);
        let tile_n = product(&[n, blocks / blocks_m, repeats[1], waves[1]]);
        let instruction = (blocks == 1).then_some(InstructionChoice::Matrix([m, n, k]));
        Self { tile: [tile_m, tile_n], instruction, waves: Some(waves) }
    }
}

fn product(factors: &[u32]) -> u32 {
    factors.iter().fold(1, |product, &factor| product.saturating_mul(factor))
}

fn least_common_multiple(x: u32, y: u32) -> u32 {
    let (mut divisor, mut rest) = (x, y);
    while rest != 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    (x / divisor).saturating_mul(y)
}
