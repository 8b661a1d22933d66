//! The copy of a vendor's library that a call was meant for, and the state of its handles.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    ffi::{CStr, c_int},
    thread::LocalKey,
};

use macrotile::RawStream;
use macrotile_interpose::{
    Callers,
    loader::{self, Scope},
};

use crate::{
    platform::{Platform, get},
    vendor::{Math, Status, Vendor},
};

type Getter<T> = unsafe extern "C" fn(u64, *mut T) -> Status;

/// A loaded rocBLAS, hipBLAS or cuBLAS.
#[derive(Clone, Copy)]
pub struct Library {
    get_stream: Getter<RawStream>,
    get_pointer_mode: Getter<c_int>,
    /// ROCm 5.5 has no math modes.
    get_math_mode: Option<Getter<c_int>>,
    /// hipBLAS's handles are rocBLAS's, so this serves both.
    is_size_query: Option<unsafe extern "C" fn(u64) -> bool>,
    /// hipBLAS has a build for NVIDIA's cards, whose calls come back through cuBLAS's names.
    is_for_another_platform: bool,
    /// Before ROCm 6, hipBLAS's handle may say that i8 matrices are packed in fours.
    pub may_pack_i8: bool,
    is_only_copy: bool,
}

/// What a handle says about its next call.
pub struct HandleState {
    pub stream: RawStream,
    pub scalars_on_device: bool,
    pub math: Math,
}

/// For each symbol, an answer and the circumstances in which it was found.
type Answers<When, T> = RefCell<BTreeMap<&'static CStr, (When, T)>>;

// The loader is slow to ask, so its answers are kept while its generation lasts.
thread_local! {
    static ONLY_COPIES: Answers<u64, Option<Library>> = RefCell::default();
    static ORIGINALS: Answers<(u64, Option<usize>), Option<usize>> = RefCell::default();
    static CALLERS: Callers<Library> = const { Callers::new() };
}

fn remembered<When: Copy + PartialEq, T: Copy>(
    answers: &'static LocalKey<Answers<When, T>>,
    symbol: &'static CStr,
    now: When,
    find: impl Fn() -> T,
) -> T {
    let answer = answers.try_with(|answers| {
        let mut answers = answers.borrow_mut();
        let entry = answers.entry(symbol).or_insert_with(|| (now, find()));
        if entry.0 != now {
            *entry = (now, find());
        }
        entry.1
    });
    // The table is gone while a thread's destructors run.
    answer.unwrap_or_else(|_| find())
}

impl Library {
    /// The copy that made the caller's handle. The stack is read only if there may be several.
    pub fn of_caller(vendor: &Vendor) -> Option<Self> {
        let symbol = vendor.get_stream;
        remembered(&ONLY_COPIES, symbol, loader::generation(), || Self::only_copy(vendor))
            .or_else(|| Callers::linked(&CALLERS, symbol, |scope| Self::bound(vendor, scope)))
    }

    fn only_copy(vendor: &Vendor) -> Option<Self> {
        let paths = loader::object_names();
        let named_so = paths.iter().filter(|path| {
            let name = path.to_bytes().rsplit(|&byte| byte == b'/').next();
            name.is_some_and(|name| name.starts_with(vendor.stem.as_bytes()))
        });
        let mut copies = named_so.filter_map(|path| Self::find_in(vendor, &Scope::named(path)?));
        let first = copies.next()?;
        let is_alone = copies.all(|other| other.address() == first.address());
        is_alone.then_some(Self { is_only_copy: true, ..first })
    }

    /// The copy that a caller with this scope is bound to. cuBLAS's symbols are versioned by its
    /// soname, so each caller has its own. ROCm's are not, so the program's own copy comes first.
    fn bound(vendor: &Vendor, scope: &Scope) -> Option<Self> {
        let shared = Self::find_in(vendor, &Scope::NEXT).filter(|global| {
            vendor.platform == Platform::Hip && loader::is_in_initial_object(global.address())
        });
        shared.or_else(|| Self::find_in(vendor, scope))
    }

    fn find_in(vendor: &Vendor, scope: &Scope) -> Option<Self> {
        let own = Scope::around(scope.find(vendor.get_stream)?)?;
        let has = |symbol| own.find(symbol).is_some();
        // SAFETY: these are the signatures of the vendors' headers.
        unsafe {
            Some(Self {
                get_stream: own.function(vendor.get_stream)?,
                get_pointer_mode: own.function(vendor.get_pointer_mode)?,
                get_math_mode: own.function(vendor.get_math_mode),
                is_size_query: own.function(c"rocblas_is_device_memory_size_query"),
                is_for_another_platform: vendor.platform == Platform::Hip
                    && has(c"cublasGetStream_v2"),
                may_pack_i8: has(c"hipblasGetInt8Datatype"),
                is_only_copy: false,
            })
        }
    }

    fn address(&self) -> usize {
        self.get_stream as usize
    }

    /// The function that the caller would have reached without this library. That may be another
    /// preloaded one's, such as a profiler's.
    pub fn original(library: Option<Self>, symbol: &'static CStr) -> Option<usize> {
        let now = (loader::generation(), library.map(|library| library.address()));
        remembered(&ORIGINALS, symbol, now, || Self::look_up(library, symbol))
    }

    fn look_up(library: Option<Self>, symbol: &CStr) -> Option<usize> {
        let own = || Scope::around(library?.address())?.find(symbol);
        let found = match library {
            Some(Self { is_only_copy: false, .. }) => own(),
            _ => Scope::NEXT.find(symbol).or_else(own),
        };
        found.filter(|&address| !loader::is_ours(address))
    }

    /// Nothing if the handle is bad, or is only counting the memory that calls would need.
    ///
    /// # Safety
    /// The handle must be null or this library's.
    pub unsafe fn state(&self, vendor: &Vendor, handle: u64) -> Option<HandleState> {
        const POINTER_MODE_DEVICE: c_int = 1;
        if handle == 0 || self.is_for_another_platform {
            return None;
        }
        // SAFETY: the caller vouches for the handle, and the pointers are to locals.
        unsafe {
            if self.is_size_query.is_some_and(|is_size_query| is_size_query(handle)) {
                return None;
            }
            let math_mode =
                self.get_math_mode.map_or(Some(0), |getter| get(|mode| getter(handle, mode)))?;
            Some(HandleState {
                stream: get(|stream| (self.get_stream)(handle, stream))?,
                scalars_on_device: get(|mode| (self.get_pointer_mode)(handle, mode))?
                    == POINTER_MODE_DEVICE,
                math: (vendor.math_mode)(math_mode),
            })
        }
    }
}
