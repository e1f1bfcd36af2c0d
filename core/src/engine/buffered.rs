//! Buffered sends: a copy in a buffer that the user attached, sent by a request that nobody waits for.

use core::mem::{self, MaybeUninit};

use super::request::Owner;
use super::{Engine, Operation, Outgoing, Phase, Request, RequestId, State};
use crate::comm::{Attached, Comm, CommId};
use crate::datatype::Buffer;
use crate::memory::{Heap, Id, Lease, List};
use crate::transport::{Region, Sent, Transport};
use crate::{Argument, Error, Result, Status};

/// A buffered message takes at most this many bytes of the attached buffer beyond its own length.
pub const BUFFERED_OVERHEAD: usize = 48;

/// How long a buffered send polls, while polls move something, before it reports that there is no room.
const MAX_POLLS_FOR_ROOM: u32 = 1 << 16;

type Restore = fn(&mut State, Id<Request>, Lease<MaybeUninit<u8>>, Option<Id<Comm>>);

/// Where buffered sends are copied to.
#[derive(Debug)]
pub enum Attachment<'b> {
    /// The user's memory.
    Lent(&'b mut [MaybeUninit<u8>]),
    /// The engine's heap.
    Automatic,
}

impl<'m> State<'m> {
    fn attached(&mut self, comm: Option<Id<Comm>>) -> (&mut Lease<Attached>, &mut Heap<'m>) {
        (comm.map_or(&mut self.attached, |comm| &mut self.comms[comm].attached), &mut self.heap)
    }

    fn scope(&self, comm: Option<CommId>) -> Result<Option<Id<Comm>>> {
        comm.map(|comm| self.comms.get(comm).map(|_| comm.0)).transpose()
    }

    /// Room comes back only by polling, which a program that makes nothing but buffered sends never asks for.
    pub(super) fn send_copy(&mut self, transport: &mut impl Transport, message: Outgoing) -> Result<()> {
        let mut result = self.try_send_copy(transport, message);
        for _ in 0..MAX_POLLS_FOR_ROOM {
            if result.is_ok() || !self.poll_aside(transport) {
                break;
            }
            result = self.try_send_copy(transport, message);
        }
        self.tend_detached(transport);
        result
    }

    fn try_send_copy(&mut self, transport: &mut impl Transport, message: Outgoing) -> Result<()> {
        self.expect_spare_requests(1)?;
        let scope = self.comms.buffer_owner(message.comm);
        let heap_full = self.heap_full();
        let no_room =
            |bytes| Error::BufferFull { message_bytes: message.data.len(), buffer_bytes: bytes as u64 };
        let len = usize::try_from(message.data.len()).unwrap_or(usize::MAX);
        let (attached, engine_heap) = self.attached(scope);
        let attached = attached.first_mut().ok_or(no_room(0))?;
        let copy = match &mut attached.lent {
            Some((heap, region)) => heap.lease_uninit::<u8>(len).ok_or(no_room(region.len()))?,
            None => engine_heap.lease_uninit::<u8>(len).ok_or(heap_full)?,
        };
        attached.pending += 1;
        // Only now, so that a buffer that is too small is an error whatever the timing.
        let sent = self.send_at_once(transport, &message);
        if sent == Sent::Gone {
            self.give_back(scope, copy);
            return Ok(());
        }
        let restore = |state: &mut State, id, copy, scope| state.restore_copy(id, copy, scope);
        self.send_from_copy(transport, message, (copy, scope, restore), sent);
        Ok(())
    }

    /// Copies a message to room of its length, and sends it from there by a request that has no owner.
    pub(super) fn send_from_copy(
        &mut self,
        transport: &mut impl Transport,
        message: Outgoing,
        (copy, scope, restore): (Lease<MaybeUninit<u8>>, Option<Id<Comm>>, Restore),
        sent: Sent,
    ) {
        // SAFETY: nothing else touches the lease's bytes. The request owns it, and gives it back only when it is
        // removed and uses its data no more.
        let data = unsafe { crate::datatype::BufferMut::bytes(copy.as_ptr().cast().as_ptr(), copy.len()) };
        data.copy_from(&message.data);
        let data: Buffer = data.as_buffer();
        let mut request = message.request(Operation::SendCopy { data, copy, scope, restore }, Owner::Nobody);
        // A point-to-point context has no use for `total_bytes`, so it orders the send among the flushes.
        request.total_bytes = self.next_send_turn();
        let id = self.add_request(request);
        self.outcomes.detached += 1;
        self.follow_up(transport, id, sent);
    }

