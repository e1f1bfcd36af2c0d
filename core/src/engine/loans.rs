//! Loans: messages that are written and read in place, in the sender's part of shared memory, its *arena*.
//!
//! A loan travels as a frame that names its place, and is otherwise like any message that comes with its data: it
//! costs credit, and nobody waits for its match. To a peer that has no arena here it goes as an ordinary send, which
//! nobody waits for either.

mod arenas;
mod block;

use core::ptr::NonNull;

pub(super) use self::arenas::Arenas;
use self::arenas::block_in;
pub use self::block::LOAN_ALIGNMENT;
pub(super) use self::block::Lent;
use self::block::{Block, Purpose, Record};
use super::counting::Count;
use super::incoming::Garbled;
use super::link::Link;
use super::receive::status_of;
use super::request::Owner;
use super::store::{Body, Message, cost};
use super::{Engine, MessageId, Outgoing, Request, RequestId, SendMode, State};
use crate::comm::CommId;
use crate::datatype::{Buffer, BufferMut};
use crate::memory::{Id, Pool};
use crate::transport::{Flow, Peer, Region, Sent, Transport};
use crate::wire::{Envelope, LoanFrame, Token};
use crate::{Argument, Error, Rank, Result, Status, Tag};

/// So short a message shares a cache line with its frame's header, which is faster than being read in place.
const MAX_COPIED_BYTES: usize = 40;

const NOT_HELD: Error =
    Error::invalid(Argument::Buffer, "the address is not that of a loan, or the loan has been sent or freed");

/// A message that is being received in place.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct InPlace {
    /// Its first byte, which stays valid until it is [freed](Engine::free_loan).
    pub start: NonNull<u8>,
    /// Its sender, tag and length.
    pub status: Status,
    /// A receive that must end before the bytes are read or freed.
    pub pending: Option<RequestId>,
}

// SAFETY: it only describes a message, and all that reaches the bytes takes `unsafe`.
unsafe impl Send for InPlace {}

/// Whether the send that a block was given to is still under way. Another request may have its id by now.
#[inline]
fn is_being_sent(requests: &Pool<Request>, block: Block, record: &Record) -> bool {
    let send = Id::from_bits(record.request).and_then(|id| requests.get(id));
    send.and_then(|send| send.data().region()).is_some_and(|data| data.start() == block.start().as_ptr())
}

