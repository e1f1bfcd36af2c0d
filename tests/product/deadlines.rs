//! Waits with a deadline, and the send that may refuse, in C.

use std::sync::LazyLock;

use dunlin_tests::Program;

use crate::support::{EPOLL, TCP, THREAD, is_quiet, run_with};

static CASES: LazyLock<Program> = LazyLock::new(|| Program::build("tests/c/deadlines.c"));

#[test]
fn calls_that_give_up_lose_nothing() {
    for settings in [&[][..], &[THREAD], &[TCP], &[TCP, EPOLL]] {
        for case in ["waits", "probes", "refusals", "errors"] {
            is_quiet(&run_with(&CASES, 2, &[case], settings));
        }
    }
}

#[test]
#[ignore = "takes 10 s"]
fn a_rank_in_a_timed_wait_is_not_taken_for_deadlocked() {
    is_quiet(&CASES.run(2, &["standoff", "9"]));
}
