//! Scopes, owned and persistent requests, and what happens when they are dropped or forgotten.

use std::mem::forget;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use dunlin_core::buffers::Elements;
use dunlin_core::reduce::Sum;
use dunlin_core::{Owned, SendMode, SharedRuntime, Storage, StridedMut, Waitable};
use dunlin_core::{test_all, test_any, test_some, wait_all, wait_any, wait_some};

use super::*;

#[test]
fn a_scope_waits_for_requests_that_were_dropped_or_forgotten() {
    job(2, |world| {
        let (other, _) = ring(world);
        let (sent, mut received) = (Vec::from_iter(0..900), vec![0; 900]);
        world.scope(|scope| {
            for (value, slot) in sent.iter().zip(&mut received) {
                let request = world.receive(slot, other, Tag(*value)).start_in(scope)?;
                if value % 2 == 0 {
                    forget(request);
                }
                world.send(value, other, Tag(*value)).start_in(scope)?;
            }
            Ok(())
        })?;
        assert_eq!(received, sent);
        Ok(())
    });
}

#[test]
fn a_long_scope_fits_the_smallest_pools() {
    job_with(1, Limits::SMALL, &|mpi| {
        let (me, mut slots) = (mpi.world(), [0; 1000]);
        me.scope(|scope| {
            for (value, slot) in (0..).zip(&mut slots) {
                let request = me.receive(slot, Rank(0), TAG).start_in(scope)?;
                me.send(Owned(value), Rank(0), TAG).start_in(scope)?;
                if value % 3 == 0 {
                    assert_eq!(*request.wait()?.0, value);
                }
                me.barrier().run()?;
            }
            Ok(())
        })?;
        assert!(slots.into_iter().eq(0..1000));
        let too_many = me.scope(|scope| {
            slots
                .iter_mut()
                .try_for_each(|slot| Ok(me.receive(slot, Rank(0), TAG).start_in(scope).map(drop)?))
        });
        refused(too_many, "pool of requests is too small at 8");
        refused(me.receive(Owned([0u8; 4000]), Rank(0), TAG).start(), "heap");
        Ok(())
    });
}

#[test]
fn a_scope_that_panics_takes_its_requests_back() {
    job(2, |world| {
        let (other, _) = ring(world);
        let (large, mut never) = ([1u32; LARGE], 7);
        let unwound = catch_unwind(AssertUnwindSafe(|| {
            world.scope::<()>(|scope| {
                forget(world.receive(&mut never, other, Tag(1)).start_in(scope)?);
                let _held = world.send(&large, other, Tag(2)).start_in(scope)?;
                resume_unwind(Box::new(()))
            })
        }));
        assert!(unwound.is_err());
        world.barrier().run()?;
        assert_eq!(world.try_probe(other, Tag(2))?, None);
        world.send(&8, other, Tag(1)).run()?;
        assert_eq!((world.receive_value::<i32>(other, Tag(1))?.0, never), (8, 7));
        Ok(())
    });
}

#[test]
fn a_scope_reports_the_failures_that_nobody_saw() {
    job(1, |me| {
        let truncate = |seen: bool, others: u32| {
            me.scope(|scope| {
                me.send(&[1, 2], Rank(0), TAG).run()?;
                let request = me.receive(Owned(0), Rank(0), TAG).start_in(scope)?;
                if seen {
                    refused(request.wait(), "sent 8 bytes");
                } else {
                    drop(request);
                }
                (0..others).try_for_each(|_| Ok(me.barrier().start_in(scope).map(drop)?))
            })
        };
        refused(truncate(false, 0), "sent 8 bytes");
        refused(truncate(false, 1000), "sent 8 bytes");
        truncate(true, 0)
    });
}

#[test]
fn dropped_sends_and_collectives_go_on_and_dropped_receives_do_not() {
    job_with(2, LIMITS, &|mpi| {
        let world = mpi.world();
        let (other, _) = ring(&world);
        let data: Arc<[u32]> = vec![5; LARGE].into();
        drop(world.receive(vec![0u32; LARGE], other, TAG).start()?);
        drop(world.all_reduce(Arc::clone(&data), vec![0; LARGE], Sum).start()?);
        world.barrier().run()?;
        drop(world.send(Arc::clone(&data), other, TAG).start()?);
        assert_eq!(world.receive_vec::<u32>(other, TAG)?.0, [5; LARGE]);
        while Arc::strong_count(&data) > 1 {
            world.poll();
            thread::yield_now();
        }
        assert_eq!(usage(mpi), [0, 2, 0, 0]);

        // The sender's `leave` has to finish this one.
        if world.rank() == Rank(0) {
            world.send(data, other, TAG).start()?;
        } else {
            assert_eq!(world.receive_vec::<u32>(other, TAG)?.0, [5; LARGE]);
        }
        Ok(())
    });
}

