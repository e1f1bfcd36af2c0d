//! Jobs of one rank each, in threads of this process.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use crate::reduce::Sum;
use crate::{Communicator, Lobby, Mpi, PortError, Rank, Settings, Tag, TransportChoice};

const ROOT: Rank = Rank(0);

fn job(transport: TransportChoice) -> Mpi {
    let mut settings = Settings { transport, ..Settings::default() };
    settings.tcp.loopback_only = true;
    crate::init_with(&settings).unwrap()
}

/// Polls until an admission ends.
fn next<'m>(lobby: &mut Lobby<'m>) -> Result<Communicator<'m>, PortError> {
    loop {
        match lobby.poll().transpose() {
            Some(outcome) => return outcome,
            None => thread::sleep(Duration::from_micros(50)),
        }
    }
}

#[test]
fn a_lobby_never_blocks_and_goes_on_without_those_that_leave_or_die() {
    for transport in [TransportChoice::Auto, TransportChoice::Tcp] {
        let mpi = job(transport);
        let mut lobby = Lobby::open(&mpi, &mpi.self_comm()).unwrap();
        let (port, server_polls) = (&lobby.port_name().unwrap().to_owned(), &AtomicU32::new(0));
        thread::scope(|scope| {
            let member = |life: fn(Lobby, Communicator, &AtomicU32)| {
                scope.spawn(move || {
                    let mpi = job(transport);
                    let (lobby, members) = Lobby::enter(&mpi, &mpi.world(), port, None).unwrap();
                    life(lobby, members, server_polls);
                })
            };
            let stays = member(|mut lobby, _, server_polls| {
                // The second admission cannot end meanwhile, and the server's loop must not stop for it.
                while server_polls.load(SeqCst) < 200 {
                    thread::yield_now();
                }
                let members = [(); 4].map(|()| next(&mut lobby).unwrap());
                assert_eq!(members[3].all_reduce_value(1, Sum), Ok(3));
            });
            assert_eq!(next(&mut lobby).unwrap().size(), 2);

            let finalizes = member(|_, members, _| assert_eq!(members.rank(), Rank(2)));
            while server_polls.fetch_add(1, SeqCst) < 199 {
                assert!(lobby.poll().unwrap().is_none());
                thread::sleep(Duration::from_micros(50));
            }
            assert_eq!(next(&mut lobby).unwrap().size(), 3);
            let outlast = |lobby: &mut Lobby, member: thread::ScopedJoinHandle<()>| {
                while !member.is_finished() {
                    assert!(lobby.poll().unwrap().is_none());
                }
                member.join().is_ok()
            };
            assert!(outlast(&mut lobby, finalizes));

            let dies = member(|_lobby, members, _| {
                members.receive_value::<u8>(ROOT, Tag(0)).unwrap();
                std::panic::resume_unwind(Box::new(()));
            });
            let members = next(&mut lobby).unwrap();
            members.send(&0u8, Rank(2), Tag(0)).run().unwrap();
            assert!(!outlast(&mut lobby, dies));

            let leaves = member(|lobby, members, _| {
                drop(lobby);
                members.receive_value::<u8>(ROOT, Tag(0)).unwrap();
            });
            let with_leaver = next(&mut lobby).unwrap();
            let last = member(|_lobby, members, _| assert_eq!(members.all_reduce_value(1, Sum), Ok(3)));
            assert_eq!(next(&mut lobby).unwrap().all_reduce_value(1, Sum), Ok(3));
            with_leaver.send(&0u8, Rank(2), Tag(0)).run().unwrap();
            // Over TCP, a member's end waits for this process to hear its goodbye.
            assert!([stays, leaves, last].into_iter().all(|member| outlast(&mut lobby, member)));
        });
    }
}

#[test]
fn a_plain_connect_to_a_lobby_fails_on_both_sides() {
    let mpi = job(TransportChoice::Auto);
    let mut lobby = Lobby::open(&mpi, &mpi.world()).unwrap();
    let port = lobby.port_name().unwrap().to_owned();
    let caller = thread::spawn(move || {
        let mpi = job(TransportChoice::Auto);
        mpi.connect(&mpi.world(), ROOT, &port, None).unwrap_err()
    });
    let error = next(&mut lobby).unwrap_err();
    assert!(error.to_string().contains("Lobby::enter") && caller.join().unwrap() == error, "{error}");
}