impl State<'_> {
    /// Sends the frame for a request that [is a loan](Request::is_loan). The caller pays the credit.
    #[inline(never)]
    pub(super) fn lend_queued(&self, transport: &mut impl Transport, id: Id<Request>) -> Sent {
        let request = &self.requests[id];
        let block = request.data().region().and_then(|data| self.arenas.block_at(data.start()));
        let block = block.expect("a loan lies in its arena");
        self.lend(transport, request.peer, request.envelope(), (block, request.data().len()))
    }

    #[inline(always)]
    fn lend(
        &self,
        transport: &mut impl Transport,
        peer: Peer,
        envelope: Envelope,
        (block, len): (Block, u64),
    ) -> Sent {
        let frame = LoanFrame { key: envelope.key, offset: self.arenas.own_offset(block) as u64, len };
        transport.send(peer, LoanFrame::LEN, |out| {
            block.lend_to(peer);
            frame.write(out);
        })
    }

    /// Lends a block unless something holds it up, and says whether it has.
    #[inline(always)]
    fn lend_at_once(&mut self, transport: &mut impl Transport, message: &Outgoing, block: Block) -> bool {
        let &Outgoing { peer, envelope, data, .. } = message;
        if peer == self.me() {
            let has_room = self.budget.take(cost(0));
            if has_room {
                block.lend_to(peer);
                // SAFETY: these are the block's bytes, and it is now lent to this rank.
                self.accept_loan(peer, envelope, unsafe { Lent::new(block, data.len() as usize) });
            }
            return has_room;
        }
        let link = self.peers.member(peer);
        if !self.peers[link].sends.is_empty() || self.peers[link].credit.units < cost(0) {
            return false;
        }
        let time = self.observed_time();
        let sent = self.lend(transport, peer, envelope, (block, data.len()));
        if sent != Sent::Full {
            self.peers[link].credit.units -= cost(0);
            self.count_on(link, Count::Sent(data.len()));
            self.observe_send(time, link, envelope, data.len());
        }
        sent != Sent::Full
    }

    #[inline]
    pub(super) fn on_loan(&mut self, link: Id<Link>, from: Peer, frame: LoanFrame) -> Result<Flow, Garbled> {
        let block = self.arenas.named_by(from, frame.offset, frame.len).ok_or(Garbled)?;
        block.prefetch(frame.len as usize, false);
        self.pay(link, &[])?;
        self.count_on(link, Count::ServiceReceived(frame.len));
        // SAFETY: the bytes lie in the sender's arena, and its frame has lent them.
        let lent = unsafe { Lent::new(block, frame.len as usize) };
        self.accept_loan(from, Envelope { key: frame.key, total_bytes: 0 }, lent);
        Ok(if self.posted.is_empty() { Flow::Enough } else { Flow::More })
    }

    /// Gives a loan whose credit is paid to a posted receive, or stores it.
    #[inline]
    fn accept_loan(&mut self, from: Peer, envelope: Envelope, lent: Lent) {
        self.has_progressed = true;
        if let Some(id) = self.posted.take(&mut self.requests, envelope.key) {
            lent.copy_out(self.requests[id].bind(from, envelope, lent.len()));
            self.budget.put_back(cost(0));
            return self.complete(id);
        }
        self.counters.unexpected += 1;
        let message = self.store.add_loan(Message::new(from, envelope, lent.len(), 0, Body::Lent(lent)));
        self.unexpected.push(&mut self.store, message);
    }

    /// `has_departed` is asked about the holders of blocks that have not come back.
    #[inline]
    fn reclaim_loans(&mut self, is_thorough: bool, mut has_departed: impl FnMut(Peer) -> bool) {
        let requests = &self.requests;
        let is_unused = |block: Block, record: &Record| {
            !is_being_sent(requests, block, record) && (!block.is_lent() || has_departed(record.peer))
        };
        // SAFETY: a sent block is read only by its send, and by the peer that its ticket names, until that clears it or
        // has departed.
        unsafe { self.arenas.reclaim(is_thorough, is_unused) };
    }

    /// The block that the program holds at this address of the own arena.
    #[inline]
    fn held(&self, start: *const u8, purpose: Purpose) -> Option<Block> {
        // SAFETY: it lies in the arena's heap.
        block_in(&self.arenas.heap, start).filter(|block| unsafe { block.is_held_as(purpose) })
    }
}

impl<'m, T: Transport> Engine<'m, T> {
    /// Gives the engine its arena, and those of the ranks that can read its loans in place. `all` has an equal part for
    /// each of the `owners`, which are world ranks in rising order, this one among them. Without arenas it has no loans.
    ///
    /// # Safety
    ///
    /// It may be called once, before the first poll. All owners must give the same memory and the same list. The memory
    /// must be initialised and outlive the engine, and each part must start at a multiple of [`LOAN_ALIGNMENT`]. Nothing
    /// but these engines and the holders of their blocks may touch it, even after an owner has ended.
    pub unsafe fn set_arenas(&mut self, all: Region, owners: &'m [u32]) {
        // SAFETY: the contracts are the same.
        self.state.arenas = unsafe { Arenas::new(all, owners, self.state.me()) };
    }

    /// Room for a message in this rank's arena, to be [sent](Self::send_loan) or [freed](Self::free_loan). It holds
    /// whatever was there before.
    #[inline]
    pub fn loan(&mut self, bytes: usize) -> Result<NonNull<u8>> {
        let block = Block::new(&mut self.state.arenas.heap, bytes, LOAN_ALIGNMENT, Purpose::Loan);
        let block = block.or_else(|| self.make_room_for(bytes, LOAN_ALIGNMENT, Purpose::Loan));
        let arena_bytes = self.state.arenas.heap.capacity() as u64;
        block.map(Block::start).ok_or(Error::ArenaFull { loan_bytes: bytes as u64, arena_bytes })
    }

