//! Sleep, and links that end while the job goes on.

use std::os::fd::BorrowedFd;

use dunlin_core::transport::{Loss, Peer, Transport, Wake};
use dunlin_uring_tcp::Identity;
use dunlin_verbs::Verbs;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::rig::{Rank, channels, device, job, pass, until};

/// Arranges a sleep, as a platform would. Returns what to wait on.
fn fall_asleep(rank: &mut Rank) -> i32 {
    let mut wake = Wake::Now;
    until(|| {
        wake = rank.transport.prepare_sleep();
        !rank.transport.poll(&mut rank.seen) && matches!(wake, Wake::Descriptor(fd) if !is_woken(fd, 0))
    });
    let Wake::Descriptor(descriptor) = wake else { unreachable!() };
    descriptor
}

fn is_woken(descriptor: i32, seconds: i64) -> bool {
    // SAFETY: the transport that named it is alive.
    let mut polled = [PollFd::from_borrowed_fd(unsafe { BorrowedFd::borrow_raw(descriptor) }, PollFlags::IN)];
    rustix::io::retry_on_intr(|| poll(&mut polled, Some(&Timespec { tv_sec: seconds, tv_nsec: 0 }))) == Ok(1)
}

/// Sends until the peer, which does not poll, has no more buffers. Returns the number of frames.
fn flood(rank: &mut Rank, peer: u32) -> usize {
    let (limit, mut frames, mut refusals) = (rank.transport.frame_limit(Peer(peer)), 0, 0);
    until(|| {
        while rank.send(peer, limit) {
            (frames, refusals) = (frames + 1, 0);
        }
        rank.poll();
        refusals += 1;
        refusals > 200
    });
    frames
}

#[test]
fn a_frame_room_and_a_death_each_end_a_sleep() {
    let [mut sleeper, mut other] = job();
    for frames in 1..4 {
        let descriptor = fall_asleep(&mut sleeper);
        assert!(other.send(0, 8) && is_woken(descriptor, 60));
        until(|| sleeper.poll().frames == frames);
    }
    let frames = other.seen.frames + flood(&mut sleeper, 1);
    let descriptor = fall_asleep(&mut sleeper);
    until(|| other.poll().frames == frames);
    assert!(is_woken(descriptor, 60));
    let descriptor = fall_asleep(&mut sleeper);
    drop(other);
    assert!(is_woken(descriptor, 60));
    until(|| !sleeper.poll().losses.is_empty());
    assert_eq!(sleeper.seen.losses, [Loss::Died]);
}

/// Each guest leaves all the buffers of both kinds in use, and the next gets as many.
#[test]
fn guests_that_die_or_are_removed_leave_no_buffer_behind() {
    let alone = |job| Rank::new(Verbs::new(device(|_| ()), channels(job, 1).remove(0)));
    let meet = |rank: &mut Rank, job, other: &Rank| {
        let address = other.transport.channel().address().clone();
        rank.transport.channel_mut().add_peer(Peer(1), Identity { job, rank: 0 }, address, 1).unwrap();
        rank.transport.forget(Peer(1));
    };
    let (mut host, mut floods) = (alone(1), Vec::new());
    for job in 2..6 {
        let mut guest = alone(job);
        meet(&mut host, job, &guest);
        meet(&mut guest, 1, &host);
        pass(&mut guest, 1, &mut host);
        pass(&mut host, 1, &mut guest);
        assert!(host.transport.reaches(Peer(1)));
        floods.push([flood(&mut host, 1), flood(&mut guest, 1)]);
        if job % 2 == 0 {
            drop(guest);
            until(|| host.poll().losses == [Loss::Died]);
            host.seen.losses.clear();
        } else {
            host.transport.channel_mut().remove_peer(Peer(1));
            host.transport.forget(Peer(1));
            until(|| !guest.poll().losses.is_empty());
            fall_asleep(&mut host);
        }
    }
    // Up to seven buffers wait to be posted together.
    let is_like_first = |flood: &[usize; 2]| (0..2).all(|way| flood[way].abs_diff(floods[0][way]) < 8);
    assert!(floods.iter().all(is_like_first), "{floods:?}");
}
