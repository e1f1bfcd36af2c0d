//! Sizes, bounds and addresses, and the counts in a status.

use super::{checked_count, inspect};
use crate::prelude::*;

pub fn size(datatype: MPI_Datatype, size: Out<impl Count>) -> Result {
    size.set_count_or_undefined(inspect(datatype, |layout| layout.size())? as i64)
}

pub fn get_extent<C: Count>(datatype: MPI_Datatype, lower_bound: Out<C>, extent: Out<C>) -> Result {
    inspect(datatype, |layout| {
        lower_bound.set_count_or_undefined(layout.lower_bound())?;
        extent.set_count_or_undefined(layout.extent())
    })?
}

pub fn get_true_extent<C: Count>(datatype: MPI_Datatype, lower_bound: Out<C>, extent: Out<C>) -> Result {
    inspect(datatype, |layout| {
        lower_bound.set_count_or_undefined(layout.true_lower_bound())?;
        extent.set_count_or_undefined(layout.true_extent() as i64)
    })?
}

pub fn extent(datatype: MPI_Datatype, extent: Out<MPI_Aint>) -> Result {
    extent.set_count(inspect(datatype, |layout| layout.extent())?)
}

pub fn lower_bound(datatype: MPI_Datatype, bound: Out<MPI_Aint>) -> Result {
    bound.set_count(inspect(datatype, |layout| layout.lower_bound())?)
}

pub fn upper_bound(datatype: MPI_Datatype, bound: Out<MPI_Aint>) -> Result {
    bound.set_count(inspect(datatype, |layout| layout.upper_bound())?)
}

/// Only the named pairs exist.
pub fn get_value_index(value: MPI_Datatype, index: MPI_Datatype, pair: Out<MPI_Datatype>) -> Result {
    [value, index].into_iter().try_for_each(|datatype| inspect(datatype, |_| ()))?;
    pair.set(match (value, index) {
        (MPI_SHORT, MPI_INT) => MPI_SHORT_INT,
        (MPI_INT, MPI_INT) => MPI_2INT,
        (MPI_LONG, MPI_INT) => MPI_LONG_INT,
        (MPI_FLOAT, MPI_INT) => MPI_FLOAT_INT,
        (MPI_DOUBLE, MPI_INT) => MPI_DOUBLE_INT,
        (MPI_LONG_DOUBLE, MPI_INT) => MPI_LONG_DOUBLE_INT,
        (MPI_INTEGER, MPI_INTEGER) => MPI_2INTEGER,
        (MPI_REAL, MPI_REAL) => MPI_2REAL,
        (MPI_DOUBLE_PRECISION, MPI_DOUBLE_PRECISION) => MPI_2DOUBLE_PRECISION,
        _ => MPI_DATATYPE_NULL,
    })
}

pub fn get_address(location: *const c_void, address: Out<MPI_Aint>) -> Result {
    address.set(location.expose_provenance().cast_signed())
}

pub fn address_add(base: MPI_Aint, displacement: MPI_Aint) -> MPI_Aint {
    base.wrapping_add(displacement)
}

pub fn address_diff(address: MPI_Aint, other: MPI_Aint) -> MPI_Aint {
    address.wrapping_sub(other)
}

fn report(count: Option<u64>, to: Out<impl Count>) -> Result {
    to.set_count_or_undefined(count.and_then(|count| count.try_into().ok()).unwrap_or(MPI_UNDEFINED.into()))
}

pub fn get_count(status: In<MPI_Status>, datatype: MPI_Datatype, count: Out<impl Count>) -> Result {
    let (bytes, size) = (status.get()?.bytes(), inspect(datatype, |layout| layout.size())?);
    report(bytes.is_multiple_of(size).then(|| bytes / size.max(1)), count)
}

pub fn get_elements(status: In<MPI_Status>, datatype: MPI_Datatype, count: Out<impl Count>) -> Result {
    let bytes = status.get()?.bytes();
    report(inspect(datatype, |layout| layout.primitives_in(bytes))?, count)
}

pub fn set_elements(status: Out<MPI_Status>, datatype: MPI_Datatype, count: MPI_Count) -> Result {
    let count = checked_count(count)?;
    let Some(bytes) = inspect(datatype, |layout| layout.bytes_in(count))? else {
        bail!(MPI_ERR_COUNT, "no message of this datatype can hold {count} basic elements; lower the count");
    };
    status.set_bytes(bytes)
}
