//! Error classes, codes and strings.
//!
//! The library's own codes are plain classes, since many programs compare the two directly. The
//! details go by another route: each thread keeps its latest message of each class for
//! `MPI_Error_string`.

use crate::prelude::*;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, Ordering};

/// The value of the attribute `MPI_LASTUSEDCODE`: the largest class.
pub static LAST_USED: AtomicI32 = AtomicI32::new(MPI_ERR_LASTCODE);

/// The program's own classes and codes, all above `MPI_ERR_LASTCODE`.
static ADDED: Mutex<BTreeMap<c_int, Added>> = Mutex::new(BTreeMap::new());

thread_local! {
    static LATEST: RefCell<BTreeMap<c_int, String>> = const { RefCell::new(BTreeMap::new()) };
}

struct Added {
    /// A class is its own class.
    class: c_int,
    string: Option<Vec<u8>>,
}

/// Keeps a message for `MPI_Error_string`. Raising a failure does this; so should a call that puts
/// a failure's code in a status.
pub fn remember(code: c_int, text: &str) {
    if predefined(code).is_some() {
        // A thread that is exiting has nowhere to keep it.
        let _ = LATEST.try_with(|latest| latest.borrow_mut().insert(code, text.to_owned()));
    }
}

/// What a code means, whichever call gave it.
pub fn meaning(code: c_int) -> Result<Vec<u8>> {
    match predefined(code) {
        Some(text) => Ok(text.into()),
        None => Ok(added(&mut lock(&ADDED), code)?.string.clone().unwrap_or_default()),
    }
}

pub fn string(code: c_int, string: Out<c_char>, length: Out<c_int>) -> Result {
    let mut text = meaning(code)?;
    if let Ok(Some(latest)) = LATEST.try_with(|latest| latest.borrow().get(&code).cloned()) {
        text.extend(format!("; most recently in {latest}").bytes());
    }
    // SAFETY: the standard has the caller provide `MPI_MAX_ERROR_STRING` bytes.
    length.set(unsafe { string.set_string(&text, MPI_MAX_ERROR_STRING) }?)
}

pub fn class(code: c_int, class: Out<c_int>) -> Result {
    class.set(class_of(&mut lock(&ADDED), code)?)
}

pub fn add_class(class: Out<c_int>) -> Result {
    class.set_with(|| {
        let class = add(&mut lock(&ADDED), None)?;
        LAST_USED.fetch_max(class, Ordering::Relaxed);
        Ok(class)
    })
}

pub fn add_code(class: c_int, code: Out<c_int>) -> Result {
    let mut all = lock(&ADDED);
    ensure!(
        class != MPI_SUCCESS && class_of(&mut all, class)? == class,
        MPI_ERR_ARG,
        "{class} is no error class; pass a predefined one or one from MPI_Add_error_class"
    );
    code.set_with(|| add(&mut all, Some(class)))
}

pub fn add_string(code: c_int, string: In<c_char>) -> Result {
    let string = string.bytes()?;
    let length = string.len();
    ensure!(
        length < MPI_MAX_ERROR_STRING as usize,
        MPI_ERR_ARG,
        "the string has {length} characters; keep it below MPI_MAX_ERROR_STRING ({MPI_MAX_ERROR_STRING})"
    );
    added(&mut lock(&ADDED), code)?.string = Some(string.to_vec());
    Ok(())
}

pub fn remove_string(code: c_int) -> Result {
    let removed = added(&mut lock(&ADDED), code)?.string.take();
    ensure!(removed.is_some(), MPI_ERR_ARG, "error code {code} has no string to remove");
    Ok(())
}

pub fn remove_code(code: c_int) -> Result {
    let mut all = lock(&ADDED);
    ensure!(removable(&mut all, code)? != code, MPI_ERR_ARG, "{code} is a class; use MPI_Remove_error_class");
    all.remove(&code);
    Ok(())
}

pub fn remove_class(class: c_int) -> Result {
    let mut all = lock(&ADDED);
    ensure!(
        removable(&mut all, class)? == class,
        MPI_ERR_ARG,
        "{class} is a code; use MPI_Remove_error_code"
    );
    if let Some((&code, _)) = all.iter().find(|(code, added)| **code != class && added.class == class) {
        bail!(MPI_ERR_ARG, "error class {class} still has the code {code}; remove that first");
    }
    all.remove(&class);
    let last = all.iter().rev().find(|(code, added)| **code == added.class);
    LAST_USED.store(last.map_or(MPI_ERR_LASTCODE, |(class, _)| *class), Ordering::Relaxed);
    Ok(())
}

fn add(all: &mut BTreeMap<c_int, Added>, class: Option<c_int>) -> Result<c_int> {
    let last = all.last_key_value().map_or(MPI_ERR_LASTCODE, |(code, _)| *code);
    ensure!(last < c_int::MAX, MPI_ERR_NO_MEM, "the error codes have run out; remove the newest ones");
    all.insert(last + 1, Added { class: class.unwrap_or(last + 1), string: None });
    Ok(last + 1)
}

fn added(all: &mut BTreeMap<c_int, Added>, code: c_int) -> Result<&mut Added> {
    ensure!(
        predefined(code).is_none(),
        MPI_ERR_ARG,
        "error code {code} is predefined; pass one that you added"
    );
    all.get_mut(&code)
        .ok_or_else(|| failure!(MPI_ERR_ARG, "{code} is no error code; check whether it was removed"))
}

fn class_of(all: &mut BTreeMap<c_int, Added>, code: c_int) -> Result<c_int> {
    if predefined(code).is_some() { Ok(code) } else { Ok(added(all, code)?.class) }
}

