//! Collectives whose sizes disagree.

use dunlin_core::Error;
use dunlin_core::raw::CommId;
use fastrand::Rng;

use crate::call::{Call, KINDS, Kind, Seat};
use crate::job::Setup;
use crate::{for_seeds, pick};

/// One rank gives another count, on either side of a threshold.
pub fn disagree(mut setup: Setup, kinds: &[Kind]) {
    let (random, ranks) = (&mut Rng::with_seed(setup.seed), setup.jobs[0] as usize);
    (setup.segment, setup.lingers, setup.is_tidy) = (pick(random, &[64, 512, 16 << 10]), true, false);
    let (kind, words) = (pick(random, kinds), setup.segment / 8);
    let is_wide = matches!(kind, Kind::AllToAll | Kind::AllGather | Kind::ReduceScatter);
    let edges = [0, 1, words / 32, words / ranks, words.min(1024), words, 2 * words];
    let edges = edges.map(|edge| if is_wide { edge / ranks } else { edge });
    let [usual, odd] = [(); 2].map(|()| pick(random, &edges) + random.usize(..2));
    let (odd, odd_rank) = (odd + usize::from(odd == usual), random.usize(..ranks));
    let call = Call { varies: false, ..Call::random(random, kind, 0) };
    let next = Call::random(random, kind, 9);
    let results = setup.run(async |node| {
        let seat = Seat::new(node, node.duplicate(CommId::WORLD).await, 0);
        node.pause(if node.below(4) == 0 { 200 } else { 0 }).await;
        let result =
            Call { count: if seat.rank == odd_rank { odd } else { usual }, ..call }.run(node, seat).await;
        next.run(node, seat).await.unwrap();
        node.pause(node.below(2) * 100).await;
        node.free(seat.comm);
        result
    });
    let scale = 8 * if kind == Kind::ReduceScatter { ranks as u64 } else { 1 };
    let (usual, odd) = (usual as u64 * scale, odd as u64 * scale);
    let errors: Vec<_> = results.into_iter().flatten().filter_map(Result::err).collect();
    assert!(!errors.is_empty(), "{call:?} hid {usual} against {odd}");
    for error in errors {
        let Error::SizeMismatch { sender, receiver, sent_bytes, expected_bytes } = error else {
            panic!("{error}")
        };
        let size_on = |rank| if rank == odd_rank { odd } else { usual };
        assert_eq!(
            (sent_bytes, expected_bytes),
            (size_on(sender.index()), size_on(receiver.index())),
            "{call:?}"
        );
        assert_ne!(sent_bytes, expected_bytes);
    }
}

#[test]
fn sizes_that_disagree_are_named_and_the_next_collective_works() {
    for_seeds(600, |seed| {
        let ranks = if seed % 20 == 0 { 33 + seed / 20 % 5 } else { 2 + seed % 11 };
        disagree(Setup::random(ranks as u32, seed), &KINDS[1..]);
    });
}

#[test]
fn failures_on_the_world_do_not_pile_up() {
    let mut setup = Setup { lingers: true, is_tidy: false, ..Setup::calm(6) };
    setup.limits.envelopes = 64;
    setup.run(async |node| {
        for _ in 0..200 {
            let call = Call::plain(Kind::AllToAll, if node.rank == 2 { 3 } else { 2 });
            assert!(matches!(call.run(node, Seat::world(node)).await, Err(Error::SizeMismatch { .. })));
        }
        assert!(node.engine().usage().budget < 8 << 10);
    });
}
