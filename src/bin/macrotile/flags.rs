//! The groups of flags that commands share.

use std::{path::PathBuf, sync::Arc};

use clap::Args;
use macrotile::{
    Activation, Arch, Axis, BiasVector, Catalog, Coefficient, Complex64, Context, Cut, DType,
    Device, DeviceId, Error, Family, Gating, Grouping, Groups, Matrix, Packing, Problem,
    Quantisation, Result, Scaling, Selector, Store, Trans, environment, generator::Jit,
};

use crate::{files::Inputs, progress};

/// PROBLEM: one column-major GEMM.
#[derive(Args, Debug)]
#[command(allow_negative_numbers = true)]
pub struct ProblemFlags {
    /// Rows of D
    #[arg(short, long)]
    pub m: Option<u64>,
    /// Columns of D
    #[arg(short, long)]
    pub n: Option<u64>,
    /// The length of each sum
    #[arg(short, long)]
    pub k: Option<u64>,
    /// The type of A and B [default: f32]
    #[arg(long = "type", value_name = "TYPE")]
    pub input: Option<DType>,
    /// B's own type: e5m2 with e4m3, or the reverse [default: --type]
    #[arg(long = "type-b", value_name = "TYPE")]
    pub input_b: Option<DType>,
    /// Make A packed weights: int4, int4_zeros, int8, f8e4m3 or mxfp4, with any size of group as in int4_g64
    #[arg(long, value_name = "FORMAT")]
    pub packing: Option<Packing>,
    /// The type of C and D [default: by --type]
    #[arg(long, value_name = "TYPE")]
    pub output: Option<DType>,
    /// The operations on A and B, each N, T or C
    #[arg(long, default_value = "NN")]
    pub trans: Trans,
    /// The number of products, or of groups
    #[arg(long, default_value_t = 1)]
    pub batch: u64,
    /// Cut m, n or k into --batch groups, each with its own bias and scales; gathered cuts n and takes B's columns by index
    #[arg(long, value_name = "KIND", default_value_t)]
    pub grouping: Grouping,
    /// The columns of a B that is gathered [default: n]
    #[arg(long, value_name = "COLUMNS")]
    pub gather: Option<u32>,
    /// Place the columns of groups of n by index
    #[arg(long)]
    pub scatter: bool,
    /// Elements between the columns of A, and of a gate, or bytes if they are packed [default: tight]
    #[arg(long)]
    pub lda: Option<u64>,
    /// Elements between the columns of B [default: tight]
    #[arg(long)]
    pub ldb: Option<u64>,
    /// Elements between the columns of C, D and aux [default: tight]
    #[arg(long)]
    pub ldc: Option<u64>,
    /// The product's factor, such as 2 or 1-0.5i
    #[arg(long, default_value = "1", allow_hyphen_values = true)]
    pub alpha: Complex64,
    /// C's factor [default: 1 with --c, else 0]
    #[arg(long, allow_hyphen_values = true)]
    pub beta: Option<Complex64>,
    /// Add a bias with a value for each row, or for each column, of D
    #[arg(long, value_name = "row|column")]
    pub bias_axis: Option<Axis>,
    /// The bias's type: D's, or f32 with a narrower D [default: D's]
    #[arg(long, value_name = "TYPE", requires = "bias_axis")]
    pub bias_type: Option<DType>,
    /// The function applied last, such as relu, gelu, gelu_erf or silu
    #[arg(long, default_value_t)]
    pub activation: Activation,
    /// Multiply by the activated product of a second A: none, separate or interleaved
    #[arg(long, default_value_t)]
    pub gating: Gating,
    /// Also write the activation's argument
    #[arg(long)]
    pub with_aux: bool,
    /// A's scales: none, tensor (one), vector (one for each row of D), block_1x128 or block_128x128
    #[arg(long, value_name = "SCALING", default_value_t)]
    pub scaling_a: Scaling,
    /// B's scales: none, tensor (one), vector (one for each column of D), block_1x128 or block_128x128
    #[arg(long, value_name = "SCALING", default_value_t)]
    pub scaling_b: Scaling,
}

impl ProblemFlags {
    /// The problem, which is valid.
    pub fn problem(&self) -> Result<Problem> {
        let size = |name, size: Option<u64>| {
            size.ok_or_else(|| Error::argument(name, "a problem needs -m, -n and -k"))
        };
        let sizes = [size("m", self.m)?, size("n", self.n)?, size("k", self.k)?];
        let input = self.input.unwrap_or(DType::F32);
        let mut problem =
            Problem::new(input, self.trans, sizes).with_batch(self.batch).with_gating(self.gating);
        problem.b.dtype = self.input_b.unwrap_or(input);
        problem = self.packing.map_or(problem, |packing| problem.with_packing(packing));
        if let Some(groups) = self.groups(problem.n)? {
            problem = problem.with_groups(groups, self.batch);
        }
        let output = self.output.unwrap_or(problem.output);
        (problem.output, problem.a.scaling, problem.b.scaling) =
            (output, self.scaling_a, self.scaling_b);
        let epilogue = &mut problem.epilogue;
        epilogue.reads_c = self.beta.is_some_and(|beta| !Coefficient::Host(beta).is_zero(output));
        epilogue.bias =
            self.bias_axis.map(|axis| BiasVector { axis, dtype: self.bias_type.unwrap_or(output) });
        epilogue.activation = self.activation;
        epilogue.aux = self.with_aux.then_some(problem.d);
        for matrix in Vec::from_iter(problem.matrices()) {
            let ld = match matrix {
                Matrix::A | Matrix::Gate => self.lda,
                Matrix::B => self.ldb,
                Matrix::C | Matrix::D | Matrix::Aux => self.ldc,
            };
            problem = ld.map_or(problem, |ld| problem.with_ld(matrix, ld));
        }
        let problem = problem.with_vectors_per_group();
        problem.validate().map(|()| problem)
    }

