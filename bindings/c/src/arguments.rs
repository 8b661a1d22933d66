//! A C program's arguments in the library's terms.

use std::ffi::{c_char, c_void};

use macrotile::{
    Activation, Axis, Batching, Bias, Coefficient, Complex64, Cut, DType, Error, Matrix, Op,
    Operands, Order, Packing, Problem, RawGate, RawGemm, RawGroups, RawMatrix, Result, Scale,
    Scaling, Side, WeightFormat,
};

use crate::types::*;

pub(crate) fn size(name: &'static str, value: i64) -> Result<u64> {
    value.try_into().map_err(|_| Error::argument(name, format!("{value} is negative")))
}

fn unknown<T>(name: &'static str, code: u32, kind: &str) -> Result<T> {
    Err(Error::argument(name, format!("{code} is not a macrotile_{kind}")))
}

pub(crate) fn dtype(name: &'static str, code: macrotile_type) -> Result<DType> {
    Ok(match code {
        MACROTILE_F64 => DType::F64,
        MACROTILE_F32 => DType::F32,
        MACROTILE_TF32 => DType::Tf32,
        MACROTILE_F16 => DType::F16,
        MACROTILE_BF16 => DType::Bf16,
        MACROTILE_F8E4M3 => DType::F8E4M3,
        MACROTILE_F8E5M2 => DType::F8E5M2,
        MACROTILE_F8E4M3FNUZ => DType::F8E4M3Fnuz,
        MACROTILE_F8E5M2FNUZ => DType::F8E5M2Fnuz,
        MACROTILE_I8 => DType::I8,
        MACROTILE_I32 => DType::I32,
        MACROTILE_C32 => DType::C32,
        MACROTILE_C64 => DType::C64,
        code => return unknown(name, code, "type"),
    })
}

fn op(letter: c_char) -> Result<Op> {
    match letter as u8 {
        0 => Ok(Op::N),
        letter => char::from(letter).encode_utf8(&mut [0; 2]).parse(),
    }
}

fn coefficient(value: macrotile_scalar, on_device: *const c_void) -> Coefficient {
    match on_device as u64 {
        0 => Complex64::new(value.re, value.im).into(),
        address => Coefficient::Device(address),
    }
}

fn scale(data: *const f32, scaling: Scaling) -> Scale {
    Scale::new(if data.is_null() { Scaling::None } else { scaling }, data as u64)
}

impl macrotile_blocks {
    /// The kind of the scales that these describe.
    fn scaling(&self, name: &'static str, is_vector: bool) -> Result<Scaling> {
        match (self.lines, is_vector) {
            (0, false) => Ok(Scaling::Tensor),
            (0, true) => Ok(Scaling::Vector),
            (1, _) => Ok(Scaling::Block1x128),
            (128, false) => Ok(Scaling::Block128x128),
            (128, true) => Err(Error::argument(name, "128 lines cannot each have their own scale")),
            (lines, _) => Err(Error::argument(name, format!("it has {lines} lines, not 1 or 128"))),
        }
    }

    fn strides(&self) -> Option<[u32; 2]> {
        Some([self.line_stride, self.block_stride]).filter(|&strides| strides != [0; 2])
    }
}

impl macrotile_packing {
    pub(crate) fn read(&self) -> Result<Packing> {
        let format = match self.format {
            MACROTILE_PACKED_INT4 => WeightFormat::Int4,
            MACROTILE_PACKED_INT4_ZEROS => WeightFormat::Int4Zeros,
            MACROTILE_PACKED_INT8 => WeightFormat::Int8,
            MACROTILE_PACKED_F8E4M3 => WeightFormat::F8E4M3,
            MACROTILE_PACKED_MXFP4 => WeightFormat::Mxfp4,
            code => return unknown("packing", code, "format"),
        };
        Packing::new(format, Some(self.group_size).filter(|&size| size != 0))
    }
}

impl macrotile_matrix {
    fn is_given(&self) -> bool {
        !self.data.is_null() || self.r#type != 0
    }

