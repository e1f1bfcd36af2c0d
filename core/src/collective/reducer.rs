//! One rank's part in reducing one segment after another, in the order of [`Pairing`].

use super::rounds::{Rounds, perform};
use super::team::set_total_bytes;
use super::{Combiner, Piece, Reduction, Team, settle};
use crate::SMALL_CODE;
use crate::datatype::{Buffer, BufferMut};
use crate::engine::{Arithmetic, Elements, ElementsMut};
use crate::tree::Pairing;
use crate::tree::Segments;

/// Above these sizes, halving saves more in copying and arithmetic than its extra rounds cost.
const MAX_WHOLE_BYTES: u64 = 8 << 10;
const MAX_WHOLE_BYTES_FOR_TWO: u64 = 64 << 10;

/// Whether ranks with processors of their own reduce so many bytes in one piece.
#[inline]
pub(super) fn is_whole(team: Team, bytes: u64) -> bool {
    let most = if team.size / 2 == 1 { MAX_WHOLE_BYTES_FOR_TWO } else { MAX_WHOLE_BYTES };
    bytes <= most.min(team.segment.into())
}

/// Who gets the result.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Goal {
    All,
    Root(u32),
    /// Each node keeps its share.
    Shares,
}

/// Its rounds are these, as far as they apply:
///
/// 1. Twins fold into nodes.
/// 2. The nodes combine, in log₂ n rounds. A whole segment goes up a binomial tree or doubles recursively. With
///    halving, each node is left with its share, and has moved one segment in all.
/// 3. The halving is undone, towards all nodes or only towards the root.
/// 4. Nodes hand the result to their twins.
#[derive(Clone, Copy)]
pub(super) struct Reducer {
    pub team: Team,
    pub arithmetic: Arithmetic,
    pub pairing: Pairing,
    pub goal: Goal,
    pub halves: bool,
    pub per_segment: u64,
    /// Where partial results from other ranks arrive.
    pub theirs: ElementsMut,
    /// This rank's partial result for the segment: at first its input, and then `out`.
    pub mine: Elements,
    pub out: ElementsMut,
}

/// What a rank does in a round. A range is a start and a length.
struct Part {
    partner: u32,
    sent: Option<(u64, u64)>,
    received: Option<(u64, u64)>,
    /// What is received is the result, and needs no combining.
    is_final: bool,
}

impl Reducer {
    pub async fn new(team: Team, goal: Goal, reduction: &Reduction) -> Self {
        let per_segment = reduction.arithmetic.per_segment(reduction.input.count, team.segment);
        set_total_bytes(reduction.bytes()).await;
        let theirs = reduction.arithmetic.scratch(per_segment).await;
        let halves = goal == Goal::Shares || !team.crowded && !is_whole(team, reduction.bytes());
        Self { halves, per_segment, ..Self::whole(team, goal, reduction, theirs, theirs) }
    }

