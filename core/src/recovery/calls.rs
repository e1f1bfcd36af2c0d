//! The engine's calls for recovery.

use super::Recovery;
use super::call::{Call, Wish};
use super::frame::{ENTRY_BYTES, Frame, List, RANGE_BYTES, Say};
use crate::comm::{Comm, CommId};
use crate::create::Creation;
use crate::datatype::{Buffer, BufferMut};
use crate::engine::service::Cx;
use crate::matching::ContextKind;
use crate::memory::Id;
use crate::transport::{Loss, Peer, Transport};
use crate::{Argument, Engine, Error, GroupId, Rank, RequestId, Resource, Result};

const DISABLED: Error =
    Error::invalid(Argument::Other, "the call needs `Engine::enable_recovery` on every rank");

impl<'m, T: Transport + 'm> Engine<'m, T> {
    /// Installs the service behind [`revoke`](Self::revoke), [`agree`](Self::agree), [`shrink`](Self::shrink) and
    /// [`evict`](Self::evict). Every rank needs it before any of them makes such a call. On Linux they all have it.
    pub fn enable_recovery(&mut self) -> Result<()> {
        self.install::<Recovery>()?;
        self.state.list_known_deaths();
        Ok(())
    }
}

impl<T: Transport> Engine<'_, T> {
    /// Lends the service, and then does what it has left to do.
    fn recover<R>(&mut self, action: impl FnOnce(&mut Recovery, &mut Cx) -> Result<R>) -> Result<R> {
        let result = self.builtin(|service, cx, _| action(service, cx));
        self.state.reap_if_due(&mut self.transport);
        result.unwrap_or(Err(DISABLED))
    }

    /// The same for a call of the program's, which shows that it is ready for deaths.
    fn recover_on<R>(
        &mut self,
        comm: CommId,
        action: impl FnOnce(&mut Recovery, &mut Cx) -> Result<R>,
    ) -> Result<R> {
        self.state.comms.get_made(comm)?;
        self.expect_recovery();
        self.recover(action)
    }

    /// Says that the program means to outlive deaths, as its first call to agree, shrink, evict, acknowledge or list the dead
    /// does too. From then on a death only [interrupts](crate::raw::Outcome::is_interrupted) a resumable receive.
    pub fn expect_recovery(&mut self) {
        self.state.services.expects_recovery = true;
    }

    /// Whether the program has said so.
    pub fn expects_recovery(&self) -> bool {
        self.state.services.expects_recovery
    }

    /// Whether a communicator that has been freed is still kept, since a member may ask for its last agreement.
    pub fn is_kept_for_recovery(&mut self, comm: CommId) -> bool {
        let is_kept = |service: &mut Recovery| {
            let mut ids =
                core::iter::successors(service.records.next(None), |&id| service.records.next(Some(id)));
            ids.any(|id| service.records[id].comm == comm.0)
        };
        self.state.services.records > 0 && self.builtin(|service, _, _| is_kept(service)) == Some(true)
    }

    /// Makes the communicator useless on all its members, without waiting for them: what is unmatched on it fails with
    /// [`Error::Revoked`], and so does every later message and collective. Only `agree` and `shrink` go on working.
    pub fn revoke(&mut self, comm: CommId) -> Result<()> {
        self.state.comms.get_made(comm)?;
        self.recover(|service, cx| {
            service.record(cx, comm.0).ok_or(cx.0.heap_full())?;
            service.revoke(cx, comm.0);
            Ok(())
        })
    }

    /// Whether this process has heard that the communicator is revoked. It does not poll.
    pub fn is_revoked(&self, comm: CommId) -> Result<bool> {
        Ok(self.state.comms.get(comm)?.health.is_revoked)
    }

    /// Has a communicator that a library keeps to itself be revoked along with the one that it was made from.
    pub fn follow(&mut self, follower: CommId, parent: CommId) -> Result<()> {
        let parent = self.state.comms.get_made(parent)?;
        let (context, is_revoked) = (parent.context(ContextKind::User), parent.health.is_revoked);
        self.state.comms.get_made(follower)?;
        self.state.comms[follower.0].health.follows = Some(context);
        if is_revoked {
            self.state.revoke(follower.0);
        }
        Ok(())
    }

    fn start_agreement(&mut self, comm: CommId, wish: Wish) -> Result<RequestId> {
        self.recover_on(comm, |service, cx| {
            cx.0.expect_spare_requests(1)?;
            if service.calls.is_full() {
                return Err(Error::full(Resource::Requests, service.calls.capacity()));
            }
            let id = service.record(cx, comm.0).ok_or(cx.0.heap_full())?;
            if let Wish::Shrink(new) = wish {
                cx.0.comms[new].ref_count += 1;
            }
            let promise = cx.promise(comm.0, ContextKind::Collective, cx.0.me())?;
            let request = promise.request();
            let call = service.calls.insert(Call::new(cx.0, comm.0, wish, promise)).expect("it is not full");
            service.records[id].calls.push(&mut service.calls, call);
            service.wake(cx, id);
            Ok(request)
        })
    }

    /// Starts to agree with all survivors on the bitwise AND of their `flags`, which are one `u32` and get the result. In an
    /// intercommunicator that is the far side's. It ends whoever dies meanwhile, and on a revoked communicator too.
    ///
    /// The request fails on all survivors or on none: it does if a member has died and not all had
    /// [acknowledged](Self::acknowledge) that before they started. The flags are set even so.
    pub fn agree(&mut self, comm: CommId, flags: BufferMut) -> Result<RequestId> {
        if flags.region().is_none_or(|region| region.len() != size_of::<u32>()) {
            return Err(Error::invalid(Argument::Buffer, "the flags of an agreement are one 32-bit integer"));
        }
        self.start_agreement(comm, Wish::Agree(flags))
    }

    /// Starts to make a communicator of the survivors, in their old order. No death makes it fail, but a member that dies
    /// meanwhile may be in it.
    pub fn shrink(&mut self, comm: CommId) -> Result<Creation> {
        let errors_are_fatal = self.state.comms.get_made(comm)?.errors_are_fatal;
        let new = self.state.comms.add_pending()?;
        self.state.comms[new].errors_are_fatal = errors_are_fatal;
        let request =
            self.start_agreement(comm, Wish::Shrink(new)).inspect_err(|_| self.state.free_comm(new))?;
        Ok(Creation { comm: CommId(new), request })
    }

    /// Acknowledges the first `count` of the communicator's [dead](Self::failed_group), and returns how many are so now.
    /// Once all are, receives from any rank work again.
    pub fn acknowledge(&mut self, comm: CommId, count: u32) -> Result<u32> {
        self.recover_on(comm, |_, cx| Ok(cx.0.acknowledge(comm.0, count)))
    }

    /// The first `count` of the members that this process knows to have died, in the order in which it learnt so.
    pub fn failed_group(&mut self, comm: CommId, count: u32) -> Result<GroupId> {
        self.recover_on(comm, |_, cx| cx.0.failed_group(comm.0, count))
    }

    /// The next of those that can be sent to, after the one with this mark; the first comes after 0.
    pub(crate) fn next_failed(&self, comm: CommId, mark: u32) -> Option<(u32, Rank)> {
        let targets = self.state.comms.targets(comm.0);
        let later = self.state.deaths_in(comm.0).filter(|(_, death)| death.turn.get() > mark);
        later.filter_map(|(peer, death)| Some((death.turn.get(), targets.rank_of(peer)?))).min()
    }

    /// The error for the first of them, if there is one.
    pub fn first_death(&self, comm: CommId) -> Option<Error> {
        self.state.comms.get_made(comm).ok()?;
        let (peer, death) = self.state.deaths_in(comm.0).min_by_key(|(_, death)| death.turn)?;
        Some(self.state.peer_lost(comm.0, crate::Call::Collective, (peer, death.loss)))
    }

    /// Takes the runtime's word that a peer is gone. If it has [died](Loss::Died), what it sent before is still delivered.
    pub fn note_loss(&mut self, peer: Peer, loss: Loss) -> Result<()> {
        self.recover(|service, cx| {
            if cx.0.is_known(peer) {
                service.hear_of_loss(cx, peer, loss);
            }
            Ok(())
        })
    }

    /// Treats a peer as dead from now on, without waiting for it, and has the members of its communicators do the same.
    pub fn evict(&mut self, peer: Peer) -> Result<()> {
        if peer == self.state.me() || !self.state.is_known(peer) {
            return Err(Error::invalid(Argument::Rank, "a process can evict only another one"));
        }
        self.expect_recovery();
        self.recover(|_, _| Ok(()))?;
        let mut at = None;
        while let Some(comm) = self.state.comms.next_made(at).filter(|_| self.is_peer_open(peer)) {
            if let Some(member) = self.state.comms.number_of_peer(comm, peer) {
                self.tell_evicted(comm, member, peer);
                // With no room for a record, the next agreement still tells the others.
                self.recover(|service, cx| Ok(service.record(cx, comm)))?;
            }
            at = Some(comm);
        }
        self.note_loss(peer, Loss::Evicted)
    }

    /// If the link takes it, a peer that wakes up learns that it is out, and blames nobody else.
    fn tell_evicted(&mut self, comm: Id<Comm>, member: u32, peer: Peer) {
        let (comm, mut room) = (&self.state.comms[comm], [0; RANGE_BYTES + ENTRY_BYTES]);
        let (list, _) = List::write(&mut room, 0..comm.numbers(), [(member, Loss::Evicted)].into_iter());
        let header = Frame::new(comm.context(ContextKind::User).0, Say::News).header();
        let _ = self.send_frame(peer, header, list, Buffer::EMPTY);
    }
}
