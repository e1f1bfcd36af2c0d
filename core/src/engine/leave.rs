//! The end of an engine's part in its job.

use super::link::Flags;
use super::request::{Cancellation, Fault, Owner};
use super::service::Event;
use super::{Engine, Operation, Phase, Request, RequestId, State};
use crate::Rank;
use crate::comm::CommId;
use crate::memory::Id;
use crate::transport::{Loss, Peer, Transport};

/// How far [`Engine::leave`] has come.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Departure {
    Staying,
    /// It has taken over what the program left under way.
    Leaving,
    /// All peers are being told that nothing new comes from here.
    Closing,
}

impl State<'_> {
    pub fn is_leaving(&self) -> bool {
        self.departure != Departure::Staying
    }

    /// Whether the transport may have been told to say goodbye.
    pub fn may_have_left(&self) -> bool {
        self.is_leaving() && self.outcomes.detached == 0 && self.services.records == 0
    }

    fn may_start_more(&self, peer: Peer) -> bool {
        let link = self.peers.find(peer).map(|link| &self.peers[link]);
        peer != self.me() && link.is_none_or(|link| link.loss.is_none() && !link.has(Flags::CLOSING))
    }

    /// Other ranks count on the sends and collectives that a program forgot to wait for.
    fn detach_unawaited(&mut self) {
        self.for_each_request(|state, id| {
            let Request { owner, phase, ref operation, .. } = state.requests[id];
            let is_needed = matches!(operation, Operation::Send { .. } | Operation::Task(_));
            if owner == Owner::User && is_needed && !matches!(phase, Phase::Inactive) {
                state.detach(id);
            }
        });
    }

    /// An unmatched send or receive waits until its peers are leaving too, and so will start no match for it.
    /// They may be waiting in the same way, so they are told that this rank is.
    fn end_unmatched(&mut self) {
        let mut tells_all = false;
        self.for_each_request(|state, id| {
            let Request { owner: Owner::Nobody, phase, comm: Some(comm), key, peer, .. } = state.requests[id]
            else {
                return;
            };
            match phase {
                Phase::Posted => {
                    let waits = match key.source {
                        Rank::ANY => {
                            state.comms.targets(comm).iter().any(|member| state.may_start_more(member))
                        }
                        _ => state.may_start_more(peer),
                    };
                    tells_all |= waits;
                    if !waits {
                        state.cancel(id);
                    }
                }
                Phase::Unsent | Phase::AwaitsCts { .. } => state.end_send_if_unwanted(id),
                _ => {}
            }
        });
        if tells_all && core::mem::replace(&mut self.departure, Departure::Closing) != Departure::Closing {
            (0..self.peers.bound() as u32).for_each(|peer| self.tell_closing(Peer(peer)));
        }
        let mut at = None;
        while let Some(link) = self.peers.links.next(at) {
            at = Some(link);
            if self.peers[link].has(Flags::CLOSING) {
                self.tell_closing(self.peers[link].peer);
            }
        }
    }

    fn tell_closing(&mut self, peer: Peer) {
        if peer != self.me()
            && let Some(link) = self.peers.link(peer)
            && self.peers[link].set(Flags::KNOWS_OF_CLOSING, true)
        {
            self.peers[link].flags.set(Flags::OWES_CLOSING, true);
            self.wake_link(link);
        }
    }

    /// A send that its receiver gives back fails, since nobody cancelled it.
    fn end_send_if_unwanted(&mut self, id: Id<Request>) {
        let Request { peer, phase, .. } = self.requests[id];
        self.tell_closing(peer);
        if !self.may_start_more(peer)
            && matches!(phase, Phase::AwaitsCts { cancellation: Cancellation::Unwanted, .. })
        {
            self.requests[id].fault = Some(Fault::Lost(Loss::Left));
            self.cancel(id);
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
            Phase::Posted => {
                matches!(request.owner, Owner::User | Owner::Partitioned(_))
                    || self.cannot_match(RequestId(id))
            }
            _ => false,
        })
    }

    /// Finishes freed and buffered operations, and the sends and collectives that nobody has waited for, whose
    /// ids become stale. Then it says goodbye to every peer. Call it between polls until it returns `true`, and
    /// then drop the engine; dropped earlier, it looks dead to its peers.
    pub fn leave(&mut self) -> bool {
        if self.state.departure == Departure::Staying {
            self.state.departure = Departure::Leaving;
            self.state.detach_unawaited();
            self.state.detached_need_a_look = true;
            self.state.tell_services(Event::Check);
        }
        if self.state.outcomes.detached > 0 && core::mem::take(&mut self.state.detached_need_a_look) {
            self.state.end_unmatched();
            self.state.flush_if_busy(&mut self.transport);
        }
        // What links still owe besides is of use only to a peer that waits, and the goodbye tells it.
        self.state.may_have_left() && self.transport.leave()
    }
}
