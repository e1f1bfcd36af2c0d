//! Partitioned sends, as a service.
//!
//! The two ends are matched once, by an ordinary message under a key of its own. Each start of the receive then grants
//! one round, in which the partitions travel as they become ready, as pieces with offsets.

use core::ops::Range;

use super::inspect::Inspection;
use super::registry::{Builtin, Place};
use super::request::{Fault, Owner};
use super::service::{Cx, Event, Garbled, Header, Outbox, Service};
use super::{Engine, Incoming, Operation, Outgoing, Phase, Request, RequestId, SendMode, State};
use crate::comm::CommId;
use crate::datatype::{Buffer, BufferMut};
use crate::matching::{ContextKind, Key};
use crate::memory::{Arena, Id, Lease, Links, List, Pool, linked};
use crate::transport::{Direction, Loss, Peer, Sent, Span, Transport};
use crate::wire::Envelope;
use crate::{Argument, Error, Rank, Resource, Result, SMALL_CODE, Tag};

/// The send's number, the receive's, its length, and its address if it is contiguous.
const GRANT: u8 = 120;
/// The receive's number, an offset, how many bytes have been copied there already, and whether it is the last.
const PIECE: u8 = 121;
/// The send's number and the receive's. The receive takes its grant back, since its communicator has been revoked.
const WITHDRAW: u8 = 122;
/// The receive's number. No piece follows, so its buffer is free.
const WITHDRAWN: u8 = 123;

/// From here on, one copy between two processes beats two through their queue, and cannot find that full.
const MIN_COPIED_BYTES: u64 = 32 << 10;

enum Side {
    Send {
        /// The partitions that are ready, in the order in which they became so.
        order: Lease<u32>,
        ready: u32,
        /// How many of those have been sent, and how many bytes of the next.
        sent: (u32, u64),
        /// The address that the receive has named for this round.
        grant: Option<u64>,
    },
    Receive {
        owes_grant: bool,
        has_withdrawn: bool,
    },
    /// It only owes the answer to a withdrawal, whose send may have been freed.
    Withdrawn,
}

/// One end of a partitioned message.
struct End {
    /// `None` once the program has freed it.
    request: Option<Id<Request>>,
    /// The send or receive of `greeting`, until that is over.
    introduction: Option<Id<Request>>,
    /// The send's number and length.
    greeting: [[u8; 8]; 2],
    fault: Option<Fault>,
    peer: Peer,
    /// The other end's number and length.
    far: (u64, u64),
    partition_bytes: u64,
    /// For each partition, how many bytes have arrived, or whether it is ready.
    progress: Lease<u64>,
    side: Side,
    is_busy: bool,
    links: Links<Self>,
}

linked!(End);

impl End {
    fn new(peer: Peer, side: Side) -> Self {
        Self {
            request: None,
            introduction: None,
            greeting: [[0; 8]; 2],
            fault: None,
            peer,
            far: (0, 0),
            partition_bytes: 0,
            progress: Lease::default(),
            side,
            is_busy: false,
            links: Links::NONE,
        }
    }

    /// Whether a partition of which so many bytes have arrived is all there.
    fn is_whole(&self, bytes: u64) -> bool {
        bytes > 0 && bytes == self.partition_bytes
    }
}

pub(super) struct Partitions {
    ends: Pool<'static, End>,
    /// Those that may have something to send.
    busy: List<End>,
}

fn end_of(number: u64) -> Option<Id<End>> {
    Id::from_bits(number.try_into().ok()?)
}

impl Partitions {
    fn capacity(state: &State, heap_bytes: usize) -> usize {
        state.requests.capacity().min(heap_bytes / 16 / Pool::<End>::ENTRY_BYTES)
    }

    /// The request of an end that is in a round.
    fn active(&self, state: &State, id: Id<End>) -> Option<Id<Request>> {
        let is_active = |request: &Request| {
            matches!(request.phase, Phase::Waiting) && request.total_bytes == u64::from(id.bits())
        };
        self.ends[id].request.filter(|&request| state.requests.get(request).is_some_and(is_active))
    }

    fn wake(&mut self, cx: &mut Cx, id: Id<End>) {
        if !core::mem::replace(&mut self.ends[id].is_busy, true) {
            self.busy.push(&mut self.ends, id);
        }
        cx.ask_to_flush();
    }

