//! Jobs that end badly: the status, the one line, and nothing left behind.

use nix::sys::signal::Signal;

use crate::rig::{Rig, eventually, finish, run, send};

/// A rank that resists ending, with a child in a session of its own. It notes its id and its agent's.
const STUBBORN: &str =
    "trap '' TERM INT; setsid sleep 600 & echo $$ $PPID >$RIG/id$rank; echo >>$RIG/up; sleep 600";
const ONE_HOST_AND_THREE: [&str; 2] = ["-n 3", "-H a,b,c --fanout 1"];

#[test]
fn the_first_failure_gives_the_status_and_the_line() {
    let rig = Rig::new();
    for hosts in ONE_HOST_AND_THREE {
        for (action, status, phrase) in [
            ("exit 3", 3, "exited with status 3"),
            ("kill -KILL $$", 137, "killed by signal 9 (SIGKILL)"),
            ("kill -40 $$", 168, "killed by signal 40"),
            ("exit 0", 1, "without calling MPI_Finalize"),
            ("pmi abort exitcode=7; exit 1", 7, "MPI_Abort with code 7"),
            ("pmi abort exitcode=256", 1, "MPI_Abort with code 256"),
            ("pmi abort exitcode=-1", 255, "MPI_Abort with code -1"),
            ("pmi abort exitcode=0", 0, "MPI_Abort with code 0"),
            ("echo rank 2 on fire >&2; pmi abort exitcode=5 explained=1; exit 5", 5, "fire"),
            ("pmi dance", 1, "`cmd=dance` to mpirun: that PMI command is not supported"),
        ] {
            let script = format!("init; pmi barrier_in; [ $rank = 2 ] || exec sleep 600; {action}");
            rig.run(hosts, &script).assert_failed(status, &["rank 2 on", phrase]);
        }
    }
    rig.assert_nothing_left();
}

#[test]
fn a_dead_rank_is_blamed_and_not_the_peer_that_noticed() {
    let rig = Rig::new();
    rig.shell("mkfifo connection").lines();
    let script = "init; if [ $rank = 1 ]; then exec 4>connection; kill -KILL $$; fi
        read -r end <connection; pmi abort exitcode=9 explained=1";
    for hosts in ["-n 2", "-H localhost,b"] {
        (0..20).for_each(|_| rig.run(hosts, script).assert_failed(137, &["rank 1", "SIGKILL"]));
    }
}

#[test]
fn a_failure_after_finalize_still_ends_the_job() {
    let script = "init; [ $rank = 1 ] || exec sleep 600; pmi finalize; exit 4";
    Rig::new().run("-n 2 --grace 1", script).assert_failed(4, &["rank 1", "status 4"]);
}

#[test]
fn a_rank_that_never_joins_does_not_hang_the_barrier() {
    for hosts in ONE_HOST_AND_THREE {
        for (leaver, others) in [("sleep 0.1", ":"), (":", "sleep 0.1")] {
            let script = format!("if [ $rank = 2 ]; then {leaver}; else {others}; init; pmi barrier_in; fi");
            Rig::new().run(hosts, &script).assert_failed(1, &["rank 2", "without calling MPI_Init"]);
        }
    }
}

#[test]
fn a_program_that_cannot_run_is_named_once() {
    let rig = Rig::new();
    rig.write("data", "");
    rig.write_program("orphan", b"#!/no/such/shell\n");
    run(&mut rig.mpirun("-n 4 ./missing")).assert_failed(127, &["./missing", "no such program"]);
    run(&mut rig.mpirun("-H a,b missing")).assert_failed(127, &["missing", "--stage"]);
    run(&mut rig.mpirun("-n 4 ./data")).assert_failed(126, &["./data", "Permission denied"]);
    run(&mut rig.mpirun("-n 4 ./orphan")).assert_failed(127, &["./orphan", "interpreter"]);
    run(&mut rig.mpirun("-wdir nowhere true")).assert_failed(1, &["nowhere", "No such file"]);
}

