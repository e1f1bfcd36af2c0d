//! Published names.

use dunlin_tests::{Program, Scratch, run};

use crate::support::is_quiet;

#[test]
fn names_are_private_unique_and_die_with_their_owner() {
    let folder = Scratch::create();
    is_quiet(&run(Program::build("tests/c/names.c").job(3).env("DUNLIN_NAMES_DIR", folder.join(""))));
}
