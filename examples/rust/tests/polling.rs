//! The loops of the polling example make no system call, allocation or page fault.

#[path = "../polling.rs"]
#[expect(dead_code, reason = "the test has its own `main`")]
mod example;

use std::sync::OnceLock;
use std::time::Duration;
use std::{env, fs, mem, panic, thread};

use dunlin::{Mpi, Rank};
use dunlin_tests::{installed, run};

use crate::allocations::allocations;

const ROUND_TRIPS: usize = 20_000;
const FAULTED: &str = "the loop took page faults";

/// From now on, any system call of this thread but those that the test needs kills the process.
fn forbid_system_calls() {
    let step = |code: u32, jt, k| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let allow = |call, jump| step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, jump, call as u32);
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        // The example times itself, which takes a system call on some clock sources.
        allow(libc::SYS_clock_gettime, 3),
        allow(libc::SYS_getrusage, 2),
        allow(libc::SYS_exit, 1),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_KILL_PROCESS),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the calls only read the program.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &program), 0);
    }
}

/// The allocations of the process and the page faults of this thread, so far.
fn costs() -> [u64; 2] {
    // SAFETY: the structure holds only integers, and the call writes nothing else.
    let usage = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        assert_eq!(libc::getrusage(libc::RUSAGE_THREAD, &mut usage), 0);
        usage
    };
    [allocations(), (usage.ru_minflt + usage.ru_majflt) as u64]
}

/// Gives the costs before and after.
fn run_loop(mpi: &Mpi) -> dunlin::Result<[[u64; 2]; 2]> {
    let (world, times) = (mpi.world(), vec![Duration::MAX; ROUND_TRIPS].leak());
    let mut part = |round_trips| match world.rank() {
        Rank(0) => example::measure(&world, &mut times[..round_trips]),
        _ => example::serve(&world),
    };
    touch_stack();
    // The first call takes the engine's lock from the thread that made it.
    part(1)?;
    forbid_system_calls();
    let before = costs();
    part(ROUND_TRIPS)?;
    Ok([before, costs()])
}

#[inline(never)]
fn touch_stack() {
    std::hint::black_box(&mut [1u8; 256 << 10]);
}

fn pages_taken() -> String {
    let counters = fs::read_to_string("/proc/vmstat").unwrap();
    counters.lines().filter(|line| line.starts_with("pgmigrate_") || line.starts_with("pgsteal_")).collect()
}

fn run_job() {
    let name = "polling::the_polling_example_stays_out_of_the_kernel";
    let mut mpirun = installed("mpirun");
    mpirun.args(["-n", "2"]).arg(env::current_exe().unwrap());
    let output = run(mpirun.args(["--exact", name, "--test-threads=1"])).succeeds();
    assert_eq!(output.matches("1 passed").count(), 2);
}

#[test]
fn the_polling_example_stays_out_of_the_kernel() {
    if env::var_os("PMI_RANK").is_none() {
        // A page that the kernel moves or reclaims faults again, so a job that faults meanwhile is repeated.
        for _ in 0..2 {
            let before = pages_taken();
            let Err(failure) = panic::catch_unwind(run_job) else { return };
            let has_faulted = failure.downcast_ref::<String>().is_some_and(|text| text.contains(FAULTED));
            if !has_faulted || pages_taken() == before {
                panic::resume_unwind(failure);
            }
        }
        return run_job();
    }
    static OUTCOME: OnceLock<dunlin::Result<[[u64; 2]; 2]>> = OnceLock::new();
    let mpi = dunlin::init_with(&example::settings().unwrap()).unwrap();
    // SAFETY: the thread has done with it once there is an outcome, and `mpi` lives until then.
    let lent: &'static Mpi = unsafe { &*std::ptr::from_ref(&mpi) };
    // A filter stays for good, so the loop has a thread of its own, which ends without a destructor.
    let looping = thread::spawn(move || {
        OUTCOME.get_or_init(|| run_loop(lent));
        // SAFETY: it ends only this thread, whose stack nothing else refers to.
        unsafe { libc::syscall(libc::SYS_exit, 0) };
    });
    while OUTCOME.get().is_none() && !looping.is_finished() {
        thread::sleep(Duration::from_millis(10));
    }
    let [before, after] = OUTCOME.get().expect("no panic").unwrap();
    assert_eq!(after[0], before[0], "the loop allocated");
    assert_eq!(after[1], before[1], "{FAULTED}");
}
