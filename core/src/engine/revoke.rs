//! What a revocation does to pending operations, and how a death only interrupts a wildcard receive.

use super::request::{Cancellation, Fault, Owner};
use super::service::Event;
use super::{Operation, Phase, Request, State};
use crate::comm::Comm;
use crate::matching::ContextKind;
use crate::memory::Id;
use crate::{Error, Rank, SMALL_CODE};

impl State<'_> {
    /// Refuses new operations at once. The next `reap` deals with the pending ones, since ending them may need a service.
    pub fn revoke(&mut self, comm: Id<Comm>) {
        self.comms.revoke(comm);
        self.reclaim_credit(comm);
        self.services.after_revoking = Some(|state| {
            state.for_each_request(State::fail_if_revoked);

            state.with_service(|service, state| service.on_event(state, Event::Revoked));
        });
        (self.peers.unreaped, self.has_deferred, self.has_progressed) = (true, true, true);
    }

    /// Frees the program's messages that no receive can take any more. The peers do the same, and so may have room again.
    pub fn reclaim_credit(&mut self, revoked: Id<Comm>) {
        self.discard_traffic(self.comms[revoked].context(ContextKind::User), false);
        let mut at = None;
        while let Some(link) = self.peers.links.next(at) {
            self.peers[link].credit.reconsider();
            at = Some(link);
        }
    }

    fn fail_if_revoked(&mut self, id: Id<Request>) {
        let is_revoked = |comm: Option<Id<Comm>>| comm.is_some_and(|comm| self.comms.is_revoked(comm));
        let Request { comm, key, owner, phase, ref operation, .. } = self.requests[id];
        match (operation, owner) {
            _ if matches!(phase, Phase::Inactive) => {}
            // Other members may still need it to learn what the new communicator is called.
            (Operation::Task(task), _) if task.makes == comm && !is_revoked(task.parent.map(|it| it.0)) => {}
            (Operation::Task(task), _) => {
                let is_hit = is_revoked(comm) || is_revoked(task.parent.map(|parent| parent.0));
                if is_hit && !key.context.is_user() && !matches!(phase, Phase::Complete) {
                    self.fail_task(id, Error::Revoked, false);
                }
            }
            // A collective takes its own steps back. Only two leaders talk on another communicator than its own.
            (_, Owner::Task(task)) if !key.context.is_user() => {
                let is_bridge = key.context == key.context.of_kind(ContextKind::Bridge);
                if is_bridge && is_revoked(self.comms.with_context(key.context)) {
                    self.fail_task(task, Error::Revoked, true);
                }
            }
            _ if is_revoked(comm) => {
                self.resume(id);
                match self.requests[id].phase {
                    Phase::Posted | Phase::Unsent => self.take_back(id, Fault::Revoked),
                    // If it has been matched meanwhile, it goes through.
                    Phase::AwaitsCts { cancellation: Cancellation::Unwanted, .. } => {
                        self.requests[id].fault = Some(Fault::Revoked);
                        self.cancel(id);
                    }
                    _ => {}
                }
            }
            _ => {}
        }
    }

    /// Has a receive look failed while it stays posted, and says whether it is one for that.
    pub(super) fn interrupt(&mut self, id: Id<Request>) -> bool {
        let request = &mut self.requests[id];
        let may = !SMALL_CODE
            && request.is_resumable
            && request.key.source == Rank::ANY
            && request.owner == Owner::User
            && self.services.expects_recovery;
        if may {
            (request.phase, request.fault) = (Phase::Complete, Some(Fault::Interrupted));
            (self.outcomes.failures, self.has_progressed) = (self.outcomes.failures.wrapping_add(1), true);
        }
        may
    }

    /// Undoes that, if it has been done.
    #[inline]
    pub(super) fn resume(&mut self, id: Id<Request>) {
        if let Some(request) = self.requests.get_mut(id).filter(|request| request.is_interrupted()) {
            (request.phase, request.fault) = (Phase::Posted, None);
        }
    }

    pub(super) fn resume_wildcards(&mut self, comm: Id<Comm>) {
        self.for_each_request(|state, id| {
            if state.requests[id].comm == Some(comm) {
                state.resume(id);
            }
        });
    }
}
