//! Shortcuts for blocking collectives whose messages each fit in a frame.
//!
//! Each takes the steps of the collective's schedule on the spot, with no request, so ranks that take it
//! and ranks that do not understand each other. At the first step that cannot be over soon it stops, and
//! the schedule goes on from there.

use super::reduce::{is_flat, is_whole};
use super::tree::Pairing;
use super::{Reduction, Team};
use crate::comm::CommId;
use crate::datatype::{Buffer, BufferMut};
use crate::engine::DirectSteps;
use crate::transport::Transport;
use crate::{Engine, Rank};

#[cfg_attr(unix, inline(always))]
fn barrier(steps: &mut DirectSteps<impl Transport>, team: Team) -> Option<()> {
    let mut distance = 1;
    while distance < team.size {
        steps.send(team.after(distance), Buffer::EMPTY)?;
        steps.receive(team.before(distance), BufferMut::EMPTY)?;
        distance *= 2;
    }
    Some(())
}

#[inline(never)]
fn crowded_barrier(steps: &mut DirectSteps<impl Transport>, team: Team) -> Option<()> {
    steps.gather_from(team.size);
    if team.is_few() {
        return all_to_all(steps, team, 0, Buffer::EMPTY, BufferMut::EMPTY);
    }
    let tree = team.latency_tree(0);
    tree.children(team.me).try_for_each(|child| steps.receive(child, BufferMut::EMPTY))?;
    steps.gather_from(0);
    tree.parent(team.me).map_or(Some(()), |parent| steps.send(parent, Buffer::EMPTY))?;
    broadcast(steps, team, 0, BufferMut::EMPTY)
}

#[cfg_attr(unix, inline(always))]
fn broadcast(steps: &mut DirectSteps<impl Transport>, team: Team, root: u32, data: BufferMut) -> Option<()> {
    let tree = team.latency_tree(root);
    if team.size == 2 {
        // The same tree, without the arithmetic.
        let other = team.after(1);
        return if team.me == root {
            steps.send(other, data.as_buffer())
        } else {
            steps.receive(other, data)
        };
    }
    if let Some(parent) = tree.parent(team.me) {
        steps.receive(parent, data)?;
    }
    for child in tree.children(team.me) {
        steps.send(child, data.as_buffer())?;
    }
    Some(())
}

/// Folds twins into nodes. Returns whether this rank holds one.
#[cfg_attr(unix, inline(always))]
fn fold(steps: &mut DirectSteps<impl Transport>, team: Team, reduction: &mut Reduction) -> Option<bool> {
    match Pairing::new(team.size, 0).twin(team.me) {
        Some(twin) if twin < team.me => steps.send(twin, reduction.partial()).map(|()| false),
        Some(twin) => reduction.absorb(steps, twin, false).map(|()| true),
        None => Some(true),
    }
}

#[cfg_attr(unix, inline(always))]
fn all_reduce(steps: &mut DirectSteps<impl Transport>, team: Team, mut reduction: Reduction) -> Option<()> {
    let pairing = Pairing::new(team.size, 0);
    if pairing.nodes < team.size {
        return steps.apart(|steps| all_reduce_with_twins(steps, team, reduction));
    }
    double(steps, team, pairing, &mut reduction)
}

#[cfg_attr(unix, inline(always))]
fn double(
    steps: &mut DirectSteps<impl Transport>,
    team: Team,
    pairing: Pairing,
    reduction: &mut Reduction,
) -> Option<()> {
    let mut distance = 1;
    while distance < pairing.nodes {
        let partner = pairing.holder(pairing.node(team.me) ^ distance);
        steps.send(partner, reduction.partial())?;
        reduction.absorb(steps, partner, partner < team.me)?;
        distance *= 2;
    }
    Some(())
}

#[inline(never)]
fn all_reduce_with_twins(
    steps: &mut DirectSteps<impl Transport>,
    team: Team,
    mut reduction: Reduction,
) -> Option<()> {
    let pairing = Pairing::new(team.size, 0);
    if !fold(steps, team, &mut reduction)? {
        return steps.receive(pairing.twin(team.me)?, reduction.result());
    }
    double(steps, team, pairing, &mut reduction)?;
    pairing.twin(team.me).map_or(Some(()), |twin| steps.send(twin, reduction.partial()))
}

