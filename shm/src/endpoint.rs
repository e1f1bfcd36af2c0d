//! One rank's end of a region.

use core::fmt;
use core::marker::PhantomData;
use core::sync::atomic::Ordering::{Relaxed, Release};

use dunlin_core::transport::{Loss, Peer, Sent, Sink, Transport};

use crate::bounce::Spares;
use crate::control::{Bell, BellFlags};
use crate::error::AttachError;
use crate::geometry::Geometry;
use crate::host::{Host, Polled};
use crate::inbox::InboxReader;
use crate::layout::Layout;
use crate::memory::{Memory, Word};
use crate::ring::{RingReader, RingWriter};

#[allow(unsafe_code)]
mod chunks;
mod goodbye;
#[allow(unsafe_code)]
mod receive;
#[allow(unsafe_code)]
mod send;
#[cfg(feature = "linux")]
mod sleep;

/// The most peers that one rank sends to by ring.
const MAX_OUTGOING: usize = 64;
const NO_RING: u8 = u8::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Open,
    /// We said goodbye, and wait for the peer's.
    Closing,
    /// The peer sends no more, but some of its frames may be unread.
    Ending(Loss),
    Lost(Loss),
}

#[derive(Clone, Copy, Debug)]
struct Link {
    state: State,
    /// An index into `outgoing`, while the link is open.
    ring: u8,
    /// An index into `incoming`.
    incoming: u8,
    frames_before_ring: u8,
    /// Whether it has used our inbox since it was last asked after.
    was_heard: bool,
}

#[derive(Debug)]
struct Outgoing {
    writer: RingWriter,
    bell: Bell,
    index: u16,
    /// How many of the ring's bounce buffers have been sent on their way.
    bounces_used: u8,
}

#[derive(Debug)]
struct Incoming {
    reader: RingReader,
    sender: Peer,
    spares: Spares,
    index: u16,
    /// How far the reader had come when the sender was last asked after.
    heard_until: u16,
}

/// One rank's [`Transport`] over shared memory. `Peer(i)` is the rank that attaches as `i`.
///
/// Dropping it before [`leave`](Transport::leave) looks like death to its peers.
pub struct Endpoint<'a, H: Host> {
    rank: Peer,
    layout: Layout,
    links: H::Table<Link>,
    outgoing: H::Table<Option<Outgoing>>,
    /// The value of a peer's bell that lets a send by ring skip its fence.
    unfenced_bell: BellFlags,
    next_chunk: u16,
    inbox: InboxReader,
    /// The first `rings` entries are in use.
    incoming: H::Table<Option<Incoming>>,
    rings: usize,
    /// Where the next poll starts: a ring, or beyond them the inbox.
    turn: usize,
    /// Polls that found the inbox blocked by a claim.
    stalls: u32,
    /// The word of the set of held-up senders that was called last.
    last_held_up: u32,
    news: Word,
    /// While a link is ending: the inbox position that must be reached before its loss is reported.
    ending: Option<u32>,
    departed: bool,
    pub(crate) host: H,
    memory: PhantomData<Memory<'a>>,
}

impl<'a, const RANKS: usize, const RINGS: bool> Endpoint<'a, Polled<RANKS, RINGS>> {
    /// Takes the place of `rank`, which can be done once. Frames sent to it earlier are waiting.
    pub fn attach(memory: Memory<'a>, geometry: Geometry, rank: u32) -> Result<Self, AttachError> {
        if geometry.ranks as usize > RANKS {
            return Err(AttachError::TooManyRanks { ranks: geometry.ranks });
        }
        if geometry.rings > 0 && !RINGS {
            return Err(AttachError::HasRings);
        }
        Self::with_host(Layout::new(memory.area, geometry)?, rank, Polled)
    }
}

