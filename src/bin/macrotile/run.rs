//! `macrotile run`: one checked problem, or the product of `.npy` files.

use std::{
    path::{Path, PathBuf},
    rc::Rc,
};

use anyhow::{Context as _, Result};
use clap::Args;
use macrotile::{
    Context, Error, Matrix, Operand, PerOperand, Plan, Problem, Scratch, formats::Workload,
    gemm_with_allocator,
};
use macrotile_sweep::check::{Allocation, Case, Data, Rig};

use crate::{
    file_product::{FileProduct, refusal},
    files::{Inputs, ReadOnce},
    flags::{CatalogFlags, DeviceFlag, ModeFlag, ProblemFlags},
    npy::{self, Array},
    progress::{self, say},
};

/// What only a made-up problem has; files state their own sizes, layouts and terms.
const SIZE_FLAGS: [&str; 19] = [
    "m",
    "n",
    "k",
    "input_b",
    "packing",
    "trans",
    "batch",
    "grouping",
    "gather",
    "scatter",
    "lda",
    "ldb",
    "ldc",
    "bias_axis",
    "bias_type",
    "gating",
    "with_aux",
    "scaling_a",
    "scaling_b",
];

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    problem: ProblemFlags,
    /// The length of each group [default: random ones that fill the cut]
    #[arg(long, value_name = "N,N,...", value_delimiter = ',', conflicts_with = "a")]
    group_sizes: Vec<u32>,
    /// Multiply this .npy file by --b, as NumPy's A @ B does, instead of checking a problem
    #[arg(long, value_name = "A.npy", requires_all = ["b", "out"], conflicts_with_all = SIZE_FLAGS)]
    a: Option<PathBuf>,
    /// The right factor
    #[arg(long, value_name = "B.npy", requires = "a")]
    b: Option<PathBuf>,
    /// A matrix to add, times --beta
    #[arg(long, value_name = "C.npy", requires = "a")]
    c: Option<PathBuf>,
    /// A vector to add, of shape (n,) or (m, 1)
    #[arg(long, value_name = "FILE", requires = "a")]
    bias: Option<PathBuf>,
    /// A's scales: one value, or of shape (m, 1)
    #[arg(long, value_name = "FILE", requires = "a")]
    scale_a: Option<PathBuf>,
    /// B's scales: one value, or of shape (1, n)
    #[arg(long, value_name = "FILE", requires = "a")]
    scale_b: Option<PathBuf>,
    /// A second B, which makes the result activation(A @ GATE) * (A @ B)
    #[arg(long, value_name = "GATE.npy", requires = "a")]
    gate: Option<PathBuf>,
    /// The gate's bias
    #[arg(long, value_name = "FILE", requires = "gate")]
    gate_bias: Option<PathBuf>,
    /// The gate's scales
    #[arg(long, value_name = "FILE", requires = "gate")]
    gate_scale: Option<PathBuf>,
    /// The end of each group, which makes the product a grouped one as in torch._grouped_mm
    #[arg(long, value_name = "FILE", requires = "a")]
    offsets: Option<PathBuf>,
    /// For each row of a product with groups of rows, which of A's it multiplies
    #[arg(long, value_name = "FILE", requires = "offsets")]
    rows: Option<PathBuf>,
    /// For each of them, its place in the result
    #[arg(long, value_name = "FILE", requires = "offsets")]
    out_rows: Option<PathBuf>,
    /// Where activation(alpha A @ B + beta C + bias) is written
    #[arg(long, value_name = "D.npy", requires = "a")]
    out: Option<PathBuf>,
    /// Where the activation's argument is written
    #[arg(long, value_name = "AUX.npy", requires = "a")]
    aux: Option<PathBuf>,
    #[command(flatten)]
    catalog: CatalogFlags,
    #[command(flatten)]
    mode: ModeFlag,
    #[command(flatten)]
    device: DeviceFlag,
}

pub fn run(flags: Flags) -> Result<()> {
    if flags.a.is_some() { multiply_files(&flags) } else { check_problem(&flags) }
}

impl Flags {
    fn files(&self) -> impl Iterator<Item = (Operand, &Path)> {
        let files = [
            (Operand::A, &self.a),
            (Operand::B, &self.b),
            (Operand::C, &self.c),
            (Operand::Gate, &self.gate),
            (Operand::Bias, &self.bias),
            (Operand::GateBias, &self.gate_bias),
            (Operand::ScaleA, &self.scale_a),
            (Operand::ScaleB, &self.scale_b),
            (Operand::GateScale, &self.gate_scale),
            (Operand::Offsets, &self.offsets),
            (Operand::Rows, &self.rows),
            (Operand::OutRows, &self.out_rows),
            (Operand::Out, &self.out),
            (Operand::Aux, &self.aux),
        ];
        files.into_iter().filter_map(|(operand, path)| Some((operand, path.as_deref()?)))
    }

