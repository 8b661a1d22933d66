//! What kind of scales a product's arrays are, which only their shapes say.

use macrotile_runtime::Scaling;

use crate::call::{
    array::RawArray,
    operand::{Operand, PerOperand},
};

/// The scales of A, on side 0, and of B and its gate.
pub(super) struct ArrayScales {
    sizes: [u64; 3],
    is_fp8: bool,
    /// Their kinds, if they are block scales. If one side's are, the other's broadcast along k.
    pub blocks: Option<[Scaling; 2]>,
}

impl ArrayScales {
    pub fn new(arrays: &PerOperand<Option<RawArray>>, sizes: [u64; 3]) -> Self {
        let get = |operand: Operand| arrays[operand as usize].as_ref();
        let is_fp8 = get(Operand::A).is_some_and(|a| a.dtype.is_fp8());
        let vectors = Self { sizes, is_fp8, blocks: None };
        let fits = |side: usize, scaling| {
            let scales: &[_] =
                [&[Operand::ScaleA][..], &[Operand::ScaleB, Operand::GateScale]][side];
            scales.iter().filter_map(|&it| get(it)).all(|array| {
                let mut pairs =
                    array.shape.iter().rev().zip(vectors.sides_of(side, scaling).into_iter().rev());
                pairs.all(|(&own, needed)| own == 1 || own == needed)
            })
        };
        // A's scales with one axis were meant for its rows, even if they are as many as its blocks.
        let is_flat = get(Operand::ScaleA).is_some_and(|it| it.shape.len() == 1 && it.count() > 1);
        if !is_fp8 || is_flat || (fits(0, Scaling::Vector) && fits(1, Scaling::Vector)) {
            return vectors;
        }
        let kind = |side| match fits(side, Scaling::Block1x128) {
            true => Scaling::Block1x128,
            false => Scaling::Block128x128,
        };
        Self { blocks: Some([0, 1].map(kind)), ..vectors }
    }

    /// The last two axes of the shape that a side's scales broadcast to.
    pub fn sides(&self, side: usize) -> [u64; 2] {
        self.sides_of(side, self.blocks.map_or(Scaling::Vector, |kinds| kinds[side]))
    }

    /// What to say of a side's scales that fit no kind.
    pub fn advice(&self, side: usize) -> String {
        let [vector, lines, squares] =
            [Scaling::Vector, Scaling::Block1x128, Scaling::Block128x128]
                .map(|scaling| self.sides_of(side, scaling));
        let blocks = match self.is_fp8 {
            true => format!(", or for blocks {lines:?} or {squares:?}"),
            false => "; only 8-bit floats take block scales".into(),
        };
        format!("and that does not broadcast: give one value, or {vector:?}{blocks}")
    }

    fn sides_of(&self, side: usize, scaling: Scaling) -> [u64; 2] {
        let [lines, along_k] = scaling.counts(self.sizes[side], self.sizes[2]);
        if side == 0 { [lines, along_k] } else { [along_k, lines] }
    }
}
