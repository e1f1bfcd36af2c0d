//! Messages that arrive while their senders compute.

use dunlin_tests::{Program, run};

#[test]
fn a_receiver_finishes_an_isend_of_any_size_alone() {
    let program = Program::build("tests/c/overlap.c");
    for (ranks, cores) in [(2, "2"), (3, "1")] {
        run(program.job(ranks).arg("isend").env("DUNLIN_HOST_CORES", cores)).succeeds();
    }
}
