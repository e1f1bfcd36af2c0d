//! What the engine asks of whatever carries its bytes.
//!
//! A transport carries ordered, reliable frames to a peer and knows nothing of their meaning. Three
//! methods make one: [`frame_limit`](Transport::frame_limit), [`send`](Transport::send) and
//! [`poll`](Transport::poll). The rest are optional, and no method may block.

use core::fmt;

#[allow(unsafe_code)]
mod memory;

pub use memory::{Direction, MemoryOf, Region, RemoteMemory, Span, Started};
#[doc(hidden)]
pub use memory::{prefetch_to_read, prefetch_to_write};

/// The bytes before the data in a piece of a matched message.
pub const FRAGMENT_HEADER: usize = 8;

/// Every transport carries frames of at least this many bytes.
pub const MIN_FRAME_LIMIT: usize = 96;

/// A process that this engine can talk to. The number means nothing to any other engine.
///
/// The ranks of the engine's own job are peers `0..size`; peers added later follow them. An engine
/// never sends to itself through its transport.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Peer(pub u32);

impl Peer {
    /// The peer's number, as an index into a table.
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// The kinds of transport that the [counters](crate::Counters) tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Medium {
    /// Memory that both ends can reach.
    SharedMemory,
    /// TCP.
    Tcp,
    /// InfiniBand or RoCE.
    Verbs,
    /// Anything else.
    Other,
}

impl Medium {
    #[cfg(feature = "fast")]
    pub(crate) const COUNT: usize = Self::Other as usize + 1;
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What became of a frame given to [`Transport::send`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Sent {
    /// It will arrive even if this process never calls the transport again.
    Gone,
    /// It was taken, but needs further polls to leave. [`Sink::drained`] will follow.
    Queued,
    /// It was not taken and `fill` was not called: try again after a poll. A peer that is lost stays
    /// full, and [`Sink::lost`] says so.
    Full,
}

/// Why a peer can no longer be reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loss {
    /// It said goodbye.
    Left,
    /// It ended without a goodbye.
    Died,
    /// It cannot be connected to, or its link fell silent.
    Unreachable,
    /// It sent something that breaks the protocol.
    Garbled,
    /// A process has given up waiting for it.
    Evicted,
}

impl Loss {
    /// In the order of their numbers in frames.
    pub(crate) const ALL: [Self; 5] =
        [Self::Left, Self::Died, Self::Unreachable, Self::Garbled, Self::Evicted];
}

/// Whether a [`Sink`] wants more frames from this poll.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// Go on.
    More,
    /// A caller is waiting for what this frame finished. Returning now is faster, but optional.
    Enough,
}

/// Names a registered buffer to the peer's transport. The engine carries it there unread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemoteKey(pub [u64; 2]);

/// Names a bulk move to the engine that asked for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer(pub u32);

/// How a bulk move ended. Either way, neither transport touches the buffers again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moved {
    /// Every byte is in place.
    Whole,
    /// The move could not be made. The engine has the bytes sent in frames instead.
    Refused,
}

/// How a sleeping process learns that a transport has work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wake {
    /// There is work already: do not sleep.
    Now,
    /// The transport wakes the process by means that the platform already waits on, or has no peers.
    Arranged,
    /// This file descriptor becomes readable.
    Descriptor(i32),
    /// It cannot tell: sleep briefly and poll again.
    Unknown,
}

/// Takes what a [`Transport::poll`] finds.
pub trait Sink {
    /// The next frame from a peer, which is consumed whatever the answer.
    fn frame(&mut self, from: Peer, frame: &[u8]) -> Flow;

    /// Every frame so far [`Queued`](Sent::Queued) for this peer has left. A transport that queues must
    /// get here even under a steady stream of sends, by reporting [`Full`](Sent::Full) if need be.
    fn drained(&mut self, peer: Peer);

    /// A move started by [`RemoteMemory::get`] or [`RemoteMemory::access`] has ended.
    fn moved(&mut self, transfer: Transfer, outcome: Moved);

    /// The peer is gone, and all that it sent has been delivered. Its offers and moves are void. It may be
    /// reported more than once.
    fn lost(&mut self, peer: Peer, loss: Loss);
}

