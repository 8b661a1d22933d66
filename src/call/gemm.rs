//! One GEMM of matrices in either order, and its lowering.

use macrotile_runtime::{
    Activation, Batching, BiasVector, Coefficient, Cut, DType, Epilogue, Error, Factor, Gate,
    Groups, Layout, Op, Operands, Problem, Result, Scaling,
};

use crate::call::{
    matrix::{Order, RawMatrix},
    terms::{Bias, RawGate, RawGroups, Scale, Side},
};

const NO_UNIT_STRIDE: &str = "neither its rows nor its columns have a stride of 1";

/// With x = alpha scale_a scale_b A B + beta C + bias, D is activation(x) and `aux` is x.
///
/// With a gate there is no C, and g is the like value of the gate's product. D is then
/// activation(g) x, and `aux` is g.
///
/// Rows and columns are those of the matrices as the caller sees them, whatever their order in
/// memory.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the other fields are those of `Operands` and `Problem`")]
pub struct RawGemm {
    pub a: RawMatrix,
    pub b: RawMatrix,
    pub c: RawMatrix,
    pub d: RawMatrix,
    pub batch: u64,
    pub batching: Batching,
    pub alpha: Coefficient,
    pub beta: Coefficient,
    pub bias: Bias,
    /// The type of both biases: D's, or f32 with a narrower D.
    pub bias_dtype: DType,
    pub activation: Activation,
    pub scale_a: Scale,
    pub scale_b: Scale,
    pub block_strides: [Option<[u32; 2]>; 2],
    pub scale_d: u64,
    pub amax: u64,
    pub gate: Option<RawGate>,
    /// With a gate, it must be of the same kind as `bias`.
    pub gate_bias: Bias,
    /// It must be of the same kind as the scales of the factor whose place the gate takes. Without
    /// it, that factor's per-tensor scale serves both.
    pub gate_scale: Scale,
    /// It has D's type, sides and order.
    pub aux: Option<RawMatrix>,
    /// With these, `batch` counts the groups, and `batching` does not matter.
    pub groups: Option<RawGroups>,
}

impl RawGemm {
    /// D = A B, with C set to D.
    pub fn new(a: RawMatrix, b: RawMatrix, d: RawMatrix) -> Self {
        Self {
            a,
            b,
            c: d,
            d,
            batch: 1,
            batching: Batching::Single,
            alpha: Coefficient::ONE,
            beta: Coefficient::ZERO,
            bias: Bias::None,
            bias_dtype: d.dtype,
            activation: Activation::None,
            scale_a: Scale::None,
            scale_b: Scale::None,
            block_strides: [None; 2],
            scale_d: 0,
            amax: 0,
            gate: None,
            gate_bias: Bias::None,
            gate_scale: Scale::None,
            aux: None,
            groups: None,
        }
    }

    /// The same product in column-major terms. An error names the argument that the caller wrote.
    /// Pointer arrays are taken to be aligned to an element.
    pub fn lower(&self) -> Result<(Problem, Operands)> {
        self.check_agreement()?;
        self.check_gate_terms()?;
        match self.gate {
            Some(RawGate { side: Side::A, .. }) => self.lower_as(Order::ColumnMajor),
            Some(RawGate { side: Side::B, .. }) => self.lower_as(Order::RowMajor),
            None if self.a.packing.is_some() => self.lower_as(Order::ColumnMajor),
            None if self.b.packing.is_some() => self.lower_as(Order::RowMajor),
            None if self.indexed_cut() == Some(Cut::M) => self.lower_as(Order::RowMajor),
            None if self.indexed_cut() == Some(Cut::N) => self.lower_as(Order::ColumnMajor),
            None => {
                // A vector D lies in both orders, and C or a conjugate may suit only the second.
                let order = self.d.likely_order();
                self.lower_as(order)
                    .or_else(|error| self.lower_as(order.other()).map_err(|_| error))
            }
        }
    }

    /// The cut, if any indices go with it.
    fn indexed_cut(&self) -> Option<Cut> {
        self.groups.filter(|it| it.gather.is_some() || it.scatter.is_some()).map(|it| it.cut)
    }

