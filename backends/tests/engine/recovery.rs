//! Agree, shrink and revoke, with deaths at every step. A step is a frame that a rank sends.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;

use dunlin_core::datatype::BufferMut;
use dunlin_core::raw::CommId;
use dunlin_core::transport::{Loss, Peer};
use dunlin_core::{Error, Limits, Rank, Tag};

use crate::job::{Node, Setup};
use crate::{for_seeds, mix, setting};

const WORLD: CommId = CommId::WORLD;

#[derive(Clone, Copy, Debug)]
enum Script {
    Agree,
    Shrink,
    Revoke,
}

/// What all survivors must have the same of.
#[derive(Debug, Default, PartialEq)]
struct Decisions {
    /// The flags, and whether the call failed.
    agreements: Vec<(u32, bool)>,
    members: Option<Vec<Peer>>,
}

/// Each rank clears its own bit.
async fn agree(node: &Node<'_>, comm: CommId) -> (u32, bool) {
    let flags = Box::new(Cell::new(!(1u32 << (node.rank % 32))));
    // SAFETY: the flags outlive the request, or else the engine.
    let buffer = unsafe { BufferMut::bytes(flags.as_ptr().cast(), 4) };
    match node.call(|engine| engine.agree(comm, buffer)).await {
        Ok(()) => (flags.get(), false),
        Err(Error::PeerLost { .. }) => (flags.get(), true),
        Err(error) => panic!("{error}"),
    }
}

async fn shrink(node: &Node<'_>, comm: CommId) -> (CommId, Vec<Peer>) {
    let new = node.create(|engine| engine.shrink(comm)).await.unwrap().unwrap();
    (new, node.engine().members(new).unwrap().collect())
}

async fn play(node: &Node<'_>, script: Script) -> Decisions {
    if let Script::Agree = script {
        return Decisions {
            agreements: vec![agree(node, WORLD).await, agree(node, WORLD).await],
            members: None,
        };
    }
    if let Script::Revoke = script {
        // Only the revocation, or the death of the rank that makes it, can end these receives.
        let revoker = Rank(node.size / 2);
        let receive =
            |engine: &mut crate::job::Engine| engine.start_receive(WORLD, revoker, Tag(0), BufferMut::EMPTY);
        if node.rank == revoker.0 || node.call(receive).await != Err(Error::Revoked) {
            node.engine().revoke(WORLD).unwrap();
        }
        assert_eq!(node.barrier().await, Err(Error::Revoked));
    }
    let (new, members) = shrink(node, WORLD).await;
    let agreements = if let Script::Shrink = script { vec![agree(node, new).await] } else { Vec::new() };
    node.free(new);
    Decisions { agreements, members: Some(members) }
}

fn small(mut setup: Setup, kills: &[(u32, u64)]) -> Setup {
    setup.limits = setup.limits.with_requests(32).with_envelopes(64).with_heap(64 << 10);
    Setup { kills: Some(kills.to_vec()), is_tidy: false, ..setup }
}

/// Returns whether the last of the kills came about.
fn run(script: Script, ranks: u32, seed: u64, kills: &[(u32, u64)]) -> bool {
    let setup = small(Setup::random(ranks, seed), kills);
    let outcomes = setup.run(async |node| {
        let decisions = play(node, script).await;
        let is_killed = node.until(|engine| engine.leave().then(|| engine.transport().is_killed())).await;
        node.die();
        (!is_killed).then_some(decisions)
    });
    let survivors =
        Vec::from_iter((0..).zip(&outcomes).filter_map(|(rank, it)| Some((rank, it.as_ref()?.as_ref()?))));
    for &(rank, decisions) in &survivors {
        assert_eq!(decisions, survivors[0].1, "{script:?} in {setup:?}");
        let has_voted = decisions.agreements.iter().all(|&(flags, _)| flags & 1 << rank == 0);
        let is_member =
            decisions.members.iter().all(|members| members.is_sorted() && members.contains(&Peer(rank)));
        assert!(has_voted && is_member, "rank {rank} is left out of {decisions:?} in {setup:?}");
        for &(dead, _) in kills.iter().filter(|kill| kill.1 == 0) {
            assert!(decisions.members.iter().all(|members| !members.contains(&Peer(dead))), "{setup:?}");
            let has_failed = decisions.agreements.iter().all(|&(_, has_failed)| has_failed);
            assert!(has_failed || decisions.members.is_some(), "a death has gone unreported in {setup:?}");
        }
        assert!(
            survivors.len() < ranks as usize
                || decisions.agreements.iter().all(|&(_, has_failed)| !has_failed)
        );
    }
    kills.last().is_some_and(|&(victim, _)| survivors.iter().all(|&(rank, _)| rank != victim))
}

/// Adds a kill of each other rank after each of its steps, and goes on from there `depth` times. Returns how many jobs it ran.
fn kill_each(script: Script, ranks: u32, seed: u64, earlier: &[(u32, u64)], depth: u32) -> u64 {
    let mut jobs = 0;
    for victim in (0..ranks).filter(|&rank| earlier.iter().all(|kill| kill.0 != rank)) {
        for step in 0.. {
            let kills = [earlier, &[(victim, step)]].concat();
            jobs += 1;
            if !run(script, ranks, seed, &kills) {
                break;
            } else if depth > 1 {
                jobs += kill_each(script, ranks, mix(&[seed, victim.into(), step]), &kills, depth - 1);
            }
        }
    }
    jobs
}

