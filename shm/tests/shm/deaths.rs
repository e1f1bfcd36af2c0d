//! Processes that end without a goodbye, and ones that only seem to.

use std::os::fd::AsFd;
use std::time::Instant;

use dunlin_core::transport::{Loss, Peer, Transport};
use dunlin_shm::Segment;

use crate::rig::{PATIENCE, Rank, Second, die};

fn killed_after_sending(wrapper: &[&str], cross_process_copy: bool) {
    let (segment, second) = Second::start_under(wrapper, 2, |segment| {
        let mut rank = Rank::with(&segment, 1, |it| it.cross_process_copy = cross_process_copy);
        rank.send(0, b"here");
        rank.receive();
        (0..100).for_each(|number| rank.send(0, &[number; 200]));
        std::process::exit(0);
    });
    let mut rank = Rank::new(&segment, 0);
    rank.receive();
    assert_eq!(rank.check(1), None);
    rank.send(1, b"go on");
    second.await_end();
    assert_eq!(rank.check(1), Some(Loss::Died));
    assert_eq!(rank.log.frames, Vec::from_iter((0..100).map(|number| (Peer(1), vec![number; 200]))));
}

#[test]
fn a_zombie_is_dead_and_its_frames_arrive() {
    killed_after_sending(&["env"], true);
}

#[test]
fn the_lock_alone_tells_life_from_death() {
    killed_after_sending(&["env"], false);
}

#[test]
#[ignore = "needs unshare, and leave to make namespaces"]
fn life_and_death_show_across_pid_namespaces() {
    killed_after_sending(
        &["unshare", "--user", "--map-current-user", "--pid", "--fork", "--kill-child"],
        true,
    );
}

/// Rank 1 dies holding a claim on rank 0's inbox, and rank 2 sends a frame behind it.
fn behind_a_dead_claim() -> (Rank, Rank) {
    let (segment, second) = Second::start(3, |segment| {
        let mut rank = Rank::new(&segment, 1);
        rank.send(0, b"whole");
        let _ = rank.shm.send(Peer(0), 5000, |_| die());
    });
    second.await_end();
    let (receiver, mut sender) = (Rank::new(&segment, 0), Rank::new(&segment, 2));
    sender.send(0, b"behind");
    (receiver, sender)
}

fn assert_claim_skipped(mut receiver: Rank, mut sender: Rank) {
    assert_eq!([receiver.receive(), receiver.receive()], [&b"whole"[..], b"behind"]);
    receiver.until(|rank| !rank.log.losses.is_empty());
    assert_eq!(receiver.log.losses, [(Peer(1), Loss::Died)]);
    for number in 0..30 {
        sender.send(0, &[number; 16_000]);
        assert_eq!(receiver.receive(), [number; 16_000]);
    }
}

#[test]
fn a_sleeper_skips_a_dead_claim() {
    let (receiver, sender) = behind_a_dead_claim();
    assert_claim_skipped(receiver, sender);
}

#[test]
fn a_spinner_skips_a_dead_claim() {
    let ((mut receiver, sender), began) = (behind_a_dead_claim(), Instant::now());
    while receiver.log.frames.len() < 2 {
        receiver.poll();
        assert!(began.elapsed() < PATIENCE);
    }
    assert_claim_skipped(receiver, sender);
}

#[test]
fn a_living_claimant_is_waited_for() {
    let segment = Segment::create(3).unwrap();
    let [mut receiver, mut slow, mut quick] = [0, 1, 2].map(|index| Rank::new(&segment, index));
    let _ = slow.shm.send(Peer(0), 4, |frame| {
        quick.send(0, b"quick");
        assert_eq!(receiver.check(1), None);
        assert!((0..10_000).all(|_| !receiver.poll()));
        frame.copy_from_slice(b"slow");
    });
    assert_eq!([receiver.receive(), receiver.receive()], [&b"slow"[..], b"quick"]);
}

#[test]
fn a_forked_child_neither_keeps_a_rank_alive_nor_ends_it() {
    let (segment, mut second) = Second::start(3, |segment| {
        let mut rank = Rank::new(&segment, 1);
        // SAFETY: this process's other thread only waits for the test, and holds no lock.
        if unsafe { libc::fork() } == 0 {
            drop(rank);
            let mut child = Rank::new(&segment, 2);
            child.send(0, b"dropped my copy");
            child.receive();
            // SAFETY: it ends the process.
            unsafe { libc::_exit(0) };
        }
        rank.receive();
    });
    let mut rank = Rank::new(&segment, 0);
    rank.receive();
    assert_eq!(rank.check(1), None);
    second.kill();
    let found = [rank.check(1), rank.check(2)];
    rank.send(2, b"end");
    assert_eq!(found, [Some(Loss::Died), None]);
}

#[test]
fn opening_a_segment_again_drops_no_lock() {
    let segment = Segment::create(2).unwrap();
    let [mut first, _second] =
        [0, 1].map(|index| Rank::with(&segment, index, |it| it.cross_process_copy = false));
    drop(Segment::open(segment.as_fd().try_clone_to_owned().unwrap()).unwrap());
    assert_eq!(first.check(1), None);
}

#[test]
fn a_rank_that_has_yet_to_attach_is_not_dead_and_gets_its_frames() {
    let segment = Segment::create(2).unwrap();
    let mut early = Rank::new(&segment, 0);
    (0..100).for_each(|number| early.send(1, &[number]));
    assert_eq!(early.check(1), None);
    let mut late = Rank::new(&segment, 1);
    (0..100).for_each(|number| assert_eq!(late.receive(), [number]));
}
