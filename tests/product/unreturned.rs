//! Failures that a call could hide, or that no call can return, and who hears of them.

use dunlin_tests::{Outcome, Program, command, installed, run};

use crate::support::{Settings, TCP, is_quiet, one_line, run_with};

const SOURCE: &str = "tests/c/unreturned.c";
const RUST_ENDINGS: &str = env!("CARGO_BIN_EXE_endings");
const TRANSPORTS: [Settings; 2] = [&[], &[TCP]];
const LOST: &str = "a request that nobody waited for, failed: rank";

#[test]
fn a_message_that_nobody_receives_fails_the_job_unless_errors_return() {
    let program = Program::build(SOURCE);
    for settings in TRANSPORTS {
        for how in ["small", "freed", "buffered", "forgotten"] {
            for (case, ranks) in [("lost", 1), ("lost", 2), ("lost_in_a_ring", 2), ("lost_in_a_ring", 3)] {
                let text = run_with(&program, ranks, &[case, how], settings).exits(16);
                assert!(text.contains(LOST), "{case} {how}: {text}");
            }
            one_line(
                &run_with(&program, 2, &["lost_and_outlived", how], settings).exits(0),
                &["rank 0", LOST],
            );
        }
    }
    one_line(&program.run(2, &["lost_while_running"]).exits(16), &["rank 0", LOST]);
}

#[test]
fn finalize_finishes_what_was_never_waited_for() {
    let program = Program::build(SOURCE);
    TRANSPORTS.iter().for_each(|settings| is_quiet(&run_with(&program, 2, &["never_waited"], settings)));
}

#[test]
fn a_call_on_all_requests_returns_at_the_first_failure() {
    let program = Program::build(SOURCE);
    for settings in TRANSPORTS {
        is_quiet(&run_with(&program, 2, &["one_of_all_fails"], settings));
        is_quiet(&run_with(&program, 2, &["source_of_one_has_left"], settings));
    }
}

#[test]
fn each_error_finds_its_handler() {
    let program = Program::build(SOURCE);
    is_quiet(&program.run(2, &["fails_after_its_communicator_is_freed"]));
    is_quiet(&program.run(1, &["has_no_communicator"]));
    one_line(&program.run(1, &["has_no_communicator", "self"]).exits(6), &["MPI_Send: there is no rank 7"]);
    let text = "rank 0: MPI_Recv: rank 0 of the communicator (world rank 2) has finalized";
    one_line(&program.run(3, &["names_both_ranks"]).exits(16), &[text]);
}

#[test]
fn groups_may_span_jobs() {
    is_quiet(&run_with(&Program::build(SOURCE), 2, &["groups_span_jobs"], &[("DUNLIN_IFACE", "lo")]));
}

#[test]
fn a_failed_start_leaves_its_host_alive() {
    let program = Program::build(SOURCE);
    is_quiet(&program.run_alone(&["early", "start_fails_and_is_tried_again"]));
    let unchecked = program.run_alone(&["early", "start_fails_and_is_tried_again", "unchecked"]);
    one_line(&unchecked.exits(16), &["MPI_Barrier: MPI is not initialised", "timed out"]);
    let mut mpirun = installed("mpirun");
    mpirun.args(["-n", "2", "-initial-errhandler", "mpi_errors_return"]).arg(program.path());
    is_quiet(&run(mpirun.args(["early", "initial_handler_returns"])));
}

fn run_rust(ranks: &str, case: &str, settings: Settings) -> Outcome {
    let mut mpirun = installed("mpirun");
    mpirun.args(["-n", ranks, RUST_ENDINGS, case]).env("DUNLIN_DEADLOCK_CHECK", "0");
    run(mpirun.envs(settings.iter().copied()))
}

#[test]
fn an_error_from_main_is_printed_and_ends_the_job() {
    for settings in TRANSPORTS {
        for case in ["fails", "fails_on_a_thread", "fails_while_sending"] {
            let text = run_rust("3", case, settings).exits(1);
            assert!(text.contains("No such file") && text.contains("rank 0"), "{text}");
        }
    }
}

#[test]
fn a_dropped_send_arrives_or_fails_the_job_unless_the_program_asks() {
    for settings in TRANSPORTS {
        is_quiet(&run_rust("2", "late_receiver", settings));
        assert!(run_rust("2", "loses", settings).exits(1).contains(LOST));
        let told = run_rust("2", "loss_is_handled", settings).succeeds();
        one_line(&told, &["rank 0: send: rank 1 has finalized"]);
    }
}

#[test]
fn an_error_from_main_is_a_sentence_that_names_the_other_jobs_rank() {
    let text = run(command(RUST_ENDINGS).arg("other_job").env("DUNLIN_IFACE", "lo")).exits(1);
    one_line(&text, &["Error: rank 0: receive: rank 0 of another job has finalized"]);
}
