//! How a rank that fails ends, whichever language it is written in.

use std::time::Duration;

/// How long a rank whose failure only follows from another's leaves it to that rank, or to the launcher, to
/// say so and to end the job.
const DEFERENCE: Duration = Duration::from_millis(200);

/// Lets the first cause of a failure be the one that is reported.
pub fn defer_to_first_failure() {
    std::thread::sleep(DEFERENCE);
}

/// Ends this process without its exit handlers, which may wait for other ranks.
pub fn exit_now(status: i32) -> ! {
    // SAFETY: it has no preconditions. An exit status has 8 bits, and a failure must not read as success.
    unsafe { libc::_exit(if status != 0 && status & 0xff == 0 { 1 } else { status }) }
}
