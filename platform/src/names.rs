//! Published names. Each goes to the [job], and also to the user's scope if it is free there.
//!
//! The user's scope needs no server: a name is a file in a folder that only that user can enter.
//! The publisher holds a POSIX record lock on the file. The kernel, or the file server, drops it when that
//! process ends, and `fork` does not pass it on. So a name lives exactly as long as its owner, and no process
//! id or clock is trusted. The price is that closing *any* descriptor of the file drops the lock as well:
//! a process never opens its own names, and answers for them from [`OWN`].

mod folder;
pub(crate) mod job;
mod record;

use std::collections::BTreeMap;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{error, fmt, io, process};

use self::folder::{Folder, FolderId};
use self::job::{Entry, Outcome};
use self::record::Record;
use crate::{InitError, Settings};

const NAME_BYTES_MAX: usize = 1 << 20;
/// With its terminator, `MPI_MAX_PORT_NAME`.
const PORT_BYTES_MAX: usize = 1023;

/// A publisher, a folder and a file in it. A forked child inherits entries that are not its own.
type Key = (u32, FolderId, String);

struct Own {
    record: Record,
    folder: Arc<Folder>,
    file: File,
}

/// It is held throughout every call, since record locks do not keep threads apart.
static OWN: Mutex<BTreeMap<Key, Own>> = Mutex::new(BTreeMap::new());

fn own() -> MutexGuard<'static, BTreeMap<Key, Own>> {
    OWN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Where processes leave the names of their ports for each other.
///
/// A name goes to the job that [`init`](crate::init) has joined, with all its hosts and spawned worlds. It also
/// goes to the user's other programs, unless one of them has it already. A look-up tries the job first. Before
/// `init`, or without it, there is only the user's scope.
///
/// ```
/// let names = dunlin::Names::from_env()?;
/// # let service = format!("ocean-{}", std::process::id());
/// let published = names.publish(&service, "the name of a port")?;
/// assert_eq!(names.look_up(&service)?, "the name of a port");
/// drop(published);
/// assert!(names.look_up(&service).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Names {
    parent: PathBuf,
    is_global: bool,
}

/// A name that can be looked up until this is dropped, or the process ends.
#[derive(Debug)]
#[must_use = "dropping it withdraws the name"]
pub struct Publication {
    process: u32,
    /// The name, if it is in the job's scope.
    in_job: Option<Vec<u8>>,
    /// The files of the name and of its alias.
    files: Vec<Key>,
}

/// Why a name could not be published or found. Each holds one line that says what to do.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum NameError {
    /// No living process has published the name.
    Unknown(String),
    /// A living process of this job has published the name already, or one of another job where the
    /// [user's scope](Names::global) is needed.
    Taken(String),
    /// The name has over 1 MiB, or the port over 1,023 bytes.
    TooLong(String),
    /// The folder of names cannot be used.
    Storage(String),
}

impl fmt::Display for NameError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Unknown(line) | Self::Taken(line) | Self::TooLong(line) | Self::Storage(line)) = self;
        f.write_str(line)
    }
}

/// The same as `Display`, since that is what a `main` that returns the error should print.
impl fmt::Debug for NameError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl error::Error for NameError {}

/// The start of a name, safe to print.
fn quoted(name: &[u8]) -> String {
    let start = String::from_utf8_lossy(&name[..name.len().min(80)]);
    format!("{start:?}{}", if name.len() > 80 { "..." } else { "" })
}

fn taken(owner: &str, name: &[u8]) -> NameError {
    NameError::Taken(format!("{owner} has published {} already; end that, or use another name", quoted(name)))
}

impl Names {
    /// The names in the folder that the settings give.
    pub fn new(settings: &Settings) -> Self {
        Self { parent: settings.names_folder.clone(), is_global: false }
    }

    /// The names in the folder that `DUNLIN_NAMES_DIR` gives.
    pub fn from_env() -> Result<Self, InitError> {
        Settings::from_env().map(|settings| Self::new(&settings))
    }

    /// Insists on the user's scope: it is an error to publish a name that another job has, and a look-up skips
    /// this job's own scope.
    #[must_use]
    pub fn global(self) -> Self {
        Self { is_global: true, ..self }
    }