    fn results(&self) -> impl Iterator<Item = (Operand, &Path)> {
        self.files().filter(|file| file.0.is_result())
    }
}

/// Opens the device, plans, and says what will run.
fn plan(flags: &Flags, problem: &Problem) -> Result<(Context, std::sync::Arc<Plan>)> {
    let mut inputs = Inputs::default();
    let (context, _) = flags.catalog.context(&mut inputs, flags.device.open()?)?;
    flags.mode.apply(context.selector())?;
    flags.results().try_for_each(|(operand, path)| inputs.protect(operand.name(), path))?;
    let bar = progress::bar("Planning, and compiling what is not cached", 1);
    let plan = context.plan(problem, u64::MAX)?;
    drop(bar);
    let (info, solution, fit) = (context.device().info(), plan.solution(), plan.fit());
    let [m, n, k] = solution.tile;
    say!("Device:   {} ({})", info.id, info.name)?;
    say!("Solution: {}", solution.name)?;
    say!("Fit:      {} for the tile {m}x{n}x{k}", if fit.exact { "exact" } else { "edge" })?;
    Ok((context, plan))
}

fn check_problem(flags: &Flags) -> Result<()> {
    let problem = flags.problem.problem()?;
    let workload = Workload::new(problem)
        .with_scalars(flags.problem.alpha, flags.problem.beta.unwrap_or_default());
    let case = Case::of_workload(&workload.with_group_sizes(flags.group_sizes.clone())?);
    Rig::host_bytes(&case)?;
    let (context, plan) = plan(flags, &problem)?;
    let case = case.with_data(Data::Reals);
    say!("Problem:  {case}")?;
    let mut rig = Rig::new(context.device(), Allocation::usual(context.device()))?;
    let checked = rig.load(&case)?.check(plan.workspace_bytes(), |operands, workspace, stream| {
        // SAFETY: the trial holds this problem's operands on the plan's device, and waits.
        unsafe { plan.launch(operands, workspace, stream.raw()) }
    });
    let largest_error = checked.context("the check failed")?;
    say!(
        "Check:    passed; all {} elements are within their bounds (largest error {largest_error:.1e})",
        problem.m * problem.n * problem.entries(Matrix::D),
    )?;
    Ok(())
}

fn multiply_files(flags: &Flags) -> Result<()> {
    let files = read_files(flags)?;
    let mut product = FileProduct::new(&flags.problem, &files)?;
    let (shape, output) = (product.shape.clone(), product.output);
    for (operand, _) in flags.results() {
        product.hold(operand, &shape, output, npy::zeros(&shape, output)?);
    }
    let (folded, problem) = product.fold(&files)?;
    product.check_groups(&problem)?;
    let scalars = [product.gemm.alpha, product.gemm.beta];

    let (context, _) = plan(flags, &problem)?;
    let (device, stream) = (context.device(), context.device().stream()?);
    let (mut buffers, mut workspace) = (PerOperand::<Scratch>::default(), Scratch::default());
    for (operand, _) in product.gemm.arrays() {
        let bytes = &product.elements[operand as usize];
        stream.write(buffers[operand as usize].reserve(device, bytes.len())?, 0, bytes)?;
    }
    let outcome =
        folded.for_each(&buffers.each_ref().map(Scratch::address), scalars, |problem, operands| {
            let allocate = |bytes| Ok(workspace.reserve(device, bytes)?.address());
            // SAFETY: the buffers hold the arrays, and outlive the reads below, which wait.
            unsafe { gemm_with_allocator(&context, problem, operands, stream.raw(), allocate) }
        });
    outcome.map_err(refusal)?;
    for (operand, path) in flags.results() {
        let bytes = &mut product.elements[operand as usize];
        stream.read(buffers[operand as usize].reserve(device, bytes.len())?, 0, bytes)?;
        let written = npy::write(path, &shape, output, bytes)?;
        say!("Wrote:    {}, {written} {shape:?}", path.display())?;
    }
    Ok(())
}

/// Reads the inputs, and refuses results that would replace one of them or each other.
fn read_files(flags: &Flags) -> Result<PerOperand<Option<Rc<Array>>>> {
    let (mut read, mut files) = (ReadOnce::default(), PerOperand::default());
    for (operand, path) in flags.files().filter(|file| !file.0.is_result()) {
        files[operand as usize] = Some(read.get(path, Array::read)?);
    }
    flags.results().try_for_each(|(operand, path)| read.protect(operand.name(), path))?;
    // A file that does not exist yet is known by its directory.
    let resolved = |path: &Path| {
        let path = std::path::absolute(path).ok()?;
        path.canonicalize()
            .ok()
            .or_else(|| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?)))
    };
    if let [Some(out), Some(aux)] = [&flags.out, &flags.aux].map(|it| resolved(it.as_ref()?))
        && out == aux
    {
        return Err(Error::argument("aux", "it is the same file as --out").into());
    }
    Ok(files)
}
