//! Takes back sends and receives that are not matched yet.

use super::request::{Cancellation, Fault, Owner};
use super::store::Message;
use super::{Engine, Operation, Phase, Request, RequestId, State};
use crate::memory::Id;
use crate::transport::{Loss, Peer, Transport};
use crate::wire::Token;
use crate::{Argument, Error, Result};

impl State<'_> {
    /// Takes out of the queue the message for which a request of `peer` waits.
    pub(super) fn take_unexpected_from(&mut self, peer: Peer, send: Token) -> Option<Id<Message>> {
        let message = self.store.with_token(peer, send).filter(|_| send != 0)?;
        if self.store[message].probed || core::mem::replace(&mut self.store[message].is_cancelled, true) {
            return None;
        }
        self.unexpected.remove(&mut self.store, message);
        Some(message)
    }

    /// Ends a receive that is posted, or a send that has not left.
    pub(super) fn take_back(&mut self, id: Id<Request>, fault: Fault) {
        if matches!(self.requests[id].phase, Phase::Posted) {
            self.posted.remove(&mut self.requests, id);
        } else {
            let link = self.peers.member(self.requests[id].peer);
            self.peers[link].sends.remove(&mut self.requests, id);
            self.wake_link(link);
        }
        self.fail(id, fault);
    }

    pub(super) fn cancel(&mut self, id: Id<Request>) {
        self.resume(id);
        let Request { peer, phase, fault, .. } = self.requests[id];
        match phase {
            Phase::Posted | Phase::Unsent => self.take_back(id, Fault::Cancelled),
            Phase::AwaitsCts { .. } if peer == self.me() => {
                if let Some(message) = self.take_unexpected_from(peer, id.bits()) {
                    self.discard(message);
                    self.fail(id, fault.unwrap_or(Fault::Cancelled));
                }
            }
            Phase::AwaitsCts { remote_key, cancellation: Cancellation::Unwanted } => {
                let link = self.peers.member(peer);
                self.requests[id].phase = Phase::AwaitsCts { remote_key, cancellation: Cancellation::Owed };
                self.peers[link].replies.push(&mut self.requests, id);
                self.wake_link(link);
            }
            // Its receiver said goodbye without it, so it was never matched.
            Phase::Complete if fault == Some(Fault::Lost(Loss::Left)) => {
                self.requests[id].fault = Some(Fault::Cancelled)
            }
            _ => {}
        }
    }

    /// A send that has left is taken back only once `warn` has accepted its receiver, whose next receive
    /// could otherwise match the message behind it. Returns whether all steps were dealt with.
    pub(super) fn cancel_steps_after(
        &mut self,
        task: Id<Request>,
        mut warn: impl FnMut(&mut Self, Peer) -> bool,
    ) -> bool {
        let mut all = true;
        self.for_each_request(|state, id| {
            let Request { owner, phase, peer, .. } = state.requests[id];
            if owner != Owner::Task(task) {
                return;
            }
            match phase {
                Phase::AwaitsCts { cancellation: Cancellation::Unwanted, .. } if !warn(state, peer) => {
                    all = false
                }
                _ => state.cancel(id),
            }
        });
        all
    }
}

impl<T: Transport> Engine<'_, T> {
    /// Asks for a send or a receive to be taken back. It still has to complete, and its status then says
    /// whether it was. A send that has left this process waits for its receiver's answer.
    pub fn cancel(&mut self, request: RequestId) -> Result<()> {
        let found = self.state.users_request(request)?;
        match found.operation {
            Operation::Task(_) if found.key.context.is_user() => {
                self.state.cancel_steps_after(request.0, |_, _| true);
            }
            Operation::Task(_) | Operation::Finished(_) if !found.key.context.is_user() => {
                return Err(Error::invalid(Argument::Request, "a collective cannot be cancelled"));
            }
            Operation::Finished(_) => {}
            _ => self.state.cancel(request.0),
        }
        self.state.flush_if_busy(&mut self.transport);
        Ok(())
    }
}
