//! Requests that nobody waits for, and what a wait writes.

use dunlin_tests::Program;

const SOURCE: &str = "tests/c/requests.c";

#[test]
fn buffered_sends_alone_win_their_room_back() {
    Program::build(SOURCE).run(2, &["bsend"]).succeeds();
}

#[test]
fn finalize_finishes_many_freed_sends() {
    Program::build(SOURCE).run(2, &["freed"]).succeeds();
}

#[test]
fn the_error_field_is_written_only_with_an_error_in_a_status() {
    Program::build(SOURCE).run(2, &["field"]).succeeds();
}
