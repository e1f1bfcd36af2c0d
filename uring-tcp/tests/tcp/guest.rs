//! How the transport behaves within a process: threads, sleep, sandboxes, memory and descriptors.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::{ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use dunlin_core::transport::{
    Flow, Loss, Moved, Peer, Region, RemoteMemory, Sent, Sink, Transfer, Transport, Wake,
};
use dunlin_uring_tcp::{Driver, Tcp};

use crate::rig::{DRIVERS, Rank, loopback, pass, skip, transports, until};

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Tally(usize);

impl Sink for Tally {
    fn frame(&mut self, _: Peer, _: &[u8]) -> Flow {
        self.0 += 1;
        Flow::More
    }

    fn drained(&mut self, _: Peer) {}

    fn moved(&mut self, _: Transfer, outcome: Moved) {
        self.0 += usize::from(outcome == Moved::Whole);
    }

    fn lost(&mut self, peer: Peer, loss: Loss) {
        panic!("lost {peer}: {loss:?}");
    }
}

#[test]
fn messages_allocate_nothing() {
    for driver in DRIVERS {
        let mut buffers = [vec![0; 200_000], vec![0; 200_000]];
        // SAFETY: the vectors outlive the transports, and nothing else touches them.
        let [source, target] =
            buffers.each_mut().map(|one| unsafe { Region::new(one.as_mut_ptr(), one.len()) });
        let mut ends = transports(2, driver);
        let mut before = 0;
        for round in 0..300 {
            // The handshake ends in the second.
            if round == 2 {
                before = ALLOCATIONS.get();
            }
            for len in [8, 8, 4096, 65_536] {
                assert_ne!(ends[0].send(Peer(1), len, |_| ()), Sent::Full);
            }
            let remote_key = ends[0].register(Peer(1), source).unwrap();
            assert!(ends[1].get(Peer(0), remote_key, target, Transfer(0)));
            let mut tally = Tally(0);
            until(|| {
                ends.iter_mut().for_each(|end| _ = end.poll(&mut tally));
                tally.0 == 5
            });
            ends[0].deregister(Peer(1), remote_key);
            if round % 16 == 0 {
                ends[1].prepare_sleep();
            }
        }
        assert_eq!(ALLOCATIONS.get(), before);
    }
}

fn is_readable(fd: i32, milliseconds: i32) -> bool {
    let mut wanted = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    // SAFETY: the call reads and writes only `wanted`.
    unsafe { libc::poll(&raw mut wanted, 1, milliseconds) == 1 }
}

/// Polls until the rank could sleep, and returns what it would sleep on.
fn doze(rank: &mut Rank) -> i32 {
    let mut descriptor = None;
    until(|| {
        let wake = rank.tcp.prepare_sleep();
        if let (Wake::Descriptor(fd), false) = (wake, rank.tcp.poll(&mut rank.seen)) {
            descriptor = Some(fd).filter(|&fd| !is_readable(fd, 0));
        }
        descriptor.is_some()
    });
    descriptor.unwrap()
}

/// Shorter than the transport's own tick would have it wait.
fn wakes(fd: i32) -> bool {
    is_readable(fd, 500)
}

#[test]
fn a_sleeper_is_woken_by_a_call_a_frame_room_and_a_death() {
    for driver in DRIVERS {
        let [mut sleeper, mut peer] = Rank::pair(&loopback(driver));
        let fd = doze(&mut sleeper);
        peer.tcp.check(Peer(0));
        assert!(wakes(fd));
        // Enough for the link to be read directly.
        (0..10).for_each(|_| pass(&mut peer, 0, &mut sleeper));
        let fd = doze(&mut sleeper);
        peer.post(0, b"wake up");
        assert!(wakes(fd));

        sleeper.flood(1);
        let fd = doze(&mut sleeper);
        while peer.tcp.poll(&mut peer.seen) {}
        assert!(wakes(fd));

        let fd = doze(&mut sleeper);
        drop(peer);
        assert!(wakes(fd));
    }
}

#[test]
fn a_sleeper_is_woken_when_another_thread_has_taken_its_event() {
    for driver in DRIVERS {
        let [mut sleeper, mut peer] = Rank::pair(&loopback(driver));
        pass(&mut peer, 0, &mut sleeper);
        let fd = doze(&mut sleeper);
        (0..10).for_each(|_| pass(&mut peer, 0, &mut sleeper));
        assert!(is_readable(fd, 0));
    }
}

#[test]
fn threads_may_drive_it_in_turn_and_end() {
    for driver in DRIVERS {
        let mut options = loopback(driver);
        options.silence_limit *= 100;
        let [mut one, mut other] = thread::spawn(move || Rank::pair(&options)).join().unwrap();
        for _ in 0..20 {
            thread::scope(|scope| {
                scope.spawn(|| {
                    pass(&mut one, 1, &mut other);
                    pass(&mut other, 0, &mut one);
                    doze(&mut one);
                    doze(&mut other);
                });
            });
        }
    }
}

/// Blocks in a system call that a signal would cut short, while `meanwhile` runs on another thread.
fn is_left_alone(meanwhile: impl FnOnce() + Send) -> bool {
    let (mut socket, _other_end) = UnixStream::pair().unwrap();
    socket.set_read_timeout(Some(Duration::from_millis(300))).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(Duration::from_millis(30));
            meanwhile();
        });
        socket.read(&mut [0]).unwrap_err().kind() == ErrorKind::WouldBlock
    })
}

