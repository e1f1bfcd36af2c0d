//! Spawning, under `mpirun` and with no launcher. `tests/cluster` has several hosts, other launchers and long runs.

use dunlin_tests::{Program, command, installed, run};

use crate::support::{is_quiet, one_line};

const LOOPBACK: (&str, &str) = ("DUNLIN_IFACE", "lo");

#[test]
fn children_start_connect_fail_and_end_with_or_without_a_launcher() {
    let program = Program::build("tests/c/spawn.c");
    let alone = |case| run(command(program.path()).arg(case).envs([LOOPBACK]));
    let launched = |case| run(program.job(2).arg(case).envs([LOOPBACK]));
    for case in ["family", "failures", "threads"] {
        is_quiet(&alone(case));
        is_quiet(&launched(case));
    }
    one_line(&launched("children_abort").exits(7), &["rank 0 of spawn 1", "MPI_Abort with code 7"]);
    launched("parent_dies").exits(5);
    assert_eq!(alone("parent_dies").exits(5), "");
    assert_eq!(alone("finalize_waits").succeeds(), "the child is done\nthe parent is done\n");
}

#[test]
fn a_static_program_finds_mpirun_in_its_path_or_says_that_it_cannot() {
    let program = Program::build_with(installed("mpicc").args(["-static", "tests/c/spawn.c"]));
    let with = |variable: String| {
        run(command("env")
            .args(["PATH=/missing", &variable])
            .arg(program.path())
            .arg("placed")
            .envs([LOOPBACK]))
    };
    with(format!("PATH={}", dunlin_tests::prefix().join("bin").display())).succeeds();
    one_line(&with("PATH=/missing".into()).exits(53), &["MPI_Comm_spawn", "name it in DUNLIN_MPIRUN"]);
    one_line(&with("DUNLIN_MPIRUN=/bin/true".into()).exits(53), &["not Dunlin's mpirun"]);
}

#[test]
fn an_mpirun_that_others_can_replace_or_that_is_in_another_tree_is_not_run() {
    let program = Program::build_with(installed("mpicc").args(["-static", "tests/c/spawn.c"]));
    let script = r#"set -e; top=$(mktemp -d); trap 'rm -r "$top"' EXIT; cd "$top"; mkdir -p bin mine open/bin
        printf '#!/bin/sh\necho "$0 was run" >>%s/log\n' "$top" | tee mpirun bin/mpirun >open/bin/mpirun
        chmod 755 mpirun bin/mpirun open/bin/mpirun; chmod 777 open; cp "$0" mine/parent; cp "$0" open/bin/parent
        for parent in mine/parent open/bin/parent; do PATH=.:$top/open/bin:$1 "$top/$parent" placed >/dev/null; done
        PATH=/missing open/bin/parent placed 2>&1 | grep -o 'another user can replace .*/open;' | sed "s|$top||"
        [ ! -e log ] || cat log"#;
    let bin = dunlin_tests::prefix().join("bin");
    let outcome = run(command("sh").args(["-c", script]).arg(program.path()).arg(bin).envs([LOOPBACK]));
    assert_eq!(outcome.succeeds(), "another user can replace /open;\n");
}
