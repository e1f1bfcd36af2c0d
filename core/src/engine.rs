//! The engine: one rank's whole state, driven by [`Engine::poll`].
//!
//! A poll has two halves. The transport hands arriving frames to `incoming`, which always consumes them
//! and only notes what is owed in return; `outgoing` then sends what the links will take, and `task`
//! advances the collectives whose steps have ended.

#[allow(unsafe_code)]
mod buffered;
#[cfg(feature = "alloc")]
mod cache;
mod cancel;
mod collective;
mod comms;
#[cfg(feature = "fast")]
#[allow(unsafe_code)]
mod continuation;
mod counting;
mod credit;
mod deaths;
mod groups;
mod incoming;
mod inspect;
mod leave;
mod link;
#[cfg(feature = "fast")]
#[allow(unsafe_code)]
mod loans;
mod loss;
#[cfg(feature = "fast")]
mod observe;
#[allow(unsafe_code)]
mod operands;
mod outcome;
mod outgoing;
#[allow(unsafe_code)]
mod partitioned;
mod receive;
#[allow(unsafe_code)]
mod registry;
mod request;
mod revoke;
mod run;
#[allow(unsafe_code)]
mod schedule;
mod send;
pub mod service;
#[cfg(feature = "fast")]
mod sessions;
#[allow(unsafe_code)]
pub(crate) mod slots;
mod store;
#[cfg(feature = "fast")]
#[allow(unsafe_code)]
mod tally;
mod task;
mod try_send;
mod unposted;

use core::mem::MaybeUninit;

pub use buffered::{Attachment, BUFFERED_OVERHEAD};
pub use collective::Collective;
#[cfg(feature = "fast")]
pub use continuation::Continuation;
pub use inspect::{Activity, Address, CommFacts, Inspection, Need};
pub use link::PeerName;
#[cfg(feature = "fast")]
pub use loans::{InPlace, LOAN_ALIGNMENT};
#[cfg(feature = "fast")]
pub use observe::{Observer, Passage};
pub use operands::{Combiner, Reduction, UserFunction, Work};
pub use outcome::{Outcome, Progress};
pub use receive::MessageId;
pub use request::RequestId;
pub use send::SendMode;
#[cfg(feature = "fast")]
pub use tally::{Column, Row};

pub(crate) use collective::{Across, Hosts, Launch, MAX_STEPS, MIN_STEPS};
pub(crate) use link::{Death, Peers};
pub(crate) use operands::{Arithmetic, Elements, ElementsMut, Piece};
pub(crate) use receive::Incoming;
pub(crate) use registry::{Builtin, Place};
pub(crate) use request::{Fault, Operation, Phase, Request};
pub(crate) use run::{Run, Wire};
pub(crate) use schedule::{HOME_SCRATCH_BYTES, Holdings, Kept, attempt, raw_scratch, scratch, until, with};
pub(crate) use send::Outgoing;
pub(crate) use task::{Plan, Task};
pub(crate) use unposted::Looks;

use self::collective::Algorithms;
use self::counting::Counts;
use self::credit::Budget;
use self::leave::Departure;
use self::registry::Services;
use self::request::Outcomes;
use self::slots::Detached;
use self::store::{Message, Store};
use self::task::Tasks;
use self::unposted::Stop;
use crate::comm::{Attached, Comms};
use crate::error::Resource;
use crate::matching::{Posted, Unexpected};
use crate::memory::{Arena, Heap, Id, Lease, List, MAX_ENTRIES, Pool};
use crate::reduce::Cpu;
use crate::transport::Transport;
use crate::{Error, Job, Limits, Rank, Result};

