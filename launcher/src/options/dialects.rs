//! The variables with which Open MPI, MPICH and Intel MPI are told where to run ranks.
//!
//! Each stands for an option of ours, or is refused. All others only tune those libraries, and are passed over.
//! The variables that choose interfaces and ports are the library's to read, under any launcher.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{HostSource, Options, Site, intel};
use crate::hosts::{self, excerpt, parse_count};

#[derive(Clone, Copy)]
enum Effect {
    /// It is the value in these words; see [`Site::apply`].
    Value(&'static str),
    /// If it is on, it stands for these words.
    On(&'static str),
    /// The same if it is off.
    Off(&'static str),
    /// It has values of its own.
    Read(fn(&mut Site, &str, &Variables) -> Result<(), String>),
    /// Nothing here has its effect; the text says what to do. `none` and the values that mean off pass.
    Refused(&'static str),
}
use Effect::{Off, On, Read, Refused, Value};

/// Names in lower case are MCA keys, as [`normal`] spells them. A later row overrides an earlier one.
const TABLE: &[(&str, Effect)] = &[
    ("default_hostfile", Value("default-hostfile")),
    ("default_dash_host", Read(default_hosts)),
    ("HYDRA_HOST_FILE I_MPI_HYDRA_HOST_FILE", Value("hostfile")),
    ("I_MPI_HYDRA_HOSTS_GROUP", Value("hosts-group")),
    ("ras HYDRA_RMK I_MPI_HYDRA_RMK", Value("rmk")),
    ("set_default_slots", Read(default_slots)),
    ("set_default_slots_override max_vm_size", Refused("change the list of hosts")),
    // Mapping
    ("I_MPI_PERHOST", Read(intel_per_host)),
    ("rmaps", Read(mapper)),
    (
        "rmaps_base_mapping_policy rmaps_default_mapping_policy rmaps_base_schedule_policy mapby",
        Value("map-by"),
    ),
    ("HYDRA_MAPPING", Value("map-by")),
    ("rmaps_base_ranking_policy rmaps_default_ranking_policy rankby", Value("rank-by")),
    ("rmaps_base_byslot", On("map-by slot")),
    ("rmaps_base_bycore", On("map-by core")),
    ("rmaps_base_bynode", On("map-by node")),
    ("rmaps_base_pernode rmaps_ppr_pernode", On("N 1")),
    ("rmaps_base_n_pernode rmaps_ppr_n_pernode", Value("N")),
    ("rmaps_base_pattern rmaps_ppr_pattern", Value("map-by ppr:{}")),
    ("rmaps_base_n_persocket rmaps_ppr_n_persocket", Value("map-by ppr:{}:package")),
    ("rmaps_base_oversubscribe", On("map-by :oversubscribe")),
    ("rmaps_base_no_oversubscribe", On("map-by :nooversubscribe")),
    ("rmaps_base_no_schedule_local", On("map-by :nolocal")),
    ("rmaps_seq_path", Value("map-by seq:file={}")),
    ("rankfile rmaps_rank_file_path rmaps_rankfile_path", Value("rankfile")),
    ("rmaps_rank_file_physical rmaps_rankfile_physical", On("physical-rankfile")),
    ("rmaps_dist_device", Refused("use -bind-to user:CPUS")),
    // Binding
    ("rmaps_base_cpus_per_proc rmaps_base_cpus_per_rank", Value("map-by :pe={}")),
    ("hwloc_base_use_hwthreads_as_cpus hwloc_use_hwthreads_as_cpus", On("map-by :hwtcpus")),
    ("hwloc_base_binding_policy hwloc_default_binding_policy bindto HYDRA_BINDING", Value("bind-to")),
    ("hwloc_base_bind_to_core hwloc_bind_to_core bind_to_core mpi_paffinity_alone", On("bind-to core")),
    ("hwloc_base_bind_to_socket hwloc_bind_to_socket bind_to_socket", On("bind-to package")),
    ("hwloc_base_cpu_set hwloc_base_cpu_list hwloc_base_slot_list hwloc_default_cpu_list", Value("cpu-set")),
    (
        "hwloc_base_report_bindings hwloc_report_bindings report_bindings HYDRA_TOPO_DEBUG",
        On("bind-to :report"),
    ),
    ("I_MPI_PIN_CELL", Read(intel::cells)),
    ("I_MPI_PIN_PROCESSOR_LIST I_MPI_PIN_PROCS", Read(intel::processors)),
    ("I_MPI_PIN_DOMAIN", Read(intel::domain)),
    ("I_MPI_PIN_ORDER", Read(intel::order)),
    ("I_MPI_PIN_PROCESSOR_EXCLUDE_LIST", Value("excluded-cpus")),
    ("I_MPI_PIN", Off("bind-to none")),
    // Reaching other hosts
    ("HYDRA_BOOTSTRAP I_MPI_HYDRA_BOOTSTRAP HYDRA_LAUNCHER plm", Value("launcher")),
    (
        "HYDRA_BOOTSTRAP_EXEC I_MPI_HYDRA_BOOTSTRAP_EXEC HYDRA_LAUNCHER_EXEC rsh_agent plm_rsh_agent",
        Value("rsh"),
    ),
    ("plm_rsh_force_rsh plm_rsh_force_ssh", On("launcher ssh")),
    ("plm_rsh_disable_qrsh", Read(no_qrsh)),
    ("plm_rsh_args", Value("rsh-args")),
    ("plm_slurm_args", Value("srun-args")),
    ("HYDRA_LAUNCHER_EXTRA_ARGS HYDRA_LAUNCH_EXTRA_ARGS", Value("launcher-args")),
    ("I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS", Value("launcher-args")),
    ("plm_rsh_no_tree_spawn", On("fanout 1048576")),
    ("launch_agent", Read(launch_agent)),
    ("fork_agent exec_agent", Refused("put that command before the program")),
];

/// Keys that name files of further keys. The first two replace [`USER_FILES`].
const FILE_KEYS: [&str; 4] =
    ["mca_base_param_files", "mca_param_files", "mca_base_param_file_prefix", "mca_base_envar_file_prefix"];
/// In the home folder. A later one overrides an earlier one.
const USER_FILES: [&str; 2] = [".prte/mca-params.conf", ".openmpi/mca-params.conf"];
const EXPORT_KEY: &str = "mca_base_env_list";
/// Each stands for `--keep-going`.
const RECOVERY_KEYS: [&str; 2] = ["mpi_ft_enable", "enable_recovery"];
/// The starts of the keys that the library reads.
const LIBRARY_KEYS: [&str; 4] = ["btl_tcp_if_", "btl_tcp_port_", "btl_tcp_disable_family", "btl_openib_if_"];

/// By their names in the table: what the user has called each, and its value.
#[derive(Default)]
pub struct Variables(BTreeMap<String, (String, OsString)>);

/// One spelling for the versions of an MCA key that Open MPI 4 and 5 have.
fn normal(key: &str) -> String {
    let key = key.strip_prefix("orte_").or(key.strip_prefix("prte_")).unwrap_or(key);
    key.replacen("plm_ssh_", "plm_rsh_", 1).replace("ssh_agent", "rsh_agent")
}

fn at_home(path: &str) -> Option<PathBuf> {
    std::env::var_os("HOME").filter(|home| !home.is_empty()).map(|home| Path::new(&home).join(path))
}

fn is_in_table(name: &str) -> bool {
    TABLE.iter().any(|(names, _)| names.split(' ').any(|known| known == name))
}

/// The name in the table that a variable would have.
fn table_name(variable: &str) -> Option<String> {
    match variable.strip_prefix("OMPI_MCA_").or(variable.strip_prefix("PRTE_MCA_")) {
        Some(key) => Some(normal(key)),
        None => (!variable.starts_with(|c: char| c.is_ascii_lowercase())).then(|| variable.into()),
    }
}

pub fn decides_placement(variable: &OsStr) -> bool {
    variable.to_str().and_then(table_name).is_some_and(|name| is_in_table(&name))
}

/// The variable by which the ranks learn of an MCA key, if they read it.
pub fn for_library(key: &str) -> Option<OsString> {
    LIBRARY_KEYS.iter().any(|start| key.starts_with(start)).then(|| format!("OMPI_MCA_{key}").into())
}

impl Variables {
    pub fn add_variables(&mut self, variables: impl IntoIterator<Item = (OsString, OsString)>) {
        for (name, value) in variables {
            let spelt = name.to_string_lossy().into_owned();
            self.0.extend(table_name(&spelt).map(|name| (name, (spelt, value))));
        }
    }

    /// Adds a variable that the option `spelt` stands for.
    pub fn add(&mut self, name: &str, spelt: &str, value: String) {
        self.0.insert(name.into(), (spelt.into(), value.into()));
    }

    /// Adds `--mca KEY VALUE`, and tells whether the key is known.
    pub fn add_key(&mut self, key: &str, value: &OsStr) -> bool {
        let name = normal(key);
        let is_known = is_in_table(&name)
            || RECOVERY_KEYS.contains(&&*name)
            || FILE_KEYS.contains(&key)
            || key.starts_with(EXPORT_KEY);
        self.0.insert(name, (format!("--mca {key}"), value.into()));
        is_known
    }

    fn get(&self, name: &str) -> Option<(&str, &OsStr)> {
        let (spelt, value) = self.0.get(name)?;
        Some((&**spelt, OsStr::from_bytes(value.as_bytes().trim_ascii())))
            .filter(|(_, value)| !value.is_empty())
    }

    pub(super) fn text(&self, name: &str) -> Option<String> {
        self.get(name).map(|(_, value)| value.to_string_lossy().to_ascii_lowercase())
    }

    /// What the user has called a variable that is set.
    fn spelling<'a>(&'a self, name: &'a str) -> &'a str {
        self.get(name).map_or(name, |(spelt, _)| spelt)
    }

    /// The keys in the user's own files, and in those that these variables name.
    fn files(&self) -> Result<Self, String> {
        let mut keys = Self::default();
        if FILE_KEYS[..2].iter().all(|key| self.get(key).is_none()) {
            USER_FILES.into_iter().filter_map(at_home).try_for_each(|path| keys.add_file(&path))?;
        }
        for (spelt, list) in FILE_KEYS.iter().filter_map(|key| self.get(key)) {
            // The first file has the last word.
            for path in list.as_bytes().rsplit(|byte| b":,".contains(byte)) {
                keys.add_file(OsStr::from_bytes(path).as_ref())
                    .map_err(|cause| format!("{spelt}: {cause}"))?;
            }
        }
        Ok(keys)
    }

    /// Adds `KEY = VALUE` or `--mca KEY VALUE` from each line. As in Open MPI, the file may be missing.
    fn add_file(&mut self, path: &Path) -> Result<(), String> {
        if !path.is_file() {
            return Ok(());
        }
        for line in String::from_utf8_lossy(&hosts::file::load(path)?).split(['\n', '\r']) {
            let line = line.trim_start_matches('\u{feff}').split('#').next().unwrap_or_default().trim();
            let pair = match line.trim_start_matches('-').strip_prefix("mca ") {
                Some(rest) => rest.trim().split_once(char::is_whitespace),
                None => line.split_once('='),
            };
            let Some((key, value)) = pair else { continue };
            let (key, value) = (key.trim(), value.trim().trim_matches('"'));
            let value = value.strip_prefix("~/").and_then(at_home).map_or(value.into(), OsString::from);
            let spelt = format!("{}: {}", path.display(), key.escape_debug());
            self.0.insert(normal(&key.to_ascii_lowercase()), (spelt, value));
        }
        Ok(())
    }

    /// What the table makes of these. `all` has those from other places too, for rows that depend on another.
    fn site(&self, all: &Self) -> Result<Site, String> {
        let mut site = Site::default();
        let is_pinning_off = all.text("I_MPI_PIN").is_some_and(|value| switch(&value) == Ok(false));
        for (name, effect) in
            TABLE.iter().flat_map(|&(names, effect)| names.split(' ').map(move |name| (name, effect)))
        {
            let Some((spelt, value)) = self.get(name) else { continue };
            // Slurm sets both of these in every job, and the user may have changed just one.
            let is_slurms =
                name == "I_MPI_HYDRA_BOOTSTRAP" && value == "slurm" && site.reach.launcher.is_some();
            if is_slurms || is_pinning_off && name.starts_with("I_MPI_PIN_") {
                continue;
            }
            let text = value.to_string_lossy();
            let mut apply = |words| site.apply(words, value, spelt);
            let applied = match effect {
                On(words) => switch(&text).and_then(|on| if on { apply(words) } else { Ok(()) }),
                Off(words) => switch(&text).and_then(|on| if on { Ok(()) } else { apply(words) }),
                Value(words) => apply(words),
                Read(read) => read(&mut site, &text, all),
                Refused(_) if text == "none" || switch(&text) == Ok(false) => Ok(()),
                Refused(advice) => Err(format!("Dunlin cannot obey this; unset it, and {advice}")),
            };
            applied.map_err(|cause| format!("{spelt}: {cause}"))?;
        }
        Ok(site)
    }
}

impl Options {
    /// Fills in what the options leave open: from the command line's variables, then the environment, then files.
    pub(super) fn read_dialects(&mut self, given: &Variables) -> Result<(), String> {
        let (mut inherited, mut all) = (Variables::default(), Variables::default());
        inherited.add_variables(BTreeMap::from_iter(std::env::vars_os()));
        inherited.0.retain(|name, _| !given.0.contains_key(name));
        all.0.extend(inherited.0.iter().chain(&given.0).map(|(name, value)| (name.clone(), value.clone())));
        let mut filed = all.files()?;
        filed.0.retain(|name, _| !all.0.contains_key(name));
        all.0.extend(filed.0.clone());
        for (spelt, value) in RECOVERY_KEYS.into_iter().filter_map(|key| all.get(key)) {
            let is_on =
                super::keeps_going(&value.to_string_lossy()).map_err(|cause| format!("{spelt}: {cause}"))?;
            self.keeps_going.get_or_insert(is_on);
        }
        let for_ranks =
            filed.0.iter().filter_map(|(key, (_, value))| Some((for_library(key)?, value.clone())));
        self.environment.splice(..0, for_ranks);
        for layer in [given, &inherited, &filed] {
            self.site = std::mem::take(&mut self.site).or(layer.site(&all)?);
            if let Some((spelt, list)) = layer.get(EXPORT_KEY) {
                let delimiter =
                    all.get("mca_base_env_list_delimiter").map_or(b';', |(_, text)| text.as_bytes()[0]);
                let named = std::mem::take(&mut self.environment);
                let items = list.as_bytes().split(|&byte| byte == delimiter).filter(|item| !item.is_empty());
                for item in items {
                    let variable = self
                        .exported(OsStr::from_bytes(item))
                        .map_err(|cause| format!("{spelt}: {cause}"))?;
                    self.environment.extend(variable);
                }
                self.environment.extend(named);
            }
        }
        Ok(())
    }
}

pub fn switch(text: &str) -> Result<bool, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "1" | "true" | "t" | "yes" | "y" | "on" | "enable" | "enabled" => Ok(true),
        "0" | "false" | "f" | "no" | "n" | "off" | "disable" | "disabled" => Ok(false),
        _ => Err(format!("{} is neither 1 nor 0", excerpt(text))),
    }
}

fn default_hosts(site: &mut Site, list: &str, _: &Variables) -> Result<(), String> {
    site.default_hosts = Some(HostSource::List(hosts::file::parse_list(list)?));
    Ok(())
}

fn default_slots(site: &mut Site, count: &str, all: &Variables) -> Result<(), String> {
    let name = all.spelling("set_default_slots");
    let unknown = |_| format!("{name} is {}, which is not a number; write `HOST:N`", excerpt(count));
    site.default_slots = Some(parse_count(count).map_err(unknown));
    Ok(())
}

fn no_qrsh(site: &mut Site, value: &str, _: &Variables) -> Result<(), String> {
    switch(value).map(|on| site.reach.avoids_batch_shell = on)
}

fn launch_agent(site: &mut Site, command: &str, all: &Variables) -> Result<(), String> {
    if !["orted", "prted"].iter().any(|own| Path::new(command).ends_with(own) && !command.contains(' ')) {
        site.reach.obstacle =
            Some(format!("{} cannot be obeyed; put its wrapper in -rsh", all.spelling("launch_agent")));
    }
    Ok(())
}

/// The other mappers are chosen by their options.
fn mapper(site: &mut Site, list: &str, _: &Variables) -> Result<(), String> {
    let has = |names: &[&str]| list.split(',').any(|name| names.contains(&name.trim()));
    match list.starts_with('^') || has(&["round_robin", "ppr", "rank_file"]) {
        true => Ok(()),
        false if has(&["seq"]) => site.policy.map_by("seq"),
        false => Err(format!("{} is not one of round_robin, ppr, rank_file and seq", excerpt(list))),
    }
}

/// As in Intel MPI, a batch system's slots come first unless they are waived.
fn intel_per_host(site: &mut Site, count: &str, all: &Variables) -> Result<(), String> {
    let is_waived =
        all.text("I_MPI_JOB_RESPECT_PROCESS_PLACEMENT").is_some_and(|on| switch(&on) == Ok(false));
    if count.to_ascii_lowercase().starts_with("all") {
        let cause = format!("I_MPI_PERHOST is {}, which is not a number; write `HOST:N`", excerpt(count));
        site.default_slots.get_or_insert(Err(cause));
    } else if is_waived {
        site.policy.per_node = Some(parse_count(count)?);
    } else {
        site.per_listed_node = Some(parse_count(count)?);
    }
    Ok(())
}
