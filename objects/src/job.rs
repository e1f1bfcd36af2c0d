//! This process's part in its job, for as long as it has one.

use crate::lock;
use dunlin::ending::{exit_now, flush_output};
use dunlin::{Counters, Mpi, Rank, Runtime, Setting, Settings};
use std::cell::UnsafeCell;
use std::io::Write;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, OnceLock};

/// It is not behind a pointer, which saves every call a load.
struct Job(UnsafeCell<MaybeUninit<Mpi>>);

// SAFETY: it is written before `IS_RUNNING` is released, and taken only by the last call that finalizes, which
// the standard lets a program make only when no other thread is in MPI. In between it is a shared `Mpi`.
unsafe impl Sync for Job {}

static JOB: Job = Job(UnsafeCell::new(MaybeUninit::uninit()));
static IS_RUNNING: AtomicBool = AtomicBool::new(false);
/// It is running, and its calls are not traced.
static IS_PLAIN: AtomicBool = AtomicBool::new(false);
static IS_THREADED: AtomicBool = AtomicBool::new(false);
static RANK: OnceLock<Rank> = OnceLock::new();
static LAST_COUNTERS: Mutex<Option<Counters>> = Mutex::new(None);

/// Whether calls can reach the engine.
#[inline(always)]
pub fn is_running() -> bool {
    IS_RUNNING.load(Acquire)
}

/// Whether they can, and need not be [timed](Mpi::begin_call). One look at this is all that a call pays for both.
#[inline(always)]
pub fn is_running_untraced() -> bool {
    IS_PLAIN.load(Acquire)
}

/// The job, for a call whose binding has checked that it [is running](is_running).
#[inline(always)]
pub fn mpi() -> &'static Mpi {
    debug_assert!(is_running());
    // SAFETY: only calls that need a running MPI come here, behind their binding's check.
    unsafe { (*JOB.0.get()).assume_init_ref() }
}

/// The job, for code that can run at any time.
pub fn running() -> Option<&'static Mpi> {
    is_running().then(mpi)
}

/// Whether an `Mpi` is this very job.
pub(crate) fn is(mpi: &Mpi) -> bool {
    std::ptr::eq(mpi, JOB.0.get().cast())
}

/// Proof that the process is in a job, which may be running or paused. There is at most one.
pub(crate) struct Membership(());

impl Membership {
    /// # Safety
    /// There must be no other, and no other thread may be in this function.
    pub unsafe fn new(mpi: Mpi) -> Self {
        RANK.get_or_init(|| mpi.world().rank());
        // SAFETY: with no membership the job is not running, so nothing reads it.
        unsafe { (*JOB.0.get()).write(mpi) };
        Self(())
    }

    pub fn run(&self) {
        IS_RUNNING.store(true, Release);
        IS_PLAIN.store(!mpi().is_traced(), Release);
    }

    pub fn pause(&self) {
        let last = counters();
        *lock(&LAST_COUNTERS) = last;
        IS_PLAIN.store(false, Release);
        IS_RUNNING.store(false, Release);
    }

    /// Gives the job up, for the caller to leave.
    pub fn end(self) -> Mpi {
        self.pause();
        // SAFETY: `new` has written it, and no call will reach it any more.
        unsafe { (*JOB.0.get()).assume_init_read() }
    }
}

/// Whether other threads may be in MPI at the same time.
#[inline]
pub fn is_threaded() -> bool {
    IS_THREADED.load(Relaxed)
}

pub(crate) fn allow_threads() {
    IS_THREADED.store(true, Relaxed);
}

/// The engine's counters, which tools can read after it has gone.
pub fn counters() -> Option<Counters> {
    running().map(Mpi::counters).or(*lock(&LAST_COUNTERS))
}

/// The settings in force: the same list at any time, even before joining, which reports a bad value.
pub fn settings() -> &'static [Setting] {
    static SETTINGS: OnceLock<Vec<Setting>> = OnceLock::new();
    SETTINGS.get_or_init(|| Settings::from_env().unwrap_or_default().describe())
}

/// Prints one line that names this rank, in one write so that it stays whole.
pub fn say(text: &str) {
    let rank = RANK.get().map(|rank| format!("rank {rank}: ")).unwrap_or_default();
    let line = format!("{rank}{}\n", text.replace('\n', " "));
    // With stderr closed there is nobody left to tell.
    let _ = std::io::stderr().write_all(line.as_bytes());
}

/// Ends the job, with one line that gives the reason if there is one.
pub fn end(status: i32, reason: Option<&str>) -> ! {
    flush_output();
    if let Some(mpi) = running() {
        mpi.abort(status, reason);
    }
    reason.inspect(|reason| say(reason));
    exit_now(status)
}
