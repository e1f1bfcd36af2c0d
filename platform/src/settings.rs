//! All that a user can set, and the `DUNLIN_*` variables that set it.

mod dialects;
mod verbs;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use crate::{InitError, Limits, TcpOptions, VerbsOptions};

/// The most entries that a pool of the engine can have.
const MAX_ENTRIES: usize = (1 << 23) - 1;
const SIZES: RangeInclusive<usize> = 64 << 10..=512 << 20;

/// Variables that the compiler wrappers and `mpirun` read.
const OTHERS_VARIABLES: &[&str] =
    &["DUNLIN_CC", "DUNLIN_CXX", "DUNLIN_FC", "DUNLIN_WRAPPED", "DUNLIN_LAUNCHER_CORES"];

/// What carries the messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TransportChoice {
    /// Shared memory within a host. Between hosts, verbs where both have them, and otherwise TCP.
    #[default]
    Auto,
    /// Shared memory, and an error if the job has several hosts.
    Shm,
    /// TCP, even within a host.
    Tcp,
    /// InfiniBand or RoCE, even within a host. It needs the feature `verbs`, and a card.
    Verbs,
}

impl TransportChoice {
    pub(crate) fn shares_memory(self) -> bool {
        matches!(self, Self::Auto | Self::Shm)
    }
}

/// What a blocked call does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wait {
    /// With a core of its own it spins briefly, and with more ranks than cores it yields; then it sleeps.
    #[default]
    Auto,
    /// It never gives up its core, and over shared memory it makes no system call.
    Spin,
    /// It sleeps at once.
    Sleep,
}

/// The error handler that a C program's predefined communicators start with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum InitialErrhandler {
    /// `MPI_ERRORS_ARE_FATAL`.
    #[default]
    Fatal,
    /// `MPI_ERRORS_ABORT`.
    Abort,
    /// `MPI_ERRORS_RETURN`.
    Return,
}

impl InitialErrhandler {
    /// The one that `DUNLIN_INITIAL_ERRHANDLER` names, for reporting that other settings are wrong.
    pub fn from_env() -> Self {
        let text = std::env::var("DUNLIN_INITIAL_ERRHANDLER").unwrap_or_default();
        choose(&ERRHANDLERS, text.trim()).unwrap_or_default()
    }
}

const ERRHANDLERS: [(&str, InitialErrhandler); 3] = [
    ("mpi_errors_are_fatal", InitialErrhandler::Fatal),
    ("mpi_errors_abort", InitialErrhandler::Abort),
    ("mpi_errors_return", InitialErrhandler::Return),
];
const TRANSPORTS: [(&str, TransportChoice); 4] = [
    ("auto", TransportChoice::Auto),
    ("shm", TransportChoice::Shm),
    ("tcp", TransportChoice::Tcp),
    ("verbs", TransportChoice::Verbs),
];
const WAITS: [(&str, Wait); 3] = [("auto", Wait::Auto), ("spin", Wait::Spin), ("sleep", Wait::Sleep)];
const COPYING: [(&str, Option<bool>); 3] = [("auto", None), ("0", Some(false)), ("1", Some(true))];
const SWITCHES: [(&str, bool); 2] = [("0", false), ("1", true)];

