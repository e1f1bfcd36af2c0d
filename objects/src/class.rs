//! The error classes, with the numbers that they have in the ABI.

/// An error class, a code that the program has added, or whatever one of its callbacks returned.
pub type Code = i32;

pub const SUCCESS: Code = 0;
include!(concat!(env!("OUT_DIR"), "/classes.rs"));

macro_rules! classes {
    ($($prefix:literal { $($class:ident $meaning:literal)* })*) => {
        /// The name of a predefined class, and what it means.
        #[allow(unreachable_patterns, reason = "in the standard ABI, a failed process is an aborted one")]
        pub fn describe(code: Code) -> Option<String> {
            match code {
                $($($class => Some(format!("{}{}: {}", $prefix, stringify!($class).trim_start_matches("T_"), $meaning)),)*)*
                _ => None,
            }
        }
    };
}

classes! {
    "MPI_" {
        SUCCESS "no error"
    }
    "MPI_ERR_" {
        BUFFER "invalid buffer"
        COUNT "invalid count"
        TYPE "invalid datatype"
        TAG "invalid tag"
        COMM "invalid communicator"
        RANK "invalid rank"
        REQUEST "invalid request"
        ROOT "invalid root"
        GROUP "invalid group"
        OP "invalid operation"
        TOPOLOGY "invalid topology"
        DIMS "invalid dimensions"
        ARG "invalid argument"
        UNKNOWN "unknown error"
        TRUNCATE "message truncated"
        OTHER "error of no other class"
        INTERN "fault in the MPI library"
        PENDING "request still pending"
        IN_STATUS "the statuses hold the errors"
        ACCESS "permission denied"
        AMODE "invalid access mode"
        ASSERT "invalid assertion"
        BAD_FILE "invalid file name"
        BASE "invalid base address"
        CONVERSION "a data conversion function failed"
        DISP "invalid displacement"
        DUP_DATAREP "data representation already registered"
        FILE_EXISTS "file exists"
        FILE_IN_USE "file in use"
        FILE "invalid file handle"
        INFO_KEY "invalid info key"
        INFO_NOKEY "no such info key"
        INFO_VALUE "invalid info value"
        INFO "invalid info object"
        IO "input or output failed"
        KEYVAL "invalid keyval"
        LOCKTYPE "invalid lock type"
        NAME "no such service name"
        NO_MEM "out of memory"
        NOT_SAME "the ranks of a collective call disagree"
        NO_SPACE "out of storage space"
        NO_SUCH_FILE "no such file"
        PORT "invalid port name"
        QUOTA "quota exceeded"
        READ_ONLY "file is read-only"
        RMA_ATTACH "memory cannot be attached"
        RMA_CONFLICT "conflicting accesses to a window"
        RMA_RANGE "access outside the window"
        RMA_SHARED "memory cannot be shared"
        RMA_SYNC "one-sided calls wrongly synchronised"
        SERVICE "invalid service name"
        SIZE "invalid size"
        SPAWN "processes could not be started"
        UNSUPPORTED_DATAREP "unsupported data representation"
        UNSUPPORTED_OPERATION "unsupported operation"
        WIN "invalid window"
        RMA_FLAVOR "wrong flavour of window"
        PROC_ABORTED "a peer process has ended"
        VALUE_TOO_LARGE "value too large to store"
        SESSION "invalid session"
        ERRHANDLER "invalid error handler"
        ABI "ABI setting refused"
        LASTCODE "last predefined error code"
    }
    "MPIX_ERR_" {
        PROC_FAILED "a peer process has failed"
        PROC_FAILED_PENDING "a possible sender has failed, and the receive is still pending"
        REVOKED "the communicator has been revoked"
    }
    "MPI_T_ERR_" {
        T_CANNOT_INIT "the tool interface cannot start"
        T_NOT_ACCESSIBLE "not accessible at present"
        T_NOT_INITIALIZED "the tool interface is not initialised"
        T_NOT_SUPPORTED "not supported by the tool interface"
        T_MEMORY "out of memory"
        T_INVALID "invalid argument"
        T_INVALID_INDEX "invalid index"
        T_INVALID_ITEM "invalid item"
        T_INVALID_SESSION "invalid performance session"
        T_INVALID_HANDLE "invalid handle"
        T_INVALID_NAME "no such name"
        T_OUT_OF_HANDLES "out of handles"
        T_OUT_OF_SESSIONS "out of performance sessions"
        T_CVAR_SET_NOT_NOW "the variable cannot be set at present"
        T_CVAR_SET_NEVER "the variable cannot be set"
        T_PVAR_NO_WRITE "the variable cannot be written or reset"
        T_PVAR_NO_STARTSTOP "the variable cannot be started or stopped"
        T_PVAR_NO_ATOMIC "the variable cannot be read and reset at once"
    }
}
