//! A call to rocBLAS or hipBLASLt. Their bench commands, result tables and profiles name arguments
//! alike. A command means what its bench would run, after that bench's defaults and corrections.

use std::collections::BTreeMap;

use macrotile_runtime::{
    Activation, Arch, Axis, Batching, BiasVector, Complex64, DType, Matrix, Op, Problem, Scaling,
    Trans,
};

use crate::{
    gather::Gathered,
    source::{quote, rule_of},
    table::whole_number,
    workload::{UNMIXED, Workload, has_ocp_fp8, usable_bias_type},
    yaml::Node,
};

const UNREAD_GROUPS: &str = "groups are read only from Macrotile's own problem lists";

/// The arguments that shape the problem. The rest are listed as ignored.
const USED: &str = "function precision a_type b_type c_type d_type compute_type compute_input_typea
    compute_input_typeb math_mode transa transb m n k batch_count batch_mode lda ldb ldc ldd
    stride_a stride_b stride_c stride_d any_stride alpha alphai beta betai call_count grouped_gemm
    bias_vector bias_type activation_type use_e lde stride_e scalea scaleb scalealpha_vector";

/// What both benches take for a size that a command leaves out, and rocblas-bench for a leading
/// dimension. Its batch strides are the square of this.
const BENCH_DEFAULT: u64 = 128;

#[derive(Clone, Copy, PartialEq)]
pub enum Library {
    Rocblas,
    Hipblaslt,
}

/// Arguments by name, all in lower case.
pub struct Call<'a> {
    arguments: BTreeMap<&'a str, &'a str>,
    library: Library,
    /// Whether these are a bench's flags, and not the record of a call that was made.
    is_command: bool,
}

/// A GEMM function of either library.
#[derive(Clone, Copy)]
struct Function {
    /// The type when no argument gives one.
    precision: &'static str,
    /// `Single` if the function ignores a batch count.
    batching: Batching,
    /// Whether D is apart from C, and the types may differ.
    extended: bool,
}

impl<'a> Call<'a> {
    /// Reads a command, from the bench's name to the end of its arguments.
    pub fn from_command(command: &'a str) -> Self {
        let library =
            if command.starts_with("hip") { Library::Hipblaslt } else { Library::Rocblas };
        let mut call = Self { arguments: BTreeMap::new(), library, is_command: true };
        let is_flag = |word: &str| word.starts_with('-') && word.parse::<f64>().is_err();
        let words =
            command.split(|letter: char| letter.is_whitespace() || "=\\\"'`".contains(letter));
        let mut words = words.filter(|word| !word.is_empty()).skip(1).peekable();
        while let Some(word) = words.next() {
            if is_flag(word) {
                let value = words.next_if(|word| !is_flag(word)).unwrap_or_default();
                call.insert(word.trim_start_matches('-'), value);
            }
        }
        call
    }

    /// Reads a profile's entry. A list or a mapping is no usable value.
    pub fn from_mapping(node: &'a Node) -> Self {
        let is_matmul = node.get("function").and_then(Node::as_text) == Some("matmul");
        let library = if is_matmul { Library::Hipblaslt } else { Library::Rocblas };
        let arguments = node.entries().map(|(key, value)| (key, value.as_text().unwrap_or("")));
        Self::from_record(library, arguments)
    }

