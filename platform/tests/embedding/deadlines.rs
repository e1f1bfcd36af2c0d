//! Deadlines by the real clock, and sends that refuse, over the real transports.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use dunlin::{Mpi, Owned, Rank, Settings, Tag, TransportChoice, Wait};
use rustix::time::{ClockId, clock_gettime};

const TAG: Tag = Tag(0);
const SHORT: Duration = Duration::from_millis(30);
const AMPLE: Duration = Duration::from_secs(60);

fn pair(settings: &Settings, body: impl Fn(&Mpi) -> dunlin::Result<()> + Sync) {
    for transport in [TransportChoice::Shm, TransportChoice::Tcp] {
        let mut settings = settings.clone();
        settings.transport = transport;
        dunlin::run_threads(2, &settings, |mpi| Ok(body(mpi)?)).unwrap();
    }
}

/// Requires that a wait gives up no sooner than its deadline, and well before a sleep ends by itself. Only the best of
/// several counts for that, since the machine may be busy.
#[track_caller]
fn gives_up_in_time(wait: impl Fn(Instant) -> bool) {
    let lateness = || {
        let deadline = Instant::now() + SHORT;
        assert!(!wait(deadline));
        Instant::now().checked_duration_since(deadline).expect("it waits until the deadline")
    };
    assert!((0..20).map(|_| lateness()).filter(|&lateness| lateness < SHORT).nth(2).is_some());
}

#[test]
fn a_wait_ends_at_its_deadline_or_with_its_message() {
    for (wait, progress_thread) in [(Wait::Auto, false), (Wait::Sleep, true), (Wait::Spin, false)] {
        let mut settings = Settings::default();
        (settings.wait, settings.progress_thread) = (wait, progress_thread);
        let meeting = Barrier::new(2);
        pair(&settings, |mpi| {
            let world = mpi.world();
            if world.rank() == Rank(1) {
                meeting.wait();
                thread::sleep(SHORT);
                return world.send(&7, Rank(0), TAG).run();
            }
            let request = world.receive(Owned(0), Rank(1), TAG).start()?;
            gives_up_in_time(|deadline| request.wait_until(deadline));
            meeting.wait();
            let start = Instant::now();
            assert!(request.wait_until(start + AMPLE) && start.elapsed() < AMPLE);
            assert_eq!(request.wait()?.0, Owned(7));
            Ok(())
        });
    }
}

#[test]
fn a_timed_wait_sleeps() {
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    pair(&Settings::default(), |mpi| {
        let before = cpu_time();
        assert_eq!(mpi.world().probe_until(Rank::ANY, TAG, Instant::now() + 20 * SHORT)?, None);
        assert!(cpu_time() - before < 2 * SHORT, "{:?}", cpu_time() - before);
        mpi.world().barrier().run()
    });
}

#[test]
fn a_thread_keeps_its_deadline_while_another_sleeps_for_all() {
    let mpi = dunlin::init_with(&Settings::default()).unwrap();
    let me = mpi.self_comm();
    thread::scope(|threads| {
        let sleeper = threads.spawn(|| me.receive_value::<u8>(Rank(0), Tag(1)).unwrap().0);
        thread::sleep(SHORT);
        gives_up_in_time(|deadline| me.probe_until(Rank(0), TAG, deadline).unwrap().is_some());
        me.send(&3u8, Rank(0), Tag(1)).run().unwrap();
        assert_eq!(sleeper.join().unwrap(), 3);
    });
}

#[test]
fn a_send_of_any_length_is_accepted_until_its_receiver_is_behind() {
    for len in [1, 1000, 1 << 17] {
        let meeting = Barrier::new(2);
        pair(&Settings::default(), |mpi| {
            let world = mpi.world();
            if world.rank() == Rank(1) {
                meeting.wait();
                for number in 0u64.. {
                    let (items, status) = world.receive_vec::<u64>(Rank(0), Tag::ANY)?;
                    assert_eq!(items, vec![number; len]);
                    if status.tag != TAG {
                        break;
                    }
                }
                return Ok(());
            }
            let mut accepted = 0u64;
            while world.send(&vec![accepted; len], Rank(1), TAG).try_run()? {
                accepted += 1;
            }
            assert!(accepted > 0, "the first is accepted, though there is no connection yet");
            let last = vec![accepted; len];
            gives_up_in_time(|deadline| world.send(&last, Rank(1), TAG).run_until(deadline).unwrap());
            meeting.wait();
            assert!(world.send(&last, Rank(1), Tag(1)).run_until(Instant::now() + AMPLE)?);
            Ok(())
        });
    }
}

/// It goes through its credit several times over, and makes no other call that could fetch more.
#[test]
fn a_send_never_refuses_a_receiver_that_keeps_up() {
    let mut settings = Settings::default();
    settings.limits.budget = 1 << 20;
    let meeting = Barrier::new(2);
    pair(&settings, |mpi| {
        let (world, mut sample) = (mpi.world(), [0u8; 1000]);
        world.barrier().run()?;
        for _ in 0..500 {
            match world.rank() {
                Rank(0) => assert!(world.send(&sample, Rank(1), TAG).try_run()?),
                _ => drop(world.receive(&mut sample, Rank(0), TAG).run()?),
            }
            meeting.wait();
        }
        Ok(())
    });
}
