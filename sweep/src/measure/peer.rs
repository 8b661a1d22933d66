//! The vendor's library that `bench` times beside Macrotile.

use macrotile_runtime::{Device, Error, Operands, Problem, RawStream, Result, Workspace};

use crate::measure::{
    rocblas::{Rocblas, RocblasPlan},
    vendor::{self, Vendor, VendorPlan},
};

/// cuBLASLt or rocBLAS, opened for one device.
pub struct Peer(Library);

enum Library {
    CublasLt(Vendor),
    Rocblas(Rocblas),
}

/// A peer's way to run one problem.
pub struct PeerPlan<'a>(LibraryPlan<'a>);

enum LibraryPlan<'a> {
    CublasLt(VendorPlan<'a>),
    Rocblas(RocblasPlan<'a>),
}

impl Peer {
    /// The workspace that a launch needs.
    pub const WORKSPACE_BYTES: u64 = vendor::WORKSPACE_BYTES;

    /// Opens the library of the device's vendor, or says how to get it.
    pub fn open(device: &Device) -> Result<Self> {
        let target = device.info().target;
        match (target.emulated, target.arch.is_amd()) {
            (true, _) => Err(Error::Missing {
                what: format!("there is no peer for {target}"),
                remedy: "only a GPU can be timed beside cuBLASLt or rocBLAS".into(),
            }),
            (false, true) => Rocblas::open(device).map(Library::Rocblas).map(Self),
            (false, false) => Vendor::open(device).map(Library::CublasLt).map(Self),
        }
    }

    /// Its name and version.
    pub fn name(&self) -> &str {
        match &self.0 {
            Library::CublasLt(library) => &library.name,
            Library::Rocblas(library) => &library.name,
        }
    }

    /// Plans a problem for operands that are aligned as these are. A problem of which the library
    /// cannot do all the work is [`Error::Refused`].
    pub fn plan(&self, problem: &Problem, operands: &Operands) -> Result<PeerPlan<'_>> {
        if problem.groups().is_some() {
            return Err(Error::Refused(format!("{} is not timed on groups", self.name())));
        }
        if problem.family().is_quantised() {
            return Err(Error::Refused(format!(
                "{} is not timed on {}",
                self.name(),
                problem.family()
            )));
        }
        let plan = match &self.0 {
            Library::CublasLt(library) => LibraryPlan::CublasLt(library.plan(problem, operands)?),
            Library::Rocblas(library) => LibraryPlan::Rocblas(library.plan(problem)?),
        };
        Ok(PeerPlan(plan))
    }
}

impl PeerPlan<'_> {
    /// Enqueues the product.
    ///
    /// # Safety
    /// As for [`Plan::launch`](macrotile_runtime::Plan::launch), with [`Peer::WORKSPACE_BYTES`] of
    /// workspace.
    pub unsafe fn launch(
        &self,
        operands: &Operands,
        workspace: Workspace,
        stream: RawStream,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe {
            match &self.0 {
                LibraryPlan::CublasLt(plan) => plan.launch(operands, workspace, stream),
                LibraryPlan::Rocblas(plan) => plan.launch(operands, workspace, stream),
            }
        }
    }
}
