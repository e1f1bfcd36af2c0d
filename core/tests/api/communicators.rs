//! Groups, constructors, intercommunicators and topologies.

use dunlin_core::reduce::Sum;
use dunlin_core::{Axis, Comparison, Edge, Graph, Group, Neighbors, Owned, Topology, Varying};

use super::*;

/// The world ranks of those that `comm` sends to.
fn members(comm: &Comm, world: &Comm) -> Result<Vec<u32>> {
    let mut members = vec![0; comm.ranks().len()];
    comm.all_gather(&world.rank().0, &mut members).run().map(|()| members)
}

#[test]
fn groups_are_sets_in_order() {
    job(4, |world| {
        let all = world.group();
        let list = |group: Group<Mpi>| -> Vec<u32> {
            (0..group.size()).map(|rank| group.translate(Rank(rank), &all).unwrap().unwrap().0).collect()
        };
        let (some, most) = (all.including([3, 0, 1].map(Rank))?, all.excluding([Rank(1)])?);
        assert_eq!(some.rank(), [Some(1), Some(2), None, Some(0)][world.rank().index()].map(Rank));
        assert_eq!(some.union(&most)?.compare(&all), Comparison::Similar);
        assert_eq!(list(some.union(&most)?), [3, 0, 1, 2]);
        assert_eq!(list(some.intersection(&most)?), [3, 0]);
        assert_eq!(list(some.difference(&most)?), [1]);
        assert_eq!(list(some.difference(&all)?), []);
        refused(all.including([Rank(1); 2]), "only once");

        let created = world.create(&some)?;
        assert_eq!(created.is_some(), some.rank().is_some());
        if let Some(created) = created {
            let among = world.create_among(&some, Tag(3))?.unwrap();
            assert_eq!(
                (members(&among, world)?, created.compare(&among)),
                (vec![3, 0, 1], Comparison::Congruent)
            );
        }
        Ok(())
    });
}

#[test]
fn communicators_are_made_and_free_themselves() {
    job(4, |world| {
        let me = world.rank().0;
        for _ in 0..10 {
            let half = world.split(me % 2, -(me as i32))?;
            assert_eq!(members(&half.duplicate()?, world)?, [me % 2 + 2, me % 2]);
        }
        assert_eq!(
            world.split_some((me > 0).then_some(5), 0)?.map(|comm| comm.size()),
            (me > 0).then_some(3)
        );

        drop(world.start_duplicate()?);
        let duplication = world.start_duplicate()?;
        while !duplication.test() {
            thread::yield_now();
        }
        let copy = duplication.wait()?;
        assert_eq!(
            (copy.compare(world), world.compare(world)),
            (Comparison::Congruent, Comparison::Identical)
        );
        let sum = copy.all_reduce_in_place(Owned(me), Sum).start()?;
        drop(copy);
        assert_eq!(sum.wait()?.0, Owned(6));
        Ok(())
    });
}

#[test]
fn intercommunicators_join_two_groups() {
    job(5, |world| {
        let (me, is_low) = (world.rank().0, world.rank().0 < 2);
        let (far, far_leader) = if is_low { (vec![2, 3, 4], Rank(2)) } else { (vec![0, 1], Rank(0)) };
        let inter = world.split(is_low.into(), 0)?.bridge(Rank(0), world, far_leader, TAG)?;
        assert_eq!((inter.remote_size(), world.remote_size()), (Some(far.len() as u32), None));
        assert_eq!(inter.remote_group().unwrap().size() + inter.group().size(), 5);
        assert!(world.remote_group().is_none());
        assert_eq!(members(&inter, world)?, far);
        assert_eq!(inter.all_reduce_value(me, Sum)?, far.iter().sum());

        let (root, mut all) = ([Rank::NULL, Rank::ROOT].get(me as usize).copied().unwrap_or(Rank(1)), [0; 3]);
        inter.gather(&me, Varying::counts(&mut all, &[1; 3]), root).run()?;
        assert_eq!(all, if me == 1 { [2, 3, 4] } else { [0; 3] });

        assert_eq!(members(&inter.merge(is_low)?, world)?, [2, 3, 4, 0, 1]);
        refused(inter.split(is_low.into(), 0), "no rank on the far side");
        Ok(())
    });
}

#[test]
fn grids_know_their_neighbours() {
    job(7, |world| {
        let axes = [Axis { len: 2, periodic: false }, Axis { len: 3, periodic: true }];
        refused(world.grid(), "not Cartesian");
        let Some(comm) = world.create_grid(&axes)? else {
            assert_eq!(world.rank(), Rank(6));
            return Ok(());
        };
        let (me, grid) = (comm.rank().0, comm.grid()?);
        let ((up, down), (left, right)) = (grid.shift(comm.rank(), 0, 1)?, grid.shift(comm.rank(), 1, 1)?);
        let neighbours = [up, down, left, right].map(|rank| Some(rank.0).filter(|_| rank != Rank::NULL));

        let mut got = [99; 4];
        comm.neighbor_all_gather(&me, &mut got).run()?;
        assert_eq!(got, neighbours.map(|rank| rank.unwrap_or(99)));
        comm.neighbor_all_to_all(&[0, 1, 2, 3], &mut got).run()?;
        assert_eq!(got, [0, 1, 2, 3].map(|side| neighbours[side].map_or(99, |_| side as u32 ^ 1)));

        refused(comm.split_grid(&[true]), "one flag for each dimension");
        let row = comm.split_grid(&[false, true])?;
        assert_eq!(members(&row, world)?, [0, 1, 2].map(|column| me / 3 * 3 + column));
        assert_eq!((row.grid()?.axes(), grid.axes()), (&axes[1..], &axes[..]));
        Ok(())
    });
}

#[test]
fn graphs_know_their_neighbours() {
    job(3, |world| {
        let (me, (next, previous)) = (world.rank(), ring(world));
        let graph = Graph { ends: &[1, 2], edges: &[1, 0] };
        let pair = world.create_graph(graph)?;
        assert_eq!(pair.as_ref().and_then(Comm::topology), (me.0 < 2).then_some(Topology::Graph(graph)));

        let edge = |rank| Edge { rank, weight: 4 };
        let neighbors = Neighbors { sources: &[edge(previous)], destinations: &[edge(next)], weighted: true };
        for comm in [
            world.create_adjacent_graph(neighbors)?,
            world.create_distributed_graph(&[(me, edge(next))], true)?,
        ] {
            assert_eq!(comm.topology(), Some(Topology::Distributed(neighbors)));
            let mut got = [9; 2];
            comm.neighbor_all_to_all([&me.0], Varying::counts(&mut got, &[1])).run()?;
            assert_eq!(got, [previous.0, 9]);
        }
        Ok(())
    });
}

#[test]
fn ranks_split_by_host() {
    job(2, |world| {
        assert_eq!(members(&world.split_by_host(0)?, world)?, [0, 1]);
        Ok(())
    });
    job_with(4, LIMITS, &|mpi| {
        // SAFETY: it touches no request.
        unsafe { mpi.with(|engine| engine.set_hosts(&[u32::MAX, 3, u32::MAX, u32::MAX])) }?;
        let world = mpi.world();
        let backwards = world.split(0, -(world.rank().0 as i32))?;
        let expected: &[u32] = if world.rank() == Rank(1) { &[1] } else { &[3, 2, 0] };
        assert_eq!(members(&backwards.split_by_host(0)?, &world)?, expected);
        assert_eq!(members(&world.split_by_host(-(world.rank().0 as i32))?, &world)?, expected);
        Ok(())
    });
}
