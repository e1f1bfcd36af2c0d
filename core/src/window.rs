//! One-sided communication, as a service.
//!
//! An access takes the first of these ways that is open to it:
//!
//! | Target | Way | Module |
//! |---|---|---|
//! | its memory is mapped here | loads and stores, within the call | `at_once`, `access` |
//! | on this host, and polling | frames that the origin can take back | `immediate`, `near` |
//! | on this host | the transport's copy between processes | `near` |
//! | behind an RDMA card, for a contiguous put or get | the card | `rdma` |
//! | any | frames | `channel`, `serve` |
//!
//! What cannot be done at once becomes an `Op`, and waits in order at its `Target`. The members of a host share a
//! header with each one's locks, so that they need nothing of a target's process. A rank with no such neighbours has
//! a header of its own, and `serve` takes the locks there for distant origins.

#[allow(unsafe_code)]
mod access;
#[allow(unsafe_code)]
mod at_once;
mod attach;
mod channel;
mod epoch;
mod error;
mod frame;
#[allow(unsafe_code)]
mod host;
#[allow(unsafe_code)]
mod immediate;
mod inspect;
mod lock;
mod locking;
#[cfg(all(test, loom))]
#[allow(unsafe_code)]
mod models;
#[allow(unsafe_code)]
mod near;
#[allow(unsafe_code)]
mod open;
mod rdma;
#[allow(unsafe_code)]
mod serve;
mod target;
#[allow(unsafe_code)]
mod update;

use core::mem::MaybeUninit;
use core::ops::Range;

pub use self::access::{Access, Issued};
pub use self::at_once::{Direct, HasWaiters};
pub use self::epoch::{Next, Synchronization, Synchronize};
pub use self::error::WindowError;
pub use self::host::Sharing;
pub use self::immediate::Immediate;
pub use self::inspect::{Awaited, OpenEpoch};
pub use self::lock::LockMode;
pub(crate) use self::near::POLLS_BEFORE_TAKING_BACK;
pub use self::open::{Exposure, Flavor, WindowMemory};
pub use self::update::{Effect, Update};

use self::attach::Attachments;
use self::channel::Channel;
use self::epoch::{AccessEpoch, ExposureEpoch};
use self::host::{Host, LANES};
use self::locking::Holder;
use self::near::Lane;
use self::rdma::Description;
use self::serve::Reply;
use self::target::{Op, Pending, Target, Waiter};
use self::update::Scratch;
use crate::Rank;
use crate::comm::Comm;
use crate::engine::service::{Cx, Event, Garbled, Header, Outbox, Service};
use crate::engine::{Builtin, Engine, Place, State};
use crate::memory::{Arena, Id, Lease, List, Map, Pool};
use crate::reduce::Cpu;
use crate::transport::{Loss, Peer, Region, Transport};

type Result<T> = core::result::Result<T, WindowError>;

crate::public_id! {
    /// Names a window of one [`Engine`].
    WindowId(Window)
}

pub(crate) struct Window {
    /// Its own, whose context names it in frames.
    comm: Id<Comm>,
    context: u64,
    rank: Rank,
    size: u32,
    flavor: Flavor,
    memory: Region,
    unit: usize,
    host: Host,
    /// The size and the displacement unit, if all members have the same.
    uniform: Option<(usize, usize)>,
    access: AccessEpoch,
    /// Whether the last fence lets an access open an epoch.
    follows_fence: bool,
    exposure: Option<ExposureEpoch>,
    pending: Pending,
    /// The first failure that no call has returned.
    fault: Option<WindowError>,
    /// Every call that completes accesses or takes a lock fails from now on.
    is_revoked: bool,
    /// How many locks on this host it holds or waits for.
    tickets: u32,
    /// The count of synchronizations at the last access that could have been immediate.
    last_immediate: Option<u32>,
    lanes: [Lane; LANES],
    attachments: Attachments,
    /// Its header and its memory, where those are in the engine's heap.
    leases: [Lease<MaybeUninit<u8>>; 2],
}

