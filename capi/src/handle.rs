//! What all handles have in common.
//!
//! A predefined handle is below 1,024. Any other is the id of an object in a pool or a
//! [`Table`](crate::table::Table): a generation from 1 to 255, above 23 bits of slot.

use crate::prelude::*;

pub const SLOT_BITS: u32 = 23;

pub trait Handle: Copy + Eq + Send + Sync + 'static {
    const NULL: Self;
    /// The error class of a bad handle.
    const CLASS: c_int;
    /// What messages call the object.
    const NOUN: &str;

    fn from_bits(bits: usize) -> Self;

    fn bits(self) -> usize;

    /// The name of a predefined handle. Of two, it is the later in the table, which is the older in MPI.
    fn name(self) -> Option<&'static str>;

    #[inline(always)]
    fn from_id(id: u32) -> Self {
        Self::from_bits(id as usize)
    }

    /// The handle in 32 bits. Garbage that does not fit gives 0, which is no object's id.
    #[inline(always)]
    fn id(self) -> u32 {
        u32::try_from(self.bits()).unwrap_or(0)
    }

    /// The handle as an id in one of the engine's pools, if it can be one.
    #[inline(always)]
    fn engine_id(self) -> Option<u32> {
        (1 << SLOT_BITS..1 << 31).contains(&self.bits()).then_some(self.bits() as u32)
    }

    /// The failure for a handle that names no object which the call can use.
    #[cold]
    #[inline(never)]
    fn invalid(self) -> Failure {
        let (noun, bits) = (Self::NOUN, self.bits());
        match self.name() {
            Some(name) if self == Self::NULL => {
                failure!(Self::CLASS, "the {noun} is {name}; pass one that was created and is not yet freed")
            }
            Some(name) => failure!(Self::CLASS, "the {noun} {name} is predefined; pass one that you created"),
            None if self.engine_id().is_some() => {
                failure!(Self::CLASS, "the {noun} {bits:#x} does not exist; check whether it was freed")
            }
            None => failure!(Self::CLASS, "{bits:#x} is no {noun}; check that the variable was set"),
        }
    }
}

macro_rules! handles {
    ($($handle:ident: $null:ident, $class:ident, $noun:literal;)*) => {$(
        impl Handle for $handle {
            const NULL: Self = $null;
            const CLASS: c_int = $class;
            const NOUN: &str = $noun;

            #[inline(always)]
            fn from_bits(bits: usize) -> Self {
                Self(bits)
            }

            #[inline(always)]
            fn bits(self) -> usize {
                self.0
            }

            fn name(self) -> Option<&'static str> {
                Self::PREDEFINED.iter().rfind(|(handle, _)| *handle == self).map(|(_, name)| *name)
            }
        }
    )*};
}

handles! {
    MPI_Comm: MPI_COMM_NULL, MPI_ERR_COMM, "communicator";
    MPI_Datatype: MPI_DATATYPE_NULL, MPI_ERR_TYPE, "datatype";
    MPI_Errhandler: MPI_ERRHANDLER_NULL, MPI_ERR_ERRHANDLER, "error handler";
    MPI_File: MPI_FILE_NULL, MPI_ERR_FILE, "file";
    MPI_Group: MPI_GROUP_NULL, MPI_ERR_GROUP, "group";
    MPI_Info: MPI_INFO_NULL, MPI_ERR_INFO, "info object";
    MPI_Message: MPI_MESSAGE_NULL, MPI_ERR_REQUEST, "message";
    MPI_Op: MPI_OP_NULL, MPI_ERR_OP, "operation";
    MPI_Request: MPI_REQUEST_NULL, MPI_ERR_REQUEST, "request";
    MPI_Session: MPI_SESSION_NULL, MPI_ERR_SESSION, "session";
    MPI_T_cvar_handle: MPI_T_CVAR_HANDLE_NULL, MPI_T_ERR_INVALID_HANDLE, "control variable handle";
    MPI_T_pvar_handle: MPI_T_PVAR_HANDLE_NULL, MPI_T_ERR_INVALID_HANDLE, "performance variable";
    MPI_T_pvar_session: MPI_T_PVAR_SESSION_NULL, MPI_T_ERR_INVALID_SESSION, "performance session";
    MPI_Win: MPI_WIN_NULL, MPI_ERR_WIN, "window";
}

pub fn to_int(handle: impl Handle) -> c_int {
    handle.id().cast_signed()
}

pub fn from_int<H: Handle>(value: c_int) -> H {
    H::from_id(value.cast_unsigned())
}
