//! Reduction operations, predefined and the program's own.

use crate::datatype;
use crate::prelude::*;
use crate::table::Table;
use dunlin_core::raw::{self, Combiner};
use dunlin_core::reduce::{Cpu, Kernel, Op};
use std::mem;
use std::sync::LazyLock;

/// An operation on one datatype. It is a copy, so it outlives `MPI_Op_free`.
#[derive(Clone, Copy, Debug)]
enum Reduction {
    Kernel(Kernel),
    User(UserOp),
}

#[derive(Clone, Copy, Debug)]
struct UserOp {
    function: UserFunction,
    commutative: bool,
}

#[derive(Clone, Copy, Debug)]
enum UserFunction {
    Int(MPI_User_function),
    Large(MPI_User_function_c),
}

static OPS: Table<MPI_Op, UserOp> = Table::new();
static CPU: LazyLock<Cpu> = LazyLock::new(Cpu::detect);

#[inline]
fn predefined(op: MPI_Op) -> Option<Op> {
    Some(match op {
        MPI_SUM => Op::Sum,
        MPI_PROD => Op::Product,
        MPI_MIN => Op::Min,
        MPI_MAX => Op::Max,
        MPI_LAND => Op::LogicalAnd,
        MPI_LOR => Op::LogicalOr,
        MPI_LXOR => Op::LogicalXor,
        MPI_BAND => Op::BitAnd,
        MPI_BOR => Op::BitOr,
        MPI_BXOR => Op::BitXor,
        MPI_MINLOC => Op::MinLoc,
        MPI_MAXLOC => Op::MaxLoc,
        _ => return None,
    })
}

fn is_one_sided(op: MPI_Op) -> bool {
    op == MPI_REPLACE || op == MPI_NO_OP
}

/// What reduces a committed `datatype` by `op`. It takes no lock.
#[inline]
fn resolve(op: MPI_Op, datatype: MPI_Datatype) -> Result<Reduction> {
    let kind = datatype::kind(datatype)?;
    match predefined(op) {
        Some(known) => match kind.and_then(|kind| Kernel::find(known, kind, *CPU)) {
            Some(kernel) => Ok(Reduction::Kernel(kernel)),
            None => Err(undefined(op, datatype)),
        },
        None if is_one_sided(op) => {
            let name = op.name().unwrap_or_default();
            bail!(MPI_ERR_OP, "{name} is for one-sided calls; pass an operation that reduces")
        }
        // SAFETY: a program may not free a handle while it is passing it to a call.
        None => Ok(Reduction::User(*unsafe { OPS.peek(op) }?)),
    }
}

/// What a collective reduces a committed `datatype` with. The collective must hold the datatype.
#[inline]
pub fn combiner(op: MPI_Op, datatype: MPI_Datatype) -> Result<Combiner> {
    Ok(match resolve(op, datatype)? {
        Reduction::Kernel(kernel) => Combiner::Kernel(kernel),
        Reduction::User(UserOp { function, .. }) => Combiner::User(function.on(datatype)),
    })
}

/// # Safety
/// `state` must come from [`UserFunction::on`], and the rest be as for [`UserFunction::call`].
unsafe extern "C" fn combine<const LARGE: bool>(
    state: &[usize; 2],
    input: *const u8,
    inout: *mut u8,
    count: usize,
) {
    let (address, datatype) = (std::ptr::with_exposed_provenance::<()>(state[0]), MPI_Datatype(state[1]));
    // SAFETY: `on` chose `LARGE` by the type of the function whose address it took.
    unsafe {
        let function = if LARGE {
            UserFunction::Large(mem::transmute::<*const (), MPI_User_function_c>(address))
        } else {
            UserFunction::Int(mem::transmute::<*const (), MPI_User_function>(address))
        };
        function.call(input, inout, count as u64, datatype);
    }
}

#[cold]
fn undefined(op: MPI_Op, datatype: MPI_Datatype) -> Failure {
    let (op, datatype) = (op.name().unwrap_or_default(), datatype.name().unwrap_or("this derived datatype"));
    failure!(MPI_ERR_OP, "{op} is not defined on {datatype}; change the datatype, or use MPI_Op_create")
}

impl UserFunction {
    fn on(self, datatype: MPI_Datatype) -> raw::UserFunction {
        // SAFETY: the program gave the function for reducing this datatype, which the collective holds.
        unsafe {
            match self {
                Self::Int(function) => {
                    raw::UserFunction::new(combine::<false>, [function as usize, datatype.0])
                }
                Self::Large(function) => {
                    raw::UserFunction::new(combine::<true>, [function as usize, datatype.0])
                }
            }
        }
    }

    /// Sets `inout[i]` to `input[i] op inout[i]`, in several calls if `count` does not fit the function's.
    ///
    /// # Safety
    /// Both must be the addresses of `count` elements of `datatype`. The function may call MPI, so no
    /// lock may be held.
    unsafe fn call(self, input: *const u8, inout: *mut u8, count: u64, datatype: MPI_Datatype) {
        let most = if matches!(self, Self::Int(_)) { c_int::MAX as usize } else { MPI_Count::MAX as usize };
        let extent = if count > most as u64 {
            datatype::inspect(datatype, |layout| layout.extent()).unwrap_or(0)
        } else {
            0
        };
        for done in (0..count).step_by(most) {
            let (len, offset) = ((count - done).min(most as u64), (done as i64 * extent) as isize);
            let (input, inout) =
                (input.cast_mut().wrapping_offset(offset).cast(), inout.wrapping_offset(offset).cast());
            // SAFETY: the caller's promise, and the program's that the function is what its type says.
            unsafe {
                match self {
                    Self::Int(function) => function(input, inout, &mut (len as c_int), &mut { datatype }),
                    Self::Large(function) => {
                        function(input, inout, &mut (len as MPI_Count), &mut { datatype })
                    }
                }
            }
        }
    }
}