    fn wake_all(&mut self, cx: &mut Cx, is_meant: impl Fn(&End) -> bool) {
        let mut at = None;
        while let Some(id) = self.ends.next(at) {
            if is_meant(&self.ends[id]) {
                self.wake(cx, id);
            }
            at = Some(id);
        }
    }

    fn rest(&mut self, id: Id<End>) {
        if core::mem::take(&mut self.ends[id].is_busy) {
            self.busy.remove(&mut self.ends, id);
        }
    }

    /// An end that was freed before it was matched stays until then, so that later ones keep their order.
    fn remove_if_unused(&mut self, state: &mut State, id: Id<End>) {
        if let End { request: None, introduction: None, progress, side, .. } = &mut self.ends[id] {
            state.heap.restore(core::mem::take(progress));
            if let Side::Send { order, .. } = side {
                state.heap.restore(core::mem::take(order));
            }
            self.rest(id);
            self.ends.remove(id);
        }
    }

    fn start(&mut self, cx: &mut Cx, id: Id<End>, request: Id<Request>) {
        let end = &mut self.ends[id];
        end.progress.fill(0);
        match &mut end.side {
            Side::Send { ready, sent, .. } => (*ready, *sent) = (0, (0, 0)),
            Side::Receive { owes_grant, .. } => *owes_grant = true,
            Side::Withdrawn => {}
        }
        cx.0.requests[request].phase = Phase::Waiting;
        self.wake(cx, id);
    }

    fn on_grant(&mut self, cx: &mut Cx, from: Peer, [send, receive, len, address]: [u64; 4]) {
        // The send may have been freed meanwhile.
        let id = end_of(send).filter(|&id| self.ends.get(id).is_some_and(|end| end.peer == from));
        if let Some(id) = id
            && let End { side: Side::Send { grant, .. }, far, .. } = &mut self.ends[id]
        {
            (*grant, *far) = (Some(address), (receive, len));
            self.wake(cx, id);
        }
    }

    fn on_piece(
        &mut self,
        cx: &mut Cx,
        from: Peer,
        [receive, offset, copied, is_last]: [u64; 4],
        data: Buffer,
    ) -> Result<(), Garbled> {
        let id = end_of(receive).filter(|&id| self.ends.get(id).is_some_and(|end| end.peer == from));
        let (id, request) = id.and_then(|id| Some((id, self.active(cx.0, id)?))).ok_or(Garbled)?;
        let (end, receive) = (&mut self.ends[id], &mut cx.0.requests[request]);
        let Operation::Receive { into, len, .. } = &mut receive.operation else { return Err(Garbled) };
        let last =
            offset.checked_add(copied.max(data.len())).filter(|&last| last <= into.len()).ok_or(Garbled)?;
        into.window(offset, data.len()).copy_from(&data);
        let mut at = offset;
        while at < last {
            let partition = at / end.partition_bytes;
            let next = last.min((partition + 1) * end.partition_bytes);
            end.progress[partition as usize] += next - at;
            at = next;
        }
        if is_last != 0 {
            *len = end.far.1;
            receive.fault = (*len > into.len()).then_some(Fault::Truncated);
            cx.0.complete(request);
        }
        Ok(())
    }

    fn on_withdrawal(
        &mut self,
        cx: &mut Cx,
        from: Peer,
        Header { kind, words: [own, far, ..] }: Header,
    ) -> Result<(), Garbled> {
        if let Some(id) = end_of(own).filter(|&id| self.ends.get(id).is_some_and(|end| end.peer == from)) {
            self.ends[id].fault = Some(Fault::Revoked);
            self.wake(cx, id);
        }
        if kind == WITHDRAW {
            let answer =
                self.ends.insert(End { far: (far, 0), ..End::new(from, Side::Withdrawn) }).ok_or(Garbled)?;
            self.wake(cx, answer);
        }
        Ok(())
    }

