//! What C keeps with a communicator and the engine does not: error handler, name, attributes and hints.
//!
//! Every constructor calls [`create`] or [`duplicate`] once the engine has given it a handle, and
//! `MPI_Comm_free` calls [`release`] before the engine lets go. No message ever looks at a record.

use crate::attributes::{Attributes, Caching};
use crate::errhandler::Handler;
use crate::info::Info;
use crate::prelude::*;
use crate::{engine, error_code, runtime};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

/// The hints that are kept. All are promises by the program, which the engine is free not to use.
const ASSERTIONS: [&str; 5] = [
    "mpi_assert_no_any_tag",
    "mpi_assert_no_any_source",
    "mpi_assert_exact_length",
    "mpi_assert_allow_overtaking",
    "mpi_assert_strict_persistent_collective_ordering",
];

struct Record {
    handler: Mutex<Handler>,
    assertions: Mutex<[bool; ASSERTIONS.len()]>,
    attributes: Attributes<MPI_Comm>,
}

static RECORDS: LazyLock<Mutex<BTreeMap<MPI_Comm, Arc<Record>>>> = LazyLock::new(|| {
    Mutex::new([MPI_COMM_WORLD, MPI_COMM_SELF].map(|comm| (comm, Record::new(Handler::initial()))).into())
});

/// The last handler of each freed communicator, by its slot, for the requests that outlive it.
static FREED: Mutex<BTreeMap<u32, (MPI_Comm, Handler)>> = Mutex::new(BTreeMap::new());

static SELF_HAS_OWN_HANDLER: AtomicBool = AtomicBool::new(false);

impl Record {
    fn new(handler: Handler) -> Arc<Self> {
        Arc::new(Self {
            handler: Mutex::new(handler),
            assertions: Mutex::default(),
            attributes: Attributes::new(),
        })
    }

    fn find(comm: MPI_Comm) -> Result<Arc<Self>> {
        lock(&RECORDS).get(&comm).cloned().ok_or_else(|| comm.invalid())
    }

    fn handler(&self) -> Handler {
        lock(&self.handler).clone()
    }

    /// The engine passes a collective's failure on to the other ranks only if the job is to go on.
    fn set_handler(&self, comm: MPI_Comm, handler: Handler) -> Result {
        let (comm, is_fatal) = (engine::comm(comm)?, handler.is_fatal());
        let mut current = lock(&self.handler);
        engine::with(|engine| engine.set_errors_are_fatal(comm, is_fatal))?;
        *current = handler;
        Ok(())
    }

    fn take_hints(&self, hints: &Info) {
        for (assertion, key) in lock(&self.assertions).iter_mut().zip(ASSERTIONS) {
            *assertion = hints.text(key).and_then(|text| text.parse().ok()).unwrap_or(*assertion);
        }
    }
}

/// Records a new communicator, which inherits the error handler of `parent`.
pub fn create(comm: MPI_Comm, parent: MPI_Comm, hints: &Info) -> Result {
    let record = Record::new(Record::find(parent)?.handler());
    record.take_hints(hints);
    lock(&RECORDS).insert(comm, record);
    lock(&FREED).remove(&slot_of(comm));
    Ok(())
}

/// [`create`], and then the copy callbacks: the engine must not be borrowed. A failure leaves no record.
pub fn duplicate(comm: MPI_Comm, parent: MPI_Comm, hints: &Info) -> Result {
    let original = Record::find(parent)?;
    create(comm, parent, hints)?;
    original.attributes.copy_to(parent, &Record::find(comm)?.attributes, comm).inspect_err(|_| forget(comm))
}

/// Runs the delete callbacks, which may use the communicator, and drops the record. If one fails, the
/// communicator stays. The predefined communicators are refused.
pub fn release(comm: MPI_Comm) -> Result {
    if comm.name().is_some() {
        return Err(comm.invalid().on(comm));
    }
    Record::find(comm)?.attributes.clear(comm).map_err(|failure| failure.on(comm))?;
    forget(comm);
    Ok(())
}

