//! What the engine does not keep of a communicator: error handler, session, and the attributes that have keyvals.
//!
//! Every constructor calls [`create`] or [`duplicate`] once the engine has given it a handle, and whatever frees one
//! calls [`release`] before the engine lets go. No message ever looks at a record.

use crate::attributes::{Attributes, Caching};
use crate::errhandler::{Handler, Handling};
use crate::handle::{Comm, Handle, Session};
use crate::info::Hints;
use crate::{Failure, Result, engine, job, lock, session};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

/// What a communicator takes from the one, or from the group, that it is made of.
#[derive(Clone)]
pub struct Heritage {
    pub handler: Handler,
    /// `None` in the world model.
    pub session: Option<Session>,
}

struct Record {
    handler: Mutex<Handler>,
    session: Option<Session>,
    attributes: Attributes<Comm>,
    /// Rust returns its errors, so the other ranks must hear of a collective that fails here, whatever the handler.
    is_used_by_rust: AtomicBool,
}

static RECORDS: LazyLock<Mutex<BTreeMap<Comm, Arc<Record>>>> = LazyLock::new(|| {
    Mutex::new([Comm::WORLD, Comm::SELF].map(|comm| (comm, Record::new(Heritage::initial()))).into())
});

/// The last handler of each freed communicator, by its slot, for the requests that outlive it.
static FREED: Mutex<BTreeMap<usize, (Comm, Handler)>> = Mutex::new(BTreeMap::new());

/// The way to those who have spawned this process.
static PARENT: Mutex<Comm> = Mutex::new(Comm::NULL);

static SELF_HAS_OWN_HANDLER: AtomicBool = AtomicBool::new(false);

impl Heritage {
    fn initial() -> Self {
        Self { handler: Handler::initial(), session: None }
    }

    pub fn of(parent: Comm) -> Result<Self> {
        Record::find(parent).map(|record| Self { handler: record.handler(), session: record.session })
    }
}

impl Record {
    fn new(Heritage { handler, session }: Heritage) -> Arc<Self> {
        let (handler, is_used_by_rust) = (Mutex::new(handler), AtomicBool::new(false));
        Arc::new(Self { handler, session, attributes: Attributes::new(), is_used_by_rust })
    }

    fn find(comm: Comm) -> Result<Arc<Self>> {
        lock(&RECORDS).get(&comm).cloned().ok_or_else(|| Failure::invalid(comm))
    }

    fn handler(&self) -> Handler {
        lock(&self.handler).clone()
    }
}

/// Records a new communicator.
pub fn create(comm: Comm, heritage: Heritage, hints: &Hints) -> Result {
    heritage.session.map_or(Ok(()), |session| session::adopt(session, comm))?;
    take_hints(comm, hints);

    lock(&RECORDS).insert(comm, Record::new(heritage));
    lock(&FREED).remove(&comm.slot());
    Ok(())
}

/// [`create`], and then the copy callbacks: the engine must not be borrowed. A failure leaves no record.
pub fn duplicate(comm: Comm, parent: Comm, hints: &Hints) -> Result {
    let original = Record::find(parent)?;
    create(comm, Heritage::of(parent)?, hints)?;
    original.attributes.copy_to(parent, &Record::find(comm)?.attributes, comm).inspect_err(|_| forget(comm))
}

/// Says that Rust code makes calls on it too.
pub(crate) fn share_with_rust(comm: Comm) -> Result {
    let record = Record::find(comm)?;
    let _handler = lock(&record.handler);
    record.is_used_by_rust.store(true, Ordering::Relaxed);
    engine::ask(comm, |engine, comm| engine.set_errors_are_fatal(comm, false))
}

/// Runs the delete callbacks, which may use the communicator, and drops the record. If one fails, the
/// communicator stays. The predefined communicators are refused.
pub fn release(comm: Comm) -> Result {
    if comm.is_predefined() {
        return Err(Failure::invalid(comm));
    }
    Record::find(comm)?.attributes.clear(comm)?;
    forget(comm);
    Ok(())
}

/// Deletes the attributes that C has set, and then those that Rust has.
pub fn delete_attributes(comm: Comm) -> Result {
    Record::find(comm)?.attributes.clear(comm)?;
    while let Some(attribute) = engine::ask(comm, |engine, comm| Ok(engine.pop_attribute(comm)))? {
        drop(attribute);
    }
    Ok(())
}

pub(crate) fn forget(comm: Comm) {
    let record = lock(&RECORDS).remove(&comm);
    if let Some(record) = record {
        lock(&FREED).insert(comm.slot(), (comm, record.handler()));
    }
    let mut parent = lock(&PARENT);
    if *parent == comm {
        *parent = Comm::NULL;
    }
}

/// For an engine that has gone. Another may give out the same ids.
pub(crate) fn forget_all() {
    lock(&RECORDS).retain(|comm, _| comm.is_predefined());
    lock(&FREED).clear();
    *lock(&PARENT) = Comm::NULL;
}

pub(crate) fn record_parent(parent: Comm) -> Result {
    create(parent, Heritage::initial(), &Hints::default())?;
    parent.set_handler(Handler::initial())?;
    crate::attributes::set_name(parent, b"MPI_COMM_PARENT")?;
    *lock(&PARENT) = parent;
    Ok(())
}

pub fn parent() -> Comm {
    *lock(&PARENT)
}

pub fn session_of(comm: Comm) -> Option<Session> {
    Record::find(comm).ok()?.session
}

