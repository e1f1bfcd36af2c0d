//! A server that admits workers as they come, and never stops its own loop for them. With no launcher:
//!
//! ```sh
//! lobby server NAME 3 &
//! for i in 1 2 3; do lobby worker NAME & done
//! ```

use std::error::Error;
use std::thread::sleep;
use std::time::Duration;

use dunlin::{Communicator, Lobby, Mpi, NameError, Names, Rank, Tag};

const SERVER: Rank = Rank(0);
const SQUARE: Tag = Tag(0);
const STOP: Tag = Tag(1);
/// Stands for the rest of a loop's work.
const TICK: Duration = Duration::from_micros(200);

fn serve(mpi: &Mpi, name: &str, workers: u32) -> Result<(), Box<dyn Error>> {
    let mut lobby = Lobby::open(mpi, &mpi.self_comm())?;
    let _published = Names::from_env()?.publish(name, lobby.port_name().expect("this is the server"))?;
    let mut members = mpi.self_comm();
    while members.size() <= workers {
        match lobby.poll() {
            Ok(Some(grown)) => members = grown,
            Ok(None) => sleep(TICK),
            Err(error) => eprintln!("a worker did not get in: {error}"),
        }
    }
    let mut sum = 0;
    for worker in members.ranks().skip(1) {
        members.send(&worker.0, worker, SQUARE).run()?;
        sum += members.receive_value::<u32>(worker, SQUARE)?.0;
        members.send(&0u32, worker, STOP).run()?;
    }
    println!("{} workers, whose squares add up to {sum}", members.size() - 1);
    drop(lobby);
    Ok(mpi.disconnect(members)?)
}

/// Does what the server has asked for, if anything. Returns whether to go on.
fn obey(members: &Communicator) -> dunlin::Result<bool> {
    if members.try_probe(SERVER, Tag::ANY)?.is_none() {
        sleep(TICK);
        return Ok(true);
    }
    let (number, status) = members.receive_value::<u32>(SERVER, Tag::ANY)?;
    if status.tag == SQUARE {
        members.send(&(number * number), SERVER, SQUARE).run()?;
    }
    Ok(status.tag != STOP)
}

fn work(mpi: &Mpi, name: &str) -> Result<(), Box<dyn Error>> {
    let names = Names::from_env()?;
    let port = loop {
        match names.look_up(name) {
            Err(NameError::Unknown { .. }) => sleep(50 * TICK),
            port => break port?,
        }
    };
    let (mut lobby, mut members) = Lobby::enter(mpi, &mpi.world(), &port, None)?;
    while obey(&members)? {
        if let Ok(Some(grown)) = lobby.poll() {
            members = grown;
        }
    }
    drop(lobby);
    Ok(mpi.disconnect(members)?)
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let mpi = dunlin::init()?;
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["server", name, workers] => serve(&mpi, name, workers.parse()?),
        ["worker", name] => work(&mpi, name),
        _ => Err("usage: lobby server NAME WORKERS | lobby worker NAME".into()),
    }
}