/// How a process takes part in its job. `docs/settings.md` describes each field's variable.
///
/// ```
/// let mut settings = dunlin::Settings::from_env()?;
/// settings.wait = dunlin::Wait::Sleep;
/// settings.limits.budget = 1 << 20;
/// let mpi = dunlin::init_with(&settings)?;
/// # Ok::<(), dunlin::InitError>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// What carries the messages. It must be the same on all ranks.
    pub transport: TransportChoice,
    /// What a blocked call does.
    pub wait: Wait,
    /// Whether a thread moves messages while the program is outside MPI.
    pub progress_thread: bool,
    /// How many cores the ranks of this host have between them; by default, all that are online.
    pub host_cores: Option<NonZeroUsize>,
    /// The sizes of the pools, which cost nothing until they are used. `peers` counts only those beyond
    /// the job's own. If the address space is limited, all but the budget shrink to fit.
    pub limits: Limits,
    /// Whether large messages may be copied straight between the processes of a host. That takes system calls,
    /// so by default they may unless `wait` is [`Wait::Spin`].
    pub cross_process_copy: Option<bool>,
    /// From how many bytes such a copy is the first choice; at most 512 KiB. A shorter message goes through shared
    /// memory while its sender waits.
    pub min_single_copy: usize,
    /// How many bytes of each pool are touched at the start. Unless it is 0, so are the shared memory and
    /// the library's code.
    pub pretouch: usize,
    /// The size of each rank's arena, the shared memory for its [loans](crate::Loan). Only what is used becomes memory.
    /// By default it is 1 GiB, or 32 GiB for all ranks of a host if that is less. The host's first rank decides.
    pub arena: Option<usize>,
    /// How TCP listens and connects.
    pub tcp: TcpOptions,
    /// Which RDMA port is used, and how.
    pub verbs: VerbsOptions,
    /// The folder that holds the user's folder of [published names](crate::Names).
    pub names_folder: PathBuf,
    /// The `mpirun` that [spawns](crate::Mpi::spawn) if the launcher cannot; by default it is looked for.
    pub mpirun: Option<PathBuf>,
    /// How long a [connect](crate::Mpi::connect) with no timeout of its own waits to be accepted.
    pub connect_timeout: Duration,
    /// Whether each rank says how it reaches the others.
    pub verbose: bool,
    /// Whether Dunlin's `mpirun` may end the job when it is deadlocked. One rank's no is enough.
    pub deadlock_check: bool,
    /// The error handler that a C program starts with. Rust's calls always return their errors.
    pub initial_errhandler: InitialErrhandler,
    /// Hears of each call and each message. No variable sets it.
    pub on_event: Option<crate::TraceHook>,
    /// Variables that look like settings but are none.
    pub(crate) unknown: Vec<String>,
    /// Says of other MPIs' variables which have given way to which.
    pub(crate) overruled: Vec<String>,
    /// Whether the other ranks descend from this process's parent, and so need its leave to copy.
    pub(crate) trusts_parent: bool,
    /// Valgrind's Memcheck is running the process. It does not see what another process writes.
    pub(crate) is_memory_checked: bool,
}

impl Default for Settings {
    fn default() -> Self {
        let limits = Limits::SMALL
            .with_requests(MAX_ENTRIES)
            .with_envelopes(1 << 22)
            .with_budget(64 << 20)
            .with_peers(1 << 16)
            .with_communicators(1 << 21)
            .with_groups(1 << 21)
            .with_heap(usize::try_from(32u64 << 30).unwrap_or(1 << 28));
        let shm = dunlin_shm::Options::default();
        Self {
            transport: TransportChoice::Auto,
            wait: Wait::Auto,
            progress_thread: false,
            host_cores: None,
            limits,
            cross_process_copy: None,
            min_single_copy: shm.min_single_copy,
            pretouch: 0,
            arena: None,
            tcp: TcpOptions::default(),
            verbs: VerbsOptions::default(),
            names_folder: "/tmp".into(),
            mpirun: None,
            connect_timeout: Duration::from_secs(180),
            verbose: false,
            deadlock_check: true,
            initial_errhandler: InitialErrhandler::Fatal,
            on_event: None,
            unknown: Vec::new(),
            overruled: Vec::new(),
            trusts_parent: true,
            is_memory_checked: std::env::var("LD_PRELOAD")
                .is_ok_and(|list| list.contains("vgpreload_memcheck")),
        }
    }
}

/// One variable and its value, as [`Settings::describe`] lists them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setting {
    /// The variable's name.
    pub name: &'static str,
    /// What it does, in one line.
    pub description: &'static str,
    /// Its value, as it would be written.
    pub value: String,
}

struct Variable {
    name: &'static str,
    description: &'static str,
    read: fn(&mut Settings, &str) -> Result<(), String>,
    show: fn(&Settings) -> String,
}

