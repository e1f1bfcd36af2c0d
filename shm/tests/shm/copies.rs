//! Cross-process copy, where it works and where it is refused.

use std::sync::mpsc;
use std::thread;

use dunlin_core::transport::{Direction, Loss, Moved, Peer, Region, RemoteKey, RemoteMemory, Span, Transfer};
use dunlin_shm::Segment;

use crate::rig::{REFUSE, Rank, Second, filter};

const BYTES: usize = (5 << 20) + 123;

fn pattern() -> Vec<u8> {
    (0..BYTES).map(|index| (index % 251) as u8).collect()
}

fn region(buffer: &mut [u8]) -> Region {
    // SAFETY: each test leaves its buffers alone until their moves have ended.
    unsafe { Region::new(buffer.as_mut_ptr(), buffer.len()) }
}

/// Offers a buffer to rank 0 and polls, which lets it push, until it is told that the move has ended.
fn serve(rank: &mut Rank) {
    let mut source = pattern();
    rank.receive();
    let remote_key = rank.shm.register(Peer(0), region(&mut source)).unwrap();
    rank.send(0, remote_key.0.map(u64::to_ne_bytes).as_flattened());
    rank.receive();
    rank.shm.deregister(Peer(0), remote_key);
}

fn start_get(rank: &mut Rank, target: &mut [u8]) {
    rank.send(1, b"ready");
    let remote_key = RemoteKey([0, 1].map({
        let frame = rank.receive();
        move |index| u64::from_ne_bytes(frame.as_chunks().0[index])
    }));
    assert!(rank.shm.get(Peer(1), remote_key, region(target), Transfer(7)));
}

fn outcome(rank: &mut Rank) -> Moved {
    rank.until(|rank| !rank.log.moves.is_empty());
    rank.log.moves.remove(0)
}

fn get_whole(segment: &Segment, second: Second) {
    let (mut rank, mut target) = (Rank::new(segment, 0), vec![0; BYTES]);
    start_get(&mut rank, &mut target);
    assert_eq!(outcome(&mut rank), Moved::Whole);
    assert!(target == pattern());
    rank.send(1, b"done");
    second.succeeds();
}

#[test]
fn a_buffer_moves_between_processes() {
    let (segment, second) = Second::start(2, |segment| serve(&mut Rank::new(&segment, 1)));
    get_whole(&segment, second);
}

#[test]
fn a_forked_child_copies_nothing_and_has_nothing_pushed_to_its_parent() {
    let (_, second) = Second::start(2, |segment| {
        let (mut source, mut target) = (pattern(), vec![0; BYTES]);
        let [mut receiver, mut sender] = [0, 1].map(|index| Rank::new(&segment, index));
        let remote_key = sender.shm.register(Peer(0), region(&mut source)).unwrap();
        // SAFETY: this process's other thread only waits for the test, and holds no lock.
        if unsafe { libc::fork() } == 0 {
            let has_got = receiver.shm.get(Peer(1), remote_key, region(&mut target), Transfer(7));
            let has_copied = receiver.shm.can_copy(Peer(1))
                || copy(&mut receiver, Direction::Write, &mut source, &[span(&mut target)]);
            // SAFETY: it ends the process.
            unsafe { libc::_exit((has_got || has_copied).into()) };
        }
        let mut status = -1;
        // SAFETY: it writes only `status`.
        unsafe { libc::wait(&mut status) };
        assert_eq!(status, 0);
    });
    second.succeeds();
}

/// Two ranks on this thread, and a get by the first that has started.
fn started_move(source: &mut [u8], target: &mut [u8]) -> [Rank; 2] {
    let segment = Segment::create(2).unwrap();
    let [mut receiver, mut sender] = [0, 1].map(|index| Rank::new(&segment, index));
    let remote_key = sender.shm.register(Peer(0), region(source)).unwrap();
    assert!(receiver.shm.get(Peer(1), remote_key, region(target), Transfer(7)));
    [receiver, sender]
}

#[test]
fn either_rank_can_do_any_share_of_the_work() {
    for pushes in [0, 1, 4, 100] {
        let (mut source, mut target) = (pattern(), vec![0; BYTES]);
        let [mut receiver, mut sender] = started_move(&mut source, &mut target);
        assert!(sender.poll(), "it is asked to help");
        let pushed = (0..pushes).filter(|_| sender.poll()).count();
        assert_eq!(pushed, pushes.min(11), "a poll copies one part of 512 KiB");
        assert_eq!(outcome(&mut receiver), Moved::Whole);
        assert!(target == source);
    }
}