fn insert(function: Option<UserFunction>, commutative: c_int, op: Out<MPI_Op>) -> Result {
    let Some(function) = function else { bail!(MPI_ERR_ARG, "`user_fn` is a null pointer; pass a function") };
    op.set_with(|| OPS.insert(UserOp { function, commutative: commutative != 0 }))
}

pub fn create(function: Option<MPI_User_function>, commutative: c_int, op: Out<MPI_Op>) -> Result {
    insert(function.map(UserFunction::Int), commutative, op)
}

pub fn create_c(function: Option<MPI_User_function_c>, commutative: c_int, op: Out<MPI_Op>) -> Result {
    insert(function.map(UserFunction::Large), commutative, op)
}

pub fn free(op: Out<MPI_Op>) -> Result {
    OPS.free_and_null(op)
}

pub fn commutative(op: MPI_Op, flag: Out<c_int>) -> Result {
    flag.set((predefined(op).is_some() || (!is_one_sided(op) && OPS.get(op)?.commutative)).into())
}

/// # Safety
/// Both buffers must hold `count` elements, and must not overlap.
pub unsafe fn reduce_local(
    input: *const c_void,
    inout: *mut c_void,
    count: MPI_Count,
    datatype: MPI_Datatype,
    op: MPI_Op,
) -> Result {
    let reduction = resolve(op, datatype)?;
    // SAFETY: the caller vouches for the buffers, and `resolve` chose the kernel for their datatype.
    unsafe {
        datatype::buffer(input, count, datatype)?;
        if datatype::buffer_mut(inout, count, datatype)?.is_empty() {
            return Ok(());
        }
        ensure!(input != inout, MPI_ERR_BUFFER, "`inbuf` and `inoutbuf` are the same buffer; pass two");
        let (input, inout) = (input.cast(), inout.cast());
        match reduction {
            Reduction::Kernel(kernel) => kernel.apply(input, inout, inout, count as usize),
            Reduction::User(UserOp { function, .. }) => function.call(input, inout, count as u64, datatype),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::datatype::tests::{class, get, out};

    fn reduce<T, const N: usize>(
        op: MPI_Op,
        datatype: MPI_Datatype,
        input: [T; N],
        mut inout: [T; N],
    ) -> Result<[T; N]> {
        // SAFETY: each test names the datatype of `T`.
        unsafe { reduce_local(input.as_ptr().cast(), inout.as_mut_ptr().cast(), N as i64, datatype, op) }?;
        Ok(inout)
    }

    #[test]
    fn predefined_operations_apply_only_where_they_are_defined() {
        assert_eq!(reduce(MPI_SUM, MPI_DOUBLE, [1.0, 2.0], [0.5, 4.0]).unwrap(), [1.5, 6.0]);
        assert_eq!(
            reduce(MPI_MINLOC, MPI_2INT, [[4, 1], [2, 9]], [[4, 3], [7, 0]]).unwrap(),
            [[4, 1], [2, 9]]
        );
        let copy = get(|new| datatype::dup(MPI_UNSIGNED, new));
        assert_eq!(reduce(MPI_MAX, copy, [u32::MAX], [1]).unwrap(), [u32::MAX]);
        for (op, datatype) in [
            (MPI_BAND, MPI_FLOAT),
            (MPI_SUM, MPI_BYTE),
            (MPI_MAXLOC, MPI_INT),
            (MPI_REPLACE, MPI_INT),
            (MPI_OP_NULL, MPI_INT),
        ] {
            assert_eq!(class(resolve(op, datatype)), MPI_ERR_OP);
        }
        assert_eq!(class(resolve(MPI_SUM, MPI_DATATYPE_NULL)), MPI_ERR_TYPE);
        assert_eq!(class(free(out(&mut { MPI_SUM }))), MPI_ERR_OP);
    }

    #[test]
    fn a_user_function_gets_its_operands_in_order() {
        unsafe extern "C" fn subtract(
            input: *mut c_void,
            inout: *mut c_void,
            len: *mut c_int,
            _: *mut MPI_Datatype,
        ) {
            // SAFETY: the test passes arrays of `int`.
            unsafe {
                for at in 0..*len as usize {
                    let inout = inout.cast::<c_int>().add(at);
                    *inout = *input.cast::<c_int>().add(at) - *inout;
                }
            }
        }
        let op = get(|op| create(Some(subtract), 0, op));
        assert_eq!([op, MPI_SUM, MPI_NO_OP].map(|op| get(|flag| commutative(op, flag))), [0, 1, 0]);
        assert_eq!(reduce(op, MPI_INT, [5, 7], [1, 2]).unwrap(), [4, 5]);
        free(out(&mut { op })).unwrap();
        assert_eq!(class(resolve(op, MPI_INT)), MPI_ERR_OP);
    }
}
