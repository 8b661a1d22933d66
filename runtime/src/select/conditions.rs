//! What tells apart two tuned problems of the same family and size.

use serde::{Deserialize, Serialize};

use crate::{
    kernel::fusion::Fusion,
    problem::{
        dtype::DType,
        epilogue::{Activation, BiasVector},
        factor::{Scaling, Trans},
        layout::{Batching, Matrix},
        packing::Packing,
        product::Problem,
    },
};

/// What an entry asks of a problem besides its size. One that is left out holds for any problem.
/// Lists are for A, B, C and D. C's place counts only for a problem that reads C.
///
/// Whatever can change a problem's winner belongs here, so that each problem has its own entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Conditions {
    /// The largest power of two, up to 16, that divides the address of every column. A's takes in a
    /// gate, and D's takes in `aux`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alignment: Option<[u32; 4]>,
    /// Whether the batch is given as arrays of pointers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pointers: Option<bool>,
    /// The leading dimensions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ld: Option<[u64; 4]>,
    /// The strides of a strided batch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stride: Option<[u64; 4]>,
    /// The operations on complex inputs, since a family does not tell `C` from `T`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trans: Option<Trans>,
    /// The epilogue. `{}` is the plain product.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub epilogue: Option<EpilogueKey>,
    /// A packed weight's format, with its size of group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub packing: Option<Packing>,
}

/// A problem's epilogue and scales, without layouts, and without the gate, which its family has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EpilogueKey {
    /// Whether beta is other than 0.
    #[serde(skip_serializing_if = "is_default")]
    pub reads_c: bool,
    /// The bias.
    #[serde(skip_serializing_if = "is_default")]
    pub bias: Option<BiasVector>,
    /// The activation.
    #[serde(skip_serializing_if = "is_default")]
    pub activation: Activation,
    /// Whether `aux` is written.
    #[serde(skip_serializing_if = "is_default")]
    pub aux: bool,
    /// A's scales.
    #[serde(skip_serializing_if = "is_default")]
    pub scale_a: Scaling,
    /// B's scales.
    #[serde(skip_serializing_if = "is_default")]
    pub scale_b: Scaling,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl EpilogueKey {
    fn of(problem: &Problem) -> Self {
        Self {
            reads_c: problem.epilogue.reads_c,
            bias: problem.epilogue.bias,
            activation: problem.epilogue.activation,
            aux: problem.epilogue.aux.is_some(),
            scale_a: problem.a.scaling,
            scale_b: problem.b.scaling,
        }
    }

    fn applied_to(self, mut problem: Problem) -> Problem {
        problem.epilogue.reads_c = self.reads_c;
        problem.epilogue.bias = self.bias;
        problem.epilogue.activation = self.activation;
        problem.epilogue.aux = self.aux.then_some(problem.d);
        // Block scales are a part of the family, which an entry cannot take away.
        if self.scale_a.is_by_blocks() || !problem.a.scaling.is_by_blocks() {
            (problem.a.scaling, problem.b.scaling) = (self.scale_a, self.scale_b);
        }
        problem
    }

    /// The parts that can take a kernel of their own, whatever the types and sizes.
    fn fusion(self) -> Fusion {
        Fusion::of(&self.applied_to(Problem::new(DType::F32, Trans::default(), [1; 3])))
    }
}

/// A list for A, B, C and D, with D's value in the place of a C that is not read.
fn without_unread_c<T: Copy>([a, b, c, d]: [T; 4], reads_c: bool) -> [T; 4] {
    [a, b, if reads_c { c } else { d }, d]
}

/// The matrix that is loaded or stored in the same way as this one, if a problem has it.
fn companion(matrix: Matrix) -> Matrix {
    match matrix {
        Matrix::A => Matrix::Gate,
        Matrix::D => Matrix::Aux,
        other => other,
    }
}

/// How well an entry suits a problem of its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Match {
    /// Every condition holds.
    Exact,
    /// Each kernel runs the problem by the same path as the tuned one, so the winner is likely the same.
    Alike,
    /// The entry says nothing about the problem.
    Unlike,
}