/// The part of a handle that tells live communicators apart.
fn slot_of(comm: MPI_Comm) -> u32 {
    comm.engine_id().unwrap_or(0) % (1 << 23)
}

fn forget(comm: MPI_Comm) {
    let record = lock(&RECORDS).remove(&comm);
    if let Some(handler) = record.map(|record| record.handler()) {
        lock(&FREED).insert(slot_of(comm), (comm, handler));
    }
    crate::comm::spawn::forget_if_parent(comm);
}

/// The first step of `MPI_Finalize`, while all of MPI still works: libraries clean up in the delete
/// callbacks of `MPI_COMM_SELF`.
pub fn finalize() -> Result {
    [MPI_COMM_SELF, MPI_COMM_WORLD].into_iter().try_for_each(|comm| {
        comm.with_cache(|attributes| attributes.clear(comm)).map_err(|failure| failure.on(comm))
    })
}

/// It may be called while the engine is borrowed.
pub fn handler_if_freed(comm: MPI_Comm) -> Option<Handler> {
    lock(&FREED).get(&slot_of(comm)).filter(|(freed, _)| *freed == comm).map(|(_, handler)| handler.clone())
}

/// Who hears of an error on `comm`, which may be null or invalid. `MPI_COMM_SELF` then does, as the standard says,
/// once the program has set its handler. Until then `MPI_COMM_WORLD` does, as it did before MPI-4.0.
pub fn handler_for(comm: MPI_Comm) -> (MPI_Comm, Handler) {
    let of = |comm| Some((comm, Record::find(comm).ok()?.handler()));
    let stand_in = if SELF_HAS_OWN_HANDLER.load(Ordering::Relaxed) { MPI_COMM_SELF } else { MPI_COMM_WORLD };
    let found = of(comm).or_else(|| of(stand_in)).filter(|_| runtime::is_running());
    found.unwrap_or_else(|| (MPI_COMM_SELF, Handler::initial()))
}

impl Caching for MPI_Comm {
    fn with_cache<R>(self, action: impl FnOnce(&Attributes<Self>) -> Result<R>) -> Result<R> {
        action(&Record::find(self)?.attributes)
    }

    /// The standard puts these on `MPI_COMM_WORLD`. Libraries ask any communicator, so all answer.
    fn predefined(self, keyval: c_int) -> Option<Option<*mut c_void>> {
        static APPNUM: OnceLock<Option<c_int>> = OnceLock::new();
        static UNIVERSE_SIZE: OnceLock<Option<c_int>> = OnceLock::new();
        let value: Option<&'static c_int> = match keyval {
            MPI_TAG_UB => Some(&c_int::MAX),
            MPI_HOST => Some(&MPI_PROC_NULL),
            MPI_IO => Some(&MPI_ANY_SOURCE),
            MPI_WTIME_IS_GLOBAL => Some(&0),
            MPI_APPNUM => APPNUM.get_or_init(runtime::appnum).as_ref(),
            MPI_UNIVERSE_SIZE => UNIVERSE_SIZE.get_or_init(runtime::universe_size).as_ref(),
            MPI_LASTUSEDCODE => return Some(Some(error_code::LAST_USED.as_ptr().cast())),
            _ => return None,
        };
        Some(value.map(|value| std::ptr::from_ref(value).cast_mut().cast()))
    }
}

pub fn set_errhandler(comm: MPI_Comm, handler: MPI_Errhandler) -> Result {
    let record = Record::find(comm)?;
    record.set_handler(comm, Handler::find::<MPI_Comm>(handler)?)?;
    SELF_HAS_OWN_HANDLER.fetch_or(comm == MPI_COMM_SELF, Ordering::Relaxed);
    Ok(())
}

pub fn get_errhandler(comm: MPI_Comm, handler: Out<MPI_Errhandler>) -> Result {
    handler.set_with(|| Ok(Record::find(comm)?.handler().share()))
}

pub fn call_errhandler(comm: MPI_Comm, code: c_int) -> Result {
    Record::find(comm)
        .map(|record| record.handler().invoke_for_program(comm, code, "MPI_Comm_call_errhandler"))
}

