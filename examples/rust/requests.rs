//! Many requests at once, with borrowed buffers and with owned ones: `mpirun -n 4 requests`.

use dunlin::{Communicator, Rank, Tag};

const MESSAGES_PER_RANK: usize = 1000;

/// Each rank sends a thousand numbers to every rank, one by one. The scope waits for them all.
fn borrowed(world: &Communicator) -> dunlin::Result<u64> {
    let mine = [u64::from(world.rank().0); MESSAGES_PER_RANK];
    let mut theirs = vec![[0; MESSAGES_PER_RANK]; world.size() as usize];
    world.scope(|scope| {
        for (rank, slots) in world.ranks().zip(&mut theirs) {
            for (number, slot) in mine.iter().zip(slots) {
                world.receive(slot, rank, Tag(0)).start_in(scope)?;
                world.send(number, rank, Tag(0)).start_in(scope)?;
            }
        }
        Ok(())
    })?;
    Ok(theirs.as_flattened().iter().sum())
}

/// Rank 0 takes a report from each rank, in the order in which they come. Requests that own their buffers
/// can be kept anywhere.
fn owned(world: &Communicator) -> dunlin::Result<usize> {
    let report = format!("rank {} is well", world.rank()).into_bytes();
    let sending = world.send(report, Rank(0), Tag(1)).start()?;
    let mut reports = 0;
    if world.rank() == Rank(0) {
        let mut pending = Vec::new();
        for rank in world.ranks() {
            pending.push(world.receive(vec![0u8; 64], rank, Tag(1)).start()?);
        }
        while let Some(index) = dunlin::wait_any(&pending) {
            let (text, status) = pending.swap_remove(index).wait()?;
            println!("{}", String::from_utf8_lossy(&text[..status.bytes as usize]));
            reports += 1;
        }
    }
    sending.wait()?;
    Ok(reports)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mpi = dunlin::init()?;
    let world = mpi.world();
    let (sum, reports) = (borrowed(&world)?, owned(&world)?);
    if world.rank() == Rank(0) {
        println!("{reports} reports, and numbers that add up to {sum}");
    }
    Ok(())
}
