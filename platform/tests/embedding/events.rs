//! The descriptor, and futures that sleep behind it.
//!
//! Its timer would hide a lost wake-up behind a second's delay. So these tests go through hundreds of sleeps
//! within one time limit, which a slow machine keeps and a fault does not.

use std::mem;
use std::os::fd::{AsRawFd, OwnedFd};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use dunlin::transport::Transport;
use dunlin::{
    Communicator, Error, EventSource, Job, Mpi, Owned, Rank, Settings, Tag, TcpDriver, TransportChoice, Wait,
};
use dunlin_backends::fabric::{self, Fabric};
use rustix::event::epoll::{self, Event, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

const ROUNDS: u32 = 200;
const LIMIT: Duration = Duration::from_secs(60);
const TAG: Tag = Tag(0);

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

/// An executor that polls only when woken, over a loop that hears only of edges: the strictest of both.
struct Executor<'m, T: Transport + Send + 'static> {
    events: EventSource<'m, T>,
    set: OwnedFd,
    deadline: Instant,
}

impl<'m, T: Transport + Send + 'static> Executor<'m, T> {
    fn new(mpi: &'m Mpi<T>) -> Self {
        let (events, set) =
            (mpi.event_source().unwrap(), epoll::create(epoll::CreateFlags::CLOEXEC).unwrap());
        epoll::add(&set, &events, EventData::new_u64(0), EventFlags::IN | EventFlags::ET).unwrap();
        Self { events, set, deadline: Instant::now() + LIMIT }
    }

    /// Sleeps until an edge, and returns `false` if none comes in time.
    fn turn(&self, most: Duration) -> bool {
        assert!(Instant::now() < self.deadline, "wake-ups are being lost");
        let mut event = [Event { flags: EventFlags::empty(), data: EventData::new_u64(0) }];
        let most = Timespec::try_from(most).unwrap();
        let has_edge = rustix::io::retry_on_intr(|| epoll::wait(&self.set, &mut event, Some(&most))) == Ok(1);
        has_edge.then(|| self.events.progress()).is_some()
    }

    fn block_on<F: IntoFuture>(&self, future: F) -> F::Output {
        let (mut future, flag) = (pin!(future.into_future()), Arc::new(Flag(AtomicBool::new(false))));
        let waker = Waker::from(flag.clone());
        loop {
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return output;
            }
            while !flag.0.swap(false, SeqCst) {
                self.turn(LIMIT);
            }
        }
    }
}

/// Runs `body` as each of two ranks, over each transport, and gives it the other rank.
fn pairs(body: impl Fn(&Mpi, Rank) -> dunlin::Result<()> + Sync) {
    use TransportChoice::{Shm, Tcp};
    for (transport, driver) in [(Shm, TcpDriver::Auto), (Tcp, TcpDriver::Auto), (Tcp, TcpDriver::Epoll)] {
        let mut settings = Settings::default();
        (settings.transport, settings.tcp.driver, settings.wait) = (transport, driver, Wait::Sleep);
        dunlin::run_threads(2, &settings, |mpi| Ok(body(mpi, Rank(1 - mpi.world().rank().0))?)).unwrap();
    }
}

async fn rally(comm: &Communicator<'_>, other: Rank) -> dunlin::Result<()> {
    for round in 0..ROUNDS {
        let values = vec![round; if round % 50 == 0 { 300_000 } else { 1 }];
        let sending = comm.send(values.clone(), other, TAG).into_future();
        let message = comm.claim_async(other, TAG).await?;
        assert_eq!(message.receive(vec![0u32; values.len()]).await?.0, values);
        sending.await?;
        assert_eq!(comm.all_reduce_in_place(Owned(round), |a: u32, b| a + b).await?.0, Owned(2 * round));
    }
    Ok(())
}

#[test]
fn futures_sleep_and_wake_on_every_transport() {
    pairs(|mpi, other| Executor::new(mpi).block_on(rally(&mpi.world(), other)));
}

