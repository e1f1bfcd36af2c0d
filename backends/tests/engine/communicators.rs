//! Constructors, groups and topologies.

use dunlin_core::raw::{Blocks, CommId, GroupId};
use dunlin_core::{Axis, Comparison, Edge, Error, Graph, Rank, Resource, SendMode, Tag, Topology};
use fastrand::Rng;

use crate::array::{Array, Shape};
use crate::call::Seat;
use crate::collectives::all_kinds;
use crate::job::{Node, Setup};
use crate::{for_seeds, mix};

const WORLD: CommId = CommId::WORLD;

/// The world ranks that a communicator sends to.
fn targets(node: &Node, comm: CommId) -> Vec<u32> {
    let engine = node.engine();
    let size = engine.remote_size(comm).unwrap().unwrap_or(engine.size(comm).unwrap());
    (0..size).map(|rank| engine.peer(comm, Rank(rank)).unwrap().0).collect()
}

fn group_of(node: &Node, members: &[u32]) -> GroupId {
    let engine = &mut *node.engine();
    let world = engine.comm_group(WORLD).unwrap();
    let group = engine.group_including(world, members.iter().copied().map(Rank)).unwrap();
    engine.free_group(world).unwrap();
    group
}

/// The world in a seeded order, cut in two parts that are not empty if it has two ranks.
pub fn parts(ranks: u32, seed: u64) -> [Vec<u32>; 2] {
    let (random, mut order) = (&mut Rng::with_seed(seed), Vec::from_iter(0..ranks));
    random.shuffle(&mut order);
    let second = order.split_off(1 + random.usize(..(ranks as usize - 1).max(1)));
    [order, second]
}

/// Makes a communicator of these members in one of three ways. The others make theirs too.
pub async fn comm_of(node: &Node<'_>, members: &[u32], way: u64) -> CommId {
    let key = members.iter().position(|&rank| rank == node.rank).unwrap() as i32 - 2;
    let group = group_of(node, members);
    let comm = node.create(|engine| match way % 3 {
        0 => engine.split(WORLD, Some(members[0]), key),
        1 => engine.create_from(WORLD, group),
        _ => engine.create_among(WORLD, group, Tag(7)),
    });
    let comm = comm.await.unwrap().unwrap();
    node.engine().free_group(group).unwrap();
    assert_eq!(targets(node, comm), members);
    comm
}

#[test]
fn parts_of_the_world_work_apart_across_a_bridge_and_merged() {
    for_seeds(60, |seed| {
        let ranks = 2 + seed as u32 % 13;
        let parts = parts(ranks, seed);
        Setup::random(ranks, seed).run(async |node| {
            let side = usize::from(parts[1].contains(&node.rank));
            let (near, far) = (&parts[side], &parts[1 - side]);
            let local = comm_of(node, near, seed).await;
            all_kinds(node, Seat::new(node, local, 0), seed + side as u64, 20).await;

            let (leader, far_leader) = (Rank(near.len() as u32 - 1), Rank(far[far.len() - 1]));
            let inter = node
                .create(|engine| engine.bridge(local, leader, WORLD, far_leader, Tag(3)))
                .await
                .unwrap()
                .unwrap();
            let copy = node.duplicate(inter).await;
            assert_eq!(
                (&targets(node, copy), node.engine().compare(inter, copy)),
                (far, Ok(Comparison::Congruent))
            );
            all_kinds(node, Seat::new(node, copy, side as u64), seed, 20).await;

            let color = |rank: u32| (rank != 0).then_some(rank % 2);
            let split = node
                .create(|engine| engine.split(inter, color(node.rank), -(node.rank as i32)))
                .await
                .unwrap();
            let across =
                (1..ranks).rev().filter(|&rank| far.contains(&rank) && color(rank) == color(node.rank));
            assert_eq!(split.map_or(vec![], |comm| targets(node, comm)), Vec::from_iter(across));

            let last = seed as usize % 2;
            let merged = node.create(|engine| engine.merge(copy, side == last)).await.unwrap().unwrap();
            assert_eq!(targets(node, merged), [&parts[1 - last][..], &parts[last]].concat());
            all_kinds(node, Seat::new(node, merged, 0), !seed, 20).await;
            [local, inter, copy, merged].into_iter().chain(split).for_each(|comm| node.free(comm));
        });
    });
}

