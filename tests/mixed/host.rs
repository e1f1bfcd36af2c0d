//! A Rust program that shares its job of 2 ranks with `library.c`. Its argument says what it does.

mod loading;

use std::error::Error;
use std::ffi::{CStr, c_int};
use std::ptr::null_mut;

use dunlin::reduce::Sum;
use dunlin::{Communicator, Mpi, Rank, Settings, Tag};
use dunlin_interop::{CommunicatorExt, MpiComm, SharedMpi};

fn call(name: &CStr, comm: &Communicator) -> c_int {
    loading::call(name, comm.as_mpi_comm().unwrap())
}

fn ask(name: &CStr) -> c_int {
    loading::call(name, null_mut())
}

fn refusal_of(handle: MpiComm) -> String {
    // SAFETY: the result is dropped at once.
    unsafe { Communicator::from_mpi_comm(handle) }.unwrap_err().to_string()
}

fn share_a_communicator(mpi: &SharedMpi) -> Result<(), Box<dyn Error>> {
    let reversed = mpi.world().split(0, -(mpi.world().rank().0 as i32))?;
    if reversed.rank() == Rank(0) {
        reversed.send(&40i32, Rank(1), Tag(5)).run()?;
        assert_eq!(reversed.all_reduce_value(2i32, Sum)?, 42);
    } else {
        assert_eq!(call(c"answer_rust", &reversed), 42);
    }

    reversed.set_name("from Rust")?;
    reversed.set_info("mpi_assert_no_any_tag", "true")?;
    call(c"swap_name_and_hints", &reversed);
    assert_eq!(
        (reversed.name().unwrap(), reversed.info("mpi_assert_exact_length")),
        ("from C".into(), Some("true"))
    );

    call(c"attach", &reversed);
    call(c"attach", &*reversed.private_duplicate::<()>()?);
    let (handle, before) = (reversed.as_mpi_comm()?, ask(c"count_deletions"));
    assert_eq!(call(c"duplicate_size", &reversed), 2);
    drop(reversed);
    assert_eq!(ask(c"count_deletions"), before + 2);
    assert!(refusal_of(handle).contains("does not exist"));
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut settings = Settings::default();
    // So that a leak shows.
    settings.limits.communicators = 8;
    let world_handle = std::ptr::without_provenance_mut(0x101);
    assert!(refusal_of(world_handle).contains("sees no running MPI"));
    let mpi = dunlin_interop::share(dunlin::init_with(&settings)?)?;
    assert_eq!(ask(c"world_size"), 2);
    let world = mpi.world();
    match std::env::args().nth(1).unwrap().as_str() {
        "communicators" => {
            // More often than a handle has generations.
            (0..40).try_for_each(|_| share_a_communicator(&mpi))?;
            assert_eq!(world.as_mpi_comm()?, world_handle);
            assert!(refusal_of(null_mut()).contains("is no communicator"));
            call(c"attach", &mpi.self_comm());
            drop(world);
            mpi.leave()?;
            assert_eq!([ask(c"count_deletions"), ask(c"is_finalized")], [81, 1]);
        }
        "other-job" => {
            let refuse = |other: &Mpi| Ok(other.world().as_mpi_comm().unwrap_err().to_string());
            assert!(dunlin::run_threads(1, &settings, refuse)?[0].contains("a job that C does not share"));
        }
        "c-finalizes" => {
            ask(c"finalize");
            assert_eq!(world.all_reduce_value(1, Sum)?, 2);
        }
        "c-frees" => _ = call(c"free_it", &world.duplicate()?),
        "fails" if world.rank() == Rank(0) => return Err("rank 0 gives up".into()),
        "panics" if world.rank() == Rank(0) => panic!("rank 0 gives up"),
        "fails" | "panics" => _ = call(c"receive_from_any", &world),
        "hangs" => {
            let halo = world.duplicate()?;
            halo.set_name("halo")?;
            if halo.rank() == Rank(0) {
                halo.receive(&mut 0u8, Rank(1), Tag(3)).run()?;
            }
            call(c"receive_from_any", &halo);
        }
        other => panic!("{other}"),
    }
    println!("done");
    Ok(())
}
