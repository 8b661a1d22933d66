//! Threads for work that nobody waits for, such as compiling kernels that may be needed later.
//!
//! A compiler cannot be interrupted. A forked child would inherit its locks, and `exit` would
//! destroy its globals under it. So both drop the jobs that are queued, and wait for those that run.

use std::{
    cell::Cell,
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    thread::{self, Builder},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{fork, warnings};

/// Work that may never be done.
pub type Job = Box<dyn FnOnce() + Send>;

/// A stuck compiler holds `fork` or `exit` up for this long. The child then gets errors.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// What a compiler would have on the main thread.
const STACK_BYTES: usize = 8 << 20;

struct Queue {
    /// Each with the value that `STOPS` had when it was queued.
    jobs: VecDeque<(usize, Job)>,
    workers: usize,
}

/// Only locked within a [`fork::Call`]. The handlers use atomics alone.
static QUEUE: Mutex<Queue> = Mutex::new(Queue { jobs: VecDeque::new(), workers: 0 });
static STOPS: AtomicUsize = AtomicUsize::new(0);
/// Groups of workers whose threads have not all ended.
static TEAMS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

/// Queues jobs, for at most `threads` threads in the whole process. Those end when no job is left.
pub fn spawn(jobs: Vec<Job>, threads: usize) {
    let (false, Ok(call)) = (jobs.is_empty(), fork::enter()) else { return };
    stop_before_fork();
    stop_before_exit_handlers();
    let (mut queue, stops) = (QUEUE.lock(), STOPS.load(SeqCst));
    let more = jobs.len().min(threads.saturating_sub(queue.workers));
    queue.jobs.extend(jobs.into_iter().map(|job| (stops, job)));
    if more == 0 {
        return;
    }
    queue.workers += more;
    TEAMS.fetch_add(1, SeqCst);
    let lead = move || {
        run_team(more);
        drop(call);
        TEAMS.fetch_sub(1, SeqCst);
    };
    if Builder::new().name("macrotile-jit".into()).spawn(lead).is_err() {
        queue.workers -= more;
        TEAMS.fetch_sub(1, SeqCst);
    }
}

/// Makes `exit` wait for the jobs before it runs any handler that is registered by now. A compiler
/// registers its destructors as it first needs each object, so this is due after it has run.
pub fn stop_before_exit_handlers() {
    // SAFETY: the handler is a function of this library, and runs before that is unloaded.
    unsafe { libc::atexit(stop) };
}

fn stop_before_fork() {
    // Not a `Once`, which a fork could leave locked. Racing threads register twice, harmlessly.
    static REGISTERED: AtomicBool = AtomicBool::new(false);
    if !REGISTERED.load(SeqCst) {
        // SAFETY: the handlers touch only atomics, and the child's does not wait.
        unsafe { libc::pthread_atfork(Some(stop), None, Some(forget_teams)) };
        REGISTERED.store(true, SeqCst);
    }
}

extern "C" fn forget_teams() {
    TEAMS.store(0, SeqCst);
}

extern "C" fn stop() {
    // A worker may fork to start a compiler, and cannot wait for itself.
    if IS_WORKER.get() || TEAMS.load(SeqCst) == 0 {
        return;
    }
    STOPS.fetch_add(1, SeqCst);
    let start = Instant::now();
    while TEAMS.load(SeqCst) > 0 {
        if start.elapsed() > LONGEST_WAIT {
            return;
        }
        thread::sleep(Duration::from_millis(1));
    }
}

/// Joins the workers, so that a compiler's thread-local destructors have run when this returns.
fn run_team(workers: usize) {
    let start = |_| Builder::new().stack_size(STACK_BYTES).spawn(work).ok();
    let started = Vec::from_iter((0..workers).filter_map(start));
    QUEUE.lock().workers -= workers - started.len();
    started.into_iter().for_each(|worker| drop(worker.join()));
}

fn work() {
    IS_WORKER.set(true);
    while let Some(job) = next_job() {
        // Whoever needs the result will meet any warning or failure again.
        let _ = warnings::collect(|| catch_unwind(AssertUnwindSafe(job)));
        stop_before_exit_handlers();
    }
}

/// A worker that gets none must end.
fn next_job() -> Option<Job> {
    let (mut queue, stops) = (QUEUE.lock(), STOPS.load(SeqCst));
    queue.jobs.retain(|job| job.0 == stops);
    let next = queue.jobs.pop_front();
    queue.workers -= usize::from(next.is_none());
    next.map(|(_, job)| job)
}
