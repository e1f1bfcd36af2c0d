//! Collectives that know which ranks share a host.

use fastrand::Rng;

use crate::call::{Call, Kind, Operation, Seat};
use crate::collectives::all_kinds;
use crate::communicators::{comm_of, parts};
use crate::job::Setup;
use crate::mismatch::disagree;
use crate::{for_seeds, pick};

const KINDS: [Kind; 5] = [Kind::Barrier, Kind::Broadcast, Kind::Reduce, Kind::AllReduce, Kind::AllGather];

/// Blocks, round-robin, blocks in falling order, or no order at all.
fn placed(ranks: u32, seed: u64) -> Setup {
    let random = &mut Rng::with_seed(!seed);
    let (way, width) = (random.usize(..4), pick(random, &[2, 2, 3, 4, 4, 5, 8]));
    let host = |rank| {
        [rank / width, rank % width, u32::MAX - rank / width, random.usize(..width as usize) as u32][way]
    };
    Setup { hosts: Some((0..ranks).map(host).collect()), ..Setup::random(ranks, seed) }
}

#[test]
fn results_and_bits_are_those_of_one_host() {
    for_seeds(120, |seed| {
        let mut setup = placed(if seed % 5 == 0 { 4 << (seed % 4) } else { 3 + seed as u32 % 19 }, seed);
        setup.limits.requests = [3, 512][seed as usize / 3 % 2];
        setup.run(async |node| {
            let random = &mut Rng::with_seed(seed);
            for kind in KINDS.into_iter().chain([Kind::Reduce, Kind::AllReduce]) {
                Call::random(random, kind, 40).run(node, Seat::world(node)).await.unwrap();
            }
        });
    });
}

#[test]
fn parts_of_the_world_have_placements_of_their_own() {
    for_seeds(24, |seed| {
        let ranks = 6 + seed as u32 % 15;
        let parts = parts(ranks, seed);
        placed(ranks, seed).run(async |node| {
            let comm = comm_of(node, &parts[usize::from(parts[1].contains(&node.rank))], seed).await;
            all_kinds(node, Seat::new(node, comm, 0), seed, 20).await;
            node.free(comm);
        });
    });
}

#[test]
fn sizes_that_disagree_are_still_named() {
    for_seeds(300, |seed| disagree(placed(3 + seed as u32 % 14, seed), &KINDS[1..]));
    // Here a rank takes back an empty message while a segment waits behind it.
    disagree(placed(14, 571), &KINDS[1..]);
}

#[test]
fn a_barrier_holds_every_host() {
    for_seeds(40, |seed| crate::collectives::meet(&placed(3 + seed as u32 % 20, seed)));
}

/// The frames that pass between hosts.
fn crossings(hosts: &[u32], are_known: bool, call: Call) -> u64 {
    let setup = Setup { hosts: are_known.then(|| hosts.to_vec()), ..Setup::calm(hosts.len() as u32) };
    let frames = setup.run(async |node| {
        call.run(node, Seat::world(node)).await.unwrap();
        let mut engine = node.engine();
        let far = engine
            .transport()
            .sent
            .iter()
            .filter(|(peer, _)| hosts[peer.index()] != hosts[node.rank as usize]);
        far.map(|(_, frames)| frames).sum::<u64>()
    });
    frames.into_iter().flatten().sum()
}

#[test]
fn frames_cross_once_for_each_host_and_round() {
    let placements: [(u64, Vec<u32>); 4] = [
        (2, (0..10).map(|rank| rank / 5).collect()),
        (2, (0..10).map(|rank| rank % 2).collect()),
        (4, (0..32).map(|rank| rank / 8).collect()),
        (4, (0..30).map(|rank| rank % 4).collect()),
    ];
    for (count, hosts) in placements {
        for (kind, operation) in
            KINDS.into_iter().flat_map(|kind| [(kind, Operation::Sum), (kind, Operation::FloatSum)])
        {
            let call = Call { root: 3, operation, ..Call::plain(kind, 2) };
            let [before, after] = [false, true].map(|are_known| crossings(&hosts, are_known, call));
            println!("{kind:?} of {operation:?} on {hosts:?}: {before} frames without hosts, {after} with");
            let has_root = matches!(kind, Kind::Broadcast | Kind::Reduce);
            assert_eq!(after, if has_root { count - 1 } else { count * u64::from(count.ilog2()) });
            assert!(after < before || has_root && after == before);
        }
    }
}