    pub(super) fn next_send_turn(&mut self) -> u64 {
        self.last_send_turn += 1;
        self.last_send_turn
    }

    fn give_back(&mut self, scope: Option<Id<Comm>>, copy: Lease<MaybeUninit<u8>>) {
        let (attached, engine_heap) = self.attached(scope);
        let attached = &mut attached[0];
        match &mut attached.lent {
            Some((heap, _)) => heap.restore(copy),
            None => engine_heap.restore(copy),
        }
        attached.pending -= 1;
    }

    fn restore_copy(&mut self, id: Id<Request>, copy: Lease<MaybeUninit<u8>>, scope: Option<Id<Comm>>) {
        let turn = self.requests[id].total_bytes;
        self.give_back(scope, copy);
        let mut next = self.flushes.first();
        while let Some(flush) = next {
            next = List::after(&self.requests, flush);
            let Request { operation: Operation::Flush { buffer, remaining }, total_bytes, .. } =
                &mut self.requests[flush]
            else {
                unreachable!()
            };
            *remaining -= u32::from(*buffer == scope && *total_bytes > turn);
            if *remaining == 0 {
                self.flushes.remove(&mut self.requests, flush);
                self.complete(flush);
            }
        }
    }
}

impl<'m, T: Transport> Engine<'m, T> {
    /// Attaches a buffer for the buffered sends on one communicator, or on all that have none.
    pub fn attach(&mut self, comm: Option<CommId>, buffer: Attachment<'static>) -> Result<()> {
        let (scope, heap_full) = (self.state.scope(comm)?, self.state.heap_full());
        let (attached, heap) = self.state.attached(scope);
        if !attached.is_empty() {
            return Err(Error::invalid(Argument::Buffer, "a buffer is attached already; detach it first"));
        }
        let mut lent = match buffer {
            Attachment::Lent(memory) => {
                // SAFETY: the region is never read or written; it only remembers where the buffer is.
                let region = unsafe { Region::new(memory.as_mut_ptr().cast(), memory.len()) };
                // SAFETY: the same exclusive borrow, taken through the pointer that `detach` will use.
                Some((Heap::new(unsafe { borrow(region) }), region))
            }
            Attachment::Automatic => None,
        };
        let new = |_| Attached { lent: lent.take(), pending: 0 };
        *attached = heap.lease(1, new).ok_or(heap_full)?;
        Ok(())
    }

    /// A request that completes when all the sends that are now in an attached buffer have.
    pub fn flush_attached(&mut self, comm: Option<CommId>) -> Result<RequestId> {
        let state = &mut self.state;
        let scope = state.scope(comm)?;
        state.expect_spare_requests(1)?;
        let remaining = state.attached(scope).0.first().map_or(0, |attached| attached.pending);
        if remaining == 0 {
            return Ok(state.finished(Status::EMPTY));
        }
        let mut request = Request::new(Phase::Flushing, Operation::Flush { buffer: scope, remaining });
        request.total_bytes = state.next_send_turn();
        let id = state.add_request(request);
        state.flushes.push(&mut state.requests, id);
        Ok(RequestId(id))
    }

    /// Whether an attached buffer holds no message.
    pub fn is_flushed(&mut self, comm: Option<CommId>) -> Result<bool> {
        let scope = self.state.scope(comm)?;
        Ok(self.state.attached(scope).0.iter().all(|attached| attached.pending == 0))
    }

    /// Gives back an attached buffer that [is flushed](Self::is_flushed), if there is one.
    pub fn detach(&mut self, comm: Option<CommId>) -> Result<Option<Attachment<'static>>> {
        let scope = self.state.scope(comm)?;
        let (attached, heap) = self.state.attached(scope);
        let Some(Attached { lent, pending, .. }) = attached.first_mut() else { return Ok(None) };
        if *pending > 0 {
            return Err(Error::invalid(Argument::Buffer, "the buffer still holds messages; flush it first"));
        }
        let region = lent.take().map(|(_, region)| region);
        heap.restore(mem::take(attached));
        // SAFETY: `attach` was given this memory for ever, and the heap that borrowed it is gone, with no
        // lease left since nothing is pending.
        Ok(Some(region.map_or(Attachment::Automatic, |region| Attachment::Lent(unsafe { borrow(region) }))))
    }
}

/// # Safety
///
/// The region must be valid, and used through nothing else, for as long as the result is used.
unsafe fn borrow(region: Region) -> &'static mut [MaybeUninit<u8>] {
    // SAFETY: the caller's promise.
    unsafe { core::slice::from_raw_parts_mut(region.start().cast(), region.len()) }
}
