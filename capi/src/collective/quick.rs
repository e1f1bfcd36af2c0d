//! The blocking collectives that programs make most. Each tries the engine's shortcut, and leaves every
//! error and every other case to the general body, which also finishes what a shortcut has begun.

use super::blocks::Even;
use super::{Form, movement, reduction};
use crate::engine::{self, rank};
use crate::prelude::*;
use crate::{datatype, op};
use dunlin_core::datatype::BufferMut;
use dunlin_core::raw::{Combiner, Reduction};

#[inline(always)]
pub fn barrier(comm: MPI_Comm, form: Form) -> Result {
    let is_over = engine::shortcut_on(
        comm,
        #[inline(always)]
        |engine, comm| engine.try_barrier(comm).then_some(()),
    );
    is_over.map_or_else(|| apart(move || super::barrier(comm, form)), Ok)
}

#[inline(always)]
pub unsafe fn bcast(
    address: *mut c_void,
    count: MPI_Count,
    datatype: MPI_Datatype,
    root: c_int,
    comm: MPI_Comm,
    form: Form,
) -> Result {
    // SAFETY: the caller's promise. The root's data is only read.
    unsafe {
        let is_over = engine::shortcut(
            (address, count, datatype),
            comm,
            #[inline(always)]
            |engine, comm, data| engine.try_broadcast(comm, data, rank(root)).then_some(()),
        );
        let general = move || super::bcast(address, count, datatype, root, comm, form);
        is_over.map_or_else(|| apart(general), Ok)
    }
}

#[inline(always)]
pub unsafe fn allreduce(
    send: *const c_void,
    into: *mut c_void,
    count: MPI_Count,
    datatype: MPI_Datatype,
    op: MPI_Op,
    comm: MPI_Comm,
    form: Form,
) -> Result {
    // SAFETY: the caller's promise, and the kernel is the one for this datatype.
    unsafe {
        let is_over = engine::shortcut(
            (into, count, datatype),
            comm,
            #[inline(always)]
            |engine, comm, _| {
                let input = if send == MPI_IN_PLACE { into } else { send };
                datatype::plain_buffer(input.cast_mut(), count, datatype).filter(|_| send != into)?;
                let (layout, kernel) = (datatype::layout(datatype).ok()?, op::kernel(op, datatype)?);
                let (input, output) = ((input.cast(), count as u64), (into.cast(), count as u64));
                let reduction = Reduction::new(input, output, layout, Combiner::Kernel(kernel))?;
                engine.try_all_reduce(comm, reduction).then_some(())
            },
        );
        let general = move || reduction::allreduce(send, into, count, datatype, op, comm, form);
        is_over.map_or_else(|| apart(general), Ok)
    }
}

#[inline(always)]
pub unsafe fn all_to_all(send: Even, into: Even, comm: MPI_Comm, form: Form) -> Result {
    let blocks = |Even(address, count, datatype), ranks: u32| -> Option<BufferMut> {
        // SAFETY: the caller's promise, which is for a block for each rank.
        unsafe { datatype::plain_buffer(address.cast_mut(), count.checked_mul(ranks.into())?, datatype) }
    };
    // SAFETY: the caller's promise.
    unsafe {
        let is_over = engine::shortcut(
            (send.0, send.1, send.2),
            comm,
            #[inline(always)]
            |engine, comm, block| {
                let both = |ranks| Some((blocks(send, ranks)?.as_buffer(), blocks(into, ranks)?));
                let is_apart = send.0 != into.0 && send.0 != MPI_IN_PLACE;
                (is_apart && engine.try_all_to_all(comm, block.len(), both)).then_some(())
            },
        );
        is_over.map_or_else(|| apart(move || movement::all_to_all(send, into, comm, form)), Ok)
    }
}

/// Keeps the general body's stack frame out of the shortcut.
#[inline(never)]
fn apart(general: impl FnOnce() -> Result) -> Result {
    general()
}
