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
