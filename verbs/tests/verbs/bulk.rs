//! Registrations and remote keys.

use std::fs::File;

use dunlin_core::transport::{Loss, Moved, Peer, Region, RemoteKey, RemoteMemory, Transfer};
use dunlin_verbs::Registered;
use memmap2::MmapOptions;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::rig::{Rank, job, lend, pass, pinned, until};

const LEN: usize = 1 << 20;

/// What an engine does for one large message from rank 0 to rank 1.
fn transfer([sender, receiver]: &mut [Rank; 2], source: &mut [u8], target: &mut [u8]) -> RemoteKey {
    let remote_key = sender.transport.register(Peer(1), lend(source)).expect("an offer");
    pass(sender, 1, receiver);
    assert!(receiver.transport.get(Peer(0), remote_key, lend(target), Transfer(0)));
    until(|| !receiver.poll().moves.is_empty());
    assert_eq!(std::mem::take(&mut receiver.seen.moves), [Moved::Whole]);
    pass(receiver, 0, sender);
    sender.transport.deregister(Peer(1), remote_key);
    assert!(source == target);
    remote_key
}

/// A read with this remote key moves nothing, and is a failed completion at one end and a loss at both.
fn assert_refused([sender, receiver]: &mut [Rank; 2], remote_key: RemoteKey, target: &mut [u8]) {
    target.fill(0);
    assert!(receiver.transport.get(Peer(0), remote_key, lend(target), Transfer(0)));
    until(|| !sender.poll().losses.is_empty() & !receiver.poll().losses.is_empty());
    assert_eq!([sender.seen.losses[0], receiver.seen.losses[0]], [Loss::Unreachable; 2]);
    let explanation = receiver.transport.explain_loss(Peer(0)).unwrap();
    assert!(explanation.contains("remote access error"), "{explanation}");
    assert!(receiver.seen.moves.is_empty() && target.iter().all(|&byte| byte == 0));
}

#[test]
fn an_ordinary_buffer_is_registered_for_one_move() {
    let (mut source, mut target) = (vec![5; LEN], vec![0; LEN]);
    let mut ranks = job();
    let before = pinned();
    let remote_key = transfer(&mut ranks, &mut source, &mut target);
    assert_eq!(pinned(), before);
    assert_refused(&mut ranks, remote_key, &mut target);
}

/// The sender does not poll, so the receiver has only the keys that went out behind the remote key.
#[test]
fn a_long_buffer_is_registered_and_read_in_parts() {
    let mut source = Vec::from_iter((0..5 * LEN + 3).map(|index| (index % 251) as u8));
    let mut target = vec![0; source.len()];
    let [mut sender, mut receiver] = job();
    let before = pinned();
    for len in [source.len(), 2 * LEN + 1, 9, source.len()] {
        target.fill(0);
        let remote_key = sender.transport.register(Peer(1), lend(&mut source)).unwrap();
        assert!(pinned() - before < 2 * LEN / 1024);
        assert!(sender.send(1, 8));
        assert!(pinned() - before > 5 * LEN / 1024);
        assert!(receiver.transport.get(Peer(0), remote_key, lend(&mut target[..len]), Transfer(0)));
        until(|| !receiver.poll().moves.is_empty());
        assert_eq!(std::mem::take(&mut receiver.seen.moves), [Moved::Whole]);
        pass(&mut receiver, 0, &mut sender);
        sender.transport.deregister(Peer(1), remote_key);
        assert!(source[..len] == target[..len] && pinned() == before);
    }
}

#[test]
fn a_part_that_either_end_cannot_register_refuses_the_move_and_keeps_the_link() {
    for is_at_sender in [true, false] {
        // The last part lies beyond the end of its file.
        let file = File::from(memfd_create("short", MemfdFlags::CLOEXEC).unwrap());
        file.set_len(2 * LEN as u64).unwrap();
        let (mut whole, short) = (vec![5; 3 * LEN], MmapOptions::new().len(3 * LEN).map_raw(&file).unwrap());
        let mut ranks @ [_, _] = job();
        let [sender, receiver] = &mut ranks;
        // SAFETY: it outlives the ranks, and only the kernel and the card are shown it.
        let mut regions = [lend(&mut whole), unsafe { Region::new(short.as_mut_ptr(), short.len()) }];
        regions.rotate_left(is_at_sender.into());
        let remote_key = sender.transport.register(Peer(1), regions[0]).unwrap();
        pass(sender, 1, receiver);
        assert!(receiver.transport.get(Peer(0), remote_key, regions[1], Transfer(0)));
        until(|| !receiver.poll().moves.is_empty());
        assert_eq!(receiver.seen.moves, [Moved::Refused]);
        pass(receiver, 0, sender);
    }
}

#[test]
fn a_block_stays_registered_but_its_keys_do_not() {
    let [mut source, mut target] = [5, 0].map(|value| Registered::new(value, LEN).unwrap());
    let mut ranks = job();
    let before = pinned();
    let mut remote_key = transfer(&mut ranks, &mut source, &mut target);
    let with_blocks = pinned();
    assert!(with_blocks - before >= 2 * LEN / 1024);
    // More often than a window has keys.
    for round in 0..300 {
        source[round + 1] = round as u8;
        remote_key = transfer(&mut ranks, &mut source[round..][..999], &mut target[3..][..999]);
    }
    assert_eq!(pinned(), with_blocks);
    assert_refused(&mut ranks, remote_key, &mut target[..999]);
    drop((source, target));
    assert_eq!(pinned(), before);
}

/// Not shown for a window, since Soft-RoCE checks only the bounds of the block behind it.
#[test]
fn a_key_covers_only_what_was_offered() {
    let (mut source, mut target) = (vec![5; LEN], vec![0; 1001]);
    let mut ranks @ [_, _] = job();
    let [sender, receiver] = &mut ranks;
    let remote_key = sender.transport.register(Peer(1), lend(&mut source[..1000])).unwrap();
    pass(sender, 1, receiver);
    assert_refused(&mut ranks, remote_key, &mut target);
}

#[test]
fn an_offer_that_is_withdrawn_unread_is_revoked() {
    for is_at_once in [false, true] {
        let (mut source, mut target) = (Registered::new(5, LEN).unwrap(), vec![0; LEN]);
        let mut ranks @ [_, _] = job();
        let [sender, receiver] = &mut ranks;
        let remote_key = sender.transport.register(Peer(1), lend(&mut source)).unwrap();
        if is_at_once {
            sender.transport.deregister(Peer(1), remote_key);
        }
        pass(sender, 1, receiver);
        pass(receiver, 0, sender);
        if !is_at_once {
            sender.transport.deregister(Peer(1), remote_key);
        }
        assert_refused(&mut ranks, remote_key, &mut target);
    }
}

#[test]
fn a_block_may_outlive_its_transport() {
    let [mut source, mut target] = [5, 0].map(|value| Registered::new(value, LEN).unwrap());
    let before = pinned();
    for value in 0..2 {
        source.fill(value);
        transfer(&mut job(), &mut source, &mut target);
        assert_eq!(pinned(), before);
    }
}

#[test]
fn receive_memory_does_not_grow_with_peers() {
    let each = |ranks: usize| {
        let (before, _all) = (pinned(), crate::rig::introduced(ranks));
        (pinned() - before) / ranks
    };
    // A card may pin a send queue for each peer.
    assert!(each(6) <= each(2) + 4 * 64);
}
