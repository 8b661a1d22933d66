//! Matrix instructions, executed by lane layout. These maps are written apart from the kernels'
//! own, and are compared with the vendor's tables.

use std::{
    num::Wrapping,
    ops::{AddAssign, Mul},
};

use crate::{
    arch::Arch,
    arithmetic::Arithmetic,
    device::emulator::dot2,
    instruction::{Instruction, LaneMap},
    problem::dtype::DType,
};

/// An instruction's operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The m x k factor.
    A,
    /// The k x n factor.
    B,
    /// The m x n sum.
    D,
}

/// The row and column of the `index`th element in a lane's registers.
pub fn lane_element(instruction: Instruction, role: Role, lane: u32, index: u32) -> [u32; 2] {
    let [m, _, k] = instruction.shape;
    let per_register = (4 / instruction.operand.bytes() as u32).max(1);
    let (register, within) = (index / per_register, index % per_register);
    let (quad, in_quad) = (lane / 4, lane % 4);
    let [line, depth] = match (instruction.lanes, role) {
        (LaneMap::Mfma, Role::D) => {
            return [index / 4 * (256 / m) + lane / m * 4 + index % 4, lane % m];
        }
        (LaneMap::MfmaF64, Role::D) => return [4 * index + lane / 16, lane % 16],
        (LaneMap::Wmma3, Role::D) => return [2 * index + lane / 16, lane % 16],
        (LaneMap::Wmma4, Role::D) => return [lane / 16 * 8 + index, lane % 16],
        (_, Role::D) => return [quad + index / 2 * 8, 2 * in_quad + index % 2],
        (LaneMap::Mfma | LaneMap::MfmaF64, _) => [lane % m, lane / m * (k * m / 64) + index],
        (LaneMap::Wmma3, _) => [lane % 16, index],
        (LaneMap::Wmma4, _) => [
            lane % 16,
            register / 2 * 8 + lane / 16 * 2 * per_register + index % (2 * per_register),
        ],
        (_, Role::A) => {
            [quad + register % 2 * 8, (register / 2 * 4 + in_quad) * per_register + within]
        }
        (_, Role::B) => [quad, (register * 4 + in_quad) * per_register + within],
    };
    if role == Role::A { [line, depth] } else { [depth, line] }
}

/// One lane's operands, on its fiber's stack.
#[derive(Clone, Copy)]
pub(super) struct Registers {
    pub a: *const u8,
    pub b: *const u8,
    pub sums: *mut u8,
}

/// The most elements in any instruction's operand.
const MAX_ELEMENTS: usize = 1024;

/// An instruction with its maps tabulated.
pub(super) struct MatrixUnit {
    instruction: Instruction,
    arithmetic: Arithmetic,
    /// For A, B and D: lane by lane, each element's index in the row-major matrix.
    places: [Vec<u16>; 3],
    /// For A and B, the value of every code of an 8- or 16-bit float, as the instruction reads it.
    values: [Vec<f32>; 2],
}

impl MatrixUnit {
    pub(super) fn new(instruction: Instruction, arch: Arch) -> Self {
        let ([m, n, k], operand) = (instruction.shape, instruction.operand);
        let (wave, arithmetic) = (arch.wave_size(), Arithmetic::of(arch, operand));
        let copies = if instruction.lanes == LaneMap::Wmma3 { 2 } else { 1 };
        let places =
            [(Role::A, copies * m * k, k), (Role::B, copies * k * n, n), (Role::D, m * n, n)].map(
                |(role, count, pitch)| {
                    let elements = (0..count).map(|i| {
                        lane_element(instruction, role, i / (count / wave), i % (count / wave))
                    });
                    elements.map(|[row, column]| (row * pitch + column) as u16).collect()
                },
            );
        let codes = if operand.bytes() <= 2 { 1u32 << (8 * operand.bytes()) } else { 0 };
        let flushed_below =
            if arithmetic.flushes(operand) { Arithmetic::smallest_normal(operand) } else { 0.0 };
        let values = [operand, instruction.operand_b()].map(|dtype| {
            let value = |code: u32| dtype.decode(&code.to_le_bytes()).re as f32;
            (0..codes).map(|code| flush(value(code), flushed_below as f32)).collect()
        });
        Self { instruction, arithmetic, places, values }
    }

