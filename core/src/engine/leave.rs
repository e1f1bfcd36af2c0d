//! The end of an engine's part in its job.

use super::request::Owner;
use super::{Engine, Phase, Request, RequestId, State};
use crate::Rank;
use crate::comm::CommId;
use crate::transport::{Peer, Transport};

impl State<'_> {
    fn may_still_send(&self, peer: Peer) -> bool {
        let link = self.peers.find(peer).map(|link| &self.peers[link]);
        peer != self.me() && link.is_none_or(|link| link.loss.is_none() && !link.closing)
    }

    /// A freed receive waits for its message until no source can send one. Its sources may be waiting in
    /// the same way, so they are told that this rank sends no more.
    fn end_freed_receives(&mut self) {
        let (me, mut any_waits) = (self.me(), false);
        self.for_each_request(|state, id| {
            let Request { phase: Phase::Posted, owner: Owner::Nobody, comm: Some(comm), key, peer, .. } =
                state.requests[id]
            else {
                return;
            };
            let waits = match key.source {
                Rank::ANY => state.comms.targets(comm).iter().any(|member| state.may_still_send(member)),
                _ => state.may_still_send(peer),
            };
            any_waits |= waits;
            if !waits {
                state.cancel(id);
            }
        });
        if any_waits && !core::mem::replace(&mut self.leaving, true) {
            for peer in (0..self.peers.bound() as u32).map(Peer).filter(|&peer| peer != me) {
                if let Some(link) = self.peers.link(peer) {
                    self.peers[link].owes_closing = true;
                    self.wake_link(link);
                }
            }
        }
    }
}

impl<T: Transport> Engine<'_, T> {
    /// Whether a communicator has no operation under way, apart from unmatched receives that their owner can
    /// still cancel, or that no message can come for.
    pub fn is_quiet(&self, comm: CommId) -> bool {
        let mut requests = self.state.requests.iter().filter(|(_, request)| request.comm == Some(comm.0));
        requests.all(|(id, request)| match request.phase {
            Phase::Complete | Phase::Inactive => true,
            Phase::Posted => request.owner == Owner::User || self.is_hopeless(RequestId(id)),
            _ => false,
        })
    }

    /// Finishes freed and buffered operations, then says goodbye to every peer. Call it between polls
    /// until it returns `true`, and then drop the engine; dropped earlier, it looks dead to its peers.
    pub fn leave(&mut self) -> bool {
        if self.state.detached > 0 && core::mem::take(&mut self.state.freed_receives_need_a_look) {
            self.state.end_freed_receives();
            self.state.flush_if_busy(&mut self.transport);
        }
        // What links still owe besides is of use only to a peer that waits, and the goodbye tells it.
        self.state.detached == 0 && self.transport.leave()
    }
}
