//! Jobs across hosts.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use nix::sys::signal::Signal;

use crate::rig::{MPIRUN, Rig, finish, run};

#[test]
fn values_cross_a_tree_of_hosts() {
    let rig = Rig::new();
    let script = "init; pmi put key=k$rank value=${NODE:-here}; pmi barrier_in
        echo $rank $OMPI_COMM_WORLD_RANK/$OMPI_COMM_WORLD_SIZE $MPI_LOCALRANKID \
            $OMPI_COMM_WORLD_LOCAL_RANK/$OMPI_COMM_WORLD_LOCAL_SIZE $(get k$((7 - rank)))
        [ $rank != 5 ] || get PMI_process_mapping; pmi finalize";
    let expected = "(vector,(0,1,2),(1,5,1),(0,1,1))|0 0/8 0 0/3 a|1 1/8 1 1/3 e|2 2/8 0 0/1 d|3 3/8 0 0/1 c|\
                    4 4/8 0 0/1 here|5 5/8 0 0/1 b|6 6/8 0 0/1 a|7 7/8 2 2/3 a";
    let outcome = rig.run("-H a:2,b,localhost,c,d,e -n 8 --fanout 2", script);
    assert_eq!(outcome.lines().join("|"), expected);
    let mut logins = Vec::from_iter(rig.read("logins").lines().map(str::to_owned));
    logins.sort();
    assert_eq!(logins, ["a b", "c d", "c e", "head a", "head c"]);
}

#[test]
fn a_long_process_mapping_is_served_whole() {
    let outcome = Rig::new().run("-H a,b -n 300", "[ $rank != 0 ] || get PMI_process_mapping");
    assert_eq!(outcome.lines(), [format!("(vector{})", ",(0,2,1)".repeat(150))]);
}

#[test]
fn arguments_variables_and_the_directory_arrive_intact() {
    let (rig, awkward) = (Rig::new(), "it's \"$x\" `a b`;\\\n*");
    let launcher = format!("{awkward}/mpirun");
    rig.write_program(&launcher, &std::fs::read(MPIRUN).unwrap());
    let mut job = rig.command(rig.path.join(launcher));
    let script =
        r#"printf '%s|' "$0" "$1" "$VALUE" "${PWD##*/}" "${HOME##*/}"; printf %s "$2" | od -An -tx1"#;
    job.args(["-H", "a", "sh", "-c", script, awkward, ""]).arg(OsStr::from_bytes(b"\xff"));
    let outcome =
        run(job.current_dir(rig.path.join(awkward)).env("VALUE", awkward).env("HOME", "/elsewhere"));
    assert_eq!(outcome.stdout, format!("{awkward}||{awkward}|{awkward}|home| ff\n"), "{outcome:?}");
}

#[test]
fn staging_brings_the_program_and_the_library_and_removes_them() {
    let rig = Rig::new();
    rig.write_program("prefix/bin/mpirun", &std::fs::read(MPIRUN).unwrap());
    rig.write_program("prefix/lib/libmpi_abi.so.1", b"library");
    rig.write_program(
        "work/job",
        b"#!/bin/sh\necho ${0##*/} ${PWD##*/} $(cat $LD_LIBRARY_PATH/libmpi_abi.so.1)",
    );
    rig.write_program("bare", b"#!/bin/sh\nrm -rf $RIG/prefix $RIG/work; exec $RIG/rsh \"$@\"");
    let outcome =
        rig.shell("cd work; ../prefix/bin/mpirun --rsh $RIG/bare --stage -H a,b --fanout 1 ./job 2>&1");
    assert_eq!(outcome.lines(), ["job home library"; 2]);
    rig.assert_nothing_left();
}

#[test]
fn staging_removes_what_a_killed_job_has_left_but_not_a_running_jobs_files() {
    let rig = Rig::new();
    let folders = || std::fs::read_dir(rig.path.join("tmp")).unwrap().count();
    let first = rig.job("--stage -H a", "echo >up; exec sleep 600").spawn().unwrap();
    rig.await_lines("up", 1);
    rig.run("--stage -H a", "").lines();
    assert_eq!(folders(), 1);
    let processes = rig.processes();
    for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
        processes.iter().for_each(|&process| _ = nix::sys::signal::kill(process, signal));
    }
    finish(first);
    crate::rig::eventually("the job to die", || rig.processes().is_empty());
    assert_eq!(folders(), 1);
    rig.run("--stage -H a", "").lines();
    rig.assert_nothing_left();
}

#[test]
fn a_host_that_cannot_be_started_is_named_with_the_cause() {
    let rig = Rig::new();
    for (options, phrases) in [
        ("-H localhost,a,refusing,silent", ["cannot start on host refusing", "Connection refused"]),
        ("-H a,refusing --fanout 1", ["cannot start on host refusing", "Connection refused"]),
        ("-H a --prefix /nowhere", ["/nowhere/bin/mpirun", "--stage"]),
        ("-H a --rsh no-such-shell", ["cannot run no-such-shell to reach a", "No such file"]),
        ("-H a,silent --link-timeout 2", ["cannot start on host silent", "no answer for 2 s"]),
    ] {
        rig.run(options, "exec sleep 600").assert_failed(1, &phrases);
        rig.assert_nothing_left();
    }
}

#[test]
fn a_silent_rank_or_a_stalled_reader_is_no_lost_host() {
    let rig = Rig::new();
    let line = "$MPIRUN -H a,b --fanout 1 --link-timeout 2 seq 300000 | { sleep 4; wc -l; }";
    let stalled = rig.command("sh").args(["-c", line]).spawn().unwrap();
    let quiet = rig.job("-H a,b --link-timeout 2", "sleep 4; echo done").spawn().unwrap();

    assert_eq!(finish(quiet).lines(), ["done"; 2]);
    assert_eq!(finish(stalled).lines(), ["600000"]);
    rig.assert_nothing_left();
}

#[test]
fn input_reaches_a_remote_rank_whole_and_is_read_no_further_than_needed() {
    let rig = Rig::new();
    let line = "head -c 5000000 /dev/urandom >in; $MPIRUN -H a,b cat <in | cmp - in && echo same";
    assert_eq!(rig.shell(line).lines(), ["same"]);
    let outcome = rig.shell("{ $MPIRUN -H a sleep 0.2; wc -c; } <in");
    assert!(outcome.lines()[0].parse::<u32>().unwrap() > 3_000_000);
    assert_eq!(rig.shell("yes | $MPIRUN -H a head -n 1").lines(), ["y"]);
}
