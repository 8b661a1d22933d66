//! Compiles kernels on demand, through the disk cache.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use macrotile_runtime::{
    Code, Kernel, KernelSource, Result, Store, Target,
    background::{self, Job},
    digest, fork,
};
use parking_lot::Mutex;
use rayon::{ThreadPoolBuilder, prelude::*};

use crate::{compile::Compiler, render::render, resources::Resources};

/// A [`KernelSource`] that renders and compiles. Its clones share their state.
#[derive(Clone)]
pub struct Jit {
    shared: Arc<Shared>,
    background_threads: usize,
}

#[derive(Default)]
struct Shared {
    cache: Option<Store>,
    cache_fails: AtomicBool,
    compilers: Mutex<HashMap<Target, Arc<Compiler>>>,
    /// For each file of the cache, a lock that is held while it is compiled.
    turns: Mutex<HashMap<String, Arc<Mutex<()>>>>,
}

/// A source, with its compiler and its file in the cache.
struct Unit<'a> {
    name: &'a str,
    source: &'a str,
    compiler: Arc<Compiler>,
    file: String,
}

impl Jit {
    /// A generator that keeps what it compiles in `cache`.
    pub fn new(cache: Option<Store>) -> Self {
        Self { shared: Arc::new(Shared { cache, ..Shared::default() }), background_threads: 0 }
    }

    /// The same with threads that fill the cache with a kernel's likely neighbours, whenever a
    /// context has to wait for that kernel.
    pub fn with_background_threads(self, background_threads: usize) -> Self {
        Self { background_threads, ..self }
    }

    /// The compiler that a target's kernels go through.
    pub fn compiler(&self, target: Target) -> Result<Arc<Compiler>> {
        let _call = fork::enter()?;
        let mut compilers = self.shared.compilers.lock();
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
        // Rayon's global pool would hang a forked child, which has none of its threads.
        match ThreadPoolBuilder::new().build() {
            Ok(pool) => pool.install(|| kernels.par_iter().with_max_len(1).map(compile).collect()),
            Err(_) => kernels.iter().map(compile).collect(),
        }
    }

    /// Compiles a source, or finds it in the cache.
    pub fn compile(&self, name: &str, source: &str, target: Target) -> Result<Code> {
        let unit = self.unit(name, source, target)?;
        self.cached(&unit).map_or_else(|| self.compile_in_turn(&unit), Ok)
    }

    fn unit<'a>(&self, name: &'a str, source: &'a str, target: Target) -> Result<Unit<'a>> {
        let compiler = self.compiler(target)?;
        let key = digest(format!("{}\n{source}", compiler.fingerprint()).as_bytes());
        Ok(Unit { name, source, file: format!("{name}.{key}.{}", target.extension()), compiler })
    }

    /// An entry that is absent, damaged or another user's is compiled again.
    fn cached(&self, unit: &Unit) -> Option<Code> {
        self.shared.cache.as_ref()?.get(&unit.file).ok()
    }

    fn turn(&self, unit: &Unit) -> Arc<Mutex<()>> {
        self.shared.turns.lock().entry(unit.file.clone()).or_default().clone()
    }

    /// Waits for any thread that is compiling the same unit, and takes its result.
    fn compile_in_turn(&self, unit: &Unit) -> Result<Code> {
        let (_call, turn) = (fork::enter()?, self.turn(unit));
        let _held = turn.lock();
        self.compile_unless_cached(unit)
    }

    fn compile_unless_cached(&self, unit: &Unit) -> Result<Code> {
        if let Some(code) = self.cached(unit) {
            return Ok(code);
        }
        let code = unit.compiler.compile(unit.name, unit.source)?;
        let stored = self.shared.cache.as_ref().map(|cache| cache.cache_code(&unit.file, &code));
        if let Some(Err(error)) = stored {
            self.shared.cache_fails.store(true, Relaxed);
            macrotile_runtime::warn!("cannot cache a kernel: {error}");
        }
        Ok(code)
    }

    /// The background's results go to the cache, so it needs one that works.
    fn has_background(&self) -> bool {
        let Shared { cache, cache_fails, .. } = &*self.shared;
        self.background_threads > 0 && cache.is_some() && !cache_fails.load(Relaxed)
    }

    /// Compiles a unit, and starts on `others` in the background.
    fn compile_among(&self, unit: &Unit, others: Vec<Kernel>, target: Target) -> Result<Code> {
        let job = |kernel: Kernel| -> Job {
            let jit = self.clone();
            Box::new(move || drop(jit.compile_ahead(&kernel, target)))
        };
        let jobs = others.into_iter().filter(|it| it.name() != unit.name).map(job).collect();
        if !unit.compiler.is_parallel() {
            // More threads, or an earlier start, would only queue ahead of the caller.
            return self.compile_in_turn(unit).inspect(|_| background::spawn(jobs, 1));
        }
        background::spawn(jobs, self.background_threads);
        let code = self.compile_in_turn(unit);
        background::stop_before_exit_handlers();
        code
    }

    /// Puts a kernel in the cache, unless another thread is doing so.
    fn compile_ahead(&self, kernel: &Kernel, target: Target) -> Result<()> {
        let (name, source) = (kernel.name(), render(kernel, target)?);
        let unit = self.unit(&name, &source, target)?;
        match self.turn(&unit).try_lock() {
            Some(_held) if self.has_background() => self.compile_unless_cached(&unit).map(drop),
            _ => Ok(()),
        }
    }
}

// SAFETY: the code is compiled from the source that is rendered for this kernel and target.
unsafe impl KernelSource for Jit {
    fn code(&self, kernel: &Kernel, target: Target) -> Result<Code> {
        self.code_among(kernel, target, &Vec::new)
    }

    fn code_among(
        &self,
        kernel: &Kernel,
        target: Target,
        likely: &dyn Fn() -> Vec<Kernel>,
    ) -> Result<Code> {
        let _call = fork::enter()?;
        let (name, source) = (kernel.name(), render(kernel, target)?);
        let unit = self.unit(&name, &source, target)?;
        let code = match self.cached(&unit) {
            Some(code) => code,
            None if self.has_background() => self.compile_among(&unit, likely(), target)?,
            None => self.compile_in_turn(&unit)?,
        };
        if let Some(Resources { spills: spills @ 1.., .. }) = Resources::of(&code.bytes) {
            macrotile_runtime::warn!(
                "{name} spills {spills} registers on {target}, which slows it; leave `waves` out, or lower `macro_tile` or `occupancy`"
            );
        }
        Ok(code)
    }
}
