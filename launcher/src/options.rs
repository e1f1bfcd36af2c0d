//! The command line of `mpirun`.
//!
//! It takes the spellings of Open MPI and of MPICH, so every option works with one dash or two, some
//! take two values, and a lone colon starts another program. No parsing crate covers that.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use crate::hosts::{self, Slots, excerpt, parse_count};
use crate::job::{GRACE_DEFAULT, LINK_TIMEOUT_DEFAULT};
use crate::placement::Mapping;
use crate::shell;

/// The only argument of an `mpirun` that is started as an agent.
pub const AGENT_OPTION: &str = "--dunlin-agent";
/// The same for an agent that was staged into a folder of its own.
pub const STAGED_AGENT_OPTION: &str = "--dunlin-staged-agent";
/// The only argument of an `mpirun` that the library starts in order to spawn.
const SPAWNER_OPTION: &str = "--dunlin-spawner";
const FANOUT_DEFAULT: u32 = 32;

pub enum Request {
    Help,
    Version,
    Agent { is_staged: bool },
    Run(Box<Options>),
    Spawner(Box<Options>),
}

#[derive(Clone, PartialEq)]
pub enum HostSource {
    File(PathBuf),
    List(Vec<Slots>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Launcher {
    RemoteShell,
    Srun,
}

/// What goes before each line of output.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Label {
    #[default]
    None,
    /// `[3] `, as in MPICH.
    Rank,
    /// `[1,3]<stdout>:`, as in Open MPI.
    RankAndStream,
}

/// One program, with the options that apply to it alone.
#[derive(Default)]
pub struct Segment {
    pub ranks: Option<u32>,
    pub hosts: Option<HostSource>,
    pub directory: Option<PathBuf>,
    pub environment: Vec<(OsString, OsString)>,
    pub command: Vec<OsString>,
}

#[derive(Default)]
pub struct Options {
    /// Empty only for a spawner.
    pub segments: Vec<Segment>,
    pub hosts: Option<HostSource>,
    pub mapping: Mapping,
    pub environment: Vec<(OsString, OsString)>,
    pub label: Label,
    pub universe_size: Option<u32>,
    pub timeout: Option<Duration>,
    pub launcher: Option<Launcher>,
    pub prefix: Option<PathBuf>,
    pub stage: bool,
    pub fanout: u32,
    pub link_timeout: u32,
    pub grace: u32,
    pub dry_run: bool,
    pub show_placement: bool,
    /// Options of other launchers that mean nothing here.
    pub ignored: Vec<String>,
    bind: Option<bool>,
    cpus_per_rank: Option<u32>,
    shell: Vec<OsString>,
    shell_arguments: Vec<OsString>,
}

pub fn parse(words: Vec<OsString>) -> Result<Request, String> {
    if words == [AGENT_OPTION] || words == [STAGED_AGENT_OPTION] {
        return Ok(Request::Agent { is_staged: words != [AGENT_OPTION] });
    }
    let mut words = VecDeque::from(words);
    let mut options = Options {
        fanout: FANOUT_DEFAULT,
        link_timeout: LINK_TIMEOUT_DEFAULT,
        grace: GRACE_DEFAULT,
        ..Options::default()
    };
    if let Some(seconds) = std::env::var("MPIEXEC_TIMEOUT").ok().filter(|seconds| !seconds.is_empty()) {
        options.timeout = parse_timeout(&seconds).map_err(|cause| format!("MPIEXEC_TIMEOUT: {cause}"))?;
    }
    if let Some(size) = std::env::var("MPIEXEC_UNIVERSE_SIZE").ok().filter(|size| !size.is_empty()) {
        options.universe_size =
            Some(parse_count(&size).map_err(|cause| format!("MPIEXEC_UNIVERSE_SIZE: {cause}"))?);
    }
    options.read_mca_variables();
    if words == [SPAWNER_OPTION] {
        // A time limit is for the process that started us.
        return Ok(Request::Spawner(Box::new(Options { timeout: None, ..options })));
    }
    loop {
        let mut segment = Segment::default();
        while words.front().is_some_and(|word| word.as_bytes().starts_with(b"-")) {
            let word = words.pop_front().unwrap_or_default();
            let (option, attached) = split_assignment(&word);
            let option = option.to_string_lossy();
            let mut values = Values { attached, words: &mut words };
            match option.strip_prefix("--").unwrap_or(&option[1..]) {
                "" if option == "--" => break,
                "h" | "help" => return Ok(Request::Help),
                "V" | "version" => return Ok(Request::Version),
                name => options
                    .apply(name, &mut values, &mut segment)
                    .map_err(|cause| format!("{option}: {cause}"))?,
            }
            if values.attached.is_some() {
                return Err(format!("{option}: this option takes no value"));
            }
        }
        segment.command =
            words.drain(..words.iter().position(|word| word == ":").unwrap_or(words.len())).collect();
        if segment.command.is_empty() {
            return Err("no program to run; try `mpirun -n 4 ./program`, or `mpirun --help`".into());
        }
        options.segments.push(segment);
        if words.pop_front().is_none() {
            return Ok(Request::Run(Box::new(options)));
        }
    }
}

impl Options {
    pub fn cpus_per_rank(&self) -> u32 {
        match self.bind {
            Some(false) => 0,
            bind => self.cpus_per_rank.unwrap_or(u32::from(bind.is_some())),
        }
    }