/// One rank of an MPI job, in lent memory, over a transport.
///
/// It allocates nothing, takes no lock and never blocks: a call starts an operation and returns a
/// [`RequestId`], and [`poll`](Self::poll) advances them all. This is the level for runtimes and language
/// bindings; programs use a [`Communicator`](crate::Communicator).
///
/// ```
/// use dunlin_backends::fabric::{Fabric, Settings};
/// use dunlin_core::datatype::{Buffer, BufferMut};
/// use dunlin_core::raw::CommId;
/// use dunlin_core::{Engine, Job, Limits, Rank, SendMode, Tag};
///
/// let mut memories = [(); 2].map(|()| Box::new_uninit_slice(Limits::SMALL.bytes()));
/// let mut engines = Vec::new();
/// for ((rank, memory), link) in (0..).zip(&mut memories).zip(Fabric::new(2, Settings::calm()).endpoints()) {
///     engines.push(Engine::new(memory, Limits::SMALL, Job::new(Rank(rank), 2), link)?);
/// }
///
/// let mut word = [0u8; 5];
/// // SAFETY: one is a constant, and the other is left alone until its request has ended.
/// let (data, into) = unsafe { (Buffer::bytes(b"hello".as_ptr(), 5), BufferMut::bytes(word.as_mut_ptr(), 5)) };
/// let send = engines[0].start_send(CommId::WORLD, Rank(1), Tag(0), data, SendMode::Standard)?;
/// let receive = engines[1].start_receive(CommId::WORLD, Rank(0), Tag(0), into)?;
/// for (rank, request) in [(1, receive), (0, send)] {
///     while engines[rank].is_pending(request) {
///         engines.iter_mut().for_each(|engine| _ = engine.poll());
///     }
///     engines[rank].finish(request)?.result()?;
/// }
/// assert_eq!(&word, b"hello");
/// # Ok::<(), dunlin_core::Error>(())
/// ```
pub struct Engine<'m, T> {
    // First, so that it stops touching buffers before anything else goes.
    pub(crate) transport: T,
    pub(crate) state: State<'m>,
}

/// All of an engine but its transport.
///
/// What is used most comes first, where a microcontroller reaches it with short instructions.
#[repr(C)]
pub(crate) struct State<'m> {
    pub requests: Pool<'m, Request>,
    /// Free requests that no running collective has set aside.
    pub spare_requests: u32,
    /// Whether `deferred` may find something to do.
    has_deferred: bool,
    /// See [`Engine::take_progressed`].
    has_progressed: bool,
    pub comms: Comms<'m>,
    pub peers: Peers<'m>,
    pub job: Job,
    posted: Posted<'m, Request>,
    unexpected: Unexpected<'m, Message>,
    store: Store<'m>,
    budget: Budget,
    /// Sends whose offers the transport must withdraw.
    deregistrations: List<Request>,
    tasks: Tasks,
    pub services: Services<'m>,
    attached: Lease<Attached>,
    /// Requests that wait for buffered sends.
    flushes: List<Request>,
    outcomes: Outcomes,
    last_send_turn: u64,
    departure: Departure,
    /// Whether an operation that nobody waits for may have lost its last hope since `leave` looked.
    detached_need_a_look: bool,
    pub dropped: Detached<'m>,
    /// Detected at the first typed reduction.
    pub cpu: Option<Cpu>,
    /// See [`Engine::set_spin_count`].
    pub spin_count: u32,
    yield_hook: Option<YieldHook>,
    /// Whether a call has polled since the last [`Engine::poll`].
    has_polled_aside: bool,
    /// Only during a blocking receive.
    stop: Option<Stop>,
    counters: Counts,
    pub algorithms: Algorithms,
    pub heap: Heap<'m>,
    #[cfg(feature = "alloc")]
    caches: cache::Caches,
    #[cfg(feature = "fast")]
    arenas: loans::Arenas<'m>,
}

/// See [`Engine::set_yield_hook`].
pub type YieldHook = fn(u32, bool) -> bool;

const DETACHED_PER_POLL: u32 = 32;

const fn store_entries(limits: &Limits) -> usize {
    limits.envelopes.saturating_add(Budget::units_in(limits.budget))
}

impl Limits {
    /// How many bytes an engine with these limits must be lent, at any alignment.
    pub const fn bytes(&self) -> usize {
        Pool::<Request>::bytes_for(self.requests)
            .saturating_add(Posted::<Request>::bytes_for(self.requests))
            .saturating_add(Store::bytes_for(store_entries(self)))
            .saturating_add(Unexpected::<Message>::bytes_for(store_entries(self)))
            .saturating_add(Peers::bytes_for(self.peers))
            .saturating_add(Comms::bytes_for(self))
            .saturating_add(self.heap)
    }
}