const VARIABLES: &[Variable] = &[
    Variable {
        name: "DUNLIN_TRANSPORT",
        description: "What carries the messages: auto, shm, tcp or verbs",
        read: |settings, text| choose(&TRANSPORTS, text).map(|choice| settings.transport = choice),
        show: |settings| word_for(&TRANSPORTS, settings.transport),
    },
    Variable {
        name: "DUNLIN_WAIT",
        description: "What a blocked call does: auto, spin or sleep",
        read: |settings, text| choose(&WAITS, text).map(|wait| settings.wait = wait),
        show: |settings| word_for(&WAITS, settings.wait),
    },
    Variable {
        name: "DUNLIN_PROGRESS_THREAD",
        description: "Whether a thread moves messages while the program is outside MPI: 0 or 1",
        read: |settings, text| choose(&SWITCHES, text).map(|on| settings.progress_thread = on),
        show: |settings| word_for(&SWITCHES, settings.progress_thread),
    },
    Variable {
        name: "DUNLIN_HOST_CORES",
        description: "How many cores the ranks of this host have between them",
        read: |settings, text| {
            settings.host_cores = Some(text.parse().map_err(|_| "use a number of cores, from 1")?);
            Ok(())
        },
        show: |settings| settings.host_cores.map_or_else(String::new, |cores| cores.to_string()),
    },
    Variable {
        name: "DUNLIN_BUDGET",
        description: "The most memory that the data of unmatched messages takes on a rank: 64K to 512M",
        read: |settings, text| read_size(text).map(|bytes| settings.limits.budget = bytes),
        show: |settings| settings.limits.budget.to_string(),
    },
    Variable {
        name: "DUNLIN_ARENA",
        description: "The shared memory for a rank's loans and MPI_Alloc_mem: auto, 0, or 64K to 32G",
        read: |settings, text| read_arena(text).map(|bytes| settings.arena = bytes),
        show: |settings| settings.arena.map_or_else(|| "auto".into(), |bytes| bytes.to_string()),
    },
    Variable {
        name: "DUNLIN_CROSS_COPY",
        description: "Whether large messages may be copied straight between processes: auto, 0 or 1",
        read: |settings, text| choose(&COPYING, text).map(|choice| settings.cross_process_copy = choice),
        show: |settings| word_for(&COPYING, settings.cross_process_copy),
    },
    Variable {
        name: "DUNLIN_CROSS_COPY_FROM",
        description: "From what size a copy straight between processes is the first choice: 16K to 512K",
        read: |settings, text| read_threshold(text).map(|bytes| settings.min_single_copy = bytes),
        show: |settings| settings.min_single_copy.to_string(),
    },
    Variable {
        name: "DUNLIN_PRETOUCH",
        description: "How much of each pool is touched at the start, with the shared memory: 0, or 64K to 512M",
        read: |settings, text| {
            settings.pretouch = if text == "0" { 0 } else { read_size(text)? };
            Ok(())
        },
        show: |settings| settings.pretouch.to_string(),
    },
    Variable {
        name: "DUNLIN_VERBOSE",
        description: "Whether each rank says how it reaches the others: 0 or 1",
        read: |settings, text| choose(&SWITCHES, text).map(|on| settings.verbose = on),
        show: |settings| word_for(&SWITCHES, settings.verbose),
    },
    Variable {
        name: "DUNLIN_DEADLOCK_CHECK",
        description: "Whether mpirun ends the job when it is deadlocked: 0 or 1",
        read: |settings, text| choose(&SWITCHES, text).map(|on| settings.deadlock_check = on),
        show: |settings| word_for(&SWITCHES, settings.deadlock_check),
    },
    Variable {
        name: "DUNLIN_INITIAL_ERRHANDLER",
        description: "The initial error handler: mpi_errors_are_fatal, mpi_errors_abort or mpi_errors_return",
        read: |settings, text| choose(&ERRHANDLERS, text).map(|choice| settings.initial_errhandler = choice),
        show: |settings| word_for(&ERRHANDLERS, settings.initial_errhandler),
    },
    Variable {
        name: "DUNLIN_IFACE",
        description: "The interfaces for TCP: names or CIDR blocks, with commas between",
        read: |settings, text| parse(text).map(|interfaces| settings.tcp.interfaces = interfaces),
        show: |settings| settings.tcp.interfaces.to_string(),
    },
    Variable {
        name: "DUNLIN_TCP_DRIVER",
        description: "What watches the sockets: auto, uring or epoll",
        read: |settings, text| parse(text).map(|driver| settings.tcp.driver = driver),
        show: |settings| settings.tcp.driver.to_string(),
    },
    Variable {
        name: "DUNLIN_TCP_PORTS",
        description: "The ports that ranks listen on: FIRST-LAST",
        read: |settings, text| read_ports(text).map(|ports| settings.tcp.ports = Some(ports)),
        show: |settings| {
            settings
                .tcp
                .ports
                .as_ref()
                .map_or_else(String::new, |ports| format!("{}-{}", ports.start(), ports.end()))
        },
    },
    Variable {
        name: "DUNLIN_TCP_SILENCE",
        description: "After how many seconds a host that does not answer is lost: 3 to 86400",
        read: |settings, text| {
            let seconds = text.parse().ok().filter(|seconds| (3..=86_400).contains(seconds));
            settings.tcp.silence_limit =
                Duration::from_secs(seconds.ok_or("use a number of seconds from 3 to 86400")?);
            Ok(())
        },
        show: |settings| settings.tcp.silence_limit.as_secs().to_string(),
    },
    Variable {
        name: "DUNLIN_CONNECT_TIMEOUT",
        description: "How many seconds a connect waits to be accepted, unless it is given a timeout",
        read: |settings, text| {
            let seconds = text.parse().ok().filter(|&seconds| seconds > 0);
            settings.connect_timeout = Duration::from_secs(seconds.ok_or("use a number of seconds, from 1")?);
            Ok(())
        },
        show: |settings| settings.connect_timeout.as_secs().to_string(),
    },
    Variable {
        name: "DUNLIN_NAMES_DIR",
        description: "Where published names are kept: a folder's absolute path",
        read: |settings, text| read_path(text).map(|folder| settings.names_folder = folder),
        show: |settings| settings.names_folder.display().to_string(),
    },
    Variable {
        name: "DUNLIN_MPIRUN",
        description: "The mpirun that spawns where the launcher cannot: an absolute path",
        read: |settings, text| read_path(text).map(|program| settings.mpirun = Some(program)),
        show: |settings| settings.mpirun.iter().map(|program| program.display().to_string()).collect(),
    },
];

