//! Where compiled kernels come from.

use crate::{arch::Target, error::Result, kernel::entry::Kernel, problem::family::Family};

/// A compiled kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Code {
    /// The code object, cubin or shared library.
    pub bytes: Vec<u8>,
    /// The compiler and its version, such as `nvrtc 13.0`.
    pub compiler: String,
    /// A thread's memory for registers that spilled, for which the selector charges.
    pub scratch_bytes: u32,
}

/// Where a [`Context`](crate::Context) gets compiled kernels: a bundle, or the generator.
///
/// # Safety
/// A context loads and runs the code that a source returns. That must be a whole code object
/// for the target, compiled from a source that keeps the kernel's [`Contract`](crate::Contract).
/// So safe code cannot be a source:
///
/// ```compile_fail,E0200
/// # use macrotile_runtime::{Code, Kernel, KernelSource, Result, Target};
/// struct Bytes(Code);
///
/// impl KernelSource for Bytes {
///     fn code(&self, _: &Kernel, _: Target) -> Result<Code> {
///         Ok(self.0.clone())
///     }
/// }
/// ```
pub unsafe trait KernelSource: Send + Sync {
    /// The kernel's code. [`Error::NoKernel`](crate::Error::NoKernel) and
    /// [`Error::Compile`](crate::Error::Compile) make the caller try its next candidate.
    fn code(&self, kernel: &Kernel, target: Target) -> Result<Code>;

    /// The same, with a way to ask which kernels are `likely` to be needed next. A source that has
    /// to compile this one can start on those too.
    fn code_among(
        &self,
        kernel: &Kernel,
        target: Target,
        _likely: &dyn Fn() -> Vec<Kernel>,
    ) -> Result<Code> {
        self.code(kernel, target)
    }

    /// Fails, and says what to do about it, if the source has no code at all for a family.
    fn check_family(&self, _family: Family, _target: Target) -> Result<()> {
        Ok(())
    }
}
