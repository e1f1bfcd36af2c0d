//! A solver that outlives a rank: `mpirun --keep-going -n 4 survivor 2` prints the same bits as a run with no argument.
//!
//! The argument is a rank that dies half way. Each rank keeps its left neighbour's last checkpoint, and hands that to the
//! neighbour's replacement.

use dunlin::reduce::{BitXor, Max};
use dunlin::{Communicator, Mpi, Program, Rank, Tag};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const CELLS: usize = 1000;
const EPOCHS: u32 = 20;
const SWEEPS: u32 = 25;
/// Stands for the rank of a process that has none yet.
const NEWCOMER: u32 = u32::MAX;

/// What survives a failure.
#[derive(Clone)]
struct Checkpoint {
    epoch: u32,
    own: Vec<f64>,
    lefts: Vec<f64>,
}

fn neighbours(ring: &Communicator) -> [(Rank, Tag); 2] {
    [ring.size() - 1, 1].map(|step| (Rank((ring.rank().0 + step) % ring.size()), Tag(0)))
}

/// Jacobi sweeps for a ring that is heated unevenly and cools everywhere.
fn advance(ring: &Communicator, mut next: Checkpoint, dies: bool) -> dunlin::Result<Checkpoint> {
    let ([left, right], first) = (neighbours(ring), ring.rank().index() * CELLS);
    for sweep in 0..SWEEPS {
        if dies && sweep == SWEEPS / 2 {
            std::process::exit(9);
        }
        let (mut before, mut after) = (0.0, 0.0);
        ring.send_receive(&next.own[CELLS - 1], right, &mut before, left).run()?;
        ring.send_receive(&next.own[0], left, &mut after, right).run()?;
        let old = [&[before], &next.own[..], &[after]].concat();
        for (at, cell) in next.own.iter_mut().enumerate() {
            *cell = (old[at] + old[at + 2] + ((first + at) % 17) as f64) / 2.01;
        }
    }
    ring.send_receive(&next.own, right, &mut next.lefts, left).run()?;
    next.epoch += 1;
    Ok(next)
}

/// Gives the newcomers the ranks that are missing, and the checkpoints that belong to those.
fn regroup<'m>(across: Communicator<'m>, old_rank: u32, saved: &mut Checkpoint) -> Result<Communicator<'m>> {
    let all = across.merge(old_rank != NEWCOMER)?;
    let mut taken = vec![0; all.size() as usize];
    all.all_gather(&old_rank, &mut taken).run()?;
    let mut missing = (0..all.size()).filter(|rank| !taken.contains(rank));
    let rank = if old_rank == NEWCOMER {
        missing.nth(all.rank().index()).ok_or("no rank is free")?
    } else {
        old_rank
    };
    let ring = all.split(0, rank as i32)?;
    let ([left, right], mut kept) = (neighbours(&ring), vec![0.0; CELLS]);
    if !taken.contains(&rank) && !taken.contains(&right.0.0) {
        return Err("two neighbours have died, so a checkpoint is lost".into());
    }
    ring.send_receive(&saved.lefts, left, &mut kept, right).run()?;
    if old_rank == NEWCOMER {
        saved.own = kept;
    }
    ring.send_receive(&saved.own, right, &mut saved.lefts, left).run()?;
    saved.epoch = ring.all_reduce_value(saved.epoch, Max)?;
    Ok(ring)
}

fn replace<'m>(mpi: &'m Mpi, ring: Communicator<'m>, saved: &mut Checkpoint) -> Result<Communicator<'m>> {
    let survivors = ring.shrink()?;
    let newcomers = Program::new(std::env::current_exe()?, ring.size() - survivors.size());
    regroup(mpi.spawn(&survivors, Rank(0), &[newcomers])?.comm, ring.rank().0, saved)
}

fn main() -> Result<()> {
    let victim = std::env::args().nth(1).map(|rank| rank.parse().map(Rank)).transpose()?;
    let mpi = dunlin::init()?;
    let mut saved = Checkpoint { epoch: 0, own: vec![0.0; CELLS], lefts: vec![0.0; CELLS] };
    let mut ring = match mpi.take_parent() {
        Some(survivors) => regroup(survivors, NEWCOMER, &mut saved)?,
        None => mpi.world(),
    };
    while saved.epoch < EPOCHS {
        let dies = victim == Some(ring.rank()) && saved.epoch == EPOCHS / 2;
        // A rank that meets the death frees those that wait for it in turn.
        let next = advance(&ring, saved.clone(), dies).inspect_err(|_| _ = ring.revoke());
        match ring.agree(next.is_ok()) {
            Ok(true) => saved = next?,
            _ => ring = replace(&mpi, ring, &mut saved)?,
        }
    }
    let own =
        saved.own.iter().fold(u64::from(ring.rank().0), |hash, cell| hash.wrapping_mul(31) ^ cell.to_bits());
    let bits = ring.all_reduce_value(own, BitXor)?;
    if ring.rank() == Rank(0) {
        println!("the solution's bits fold to {bits:016x}");
    }
    Ok(())
}
