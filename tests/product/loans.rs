//! Loans, and buffers from `MPI_Alloc_mem`.

use dunlin_tests::{Program, command, run};

use crate::support::{CROWDED, ROOMY, TCP, THREAD, is_quiet, job_after, run_with};

const LOANS: &str = "tests/c/loans.c";
const SMALL_ARENA: (&str, &str) = ("DUNLIN_ARENA", "4M");

#[test]
fn either_side_may_be_an_ordinary_call_on_any_transport() {
    let program = Program::build(LOANS);
    for settings in [&[][..], &[TCP], &[THREAD], &[("DUNLIN_WAIT", "sleep")]] {
        is_quiet(&run_with(&program, 3, &["mixed"], settings));
        is_quiet(&run_with(&program, 2, &["burst"], settings));
    }
    is_quiet(&program.run_alone(&["mixed"]));
    is_quiet(&run(job_after("ulimit -v 2000000", &program, 2).arg("burst")));
}

#[test]
fn mistakes_and_a_full_arena_are_named() {
    is_quiet(&run_with(&Program::build(LOANS), 2, &["mistakes"], &[SMALL_ARENA]));
}

#[test]
fn a_loan_outlives_its_sender_and_comes_back_from_a_dead_reader() {
    let program = Program::build(LOANS);
    for case in ["sender_dies", "reader_dies"] {
        is_quiet(&run(command(program.path()).arg(case).envs([SMALL_ARENA])));
    }
}

#[test]
fn allocated_buffers_move_beside_any_others() {
    let program = Program::build(LOANS);
    for cores in [ROOMY, CROWDED] {
        is_quiet(&run(job_after(cores, &program, 2).arg("buffers")));
    }
    for setting in [TCP, SMALL_ARENA, ("DUNLIN_ARENA", "0"), ("DUNLIN_CROSS_COPY", "0")] {
        is_quiet(&run_with(&program, 2, &["buffers"], &[setting]));
    }
}

#[test]
fn an_arena_takes_memory_only_while_it_is_used() {
    is_quiet(&Program::build(LOANS).run(2, &["residency"]));
}

#[test]
fn the_example_passes_its_frames() {
    assert_eq!(
        Program::build("examples/c/camera.c").run(2, &[]).succeeds(),
        "100 frames, of mean brightness 49.5\n"
    );
}
