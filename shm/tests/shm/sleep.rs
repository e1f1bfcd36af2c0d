//! Every way to sleep has a wake-up. The ranks here sleep whenever they have nothing to do.

use std::thread;
use std::time::{Duration, Instant};

use dunlin_core::transport::{Loss, Peer, Transport, Wake};
use dunlin_shm::Segment;

use crate::rig::{PATIENCE, REFUSE, Rank, Second, filter};

fn volley(rank: &mut Rank, peer: u32) {
    for round in 0..2000u32 {
        if peer == 1 {
            rank.send(peer, &round.to_ne_bytes());
        }
        assert_eq!(rank.receive(), round.to_ne_bytes());
        if peer == 0 {
            rank.send(peer, &round.to_ne_bytes());
        }
    }
}

fn volley_with(attach_second: fn(&Segment) -> Rank) {
    let (segment, second) = Second::start(2, |segment| volley(&mut attach_second(&segment), 0));
    volley(&mut Rank::new(&segment, 0), 1);
    second.succeeds();
}

#[test]
fn two_sleepers_wake_each_other() {
    volley_with(|segment| Rank::new(segment, 1));
}

#[test]
fn a_crowded_rank_never_calls_membarrier() {
    volley_with(|segment| {
        filter(libc::SYS_membarrier, libc::SECCOMP_RET_KILL_PROCESS);
        Rank::with(segment, 1, |it| it.crowded = true)
    });
}

#[test]
fn a_polling_rank_never_calls_membarrier_and_wakes_a_sleeper() {
    let (segment, second) = Second::start(2, |segment| {
        filter(libc::SYS_membarrier, libc::SECCOMP_RET_KILL_PROCESS);
        let mut rank = Rank::with(&segment, 1, |it| it.never_sleeps = true);
        for _ in 0..2000 {
            while !rank.poll() || rank.log.frames.is_empty() {
                thread::yield_now();
            }
            let (_, frame) = rank.log.frames.remove(0);
            assert!(rank.try_send(0, &frame));
        }
    });
    volley(&mut Rank::new(&segment, 0), 1);
    second.succeeds();
}

#[test]
fn polling_ranks_that_sleep_after_all_nap_at_first_and_are_then_woken() {
    let segment = Segment::create(2).unwrap();
    let [mut first, mut second] =
        [0, 1].map(|index| Rank::with(&segment, index, |it| it.never_sleeps = true));
    assert_eq!(first.shm.prepare_sleep(), Wake::Unknown);
    thread::sleep(Duration::from_millis(100));
    assert_eq!(first.shm.prepare_sleep(), Wake::Arranged);
    thread::scope(|scope| {
        scope.spawn(|| volley(&mut second, 0));
        volley(&mut first, 1);
    });
}

#[test]
fn membarrier_is_refused_in_one_process() {
    volley_with(|segment| {
        filter(libc::SYS_membarrier, REFUSE);
        Rank::new(segment, 1)
    });
}

#[test]
fn membarrier_is_refused_after_attaching() {
    volley_with(|segment| {
        let rank = Rank::new(segment, 1);
        filter(libc::SYS_membarrier, REFUSE);
        rank
    });
}

#[test]
fn one_rank_sleeps_on_a_descriptor() {
    volley_with(|segment| {
        let mut rank = Rank::new(segment, 1);
        rank.shm.wake_by_descriptor(true).unwrap();
        rank
    });
}

fn is_readable(wake: Wake) -> bool {
    let Wake::Descriptor(fd) = wake else { panic!("{wake:?} is no descriptor") };
    // SAFETY: the call writes only the one entry.
    unsafe { libc::poll(&mut libc::pollfd { fd, events: libc::POLLIN, revents: 0 }, 1, 0) == 1 }
}