    /// For an input that goes in one piece.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn whole(
        team: Team,
        goal: Goal,
        reduction: &Reduction,
        theirs: ElementsMut,
        out: ElementsMut,
    ) -> Self {
        let Reduction { arithmetic, input: mine, .. } = *reduction;
        let pairing = Pairing::new(team.size, if let Goal::Root(root) = goal { root } else { 0 });
        Self { team, arithmetic, pairing, goal, halves: false, per_segment: mine.count, theirs, mine, out }
    }

    pub fn segments(&self, reduction: &Reduction) -> Segments {
        Segments::new(reduction.input.count, self.per_segment)
    }

    /// Begins a segment, whose partial results go to the start of `out`.
    pub fn begin(&mut self, reduction: &Reduction, segment: (u64, u64), out: ElementsMut) {
        self.mine = self.arithmetic.part(reduction.input, segment);
        self.out = out.with_count(segment.1);
    }

    /// Reduces the segment into the `out` of those that the goal names.
    pub async fn reduce(&mut self) {
        perform(self).await;
        settle().await;
        self.mine = self.out.0;
    }

    #[inline]
    pub fn levels(&self) -> u32 {
        self.pairing.nodes.trailing_zeros()
    }

    /// How many rounds undo the halving.
    #[inline]
    fn gathering_rounds(&self) -> u32 {
        if self.halves && self.goal != Goal::Shares { self.levels() } else { 0 }
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn part(&self, round: u32) -> Part {
        let (me, twin, len) = (self.team.me, self.pairing.twin(self.team.me), self.out.0.count);
        let (node, stage) = (self.pairing.node(me), round.wrapping_sub(twin.is_some().into()));
        let holds = twin.is_none() || self.pairing.holder(node) == me;
        if let Some(partner) = twin.filter(|_| stage >= self.levels() + self.gathering_rounds()) {
            let is_final = round > 0;
            let (sent, received) =
                ((holds == is_final).then_some((0, len)), (holds != is_final).then_some((0, len)));
            return Part { partner, sent, received, is_final };
        }
        let is_final = self.halves && stage >= self.levels();
        let level = if is_final { (2 * self.levels()).saturating_sub(stage + 1) } else { stage };
        // On the way to a root, a node sends across the last bit in which the two differ, and then rests.
        let (sends, receives) = match self.goal {
            Goal::Root(root) if is_final || !self.halves => {
                let crossed = if is_final { u32::MAX << level } else { (2 << level) - 1 };
                let differing = (self.pairing.node(root) ^ node) & crossed;
                (differing == 1 << level, differing == 0)
            }
            _ => (true, true),
        };
        let other = node ^ 1 << level;
        let share = |node| if self.halves { Pairing::share(node, level + 1, len) } else { (0, len) };
        Part {
            partner: self.pairing.holder(other),
            sent: (holds && sends).then_some(share(if is_final { node } else { other })),
            received: (holds && receives).then_some(share(if is_final { other } else { node })),
            is_final,
        }
    }

    /// Where another rank's partial result arrives. While `out` is unused a kernel can combine there, which keeps a
    /// third array out of the cache.
    #[cfg_attr(feature = "fast", inline(always))]
    fn landing(&self, round: u32, range: (u64, u64)) -> ElementsMut {
        let has_kernel = matches!(self.arithmetic.combiner, Combiner::Kernel(_));
        if !SMALL_CODE && round == 0 && has_kernel && !self.mine.is_at(self.out) {
            self.arithmetic.part_mut(self.out, range)
        } else {
            self.theirs.with_count(range.1)
        }
    }

    /// A range of this rank's partial result at the start of a round.
    #[cfg_attr(feature = "fast", inline(always))]
    fn partial(&self, round: u32, range: (u64, u64)) -> Elements {
        self.arithmetic.part(if round == 0 { self.mine } else { self.out.0 }, range)
    }
}

impl Rounds for Reducer {
    #[inline]
    fn team(&self) -> Team {
        self.team
    }

    #[inline]
    fn count(&self) -> u32 {
        let with_twin = self.pairing.twin(self.team.me).map_or(0, |_| 1 + u32::from(self.goal == Goal::All));
        (self.levels() + self.gathering_rounds() + with_twin).max(1)
    }

    #[inline]
    fn width(&self, _: u32) -> u32 {
        (self.team.size > 1).into()
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn send(&self, round: u32, _: u32) -> Option<(u32, Buffer)> {
        let Part { partner, sent, .. } = self.part(round);
        Some((partner, self.arithmetic.buffer(self.partial(round, sent?))))
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn receive(&self, round: u32, _: u32) -> Option<(u32, BufferMut)> {
        let Part { partner, received, is_final, .. } = self.part(round);
        let range = received?;
        let into =
            if is_final { self.arithmetic.part_mut(self.out, range) } else { self.landing(round, range) };
        Some((partner, self.arithmetic.buffer_mut(into)))
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn own_block(&self) -> Option<(Buffer, BufferMut)> {
        if self.team.size > 1 || self.mine.is_at(self.out) {
            return None;
        }
        Some((self.arithmetic.buffer(self.mine), self.arithmetic.buffer_mut(self.out)))
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn combination(&self, round: u32) -> Option<Piece> {
        let Part { partner, received, is_final, .. } = self.part(round);
        let range = received.filter(|_| !is_final && self.team.size > 1)?;
        let (mine, out) = (self.partial(round, range), self.arithmetic.part_mut(self.out, range));
        Some(self.arithmetic.combination(mine, self.landing(round, range), partner < self.team.me, out))
    }
}
