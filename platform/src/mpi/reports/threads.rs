//! Counts the threads that could still call MPI.

use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use dunlin_pmi::stat::Stat;

const TASKS: &str = "/proc/self/task";

#[derive(Default)]
pub struct Threads {
    /// How many there were when they were last listed, and how many of those ran the program's code.
    listed: (usize, usize),
}

impl Threads {
    /// How many threads run the program's code beside the `blocked` ones. `None` without `/proc`.
    pub fn beside(&mut self, blocked: usize) -> Option<usize> {
        // A folder has two links of its own, and one for each folder in it.
        let all = usize::try_from(fs::metadata(TASKS).ok()?.nlink()).ok()?.saturating_sub(2);
        if all == blocked {
            return Some(0);
        }
        // An old list is good enough to say that there are others, but not that there are none.
        if self.listed.0 != all || self.listed.1 <= blocked {
            self.listed = (all, fs::read_dir(TASKS).ok()?.filter(may_run_the_program).count());
        }
        self.listed.1.checked_sub(blocked)
    }
}

/// A main thread that has ended stays listed for as long as there are others.
fn may_run_the_program(task: &io::Result<fs::DirEntry>) -> bool {
    let stat = task.as_ref().ok().and_then(|task| Stat::parse(&fs::read(task.path().join("stat")).ok()?));
    stat.is_none_or(|stat| !stat.is_exiting && !stat.is_io_worker)
}
