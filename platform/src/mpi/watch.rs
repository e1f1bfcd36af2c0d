//! What a rank shows of itself: counters to its program, and to `mpirun` its traffic and whom it waits for.
//!
//! Traffic is on the [board](dunlin_pmi::board) at all times. Waits are timed only while somebody watches, and only
//! those that outlast a call's first spins.

use std::sync::{Arc, PoisonError};
use std::{mem, process, ptr};

use dunlin_core::raw::{Activity, Inspection, Need};
use dunlin_core::transport::{Peer, Transport};
use dunlin_pmi::board::{AWAITED_MAX, Word};

use super::reports::{Call, FINALIZE};
use super::{Mpi, Shared};
use crate::board::OwnBoard;
use crate::rendezvous::Membership;
use crate::trace::{self, Span, Tracer};
use crate::{Counters, Engine, Limits, Settings};

/// The counters on the board are renewed at most once in so many nanoseconds.
const COUNTERS_PERIOD: u64 = 100_000_000;
/// Finding the awaited peers may take a look at every request, and is given one part in so many of the time.
const LOOKING_SHARE: u64 = 10;

/// It must be dropped after the engine that it was [started](Self::start) on.
pub struct Watch {
    board: Option<Arc<OwnBoard>>,
    pub tracer: Option<Arc<Tracer>>,
    /// While a wait is being timed, how far it has been counted.
    counted_until: Option<u64>,
    awaited: Awaited,
    next_look: u64,
    next_counters: u64,
}

/// What the blocked calls wait for.
#[derive(Default)]
struct Awaited {
    call: &'static str,
    ranks: [u32; AWAITED_MAX],
    len: usize,
}

fn now() -> u64 {
    trace::nanoseconds(trace::now())
}

impl Watch {
    /// # Safety
    ///
    /// The engine must not be used once the result has been dropped.
    pub unsafe fn start(
        engine: &mut Engine<'static, impl Transport>,
        settings: &Settings,
        membership: &Membership,
    ) -> Self {
        let launcher = membership.kvs.as_ref().and_then(|kvs| kvs.launcher.as_ref());
        let board = launcher.and_then(|it| it.lock().unwrap_or_else(PoisonError::into_inner).board.take());
        let board = board.map(Arc::new).filter(|board| {
            board.pretouch(settings.pretouch);
            // SAFETY: the rows stay mapped as long as the result keeps the board, and a refusal does not keep them.
            engine.count_in(unsafe { &*ptr::from_ref(board.view().rows) }).is_ok()
        });
        if let Some(board) = board.as_deref().map(OwnBoard::view) {
            board.set(Word::Process, process::id().into());
            board.set(Word::Joined, now());
        }
        let tracer = Tracer::new(settings.on_event.as_ref(), board.as_ref());
        if let Some(tracer) = tracer.as_ref().filter(|tracer| tracer.wants_messages()) {
            // SAFETY: the result keeps the tracer, and an `Arc` does not move its value.
            engine.set_observer(Some(unsafe { &*Arc::as_ptr(tracer) }));
        }
        Self {
            board,
            tracer,
            counted_until: None,
            awaited: Awaited::default(),
            next_look: 0,
            next_counters: 0,
        }
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.board.as_deref().is_some_and(OwnBoard::is_watched)
    }
}

impl Awaited {
    fn find<'c>(engine: Inspection, calls: impl Iterator<Item = Call<'c>>, has_nameless: bool) -> Self {
        let mut this = Self::default();
        for Call { name, needs, .. } in calls {
            this.name(name);
            needs(&mut |need| match need {
                _ if this.len == AWAITED_MAX => {}
                Need::Own(request) | Need::Request(request) => {
                    let Some(activity) = engine.activity(request) else { return };
                    this.add(engine, activity);
                    if matches!(activity, Activity::Collective { .. } | Activity::Exchange) {
                        engine.steps(request).take(AWAITED_MAX).for_each(|step| this.add(engine, step));
                    }
                }
                Need::Message(comm, from, tag) => {
                    let source = engine.source(comm, from, tag).map(Activity::Receive);
                    source.into_iter().for_each(|source| this.add(engine, source));
                }
                _ => this.add_all_pending(engine),
            });
        }
        if has_nameless {
            this.add_all_pending(engine);
        }
        this.name("wait");
        this
    }

    fn add_all_pending(&mut self, engine: Inspection) {
        let activities = engine.pending().filter_map(|request| engine.activity(request));
        activities.take(AWAITED_MAX).for_each(|activity| self.add(engine, activity));
    }

    /// The first name holds. A blocking call in Rust has none but that of its request.
    fn name(&mut self, call: &'static str) {
        if self.call.is_empty() {
            self.call = call;
        }
    }

    fn add(&mut self, engine: Inspection, activity: Activity) {
        let (name, address) = match activity {
            Activity::Send(to, _) => ("send", to),
            Activity::Receive(from) => ("receive", from),
            Activity::Exchange => return self.name("send_receive"),
            Activity::Collective { name, .. } => return self.name(name.unwrap_or_default()),
            _ => return,
        };
        self.name(name);
        if let Some((peer, _)) = address.peer.filter(|(peer, _)| peer.job == engine.me().job)
            && self.len < AWAITED_MAX
            && !self.ranks().contains(&peer.rank.0)
        {
            (self.ranks[self.len], self.len) = (peer.rank.0, self.len + 1);
        }
    }

    fn ranks(&self) -> &[u32] {
        &self.ranks[..self.len]
    }
}