impl<'m> State<'m> {
    fn check_limits(limits: &Limits, job: &Job) -> Result<()> {
        if job.rank.0 >= job.size {
            return Err(Error::NoSuchRank { rank: job.rank, size: job.size });
        }
        let entries =
            [limits.requests, store_entries(limits), limits.peers, limits.communicators, limits.groups];
        if entries.iter().any(|&entries| entries > MAX_ENTRIES) {
            return Err(Error::invalid(crate::Argument::Other, "a pool holds at most 8388607 entries"));
        }
        if limits.peers < job.size as usize {
            return Err(Error::full(Resource::Peers, limits.peers));
        }
        if crate::SMALL_CODE && job.crowded {
            return Err(Error::invalid(
                crate::Argument::Other,
                "a crowded job needs the feature `fast` on every rank",
            ));
        }
        if limits.communicators < 2 {
            return Err(Error::full(Resource::Communicators, limits.communicators));
        }
        Ok(())
    }

    fn new(arena: &mut Arena<'m>, limits: &Limits, job: Job, budget: Budget) -> Option<Self> {
        let mut heap = Heap::new(arena.take_bytes(limits.heap)?);
        Some(Self {
            job,
            algorithms: Algorithms::default(),
            comms: Comms::new(arena, limits, &job)?,
            peers: Peers::new(arena, limits.peers, &job, budget.first_credit())?,
            requests: Pool::new(arena, limits.requests)?,
            spare_requests: limits.requests as u32,
            posted: Posted::new(arena, limits.requests)?,
            store: Store::new(arena, store_entries(limits), limits.envelopes as u32)?,
            unexpected: Unexpected::new(arena, store_entries(limits))?,
            tasks: Tasks::new(&mut heap),
            heap,
            #[cfg(feature = "fast")]
            arenas: loans::Arenas::none(),
            budget,
            has_deferred: false,
            has_progressed: false,
            deregistrations: List::EMPTY,
            services: Services::default(),
            attached: Lease::default(),
            flushes: List::EMPTY,
            outcomes: Outcomes::default(),
            last_send_turn: 0,
            departure: Departure::Staying,
            detached_need_a_look: false,
            dropped: Detached::new(),
            cpu: None,
            #[cfg(feature = "alloc")]
            caches: cache::Caches::default(),
            spin_count: 0,
            yield_hook: None,
            has_polled_aside: false,
            stop: None,
            counters: Counts::default(),
        })
    }

    #[cold]
    pub fn heap_full(&self) -> Error {
        Error::full(Resource::Heap, self.heap.capacity())
    }

    /// Calls `visit` on each request, which may remove it or others.
    fn for_each_request(&mut self, mut visit: impl FnMut(&mut Self, Id<Request>)) {
        let mut at = None;
        while let Some(id) = self.requests.next(at) {
            visit(self, id);
            at = Some(id);
        }
    }

    /// The only copy of the code that takes arrivals for no receive in particular.
    #[cfg_attr(feature = "fast", inline(never))]
    fn progress(&mut self, transport: &mut impl Transport) -> bool {
        let active = transport.poll(self);
        let active = if self.has_deferred { self.deferred(transport) | active } else { active };
        self.has_progressed |= active;
        active
    }

    /// For a call that may have cut a peer off or revoked a communicator, and does not poll.
    pub fn reap_if_due(&mut self, transport: &mut impl Transport) {
        if self.peers.unreaped {
            self.has_progressed |= self.deferred(transport);
        }
    }

    /// Wakes whoever waits for something other than a request.
    pub fn note_progress(&mut self) {
        self.has_progressed = true;
    }

    /// A poll inside another call.
    fn poll_aside(&mut self, transport: &mut impl Transport) -> bool {
        self.has_polled_aside = true;
        self.progress(transport)
    }

    /// Keeps operations that nobody waits for from piling up in a program that never polls.
    fn tend_detached(&mut self, transport: &mut impl Transport) {
        if self.outcomes.detached % DETACHED_PER_POLL == DETACHED_PER_POLL - 1 {
            self.poll_aside(transport);
        }
    }

