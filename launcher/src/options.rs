//! The command line of `mpirun`.
//!
//! It takes the spellings of Open MPI, MPICH and Intel MPI, so every option works with one dash or two, some
//! take two values, and a lone colon starts another program. No parsing crate covers that.

pub mod appfile;
mod dialects;
mod intel;
mod parser;
mod site;
mod table;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use crate::hosts::{excerpt, parse_count};
use crate::job::{GRACE_DEFAULT, LINK_TIMEOUT_DEFAULT, Readers, Recording, Withheld};
use crate::output::Routing;
use crate::remote::AGENT_OPTION;
use crate::stage::STAGED_AGENT_OPTION;
use dialects::Variables;
pub use dialects::switch;
use parser::Parser;
pub use site::{HostSource, Launcher, Reach, Site};
pub use table::{Row, SECTIONS};

/// The only argument of an `mpirun` that the library starts in order to spawn.
const SPAWNER_OPTION: &str = "--dunlin-spawner";

/// How many events the timeline of a world keeps unless it is told, and how many of those one rank.
const TIMELINE_EVENTS: u32 = 1 << 21;
const EVENTS_OF_A_RANK: std::ops::RangeInclusive<u32> = 1 << 10..=1 << 18;

pub enum Request {
    Help,
    Version,
    Info,
    Environment,
    Manuals(PathBuf),
    /// With the process id of the job's `mpirun`.
    Top(Option<u32>),
    Agent {
        is_staged: bool,
    },
    Run(Box<Options>),
    Spawner(Box<Options>),
}

/// One program, with the options that apply to it alone.
#[derive(Default)]
pub struct Segment {
    pub ranks: Option<u32>,
    pub hosts: Option<HostSource>,
    pub directory: Option<PathBuf>,
    pub environment: Vec<(OsString, OsString)>,
    pub withheld: Option<Withheld>,
    /// Where the program is looked for first.
    pub folders: Vec<PathBuf>,
    pub command: Vec<OsString>,
}

#[derive(Default)]
pub struct Options {
    /// Empty only for a spawner.
    pub segments: Vec<Segment>,
    pub site: Site,
    pub environment: Vec<(OsString, OsString)>,
    pub withheld: Withheld,
    pub readers: Readers,
    pub output: Routing,
    pub universe_size: Option<u32>,
    pub timeout: Option<Duration>,
    pub prefix: Option<PathBuf>,
    pub stage: bool,
    pub keeps_own_mpi: bool,
    pub keeps_going: Option<bool>,
    pub link_timeout: u32,
    pub grace: u32,
    pub dry_run: bool,
    pub show_placement: bool,
    pub show_hosts: bool,
    pub profile: bool,
    pub timeline: Option<PathBuf>,
    timeline_events: Option<u32>,
    /// Options of other launchers that mean nothing here.
    pub ignored: Vec<String>,
    /// What `-iface` and its like have named so far.
    interfaces: Vec<String>,
    /// The keys of `-mca`.
    keys: Variables,
}

pub fn parse(words: Vec<OsString>) -> Result<Request, String> {
    if words == [AGENT_OPTION] || words == [STAGED_AGENT_OPTION] {
        return Ok(Request::Agent { is_staged: words != [AGENT_OPTION] });
    }
    let mut options =
        Options { link_timeout: LINK_TIMEOUT_DEFAULT, grace: GRACE_DEFAULT, ..Options::default() };
    if let Some(seconds) = std::env::var("MPIEXEC_TIMEOUT").ok().filter(|seconds| !seconds.is_empty()) {
        options.timeout = parse_timeout(&seconds).map_err(|cause| format!("MPIEXEC_TIMEOUT: {cause}"))?;
    }
    if let Some(size) = std::env::var("MPIEXEC_UNIVERSE_SIZE").ok().filter(|size| !size.is_empty()) {
        options.universe_size =
            Some(parse_count(&size).map_err(|cause| format!("MPIEXEC_UNIVERSE_SIZE: {cause}"))?);
    }
    if words == [SPAWNER_OPTION] {
        options.read_dialects(&Variables::default())?;
        // A time limit is for the process that started us.
        return Ok(Request::Spawner(Box::new(Options { timeout: None, ..options })));
    }
    Parser::parse(options, words)
}

impl Options {
    /// For a world of so many ranks.
    pub fn recording(&self, ranks: u32) -> Recording {
        let share =
            (TIMELINE_EVENTS / ranks.max(1)).clamp(*EVENTS_OF_A_RANK.start(), *EVENTS_OF_A_RANK.end());
        let events = self.timeline.as_ref().map_or(0, |_| self.timeline_events.unwrap_or(share));
        Recording { times_calls: self.profile || events > 0, events }
    }

