//! The programs in `examples/c`, as they are.

use dunlin_tests::{Program, installed};

use crate::support::one_line;

#[test]
fn pi_runs_on_8_ranks_alone_and_linked_statically() {
    let pi = Program::build("examples/c/pi.c");
    let fixed =
        Program::build_with(installed("mpicc").args(["-static", "-Wl,--fatal-warnings", "examples/c/pi.c"]));
    for program in [pi, fixed] {
        for (ranks, output) in [(8, program.run(8, &[]).succeeds()), (1, program.run_alone(&[]).succeeds())] {
            assert!(output.contains("ok: pi = 3.14159265"), "{output}");
            assert!(
                (0..ranks).all(|rank| output.contains(&format!("rank {rank} of {ranks} on "))),
                "{output}"
            );
        }
    }
}

#[test]
fn scatter_sum_runs_on_10_ranks_and_aborts_with_7() {
    let program = Program::build("examples/c/scatter_sum.c");
    assert_eq!(program.run(10, &[]).succeeds(), "ok: total 50005000\n");
    one_line(&program.run(10, &["abort"]).exits(7), &["rank 0 ", "MPI_Abort with code 7"]);
}

#[test]
fn all_pairs_runs_on_105_ranks() {
    assert_eq!(Program::build("examples/c/all_pairs.c").run(105, &[]).succeeds(), "ok: 10920 messages\n");
}

#[test]
fn service_threads_runs_on_64_ranks() {
    let output = Program::build("examples/c/service_threads.c").run(64, &[]).succeeds();
    assert_eq!(output, "ok: 1280 reports from 64 ranks\n");
}
