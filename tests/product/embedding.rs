//! C programs that start their own ranks, or have their own event loop. `tests/embedding` has the slow cases.

use std::sync::LazyLock;

use dunlin_tests::{Program, command, run};

use crate::support::{EPOLL, TCP, is_quiet, one_line, run_with};

static CASES: LazyLock<Program> = LazyLock::new(|| Program::build("tests/c/embedding.c"));

#[test]
fn forked_ranks_run_and_stop_as_one_program() {
    for settings in [&[][..], &[TCP]] {
        let case = |name| run(command(CASES.path()).arg(name).envs(settings.iter().copied()));
        assert_eq!(case("inherits").succeeds(), "once\n");
        is_quiet(&case("stops"));
    }
}

#[test]
fn a_forked_rank_that_fails_ends_the_job_with_its_status() {
    for (how, status, words) in [
        ("exit", 7, "exited with status 7"),
        ("signal", 137, "killed by signal 9"),
        ("abort9", 9, "aborted with status 9"),
        ("abort0", 0, "aborted with status 0"),
        ("abort256", 1, "aborted"),
        ("error", 6, "MPI_Send"),
    ] {
        one_line(&CASES.run_alone(&["fails", how]).exits(status), &["rank 1: ", words]);
    }
    // It returns when the last rank has closed its output.
    assert!(matches!(CASES.run_alone(&["fails", "parent"]).status, None | Some(137)));
}

#[test]
fn forked_ranks_that_are_told_to_end_have_time_to_save() {
    assert_eq!(CASES.run_alone(&["saves"]).stdout, "saved\n");
}

#[test]
fn ranks_meet_through_the_programs_own_store() {
    is_quiet(&CASES.run_alone(&["meets"]));
    is_quiet(&run(command(CASES.path()).arg("meets").envs([TCP])));
}

#[test]
fn a_misused_extension_says_what_to_do() {
    for (case, words) in [
        (&["threaded"][..], "MPIX_Init_forked: cannot fork a process that has several threads"),
        (&["no_ranks"], "the number of ranks is 0"),
        (&["too_early"], "call MPIX_Event_fd first"),
        (&["meets", "no-get"], "lacks `put` or `get`"),
        (&["meets", "full"], "cannot publish an address: No space left"),
    ] {
        let outcome = CASES.run_alone(case);
        assert_ne!(outcome.status, Some(0));
        one_line(&outcome.stderr, &[words]);
    }
}

#[test]
fn the_epoll_example_gets_every_reading() {
    let program = Program::build("examples/c/epoll.c");
    for settings in [&[][..], &[TCP], &[TCP, EPOLL]] {
        assert_eq!(run_with(&program, 3, &["2"], settings).succeeds(), "15 readings add up to 1530\n");
    }
}
