//! Questions for the dynamic loader: what is loaded, what it defines, and who is calling.

use std::{
    ffi::{CStr, CString, c_int, c_void},
    mem,
    ops::ControlFlow,
    sync::LazyLock,
};

/// A set of loaded objects in which symbols are looked up.
pub struct Scope(*mut c_void);

impl Scope {
    /// The program and its global libraries.
    pub const GLOBAL: Self = Self(libc::RTLD_DEFAULT);
    /// Those that follow this library.
    pub const NEXT: Self = Self(libc::RTLD_NEXT);

    /// The library that holds `address`, with its dependencies. It stays loaded until this drops.
    pub fn around(address: usize) -> Option<Self> {
        // SAFETY: the name is the loader's own C string.
        Self::named(unsafe { CStr::from_ptr(object_at(address)?.dli_fname) })
    }

    /// The same for a library's name, if it is loaded.
    pub fn named(name: &CStr) -> Option<Self> {
        // SAFETY: the name is a C string, and nothing new is loaded.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        found(handle).map(|_| Self(handle))
    }

    /// A symbol's address.
    pub fn find(&self, symbol: &CStr) -> Option<usize> {
        // SAFETY: the handle is live, the name is a C string, and only an address is taken.
        found(unsafe { libc::dlsym(self.0, symbol.as_ptr()) })
    }

    /// A function.
    ///
    /// # Safety
    /// `F` must be a pointer to a function of the symbol's signature.
    pub unsafe fn function<F: Copy>(&self, symbol: &CStr) -> Option<F> {
        const { assert!(size_of::<F>() == size_of::<usize>()) };
        // SAFETY: passed on to the caller.
        self.find(symbol).map(|address| unsafe { mem::transmute_copy(&address) })
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        if ![libc::RTLD_DEFAULT, libc::RTLD_NEXT].contains(&self.0) {
            // SAFETY: the handle came from `dlopen`.
            unsafe { libc::dlclose(self.0) };
        }
    }
}

/// A look-up's result. A failure is cleared, since the program may read `dlerror` for its own.
fn found(pointer: *mut c_void) -> Option<usize> {
    if pointer.is_null() {
        // SAFETY: `dlerror` has no preconditions.
        unsafe { libc::dlerror() };
    }
    (!pointer.is_null()).then_some(pointer as usize)
}

fn object_at(address: usize) -> Option<libc::Dl_info> {
    // SAFETY: zeros are a valid `Dl_info`, and `dladdr` only fills it in.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        (libc::dladdr(address as *const c_void, &raw mut info) != 0).then_some(info)
    }
}

/// Whether `address` is in this library.
pub fn is_ours(address: usize) -> bool {
    let base = |address| object_at(address).map(|object| object.dli_fbase);
    base(address) == base(is_ours as *const () as usize)
}

/// The objects that were loaded when this library was. Under `LD_PRELOAD`, they are the global
/// libraries that every caller's symbols are looked up in first.
static INITIAL_OBJECTS: LazyLock<Vec<CString>> = LazyLock::new(object_names);

/// The path of each loaded object.
pub fn object_names() -> Vec<CString> {
    let mut names = Vec::new();
    for_each_object(|object| {
        // SAFETY: each object's name is a C string.
        names.push(unsafe { CStr::from_ptr(object.dlpi_name) }.to_owned());
        ControlFlow::Continue(())
    });
    names
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn list_initial_objects() {
        LazyLock::force(&INITIAL_OBJECTS);
    }
    list_initial_objects
};

/// Whether `address` is in an object that was loaded no later than this library.
pub fn is_in_initial_object(address: usize) -> bool {
    object_at(address).is_some_and(|object| {
        // SAFETY: the name is the loader's own C string.
        let name = unsafe { CStr::from_ptr(object.dli_fname) };
        INITIAL_OBJECTS.iter().any(|initial| **initial == *name)
    })
}

/// A number that changes whenever a library is loaded or unloaded.
pub fn generation() -> u64 {
    let mut changes = 0;
    for_each_object(|object| {
        changes = object.dlpi_adds + object.dlpi_subs;
        ControlFlow::Break(())
    });
    changes
}

fn for_each_object<F: FnMut(&libc::dl_phdr_info) -> ControlFlow<()>>(mut visit: F) {
    unsafe extern "C" fn step<F: FnMut(&libc::dl_phdr_info) -> ControlFlow<()>>(
        object: *mut libc::dl_phdr_info,
        _size: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid object, and our own closure.
        unsafe { (*visit.cast::<F>())(&*object) }.is_break().into()
    }
    // SAFETY: the closure outlives the walk.
    unsafe { libc::dl_iterate_phdr(Some(step::<F>), (&raw mut visit).cast()) };
}

/// Visits the return addresses on this thread's stack, innermost first.
pub(crate) fn for_each_frame<F: FnMut(usize) -> ControlFlow<()>>(mut visit: F) {
    // The unwinder that Rust links anyway. Unlike glibc's `backtrace`, it can stop early.
    unsafe extern "C" {
        fn _Unwind_Backtrace(
            step: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
            argument: *mut c_void,
        ) -> c_int;
        fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    }
    unsafe extern "C" fn step<F: FnMut(usize) -> ControlFlow<()>>(
        frame: *mut c_void,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the unwinder passes a valid frame, and our own closure.
        unsafe { (*visit.cast::<F>())(_Unwind_GetIP(frame)) }.is_break().into()
    }
    // SAFETY: the closure outlives the walk.
    unsafe { _Unwind_Backtrace(step::<F>, (&raw mut visit).cast()) };
}
