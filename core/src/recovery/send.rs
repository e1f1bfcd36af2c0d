//! Sends what a record owes.

use super::frame::{Frame, Lane, List, MAX_DATA_BYTES, Say, Vote};
use super::record::Record;
use super::sets::Set;
use crate::SMALL_CODE;
use crate::datatype::Buffer;
use crate::engine::service::{Cx, Outbox};
use crate::transport::{Loss, Sent};

impl Record {
    /// Returns whether all has been sent. A full link holds up no other, unless it is in the middle of a list.
    pub fn send_owed(&mut self, cx: &mut Cx, out: &mut Outbox) -> bool {
        if let Some((frame, to, from)) = self.unfinished.take()
            && frame.round == self.frame(cx, frame.say, frame.lane).round
        {
            self.send(cx, out, frame, to, from);
        }
        let mut is_done = true;
        for lane in Lane::ALL {
            is_done &= self.send_to_all(cx, out, Set::OwedDecision(lane), Say::Decision, lane);
            let round = self.rounds[lane as usize];
            if let Some(parent) = round.reported_to.filter(|_| round.owes_report) {
                let is_sent = self.send(cx, out, self.frame(cx, Say::Report, lane), parent, 0);
                self.rounds[lane as usize].owes_report = !is_sent;
                is_done &= is_sent;
            }
            is_done &= self.send_to_all(cx, out, Set::OwedAsk(lane), Say::Ask, lane);
        }
        if self.spares_connections {
            self.spare_connections(cx, out);
        }
        is_done &= self.send_to_all(cx, out, Set::OwedNews, Say::News, Lane::Agreement);
        is_done && self.unfinished.is_none()
    }

    /// Owes no news to those that it would have to connect to, but for its parent.
    fn spare_connections(&mut self, cx: &Cx, out: &Outbox) {
        let (mut from, parent) = (0, self.parent(Lane::Revocation));
        while let Some(member) = self.sets.next(Set::OwedNews, from) {
            if Some(member) != parent && out.must_connect(cx, cx.0.comms.peer_of_number(self.comm, member)) {
                self.sets.remove(Set::OwedNews, member);
            }
            from = member + 1;
        }
    }

    fn frame(&self, cx: &Cx, say: Say, lane: Lane) -> Frame {
        let (round, vote) = match say {
            Say::Decision => (self.rounds[lane as usize].over, self.decision),
            Say::Report if self.partner(lane).is_some() => {
                (self.next_round(lane), Vote { word: self.proposal, ..self.votes })
            }
            Say::Ask | Say::Report => (self.next_round(lane), self.votes),
            Say::News | Say::Unknown => (0, Vote::NONE),
        };
        // An outcast has revoked the communicator only for itself.
        let is_revoked = cx.0.comms[self.comm].health.is_revoked && !self.is_outcast;
        Frame { context: self.context, say, lane, round, is_revoked, vote }
    }

    #[inline]
    fn send_to_all(&mut self, cx: &mut Cx, out: &mut Outbox, owed: Set, say: Say, lane: Lane) -> bool {
        let mut from = 0;
        while let Some(member) = self.sets.next(owed, from) {
            if self.send(cx, out, self.frame(cx, say, lane), member, 0) {
                self.sets.remove(owed, member);
            }
            from = member + 1;
        }
        self.sets.is_empty(owed)
    }

    /// Returns `false` if none of it could be sent. What is left of it becomes `unfinished`.
    fn send(&mut self, cx: &mut Cx, out: &mut Outbox, frame: Frame, to: u32, mut from: u32) -> bool {
        if self.sets.contains(Set::Absent, to) {
            return true;
        } else if self.unfinished.is_some() {
            return false;
        }
        let is_verdict = (frame.say, frame.lane) == (Say::Decision, Lane::Agreement);
        let is_awaited = is_verdict || frame.say == Say::Report && self.partner(frame.lane).is_some();
        let peer = cx.0.comms.peer_of_number(self.comm, to);
        let mut room = [0; MAX_DATA_BYTES];
        let room = &mut room[..out.data_limit(peer).min(MAX_DATA_BYTES)];
        loop {
            let entries =
                self.sets.iter(if is_verdict { Set::Decided } else { Set::Absent }, from).map(|member| {
                    let death = cx.0.death_of(cx.0.comms.peer_of_number(self.comm, member));
                    (member, death.map_or(Loss::Left, |death| death.loss))
                });
            let (list, end) = List::write(room, from..self.size, entries);
            match out.send(cx, peer, frame.header(), list, Buffer::EMPTY) {
                Sent::Full => {
                    self.unfinished = (from > 0).then_some((frame, to, from));
                    return from > 0;
                }
                // The program may compute for long once its call returns. Firmware is not told when frames have left.
                Sent::Queued if is_awaited && !SMALL_CODE => _ = self.sets.insert(Set::Unflushed, to),
                Sent::Queued | Sent::Gone => {}
            }
            if end == self.size {
                return true;
            }
            from = end;
        }
    }

    /// Whether those who have reported will get the last agreement's decision without another poll.
    pub fn has_passed_on(&self) -> bool {
        self.sets.is_empty(Set::OwedDecision(Lane::Agreement))
            && self.sets.is_empty(Set::Unflushed)
            && self.unfinished.is_none_or(|(frame, ..)| frame.say != Say::Decision)
    }
}
