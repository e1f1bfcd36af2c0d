//! What ranks have printed survives their end.

use dunlin_tests::{Program, have, installed, prefix, run};

const OUTPUT: &str = "tests/c/output.c";

#[test]
fn every_line_survives_a_failure() {
    let program = Program::build(OUTPUT);
    for (how, status) in [("MPI_Abort", 3), ("_exit", 3), ("SIGKILL", 137)] {
        let outcome = program.run(3, &["then_fails", how]);
        outcome.exits(status);
        let count = |start| outcome.stdout.lines().filter(|line| line.starts_with(start)).count();
        assert_eq!((count("line of rank"), count("step")), (3, 1000), "{how}");
    }
}

#[test]
fn a_choice_of_buffering_is_respected() {
    let program = Program::build(OUTPUT);
    assert_eq!(program.run(1, &["shows_buffering"]).succeeds(), "lines\n");
    assert_eq!(program.run(1, &["shows_buffering", "own"]).succeeds(), "blocks\n");
    assert_eq!(program.run_alone(&["shows_buffering"]).succeeds(), "blocks\n");
    let mut job = installed("mpirun");
    job.args(["-n", "1", "stdbuf", "-o64K"]).arg(program.path()).arg("shows_buffering");
    assert_eq!(run(&mut job).succeeds(), "blocks\n");
}

#[test]
fn pythons_lines_survive_too() {
    if !have("python3") {
        return;
    }
    let script = "import ctypes, os, sys\nprint('before')\nctypes.CDLL(sys.argv[1]).MPI_Init(None, None)\n\
                  print('after')\nos._exit(3)";
    let mut job = installed("mpirun");
    job.args(["-n", "1", "python3", "-c", script]).arg(prefix().join("lib/libmpi_abi.so.1"));
    let outcome = run(job.env_remove("PYTHONUNBUFFERED"));
    outcome.exits(3);
    assert_eq!(outcome.stdout, "before\nafter\n");
}

#[test]
fn ranks_that_are_stuck_get_no_time_after_a_failure_past_finalize() {
    let program = Program::build("tests/c/endings.c");
    let mut job = installed("mpirun");
    job.args(["-n", "3", "--grace", "600"]).arg(program.path()).arg("fails_afterwards_while_others_wait");
    assert!(run(job.env("DUNLIN_DEADLOCK_CHECK", "0")).exits(9).contains("rank 1"));
}
