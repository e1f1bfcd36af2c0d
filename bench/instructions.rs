//! Counts the instructions of the Rust interface, in the way of `instructions.c` and for the same calls.
//! Run on x86-64: `DUNLIN_WAIT=spin mpirun -n 2 instructions`

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dunlin::reduce::Sum;
use dunlin::{Communicator, Rank, Result, Tag};

const WARM_UPS: usize = 40;
const TRIALS: usize = 10;
const WINDOW: usize = 16;

static STEPS: AtomicUsize = AtomicUsize::new(0);

extern "C" fn on_step(_: i32) {
    STEPS.fetch_add(1, Relaxed);
}

/// Turns single-stepping on or off.
#[inline(always)]
fn toggle_trap() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it changes only the trap flag, whose signal has a handler.
    unsafe {
        std::arch::asm!("pushf", "xor qword ptr [rsp], 0x100", "popf");
    }
}

/// Rank 0's least count for a call that both ranks make.
fn count(world: &Communicator, mut call: impl FnMut() -> Result<()>) -> Result<usize> {
    let mut least = usize::MAX;
    for trial in 0..WARM_UPS + TRIALS {
        if world.rank() == Rank(0) && trial >= WARM_UPS {
            std::thread::sleep(Duration::from_millis(1));
            toggle_trap();
            let result = call();
            toggle_trap();
            least = least.min(result.map(|()| STEPS.swap(0, Relaxed))?);
        } else {
            call()?;
        }
        // Only rank 0 sends here, so nothing of the next trial is taken early.
        pass(world, Rank(0), &mut 0.0)?;
    }
    Ok(least)
}

#[inline(always)]
fn pass(world: &Communicator, sender: Rank, value: &mut f64) -> Result<()> {
    if world.rank() == sender {
        world.send(&*value, Rank(1 - sender.0), Tag(0)).run()
    } else {
        world.receive(value, sender, Tag(0)).run().map(drop)
    }
}

fn window(world: &Communicator, sender: Rank, values: &mut [f64; WINDOW]) -> Result<()> {
    world.scope(|scope| {
        for value in values {
            if world.rank() == sender {
                world.send(&*value, Rank(1 - sender.0), Tag(0)).start_in(scope)?;
            } else {
                world.receive(value, sender, Tag(0)).start_in(scope)?;
            }
        }
        Ok(())
    })
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let mpi = dunlin::init()?;
    let (world, mut values) = (&mpi.world(), [0.0; WINDOW]);
    // SAFETY: the handler only counts.
    unsafe { libc::signal(libc::SIGTRAP, on_step as *const () as usize) };
    let counts = [
        count(world, || pass(world, Rank(0), &mut values[0]))?,
        count(world, || pass(world, Rank(1), &mut values[0]))?,
        count(world, || window(world, Rank(0), &mut values))? / WINDOW,
        count(world, || window(world, Rank(1), &mut values))? / WINDOW,
        count(world, || world.barrier().run())?,
        count(world, || world.broadcast(&mut values[0], Rank(1)).run())?,
        count(world, || world.all_reduce(&1.0, &mut values[0], Sum).run())?,
        count(world, || world.all_to_all(&[1.0; 2], &mut values[..2]).run())?,
    ];
    if world.rank() == Rank(0) {
        println!("{:24}{}", "Rust", counts.map(|count| format!("{count:10} ")).concat());
    }
    Ok(())
}
