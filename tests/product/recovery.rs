//! Jobs that outlive deaths. `tests/cluster/kills.sh` has the long run, with hosts that are cut off.

use std::process::Command;

use dunlin_tests::{Program, Scratch, installed, run};

use crate::support::{Settings, TCP, mpirun_across, one_line, says};

const RECOVERY: &str = "tests/c/recovery.c";

fn keep_going(ranks: &str) -> Command {
    let mut mpirun = installed("mpirun");
    mpirun.args(["--keep-going", "-n", ranks]).env("DUNLIN_IFACE", "lo");
    mpirun
}

/// Requires success from so many ranks, and returns what `mpirun` has said.
#[track_caller]
fn survives(job: &mut Command, survivors: usize) -> String {
    let outcome = run(job);
    assert_eq!(outcome.succeeds(), "ok\n".repeat(survivors), "{job:?}: {}", outcome.stderr);
    outcome.stderr
}

#[test]
fn the_calls_of_ulfm_work_and_each_death_takes_one_line() {
    let (program, folder) = (Program::build(RECOVERY), Scratch::create());
    let cases = [
        ("acknowledgements", 2),
        ("wildcards", 1),
        ("revocation", 0),
        ("many_times", 0),
        ("intercommunicators", 1),
        ("windows", 1),
        ("files", 1),
        ("eviction", 1),
        ("meetings", 0),
        ("detour", 0),
        ("flood", 0),
        ("late_put", 0),
    ];
    for settings in [&[] as Settings, &[TCP]] {
        for (case, deaths) in cases {
            let mut job = keep_going("5");
            let said = survives(
                job.arg(program.path()).arg(case).arg(folder.join("file")).envs(settings.iter().copied()),
                5 - deaths,
            );
            let cause = if case == "eviction" { "since rank 1 has evicted it" } else { "killed by signal 9" };
            assert!(
                said.lines().count() == deaths && said.lines().all(|line| line.contains(cause)),
                "{case}: {said}"
            );
        }
    }
}

#[test]
fn an_evicted_child_is_killed() {
    let program = Program::build(RECOVERY);
    let said = survives(keep_going("3").arg(program.path()).arg("evicted_child").arg(program.path()), 3);
    one_line(&said, &["rank 0 of spawn 1", "rank 1 has evicted it"]);
}

#[test]
fn ranks_that_fail_before_they_join_are_left_out() {
    let program = Program::build(RECOVERY);
    for settings in [&[] as Settings, &[TCP]] {
        let mut job = keep_going("6");
        job.args(["sh", "-c", "[ $((PMI_RANK % 3)) != 0 ] && exec $0 absentees 2; exit $PMI_RANK"])
            .arg(program.path());
        says(
            &survives(job.envs(settings.iter().copied()), 4),
            &["rank 0", "without calling MPI_Init", "rank 3", "status 3"],
        );
    }
}

#[test]
fn the_status_is_zero_if_some_rank_ends_well_and_nobody_ends_the_job() {
    let program = Program::build(RECOVERY);
    let job = |flags: &[&str], arguments: [&str; 2]| {
        run(installed("mpirun").args(flags).args(["-n", "4"]).arg(program.path()).args(arguments))
    };
    for flags in [&["--with-ft", "ulfm"][..], &["-disable-auto-cleanup"], &["--mca", "mpi_ft_enable", "1"]] {
        one_line(&job(flags, ["aborts", "alone"]).exits(0), &["rank 1", "status 7"]);
    }
    assert_eq!(job(&["--keep-going"], ["aborts", "all"]).exits(7).lines().count(), 4);
    one_line(&job(&["--keep-going"], ["aborts", "world"]).exits(7), &["rank 1", "MPI_Abort"]);
    one_line(
        &job(&["--with-ft", "no", "--mca", "mpi_ft_enable", "1"], ["aborts", "alone"]).exits(7),
        &["rank 1", "MPI_Abort"],
    );
    says(&job(&[], ["eviction", ""]).exits(137), &["rank 2", "evicted"]);
}

#[test]
fn the_other_hosts_outlive_one_that_is_lost() {
    let (program, folder) = (Program::build(RECOVERY), Scratch::create());
    let mut job = mpirun_across("first:2,second:2,third:2", &folder);
    let script = "case $PMI_RANK in 0) kill -KILL $PPID;; 1) sleep 60;; *) exec $0 absentees 2;; esac";
    job.args(["--keep-going", "sh", "-c", script]).arg(program.path());
    one_line(&survives(&mut job, 4), &["lost host first", "ranks 0", "are gone"]);
}

#[test]
fn survivors_of_random_kills_agree_and_compute_right() {
    let program = Program::build("tests/c/kills.c");
    for seed in 0..24 {
        let mut job = keep_going("7");
        let outcome = run(job.arg(program.path()).arg(seed.to_string()).envs((seed % 2 == 1).then_some(TCP)));
        let results = Vec::from_iter(outcome.stdout.lines().filter(|&line| line != "up"));
        let report = format!("{job:?}: {:?}\n{}{}", outcome.status, outcome.stdout, outcome.stderr);
        // A kill may come just after `MPI_Finalize`.
        assert!(matches!(outcome.status, Some(0 | 137)) && !outcome.stderr.contains("failed"), "{report}");
        assert!(results.iter().all(|&line| line == results[0]), "{report}");
        assert!(results[0].ends_with(&format!("on {} ranks", results.len())), "{report}");
    }
}