#[test]
fn one_sender_wakes_hundreds_of_slow_descriptors() {
    let segment = Segment::create(400).unwrap();
    let mut sleepers =
        Vec::from_iter((0..400).map(|index| Rank::with(&segment, index, |it| it.crowded = true)));
    let mut sender = sleepers.pop().unwrap();
    for (index, sleeper) in (0..).zip(&mut sleepers) {
        sleeper.shm.wake_by_descriptor(true).unwrap();
        let wake = sleeper.shm.prepare_sleep();
        assert!(!is_readable(wake));
        sender.send(index, b"up");
        assert!(is_readable(wake));
    }
    assert_eq!(sleepers[0].receive(), b"up");
    assert!(!is_readable(sleepers[0].shm.prepare_sleep()));
}

#[test]
fn a_full_inbox_wakes_all_its_held_up_senders_but_few_in_vain() {
    const FRAMES_EACH: usize = 12;
    let segment = Segment::create(600).unwrap();
    let mut ranks = (0..600).map(|index| Rank::with(&segment, index, |it| it.crowded = true));
    let mut receiver = ranks.next().unwrap();
    let mut senders = Vec::from_iter(ranks.map(|rank| (rank, FRAMES_EACH)));
    let (mut frames, mut turns) = (senders.len() * FRAMES_EACH, 0);
    for round in 0..senders.len() * FRAMES_EACH {
        for (index, (sender, unsent)) in senders.iter_mut().enumerate().filter(|(_, sender)| sender.1 > 0) {
            // One that is held up runs only when it has been told of room.
            if round == 0 || sender.poll() {
                turns += 1;
                while *unsent > 0 && sender.try_send(0, b"report") {
                    *unsent -= 1;
                }
                // These give up, and go to sleep with their names still among those held up.
                if (100..400).contains(&index) {
                    frames -= std::mem::take(unsent);
                }
                assert_eq!(sender.shm.prepare_sleep(), Wake::Arranged);
                assert!(*unsent == 0 || !sender.try_send(0, b"report"));
            }
        }
        while receiver.poll() {}
        if receiver.log.frames.len() == frames {
            return assert!(turns < 2 * senders.len(), "{turns} turns");
        }
    }
    panic!("a held-up sender was never called");
}

#[test]
fn another_thread_ends_the_sleep() {
    let mut rank = Rank::new(&Segment::create(1).unwrap(), 0);
    let (doorbell, began) = (rank.shm.doorbell(), Instant::now());
    for round in 0..200 {
        rank.shm.wake_by_descriptor(round % 2 == 0).unwrap();
        assert_ne!(rank.shm.prepare_sleep(), Wake::Now);
        thread::scope(|scope| {
            scope.spawn(|| doorbell.ring());
            doorbell.wait(PATIENCE);
        });
        assert!(began.elapsed() < PATIENCE);
    }
}

#[test]
fn held_up_senders_are_woken_and_keep_their_order() {
    const SENDERS: u32 = 24; // More than there are rings.
    const FRAMES: usize = 300;
    let frame = |number: usize| vec![number as u8; [8, 60, 61, 3000, 16_448][number % 5]];
    let segment = Segment::create(SENDERS + 1).unwrap();
    let mut receiver = Rank::new(&segment, 0);
    thread::scope(|scope| {
        for index in 1..=SENDERS {
            let mut sender = Rank::with(&segment, index, |it| it.crowded = index % 2 == 0);
            scope.spawn(move || (0..FRAMES).for_each(|number| sender.send(0, &frame(number))));
        }
        let mut counts = [0; SENDERS as usize + 1];
        receiver.until(|rank| {
            for (from, bytes) in rank.log.frames.drain(..) {
                assert!(bytes == frame(counts[from.index()]));
                counts[from.index()] += 1;
            }
            counts[1..].iter().all(|&count| count == FRAMES)
        });
    });
}

#[test]
fn a_held_up_sender_is_woken_when_its_peer_leaves() {
    let segment = Segment::create(2).unwrap();
    let [mut leaver, mut sender] = [0, 1].map(|index| Rank::new(&segment, index));
    while sender.try_send(0, &[0; 1000]) {}
    thread::scope(|scope| {
        scope.spawn(|| leaver.shm.leave());
        sender.until(|rank| !rank.log.losses.is_empty());
    });
    assert_eq!(sender.log.losses, [(Peer(0), Loss::Left)]);
}