    /// Returns `false` if the link is full.
    fn advance(&mut self, cx: &mut Cx, out: &mut Outbox, id: Id<End>) -> bool {
        if let End { side: Side::Withdrawn, peer, far, .. } = self.ends[id] {
            let answer = Header { kind: WITHDRAWN, words: [far.0, 0, 0, 0] };
            return cx.0.peers.loss(peer).is_some()
                || out.send(cx, peer, answer, &[], Buffer::EMPTY) != Sent::Full;
        }
        let Some(request) = self.active(cx.0, id) else { return true };
        let End { peer, mut fault, introduction, far, ref mut side, .. } = self.ends[id];
        fault = fault.or(cx.0.peers.loss(peer).map(Fault::Lost));
        if fault.is_none() && cx.0.requests[request].comm.is_some_and(|comm| cx.0.comms.is_revoked(comm)) {
            // Its sender may be copying into the buffer.
            if let Side::Receive { owes_grant: false, has_withdrawn } = side
                && peer != cx.0.me()
            {
                let withdrawal = Header { kind: WITHDRAW, words: [far.0, id.bits().into(), 0, 0] };
                *has_withdrawn =
                    *has_withdrawn || out.send(cx, peer, withdrawal, &[], Buffer::EMPTY) != Sent::Full;
                return *has_withdrawn;
            }
            fault = Some(Fault::Revoked);
        }
        if let Some(fault) = fault {
            cx.0.fail(request, fault);
            return true;
        }
        let data = cx.0.requests[request].data();
        match side {
            Side::Send { .. } => return self.send_pieces(cx, out, id, (request, data)),
            Side::Receive { owes_grant: owes_grant @ true, .. } if introduction.is_none() => {
                let address = data.region().map_or(0, |region| region.start().expose_provenance() as u64);
                let words = [far.0, id.bits().into(), data.len(), address];
                *owes_grant = peer != cx.0.me()
                    && out.send(cx, peer, Header { kind: GRANT, words }, &[], Buffer::EMPTY) == Sent::Full;
                if *owes_grant {
                    return false;
                } else if peer == cx.0.me() {
                    self.on_grant(cx, peer, words);
                }
            }
            Side::Receive { .. } | Side::Withdrawn => {}
        }
        true
    }

    fn send_pieces(
        &mut self,
        cx: &mut Cx,
        out: &mut Outbox,
        id: Id<End>,
        (request, data): (Id<Request>, Buffer),
    ) -> bool {
        loop {
            let End { peer, far: (receive, room), partition_bytes, ref mut side, .. } = self.ends[id];
            let Side::Send { order, ready, sent, grant: grant @ Some(_) } = side else { return true };
            // Partitions that follow each other travel together.
            let unsent = &order[sent.0 as usize..*ready as usize];
            let limit = if peer == cx.0.me() { u64::MAX } else { out.data_limit(peer) as u64 };
            let joinable =
                (sent.1 + limit.max(4 * MIN_COPIED_BYTES).min(data.len())) / partition_bytes.max(1) + 1;
            let first = unsent.first().copied().unwrap_or(0);
            let joined =
                unsent.iter().take(joinable as usize).zip(first..).take_while(|(it, next)| *it == next);
            let (joined, offset) = (joined.count() as u32, u64::from(first) * partition_bytes + sent.1);
            if joined == 0 && !order.is_empty() {
                return true;
            }
            let rest = data.window(0, room).window(offset, u64::from(joined) * partition_bytes - sent.1);
            let address = grant.filter(|&address| address != 0 && peer != cx.0.me());
            let is_copied =
                address.is_some_and(|address| copy(out, peer, rest, address.wrapping_add(offset)));
            let piece = if is_copied { rest } else { rest.window(0, limit) };
            let after = if piece.len() == rest.len() {
                (sent.0 + joined, 0)
            } else {
                let bytes = sent.1 + piece.len();
                (sent.0 + (bytes / partition_bytes) as u32, bytes % partition_bytes)
            };
            let is_last = after.0 as usize == order.len();
            let words = [receive, offset.min(room), if is_copied { piece.len() } else { 0 }, is_last.into()];
            let frame = if is_copied { Buffer::EMPTY } else { piece };
            let outcome = if peer == cx.0.me() {
                Sent::Gone
            } else {
                out.send(cx, peer, Header { kind: PIECE, words }, &[], frame)
            };
            if outcome == Sent::Full {
                return false;
            }
            *sent = after;
            grant.take_if(|_| is_last);
            if peer == cx.0.me() {
                self.on_piece(cx, peer, words, frame).expect("its own receive has granted it");
            }
            if is_last {
                let link = cx.0.peers.member(peer);
                cx.0.end_after(outcome, link, request);
            }
        }
    }
}

