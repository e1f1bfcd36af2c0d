//! A lock that costs no atomic operation until a second thread uses it.
//!
//! An atomic read-modify-write waits for the sender's stores to leave its core, which cuts the rate of
//! small messages to a quarter. So the lock favours the thread that made it: that thread only sets a flag
//! and looks whether it is still favoured. The first other thread ends the favour for good, and uses
//! `membarrier` in place of the fence that the favoured thread left out. From then on it is a mutex.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, compiler_fence};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};
use std::thread;
use std::time::Duration;

use rustix::thread::{MembarrierCommand, membarrier};

const NOBODY: usize = 0;

/// A number that no other live thread has.
#[inline(always)]
fn this_thread() -> usize {
    let id: usize;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the ABI keeps the thread's own address in the first word of its segment. Reading it here
    // saves the call that a shared library needs for thread-local storage.
    unsafe {
        std::arch::asm!("mov {}, fs:0", out(reg) id, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    {
        // SAFETY: it has no preconditions.
        id = unsafe { libc::pthread_self() } as usize;
    }
    id
}

pub struct Lock<T> {
    favoured: AtomicUsize,
    favoured_is_inside: AtomicBool,
    mutex: Mutex<()>,
    /// The thread that has the mutex.
    holder: AtomicUsize,
    contenders: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: only a `Guard` reaches the value, and `lock` proves that there is one at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

pub struct Guard<'a, T> {
    lock: &'a Lock<T>,
    mutex: Option<MutexGuard<'a, ()>>,
}

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        let can_end_favour = membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok();
        Self {
            favoured: AtomicUsize::new(if can_end_favour { this_thread() } else { NOBODY }),
            favoured_is_inside: AtomicBool::new(false),
            mutex: Mutex::new(()),
            holder: AtomicUsize::new(NOBODY),
            contenders: AtomicU32::new(0),
            value: UnsafeCell::new(value),
        }
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }

    /// Makes sure that this thread is not favoured, so that its next `lock` ends the favour if anyone has it.
    pub fn share(&self) {
        if self.lock_if_favoured().is_some() {
            // The mutex orders what this thread did in its favour before the next holder.
            let _mutex = self.mutex.lock();
            self.favoured.store(NOBODY, Relaxed);
        }
    }

    /// The lock, if no other thread has ever used it.
    ///
    /// `end_favour` clears `favoured`, orders every thread's accesses with `membarrier`, then reads the
    /// flag. So either it sees our flag and waits, or we see that we are no longer favoured.
    #[inline(always)]
    pub fn lock_if_favoured(&self) -> Option<Guard<'_, T>> {
        let me = this_thread();
        if self.favoured.load(Relaxed) != me || self.favoured_is_inside.load(Relaxed) {
            return None;
        }
        self.favoured_is_inside.store(true, Relaxed);
        compiler_fence(SeqCst);
        let guard = Guard { lock: self, mutex: None };
        (self.favoured.load(Acquire) == me).then_some(guard)
    }

    /// # Panics
    ///
    /// If this thread has the lock already.
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        self.lock_if_favoured().unwrap_or_else(|| self.lock_mutex())
    }

    #[inline(never)]
    fn lock_mutex(&self) -> Guard<'_, T> {
        let me = this_thread();
        assert!(
            self.holder.load(Relaxed) != me && self.favoured.load(Relaxed) != me,
            "MPI was called while its engine was borrowed"
        );
        let mutex = match self.mutex.try_lock() {
            Ok(mutex) => mutex,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => {
                self.contenders.fetch_add(1, Relaxed);
                let mutex = self.mutex.lock().unwrap_or_else(PoisonError::into_inner);
                self.contenders.fetch_sub(1, Relaxed);
                mutex
            }
        };
        if self.favoured.load(Relaxed) != NOBODY {
            self.end_favour();
        }
        self.holder.store(me, Relaxed);
        Guard { lock: self, mutex: Some(mutex) }
    }

    #[cold]
    fn end_favour(&self) {
        self.contenders.fetch_add(1, Relaxed);
        self.favoured.store(NOBODY, SeqCst);
        if membarrier(MembarrierCommand::PrivateExpedited).is_err() {
            // A filter has been installed since we registered. Every running thread takes a timer
            // interrupt in this time, which orders its accesses just as well.
            thread::sleep(Duration::from_millis(50));
        }
        while self.favoured_is_inside.load(Acquire) {
            thread::yield_now();
        }
        self.contenders.fetch_sub(1, Relaxed);
    }

    /// Whether a thread waits for the lock. One that polls should then stand back, as the mutex is unfair.
    pub fn is_contended(&self) -> bool {
        self.contenders.load(Relaxed) > 0
    }
}

impl<T> Guard<'_, T> {
    /// Whether other threads use the lock.
    #[inline(always)]
    pub fn is_shared(&self) -> bool {
        self.mutex.is_some()
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard, and it is borrowed mutably.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.mutex {
            None => self.lock.favoured_is_inside.store(false, Release),
            Some(_) => self.lock.holder.store(NOBODY, Relaxed),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_update_is_lost_when_the_favour_ends() {
        for _ in 0..300 {
            let lock = Lock::new(0u64);
            let count = |times| (0..times).for_each(|_| *std::hint::black_box(&mut *lock.lock()) += 1);
            thread::scope(|scope| {
                scope.spawn(|| count(500));
                count(30_000);
            });
            assert_eq!(*lock.lock(), 30_500);
        }
    }

    #[test]
    #[should_panic = "while its engine was borrowed"]
    fn locking_twice_is_caught() {
        let lock = Lock::new(());
        let _first = lock.lock();
        lock.lock();
    }
}
