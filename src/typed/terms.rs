//! The vectors and scalars of a [`Gemm`](crate::Gemm), and their checks.

use macrotile_runtime::{Activation, Axis, Coefficient, Complex64, DType, Error, Result, Scaling};

use crate::{
    call::{
        gemm::RawGemm,
        matrix::RawMatrix,
        terms::{Bias, RawGroups, Scale, Side},
    },
    typed::{
        element::Element,
        queue::{DeviceVec, Memory},
        view::View,
    },
};

/// All of the epilogue that is not a matrix.
#[derive(Default)]
pub(super) struct Terms<'a> {
    /// 1 if absent.
    pub alpha: Option<Weight<'a>>,
    /// 0 if absent.
    pub beta: Option<Weight<'a>>,
    pub bias: Option<(Axis, Vector<'a>)>,
    pub gate_bias: Option<Vector<'a>>,
    pub activation: Activation,
    pub scale_a: Option<Vector<'a>>,
    pub scale_b: Option<Vector<'a>>,
    pub gate_scale: Option<Vector<'a>>,
    pub scale_d: Option<Vector<'a>>,
    /// For A's scales and for B's, whether each group has its own.
    pub scales_per_group: [bool; 2],
}

/// Alpha or beta.
#[derive(Clone, Copy)]
pub(super) enum Weight<'a> {
    Host(Complex64),
    Device(Vector<'a>),
}

/// A [`DeviceVec`] of any type.
#[derive(Clone, Copy)]
pub(super) struct Vector<'a> {
    pub memory: &'a Memory,
    address: u64,
    len: u64,
    dtype: DType,
    /// How its values lie, if they are block scales.
    blocks: Option<Blocks>,
}

/// A matrix of block scales, or one for each group.
#[derive(Clone, Copy)]
struct Blocks {
    sides: [u64; 2],
    strides: [u64; 2],
    /// The count and the stride.
    groups: Option<(u64, u64)>,
    has_offsets: bool,
}

impl<'a> Terms<'a> {
    pub fn vectors(&self) -> impl Iterator<Item = Vector<'a>> {
        let [alpha, beta] = [self.alpha, self.beta].map(|weight| match weight {
            Some(Weight::Device(vector)) => Some(vector),
            _ => None,
        });
        let bias = self.bias.map(|bias| bias.1);
        [
            alpha,
            beta,
            bias,
            self.gate_bias,
            self.scale_a,
            self.scale_b,
            self.gate_scale,
            self.scale_d,
        ]
        .into_iter()
        .flatten()
    }

    /// Adds these terms to a GEMM of matrices, once each has the length and type that it must.
    pub fn complete(&self, gemm: RawGemm) -> Result<RawGemm> {
        let weight = |name, weight| match weight {
            Weight::Host(value) => Ok(Coefficient::Host(value)),
            Weight::Device(vector) => {
                vector.address(name, 1, gemm.a.dtype.compute().scalar()).map(Coefficient::Device)
            }
        };
        let (axis, bias_dtype) =
            self.bias.map_or((Axis::Row, gemm.bias_dtype), |(axis, bias)| (axis, bias.dtype));
        let groups = if gemm.groups.is_some() { gemm.batch } else { 1 };
        let side = gemm.d.sides[axis as usize];
        let is_shared = self.bias.is_none_or(|(_, bias)| bias.len == side);
        let (bias_len, bias_stride) =
            if is_shared { (side, 0) } else { (side.saturating_mul(groups), side) };
        let bias = |name, bias: Option<Vector>| match bias {
            None => Ok(Bias::None),
            Some(vector) => vector
                .address(name, bias_len, bias_dtype)
                .map(|address| Bias::new(Some(axis), address)),
        };
        let sets = self.scales_per_group.map(|has_own| if has_own { groups } else { 1 });
        let scale = |name, scale: Option<Vector>, side: usize| match scale {
            None => Ok(Scale::None),
            Some(Vector { address, blocks: Some(blocks), .. }) => {
                blocks.scaling(name, side, &gemm).map(|scaling| Scale::new(scaling, address))
            }
            Some(vector) if vector.len == sets[side] => Ok(Scale::PerTensor(vector.address)),
            Some(vector) => vector
                .address(name, gemm.d.sides[side].saturating_mul(sets[side]), DType::F32)
                .map(Scale::PerRow),
        };
        let scale_strides = [0, 1].map(|side| match [self.scale_a, self.scale_b][side] {
            Some(Vector { blocks: Some(blocks), .. }) => blocks.groups.map_or(0, |groups| groups.1),
            Some(vector) if sets[side] > 1 => vector.len / sets[side],
            _ => 0,
        });
        if self.gate_bias.is_some() && self.bias.is_none() {
            return Err(Error::argument("bias", "with a gate_bias, it is needed too"));
        }
        let gates_b = gemm.gate.is_some_and(|gate| gate.side == Side::B);
        let blocks = [self.scale_a, self.scale_b].map(|scale| scale?.blocks);
        let layout = |blocks: Blocks| (blocks.sides, blocks.strides, blocks.groups);
        if self
            .gate_scale
            .is_some_and(|own| own.blocks.map(layout) != blocks[usize::from(gates_b)].map(layout))
        {
            return Err(Error::argument("gate_scale", "it must lie as its factor's scales do"));
        }
        let scale_d = self.scale_d.map(|vector| vector.address("scale_d", 1, DType::F32));
        Ok(RawGemm {
            block_strides: [0, 1].map(|side| Some(blocks[side]?.strides_of(side))),
            scale_d: scale_d.transpose()?.unwrap_or(0),
            alpha: weight("alpha", self.alpha.unwrap_or(Weight::Host(Complex64::ONE)))?,
            beta: weight("beta", self.beta.unwrap_or(Weight::Host(Complex64::ZERO)))?,
            bias: bias("bias", self.bias.map(|bias| bias.1))?,
            gate_bias: bias("gate_bias", self.gate_bias)?,
            bias_dtype,
            activation: self.activation,
            scale_a: scale("scale_a", self.scale_a, 0)?,
            scale_b: scale("scale_b", self.scale_b, 1)?,
            gate_scale: scale("gate_scale", self.gate_scale, usize::from(gates_b))?,
            groups: gemm.groups.map(|groups| RawGroups { bias_stride, scale_strides, ..groups }),
            ..gemm
        })
    }
}