#[test]
fn the_receiver_pulls_what_the_sender_has_not_staged() {
    for (polls, wanted, fragments) in [(0, 200_000, 0), (5, 200_000, 5), (5, 20_000, 2), (100, 200_000, 13)] {
        let (mut source, mut target) = (pattern(), vec![0; wanted + 1]);
        let [mut receiver, mut sender] = started_move(&mut source[..200_000], &mut target[..wanted]);
        let staged = (0..polls).filter(|_| sender.poll()).count();
        assert_eq!(staged, fragments, "a poll stages one fragment");
        assert_eq!(outcome(&mut receiver), Moved::Whole);
        assert!(target[..wanted] == source[..wanted] && target[wanted] == 0);
    }
}

/// Moves a message while its sender helps all that it can, and says whether that alone filled the target.
fn move_with_help(ranks: &mut [Rank; 2], from: u32, byte: u8) -> (Moved, bool) {
    let (mut source, mut target) = (vec![byte; 300_001], vec![0; 300_001]);
    let [sender, receiver] = ranks.get_disjoint_mut([from as usize, 1 - from as usize]).unwrap();
    let remote_key = sender.shm.register(Peer(1 - from), region(&mut source)).unwrap();
    while sender.poll() {}
    assert!(receiver.shm.get(Peer(from), remote_key, region(&mut target), Transfer(7)));
    while sender.poll() {}
    let was_pushed = target == source;
    let moved = outcome(receiver);
    sender.shm.deregister(Peer(1 - from), remote_key);
    assert!(target == source);
    (moved, was_pushed)
}

#[test]
fn messages_that_go_both_ways_need_no_kernel() {
    let test = || {
        filter(libc::SYS_process_vm_readv, REFUSE);
        let segment = Segment::create(2).unwrap();
        let mut ranks = [0, 1].map(|index| Rank::new(&segment, index));
        for round in 1..=40 {
            assert_eq!(move_with_help(&mut ranks, u32::from(round % 2), round), (Moved::Whole, false));
        }
    };
    thread::spawn(test).join().unwrap();
}

#[test]
fn one_way_traffic_turns_to_the_kernel_until_a_message_goes_back() {
    let segment = Segment::create(2).unwrap();
    let mut ranks = [0, 1].map(|index| Rank::new(&segment, index));
    let mut is_pushed = |from, byte| move_with_help(&mut ranks, from, byte).1;
    let pushed: Vec<bool> = (1..=8).map(|round| is_pushed(0, round)).collect();
    assert!(!pushed[0] && pushed[7] && pushed.is_sorted(), "{pushed:?}");
    // The first few go by the inbox.
    assert!((1..=2).all(|round| !is_pushed(1, round)));
    assert!(!is_pushed(0, 9));
}

fn span(buffer: &mut [u8]) -> Span {
    Span { address: buffer.as_mut_ptr().expose_provenance() as u64, len: buffer.len() }
}

fn copy(rank: &mut Rank, direction: Direction, local: &mut [u8], remote: &[Span]) -> bool {
    // SAFETY: the peer is in this process, and the spans are the test's own or not mapped.
    unsafe { rank.shm.copy(Peer(1), direction, region(local), remote) }
}

#[test]
fn copies_are_offered_only_where_both_calls_are_allowed() {
    for refused in [None, Some(libc::SYS_process_vm_readv), Some(libc::SYS_process_vm_writev)] {
        let test = move || {
            refused.inspect(|&call| filter(call, REFUSE));
            let segment = Segment::create(2).unwrap();
            let mut rank = Rank::new(&segment, 0);
            assert!(!rank.shm.can_copy(Peer(1)), "it has not attached");
            let _peer = Rank::new(&segment, 1);
            assert_eq!(rank.shm.can_copy(Peer(1)), refused.is_none());
        };
        thread::spawn(test).join().unwrap();
    }
}

#[test]
fn a_copy_fails_at_a_missing_page_or_span_and_the_next_one_works() {
    let (mut theirs, mut ours) = ([7; 8], [0; 16]);
    let segment = Segment::create(2).unwrap();
    let [mut rank, _peer] = [0, 1].map(|index| Rank::new(&segment, index));
    let good = span(&mut theirs);
    assert!(!copy(&mut rank, Direction::Read, &mut ours, &[good, Span { address: 8, len: 8 }]));
    assert!(!copy(&mut rank, Direction::Read, &mut ours, &[good]));
    assert!(rank.shm.can_copy(Peer(1)) && copy(&mut rank, Direction::Read, &mut ours, &[good; 2]));
    assert_eq!(ours, [7; 16]);
}