#[test]
fn nothing_outlives_a_killed_process() {
    let check = |hosts: &str, victim: &str, signal: Signal| {
        let rig = Rig::new();
        let job = rig.job(&format!("{hosts} --grace 1"), STUBBORN).spawn().unwrap();
        rig.await_lines("up", 3);
        let ids = rig.await_lines("id1", 1);
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", ids[1])).unwrap();
        match victim {
            "rank" => send(&ids[0], signal),
            "agent" => send(&ids[1], signal),
            "keeper" => send(stat.split(' ').nth(3).unwrap(), signal),
            "group" => send(format!("-{}", job.id()), signal),
            _ => send(job.id(), signal),
        }
        let mut outcome = finish(job);
        outcome.take_killed();
        rig.assert_nothing_left();
        match (victim, signal) {
            ("rank", _) => outcome.assert_failed(137, &["rank 1"]),
            ("agent", Signal::SIGKILL) => {
                outcome.assert_failed(1, &["lost host", "agent was killed by signal 9"])
            }
            ("agent" | "keeper", _) => assert!(outcome.status != Some(0) && outcome.stderr.contains("host")),
            (_, Signal::SIGKILL) => assert_eq!(outcome.status, None),
            _ => {
                let is_named =
                    outcome.stderr.lines().last().is_some_and(|line| line.contains(signal.as_str()));
                assert!(outcome.status == Some(128 + signal as i32) && is_named, "{outcome:?}");
            }
        }
    };
    std::thread::scope(|scope| {
        for hosts in ["-n 3", "-H a,b,c --fanout 1", "-H a:3 --stage"] {
            for victim in ["rank", "agent", "keeper", "head"] {
                scope.spawn(move || check(hosts, victim, Signal::SIGKILL));
            }
            scope.spawn(move || check(hosts, "agent", Signal::SIGTERM));
            scope.spawn(move || check(hosts, "head", Signal::SIGINT));
        }
        scope.spawn(move || check("-n 3", "group", Signal::SIGKILL));
    });
}

#[test]
fn what_a_failed_job_leaves_running_is_killed_but_not_the_launchers_own_inheritance() {
    let rig = Rig::new();
    let line =
        "sleep 600 >/dev/null 2>&1 & echo $! >own; exec $MPIRUN -n 1 sh -c 'setsid sleep 600 & exit 3'";
    let mut outcome = rig.shell(line);
    assert!(outcome.take_killed().contains("sleep ("));
    outcome.assert_failed(3, &["status 3"]);
    assert_eq!(Vec::from_iter(rig.processes().iter().map(ToString::to_string)), [rig.read("own").trim()]);
    send(rig.read("own").trim(), Signal::SIGKILL);
}

#[test]
fn the_time_limit_holds_even_when_nobody_reads_the_output() {
    let rig = Rig::new();
    let mut job = rig.mpirun("-n 2 --timeout 0.2 yes").spawn().unwrap();
    eventually("the time limit", || job.try_wait().unwrap().is_some());
    let outcome = finish(job);
    assert_eq!(outcome.status, Some(124));
    assert!(outcome.stderr.ends_with("mpirun: ended the job at its time limit of 0.2 s\n"), "{outcome:?}");
    rig.assert_nothing_left();
}

#[test]
fn output_that_cannot_be_written_ends_the_job() {
    let rig = Rig::new();
    assert_eq!(
        rig.shell("{ $MPIRUN -n 2 yes; echo $? >status; } | head -n 1; cat status").lines(),
        ["141", "y"]
    );
    rig.shell("$MPIRUN -n 1 echo lost >/dev/full").assert_failed(1, &["No space left"]);
    rig.assert_nothing_left();
}

#[test]
fn user_signals_reach_every_rank_and_nohup_is_respected() {
    let rig = Rig::new();
    let script = "trap 'echo got; exit 0' USR1; echo >>$RIG/up; sleep 600 & wait";
    let mut job = rig.command("nohup");
    let job = job.args([crate::rig::MPIRUN, "-H", "localhost,b", "sh", "-c", script]).spawn().unwrap();
    rig.await_lines("up", 2);
    send(format!("-{}", job.id()), Signal::SIGHUP);
    send(job.id(), Signal::SIGUSR1);
    assert_eq!(finish(job).stdout, "got\ngot\n");
}