    fn read(&self, matrix: Matrix, op: Op, sides: [u64; 2]) -> Result<RawMatrix> {
        let (dtype, ld) = (dtype(matrix.name(), self.r#type)?, size(matrix.ld_name(), self.ld)?);
        Ok(RawMatrix {
            batch_stride: size(matrix.stride_name(), self.stride)?,
            ..RawMatrix::blas(self.data as u64, dtype, Order::ColumnMajor, op, sides, ld)
        })
    }
}

impl macrotile_gemm_args {
    /// The problem, which is valid and aligned as its addresses are, and the operands.
    pub(crate) fn lower(&self) -> Result<(Problem, Operands)> {
        self.read()?.lower()
    }

    /// The problem of a call that would pass every check, were its null matrices somewhere apart.
    pub(crate) fn rehearse(&self) -> Result<Problem> {
        // A valid matrix spans less than 2^56 bytes, and no real address is this high.
        let place = |matrix: &mut RawMatrix, which: Matrix| {
            if matrix.address == 0 {
                matrix.address = (1 << 62) + ((which as u64) << 57);
            }
        };
        let mut gemm = self.read()?;
        if let Some(RawGate { matrix: gate, .. }) = &mut gemm.gate {
            if self.gate_interleaved && gate.address == 0 {
                place(&mut gemm.a, Matrix::A);
                let row_bytes = (gate.strides[0] / 2).wrapping_mul(gate.dtype.bytes() as u64);
                gate.address = gemm.a.address.wrapping_add(row_bytes);
            }
            place(gate, Matrix::Gate);
        }
        place(&mut gemm.a, Matrix::A);
        place(&mut gemm.b, Matrix::B);
        place(&mut gemm.c, if self.c.is_given() { Matrix::C } else { Matrix::D });
        place(&mut gemm.d, Matrix::D);
        gemm.aux.iter_mut().for_each(|aux| place(aux, Matrix::Aux));
        if let Some(groups) = gemm.groups.as_mut().filter(|groups| groups.ends == 0) {
            groups.ends = 1 << 61;
        }
        let (problem, operands) = gemm.lower()?;
        operands.validate(&problem).map(|()| problem)
    }

    fn groups(&self) -> Result<Option<RawGroups>> {
        let cut = match self.batching {
            MACROTILE_GROUPED_M => Some(Cut::M),
            MACROTILE_GROUPED_N => Some(Cut::N),
            MACROTILE_GROUPED_K => Some(Cut::K),
            _ => None,
        };
        let [ends, gather, scatter] = [self.group_ends, self.gather, self.scatter]
            .map(|data| (!data.is_null()).then_some(data as u64));
        let (any, of_n) =
            ((cut.is_some(), "a grouped batching"), (cut == Some(Cut::N), "MACROTILE_GROUPED_N"));
        let needs = [
            ("group_ends", ends.is_some(), any),
            ("gather", gather.is_some(), of_n),
            ("gather_columns", self.gather_columns != 0, (gather.is_some(), "gather")),
            ("scatter", scatter.is_some(), of_n),
            ("bias_stride", self.bias_stride != 0, any),
            ("scale_a_stride", self.scale_a_stride != 0, any),
            ("scale_b_stride", self.scale_b_stride != 0, any),
        ];
        if let Some((name, _, (_, what))) =
            needs.into_iter().find(|&(_, is_set, (is_met, _))| is_set && !is_met)
        {
            return Err(Error::argument(name, format!("it needs {what}")));
        }
        let bias_stride = size("bias_stride", self.bias_stride)?;
        let scale_strides = [
            size("scale_a_stride", self.scale_a_stride)?,
            size("scale_b_stride", self.scale_b_stride)?,
        ];
        Ok(cut.map(|cut| RawGroups {
            cut,
            ends: ends.unwrap_or(0),
            gather,
            scatter,
            bias_stride,
            scale_strides,
        }))
    }

    fn read(&self) -> Result<RawGemm> {
        let groups = self.groups()?;
        let (op_a, op_b) = (op(self.trans_a)?, op(self.trans_b)?);
        let (m, n, k) = (size("m", self.m)?, size("n", self.n)?, size("k", self.k)?);
        let (batching, batch) = match self.batching {
            MACROTILE_SINGLE if self.batch > 1 => {
                return Err(Error::argument("batching", "a batch needs strides or pointers"));
            }
            MACROTILE_SINGLE => (Batching::Single, 1),
            code if code == MACROTILE_STRIDED || groups.is_some() => {
                (Batching::Strided, size("batch", self.batch)?)
            }
            MACROTILE_POINTERS => (Batching::Pointers, size("batch", self.batch)?),
            code => return unknown("batching", code, "batching"),
        };
        let activation = match self.activation {
            MACROTILE_IDENTITY => Activation::None,
            MACROTILE_RELU => Activation::Relu,
            MACROTILE_GELU => Activation::Gelu,
            MACROTILE_SILU => Activation::Silu,
            MACROTILE_GELU_ERF => Activation::GeluErf,
            code => return unknown("activation", code, "activation"),
        };
        let is_packed = [self.packing.format, self.packing.group_size] != [0; 2];
        let packing = is_packed.then(|| self.packing.read()).transpose()?;
        if is_packed && op_a == Op::N {
            return Err(Error::argument(
                "trans_a",
                "packed weights run along k, so it must be 'T'",
            ));
        }
        let scaling_a = self.blocks_a.scaling("blocks_a", self.scale_a_per_row)?;
        let scaling_b = self.blocks_b.scaling("blocks_b", self.scale_b_per_column)?;
        if (scaling_a.is_by_blocks() && self.scale_a.is_null())
            || (scaling_b.is_by_blocks() && self.scale_b.is_null())
        {
            return Err(Error::argument("blocks_a", "blocks need scale_a and scale_b"));
        }
        let read = |given: &macrotile_matrix, matrix, op, sides| {
            let pointer_alignment = self.pointer_alignment;
            let packing = packing.filter(|_| matches!(matrix, Matrix::A | Matrix::Gate));
            given.read(matrix, op, sides).map(|raw| RawMatrix { pointer_alignment, packing, ..raw })
        };
        let mut a = read(&self.a, Matrix::A, op_a, [m, k])?;
        let columns =
            if self.gather.is_null() { n } else { size("gather_columns", self.gather_columns)? };
        let b = read(&self.b, Matrix::B, op_b, [k, columns])?;
        let d = read(&self.d, Matrix::D, Op::N, [m, n])?;
        let optional = |given: &macrotile_matrix, matrix, op, sides| {
            given.is_given().then(|| read(given, matrix, op, sides)).transpose()
        };
        let gate = if self.gate_interleaved {
            a.strides[0] *= 2;
            Some(RawMatrix { address: self.gate.data as u64, ..a })
        } else {
            optional(&self.gate, Matrix::Gate, op_a, [m, k])?
        };
        let axis = if self.bias_per_column { Axis::Column } else { Axis::Row };
        let bias = |data: *const c_void| Bias::new((!data.is_null()).then_some(axis), data as u64);
        Ok(RawGemm {
            a,
            b,
            c: optional(&self.c, Matrix::C, Op::N, [m, n])?.unwrap_or(d),
            d,
            batch,
            batching,
            alpha: coefficient(self.alpha, self.alpha_on_device),
            beta: coefficient(self.beta, self.beta_on_device),
            bias: bias(self.bias),
            bias_dtype: match self.bias_type {
                0 => d.dtype,
                code => dtype("bias_type", code)?,
            },
            activation,
            scale_a: scale(self.scale_a, scaling_a),
            scale_b: scale(self.scale_b, scaling_b),
            block_strides: [self.blocks_a.strides(), self.blocks_b.strides()],
            scale_d: self.scale_d as u64,
            amax: self.amax as u64,
            gate: gate.map(|matrix| RawGate { side: Side::A, matrix }),
            gate_bias: bias(self.gate_bias),
            gate_scale: scale(self.gate_scale, scaling_a),
            groups,
            aux: optional(&self.aux, Matrix::Aux, Op::N, [m, n])?,
        })
    }
}
