//! Jobs that are started separately and join. `tests/cluster` has the long runs, and those across hosts.

use std::process::Command;
use std::thread;

use dunlin_tests::{Program, Scratch, command, run};

use crate::support::{Settings, TCP};

/// Runs commands at once, with names of their own and ports on loopback, and returns all that they print.
fn together(commands: impl IntoIterator<Item = Command>, settings: Settings) -> String {
    let names = Scratch::create();
    let commands = commands.into_iter().map(|mut command| {
        command
            .env("DUNLIN_NAMES_DIR", names.join(""))
            .env("DUNLIN_IFACE", "lo")
            .envs(settings.iter().copied());
        thread::spawn(move || run(&mut command))
    });
    let outcomes = Vec::from_iter(Vec::from_iter(commands).into_iter().map(|thread| thread.join().unwrap()));
    let output: String = outcomes.iter().flat_map(|outcome| [&*outcome.stdout, &outcome.stderr]).collect();
    assert!(outcomes.iter().all(|outcome| outcome.status == Some(0)), "{output}");
    output
}

/// A job of so many ranks; with none, a program without a launcher.
fn job(program: &Program, ranks: u32, arguments: &[&str]) -> Command {
    let mut job = if ranks == 0 { command(program.path()) } else { program.job(ranks) };
    job.args(arguments);
    job
}

#[test]
fn the_lobby_fills_with_and_without_launchers() {
    let lobby = Program::build("examples/c/lobby.c");
    let clients = [0, 1, 0, 1, 0].map(|ranks| job(&lobby, ranks, &["client", "room", "5"]));
    let all = [job(&lobby, 0, &["server", "room", "5"])].into_iter().chain(clients);
    let output = together(all, &[("DUNLIN_VERBOSE", "1")]);
    assert!(output.contains("ok: 5 clients in one communicator"), "{output}");
    assert!(output.contains("joined a group of 5: shared memory reaches 5, TCP 0"), "{output}");
}

#[test]
fn jobs_meet_part_and_fail() {
    let program = Program::build("tests/c/joining.c");
    let side = |ranks, case, role, count| job(&program, ranks, &[case, role, count]);
    for settings in [&[][..], &[TCP]] {
        for (case, count) in [("again", "12"), ("freed_sends", "1"), ("buffered", "1"), ("unnoticed", "1")] {
            let client = if case == "unnoticed" { 0 } else { 2 };
            together([side(2, case, "server", count), side(client, case, "client", count)], settings);
        }
        together(
            [(2, "server"), (2, "client"), (0, "client")].map(|(n, role)| side(n, "three", role, "1")),
            settings,
        );
    }
    together(["server", "client"].map(|role| side(0, "threads", role, "100")), &[]);
    together(["server", "client"].map(|role| side(0, "goodbye", role, "1")), &[]);
    together(["server", "client"].map(|role| side(0, "deaths", role, "10")), &[TCP]);
    together([side(3, "errors", "", "1"), side(3, "halves", "", "8"), side(0, "socket_pair", "", "1")], &[]);
}

#[test]
fn a_meeting_loses_nothing_that_came_over_a_link_before_it_was_closed() {
    let program = Program::build("tests/c/joining.c");
    for settings in [&[][..], &[TCP]] {
        together([job(&program, 0, &["unread", "", "20"])], settings);
    }
}
