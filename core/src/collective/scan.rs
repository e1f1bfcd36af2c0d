//! Prefix reductions.

use super::rounds::{Rounds, perform};
use super::team::set_total_bytes;
use super::{Collective, Piece, Reduction, Team, settle};
use crate::datatype::{Buffer, BufferMut};
use crate::engine::{Arithmetic, Elements, ElementsMut};
use crate::tree::Segments;
use crate::{RequestId, Result, SMALL_CODE, out_of_line};

/// At each level a rank passes its partial result twice as far up, and puts the one from as far down in front of its
/// own. Cost: ⌈log₂ n⌉ messages of a whole segment.
///
/// Round 0 copies the input. Each level has a round for that, and one in which an exclusive scan adds to its output.
#[derive(Clone, Copy)]
struct Scan {
    team: Team,
    arithmetic: Arithmetic,
    input: Elements,
    /// The output, if the scan is inclusive.
    partial: ElementsMut,
    exclusive_output: Option<ElementsMut>,
    theirs: ElementsMut,
}

impl Scan {
    #[inline]
    fn new(
        team: Team,
        reduction: Reduction,
        exclusive: bool,
        segment: (u64, u64),
        scratch: [ElementsMut; 2],
    ) -> Self {
        let Reduction { arithmetic, input, output } = reduction;
        let (input, output) = (arithmetic.part(input, segment), arithmetic.part_mut(output, segment));
        let [theirs, spare] = scratch.map(|array| array.with_count(segment.1));
        let (partial, exclusive_output) = if exclusive { (spare, Some(output)) } else { (output, None) };
        Self { team, arithmetic, input, partial, exclusive_output, theirs }
    }

    /// Whom a level's partial result comes from, and where it arrives. The first is an exclusive scan's output so far.
    #[inline]
    fn arrival(&self, level: u32) -> Option<(u32, ElementsMut)> {
        let into = self.exclusive_output.filter(|_| level == 0).unwrap_or(self.theirs);
        Some((self.team.me.checked_sub(1 << level)?, into))
    }
}

impl Rounds for Scan {
    #[inline]
    fn team(&self) -> Team {
        self.team
    }

    #[inline]
    fn count(&self) -> u32 {
        1 + 2 * (u32::BITS - (self.team.size - 1).leading_zeros())
    }

    #[inline]
    fn width(&self, round: u32) -> u32 {
        round % 2
    }

    #[inline]
    fn send(&self, round: u32, _: u32) -> Option<(u32, Buffer)> {
        let to = Some(self.team.me + (1 << (round / 2))).filter(|&to| to < self.team.size)?;
        Some((to, self.arithmetic.buffer(self.partial.0)))
    }

    #[inline]
    fn receive(&self, round: u32, _: u32) -> Option<(u32, BufferMut)> {
        self.arrival(round / 2).map(|(from, into)| (from, self.arithmetic.buffer_mut(into)))
    }

    #[inline]
    fn own_block(&self) -> Option<(Buffer, BufferMut)> {
        let Self { arithmetic, input, partial, .. } = *self;
        (!input.is_at(partial)).then(|| (arithmetic.buffer(input), arithmetic.buffer_mut(partial)))
    }

    #[inline]
    fn combination(&self, round: u32) -> Option<Piece> {
        let level = round.checked_sub(1)? / 2;
        let out = if round % 2 == 1 { self.partial } else { self.exclusive_output.filter(|_| level > 0)? };
        Some(self.arithmetic.combination(out.0, self.arrival(level)?.1, true, out))
    }
}

async fn scan(team: Team, reduction: Reduction, exclusive: bool) {
    let (arithmetic, count) = (reduction.arithmetic, reduction.input.count);
    let most = arithmetic.per_segment(count, team.segment);
    set_total_bytes(reduction.bytes()).await;
    let scratch =
        [arithmetic.scratch(most).await, arithmetic.scratch(if exclusive { most } else { 0 }).await];
    for segment in Segments::new(count, most) {
        perform(&Scan::new(team, reduction, exclusive, segment, scratch)).await;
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
        let is_whole = !SMALL_CODE && reduction.bytes() <= self.sides()?.local.segment.into();
        match self.scratch_at_once(&reduction).filter(|_| is_whole) {
            Some(scratch) => self.launch_rounds(Some(reduction.bytes()), |sides| {
                Scan::new(sides.local, reduction, exclusive, (0, reduction.input.count), scratch)
            }),
            None => out_of_line(move || self.launch(move |sides| scan(sides.local, reduction, exclusive))),
        }
    }
}