fn all_variables() -> impl Iterator<Item = &'static Variable> {
    VARIABLES.iter().chain(&verbs::VARIABLES)
}

fn choose<T: Copy>(choices: &[(&str, T)], text: &str) -> Result<T, String> {
    let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    found.map(|&(_, value)| value).ok_or_else(|| {
        format!("use one of {}", choices.iter().map(|&(word, _)| word).collect::<Vec<_>>().join(", "))
    })
}

fn word_for<T: PartialEq>(choices: &[(&str, T)], value: T) -> String {
    choices.iter().filter(|(_, choice)| *choice == value).map(|&(word, _)| word).collect()
}

fn parse<T: std::str::FromStr<Err: ToString>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: T::Err| error.to_string())
}

fn read_size(text: &str) -> Result<usize, String> {
    size_in(text, SIZES).ok_or_else(|| "use a size from 64K to 512M".into())
}

fn size_in(text: &str, allowed: RangeInclusive<usize>) -> Option<usize> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.trim().to_ascii_lowercase().as_str() {
        "" => Some(0),
        "k" | "kb" | "kib" => Some(10),
        "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        _ => None,
    };
    let bytes =
        number.parse::<usize>().ok().zip(shift).and_then(|(number, shift)| number.checked_mul(1 << shift));
    bytes.filter(|bytes| allowed.contains(bytes))
}

fn read_arena(text: &str) -> Result<Option<usize>, String> {
    if text.eq_ignore_ascii_case("auto") {
        return Ok(None);
    }
    let bytes = size_in(text, 0..=0).or(size_in(text, 64 << 10..=32usize.saturating_mul(1 << 30)));
    bytes.map(Some).ok_or_else(|| "use auto, 0, or a size from 64K to 32G".into())
}

fn read_threshold(text: &str) -> Result<usize, String> {
    size_in(text, 16 << 10..=dunlin_shm::Options::MAX_STAGED)
        .ok_or_else(|| "use a size from 16K to 512K".into())
}

fn read_path(text: &str) -> Result<PathBuf, String> {
    text.starts_with('/').then(|| text.into()).ok_or_else(|| "use an absolute path".into())
}

fn read_ports(text: &str) -> Result<RangeInclusive<u16>, String> {
    let (first, last) = text.split_once(['-', ':']).unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first @ 1..), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("use a rising range of ports from 1 to 65535, such as 50000-50999".into()),
    }
}

impl Settings {
    pub(crate) fn allows_copy(&self) -> bool {
        self.cross_process_copy.unwrap_or(self.wait != Wait::Spin && !self.is_memory_checked)
    }

    /// The defaults, changed by the process's `DUNLIN_*` variables and by those with which other MPIs choose
    /// interfaces and ports. An empty variable counts as unset.
    pub fn from_env() -> Result<Self, InitError> {
        Self::from_variables(std::env::vars_os())
    }