pub(crate) struct Windows {
    /// By context.
    windows: Map<'static, Window>,
    /// By window and rank.
    targets: Map<'static, Target>,
    ops: Pool<'static, Op>,
    live_ops: usize,
    last_serial: u64,
    waiters: Pool<'static, Waiter>,
    /// By peer.
    channels: Map<'static, Channel>,
    replies: Pool<'static, Reply>,
    holders: Pool<'static, Holder>,
    /// By context and rank.
    descriptions: Map<'static, Description>,
    /// The targets that may be able to move on.
    active: List<Target>,
    /// The channels that have something to send.
    busy: List<Channel>,
    /// Distant origins that wait for a lock here.
    queued: List<Holder>,
    /// What the card is moving.
    moving: List<Op>,
    /// The one target whose lock has not been asked for yet.
    lazy: Option<Id<Target>>,
    /// The last that was so, whose lock may still not be held.
    last_lazy: Option<(Id<Window>, Rank)>,
    /// Whether `flush` must go round again.
    is_stirred: bool,
    scratch: Scratch,
    cpu: Cpu,
}

/// Bounds the memory that a flood of accesses takes at its origin.
const MAX_OPS: usize = 1 << 16;
const MAX_DESCRIPTIONS: usize = 1 << 16;
const MAX_OTHERS: usize = 1 << 20;

/// How many entries a pool gets, of which one takes so many bytes: a share of the heap, within reason.
fn entries(heap_bytes: usize, one: usize, most: usize) -> usize {
    (heap_bytes / 32 / one).clamp(4, most)
}

macro_rules! pools {
    ($heap:expr, $ranks:expr, $apply:ident) => {
        $apply! {
            windows: Map<Window> = entries($heap, size_of::<Window>() * 2, MAX_OTHERS),
            targets: Map<Target> = entries($heap, size_of::<Target>(), MAX_OTHERS).max($ranks),
            ops: Pool<Op> = entries($heap, size_of::<Op>(), MAX_OPS).max(8),
            waiters: Pool<Waiter> = entries($heap, size_of::<Waiter>() * 8, MAX_OPS),
            replies: Pool<Reply> = entries($heap, size_of::<Reply>(), MAX_OTHERS).max($ranks),
            holders: Pool<Holder> = entries($heap, size_of::<Holder>() * 2, MAX_OTHERS).max(2 * $ranks),
            descriptions: Map<Description> = entries($heap, size_of::<Description>() * 8, MAX_DESCRIPTIONS)
        }
    };
}

// SAFETY: only this has that place, and its pools stay in it.
#[allow(unsafe_code)]
unsafe impl Builtin for Windows {
    fn place() -> Place {
        Place::Windows
    }

    fn bytes(state: &State) -> usize {
        macro_rules! sum {
            ($($name:ident: $type:ty = $entries:expr),*) => { 0 $(+ <$type>::bytes_for($entries))* };
        }
        pools!(state.heap.capacity(), state.job.size as usize, sum)
            + Map::<Channel>::bytes_for(state.peers.capacity())
            + Scratch::bytes(&state.job)
    }

    fn new(state: &State, heap_bytes: usize, arena: &mut Arena<'static>) -> Option<Self> {
        macro_rules! service {
            ($($name:ident: $type:ty = $entries:expr),*) => {
                Self {
                    $($name: <$type>::new(arena, $entries)?,)*
                    channels: Map::new(arena, state.peers.capacity())?,
                    scratch: Scratch::new(arena.take_bytes(Scratch::bytes(&state.job))?),
                    live_ops: 0,
                    last_serial: 0,
                    active: List::EMPTY,
                    busy: List::EMPTY,
                    queued: List::EMPTY,
                    moving: List::EMPTY,
                    lazy: None,
                    last_lazy: None,
                    is_stirred: false,
                    cpu: Cpu::detect(),
                }
            };
        }
        Some(pools!(heap_bytes, state.job.size as usize, service))
    }

    fn on_event(&mut self, cx: &mut Cx, event: Event) {
        match event {
            Event::Moved(transfer, outcome) => self.on_moved(cx, transfer, outcome),
            Event::Released(peer) => self.fail_moves(cx, peer),
            Event::Check => self.note_awaited(cx),
            Event::Revoked => self.note_revocations(cx),
            _ => {}
        }
    }

    fn is_at_rest(&self) -> bool {
        self.busy.is_empty() && self.moving.is_empty()
    }
}

impl Service for Windows {
    fn kinds(&self) -> Range<u8> {
        frame::KINDS
    }

