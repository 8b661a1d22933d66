//! A matrix by its sides and strides, and the ways in which a kernel can read it.

use macrotile_runtime::{DType, Layout, Op, Packing};

/// Which of a matrix's lines are contiguous.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Its columns, as in BLAS.
    ColumnMajor,
    /// Its rows, as in C and NumPy.
    RowMajor,
}

impl Order {
    pub(crate) fn other(self) -> Self {
        if self == Self::RowMajor { Self::ColumnMajor } else { Self::RowMajor }
    }
}

/// A matrix, or a batch of them, at an address that nothing checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawMatrix {
    /// The first element, or the array of pointers.
    pub address: u64,
    /// The element type.
    pub dtype: DType,
    /// Rows and columns.
    pub sides: [u64; 2],
    /// Elements from one row to the next, and from one column to the next. One of them must be 1,
    /// unless that side has a single element or a gate is interleaved along it.
    pub strides: [u64; 2],
    /// Elements from one batch entry to the next.
    pub batch_stride: u64,
    /// A power of two of bytes that divides every address in the array of pointers, or 0 for no
    /// promise. With 16, the kernels read in place what they might otherwise repack.
    pub pointer_alignment: u32,
    /// Whether each element is conjugated as it is read.
    pub conjugate: bool,
    /// The order, if the caller names one. It and the leading dimension are then kept as they are,
    /// even for a vector, which could be read both ways.
    pub order: Option<Order>,
    /// If it is a packed weight, how. Its strides then count bytes, and the one along k is 1. As A
    /// it needs a column-major D, and as B a row-major one.
    pub packing: Option<Packing>,
}

impl RawMatrix {
    /// One matrix, read as it is.
    pub fn new(address: u64, dtype: DType, sides: [u64; 2], strides: [u64; 2]) -> Self {
        Self {
            address,
            dtype,
            sides,
            strides,
            batch_stride: 0,
            pointer_alignment: 0,
            conjugate: false,
            order: None,
            packing: None,
        }
    }

    /// op(X) as BLAS describes it. X is stored in `order`, and op(X) has these sides.
    pub fn blas(
        address: u64,
        dtype: DType,
        order: Order,
        op: Op,
        sides: [u64; 2],
        ld: u64,
    ) -> Self {
        let order = if op == Op::N { order } else { order.other() };
        let strides = if order == Order::ColumnMajor { [1, ld] } else { [ld, 1] };
        let plain = Self::new(address, dtype, sides, strides);
        Self { conjugate: op == Op::C, order: Some(order), ..plain }
    }

    pub(super) fn transposed(mut self) -> Self {
        self.sides.reverse();
        self.strides.reverse();
        Self { order: self.order.map(Order::other), ..self }
    }

    /// Its layout, if it is column-major.
    pub(super) fn layout(&self) -> Option<Layout> {
        let ([rows, columns], [down, across]) = (self.sides, self.strides);
        let has_no_ld = self.order.is_none() && (rows == 0 || columns <= 1);
        let ld = if has_no_ld { rows.max(1) } else { across };
        let alignment = match self.pointer_alignment {
            0 => self.dtype.real().bytes() as u32,
            promised => promised,
        };
        let has_contiguous_columns = rows <= 1 || columns == 0 || down == 1;
        (has_contiguous_columns && self.order != Some(Order::RowMajor)).then_some(Layout {
            ld,
            stride: self.batch_stride,
            alignment,
        })
    }

    /// The order to try first. A vector can be read both ways, and one long run is faster.
    pub(super) fn likely_order(&self) -> Order {
        let ([rows, columns], [down, across]) = (self.sides, self.strides);
        let has_long_rows = across == 1 && columns > 1 && (rows <= 1 || down != 1);
        let row_major = has_long_rows || self.layout().is_none();
        self.order.unwrap_or(if row_major { Order::RowMajor } else { Order::ColumnMajor })
    }

    /// The operation and layout that read it as a factor that lies in `order`.
    pub(super) fn read_as(&self, order: Order) -> Option<(Op, Layout)> {
        let conjugate = self.conjugate && self.dtype.is_complex();
        match order {
            Order::ColumnMajor => Some((Op::N, self.layout().filter(|_| !conjugate)?)),
            Order::RowMajor => {
                Some((if conjugate { Op::C } else { Op::T }, self.transposed().layout()?))
            }
        }
    }

    /// The same for a packed A, each of whose rows is a line.
    pub(super) fn read_packed(&self, packing: Packing) -> Option<(Op, Layout)> {
        let ([lines, k], [pitch, along_k]) = (self.sides, self.strides);
        let ld = if lines <= 1 || k == 0 { packing.line_bytes(k).max(1) } else { pitch };
        let layout = Layout { ld, stride: self.batch_stride, alignment: Packing::ALIGNMENT };
        let runs_along_k =
            self.order != Some(Order::ColumnMajor) && (lines == 0 || k <= 1 || along_k == 1);
        runs_along_k.then_some((Op::T, layout))
    }

    /// The matrix of twice the rows that it and `other` would make, if their rows alternated.
    pub(super) fn interleaved_with(&self, other: &Self) -> Option<Self> {
        let alike = (self.strides, self.batch_stride) == (other.strides, other.batch_stride);
        let sides = [self.sides[0].saturating_mul(2), self.sides[1]];
        (alike && self.strides[0] == 2).then_some(Self {
            sides,
            strides: [1, self.strides[1]],
            ..*self
        })
    }
}