    #[cold]
    fn make_room_for(&mut self, bytes: usize, alignment: usize, purpose: Purpose) -> Option<Block> {
        let Self { state, transport } = self;
        state.reclaim_loans(true, |_| false);
        Block::new(&mut state.arenas.heap, bytes, alignment, purpose).or_else(|| {
            state.poll_aside(transport);
            // The answer may take a system call, and a peer that is behind holds many blocks in a row.
            let (me, mut present) = (state.me(), None);
            state.reclaim_loans(true, |peer| {
                let has_departed = peer != me
                    && present != Some(peer)
                    && transport.remote_memory().is_some_and(|mut memory| memory.has_departed(peer));
                present = if has_departed { present } else { Some(peer) };
                has_departed
            });
            Block::new(&mut state.arenas.heap, bytes, alignment, purpose)
        })
    }

    /// Sends the first `bytes` of a [loan](Self::loan), which is then the caller's no more, unless there is an error. It
    /// never waits: what cannot leave now does in later polls, and fails as a buffered send would.
    ///
    /// # Safety
    ///
    /// The caller must hold that loan. Any other address is very likely to be refused, but that is not certain.
    #[inline]
    pub unsafe fn send_loan(
        &mut self,
        comm: CommId,
        to: Rank,
        tag: Tag,
        start: *const u8,
        bytes: usize,
    ) -> Result<()> {
        let Self { state, transport } = self;
        let block = state.held(start, Purpose::Loan).ok_or(NOT_HELD)?;
        // SAFETY: the caller holds the block.
        if bytes > unsafe { block.record() }.len {
            return Err(Error::invalid(Argument::Count, "the message is longer than its loan"));
        }
        // SAFETY: the block has these bytes, and is not freed while a request has them.
        let message =
            state.outgoing(comm, to, tag, unsafe { Buffer::bytes(block.start().as_ptr(), bytes) })?;
        state.expect_spare_requests(1)?;
        let lends = bytes > MAX_COPIED_BYTES && message.is_some_and(|it| state.arenas.of(it.peer).is_some());
        let request = match message {
            Some(message) if lends && state.lend_at_once(transport, &message, block) => None,
            Some(mut message) if lends && message.peer != state.me() => {
                message.envelope.total_bytes = Request::LOAN;
                Some(state.send_later(transport, &message, SendMode::Standard, Owner::User, Sent::Full))
            }
            _ => match message.and_then(|it| state.send(transport, it, SendMode::Standard, Owner::User)) {
                None => {
                    // SAFETY: the caller has given the block up, and its bytes have been copied.
                    unsafe { block.free(&mut state.arenas.heap) };
                    return Ok(());
                }
                request => request,
            },
        };
        let (peer, request) =
            (message.map_or(state.me(), |it| it.peer), request.map_or(Ok(0), |id| self.let_go(id))?);
        // Now, while the message is on its way, the cache misses on returned tickets delay nobody.
        self.state.reclaim_loans(false, |_| false);
        // SAFETY: the caller has given the block up.
        unsafe { self.state.arenas.note_sent(block, peer, request) };
        Ok(())
    }

    /// Leaves a send to go on alone, and returns its token. That is zero if it is over.
    #[cold]
    fn let_go(&mut self, id: Id<Request>) -> Result<Token> {
        if self.is_pending(RequestId(id)) {
            // A program that only sends must still find the credit that it has been given.
            self.state.poll_aside(&mut self.transport);
        }
        if self.is_pending(RequestId(id)) {
            self.state.detach(id);
            return Ok(id.bits());
        }
        self.finish(RequestId(id))?.result().map(|_| 0)
    }

    /// [`receive_loan`](Self::receive_loan) for a caller that is going to block. It looks for its message within the
    /// [spin count](Self::set_spin_count).
    #[inline]
    pub fn receive_loan_soon(&mut self, comm: CommId, from: Rank, tag: Tag) -> Result<Option<InPlace>> {
        let Self { state, transport } = self;
        if let Some((peer, pattern)) = state.comms.pattern(comm, from, tag)?
            && from != Rank::ANY
            && !state.has_deferred
            && state.unexpected.find(&mut state.store, pattern).is_none()
        {
            state.has_polled_aside = true;
            transport.poll_peer(peer, state.spin_count, state);
        }
        self.receive_loan(comm, from, tag)
    }

    /// Receives a message in place, if it has come. One that there is no memory for is discarded.
    #[inline]
    pub fn receive_loan(&mut self, comm: CommId, from: Rank, tag: Tag) -> Result<Option<InPlace>> {
        let found = self.claim(comm, from, tag)?.map(|(message, _)| {
            self.receive_loan_claimed(message).inspect_err(|_| _ = message.map(|it| self.discard_claimed(it)))
        });
        found.transpose()
    }

