//! What happens to pending operations when a peer goes.
//!
//! A death fails everything that needs the peer. A goodbye fails less: a receive from a rank that has
//! left may still be cancelled, so it fails only when someone blocks on it; and a small send to such a
//! rank succeeds as long as it would have if the goodbye had come a moment later.

use super::link::{Flags, Link};
use super::request::{Cancellation, Fault, Owner};
use super::send::eager_cost;
use super::service::Event;
use super::{Engine, Operation, Phase, Request, RequestId, State};
use crate::comm::{Comm, CommId};
use crate::matching::Key;
use crate::memory::Id;
use crate::transport::{Loss, Peer, Transport};
use crate::{Call, Error, Parties, Rank, Result, Tag};

/// How many members of one communicator a check asks after, taking turns.
const MEMBERS_PER_CHECK: u32 = 64;

impl State<'_> {
    /// Stops using a link. The next `reap` deals with the requests.
    #[cold]
    pub(super) fn cut_off(&mut self, link: Id<Link>, loss: Loss) {
        let cut = &mut self.peers[link];
        if *cut.loss.get_or_insert(loss) != Loss::Left {
            cut.credit.units = 0;
        }
        // With no receive credit, whatever else the peer sends is dropped.
        self.budget.close(&mut cut.receive_credit);
        (self.peers.any_lost, self.peers.unreaped, self.has_deferred) = (true, true, true);
    }

    #[cold]
    pub(super) fn reap(&mut self, transport: &mut impl Transport) {
        (self.peers.unreaped, self.detached_need_a_look) = (false, true);
        // Receives that can no longer match fail once somebody blocks on them.
        self.outcomes.failures = self.outcomes.failures.wrapping_add(1);
        let mut at = None;
        while let Some(link) = self.peers.links.next(at) {
            at = Some(link);
            let Link { loss: Some(loss), peer, .. } = self.peers[link] else { continue };
            if !self.peers[link].has(Flags::RELEASED) {
                transport.disconnect(peer);
            }
            if self.peers[link].set(Flags::REAPED, true) {
                if loss != Loss::Left {
                    self.comms.note_death_everywhere((peer, loss));
                }
                self.with_service(|service, state| service.on_lost(state, peer, loss));
            }
            if self.peers[link].has(Flags::RELEASED) {
                self.tell_services(Event::Released(peer));
            }
            self.peers.mark_idle(link);
            while let Some(message) = self.peers[link].cancel_acks.pop(&mut self.store) {
                self.discard(message);
            }
        }
        self.for_each_request(|state, id| state.fail_if_lost(transport, id));
        // After the steps, whose failures are passed on to the other members.
        self.for_each_request(|state, id| {
            let request = &state.requests[id];
            if matches!(request.operation, Operation::Task(_)) && !request.key.context.is_user() {
                state.fail_task_if_member_died(id);
            }
        });
        if let Some(fail_revoked) = self.services.after_revoking.take() {
            fail_revoked(self);
        }
    }

    #[cold]
    pub fn parties(&self, comm: Id<Comm>, call: Call, peer: Peer) -> Parties {
        let (name, number) = (self.name_of(peer), self.comms.number_of_peer(comm, peer));
        Parties {
            caller: self.job.rank,
            call,
            rank: number.map_or(name.rank, |number| self.comms[comm].rank_of_number(number)),
            world_rank: name.rank,
            is_of_other_job: name.job != self.job.id,
        }
    }

    #[cold]
    pub fn peer_lost(&self, comm: Id<Comm>, call: Call, (peer, loss): (Peer, Loss)) -> Error {
        Error::PeerLost { peer, loss, parties: self.parties(comm, call, peer) }
    }

    #[cfg_attr(feature = "fast", inline(always))]
    pub fn lost_source(&self, comm: Id<Comm>, pattern: Key, peer: Peer) -> Option<(Peer, Loss)> {
        if pattern.source == Rank::ANY {
            self.comms[comm].death.filter(|_| !self.comms[comm].health.is_acknowledged)
        } else {
            Some((peer, self.peers.loss(peer)?))
        }
    }

    /// Fails a posted receive whose source is lost, if it is to fail now.
    pub(super) fn fail_posted_if_lost(&mut self, id: Id<Request>) {
        // Nobody can give up a step, so that of an exchange must not wait to be.
        let may_be_cancelled = match self.requests[id].owner {
            #[cfg(feature = "fast")]
            Owner::Continuation(_) => false,
            owner => !matches!(owner, Owner::Task(_)),
        };
        if self.loss_of_posted(id).is_some_and(|(_, loss)| loss != Loss::Left || !may_be_cancelled) {
            self.give_up_posted(id);
        }
    }

    #[inline]
    fn loss_of_posted(&self, id: Id<Request>) -> Option<(Peer, Loss)> {
        let request = self.requests.get(id).filter(|request| matches!(request.phase, Phase::Posted))?;
        self.lost_source(request.comm?, request.key, request.peer)
    }

    fn give_up_posted(&mut self, id: Id<Request>) {
        if let Some((peer, loss)) = self.loss_of_posted(id)
            && !self.interrupt(id)
        {
            self.posted.remove(&mut self.requests, id);
            self.requests[id].peer = peer;
            self.fail(id, Fault::Lost(loss));
        }
    }

    /// Ends a send or a receive if its peer is lost.
    pub(super) fn fail_if_lost(&mut self, transport: &impl Transport, id: Id<Request>) {
        let request = &self.requests[id];
        let Request { peer, phase, .. } = *request;
        if matches!(phase, Phase::Posted) {
            return self.fail_posted_if_lost(id);
        }
        let Some(link) = self.peers.find(peer) else { return };
        let link = &mut self.peers[link];
        let Some(loss) = link.loss else { return };
        let mut fault = Some(Fault::Lost(loss));
        let list = match phase {
            // The transport may still be using the buffer, and says when it has let go.
            Phase::AwaitsCts { remote_key: Some(_), .. } | Phase::Getting { .. }
                if !link.has(Flags::RELEASED) =>
            {
                return;
            }
            Phase::Unsent => {
                if let Some(cost) = eager_cost(transport, peer, request.data())
                    && cost <= link.credit.units
                    && !request.is_synchronous()
                {
                    link.credit.units -= cost;
                    fault = None;
                }
                Some(&mut link.sends)
            }
            Phase::AwaitsCts { cancellation, .. } => {
                if cancellation != Cancellation::Unwanted {
                    fault = request.fault.or(Some(Fault::Cancelled));
                }
                (cancellation == Cancellation::Owed).then_some(&mut link.replies)
            }
            Phase::Streaming { .. } => Some(&mut link.streams),
            Phase::Leaving => {
                if request.is_receive() || loss == Loss::Left {
                    fault = request.fault;
                }
                Some(&mut link.leaving)
            }
            Phase::OwesFin { .. } => {
                fault = request.fault;
                Some(&mut link.replies)
            }
            Phase::OwesCts { .. } => Some(&mut link.replies),
            Phase::Getting { .. } | Phase::Filling { .. } => None,
            _ => return,
        };
        if let Some(list) = list {
            list.remove(&mut self.requests, id);
        }
        self.requests[id].fault = fault;
        self.complete(id);
    }

    pub(super) fn note_awaited(&mut self, comm: Id<Comm>, pattern: Key, peer: Peer) {
        if pattern.source == Rank::ANY {
            self.comms[comm].awaited = true;
        } else {
            self.await_peer(peer);
        }
    }

    pub fn await_peer(&mut self, peer: Peer) {
        if peer != self.me()
            && let Some(link) = self.peers.link(peer)
        {
            self.peers[link].flags.set(Flags::AWAITED, true);
        }
    }
}

