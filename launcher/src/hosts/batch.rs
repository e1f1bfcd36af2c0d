//! The hosts that a batch system has granted to the job that this process is in.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::{Host, Slots, excerpt, file, parse_count, slurm};

pub struct Allocation {
    pub system: &'static System,
    /// A list that cannot be read matters only if it is used.
    pub slots: Result<Vec<Slots>, String>,
}

pub struct System {
    /// What Hydra and Open MPI call it.
    names: &'static [&'static str],
    read: fn() -> Option<Result<Vec<Slots>, String>>,
    /// The remote shell that keeps processes under its control, if that is installed.
    pub shell: fn() -> Option<Vec<OsString>>,
}

/// Some of the others set `PBS_NODEFILE` too, for old scripts, so the order matters.
static SYSTEMS: [System; 6] = [
    System { names: &["slurm"], read: slurm::allocation, shell: || None },
    System { names: &["pbs", "tm"], read: || node_file("PBS_NODEFILE"), shell: || None },
    System { names: &["lsf"], read: lsf, shell: || Some(blaunch()).filter(is_installed) },
    System { names: &["sge", "gridengine"], read: grid_engine, shell: || Some(qrsh()).filter(is_installed) },
    System { names: &["ll", "loadleveler"], read: || node_file("LOADL_HOSTFILE"), shell: || None },
    System { names: &["cobalt"], read: || node_file("COBALT_NODEFILE"), shell: || None },
];

/// A batch job has one of these, whether or not it has a list of hosts.
const JOB_VARIABLES: &str = "SLURM_JOB_ID PBS_JOBID PBS_NODEFILE LSB_JOBID LSB_MCPU_HOSTS PE_HOSTFILE SGE_JOB_SPOOL_DIR \
    LOADL_STEP_ID LOADL_HOSTFILE COBALT_JOBID COBALT_NODEFILE OAR_JOB_ID FLUX_JOB_ID PJM_JOBID _CONDOR_JOB_AD";

pub fn is_batch_job() -> bool {
    JOB_VARIABLES.split_whitespace().any(|name| variable(name).is_some())
}

/// Which batch systems are asked for hosts.
#[derive(Clone, Default, PartialEq)]
pub struct Choice {
    left_out: Vec<usize>,
}

impl Choice {
    /// Reads `slurm,pbs`, or `^slurm` for all others, or `user` for none.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let (excludes, list) = text.strip_prefix('^').map_or((false, &*text), |list| (true, list));
        let names = Vec::from_iter(list.split(',').map(str::trim));
        let is_known =
            |name: &str| name == "user" || SYSTEMS.iter().any(|system| system.names.contains(&name));
        if let Some(name) = names.iter().find(|name| !excludes && !is_known(name)) {
            return Err(format!("{} is not one of user, slurm, pbs, lsf, sge, ll and cobalt", excerpt(name)));
        }
        let is_named = |place: usize| SYSTEMS[place].names.iter().any(|name| names.contains(name));
        Ok(Self { left_out: (0..SYSTEMS.len()).filter(|&place| is_named(place) == excludes).collect() })
    }

    pub fn allocation(&self) -> Option<Allocation> {
        let mut asked = SYSTEMS.iter().enumerate().filter(|(place, _)| !self.left_out.contains(place));
        asked.find_map(|(_, system)| Some(Allocation { system, slots: (system.read)()? }))
    }
}

impl Allocation {
    pub fn is_slurm(&self) -> bool {
        self.system.names == ["slurm"]
    }
}

fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.as_encoded_bytes().trim_ascii().is_empty())
}

/// Reads the variable, if it is set, and names it in any error.
fn from(
    name: &str,
    read: impl Fn(&Path) -> Result<Vec<Slots>, String>,
) -> Option<Result<Vec<Slots>, String>> {
    Some(read(variable(name)?.as_ref()).map_err(|cause| format!("{name}: {cause}")))
}

/// A file with a line for each slot.
fn node_file(name: &str) -> Option<Result<Vec<Slots>, String>> {
    from(name, |path| file::read(path, &Ok(1)))
}

fn counted(name: &str, count: Option<&str>) -> Result<Slots, String> {
    let count = count.ok_or_else(|| format!("{} has no number of slots", excerpt(name)))?;
    Ok(Slots { host: Host::parse(name)?, count: parse_count(count)?, limit: None })
}

/// A line is `HOST SLOTS QUEUE PROCESSORS`.
fn grid_engine() -> Option<Result<Vec<Slots>, String>> {
    let entry = |line: &str| {
        let mut words = line.split_whitespace();
        counted(words.next().unwrap_or_default(), words.next())
    };
    from("PE_HOSTFILE", |path| file::parse_lines(&path.display().to_string(), &file::load(path)?, entry))
}

/// A rank file gives the order that the user has asked for. `LSB_HOSTS` is missing in large jobs.
fn lsf() -> Option<Result<Vec<Slots>, String>> {
    let words = |per_entry: usize| {
        move |list: &Path| {
            let list = list.to_string_lossy();
            let words = Vec::from_iter(list.split_whitespace());
            let count = |entry| if per_entry == 1 { Some("1") } else { <[&str]>::get(entry, 1).copied() };
            words.chunks(per_entry).map(|entry| counted(entry[0], count(entry))).collect()
        }
    };
    node_file("LSB_RANK_HOSTFILE")
        .or_else(|| from("LSB_MCPU_HOSTS", words(2)))
        .or_else(|| node_file("LSB_DJOB_HOSTFILE"))
        .or_else(|| from("LSB_HOSTS", words(1)))
}

pub fn blaunch() -> Vec<OsString> {
    vec![PathBuf::from_iter(variable("LSF_BINDIR")).join("blaunch").into()]
}

pub fn qrsh() -> Vec<OsString> {
    let folder = variable("SGE_ROOT").zip(variable("ARC").or_else(|| variable("SGE_ARCH")));
    let folder = folder.map(|(root, architecture)| Path::new(&root).join("bin").join(architecture));
    vec![folder.unwrap_or_default().join("qrsh").into(), "-inherit".into()]
}

#[expect(clippy::ptr_arg, reason = "it is a filter on an Option<Vec>")]
fn is_installed(command: &Vec<OsString>) -> bool {
    let search = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&search).any(|folder| folder.join(&command[0]).is_file())
}
