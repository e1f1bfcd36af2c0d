//! The send that refuses a message when its receiver is behind.
//!
//! Much can keep one message from leaving at once: its length, a connection that is being made, credit that is on its
//! way. None of that is the receiver's doing, so such a message is accepted, and leaves from a copy. The receiver is
//! behind only if the next one finds it still here.

use core::mem::MaybeUninit;

use super::{Engine, Outgoing, Request, State};
use crate::comm::{Comm, CommId};
use crate::datatype::Buffer;
use crate::memory::{Id, Lease};
use crate::transport::{Sent, Transport};
use crate::{Call, Rank, Result, Tag};

impl State<'_> {
    fn send_unless_behind(&mut self, transport: &mut impl Transport, message: Outgoing) -> Result<bool> {
        if let Some(loss) = self.peers.loss(message.peer) {
            return Err(self.peer_lost(message.comm, Call::Send, (message.peer, loss)));
        }
        let link = self.peers.member(message.peer);
        if self.peers[link].keeps_copy || !self.peers[link].sends.is_empty() {
            return Ok(false);
        }
        self.expect_spare_requests(1)?;
        let (len, heap_full) = (usize::try_from(message.data.len()).unwrap_or(usize::MAX), self.heap_full());
        let copy = self.heap.lease_uninit::<u8>(len).ok_or(heap_full)?;
        self.peers[link].keeps_copy = true;
        self.send_from_copy(transport, message, (copy, None, free_copy), Sent::Full);
        Ok(true)
    }
}

fn free_copy(state: &mut State, id: Id<Request>, copy: Lease<MaybeUninit<u8>>, _: Option<Id<Comm>>) {
    state.heap.restore(copy);
    if let Some(link) = state.peers.find(state.requests[id].peer) {
        state.peers[link].keeps_copy = false;
    }
}

impl<T: Transport> Engine<'_, T> {
    /// Accepts a message, unless it cannot leave at once and an earlier one to the same process is still waiting here.
    /// Either way `data` is free again. It does not poll, so an accepted message may [need a poll](Self::needs_poll).
    #[inline]
    pub fn try_send(&mut self, comm: CommId, to: Rank, tag: Tag, data: Buffer) -> Result<bool> {
        let Self { state, transport } = self;
        let Some(message) = state.outgoing(comm, to, tag, data)? else { return Ok(true) };
        match state.send_at_once(transport, &message) {
            Sent::Gone => {}
            Sent::Queued => state.has_deferred = true,
            Sent::Full => return crate::out_of_line(move || state.send_unless_behind(transport, message)),
        }
        Ok(true)
    }
}
