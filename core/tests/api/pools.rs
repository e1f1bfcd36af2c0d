//! What `docs/pools.md` says. The engines take turns on one thread, as firmware's do.

use std::array;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use dunlin_backends::fabric::{Fabric, Settings};
use dunlin_core::reduce::Sum;
use dunlin_core::transport::Peer;
use dunlin_core::{Engine, Error, Job, Limits, Owned, Rank, Resource, Tag};

use crate::{LARGE, Mpi, TAG, engine, idle, job_with, refused};

const SMALL: Limits = Limits::SMALL;

fn ranks<const N: usize>(limits: [Limits; N]) -> [Mpi; N] {
    let fabric = Fabric::new(N, Settings::calm());
    array::from_fn(|rank| Mpi::new(engine(&fabric, rank as u32, N as u32, limits[rank]), idle))
}

/// Polls until nothing moves.
fn settle(ranks: &[Mpi]) {
    while ranks.iter().filter(|mpi| mpi.world().poll()).count() > 0 {}
}

fn full(pool: Resource, size: usize) -> Error {
    Error::PoolFull { pool, size: size as u64 }
}

#[test]
fn an_entry_takes_no_more_than_the_manual_says() {
    let manual = include_str!("../../../docs/pools.md");
    for (pool, larger) in [
        ("requests", SMALL.with_requests(SMALL.requests + 1000)),
        ("envelopes", SMALL.with_envelopes(SMALL.envelopes + 1000)),
        ("peers", SMALL.with_peers(SMALL.peers + 1000)),
        ("communicators", SMALL.with_communicators(SMALL.communicators + 1000)),
        ("groups", SMALL.with_groups(1000)),
    ] {
        let row = manual.lines().find(|line| line.starts_with(&format!("| `{pool}` |"))).unwrap();
        let most: usize = row.split('|').nth(4).unwrap().trim().parse().unwrap();
        let each = (larger.bytes() - SMALL.bytes()) / 1000;
        assert!(each <= most && each > most * 2 / 3, "one of the {pool} takes {each} bytes");
    }
}

#[test]
fn limits_that_cannot_work_are_refused_at_the_start() {
    let start = |limits: Limits, job, bytes| {
        let transport = Fabric::new(4, Settings::calm()).endpoint(Peer(0));
        Engine::new(&mut Box::new_uninit_slice(bytes), limits, job, transport).err()
    };
    let (job, bytes) = (Job::new(Rank(0), 4), SMALL.bytes());
    assert_eq!(start(SMALL, job, bytes), None);
    assert_eq!(start(SMALL, job, bytes / 2), Some(full(Resource::Memory, bytes / 2)));
    assert_eq!(start(SMALL.with_peers(3), job, bytes), Some(full(Resource::Peers, 3)));
    assert_eq!(start(SMALL.with_communicators(1), job, bytes), Some(full(Resource::Communicators, 1)));
    assert_eq!(start(SMALL, job.with_first_credit(1024), bytes), Some(full(Resource::Budget, SMALL.budget)));
}

#[test]
fn without_a_free_request_a_call_has_no_effect() {
    let job = ranks([SMALL; 2]);
    let (first, second) = (job[0].world(), job[1].world());
    let receive = |tag| first.receive(Owned(0u32), Rank(1), Tag(tag)).start();
    let mut receives: Vec<_> = (0..6).map(|tag| receive(tag).unwrap()).collect();
    assert_eq!(first.barrier().start().unwrap_err().error, full(Resource::Requests, 8));
    receives.extend([6, 7].map(|tag| receive(tag).unwrap()));
    assert_eq!(receive(8).unwrap_err().error, full(Resource::Requests, 8));
    assert_eq!(first.send(&0, Rank(1), TAG).run(), Err(full(Resource::Requests, 8)));

    let sends: Vec<_> =
        (0..8).map(|tag| second.send(Owned(tag), Rank(0), Tag(tag)).start().unwrap()).collect();
    settle(&job);
    assert_eq!(job[0].usage().requests, 8, "a request is in use until it is waited for");
    assert!(receives.into_iter().map(|request| request.wait().unwrap().0.0).eq(0..8));
    sends.into_iter().for_each(|request| _ = request.wait().unwrap());
    let barriers = [&first, &second].map(|world| world.barrier().start().unwrap());
    assert_eq!(job[0].usage().requests, 3);
    settle(&job);
    barriers.into_iter().for_each(|request| _ = request.wait().unwrap());
}