/// The source is never touched but for its end, so it takes no memory. Every span is the same buffer.
#[test]
fn a_copy_goes_on_where_the_kernel_stops_short_of_2_gib() {
    const SPAN: usize = 16 << 20;
    let (mut theirs, mut ours) = (vec![1; SPAN], vec![0; 128 * SPAN]);
    ours[128 * SPAN - 5000..].copy_from_slice(&pattern()[..5000]);
    let segment = Segment::create(2).unwrap();
    let [mut rank, _peer] = [0, 1].map(|index| Rank::new(&segment, index));
    assert!(copy(&mut rank, Direction::Write, &mut ours, &[span(&mut theirs); 128]));
    assert!(theirs == ours[127 * SPAN..]);
}

#[test]
fn the_start_of_a_message_waits_in_bounce_buffers_for_its_get() {
    let test = || {
        filter(libc::SYS_process_vm_readv, REFUSE);
        let segment = Segment::create(2).unwrap();
        let mut ranks = [0, 1].map(|index| Rank::new(&segment, index));
        for round in 1..=8 {
            move_with_help(&mut ranks, u32::from(round % 2), round);
        }
        let [receiver, sender] = &mut ranks;
        // Those that are never got, like cancelled ones, would use up the buffers if they kept them.
        for (byte, is_got) in (1..=40).map(|byte| (byte, byte == 40)) {
            let (mut source, mut target) = (vec![byte; 40_000], vec![0; 40_000]);
            let remote_key = sender.shm.register(Peer(0), region(&mut source)).unwrap();
            sender.shm.announced(Peer(0), remote_key);
            while receiver.poll() {}
            if is_got {
                assert!(receiver.shm.get(Peer(1), remote_key, region(&mut target), Transfer(7)));
                assert_eq!(outcome(receiver), Moved::Whole);
                assert!(target == source);
            }
            sender.shm.deregister(Peer(0), remote_key);
            // These bring the free buffers back.
            for _ in 0..3 {
                receiver.send(1, &[0; 4096]);
                sender.receive();
            }
        }
    };
    thread::spawn(test).join().unwrap();
}

#[test]
fn nothing_is_written_once_a_message_has_been_pulled() {
    let (mut source, mut target) = (pattern(), vec![0; 200_000]);
    let [mut receiver, mut sender] = started_move(&mut source[..200_000], &mut target);
    assert_eq!(outcome(&mut receiver), Moved::Whole);
    target.fill(0);
    while sender.poll() | receiver.poll() {}
    assert!(target.iter().all(|&byte| byte == 0) && receiver.log.moves.is_empty());
}

#[test]
fn the_receiver_takes_back_a_part_that_the_sender_may_not_write() {
    let test = || {
        filter(libc::SYS_process_vm_writev, REFUSE);
        let (mut source, mut target) = (pattern(), vec![0; BYTES]);
        let [mut receiver, mut sender] = started_move(&mut source, &mut target);
        assert_eq!([(); 3].map(|()| sender.poll()), [true, true, false]);
        assert_eq!(outcome(&mut receiver), Moved::Whole);
        assert!(target == source);
    };
    thread::spawn(test).join().unwrap();
}

#[test]
fn a_refused_read_ends_the_offers() {
    let (segment, second) = Second::start(2, |segment| {
        filter(libc::SYS_process_vm_readv, REFUSE);
        let mut rank = Rank::new(&segment, 1);
        serve(&mut rank);
        assert_eq!(rank.shm.register(Peer(0), region(&mut pattern())), None);
        assert_eq!(rank.check(0), None);
    });
    let test = move || {
        filter(libc::SYS_process_vm_readv, REFUSE);
        let (mut rank, mut target) = (Rank::new(&segment, 0), vec![0; BYTES]);
        start_get(&mut rank, &mut target);
        assert_eq!(outcome(&mut rank), Moved::Refused);
        assert_eq!(rank.check(1), None);
        rank.send(1, b"done");
        second.succeeds();
    };
    thread::spawn(test).join().unwrap();
}

#[test]
fn a_rank_with_copying_off_never_tries_it() {
    let (segment, second) = Second::start(2, |segment| {
        filter(libc::SYS_process_vm_readv, libc::SECCOMP_RET_KILL_PROCESS);
        let mut rank = Rank::with(&segment, 1, |it| it.cross_process_copy = false);
        rank.send(0, b"here");
        rank.receive();
        assert_eq!(rank.shm.register(Peer(0), region(&mut pattern())), None);
        assert!(!rank.shm.can_copy(Peer(0)));
        assert_eq!(rank.check(0), None);
    });
    let mut rank = Rank::new(&segment, 0);
    rank.receive();
    assert!(!rank.shm.can_copy(Peer(1)));
    assert_eq!(rank.shm.register(Peer(1), region(&mut pattern())), None);
    rank.send(1, b"go on");
    second.succeeds();
}

#[test]
fn a_dropped_receiver_is_not_written_to() {
    let (mut source, mut target) = (pattern(), vec![0; BYTES]);
    let [receiver, mut sender] = started_move(&mut source, &mut target);
    drop(receiver);
    assert_eq!(sender.check(0), Some(Loss::Died));
    assert!(target.iter().all(|&byte| byte == 0));
}