    pub fn remote_shell(&self) -> Vec<OsString> {
        let shell = if self.shell.is_empty() { &["ssh".into()] } else { &self.shell[..] };
        [shell, &self.shell_arguments].concat()
    }

    fn apply(&mut self, name: &str, values: &mut Values, segment: &mut Segment) -> Result<(), String> {
        match name {
            "n" | "np" | "c" => segment.ranks = Some(parse_count(&values.text()?)?),
            "H" | "host" => add_hosts(&mut segment.hosts, &values.text()?)?,
            "hosts" => add_hosts(&mut self.hosts, &values.text()?)?,
            "hostfile" | "machinefile" | "f" => {
                let source = if self.segments.is_empty() { &mut self.hosts } else { &mut segment.hosts };
                *source = Some(HostSource::File(values.next()?.into()));
            }
            "N" | "ppn" | "npernode" | "perhost" => {
                self.mapping = Mapping::PerNode(parse_count(&values.text()?)?)
            }
            "usize" => self.universe_size = Some(parse_count(&values.text()?)?),
            "pernode" => self.mapping = Mapping::PerNode(1),
            "bynode" => self.mapping = Mapping::ByNode,
            "byslot" => self.mapping = Mapping::BySlot,
            "map-by" => self.map_by(&values.text()?.to_ascii_lowercase())?,
            "bind-to" => self.bind_to(&values.text()?.to_ascii_lowercase())?,
            "x" => self.export(&values.next()?)?,
            "genvlist" | "envlist" => {
                values.text()?.split(',').try_for_each(|name| self.export(name.as_ref()))?
            }
            "genv" => self.environment.push(values.assignment()?),
            "env" => segment.environment.push(values.assignment()?),
            "wdir" | "wd" => segment.directory = Some(values.next()?.into()),
            "tag-output" => self.label = Label::RankAndStream,
            "l" | "prepend-rank" => self.label = Label::Rank,
            "timeout" => self.timeout = parse_timeout(&values.text()?)?,
            "iface" => self.use_interfaces(values.next()?),
            "mca" | "gmca" | "omca" | "prtemca" | "pmixmca" => {
                let (key, value) = (values.text()?, values.next()?);
                if !self.set_mca(&key, &value) {
                    self.ignored.push(format!("--mca {key}"));
                }
            }
            "rsh" | "launcher-exec" | "bootstrap-exec" => self.use_shell(&values.next()?),
            "launcher" | "bootstrap" => match values.text()?.as_str() {
                "slurm" => self.launcher = Some(Launcher::Srun),
                shell @ ("ssh" | "rsh") if self.shell.is_empty() => self.use_shell(shell.as_ref()),
                "ssh" | "rsh" => {}
                "fork" => self.ignored.push(format!("-{name} fork")),
                other => return Err(format!("{} is not one of ssh, rsh and slurm", excerpt(other))),
            },
            "prefix" => self.prefix = Some(values.next()?.into()),
            "stage" => self.stage = true,
            "fanout" => self.fanout = parse_count(&values.text()?)?,
            "link-timeout" => self.link_timeout = parse_count(&values.text()?)?.max(2),
            "grace" => {
                self.grace =
                    parse_timeout(&values.text()?)?.map_or(0, |time| time.as_secs_f64().ceil() as u32)
            }
            "initial-errhandler" => self.environment.push(initial_errhandler(&values.text()?)?),
            "dry-run" | "do-not-launch" => self.dry_run = true,
            "display-map" => self.show_placement = true,
            // These ask for what happens anyway.
            "oversubscribe" | "allow-run-as-root" | "use-hwthread-cpus" | "genvall" | "envall" | "q"
            | "quiet" => {}
            "report-bindings" | "display-allocation" | "print-all-exitcodes" | "v" | "verbose" => {
                self.ignored.push(format!("--{name}"))
            }
            _ => return Err("unknown option; `mpirun --help` lists the known ones".into()),
        }
        Ok(())
    }

    fn map_by(&mut self, value: &str) -> Result<(), String> {
        let unknown =
            || format!("{} is not one of slot, node and ppr:N:node, with an optional :pe=N", excerpt(value));
        let mut parts = value.split([':', ',']);
        self.mapping = match parts.next().unwrap_or_default() {
            "" => self.mapping,
            // These differ only in where a rank goes inside its host.
            "slot" | "core" | "hwthread" | "socket" | "package" | "numa" => Mapping::BySlot,
            "node" => Mapping::ByNode,
            "ppr" => match (parts.next(), parts.next()) {
                (Some(count), Some("node")) => Mapping::PerNode(parse_count(count)?),
                _ => return Err(unknown()),
            },
            _ => return Err(unknown()),
        };
        for modifier in parts.filter(|&part| part != "oversubscribe") {
            self.cpus_per_rank = Some(parse_count(modifier.strip_prefix("pe=").ok_or_else(unknown)?)?);
        }
        Ok(())
    }

