//! The plans that a context has made, which every call looks up.

use std::{
    cell::RefCell,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
    },
};

use foldhash::HashMap;
use parking_lot::RwLock;

use crate::{error::Result, fork, plan::launch::Plan, problem::product::Problem};

/// Plans are forgotten past this many, so ever-changing shapes cannot leak memory.
const MAX_PLANS: usize = 1 << 15;
const MAX_THREAD_PROBLEMS: usize = 1 << 11;
/// For one problem, on all devices.
const MAX_THREAD_MODES: usize = 16;

/// What a plan depends on beside its problem: the workspace limit, and whether it is batch-invariant.
pub(super) type Mode = (u64, bool);

/// A plan that a thread has used.
struct Used {
    mode: Mode,
    /// That of the [`Plans`] that it came from.
    edition: u64,
    plan: Weak<Plan>,
}

thread_local! {
    /// Finding a plan here takes no lock, which on some processors would cost as much as the search.
    static USED: RefCell<HashMap<Problem, Vec<Used>>> = RefCell::default();
}

pub(super) struct Plans {
    all: RwLock<HashMap<(Problem, Mode), Arc<Plan>>>,
    /// No other context has had this number, and it changes when a plan must not be used again.
    edition: AtomicU64,
}

fn new_edition() -> u64 {
    static EDITIONS: AtomicU64 = AtomicU64::new(0);
    EDITIONS.fetch_add(1, Ordering::Relaxed)
}

impl Plans {
    pub fn new() -> Self {
        Self { all: RwLock::default(), edition: new_edition().into() }
    }

    /// The plan for a problem, which `make` gives the first time.
    #[inline]
    pub fn find(
        &self,
        problem: &Problem,
        mode: Mode,
        make: &dyn Fn() -> Result<Plan>,
    ) -> Result<Arc<Plan>> {
        let edition = self.edition.load(Ordering::Acquire);
        let is_current = |used: &&Used| used.mode == mode && used.edition == edition;
        let used =
            USED.try_with(|all| all.borrow().get(problem)?.iter().find(is_current)?.plan.upgrade());
        if let Ok(Some(plan)) = used {
            return Ok(plan);
        }
        let plan = self.find_shared((*problem, mode), make)?;
        // A thread that is ending has nowhere left to remember it.
        let _ = USED.try_with(|all| {
            let mut all = all.borrow_mut();
            let used = with_room(&mut all, MAX_THREAD_PROBLEMS).entry(*problem).or_default();
            used.truncate(MAX_THREAD_MODES - 1);
            used.insert(0, Used { mode, edition, plan: Arc::downgrade(&plan) });
        });
        Ok(plan)
    }

    fn find_shared(
        &self,
        key: (Problem, Mode),
        make: &dyn Fn() -> Result<Plan>,
    ) -> Result<Arc<Plan>> {
        let _call = fork::enter()?;
        if let Some(plan) = self.all.read().get(&key) {
            return Ok(plan.clone());
        }
        let plan = Arc::new(make()?);
        with_room(&mut self.all.write(), MAX_PLANS).insert(key, plan.clone());
        Ok(plan)
    }

    /// Drops the plans that run a solution.
    pub fn forget(&self, solution: &str) {
        self.all.write().retain(|_, plan| plan.solution().name != solution);
        self.edition.store(new_edition(), Ordering::Release);
    }
}

fn with_room<K, V>(map: &mut HashMap<K, V>, most: usize) -> &mut HashMap<K, V> {
    if map.len() >= most {
        map.clear();
    }
    map
}