/// Copies a long piece straight into a receive on this host, and says whether it could.
fn copy(out: &mut Outbox, peer: Peer, piece: Buffer, address: u64) -> bool {
    let region = piece.region().filter(|_| piece.len() >= MIN_COPIED_BYTES);
    region.zip(out.remote_memory()).is_some_and(|(region, memory)| {
        let span = Span { address, len: region.len() };
        // SAFETY: the receive has lent its buffer until the last piece, and the piece is within its length.
        memory.can_copy(peer) && unsafe { memory.copy(peer, Direction::Write, region, &[span]) }
    })
}

impl Service for Partitions {
    fn kinds(&self) -> Range<u8> {
        GRANT..WITHDRAWN + 1
    }

    fn on_frame(&mut self, cx: &mut Cx, from: Peer, header: Header, data: &[u8]) -> Result<(), Garbled> {
        if header.kind == GRANT {
            self.on_grant(cx, from, header.words);
            return Ok(());
        } else if header.kind != PIECE {
            return self.on_withdrawal(cx, from, header);
        }
        // SAFETY: it is used only during this call.
        self.on_piece(cx, from, header.words, unsafe { Buffer::bytes(data.as_ptr(), data.len()) })
    }

    fn flush(&mut self, cx: &mut Cx, out: &mut Outbox) {
        let mut next = self.busy.first();
        while let Some(id) = next {
            let is_done = self.advance(cx, out, id);
            next = List::after(&self.ends, id);
            if is_done {
                self.rest(id);
                if matches!(self.ends[id].side, Side::Withdrawn) {
                    self.ends.remove(id);
                }
            }
        }
    }

    fn on_lost(&mut self, cx: &mut Cx, peer: Peer, _: Loss) {
        self.wake_all(cx, |end| end.peer == peer);
    }
}

// SAFETY: only this has that place, and its pool stays in it.
unsafe impl Builtin for Partitions {
    fn place() -> Place {
        Place::Partitions
    }

    fn bytes(state: &State) -> usize {
        Pool::<End>::bytes_for(Self::capacity(state, state.heap.capacity()))
    }

    fn new(state: &State, heap_bytes: usize, arena: &mut Arena<'static>) -> Option<Self> {
        Some(Self { ends: Pool::new(arena, Self::capacity(state, heap_bytes))?, busy: List::EMPTY })
    }

    fn on_event(&mut self, cx: &mut Cx, event: Event) {
        if let Event::Revoked = event {
            self.wake_all(cx, |_| true);
        }
        let Event::Introduced(number) = event else { return };
        let Some(id) = end_of(number.into()) else { return };
        let end = &mut self.ends[id];
        if let Some(introduction) = end.introduction.take() {
            end.fault = cx.0.requests[introduction].fault;
            cx.0.remove_request(introduction);
        }
        if matches!(end.side, Side::Receive { .. }) {
            end.far = end.greeting.map(u64::from_le_bytes).into();
        }
        self.wake(cx, id);
        self.remove_if_unused(cx.0, id);
    }

    fn is_at_rest(&self) -> bool {
        self.busy.is_empty()
    }
}

/// What the first message is matched by: a kind of context with no wildcards, and a source that no rank has.
fn envelope(key: Key) -> Envelope {
    let (context, source) = (key.context.of_kind(ContextKind::Subgroup), Rank(key.source.0 | 1 << 30));
    Envelope { key: Key { context, source, ..key }, total_bytes: 0 }
}

const NOT_PARTITIONED: Error =
    Error::invalid(Argument::Request, "the request is not of that partitioned kind");

