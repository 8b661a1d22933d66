//! Plug-ins, such as Python's extensions, each bring libraries that are outside the global scope,
//! and two in one process may differ. So the stack says which one a call is meant for.

use std::{cell::RefCell, collections::BTreeMap, ffi::CStr, ops::ControlFlow, thread::LocalKey};

use crate::loader::{self, Scope};

/// A library that is not linked to the symbol itself uses that of a library further up the stack.
const MAX_CALLERS: usize = 16;

/// What one return address says about a symbol.
#[derive(Clone, Copy)]
enum Frame<T> {
    /// It is in this library.
    Ours,
    /// Its library does not lead to the symbol.
    Unrelated,
    /// Its library is linked to this definition, or with `None` to this library itself.
    Linked(Option<T>),
}

/// The frames seen since the loader's last change, by symbol and return address.
struct KnownFrames<T> {
    generation: u64,
    frames: BTreeMap<(&'static CStr, usize), Frame<T>>,
}

/// What is known of one thread's callers. Each thread has its own, so that a call takes no lock
/// and a fork inherits none.
pub struct Callers<T>(RefCell<KnownFrames<T>>);

impl<T: Copy> Callers<T> {
    /// Knows nothing yet.
    #[allow(clippy::new_without_default, reason = "a thread-local's value must be constant")]
    pub const fn new() -> Self {
        Self(RefCell::new(KnownFrames { generation: 0, frames: BTreeMap::new() }))
    }

    /// What `find_in` makes of the nearest caller that is linked to `symbol`, or else of the global
    /// libraries that follow this one.
    pub fn linked(
        known: &'static LocalKey<Self>,
        symbol: &'static CStr,
        find_in: impl Fn(&Scope) -> Option<T>,
    ) -> Option<T> {
        let (generation, mut callers, mut linked) = (loader::generation(), 0, None);
        loader::for_each_frame(|address| {
            let examine = || examine(address, symbol, &find_in);
            let remembered = known.try_with(|known| {
                let mut known = known.0.borrow_mut();
                if known.generation != generation {
                    *known = KnownFrames { generation, frames: BTreeMap::new() };
                }
                *known.frames.entry((symbol, address)).or_insert_with(examine)
            });
            // The table is gone while a thread's destructors run.
            match remembered.unwrap_or_else(|_| examine()) {
                Frame::Ours => {}
                Frame::Unrelated => callers += 1,
                Frame::Linked(found) => linked = Some(found),
            }
            match linked.is_some() || callers == MAX_CALLERS {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        });
        linked.unwrap_or_else(|| find_in(&Scope::NEXT))
    }
}

fn examine<T>(address: usize, symbol: &CStr, find_in: impl Fn(&Scope) -> Option<T>) -> Frame<T> {
    if loader::is_ours(address) {
        return Frame::Ours;
    }
    match Scope::around(address).filter(|scope| scope.find(symbol).is_some()) {
        Some(scope) => Frame::Linked(find_in(&scope)),
        None => Frame::Unrelated,
    }
}
