//! Reductions whose result is shared out among the ranks. They combine in the order of [`Pairing`] too.

use super::reduce::{overlap, reduce_across};
use super::reducer::{Goal, Reducer};
use super::rounds::{Rounds, perform};
use super::team::set_total_bytes;
use super::{Collective, Piece, Reduction, Team, settle};
use crate::datatype::{Buffer, BufferMut};
use crate::engine::{ElementsMut, Kept};
use crate::tree::{Pairing, Segments};
use crate::{Argument, Error, RequestId, Result, SMALL_CODE};

/// Up to so many ranks, one round with a message to each costs less than log₂ n rounds. Where ranks share cores, a
/// round costs a turn of them all.
const MAX_DIRECT: u32 = 8;
const MAX_DIRECT_IF_CROWDED: u32 = 32;

/// How the elements of a reduce-scatter's result are shared among the ranks.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Shares<'a> {
    /// The same number to each.
    Even,
    /// A number for each rank. All are asked for before the call returns.
    Each(&'a dyn Fn(usize) -> u64),
}

/// Where each rank's share of a reduce-scatter ends.
#[derive(Clone, Copy)]
enum Ends {
    Even(u64),
    Each(Kept<u64>),
}

impl Ends {
    #[inline]
    fn share(self, rank: u32) -> (u64, u64) {
        match self {
            Self::Even(each) => (u64::from(rank) * each, each),
            Self::Each(ends) => {
                let start = rank.checked_sub(1).map_or(0, |before| ends.get(before));
                (start, ends.get(rank) - start)
            }
        }
    }
}

/// Each rank sends every other the same piece of that one's share. Later rounds combine what came, a pair in each.
#[derive(Clone, Copy)]
struct Direct {
    team: Team,
    reduction: Reduction,
    ends: Ends,
    /// Its start within a share, and its length in the longest.
    piece: (u64, u64),
    /// A piece for each rank.
    slots: ElementsMut,
}

impl Direct {
    /// Where a rank's piece lies in the input.
    #[inline]
    fn range_of(&self, rank: u32) -> (u64, u64) {
        let (start, len) = self.ends.share(rank);
        (start + self.piece.0, len.saturating_sub(self.piece.0).min(self.piece.1))
    }

    #[inline]
    fn input_for(&self, rank: u32) -> Buffer {
        let Reduction { arithmetic, input, .. } = self.reduction;
        arithmetic.buffer(arithmetic.part(input, self.range_of(rank)))
    }

    #[inline]
    fn slot(&self, rank: u32) -> ElementsMut {
        let len = self.range_of(self.team.me).1;
        self.reduction.arithmetic.part_mut(self.slots, (u64::from(rank) * len, len))
    }

    #[inline]
    fn result(&self) -> ElementsMut {
        self.reduction
            .arithmetic
            .part_mut(self.reduction.output, (self.piece.0, self.range_of(self.team.me).1))
    }
}

impl Rounds for Direct {
    #[inline]
    fn team(&self) -> Team {
        self.team
    }

    #[inline]
    fn count(&self) -> u32 {
        (self.team.size - 1).max(1)
    }

    #[inline]
    fn width(&self, round: u32) -> u32 {
        if round == 0 { self.team.size - 1 } else { 0 }
    }

    #[inline]
    fn send(&self, _: u32, index: u32) -> Option<(u32, Buffer)> {
        let to = self.team.after(index + 1);
        Some((to, self.input_for(to)))
    }

    #[inline]
    fn receive(&self, _: u32, index: u32) -> Option<(u32, BufferMut)> {
        let from = self.team.before(index + 1);
        Some((from, self.reduction.arithmetic.buffer_mut(self.slot(from))))
    }

    #[inline]
    fn own_block(&self) -> Option<(Buffer, BufferMut)> {
        let into = if self.team.size == 1 { self.result() } else { self.slot(self.team.me) };
        Some((self.input_for(self.team.me), self.reduction.arithmetic.buffer_mut(into)))
    }

    #[inline]
    fn combination(&self, round: u32) -> Option<Piece> {
        let (left, right) = Pairing::new(self.team.size, 0).combination(round)?;
        let out = if round + 2 == self.team.size { self.result() } else { self.slot(left) };
        Some(self.reduction.arithmetic.combination(self.slot(left).0, self.slot(right), false, out))
    }
}

