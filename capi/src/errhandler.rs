//! Error handlers, and the one that `MPI_FILE_NULL` holds.

use crate::prelude::*;
use crate::table::{Ref, Table};
use crate::{error_code, raise};
use dunlin::InitialErrhandler;
use std::mem;
use std::sync::{Mutex, Once, OnceLock};

type Function<H> = unsafe extern "C" fn(*mut H, *mut c_int, ...);

#[derive(Clone)]
pub enum Handler {
    Fatal,
    /// A job cannot go on without some of its ranks, so this ends it too.
    Abort,
    Return,
    User(Ref<MPI_Errhandler, User>),
}

pub struct User {
    /// The noun and the null handle of the kind of object that it was made for.
    kind: &'static str,
    null: usize,
    function: Function<usize>,
}

static USERS: Table<MPI_Errhandler, User> = Table::new();

/// `None` until the program chooses one.
static FOR_FILES: Mutex<Option<Handler>> = Mutex::new(None);

impl Handler {
    /// The handler of the predefined communicators at first, and of errors while MPI is not running.
    pub fn initial() -> Self {
        static INITIAL: OnceLock<InitialErrhandler> = OnceLock::new();
        match INITIAL.get_or_init(InitialErrhandler::from_env) {
            InitialErrhandler::Return => Self::Return,
            InitialErrhandler::Abort => Self::Abort,
            _ => Self::Fatal,
        }
    }

    pub fn is_fatal(&self) -> bool {
        matches!(self, Self::Fatal | Self::Abort)
    }

    /// A handler that suits objects of kind `H`.
    pub fn find<H: Handle>(handle: MPI_Errhandler) -> Result<Self> {
        let handler = Self::find_for_any(handle)?;
        if let Self::User(user) = &handler {
            let (kind, wanted) = (user.kind, H::NOUN);
            ensure!(
                kind == wanted,
                MPI_ERR_ERRHANDLER,
                "the error handler is for a {kind}; create one for a {wanted}"
            );
        }
        Ok(handler)
    }

    pub fn find_for_any(handle: MPI_Errhandler) -> Result<Self> {
        Ok(match handle {
            MPI_ERRORS_ARE_FATAL => Self::Fatal,
            MPI_ERRORS_ABORT => Self::Abort,
            MPI_ERRORS_RETURN => Self::Return,
            _ => Self::User(USERS.get(handle)?),
        })
    }

    /// A handle for the program to keep and free.
    pub fn share(&self) -> MPI_Errhandler {
        match self {
            Self::Fatal => MPI_ERRORS_ARE_FATAL,
            Self::Abort => MPI_ERRORS_ABORT,
            Self::Return => MPI_ERRORS_RETURN,
            Self::User(user) => user.share(),
        }
    }

    /// Hold no lock over this: a user's handler may call MPI.
    pub fn invoke(&self, object: impl Handle, code: c_int, text: &str) {
        self.run(|_| object.bits(), code, text);
    }

    /// For a call that failed to make the object that the handler was meant for.
    pub fn invoke_without_object(&self, code: c_int, text: &str) {
        self.run(|user| user.null, code, text);
    }

    /// What `MPI_Comm_call_errhandler` and its like do.
    pub fn invoke_for_program(&self, object: impl Handle, code: c_int, call: &str) {
        let meaning = error_code::meaning(code).unwrap_or_default();
        let meaning =
            if meaning.is_empty() { "it has no string".into() } else { String::from_utf8_lossy(&meaning) };
        self.invoke(object, code, &format!("{call}: the program raised error {code} ({meaning})"));
    }

    fn run(&self, object: impl FnOnce(&User) -> usize, mut code: c_int, text: &str) {
        match self {
            Self::Fatal | Self::Abort => raise::fatal(code, text),
            Self::Return => {}
            // SAFETY: the program gave this function for the purpose, and both pointers are to locals.
            Self::User(user) => unsafe { (user.function)(&mut object(user), &mut code) },
        }
    }
}

pub fn create<H: Handle>(function: Option<Function<H>>, handle: Out<MPI_Errhandler>) -> Result {
    const { assert!(size_of::<H>() == size_of::<usize>()) };
    let Some(function) = function else {
        bail!(MPI_ERR_ARG, "the function is a null pointer; pass a handler")
    };
    // SAFETY: the two types differ only in what a pointer points to, and a handle is a `usize`.
    let function = unsafe { mem::transmute::<Function<H>, Function<usize>>(function) };
    handle.set_with(|| USERS.insert(User { kind: H::NOUN, null: H::NULL.bits(), function }))
}

pub fn free(handle: Out<MPI_Errhandler>) -> Result {
    // `MPI_Comm_get_errhandler` may give a predefined handler, which the program must then free.
    match Handler::find_for_any(handle.get()?)? {
        Handler::User(_) => USERS.free_and_null(handle),
        _ => handle.set(MPI_ERRHANDLER_NULL),
    }
}

/// File errors return by default. Many programs never look, and would take a missing call for a
/// written file, so the first one is also printed.
pub fn raise_for_files(code: c_int, text: &str) {
    static WARNING: Once = Once::new();
    let chosen = lock(&FOR_FILES).clone();
    match chosen {
        Some(handler) => handler.invoke(MPI_FILE_NULL, code, text),
        None if code == MPI_ERR_UNSUPPORTED_OPERATION => WARNING.call_once(|| raise::say(text)),
        None => {}
    }
}

/// No file can be opened, so only `MPI_FILE_NULL` has a handler.
fn handler_of(file: MPI_File) -> Result<Handler> {
    if file == MPI_FILE_NULL {
        Ok(lock(&FOR_FILES).clone().unwrap_or(Handler::Return))
    } else {
        Err(file.invalid())
    }
}

pub fn set_for_files(file: MPI_File, handle: MPI_Errhandler) -> Result {
    handler_of(file)?;
    *lock(&FOR_FILES) = Some(Handler::find::<MPI_File>(handle)?);
    Ok(())
}

pub fn get_for_files(file: MPI_File, handle: Out<MPI_Errhandler>) -> Result {
    handle.set_with(|| Ok(handler_of(file)?.share()))
}

pub fn call_for_files(file: MPI_File, code: c_int) -> Result {
    handler_of(file).map(|handler| handler.invoke_for_program(file, code, "MPI_File_call_errhandler"))
}
