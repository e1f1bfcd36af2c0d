//! Allocation, processor time, memory, and large numbers of objects.

use std::sync::Mutex;
use std::thread;

use dunlin_tests::{Program, run};

use crate::support::{CROWDED, EPOLL, ROOMY, TCP, is_quiet, job_after, run_with};

const RESOURCES: &str = "tests/c/resources.c";
const GROWTH: &str = "tests/c/growth.c";

/// Taken by the tests that make round trips by the million, which are far slower side by side.
static ROUND_TRIPS: Mutex<()> = Mutex::new(());

#[test]
fn a_million_calls_allocate_nothing() {
    let program = Program::build("tests/c/allocation.c");
    for (calls, settings) in [("1000000", &[][..]), ("10000", &[TCP]), ("10000", &[TCP, EPOLL])] {
        assert_eq!(run_with(&program, 2, &[calls], settings).succeeds(), "0 allocations\n");
    }
}

#[test]
fn waiting_takes_no_processor_time() {
    let program = &Program::build(RESOURCES);
    thread::scope(|scope| {
        for cores in [ROOMY, CROWDED] {
            for settings in [&[][..], &[TCP], &[TCP, EPOLL]] {
                let mut job = job_after(cores, program, 4);
                job.arg("idle").envs(settings.iter().copied());
                scope.spawn(move || is_quiet(&run(&mut job)));
            }
        }
    });
}

#[test]
fn a_flood_stays_within_the_budget() {
    let program = Program::build(RESOURCES);
    let small = ("DUNLIN_BUDGET", "8388608");
    is_quiet(&program.run(4, &["flood", "1024"]));
    for length in ["0", "8", "mixed"] {
        is_quiet(&run_with(&program, 4, &["flood", length], &[small]));
    }
    is_quiet(&run_with(&program, 4, &["flood", "mixed"], &[small, TCP]));
}

#[test]
fn a_million_sends_can_be_received_last_first() {
    let _alone = ROUND_TRIPS.lock();
    let program = Program::build(RESOURCES);
    is_quiet(&program.run(2, &["last_first"]));
    is_quiet(&program.run_alone(&["last_first"]));
}

#[test]
fn two_million_requests_can_be_pending() {
    is_quiet(&Program::build(RESOURCES).run(2, &["pending_requests"]));
}

#[test]
fn a_hundred_thousand_communicators_can_live() {
    is_quiet(&Program::build(RESOURCES).run(2, &["live_communicators"]));
}

#[test]
fn making_and_freeing_leaves_memory_flat() {
    let _alone = ROUND_TRIPS.lock();
    is_quiet(&Program::build("tests/c/cycles.c").run(2, &[]));
}

#[test]
fn a_limited_address_space_is_left_to_the_program() {
    let program = Program::build(RESOURCES);
    for limit in ["ulimit -v 400000", "ulimit -d 400000"] {
        let mut job = job_after(limit, &program, 3);
        is_quiet(&run(job.arg("limited_address_space")));
    }
    let complaint = run(job_after("ulimit -v 50000", &program, 1).arg("idle")).exits(16);
    assert!(complaint.contains("raise `ulimit -v`, or lower DUNLIN_BUDGET"), "{complaint}");
}

#[test]
fn needs_grow_no_faster_than_the_data() {
    let program = Program::build(GROWTH);
    is_quiet(&run(job_after("ulimit -v 4000000", &program, 4).args(["many_collectives", "20000"])));
    is_quiet(&program.run(2, &["cancelled_flood"]));
    for cores in [ROOMY, CROWDED] {
        is_quiet(&run(job_after(cores, &program, 9).arg("column")));
    }
}

#[test]
fn counters_tell_which_way_messages_went() {
    is_quiet(&Program::build(GROWTH).run(2, &["counters"]));
}