    /// Receives in place a message that was [claimed](Self::claim). One that is no loan is copied to the heap.
    #[inline]
    pub fn receive_loan_claimed(&mut self, message: Option<MessageId>) -> Result<InPlace> {
        let state = &mut self.state;
        let Some(MessageId(id)) = message else {
            let empty = Block::new(&mut state.heap, 0, LOAN_ALIGNMENT, Purpose::Copy);
            let start = empty.ok_or_else(|| state.heap_full())?.start();
            return Ok(InPlace { start, status: Status::FROM_NULL, pending: None });
        };
        let (comm, found) = state.claimed(id)?;
        let (status, is_whole, body) =
            (status_of(found.envelope.key, found.len), found.is_whole(), found.body);
        let (block, into) = if let Body::Lent(Lent { block, .. }) = body {
            // It is freed like a message with no data, which leaves the block lent.
            (state.store[id].body, state.store[id].len) = (Body::Inline(Default::default()), 0);
            (block, BufferMut::EMPTY)
        } else {
            let bytes = usize::try_from(status.bytes).unwrap_or(usize::MAX);
            let block = Block::new(&mut state.heap, bytes, LOAN_ALIGNMENT, Purpose::Copy);
            let block = block.ok_or_else(|| state.heap_full())?;
            // SAFETY: the block is new and as long, and the caller leaves it alone until the receive has ended.
            (block, unsafe { BufferMut::bytes(block.start().as_ptr(), bytes) })
        };
        let pending = if is_whole {
            let freed = state.store.remove(id, into);
            state.budget.put_back(freed);
            state.release_comm(comm);
            state.flush_if_busy(&mut self.transport);
            None
        } else {
            let started = self.start_receive_claimed(message, into);
            // SAFETY: only a copy can be incomplete, and without a request nobody has seen its block.
            Some(started.inspect_err(|_| unsafe { block.free(&mut self.state.heap) })?)
        };
        Ok(InPlace { start: block.start(), status, pending })
    }

    /// Gives back a message that was received in place, or a [loan](Self::loan) that was not sent.
    ///
    /// # Safety
    ///
    /// As for [`send_loan`](Self::send_loan). Nothing may use the bytes again.
    #[inline]
    pub unsafe fn free_loan(&mut self, start: *const u8) -> Result<()> {
        let state = &mut self.state;
        // SAFETY: each block is checked to lie in the heap that it goes back to, and the caller has held it until now.
        unsafe {
            if let Some(block) = state.arenas.block_at(start).filter(|block| block.is_lent_to(state.me())) {
                block.give_back();
            } else if let Some(block) = state.held(start, Purpose::Loan) {
                block.free(&mut state.arenas.heap);
            } else {
                let copy = block_in(&state.heap, start).filter(|block| block.is_held_as(Purpose::Copy));
                copy.ok_or(NOT_HELD)?.free(&mut state.heap);
            }
        }
        Ok(())
    }

    /// A buffer for ordinary calls in this rank's arena, at a multiple of `alignment`. Such buffers take at most three
    /// quarters of the arena, which leaves the rest to loans.
    pub fn allocate_shared(&mut self, bytes: usize, alignment: usize) -> Option<NonNull<u8>> {
        let Arenas { heap, buffer_bytes, .. } = &mut self.state.arenas;
        let total = buffer_bytes.checked_add(bytes).filter(|&total| total <= heap.capacity() / 4 * 3)?;
        let alignment = alignment.checked_next_power_of_two()?;
        let block = Block::new(heap, bytes, alignment, Purpose::Buffer);
        let block = block.or_else(|| self.make_room_for(bytes, alignment, Purpose::Buffer))?;
        self.state.arenas.buffer_bytes = total;
        Some(block.start())
    }

    /// Frees such a buffer. It ignores an address that is not in this engine's arena.
    ///
    /// # Safety
    ///
    /// The caller must hold the buffer, and nothing may use it again.
    pub unsafe fn free_shared(&mut self, start: *const u8) {
        let Some(block) = self.state.held(start, Purpose::Buffer) else { return };
        let arenas = &mut self.state.arenas;
        // SAFETY: the caller's promise.
        unsafe {
            arenas.buffer_bytes -= block.record().len;
            block.free(&mut arenas.heap);
        }
    }
}