#[inline(never)]
fn crowded_all_reduce(
    steps: &mut DirectSteps<impl Transport>,
    team: Team,
    mut reduction: Reduction,
) -> Option<()> {
    for circle in Pairing::new(team.size, 0).circles(team.me) {
        if team.is_few() {
            circle
                .others()
                .try_for_each(|(place, _)| steps.send(circle.opposite(place), reduction.partial()))?;
            return reduction.absorb_circle(steps, circle);
        } else if circle.place > 0 {
            steps.send(circle.rank_at(0), reduction.partial())?;
        } else {
            reduction.absorb_circle(steps, circle)?;
        }
    }
    broadcast(steps, team, 0, reduction.result())
}

#[cfg_attr(unix, inline(always))]
fn all_to_all(
    steps: &mut DirectSteps<impl Transport>,
    team: Team,
    each: u64,
    send: Buffer,
    into: BufferMut,
) -> Option<()> {
    let start = |rank: u32| each * u64::from(rank);
    for step in 1..team.size {
        steps.send(team.after(step), send.window(start(team.after(step)), each))?;
    }
    into.window(start(team.me), each).copy_from(&send.window(start(team.me), each));
    for step in 1..team.size {
        steps.receive(team.before(step), into.window(start(team.before(step)), each))?;
    }
    Some(())
}

/// The shortcuts for blocking collectives. Each returns whether the collective is over. If not, it may
/// have begun, so the next collective on the communicator must be the same one, made through
/// [`collective`](Engine::collective) with the same arguments.
impl<T: Transport> Engine<'_, T> {
    /// A whole [`barrier`](super::Collective::barrier), if the other ranks come soon.
    #[cfg_attr(unix, inline(always))]
    pub fn try_barrier(&mut self, comm: CommId) -> bool {
        self.take_steps(
            comm,
            0,
            #[cfg_attr(unix, inline(always))]
            |steps, team| {
                if team.crowded {
                    steps.apart(|steps| crowded_barrier(steps, team))
                } else {
                    barrier(steps, team)
                }
            },
        )
    }

    /// A whole [`broadcast`](super::Collective::broadcast), if it is short and can be over soon.
    #[cfg_attr(unix, inline(always))]
    pub fn try_broadcast(&mut self, comm: CommId, data: BufferMut, Rank(root): Rank) -> bool {
        self.take_steps(
            comm,
            data.len(),
            #[cfg_attr(unix, inline(always))]
            |steps, team| {
                (root < team.size && data.len() <= team.segment.into()).then_some(())?;
                broadcast(steps, team, root, data)
            },
        )
    }

    /// A whole [`all_reduce`](super::Collective::all_reduce), if it is short, has a kernel and elements
    /// without gaps, and can be over soon.
    #[cfg_attr(unix, inline(always))]
    pub fn try_all_reduce(&mut self, comm: CommId, reduction: Reduction) -> bool {
        let bytes = reduction.bytes();
        reduction.is_plain()
            && self.take_steps(
                comm,
                bytes,
                #[cfg_attr(unix, inline(always))]
                |steps, team| match team.crowded {
                    false if is_whole(team, bytes) => all_reduce(steps, team, reduction),
                    true if is_flat(team, bytes) => {
                        steps.apart(|steps| crowded_all_reduce(steps, team, reduction))
                    }
                    _ => None,
                },
            )
    }

    /// A whole [`all_to_all`](super::Collective::all_to_all) of blocks that are `each` bytes long, if
    /// they are short and it can be over soon. `buffers` gives the two arrays of so many blocks.
    #[cfg_attr(unix, inline(always))]
    pub fn try_all_to_all(
        &mut self,
        comm: CommId,
        each: u64,
        buffers: impl FnOnce(u32) -> Option<(Buffer, BufferMut)>,
    ) -> bool {
        self.take_steps(
            comm,
            each,
            #[cfg_attr(unix, inline(always))]
            |steps, team| {
                let all = each.checked_mul(team.size.into())?;
                let (send, into) =
                    buffers(team.size).filter(|(send, into)| send.len() == all && into.len() == all)?;
                all_to_all(steps, team, each, send, into)
            },
        )
    }
}
