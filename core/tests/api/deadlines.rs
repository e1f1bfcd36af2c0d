//! Waits that give up, and sends that refuse. A deadline here is a count of looks at the clock.

use std::sync::Barrier;

use dunlin_core::{Owned, SendMode, wait_all_until, wait_any_until, wait_some_until};

use crate::*;

fn after(mut looks: u32) -> impl FnMut() -> bool {
    move || {
        looks = looks.saturating_sub(1);
        looks == 0
    }
}

fn never() -> bool {
    false
}

#[test]
fn requests_outlast_a_deadline() {
    job(2, |world| {
        let (other, _) = ring(world);
        let requests = [0, 1, 2].map(|tag| world.receive(Owned(9), other, Tag(tag)).start().unwrap());
        assert!(!requests[0].wait_until(after(20)));
        assert_eq!(wait_any_until(&requests, after(20)), None);
        world.barrier().run()?;

        world.send(&1, other, Tag(1)).run()?;
        assert_eq!(wait_any_until(&requests, never), Some(1));
        assert_eq!(wait_some_until(&requests, &mut [0; 3], || true), [1]);
        assert!(!wait_all_until(&requests, after(20)));
        world.barrier().run()?;

        world.send(&0, other, Tag(0)).run()?;
        world.send(&2, other, Tag(2)).run()?;
        // A deadline that has passed still lets the engine move.
        while !wait_all_until(&requests, || true) {
            thread::yield_now();
        }
        assert_eq!(requests.map(|request| request.wait().unwrap().0.0), [0, 1, 2]);
        Ok(())
    });
}

#[test]
fn collectives_and_constructors_outlast_a_deadline() {
    job(2, |world| {
        let mut barrier = world.barrier().prepare()?;
        if world.rank() == Rank(1) {
            world.receive_value::<u8>(Rank(0), TAG)?;
        }
        barrier.start()?;
        let duplicate = world.start_duplicate()?;
        if world.rank() == Rank(0) {
            assert!(!barrier.wait_until(after(20)));
            assert!(!wait_all_until::<Mpi>(
                &[&barrier as &dyn dunlin_core::Waitable<_>, &duplicate],
                after(20)
            ));
            world.send(&0u8, Rank(1), TAG).run()?;
        }
        assert!(barrier.wait_until(never) && duplicate.wait_until(never));
        barrier.wait()?;
        duplicate.wait()?.barrier().run()
    });
}

#[test]
fn a_probe_that_gives_up_leaves_the_message_for_the_next() {
    job(2, |world| {
        let (other, _) = ring(world);
        assert_eq!(world.probe_until(other, TAG, after(20))?, None);
        assert!(world.claim_until(other, TAG, after(20))?.is_none());
        world.barrier().run()?;
        world.send(&5u16, other, TAG).run()?;
        assert_eq!(world.probe_until(other, TAG, never)?.unwrap().bytes, 2);
        let mut value = 0u16;
        world.claim_until(other, TAG, || true)?.unwrap().receive(&mut value).run()?;
        assert_eq!(value, 5);
        Ok(())
    });
}

#[test]
fn receives_that_race_their_deadlines_lose_no_message() {
    let len = |number| if number % 2 == 0 { 1 } else { LARGE };
    job(2, |world| {
        for number in 1..100u32 {
            if world.rank() == Rank(0) {
                world.send(&vec![number; len(number)], Rank(1), TAG).run()?;
                continue;
            }
            let mut items = vec![0; LARGE];
            let status = loop {
                match world.receive(&mut items, Rank(0), TAG).run_until(after(number % 4))? {
                    Some(status) => break status,
                    None => assert_eq!(items[0], 0),
                }
            };
            assert_eq!(items[..status.count::<u32>().unwrap()], vec![number; len(number)]);
        }
        Ok(())
    });
}

#[test]
fn a_scope_gives_up_on_what_has_not_come() {
    job(2, |world| {
        let ((other, _), mut values) = (ring(world), [0, 0]);
        world.send(&7, other, Tag(0)).run()?;
        let [sent, unsent] = &mut values;
        let was_cancelled = world.scope(|scope| {
            world.receive(sent, other, Tag(0)).start_in(scope)?;
            assert!(scope.wait_until(never));
            let late = world.receive(unsent, other, Tag(1)).start_in(scope)?;
            assert!(!scope.wait_until(after(20)));
            scope.cancel();
            Ok(late.wait()?.1.cancelled)
        })?;
        assert_eq!((values, was_cancelled), ([7, 0], true));
        world.barrier().run()
    });
}

#[test]
fn a_timed_wait_for_a_rank_that_has_left_fails() {
    job(2, |world| {
        if world.rank() == Rank(0) {
            refused(world.receive(&mut 0, Rank(1), TAG).run_until(never), "has finalized");
            refused(world.probe_until(Rank(1), TAG, never), "has finalized");
            refused(world.send(&[0; LARGE], Rank(1), TAG).try_run(), "has finalized");
        }
        Ok(())
    });
}

#[test]
fn a_send_refuses_only_while_its_receiver_is_behind() {
    for (len, receiver_polls) in [(0, false), (1, false), (1, true), (LARGE, false), (LARGE, true)] {
        let meeting = Barrier::new(2);
        job(2, |world| {
            if world.rank() == Rank(1) {
                if receiver_polls {
                    world.receive_value::<u8>(Rank(0), Tag(2))?;
                }
                meeting.wait();
                for number in 0.. {
                    let mut items = vec![u32::MAX; len.max(1)];
                    let status = world.receive(&mut items, Rank(0), Tag::ANY).run()?;
                    if status.tag == Tag(1) {
                        assert_eq!(items[0], number, "as many arrive as were accepted");
                        break;
                    }
                    assert_eq!(items[..len], vec![number; len]);
                }
                return world.barrier().run();
            }
            let mut accepted = 0u32;
            while world.send(&vec![accepted; len], Rank(1), TAG).try_run()? {
                accepted += 1;
            }
            assert!(accepted > 0);
            if receiver_polls {
                world.send(&0u8, Rank(1), Tag(2)).run()?;
            }
            meeting.wait();
            assert!(world.send(&accepted, Rank(1), Tag(1)).run_until(never)?);
            world.barrier().run()
        });
    }
}

#[test]
fn a_send_that_may_refuse_checks_its_arguments() {
    job(1, |me| {
        assert!(me.send(&0, Rank::NULL, TAG).try_run()?);
        refused(me.send(&0, Rank(1), TAG).try_run(), "no rank 1");
        refused(me.send(&0, Rank(0), TAG).mode(SendMode::Synchronous).try_run(), "cannot refuse");
        refused(me.send(&vec![0u8; 2 * LIMITS.heap], Rank(0), TAG).try_run(), "heap");
        assert_eq!(me.try_probe(Rank(0), TAG)?, None);
        Ok(())
    });
}
