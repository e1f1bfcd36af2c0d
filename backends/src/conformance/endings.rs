//! Goodbyes, deaths and disconnects.

use std::time::{Duration, Instant};
use std::vec::Vec;

use dunlin_core::transport::{Loss, Sent, Transport};

use super::job::{Job, Kind, peer};

/// Sends what the link takes of a burst, without a poll.
fn burst<T: Transport>(job: &mut Job<T>, from: usize, to: usize) {
    let limit = job.limit(from, to);
    job.send(from, to, 8);
    for len in [limit, 1, limit / 2, 8].into_iter().cycle().take(40) {
        let _ = job.try_send(Kind::Frame, from, to, len);
    }
}

fn assert_ended<T: Transport>(job: &mut Job<T>, rank: usize, gone: usize, loss: Loss) {
    assert_eq!(job.await_loss(rank, gone), loss);
    assert_eq!(job.logs[rank].awaits(gone), 0, "frames that were missing when the loss was reported");
    assert_eq!(job.try_send(Kind::Frame, rank, gone, 1), Sent::Full, "a send to a lost peer");
}

/// All that a rank sent before `leave` arrives, then `Left`: on an old link with unread frames coming the
/// other way, and on a new one.
pub fn a_goodbye_follows_all_that_was_sent<T: Transport>(make: impl FnOnce(usize) -> Vec<T>) {
    let mut job = Job::new(3, make);
    job.introduce(0, 1);
    burst(&mut job, 0, 1);
    burst(&mut job, 0, 2);
    let _ = job.try_send(Kind::Frame, 1, 0, 8);
    job.until("the goodbye", |job| job.at(0).leave());
    job.end(0);
    assert_ended(&mut job, 1, 0, Loss::Left);
    assert_ended(&mut job, 2, 0, Loss::Left);
    job.introduce(1, 2);
}

/// Ranks that leave together, each dropped as soon as it may be, neither hang nor look dead.
pub fn everyone_can_leave_at_once<T: Transport>(make: impl FnOnce(usize) -> Vec<T>) {
    const RANKS: usize = 4;
    let mut job = Job::new(RANKS, make);
    for rank in 0..RANKS {
        job.introduce(rank, (rank + 1) % RANKS);
    }
    for rank in 0..RANKS {
        burst(&mut job, rank, (rank + 1) % RANKS);
    }
    let mut staying = Vec::from_iter(0..RANKS);
    job.until("everyone's goodbye", |job| {
        staying.retain(|&rank| {
            let left = job.at(rank).leave();
            if left {
                job.end(rank);
            }
            !left
        });
        staying.is_empty()
    });
    for log in &job.logs {
        assert!(log.lost.values().all(|&loss| loss == Loss::Left), "losses: {:?}", log.lost);
    }
}

/// A peer that does not poll, whether known or not, is not lost however often it is checked.
pub fn checks_do_not_harm_the_living<T: Transport>(make: impl FnOnce(usize) -> Vec<T>) {
    let mut job = Job::new(3, make);
    job.introduce(0, 1);
    for _ in 0..200 {
        job.at(0).check(peer(1));
        job.at(0).check(peer(2));
        job.poll(0);
    }
    job.introduce(2, 0);
    job.introduce(1, 0);
    job.finish();
}

/// What had left a rank before it died arrives, then `Died`. Other links go on.
pub fn a_death_follows_all_that_had_left<T: Transport>(make: impl FnOnce(usize) -> Vec<T>) {
    let mut job = Job::new(3, make);
    job.introduce(0, 1);
    job.introduce(1, 2);
    job.logs[1].always_enough = true;
    for len in 1..40 {
        job.send(0, 1, len);
    }
    job.until("the queue to drain", |job| job.logs[0].undrained.is_empty());
    job.end(0);
    assert_ended(&mut job, 1, 0, Loss::Died);
    job.introduce(1, 2);
}

/// A rank that died before any contact is found out by `check`.
pub fn a_check_finds_a_dead_stranger<T: Transport>(make: impl FnOnce(usize) -> Vec<T>) {
    let mut job = Job::new(2, make);
    job.end(0);
    let loss = job.await_loss(1, 0);
    assert!(matches!(loss, Loss::Died | Loss::Unreachable), "a death was reported as {loss:?}");
}

/// Both ends see `Left`, after all that came before. Other links go on.
pub fn a_disconnect_closes_one_link<T: Transport>(make: impl FnOnce(usize) -> Vec<T>) {
    let mut job = Job::new(3, make);
    job.introduce(0, 1);
    burst(&mut job, 0, 1);
    job.at(0).disconnect(peer(1));
    assert_ended(&mut job, 1, 0, Loss::Left);
    job.until("the link to close", |job| job.logs[0].lost.contains_key(&peer(1)));
    assert_eq!(job.logs[0].lost[&peer(1)], Loss::Left);
    job.introduce(0, 2);
    job.introduce(1, 2);
}

/// Goodbyes that cross lose nothing in either direction, even on a link that is still being made.
pub fn both_ends_can_disconnect_at_once<T: Transport>(make: impl FnOnce(usize) -> Vec<T>) {
    let mut job = Job::new(2, make);
    burst(&mut job, 0, 1);
    burst(&mut job, 1, 0);
    job.at(0).disconnect(peer(1));
    job.at(1).disconnect(peer(0));
    job.until("the link to close", |job| job.logs.iter().all(|log| !log.lost.is_empty()));
    for (rank, other) in [(0, 1), (1, 0)] {
        assert_eq!(job.logs[rank].lost[&peer(other)], Loss::Left);
        assert_eq!(job.logs[rank].awaits(other), 0, "frames that were missing at the goodbye");
    }
}

/// A peer that never polls again is reported lost once it is abandoned. Other links go on.
pub fn a_stalled_peer_can_be_abandoned<T: Transport>(make: impl FnOnce(usize) -> Vec<T>) {
    let mut job = Job::new(3, make);
    job.introduce(0, 1);
    burst(&mut job, 0, 1);
    job.at(0).abandon(peer(1));
    let deadline = Instant::now() + Duration::from_secs(10);
    while !job.logs[0].lost.contains_key(&peer(1)) {
        assert!(Instant::now() < deadline, "the loss waits for the abandoned peer");
        job.poll(0);
    }
    assert_eq!(job.try_send(Kind::Frame, 0, 1, 1), Sent::Full, "a send to an abandoned peer");
    job.end(1);
    job.introduce(0, 2);
}