    fn on_frame(
        &mut self,
        cx: &mut Cx,
        from: Peer,
        header: Header,
        data: &[u8],
    ) -> core::result::Result<(), Garbled> {
        if header.kind == frame::IMMEDIATE {
            return self.on_immediate(cx, from, header.words, data);
        }
        let channel = self.channel(from);
        match header.kind {
            frame::WAKE => self.stir(cx),
            ..frame::ANSWER => self.on_request(cx, channel, header, data)?,
            _ => {
                self.on_answer(cx, channel, header, data)?;
                // What is posted may have been waiting for it.
                if !self.active.is_empty() {
                    cx.ask_to_flush();
                }
            }
        }
        Ok(())
    }

    fn flush(&mut self, cx: &mut Cx, out: &mut Outbox) {
        loop {
            self.is_stirred = false;
            self.admit_holders(cx);
            self.advance_targets(cx, out);
            self.flush_channels(cx, out);
            if !self.is_stirred {
                return;
            }
        }
    }

    fn on_lost(&mut self, cx: &mut Cx, peer: Peer, loss: Loss) {
        self.close_channel(cx, peer, loss);
        self.wake_targets_of(cx, peer);
    }
}

impl Windows {
    /// Has everything that waits look again.
    fn stir(&mut self, cx: &mut Cx) {
        self.is_stirred = true;
        cx.ask_to_flush();
    }

    fn note_revocations(&mut self, cx: &mut Cx) {
        let mut at = None;
        while let Some(id) = self.windows.next(at) {
            let window = &mut self.windows[id];
            window.is_revoked = cx.0.comms.is_revoked(window.comm);
            window.update_gate();
            at = Some(id);
        }
        self.stir(cx);
    }

    /// Has the engine ask after the processes that could keep anything here waiting.
    fn note_awaited(&mut self, cx: &mut Cx) {
        for (_, target) in self.targets.iter().filter(|(_, target)| target.pending.all > 0) {
            cx.0.await_peer(target.peer);
            // Any neighbour may be holding its locks.
            cx.0.comms[self.windows[target.window].comm].awaited |= target.place.is_some();
        }
        for holder in self.queued.iter(&self.holders) {
            cx.0.comms[self.windows[self.holders[holder].window].comm].awaited = true;
        }
        // Only this process can tell a neighbour who waits that a distant holder has died.
        for (_, holder) in self.holders.iter() {
            cx.0.await_peer(self.channels[holder.channel].peer);
        }
        for (_, reply) in self.replies.iter() {
            if let Some(window) = reply.stored_for().and_then(|context| self.windows.find((context, 0))) {
                cx.0.comms[self.windows[window].comm].awaited = true;
            }
        }
        // A wake-up may have found its link full.
        if !(self.active.is_empty() && self.queued.is_empty() && self.busy.is_empty()) {
            self.stir(cx);
        }
    }
}

impl Window {
    fn peer(&self, state: &State, rank: Rank) -> Peer {
        state.comms.target(&state.comms[self.comm], rank.0)
    }

    /// The error for a member that is gone.
    fn loss_of(&self, state: &State, rank: Rank) -> Option<WindowError> {
        let peer = self.peer(state, rank);
        state.peers.loss(peer).map(|loss| WindowError::Lost { rank, loss })
    }
}

impl<T: Transport> Engine<'_, T> {
    /// Lends the service for a call on a window, which exists if `action` is called.
    #[cfg_attr(feature = "fast", inline(always))]
    fn with_window<R>(
        &mut self,
        window: WindowId,
        action: impl FnOnce(&mut Windows, &mut Cx, &mut T) -> Result<R>,
    ) -> Result<R> {
        let result = self.builtin(
            #[cfg_attr(feature = "fast", inline(always))]
            |service: &mut Windows, cx, transport| {
                let found = service.windows.get_mut(window.0).ok_or(WindowError::Stale)?;
                found.notice_accesses();
                if let AccessEpoch::LockedAtOnce(rank, mode) = found.access {
                    service.adopt_lock(cx, window.0, rank, mode)?;
                }
                let result = action(service, cx, transport);
                service.windows.get_mut(window.0).map(Window::update_gate);
                result
            },
        );
        result.unwrap_or(Err(WindowError::Stale))
    }
}
