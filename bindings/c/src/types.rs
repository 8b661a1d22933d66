//! The C interface's types. Choices arrive as plain integers, so a wrong one is only an error.

use std::ffi::{c_char, c_void};

use macrotile::Tiling;

/// What a call returns. After a failure, `macrotile_last_error` says more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum macrotile_status {
    MACROTILE_SUCCESS = 0,
    /// An argument breaks a rule. Nothing was written.
    MACROTILE_BAD_ARGUMENT = 1,
    /// A bundle or logic file cannot be used.
    MACROTILE_BAD_FILE = 2,
    /// A driver, device or compiler is absent.
    MACROTILE_MISSING = 3,
    /// No kernel can run this problem.
    MACROTILE_NO_KERNEL = 4,
    MACROTILE_OUT_OF_MEMORY = 5,
    MACROTILE_DEVICE_FAILED = 6,
    MACROTILE_INTERNAL_ERROR = 7,
}

/// A matrix's element type.
pub type macrotile_type = u32;
pub const MACROTILE_F64: macrotile_type = 1;
pub const MACROTILE_F32: macrotile_type = 2;
/// f32 inputs that may be rounded to 10 fraction bits.
pub const MACROTILE_TF32: macrotile_type = 3;
pub const MACROTILE_F16: macrotile_type = 4;
pub const MACROTILE_BF16: macrotile_type = 5;
pub const MACROTILE_F8E4M3: macrotile_type = 6;
pub const MACROTILE_F8E5M2: macrotile_type = 7;
pub const MACROTILE_F8E4M3FNUZ: macrotile_type = 8;
pub const MACROTILE_F8E5M2FNUZ: macrotile_type = 9;
pub const MACROTILE_I8: macrotile_type = 10;
pub const MACROTILE_I32: macrotile_type = 11;
/// hipFloatComplex.
pub const MACROTILE_C32: macrotile_type = 12;
/// hipDoubleComplex.
pub const MACROTILE_C64: macrotile_type = 13;

/// How the entries of a batch are found.
pub type macrotile_batching = u32;
/// One product; leave `batch` as 0.
pub const MACROTILE_SINGLE: macrotile_batching = 0;
/// Entries lie `stride` apart.
pub const MACROTILE_STRIDED: macrotile_batching = 1;
/// Each `data` is a device array of `batch` pointers. Outputs must not overlap anything.
pub const MACROTILE_POINTERS: macrotile_batching = 2;
/// m is cut into `batch` groups at `group_ends`. Each has its own B, `b.stride` apart.
pub const MACROTILE_GROUPED_M: macrotile_batching = 3;
/// The same for n. Each group has its own A and gate.
pub const MACROTILE_GROUPED_N: macrotile_batching = 4;
/// The same for k. Each group has its own C, D and `aux`.
pub const MACROTILE_GROUPED_K: macrotile_batching = 5;

/// The function applied to each finished element.
pub type macrotile_activation = u32;
pub const MACROTILE_IDENTITY: macrotile_activation = 0;
pub const MACROTILE_RELU: macrotile_activation = 1;
/// The tanh form.
pub const MACROTILE_GELU: macrotile_activation = 2;
pub const MACROTILE_SILU: macrotile_activation = 3;
/// GELU by the error function, which is PyTorch's default.
pub const MACROTILE_GELU_ERF: macrotile_activation = 4;

/// What the codes of packed weights stand for. Each value is rounded to the weights' type.
pub type macrotile_format = u32;
/// (code - 8) scale.
pub const MACROTILE_PACKED_INT4: macrotile_format = 1;
/// (code - zero point) scale.
pub const MACROTILE_PACKED_INT4_ZEROS: macrotile_format = 2;
/// A signed byte, times a scale.
pub const MACROTILE_PACKED_INT8: macrotile_format = 3;
/// OCP's e4m3, times a scale that may be any float.
pub const MACROTILE_PACKED_F8E4M3: macrotile_format = 4;
/// OCP's e2m1, times a power of two, in groups of 32.
pub const MACROTILE_PACKED_MXFP4: macrotile_format = 5;

/// How weights are packed.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct macrotile_packing {
    pub format: macrotile_format,
    /// The consecutive k that share a scale: 32, 64 or 128. 0 is the largest that the format has.
    pub group_size: u32,
}

/// How the block scales of a factor lie. A line is a row of op(A), or a column of op(B).
#[derive(Clone, Copy)]
#[repr(C)]
pub struct macrotile_blocks {
    /// The lines that share a scale for each 128 of k: 1 or 128. With 0, there are no blocks.
    pub lines: u32,
    /// Elements from those lines' scales to the next. If both strides are 0, each line's scales
    /// follow one another.
    pub line_stride: u32,
    /// Elements from one block's scales to the next along k.
    pub block_stride: u32,
}

/// A column-major matrix.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct macrotile_matrix {
    /// Only those of D and `aux` are written.
    pub data: *const c_void,
    pub r#type: macrotile_type,
    /// Elements from one column to the next.
    pub ld: i64,
    /// Elements from one batch entry to the next; 0 repeats an input.
    pub stride: i64,
}