#[test]
fn neither_traffic_nor_its_end_interrupts_a_system_call() {
    let [mut rank, mut peer] = Rank::pair(&loopback(Driver::Auto));
    pass(&mut peer, 0, &mut rank);
    doze(&mut rank);
    assert!(is_left_alone(|| peer.post(0, b"knock")));
    // Long enough for the other thread to take a ring of its own.
    assert!(is_left_alone(|| (0..10_000).for_each(|_| _ = rank.poll())));
    pass(&mut peer, 0, &mut rank);
    drop((rank, peer));
    assert!(is_left_alone(|| ()));
    (0..20).for_each(|_| drop(Rank::pair(&loopback(Driver::Auto))));
    assert!(is_left_alone(|| ()));
}

#[test]
fn a_thread_that_takes_it_over_gets_a_ring() {
    let [mut rank, mut peer] = thread::spawn(|| Rank::pair(&loopback(Driver::Auto))).join().unwrap();
    if rank.tcp.driver() != Driver::Uring {
        return skip("io_uring");
    }
    let mut move_here = || {
        pass(&mut peer, 0, &mut rank);
        (0..10_000).for_each(|_| _ = rank.poll());
        assert_eq!(rank.tcp.driver(), Driver::Uring);
        // Only the ring's own thread enters it, and so meets the refusal.
        refuse(libc::SYS_io_uring_enter);
        pass(&mut peer, 0, &mut rank);
        rank.poll();
        rank.tcp.driver()
    };
    assert_eq!(thread::scope(|scope| scope.spawn(&mut move_here).join().unwrap()), Driver::Epoll);
}

/// Makes one system call fail in this thread, as a container's sandbox does.
fn refuse(call: libc::c_long) {
    let step = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, call as u32, 1),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the kernel copies the program during the call.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program), 0);
    }
}

#[test]
fn io_uring_is_used_where_it_is_allowed() {
    if <io_uring::IoUring>::builder().setup_single_issuer().setup_defer_taskrun().build(1).is_err() {
        return skip("io_uring");
    }
    for driver in [Driver::Auto, Driver::Uring] {
        let [mut one, mut other] = Rank::pair(&loopback(driver));
        pass(&mut one, 1, &mut other);
        assert_eq!([one.tcp.driver(), other.tcp.driver()], [Driver::Uring; 2]);
    }
}

#[test]
fn epoll_takes_over_where_io_uring_is_refused() {
    for call in [libc::SYS_io_uring_setup, libc::SYS_io_uring_enter] {
        let sandboxed = move || {
            let [mut early, mut peer] = Rank::pair(&loopback(Driver::Auto));
            pass(&mut early, 1, &mut peer);
            refuse(call);
            (0..3).for_each(|_| pass(&mut peer, 0, &mut early));
            assert!(early.tcp.driver() == Driver::Epoll || call == libc::SYS_io_uring_setup);

            let [mut one, mut other] = Rank::pair(&loopback(Driver::Auto));
            assert_eq!(one.tcp.driver(), Driver::Epoll);
            pass(&mut one, 1, &mut other);
            let error = Tcp::listen(&loopback(Driver::Uring)).unwrap_err().to_string();
            assert!(error.starts_with("io_uring is refused here: Operation not permitted"), "{error}");
        };
        thread::spawn(sandboxed).join().unwrap();
    }
}

/// Runs the calling test again in a process of its own. Returns whether this is that process.
fn is_alone(test: &str) -> bool {
    const MARK: &str = "TCP_TEST_ALONE";
    if env::var_os(MARK).is_some() {
        return true;
    }
    let output =
        Command::new(env::current_exe().unwrap()).args(["--exact", test]).env(MARK, "1").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    false
}

fn open_descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

#[test]
fn it_leaves_no_descriptor_to_children_or_behind_and_raises_no_signal() {
    if !is_alone("guest::it_leaves_no_descriptor_to_children_or_behind_and_raises_no_signal") {
        return;
    }
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    let inherited = || Command::new("ls").arg("/proc/self/fd").output().unwrap().stdout;
    let before = (inherited(), open_descriptors());
    for driver in DRIVERS {
        let [mut one, mut other] = Rank::pair(&loopback(driver));
        other.tcp.check(Peer(0));
        pass(&mut one, 1, &mut other);
        assert_eq!(inherited(), before.0);
        drop(other);
        until(|| one.send(1, &[0; 20_000]) == Sent::Full);
        assert_eq!(one.await_loss(1).0, Loss::Died);
    }
    assert_eq!(open_descriptors(), before.1);
}

#[test]
fn running_out_of_descriptors_is_an_error_on_both_sides() {
    if !is_alone("guest::running_out_of_descriptors_is_an_error_on_both_sides") {
        return;
    }
    let [mut full, mut caller] = Rank::pair(&loopback(Driver::Auto));
    caller.post(0, b"x");
    let limit = libc::rlimit { rlim_cur: 64, rlim_max: 64 };
    // SAFETY: the call only reads `limit`.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raw const limit) }, 0);
    let _rest = Vec::from_iter(std::iter::from_fn(|| fs::File::open("/dev/null").ok()));
    full.tcp.check(Peer(1));
    assert!(full.await_loss(1).1.ends_with("raise `ulimit -n`"));
    assert!(caller.await_loss(0).1.contains("`ulimit -n`"));
}
