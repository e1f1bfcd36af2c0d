//! Names, hints, attributes and private duplicates of communicators.

use std::sync::{Arc, LazyLock, Mutex};

use dunlin::{Comparison, Mpi, Rank, Settings, Tag};

struct Library;
struct OtherLibrary;

/// Writes its number down when it is dropped.
struct Witness<const NUMBER: u32>(Arc<Mutex<Vec<u32>>>);

impl<const NUMBER: u32> Drop for Witness<NUMBER> {
    fn drop(&mut self) {
        self.0.lock().unwrap().push(NUMBER);
    }
}

#[test]
fn a_name_and_hints_are_the_communicators_and_not_its_duplicates() {
    let mpi = dunlin::init().unwrap();
    assert_eq!(mpi.world().name(), None);
    mpi.world().set_name("océan").unwrap();
    mpi.world().set_info("mpi_assert_no_any_tag", " TRUE ").unwrap();
    let world = mpi.world();
    assert_eq!(world.name().unwrap(), "océan");
    let hints = ["mpi_assert_no_any_tag", "mpi_assert_exact_length", "colour"].map(|key| world.info(key));
    assert_eq!(hints, [Some("true"), Some("false"), None]);
    let copy = world.duplicate().unwrap();
    assert_eq!((copy.name(), copy.info("mpi_assert_no_any_tag")), (None, Some("false")));

    for (refused, cause) in [
        (world.set_name(&"x".repeat(128)), "at most 127 bytes (got 128)"),
        (world.set_info("colour", "true"), "no hint with that key"),
        (world.set_info("mpi_assert_no_any_tag", "maybe"), "true or false"),
    ] {
        let text = refused.unwrap_err().to_string();
        assert!(text.contains(cause), "{text}");
    }
    assert_eq!(world.name().unwrap(), "océan");
}

#[test]
fn attributes_go_with_their_communicator_the_newest_first() {
    let (mpi, dropped) = (dunlin::init().unwrap(), Arc::new(Mutex::new(Vec::new())));
    let comm = mpi.world().duplicate().unwrap();
    comm.set_attribute(Witness::<1>(dropped.clone()));
    comm.set_attribute(Witness::<2>(dropped.clone()));
    comm.private_duplicate::<Library>().unwrap().set_attribute(Witness::<3>(dropped.clone()));
    comm.set_attribute(Witness::<1>(dropped.clone()));
    assert_eq!(*dropped.lock().unwrap(), [1]);
    mpi.world().set_attribute(Witness::<4>(dropped.clone()));

    comm.set_attribute(7u32);
    assert_eq!((comm.attribute::<u32>(), comm.attribute::<i32>()), (Some(Arc::new(7)), None));
    assert_eq!(comm.duplicate().unwrap().attribute::<u32>(), None);
    assert_eq!((comm.remove_attribute::<u32>(), comm.attribute::<u32>()), (Some(Arc::new(7)), None));

    drop(comm);
    assert_eq!(*dropped.lock().unwrap(), [1, 1, 2, 3]);
    drop(mpi);
    assert_eq!(*dropped.lock().unwrap(), [1, 1, 2, 3, 4]);
}

#[test]
fn the_destructor_of_an_attribute_may_call_mpi() {
    static MPI: LazyLock<Mpi> = LazyLock::new(|| dunlin::init().unwrap());
    struct Farewell;
    impl Drop for Farewell {
        fn drop(&mut self) {
            MPI.world().set_name("farewell").unwrap();
        }
    }
    let comm = MPI.world().duplicate().unwrap();
    comm.private_duplicate::<Library>().unwrap().set_attribute(Farewell);
    drop(comm);
    assert_eq!(MPI.world().name().unwrap(), "farewell");
}

#[test]
fn a_private_duplicate_is_made_once_keeps_messages_apart_and_is_freed() {
    let mut settings = Settings::default();
    // The two predefined ones, the caller's, and one for each library.
    settings.limits.communicators = 5;
    let job = dunlin::run_threads(2, &settings, |mpi| {
        for _ in 0..40 {
            let caller = mpi.world().duplicate().unwrap();
            assert_eq!(caller.name(), None);
            caller.set_name("caller").unwrap();
            let own = caller.private_duplicate::<Library>().unwrap();
            let other = caller.private_duplicate::<OtherLibrary>().unwrap();
            assert_eq!([own.compare(&caller), own.compare(&other)], [Comparison::Congruent; 2]);
            if caller.rank() == Rank(0) {
                // Only this rank asks again, so a second collective would hang.
                let again = caller.private_duplicate::<Library>().unwrap();
                caller.send(&1u32, Rank(1), Tag(0)).run().unwrap();
                again.send(&2u32, Rank(1), Tag(0)).run().unwrap();
            } else {
                let (mut private, mut public) = (0u32, 0u32);
                own.receive(&mut private, Rank::ANY, Tag::ANY).run().unwrap();
                caller.receive(&mut public, Rank::ANY, Tag::ANY).run().unwrap();
                assert_eq!((public, private), (1, 2));
            }
        }
        Ok(())
    });
    job.unwrap();
}
