//! A shortcut for waiting on several requests, which takes a run of messages straight from the transport.

use crate::engine::request::Owner;
use crate::engine::store::cost;
use crate::engine::task::MAX_AWAITED_BYTES;
use crate::engine::{Engine, Operation, Request, RequestId, State};
use crate::memory::{Id, List};
use crate::transport::{Flow, Transport};
use crate::wire::Frame;
use crate::{Rank, SMALL_CODE, Status};

/// A halo exchange has about so many, and wants each at once.
const RECEIVES_WITHOUT_PAUSE: u32 = 4;
const PAUSES_PER_RECEIVE: u32 = 4;
const MAX_PAUSES: u32 = 28;

impl<T: Transport> Engine<'_, T> {
    /// Ends requests one after the other, for a caller that would block on them all. It gives each one's
    /// status to `ended`, which names the next. It stops at the first that [`try_finish`](Self::try_finish)
    /// declines, unless that is the oldest pending receive, and its message is the next to come from its
    /// source within the engine's [spin count](Self::set_spin_count).
    #[cfg_attr(unix, inline(always))]
    pub fn try_wait(&mut self, first: RequestId, mut ended: impl FnMut(Status) -> Option<RequestId>) {
        let mut next = Some(first).filter(|_| !SMALL_CODE);
        while let Some(request) = next {
            next = if self.state.posted.oldest_unindexed() == Some(request.0) {
                self.state.receive_run(&mut self.transport, request.0, &mut ended)
            } else if let Some(status) = self.try_finish(request) {
                ended(status)
            } else {
                None
            };
        }
    }
}

impl State<'_> {
    /// Ends the oldest receives, from `first` on, as long as they are wanted in order, are on its communicator
    /// and match what has come from its source. Returns the request that is wanted next, if `first` has ended.
    #[cfg_attr(unix, inline(always))]
    fn receive_run(
        &mut self,
        transport: &mut impl Transport,
        first: Id<Request>,
        ended: &mut impl FnMut(Status) -> Option<RequestId>,
    ) -> Option<RequestId> {
        let Request { peer, comm, key, ref operation, .. } = self.requests[first];
        let may_come_whole =
            matches!(operation, Operation::Receive { into, .. } if into.len() <= MAX_AWAITED_BYTES);
        if key.source == Rank::ANY || !may_come_whole || self.has_deferred {
            return None;
        }
        let Self { requests, peers, budget, spin_count, .. } = self;
        let (requests, receive_credit) = (&mut requests.entries(), &mut peers.recent(peer)?.receive_credit);
        let ample = receive_credit.ample();
        let (mut oldest, mut wanted, mut count, mut credit) = (Some(first), None, 0, ample);
        transport.receive_direct(
            peer,
            *spin_count,
            #[cfg_attr(unix, inline(always))]
            |frame| {
                let id = oldest?;
                let request = &requests[id];
                let (found, data) = Frame::parse_plain_eager(frame)?;
                let (found, bytes) = (found.key, data.len() as u64);
                let Operation::Receive { into, .. } = request.operation else { return None };
                let is_plain = request.owner == Owner::User && !request.persistent && into.region().is_some();
                if !is_plain || request.comm != comm || bytes > into.len() {
                    return None;
                }
                if request.key != found && !request.key.accepts(found) {
                    return None;
                }
                credit = credit.checked_sub(cost(data.len()))?;
                (oldest, count) = (List::after(requests, id), count + 1);
                requests.remove(id);
                into.unpack(0, data);
                wanted = ended(Status { source: found.source, tag: found.tag, bytes, cancelled: false });
                Some(if wanted.map(|wanted| wanted.0) == oldest { Flow::More } else { Flow::Enough })
            },
        );
        if let Some(comm) = comm.filter(|_| count > 0) {
            receive_credit.spend(ample - credit);
            budget.put_back(ample - credit);
            self.posted.cut_before(requests, oldest, count);
            self.spare_requests += count;
            self.comms[comm].ref_count -= count - 1;
            self.release_comm(comm);
            if oldest.is_some_and(|next| wanted == Some(RequestId(next)) && self.requests[next].peer == peer)
            {
                self.let_sender_ahead();
            }
        }
        wanted
    }

    /// Pauses a receiver that has caught up with a stream of which much is still to come. Watching the line
    /// that the sender writes next would cost the sender a trip between their caches for every message.
    fn let_sender_ahead(&self) {
        let receives = self.posted.unindexed_len().saturating_sub(RECEIVES_WITHOUT_PAUSE);
        let pauses = (PAUSES_PER_RECEIVE * receives.min(self.spin_count)).min(MAX_PAUSES);
        (0..pauses).for_each(|_| core::hint::spin_loop());
    }
}