pub fn set_info(comm: MPI_Comm, hints: MPI_Info) -> Result {
    Record::find(comm)?.take_hints(&Info::hints(hints)?);
    Ok(())
}

pub fn get_info(comm: MPI_Comm, used: Out<MPI_Info>) -> Result {
    let assertions = *lock(&Record::find(comm)?.assertions);
    let mut info = Info::default();
    for (key, assertion) in ASSERTIONS.into_iter().zip(assertions) {
        info.set(key, assertion.to_string());
    }
    info.set("mpi_memory_alloc_kinds", "mpi,system");
    info.give(used)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::attributes;
    use std::ptr;

    fn out<T: Copy>(variable: &mut T) -> Out<T> {
        // SAFETY: every use ends within the caller's statement.
        unsafe { Out::new(variable, &"out") }
    }

    fn attribute(comm: MPI_Comm, keyval: c_int) -> Option<usize> {
        let (mut value, mut flag) = (0usize, 0);
        // SAFETY: `value` is as large as a pointer.
        unsafe { attributes::get_attr(comm, keyval, (&raw mut value).cast(), out(&mut flag)) }.unwrap();
        (flag != 0).then_some(value)
    }

    #[test]
    fn a_hundred_thousand_communicators_inherit_their_handler() {
        let comms: Vec<_> = (0..100_000).map(|slot| MPI_Comm::from_id(1 << 23 | slot)).collect();
        create(comms[0], MPI_COMM_WORLD, &Info::default()).unwrap();
        *lock(&Record::find(comms[0]).unwrap().handler) = Handler::Return;
        comms.windows(2).for_each(|pair| create(pair[1], pair[0], &Info::default()).unwrap());
        for comm in comms {
            assert_eq!(Record::find(comm).unwrap().handler().share(), MPI_ERRORS_RETURN);
            release(comm).unwrap();
            assert_eq!(release(comm).unwrap_err().code(), MPI_ERR_COMM);
        }
        assert_eq!(release(MPI_COMM_WORLD).unwrap_err().code(), MPI_ERR_COMM);
    }

    #[test]
    fn duplication_copies_attributes_and_undoes_itself_when_a_callback_fails() {
        static DELETED: Mutex<Vec<(MPI_Comm, usize)>> = Mutex::new(Vec::new());
        /// Adds one to the value, but fails on 13.
        unsafe extern "C" fn copy(
            _: MPI_Comm,
            _: c_int,
            _: *mut c_void,
            value: *mut c_void,
            copied: *mut c_void,
            flag: *mut c_int,
        ) -> c_int {
            // SAFETY: a copy callback is given the addresses of a pointer and an int.
            unsafe { (*copied.cast(), *flag) = (value.addr() + 1, 1) };
            if value.addr() == 13 { MPI_ERR_QUOTA } else { MPI_SUCCESS }
        }
        extern "C" fn delete(comm: MPI_Comm, _: c_int, value: *mut c_void, _: *mut c_void) -> c_int {
            lock(&DELETED).push((comm, value.addr()));
            MPI_SUCCESS
        }
        let [first, second, third] = [0, 1, 2].map(|slot| MPI_Comm::from_id(2 << 23 | slot));
        create(first, MPI_COMM_WORLD, &Info::default()).unwrap();
        let keyvals = [(true, 1), (true, 12), (false, 20)].map(|(copies, value)| {
            let (mut keyval, copy) = (0, copies.then_some(copy as MPI_Comm_copy_attr_function));
            attributes::create_keyval(copy, Some(delete), out(&mut keyval), ptr::null_mut()).unwrap();
            attributes::set_attr(first, keyval, ptr::without_provenance_mut(value)).unwrap();
            keyval
        });

        duplicate(second, first, &Info::default()).unwrap();
        assert_eq!(keyvals.map(|keyval| attribute(second, keyval)), [Some(2), Some(13), None]);
        assert_eq!(duplicate(third, second, &Info::default()).unwrap_err().code(), MPI_ERR_QUOTA);
        assert!(Record::find(third).is_err());
        release(second).unwrap();
        assert_eq!(*lock(&DELETED), [(third, 3), (second, 13), (second, 2)]);
    }
}