impl<'a> Vector<'a> {
    pub fn of<T: Element>(vec: &'a DeviceVec<T>) -> Self {
        let (address, len) = (vec.address(), vec.len() as u64);
        Self { memory: &vec.memory, address, len, dtype: T::DTYPE, blocks: None }
    }

    pub fn of_blocks(view: &View<&'a DeviceVec<f32>>) -> Self {
        let RawMatrix { address, sides, strides, batch_stride, .. } =
            view.raw::<f32>(view.storage.address());
        let groups = view.entries().map(|count| (count as u64, batch_stride));
        let blocks = Blocks { sides, strides, groups, has_offsets: view.offsets().is_some() };
        Self { address, blocks: Some(blocks), ..Self::of(view.storage) }
    }

    /// Its address, if it has this length and type.
    pub fn address(&self, name: &'static str, len: u64, dtype: DType) -> Result<u64> {
        if self.len != len {
            return Err(Error::argument(
                name,
                format!("it has {} values, and needs {len}", self.len),
            ));
        }
        if self.dtype != dtype {
            return Err(Error::argument(
                name,
                format!("it is {}, and must be {dtype}", self.dtype),
            ));
        }
        Ok(self.address)
    }
}

impl Blocks {
    /// The kind that they are as the scales of A, on side 0, or of B.
    fn scaling(&self, name: &'static str, side: usize, gemm: &RawGemm) -> Result<Scaling> {
        let groups = gemm.groups.map(|_| gemm.batch);
        if self.has_offsets || self.groups.is_some_and(|own| Some(own.0) != groups) {
            return Err(Error::argument(
                name,
                "it can be a batch only with an entry for each group",
            ));
        }
        if self.strides.iter().any(|&stride| stride > u32::MAX.into()) {
            return Err(Error::argument(name, "its strides must be under 2^32"));
        }
        let kinds = [Scaling::Block1x128, Scaling::Block128x128];
        let shapes = kinds.map(|kind| {
            let [lines, blocks] = kind.counts(gemm.d.sides[side], gemm.a.sides[1]);
            if side == 0 { [lines, blocks] } else { [blocks, lines] }
        });
        shapes.iter().position(|&sides| sides == self.sides).map(|at| kinds[at]).ok_or_else(|| {
            let rule =
                format!("it is {:?}, and must be {:?} or {:?}", self.sides, shapes[0], shapes[1]);
            Error::argument(name, rule)
        })
    }

    /// Across lines, and along k.
    fn strides_of(&self, side: usize) -> [u32; 2] {
        [self.strides[side], self.strides[1 - side]].map(|stride| stride as u32)
    }
}