#[test]
fn the_descriptor_covers_jobs_that_join_later() {
    for transport in [TransportChoice::Shm, TransportChoice::Tcp] {
        let (mut settings, name) = (Settings::default(), OnceLock::new());
        (settings.transport, settings.tcp.loopback_only) = (transport, true);
        let job = |accepts: bool| {
            let ranks = dunlin::run_threads(2, &settings, |mpi| {
                let (executor, world) = (Executor::new(mpi), mpi.world());
                executor.block_on(world.barrier())?;
                let link = if accepts {
                    let port = (world.rank() == Rank(0)).then(|| mpi.open_port()).transpose()?;
                    port.iter().for_each(|port| name.set(port.name().to_string()).unwrap());
                    mpi.accept(&world, Rank(0), port.as_ref(), None)?
                } else {
                    mpi.connect(&world, Rank(0), name.wait(), None)?
                };
                let pair = link.merge(accepts)?.split(world.rank().0, 0)?;
                executor.block_on(rally(&pair, Rank(1 - pair.rank().0)))?;
                // It is not the timer for transports without a descriptor that has served.
                while executor.turn(Duration::from_millis(20)) {}
                executor.block_on(rally(&world, Rank(1 - world.rank().0)))?;
                Ok(())
            });
            ranks.unwrap();
        };
        thread::scope(|threads| [true, false].map(|accepts| drop(threads.spawn(move || job(accepts)))));
    }
}

#[test]
fn a_transport_that_cannot_wake_anyone_is_polled() {
    thread::scope(|threads| {
        for (rank, endpoint) in (0..).zip(Fabric::new(2, fabric::Settings::calm()).endpoints()) {
            threads.spawn(move || {
                let mpi =
                    Mpi::with_transport(&Settings::default(), Job::new(Rank(rank), 2), endpoint).unwrap();
                let executor = Executor::new(&mpi);
                for _ in 0..ROUNDS / 2 {
                    executor.block_on(mpi.world().barrier()).unwrap();
                }
            });
        }
    });
}

#[test]
fn a_loop_and_a_blocked_thread_lose_none_of_each_others_wake_ups() {
    pairs(|mpi, other| {
        let (executor, world, copy) = (Executor::new(mpi), mpi.world(), mpi.world().duplicate()?);
        // The thread blocks throughout the first rally, and comes and goes during the second.
        let mut blocked = 0;
        thread::scope(|threads| {
            threads.spawn(|| copy.receive(&mut blocked, other, TAG).run().unwrap());
            executor.block_on(rally(&mpi.world(), other))?;
            copy.send(&1, other, TAG).run()
        })?;
        thread::scope(|threads| {
            threads.spawn(|| (0..ROUNDS).for_each(|_| copy.barrier().run().unwrap()));
            executor.block_on(rally(&mpi.world(), other))
        })?;
        for _ in 0..ROUNDS {
            world.barrier().run()?;
            executor.block_on(world.barrier())?;
        }
        Ok(())
    });
}

#[test]
fn a_request_that_another_thread_ends_with_no_message_wakes_the_loop() {
    let mpi = dunlin::init_with(&Settings::default()).unwrap();
    let (executor, me) = (Executor::new(&mpi), mpi.self_comm());
    for _ in 0..ROUNDS {
        let (general, completer) = me.general_request().unwrap();
        let [filled, cancelled] = [0, 1].map(|tag| me.receive(Owned(0), Rank(0), Tag(tag)).start().unwrap());
        let endings: [Box<dyn FnOnce() + Send>; 3] = [
            Box::new(|| completer.complete()),
            Box::new(|| me.send(&1, Rank(0), TAG).run().unwrap()),
            Box::new(|| cancelled.cancel().unwrap()),
        ];
        for ending in endings {
            while executor.turn(Duration::ZERO) {}
            thread::scope(|threads| drop(threads.spawn(ending)));
            assert!(executor.turn(Duration::ZERO));
        }
        assert!(general.test() && filled.test() && cancelled.test());
    }
}

