//! Protocols beside messages and collectives. A [`Service`] owns its kinds of frame and its states, and is linked
//! only by a program that names it.

use core::any::Any;
use core::ops::Range;

use super::counting::Count;
pub use super::incoming::Garbled;
use super::request::Fault;
use super::{Operation, Phase, Request, RequestId, State};
use crate::comm::{Comm, CommId};
use crate::datatype::Buffer;
use crate::matching::{ContextKind, Key};
use crate::memory::Id;
use crate::transport::{Loss, Medium, MemoryOf, Moved, Peer, RemoteMemory, Sent, Transport};
pub use crate::wire::Header;
use crate::{Rank, Result, Status, Tag};

/// One protocol, or a pair of them with different kinds. Its frames keep their order, and cost no credit.
pub trait Service: Any + Send {
    /// The [kinds](Header::kind) of its frames.
    fn kinds(&self) -> Range<u8>;

    /// Consumes a frame. What it owes in return it only notes, and [asks to send](Cx::ask_to_flush).
    fn on_frame(&mut self, cx: &mut Cx, from: Peer, header: Header, data: &[u8]) -> Result<(), Garbled>;

    /// Sends what it owes. If a link is full, the next poll calls it again.
    fn flush(&mut self, cx: &mut Cx, out: &mut Outbox);

    /// Ends what needs the peer.
    fn on_lost(&mut self, cx: &mut Cx, peer: Peer, loss: Loss);
}

impl<A: Service, B: Service> Service for (A, B) {
    fn kinds(&self) -> Range<u8> {
        let (first, second) = (self.0.kinds(), self.1.kinds());
        first.start.min(second.start)..first.end.max(second.end)
    }

    fn on_frame(&mut self, cx: &mut Cx, from: Peer, header: Header, data: &[u8]) -> Result<(), Garbled> {
        let mut both = [&mut self.0 as &mut dyn Service, &mut self.1].into_iter();
        both.find(|one| one.kinds().contains(&header.kind)).ok_or(Garbled)?.on_frame(cx, from, header, data)
    }

    fn flush(&mut self, cx: &mut Cx, out: &mut Outbox) {
        self.0.flush(cx, out);
        self.1.flush(cx, out);
    }

    fn on_lost(&mut self, cx: &mut Cx, peer: Peer, loss: Loss) {
        self.0.on_lost(cx, peer, loss);
        self.1.on_lost(cx, peer, loss);
    }
}

/// What the core's own services hear of besides.
#[derive(Clone, Copy)]
pub(crate) enum Event {
    /// A move whose number has its top bit set has ended.
    Moved(u32, Moved),
    /// The transport has let go of a lost peer. It may be said more than once.
    Released(Peer),
    /// The engine is about to ask after the peers that are awaited.
    Check,
    /// The first message of a partitioned send has been sent or received.
    Introduced(u32),
    /// A communicator has been given its context.
    Opened(Id<Comm>),
    /// The program is about to let go of one.
    Freed(Id<Comm>),
    /// At least one has been revoked.
    Revoked,
    /// The frames that were queued for a peer have left.
    Drained(Peer),
    /// Another member has had to give a collective up because of this peer.
    Blamed(Peer, Loss),
}

/// The engine as a service sees it.
pub struct Cx<'e, 'm>(pub(crate) &'e mut State<'m>);

/// A request that a service has made, and must end.
#[derive(Debug)]
#[must_use]
pub struct Promise(RequestId);

impl Promise {
    /// What the program waits for.
    pub fn request(&self) -> RequestId {
        self.0
    }
}

impl Cx<'_, '_> {
    /// Makes a request that depends on a rank, and returns that rank's peer with it. The engine asks after the peer
    /// while the request is pending. It is an error if the peer is lost already.
    pub fn start(&mut self, comm: CommId, rank: Rank) -> Result<(Promise, Peer)> {
        let state = &mut *self.0;
        let nobody = crate::Error::NoSuchRank { rank, size: state.comms.get_open(comm)?.target_size };
        let (peer, _) = state.comms.destination(comm, rank, Tag(0))?.ok_or(nobody)?;
        if let Some(loss) = state.peers.loss(peer) {
            return Err(state.peer_lost(comm.0, crate::Call::Send, (peer, loss)));
        }
        Ok((self.promise(comm.0, ContextKind::User, peer)?, peer))
    }

    /// The same, whatever has become of the communicator or the peer.
    pub(crate) fn promise(&mut self, comm: Id<Comm>, kind: ContextKind, peer: Peer) -> Result<Promise> {
        let state = &mut *self.0;
        state.expect_spare_requests(1)?;
        let key =
            Key { context: state.comms[comm].context(kind), source: state.comms[comm].rank, tag: Tag(0) };
        let mut request = Request::new(Phase::Waiting, Operation::Finished(Status::EMPTY)).on(comm, key);
        request.peer = peer;
        Ok(Promise(RequestId(state.add_request(request))))
    }