    /// `NAME=value`, or `NAME` for the value that it has here.
    fn exported(&mut self, word: &OsStr) -> Result<Option<(OsString, OsString)>, String> {
        let (name, value) = split_assignment(word);
        let name = variable_name(name)?;
        let value = value.or_else(|| std::env::var_os(&name));
        self.ignored.extend(value.is_none().then(|| format!("-x {} (it is not set)", name.display())));
        Ok(value.map(|value| (name, value)))
    }

    fn use_interfaces(&mut self, list: String) {
        self.interfaces.push(list);
        self.environment.push(("DUNLIN_IFACE".into(), self.interfaces.join(",").into()));
    }

    /// Takes one of Open MPI's settings.
    fn set_key(&mut self, key: &str, value: OsString) {
        let text = value.to_string_lossy();
        match (key, dialects::for_library(key)) {
            // On the command line these outrank a `DUNLIN_IFACE` in the environment.
            ("btl_tcp_if_include", _) => self.use_interfaces(text.into()),
            ("btl_tcp_if_exclude", _) if !text.is_empty() => {
                self.use_interfaces(format!("^{}", text.replace(',', ",^")))
            }
            (_, Some(variable)) => self.environment.push((variable, value)),
            _ if self.keys.add_key(key, &value) => {}
            _ => self.ignored.push(format!("--mca {key}")),
        }
    }

    /// Other launchers' variables count when `-x`, `-genv` or `-env` sets them, too.
    fn read_variables(&mut self) -> Result<(), String> {
        let mut given = std::mem::take(&mut self.keys);
        given.add_variables(self.environment.iter().cloned());
        let mut common = self.segments[0].environment.clone();
        common.retain(|variable| self.segments.iter().all(|segment| segment.environment.contains(variable)));
        given.add_variables(common.iter().cloned());
        for variable in self.segments.iter().flat_map(|segment| &segment.environment) {
            if !common.contains(variable)
                && dialects::decides_placement(&variable.0)
                && self.environment.iter().rfind(|(name, _)| *name == variable.0) != Some(variable)
            {
                return Err(format!("-env {}: this holds for all programs; use -genv", variable.0.display()));
            }
        }
        let has_hosts = self.site.hosts.is_some() || self.segments[0].hosts.is_some();
        let named = self.site.hosts.clone();
        self.read_dialects(&given)?;
        if has_hosts {
            self.site.hosts = named;
        }
        Ok(())
    }
}

fn split_assignment(word: &OsStr) -> (&OsStr, Option<OsString>) {
    let mut parts = word.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    (parts.next().unwrap_or_default(), parts.next().map(OsStr::to_owned))
}

fn variable_name(name: &OsStr) -> Result<OsString, String> {
    if name.is_empty() { Err("the variable has no name".into()) } else { Ok(name.to_owned()) }
}

/// The variable that gives the ranks this error handler from their start.
pub fn initial_errhandler(name: &str) -> Result<(OsString, OsString), String> {
    let names = ["mpi_errors_are_fatal", "mpi_errors_abort", "mpi_errors_return"];
    match names.iter().find(|known| known.eq_ignore_ascii_case(name.trim())) {
        Some(known) => Ok(("DUNLIN_INITIAL_ERRHANDLER".into(), known.into())),
        None => Err(format!("{} is not one of {}", excerpt(name), names.join(", "))),
    }
}

/// The value of Open MPI's `--with-ft`.
fn keeps_going(kind: &str) -> Result<bool, String> {
    match kind.trim().to_ascii_lowercase().as_str() {
        "ulfm" | "mpi" => Ok(true),
        _ => switch(kind).map_err(|_| format!("{} is not one of ulfm, mpi and no", excerpt(kind))),
    }
}

fn parse_events(text: &str) -> Result<u32, String> {
    const MOST: u32 = 1 << 25;
    let events = text.trim().parse().ok().filter(|events| (1..=MOST).contains(events));
    events.ok_or_else(|| format!("{} is not a number from 1 to {MOST}", excerpt(text)))
}

/// Zero stands for no limit.
fn parse_timeout(text: &str) -> Result<Option<Duration>, String> {
    match text.parse::<f64>() {
        Ok(seconds) if (0.0..=1e9).contains(&seconds) => {
            Ok((seconds > 0.0).then(|| Duration::from_secs_f64(seconds)))
        }
        _ => Err(format!("{} is not a number of seconds", excerpt(text))),
    }
}
