//! The safe Rust interface, on the device that `MACROTILE_DEVICE` names or else the emulator.

mod epilogue;
mod groups;
mod host;
mod invariant;
mod lazy;
mod quantised;
mod start;
mod typed;

use std::sync::{Arc, LazyLock};

use macrotile::{Arch, Context, DeviceId, Error, Result};

fn context() -> Arc<Context> {
    static CONTEXT: LazyLock<Arc<Context>> = LazyLock::new(|| {
        let id = DeviceId::from_env().unwrap().unwrap_or(DeviceId::Emulator(Arch::GFX942));
        Arc::new(macrotile::open(id).unwrap())
    });
    CONTEXT.clone()
}

/// Integers from -4 to 4, so that results compare exactly.
fn integers<T: From<i8>>(count: usize, seed: usize) -> Vec<T> {
    let hash = |index: usize| {
        ((index + (seed << 24)) as u64).pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40
    };
    (0..count).map(|index| T::from((hash(index) % 9) as i8 - 4)).collect()
}

/// The name of the argument that a call refused.
fn refused<T>(outcome: Result<T>) -> &'static str {
    match outcome {
        Err(Error::Argument { argument, .. }) => argument,
        Err(other) => panic!("{other}"),
        Ok(_) => panic!("the call was accepted"),
    }
}

/// A matrix with one element of padding after each row or column.
#[derive(Clone, Copy, Debug)]
struct Padded {
    sides: [usize; 2],
    row_major: bool,
}

impl Padded {
    fn ld(self) -> usize {
        self.sides[usize::from(self.row_major)] + 1
    }

    fn shape(self) -> macrotile::Shape {
        let order = if self.row_major {
            macrotile::Shape::row_major
        } else {
            macrotile::Shape::column_major
        };
        order(self.sides[0], self.sides[1]).ld(self.ld())
    }

    fn elements(self) -> usize {
        self.ld() * self.sides[usize::from(!self.row_major)]
    }

    fn at(self, row: usize, column: usize) -> usize {
        if self.row_major { row * self.ld() + column } else { row + column * self.ld() }
    }

    /// A, B and C.
    fn three([m, n, k]: [usize; 3], row_major: [bool; 3]) -> [Self; 3] {
        [0, 1, 2].map(|which| Self {
            sides: [[m, k], [k, n], [m, n]][which],
            row_major: row_major[which],
        })
    }
}

/// C with each element replaced by `finish(row, column, sum, old)`.
fn reference(
    [a, b, c]: [Padded; 3],
    [left, right, old]: [&[f64]; 3],
    finish: impl Fn(usize, usize, f64, f64) -> f64,
) -> Vec<f64> {
    let mut new = old.to_vec();
    for (i, j) in (0..c.sides[0]).flat_map(|i| (0..c.sides[1]).map(move |j| (i, j))) {
        let sum = (0..a.sides[1]).map(|p| left[a.at(i, p)] * right[b.at(p, j)]).sum();
        new[c.at(i, j)] = finish(i, j, sum, old[c.at(i, j)]);
    }
    new
}