    /// Adds A B to every lane's sums.
    ///
    /// # Safety
    /// Each lane's pointers must be to as many aligned elements as the instruction gives it.
    pub(super) unsafe fn multiply(&self, lanes: &[Registers]) -> Result<(), &'static str> {
        let Instruction { operand, shape, .. } = self.instruction;
        let half = |side: usize, code: u16| self.values[side][usize::from(code)];
        // SAFETY: each arm names the operand's and the sums' true types.
        unsafe {
            match (self.arithmetic, operand) {
                (Arithmetic::Rdna3Dot2, _) => self.apply(lanes, half, |a, b, d| {
                    dot2::multiply(a, b, d, Arithmetic::smallest_normal(operand) as f32);
                }),
                (Arithmetic::Cdna2Flush, _) => self.apply(lanes, half, |a, b, d| {
                    add_product(shape, a, b, d);
                    d.iter_mut().for_each(|sum| *sum = flush(*sum, f32::MIN_POSITIVE));
                }),
                (_, DType::F64) => self.apply_ieee(lanes, |_, x: f64| x),
                (_, DType::F32) => self.apply_ieee(lanes, |_, x: f32| x),
                (_, DType::Tf32) => {
                    self.apply_ieee(lanes, |_, bits: u32| f32::from_bits(bits & !0x1fff))
                }
                (_, DType::I8) => self.apply_ieee(lanes, |_, x: i8| Wrapping(i32::from(x))),
                (_, DType::F16 | DType::Bf16) => self.apply_ieee(lanes, half),
                _ => self.apply_ieee(lanes, |side, code: u8| self.values[side][usize::from(code)]),
            }
        }
    }

    unsafe fn apply_ieee<Raw: Copy + PartialEq, Sum: Number>(
        &self,
        lanes: &[Registers],
        widen: impl Fn(usize, Raw) -> Sum,
    ) -> Result<(), &'static str> {
        // SAFETY: passed on to the caller.
        unsafe { self.apply(lanes, widen, |a, b, d| add_product(self.instruction.shape, a, b, d)) }
    }

    /// Gathers row-major A, B and D from the lanes, runs `accumulate`, and hands D back to them.
    unsafe fn apply<Raw: Copy + PartialEq, Sum: Number>(
        &self,
        lanes: &[Registers],
        widen: impl Fn(usize, Raw) -> Sum,
        accumulate: impl FnOnce(&[Sum], &[Sum], &mut [Sum]),
    ) -> Result<(), &'static str> {
        let [m, n, k] = self.instruction.shape.map(|side| side as usize);
        let [mut a, mut b, mut d] = [[Sum::default(); MAX_ELEMENTS]; 3];
        for (side, matrix) in [&mut a, &mut b].into_iter().enumerate() {
            let count = self.places[side].len() / lanes.len();
            // SAFETY: the caller vouches for the count and type.
            let held = |lane: &Registers| unsafe {
                std::slice::from_raw_parts([lane.a, lane.b][side].cast::<Raw>(), count)
            };
            if self.instruction.lanes == LaneMap::Wmma3
                && (0..16).any(|i| held(&lanes[i]) != held(&lanes[i + 16]))
            {
                return Err("the halves of the wave hold different WMMA operands");
            }
            for (lane, places) in lanes.iter().zip(self.places[side].chunks_exact(count)) {
                for (&raw, &place) in held(lane).iter().zip(places) {
                    matrix[usize::from(place) % MAX_ELEMENTS] = widen(side, raw);
                }
            }
        }
        let sums = || {
            let places = self.places[2].chunks_exact(m * n / lanes.len());
            lanes.iter().zip(places).map(|(lane, places)| {
                let first = lane.sums.cast::<Sum>();
                // SAFETY: the caller vouches for the count and type, and the lane is suspended.
                let sums = unsafe { std::slice::from_raw_parts_mut(first, places.len()) };
                sums.iter_mut().zip(places.iter().map(|&place| usize::from(place) % MAX_ELEMENTS))
            })
        };
        sums().flatten().for_each(|(sum, place)| d[place] = *sum);
        accumulate(&a[..m * k], &b[..k * n], &mut d[..m * n]);
        sums().flatten().for_each(|(sum, place)| *sum = d[place]);
        Ok(())
    }
}

/// A type that sums are kept in.
trait Number: Copy + Default + AddAssign + Mul<Output = Self> {}

impl<T: Copy + Default + AddAssign + Mul<Output = T>> Number for T {}

/// Adds A B to D. All are row-major.
fn add_product<Sum: Number>(shape: [u32; 3], a: &[Sum], b: &[Sum], d: &mut [Sum]) {
    let ([_, n, k], b) = (shape.map(|side| side as usize), b.as_chunks::<8>().0);
    for (index, out) in d.as_chunks_mut::<8>().0.iter_mut().enumerate() {
        let (row, part) = (index / (n / 8), index % (n / 8));
        let mut sums = [Sum::default(); 8];
        for (&x, ys) in a[row * k..][..k].iter().zip(b[part..].iter().step_by(n / 8)) {
            sums.iter_mut().zip(ys).for_each(|(sum, &y)| *sum += x * y);
        }
        out.iter_mut().zip(sums).for_each(|(out, sum)| *out += sum);
    }
}

/// `x`, or a zero of its sign if it is smaller than `smallest`.
fn flush(x: f32, smallest: f32) -> f32 {
    if x.abs() < smallest { 0f32.copysign(x) } else { x }
}