#[test]
fn a_message_to_self_wakes_the_loop_though_its_send_has_not_ended() {
    let mpi = dunlin::init_with(&Settings::default()).unwrap();
    let (executor, me) = (Executor::new(&mpi), mpi.self_comm());
    for (bytes, mode) in [(1, dunlin::SendMode::Synchronous), (1 << 20, dunlin::SendMode::Standard)] {
        while executor.turn(Duration::ZERO) {}
        let sending = me.send(vec![0u8; bytes], Rank(0), TAG).mode(mode).start().unwrap();
        assert!(executor.turn(Duration::ZERO));
        drop(executor.block_on(me.claim_async(Rank(0), TAG)).unwrap());
        sending.wait().unwrap();
    }
}

#[test]
fn an_idle_rank_is_not_woken_even_when_its_link_is_full() {
    let is_measured = AtomicBool::new(false);
    pairs(|mpi, other| {
        let world = mpi.world();
        is_measured.store(false, SeqCst);
        world.barrier().run()?;
        const SENDS: usize = 900;
        if other == Rank(0) {
            while !is_measured.load(SeqCst) {
                thread::sleep(Duration::from_millis(5));
            }
            return (0..SENDS).try_for_each(|_| world.receive(vec![0u8; 8000], other, TAG).run().map(drop));
        }
        let (events, start) = (mpi.event_source().unwrap(), Instant::now());
        let sends: Vec<_> =
            (0..SENDS).map(|_| world.send(&[0u8; 8000], other, TAG).start().unwrap()).collect();
        let moment = Timespec::try_from(Duration::from_millis(20)).unwrap();
        while poll(&mut [PollFd::new(&events, PollFlags::IN)], Some(&moment)) != Ok(0)
            && start.elapsed() < LIMIT
        {
            events.progress();
            dunlin::test_all(&sends);
        }
        is_measured.store(true, SeqCst);
        assert!(start.elapsed() < LIMIT, "the descriptor stays readable");
        dunlin::wait_all(&sends);
        Ok(())
    });
}

#[test]
fn a_rank_that_only_sleeps_on_the_descriptor_sees_its_peer_die() {
    let is_noticed = AtomicBool::new(false);
    let failed = dunlin::run_threads(2, &Settings::default(), |mpi| {
        if mpi.world().rank() == Rank(1) {
            return Err("gone".into());
        }
        let error =
            Executor::new(mpi).block_on(mpi.world().receive(Owned(0), Rank::ANY, TAG)).unwrap_err().error;
        is_noticed.store(matches!(error, Error::PeerLost { .. }), SeqCst);
        Ok(())
    });
    assert_eq!(failed.unwrap_err().to_string(), "rank 1: gone");
    assert!(is_noticed.into_inner());
}

#[test]
fn futures_poll_for_themselves_once_the_loop_has_gone() {
    let mpi = dunlin::init_with(&Settings::default()).unwrap();
    let flag = Arc::new(Flag(AtomicBool::new(false)));
    let waker = Waker::from(flag.clone());
    let mut receiving = mpi.world().receive(Owned(0), Rank(0), TAG).into_future();
    let mut wakes_itself = || {
        assert!(pin!(&mut receiving).poll(&mut Context::from_waker(&waker)).is_pending());
        flag.0.swap(false, SeqCst)
    };
    assert!(wakes_itself());
    let events = mpi.event_source().unwrap();
    let descriptor = events.as_raw_fd();
    assert!(mpi.event_source().unwrap_err().to_string().contains("only one event loop"));
    assert!(!wakes_itself());
    drop(events);
    assert!(flag.0.swap(false, SeqCst) && wakes_itself());

    let events = mpi.event_source().unwrap();
    assert_eq!(events.as_raw_fd(), descriptor);
    assert!(!wakes_itself());
    drop(receiving);
    events.progress();
    assert_eq!(Arc::strong_count(&flag), 2, "a dropped future's waker is let go");
    mem::forget(events);
}