    /// Reads the arguments of a call that was made.
    pub fn from_record(
        library: Library,
        arguments: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Self {
        let mut call = Self { arguments: BTreeMap::new(), library, is_command: false };
        arguments.for_each(|(name, value)| call.insert(name, value));
        call
    }

    fn insert(&mut self, name: &'a str, value: &'a str) {
        let name = match name {
            "f" | "rocblas_function" => "function",
            "r" => "precision",
            "transposea" => "transa",
            "transposeb" => "transb",
            "sizem" | "sizen" | "sizek" => &name[4..],
            "batch" => "batch_count",
            "swizzlea" => "swizzle_a",
            "swizzleb" => "swizzle_b",
            other => other,
        };
        // hipblaslt-bench collects these for the members of a group, and runs the first.
        let collects = ["m", "n", "k"].contains(&name)
            || name.starts_with("ld")
            || name.starts_with("stride_");
        if !(self.library == Library::Hipblaslt && collects && self.text(name).is_some()) {
            self.arguments.insert(name, value);
        }
    }

    /// The call's problem on `arch`, unless it is not a GEMM.
    pub fn workload(
        &self,
        arch: Option<Arch>,
        found: &mut Gathered,
    ) -> Result<Option<Workload>, String> {
        let Some(function) = self.function(found)? else { return Ok(None) };
        let unused = |name: &&&str| !USED.split_ascii_whitespace().any(|used| used == **name);
        self.arguments.keys().filter(unused).for_each(|name| found.ignore(name));
        self.refuse_what_cannot_run()?;

        let [input, input_b, output] = self.types(function, arch)?;
        let op = |name| {
            let op = self.text(name).map_or(Ok(Op::N), str::parse);
            op.map_err(|error| format!("{name}: {}", rule_of(error)))
        };
        let size = |name| {
            let size = self.whole(name)?.or(self.is_command.then_some(BENCH_DEFAULT));
            size.ok_or_else(|| format!("the call has no {name}"))
        };
        let sizes = [size("m")?, size("n")?, size("k")?];
        let mut problem = Problem::new(input, Trans(op("transa")?, op("transb")?), sizes);
        (problem.b.dtype, problem.output) = (input_b, output);
        if function.batching != Batching::Single {
            problem = problem.with_batch(self.whole("batch_count")?.unwrap_or(1));
        }
        if function.batching == Batching::Pointers {
            problem.batching = Batching::Pointers;
        }
        let problem = self.with_epilogue(self.lay_out(problem, function)?, arch, found)?;
        let workload = Workload::new(problem).with_scalars(
            self.scalar(["alpha", "alphai"], 1.0, input)?,
            self.scalar(["beta", "betai"], 0.0, input)?,
        );
        Ok(Some(Workload { count: self.whole("call_count")?.unwrap_or(1), ..workload }))
    }

    /// The function, if it is a GEMM. Any other is listed as ignored.
    fn function(&self, found: &mut Gathered) -> Result<Option<Function>, String> {
        if let Some(file) = self.text("yaml").or(self.text("data")) {
            return Err(format!("the command takes its problems from the file {}", quote(file)));
        }
        let has_size = ["m", "n", "k"].into_iter().any(|size| self.text(size).is_some());
        let implied = (self.library == Library::Hipblaslt && has_size).then_some("matmul");
        let name = self.text("function").or(implied).ok_or("the command names no function")?;
        if name == "matmul" {
            let batching = match self.whole("batch_mode")?.unwrap_or(0) {
                0 => Batching::Strided,
                1 => Batching::Pointers,
                mode => return Err(format!("batch_mode {mode} is neither 0 nor 1")),
            };
            return Ok(Some(Function { precision: "f16_r", batching, extended: true }));
        }
        if name.contains("gemm_grouped") {
            return Err(format!("{name} is refused: {UNREAD_GROUPS}"));
        }
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        {
            return Err(format!("{} is not a function's name", quote(name)));
        }
        let function = rocblas_function(name);
        if function.is_none() {
            found.ignore(name);
        }
        Ok(function)
    }

    fn refuse_what_cannot_run(&self) -> Result<(), String> {
        if self.is_on("grouped_gemm") {
            return Err(format!("grouped_gemm is refused: {UNREAD_GROUPS}"));
        }
        if let Some(name) = ["swizzle_a", "swizzle_b"].into_iter().find(|name| self.is_on(name)) {
            return Err(format!("{name} is refused: Macrotile reads no swizzled matrix"));
        }
        // Modes 1 and 2 are a scalar and a vector. The higher ones scale blocks.
        let is_block =
            |mode: &&str| mode.starts_with('b') || mode.parse().is_ok_and(|n: u64| n > 2);
        for name in ["scalea", "scaleb"] {
            if let Some(mode) = self.text(name).filter(is_block) {
                return Err(format!(
                    "{name} {mode} is refused: a trace's block scales are not read"
                ));
            }
        }
        Ok(())
    }

    /// Applies the leading dimensions and batch strides. Both benches raise one that is too small.
    fn lay_out(&self, mut problem: Problem, function: Function) -> Result<Problem, String> {
        let has_defaults = self.is_command && self.library == Library::Rocblas;
        for matrix in Matrix::ALL {
            if matrix == Matrix::D && !(function.extended && self.text("ldd").is_some()) {
                problem.d = problem.c;
            } else {
                let given = self.whole(matrix.ld_name())?;
                let ld = given.or(has_defaults.then_some(BENCH_DEFAULT)).unwrap_or(0);
                problem = problem.with_ld(matrix, ld.max(problem.layout(matrix).ld));
            }
            if problem.batching != Batching::Strided || matrix == Matrix::D && !function.extended {
                continue;
            }
            let default = (has_defaults && matrix != Matrix::D).then_some(BENCH_DEFAULT.pow(2));
            let Some(stride) = self.whole(matrix.stride_name())?.or(default) else { continue };
            let is_input = matches!(matrix, Matrix::A | Matrix::B);
            let is_raised = self.is_command
                && !self.is_on("any_stride")
                && (self.library == Library::Hipblaslt || !is_input);
            let tight = problem.with_ld(matrix, problem.layout(matrix).ld).layout(matrix).stride;
            problem.layout_mut(matrix).stride = match stride {
                _ if is_raised => stride.max(tight),
                // Outputs cannot share memory, so their stride of 0 was never set.
                0 if !is_input => tight,
                _ => stride,
            };
        }
        Ok(problem)
    }

    /// Adds the parts of hipBLASLt's epilogue that mean what ours do, and lists the others as ignored.
    fn with_epilogue(
        &self,
        mut problem: Problem,
        arch: Option<Arch>,
        found: &mut Gathered,
    ) -> Result<Problem, String> {
        let scaling = |name| match self.text(name) {
            _ if !self.is_on(name) => Scaling::None,
            Some("v" | "2") => Scaling::Vector,
            _ => Scaling::Tensor,
        };
        (problem.a.scaling, problem.b.scaling) = (scaling("scalea"), scaling("scaleb"));
        if self.is_on("scalealpha_vector") {
            // It has a value for each row of D, so any scale of A's folds into it.
            problem.a.scaling = Scaling::Vector;
        }
        // A backward pass writes the bias's gradient, reads E, and applies a derivative.
        if self.is_on("gradient") {
            let parts = ["bias_vector", "activation_type", "use_e"].into_iter();
            parts.filter(|name| self.is_on(name)).for_each(|name| found.ignore(name));
            return Ok(problem);
        }
        if self.is_on("bias_vector") {
            let named = self.text("bias_type").and_then(|name| self.dtype("", name, arch).ok());
            let usable = named.and_then(|named| usable_bias_type(named, problem.output));
            if named != usable {
                found.ignore("bias_type");
            }
            let dtype = usable.unwrap_or(problem.output);
            problem.epilogue.bias = Some(BiasVector { axis: Axis::Row, dtype });
        }
        match self.text("activation_type").unwrap_or("none") {
            "none" => {}
            "relu" => problem.epilogue.activation = Activation::Relu,
            "gelu" => problem.epilogue.activation = Activation::Gelu,
            "swish" | "silu" => problem.epilogue.activation = Activation::Silu,
            _ => found.ignore("activation_type"),
        }
        if self.is_on("use_e") {
            problem.epilogue.aux = Some(problem.d);
            let ld = self.whole("lde")?.unwrap_or(0).max(problem.m).max(1);
            problem = problem.with_ld(Matrix::Aux, ld);
            if problem.batching == Batching::Strided {
                let aux = problem.layout_mut(Matrix::Aux);
                aux.stride = aux.stride.max(self.whole("stride_e")?.unwrap_or(0));
            }
        }
        Ok(problem)
    }

    /// Those of A, of B and of D.
    fn types(&self, function: Function, arch: Option<Arch>) -> Result<[DType; 3], String> {
        let usual = self.text("precision").unwrap_or(function.precision);
        let named = |name, otherwise| self.dtype(name, self.text(name).unwrap_or(otherwise), arch);
        let a = named("a_type", usual)?;
        let compute = self.text("compute_type").filter(|_| function.extended).unwrap_or_default();
        let xf32 =
            compute == "x" || compute.ends_with("xf32_r") || self.text("math_mode") == Some("1");
        let input = if a == DType::F32 && xf32 { DType::Tf32 } else { a };
        if !function.extended {
            return Ok([input, input, a]);
        }
        let (b, d) = (named("b_type", usual)?, named("d_type", usual)?);
        let c = named("c_type", d.name())?;
        if !a.pairs_with(b) {
            return Err(format!("a_type {a} with b_type {b} is refused: {UNMIXED}"));
        }
        if c != d {
            return Err(format!("c_type {c} with d_type {d} is refused: C has D's type"));
        }
        let converts = |name| format!("{name} is refused: Macrotile does not convert {a} inputs");
        if a == DType::F32 && compute.contains("f16") {
            return Err(converts(format!("compute_type {compute}")));
        }
        for (name, own) in [("compute_input_typea", a), ("compute_input_typeb", b)] {
            // A profile says that there is no such type in several ways.
            if let Some(other) = named(name, "").ok().filter(|&other| other != own) {
                return Err(converts(format!("{name} {other}")));
            }
        }
        Ok([input, if a == b { input } else { b }, d])
    }

    fn dtype(&self, argument: &str, name: &str, arch: Option<Arch>) -> Result<DType, String> {
        // hipblaslt-bench runs f8_r as the fp8 that its card has. Where the card is unknown, the
        // versions that know OCP's show themselves by printing scale modes as digits.
        let is_recent = || self.whole("scalea").is_ok_and(|mode| mode.is_some());
        let ocp = self.library == Library::Hipblaslt && arch.map_or_else(is_recent, has_ocp_fp8);
        match name {
            "f8_r" => Ok(if ocp { DType::F8E4M3 } else { DType::F8E4M3Fnuz }),
            "bf8_r" => Ok(if ocp { DType::F8E5M2 } else { DType::F8E5M2Fnuz }),
            // Some versions of rocBLAS log this.
            "i_r32" => Ok(DType::I32),
            _ => name
                .parse()
                .map_err(|_| format!("the type {} is refused ({argument})", quote(name))),
        }
    }

    fn text(&self, name: &str) -> Option<&'a str> {
        self.arguments.get(name).copied()
    }