    fn check_agreement(&self) -> Result<()> {
        let Self { a, b, c, d, .. } = self;
        let ([mut m, k], mut n) = (a.sides, b.sides[1]);
        check_matrix("b", b, [k, n], if a.dtype.pairs_with(b.dtype) { b.dtype } else { a.dtype })?;
        if let Some(RawGate { side, matrix }) = &self.gate {
            let (factor, other) = if *side == Side::A { (a, b) } else { (b, a) };
            check_matrix("gate", matrix, factor.sides, factor.dtype)?;
            if matrix.packing != factor.packing || other.packing.is_some() {
                let rule =
                    "with packed weights, it must take their place and be packed as they are";
                return Err(Error::argument("gate", rule));
            }
        }
        if a.packing.is_some() && b.packing.is_some() {
            return Err(Error::argument("b", "only one factor can be packed"));
        }
        match self.groups.filter(|groups| groups.gather.is_some()).map(|groups| groups.cut) {
            Some(Cut::M) => m = d.sides[0],
            Some(Cut::N) => n = d.sides[1],
            _ => {}
        }
        for (name, matrix) in [("d", Some(d)), ("c", Some(c)), ("aux", self.aux.as_ref())] {
            let Some(matrix) = matrix else { continue };
            check_matrix(name, matrix, [m, n], d.dtype)?;
            if matrix.packing.is_some() {
                return Err(Error::argument(name, "only a factor can be packed"));
            }
            if matrix.conjugate && d.dtype.is_complex() {
                return Err(Error::argument(name, "only a and b can be conjugated"));
            }
        }
        Ok(())
    }

    fn check_gate_terms(&self) -> Result<()> {
        let (gate_axis, gate_scaling) = (self.gate_bias.split().0, self.gate_scale.split().0);
        let Some(gate) = &self.gate else {
            return match (gate_axis, gate_scaling) {
                (None, Scaling::None) => Ok(()),
                (Some(_), _) => Err(Error::argument("gate_bias", "there is no gate")),
                _ => Err(Error::argument("gate_scale", "there is no gate")),
            };
        };
        let refuse = |name, rule: &str| Err(Error::argument(name, rule));
        match (self.bias.split().0, gate_axis) {
            (axis, _) if axis == gate_axis => {}
            (_, None) => return refuse("gate_bias", "with a gate and a bias, it is needed too"),
            (None, _) => return refuse("bias", "with a gate_bias, it is needed too"),
            _ => return refuse("gate_bias", "it must lie along the same axis as bias"),
        }
        let (name, scale) = match gate.side {
            Side::A => ("scale_a", self.scale_a),
            Side::B => ("scale_b", self.scale_b),
        };
        match (scale.split().0, gate_scaling) {
            (Scaling::Tensor, Scaling::None) => Ok(()),
            (scaling, _) if scaling == gate_scaling => Ok(()),
            (Scaling::None, _) => refuse(name, "with a gate_scale, it is needed too"),
            _ => refuse("gate_scale", &format!("the gate needs as many scales as {name} has")),
        }
    }

    /// A row-major D is the column-major result of B' A'.
    fn lower_as(&self, order: Order) -> Result<(Problem, Operands)> {
        if order == Order::ColumnMajor {
            return self.lower_column_major();
        }
        let transposed = Self {
            a: self.b.transposed(),
            b: self.a.transposed(),
            c: self.c.transposed(),
            d: self.d.transposed(),
            bias: self.bias.transposed(),
            scale_a: self.scale_b,
            scale_b: self.scale_a,
            block_strides: [self.block_strides[1], self.block_strides[0]],
            gate: self.gate.map(|gate| RawGate { side: Side::A, matrix: gate.matrix.transposed() }),
            aux: self.aux.map(RawMatrix::transposed),
            groups: self.groups.map(RawGroups::transposed),
            ..*self
        };
        transposed.lower_column_major().map_err(swap_names)
    }

    fn lower_column_major(&self) -> Result<(Problem, Operands)> {
        let Self { a, b, c, d, alpha, beta, .. } = self;
        let ((op_a, layout_a), gate) = match &self.gate {
            None => (read_factor("a", a)?, None),
            Some(gate) => read_gated_factor(a, &gate.matrix).map(|(a, gate)| (a, Some(gate)))?,
        };
        let gather = self.groups.and_then(|groups| groups.gather);
        let along_k = gather.and_then(|_| b.read_as(Order::ColumnMajor));
        let (op_b, layout_b) = along_k.map_or_else(|| read_factor("b", b), Ok)?;
        let (scaling_a, scale_a) = self.scale_a.split();
        let (scaling_b, scale_b) = self.scale_b.split();
        let (bias_axis, bias) = self.bias.split();
        let layout_d = d.layout().ok_or_else(|| match d.transposed().layout() {
            Some(_) => Error::argument(
                "d",
                "it must be row-major with a packed b, a gate shaped as b or indexed rows, and \
                 column-major with a packed a, a gate shaped as a or indexed columns",
            ),
            None => Error::argument("d", NO_UNIT_STRIDE),
        })?;
        let like_d = |name, matrix: &RawMatrix| {
            matrix
                .layout()
                .ok_or_else(|| Error::argument(name, "it must lie in the same order as d"))
        };
        let problem = Problem {
            m: d.sides[0],
            n: d.sides[1],
            k: a.sides[1],
            batch: self.batch,
            batching: self.groups.map_or(self.batching, |groups| batching_of(&groups, b)),
            a: Factor {
                dtype: a.dtype,
                op: op_a,
                layout: layout_a,
                scaling: scaling_a,
                packing: a.packing,
            },
            b: Factor {
                dtype: b.dtype,
                op: op_b,
                layout: layout_b,
                scaling: scaling_b,
                packing: b.packing,
            },
            output: d.dtype,
            c: like_d("c", c)?,
            d: layout_d,
            epilogue: Epilogue {
                bias: bias_axis.map(|axis| BiasVector { axis, dtype: self.bias_dtype }),
                activation: self.activation,
                gate,
                aux: self.aux.as_ref().map(|aux| like_d("aux", aux)).transpose()?,
                ..Epilogue::default()
            },
        };
        let shares_scale = gate.is_some() && self.gate_scale == Scale::None;
        let operands = Operands {
            a: a.address,
            b: b.address,
            c: c.address,
            d: d.address,
            gate: self.gate.map_or(0, |gate| gate.matrix.address),
            aux: self.aux.map_or(0, |aux| aux.address),
            alpha: *alpha,
            beta: *beta,
            bias,
            gate_bias: self.gate_bias.split().1,
            scale_a,
            scale_b,
            gate_scale: if shares_scale { scale_a } else { self.gate_scale.split().1 },
            block_strides: self.block_strides,
            scale_d: self.scale_d,
            amax: self.amax,
            raises_amax: false,
            ends: self.groups.map_or(0, |groups| groups.ends),
            gather: gather.unwrap_or(0),
            scatter: self.groups.and_then(|groups| groups.scatter).unwrap_or(0),
        };
        let problem = operands.aligned(problem);
        problem.validate()?;
        Ok((problem, operands))
    }
}

