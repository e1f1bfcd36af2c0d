//! Ways for a Rust `main` to end. The first argument names one.

use std::error::Error;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{env, fs, thread};

use dunlin::{Rank, Tag};

const LARGE: usize = 1 << 20;

fn main() -> Result<(), Box<dyn Error>> {
    let case = env::args().nth(1).ok_or("name a case")?;
    if case == "fails_on_a_thread" {
        return Ok(thread::spawn(|| run("fails".into()).map_err(|error| error.to_string()))
            .join()
            .expect("no panic")?);
    }
    run(case)
}

fn run(case: String) -> Result<(), Box<dyn Error>> {
    let mpi = dunlin::init()?;
    let world = mpi.world();
    let is_first = world.rank() == Rank(0);
    if is_first && case != "fails" && case != "other_job" {
        drop(world.send(vec![7u8; LARGE], Rank(1), Tag(1)).start()?);
    }
    match (case.as_str(), is_first) {
        ("fails" | "fails_while_sending", true) => drop(fs::read("no-such-input")?),
        ("fails" | "fails_while_sending", false) => drop(world.receive_vec::<u8>(Rank::ANY, Tag(0))?),
        ("late_receiver", false) => {
            thread::sleep(Duration::from_secs(1));
            assert!(world.receive_vec::<u8>(Rank(0), Tag(1))?.0 == [7; LARGE]);
        }
        ("loss_is_handled", true) => {
            drop(world);
            println!("{}", mpi.leave().expect_err("the message is lost"));
        }
        ("other_job", _) => {
            let (ours, theirs) = UnixStream::pair()?;
            thread::spawn(move || drop(dunlin::init().expect("a job").connect_over(theirs.as_fd())));
            mpi.connect_over(ours.as_fd())?.receive_value::<u8>(Rank(0), Tag(0))?;
        }
        _ => {}
    }
    Ok(())
}
