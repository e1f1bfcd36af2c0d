//! Runtimes that need no operating system.
//!
//! Their engines' memory is `'static`, because a runtime can be forgotten while its transport is writing
//! there.

use core::cell::RefCell;
use core::fmt;
use core::future::poll_fn;

use spin::mutex::SpinMutex;

use super::{Communicator, Deadline};
use crate::transport::{Loss, Peer, Sink, Transport, Wake};
use crate::{Engine, Limits, Result, Runtime};

/// A runtime for one thread. It takes no lock.
///
/// Whenever a blocked call finds nothing to do, it calls the idle hook, which may spin, sleep until an
/// interrupt or yield to a scheduler. A panic in the hook ends the process if buffers are borrowed. Engines
/// that share one stack [await](crate::RequestFuture) their operations instead, and never call the hook.
///
/// ```
/// use dunlin_backends::fabric::{Fabric, Settings};
/// use dunlin_core::reduce::Sum;
/// use dunlin_core::{Engine, Job, Limits, LocalRuntime, Rank, Storage};
///
/// static MEMORY: Storage<{ Limits::SMALL.bytes() }> = Storage::new();
///
/// # let transport = Fabric::new(1, Settings::calm()).endpoints().remove(0);
/// let engine = Engine::new(MEMORY.take().unwrap(), Limits::SMALL, Job::new(Rank(0), 1), transport)?;
/// let mpi = LocalRuntime::new(engine, |_| core::hint::spin_loop());
/// assert_eq!(mpi.world().all_reduce_value(2, Sum)?, 2);
/// mpi.leave()?;
/// # Ok::<(), dunlin_core::Error>(())
/// ```
pub struct LocalRuntime<T, I = fn(Idle<'_, T>)> {
    engine: RefCell<Engine<'static, T>>,
    idle: I,
}

/// Like a [`LocalRuntime`], for several threads or cores, which take turns through a spin lock.
///
/// No blocked call holds the lock, but an interrupt handler must not take it. Another thread may complete a
/// request while its owner is in the idle hook, so the hook must not sleep without a time limit.
pub struct SharedRuntime<T, I = fn(Idle<'_, T>)> {
    engine: SpinMutex<Engine<'static, T>>,
    idle: I,
}

/// What an idle hook can ask of its runtime.
pub struct Idle<'a, T>(Lock<'a, T>);

enum Lock<'a, T> {
    Local(&'a RefCell<Engine<'static, T>>),
    Shared(&'a SpinMutex<Engine<'static, T>>),
}

#[cfg_attr(not(feature = "fast"), inline(never))]
fn borrow<T>(cell: &RefCell<T>) -> core::cell::RefMut<'_, T> {
    cell.borrow_mut()
}

impl<T: Transport> Lock<'_, T> {
    #[cfg_attr(feature = "fast", inline(always))]
    fn lend<O>(&self, action: impl FnOnce(&mut Engine<'_, T>) -> O) -> O {
        let (mut borrowed, mut locked);
        action(match self {
            Self::Local(engine) => {
                borrowed = borrow(engine);
                &mut borrowed
            }
            Self::Shared(engine) => {
                locked = engine.lock();
                &mut locked
            }
        })
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn poll(&self) -> bool {
        let (moved, mut work) = self.lend(|engine| (engine.poll(), engine.take_work()));
        let moved = moved || work.is_some();
        while let Some(mut piece) = work {
            // SAFETY: we borrow the engine's lock, so it is alive.
            unsafe { piece.run() };
            work = self.lend(|engine| {
                engine.finish_work(piece);
                engine.take_work()
            });
        }
        moved
    }
}

impl<T: Transport> Idle<'_, T> {
    /// Has the transport ask after the peers that are waited for. Call it about once a second while idle,
    /// if the transport cannot otherwise tell that a peer has died.
    #[inline]
    pub fn check_peers(&self) {
        self.0.lend(|engine| engine.check_peers());
    }

    /// Has the transport arrange a wake-up. The hook may then sleep, unless the answer is [`Wake::Now`].
    #[inline]
    pub fn prepare_sleep(&self) -> Wake {
        self.0.lend(|engine| {
            let wake = engine.transport().prepare_sleep();
            if engine.poll() || engine.has_work() { Wake::Now } else { wake }
        })
    }
}

impl<T> fmt::Debug for Idle<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Idle").finish_non_exhaustive()
    }
}

fn try_to_leave<T: Transport>(engine: &mut Engine<'_, T>) -> Option<Result<()>> {
    engine.leave().then(|| engine.take_unowned_error().map_or(Ok(()), Err))
}

