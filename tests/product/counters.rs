//! Counters, and what `mpirun` makes of them: `--top`, `--profile` and `--timeline`.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::process::{Command, Stdio};
use std::{fs, thread};

use dunlin_tests::{Program, Scratch, command, have, installed, prefix, repository, run};
use serde_json::Value;

use crate::fortran::mpifort;
use crate::support::{TCP, is_quiet, mpirun_across, one_line, run_with, says};

const COUNTERS: &str = "tests/c/counters.c";

fn mpirun(options: &[&str]) -> Command {
    let mut mpirun = installed("mpirun");
    mpirun.args(options);
    mpirun
}

/// The words that follow `start` on the first line that begins with it.
#[track_caller]
fn row<'a>(text: &'a str, start: &str) -> Vec<&'a str> {
    let found = text.lines().find_map(|line| line.trim_start().strip_prefix(start)?.strip_prefix(' '));
    found.unwrap_or_else(|| panic!("no line begins with {start:?} in:\n{text}")).split_whitespace().collect()
}

#[track_caller]
fn percent(word: &str) -> f64 {
    word.trim_end_matches('%').parse().unwrap()
}

/// Gives `look` the id of a job's `mpirun`, once the job has printed a line, and then ends the job.
fn beside<R>(job: &mut Command, look: impl FnOnce(&str) -> R) -> R {
    let mut job = job.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    BufReader::new(job.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    // The job runs under `timeout`.
    let seen = look(fs::read_to_string(format!("/proc/{0}/task/{0}/children", job.id())).unwrap().trim());
    // SAFETY: it is a child that has not been waited for.
    unsafe { libc::kill(job.id() as i32, libc::SIGTERM) };
    job.wait().unwrap();
    seen
}

fn top(job: &mut Command) -> String {
    beside(job, |head| run(&mut mpirun(&["--top", head]))).succeeds()
}

#[test]
fn variables_tell_peers_and_transports_apart() {
    let program = Program::build(COUNTERS);
    is_quiet(&program.run(3, &["variables", "shm_bytes_sent"]));
    is_quiet(&run_with(&program, 3, &["variables", "tcp_bytes_sent"], &[TCP]));
}

#[test]
fn top_shows_who_waits_and_where_the_bytes_go_on_several_hosts() {
    let (program, folder) = (Program::build(COUNTERS), Scratch::create());
    let screen = top(mpirun_across("localhost:2,other,third", &folder)
        .args(["--fanout", "1"])
        .arg(program.path())
        .args(["late", "2000"]));
    says(&screen, &["4 ranks on 3 hosts", "/s within hosts, ", "/s between hosts\n  rank 0 to rank 3: "]);
    assert!(percent(row(&screen, "ranks 1-3 for rank 0:")[0]) > 50.0, "{screen}");
    assert!(row(&screen, "3")[0] == "third" && percent(row(&screen, "3")[2]) > 50.0, "{screen}");
}

#[test]
fn top_shows_ranks_that_compute_and_ranks_that_are_never_idle() {
    let program = Program::build(COUNTERS);
    let screen = top(program.job(2).arg("away"));
    says(&screen, &["not blocked in MPI\n", "MPI_Probe from rank 0, tag 4, on MPI_COMM_WORLD\n"]);
    assert!(percent(row(&screen, "0")[1]) > 0.0 && row(&screen, "0")[2] == "0%", "{screen}");
    assert!(percent(row(&screen, "rank 1 for rank 0:")[0]) > 90.0, "{screen}");

    let for_polling = [("DUNLIN_WAIT", "spin"), ("DUNLIN_PRETOUCH", "1M")];
    let screen = top(program.job(2).args(["busy", "9999999999"]).envs(for_polling));
    says(&screen, &["rank 0 to rank 1: ", "rank 1 to rank 0: "]);
}

#[test]
fn only_the_jobs_user_gets_screens() {
    let program = Program::build(COUNTERS);
    let bytes_for = |head: &str, user: Option<libc::uid_t>| {
        let sockets = fs::read_to_string("/proc/net/unix").unwrap();
        let name = sockets.split(['@', '\n']).find(|name| name.starts_with(&format!("dunlin-top-{head}-")));
        let address = SocketAddr::from_abstract_name(name.unwrap()).unwrap();
        let call = move || {
            // SAFETY: it takes only numbers. The bare system call changes this thread alone, and only root may.
            let is_allowed =
                user.is_none_or(|user| unsafe { libc::syscall(libc::SYS_setresuid, user, user, user) } == 0);
            is_allowed.then(|| UnixStream::connect_addr(&address).unwrap().read(&mut [0]).unwrap())
        };
        thread::spawn(call).join().unwrap()
    };
    let [own, other] =
        beside(program.job(2).arg("away"), |head| [None, Some(54321)].map(|user| bytes_for(head, user)));
    assert!(own == Some(1) && other.is_none_or(|bytes| bytes == 0), "{own:?} {other:?}");
}

#[test]
fn a_profile_counts_every_call_and_names_the_late_rank() {
    let (program, folder) = (Program::build(COUNTERS), Scratch::create());
    let mut job = mpirun_across("localhost:2,other", &folder);
    let profile = run(job.arg("--profile").arg(program.path()).args(["late", "20"])).exits(0);
    says(
        &profile,
        &["mpirun: profile of 3 ranks:\n", "least on rank 0", "rank 0 to rank 2: 2.50 MiB in 20 messages\n"],
    );
    says(&profile, &["3.75 MiB in 40 messages, 1.25 MiB within hosts, 2.50 MiB between hosts\n"]);
    assert_eq!([row(&profile, "MPI_Send")[0], row(&profile, "MPI_Recv")[0]], ["40", "40"]);
    assert_eq!(row(&profile, "tcp_bytes_sent"), ["2621440", "2621440", "0"]);
    assert!(percent(row(&profile, "ranks 1-2 for rank 0:")[0]) > 30.0, "{profile}");
}

#[test]
fn a_profile_outlives_a_killed_rank_and_has_the_call_that_never_returned() {
    let program = Program::build(COUNTERS);
    let profile =
        run(mpirun(&["--profile", "-n", "2"]).arg(program.path()).args(["away", "killed"])).exits(137);
    says(&profile, &["rank 0 to rank 1: 1000 B in 1 message\n", "rank 1 for rank 0: "]);
    assert_eq!([row(&profile, "MPI_Ssend")[0], row(&profile, "MPI_Probe")[0]], ["1", "1"]);
}

#[test]
fn rust_and_fortran_programs_have_profiles() {
    let profile = run(&mut mpirun(&["--profile", "-n", "2", env!("CARGO_BIN_EXE_counters")])).exits(0);
    let counts = ["all_reduce", "barrier", "send", "wait"].map(|call| row(&profile, call)[0]);
    assert_eq!(counts, ["4", "4", "2", "2"], "{profile}");
    says(&profile, &["rank 0 for rank 1: ", "rank 1 to rank 0: 1002 B in 6 messages\n"]);
    if have("gfortran") {
        let program =
            Program::link(mpifort(&Scratch::create()).arg(repository().join("examples/fortran/heat.f90")));
        let profile = run(mpirun(&["--profile", "-n", "2"]).arg(program.path())).exits(0);
        assert!(row(&profile, "MPI_Allreduce")[0].parse::<u32>().unwrap() >= 2);
    }
}

fn timeline(job: &mut Command, program: &Program, case: &[&str]) -> (Vec<Value>, String) {
    let folder = Scratch::create();
    let file = folder.join("a timeline.json");
    let notice = run(job.arg("--timeline").arg(&file).arg(program.path()).args(case)).exits(0);
    (serde_json::from_slice(&fs::read(file).unwrap()).unwrap(), notice)
}

#[test]
fn a_timeline_joins_each_message_to_its_arrival() {
    let (program, folder) = (Program::build(COUNTERS), Scratch::create());
    let (events, notice) =
        timeline(&mut mpirun_across("localhost:2,other", &folder), &program, &["late", "10"]);
    let named = |name: &'static str| events.iter().filter(move |event| event["name"] == name);
    assert!(
        named("process_name").any(|event| event["args"]["name"] == "rank 2 on other") && notice.is_empty()
    );
    let time = |event: &Value, field: &str| event[field].as_f64().unwrap();
    let sent = HashMap::<_, _>::from_iter(named("sent").map(|event| (event["bind_id"].as_str(), event)));
    assert_eq!((sent.len(), named("arrived").count()), (20, 20));
    for arrival in named("arrived") {
        let (departure, rank) = (sent[&arrival["bind_id"].as_str()], arrival["pid"].as_u64().unwrap() - 1);
        assert_eq!(departure["args"], serde_json::json!({ "to": rank, "tag": 7, "bytes": rank << 16 }));
        assert!(time(departure, "ts") <= time(arrival, "ts") + 1000.0);
        let holds =
            |call: &Value| (0.0..=time(call, "dur")).contains(&(time(departure, "ts") - time(call, "ts")));
        assert!(named("MPI_Send").any(holds), "{departure}");
    }
}

#[test]
fn a_timeline_keeps_the_latest_events_and_says_so() {
    let mut job = mpirun(&["-n", "2", "--timeline-events", "20000"]);
    let (events, notice) = timeline(&mut job, &Program::build(COUNTERS), &["busy", "10000"]);
    one_line(&notice, &["latest events", "--timeline-events"]);
    assert_eq!(events.iter().filter(|event| event["ph"] == "X").count(), 40_000);
    assert_eq!(events.iter().filter(|event| event["name"] == "MPI_Finalize").count(), 2);
}

#[test]
fn mistakes_are_named() {
    for (words, status, cause) in [
        (&["--top", "1"][..], 1, "process 1 is not an mpirun of yours"),
        (&["--top", "-n", "2", "true"], 2, "is not a process id; start the job first"),
        (&["--timeline-events", "5", "true"], 2, "needs --timeline"),
        (&["--timeline-events", "0", "true"], 2, "is not a number from 1 to"),
        (&["--timeline", "/no/such/folder", "true"], 1, "cannot write the timeline to /no/such/folder: "),
        (&["--timeline", "/dev/full", "true"], 1, "No space left"),
    ] {
        one_line(&run(&mut mpirun(words)).exits(status), &[cause]);
    }
    says(&run(&mut mpirun(&["--profile", "-n", "1", "true"])).exits(0), &["no rank has joined"]);
}

#[test]
fn a_job_runs_where_its_counters_cannot_be_shared() {
    let (program, mut shell) = (Program::build(COUNTERS), command("sh"));
    shell.args(["-c", "ulimit -f 8; exec \"$@\"", "sh"]).arg(prefix().join("bin/mpirun"));
    let said = run(shell.args(["--profile", "-n", "1"]).arg(program.path()).args(["late", "1"])).exits(0);
    says(&said, &["cannot record the ranks on ", "`ulimit -f`"]);
}
