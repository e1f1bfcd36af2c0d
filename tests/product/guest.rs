//! How the library behaves in someone else's process, and how it takes its settings.

use dunlin_tests::{Program, run};

use crate::support::{EPOLL, ROOMY, TCP, is_quiet, job_after, one_line, run_with};

const GUEST: &str = "tests/c/guest.c";

#[test]
fn a_sandbox_is_put_up_with_in_silence() {
    let program = Program::build(GUEST);
    for when in ["early", "late"] {
        is_quiet(&run(job_after(ROOMY, &program, 2).args(["sandbox", when])));
    }
    is_quiet(&run_with(&program, 2, &["sandbox"], &[TCP]));
}

#[test]
fn a_rank_can_have_children_and_take_signals() {
    let program = Program::build(GUEST);
    for settings in [&[][..], &[TCP], &[TCP, EPOLL]] {
        is_quiet(&run_with(&program, 3, &["children"], settings));
        is_quiet(&run_with(&program, 3, &["interruptions"], settings));
    }
}

#[test]
fn no_port_thread_handler_or_inheritable_descriptor_appears() {
    let program = Program::build(GUEST);
    is_quiet(&program.run(3, &["traces"]));
    is_quiet(&run_with(&program, 3, &["traces", "tcp"], &[TCP]));
}

#[test]
fn settings_are_checked_and_explained() {
    let program = Program::build("examples/c/all_pairs.c");
    let bad = run_with(&program, 4, &[], &[("DUNLIN_WAIT", "nap")]).exits(16);
    let line = "MPI_Init_thread: DUNLIN_WAIT cannot be \"nap\"; use one of auto, spin, sleep\n";
    assert_eq!(bad.matches(line).count(), 1, "{bad}");
    let unknown = run_with(&program, 4, &[], &[("DUNLIN_WAITS", "spin")]).exits(0);
    one_line(&unknown, &["warning: DUNLIN_WAITS is not a setting", "DUNLIN_WAIT,"]);

    let verbose = ("DUNLIN_VERBOSE", "1");
    let ways = run_with(&program, 4, &[], &[verbose]).exits(0);
    assert!(ways.contains("rank 1: shared memory reaches ranks 0,2-3,") && !ways.contains("TCP"), "{ways}");
    let ways = run_with(&program, 4, &[], &[verbose, TCP, EPOLL]).exits(0);
    let line = "rank 1: TCP reaches ranks 0,2-3, as DUNLIN_TRANSPORT asks; it is driven by epoll";
    assert!(ways.contains(line) && !ways.contains("shared memory"), "{ways}");
}

#[test]
fn connections_outgrow_the_soft_limit_on_descriptors_and_name_the_hard_one() {
    let program = Program::build("tests/c/endings.c");
    let star = |limit| run(job_after(limit, &program, 48).arg("star").envs([TCP]));
    is_quiet(&star("ulimit -Sn 32"));
    let complaint = star("ulimit -n 32").stderr;
    assert!(complaint.contains("`ulimit -n`"), "{complaint}");
}
