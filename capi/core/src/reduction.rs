//! The collectives that combine elements.

use core::ffi::{c_int, c_void};
use core::ptr::null_mut;

use dunlin_core::Rank;
use dunlin_core::raw::Reduction;

use crate::argument::{Bytes, Comm, Request};
use crate::failure::{Failure, Result};
use crate::instance::{Instance, Running};
use crate::op::Op;
use crate::request::operate;

/// `into` is `None` on a rank that gets no result.
///
/// # Safety
///
/// Both arrays and the op must be the engine's until the operation ends.
unsafe fn reduction(
    mpi: &Running,
    data: *const c_void,
    into: Option<*mut c_void>,
    count: usize,
    op: *const Op,
) -> Result<Reduction> {
    // SAFETY: the caller's promise.
    let op = unsafe { Op::checked(op) }?;
    let array = |start, name| Bytes::array(start, count, op.layout.size() as usize, name);
    let (data, results) = (array(data, "data")?, if into.is_some() { count } else { 0 });
    let into = into.map_or(Ok(Bytes::NONE), |into| array(into, "into"))?;
    data.unless_in_place(into, into)?;
    // SAFETY: the caller's promise. The arrays are the same or apart, and the combiner is that of the layout.
    unsafe {
        Reduction::new(
            (data.start, count as u64),
            (into.start, results as u64),
            &op.layout,
            op.combiner(mpi.cpu),
        )
    }
    .ok_or(Failure::argument("the count is too large"))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dunlin_reduce(
    mpi: *const Instance,
    comm: Comm,
    data: *const c_void,
    into: *mut c_void,
    count: usize,
    op: *const Op,
    root: c_int,
    request: *mut Request,
) -> c_int {
    let root = Rank(root as u32);
    // SAFETY: the header's rules for instances, buffers and ops.
    unsafe {
        operate((mpi, "dunlin_reduce"), comm, (null_mut(), request), &mut |mpi, comm| {
            let reduction =
                reduction(mpi, data, (mpi.engine.rank(comm)? == root).then_some(into), count, op)?;
            Ok(mpi.engine.collective(comm).reduce(reduction, root)?)
        })
    }
}

macro_rules! without_root {
    ($($name:ident: $method:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            mpi: *const Instance,
            comm: Comm,
            data: *const c_void,
            into: *mut c_void,
            count: usize,
            op: *const Op,
            request: *mut Request,
        ) -> c_int {
            // SAFETY: as in `dunlin_reduce`.
            unsafe {
                operate((mpi, stringify!($name)), comm, (null_mut(), request), &mut |mpi, comm| {
                    let reduction = reduction(mpi, data, Some(into), count, op)?;
                    Ok(mpi.engine.collective(comm).$method(reduction)?)
                })
            }
        }
    )*};
}

without_root!(dunlin_allreduce: all_reduce, dunlin_scan: scan);
