//! Times calls and messages, for a program's hook and for `mpirun`'s profile and timeline.

use std::cell::Cell;
use std::collections::HashMap;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fmt, process};

use dunlin_core::raw::{Observer, Passage};
use dunlin_pmi::board::{self, Board, Event, Word};
use rustix::time::{ClockId, clock_gettime};

use crate::board::OwnBoard;

/// Calls of one name become one event if each ends within so many nanoseconds of the last, as in a loop that polls.
const MERGED_WITHIN: u64 = 10_000;

/// Something that a rank has done. Times are on `CLOCK_MONOTONIC`, so those of one host's ranks can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TraceEvent {
    /// A call has returned: an operation's [`run`](crate::Operation::run), or another call that had to wait.
    #[non_exhaustive]
    Call {
        /// Such as `receive` or `all_reduce`.
        name: &'static str,
        /// When it began.
        began: Duration,
        /// How long it took.
        took: Duration,
    },
    /// A message has left for another rank. A long one's data follows once it has met its receive.
    Sent(Passage),
    /// This rank has found a message from another, whether or not its receive was posted.
    Arrived(Passage),
}

/// A function that hears of every [`TraceEvent`] of a rank, for [`Settings::on_event`](crate::Settings::on_event).
///
/// It runs inside the library, on the thread that caused the event. It must not call MPI, and a panic in it ends the
/// process.
///
/// ```
/// use dunlin::{Settings, TraceEvent, TraceHook};
///
/// let mut settings = Settings::from_env()?;
/// settings.on_event = Some(TraceHook::new(|event| match event {
///     TraceEvent::Call { name, took, .. } if took.as_millis() > 50 => eprintln!("{name} took {took:?}"),
///     TraceEvent::Arrived(message) => eprintln!("{message:?}"),
///     _ => {}
/// }));
/// let mpi = dunlin::init_with(&settings)?;
/// # Ok::<(), dunlin::InitError>(())
/// ```
#[derive(Clone)]
pub struct TraceHook(Arc<dyn Fn(TraceEvent) + Send + Sync>);

impl TraceHook {
    /// Wraps the function.
    pub fn new(hook: impl Fn(TraceEvent) + Send + Sync + 'static) -> Self {
        Self(Arc::new(hook))
    }
}

impl fmt::Debug for TraceHook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TraceHook").finish_non_exhaustive()
    }
}

/// The clock of events and boards.
pub fn now() -> Duration {
    let time = clock_gettime(ClockId::Monotonic);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos() as u64
}

static THREADS: AtomicU16 = AtomicU16::new(0);

thread_local! {
    static THREAD: u16 = THREADS.fetch_add(1, Relaxed);
    /// What a call does through other calls, its callbacks' among them, counts as its own.
    static IS_IN_CALL: Cell<bool> = const { Cell::new(false) };
}

pub struct Tracer {
    hook: Option<TraceHook>,
    /// The lock makes one writer of all threads.
    log: Option<Mutex<Log>>,
}

struct Log {
    board: Arc<OwnBoard>,
    /// The place of each name among the board's calls.
    places: HashMap<&'static str, u16>,
}

/// A call that is under way, until this is dropped.
#[must_use]
pub struct Span {
    /// `None` within another call. The tracer is shared, since a call may end its job.
    outermost: Option<(Arc<Tracer>, &'static str, Option<u16>, Duration)>,
    on_one_thread: PhantomData<*const ()>,
}

impl Tracer {
    /// `None` if nobody wants to know.
    pub fn new(hook: Option<&TraceHook>, board: Option<&Arc<OwnBoard>>) -> Option<Arc<Self>> {
        let board = board.filter(|board| board.plan.times_calls).cloned();
        let log = board.map(|board| Mutex::new(Log { board, places: HashMap::new() }));
        (hook.is_some() || log.is_some()).then(|| Arc::new(Self { hook: hook.cloned(), log }))
    }

    pub fn wants_messages(&self) -> bool {
        self.hook.is_some() || self.log().is_some_and(|log| log.board.plan.events > 0)
    }