#[test]
fn a_full_budget_holds_a_sender_back() {
    for (bytes, cells) in [(16, 1), (17, 2), (112, 2), (113, 3)] {
        let job = ranks([SMALL; 2]);
        let send = |tag| job[1].world().send(vec![tag as u8; bytes], Rank(0), Tag(tag)).start().unwrap();
        let (mut sent, mut request) = (0, send(0));
        while (settle(&job), request.test()).1 {
            request.wait().unwrap();
            sent += 1;
            request = send(sent);
        }
        let usage = job[0].usage();
        assert_eq!((usage.budget, usage.envelopes), (sent as usize * cells * 144, 1));
        assert!(usage.budget > SMALL.budget * 3 / 4 && usage.budget <= SMALL.budget);
        for tag in (0..=sent).rev() {
            let receive = job[0].world().receive(vec![0u8; bytes], Rank(1), Tag(tag)).start().unwrap();
            settle(&job);
            assert_eq!(receive.wait().unwrap().0, vec![tag as u8; bytes]);
        }
        request.wait().unwrap();
    }
}

#[test]
fn without_a_free_envelope_the_send_fails_and_can_be_repeated() {
    let job = ranks([SMALL.with_envelopes(2); 2]);
    let send = |tag| job[1].world().send(vec![tag; LARGE], Rank(0), Tag(tag)).start().unwrap();
    let receive = |tag| job[0].world().receive(vec![0u32; LARGE], Rank(1), Tag(tag)).start().unwrap();
    let posted = receive(3);
    let [first, second, refused, behind_it] = [0, 1, 2, 3].map(send);
    settle(&job);
    for request in [refused, behind_it] {
        let error = request.wait().unwrap_err().error;
        assert!(matches!(error, Error::ReceiverFull { peer: Peer(0), envelopes: 2, .. }), "{error}");
    }
    // A message whose receive is waiting needs no envelope.
    let again = send(3);
    let receives = [(3, posted), (0, receive(0)), (1, receive(1))];
    settle(&job);
    for ((tag, receive), send) in receives.into_iter().zip([again, first, second]) {
        assert_eq!(receive.wait().unwrap().0, vec![tag; LARGE]);
        send.wait().unwrap();
    }
}

#[test]
fn a_constructor_that_finds_no_room_can_be_repeated_while_the_others_wait() {
    let job = ranks([SMALL; 2]);
    let third = job[0].self_comm().duplicate().unwrap();
    let waiting = job[1].world().start_split(0, 0).unwrap();
    assert_eq!(job[0].world().start_split(0, 0).unwrap_err(), full(Resource::Communicators, 3));
    settle(&job);
    assert!(!waiting.test());
    drop(third);
    let repeated = job[0].world().start_split(0, 1).unwrap();
    settle(&job);
    assert_eq!([repeated, waiting].map(|split| split.wait().unwrap().rank()), [Rank(1), Rank(0)]);
}

#[test]
fn groups_may_use_the_room_of_communicators_that_do_not_exist() {
    let job = ranks([SMALL.with_groups(2); 2]);
    let all = job[0].world().group();
    let groups: Vec<_> = (0..5).map(|_| all.including([Rank(1)]).unwrap()).collect();
    assert_eq!(all.including([Rank(1)]).unwrap_err(), full(Resource::Groups, 8));
    drop(groups);
    all.including([Rank(1)]).unwrap();
}