fn kill_everywhere(most_ranks: u32, depth: u32) {
    for_seeds(1, |seed| {
        for script in [Script::Agree, Script::Shrink, Script::Revoke] {
            let jobs = (2..=most_ranks)
                .map(|ranks| kill_each(script, ranks, mix(&[seed, ranks.into()]), &[], depth));
            println!("{script:?}: {} jobs", jobs.sum::<u64>());
        }
    });
}

#[test]
fn survivors_decide_the_same_after_a_kill_at_any_step() {
    kill_everywhere(17, 1);
}

/// `DUNLIN_TEST_PAIRS=17` goes as far as the single kills do.
#[test]
fn survivors_decide_the_same_after_any_pair_of_kills() {
    kill_everywhere(setting("DUNLIN_TEST_PAIRS").unwrap_or(5) as u32, 2);
}

#[test]
fn survivors_decide_the_same_after_many_kills() {
    for_seeds(300, |seed| {
        let ranks = 6 + seed as u32 % 26;
        let victims = (0..ranks).filter(|&rank| mix(&[seed, rank.into()]) % 8 < 1 + seed % 6);
        let kills = Vec::from_iter(victims.map(|rank| (rank, mix(&[!seed, rank.into()]) % 12)));
        run([Script::Agree, Script::Shrink, Script::Revoke][seed as usize % 3], ranks, seed, &kills);
    });
}

#[test]
fn two_members_decide_the_same_whether_or_not_their_reports_cross() {
    for_seeds(100, |seed| {
        kill_each(Script::Agree, 2, seed, &[], 1);
        small(Setup::random(2, seed), &[]).run(async |node| {
            for _ in 0..8 {
                node.dawdle().await;
                assert_eq!(agree(node, WORLD).await, (!3, false));
                let (new, _) = shrink(node, WORLD).await;
                assert_eq!(agree(node, new).await, (!3, false));
                node.free(new);
            }
            node.leave().await;
        });
    });
}

#[test]
fn an_evicted_rank_is_left_out_and_stays_out_when_it_wakes() {
    for_seeds(200, |seed| {
        let ranks = 2 + seed as u32 % 9;
        let stalled = mix(&[seed]) as u32 % ranks;
        let (evictor, shrunk) = ((stalled + 1 + mix(&[!seed]) as u32 % (ranks - 1)) % ranks, Cell::new(0));
        let has_stalled = Cell::new(false);
        small(Setup::random(ranks, seed), &[]).run(async |node| {
            if node.rank == stalled {
                has_stalled.set(true);
                node.away(node.until(|_| (shrunk.get() == ranks - 1).then_some(()))).await;
                assert!(node.barrier().await.is_err());
                return node.die();
            } else if node.rank == evictor {
                node.until(|_| has_stalled.get().then_some(())).await;
                node.dawdle().await;
                node.engine().evict(Peer(stalled)).unwrap();
            }
            let error = node.barrier().await.unwrap_err();
            assert!(
                matches!(error, Error::PeerLost { peer, loss: Loss::Evicted, .. } if peer.0 == stalled),
                "{error}"
            );
            let (new, members) = shrink(node, WORLD).await;
            assert_eq!(members, Vec::from_iter((0..ranks).filter(|&rank| rank != stalled).map(Peer)));
            shrunk.update(|count| count + 1);
            assert!(!agree(node, new).await.1);
            node.free(new);
            node.leave().await;
        });
    });
}

#[test]
fn an_agreement_of_4096_takes_logarithmic_rounds() {
    const RANKS: u32 = 4096;
    for (kills, rounds_per_doubling) in [(&[][..], 2), (&[(0, 0), (1024, 0), (77, 0)], 4)] {
        let limits =
            Limits::SMALL.with_peers(RANKS as usize).with_heap(256 << 10).with_budget(1200 * RANKS as usize);
        let setup = Setup { limits, segment: 256, kills: Some(kills.to_vec()), ..Setup::calm(RANKS) };
        let costs = setup.run(async |node| {
            let (mut agreement, mut rounds) = (pin!(agree(node, WORLD)), 0);
            let (_, has_failed) = poll_fn(|context| {
                rounds += 1;
                agreement.as_mut().poll(context)
            })
            .await;
            assert_eq!(has_failed, !kills.is_empty());
            let frames: u64 = node.engine().transport().sent.values().sum();
            node.leave().await;
            (rounds, frames)
        });
        let (rounds, frames) =
            costs.into_iter().flatten().fold((0, 0), |most, it| (it.0.max(most.0), it.1.max(most.1)));
        println!("{} deaths: {rounds} rounds, and at most {frames} frames from a rank", kills.len());
        assert!(rounds <= rounds_per_doubling * RANKS.ilog2() && frames <= 8 * u64::from(RANKS.ilog2()));
    }
}