fn batching_of(groups: &RawGroups, b: &RawMatrix) -> Batching {
    // The problem's own check refuses what is too large.
    let narrow = |size: u64| size.try_into().unwrap_or(u32::MAX);
    Batching::Grouped(Groups {
        cut: groups.cut,
        gather_from: groups.gather.map(|_| narrow(b.sides[1])),
        scatter: groups.scatter.is_some(),
        bias_stride: narrow(groups.bias_stride),
        scale_strides: groups.scale_strides.map(narrow),
    })
}

fn check_matrix(
    name: &'static str,
    matrix: &RawMatrix,
    sides: [u64; 2],
    dtype: DType,
) -> Result<()> {
    if matrix.sides != sides {
        let ([rows, columns], [needed_rows, needed_columns]) = (matrix.sides, sides);
        let rule =
            format!("it is {rows} x {columns}, and must be {needed_rows} x {needed_columns}");
        return Err(Error::argument(name, rule));
    }
    if matrix.dtype != dtype {
        return Err(Error::argument(name, format!("it is {}, and must be {dtype}", matrix.dtype)));
    }
    Ok(())
}

fn read_factor(name: &'static str, matrix: &RawMatrix) -> Result<(Op, Layout)> {
    if let Some(packing) = matrix.packing {
        let rule = "a packed weight's lines must run along k";
        return matrix.read_packed(packing).ok_or_else(|| Error::argument(name, rule));
    }
    let order = matrix.likely_order();
    matrix.read_as(order).or_else(|| matrix.read_as(order.other())).ok_or_else(|| {
        let conjugated = "a conjugated input must lie in the order opposite to d's";
        Error::argument(name, if matrix.layout().is_some() { conjugated } else { NO_UNIT_STRIDE })
    })
}

/// A kernel reads A and its gate with one operation, or as one matrix if their rows alternate.
fn read_gated_factor(a: &RawMatrix, gate: &RawMatrix) -> Result<((Op, Layout), Gate)> {
    if a.packing.is_some() {
        return Ok((read_factor("a", a)?, Gate::Separate(read_factor("gate", gate)?.1)));
    }
    let order = a.likely_order();
    let separate = |order| Some((a.read_as(order)?, Gate::Separate(gate.read_as(order)?.1)));
    if let Some(reading) = separate(order).or_else(|| separate(order.other())) {
        return Ok(reading);
    }
    if let Some(both) = a.interleaved_with(gate) {
        // With an alpha of 0 the factors are not read, and may be null.
        let are_neighbours = a.address.abs_diff(gate.address) == a.dtype.bytes() as u64;
        if !are_neighbours && a.address != 0 && gate.address != 0 {
            let rule = "to be interleaved, it must start one element before or after its factor";
            return Err(Error::argument("gate", rule));
        }
        return Ok((read_factor("a", &both)?, Gate::Interleaved));
    }
    read_factor("a", a)?;
    Err(Error::argument("gate", "it must lie in the same order as the factor that it is shaped as"))
}

/// Blames the argument that the caller wrote, after A and B have changed places.
fn swap_names(mut error: Error) -> Error {
    if let Error::Argument { argument, .. } = &mut error {
        let names = ["a", "b", "lda", "ldb", "m", "n", "scale_a", "scale_b"];
        *argument =
            names.iter().position(|name| name == argument).map_or(argument, |at| names[at ^ 1]);
    }
    error
}