fn lose_all_peers<T>(Engine { state, .. }: &mut Engine<'_, T>) {
    let me = state.me();
    for peer in (0..state.peers.bound() as u32).map(Peer).filter(|&peer| peer != me) {
        state.lost(peer, Loss::Left);
    }
}

macro_rules! runtimes {
    ($($name:ident: $cell:ident, $lock:ident;)*) => {$(
        impl<T: Transport, I: Fn(Idle<'_, T>)> $name<T, I> {
            /// Takes over an engine.
            pub const fn new(engine: Engine<'static, T>, idle: I) -> Self {
                Self { engine: $cell::new(engine), idle }
            }

            /// All ranks of the job.
            pub fn world(&self) -> Communicator<'_, Self> {
                Communicator::world(self)
            }

            /// This rank alone.
            pub fn self_comm(&self) -> Communicator<'_, Self> {
                Communicator::self_comm(self)
            }

            /// How much of each pool is in use; see [`Engine::usage`].
            pub fn usage(&self) -> Limits {
                Lock::$lock(&self.engine).lend(|engine| engine.usage())
            }

            /// What this rank has done so far; see [`Engine::counters`].
            pub fn counters(&self) -> crate::Counters {
                Lock::$lock(&self.engine).lend(|engine| engine.counters())
            }

            /// Finishes buffered sends and dropped requests, says goodbye, and returns the first failure
            /// among them. A runtime that is only dropped looks dead to its peers.
            pub fn leave(self) -> Result<()> {
                // SAFETY: it finishes only what has no owner.
                unsafe { self.wait(try_to_leave) }
            }

            /// [`leave`](Self::leave) as a future, which borrows the runtime so as not to hold a second copy of
            /// it. Afterwards, all other ranks count as having left.
            pub fn leave_async(&mut self) -> impl Future<Output = Result<()>> {
                let done = |engine: &mut Engine<'_, T>| try_to_leave(engine).inspect(|_| lose_all_peers(engine));
                // SAFETY: as in `leave`.
                poll_fn(move |context| unsafe { self.poll_until(context, None, done) })
            }

            /// As [`Idle::check_peers`], for tasks that await their operations and so never reach the hook.
            pub fn check_peers(&self) {
                Idle(Lock::$lock(&self.engine)).check_peers();
            }
        }

        // SAFETY: the one engine is lent through its lock, and only `done` ends a wait.
        unsafe impl<T: Transport, I: Fn(Idle<'_, T>)> Runtime for $name<T, I> {
            type Transport = T;

            #[cfg_attr(feature = "fast", inline(always))]
            unsafe fn with<R>(&self, action: impl FnOnce(&mut Engine<'_, T>) -> R) -> R {
                Lock::$lock(&self.engine).lend(action)
            }

            fn poll(&self) -> bool {
                Lock::$lock(&self.engine).poll()
            }

            #[cfg_attr(feature = "fast", inline(always))]
            unsafe fn wait<R: Send>(&self, mut done: impl FnMut(&mut Engine<'_, T>) -> Option<R> + Send) -> R {
                loop {
                    if let Some(value) = Lock::$lock(&self.engine).lend(&mut done) {
                        return value;
                    }
                    if !self.poll() {
                        (self.idle)(Idle(Lock::$lock(&self.engine)));
                    }
                }
            }
        }

        // SAFETY: it lends the engine through its lock, and gives nothing but what `done` does.
        unsafe impl<T: Transport, I: Fn(Idle<'_, T>), F: FnMut() -> bool> Deadline<$name<T, I>> for F {
            unsafe fn wait<R: Send>(
                mut self,
                runtime: &$name<T, I>,
                mut done: impl FnMut(&mut Engine<'_, T>) -> Option<R> + Send,
            ) -> Option<R> {
                let mut result = Lock::$lock(&runtime.engine).lend(&mut done);
                while result.is_none() {
                    let (has_moved, has_passed) = (runtime.poll(), self());
                    if !has_moved && !has_passed {
                        (runtime.idle)(Idle(Lock::$lock(&runtime.engine)));
                    }
                    result = Lock::$lock(&runtime.engine).lend(&mut done);
                    if has_passed {
                        break;
                    }
                }
                result
            }
        }

        impl<T, I> fmt::Debug for $name<T, I> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}

runtimes! {
    LocalRuntime: RefCell, Local;
    SharedRuntime: SpinMutex, Shared;
}
