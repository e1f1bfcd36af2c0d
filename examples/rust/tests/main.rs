//! Rust programs under the installed `mpirun`.

mod allocations;
mod polling;

use dunlin_tests::{installed, run};

/// The lines that a job prints, sorted.
fn lines(program: &str, ranks: u32) -> Vec<String> {
    let output = run(installed("mpirun").args(["-n", &ranks.to_string(), program])).succeeds();
    let mut lines: Vec<_> = output.lines().map(String::from).collect();
    lines.sort();
    lines
}

#[test]
fn hello_adds_up_the_ranks() {
    let expected = [0, 1, 2, 3].map(|rank| format!("rank {rank} of 4: the ranks add up to 6"));
    assert_eq!(lines(env!("CARGO_BIN_EXE_hello"), 4), expected);
}

#[test]
fn halo_gives_one_answer_on_any_number_of_ranks() {
    // The farthest cell is 48 steps away, and the peak follows from the stencil's Fourier modes.
    let mode = |index: u32| (f64::from(index) * std::f64::consts::TAU / 48.0).cos() / 4.0;
    let modes = (0..48 * 48).map(|index| (0.5 + mode(index / 48) + mode(index % 48)).powi(60));
    let peak = 1000.0 * modes.sum::<f64>() / (48.0 * 48.0);
    let expected = [format!("the hottest cell has {peak:.6}, and the farthest has been warm for 13 steps")];
    for ranks in [1, 4, 6] {
        assert_eq!(lines(env!("CARGO_BIN_EXE_halo"), ranks), expected);
    }
}

#[test]
fn requests_all_arrive() {
    assert_eq!(
        lines(env!("CARGO_BIN_EXE_requests"), 3),
        ["3 reports, and numbers that add up to 3000", "rank 0 is well", "rank 1 is well", "rank 2 is well"]
    );
}

#[test]
fn restart_goes_on_with_any_number_of_ranks() {
    let folder = dunlin_tests::Scratch::create();
    for (ranks, step) in ["3", "1", "5"].into_iter().zip(1..) {
        let job = &mut installed("mpirun");
        let output =
            run(job.args(["-n", ranks, env!("CARGO_BIN_EXE_restart")]).arg(folder.join("grid"))).succeeds();
        assert_eq!(output, format!("saved step {step}\n"));
    }
}

#[test]
fn stealing_does_each_task_once() {
    for ranks in [1, 3] {
        assert_eq!(lines(env!("CARGO_BIN_EXE_stealing"), ranks), ["1000 tasks found 17984 primes"]);
    }
}

#[test]
fn the_survivor_gets_the_same_bits_whichever_rank_it_loses() {
    let program = env!("CARGO_BIN_EXE_survivor");
    let whole = lines(program, 4);
    for victim in ["0", "2", "3"] {
        let outcome = run(installed("mpirun")
            .args(["--keep-going", "-n", "4", program, victim])
            .env("DUNLIN_IFACE", "lo"));
        assert_eq!([outcome.succeeds().trim()], *whole);
        assert!(outcome.stderr.contains(&format!("rank {victim} on")), "{}", outcome.stderr);
    }
}

#[test]
fn survey_hears_from_each_rank() {
    let expected = ["ocean 1: error 0.125 after 3 steps", "ocean 2: error 0.25 after 3 steps"];
    assert_eq!(lines(env!("CARGO_BIN_EXE_survey"), 3), expected);
}

#[test]
fn workers_are_spawned_with_or_without_a_launcher() {
    let (program, mpirun) = (env!("CARGO_BIN_EXE_workers"), dunlin_tests::prefix().join("bin/mpirun"));
    for job in [installed("mpirun").args(["-n", "1", program]), &mut dunlin_tests::command(program)] {
        let output = run(job.env("DUNLIN_IFACE", "lo").env("DUNLIN_MPIRUN", &mpirun)).succeeds();
        assert_eq!(output, "4 workers found 9592 primes\n");
    }
}

#[test]
#[ignore = "takes 5 s"]
fn a_deadlock_is_explained_in_the_names_of_rust() {
    let text = run(installed("mpirun").args(["-n", "4", env!("CARGO_BIN_EXE_deadlock")])).exits(125);
    assert!(text.contains(": receive from rank 1, tag 7, on the world\n"), "{text}");
    assert!(text.contains("ranks 1-3 call broadcast with root 0; rank 0 has not called it"), "{text}");
}

#[test]
fn the_lobby_admits_a_lone_worker_and_a_job_of_three() {
    let (program, names) = (env!("CARGO_BIN_EXE_lobby"), dunlin_tests::Scratch::create());
    let (mut server, mut alone, mut job) =
        (dunlin_tests::command(program), dunlin_tests::command(program), installed("mpirun"));
    let commands = [
        server.args(["server", "room", "4"]),
        alone.args(["worker", "room"]),
        job.args(["-n", "3", program, "worker", "room"]),
    ];
    let outputs = std::thread::scope(|scope| {
        let start =
            commands.map(|command| command.env("DUNLIN_NAMES_DIR", names.join("")).env("DUNLIN_IFACE", "lo"));
        start.map(|command| scope.spawn(|| run(command))).map(|thread| thread.join().unwrap().succeeds())
    });
    assert_eq!(outputs.concat(), "4 workers, whose squares add up to 30\n");
}
