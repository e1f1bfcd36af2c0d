//! MPI among tokio's tasks and timers: `mpirun -n 4 tokio [MILLISECONDS]`.
//!
//! Every rank answers questions in one task, while another task asks the next rank. Whenever both wait, the
//! process sleeps.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;
use std::{env, io};

use dunlin::reduce::Sum;
use dunlin::{Mpi, Owned, Rank, Tag};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::time::{sleep, timeout};

const QUESTION: Tag = Tag(0);
const ANSWER: Tag = Tag(1);
const WORDS: [&str; 3] = ["dunlin", "knot", "sanderling"];

/// All that ties Dunlin to tokio. While this runs, futures sleep instead of polling.
async fn drive(mpi: Arc<Mpi>) -> io::Result<()> {
    let events = mpi.event_source()?;
    // SAFETY: an event source has one descriptor, which stays open for as long as it lives.
    let events = unsafe { AsyncFd::register_with_interest(events, Interest::READABLE) }?;
    loop {
        events.readable().await?.clear_ready();
        events.get_ref().progress();
    }
}

/// Takes questions of any length, and takes its time over each.
async fn answer(mpi: Arc<Mpi>, thought: Duration) -> dunlin::Result<()> {
    let world = mpi.world();
    for _ in WORDS {
        let message = world.claim_async(Rank::ANY, QUESTION).await?;
        let room = vec![0u8; message.status().bytes as usize];
        let (word, status) = message.receive(room).await?;
        sleep(thought).await;
        world.send(Owned(word.len() as u64), status.source, ANSWER).await?;
    }
    Ok(())
}

async fn ask(mpi: &Mpi) -> dunlin::Result<u64> {
    let world = mpi.world();
    let (next, mut letters) = (Rank((world.rank().0 + 1) % world.size()), 0);
    for word in WORDS {
        world.send(word.as_bytes(), next, QUESTION).await?;
        let mut reply = world.receive(Owned(0u64), next, ANSWER).start()?;
        // A timeout drops only the future of `ready`, so the reply cannot be lost.
        while timeout(Duration::from_secs(5), reply.ready()).await.is_err() {
            eprintln!("rank {next} is slow to count {word}");
        }
        let (Owned(count), _) = reply.await?;
        letters += count;
    }
    Ok(letters)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let thought = Duration::from_millis(env::args().nth(1).map_or(Ok(20), |time| time.parse())?);
    let mpi = Arc::new(dunlin::init()?);
    let driver = tokio::spawn(drive(mpi.clone()));
    let answering = tokio::spawn(answer(mpi.clone(), thought));

    let (Owned(letters), _) = mpi.world().all_reduce_in_place(Owned(ask(&mpi).await?), Sum).await?;
    if mpi.world().rank() == Rank(0) {
        println!("{} ranks counted {letters} letters", mpi.world().size());
    }

    answering.await??;
    // The rank leaves the job when the last task lets go of it.
    driver.abort();
    Ok(driver.await.unwrap_or(Ok(()))?)
}