    /// Makes `port` known under `name`, which may be any bytes. Of a job's ranks that try at once, one succeeds.
    pub fn publish(&self, name: impl AsRef<[u8]>, port: &str) -> Result<Publication, NameError> {
        let name = name.as_ref();
        for (what, length, most) in
            [("name", name.len(), NAME_BYTES_MAX), ("port", port.len(), PORT_BYTES_MAX)]
        {
            if length > most {
                return Err(NameError::TooLong(format!("the {what} has {length} bytes; use at most {most}")));
            }
        }
        let mut publication = Publication { process: process::id(), in_job: None, files: Vec::new() };
        let entry = if job::needs_alias() {
            let alias = format!("dunlin-alias-{:x}", RandomState::new().hash_one(name));
            publication.files.push(self.publish_in_folder(alias.as_bytes(), port)?);
            Entry::Alias(alias)
        } else {
            Entry::Port(port.to_owned())
        };
        match job::publish(name, entry) {
            Outcome::Published => publication.in_job = Some(name.to_owned()),
            Outcome::Taken => return Err(taken("a process of this job", name)),
            Outcome::Unavailable => {}
        }
        match self.publish_in_folder(name, port) {
            Ok(key) => publication.files.push(key),
            Err(NameError::Taken(_)) if publication.in_job.is_some() && !self.is_global => {}
            Err(error) => return Err(error),
        }
        Ok(publication)
    }

    fn publish_in_folder(&self, name: &[u8], port: &str) -> Result<Key, NameError> {
        let (mut own, record) = (own(), Record::new(name, port));
        let folder = Folder::create(&self.parent).map_err(|error| self.unusable(&error))?;
        let key = (process::id(), folder.id, record::file_name(name));
        let sibling = own.iter().find(|((process, id, _), _)| (*process, *id) == (key.0, key.1));
        let is_first = sibling.is_none();
        let folder = sibling.map_or_else(|| Arc::new(folder), |(_, sibling)| sibling.folder.clone());
        if own.contains_key(&key) {
            return Err(taken("this process", name));
        }
        let turn = folder.take_turn().map_err(|error| self.unusable(&error))?;
        if let Some(bytes) = folder.read_if_held(&key.2).map_err(|error| self.unusable(&error))? {
            return Err(taken(
                &Record::parse(&bytes).map_or("another process".into(), |record| record.owner),
                name,
            ));
        }
        if is_first {
            turn.remove_abandoned();
        }
        let file = turn.hold(&key.2, record.to_string().as_bytes()).map_err(|error| self.unusable(&error))?;
        drop(turn);
        own.insert(key.clone(), Own { record, folder, file });
        Ok(key)
    }

    /// The port that a living process has published under `name`. It does not wait for one.
    pub fn look_up(&self, name: impl AsRef<[u8]>) -> Result<String, NameError> {
        let name = name.as_ref();
        let entry = (!self.is_global).then(|| job::look_up(name)).flatten();
        let filed_as = match &entry {
            Some(Entry::Port(port)) => return Ok(port.clone()),
            Some(Entry::Alias(alias)) => alias.as_bytes(),
            None => name,
        };
        match self.find(&record::file_name(filed_as)).map_err(|error| self.unusable(&error))? {
            Some(record) if record.name == filed_as => Ok(record.port),
            _ => Err(NameError::Unknown(format!(
                "no running process has published {} in this job or in {}; if it is on another host, set DUNLIN_NAMES_DIR to a shared folder",
                quoted(name),
                folder::path(&self.parent).display()
            ))),
        }
    }

    fn find(&self, file_name: &str) -> io::Result<Option<Record>> {
        let own = own();
        let folder = match Folder::open(&self.parent) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.parent.is_dir() => return Ok(None),
            opened => opened?,
        };
        if let Some(own) = own.get(&(process::id(), folder.id, file_name.to_owned())) {
            return Ok(Some(own.record.clone()));
        }
        let damaged = |cause| io::Error::other(format!("its file {file_name} {cause}"));
        folder.read_if_held(file_name)?.map(|bytes| Record::parse(&bytes).map_err(damaged)).transpose()
    }

    fn unusable(&self, error: &io::Error) -> NameError {
        NameError::Storage(format!(
            "cannot keep names in {}: {error}; DUNLIN_NAMES_DIR chooses another place",
            folder::path(&self.parent).display()
        ))
    }
}

impl Drop for Publication {
    fn drop(&mut self) {
        if self.process != process::id() {
            return;
        }
        self.in_job.iter().for_each(|name| job::unpublish(name));
        for key @ (_, _, file_name) in &self.files {
            let mut own = own();
            own.remove(key).into_iter().for_each(|own| own.folder.release(file_name, own.file));
        }
    }
}
