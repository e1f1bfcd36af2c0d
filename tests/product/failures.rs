//! Mistakes, and jobs that end badly.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{fs, thread};

use dunlin_tests::{Program, command, run};

use crate::support::{CROWDED, ROOMY, TCP, is_quiet, job_after, one_line, run_with};

const ENDINGS: &str = "tests/c/endings.c";

#[test]
fn a_bad_argument_gives_its_class_and_cause() {
    is_quiet(&Program::build("tests/c/arguments.c").run(2, &[]));
}

#[test]
fn a_job_ends_on_any_transport_however_it_waits() {
    let program = Program::build("examples/c/scatter_sum.c");
    for transport in ["shm", "tcp"] {
        for wait in ["auto", "spin", "sleep"] {
            is_quiet(&run_with(&program, 2, &[], &[("DUNLIN_TRANSPORT", transport), ("DUNLIN_WAIT", wait)]));
        }
    }
}

#[test]
fn collectives_whose_sizes_disagree_name_both() {
    let program = Program::build("tests/c/mismatch.c");
    let calls = "Bcast Reduce Allreduce Scan Gather Scatter Allgather Alltoall Gatherv Alltoallv Ibcast Allreduce_init";
    for call in calls.split(' ').map(|call| format!("MPI_{call}")) {
        for (count, odd) in [(5, 7), (100_000, 5), (100_000, 100_001)] {
            for cores in [ROOMY, CROWDED] {
                let sizes = [count, odd].map(|count| count.to_string());
                let outcome = run(job_after(cores, &program, 4).arg(&call).args(&sizes));
                let case = format!("{call} {sizes:?}, {cores}: {}", outcome.stderr);
                assert!(matches!(outcome.status, Some(2 | 15)), "{:?} from {case}", outcome.status);
                let names_both = |line: &str| {
                    let numbers: Vec<_> =
                        line.split([' ', ';']).filter_map(|word| word.parse().ok()).collect();
                    line.contains(&call) && numbers.contains(&(4 * count)) && numbers.contains(&(4 * odd))
                };
                assert!(outcome.stderr.lines().any(names_both), "{case}");
            }
        }
    }
}

#[test]
fn the_first_rank_to_fail_gives_the_status_and_the_only_line() {
    let program = Program::build(ENDINGS);
    for settings in [&[][..], &[TCP]] {
        for (how, status, words) in [
            ("0", 1, "MPI_Finalize"),
            ("3", 3, "exited with status 3"),
            ("abort", 42, "called MPI_Abort with code 42"),
            ("signal", 137, "was killed by signal 9"),
            ("mistake", 6, "MPI_Send: there is no rank 99; ranks go from 0 to 3"),
        ] {
            one_line(&run_with(&program, 4, &["one_fails", how], settings).exits(status), &["rank 1", words]);
        }
        one_line(&run_with(&program, 4, &["fails_afterwards"], settings).exits(9), &["rank 1", "status 9"]);
    }
}

#[test]
fn needing_a_finalized_rank_is_an_error() {
    let program = &Program::build(ENDINGS);
    thread::scope(|scope| {
        for call in ["MPI_Recv", "MPI_Probe", "MPI_Send", "MPI_Ssend", "MPI_Wait", "MPI_Barrier"] {
            for settings in [&[][..], &[TCP]] {
                scope.spawn(move || {
                    let line = run_with(program, 2, &["needs_finalized", call], settings).exits(16);
                    one_line(&line, &[&format!("rank 0: {call}: rank 1 has finalized")]);
                });
            }
        }
    });
}

#[test]
fn others_that_have_finalized_fail_no_wait() {
    let program = &Program::build(ENDINGS);
    thread::scope(|scope| {
        // Long enough for a waiter to ask after its peers.
        for case in [["outlives_others", "1.2"], ["late_for_gather", "2.2"]] {
            for settings in [&[][..], &[TCP]] {
                scope.spawn(move || is_quiet(&run_with(program, 5, &case, settings)));
            }
        }
    });
}

fn is_running(process: &str) -> bool {
    fs::read_to_string(format!("/proc/{process}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// The child of `ancestor` that `process` descends from.
fn parent_below(ancestor: u32, process: &str) -> String {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap().trim();
    if parent == ancestor.to_string() { process.to_owned() } else { parent_below(ancestor, parent) }
}

#[test]
fn nothing_is_left_two_seconds_after_a_sigkill() {
    let program = Program::build(ENDINGS);
    for victim in ["rank", "its parent", "mpirun"] {
        let mut job =
            program.job(3).arg("endless").stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut lines = BufReader::new(job.stdout.take().unwrap()).lines();
        // Each is "up HOST RANK PARENT".
        let ups: Vec<_> = lines.by_ref().take(3).map(Result::unwrap).collect();
        let mut processes: Vec<_> = ups.iter().flat_map(|line| line.split(' ').skip(2)).collect();
        // The job itself is `timeout`, and `mpirun` is its child.
        let mpirun = parent_below(job.id(), processes[0]);
        processes.push(&mpirun);
        let victim = match victim {
            "rank" => processes[0],
            "its parent" => processes[1],
            _ => &mpirun,
        };
        run(command("sh").args(["-c", "kill -KILL $0", victim])).succeeds();
        let killed = Instant::now();
        while processes.iter().any(|process| is_running(process)) {
            assert!(killed.elapsed() < Duration::from_secs(2), "{processes:?} outlived {victim}");
            thread::sleep(Duration::from_millis(10));
        }
        assert!(!job.wait().unwrap().success());
    }
}

#[test]
fn tasks_of_a_launcher_without_pmi_refuse_to_run_apart() {
    let program = Program::build("examples/c/pi.c");
    for name in ["SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_ID", "PALS_RANKID"] {
        let complaint = run(dunlin_tests::command(program.path()).env(name, "2")).exits(16);
        assert!(complaint.contains(&format!("{name}=2")) && complaint.contains("--mpi=pmi2"), "{complaint}");
    }
}
