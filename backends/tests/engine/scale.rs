//! Large jobs. `DUNLIN_TEST_RANKS=65536` runs a larger one.

use std::future::poll_fn;
use std::pin::pin;

use dunlin_core::Limits;
use dunlin_core::transport::Peer;

use crate::call::{Call, Kind, Seat};
use crate::job::{Node, Setup};
use crate::setting;

/// The most that one rank needed.
#[derive(Debug, Default)]
struct Cost {
    /// In each round of the simulation every rank runs once, so a chain of messages takes about one for each.
    rounds: usize,
    /// The peers that it sent to or heard from, each of which has a link.
    links: usize,
    requests: usize,
    unmatched_bytes: usize,
    heap_bytes: usize,
}

async fn barrier_broadcast_and_sum(node: &Node<'_>) {
    let (seat, ranks) = (Seat::world(node), u64::from(node.size));
    Call::plain(Kind::Barrier, 0).run(node, seat).await.unwrap();
    Call { root: 1234, ..Call::plain(Kind::Broadcast, 2) }.run(node, seat).await.unwrap();
    assert_eq!(node.sum(node.rank.into()).await, ranks * (ranks - 1) / 2);
}

fn cost(ranks: u32, crowded: bool) -> Cost {
    let mut setup = Setup { crowded, segment: 256, ..Setup::calm(ranks) };
    // Links and first credit are touched only when used, so the room for them is address space alone.
    setup.limits = Limits::SMALL.with_peers(ranks as usize).with_envelopes(128).with_heap(8 << 10);
    setup.limits.budget = 1200 * ranks as usize;
    let most = std::cell::RefCell::new(Cost::default());
    let targets = setup.run(async |node| {
        let (mut program, mut rounds) = (pin!(barrier_broadcast_and_sum(node)), 0);
        poll_fn(|context| {
            let (usage, mut most) = (node.engine().usage(), most.borrow_mut());
            rounds += 1;
            most.rounds = most.rounds.max(rounds);
            most.requests = most.requests.max(usage.requests);
            most.unmatched_bytes = most.unmatched_bytes.max(usage.budget);
            most.heap_bytes = most.heap_bytes.max(usage.heap);
            program.as_mut().poll(context)
        })
        .await;
        Vec::from_iter(node.engine().transport().sent.keys().copied())
    });
    let targets = Vec::from_iter(targets.into_iter().flatten());
    let mut links = Vec::from_iter(targets.iter().map(Vec::len));
    for (sender, peers) in (0..).map(Peer).zip(&targets) {
        let unanswered = peers.iter().filter(|peer| !targets[peer.index()].contains(&sender));
        unanswered.for_each(|peer| links[peer.index()] += 1);
    }
    Cost { links: links.into_iter().max().unwrap(), ..most.into_inner() }
}

#[test]
fn rounds_and_state_grow_no_faster_than_the_logarithm_of_the_ranks() {
    let ranks = setting("DUNLIN_TEST_RANKS").unwrap_or(2100) as u32;
    let doublings = ranks.next_power_of_two().ilog2() as usize;
    // For each doubling of the ranks. A crowded job has flat trees, with fewer rounds and more links.
    let roomy = Cost { rounds: 4, links: 4, requests: 2, unmatched_bytes: 144, heap_bytes: 128 };
    let crowded = Cost { rounds: 4, links: 16, requests: 4, unmatched_bytes: 1000, heap_bytes: 400 };
    for (is_crowded, allowed) in [(false, roomy), (true, crowded)] {
        let cost = cost(ranks, is_crowded);
        println!("{ranks} ranks, crowded {is_crowded}: {cost:?}");
        let figures =
            |cost: &Cost| [cost.rounds, cost.links, cost.requests, cost.unmatched_bytes, cost.heap_bytes];
        let fits =
            figures(&cost).into_iter().zip(figures(&allowed)).all(|(cost, each)| cost <= each * doublings);
        assert!(fits, "{cost:?} is over {doublings} times {allowed:?}");
    }
}
