//! Jobs that no launcher starts.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::{io, thread};

use dunlin::reduce::Sum;
use dunlin::{Rank, Rendezvous, Settings, Tag, TransportChoice};

#[derive(Clone, Default)]
struct Member {
    rank: u32,
    size: u32,
    store: Arc<Mutex<HashMap<String, String>>>,
    is_down: bool,
}

impl Rendezvous for Member {
    fn rank(&self) -> Rank {
        Rank(self.rank)
    }

    fn size(&self) -> u32 {
        self.size
    }

    /// Holds Dunlin to what the trait's documentation promises.
    fn put(&mut self, key: &str, value: &str) -> io::Result<()> {
        let is_plain = |text: &str| text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'/');
        assert!(is_plain(key) && is_plain(value) && key.len() <= 64 && value.len() <= 1000, "{key} {value}");
        assert_eq!(self.store.lock().unwrap().insert(key.into(), value.into()), None, "{key}");
        Ok(())
    }

    fn get(&mut self, key: &str) -> io::Result<Option<String>> {
        if self.is_down {
            return Err(io::Error::other("the store is down"));
        }
        Ok(self.store.lock().unwrap().get(key).cloned())
    }
}

fn over(transport: TransportChoice) -> Settings {
    let mut settings = Settings::default();
    settings.transport = transport;
    settings
}

#[test]
fn a_store_of_keys_is_enough_to_join_through() {
    for transport in [TransportChoice::Shm, TransportChoice::Tcp] {
        let first = Member { size: 6, ..Member::default() };
        thread::scope(|threads| {
            for member in (0..6).map(|rank| Member { rank, ..first.clone() }) {
                threads.spawn(move || {
                    let mpi = dunlin::init_through(&over(transport), member).unwrap();
                    assert_eq!(mpi.world().all_reduce_value(mpi.world().rank().0, Sum), Ok(15));
                });
            }
        });
    }
}

#[test]
fn a_bad_rendezvous_is_named() {
    let complaint = |member| dunlin::init_through(&Settings::default(), member).err().unwrap().to_string();
    assert_eq!(
        complaint(Member { rank: 2, size: 2, ..Member::default() }),
        "there is no rank 2 in a job of 2 ranks"
    );
    assert_eq!(
        complaint(Member { size: 2, is_down: true, ..Member::default() }),
        "cannot wait for the other ranks: the store is down"
    );
}

#[test]
fn threads_give_their_results_in_rank_order() {
    for (ranks, transport) in
        [(1, TransportChoice::Auto), (5, TransportChoice::Auto), (3, TransportChoice::Tcp)]
    {
        let results = dunlin::run_threads(ranks, &over(transport), |mpi| {
            let mut sum = 0;
            mpi.world().scan(&1, &mut sum, Sum).run()?;
            Ok(sum)
        });
        assert!(results.unwrap().into_iter().eq(1..=ranks));
    }
    let none = dunlin::run_threads(0, &Settings::default(), |_| Ok(())).unwrap_err();
    assert!(none.to_string().contains("1 to 8192 ranks"), "{none}");
}

#[test]
#[should_panic = "the first cause"]
fn a_thread_that_panics_ends_the_others_and_is_the_one_reported() {
    let _ = dunlin::run_threads(3, &over(TransportChoice::Tcp), |mpi| {
        let world = mpi.world();
        world.barrier().run()?;
        assert!(world.rank() != Rank(1), "the first cause");
        if world.rank() == Rank(2) {
            world.receive(&mut 0, Rank(1), Tag(0)).run().unwrap();
        }
        Ok(())
    });
}

#[test]
fn a_process_with_threads_is_not_forked() {
    thread::scope(|threads| {
        threads.spawn(|| {
            let error = dunlin::init_forked(2, &Settings::default()).err().unwrap();
            assert!(error.to_string().contains("several threads"), "{error}");
        });
    });
}
