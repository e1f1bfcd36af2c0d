//! An instance, and the way into it that every call takes.

use core::cell::Cell;
use core::ffi::{c_char, c_int, c_void};
use core::fmt::Write;
use core::ptr::NonNull;
use core::slice;

use dunlin_core::Engine;
use dunlin_core::reduce::Cpu;

use crate::argument::{input, optional};
use crate::failure::{Clipped, ERR_ARGUMENT, Failure, OK, Result};
use crate::transport::{CTransport, Idle};

/// C's `dunlin`. A callback may come back to it during a call, so it is only ever shared.
pub struct Instance {
    /// `None` if it failed to start.
    running: Option<NonNull<Running>>,
    /// Whether a call has borrowed `running`.
    is_busy: Cell<bool>,
    /// The latest, with its call's name.
    failure: Cell<Option<(&'static str, Failure)>>,
}

pub struct Running {
    pub engine: Engine<'static, CTransport>,
    pub cpu: Cpu,
    idle: (Option<Idle>, *mut c_void),
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Working,
    Leaving,
    Left,
}

impl Instance {
    pub fn new(running: Option<&'static mut Running>) -> Self {
        Self { running: running.map(NonNull::from), is_busy: Cell::new(false), failure: Cell::new(None) }
    }

    pub fn report(&self, call: &'static str, result: Result) -> c_int {
        let Err(failure) = result else { return OK };
        self.failure.set(Some((call, failure)));
        failure.code()
    }

    /// Runs `body`, unless the instance is past the `latest` stage in which that may run.
    fn lend(&self, latest: Stage, body: &mut dyn FnMut(&mut Running) -> Result) -> Result {
        let mut running = self.running.ok_or(Failure::State("the instance failed to start"))?;
        if self.is_busy.replace(true) {
            return Err(Failure::State(
                "the instance is inside another call; its callbacks must not call it",
            ));
        }
        // SAFETY: `new` took the only reference to it, and the flag that we have just set keeps other calls out.
        let running = unsafe { running.as_mut() };
        let result = if running.stage > latest {
            Err(Failure::State("the instance is leaving its job, or has left"))
        } else {
            running.expect_transport().and_then(|()| body(running))
        };
        self.is_busy.set(false);
        running.expect_transport().and(result)
    }
}

/// Runs the body of a call, and gives its code. The body is `dyn` so that there is one copy of this in flash.
///
/// # Safety
///
/// `mpi` must be null or an instance that no other thread is using.
pub unsafe fn enter(
    mpi: *const Instance,
    call: &'static str,
    body: &mut dyn FnMut(&mut Running) -> Result,
) -> c_int {
    // SAFETY: the contracts are the same.
    unsafe { enter_until(Stage::Working, mpi, call, body) }
}

unsafe fn enter_until(
    latest: Stage,
    mpi: *const Instance,
    call: &'static str,
    body: &mut dyn FnMut(&mut Running) -> Result,
) -> c_int {
    // SAFETY: the promise of `enter`.
    unsafe { input(mpi, "mpi") }.map_or(ERR_ARGUMENT, |mpi| mpi.report(call, mpi.lend(latest, body)))
}

impl Running {
    pub fn new(engine: Engine<'static, CTransport>, idle: (Option<Idle>, *mut c_void)) -> Self {
        Self { engine, cpu: Cpu::detect(), idle, stage: Stage::Working }
    }

    fn expect_transport(&mut self) -> Result {
        self.engine.transport().broken_rule().map_or(Ok(()), |rule| Err(Failure::Transport(rule)))
    }

    fn poll(&mut self) -> bool {
        let mut has_moved = self.engine.poll();
        while let Some(mut work) = self.engine.take_work() {
            // SAFETY: we have borrowed the engine, so it is alive.
            unsafe { work.run() };
            self.engine.finish_work(work);
            has_moved = true;
        }
        has_moved
    }

    /// Polls until `is_done`, or if it does not block, at most once. Returns the last answer.
    ///
    /// A broken transport ends the wait with buffers still lent, but no later call reaches the engine.
    pub fn wait(&mut self, blocks: bool, is_done: &mut dyn FnMut(&mut Self) -> Result<bool>) -> Result<bool> {
        let mut has_moved = None;
        while !is_done(self)? {
            self.expect_transport()?;
            match (has_moved, self.idle) {
                (Some(_), _) if !blocks => return Ok(false),
                // SAFETY: it was given with this context.
                (Some(false), (Some(idle), context)) => unsafe { idle(context) },
                _ => {}
            }
            has_moved = Some(self.poll());
        }
        Ok(true)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dunlin_poll(mpi: *const Instance) -> bool {
    let mut has_moved = false;
    let poll = &mut |mpi: &mut Running| {
        has_moved = mpi.poll();
        Ok(())
    };
    // SAFETY: the header's rule for instances.
    unsafe { enter_until(Stage::Leaving, mpi, "dunlin_poll", poll) == OK && has_moved }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dunlin_leave(mpi: *const Instance, is_done: *mut bool) -> c_int {
    // SAFETY: the header's rule for instances, and `is_done` is ours during the call.
    unsafe {
        enter_until(Stage::Leaving, mpi, "dunlin_leave", &mut |mpi| {
            let is_done = optional(is_done, "is_done")?.map(|is_done| is_done.write(false));
            mpi.stage = Stage::Leaving;
            if !mpi.wait(is_done.is_none(), &mut |mpi| Ok(mpi.engine.leave()))? {
                return Ok(());
            }
            mpi.stage = Stage::Left;
            if let Some(is_done) = is_done {
                *is_done = true;
            }
            mpi.engine.take_unowned_error().map_or(Ok(()), |error| Err(error.into()))
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dunlin_error_text(mpi: *const Instance, text: *mut c_char, bytes: usize) -> usize {
    let bytes = if text.is_null() { 0 } else { bytes.min(isize::MAX as usize) };
    // SAFETY: the caller lends so many bytes at `text`.
    let room = if bytes == 0 { &mut [] } else { unsafe { slice::from_raw_parts_mut(text.cast(), bytes) } };
    let mut line = Clipped { room, len: 0 };
    // SAFETY: the header's rule for instances.
    let _ = match unsafe { input(mpi, "mpi") }.map(|mpi| mpi.failure.get()) {
        Ok(Some((call, failure))) => line.write_str(call).and_then(|()| write!(line, ": {failure}")),
        Ok(None) => line.write_str("no call has failed"),
        Err(_) => {
            line.write_str("there is no instance; dunlin_new gives none if `memory` is null or far too small")
        }
    };
    if let Some(end) = line.room.iter_mut().take(line.len + 1).next_back() {
        *end = 0;
    }
    line.len
}