#[test]
fn the_small_heap_serves_collectives_of_any_length() {
    job_with(4, SMALL, &|mpi| {
        let world = mpi.world().split(0, -(mpi.world().rank().0 as i32))?;
        let (me, root) = (u64::from(world.rank().0), Rank(1));
        for len in [1, 8, 150] {
            let (mine, mut part, mut all) = (vec![me; 4 * len], vec![0; len], vec![0; 4 * len]);
            world.gather(&mine[..len], &mut all, root).run()?;
            world.broadcast(&mut all, root).run()?;
            world.scatter(&all, &mut part, root).run()?;
            assert_eq!(part, mine[..len]);
            world.all_gather(&part, &mut all).run()?;
            world.all_to_all_in_place(&mut all).run()?;
            assert_eq!(all, mine);
            world.reduce(&mine, &mut all, Sum, root).run()?;
            world.exclusive_scan(&mine, &mut all, Sum).run()?;
            world.all_reduce(&mine, &mut all, Sum).run()?;
            world.reduce_scatter(&all, &mut part, Sum, None).run()?;
            assert_eq!(part, vec![24; len]);
        }
        Ok(())
    });
}

#[test]
fn an_element_larger_than_a_segment_needs_heap_and_a_lack_of_it_fails_all_ranks() {
    type Element = [u32; 1000];
    let reduce = |heaps: [usize; 2]| {
        let job = ranks(heaps.map(|heap| SMALL.with_heap(heap)));
        let add = |a: Element, b: Element| array::from_fn(|at| a[at] + b[at]);
        let start = |mpi| Mpi::world(mpi).all_reduce_in_place(vec![[1; 1000]; 3], add).start().unwrap();
        let requests = job.each_ref().map(start);
        settle(&job);
        requests.map(|request| request.wait().map(|(sums, _)| sums[2][999]).map_err(Error::from))
    };
    let enough = SMALL.heap + size_of::<Element>();
    assert_eq!(reduce([enough, enough]), [Ok(2), Ok(2)]);
    let [Err(Error::PoolFull { pool: Resource::Heap, .. }), far] = reduce([SMALL.heap, enough]) else {
        panic!()
    };
    assert_eq!(far, Err(Error::Abandoned { rank: Rank(0) }));
}

#[test]
fn an_owned_buffer_that_the_heap_cannot_take_is_given_back() {
    let [mpi] = ranks([SMALL]);
    let failed = mpi.world().send(Owned([7u8; 4000]), Rank(0), TAG).start().unwrap_err();
    assert!(matches!(failed.error, Error::PoolFull { pool: Resource::Heap, .. }));
    assert_eq!(failed.buffers.0, [7; 4000]);
}

#[test]
fn ranks_on_one_thread_leave_as_futures_and_then_reach_nobody() {
    let mut job = ranks([SMALL; 2]);
    drop(job[0].world().send(vec![5u32; LARGE], Rank(1), TAG).start().unwrap());
    let [first, second] = &mut job;
    {
        let (mut leaving, context) = (pin!(first.leave_async()), &mut Context::from_waker(Waker::noop()));
        assert!(leaving.as_mut().poll(context).is_pending());
        let receive = second.world().receive(vec![0u32; LARGE], Rank(0), TAG).start().unwrap();
        let mut turns = (0..1000).map(|_| (second.world().poll(), leaving.as_mut().poll(context)).1);
        assert_eq!(turns.find(Poll::is_ready), Some(Poll::Ready(Ok(()))));
        assert_eq!(receive.wait().unwrap().0, [5; LARGE]);
    }
    refused(first.world().receive(&mut 0, Rank(1), TAG).run(), "rank 0: receive: rank 1 has finalized");
    refused(first.world().send(&[0; LARGE], Rank(1), TAG).run(), "rank 0: send: rank 1 has finalized");
}