impl<T: Transport> Engine<'_, T> {
    /// Has the transport ask after the peers that pending operations and recent probes need. Call it
    /// about once a second while polls find nothing; a later poll then fails what needs a dead peer.
    #[cold]
    pub fn check_peers(&mut self) {
        let (me, state) = (self.state.me(), &mut self.state);
        state.for_each_request(|state, id| match state.requests[id] {
            Request { phase: Phase::Complete | Phase::Inactive, .. } | Request { comm: None, .. } => {}
            Request { operation: Operation::Task(_), comm: Some(comm), key, .. } => {
                state.comms[comm].awaited |= !key.context.is_user();
                if !crate::SMALL_CODE && state.comms[comm].death.is_some() {
                    state.doom_collectives(comm);
                }
            }
            Request { phase: Phase::Posted, comm: Some(comm), key, peer, .. } => {
                state.note_awaited(comm, key, peer)
            }
            Request { operation: Operation::Flush { .. }, .. } => {}
            Request { peer, .. } => state.await_peer(peer),
        });
        state.tell_services(Event::Check);
        let mut check = |peer| {
            if peer != me {
                self.transport.check(peer);
            }
        };
        state.comms.visit_awaited_members(MEMBERS_PER_CHECK, &mut check);
        let mut at = None;
        while let Some(id) = state.peers.links.next(at) {
            let link = &mut state.peers[id];
            if link.set(Flags::AWAITED, false) && link.loss.is_none() {
                check(link.peer);
            }
            at = Some(id);
        }
    }

    /// Whether any peer is known to have gone without a goodbye.
    pub fn has_lost_peers(&self) -> bool {
        self.state.peers.deaths().next().is_some()
    }

    /// Whether a pending receive can only end by being cancelled, because its source has said goodbye.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn cannot_match(&self, request: RequestId) -> bool {
        self.state.peers.any_lost && self.state.loss_of_posted(request.0).is_some()
    }

    /// Fails a receive that [cannot match](Self::cannot_match), for a caller that would block on it.
    #[cold]
    pub fn give_up(&mut self, request: RequestId) {
        if self.state.users_request(request).is_ok() {
            self.state.give_up_posted(request.0);
        }
    }

    /// Whether a caller that blocks on the request can stop. It [gives up](Self::give_up) one that cannot match.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn is_over(&mut self, request: RequestId) -> bool {
        if self.cannot_match(request) {
            self.give_up(request);
        }
        !self.is_pending(request)
    }

    /// An error if `from` has said goodbye, for a caller that would block on a probe.
    pub fn expect_source(&self, comm: CommId, from: Rank) -> Result<()> {
        let pattern = self.state.comms.pattern(comm, from, Tag::ANY)?;
        match pattern.and_then(|(peer, pattern)| self.state.lost_source(comm.0, pattern, peer)) {
            Some(lost) => Err(self.state.peer_lost(comm.0, Call::Probe, lost)),
            None => Ok(()),
        }
    }
}