#[test]
fn an_engine_frees_the_buffers_that_were_left_to_it() {
    let (fabric, data) = (Fabric::new(2, Settings::calm()), Arc::new(1));
    let mpi = Mpi::new(engine(&fabric, 0, 2, LIMITS), idle);
    mpi.world().send(Arc::clone(&data), Rank(1), TAG).mode(SendMode::Synchronous).start().unwrap();
    assert_eq!(Arc::strong_count(&data), 2);
    drop(mpi);
    assert_eq!(Arc::strong_count(&data), 1);
}

/// Gives other items each time that it is asked.
struct Fickle([[u8; 4]; 4], usize);

impl Elements for Fickle {
    type Item = u8;

    fn items(&self) -> &[u8] {
        &[]
    }

    fn items_mut(&mut self) -> &mut [u8] {
        self.1 += 1;
        &mut self.0[self.1]
    }
}

#[test]
fn inline_buffers_stay_put_and_are_asked_once() {
    job_with(1, LIMITS, &|mpi| {
        let me = mpi.self_comm();
        forget(me.receive(Owned([0u8; 4]), Rank(0), TAG).start()?);
        let mut moved = Box::new(me.receive(Owned(Fickle([[0; 4]; 4], 0)), Rank(0), TAG).prepare()?);
        me.send(b"lost", Rank(0), TAG).run()?;
        for word in [b"once", b"more"] {
            moved.start()?;
            me.send(word, Rank(0), TAG).run()?;
            moved.wait()?;
            assert_eq!(moved.buffers()?, word);
        }
        let Owned(Fickle(items, asked)) = moved.into_buffers()?;
        assert_eq!((items, asked), ([[0; 4], *b"more", [0; 4], [0; 4]], 1));
        Ok(())
    });
}

#[test]
fn requests_can_be_cancelled() {
    job(2, |world| {
        let (other, _) = ring(world);
        let receive = world.receive(Owned(3), other, Tag(1)).start()?;
        let send = world.send(vec![0u32; LARGE], other, Tag(2)).start()?;
        let barrier = world.barrier().start()?;
        refused(barrier.cancel(), "cannot be cancelled");
        receive.cancel().and(send.cancel())?;
        assert!(receive.wait()?.1.cancelled && send.wait()?.1.cancelled && !barrier.wait()?.1.cancelled);
        world.barrier().run()
    });
}

#[test]
fn the_wait_and_test_families_find_what_is_over() {
    job(1, |me| {
        let send = |tag| me.send(&tag, Rank(0), Tag(tag)).run();
        let mut requests = Vec::new();
        for tag in 0..4 {
            requests.push(Some(me.receive(Owned(9), Rank(0), Tag(tag)).start()?));
        }
        assert!(test_any(&requests).is_none() && test_some(&requests, &mut [0; 4]).is_empty());
        send(3).and(send(1))?;
        assert_eq!(
            (wait_any(&requests), test_any(&requests), test_all(&requests)),
            (Some(1), Some(1), false)
        );
        assert_eq!(wait_some(&requests, &mut [0; 4]), [1, 3]);
        assert_eq!(requests[1].take().unwrap().wait()?.0, Owned(1));
        assert_eq!(test_some(&requests, &mut [0; 4]), [3]);
        send(0).and(send(2))?;
        wait_all(&requests);
        assert!(test_all(&requests));
        requests.fill_with(|| None);
        assert!(wait_any(&requests).is_none() && test_all(&requests));

        let (general, completer) = me.general_request()?;
        let (inactive, duplication) = (me.barrier().prepare()?, me.start_duplicate()?);
        let mixed: [&dyn Waitable<Mpi>; 3] = [&general, &inactive, &duplication];
        assert_eq!(wait_some(&mixed, &mut [0; 3]), [2]);
        completer.complete();
        assert_eq!(wait_some(&mixed, &mut [0; 3]), [0, 2]);
        Ok(())
    });
}