    fn log(&self) -> Option<MutexGuard<'_, Log>> {
        self.log.as_ref().map(|log| log.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn tell(&self, event: TraceEvent) {
        // Unwinding would leave the engine in the middle of a frame.
        if let Some(TraceHook(hook)) = &self.hook
            && catch_unwind(AssertUnwindSafe(|| hook(event))).is_err()
        {
            process::abort();
        }
    }

    pub fn begin(self: &Arc<Self>, name: &'static str) -> Span {
        let outermost = (!IS_IN_CALL.replace(true)).then(|| {
            let began = now();
            (self.clone(), name, self.log().and_then(|mut log| log.open(name, nanoseconds(began))), began)
        });
        Span { outermost, on_one_thread: PhantomData }
    }

    fn note(
        &self,
        Passage { time, peer, tag, bytes, number, .. }: Passage,
        kind: fn(board::Message) -> Event,
    ) {
        if let Some(log) = self.log() {
            let (peer, tag, thread) = (peer.map(|it| it.0), tag.map(|it| it.0), THREAD.with(|it| *it));
            let message =
                board::Message { thread, time: nanoseconds(time), peer, tag, bytes, number: number as u32 };
            let board = log.board.view();
            board.set_event(board.get(Word::Events), kind(message));
        }
    }
}

impl Observer for Tracer {
    fn now(&self) -> Duration {
        now()
    }

    fn sent(&self, message: Passage) {
        self.note(message, Event::Sent);
        self.tell(TraceEvent::Sent(message));
    }

    fn arrived(&self, message: Passage) {
        self.note(message, Event::Arrived);
        self.tell(TraceEvent::Arrived(message));
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        let Some((tracer, name, place, began)) = self.outermost.take() else { return };
        let took = now() - began;
        if let Some((log, place)) = tracer.log().zip(place) {
            log.close(place, nanoseconds(began), nanoseconds(took));
        }
        tracer.tell(TraceEvent::Call { name, began, took });
        IS_IN_CALL.set(false);
    }
}

impl Log {
    /// Shows that the call is under way, in case it never returns, and gives its place.
    fn open(&mut self, name: &'static str, began: u64) -> Option<u16> {
        let board = self.board.view();
        let place = match self.places.get(name) {
            Some(&place) => place,
            None => {
                let place = self.places.len();
                board.calls.at(place)?.name().set(name);
                *self.places.entry(name).or_insert(place as u16)
            }
        };
        board.set(Word::OpenSince, began);
        board.set(Word::OpenThread, THREAD.with(|it| *it).into());
        board.set(Word::OpenCall, u64::from(place) + 1);
        Some(place)
    }

    fn close(&self, call: u16, began: u64, took: u64) {
        let (board, thread) = (self.board.view(), THREAD.with(|it| *it));
        if board.get(Word::OpenThread) == u64::from(thread) {
            board.set(Word::OpenCall, 0);
        }
        // The call in which the rank leaves goes on for a while after that.
        if board.get(Word::Left) != 0 {
            board.set(Word::Left, began + took);
        }
        if let Some(entry) = board.calls.at(call.into()) {
            let [count, total, longest] = entry.get();
            entry.set([count + 1, total + took, longest.max(took)]);
        }
        let alone =
            (board.get(Word::Events), Event::Call { thread, call, began, nanoseconds: took, count: 1 });
        let (number, event) = merged(board, (thread, call), began + took).unwrap_or(alone);
        board.set_event(number, event);
    }
}

/// The last event and its number, if it can take in a call that has just ended.
fn merged(board: Board, caller: (u16, u16), ended: u64) -> Option<(u64, Event)> {
    let last = board.kept_events().next_back()?;
    let Event::Call { thread, call, began, nanoseconds, count } = Event::from_words(board.event(last)?)?
    else {
        return None;
    };
    let is_close =
        ended.checked_sub(began + nanoseconds)? <= MERGED_WITHIN && nanoseconds / count <= MERGED_WITHIN;
    ((thread, call) == caller && is_close)
        .then_some((last, Event::Call { thread, call, began, nanoseconds: ended - began, count: count + 1 }))
}