/// alpha or beta.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct macrotile_scalar {
    pub re: f64,
    pub im: f64,
}

/// D = activation(alpha scale_a scale_b op(A) op(B) + beta C + bias), with D of m rows and n
/// columns. Start from zeros: every field after `alpha` is optional. Later versions add fields at
/// the end.
#[repr(C)]
pub struct macrotile_gemm_args {
    /// 'N', 'T' or 'C'. 0 is 'N'.
    pub trans_a: c_char,
    pub trans_b: c_char,
    pub m: i64,
    pub n: i64,
    pub k: i64,
    pub a: macrotile_matrix,
    pub b: macrotile_matrix,
    pub d: macrotile_matrix,
    pub alpha: macrotile_scalar,
    /// With 0, C is not read.
    pub beta: macrotile_scalar,
    /// Left as zeros, C is D.
    pub c: macrotile_matrix,
    pub batching: macrotile_batching,
    pub batch: i64,
    /// m values of `bias_type`, or n if `bias_per_column`.
    pub bias: *const c_void,
    pub bias_per_column: bool,
    pub activation: macrotile_activation,
    /// One factor, or m if `scale_a_per_row`.
    pub scale_a: *const f32,
    pub scale_a_per_row: bool,
    /// One factor, or n if `scale_b_per_column`.
    pub scale_b: *const f32,
    pub scale_b_per_column: bool,
    /// A second A, with A's type and `trans_a`. D is then the activation of the gate's product,
    /// times A's product, element by element. beta must be 0. Left as zeros, there is no gate.
    pub gate: macrotile_matrix,
    /// Receives the activation's argument, and has D's type. Left as zeros, nothing does.
    pub aux: macrotile_matrix,
    /// With a gate and a bias: the gate's own bias, of the same type and length.
    pub gate_bias: *const c_void,
    /// With a gate and `scale_a`: as many factors for the gate. If NULL, a single one serves both.
    pub gate_scale: *const f32,
    /// If not NULL, alpha is read from here when the kernel runs. It is a float, or has A's type if
    /// that is wider.
    pub alpha_on_device: *const c_void,
    /// The same for beta. C must then be there even if beta is 0.
    pub beta_on_device: *const c_void,
    /// D's type, or MACROTILE_F32 with a narrower D. 0 is D's type.
    pub bias_type: macrotile_type,
    /// Whether the rows of op(A) and of the gate alternate in one matrix, which `a.ld` and
    /// `a.stride` describe. `a.data` and `gate.data` point at their own first elements, and the
    /// gate's other fields are not read.
    pub gate_interleaved: bool,
    /// With MACROTILE_POINTERS: a power of two of bytes that divides every address in every array,
    /// or 0 for no promise. With 16, kernels read in place what they might otherwise repack.
    pub pointer_alignment: u32,
    /// With groups: where each ends, which is where the next begins. Past the last end of m or n, D
    /// and `aux` become zero. Ends and indices that are out of order or range leave the results'
    /// values open, but reach no other memory.
    pub group_ends: *const i32,
    /// With MACROTILE_GROUPED_N and a B that is not transposed: for each of the product's n columns,
    /// which of B's `gather_columns` it multiplies.
    pub gather: *const i32,
    pub gather_columns: i64,
    /// With MACROTILE_GROUPED_N: for each of those n columns, its place in C, D and `aux`. Each must
    /// occur once.
    pub scatter: *const i32,
    /// Elements from one group's bias to the next, in the gate's too. With 0 they share one.
    pub bias_stride: i64,
    /// The same for the scales of A and its gate.
    pub scale_a_stride: i64,
    pub scale_b_stride: i64,
    /// Unless it is zeros, A and any gate are m lines from `macrotile_quantize` or `macrotile_pack`.
    /// `trans_a` must be 'T', and their `ld` and `stride` count bytes, in multiples of 16.
    pub packing: macrotile_packing,
    /// For 8-bit floats: whether `scale_a` and `gate_scale` are block scales, and how they lie.
    pub blocks_a: macrotile_blocks,
    /// The same for `scale_b`. Either both have blocks or neither has.
    pub blocks_b: macrotile_blocks,
    /// For a D of 8-bit floats: a factor of each result, before it is rounded.
    pub scale_d: *const f32,
    /// Likewise, receives the largest magnitude of any result before that factor.
    pub amax: *mut f32,
}

/// How `macrotile_host_gemm` works. Zeros choose the defaults.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct macrotile_host_options {
    /// A tile's m, n and k, at most.
    pub tile: [usize; 3],
    pub streams: usize,
    /// The most device memory to use, in bytes.
    pub memory_limit: usize,
    /// Whether C and D are in device memory, with no work pending on them.
    pub c_on_device: bool,
}

impl macrotile_host_options {
    pub(crate) fn tiling(&self) -> Tiling {
        Tiling {
            tile: Some(self.tile).filter(|tile| *tile != [0; 3]),
            streams: if self.streams == 0 { Tiling::default().streams } else { self.streams },
            memory_limit: Some(self.memory_limit).filter(|&limit| limit > 0),
        }
    }
}