/// Ordered, reliable frames to each peer.
///
/// This one joins two ranks by a pair of channels:
///
/// ```
/// use std::sync::mpsc::{Receiver, Sender, channel};
///
/// use dunlin::transport::{Peer, Sent, Sink, Transport};
/// use dunlin::{Job, Mpi, Rank, Settings, reduce::Sum};
///
/// struct Channels(Peer, Sender<Vec<u8>>, Receiver<Vec<u8>>);
///
/// impl Transport for Channels {
///     fn frame_limit(&self, _: Peer) -> usize {
///         4096
///     }
///
///     fn send(&mut self, _: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
///         let mut frame = vec![0; len];
///         fill(&mut frame);
///         // A fuller transport would report a closed channel to `Sink::lost`.
///         let _ = self.1.send(frame);
///         Sent::Gone
///     }
///
///     fn poll(&mut self, sink: &mut impl Sink) -> bool {
///         self.2.try_recv().map(|frame| sink.frame(self.0, &frame)).is_ok()
///     }
/// }
///
/// let ((to_0, at_0), (to_1, at_1)) = (channel(), channel());
/// std::thread::scope(|threads| {
///     for (rank, ends) in [(0, Channels(Peer(1), to_1, at_0)), (1, Channels(Peer(0), to_0, at_1))] {
///         threads.spawn(move || {
///             let mpi = Mpi::with_transport(&Settings::default(), Job::new(Rank(rank), 2), ends).unwrap();
///             assert_eq!(mpi.world().all_reduce_value(rank + 1, Sum), Ok(3));
///         });
///     }
/// });
/// ```
pub trait Transport {
    /// The longest frame that [`send`](Self::send) takes for this peer: constant, and at least
    /// [`MIN_FRAME_LIMIT`]. Messages that fit in one frame are sent without waiting for their receive.
    fn frame_limit(&self, peer: Peer) -> usize;

    /// Sends a frame of `len` bytes, at least one, that `fill` writes in place. Connects at first use.
    fn send(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent;

    /// Does a bounded amount of work, fairly among peers. Returns whether there was any.
    fn poll(&mut self, sink: &mut impl Sink) -> bool;

    /// Whether a poll is sure to find nothing, from a transport that can tell much faster than it polls.
    #[inline]
    fn is_idle(&self) -> bool {
        false
    }

    /// Delivers the next frame from one peer, for a caller that is blocked on it, and looks for it up to `spin_count`
    /// more times. This is for a transport that can do so much faster than it polls. It may do nothing, and must
    /// now and then, so that other peers get their turn. `peer` may be this process itself.
    #[cfg_attr(feature = "fast", inline(always))]
    fn poll_peer(&mut self, peer: Peer, spin_count: u32, sink: &mut impl Sink) {
        let _ = (peer, spin_count, sink);
    }

    /// Called between polls that find nothing, by a caller that spins. A transport whose polls are system calls has
    /// no need to ease off.
    #[inline]
    fn pause(&self) {
        core::hint::spin_loop();
    }

    /// The best length for the frames that carry `bytes` of a matched message in pieces, with their
    /// [`FRAGMENT_HEADER`]. At least [`MIN_FRAME_LIMIT`].
    fn fragment_limit(&self, peer: Peer, bytes: u64) -> usize {
        let _ = bytes;
        self.frame_limit(peer)
    }

    /// Like [`send`](Self::send), and in order with it, for a piece of a matched message: the peer is
    /// waiting for it, so it may use space that unmatched messages must not hold.
    fn send_fragment(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        self.send(peer, len, fill)
    }

    /// Moves between users' buffers. A transport that implements [`RemoteMemory`] returns
    /// `Some(MemoryOf::new(self))`. Without it, all data goes in frames.
    #[inline]
    fn remote_memory(&mut self) -> Option<MemoryOf<'_, Self>> {
        None
    }

    /// What carries the frames to this peer. It decides under which [counter](crate::Counters) their bytes show.
    fn medium(&self, peer: Peer) -> Medium {
        let _ = peer;
        Medium::Other
    }

    /// The engine has long been waiting for this peer: find out whether it is still there, and if not,
    /// report [`Sink::lost`] from a later poll. Called about once a second, perhaps several times over.
    fn check(&mut self, peer: Peer) {
        let _ = peer;
    }

    /// Arranges for the process to be woken by a new frame, or by room on a link that was
    /// [`Full`](Sent::Full). The caller polls once more before it sleeps, and calls this again before
    /// each sleep. Another thread may use the transport during the sleep.
    fn prepare_sleep(&mut self) -> Wake {
        Wake::Unknown
    }

    /// Says goodbye to one peer, to which nothing more is sent. [`Sink::lost`] follows once the link
    /// is closed, and the peer's number may then be given to another.
    fn disconnect(&mut self, peer: Peer) {
        let _ = peer;
    }

    /// Breaks the link to a peer that may never answer again, without waiting for it. [`Sink::lost`] follows as soon as the
    /// peer cannot touch any buffer; until then this is called again about once a second. By default it only
    /// [disconnects](Self::disconnect), which is enough for a transport with no [`RemoteMemory`].
    fn abandon(&mut self, peer: Peer) {
        self.disconnect(peer);
    }

    /// Says goodbye to every peer. Called between polls until it returns `true`: all that was sent is
    /// then sure to arrive, and the transport can be dropped. A transport that is dropped earlier looks
    /// dead to its peers.
    fn leave(&mut self) -> bool {
        true
    }
}