impl<'m, T: Transport + 'm> Engine<'m, T> {
    /// An inactive persistent send of `data`, in so many equal partitions. It matches only a partitioned receive, in
    /// the order in which they are made. It needs the feature `fast`.
    pub fn prepare_partitioned_send(
        &mut self,
        comm: CommId,
        to: Rank,
        tag: Tag,
        data: Buffer,
        partitions: u32,
    ) -> Result<RequestId> {
        self.expect_room_for_partitions()?;
        let message = self.state.outgoing(comm, to, tag, data)?;
        let request = self.prepare_send(comm, to, tag, data, SendMode::Standard)?;
        let Some(message) = message else { return Ok(request) };
        let (id, greeting) = self.add_end(request, partitions)?;
        let message =
            Outgoing { envelope: envelope(message.envelope.key), data: greeting.as_buffer(), ..message };
        let send = Operation::Send { data: message.data, mode: SendMode::Standard };
        let send = self.introduce(id, message.request(send, Owner::Partitioned(id.bits())));
        self.state.enqueue_send(&mut self.transport, send);
        Ok(request)
    }

    /// The receive for that. Its partitions need not be those of the send.
    pub fn prepare_partitioned_receive(
        &mut self,
        comm: CommId,
        from: Rank,
        tag: Tag,
        into: BufferMut,
        partitions: u32,
    ) -> Result<RequestId> {
        self.expect_room_for_partitions()?;
        // The checks of a send, which takes no wildcards either.
        self.state.comms.destination(comm, from, tag)?;
        let receive = self.state.incoming(comm, from, tag, into)?;
        let request = self.prepare_receive(comm, from, tag, into)?;
        let Some(receive) = receive else { return Ok(request) };
        let (id, into) = self.add_end(request, partitions)?;
        let receive = Incoming { envelope: envelope(receive.envelope.key), into, ..receive };
        let receive = self.introduce(id, receive.request(Phase::Posted, Owner::Partitioned(id.bits())));
        self.state.post(receive);
        self.state.flush_if_busy(&mut self.transport);
        Ok(request)
    }

    fn expect_room_for_partitions(&mut self) -> Result<()> {
        if SMALL_CODE {
            return Err(Error::invalid(Argument::Other, "partitioned sends need the feature `fast`"));
        }
        self.state.expect_spare_requests(2)?;
        self.install::<Partitions>()
    }
}

