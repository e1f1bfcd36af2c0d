//! A window's blocking calls, for bindings and for the typed [`Window`](super::Window).

use super::Communicator;
use super::communicator::lend;
use super::operation::InFlight;
use crate::raw::{
    Access, CommId, Direct, Exposure, HasWaiters, Issued, Need, Next, Synchronization, Synchronize, WindowId,
    WindowMemory,
};
use crate::reduce::Max;
use crate::window::POLLS_BEFORE_TAKING_BACK;
use crate::{RequestId, Runtime, WindowError};

type Result<T> = core::result::Result<T, WindowError>;

/// A window whose memory and buffers are the caller's to answer for. It is not freed by being dropped.
#[derive(Clone, Copy, Debug)]
pub struct RawWindow {
    /// Its name in the engine.
    pub id: WindowId,
    /// Its own communicator.
    pub comm: CommId,
    memory: WindowMemory,
    direct: Direct,
}

/// Waits for a request that the caller has just made, and takes its outcome.
#[cfg_attr(feature = "fast", inline(never))]
fn wait<R: Runtime>(runtime: &R, call: &'static str, request: RequestId) -> crate::Result<()> {
    // SAFETY: the request is the caller's.
    let outcome = unsafe {
        runtime.wait_in(
            call,
            move |need| need(Need::Own(request)),
            move |engine| engine.is_over(request).then(|| engine.finish(request)),
        )
    };
    outcome?.result().map(drop)
}

#[cold]
fn poll<R: Runtime>(runtime: &R) {
    runtime.poll();
}

/// # Safety
///
/// The memory must be the window's, and neither may be used again.
unsafe fn close<R: Runtime>(
    runtime: &R,
    id: WindowId,
    memory: WindowMemory,
    are_all_done: bool,
) -> Result<()> {
    while !are_all_done && !lend(runtime, |engine| engine.seal_window(id))? {
        poll(runtime);
    }
    lend(runtime, |engine| engine.close_window(id))?;
    // SAFETY: the engine has let go of it.
    unsafe { runtime.reclaim_window(memory, are_all_done) };
    Ok(())
}

