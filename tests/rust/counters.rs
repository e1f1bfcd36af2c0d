//! Two rounds of a job in which rank 1 is late, and after each a reading of the counters that may not enter the kernel.

use std::alloc::{GlobalAlloc, Layout, System};
use std::error::Error;
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::sleep;
use std::time::Duration;

use dunlin::reduce::Sum;
use dunlin::{Mpi, Owned, Rank, Tag};

struct Counting(AtomicUsize);

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(1, Relaxed);
        // SAFETY: the contracts are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the contracts are the same.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATIONS: Counting = Counting(AtomicUsize::new(0));

/// In a child, which strict seccomp kills at any system call but a few.
fn reads_quietly(mpi: &Mpi) -> bool {
    let (world, mut status) = (mpi.world(), -1);
    // SAFETY: the process has one thread, and the child ends without returning.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            let before = ALLOCATIONS.0.load(Relaxed);
            // Under another filter, as in a container, this is refused and only the allocations are checked.
            libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_STRICT as libc::c_ulong);
            black_box((mpi.counters(), mpi.usage(), world.peer_counters(Rank(1)).is_ok()));
            libc::syscall(libc::SYS_exit, usize::from(ALLOCATIONS.0.load(Relaxed) != before));
        }
        libc::waitpid(child, &mut status, 0);
    }
    status == 0
}

fn main() -> Result<(), Box<dyn Error>> {
    for _ in 0..2 {
        let mpi = dunlin::init()?;
        let world = mpi.world();
        world.all_reduce_value(1u8, Sum)?;
        if world.rank() == Rank(1) {
            sleep(Duration::from_millis(300));
            world.send(&[0u8; 500], Rank(0), Tag(5)).run()?;
        } else {
            world.receive(Owned([0u8; 500]), Rank(1), Tag(5)).start()?.wait()?;
        }
        world.barrier().run()?;
        assert!(reads_quietly(&mpi));
        drop(world);
        mpi.leave()?;
    }
    Ok(())
}
