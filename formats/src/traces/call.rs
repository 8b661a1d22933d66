//! A call to rocBLAS or hipBLASLt. Their bench commands and profiles name arguments alike.

use std::collections::BTreeMap;

use macrotile_runtime::{Batching, Complex64, DType, Matrix, Op, Problem, Trans};

use crate::{
    Workload,
    gather::Gathered,
    source::{quote, rule_of},
    workload::with_layouts,
    yaml::Node,
};

/// The arguments that shape the problem. The rest are listed as ignored.
const USED: &str = "function precision a_type b_type c_type d_type compute_type math_mode transa
    transb m n k batch_count lda ldb ldc ldd stride_a stride_b stride_c stride_d alpha alphai beta
    betai call_count grouped_gemm";

/// Arguments by name, in lower case. A grouped GEMM has a value for each of its members.
pub struct Call<'a> {
    arguments: BTreeMap<&'a str, Vec<&'a str>>,
    hipblaslt: bool,
}

impl<'a> Call<'a> {
    pub fn from_command(command: &'a str) -> Self {
        let mut call = Self { arguments: BTreeMap::new(), hipblaslt: command.starts_with("hip") };
        let is_flag = |word: &str| word.starts_with('-') && word.parse::<f64>().is_err();
        let words =
            command.split(|letter: char| letter.is_whitespace() || "=\\\"'".contains(letter));
        let words = words.filter(|word| !word.is_empty()).skip(1);
        // What follows belongs to the shell, or to another thread's command.
        let ends = |word: &str| word.contains("-bench") || word.starts_with(['|', '>', '#', ';']);
        let mut words = words.take_while(|word| !ends(word)).peekable();
        while let Some(word) = words.next() {
            if is_flag(word) {
                let value = words.next_if(|word| !is_flag(word)).unwrap_or_default();
                call.insert(word.trim_start_matches('-'), value);
            }
        }
        call
    }

    pub fn from_mapping(node: &'a Node) -> Self {
        let hipblaslt = node.get("function").and_then(Node::as_text) == Some("matmul");
        let mut call = Self { arguments: BTreeMap::new(), hipblaslt };
        for (key, value) in node.entries() {
            call.insert(key, value.as_text().unwrap_or_default());
        }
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
            other => other,
        };
        self.arguments.entry(name).or_default().push(value);
    }

    /// The call's problems: none if it is not a GEMM.
    pub fn workloads(&self, found: &mut Gathered) -> Result<Vec<Workload>, String> {
        let last = Member { call: self, index: usize::MAX };
        let function = last.text("function").unwrap_or(if self.hipblaslt { "matmul" } else { "" });
        let Some((implied, pointers)) = gemm_function(function) else {
            if function.is_empty() {
                return Err("the command names no function".into());
            }
            found.ignore(function);
            return Ok(Vec::new());
        };
        let unused = |name: &&&str| !USED.split_ascii_whitespace().any(|used| used == **name);
        self.arguments.keys().filter(unused).for_each(|name| found.ignore(name));
        if !matches!(last.text("grouped_gemm"), Some("" | "true" | "1")) {
            return Ok(vec![last.workload(implied, pointers)?]);
        }
        let members = 0..self.arguments.get("m").map_or(1, Vec::len);
        members.map(|index| Member { call: self, index }.workload(implied, pointers)).collect()
    }
}

/// For a GEMM, the type that its name implies, if any, and whether it takes arrays of pointers.
fn gemm_function(name: &str) -> Option<(Option<&'static str>, bool)> {
    if name == "matmul" {
        return Some((Some("f16_r"), false));
    }
    let (letter, variant) = name.trim_start_matches("rocblas_").split_once("gemm")?;
    let implied = match letter {
        "" => None,
        "h" => Some("f16_r"),
        "s" => Some("f32_r"),
        "d" => Some("f64_r"),
        "c" => Some("f32_c"),
        "z" => Some("f64_c"),
        _ => return None,
    };
    match variant.trim_end_matches("_64").trim_end_matches("_ex3").trim_end_matches("_ex") {
        "" | "_strided_batched" => Some((implied, false)),
        "_batched" => Some((implied, true)),
        _ => None,
    }
}

struct Member<'c, 'a> {
    call: &'c Call<'a>,
    index: usize,
}

