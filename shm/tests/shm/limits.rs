//! What the transport costs, and what it does with bad input and tight limits.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::{env, mem};

use dunlin_core::transport::{
    Flow, Loss, Moved, Peer, Region, RemoteMemory, Sent, Sink, Transfer, Transport,
};
use dunlin_shm::{AttachError, Endpoint, Geometry, Options, Polled, Segment, Shm, StaticMemory};

use crate::rig::{Rank, Second, attach_all};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it only counts, and passes each call on.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the contract is the caller's.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the contract is the caller's.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[derive(Default)]
struct Tally {
    frames: usize,
    moves: usize,
    garbled: usize,
}

impl Sink for Tally {
    fn frame(&mut self, from: Peer, frame: &[u8]) -> Flow {
        assert!(from.0 < 3 && (1..=32_832).contains(&frame.len()));
        self.frames += 1;
        Flow::More
    }

    fn drained(&mut self, _: Peer) {}

    fn moved(&mut self, _: Transfer, _: Moved) {
        self.moves += 1;
    }

    fn lost(&mut self, _: Peer, loss: Loss) {
        self.garbled += usize::from(loss == Loss::Garbled);
    }
}

/// Sends frames and pieces of many lengths from the second rank to the first.
fn traffic(ranks: &mut [Shm], tally: &mut Tally) {
    for len in (1..16_000).step_by(7) {
        assert_eq!(ranks[1].send(Peer(0), len, |frame| frame.fill(1)), Sent::Gone);
        assert_eq!(ranks[1].send_fragment(Peer(0), len, |frame| frame.fill(2)), Sent::Gone);
        while ranks[0].poll(tally) {}
    }
}

#[test]
fn nothing_is_allocated_after_attaching() {
    let (mut ranks, mut tally, mut buffer) = (attach_all(2, |_, _| {}), Tally::default(), vec![0u8; 2 << 20]);
    // SAFETY: the halves are left alone until the move has ended.
    let [source, target] =
        [0, 1 << 20].map(|at| unsafe { Region::new(buffer.as_mut_ptr().add(at), 1 << 20) });
    let before = ALLOCATIONS.get();
    ranks[0].wake_by_descriptor(true).unwrap();
    ranks[0].prepare_sleep();
    traffic(&mut ranks, &mut tally);
    let remote_key = ranks[1].register(Peer(0), source).unwrap();
    assert!(ranks[0].get(Peer(1), remote_key, target, Transfer(0)));
    while ranks[1].poll(&mut tally) | ranks[0].poll(&mut tally) {}
    ranks[1].deregister(Peer(0), remote_key);
    ranks[0].check(Peer(1));
    assert!(ranks[0].leave());
    assert_eq!((ALLOCATIONS.get(), tally.moves), (before, 1));
}

fn page_faults() -> libc::c_long {
    // SAFETY: the structure holds only integers, and the call writes only it.
    unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage.ru_minflt
    }
}

#[test]
fn pretouching_leaves_no_page_faults() {
    // In a process of its own, since a `fork` by another test would make this one's stack fault again.
    let (_, second) = Second::start(1, |_| {
        let [cold, warm] =
            [attach_all(2, |_, _| {}), attach_all(2, |_, it| it.pretouch = true)].map(|mut ranks| {
                let before = page_faults();
                traffic(&mut ranks, &mut Tally::default());
                page_faults() - before
            });
        assert!(cold > 0 && warm == 0, "{cold} faults without, and {warm} with");
    });
    second.succeeds();
}

fn file_of(segment: &Segment) -> File {
    segment.as_fd().try_clone_to_owned().unwrap().into()
}

#[test]
fn memory_is_touched_only_when_used() {
    let segment = Segment::create(4096).unwrap();
    let file = file_of(&segment);
    let [mut first, mut last] = [0, 4095].map(|index| Rank::new(&segment, index));
    first.send(4095, b"far");
    assert_eq!(last.receive(), b"far");
    let metadata = file.metadata().unwrap();
    assert!(metadata.blocks() * 512 <= 8 * metadata.blksize(), "{} blocks", metadata.blocks());
}

#[test]
fn a_firmware_rank_fits_in_4_kib() {
    assert!(Geometry::new(4, 256).bytes() <= 4 * 4096);
}