#[test]
fn duplicates_made_at_once_keep_their_messages_apart() {
    for_seeds(20, |seed| {
        Setup::random(1 + seed as u32 % 5, seed).run(async |node| {
            let mut made: Vec<_> =
                (0..14).map(|index| (index, node.engine().duplicate(WORLD).unwrap())).collect();
            assert_eq!(
                node.engine().duplicate(WORLD),
                Err(Error::PoolFull { pool: Resource::Communicators, size: 16 })
            );
            let (next, mut sends) = (Rank((node.rank + 1) % node.size), Vec::new());
            for (index, creation) in &made {
                node.wait(creation.request).await.result().unwrap();
                let (data, engine) = (Array::new(Shape::of_bytes(0), &[*index]), &mut *node.engine());
                let comm = engine.adopt(creation.comm).unwrap();
                sends.push((
                    engine.start_send(comm, next, Tag(0), data.source(), SendMode::Standard).unwrap(),
                    data,
                ));
            }
            node.shuffle(&mut made);
            for (index, creation) in made {
                let into = Array::new(Shape::of_bytes(0), &[0xff]);
                node.call(|engine| engine.start_receive(creation.comm, Rank::ANY, Tag::ANY, into.target()))
                    .await
                    .unwrap();
                assert_eq!(into.read(), [index]);
                node.free(creation.comm);
            }
            for (request, _data) in sends {
                node.wait(request).await.result().unwrap();
            }
        });
    });
}

#[test]
fn groups_combine_like_lists() {
    for_seeds(100, |seed| {
        let ranks = 1 + seed as u32 % 9;
        Setup::calm(ranks).run(async |node| {
            let [one, other] = [seed, !seed].map(|seed| parts(ranks, seed)[seed as usize / 2 % 2].clone());
            let [first, second, world] =
                [&one, &other, &Vec::from_iter(0..ranks)].map(|members| group_of(node, members));
            let filter = |all: &[u32], by: &[u32], keep| {
                Vec::from_iter(all.iter().copied().filter(|rank| by.contains(rank) == keep))
            };
            let engine = &mut *node.engine();
            let cases = [
                (engine.group_union(first, second), [one.clone(), filter(&other, &one, false)].concat()),
                (engine.group_intersection(first, second), filter(&one, &other, true)),
                (engine.group_difference(first, second), filter(&one, &other, false)),
                (
                    engine.group_excluding(world, one.iter().copied().map(Rank)),
                    filter(&Vec::from_iter(0..ranks), &one, false),
                ),
            ];
            for (group, members) in cases.map(|(group, members)| (group.unwrap(), members)) {
                for rank in 0..ranks {
                    let place =
                        members.iter().position(|&member| member == rank).map(|place| Rank(place as u32));
                    assert_eq!(engine.translate_rank(world, Rank(rank), group), Ok(place));
                }
                engine.free_group(group).unwrap();
            }
            assert!(engine.group_including(world, [Rank(0); 2].into_iter()).is_err());
            [first, second, world].into_iter().for_each(|group| engine.free_group(group).unwrap());
        });
    });
}

/// Every rank sends its own rank and the block's index. Returns the pairs received.
async fn greet_neighbors(node: &Node<'_>, comm: CommId) -> Vec<[u8; 2]> {
    let rank = node.engine().rank(comm).unwrap();
    let (sources, destinations) = node.engine().topology(comm).unwrap().unwrap().degrees(rank);
    let send = Vec::from_iter((0..destinations as u8).flat_map(|index| [rank.0 as u8, index]));
    let blank = vec![0xff; 2 * sources as usize];
    let [send, own, into, ranks] = [&send[..], &[rank.0 as u8; 2], &blank, &blank]
        .map(|bytes| Array::new(Shape::of_bytes(node.below(2)), bytes));
    let blocks = (Blocks::Even(send.source()), Blocks::Even(into.target()));
    node.call(|engine| engine.collective(comm).neighbor_all_to_all(blocks.0, blocks.1)).await.unwrap();
    node.call(|engine| {
        engine.collective(comm).neighbor_all_gather(own.source(), Blocks::Even(ranks.target()))
    })
    .await
    .unwrap();
    let pairs = Vec::from_iter(into.read().chunks(2).map(|pair| [pair[0], pair[1]]));
    assert_eq!(ranks.read(), Vec::from_iter(pairs.iter().flat_map(|pair| [pair[0]; 2])));
    pairs
}

