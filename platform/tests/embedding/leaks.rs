//! Starting and stopping leaves nothing behind.

use std::alloc::{GlobalAlloc, Layout, System};
use std::pin::pin;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Waker};
use std::{env, fs};

use dunlin::reduce::Sum;
use dunlin::{Mpi, Rank, Settings, Tag, TcpDriver, TransportChoice};

const ALONE: &str = "LEAK_TEST_IS_ALONE";

struct Counting(AtomicUsize);

// SAFETY: it passes every call on to the system's allocator. The other methods are built on these.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(layout.size(), Relaxed);
        // SAFETY: the contracts are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.0.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the contracts are the same.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static LIVE_BYTES: Counting = Counting(AtomicUsize::new(0));

/// Allocated bytes, mapped bytes beside the allocator's own, and descriptors.
fn holdings() -> [usize; 3] {
    let allocated = LIVE_BYTES.0.load(Relaxed);
    let size = |line: &str| {
        let mut ends = line.split(['-', ' ']).map(|end| usize::from_str_radix(end, 16).unwrap());
        ends.next().unwrap().abs_diff(ends.next().unwrap())
    };
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let mapped =
        maps.lines().filter(|line| !line.ends_with("[heap]") && !line.ends_with("[stack]")).map(size);
    [allocated, mapped.sum(), fs::read_dir("/proc/self/fd").unwrap().count()]
}

/// Uses a little of everything, and leaves some of it unfinished.
fn use_rank(mpi: &Mpi) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let (world, _events) = (mpi.world().duplicate()?, mpi.event_source()?);
    world.all_reduce_in_place(&mut vec![1u32; 100_000], Sum).run()?;
    let asleep = world.receive(vec![0u8; 10], Rank::ANY, Tag(1)).into_future();
    assert!(pin!(asleep).poll(&mut Context::from_waker(Waker::noop())).is_pending());
    drop(world.send(vec![0u8; 10], Rank(0), Tag(2)).start()?);
    Ok(world.barrier().run()?)
}

fn cycle() {
    use TransportChoice::{Shm, Tcp};
    use_rank(&dunlin::init_with(&Settings::default()).unwrap()).unwrap();
    for (transport, driver) in [(Shm, TcpDriver::Auto), (Tcp, TcpDriver::Auto), (Tcp, TcpDriver::Epoll)] {
        let mut settings = Settings::default();
        (settings.transport, settings.tcp.driver) = (transport, driver);
        dunlin::run_threads(3, &settings, use_rank).unwrap();
        dunlin::run_threads(2, &settings, |_| Err::<(), _>("no goodbye".into())).unwrap_err();
    }
}

fn in_a_process_of_its_own(name: &str, cycles: u32) {
    if env::var_os(ALONE).is_none() {
        let mut test = Command::new(env::current_exe().unwrap());
        test.args(["--exact", name, "--include-ignored", "--test-threads=1"]).env(ALONE, "1");
        // Or the C library keeps stacks and arenas for threads to come, and maps large blocks by its own rules.
        let tunables = "glibc.malloc.arena_max=1:glibc.malloc.mmap_max=0:glibc.pthread.stack_cache_size=0";
        let output = test.env("GLIBC_TUNABLES", tunables).output().unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        return assert!(said.contains("1 passed"), "{said}");
    }
    cycle();
    let before = holdings();
    (0..cycles).for_each(|_| cycle());
    assert_eq!(holdings(), before);
}

#[test]
fn a_few_starts_and_stops_leak_nothing() {
    in_a_process_of_its_own("leaks::a_few_starts_and_stops_leak_nothing", 3);
}

#[test]
#[ignore = "takes some seconds"]
fn four_hundred_engines_leak_nothing() {
    in_a_process_of_its_own("leaks::four_hundred_engines_leak_nothing", 25);
}