impl Conditions {
    /// Everything that is true of a valid problem.
    pub fn of(problem: &Problem) -> Self {
        let matrices = without_unread_c(Matrix::ALL, problem.epilogue.reads_c);
        let layouts = matrices.map(|matrix| problem.layout(matrix));
        let alignment = |matrix| {
            problem.column_alignment(matrix).min(problem.column_alignment(companion(matrix)))
        };
        let strided = problem.batching == Batching::Strided && problem.batch > 1;
        Self {
            alignment: Some(matrices.map(alignment)),
            pointers: Some(problem.batching == Batching::Pointers),
            ld: Some(layouts.map(|layout| layout.ld)),
            stride: strided.then_some(layouts.map(|layout| layout.stride)),
            trans: problem.input().is_complex().then_some(problem.trans()),
            epilogue: Some(EpilogueKey::of(problem)),
            packing: problem.a.packing,
        }
    }

    /// Compares these with a problem's own.
    pub(super) fn test(&self, actual: &Self) -> Match {
        fn holds<T: PartialEq>(asked: Option<T>, actual: Option<T>) -> bool {
            asked.is_none() || asked == actual
        }
        let Self { alignment, pointers, ld, stride, trans, epilogue, packing } = *self;
        let reads_c = actual.epilogue.is_some_and(|epilogue| epilogue.reads_c);
        let alignment = alignment.map(|list| without_unread_c(list, reads_c));
        let [ld, stride] = [ld, stride].map(|list| Some(without_unread_c(list?, reads_c)));
        let same_path = holds(alignment, actual.alignment)
            && holds(pointers, actual.pointers)
            && holds(epilogue.map(EpilogueKey::fusion), actual.epilogue.map(EpilogueKey::fusion));
        if !same_path {
            Match::Unlike
        } else if holds(ld, actual.ld)
            && holds(stride, actual.stride)
            && holds(trans, actual.trans)
            && holds(epilogue, actual.epilogue)
            && holds(packing, actual.packing)
        {
            Match::Exact
        } else {
            Match::Alike
        }
    }

    /// Whether an entry with these conditions serves a problem of its family and size.
    pub fn admit(&self, problem: &Problem) -> bool {
        self.test(&Self::of(problem)) != Match::Unlike
    }

    /// How many are given.
    pub fn count(&self) -> usize {
        let Self { alignment, pointers, ld, stride, trans, epilogue, packing } = self;
        [
            alignment.is_some(),
            pointers.is_some(),
            ld.is_some(),
            stride.is_some(),
            trans.is_some(),
            epilogue.is_some(),
            packing.is_some(),
        ]
        .into_iter()
        .filter(|&given| given)
        .count()
    }

    /// Whether none is given.
    pub fn is_empty(&self) -> bool {
        self.count() == 0
    }

    /// A tight problem, changed to meet these conditions.
    pub fn applied_to(&self, mut problem: Problem) -> Problem {
        let Self { alignment, pointers, ld, stride, trans, epilogue, packing } = *self;
        if let Some(packing) = packing.filter(|_| problem.a.packing.is_some()) {
            problem = problem.with_packing(packing);
        }
        if let Some(trans) = trans.filter(|trans| trans.layout() == problem.trans().layout()) {
            Trans(problem.a.op, problem.b.op) = trans;
        }
        if pointers == Some(true) {
            problem.batching = Batching::Pointers;
        }
        for (index, matrix) in Matrix::ALL.into_iter().enumerate() {
            if let Some(ld) = ld {
                problem = problem.with_ld(matrix, ld[index]);
            }
            if let Some(stride) = stride {
                problem.layout_mut(matrix).stride = stride[index];
            }
            // Where the pitches do not explain a poor alignment, the address does.
            if let Some(bytes) = alignment.map(|bytes| bytes[index])
                && bytes < problem.column_alignment(matrix)
            {
                problem.layout_mut(matrix).alignment = bytes;
            }
        }
        if problem.has(Matrix::Gate) {
            *problem.layout_mut(Matrix::Gate) = problem.a.layout;
        }
        epilogue.map_or(problem, |epilogue| epilogue.applied_to(problem))
    }
}
