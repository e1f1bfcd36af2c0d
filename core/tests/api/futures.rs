//! Futures, on an executor that knows nothing of MPI.

use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;

use dunlin_core::reduce::Sum;
use dunlin_core::{Owned, Rank, Tag};

use crate::{LARGE, LIMITS, TAG, job, job_with, refused, ring};

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// Nothing else polls the engine, so a future that does not ask to be polled again would hang.
fn block_on<F: IntoFuture>(future: F) -> F::Output {
    let (mut future, flag) = (pin!(future.into_future()), Arc::new(Flag(AtomicBool::new(false))));
    let waker = Waker::from(flag.clone());
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        assert!(flag.0.swap(false, Relaxed), "the future would never be polled again");
        thread::yield_now();
    }
}

fn is_pending(future: impl Future) -> bool {
    pin!(future).poll(&mut Context::from_waker(Waker::noop())).is_pending()
}

#[test]
fn every_kind_of_request_can_be_awaited() {
    job(3, |world| {
        block_on(async {
            let ((next, previous), me) = (ring(world), world.rank().0);
            let copy = world.start_duplicate()?.await?;
            let sending = copy.send(vec![me; LARGE], next, TAG).into_future();
            assert_eq!(copy.probe_async(previous, TAG).await?.count::<u32>(), Some(LARGE));
            let message = copy.claim_async(Rank::ANY, Tag::ANY).await?;
            assert_eq!(message.receive(vec![9; LARGE]).await?.0, [previous.0; LARGE]);
            assert_eq!(sending.await?.0, [me; LARGE]);

            assert_eq!(world.all_reduce_in_place(Owned(me + 1), |a: u32, b| a * b).await?.0, Owned(6));
            let mut sum = world.all_reduce_in_place(Owned(1), Sum).prepare()?;
            for expected in [3, 9] {
                sum.start()?;
                sum.ready().await;
                sum.wait()?;
                assert_eq!(sum.buffers()?, [expected]);
            }

            let failed = world.send(vec![7], Rank(3), TAG).await.unwrap_err();
            assert_eq!(failed.buffers, [7]);
            Ok(())
        })
    });
}

#[test]
fn a_dropped_receive_is_cancelled_and_a_dropped_ready_loses_nothing() {
    job(2, |world| {
        let (other, _) = ring(world);
        assert!(is_pending(world.receive(Box::new(0), other, TAG).into_future()));
        let mut kept = world.receive(Box::new(0), other, TAG).start()?;
        assert!(is_pending(kept.ready()));
        block_on(world.barrier())?;
        block_on(world.send(&5, other, TAG))?;
        assert_eq!(*block_on(kept)?.0, 5);
        Ok(())
    });
}

#[test]
fn dropped_and_forgotten_sends_still_arrive() {
    job_with(2, LIMITS, &|mpi| {
        let (world, data) = (mpi.world(), Arc::<[u32]>::from([8; LARGE]));
        let (other, _) = ring(&world);
        drop(world.send(data.clone(), other, TAG).into_future());
        mem::forget(world.send(data, other, TAG).into_future());
        for _ in 0..2 {
            assert_eq!(block_on(world.receive(vec![0u32; LARGE], other, TAG))?.0, [8; LARGE]);
        }
        world.barrier().run()
    });
}

#[test]
fn awaiting_a_rank_that_has_left_is_an_error() {
    job_with(2, LIMITS, &|mpi| {
        let world = mpi.world();
        block_on(world.barrier())?;
        if world.rank() == Rank(0) {
            let receiving = world.receive(Owned(0), Rank(1), TAG).start()?;
            // A blocked call asks after its peer, which these runtimes' futures do not.
            let left = format!("{:#}", world.probe(Rank(1), TAG).unwrap_err());
            refused(block_on(receiving), &left);
            refused(block_on(world.probe_async(Rank(1), TAG)), &left);
        }
        Ok(())
    });
}