impl<T: Transport> Shared<T> {
    /// Counts the time that has been waited since the last call of this, and notes what is awaited now.
    #[inline]
    pub(super) fn note_waits(&mut self) {
        if self.watch.counted_until.is_some() || self.watch.is_on() {
            self.time_waits();
        }
    }

    #[cold]
    fn time_waits(&mut self) {
        let Self { engine, waiters, watch, is_served, .. } = self;
        let (Some(board), now) = (watch.board.as_deref().map(OwnBoard::view), now()) else { return };
        // The progress thread is a waiter too, and holds nothing up.
        let is_waiting = watch.is_on() && waiters.calls().count() > usize::from(*is_served);
        // First, so that a reader never finds a stretch of time in two places.
        board.set(Word::WaitingSince, if is_waiting { now } else { 0 });
        let before = mem::replace(&mut watch.counted_until, is_waiting.then_some(now));
        if let Some(waited) = before.map(|before| now - before) {
            board.set(Word::Waited, board.get(Word::Waited) + waited);
            let ranks = watch.awaited.ranks();
            ranks.iter().for_each(|&rank| engine.count_wait(Peer(rank), waited / ranks.len() as u64));
        }
        if is_waiting && (before.is_none() || now >= watch.next_look) {
            // A wait with a deadline does not say what it needs.
            let has_nameless = waiters.calls().filter(Option::is_none).count() > usize::from(*is_served);
            watch.awaited = Awaited::find(engine.inspect(), waiters.calls().flatten(), has_nameless);
            board.blocked_call().set(watch.awaited.call);
            board.set_awaited(watch.awaited.ranks());
            watch.next_look = now + (self::now() - now) * LOOKING_SHARE;
        }
        if now >= watch.next_counters {
            watch.next_counters = now + COUNTERS_PERIOD;
            self.show_counters();
        }
    }

    fn show_counters(&self) {
        let (Some(board), counters) = (&self.watch.board, self.engine.counters()) else { return };
        for (place, counter) in Counters::TABLE.iter().enumerate() {
            if let Some(entry) = board.view().counters.at(place) {
                entry.set([counter.of(&counters), 0, 0]);
                entry.name().set(counter.name);
            }
        }
    }

    /// A long wait is over.
    #[inline]
    pub(super) fn note_end_of(&mut self, call: Option<&Call>) {
        self.note_waits();
        if self.watch.is_on() && call.is_some_and(|call| call.name == FINALIZE.name) {
            self.show_counters();
            self.watch.board.iter().for_each(|board| board.view().set(Word::Left, now()));
        }
    }
}

impl<T: Transport + Send + 'static> Mpi<T> {
    /// What this rank has done so far, and how long its queues are. It makes no system call and no allocation.
    /// [`Communicator::peer_counters`](dunlin_core::Communicator::peer_counters) tells the peers apart.
    pub fn counters(&self) -> Counters {
        self.shared.lock().engine.counters()
    }

    /// How much of each of the engine's pools is in use now; see [`Engine::usage`]. It makes no system call and no
    /// allocation.
    pub fn usage(&self) -> Limits {
        self.shared.lock().engine.usage()
    }

    /// For a language binding: times a call until the result is dropped. `None` unless calls are traced.
    #[doc(hidden)]
    #[inline]
    pub fn begin_call(&self, name: &'static str) -> Option<Span> {
        self.tracer.as_ref().map(|tracer| tracer.begin(name))
    }

    /// The same for a long wait, which counts as a call unless it is part of one.
    #[inline]
    pub(super) fn begin_wait(&self, call: Option<&Call>) -> Option<Span> {
        self.tracer.as_ref()?;
        self.begin_call(call.map(|call| call.name).filter(|name| !name.is_empty()).unwrap_or("wait"))
    }
}
