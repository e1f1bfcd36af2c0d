//! Messages that are written and read in place.

use std::{mem, thread};

use dunlin_backends::fabric::{Fabric, Settings};
use dunlin_core::transport::{Loss, Peer, Region};
use dunlin_core::{Error, Limits, Loan, Rank, Result, StridedMut, Tag};

use crate::{Comm, LARGE, LIMITS, Mpi, TAG, engine, idle, refused, ring, usage};

const ARENA_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
#[repr(align(128))]
struct Lines(#[expect(dead_code, reason = "it only takes room")] [u8; 128]);

/// Each rank of a job, where the ranks of each of the `hosts` share their arenas.
fn ranks(
    fabric: &Fabric,
    hosts: &[&'static [u32]],
    limits: Limits,
) -> Vec<impl FnOnce() -> Mpi + Send + use<>> {
    let size = hosts.iter().map(|host| host.len() as u32).sum();
    let mut ranks = Vec::new();
    for &host in hosts {
        let memory = vec![Lines([0; 128]); host.len() * ARENA_BYTES / 128].leak();
        for &rank in host {
            let mut engine = engine(fabric, rank, size, limits);
            // SAFETY: the memory is zeroed and aligned, is never freed, and goes to these engines alone.
            unsafe { engine.set_arenas(Region::new(memory.as_mut_ptr().cast(), size_of_val(memory)), host) };
            ranks.push(move || Mpi::new(engine, idle));
        }
    }
    ranks
}

/// Runs on calm and rough fabrics, and requires that the program gives back all that it takes.
fn job(hosts: &[&'static [u32]], limits: Limits, program: impl Fn(&Comm) -> Result<()> + Sync) {
    for settings in [Settings::calm(), Settings::random(1), Settings::random(6)] {
        let fabric = Fabric::new(hosts.iter().map(|host| host.len()).sum(), settings);
        thread::scope(|threads| {
            for rank in ranks(&fabric, hosts, limits) {
                threads.spawn(|| {
                    let mpi = rank();
                    let (world, before) = (mpi.world(), usage(&mpi));
                    program(&world).unwrap();
                    world.barrier().run().unwrap();
                    while usage(&mpi) != before {
                        world.poll();
                    }
                    assert!(world.loan::<u8>(ARENA_BYTES - 256).is_ok(), "the whole arena is free again");
                    drop(world);
                    mpi.leave().unwrap();
                });
            }
        });
    }
}

fn pattern(len: usize, seed: u32) -> Vec<u32> {
    (0..len as u32).map(|index| index ^ seed << 16).collect()
}

fn written<'c>(comm: &'c Comm, len: usize, seed: u32) -> Result<Loan<'c, Mpi, u32>> {
    let mut loan = comm.loan(len)?;
    loan.copy_from_slice(&pattern(len, seed));
    Ok(loan)
}

#[test]
fn a_loan_is_read_where_it_was_written_only_on_its_own_host() {
    job(&[&[0, 1, 3], &[2]], LIMITS, |world| {
        for to in world.ranks() {
            let loan = written(world, LARGE, world.rank().0)?;
            world.send(&loan.as_ptr().addr(), to, Tag(1)).run()?;
            loan.send(to, TAG)?;
        }
        for from in world.ranks() {
            let (message, (address, _)) =
                (world.receive_loan::<u32>(from, TAG)?, world.receive_value(from, Tag(1))?);
            assert_eq!(*message, pattern(LARGE, from.0));
            assert_eq!((message.status().source, message.status().tag), (from, TAG));
            let is_near = (from == Rank(2)) == (world.rank() == Rank(2));
            assert_eq!(message.as_ptr().addr() == address, is_near);
        }
        Ok(())
    });
}

#[test]
fn loans_and_ordinary_calls_mix_in_order() {
    // The small budget runs out, so that loans wait for credit and are then announced.
    for limits in [LIMITS, LIMITS.with_budget(2 << 10)] {
        job(&[&[0, 1], &[2]], limits, |world| {
            let ((next, previous), mut random) = (ring(world), fastrand::Rng::with_seed(1));
            let lengths: Vec<_> = (0..200).map(|_| [0, 1, 10, 11, 300, 2000][random.usize(..6)]).collect();
            let mut sends = Vec::new();
            for (seed, &len) in (0..).zip(&lengths) {
                if random.bool() {
                    written(world, len, seed)?.send(next, Tag(seed))?;
                } else {
                    sends.push(world.send(pattern(len, seed), next, Tag(seed)).start()?);
                }
            }
            for (seed, &len) in (0..).zip(&lengths) {
                let found = match random.u8(..3) {
                    0 => world.receive_loan(previous, Tag::ANY)?.to_vec(),
                    1 => world.claim(Rank::ANY, Tag::ANY)?.receive_loan()?.to_vec(),
                    _ => world.receive(vec![0u32; len], previous, Tag::ANY).start()?.wait()?.0,
                };
                assert_eq!(found, pattern(len, seed));
            }
            sends.into_iter().try_for_each(|send| Ok(send.wait().map(drop)?))
        });
    }
}

#[test]
fn an_ordinary_receive_may_be_posted_strided_or_too_short() {
    job(&[&[0, 1]], LIMITS, |world| {
        let (other, mut matrix) = (ring(world).0, [0u32; 200]);
        let short = world.receive(vec![0u32; 50], other, Tag(1)).start()?;
        world.scope(|scope| {
            world
                .receive(StridedMut::new(&mut matrix, 2).split_at_column(1).1, other, TAG)
                .start_in(scope)?;
            world.barrier().run()?;
            (0..4).try_for_each(|tag| written(world, 100, 0)?.send(other, Tag(tag)))
        })?;
        assert!(matrix.chunks(2).zip(0..).all(|(row, index)| row == [0, index]));
        refused(short.wait(), "sent 400 bytes (tag 1) to a 200-byte buffer");
        assert_eq!(world.probe(other, Tag(2))?.bytes, 400);
        refused(world.receive_loan::<[u8; 3]>(other, Tag(2)), "whole items");
        drop(world.claim(other, Tag(3))?);
        Ok(())
    });
}

#[test]
fn a_loan_can_be_cut_short_dropped_refused_or_sent_to_nobody() {
    job(&[&[0]], LIMITS, |world| {
        let mut loan = written(world, 1000, 7)?;
        loan.truncate(20);
        loan.send(Rank(0), TAG)?;
        assert_eq!(*world.receive_loan::<u32>(Rank(0), TAG)?, pattern(20, 7));
        drop(written(world, 1000, 0)?);
        refused(written(world, 1000, 0)?.send(Rank(1), TAG), "there is no rank 1");
        written(world, 1000, 0)?.send(Rank::NULL, TAG)?;
        let nothing = world.receive_loan::<u32>(Rank::NULL, TAG)?;
        assert_eq!((nothing.len(), nothing.status().source), (0, Rank::NULL));
        refused(world.loan::<u64>(usize::MAX / 2), "no room for a loan");
        Ok(())
    });
}

#[test]
fn a_full_arena_is_an_error_until_its_loans_are_back() {
    job(&[&[0, 1]], LIMITS, |world| {
        if world.rank() == Rank(1) {
            let held = [(); 3].map(|()| world.receive_loan::<u8>(Rank(0), TAG));
            world.barrier().run()?;
            assert!(held.into_iter().all(|message| message.is_ok_and(|bytes| bytes.len() == 300_000)));
            return world.barrier().run();
        }
        (0..3).try_for_each(|_| world.loan::<u8>(300_000)?.send(Rank(1), TAG))?;
        let error = world.loan::<u8>(300_000).unwrap_err();
        assert_eq!(error, Error::ArenaFull { loan_bytes: 300_000, arena_bytes: ARENA_BYTES as u64 });
        (0..2).try_for_each(|_| world.barrier().run())?;
        world.loan::<u8>(900_000).map(drop)
    });
}

#[test]
fn a_forgotten_guard_only_leaks_its_own_room() {
    let fabric = Fabric::new(2, Settings::calm());
    thread::scope(|threads| {
        for rank in ranks(&fabric, &[&[0, 1]], LIMITS) {
            threads.spawn(|| {
                let mpi = rank();
                let (world, mut places) = (mpi.world(), std::collections::BTreeSet::new());
                let other = ring(&world).0;
                mem::forget(world.loan::<u8>(1000));
                written(&world, LARGE, 0).unwrap().send(other, TAG).unwrap();
                let kept = mem::ManuallyDrop::new(world.receive_loan::<u32>(other, TAG).unwrap());
                for seed in 1..500 {
                    written(&world, LARGE, seed).unwrap().send(other, TAG).unwrap();
                    places.insert(world.receive_loan::<u32>(other, TAG).unwrap().as_ptr().addr());
                }
                assert_eq!(**kept, pattern(LARGE, 0));
                assert!(places.len() <= 6, "{} blocks were used in turn", places.len());
                world.barrier().run().unwrap();
                drop(world);
                mpi.leave().unwrap();
            });
        }
    });
}

#[test]
fn a_frame_that_names_no_place_in_the_senders_arena_ends_the_link() {
    let end = ARENA_BYTES as u64;
    let cases =
        [(1, 256, 8, true), (1, end, 0, true), (2, 256, 8, false), (1, 0, 8, false), (1, 264, 8, false)];
    let beyond = [
        (1, end - 128, 129, false),
        (1, end + 128, 0, false),
        (1, 256, u64::MAX, false),
        (1, !127, 256, false),
    ];
    for (from, offset, len, is_valid) in cases.into_iter().chain(beyond) {
        let fabric = Fabric::new(3, Settings::calm());
        let mut ranks = ranks(&fabric, &[&[0, 1], &[2]], LIMITS);
        let mpi = ranks.remove(0)();
        // The kind, the world's context, the source and the tag.
        let header = [0x140, 0, 0, from, 0].map(u32::to_le_bytes);
        let frame = [header.as_flattened(), &u64::to_le_bytes(offset), &u64::to_le_bytes(len)].concat();
        fabric.inject(Peer(from), Peer(0), &frame);
        match mpi.world().probe(Rank(from), TAG) {
            Ok(status) => assert!(is_valid && status.bytes == len),
            Err(error) => assert!(!is_valid && matches!(error, Error::PeerLost { loss: Loss::Garbled, .. })),
        }
    }
}