    /// Ends a request of this engine's, perhaps with a fault and the peer that is to blame for it.
    pub(crate) fn settle(&mut self, promise: Promise, failure: Option<(Fault, Peer)>) {
        failure.inspect(|&(_, peer)| self.0.requests[promise.0.0].peer = peer);
        self.end_with(promise, failure.map(|(fault, _)| fault));
    }

    /// Ends a request of this engine's, with success or with the loss of its peer.
    pub fn end(&mut self, promise: Promise, loss: Option<Loss>) {
        self.end_with(promise, loss.map(Fault::Lost));
    }

    pub(crate) fn refuse(&mut self, promise: Promise) {
        self.end_with(promise, Some(Fault::Refused));
    }

    fn end_with(&mut self, Promise(RequestId(id)): Promise, outcome: Option<Fault>) {
        // A promise of another engine's must not end an operation that has buffers.
        if let Some(Request { phase: Phase::Waiting, operation: Operation::Finished(_), fault, .. }) =
            self.0.requests.get_mut(id)
        {
            *fault = outcome;
            self.0.complete(id);
        }
    }

    /// Has [`Service::flush`] called soon, unless this is in that call.
    pub fn ask_to_flush(&mut self) {
        (self.0.services.owes_frames, self.0.has_deferred) = (true, true);
    }
}

/// What services need of a transport, so that they are compiled once for all transports.
pub(super) trait Port {
    fn medium(&self, peer: Peer) -> Medium;
    fn frame_limit(&self, peer: Peer) -> usize;
    fn send(&mut self, peer: Peer, header: Header, prefix: &[u8], data: Buffer) -> Sent;
    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory>;
    fn check(&mut self, peer: Peer);
    fn abandon(&mut self, peer: Peer);
}

impl<T: Transport> Port for T {
    fn medium(&self, peer: Peer) -> Medium {
        Transport::medium(self, peer)
    }

    fn frame_limit(&self, peer: Peer) -> usize {
        Transport::frame_limit(self, peer)
    }

    fn send(&mut self, peer: Peer, header: Header, prefix: &[u8], data: Buffer) -> Sent {
        Transport::send(self, peer, Header::LEN + prefix.len() + data.len() as usize, |out| {
            let (first, rest) = header.write(out).split_at_mut(prefix.len());
            first.copy_from_slice(prefix);
            data.pack(0, rest);
        })
    }

    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory> {
        Transport::remote_memory(self).map(MemoryOf::into_inner)
    }

    fn check(&mut self, peer: Peer) {
        Transport::check(self, peer);
    }

    fn abandon(&mut self, peer: Peer) {
        Transport::abandon(self, peer);
    }
}

/// Where a service sends its frames.
pub struct Outbox<'t> {
    pub(super) port: &'t mut dyn Port,
    pub(super) is_active: bool,
    pub(super) needs_poll: bool,
}

impl<'t> Outbox<'t> {
    #[inline]
    pub(super) fn new(port: &'t mut dyn Port) -> Self {
        Self { port, is_active: false, needs_poll: false }
    }

    /// The most data that a frame to this peer takes: at least 60 bytes.
    pub fn data_limit(&self, peer: Peer) -> usize {
        self.port.frame_limit(peer) - Header::LEN
    }

    /// Sends a frame to another process. Its data is `prefix` and then `data`, together within the
    /// [limit](Self::data_limit).
    #[inline]
    pub fn send(&mut self, cx: &mut Cx, peer: Peer, header: Header, prefix: &[u8], data: Buffer) -> Sent {
        let sent = self.port.send(peer, header, prefix, data);
        if sent != Sent::Full {
            if let Some(link) = cx.0.peers.link(peer).map(|link| &mut cx.0.peers[link]) {
                link.notices_sent = link.notices_sent.wrapping_add(1);
                link.count(Count::ServiceSent(prefix.len() as u64 + data.len()));
            }
            self.is_active = true;
        }
        // A queued frame needs another poll too.
        self.needs_poll |= sent != Sent::Gone;
        sent
    }

    /// Whether a first frame to this peer would have to set up a connection.
    pub(crate) fn must_connect(&self, cx: &Cx, peer: Peer) -> bool {
        cx.0.peers.find(peer).is_none() && matches!(self.port.medium(peer), Medium::Tcp | Medium::Verbs)
    }

    /// The poll has done work, though it may have sent nothing.
    pub(crate) fn note_progress(&mut self) {
        self.is_active = true;
    }

    /// Has the next poll call [`Service::flush`] again.
    pub(crate) fn retry(&mut self) {
        self.needs_poll = true;
    }

    /// The same, and keeps the process awake for it.
    pub(crate) fn spin(&mut self) {
        (self.needs_poll, self.is_active) = (true, true);
    }

    pub(crate) fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory> {
        self.port.remote_memory()
    }
}
