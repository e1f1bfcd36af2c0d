//! One use of each part of the `mpi` crate.

use mpi::collective::{SystemOperation, UserOperation};
use mpi::point_to_point::send_receive_into;
use mpi::topology::{Color, SimpleCommunicator};
use mpi::traits::*;
use mpi::{Rank, Threading};

#[derive(Equivalence, Default, PartialEq, Debug)]
struct Particle {
    charged: bool,
    position: [f64; 3],
    owner: Rank,
}

fn particle(owner: Rank) -> Particle {
    Particle { charged: owner % 2 == 0, position: [0.5, owner.into(), -2.0], owner }
}

fn messages(world: &SimpleCommunicator) {
    let (rank, size) = (world.rank(), world.size());
    let next = world.process_at_rank((rank + 1) % size);
    let previous = world.process_at_rank((rank + size - 1) % size);
    let mut arrived = Particle::default();
    send_receive_into(&particle(rank), &next, &mut arrived, &previous);
    assert_eq!(arrived, particle(previous.rank()));

    let large = vec![rank; 1 << 20];
    mpi::request::scope(|scope| {
        let send = next.immediate_send_with_tag(scope, &large[..], 7);
        let (values, status) = world.any_process().receive_vec::<Rank>();
        assert_eq!((status.source_rank(), status.tag()), (previous.rank(), 7));
        assert!(values == vec![previous.rank(); large.len()]);
        send.wait();
    });
}

fn collectives(world: &SimpleCommunicator) {
    let (rank, size) = (world.rank(), world.size());
    let mut ranks = vec![-1; size as usize];
    world.all_gather_into(&rank, &mut ranks[..]);
    assert_eq!(ranks, Vec::from_iter(0..size));

    let mut sum = 0;
    mpi::request::scope(|scope| {
        world.immediate_all_reduce_into(scope, &rank, &mut sum, SystemOperation::sum()).wait();
    });
    assert_eq!(sum, ranks.iter().sum());

    let keep_first = UserOperation::associative(|earlier, later| {
        later.downcast::<Rank>().unwrap().copy_from_slice(earlier.downcast().unwrap());
    });
    let mut first = 0;
    world.scan_into(&(rank + 10), &mut first, &keep_first);
    assert_eq!(first, 10);
}

fn communicators(world: &SimpleCommunicator) {
    let (rank, size) = (world.rank(), world.size());
    let half = world.split_by_color(Color::with_value(rank % 2)).unwrap();
    assert_eq!(half.group().translate_rank(rank / 2, &world.group()), Some(rank));

    let ring = world.create_cartesian_communicator(&[size], &[true], false).unwrap();
    assert_eq!(ring.shift(0, 1), (Some((rank + size - 1) % size), Some((rank + 1) % size)));
    ring.set_name("ring");
    assert_eq!(ring.get_name(), "ring");
}

fn main() {
    let (universe, threading) = mpi::initialize_with_threading(Threading::Multiple).unwrap();
    assert_eq!(threading, Threading::Multiple);
    let world = universe.world();
    messages(&world);
    collectives(&world);
    communicators(&world);
    if world.rank() == 0 {
        println!("ok: {} ranks on {}", world.size(), mpi::environment::library_version().unwrap());
    }
}
