//! Collectives give what a plain reference does.

use dunlin_core::raw::{CommId, RequestId};
use fastrand::Rng;

use crate::call::{Call, KINDS, Kind, Operation, Seat};
use crate::job::{Node, Setup};
use crate::{for_seeds, pick};

/// One call of each kind that the communicator takes.
pub async fn all_kinds(node: &Node<'_>, seat: Seat, seed: u64, most: usize) {
    let random = &mut Rng::with_seed(seed);
    for &kind in &KINDS[..if seat.side.is_some() { 9 } else { 11 }] {
        let call = Call::random(random, kind, most);
        node.dawdle().await;
        call.run(node, seat).await.unwrap_or_else(|error| panic!("{call:?} on {seat:?}: {error}"));
    }
}

#[test]
fn every_collective_at_1_to_33_ranks() {
    for_seeds(66, |seed| {
        let ranks = 1 + seed as u32 % 33;
        let mut setup = Setup::random(ranks, seed);
        setup.limits.requests = pick(&mut Rng::with_seed(seed), &[3, 12, 512]);
        let most = (setup.segment * 20).min(1200) / ranks as usize + 2;
        setup.run(async |node| all_kinds(node, Seat::world(node), seed, most).await);
    });
}

#[test]
fn every_collective_above_64_ranks() {
    for_seeds(4, |seed| {
        let mut setup = Setup::random(65 + seed as u32 * 7 % 70, seed);
        (setup.segment, setup.crowded) = ([256, 64 << 10][seed as usize / 2 % 2], seed % 2 == 0);
        setup.run(async |node| all_kinds(node, Seat::world(node), seed, 3).await);
    });
}

#[test]
fn every_root() {
    for_seeds(36, |seed| {
        let mut setup = Setup::random(1 + seed as u32 % 36, seed);
        setup.segment = setup.segment.max(24);
        setup.run(async |node| {
            let random = &mut Rng::with_seed(seed);
            for root in 0..node.size as usize {
                for kind in [Kind::Broadcast, Kind::Gather, Kind::Scatter, Kind::Reduce] {
                    let call = Call { root, persistent: false, ..Call::random(random, kind, 5) };
                    call.run(node, Seat::world(node)).await.unwrap();
                }
            }
        });
    });
}

#[test]
fn floats_have_the_same_bits_on_both_sides_of_every_threshold() {
    for_seeds(34, |seed| {
        let mut setup = Setup::random(1 + seed as u32 % 17, seed);
        (setup.segment, setup.crowded, setup.fabric.frame_limit) = (128 << 10, seed % 2 == 0, 4096);
        setup.fabric.fragment_limit = None;
        setup.run(async |node| {
            let (random, ranks) = (&mut Rng::with_seed(seed), node.size as usize);
            let thresholds: &[usize] = if ranks < 4 { &[512, 8192, 16384] } else { &[512, 1024] };
            for count in thresholds.iter().flat_map(|&most| [most, most + 1]) {
                for kind in [Kind::AllReduce, Kind::Reduce, Kind::ReduceScatter] {
                    let count = if kind == Kind::ReduceScatter { count.div_ceil(ranks) } else { count };
                    let call =
                        Call { count, operation: Operation::FloatSum, ..Call::random(random, kind, 0) };
                    Call { persistent: false, ..call }.run(node, Seat::world(node)).await.unwrap();
                }
            }
        });
    });
}

#[test]
fn several_are_in_flight_and_persistent_ones_start_in_any_order() {
    for_seeds(60, |seed| {
        Setup::random(1 + seed as u32 % 12, seed).run(async |node| {
            let copy = node.duplicate(CommId::WORLD).await;
            let (random, seats) = (&mut Rng::with_seed(seed), [Seat::world(node), Seat::new(node, copy, 0)]);
            let mut pending = Vec::new();
            for _ in 0..8 {
                let (kind, seat, persistent) = (pick(random, &KINDS), pick(random, &seats), random.bool());
                pending.push(Call { persistent, ..Call::random(random, kind, 30) }.make(node, seat).unwrap());
                node.dawdle().await;
            }
            node.free(copy);
            for run in 0..3 {
                node.shuffle(&mut pending);
                for one in pending.iter_mut().filter(|one| one.call.persistent) {
                    one.start(node, run).unwrap();
                    node.dawdle().await;
                }
                for one in &pending {
                    one.finish(node).await.unwrap();
                }
                pending.retain(|one| one.call.persistent);
            }
            pending.iter().for_each(|one| node.engine().free_request(one.request).unwrap());
        });
    });
}

#[test]
fn collectives_that_need_not_wait_take_no_request() {
    let kinds = KINDS;
    let over_at_once = std::cell::RefCell::new(std::collections::BTreeSet::new());
    for_seeds(80, |seed| {
        let mut setup =
            Setup::random([2, 3, 4, 6, 9][seed as usize % 5] + 60 * u32::from(seed % 40 == 39), seed);
        (setup.segment, setup.crowded, setup.limits.budget) = (2048, seed % 2 == 1, 1 << 20);
        setup.run(async |node| {
            node.engine().set_yield_hook((seed % 3 > 0).then_some(|turn, _| turn < 3));
            let random = &mut Rng::with_seed(seed);
            for kind in kinds.into_iter().cycle().take(if node.size < 60 { 60 } else { 12 }) {
                let call = Call { persistent: false, varies: false, ..Call::random(random, kind, 12) };
                node.dawdle().await;
                let pending = call.make(node, Seat::world(node)).unwrap();
                if pending.request == RequestId::DONE {
                    over_at_once.borrow_mut().insert((kind as u8, setup.crowded));
                }
                pending.finish(node).await.unwrap();
            }
        });
    });
    let expected = if dunlin_core::SMALL_CODE { 0 } else { 2 * kinds.len() };
    assert_eq!(over_at_once.take().len(), expected, "each was over at once at times");
}

#[test]
fn crowded_ranks_need_only_two_lanes_when_every_message_waits_for_its_match() {
    for_seeds(30, |seed| {
        let mut setup = Setup { seed, crowded: true, ..Setup::calm(3 + seed as u32 % 3) };
        setup.limits = setup.limits.with_requests(3).with_budget(0);
        setup.run(async |node| {
            let random = &mut Rng::with_seed(seed);
            for kind in [Kind::Barrier, Kind::AllReduce, Kind::Broadcast] {
                let call = Call { persistent: false, ..Call::random(random, kind, 12) };
                call.make(node, Seat::world(node)).unwrap().finish(node).await.unwrap();
            }
        });
    });
}

/// Runs barriers that some rank enters late.
pub fn meet(setup: &Setup) {
    let entered = std::cell::Cell::new(0);
    setup.run(async |node| {
        for round in 1..=3 {
            node.pause(if node.below(node.size as usize) == 0 { 300 } else { 0 }).await;
            entered.set(entered.get() + 1);
            Call::plain(Kind::Barrier, 0).run(node, Seat::world(node)).await.unwrap();
            assert!(entered.get() >= round * node.size);
        }
    });
}

#[test]
fn nobody_leaves_a_barrier_before_all_have_entered() {
    for_seeds(80, |seed| meet(&Setup::random(1 + seed as u32 % 40, seed)));
}