    fn groups(&self, n: u64) -> Result<Option<Groups>> {
        let gathers = self.grouping == Grouping::Gathered;
        if self.gather.is_some() && !gathers {
            return Err(Error::argument("gather", "it needs --grouping gathered"));
        }
        if self.scatter && self.grouping.cut() != Some(Cut::N) {
            return Err(Error::argument("scatter", "it needs --grouping n or gathered"));
        }
        let gather_from = gathers.then(|| self.gather.unwrap_or(n as u32));
        Ok(self.grouping.cut().map(|cut| Groups {
            gather_from,
            scatter: self.scatter,
            ..Groups::new(cut)
        }))
    }
}

/// Narrows a command to some types, transposes and kinds of quantisation.
#[derive(Args, Debug)]
pub struct FamilyFlags {
    /// Only these types of A and B
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',')]
    pub inputs: Vec<DType>,
    /// Only these types of C and D
    #[arg(long = "output", value_name = "TYPE", value_delimiter = ',')]
    pub outputs: Vec<DType>,
    /// Only these transposes
    #[arg(long, value_delimiter = ',')]
    pub trans: Vec<Trans>,
    /// Only those where B is e5m2 with an A of e4m3, or the reverse
    #[arg(long)]
    pub mixed: bool,
    /// Only these kinds: none, blocks for block scales, or a format of packed weights such as int4
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    pub quantisation: Vec<Quantisation>,
}

impl FamilyFlags {
    /// Whether every flag that was given allows a family.
    pub fn allow(&self, family: Family) -> bool {
        let layout = |trans: &Trans| trans.layout() == family.trans.layout();
        (self.inputs.is_empty() || self.inputs.contains(&family.input))
            && (self.outputs.is_empty() || self.outputs.contains(&family.output))
            && (self.trans.is_empty() || self.trans.iter().any(layout))
            && (!self.mixed || family.mixed)
            && (self.quantisation.is_empty() || self.quantisation.contains(&family.quantisation))
    }

    /// Whether they allow it, and either a solutions file names it or a flag asks for each way in
    /// which it is quantised.
    pub fn select(&self, family: Family, is_named: bool) -> bool {
        let is_asked_for = self.mixed == family.mixed
            && (family.quantisation.is_none() || !self.quantisation.is_empty())
            && (!family.output.is_fp8() || !self.outputs.is_empty());
        self.allow(family) && (is_named || is_asked_for)
    }
}

/// `--device`.
#[derive(Args, Debug)]
pub struct DeviceFlag {
    /// auto, hip:0, cuda:0 or emulator:gfx942 [default: MACROTILE_DEVICE, else auto]
    #[arg(long)]
    pub device: Option<DeviceId>,
}

impl DeviceFlag {
    /// Opens the device. `auto` without a GPU takes the emulator, and says so.
    pub fn open(&self) -> Result<Device> {
        let id = match self.device {
            Some(id) => id,
            None => DeviceId::from_env()?.unwrap_or_default(),
        };
        match Device::open(id) {
            Err(Error::Missing { what, .. }) if id == DeviceId::Auto => {
                let emulator = DeviceId::Emulator(Arch::GFX942);
                tracing::info!("{what}");
                progress::note(format_args!(
                    "No GPU was found, so this runs on {emulator}; see `macrotile devices`."
                ));
                Device::open(emulator)
            }
            opened => opened,
        }
    }
}

/// `--batch-invariant`.
#[derive(Args, Debug)]
pub struct ModeFlag {
    /// Keep to kernels that give the same bits at any m, n and batch [default: MACROTILE_BATCH_INVARIANT]
    #[arg(long)]
    batch_invariant: bool,
}

impl ModeFlag {
    /// Puts a selector, and so any context that it belongs to, in the mode.
    pub fn apply(&self, selector: &Selector) -> Result<()> {
        selector.set_batch_invariant(self.batch_invariant || environment::batch_invariant()?);
        Ok(())
    }
}

/// `--solutions` and `--logic`.
#[derive(Args, Debug)]
pub struct CatalogFlags {
    /// Take the candidates from this file instead of the built-in ones, or beside them if it says `extends: builtin`
    #[arg(long, value_name = "FILE")]
    pub solutions: Vec<PathBuf>,
    /// Put this table, or this directory's, over the others
    #[arg(long, value_name = "FILE")]
    pub logic: Vec<PathBuf>,
}

impl CatalogFlags {
    /// The files' candidates, after the built-in ones with `MACROTILE_LOGIC` unless they replace
    /// those; then `--logic`.
    pub fn catalog(&self, inputs: &mut Inputs, arch: Arch) -> Result<Catalog> {
        let (mut catalog, named) = (Catalog::default(), inputs.solutions(&self.solutions, arch)?);
        if self.solutions.is_empty() || named.extends_builtin {
            catalog = macrotile::builtin_catalog(arch)?;
            catalog.logic.extend(inputs.logic(&macrotile::user_logic_files()?, arch)?);
        }
        catalog.recipes.extend(named.recipes);
        for path in &self.logic {
            catalog.logic.extend(inputs.logic(&macrotile::logic_files(path)?, arch)?);
        }
        Ok(catalog)
    }

    /// A context with this catalog and the disk cache, and the generator behind it.
    pub fn context(&self, inputs: &mut Inputs, device: Device) -> Result<(Context, Arc<Jit>)> {
        let catalog = self.catalog(inputs, device.info().target.arch)?;
        let jit = Arc::new(Jit::new(Store::cache()));
        Ok((Context::new(device, catalog, jit.clone(), Store::cache()), jit))
    }
}
