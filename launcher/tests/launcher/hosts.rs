//! Host lists and placement, as a dry run shows them.

use std::process::Command;

use crate::rig::{Rig, run};

/// The placement in short: `a=0-1 b=2`.
#[track_caller]
pub fn placed(command: &mut Command) -> String {
    let outcome = run(command);
    outcome.lines();
    let short = |line: &str| {
        let (host, rest) = line.split_once(": rank").unwrap();
        format!("{host}={}", rest.trim_start_matches(['s', ' ']).split(':').next().unwrap())
    };
    Vec::from_iter(outcome.stdout.lines().map(short)).join(" ")
}

#[test]
fn ranks_are_placed_as_the_options_say() {
    let rig = Rig::new();
    rig.write("hosts", "a slots=2\nme@b:3\nc\n");
    rig.write("limited", "a slots=1 max_slots=2\nb\n");
    for (options, expected) in [
        ("-hostfile hosts", "a=0-1 me@b=2-4 c=5"),
        ("--machinefile hosts -n 3", "a=0-1 me@b=2"),
        ("-f hosts -np 9", "a=0-1,6-7 me@b=2-4,8 c=5"),
        ("-f hosts --map-by node", "a=0,3 me@b=1,4-5 c=2"),
        ("-f hosts -N 2", "a=0-1 me@b=2-3 c=4-5"),
        ("-f hosts -ppn 1 -n 4", "a=0,3 me@b=1 c=2"),
        ("-f hosts --map-by ppr:3:node:OVERSUBSCRIBE -n 7", "a=0-2 me@b=3-5 c=6"),
        ("-f limited -n 6", "a=0,2 b=1,3-5"),
        ("-H a,B:2,A,", "a=0,3 B=1-2"),
        ("-hosts [fd00::9]:2,fd00::8", "fd00::9=0-1 fd00::8=2"),
        ("-f hosts -n 1 first : -n 2", "a=0 a=1 me@b=2"),
        ("-n 1 -host a first : -n 2 -host b", "a=0 b=1-2"),
    ] {
        assert_eq!(placed(&mut rig.mpirun(&format!("--dry-run {options} program"))), expected, "{options}");
    }
}

#[test]
fn batch_systems_give_the_hosts() {
    let rig = Rig::new();
    rig.write("nodes", "a\na\nb\nb\n");
    assert_eq!(placed(rig.mpirun("-dry-run program").env("PBS_NODEFILE", "nodes")), "a=0-1 b=2-3");

    let slurm = |words: &str, nodes: &str, tasks: &str| {
        let mut command = rig.mpirun(words);
        command.envs([("SLURM_JOB_ID", "1"), ("SLURM_JOB_NODELIST", nodes), ("SLURM_TASKS_PER_NODE", tasks)]);
        command
    };
    let all = "-dry-run program";
    assert_eq!(
        placed(&mut slurm(all, "n[08-10,7],Big", "2(x3),1,3")),
        "n08=0-1 n09=2-3 n10=4-5 n7=6 Big=7-9"
    );
    assert_eq!(placed(&mut slurm(all, "r[1-2]n[1-2]x", "1(x4)")), "r1n1x=0 r1n2x=1 r2n1x=2 r2n2x=3");
    assert_eq!(placed(&mut slurm("-dry-run -H big:2 program", "n1,Big", "1(x2)")), "Big=0-1");
    for (nodes, tasks, cause) in [
        ("n[1-2]", "1", "2 nodes but 1 counts"),
        ("n[1-2", "1", "not closed"),
        ("n[2-1]", "1", "rising range"),
        ("n[0-999][0-999][0-999]", "1", "more than 131072 nodes"),
    ] {
        run(&mut slurm(all, nodes, tasks)).assert_failed(2, &["SLURM_JOB_NODELIST", cause]);
    }
}

#[test]
fn a_bad_hostfile_gets_its_file_line_and_cause() {
    let rig = Rig::new();
    for (line, cause) in [
        ("-oOption=x", "`-oOption` is not a host name"),
        ("me@-b", "`-b` is not a host name"),
        ("b;c", "`b;c` is not a host name"),
        ("$USER@b", "`$USER` is not a user name"),
        ("b c", "unexpected `c`"),
        ("b slots", "needs a number"),
        ("b slots=four", "`four` is not a whole number"),
        ("b:0", "`0` is not a whole number"),
        ("b:2 slots=3", "repeats a count"),
        ("b slots=3 max_slots=2", "less than the 3 slots"),
    ] {
        rig.write("hosts", format!("a\r\n\r\n{line}\r\n"));
        run(&mut rig.mpirun("-f hosts true")).assert_failed(2, &["hosts:3: ", cause]);
    }
    for (contents, cause) in
        [(&b"# none\n"[..], "names no host"), (b"\xff\xfea\0", "UTF-16"), (b"a max_slots=1", "only 1 ranks")]
    {
        rig.write("hosts", contents);
        run(&mut rig.mpirun("-n 2 -f hosts true")).assert_failed(2, &[cause]);
    }
    run(&mut rig.mpirun("-f absent true")).assert_failed(2, &["absent", "No such file"]);
    assert_eq!(rig.read("logins"), "");
}