    fn bind_to(&mut self, value: &str) -> Result<(), String> {
        match value.strip_suffix(":overload-allowed").unwrap_or(value) {
            "core" | "hwthread" => self.bind = Some(true),
            "none" => self.bind = Some(false),
            "socket" | "package" | "numa" => self.ignored.push(format!("--bind-to {value}")),
            _ => return Err(format!("{} is not one of core and none", excerpt(value))),
        }
        Ok(())
    }

    /// `NAME=value`, or `NAME` for the value that it has here.
    fn export(&mut self, word: &OsStr) -> Result<(), String> {
        let (name, value) = split_assignment(word);
        let name = variable_name(name)?;
        match value.or_else(|| std::env::var_os(&name)) {
            Some(value) => self.environment.push((name, value)),
            None => self.ignored.push(format!("-x {} (it is not set)", name.display())),
        }
        Ok(())
    }

    fn use_interfaces(&mut self, list: OsString) {
        self.environment.push(("DUNLIN_IFACE".into(), list));
    }

    fn use_shell(&mut self, command: &OsStr) {
        // Open MPI takes a list of candidates, `ssh : rsh`.
        self.shell = shell::split(command).into_iter().take_while(|word| word != ":").collect();
        self.launcher = Some(Launcher::RemoteShell);
    }

    /// Applies one of Open MPI's settings, and tells whether it is known.
    fn set_mca(&mut self, key: &str, value: &OsStr) -> bool {
        match key.replace("_ssh_", "_rsh_").as_str() {
            "btl_tcp_if_include" => self.use_interfaces(value.to_owned()),
            "btl_tcp_if_exclude" => {
                self.use_interfaces(format!("^{}", value.to_string_lossy().replace(',', ",^")).into());
            }
            "plm_rsh_agent" | "orte_rsh_agent" => self.use_shell(value),
            "plm_rsh_args" => self.shell_arguments = shell::split(value),
            "plm_rsh_no_tree_spawn" if value == "0" || value == "false" => {}
            "plm_rsh_no_tree_spawn" => self.fanout = u32::MAX,
            "plm" if value == "rsh" || value == "ssh" => self.launcher = Some(Launcher::RemoteShell),
            "plm" if value == "slurm" => self.launcher = Some(Launcher::Srun),
            _ => return false,
        }
        true
    }

    /// Sites set many of these for Open MPI itself, so the unknown ones get no notice.
    fn read_mca_variables(&mut self) {
        for (name, value) in std::env::vars_os() {
            let name = name.to_string_lossy();
            match name.strip_prefix("OMPI_MCA_").or(name.strip_prefix("PRTE_MCA_")) {
                Some("btl_tcp_if_include" | "btl_tcp_if_exclude")
                    if std::env::var_os("DUNLIN_IFACE").is_some() => {}
                Some(key) => _ = self.set_mca(key, &value),
                None => {}
            }
        }
    }
}

/// The values of one option: what followed its `=`, then the next words.
struct Values<'a> {
    attached: Option<OsString>,
    words: &'a mut VecDeque<OsString>,
}

impl Values<'_> {
    fn next(&mut self) -> Result<OsString, String> {
        self.attached.take().or_else(|| self.words.pop_front()).ok_or_else(|| "a value is missing".into())
    }

    fn text(&mut self) -> Result<String, String> {
        Ok(self.next()?.to_string_lossy().into_owned())
    }

    /// `NAME VALUE` or `NAME=VALUE`.
    fn assignment(&mut self) -> Result<(OsString, OsString), String> {
        let word = self.next()?;
        let (name, value) = split_assignment(&word);
        Ok((variable_name(name)?, value.map_or_else(|| self.next(), Ok)?))
    }
}

fn split_assignment(word: &OsStr) -> (&OsStr, Option<OsString>) {
    let mut parts = word.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    (parts.next().unwrap_or_default(), parts.next().map(OsStr::to_owned))
}

fn variable_name(name: &OsStr) -> Result<OsString, String> {
    if name.is_empty() { Err("the variable has no name".into()) } else { Ok(name.to_owned()) }
}

fn add_hosts(source: &mut Option<HostSource>, list: &str) -> Result<(), String> {
    let mut list = hosts::file::parse_list(list)?;
    if let Some(HostSource::List(earlier)) = source.take() {
        list.splice(..0, earlier);
    }
    *source = Some(HostSource::List(list));
    Ok(())
}

/// The variable that gives the ranks this error handler from their start.
pub fn initial_errhandler(name: &str) -> Result<(OsString, OsString), String> {
    let names = ["mpi_errors_are_fatal", "mpi_errors_abort", "mpi_errors_return"];
    match names.iter().find(|known| known.eq_ignore_ascii_case(name.trim())) {
        Some(known) => Ok(("DUNLIN_INITIAL_ERRHANDLER".into(), known.into())),
        None => Err(format!("{} is not one of {}", excerpt(name), names.join(", "))),
    }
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
