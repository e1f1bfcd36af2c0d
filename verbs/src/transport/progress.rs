//! What a poll does, and how a process sleeps between polls.

use std::os::fd::AsRawFd;

use dunlin_core::transport::{Flow, Loss, Moved, Peer, Sink, Transfer, Transport, Wake};
use rustix::event::epoll;

use super::Verbs;
use super::links::{Links, Way, entry, find};
use crate::sys::{self, Event, Inbox};

/// The most polls in a row that find work on the card, and so do not look at the channel.
const MAX_SKIPS: u8 = 8;

impl<T: Transport> Verbs<T> {
    #[inline]
    pub(super) fn progress(&mut self, sink: &mut impl Sink) -> bool {
        let mut failures = Vec::new();
        let completions = self.links.take_completions(&mut failures, sink);
        let mut worked = completions > 0;
        if worked && self.skips < MAX_SKIPS && failures.is_empty() {
            self.skips += 1;
        } else {
            self.skips = 0;
            worked |= self.channel.poll(&mut Listener { links: &mut self.links, sink });
        }
        // Only now, since the channel may know that the peer has gone, and the card is not to blame.
        for (index, cause) in failures {
            self.links.fail(index, &cause);
        }
        if completions < Inbox::BATCH {
            self.links.expire_pings();
        }
        worked |= self.links.attend(&mut self.channel);
        worked | (self.links.has_endings() && self.links.finish_endings(completions < Inbox::BATCH, sink))
    }

    pub(super) fn arrange_wake(&mut self) -> Wake {
        if self.links.breakdown.is_none() {
            self.links.hear_alarms();
            if let Err(error) = self.links.inbox.arm() {
                self.links.break_down(&error);
            }
        }
        if self.links.breakdown.is_some() {
            // They may be readable for ever.
            for descriptor in self.links.inbox.descriptors() {
                let _ = epoll::delete(&self.watched, descriptor);
            }
        }
        if self.links.has_endings() {
            return Wake::Now;
        }
        match self.channel.prepare_sleep() {
            Wake::Descriptor(descriptor) if self.channel_descriptor != Some(descriptor) => {
                if sys::watch(&self.watched, descriptor).is_err() {
                    return Wake::Unknown;
                }
                self.channel_descriptor = Some(descriptor);
            }
            Wake::Descriptor(_) | Wake::Arranged => {}
            other => return other,
        }
        Wake::Descriptor(self.watched.as_raw_fd())
    }
}

impl Links {
    #[inline]
    fn take_completions(&mut self, failures: &mut Vec<(u32, String)>, sink: &mut impl Sink) -> usize {
        if self.breakdown.is_some() {
            return 0;
        }
        let Self { inbox, outbox, entries, numbers, .. } = self;
        // What needs all of `self` waits until the inbox has been given back.
        let (mut busy, mut busy_count) = ([0; Inbox::BATCH], 0);
        let polled = inbox.poll(|pair, event| {
            let Some(index) = find(numbers, pair) else { return };
            let entry = entry(entries, index);
            if entry.is_abandoned() {
                return;
            }
            let link = &mut entry.link;
            match event {
                Event::Arrived(message) => link.receive(message, sink),
                Event::Goodbye => link.note_goodbye(),
                Event::Revoked(key) => link.note_revocation(key),
                Event::Done(id) => {
                    if let Err(error) = link.complete(outbox, id, sink) {
                        failures.push((index, error.to_string()));
                    }
                }
                Event::Failed(status) => failures.push((index, status.to_string())),
            }
            if link.is_busy() {
                busy[busy_count] = index;
                busy_count += 1;
            }
        });
        for &index in &busy[..busy_count] {
            self.list(index);
        }
        polled.inspect_err(|error| self.break_down(error)).unwrap_or(0)
    }
}

/// Keeps what the channel finds about queue pairs, and passes on the rest.
struct Listener<'a, S> {
    links: &'a mut Links,
    sink: &'a mut S,
}

impl<S: Sink> Sink for Listener<'_, S> {
    #[inline]
    fn frame(&mut self, from: Peer, frame: &[u8]) -> Flow {
        if self.links.hear(from, frame) { self.sink.frame(from, frame) } else { Flow::More }
    }

    fn drained(&mut self, peer: Peer) {
        if matches!(self.links.way(peer), Way::Channel) {
            self.sink.drained(peer);
        }
    }

    fn moved(&mut self, transfer: Transfer, outcome: Moved) {
        self.sink.moved(transfer, outcome);
    }

    fn lost(&mut self, peer: Peer, loss: Loss) {
        if self.links.hear_of_loss(peer, loss) {
            self.sink.lost(peer, loss);
        }
    }
}