#[test]
fn a_bridge_introduces_jobs_that_never_met_and_a_disconnect_forgets_them() {
    let mpi = job(TransportChoice::Auto);
    let ports = [(); 2].map(|()| mpi.open_port().unwrap());
    let finish = |mpi: &Mpi, across: Communicator, others: Vec<Communicator>| {
        let all = across.merge(false).unwrap();
        let mut ranks = [0; 3];
        all.all_to_all(&[all.rank().0; 3], &mut ranks).run().unwrap();
        assert_eq!(ranks, [0, 1, 2]);
        drop((across, others));
        mpi.disconnect(all).unwrap();
        // A disconnect waits only so long for a goodbye, which a slow machine may outlast.
        while mpi.lend(|engine| engine.usage().peers) > 1 {
            mpi.disconnect(mpi.self_comm()).unwrap();
            mpi.world().poll();
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            let mpi = job(TransportChoice::Auto);
            let pair = mpi.connect(&mpi.world(), ROOT, ports[0].name(), None).unwrap().merge(true).unwrap();
            finish(&mpi, pair.bridge(ROOT, &pair, Rank::NULL, Tag(0)).unwrap(), vec![pair]);
        });
        scope.spawn(|| {
            let mpi = job(TransportChoice::Tcp);
            let link = mpi.connect(&mpi.world(), ROOT, ports[1].name(), None).unwrap();
            finish(&mpi, mpi.world().bridge(ROOT, &link, ROOT, Tag(0)).unwrap(), vec![link]);
        });
        let pair = mpi.accept(&mpi.world(), ROOT, Some(&ports[0]), None).unwrap().merge(false).unwrap();
        let link = mpi.accept(&mpi.world(), ROOT, Some(&ports[1]), None).unwrap();
        finish(&mpi, pair.bridge(ROOT, &link, ROOT, Tag(0)).unwrap(), vec![pair, link]);
    });
}

#[test]
fn a_meeting_outlasts_a_pause_at_any_step() {
    const SILENCE: Duration = Duration::from_secs(3);
    let job = || {
        let mut settings = Settings::default();
        (settings.tcp.loopback_only, settings.tcp.silence_limit) = (true, SILENCE);
        crate::init_with(&settings).unwrap()
    };
    let meet = |polls_before_pause| {
        let mpi = job();
        let mut lobby = Lobby::open(&mpi, &mpi.self_comm()).unwrap();
        let port = lobby.port_name().unwrap().to_owned();
        let member = thread::spawn(move || {
            let mpi = job();
            Lobby::enter(&mpi, &mpi.world(), &port, None).map(|(_, members)| members.size())
        });
        let mut grown = None;
        for _ in 0..polls_before_pause {
            thread::sleep(Duration::from_millis(50));
            grown = grown.or(lobby.poll().unwrap());
        }
        thread::sleep(SILENCE + Duration::from_secs(1));
        assert_eq!(grown.unwrap_or_else(|| next(&mut lobby).unwrap()).size(), 2);
        while !member.is_finished() {
            lobby.poll().unwrap();
        }
        assert_eq!(member.join().unwrap(), Ok(2));
    };
    thread::scope(|scope| (1..10).for_each(|polls| _ = scope.spawn(move || meet(polls))));
}

/// Runs `life` for a client that has connected, and then keeps it out of MPI until `is_over` is set.
fn stall(transport: TransportChoice, is_over: &AtomicU32, life: impl FnOnce(&Mpi, &dyn Fn())) {
    let mpi = job(transport);
    life(&mpi, &|| {
        while is_over.load(SeqCst) == 0 {
            thread::sleep(Duration::from_millis(1));
        }
    });
    mpi.die();
}

#[test]
fn a_stalled_member_is_named_and_evicted_so_that_others_get_in() {
    for transport in [TransportChoice::Auto, TransportChoice::Tcp] {
        let (mpi, is_over) = (job(transport), &AtomicU32::new(0));
        let mut lobby = Lobby::open(&mpi, &mpi.world()).unwrap();
        let port = &lobby.port_name().unwrap().to_owned();
        thread::scope(|scope| {
            let evicted = scope.spawn(|| {
                stall(transport, is_over, |mpi, stall| {
                    let (_lobby, members) = Lobby::enter(mpi, &mpi.world(), port, None).unwrap();
                    stall();
                    assert!(members.barrier().run().is_err());
                })
            });
            next(&mut lobby).unwrap();
            scope.spawn(|| {
                stall(transport, is_over, |mpi, stall| {
                    let (_lobby, members) = Lobby::enter(mpi, &mpi.world(), port, None).unwrap();
                    assert_eq!(members.all_reduce_value(1, Sum), Ok(2));
                    stall();
                    std::mem::forget(_lobby);
                })
            });
            while lobby.awaited().is_none() {
                assert!(lobby.poll().unwrap().is_none());
            }
            assert_eq!(lobby.awaited(), Some(Rank(1)));
            lobby.evict(Rank(1)).unwrap();
            assert_eq!(next(&mut lobby).unwrap().all_reduce_value(1, Sum), Ok(2));
            is_over.store(1, SeqCst);
            while !evicted.is_finished() {
                lobby.poll().unwrap();
            }
        });
    }
}

