//! Compiles kernels on demand, through the disk cache.

use std::{collections::HashMap, sync::Arc};

use macrotile_runtime::{Code, Kernel, KernelSource, Result, Store, Target, digest};
use parking_lot::Mutex;
use rayon::prelude::*;

use crate::{Compiler, render};

/// A [`KernelSource`] that renders and compiles.
pub struct Jit {
    cache: Option<Store>,
    compilers: Mutex<HashMap<Target, Arc<Compiler>>>,
}

impl Jit {
    /// A generator that keeps what it compiles in `cache`.
    pub fn new(cache: Option<Store>) -> Self {
        Self { cache, compilers: Mutex::default() }
    }

    /// The compiler that a target's kernels go through.
    pub fn compiler(&self, target: Target) -> Result<Arc<Compiler>> {
        let mut compilers = self.compilers.lock();
        if let Some(compiler) = compilers.get(&target) {
            return Ok(compiler.clone());
        }
        let compiler = Arc::new(Compiler::find(target)?);
        compilers.insert(target, compiler.clone());
        Ok(compiler)
    }

    /// Compiles on every core, calling `progress` after each kernel.
    pub fn compile_all(
        &self,
        kernels: &[Kernel],
        target: Target,
        progress: &(dyn Fn() + Sync),
    ) -> Vec<Result<Code>> {
        let compile = |kernel| {
            let code = self.code(kernel, target);
            progress();
            code
        };
        kernels.par_iter().with_max_len(1).map(compile).collect()
    }

    /// Compiles a source, or finds it in the cache.
    pub fn compile(&self, name: &str, source: &str, target: Target) -> Result<Code> {
        let compiler = self.compiler(target)?;
        let key = digest(format!("{}\n{source}", compiler.fingerprint()).as_bytes());
        let file = format!("{name}.{key}.{}", target.extension());
        // An entry that is absent or damaged is compiled again.
        if let Some(Ok(code)) = self.cache.as_ref().map(|cache| cache.get(&file)) {
            return Ok(code);
        }
        let code = compiler.compile(name, source)?;
        if let Some(Err(error)) = self.cache.as_ref().map(|cache| cache.put(&file, &code)) {
            tracing::warn!("cannot cache a kernel: {error}");
        }
        Ok(code)
    }
}

impl KernelSource for Jit {
    fn code(&self, kernel: &Kernel, target: Target) -> Result<Code> {
        self.compile(&kernel.name(), &render(kernel, target)?, target)
    }
}
