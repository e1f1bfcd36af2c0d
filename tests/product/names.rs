//! Published names.

use dunlin_tests::{Program, Scratch, command, run};

use crate::support::is_quiet;

#[test]
fn names_are_private_unique_and_die_with_their_owner() {
    let folder = Scratch::create();
    is_quiet(&run(Program::build("tests/c/names.c").job(3).env("DUNLIN_NAMES_DIR", folder.join(""))));
}

#[test]
fn each_of_two_jobs_finds_its_own_names_in_all_its_worlds() {
    let program = &Program::build("tests/c/job_names.c");
    for has_launcher in [true, false] {
        let scratch = Scratch::create();
        let folder = &scratch.join("");
        std::thread::scope(|scope| {
            for labels in [["first", "second"], ["second", "first"]] {
                scope.spawn(move || {
                    let mut job = if has_launcher { program.job(2) } else { command(program.path()) };
                    job.args(labels).env("DUNLIN_NAMES_DIR", folder).current_dir(folder);
                    assert_eq!(run(&mut job).succeeds(), "ok\n");
                });
            }
        });
    }
}