#[test]
fn a_dropped_sender_is_not_read_from() {
    let (mut source, mut target) = (pattern(), vec![0; BYTES]);
    let [mut receiver, sender] = started_move(&mut source, &mut target);
    drop(sender);
    assert_eq!(outcome(&mut receiver), Moved::Refused);
    assert!(target.iter().all(|&byte| byte == 0));
}

/// Drops one rank while the other is copying on another thread, and then reuses the dropped rank's buffer.
#[test]
fn a_drop_waits_for_the_part_that_the_peer_is_copying() {
    const REUSED: u8 = 255;
    for drops_sender in [true, false].repeat(20) {
        let (mut source, mut target) = (vec![1; BYTES], vec![0; BYTES]);
        let [receiver, sender] = started_move(&mut source, &mut target);
        let (dropped, mut copier) = if drops_sender { (sender, receiver) } else { (receiver, sender) };
        let (has_begun, wait) = mpsc::channel();
        thread::scope(|scope| {
            scope.spawn(|| while copier.poll() && has_begun.send(()).is_ok() {});
            wait.recv().unwrap();
            drop(dropped);
            // From the end, to meet a copy that is still under way.
            let buffer = if drops_sender { &mut source } else { &mut target };
            buffer.rchunks_mut(4096).for_each(|page| page.fill(REUSED));
        });
        drop(copier);
        assert!(if drops_sender { !target.contains(&REUSED) } else { !target.contains(&1) });
    }
}

#[test]
fn a_move_from_a_killed_sender_is_not_whole() {
    let (segment, mut second) = Second::start(2, |segment| {
        filter(libc::SYS_process_vm_writev, REFUSE);
        serve(&mut Rank::new(&segment, 1));
    });
    let (mut rank, mut target) = (Rank::new(&segment, 0), vec![0; BYTES]);
    start_get(&mut rank, &mut target);
    second.kill();
    assert_eq!(rank.check(1), Some(Loss::Died));
    assert!(!rank.log.moves.contains(&Moved::Whole));
}

/// Some bytes of a rank's arena, in a segment of two.
fn in_arena(segment: &Segment, rank: usize) -> &'static mut [u8] {
    // SAFETY: each test takes a rank's bytes once, and keeps the segment for as long as it uses them.
    unsafe {
        let arenas = segment.arenas();
        let bytes = arenas.part(rank * arenas.len() / 2 + 77..usize::MAX).part(0..BYTES);
        std::slice::from_raw_parts_mut(bytes.start(), bytes.len())
    }
}

#[test]
fn a_buffer_in_an_arena_moves_with_no_system_call() {
    for call in [libc::SYS_process_vm_readv, libc::SYS_process_vm_writev] {
        filter(call, REFUSE);
    }
    for (pushes, is_target_shared) in [(0, true), (3, true), (100, true), (100, false)] {
        let (segment, mut private) = (Segment::with_arenas(2, 8 << 20, u64::MAX).unwrap(), vec![0; BYTES]);
        let [mut receiver, mut sender] = [0, 1].map(|index| Rank::new(&segment, index));
        let (source, target) =
            (in_arena(&segment, 1), if is_target_shared { in_arena(&segment, 0) } else { &mut private });
        source.copy_from_slice(&pattern());
        let remote_key = sender.shm.register(Peer(0), region(source)).unwrap();
        assert!(receiver.shm.get(Peer(1), remote_key, region(target), Transfer(7)));
        assert_eq!(sender.poll(), is_target_shared, "it is asked to help only where it can reach the target");
        let pushed = (0..pushes).filter(|_| sender.poll()).count();
        assert_eq!(pushed, if is_target_shared { pushes.min(11) } else { 0 });
        assert_eq!(outcome(&mut receiver), Moved::Whole);
        assert!(target == source);
    }
}

#[test]
fn an_offset_beyond_the_senders_arena_is_refused() {
    let (segment, mut source, mut target) =
        (Segment::with_arenas(2, 8 << 20, u64::MAX).unwrap(), pattern(), vec![0; BYTES]);
    let [mut receiver, mut sender] = [0, 1].map(|index| Rank::new(&segment, index));
    // The key now says that the address in the record is an offset.
    let RemoteKey([name, len]) = sender.shm.register(Peer(0), region(&mut source)).unwrap();
    assert!(receiver.shm.get(Peer(1), RemoteKey([name, len | 1 << 63]), region(&mut target), Transfer(7)));
    assert_eq!(outcome(&mut receiver), Moved::Refused);
    assert!(target.iter().all(|&byte| byte == 0));
}