/// The class of a code that has no string left.
fn removable(all: &mut BTreeMap<c_int, Added>, code: c_int) -> Result<c_int> {
    let added = added(all, code)?;
    ensure!(added.string.is_none(), MPI_ERR_ARG, "error code {code} still has a string; remove that first");
    Ok(added.class)
}

macro_rules! classes {
    ($($class:ident $meaning:literal)*) => {
        fn predefined(code: c_int) -> Option<&'static str> {
            match code {
                $($class => Some(concat!(stringify!($class), ": ", $meaning)),)*
                _ => None,
            }
        }
    };
}

classes! {
    MPI_SUCCESS "no error"
    MPI_ERR_BUFFER "invalid buffer"
    MPI_ERR_COUNT "invalid count"
    MPI_ERR_TYPE "invalid datatype"
    MPI_ERR_TAG "invalid tag"
    MPI_ERR_COMM "invalid communicator"
    MPI_ERR_RANK "invalid rank"
    MPI_ERR_REQUEST "invalid request"
    MPI_ERR_ROOT "invalid root"
    MPI_ERR_GROUP "invalid group"
    MPI_ERR_OP "invalid operation"
    MPI_ERR_TOPOLOGY "invalid topology"
    MPI_ERR_DIMS "invalid dimensions"
    MPI_ERR_ARG "invalid argument"
    MPI_ERR_UNKNOWN "unknown error"
    MPI_ERR_TRUNCATE "message truncated"
    MPI_ERR_OTHER "error of no other class"
    MPI_ERR_INTERN "fault in the MPI library"
    MPI_ERR_PENDING "request still pending"
    MPI_ERR_IN_STATUS "the statuses hold the errors"
    MPI_ERR_ACCESS "permission denied"
    MPI_ERR_AMODE "invalid access mode"
    MPI_ERR_ASSERT "invalid assertion"
    MPI_ERR_BAD_FILE "invalid file name"
    MPI_ERR_BASE "invalid base address"
    MPI_ERR_CONVERSION "a data conversion function failed"
    MPI_ERR_DISP "invalid displacement"
    MPI_ERR_DUP_DATAREP "data representation already registered"
    MPI_ERR_FILE_EXISTS "file exists"
    MPI_ERR_FILE_IN_USE "file in use"
    MPI_ERR_FILE "invalid file handle"
    MPI_ERR_INFO_KEY "invalid info key"
    MPI_ERR_INFO_NOKEY "no such info key"
    MPI_ERR_INFO_VALUE "invalid info value"
    MPI_ERR_INFO "invalid info object"
    MPI_ERR_IO "input or output failed"
    MPI_ERR_KEYVAL "invalid keyval"
    MPI_ERR_LOCKTYPE "invalid lock type"
    MPI_ERR_NAME "no such service name"
    MPI_ERR_NO_MEM "out of memory"
    MPI_ERR_NOT_SAME "the ranks of a collective call disagree"
    MPI_ERR_NO_SPACE "out of storage space"
    MPI_ERR_NO_SUCH_FILE "no such file"
    MPI_ERR_PORT "invalid port name"
    MPI_ERR_QUOTA "quota exceeded"
    MPI_ERR_READ_ONLY "file is read-only"
    MPI_ERR_RMA_ATTACH "memory cannot be attached"
    MPI_ERR_RMA_CONFLICT "conflicting accesses to a window"
    MPI_ERR_RMA_RANGE "access outside the window"
    MPI_ERR_RMA_SHARED "memory cannot be shared"
    MPI_ERR_RMA_SYNC "one-sided calls wrongly synchronised"
    MPI_ERR_SERVICE "invalid service name"
    MPI_ERR_SIZE "invalid size"
    MPI_ERR_SPAWN "processes could not be started"
    MPI_ERR_UNSUPPORTED_DATAREP "unsupported data representation"
    MPI_ERR_UNSUPPORTED_OPERATION "unsupported operation"
    MPI_ERR_WIN "invalid window"
    MPI_ERR_RMA_FLAVOR "wrong flavour of window"
    MPI_ERR_PROC_ABORTED "a peer process has ended"
    MPI_ERR_VALUE_TOO_LARGE "value too large to store"
    MPI_ERR_SESSION "invalid session"
    MPI_ERR_ERRHANDLER "invalid error handler"
    MPI_ERR_ABI "ABI setting refused"
    MPI_T_ERR_CANNOT_INIT "the tool interface cannot start"
    MPI_T_ERR_NOT_ACCESSIBLE "not accessible at present"
    MPI_T_ERR_NOT_INITIALIZED "the tool interface is not initialised"
    MPI_T_ERR_NOT_SUPPORTED "not supported by the tool interface"
    MPI_T_ERR_MEMORY "out of memory"
    MPI_T_ERR_INVALID "invalid argument"
    MPI_T_ERR_INVALID_INDEX "invalid index"
    MPI_T_ERR_INVALID_ITEM "invalid item"
    MPI_T_ERR_INVALID_SESSION "invalid performance session"
    MPI_T_ERR_INVALID_HANDLE "invalid handle"
    MPI_T_ERR_INVALID_NAME "no such name"
    MPI_T_ERR_OUT_OF_HANDLES "out of handles"
    MPI_T_ERR_OUT_OF_SESSIONS "out of performance sessions"
    MPI_T_ERR_CVAR_SET_NOT_NOW "the variable cannot be set at present"
    MPI_T_ERR_CVAR_SET_NEVER "the variable cannot be set"
    MPI_T_ERR_PVAR_NO_WRITE "the variable cannot be written or reset"
    MPI_T_ERR_PVAR_NO_STARTSTOP "the variable cannot be started or stopped"
    MPI_T_ERR_PVAR_NO_ATOMIC "the variable cannot be read and reset at once"
    MPI_ERR_LASTCODE "last predefined error code"
}