impl<T: Transport> Engine<'_, T> {
    fn partitions<R>(&mut self, action: impl FnOnce(&mut Partitions, &mut Cx) -> R) -> R {
        self.builtin(|service, cx, _| action(service, cx)).expect("the service is installed")
    }

    /// Makes a persistent request partitioned, or frees it. Returns its end, and the greeting there.
    fn add_end(&mut self, RequestId(request): RequestId, partitions: u32) -> Result<(Id<End>, BufferMut)> {
        let added = self.partitions(|service, Cx(state)| {
            let found = &state.requests[request];
            let (peer, len, is_receive) = (found.peer, found.data().len(), found.is_receive());
            if !len.is_multiple_of(partitions.into()) {
                return Err(Error::invalid(Argument::Count, "the partitions must be of one size"));
            }
            let order = state.heap.lease(if is_receive { 0 } else { partitions as usize }, |_| 0);
            let progress = state.heap.lease(partitions as usize, |_| 0);
            let is_whole = order.is_some() && progress.is_some();
            let send = Side::Send { order: order.unwrap_or_default(), ready: 0, sent: (0, 0), grant: None };
            let side =
                if is_receive { Side::Receive { owes_grant: false, has_withdrawn: false } } else { send };
            let end = End {
                partition_bytes: len / u64::from(partitions.max(1)),
                progress: progress.unwrap_or_default(),
                ..End::new(peer, side)
            };
            let id = match service.ends.try_insert(end) {
                Ok(id) if is_whole => id,
                Ok(id) => {
                    service.remove_if_unused(state, id);
                    return Err(state.heap_full());
                }
                Err(End { progress, side, .. }) => {
                    state.heap.restore(progress);
                    if let Side::Send { order, .. } = side {
                        state.heap.restore(order);
                    }
                    return Err(Error::full(Resource::Requests, service.ends.capacity()));
                }
            };
            let end = &mut service.ends[id];
            (end.request, end.greeting) = (Some(request), [id.bits().into(), len].map(u64::to_le_bytes));
            state.requests[request].total_bytes = id.bits().into();
            // SAFETY: the end stays in its place, and its greeting is left alone, until its introduction is over.
            Ok((id, unsafe { BufferMut::bytes((&raw mut end.greeting).cast(), size_of_val(&end.greeting)) }))
        });
        added.inspect_err(|_| self.state.remove_request(request))
    }

    fn introduce(&mut self, id: Id<End>, request: Request) -> Id<Request> {
        let request = self.state.add_request(request);
        self.partitions(|service, _| service.ends[id].introduction = Some(request));
        request
    }

    fn end_of(&self, request: RequestId) -> Result<Id<End>> {
        let found = self.state.users_request(request)?;
        end_of(found.total_bytes).filter(|_| found.is_partitioned()).ok_or(NOT_PARTITIONED)
    }

    /// Whether it is the persistent request that stands for a partitioned one to or from nobody.
    fn is_for_nobody(&self, request: RequestId) -> bool {
        let found = self.state.users_request(request);
        matches!(found, Ok(Request { persistent: true, operation: Operation::Finished(_), .. }))
    }

    #[cold]
    pub(super) fn start_partitioned(&mut self, request: Id<Request>) {
        if let Ok(id) = self.end_of(RequestId(request)) {
            self.partitions(|service, cx| service.start(cx, id, request));
        }
    }

    #[cold]
    pub(super) fn free_partitioned(&mut self, request: RequestId) -> Result<()> {
        if self.is_pending(request) {
            return Err(Error::invalid(Argument::Request, "an active partitioned request cannot be freed"));
        }
        let id = self.end_of(request)?;
        self.partitions(|service, Cx(state)| {
            service.ends[id].request = None;
            service.remove_if_unused(state, id);
        });
        Ok(())
    }

    /// Says that these partitions of an active send are ready, and sends them if their receive has started. After an
    /// error none of them is.
    pub fn mark_ready(
        &mut self,
        request: RequestId,
        partitions: impl Iterator<Item = u32> + Clone,
    ) -> Result<()> {
        if self.is_for_nobody(request) {
            return Ok(());
        }
        let id = self.end_of(request)?;
        if matches!(self.state.requests[request.0].phase, Phase::Inactive) {
            return Err(Error::invalid(Argument::Request, "the request is inactive; start it first"));
        }
        let is_granted = self.partitions(|service, cx| {
            let End { progress, side: Side::Send { order, ready, grant, .. }, .. } = &mut service.ends[id]
            else {
                return Err(NOT_PARTITIONED);
            };
            let (before, is_granted) = (*ready, grant.is_some());
            for partition in partitions {
                let rule = match progress.get_mut(partition as usize) {
                    Some(is_ready @ 0) => {
                        (*is_ready, order[*ready as usize], *ready) = (1, partition, *ready + 1);
                        continue;
                    }
                    Some(_) => "a partition may be marked ready only once in a round",
                    None => NO_SUCH_PARTITION,
                };
                order[before as usize..*ready as usize]
                    .iter()
                    .for_each(|&undone| progress[undone as usize] = 0);
                *ready = before;
                return Err(Error::invalid_value(Argument::Other, partition as i32, rule));
            }
            service.wake(cx, id);
            Ok(is_granted)
        })?;
        // The grant may be here already, and a frame that is queued needs a poll to leave.
        if !is_granted || self.state.services.owes_frames {
            self.state.poll_aside(&mut self.transport);
        }
        Ok(())
    }

    /// Whether a partition of a receive is in its buffer. It is, unless the request is pending. It does not poll.
    pub fn has_arrived(&mut self, request: RequestId, partition: u32) -> Result<bool> {
        if self.is_for_nobody(request) {
            return Ok(true);
        }
        let (id, is_pending) = (self.end_of(request)?, self.is_pending(request));
        let arrived = self.partitions(|service, _| match &service.ends[id] {
            end @ End { side: Side::Receive { .. }, progress, .. } => {
                let outside = Error::invalid_value(Argument::Other, partition as i32, NO_SUCH_PARTITION);
                progress.get(partition as usize).map(|&bytes| end.is_whole(bytes)).ok_or(outside)
            }
            _ => Err(NOT_PARTITIONED),
        })?;
        // After a failure it never will, and a program that loops on this must learn so.
        let error = self.outcome(request).ok().and_then(|outcome| outcome.error);
        match error.filter(|_| !arrived && self.progress(request) == Ok(super::Progress::Complete)) {
            Some(error) => Err(error),
            None => Ok(arrived || !is_pending),
        }
    }
}

impl Inspection<'_, '_> {
    /// For a partitioned request, how many of its partitions are ready or have arrived, and how many it has.
    pub fn partitions(self, RequestId(request): RequestId) -> Option<(usize, usize)> {
        let found = self.0.requests.get(request).filter(|found| found.is_partitioned())?;
        let end = self.0.services.get::<Partitions>()?.ends.get(end_of(found.total_bytes)?)?;
        let done = match end.side {
            Side::Send { ready, .. } => ready as usize,
            Side::Receive { .. } | Side::Withdrawn => {
                end.progress.iter().filter(|&&bytes| end.is_whole(bytes)).count()
            }
        };
        Some((done, end.progress.len()))
    }
}

const NO_SUCH_PARTITION: &str = "the request has no such partition";