impl<H: Host> Endpoint<'_, H> {
    /// Before the first send: leaves no room for a ring to any peer.
    #[cfg(feature = "linux")]
    pub(crate) fn forgo_rings(&mut self) {
        self.outgoing = H::table(0, || None);
    }

    /// The caller keeps the layout's region alive for as long as the endpoint.
    pub(crate) fn with_host(layout: Layout, rank: u32, host: H) -> Result<Self, AttachError> {
        let Geometry { ranks, rings, .. } = layout.geometry;
        if rank >= ranks {
            return Err(AttachError::NoSuchRank { rank, ranks });
        }
        let control = layout.control(Peer(rank));
        if !control.arrive() {
            return Err(AttachError::Taken { rank });
        }
        let link = Link {
            state: State::Open,
            ring: NO_RING,
            incoming: NO_RING,
            frames_before_ring: H::FRAMES_BEFORE_RING,
            was_heard: false,
        };
        Ok(Self {
            rank: Peer(rank),
            layout,
            links: H::table(ranks as usize, || link),
            outgoing: H::table(MAX_OUTGOING.min(ranks as usize), || None),
            unfenced_bell: BellFlags::all(),
            next_chunk: 0,
            inbox: InboxReader::new(layout.inbox(Peer(rank))),
            incoming: H::table(rings as usize, || None),
            rings: 0,
            turn: 0,
            stalls: 0,
            last_held_up: 0,
            news: control.news(),
            ending: None,
            departed: false,
            host,
            memory: PhantomData,
        })
    }

    #[inline]
    fn is_peer(&self, peer: Peer) -> bool {
        peer.0 < self.layout.geometry.ranks && peer != self.rank
    }

    #[inline]
    fn link(&mut self, peer: Peer) -> &mut Link {
        &mut self.links.as_mut()[peer.index()]
    }

    #[inline]
    pub(crate) fn is_open(&self, peer: Peer) -> bool {
        self.is_peer(peer) && !self.departed && self.links.as_ref()[peer.index()].state == State::Open
    }
}

/// Wakes a peer, if it sleeps, for something that was just published.
#[cfg_attr(feature = "fast", inline(never))]
fn ring_bell(host: &impl Host, peer: Peer, bell: Bell) {
    if let Some(how) = bell.take_sleeper() {
        host.wake(peer, bell, how);
    }
}

/// Makes a peer look at its goodbyes and try its held-up sends again.
fn tell(layout: &Layout, host: &impl Host, peer: Peer) {
    let control = layout.control(peer);
    control.news().fetch_or(1, Release);
    ring_bell(host, peer, control.bell());
}

impl<H: Host> Transport for Endpoint<'_, H> {
    #[inline]
    fn frame_limit(&self, _peer: Peer) -> usize {
        self.layout.geometry.frame_limit as usize
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn send(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        self.send_frame(peer, len, fill)
    }

    #[inline]
    fn send_fragment(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        self.send_in_bulk(peer, len, fill)
    }

    #[inline]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.receive(sink)
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn is_idle(&self) -> bool {
        let mut rings = self.incoming.as_ref().iter().map_while(Option::as_ref);
        rings.all(|ring| ring.reader.peek().is_none())
            && self.inbox.peek().is_none()
            && self.news.load(Relaxed) == 0
            && self.ending.is_none()
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn poll_peer(&mut self, peer: Peer, spin_count: u32, sink: &mut impl Sink) {
        self.watch_ring(peer, spin_count, sink);
    }

    fn check(&mut self, peer: Peer) {
        self.check_claimant();
        self.check_peer(peer);
    }

    fn disconnect(&mut self, peer: Peer) {
        self.start_closing(peer);
    }

    fn abandon(&mut self, peer: Peer) {
        self.give_up_on(peer);
    }

    fn leave(&mut self) -> bool {
        self.depart(Loss::Left);
        true
    }
}

impl<H: Host> Drop for Endpoint<'_, H> {
    fn drop(&mut self) {
        self.depart(Loss::Died);
    }
}

impl<H: Host> fmt::Debug for Endpoint<'_, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rank, geometry) = (&self.rank, &self.layout.geometry);
        f.debug_struct("Endpoint").field("rank", rank).field("geometry", geometry).finish_non_exhaustive()
    }
}
