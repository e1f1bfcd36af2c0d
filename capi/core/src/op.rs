//! The operations of reductions. Each predefined one is a symbol of its own, so only those in use are linked.

use core::ffi::{c_int, c_void};
use core::ptr;

use dunlin_core::datatype::{Element, Layout};
use dunlin_core::raw::{Combiner, UserFunction};
use dunlin_core::reduce::{BitAnd, BitOr, BitXor, Combine, Cpu, Kernel, Max, Min, Product, Sum};

use crate::argument::{input, output};
use crate::failure::{Failure, Result};
use crate::instance::{Instance, enter};

type Function = unsafe extern "C" fn(*mut c_void, *const u8, *mut u8, usize);

/// C's `dunlin_op`.
#[repr(C)]
pub struct Op {
    /// [`MARK`], which tells it from one that was never filled in.
    mark: u64,
    pub layout: Layout<'static>,
    method: Method,
    padding: [u8; PADDING],
}

const BYTES: usize = 192;
const PADDING: usize = BYTES - size_of::<u64>() - size_of::<Layout>() - size_of::<Method>();
const MARK: u64 = u64::from_le_bytes(*b"dunlinop");
const _: () = assert!(size_of::<Op>() == BYTES && align_of::<Op>() == align_of::<u64>());

enum Method {
    Kernel(fn(Cpu) -> Kernel),
    /// With its context's address.
    User(Function, usize),
}

impl Op {
    const fn new(layout: Layout<'static>, method: Method) -> Self {
        Self { mark: MARK, layout, method, padding: [0; PADDING] }
    }

    /// # Safety
    ///
    /// As for [`input`], but it need not have been filled in.
    pub unsafe fn checked<'a>(op: *const Self) -> Result<&'a Self> {
        // SAFETY: the caller's promise. The mark comes first, and only `new` writes it.
        unsafe {
            let is_op = *input(op.cast::<u64>(), "op")? == MARK;
            is_op
                .then(|| &*op)
                .ok_or(Failure::argument("the op is neither predefined nor filled in by dunlin_op_init"))
        }
    }

    /// # Safety
    ///
    /// The result may be used only on elements of this op's layout, and while the op stays in place.
    pub unsafe fn combiner(&self, cpu: Cpu) -> Combiner {
        match self.method {
            Method::Kernel(kernel) => Combiner::Kernel(kernel(cpu)),
            Method::User(..) => {
                // SAFETY: the caller's promise is what `call` needs.
                Combiner::User(unsafe {
                    UserFunction::new(call, [ptr::from_ref(self).expose_provenance(), 0])
                })
            }
        }
    }
}

unsafe extern "C" fn call(state: &[usize; 2], left: *const u8, right: *mut u8, count: usize) {
    // SAFETY: `combiner` put the op's address there, and the arrays have the elements that its function expects.
    unsafe {
        if let Method::User(combine, context) = (*ptr::with_exposed_provenance::<Op>(state[0])).method {
            combine(ptr::with_exposed_provenance_mut(context), left, right, count);
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dunlin_op_init(
    mpi: *const Instance,
    op: *mut Op,
    element_bytes: usize,
    combine: Option<Function>,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the header's rule for instances, and `op` is ours during the call.
    unsafe {
        enter(mpi, "dunlin_op_init", &mut |_| {
            let Ok(bytes @ 1..) = i32::try_from(element_bytes) else {
                return Err(Failure::argument("an element must have from 1 to 2147483647 bytes"));
            };
            let method =
                Method::User(combine.ok_or(Failure::Pointer("combine"))?, context.expose_provenance());
            output(op, "op")?.write(Op::new(Layout::opaque(bytes as u32, 1), method));
            Ok(())
        })
    }
}

macro_rules! predefined {
    ($ops:tt on $($type:ident)*) => { $(predefined!(@one $type $ops);)* };
    (@one $type:ident [$($name:ident: $op:ident),*]) => {$(
        const _: () = {
            #[unsafe(export_name = concat!("dunlin_", stringify!($name), "_", stringify!($type)))]
            static OP: Op = Op::new(*$type::LAYOUT, Method::Kernel(<$op as Combine<$type>>::kernel));
        };
    )*};
}

predefined!([sum: Sum, prod: Product, min: Min, max: Max] on i8 i16 i32 i64 u8 u16 u32 u64 f32 f64);
predefined!([band: BitAnd, bor: BitOr, bxor: BitXor] on i8 i16 i32 i64 u8 u16 u32 u64);