#[test]
fn damaged_memory_causes_no_crash() {
    let mut seed = 1u64;
    let mut random = move || {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 32) as u32
    };
    let mut tally = Tally::default();
    for _ in 0..100 {
        let segment = Segment::create(3).unwrap();
        let file = file_of(&segment);
        let mut ranks =
            [0, 1, 2].map(|index| Rank::with(&segment, index, |it| it.cross_process_copy = false).shm);
        for step in 0..600 {
            let (from, len) = (random() % 3, 1 + random() as usize % 200);
            let _ = ranks[from as usize]
                .send_fragment(Peer((from + 1 + random() % 2) % 3), len, |frame| frame.fill(0));
            if step % 150 == 149 {
                // Changes a bit in some of the words that are in use, among the queues' first slots too.
                for page in (0..file.metadata().unwrap().len() - 4096).step_by(4096) {
                    let (at, mut word) = (page + u64::from(random() % 64 * 64 + random() % 2 * 4), [0; 4]);
                    file.read_exact_at(&mut word, at).unwrap();
                    if word != [0; 4] {
                        file.write_all_at(
                            &(u32::from_ne_bytes(word) ^ 1 << (random() % 32)).to_ne_bytes(),
                            at,
                        )
                        .unwrap();
                    }
                }
                ranks.iter_mut().for_each(|rank| while rank.poll(&mut tally) {});
            }
        }
    }
    assert!(tally.frames > 0 && tally.garbled > 0);
}

#[test]
fn a_wrong_attachment_says_what_is_wrong() {
    const GEOMETRY: Geometry = Geometry::new(2, 96);
    let memory = StaticMemory::<{ GEOMETRY.bytes() }>::new();
    let attach = |geometry, rank| Endpoint::<Polled<3>>::attach(memory.share(), geometry, rank).err();
    assert_eq!(attach(GEOMETRY, 0), None);
    assert_eq!(attach(GEOMETRY, 0), Some(AttachError::Taken { rank: 0 }));
    assert_eq!(attach(GEOMETRY, 2), Some(AttachError::NoSuchRank { rank: 2, ranks: 2 }));
    assert_eq!(attach(GEOMETRY.with_bulk(1), 1), Some(AttachError::OtherGeometry));
    assert_eq!(attach(Geometry::new(4, 96), 1), Some(AttachError::TooManyRanks { ranks: 4 }));
    assert_eq!(attach(GEOMETRY.with_rings(1, 4, 256), 1), Some(AttachError::HasRings));
    assert!(matches!(attach(Geometry::new(3, 96), 1), Some(AttachError::TooSmall { .. })));

    let error = Shm::attach(Segment::create(2).unwrap(), 2, Options::default()).unwrap_err();
    assert_eq!(error.to_string(), "there is no rank 2 in shared memory for 2 ranks");
    assert!(Segment::create(0).is_err() && Segment::create(Geometry::MAX_RANKS + 1).is_err());
}

#[test]
fn a_foreign_descriptor_is_refused() {
    let error = Segment::open(File::open(env::current_exe().unwrap()).unwrap().into()).unwrap_err();
    assert_eq!(error.to_string(), "the descriptor is not Dunlin's shared memory");

    let file = file_of(&Segment::create(2).unwrap());
    file.write_all_at(&[9; 4], 0).unwrap();
    assert!(Segment::open(file.into()).unwrap_err().to_string().contains("another version"));
}

#[test]
fn tight_limits_give_smaller_queues_and_then_name_themselves() {
    let (_, second) = Second::start(1, |_| {
        let limit = |resource, bytes| {
            let limit = libc::rlimit { rlim_cur: bytes, rlim_max: bytes };
            // SAFETY: the call only reads the limit.
            assert_eq!(unsafe { libc::setrlimit(resource, &limit) }, 0);
        };
        let works = |ranks| {
            let segment = Segment::create(ranks).unwrap();
            let [mut first, mut second] = [0, 1].map(|index| Rank::new(&segment, index));
            first.send(1, &[7; 16_448]);
            assert_eq!(second.receive(), [7; 16_448]);
        };
        limit(libc::RLIMIT_AS, 1 << 30);
        works(4096);
        limit(libc::RLIMIT_AS, 600 << 20);
        assert!(Segment::create(Geometry::MAX_RANKS).unwrap_err().to_string().contains("ulimit -v"));
        limit(libc::RLIMIT_FSIZE, 200 << 10);
        works(2);
        assert!(Segment::create(3).unwrap_err().to_string().contains("ulimit -f"));
    });
    second.succeeds();
}

#[test]
fn a_frame_is_read_again_after_a_panic_in_the_sink() {
    struct Panics;
    impl Sink for Panics {
        fn frame(&mut self, _: Peer, _: &[u8]) -> Flow {
            panic!("as planned")
        }
        fn drained(&mut self, _: Peer) {}
        fn moved(&mut self, _: Transfer, _: Moved) {}
        fn lost(&mut self, _: Peer, _: Loss) {}
    }
    let segment = Segment::create(2).unwrap();
    let [mut receiver, mut sender] = [0, 1].map(|index| Rank::new(&segment, index));
    // Enough for the sender to move from the inbox to a ring.
    for round in 0..100 {
        (0..3).for_each(|index| sender.send(0, &[round + index; 200]));
        let poll = std::panic::AssertUnwindSafe(|| while receiver.shm.poll(&mut Panics) {});
        assert!(std::panic::catch_unwind(poll).is_err());
        (0..3).for_each(|index| assert_eq!(receiver.receive(), [round + index; 200]));
    }
}
