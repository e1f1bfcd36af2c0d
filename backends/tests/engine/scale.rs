//! Large jobs. `DUNLIN_TEST_RANKS=65536` runs a larger one.

use dunlin_core::Limits;

use crate::call::{Call, Kind, Seat};
use crate::job::Setup;
use crate::setting;

#[test]
fn thousands_of_ranks_each_talk_to_few() {
    let ranks = setting("DUNLIN_TEST_RANKS").unwrap_or(2100) as u32;
    for crowded in [false, true] {
        let mut setup = Setup { crowded, segment: 256, ..Setup::calm(ranks) };
        // Links and first credit are touched only when used, so the room for them is address space alone.
        setup.limits = Limits::SMALL.with_peers(ranks as usize).with_envelopes(128).with_heap(8 << 10);
        setup.limits.budget = 1200 * ranks as usize;
        let peers = setup.run(async |node| {
            let seat = Seat::world(node);
            Call::plain(Kind::Barrier, 0).run(node, seat).await.unwrap();
            Call { root: 1234, ..Call::plain(Kind::Broadcast, 2) }.run(node, seat).await.unwrap();
            assert_eq!(node.sum(node.rank.into()).await, u64::from(ranks) * u64::from(ranks - 1) / 2);
            node.engine().transport().sent.len() as u32
        });
        let most = peers.into_iter().flatten().max().unwrap();
        assert!(most <= if crowded { 16 } else { 6 } * ranks.ilog2(), "a rank has {most} peers");
    }
}
