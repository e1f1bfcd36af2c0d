//! What turns an engine into something that a program can block on.

use core::task::{Context, Poll};

use crate::raw::{CommId, Exposure, Need, WindowMemory};
use crate::transport::Transport;
use crate::{Engine, Rank, RequestId, Result, Tag, WindowError};

/// Owns one [`Engine`], lends it out, and knows how to wait.
///
/// # Safety
///
/// Every method must lend the same engine, to one caller at a time, and the runtime must not itself
/// finish or free anything that a caller made. [`wait`](Self::wait), [`wait_in`](Self::wait_in) and
/// [`poll_until`](Self::poll_until) may return only what `done` gave. What
/// [`provide_window`](Self::provide_window) gives must suit [`Engine::open_window`] until it is reclaimed.
pub unsafe trait Runtime {
    /// What the engine sends through.
    type Transport: Transport;

    /// Lends the engine, without polling it. It panics if `action` calls the runtime.
    ///
    /// # Safety
    ///
    /// `action` must not finish, free or start requests that are not the caller's, since their owners
    /// count on them to know when a buffer is free.
    unsafe fn with<R>(&self, action: impl FnOnce(&mut Engine<'_, Self::Transport>) -> R) -> R;

    /// [`Engine::bridge`] to its end, for groups that span jobs, if the runtime can introduce their members to each
    /// other. If not, they must all have been [added](Engine::add_peer) as peers. The caller owns the result.
    ///
    /// # Safety
    ///
    /// `local` must be the caller's, and open until this returns.
    unsafe fn bridge_across_jobs(
        &self,
        local: CommId,
        leader: Rank,
        far: (CommId, Rank, Tag),
    ) -> Option<Result<CommId>> {
        let _ = (local, leader, far);
        None
    }

    /// Finds the memory of a new window, with all ranks of its communicator. By default nothing is shared, and what is
    /// allocated comes from the engine's heap.
    ///
    /// # Safety
    ///
    /// `comm` must be the caller's, and open until this returns.
    unsafe fn provide_window(&self, comm: CommId, exposure: &Exposure) -> Result<WindowMemory, WindowError> {
        let _ = (comm, exposure);
        Ok(WindowMemory::default())
    }

    /// Takes that back. `are_all_done` says that the other members are known to use it no more.
    ///
    /// # Safety
    ///
    /// It must come from this runtime, and nothing here may use it again.
    unsafe fn reclaim_window(&self, memory: WindowMemory, are_all_done: bool) {
        let _ = (memory, are_all_done);
    }

    /// A number that is the same on the ranks of one host, and differs between hosts. By default all are on one.
    fn host_key(&self) -> u64 {
        0
    }

    /// Whether this thread is unwinding from a panic, so that a destructor should wait for no other rank.
    fn is_unwinding(&self) -> bool {
        false
    }

    /// Whether blocking operations should go through [`trace`](Self::trace).
    #[inline(always)]
    fn is_traced(&self) -> bool {
        false
    }

    /// Runs the body of the call that has this name, and may note how long it takes.
    fn trace<R>(&self, call: &'static str, body: impl FnOnce() -> R) -> R {
        let _ = call;
        body()
    }

    /// Polls once, and runs the users' reductions that are due. Returns whether anything moved.
    fn poll(&self) -> bool;

    /// Asks `done`, and if it gives nothing, polls once and asks again.
    ///
    /// # Safety
    ///
    /// As for [`with`](Self::with).
    #[inline]
    unsafe fn test<R>(
        &self,
        mut done: impl FnMut(&mut Engine<'_, Self::Transport>) -> Option<R>,
    ) -> Option<R> {
        // SAFETY: the contracts are the same.
        unsafe {
            self.with(&mut done).or_else(|| {
                self.poll();
                self.with(done)
            })
        }
    }

    /// Polls, or sleeps, until `done` gives a value. It is asked first, and again after whatever could
    /// change its answer, perhaps by another thread.
    ///
    /// # Safety
    ///
    /// As for [`with`](Self::with).
    unsafe fn wait<R: Send>(
        &self,
        done: impl FnMut(&mut Engine<'_, Self::Transport>) -> Option<R> + Send,
    ) -> R;

    /// [`wait`](Self::wait) in the call of this name, whose `done` depends on nothing but the `needs` that it
    /// lists. A runtime may show them when the program hangs, and take a job in which all threads wait like
    /// this to be deadlocked. With an empty name, the call's [own](Need::Own) request names it.
    ///
    /// # Safety
    ///
    /// As for [`with`](Self::with).
    #[cfg_attr(feature = "fast", inline(always))]
    unsafe fn wait_in<R: Send>(
        &self,
        call: &'static str,
        needs: impl Fn(&mut dyn FnMut(Need)) + Sync,
        done: impl FnMut(&mut Engine<'_, Self::Transport>) -> Option<R> + Send,
    ) -> R {
        let _ = (call, needs);
        // SAFETY: the contracts are the same.
        unsafe { self.wait(done) }
    }

    /// [`wait`](Self::wait) for a future: asks `done`, and if it gives nothing, has the task woken when it
    /// may. That is when `request` is over, or without one, whenever the engine has moved.
    ///
    /// The default polls the engine and wakes the task at once, so it needs nobody else to poll.
    ///
    /// # Safety
    ///
    /// As for [`with`](Self::with).
    unsafe fn poll_until<R>(
        &self,
        context: &mut Context<'_>,
        request: Option<RequestId>,
        done: impl FnOnce(&mut Engine<'_, Self::Transport>) -> Option<R>,
    ) -> Poll<R> {
        let _ = request;
        self.poll();
        // SAFETY: the contracts are the same.
        let result = unsafe { self.with(done) };
        if result.is_none() {
            context.waker().wake_by_ref();
        }
        result.map_or(Poll::Pending, Poll::Ready)
    }
}
