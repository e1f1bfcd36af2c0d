//! What both ends of the serial port run: the firmware and the Linux process compile this same file.

use core::fmt;

use dunlin_core::reduce::Sum;
use dunlin_core::{Communicator, Error, Job, Rank, Runtime, SendMode, Tag};

/// The size of a stream's buffers, which must be the same at both ends.
pub const STREAM_BUFFER: usize = 256;

/// The two budgets differ, so the first credit is given: an amount that the smaller one can afford.
pub const fn job(rank: Rank) -> Job {
    Job::new(rank, 2).with_first_credit(512)
}

/// Why a conversation ended early.
pub enum Failure {
    Mpi(Error),
    Wrong(&'static str),
}

/// Tries each way that a message can travel, in both directions. Returns the width of the far end's pointers.
pub fn converse<R: Runtime>(world: &Communicator<'_, R>) -> Result<u32, Failure> {
    let (me, other) = (world.rank(), Rank(1 - world.rank().0));

    world.send(&usize::BITS, other, Tag(0)).run()?;
    let (far_bits, _) = world.receive_value(other, Tag(0))?;

    let pattern =
        |Rank(sender), index: usize| (index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ u64::from(sender);
    let mut words = [0; 2500];
    for sender in world.ranks() {
        // More short messages than the firmware has room for, one that waits for its receive, and a large one.
        let flood = [(2, SendMode::Standard); 100];
        let rest = [(3, SendMode::Synchronous), (words.len(), SendMode::Standard)];
        for (tag, &(len, mode)) in (1..).map(Tag).zip(flood.iter().chain(&rest)) {
            let expected = (0..len).map(|index| pattern(sender, index + tag.0 as usize));
            if sender == me {
                words.iter_mut().zip(expected).for_each(|(word, value)| *word = value);
                world.send(&words[..len], other, tag).mode(mode).run()?;
            } else {
                let status = world.receive(&mut words[..], Rank::ANY, Tag::ANY).run()?;
                check((status.tag, status.count::<u64>()) == (tag, Some(len)), "a message's tag and length")?;
                check(words[..len].iter().copied().eq(expected), "a message's words")?;
            }
        }
    }

    let reversed = world.split(0, -(me.0 as i32))?;
    check(reversed.rank() == other, "the place in the split")?;

    // It takes several segments.
    let mut sums: [f32; 200] = core::array::from_fn(|index| index as f32 / (2 + me.0) as f32);
    reversed.all_reduce_in_place(&mut sums, Sum).run()?;
    let expected = (0..sums.len()).map(|index| index as f32 / 2.0 + index as f32 / 3.0);
    check(sums.into_iter().eq(expected), "the sums")?;
    Ok(far_bits)
}

fn check(is_right: bool, what: &'static str) -> Result<(), Failure> {
    if is_right { Ok(()) } else { Err(Failure::Wrong(what)) }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Mpi(error)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mpi(error) => error.fmt(f),
            Self::Wrong(what) => write!(f, "wrong: {what}"),
        }
    }
}
