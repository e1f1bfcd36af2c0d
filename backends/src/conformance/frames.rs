//! Order, limits, back-pressure and fairness.

use std::vec::Vec;

use dunlin_core::transport::{MIN_FRAME_LIMIT, Sent, Transport};

use super::job::{Job, Kind, peer};
use fastrand::Rng;

/// A link that takes more than this from a sender has no back-pressure.
const MAX_LINK_BYTES: usize = 256 << 20;

/// Every small length, those around each power of two, and the limit itself.
pub fn frames_of_every_size_arrive_in_order<T: Transport>(make: impl FnOnce(usize) -> Vec<T>) {
    let mut job = Job::new(2, make);
    for (from, to) in [(0, 1), (1, 0)] {
        let limit = job.limit(from, to);
        let edges = (9..=limit.ilog2()).flat_map(|bit| (1 << bit) - 9..=(1 << bit) + 1);
        for len in (1..500).chain(edges).chain(limit - 9..=limit).filter(|&len| len <= limit) {
            job.send(from, to, len);
        }
        assert_eq!(job.limit(from, to), limit, "the frame limit changed");
    }
    job.finish();
}

/// `send_fragment` and `send` share one order, also with two senders.
pub fn pieces_keep_their_place_among_frames<T: Transport>(make: impl FnOnce(usize) -> Vec<T>) {
    let mut job = Job::new(3, make);
    let mut random = Rng::with_seed(1);
    for _ in 0..400 {
        let from = random.usize(1..=2);
        let (kind, limit) = if random.bool() {
            (Kind::Fragment, job.at(from).fragment_limit(peer(0), 1 << random.usize(..34)))
        } else {
            (Kind::Frame, job.limit(from, 0))
        };
        assert!(limit >= MIN_FRAME_LIMIT, "a piece limit of {limit}");
        let len = [limit, random.usize(1..=limit), random.usize(1..=MIN_FRAME_LIMIT)][random.usize(..3)];
        job.send_as(kind, from, 0, len);
    }
    job.finish();
}

/// Each sender's frames stay in order while eleven of them compete.
pub fn many_senders_reach_one_receiver<T: Transport>(make: impl FnOnce(usize) -> Vec<T>) {
    let mut job = Job::new(12, make);
    let mut random = Rng::with_seed(2);
    for _ in 0..3000 {
        let from = random.usize(1..=11);
        let limit = job.limit(from, 0).min(2000);
        job.send(from, 0, random.usize(1..=limit));
    }
    job.finish();
}

/// Every pair makes first contact from both ends at once, then traffic and polls come at random.
pub fn all_pairs_talk_at_once<T: Transport>(make: impl FnOnce(usize) -> Vec<T>) {
    const RANKS: usize = 5;
    let mut job = Job::new(RANKS, make);
    for from in 0..RANKS {
        for step in 1..RANKS {
            job.send(from, (from + step) % RANKS, 8);
        }
    }
    let mut random = Rng::with_seed(3);
    for _ in 0..4000 {
        let from = random.usize(..RANKS);
        let to = (from + 1 + random.usize(..RANKS - 1)) % RANKS;
        let limit = if random.u8(..100) < 5 { job.limit(from, to) } else { MIN_FRAME_LIMIT };
        let _ = job.try_send(Kind::Frame, from, to, random.usize(1..=limit));
        if random.u8(..100) < 30 {
            job.poll(random.usize(..RANKS));
        }
    }
    job.finish();
}

/// A receiver that does not poll fills its link, which holds up no other link and loses nothing.
pub fn a_full_link_recovers<T: Transport>(make: impl FnOnce(usize) -> Vec<T>) {
    let mut job = Job::new(3, make);
    job.introduce(0, 1);
    job.introduce(0, 2);
    let limit = job.limit(0, 1);
    for len in [limit, limit / 3] {
        let (mut taken, mut refusals) = (0, 0);
        while refusals < 20 {
            match job.try_send(Kind::Frame, 0, 1, len) {
                Sent::Full => refusals += 1,
                _ => taken += len,
            }
            job.poll(0);
            assert!(taken < MAX_LINK_BYTES, "the link never became full");
        }
        job.drive(&[0, 2], "room on another link", |job| job.try_send(Kind::Frame, 0, 2, 8) != Sent::Full);
        job.drive(&[0, 2], "a frame on another link", |job| job.logs[2].awaits(0) == 0);
        job.send(0, 1, len);
        job.settle();
    }
    job.finish();
}

/// Frames that are `Gone`, or `Queued` and then drained, arrive while their sender does nothing.
pub fn what_has_left_needs_no_more_polls<T: Transport>(make: impl FnOnce(usize) -> Vec<T>) {
    let mut job = Job::new(2, make);
    let limit = job.limit(0, 1);
    for (burst, len) in [(1, 1), (1, limit), (2, 8), (70, 8), (9, limit), (1, 8)] {
        for _ in 0..burst {
            job.send(0, 1, len);
        }
        job.until("the queue to drain", |job| job.logs[0].undrained.is_empty());
        job.drive(&[1], "frames that had left", |job| job.logs[1].awaits(0) == 0);
    }
    job.finish();
}

/// `drained` comes even though the sender always has more.
pub fn a_steady_stream_is_drained<T: Transport>(make: impl FnOnce(usize) -> Vec<T>) {
    let mut job = Job::new(2, make);
    let len = job.limit(0, 1);
    let mut rounds = 0;
    job.until("`drained` under a steady stream", |job| {
        rounds += 1;
        let log = &job.logs[0];
        if rounds > 10 && (log.drains > 3 || log.undrained.is_empty()) {
            return true;
        }
        for _ in 0..16 {
            let _ = job.try_send(Kind::Frame, 0, 1, len);
        }
        false
    });
    job.finish();
}

/// A sink that has had enough after every frame still gets them all.
pub fn enough_loses_nothing<T: Transport>(make: impl FnOnce(usize) -> Vec<T>) {
    let mut job = Job::new(3, make);
    job.logs[0].always_enough = true;
    for round in 0..600 {
        job.send(1 + round % 2, 0, 1 + round % MIN_FRAME_LIMIT);
    }
    job.finish();
}

/// A quiet peer, known or new, is heard while another never lets up.
pub fn a_flood_starves_nobody<T: Transport>(make: impl FnOnce(usize) -> Vec<T>) {
    let mut job = Job::new(4, make);
    job.introduce(0, 1);
    job.introduce(0, 2);
    for (always_enough, flooder, quiet) in [(true, 1, 2), (true, 2, 1), (false, 1, 2), (true, 1, 3)] {
        job.logs[0].always_enough = always_enough;
        let (mut rounds, mut sent) = (0, false);
        job.until("a frame beside a flood", |job| {
            for _ in 0..4 {
                let _ = job.try_send(Kind::Frame, flooder, 0, 16);
            }
            rounds += 1;
            sent = sent || (rounds > 50 && job.try_send(Kind::Frame, quiet, 0, 8) != Sent::Full);
            sent && job.logs[0].awaits(quiet) == 0
        });
        job.settle();
    }
    job.finish();
}

/// Polls stop reporting work once there is none, or no process could ever sleep.
pub fn an_idle_transport_says_so<T: Transport>(make: impl FnOnce(usize) -> Vec<T>) {
    let mut job = Job::new(2, make);
    job.introduce(0, 1);
    job.until("a hundred idle polls", |job| (0..100).all(|round| !job.poll(round % 2)));
    job.finish();
}