#[test]
fn persistent_requests_show_their_buffers_between_runs() {
    job(3, |world| {
        let ((next, previous), mut matrix) = (ring(world), [0; 6]);
        world.scope(|scope| {
            let mut send = world.send(vec![0; 3], next, TAG).prepare()?;
            let column = StridedMut::new(&mut matrix, 2).column(1);
            let mut receive = world.receive(column, previous, TAG).prepare_in(scope)?;
            let mut product = world.all_reduce_in_place(Owned(0), |a: u32, b: u32| a * b).prepare()?;
            for step in 1..4 {
                send.buffers()?.fill(step * 10 + world.rank().0);
                product.buffers()?[0] = step;
                receive.start().and(send.start()).and(product.start())?;
                refused(receive.buffers(), "active");
                refused(receive.start(), "active");
                assert!(receive.is_active());
                assert_eq!(receive.wait()?.source, previous);
                send.wait().and(product.wait())?;
                assert_eq!(receive.buffers()?[2], [step * 10 + previous.0]);
                assert_eq!(product.buffers()?, [step.pow(3)]);
            }
            receive.start()?;
            assert!(!receive.test());
            receive.cancel()
        })?;
        assert_eq!(matrix, [0, 1, 0, 1, 0, 1].map(|is_set| is_set * (30 + previous.0)));
        Ok(())
    });
}

#[test]
fn requests_of_two_runtimes_do_not_mix() {
    let [one, other] =
        [(); 2].map(|()| Mpi::new(engine(&Fabric::new(1, Settings::calm()), 0, 1, LIMITS), idle));
    let panics = |action: &dyn Fn()| catch_unwind(AssertUnwindSafe(action)).is_err();
    assert!(panics(&|| {
        let _ = one.world().scope(|scope| Ok(other.world().barrier().start_in(scope).map(drop)?));
    }));
    assert!(panics(&|| _ = wait_all(&[&one, &other].map(|mpi| mpi.world().barrier().start().unwrap()))));
    assert!(panics(&|| drop(one.world().create(&other.world().group()))));
}

#[test]
fn threads_share_a_runtime_and_a_scope() {
    static MEMORY: [Storage<{ LIMITS.bytes() }>; 2] = [const { Storage::new() }; 2];
    let fabric = Fabric::new(2, Settings::random(3));
    let rank = |rank: u32| -> Result<()> {
        let (memory, job) = (MEMORY[rank as usize].take().unwrap(), Job::new(Rank(rank), 2));
        let mpi = SharedRuntime::new(Engine::new(memory, LIMITS, job, fabric.endpoint(Peer(rank)))?, idle);
        let (owned, other, mut rows) = (mpi.world(), Rank(1 - rank), [[0; 200]; 3]);
        let world = &owned;
        world.scope(|scope| {
            thread::scope(|threads| {
                for (tag, row) in (0..).map(Tag).zip(&mut rows) {
                    threads.spawn(move || {
                        for (value, slot) in (0..).zip(row) {
                            world.receive(slot, other, tag).start_in(scope).unwrap();
                            world.send(&value, other, tag).mode(SendMode::Synchronous).run().unwrap();
                        }
                    });
                }
            });
            Ok(())
        })?;
        assert!(rows.iter().all(|row| row.iter().copied().eq(0..200)));
        assert_eq!(mpi.self_comm().size(), 1);
        drop(owned);
        mpi.leave()
    };
    thread::scope(|threads| {
        threads.spawn(|| rank(1).unwrap());
        rank(0).unwrap();
    });
}

#[test]
fn a_wait_for_all_ends_at_the_first_failure() {
    job(1, |world| {
        let requests = [0, 1].map(|tag| world.receive(vec![0u8], Rank(0), Tag(tag)).start().unwrap());
        world.send(&[1u8, 2], Rank(0), Tag(1)).run()?;
        assert_eq!(wait_all(&requests), Some(1));
        let [pending, failed] = requests;
        refused(failed.wait(), "sent 2 bytes");
        world.send(&7u8, Rank(0), Tag(0)).run()?;
        assert_eq!(wait_all(&[&pending]), None);
        assert_eq!(pending.wait()?.0, [7]);
        Ok(())
    });
}