    /// Whether a switch is given, and not as false.
    fn is_on(&self, name: &str) -> bool {
        let is_zero = |value| whole_number(value) == Ok(0);
        self.text(name).is_some_and(|value| value != "false" && !is_zero(value))
    }

    fn whole(&self, name: &str) -> Result<Option<u64>, String> {
        self.text(name).map(whole_number).transpose().map_err(|rule| format!("{name}: {rule}"))
    }

    /// A scalar that lives on the device is logged as NaN, and then 1 stands in for it.
    fn scalar(&self, names: [&str; 2], default: f64, input: DType) -> Result<Complex64, String> {
        let part = |name: &str, default: f64| match self.text(name) {
            None => Ok(default),
            // YAML spells them .nan and .inf.
            Some(text) if text.contains("nan") || text.contains("inf") => Ok(1.0),
            Some(text) => {
                let number = text.parse().ok().filter(|number: &f64| number.is_finite());
                number.ok_or_else(|| format!("{name}: {} is not a number", quote(text)))
            }
        };
        // rocBLAS writes a complex scalar as (re,im), and in tables as (re: im).
        let pair =
            self.text(names[0]).and_then(|text| text.strip_prefix('(')?.split_once([':', ',']));
        if let Some((re, im)) = pair
            && let (Ok(re), Ok(im)) = (re.trim().parse(), im.trim_matches([' ', ')']).parse())
            && input.is_complex()
            && Complex64::new(re, im).is_finite()
        {
            return Ok(Complex64::new(re, im));
        }
        let imaginary = if input.is_complex() { part(names[1], 0.0)? } else { 0.0 };
        Ok(Complex64::new(part(names[0], default)?, imaginary))
    }
}

/// Reads a name such as `gemm_ex` or `rocblas_sgemm_strided_batched_64`.
fn rocblas_function(name: &str) -> Option<Function> {
    let name = name.trim_start_matches("testing_").trim_start_matches("rocblas_");
    let (letter, variant) = name.trim_end_matches("_64").split_once("gemm")?;
    let precision = match letter {
        "" | "s" => "f32_r",
        "h" => "f16_r",
        "d" => "f64_r",
        "c" => "f32_c",
        "z" => "f64_c",
        _ => return None,
    };
    let plain = variant.trim_end_matches("_ex3").trim_end_matches("_ex");
    let batching = match plain {
        "" => Batching::Single,
        "_strided_batched" => Batching::Strided,
        "_batched" => Batching::Pointers,
        _ => return None,
    };
    Some(Function { precision, batching, extended: plain != variant })
}
