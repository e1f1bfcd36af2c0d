//! The collectives that move bytes.

use core::ffi::{c_int, c_void};
use core::ptr::null_mut;

use dunlin_core::Rank;
use dunlin_core::raw::{Blocks, CommId};

use crate::argument::{Bytes, Comm, Request};
use crate::failure::Result;
use crate::instance::{Instance, Running};
use crate::request::operate;

/// This rank's block, unless it is in place, and the buffer of all ranks' blocks. With a root, only that has one.
fn blocks(
    mpi: &Running,
    comm: CommId,
    (mine, all, bytes): (*const c_void, *const c_void, usize),
    root: Option<Rank>,
) -> Result<(Option<Bytes>, Bytes)> {
    let (rank, mine) = (mpi.engine.rank(comm)?, Bytes::new(mine, bytes, "mine")?);
    if root.is_some_and(|root| root != rank) {
        return Ok((Some(mine), Bytes::NONE));
    }
    let all = Bytes::array(all, mpi.engine.size(comm)? as usize, bytes, "all")?;
    let place = Bytes { start: all.start.wrapping_add(rank.index().wrapping_mul(bytes)), len: bytes };
    Ok((mine.unless_in_place(place, all)?, all))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dunlin_barrier(mpi: *const Instance, comm: Comm, request: *mut Request) -> c_int {
    // SAFETY: the header's rule for instances, and `request` is ours during the call.
    unsafe {
        operate((mpi, "dunlin_barrier"), comm, (null_mut(), request), &mut |mpi, comm| {
            Ok(mpi.engine.collective(comm).barrier()?)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dunlin_bcast(
    mpi: *const Instance,
    comm: Comm,
    data: *mut c_void,
    bytes: usize,
    root: c_int,
    request: *mut Request,
) -> c_int {
    // SAFETY: the header's rules for instances and for buffers.
    unsafe {
        operate((mpi, "dunlin_bcast"), comm, (null_mut(), request), &mut |mpi, comm| {
            let data = Bytes::new(data, bytes, "data")?.lend();
            Ok(mpi.engine.collective(comm).broadcast(data, Rank(root as u32))?)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dunlin_gather(
    mpi: *const Instance,
    comm: Comm,
    mine: *const c_void,
    all: *mut c_void,
    bytes: usize,
    root: c_int,
    request: *mut Request,
) -> c_int {
    let root = Rank(root as u32);
    // SAFETY: the header's rules for instances and for buffers, which `blocks` checks to be apart.
    unsafe {
        operate((mpi, "dunlin_gather"), comm, (null_mut(), request), &mut |mpi, comm| {
            let (mine, all) = blocks(mpi, comm, (mine, all, bytes), Some(root))?;
            let mine = mine.map(|mine| mine.lend().as_buffer());
            Ok(mpi.engine.collective(comm).gather(mine, Blocks::Even(all.lend()), root)?)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dunlin_scatter(
    mpi: *const Instance,
    comm: Comm,
    all: *const c_void,
    mine: *mut c_void,
    bytes: usize,
    root: c_int,
    request: *mut Request,
) -> c_int {
    let root = Rank(root as u32);
    // SAFETY: as in `dunlin_gather`.
    unsafe {
        operate((mpi, "dunlin_scatter"), comm, (null_mut(), request), &mut |mpi, comm| {
            let (mine, all) = blocks(mpi, comm, (mine, all, bytes), Some(root))?;
            let all = Blocks::Even(all.lend().as_buffer());
            Ok(mpi.engine.collective(comm).scatter(all, mine.map(|mine| mine.lend()), root)?)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dunlin_allgather(
    mpi: *const Instance,
    comm: Comm,
    mine: *const c_void,
    all: *mut c_void,
    bytes: usize,
    request: *mut Request,
) -> c_int {
    // SAFETY: as in `dunlin_gather`.
    unsafe {
        operate((mpi, "dunlin_allgather"), comm, (null_mut(), request), &mut |mpi, comm| {
            let (mine, all) = blocks(mpi, comm, (mine, all, bytes), None)?;
            let mine = mine.map(|mine| mine.lend().as_buffer());
            Ok(mpi.engine.collective(comm).all_gather(mine, Blocks::Even(all.lend()))?)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dunlin_alltoall(
    mpi: *const Instance,
    comm: Comm,
    data: *const c_void,
    into: *mut c_void,
    bytes: usize,
    request: *mut Request,
) -> c_int {
    // SAFETY: the header's rules for instances and for buffers, which are checked to be the same or apart.
    unsafe {
        operate((mpi, "dunlin_alltoall"), comm, (null_mut(), request), &mut |mpi, comm| {
            let size = mpi.engine.size(comm)? as usize;
            let into = Bytes::array(into, size, bytes, "into")?;
            let data = Bytes::array(data, size, bytes, "data")?.unless_in_place(into, into)?;
            let data = data.map(|data| Blocks::Even(data.lend().as_buffer()));
            Ok(mpi.engine.collective(comm).all_to_all(data, Blocks::Even(into.lend()))?)
        })
    }
}
