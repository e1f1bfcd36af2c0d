//! Communicators.

use core::ffi::c_int;

use dunlin_core::Rank;
use dunlin_core::raw::{CommId, Creation};

use crate::argument::{Comm, Request, UNDEFINED, in_out, optional, output};
use crate::failure::Result;
use crate::instance::{Instance, Running, enter};

impl Running {
    /// The id of a communicator that has been made. Until then its rank and size mean nothing.
    fn made(&self, comm: Comm) -> Result<CommId> {
        let comm = comm.id()?;
        Ok(self.engine.expect_source(comm, Rank::NULL).map(|()| comm)?)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dunlin_comm_rank(mpi: *const Instance, comm: Comm, rank: *mut c_int) -> c_int {
    // SAFETY: the header's rule for instances, and `rank` is ours during the call.
    unsafe {
        enter(mpi, "dunlin_comm_rank", &mut |mpi| {
            output(rank, "rank")?.write(mpi.engine.rank(mpi.made(comm)?)?.0 as c_int);
            Ok(())
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dunlin_comm_size(mpi: *const Instance, comm: Comm, size: *mut c_int) -> c_int {
    // SAFETY: as in `dunlin_comm_rank`.
    unsafe {
        enter(mpi, "dunlin_comm_size", &mut |mpi| {
            output(size, "size")?.write(mpi.engine.size(mpi.made(comm)?)? as c_int);
            Ok(())
        })
    }
}

/// The body of a constructor, in whose communicator this rank has a place if it `is_member`.
///
/// # Safety
///
/// As for [`enter`], and `made` and `request` must suit [`output`].
unsafe fn create(
    (mpi, call): (*const Instance, &'static str),
    is_member: bool,
    (made, request): (*mut Comm, *mut Request),
    start: &mut dyn FnMut(&mut Running) -> Result<Creation>,
) -> c_int {
    // SAFETY: the contracts are the same.
    unsafe {
        enter(mpi, call, &mut |mpi| {
            let request = optional(request, "request")?.map(|request| request.write(Request::NULL));
            let made = output(made, "made")?.write(Comm::NULL);
            let creation = start(mpi)?;
            let result = mpi.hand_over(creation.request, request, None);
            if is_member && result.is_ok() {
                *made = Comm::of(creation.comm);
            } else {
                // The making goes on, for the other ranks' sake.
                mpi.engine.free_comm(creation.comm)?;
            }
            result
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dunlin_comm_dup(
    mpi: *const Instance,
    comm: Comm,
    made: *mut Comm,
    request: *mut Request,
) -> c_int {
    // SAFETY: the header's rule for instances, and the other pointers are ours during the call.
    unsafe {
        create((mpi, "dunlin_comm_dup"), true, (made, request), &mut |mpi| {
            Ok(mpi.engine.duplicate(comm.id()?)?)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dunlin_comm_split(
    mpi: *const Instance,
    comm: Comm,
    color: c_int,
    key: c_int,
    made: *mut Comm,
    request: *mut Request,
) -> c_int {
    let color = (color != UNDEFINED).then_some(color as u32);
    // SAFETY: as in `dunlin_comm_dup`.
    unsafe {
        create((mpi, "dunlin_comm_split"), color.is_some(), (made, request), &mut |mpi| {
            Ok(mpi.engine.split(comm.id()?, color, key)?)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dunlin_comm_free(mpi: *const Instance, comm: *mut Comm) -> c_int {
    // SAFETY: the header's rule for instances, and `comm` is ours during the call.
    unsafe {
        enter(mpi, "dunlin_comm_free", &mut |mpi| {
            let comm = in_out(comm, "comm")?;
            mpi.engine.free_comm(comm.id()?)?;
            *comm = Comm::NULL;
            Ok(())
        })
    }
}