impl Member<'_, '_> {
    fn workload(&self, implied: Option<&str>, pointers: bool) -> Result<Workload, String> {
        let [input, output] = self.types(implied)?;
        let op = |name| {
            let op = self.text(name).map_or(Ok(Op::N), str::parse);
            op.map_err(|error| format!("{name}: {}", rule_of(error)))
        };
        let size = |name| self.whole(name)?.ok_or_else(|| format!("the call has no {name}"));
        let sizes = [size("m")?, size("n")?, size("k")?];
        let mut problem = Problem::new(input, Trans(op("transa")?, op("transb")?), sizes)
            .with_batch(self.whole("batch_count")?.unwrap_or(1));
        problem.output = output;
        if pointers {
            problem.batching = Batching::Pointers;
        }
        let (mut lds, mut strides) = ([None; 4], [None; 4]);
        for matrix in Matrix::ALL {
            lds[matrix as usize] = self.whole(matrix.ld_name())?.filter(|&ld| ld > 0);
            strides[matrix as usize] = self.whole(matrix.stride_name())?;
        }
        // Outputs cannot share memory, so a stride of 0 for D was never set.
        if strides[3].or(strides[2]) == Some(0) {
            (strides[2], strides[3]) = (strides[2].filter(|&stride| stride > 0), None);
        }
        Ok(Workload {
            alpha: self.scalar(["alpha", "alphai"], 1.0, input)?,
            beta: self.scalar(["beta", "betai"], 0.0, input)?,
            count: self.whole("call_count")?.unwrap_or(1),
            ..Workload::new(with_layouts(problem, lds, strides))
        })
    }

    fn types(&self, implied: Option<&str>) -> Result<[DType; 2], String> {
        let usual = self.text("precision").or(implied).unwrap_or("f32_r");
        let named = |name| self.dtype(self.text(name).unwrap_or(usual));
        let (a, b, d) = (named("a_type")?, named("b_type")?, named("d_type")?);
        let c = self.text("c_type").map_or(Ok(d), |name| self.dtype(name))?;
        if a != b {
            return Err(format!("a_type {a} with b_type {b} is refused: inputs do not mix"));
        }
        if c != d {
            return Err(format!("c_type {c} with d_type {d} is refused: C has D's type"));
        }
        let xf32 = self.text("compute_type").is_some_and(|compute| compute.ends_with("xf32_r"))
            || self.text("math_mode") == Some("1");
        Ok([if a == DType::F32 && xf32 { DType::Tf32 } else { a }, d])
    }

    fn dtype(&self, name: &str) -> Result<DType, String> {
        // hipBLASLt's f8_r is OCP's only in later versions, which also print scale modes as digits.
        let ocp = self.call.hipblaslt && self.whole("scalea").is_ok_and(|mode| mode.is_some());
        Ok(match name {
            "f16_r" | "h" => DType::F16,
            "bf16_r" => DType::Bf16,
            "f32_r" | "s" => DType::F32,
            "f64_r" | "d" => DType::F64,
            "f32_c" | "c" => DType::C32,
            "f64_c" | "z" => DType::C64,
            "i8_r" => DType::I8,
            "i32_r" | "i_r32" => DType::I32,
            "f8_r" if ocp => DType::F8E4M3,
            "bf8_r" if ocp => DType::F8E5M2,
            "f8_r" | "f8_fnuz_r" => DType::F8E4M3Fnuz,
            "bf8_r" | "bf8_fnuz_r" => DType::F8E5M2Fnuz,
            _ => return Err(format!("the type {} is refused", quote(name))),
        })
    }

    fn text(&self, name: &str) -> Option<&str> {
        let values = self.call.arguments.get(name)?;
        values.get(self.index).or(values.last()).copied()
    }

    fn whole(&self, name: &str) -> Result<Option<u64>, String> {
        let parse = |text: &str| {
            text.parse().map_err(|_| format!("{name}: {} is not a whole number", quote(text)))
        };
        self.text(name).map(parse).transpose()
    }

    /// A scalar that lives on the device is logged as NaN, and then 1 stands in for it.
    fn scalar(&self, names: [&str; 2], default: f64, input: DType) -> Result<Complex64, String> {
        let part = |name: &str, default: f64| match self.text(name).map(str::parse::<f64>) {
            None => Ok(default),
            Some(Ok(number)) => Ok(if number.is_finite() { number } else { 1.0 }),
            Some(Err(_)) => Err(format!("{name} is not a number")),
        };
        let imaginary = if input.is_complex() { part(names[1], 0.0)? } else { 0.0 };
        Ok(Complex64::new(part(names[0], default)?, imaginary))
    }
}