/// In place, a result lands only on input of this piece or an earlier one, which has been sent.
async fn directly(team: Team, reduction: Reduction, ends: Ends) {
    let longest = (0..team.size).map(|rank| ends.share(rank).1).max().unwrap_or(0);
    let most = reduction.arithmetic.per_segment(longest, (team.segment / team.size).max(1));
    set_total_bytes(reduction.bytes()).await;
    let slots = reduction.arithmetic.scratch(u64::from(team.size) * most.min(ends.share(team.me).1)).await;
    for piece in Segments::new(longest, most) {
        perform(&Direct { team, reduction, ends, piece, slots }).await;
        settle().await;
    }
}

/// Halves each segment, then has each node pass its share on to the ranks that it belongs to. In place,
/// a result never lands on input that is still to come.
async fn by_halving(team: Team, reduction: Reduction, ends: Ends) {
    let (arithmetic, own) = (reduction.arithmetic, ends.share(team.me));
    let mut reducer = Reducer::new(team, Goal::Shares, &reduction).await;
    let spare = arithmetic.scratch(reducer.per_segment).await;
    for segment in reducer.segments(&reduction) {
        reducer.begin(&reduction, segment, spare);
        reducer.reduce().await;
        // All ranks go through the elements in one order, so any number of steps may be under way.
        let (rounds, mut rank) = (reducer.levels(), 0);
        for node in
            (0..reducer.pairing.nodes).map(|place| place.reverse_bits().checked_shr(32 - rounds).unwrap_or(0))
        {
            let (holder, (start, len)) =
                (reducer.pairing.holder(node), Pairing::share(node, rounds, segment.1));
            let share = (segment.0 + start, len);
            if let Some((start, len)) = overlap(share, own) {
                let target = arithmetic.part_mut(reduction.output, (start - own.0, len));
                if holder == team.me {
                    arithmetic.copy(arithmetic.part(reducer.mine, (start - segment.0, len)), target);
                } else {
                    team.receive(holder, arithmetic.buffer_mut(target)).await;
                }
            }
            while holder == team.me && rank < team.size && ends.share(rank).0 < share.0 + share.1 {
                if let Some((start, len)) = overlap(share, ends.share(rank)).filter(|_| rank != team.me) {
                    reducer.send_part(rank, (start - segment.0, len)).await;
                }
                rank += 1;
            }
        }
        settle().await;
    }
}

impl Collective<'_, '_> {
    /// The slots of a direct one that goes in one piece, and that needs no task for its scratch.
    #[inline]
    fn slots_at_once(&self, reduction: &Reduction, ends: Ends) -> Result<Option<ElementsMut>> {
        let is_whole =
            matches!(ends, Ends::Even(_)) && reduction.bytes() <= self.sides()?.local.segment.into();
        Ok(self.scratch_at_once(reduction).filter(|_| !SMALL_CODE && is_whole).map(|[slots, _]| slots))
    }

    /// Combines the ranks' elements, and gives each rank its share of the result.
    pub fn reduce_scatter(mut self, reduction: Reduction, shares: Shares) -> Result<RequestId> {
        let (rank, size) = self.comm().map(|comm| (comm.rank.0, comm.size))?;
        let mut total = 0u64;
        let ends = match shares {
            Shares::Even => Ends::Even(reduction.input.count / u64::from(size)),
            Shares::Each(share) => Ends::Each(self.keep(size, |rank| {
                total = total.saturating_add(share(rank));
                total
            })?),
        };
        let (last_start, last_len) = ends.share(size - 1);
        if last_start + last_len != reduction.input.count {
            return Err(Error::invalid(
                Argument::Count,
                "the ranks' shares must add up to the length of the input",
            ));
        }
        if self.accept(&reduction, ends.share(rank).1)? {
            self.launch(move |sides| reduce_across(sides, reduction, None, ends.share(rank)))
        } else if size > if self.comm()?.is_crowded() { MAX_DIRECT_IF_CROWDED } else { MAX_DIRECT } {
            self.wide().launch(move |sides| by_halving(sides.local, reduction, ends))
        } else if let Some(slots) = self.slots_at_once(&reduction, ends)? {
            let whole = (0, ends.share(rank).1);
            self.wide().launch_rounds(Some(reduction.bytes()), |sides| Direct {
                team: sides.local,
                reduction,
                ends,
                piece: whole,
                slots,
            })
        } else {
            self.wide().launch(move |sides| directly(sides.local, reduction, ends))
        }
    }
}
