//! Datatype handles, and the checked way from one to a layout or a buffer.

pub mod contents;
pub mod create;
mod derived;
pub mod fortran;
pub mod pack;
pub mod predefined;
pub mod query;
#[cfg(test)]
pub mod tests;

use crate::prelude::*;
use dunlin_core::datatype::{Buffer, BufferMut, Layout};
use dunlin_core::reduce::Kind;

pub use derived::{commit, dup, free};

/// No program has data below this address.
pub const FIRST_PAGE: i64 = 4096;

/// The layout of a committed datatype.
///
/// # Safety
/// The result is valid until the program frees the handle, or after that while it has a holder: an
/// operation that outlives its call must [`hold`](Layout::hold) it before the call returns.
#[inline]
pub unsafe fn layout(datatype: MPI_Datatype) -> Result<&'static Layout<'static>> {
    match predefined::find(datatype) {
        Some(predefined) => Ok(&predefined.layout),
        // SAFETY: the caller's promise.
        None => Ok(unsafe { derived::committed(datatype) }?.layout()),
    }
}

/// What the predefined operations see in a committed datatype, if anything.
#[inline]
pub fn kind(datatype: MPI_Datatype) -> Result<Option<Kind>> {
    match predefined::find(datatype) {
        Some(predefined) => Ok(Some(predefined.kind)),
        // SAFETY: a program may not free a handle while it is passing it to a call.
        None => Ok(unsafe { derived::committed(datatype) }?.kind()),
    }
}

/// The data that a call reads. `MPI_IN_PLACE` is refused, so a call that allows it looks for it first.
///
/// # Safety
/// As for [`layout`], with [`Buffer::hold`]. The elements must be readable while the result is in use.
#[inline(always)]
pub unsafe fn buffer(address: *const c_void, count: MPI_Count, datatype: MPI_Datatype) -> Result<Buffer> {
    // SAFETY: the caller's promises, and the result cannot write.
    Ok(unsafe { buffer_mut(address.cast_mut(), count, datatype) }?.as_buffer())
}

/// The data that a call writes.
///
/// # Safety
/// As for [`buffer`], and the elements must be writable if the result is written.
#[inline(always)]
pub unsafe fn buffer_mut(
    address: *mut c_void,
    count: MPI_Count,
    datatype: MPI_Datatype,
) -> Result<BufferMut> {
    // SAFETY: the caller's promises.
    unsafe { plain_buffer(address, count, datatype).map_or_else(|| any_buffer(address, count, datatype), Ok) }
}

/// The common case of [`buffer_mut`], with its terms: a predefined type with no gaps, and nothing amiss.
#[inline(always)]
pub unsafe fn plain_buffer(
    address: *mut c_void,
    count: MPI_Count,
    datatype: MPI_Datatype,
) -> Option<BufferMut> {
    let size = predefined::dense_size(datatype);
    let is_plain = size > 0 && count >> 55 == 0 && (address.addr() > MPI_IN_PLACE.addr() || count == 0);
    // SAFETY: the caller's promises. No size has more than 8 bits, so the length fits an `isize`.
    is_plain.then(|| unsafe { BufferMut::bytes(address.cast(), count as usize * usize::from(size)) })
}

#[inline(never)]
unsafe fn any_buffer(address: *mut c_void, count: MPI_Count, datatype: MPI_Datatype) -> Result<BufferMut> {
    let count = checked_count(count)?;
    // SAFETY: the promises made to `buffer_mut`.
    let layout = unsafe { layout(datatype) }?;
    // SAFETY: as above.
    let Some(buffer) = (unsafe { BufferMut::new(address.cast(), count, layout) }) else {
        let (size, extent) = (layout.size(), layout.extent());
        bail!(MPI_ERR_COUNT, "{count} elements of size {size} and extent {extent} do not fit in memory");
    };
    if !buffer.is_empty() {
        ensure!(
            address != MPI_IN_PLACE,
            MPI_ERR_BUFFER,
            "this buffer cannot be MPI_IN_PLACE; pass an address"
        );
        ensure!(
            !address.is_null() || layout.true_lower_bound() >= FIRST_PAGE,
            MPI_ERR_BUFFER,
            "the buffer is null but its count is {count}; pass an address, or a datatype of absolute addresses"
        );
    }
    Ok(buffer)
}

pub fn checked_count(count: impl Count) -> Result<u64> {
    let count = count.widen();
    u64::try_from(count).map_err(|_| failure!(MPI_ERR_COUNT, "the count is {count}; it must not be negative"))
}

/// Reads the layout of any datatype, committed or not.
pub fn inspect<R>(datatype: MPI_Datatype, read: impl FnOnce(&Layout) -> R) -> Result<R> {
    match predefined::find(datatype) {
        Some(predefined) => Ok(read(&predefined.layout)),
        None => Ok(read(derived::find(datatype)?.layout())),
    }
}
