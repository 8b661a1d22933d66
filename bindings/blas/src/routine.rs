//! For each exported name, the routine that the caller would have reached without this library.

use std::{ffi::CStr, mem, sync::OnceLock};

use macrotile_interpose::{
    Callers,
    loader::{self, Scope},
};

use crate::width::Width;

/// One exported name.
pub struct Routine {
    pub symbol: &'static CStr,
    /// The width that the name implies when no BLAS stands behind it.
    pub usual_width: Width,
    /// `isamax` in the same interface and naming scheme, and how to ask it for the width.
    probe: (&'static CStr, unsafe fn(usize) -> Option<Width>),
    initial: OnceLock<Option<Original>>,
}

/// A routine of the caller's own BLAS.
#[derive(Clone, Copy)]
pub struct Original {
    pub address: usize,
    /// Unknown if that BLAS does not answer the probe.
    pub width: Option<Width>,
}

thread_local! {
    static CALLERS: Callers<Original> = const { Callers::new() };
}

impl Routine {
    pub const fn new(
        symbol: &'static CStr,
        usual_width: Width,
        probe: (&'static CStr, unsafe fn(usize) -> Option<Width>),
    ) -> Self {
        Self { symbol, usual_width, probe, initial: OnceLock::new() }
    }

    /// The routine that this call would have reached, in the loader's order: the libraries that
    /// the process started with, then the calling plug-in's own, then those made global later.
    pub fn original(&self) -> Option<Original> {
        self.initial()
            .or_else(|| Callers::linked(&CALLERS, self.symbol, |scope| self.find_in(scope)))
    }

    /// The definition that the process started with, which every caller shares.
    pub fn initial(&self) -> Option<Original> {
        *self.initial.get_or_init(|| {
            let original = self.find_in(&Scope::NEXT)?;
            loader::is_in_initial_object(original.address).then(|| {
                // The address is kept for good, so its library must be too.
                mem::forget(Scope::around(original.address));
                original
            })
        })
    }

    fn find_in(&self, scope: &Scope) -> Option<Original> {
        let address = scope.find(self.symbol).filter(|&address| !loader::is_ours(address))?;
        let (isamax, ask) = self.probe;
        // A wrapper, such as a profiler's, may define only GEMM and leave the rest to the scope.
        let beside = Scope::around(address).and_then(|library| library.find(isamax));
        // SAFETY: the symbol is BLAS's `isamax`, in the interface that `ask` expects.
        let width = beside.or_else(|| scope.find(isamax)).and_then(|found| unsafe { ask(found) });
        Some(Original { address, width })
    }
}
