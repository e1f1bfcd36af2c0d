//! Protocols beside messages and collectives. A [`Service`] owns its kinds of frame and its states, and is linked
//! only by a program that names it.

use core::any::Any;
use core::ops::Range;

pub use super::incoming::Garbled;
use super::request::Fault;
use super::{Engine, Operation, Phase, Request, RequestId, State, Wire};
use crate::comm::CommId;
use crate::datatype::Buffer;
use crate::transport::{Flow, Loss, Peer, Sent, Transport};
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

/// What the engine calls, which is compiled only for a service that is installed.
pub(super) trait Installed: Service {
    fn on_bytes(&mut self, state: &mut State, from: Peer, frame: &[u8]) -> Result<Flow, Garbled> {
        let (header, data) =
            Header::parse(frame).filter(|(header, _)| self.kinds().contains(&header.kind)).ok_or(Garbled)?;
        self.on_frame(&mut Cx(state), from, header, data).map(|()| Flow::More)
    }

    /// Returns whether it sent anything.
    fn send_owed(&mut self, state: &mut State, wire: &mut dyn Wire) -> bool {
        let mut out = Outbox { wire, has_sent: false, is_blocked: false };
        state.services.owes_frames = false;
        self.flush(&mut Cx(state), &mut out);
        state.services.owes_frames |= out.is_blocked;
        out.has_sent
    }
}

impl<S: Service> Installed for S {}

#[derive(Default)]
pub(super) struct Services<'m> {
    /// Taken out while it runs.
    installed: Option<&'m mut dyn Installed>,
    pub owes_frames: bool,
}

/// The engine as a service sees it.
pub struct Cx<'e, 'm>(pub(super) &'e mut State<'m>);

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
        let (peer, key) = state.comms.destination(comm, rank, Tag(0))?.ok_or(nobody)?;
        if let Some(loss) = state.peers.loss(peer) {
            return Err(state.peer_lost(comm.0, crate::Call::Send, (peer, loss)));
        }
        state.expect_spare_requests(1)?;
        let mut request = Request::new(Phase::Waiting, Operation::Finished(Status::EMPTY)).on(comm.0, key);
        request.peer = peer;
        Ok((Promise(RequestId(state.add_request(request))), peer))
    }

    /// Ends a request of this engine's, with success or with the loss of its peer.
    pub fn end(&mut self, Promise(RequestId(id)): Promise, loss: Option<Loss>) {
        // A promise of another engine's must not end an operation that has buffers.
        if let Some(Request { phase: Phase::Waiting, operation: Operation::Finished(_), fault, .. }) =
            self.0.requests.get_mut(id)
        {
            *fault = loss.map(Fault::Lost);
            self.0.complete(id);
        }
    }

    /// Has [`Service::flush`] called soon.
    pub fn ask_to_flush(&mut self) {
        (self.0.services.owes_frames, self.0.has_deferred) = (true, true);
    }
}

/// Where a service sends its frames.
pub struct Outbox<'t> {
    wire: &'t mut dyn Wire,
    has_sent: bool,
    is_blocked: bool,
}

impl Outbox<'_> {
    /// The most data that a frame to this peer takes: at least 60 bytes.
    pub fn data_limit(&self, peer: Peer) -> usize {
        self.wire.frame_limit(peer) - Header { kind: 0, words: [0; 4] }.to_frame().len()
    }

    /// Sends a frame to another process, with no more than the [limit](Self::data_limit) of data.
    pub fn send(&mut self, peer: Peer, header: Header, data: Buffer) -> Sent {
        let sent = self.wire.send_frame(peer, header.to_frame(), data);
        self.has_sent |= sent != Sent::Full;
        // A queued frame needs another poll too.
        self.is_blocked |= sent != Sent::Gone;
        sent
    }
}

impl State<'_> {
    pub(super) fn with_service<R>(
        &mut self,
        action: impl FnOnce(&mut dyn Installed, &mut Self) -> R,
    ) -> Option<R> {
        let service = self.services.installed.take()?;
        let result = action(service, self);
        self.services.installed = Some(service);
        Some(result)
    }

    pub(super) fn flush_services(&mut self, wire: &mut dyn Wire) -> bool {
        self.with_service(|service, state| service.send_owed(state, wire)) == Some(true)
    }
}

impl<'m, T: Transport> Engine<'m, T> {
    /// Installs the engine's service, in place of any other. Its peers must have the same before it sends to them.
    pub fn set_service(&mut self, service: &'m mut impl Service) {
        self.state.services.installed = Some(service);
    }

    /// Lends the service, if it is an `S`, and then sends what it owes.
    pub fn service<S: Service, R>(&mut self, action: impl FnOnce(&mut S, &mut Cx) -> R) -> Option<R> {
        let result = self.state.with_service(|service, state| {
            Some(action((service as &mut dyn Any).downcast_mut()?, &mut Cx(state)))
        });
        if self.state.services.owes_frames {
            self.state.flush_services(&mut self.transport);
        }
        result.flatten()
    }
}
