//! A problem as a list states it.

use std::array;

use macrotile_runtime::{
    Activation, Arch, Axis, Coefficient, Complex64, DType, Error, Gating, Isa, Matrix, Op, Packing,
    Problem, Scaling,
};
use serde::{Serialize, Serializer};

/// Why another library's pair of input types is refused.
pub(crate) const UNMIXED: &str = "inputs do not mix, but for e4m3 with e5m2";

/// One row of a problem list. It serialises with the list's column names.
#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    /// A label for reports; may be empty.
    pub group: String,
    /// The problem, which is valid, and reads C unless beta is 0.
    pub problem: Problem,
    /// The product's factor.
    pub alpha: Complex64,
    /// C's factor.
    pub beta: Complex64,
    /// How often it is called.
    pub count: u64,
    /// The length of each of a grouped problem's groups. Without these, whatever runs it draws some.
    pub group_sizes: Vec<u32>,
}

impl Workload {
    /// One call, in no group, with alpha 1. Beta is 1 if the problem reads C, and otherwise 0.
    pub fn new(problem: Problem) -> Self {
        let beta = f64::from(problem.epilogue.reads_c).into();
        Self {
            group: String::new(),
            problem,
            alpha: 1.0.into(),
            beta,
            count: 1,
            group_sizes: Vec::new(),
        }
    }

    /// The same with other scalars.
    pub fn with_scalars(mut self, alpha: Complex64, beta: Complex64) -> Self {
        self.problem.epilogue.reads_c = !Coefficient::Host(beta).is_zero(self.problem.output);
        Self { alpha, beta, ..self }
    }

    /// The same with the lengths of its groups, if they fit its problem.
    pub fn with_group_sizes(self, group_sizes: Vec<u32>) -> Result<Self, Error> {
        let Self { problem, .. } = self;
        let (count, total) =
            (group_sizes.len() as u64, group_sizes.iter().map(|&it| u64::from(it)).sum::<u64>());
        let rule = match problem.cut().map(|cut| (cut, problem.sizes()[cut as usize])) {
            _ if count == 0 => None,
            None => Some("the problem has no groups".into()),
            _ if count != problem.batch => {
                Some(format!("there are {count}, and the batch is {}", problem.batch))
            }
            Some((cut, length)) => {
                (total > length).then(|| format!("they add up to {total}, and {cut} is {length}"))
            }
        };
        rule.map_or(Ok(Self { group_sizes, ..self }), |rule| {
            Err(Error::argument("group_sizes", rule))
        })
    }
}

#[derive(Serialize)]
struct Row<'a> {
    group: &'a str,
    r#type: DType,
    trans_a: Op,
    trans_b: Op,
    m: u64,
    n: u64,
    k: u64,
    batch: u64,
    lda: u64,
    ldb: u64,
    ldc: u64,
    alpha: Scalar,
    beta: Scalar,
    output: DType,
    ldd: u64,
    batching: String,
    stride_a: u64,
    stride_b: u64,
    stride_c: u64,
    stride_d: u64,
    count: u64,
    bias: Option<Axis>,
    bias_type: Option<DType>,
    activation: Activation,
    gate: Gating,
    ld_gate: Option<u64>,
    stride_gate: Option<u64>,
    aux: bool,
    ld_aux: Option<u64>,
    stride_aux: Option<u64>,
    scale_a: Scaling,
    scale_b: Scaling,
    gather: Option<u32>,
    scatter: Option<bool>,
    stride_bias: Option<u32>,
    stride_scale_a: Option<u32>,
    stride_scale_b: Option<u32>,
    group_sizes: Option<String>,
    type_b: Option<DType>,
    packing: Option<Packing>,
}

/// A number if it is real, and otherwise text such as `1-2i`.
struct Scalar(Complex64);

impl Serialize for Scalar {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Complex64 { re, im: 0.0 } => serializer.serialize_f64(re),
            complex => serializer.collect_str(&complex),
        }
    }
}

