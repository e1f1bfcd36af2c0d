//! What to start, how often, and where.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

/// The most ranks that `mpirun` puts in a world.
const COUNT_MAX: u32 = 1 << 20;

/// The info keys that a launcher acts on, each followed by the other names that Open MPI has for it.
const KEYS: [&str; 18] = [
    "hosts PMIX_HOST",
    "hostfile PMIX_HOSTFILE machinefile",
    "add-host PMIX_ADD_HOST",
    "add-hostfile PMIX_ADD_HOSTFILE",
    "map_by PMIX_MAPBY",
    "rank_by PMIX_RANKBY",
    "bind_to PMIX_BINDTO",
    "ppr PMIX_PPR",
    "npernode",
    "pernode",
    "mapper PMIX_MAPPER",
    "cpu_list PMIX_CPU_LIST",
    "env PMIX_ENVAR",
    "ompi_param",
    "mpi_initial_errhandler",
    "host",
    "wdir PMIX_WDIR",
    "path",
];
/// A request may have 16 MiB, in which a byte can take three.
const HOSTFILE_BYTES_MAX: u64 = 4 << 20;

/// One program for [`Mpi::spawn`](crate::Mpi::spawn). Relative paths start from the root's working directory.
#[derive(Clone, Debug)]
#[must_use]
pub struct Program {
    pub(super) name: OsString,
    pub(super) arguments: Vec<OsString>,
    /// The numbers of processes that will do, rising.
    pub(super) counts: Vec<u32>,
    pub(super) hosts: Option<OsString>,
    pub(super) directory: Option<OsString>,
    pub(super) path: Option<OsString>,
    pub(super) hints: Vec<(&'static str, OsString)>,
    pub(super) timeout: Option<Duration>,
}

impl Program {
    /// `count` processes of a program, which is looked for in `PATH`, unless it has a slash, and then in the
    /// working directory.
    pub fn new(name: impl Into<OsString>, count: u32) -> Self {
        let (name, arguments, counts) = (name.into(), Vec::new(), vec![count]);
        Self {
            name,
            arguments,
            counts,
            hosts: None,
            directory: None,
            path: None,
            hints: Vec::new(),
            timeout: None,
        }
    }

    /// Adds an argument.
    pub fn argument(mut self, argument: impl Into<OsString>) -> Self {
        self.arguments.push(argument.into());
        self
    }

    /// Runs it on these hosts, as in `a,b:4`, and not in the job's next free slots.
    pub fn hosts(self, list: impl Into<OsString>) -> Self {
        Self { hosts: Some(list.into()), ..self }
    }

    /// Runs it in this directory.
    pub fn directory(self, directory: impl Into<PathBuf>) -> Self {
        Self { directory: Some(directory.into().into()), ..self }
    }

    /// Looks for it first in these folders, which have colons between them.
    pub fn path(self, folders: impl Into<OsString>) -> Self {
        Self { path: Some(folders.into()), ..self }
    }

    /// Sets an info key of `MPI_Comm_spawn`, such as `hostfile` or `map_by`. `docs/spawn.md` lists them. An
    /// unknown key, or an empty value, changes nothing.
    pub fn hint(mut self, key: &str, value: impl Into<OsString>) -> Self {
        let value = value.into();
        let names = KEYS.iter().find(|names| !value.is_empty() && names.split(' ').any(|name| name == key));
        match names.and_then(|names| names.split(' ').next()) {
            Some("host") => self.hosts = Some(value),
            Some("wdir") => self.directory = Some(value),
            Some("path") => self.path = Some(value),
            Some(key) => self.hints.push((key, value)),
            None => {}
        }
        self
    }

    /// Starts the largest of these numbers of processes that the hosts' `max_slots` allow. Only those from 1 to
    /// the original count are considered.
    pub fn soft(self, counts: impl IntoIterator<Item = u32>) -> Self {
        let range = 1..=self.most().min(COUNT_MAX);
        let counts =
            std::collections::BTreeSet::from_iter(counts.into_iter().filter(|count| range.contains(count)));
        Self { counts: counts.into_iter().collect(), ..self }
    }

    /// Fails the spawn unless all children have begun to connect within this time.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Adds the contents of its hostfiles, which the launcher's host may not have.
    pub(super) fn with_hostfiles(mut self) -> Result<Self, String> {
        for (key, carrier) in [("hostfile", "hostfile-contents"), ("add-hostfile", "add-hostfile-contents")] {
            let Some((_, path)) = self.hints.iter().rfind(|(known, _)| *known == key) else { continue };
            let (name, mut contents) = (path.display(), Vec::new());
            File::open(path)
                .and_then(|file| file.take(HOSTFILE_BYTES_MAX + 1).read_to_end(&mut contents))
                .map_err(|error| format!("`{key}`: cannot read {name}: {error}"))?;
            if contents.len() as u64 > HOSTFILE_BYTES_MAX {
                return Err(format!("`{key}`: {name} has over {} MiB", HOSTFILE_BYTES_MAX >> 20));
            }
            self.hints.push((carrier, OsString::from_vec(contents)));
        }
        Ok(self)
    }

    pub(super) fn most(&self) -> u32 {
        self.counts.last().copied().unwrap_or(0)
    }

    /// The program and its arguments, and then the values of its hints.
    pub(super) fn words(&self) -> impl Iterator<Item = &OsString> {
        [&self.name]
            .into_iter()
            .chain(&self.arguments)
            .chain(&self.hosts)
            .chain(&self.directory)
            .chain(&self.path)
            .chain(self.hints.iter().map(|(_, value)| value))
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let name = self.name.display();
        match self.counts.last() {
            _ if self.name.is_empty() => Err("the program's name is empty".into()),
            _ if self.words().any(|word| word.as_encoded_bytes().contains(&0)) => {
                Err(format!("the command line of {name} holds a NUL byte"))
            }
            None => Err(format!("none of the soft counts for {name} is from 1 to the number asked for")),
            Some(1..=COUNT_MAX) => Ok(()),
            Some(count) => Err(format!("cannot start {count} processes of {name}; ask for 1 to {COUNT_MAX}")),
        }
    }
}