#[test]
fn a_grid_knows_its_neighbours_and_splits_into_rows() {
    for_seeds(72, |seed| {
        let axis = |bits: u64| Axis { len: 1 + bits as u32 % 3, periodic: bits % 6 < 3 };
        let axes = [axis(seed), axis(seed / 6)];
        let (columns, nodes) = (axes[1].len, axes[0].len * axes[1].len);
        Setup::random(nodes + seed as u32 / 36 % 2, seed).run(async |node| {
            let grid = node.create(|engine| engine.create_grid(WORLD, axes.into_iter())).await.unwrap();
            assert_eq!(grid.is_some(), node.rank < nodes);
            let Some(grid) = grid else { return };
            let neighbor = |index: usize| {
                let (mut at, Axis { len, periodic }) = ([node.rank / columns, node.rank % columns], axes[index / 2]);
                let beyond = at[index / 2] + len + 2 * (index as u32 % 2) - 1;
                at[index / 2] = beyond % len;
                if periodic || beyond / len == 1 { [(at[0] * columns + at[1]) as u8, index as u8 ^ 1] } else { [0xff; 2] }
            };
            let copy = node.duplicate(grid).await;
            assert_eq!(greet_neighbors(node, copy).await, [0, 1, 2, 3].map(neighbor));
            let row = node.create(|engine| engine.split_grid(grid, |axis| axis == 1)).await.unwrap().unwrap();
            assert_eq!(targets(node, row), Vec::from_iter((node.rank / columns * columns..).take(columns as usize)));
            assert!(matches!(node.engine().topology(row), Ok(Some(Topology::Grid(row))) if row.axes() == &axes[1..]));
            [grid, copy, row].into_iter().for_each(|comm| node.free(comm));
        });
    });
}

#[test]
fn a_graph_is_the_same_however_it_is_given() {
    for_seeds(40, |seed| {
        let ranks = 1 + seed as u32 % 8;
        let copies = |from: u32, to: u32| mix(&[seed, from.min(to).into(), from.max(to).into()]) as usize % 3;
        let neighbors =
            |of: u32| (0..ranks).flat_map(move |rank| std::iter::repeat_n(rank, copies(of, rank)));
        let edges = |of| neighbors(of).map(|rank| Edge { rank: Rank(rank), weight: 5 });
        let lists = Vec::from_iter((0..ranks).flat_map(neighbors));
        let ends = Vec::from_iter((1..=ranks).map(|end| (0..end).flat_map(neighbors).count() as u32));
        Setup::random(ranks, seed).run(async |node| {
            let other = (node.rank + 1) % ranks;
            for way in 0..3 {
                let comm = node.create(|engine| match way {
                    0 => engine.create_graph(WORLD, Graph { ends: &ends, edges: &lists }),
                    1 => engine.create_adjacent_graph(WORLD, edges(node.rank), edges(node.rank), true),
                    _ => engine.create_distributed_graph(
                        WORLD,
                        edges(other).map(|edge| (Rank(other), edge)),
                        true,
                    ),
                });
                let comm = comm.await.unwrap().unwrap();
                let mut heard =
                    Vec::from_iter(greet_neighbors(node, comm).await.iter().map(|pair| u32::from(pair[0])));
                heard.sort();
                assert_eq!(heard, Vec::from_iter(neighbors(node.rank)));
                node.free(comm);
            }
        });
    });
}
