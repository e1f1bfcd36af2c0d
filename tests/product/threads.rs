//! `MPI_THREAD_MULTIPLE` under stress.

use dunlin_tests::{Program, run};

use crate::support::{CROWDED, EPOLL, ROOMY, TCP, job_after};

#[test]
fn no_wake_up_is_lost_however_ranks_wait() {
    let program = Program::build("tests/c/threads.c");
    let (sleep, spin) = (("DUNLIN_WAIT", "sleep"), ("DUNLIN_WAIT", "spin"));
    for (ranks, cores, settings) in [
        (2, ROOMY, &[][..]),
        (3, CROWDED, &[]),
        (2, ROOMY, &[sleep]),
        (2, ROOMY, &[spin]),
        (2, ROOMY, &[sleep, TCP]),
        (2, ROOMY, &[sleep, TCP, EPOLL]),
    ] {
        let stalls = run(job_after(cores, &program, ranks).arg("0.5").envs(settings.iter().copied()));
        assert_eq!(stalls.succeeds(), "", "{ranks} ranks, {cores}, {settings:?}");
    }
}