    /// Does what arriving frames have left to do. Returns whether anything moved.
    #[cfg_attr(feature = "fast", inline(never))]
    fn deferred(&mut self, transport: &mut impl Transport) -> bool {
        let mut active = false;
        if self.peers.unreaped {
            self.reap(transport);
            active = true;
        }
        if !self.tasks.ready.is_empty() {
            active |= self.run_ready_tasks(transport);
        }
        if !self.deregistrations.is_empty() || !self.peers.busy.is_empty() {
            active |= self.flush(transport);
        }
        if self.services.owes_frames {
            active |= self.flush_services(transport);
        }
        self.has_deferred = !self.peers.busy.is_empty()
            || !self.tasks.ready.is_empty()
            || self.services.owes_frames
            || self.peers.unreaped;
        active
    }
}

impl<'m, T: Transport> Engine<'m, T> {
    /// An engine in `memory`, which must hold [`Limits::bytes`]. It is touched only as it is needed.
    pub fn new(memory: &'m mut [MaybeUninit<u8>], limits: Limits, job: Job, transport: T) -> Result<Self> {
        Self::pretouched(memory, limits, job, transport, 0)
    }

    /// Like [`new`](Self::new), and writes to the first `bytes` of each pool, table and the heap. They fill from
    /// the start, so where memory is paged, an engine that stays within that much takes no page fault.
    #[inline]
    pub fn pretouched(
        memory: &'m mut [MaybeUninit<u8>],
        limits: Limits,
        job: Job,
        transport: T,
        bytes: usize,
    ) -> Result<Self> {
        State::check_limits(&limits, &job)?;
        let too_small = Error::full(Resource::Memory, memory.len());
        let arena = &mut Arena::new(memory).pretouching(bytes);
        let state = State::new(arena, &limits, job, Budget::new(limits.budget, &job)?).ok_or(too_small)?;
        Ok(Self { transport, state })
    }

    /// Does a bounded amount of work on all pending operations. Returns whether there was any.
    #[inline]
    pub fn poll(&mut self) -> bool {
        self.state.has_polled_aside = false;
        self.state.progress(&mut self.transport)
    }

    /// Whether a poll is sure to do nothing, for a caller that expects as much.
    #[inline]
    pub fn is_idle(&self) -> bool {
        !(self.state.has_deferred | self.state.has_polled_aside) && self.transport.is_idle()
    }

    /// Whether calls since the last poll have left work that no peer will wake a sleeping poller for.
    #[inline]
    pub fn needs_poll(&self) -> bool {
        self.state.has_deferred || self.state.has_polled_aside || !self.state.tasks.with_work.is_empty()
    }

    /// Whether any call may have ended a request or delivered a message since this was last asked. It tells a
    /// runtime when to wake those who wait.
    #[inline]
    pub fn take_progressed(&mut self) -> bool {
        core::mem::take(&mut self.state.has_progressed)
    }

    /// [`take_progressed`](Self::take_progressed), without taking it.
    #[inline]
    pub fn has_progressed(&self) -> bool {
        self.state.has_progressed
    }

    /// How many more times a call that is going to block looks for its message, before it takes a request. It
    /// starts at 0, which suits a rank that shares its core.
    pub fn set_spin_count(&mut self, looks: u32) {
        self.state.spin_count = looks;
    }

    /// What a blocking receive or collective does next, on a rank that shares its core. The hook is told how often it has
    /// been called, and whether for a receive. It lets other ranks run and returns `true`, or returns `false` to have
    /// the call take its request.
    pub fn set_yield_hook(&mut self, hook: Option<YieldHook>) {
        self.state.yield_hook = hook;
    }

    /// How much of each pool is in use, for choosing limits and finding leaks. The heap counts up to the
    /// end of its last block in use, and the ranks of the job count as peers from the start.
    pub fn usage(&self) -> Limits {
        let state = &self.state;
        let (envelopes, units) = state.store.room();
        let (communicators, groups) = state.comms.usage();
        Limits {
            requests: state.requests.capacity() - state.spare_requests as usize,
            envelopes: (state.store.envelopes - envelopes) as usize,
            budget: (units - state.budget.free() - state.peers.lent(state.me())) as usize * Store::UNIT_BYTES,
            peers: state.peers.count(),
            communicators,
            groups,
            heap: state.heap.used().saturating_sub(state.tasks.home.footprint),
        }
    }

    /// This engine's rank in the world.
    pub fn world_rank(&self) -> Rank {
        self.state.job.rank
    }

    /// The transport, for what is particular to it.
    pub fn transport(&mut self) -> &mut T {
        &mut self.transport
    }
}