impl RawWindow {
    /// Makes a window, with all ranks of the communicator. If it fails on one, it fails on all.
    ///
    /// # Safety
    ///
    /// The program's own part must stay valid until the window is freed, and accesses may write any bytes to it.
    /// The result must not outlive the runtime.
    pub unsafe fn create<R: Runtime<Transport: 'static>>(
        parent: &Communicator<'_, R>,
        exposure: Exposure,
    ) -> Result<Self> {
        let runtime = parent.runtime;
        lend(runtime, |engine| engine.state.comms.get_intra(parent.id).map(drop))?;
        let comm = parent.duplicate()?;
        lend(runtime, |engine| engine.follow(comm.id, parent.id))?;
        // SAFETY: the communicator is ours, and open.
        let memory = unsafe { runtime.provide_window(comm.id, &exposure) };
        // SAFETY: the caller's promise, and the runtime's for what it has provided.
        let opened = memory
            .and_then(|it| lend(runtime, |engine| unsafe { engine.open_window(comm.id, exposure, it) }));
        let (size, unit) = (exposure.size as u64, exposure.unit as u64);
        let failure = opened.map_or_else(|error| if error == WindowError::Unshared { 2 } else { 1 }, |_| 0);
        // The greatest complement is that of the least.
        let mut most = [failure, size, !size, unit, !unit];
        let agreed = comm.all_reduce_in_place(&mut most, Max).run();
        let (id, memory) = match (opened, memory) {
            (Ok(id), Ok(memory)) => (id, memory),
            (Err(error), _) | (_, Err(error)) => {
                // SAFETY: no window has used it.
                memory.into_iter().for_each(|memory| unsafe { runtime.reclaim_window(memory, false) });
                return Err(error);
            }
        };
        let comm = core::mem::ManuallyDrop::new(comm).id;
        let direct = agreed.map_err(WindowError::from).and_then(|()| match most {
            [0, ..] => lend(runtime, |engine| {
                engine
                    .ready_window(id, most[1] == !most[2] && most[3] == !most[4])
                    .and_then(|()| engine.direct(id))
            }),
            [1, ..] => Err(WindowError::NoMemory { bytes: size }),
            _ => Err(WindowError::Unshared),
        });
        // SAFETY: it is not used again.
        let close = |error| unsafe { close(runtime, id, memory, false) }.and(Err(error));
        direct.map_or_else(close, |direct| Ok(Self { id, comm, memory, direct }))
    }

    /// An error unless it can be freed. It first ends the epochs that a death or a revocation has cut short.
    pub fn settle<R: Runtime>(&self, runtime: &R, call: &'static str) -> Result<()> {
        let mut last = None;
        while !crate::SMALL_CODE
            && let Some(what) =
                lend(runtime, |engine| engine.call_to_abandon(self.id)).filter(|&what| last != Some(what))
        {
            // It fails, but ends its epoch even so.
            let _ = Self::synchronize(runtime, self.id, call, what);
            last = Some(what);
        }
        lend(runtime, |engine| engine.expect_quiet_window(self.id))
    }

    /// Frees it, with all its members. It stays only if an epoch is open and could still end well, which is the outer error.
    ///
    /// # Safety
    ///
    /// It must be this runtime's. Once it is freed, no copy of it may be used, nor any memory that it allocated.
    pub unsafe fn free<R: Runtime>(self, runtime: &R, call: &'static str) -> Result<Result<()>> {
        self.settle(runtime, call)?;
        let met = Self::synchronize(runtime, self.id, call, Synchronize::Fence { opens_epoch: false });
        // SAFETY: the caller's promise.
        unsafe { self.close(runtime, met.is_ok()) }.map(|()| met)
    }

    /// Frees this member's side alone. `are_all_done` says that the others are known to use it no more.
    ///
    /// # Safety
    ///
    /// As for [`free`](Self::free).
    pub unsafe fn close<R: Runtime>(self, runtime: &R, are_all_done: bool) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { close(runtime, self.id, self.memory, are_all_done) }
    }

    /// What to try before [`access`](Self::access). It says whether the access is over.
    #[inline(always)]
    pub fn access_at_once<R: Runtime>(&self, runtime: &R, access: Access) -> bool {
        #[cold]
        fn wake<R: Runtime>(runtime: &R, window: WindowId) {
            lend(runtime, |engine| engine.wake_waiters(window));
        }
        // SAFETY: no copy is used once it is freed.
        let Some(HasWaiters(has_waiters)) = (unsafe { self.direct.access(access) }) else { return false };
        if has_waiters {
            wake(runtime, self.id);
        }
        true
    }

    /// What must follow an access that has given the program [`RequestId::DONE`]: a loop of such serves the other ranks.
    #[inline(always)]
    pub fn after_request<R: Runtime>(&self, runtime: &R) {
        // SAFETY: no copy is used once it is freed.
        if unsafe { self.direct.after_request() } == Next::Poll {
            poll(runtime);
        }
    }

    /// What to try before [`synchronize`](Self::synchronize). It says whether the call is over.
    #[inline(always)]
    pub fn synchronize_at_once<R: Runtime>(&self, runtime: &R, what: Synchronize) -> bool {
        let next = match what {
            // SAFETY: no copy is used once it is freed.
            Synchronize::Flush { rank, locally } => unsafe { self.direct.flush(rank, locally) },
            Synchronize::Lock { rank, mode: Some(mode), .. } => lend(
                runtime,
                #[inline(always)]
                |engine| engine.lock_at_once(self.id, rank, mode).then_some(Next::Return),
            ),
            Synchronize::Unlock(rank) => lend(
                runtime,
                #[inline(always)]
                |engine| engine.unlock_at_once(self.id, rank),
            ),
            _ => None,
        };
        if next == Some(Next::Poll) {
            poll(runtime);
        }
        next.is_some()
    }

    /// Says whether the target has carried the access out at once.
    #[inline]
    fn access_immediately<R: Runtime>(&self, runtime: &R, access: &Access) -> bool {
        let Some(sent) = lend(runtime, |engine| engine.send_immediate(self.id, access)) else { return false };
        let mut polls = 0;
        // SAFETY: it is this window's, and no copy of that is used once it is freed.
        while !unsafe { self.direct.conclude(&sent) } {
            // The target may be waiting for this process in the same way.
            runtime.poll();
            polls += u32::from(polls < POLLS_BEFORE_TAKING_BACK);
            if polls == POLLS_BEFORE_TAKING_BACK && lend(runtime, |engine| engine.take_back(self.id, &sent)) {
                return false;
            }
        }
        true
    }

    /// Makes an access, and waits only briefly, or if too many are under way. See [`Issued::Made`] for the request.
    #[inline]
    pub fn access<R: Runtime>(
        &self,
        runtime: &R,
        call: &'static str,
        access: Access,
        wants_request: bool,
    ) -> Result<RequestId> {
        if !crate::SMALL_CODE && self.access_immediately(runtime, &access) {
            return Ok(RequestId::DONE);
        }
        loop {
            match lend(
                runtime,
                #[cfg_attr(feature = "fast", inline(always))]
                |engine| engine.access(self.id, access, wants_request),
            )? {
                Issued::Made(request) => return Ok(request),
                Issued::Later(request) => wait(runtime, call, request)?,
            }
        }
    }

    /// Makes a call that completes accesses. They have let go of their buffers when it returns, even with an error.
    #[inline]
    pub fn complete<R: Runtime>(&self, runtime: &R, call: &'static str, what: Synchronize) -> Result<()> {
        if self.synchronize_at_once(runtime, what) {
            return Ok(());
        }
        let in_flight = InFlight;
        let result = Self::synchronize(runtime, self.id, call, what);
        // An error of the engine's own, such as a full pool, may have kept it from waiting.
        while result.is_err() && !lend(runtime, |engine| engine.is_window_idle(self.id)) {
            runtime.poll();
        }
        in_flight.land();
        result
    }

    /// Takes a synchronizing call to its end.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn synchronize<R: Runtime>(
        runtime: &R,
        window: WindowId,
        call: &'static str,
        what: Synchronize,
    ) -> Result<()> {
        let mut progress = Synchronization::default();
        loop {
            match lend(
                runtime,
                #[cfg_attr(feature = "fast", inline(always))]
                |engine| engine.synchronize(window, what, &mut progress),
            )? {
                Next::Return => return Ok(()),
                Next::Poll => {
                    runtime.poll();
                    return Ok(());
                }
                Next::Wait(request) => {
                    wait(runtime, call, request).unwrap_or_else(|error| progress.fail(error))
                }
            }
        }
    }
}
