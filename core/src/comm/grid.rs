//! Cartesian grids. Ranks run through them with the last axis fastest.

use crate::{Argument, Error, Rank, Result};

/// One dimension of a grid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Axis {
    /// How many ranks lie along it.
    pub len: u32,
    /// Whether its ends are neighbours.
    pub periodic: bool,
}

/// A communicator's Cartesian topology.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid<'a>(pub(super) &'a [Axis]);

impl<'a> Grid<'a> {
    /// Its dimensions.
    pub fn axes(self) -> &'a [Axis] {
        self.0
    }

    /// How far apart in rank two neighbours along an axis are.
    fn stride(self, axis: usize) -> u32 {
        self.0[axis + 1..].iter().map(|axis| axis.len).product()
    }

    pub(crate) fn coordinate(self, rank: Rank, axis: usize) -> u32 {
        rank.0 / self.stride(axis) % self.0[axis].len
    }

    fn wrapped(self, axis: usize, coordinate: i64) -> Option<u32> {
        let Axis { len, periodic } = self.0[axis];
        (periodic || (0..len.into()).contains(&coordinate)).then(|| coordinate.rem_euclid(len.into()) as u32)
    }

    /// Where a rank lies.
    pub fn coordinates(self, rank: Rank) -> Result<impl Iterator<Item = u32> + use<'a>> {
        let size = self.0.iter().map(|axis| axis.len).product();
        if rank.0 >= size {
            return Err(Error::NoSuchRank { rank, size });
        }
        Ok((0..self.0.len()).map(move |axis| self.coordinate(rank, axis)))
    }

    /// The rank at these coordinates, which wrap round on periodic axes.
    pub fn rank_at(self, coordinates: &[i32]) -> Result<Rank> {
        if coordinates.len() != self.0.len() {
            let rule = "there must be one coordinate for each dimension";
            return Err(Error::invalid_value(Argument::Dimensions, coordinates.len() as i32, rule));
        }
        coordinates.iter().enumerate().try_fold(Rank(0), |rank, (axis, &coordinate)| {
            let outside =
                Error::invalid_value(Argument::Other, coordinate, "a coordinate lies outside the grid");
            Ok(Rank(rank.0 * self.0[axis].len + self.wrapped(axis, coordinate.into()).ok_or(outside)?))
        })
    }

    #[inline]
    pub(super) fn shifted(self, rank: Rank, axis: usize, distance: i64) -> Rank {
        let (here, stride) = (self.coordinate(rank, axis), self.stride(axis));
        let there = self.wrapped(axis, i64::from(here) + distance);
        there.map_or(Rank::NULL, |there| Rank(rank.0 - here * stride + there * stride))
    }

    /// Whom a rank receives from, and sends to, when all data moves `distance` along an axis. Beyond an
    /// edge that is [`Rank::NULL`].
    pub fn shift(self, rank: Rank, axis: usize, distance: i32) -> Result<(Rank, Rank)> {
        self.coordinates(rank).map(drop)?;
        if axis >= self.0.len() {
            return Err(Error::invalid_value(
                Argument::Dimensions,
                axis as i32,
                "the grid has no such dimension",
            ));
        }
        Ok((self.shifted(rank, axis, -i64::from(distance)), self.shifted(rank, axis, distance.into())))
    }
}

/// No number of ranks has more prime factors than this.
const MAX_FACTORS: usize = 31;

/// Searches for the falling factors of a number whose first and last are nearest.
struct Search {
    factors: [u32; MAX_FACTORS + 1],
    best: [u32; MAX_FACTORS + 1],
    len: usize,
}

impl Search {
    fn spread(factors: &[u32]) -> u32 {
        factors[0] - factors[factors.len() - 1]
    }

    /// Chooses the factors from `left - 1` down to 0, which are at least `least` and multiply to `rest`.
    fn extend(&mut self, left: usize, least: u32, rest: u32) {
        if left == 1 {
            self.factors[0] = rest;
            let (found, best) = (&self.factors[..self.len], &self.best[..self.len]);
            // Of two that are as even, the later one has the larger small factors.
            if Self::spread(found) <= Self::spread(best) {
                self.best = self.factors;
            }
            return;
        }
        let fits = |factor: &u32| factor.checked_pow(left as u32).is_some_and(|power| power <= rest);
        for factor in (least..).take_while(fits).filter(|factor| rest.is_multiple_of(*factor)) {
            self.factors[left - 1] = factor;
            self.extend(left - 1, factor, rest / factor);
        }
    }
}

/// Fills the zeros in `dimensions`, in falling order and as evenly as can be, so that a grid of them has
/// `ranks` ranks.
pub fn balance_dimensions(ranks: u32, dimensions: &mut [u32]) -> Result<()> {
    let uneven = Error::invalid_value(
        Argument::Dimensions,
        ranks as i32,
        "the fixed dimensions must divide the ranks",
    );
    if !(1..=i32::MAX as u32).contains(&ranks) {
        return Err(Error::invalid_value(
            Argument::Other,
            ranks as i32,
            "a grid must have at least one rank",
        ));
    }
    let divide = |rest: u32, &len: &u32| rest.is_multiple_of(len).then(|| rest / len);
    let rest = dimensions.iter().filter(|&&len| len > 0).try_fold(ranks, divide).ok_or(uneven)?;
    let len = dimensions.iter().filter(|&&len| len == 0).count().min(MAX_FACTORS + 1);
    if len == 0 {
        return if rest == 1 { Ok(()) } else { Err(uneven) };
    }
    let mut search = Search { factors: [1; MAX_FACTORS + 1], best: [1; MAX_FACTORS + 1], len };
    search.best[0] = rest;
    search.extend(len, 1, rest);
    let chosen = search.best.into_iter().chain(core::iter::repeat(1));
    dimensions.iter_mut().filter(|len| **len == 0).zip(chosen).for_each(|(len, factor)| *len = factor);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dimensions_come_out_as_even_as_can_be() {
        let balanced =
            |ranks, mut dimensions: [u32; 3]| balance_dimensions(ranks, &mut dimensions).map(|()| dimensions);
        assert_eq!(balanced(6, [0, 3, 0]), Ok([2, 3, 1]));
        assert_eq!(balanced(7, [0, 0, 0]), Ok([7, 1, 1]));
        assert_eq!(balanced(360, [0, 0, 0]), Ok([10, 6, 6]));
        assert_eq!(balanced(5040, [0, 0, 0]), Ok([21, 16, 15]));
        assert_eq!(balanced(1 << 30, [0, 0, 0]), Ok([1024; 3]));
        assert!(balanced(7, [0, 3, 0]).is_err());
        assert!(balanced(8, [2, 2, 1]).is_err());
    }
}
