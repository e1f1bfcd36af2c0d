//! Collectives, and the groups, communicators and topologies that they run on.

use dunlin_tests::Program;

#[test]
fn every_collective_works_in_every_form() {
    let program = Program::build("tests/c/collectives.c");
    for ranks in [2, 5] {
        assert_eq!(program.run(ranks, &[]).exits(0), "");
    }
}

#[test]
fn short_calls_may_have_to_wait_at_any_step() {
    let program = Program::build("tests/c/lateness.c");
    for ranks in [2, 3, 6] {
        assert_eq!(program.run(ranks, &[]).exits(0), "");
    }
}

#[test]
fn groups_communicators_and_topologies() {
    assert_eq!(Program::build("tests/c/communicators.c").run(6, &[]).exits(0), "");
}

#[test]
fn a_scatter_of_the_whole_length_ends_with_both_counts() {
    let complaints = Program::build("examples/c/scatter_sum.c").run(10, &["oversend"]).exits(15);
    assert_eq!(
        complaints,
        "rank 0: MPI_Scatter: this rank sends itself 10000 elements of MPI_INT (40000 bytes) but receives \
         1000 elements of MPI_INT (4000 bytes); a count is that of one rank's block, and both sides must agree\n"
    );
}
