//! Everyday types as messages: `mpirun -n 4 survey`.
//!
//! Rank 0 hands out a plan. Each rank halves its error until all are within the tolerance, and then reports.

use std::error::Error;

use dunlin::reduce::LogicalAnd;
use dunlin::{Rank, Tag};
use serde::{Deserialize, Serialize};

const ROOT: Rank = Rank(0);
const NAME: Tag = Tag(0);
const RESULT: Tag = Tag(1);

#[derive(Default, Serialize, Deserialize)]
struct Plan {
    region: String,
    stop: Stop,
}

#[derive(Default, Serialize, Deserialize)]
enum Stop {
    #[default]
    AtOnce,
    Within(f64),
}

fn main() -> Result<(), Box<dyn Error>> {
    let mpi = dunlin::init()?;
    let world = mpi.world();

    let mut plan = Plan::default();
    if world.rank() == ROOT {
        plan = Plan { region: "ocean".into(), stop: Stop::Within(0.25) };
    }
    world.broadcast_serde(&mut plan, ROOT)?;

    let (mut steps, mut error) = (0u32, f64::from(world.rank().0));
    while let Stop::Within(tolerance) = plan.stop
        && !world.all_reduce_value(error <= tolerance, LogicalAnd)?
    {
        (steps, error) = (steps + 1, error / 2.0);
    }

    if world.rank() != ROOT {
        world.send(&format!("{} {}", plan.region, world.rank()), ROOT, NAME).run()?;
        return Ok(world.send(&(steps, error), ROOT, RESULT).run()?);
    }
    for rank in world.ranks().skip(1) {
        let (name, _) = world.receive_string(rank, NAME)?;
        let ((steps, error), _) = world.receive_value::<(u32, f64)>(rank, RESULT)?;
        println!("{name}: error {error} after {steps} steps");
    }
    Ok(())
}
