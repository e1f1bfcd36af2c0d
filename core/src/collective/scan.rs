//! Prefix reductions.

use super::reducer::{Goal, Reducer};
use super::{Collective, Reduction, Team, settle};
use crate::{RequestId, Result};

/// In each round a rank passes its partial result twice as far up, and puts the one from as far down in
/// front of its own. Cost: ⌈log₂ n⌉ rounds of a whole segment.
async fn scan(team: Team, reduction: Reduction, exclusive: bool) {
    let arithmetic = reduction.arithmetic;
    let mut reducer = Reducer::new(team, Goal::All, &reduction).await;
    let spare = arithmetic.scratch(if exclusive { reducer.per_segment } else { 0 }).await;
    for segment in reducer.segments(&reduction) {
        let output = arithmetic.part_mut(reduction.output, segment);
        reducer.begin(&reduction, segment, if exclusive { spare } else { output });
        let (partial, theirs) = (reducer.out, arithmetic.part_mut(reducer.theirs, (0, segment.1)));
        arithmetic.copy(reducer.mine, partial);
        let mut distance = 1;
        while distance < team.size {
            if distance < team.size - team.me {
                team.send(team.me + distance, arithmetic.buffer(partial.0)).await;
            }
            if distance <= team.me {
                team.receive(team.me - distance, arithmetic.buffer_mut(theirs)).await;
                settle().await;
                arithmetic.combine(partial.0, theirs, true, partial).await;
                match (exclusive, distance) {
                    (false, _) => {}
                    (true, 1) => arithmetic.copy(theirs.0, output),
                    (true, _) => arithmetic.combine(output.0, theirs, true, output).await,
                }
            }
            distance *= 2;
        }
        settle().await;
    }
}

impl Collective<'_, '_> {
    /// Combines the elements of the ranks up to this one into its output.
    pub fn scan(self, reduction: Reduction) -> Result<RequestId> {
        self.prefix(reduction, false)
    }

    /// Combines the elements of the ranks before this one into its output. Rank 0's is not touched.
    pub fn exclusive_scan(self, reduction: Reduction) -> Result<RequestId> {
        self.prefix(reduction, true)
    }

    fn prefix(mut self, reduction: Reduction, exclusive: bool) -> Result<RequestId> {
        let has_result = !exclusive || self.state.comms.get_intra(self.comm)?.rank.0 > 0;
        self.state.comms.get_intra(self.comm)?;
        self.accept(&reduction, if has_result { reduction.input.count } else { 0 })?;
        self.launch(move |sides| scan(sides.local, reduction, exclusive))
    }
}
