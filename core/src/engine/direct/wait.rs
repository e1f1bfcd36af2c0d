//! A shortcut for waiting on several requests, which takes a run of messages straight from the transport.

use crate::engine::request::Owner;
use crate::engine::store::cost;
use crate::engine::task::MOST_AWAITED_BYTES;
use crate::engine::{Engine, Operation, Request, RequestId, State};
use crate::matching::Key;
use crate::memory::{Id, List};
use crate::transport::{Flow, Transport};
use crate::wire::Frame;
use crate::{Rank, SMALL_CODE, Status, Tag};

impl<T: Transport> Engine<'_, T> {
    /// Ends requests one after the other, for a caller that would block on them all. It gives each one's
    /// status to `ended`, which names the next. It stops at the first that [`try_finish`](Self::try_finish)
    /// declines, unless that is the oldest pending receive, and its message is the next to come from its
    /// source within the engine's [patience](Self::set_patience).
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
    /// Ends the oldest receives, from `first` on, as long as they are wanted in order and share its source.
    /// Returns the request that is wanted next, if `first` has ended.
    #[cfg_attr(unix, inline(always))]
    fn receive_run(
        &mut self,
        transport: &mut impl Transport,
        first: Id<Request>,
        ended: &mut impl FnMut(Status) -> Option<RequestId>,
    ) -> Option<RequestId> {
        let Request { peer, comm, key, ref operation, .. } = self.requests[first];
        let may_come_whole =
            matches!(operation, Operation::Receive { into, .. } if into.len() <= MOST_AWAITED_BYTES);
        if key.source == Rank::ANY || !may_come_whole || self.has_chores {
            return None;
        }
        let Self { requests, peers, budget, patience, .. } = self;
        let allowance = &mut peers.recent(peer)?.allowance;
        let (mut oldest, mut wanted, mut count) = (Some(first), None, 0);
        transport.receive_direct(
            peer,
            *patience,
            #[cfg_attr(unix, inline(always))]
            |frame| {
                let (id, (found, data)) = (oldest?, Frame::parse_message(frame, key.context, key.source)?);
                let (request, bytes, cost) = (&requests[id], data.len() as u64, cost(data.len()));
                let Operation::Receive { into, .. } = request.operation else { return None };
                let is_plain = request.owner == Owner::User && !request.persistent && into.region().is_some();
                if !is_plain
                    || request.key.tag != found && request.key.tag != Tag::ANY
                    || bytes > into.len()
                    || !allowance.spend_if_ample(cost)
                {
                    return None;
                }
                into.unpack(0, data);
                budget.put_back(cost);
                (oldest, count) = (List::after(requests, id), count + 1);
                requests.remove(id);
                wanted = ended(Status { source: key.source, tag: found, bytes, cancelled: false });
                let Some(next) = oldest.filter(|&next| wanted == Some(RequestId(next))) else {
                    return Some(Flow::Enough);
                };
                let Key { context, source, .. } = requests[next].key;
                Some(if context == key.context && source == key.source { Flow::More } else { Flow::Enough })
            },
        );
        if let Some(comm) = comm.filter(|_| count > 0) {
            self.posted.cut_before(&mut self.requests, oldest, count);
            self.spare_requests += count;
            self.comms[comm].holders -= count - 1;
            self.release_comm(comm);
        }
        wanted
    }
}