#[test]
fn a_stalled_client_is_severed_and_forgotten() {
    for transport in [TransportChoice::Auto, TransportChoice::Tcp] {
        let (mpi, is_over) = (job(transport), &AtomicU32::new(0));
        let port = mpi.open_port().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                stall(transport, is_over, |mpi, stall| {
                    let server = mpi.connect(&mpi.world(), ROOT, port.name(), None).unwrap();
                    server.barrier().run().unwrap();
                    stall();
                    assert!(server.receive_value::<u8>(ROOT, Tag(1)).is_err());
                })
            });
            let client = mpi.start_accept(&mpi.world(), ROOT, Some(&port), None).unwrap().wait().unwrap();
            client.barrier().run().unwrap();
            let large = client.send(vec![0u8; 4 << 20], ROOT, Tag(0)).start().unwrap();
            mpi.sever(client).unwrap();
            assert!(large.wait().is_err());
            while mpi.lend(|engine| engine.usage().peers) > 1 {
                mpi.world().poll();
                mpi.lend(super::parting::tidy);
            }
            is_over.store(1, SeqCst);
        });
    }
}

#[test]
fn a_caller_that_stalls_at_any_step_holds_no_other_up() {
    let meet = |steps| {
        let (mpi, is_over, has_stalled) =
            (job(TransportChoice::Auto), &AtomicU32::new(0), &AtomicU32::new(0));
        let port = mpi.open_port().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                stall(TransportChoice::Auto, is_over, |mpi, stall| {
                    let mut joining = mpi.start_connect(&mpi.world(), ROOT, port.name(), None).unwrap();
                    for _ in 0..steps {
                        thread::sleep(Duration::from_millis(50));
                        joining.test();
                    }
                    has_stalled.store(1, SeqCst);
                    stall();
                })
            });
            scope.spawn(|| {
                stall(TransportChoice::Auto, is_over, |mpi, _| {
                    while has_stalled.load(SeqCst) == 0 {
                        thread::sleep(Duration::from_millis(1));
                    }
                    let server = mpi.connect(&mpi.world(), ROOT, port.name(), None).unwrap();
                    server.send(&7u8, ROOT, Tag(0)).run().unwrap();
                    assert!(server.receive_value::<u8>(ROOT, Tag(0)).is_err());
                })
            });
            let accept = || mpi.accept(&mpi.world(), ROOT, Some(&port), None);
            let is_second = |client: &Communicator| {
                (0..500).any(|_| {
                    thread::sleep(Duration::from_millis(10));
                    client.try_probe(ROOT, Tag(0)).unwrap().is_some()
                })
            };
            loop {
                let Ok(client) = accept() else { continue };
                let has_second = is_second(&client);
                mpi.sever(client).unwrap();
                if has_second {
                    break;
                }
            }
            is_over.store(1, SeqCst);
        });
    };
    thread::scope(|scope| (0..4).for_each(|steps| _ = scope.spawn(move || meet(steps))));
}

#[test]
fn an_event_loop_sleeps_until_a_started_accept_can_go_on() {
    use std::os::fd::AsRawFd;
    use std::task::{Context, Poll, Waker};

    let mpi = job(TransportChoice::Auto);
    let (events, port) = (mpi.event_source().unwrap(), mpi.open_port().unwrap());
    drop(mpi.start_accept(&mpi.world(), ROOT, Some(&port), None).unwrap());
    let mut joining = std::pin::pin!(mpi.start_accept(&mpi.world(), ROOT, Some(&port), None).unwrap());
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(Duration::from_millis(100));
            let mpi = job(TransportChoice::Auto);
            mpi.start_connect(&mpi.world(), ROOT, port.name(), None)
                .unwrap()
                .wait()
                .unwrap()
                .barrier()
                .run()
                .unwrap();
        });
        for turn in 0.. {
            assert!(turn < 200, "the loop does not sleep");
            if let Poll::Ready(client) = joining.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                return client.unwrap().barrier().run().unwrap();
            }
            crate::reactor::any_is_ready(
                &mut [crate::reactor::watched(events.as_raw_fd(), rustix::event::PollFlags::IN)],
                Duration::MAX,
            );
            events.progress();
        }
    });
}