    fn from_variables(variables: impl Iterator<Item = (OsString, OsString)>) -> Result<Self, InitError> {
        let mut settings = Self::default();
        let text = |text: OsString| text.to_string_lossy().trim().to_owned();
        let all = variables.map(|(name, value)| (text(name), text(value)));
        let all = dialects::Environment::from_iter(all.filter(|(_, value)| !value.is_empty()));
        for (name, value) in all.iter().filter(|(name, _)| name.starts_with("DUNLIN_")) {
            match settings.read_variable(name, value) {
                Some(read) => read
                    .map_err(|advice| InitError::new(format_args!("{name} cannot be {value:?}; {advice}")))?,
                None if OTHERS_VARIABLES.contains(&name.as_str()) => {}
                None => settings.unknown.push(name.clone()),
            }
        }
        settings.read_dialects(&all)?;
        Ok(settings)
    }

    /// Gives `None` if there is no such setting.
    fn read_variable(&mut self, name: &str, text: &str) -> Option<Result<(), String>> {
        all_variables().find(|variable| variable.name == name).map(|variable| (variable.read)(self, text))
    }

    /// Every variable, with the value that it stands for here.
    pub fn describe(&self) -> Vec<Setting> {
        let describe =
            |&Variable { name, description, show, .. }| Setting { name, description, value: show(self) };
        all_variables().map(describe).collect()
    }

    pub(crate) fn warn_of_unknown(&self) {
        self.overruled.iter().for_each(|line| crate::error::say(0, format_args!("warning: {line}")));
        for name in &self.unknown {
            let known = Vec::from_iter(all_variables().map(|variable| variable.name)).join(", ");
            crate::error::say(
                0,
                format_args!("warning: {name} is not a setting and is ignored; there are {known}"),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &[(&str, &str)]) -> Result<Settings, InitError> {
        Settings::from_variables(variables.iter().map(|&(name, value)| (name.into(), value.into())))
    }

    #[test]
    fn what_is_shown_reads_back() {
        let changed = [
            ("DUNLIN_TRANSPORT", "TCP"),
            ("DUNLIN_BUDGET", " 2 MiB "),
            ("DUNLIN_ARENA", "2 GiB"),
            ("DUNLIN_TCP_PORTS", "5000:5009"),
            ("DUNLIN_IFACE", "eth0,10.0.0.0/8"),
            ("DUNLIN_VERBS_DEVICE", "mlx5_1:2"),
            ("DUNLIN_VERBS_ZERO_COPY", "4M"),
            ("DUNLIN_WAIT", ""),
            ("DUNLIN_WAITS", "spin"),
            ("DUNLIN_CC", "clang"),
        ];
        let settings = read(&changed).unwrap();
        assert_eq!((settings.transport, settings.wait), (TransportChoice::Tcp, Wait::Auto));
        assert_eq!((settings.limits.budget, settings.tcp.ports.clone()), (2 << 20, Some(5000..=5009)));
        assert_eq!((settings.verbs.device.as_deref(), settings.verbs.port), (Some("mlx5_1"), Some(2)));
        assert_eq!(settings.unknown, ["DUNLIN_WAITS"]);
        let shown = settings.describe();
        let again: Vec<_> = shown.iter().map(|setting| (setting.name, setting.value.as_str())).collect();
        assert_eq!(read(&again).unwrap().describe(), shown);
    }

    #[test]
    fn a_bad_value_names_the_good_ones() {
        let complaint = |name, value| read(&[(name, value)]).unwrap_err().to_string();
        assert_eq!(
            complaint("DUNLIN_WAIT", "nap"),
            r#"DUNLIN_WAIT cannot be "nap"; use one of auto, spin, sleep"#
        );
        for budget in ["1", "1G", "-1M", "99999999999999999999M"] {
            assert!(complaint("DUNLIN_BUDGET", budget).ends_with("from 64K to 512M"));
        }
        assert!(complaint("DUNLIN_CROSS_COPY_FROM", "1M").ends_with("from 16K to 512K"));
        assert!(complaint("DUNLIN_ARENA", "1K").ends_with("auto, 0, or a size from 64K to 32G"));
        assert!(complaint("DUNLIN_TCP_PORTS", "9-3").contains("rising range"));
        assert!(complaint("DUNLIN_VERBS_MTU", "1500").ends_with("2048, 4096"));
    }

    #[test]
    fn the_manual_has_every_variable() {
        let manual = include_str!("../../docs/settings.md");
        assert!(all_variables().all(|variable| manual.contains(&format!("| `{}` |", variable.name))));
    }
}