/// It may be called while the engine is borrowed.
pub(crate) fn handler_if_freed(comm: Comm) -> Option<Handler> {
    lock(&FREED).get(&comm.slot()).filter(|(freed, _)| *freed == comm).map(|(_, handler)| handler.clone())
}

/// Who hears of an error on `comm`, which may be null or invalid. `MPI_COMM_SELF` then does, as the standard says,
/// once the program has set its handler. Until then `MPI_COMM_WORLD` does, as it did before MPI-4.0. Neither is
/// there unless `has_world`.
pub(crate) fn handler_for(comm: Comm, has_world: bool) -> (Comm, Handler) {
    let is_there = |comm: &Comm| job::is_running() && (has_world || !comm.is_predefined());
    let stand_in = if SELF_HAS_OWN_HANDLER.load(Ordering::Relaxed) { Comm::SELF } else { Comm::WORLD };
    let found =
        [comm, stand_in].into_iter().filter(is_there).find_map(|comm| Some((comm, comm.handler().ok()?)));
    found.unwrap_or_else(|| (Comm::SELF, Handler::initial()))
}

impl Caching for Comm {
    fn with_cache<R>(self, action: impl FnOnce(&Attributes<Self>) -> Result<R>) -> Result<R> {
        action(&Record::find(self)?.attributes)
    }

    /// The engine has it, so that Rust and reports of a hang see it too.
    fn given_name(self) -> Result<Option<Vec<u8>>> {
        Record::find(self)?;
        engine::ask(self, |engine, comm| Ok(engine.inspect().name(comm).map(Vec::from)))
    }

    fn give_name(self, name: &[u8]) -> Result {
        Record::find(self)?;
        engine::ask(self, |engine, comm| engine.set_name(comm, name))
    }
}

impl Handling for Comm {
    fn handler(self) -> Result<Handler> {
        Ok(Record::find(self)?.handler())
    }

    /// The engine passes a collective's failure on to the other ranks only if the job is to go on.
    fn set_handler(self, handler: Handler) -> Result {
        let record = Record::find(self)?;
        let mut current = lock(&record.handler);
        let is_fatal = handler.is_fatal() && !record.is_used_by_rust.load(Ordering::Relaxed);
        engine::ask(self, |engine, comm| engine.set_errors_are_fatal(comm, is_fatal))?;
        *current = handler;
        SELF_HAS_OWN_HANDLER.fetch_or(self == Self::SELF, Ordering::Relaxed);
        Ok(())
    }
}

fn take_hints(comm: Comm, hints: &Hints) {
    for (key, value) in hints.pairs() {
        if let (Ok(key), Ok(value)) = (str::from_utf8(key), str::from_utf8(value)) {
            // The standard has a hint that is not understood ignored.
            let _ = engine::ask(comm, |engine, comm| engine.set_info(comm, key, value));
        }
    }
}

pub fn set_hints(comm: Comm, hints: &Hints) -> Result {
    Record::find(comm).map(|_| take_hints(comm, hints))
}

pub fn hints(comm: Comm) -> Result<Hints> {
    Record::find(comm)?;
    Ok(Hints::from_iter(engine::ask(comm, |engine, comm| Ok(engine.info(comm)))?).with_memory_kinds())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::attributes::Value;
    use crate::handle::Errhandler;
    use crate::{attributes, class};

    #[test]
    fn a_hundred_thousand_communicators_inherit_their_handler() {
        let comms: Vec<_> = (0..100_000).map(|slot| Comm::from_id(1 << 23 | slot)).collect();
        create(comms[0], Heritage { handler: Handler::Return, session: None }, &Hints::default()).unwrap();
        comms.windows(2).for_each(|pair| duplicate(pair[1], pair[0], &Hints::default()).unwrap());
        for comm in comms {
            assert_eq!(comm.handler().unwrap().share(), Errhandler::RETURN);
            release(comm).unwrap();
            assert_eq!(release(comm).unwrap_err().code(), class::COMM);
        }
        assert_eq!(release(Comm::WORLD).unwrap_err().code(), class::COMM);
    }

    #[test]
    fn duplication_copies_attributes_and_undoes_itself_when_a_callback_fails() {
        static DELETED: Mutex<Vec<(Comm, usize)>> = Mutex::new(Vec::new());
        let [first, second, third] = [0, 1, 2].map(|slot| Comm::from_id(2 << 23 | slot));
        create(first, Heritage::initial(), &Hints::default()).unwrap();
        let keyvals = [(true, 1), (true, 12), (false, 20)].map(|(copies, value)| {
            let copy = move |_, _, value: Value| match value.address() {
                13 => Err(class::QUOTA),
                address => Ok(copies.then_some(Value::Address(address + 1))),
            };
            let delete = |comm, _, value: Value| {
                lock(&DELETED).push((comm, value.address()));
                Ok(())
            };
            let keyval = attributes::create_keyval(copy, delete).unwrap();
            attributes::set(first, keyval, Value::Address(value)).unwrap();
            keyval
        });

        duplicate(second, first, &Hints::default()).unwrap();
        let copied =
            keyvals.map(|keyval| attributes::get(second, keyval).unwrap().map(|value| value.address()));
        assert_eq!(copied, [Some(2), Some(13), None]);
        assert_eq!(duplicate(third, second, &Hints::default()).unwrap_err().code(), class::QUOTA);
        assert!(Record::find(third).is_err());
        release(second).unwrap();
        assert_eq!(*lock(&DELETED), [(third, 3), (second, 13), (second, 2)]);
    }
}