impl Serialize for Workload {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Problem { output, m, n, k, batch, batching, c, d, epilogue, .. } = self.problem;
        let gate = self.problem.has(Matrix::Gate).then(|| self.problem.layout(Matrix::Gate));
        let (input, trans) = (self.problem.input(), self.problem.trans());
        let (a, b) = (self.problem.a.layout, self.problem.b.layout);
        let groups = self.problem.groups();
        let sizes = Vec::from_iter(self.group_sizes.iter().map(u32::to_string));
        let row = Row {
            group: &self.group,
            r#type: input,
            trans_a: trans.0,
            trans_b: trans.1,
            m,
            n,
            k,
            batch,
            lda: a.ld,
            ldb: b.ld,
            ldc: c.ld,
            alpha: Scalar(self.alpha),
            beta: Scalar(self.beta),
            output,
            ldd: d.ld,
            batching: batching.to_string(),
            stride_a: a.stride,
            stride_b: b.stride,
            stride_c: c.stride,
            stride_d: d.stride,
            count: self.count,
            bias: epilogue.bias.map(|bias| bias.axis),
            bias_type: epilogue.bias.map(|bias| bias.dtype),
            activation: epilogue.activation,
            gate: epilogue.gating(),
            ld_gate: gate.map(|layout| layout.ld),
            stride_gate: gate.map(|layout| layout.stride),
            aux: epilogue.aux.is_some(),
            ld_aux: epilogue.aux.map(|layout| layout.ld),
            stride_aux: epilogue.aux.map(|layout| layout.stride),
            scale_a: self.problem.a.scaling,
            scale_b: self.problem.b.scaling,
            gather: groups.and_then(|groups| groups.gather_from),
            scatter: groups.map(|groups| groups.scatter),
            stride_bias: groups.map(|groups| groups.bias_stride),
            stride_scale_a: groups.map(|groups| groups.scale_strides[0]),
            stride_scale_b: groups.map(|groups| groups.scale_strides[1]),
            group_sizes: (!sizes.is_empty()).then(|| sizes.join(" ")),
            type_b: Some(self.problem.b.dtype).filter(|&dtype| dtype != input),
            packing: self.problem.a.packing,
        };
        row.serialize(serializer)
    }
}

/// Applies the leading dimensions and batch strides that a file gives, in the order of [`Matrix`].
/// Where it has none of its own, D follows C as in BLAS, a gate follows A, and `aux` follows D.
pub(crate) fn with_layouts(
    mut problem: Problem,
    lds: &[Option<u64>],
    strides: &[Option<u64>],
) -> Problem {
    let given = |list: &[Option<u64>], place: usize| list.get(place).copied().flatten();
    let mut layouts: [_; 6] = array::from_fn(|place| (given(lds, place), given(strides, place)));
    let followers = [(Matrix::D, Matrix::C), (Matrix::Gate, Matrix::A), (Matrix::Aux, Matrix::D)];
    for (follower, leader) in followers {
        if let ((None, stride), leader) = (layouts[follower as usize], layouts[leader as usize]) {
            layouts[follower as usize] = (leader.0, stride.or(leader.1));
        }
    }
    for matrix in Vec::from_iter(problem.matrices()) {
        let (ld, stride) = layouts[matrix as usize];
        problem = ld.map_or(problem, |ld| problem.with_ld(matrix, ld));
        // A stride that nothing steps by would only keep equal problems apart.
        if let Some(stride) = stride.filter(|_| problem.is_strided(matrix)) {
            problem.layout_mut(matrix).stride = stride;
        }
    }
    problem
}

/// The type of a bias that another library's file says is `named`, if it can be added to `output`.
pub(crate) fn usable_bias_type(named: DType, output: DType) -> Option<DType> {
    (named == output || named == DType::F32 && output.bytes() < 4).then_some(named)
}

/// Whether the 8-bit floats that an architecture multiplies are OCP's, and not the fnuz types.
pub(crate) fn has_ocp_fp8(arch: Arch) -> bool {
    !arch.is_amd() || matches!(arch.isa(), Isa::Cdna4 | Isa::Rdna4)
}
