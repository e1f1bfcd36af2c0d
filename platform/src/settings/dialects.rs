//! The variables with which other MPIs, and the libraries below them, are told what to listen on.
//!
//! Each stands for a setting of ours, and counts unless that is set.

use std::collections::BTreeMap;

use super::{Settings, read_ports};
use crate::InitError;

const INTERFACES: &str = "DUNLIN_IFACE";
const PORTS: &str = "DUNLIN_TCP_PORTS";
const DEVICE: &str = "DUNLIN_VERBS_DEVICE";

pub(super) type Environment = BTreeMap<String, String>;

/// Turns a variable's value into the setting's, which is empty if it asks for nothing.
type Translation = fn(&str, &Environment) -> Result<String, String>;

/// Where two disagree, the earlier row holds. `MPIR_CVAR_` stands for `MPICH_` and `MPIR_PARAM_` too.
const TABLE: &[(&str, &str, Translation)] = &[
    ("OMPI_MCA_btl_tcp_if_include", INTERFACES, same),
    ("MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE MPIR_CVAR_NETWORK_IFACE", INTERFACES, same),
    ("MPIR_CVAR_INTERFACE_HOSTNAME", INTERFACES, address),
    ("MPIR_CVAR_CH3_INTERFACE_HOSTNAME", INTERFACES, address_unless_hydras),
    ("I_MPI_TCP_NETMASK I_MPI_NETMASK", INTERFACES, netmask),
    ("FI_TCP_IFACE FI_SOCKETS_IFACE", INTERFACES, same),
    ("UCX_NET_DEVICES", INTERFACES, |list, _| Ok(ucx_devices(list, false))),
    ("HYDRA_IFACE I_MPI_HYDRA_IFACE FI_VERBS_IFACE", INTERFACES, same),
    ("OMPI_MCA_btl_tcp_if_exclude", INTERFACES, |list, _| Ok(excluded(list.split(',')))),
    ("OMPI_MCA_btl_tcp_disable_family", INTERFACES, family),
    ("OMPI_MCA_btl_tcp_port_min_v4", PORTS, |first, all| counted(Some(first), "v4", all)),
    ("OMPI_MCA_btl_tcp_port_range_v4", PORTS, |_, all| counted(None, "v4", all)),
    ("MPIR_CVAR_CH3_PORT_RANGE MPIR_CVAR_PORT_RANGE MPIR_CVAR_PORTRANGE", PORTS, range),
    ("I_MPI_PORT_RANGE UCX_TCP_PORT_RANGE MPIEXEC_PORT_RANGE MPIEXEC_PORTRANGE", PORTS, range),
    ("FI_TCP_PORT_LOW_RANGE", PORTS, |first, _| {
        Ok(if first == "0" { String::new() } else { format!("{first}-65535") })
    }),
    ("FI_TCP_PORT_HIGH_RANGE", PORTS, |last, _| {
        Ok(if last == "0" { String::new() } else { format!("1024-{last}") })
    }),
    ("OMPI_MCA_btl_tcp_port_min_v6", PORTS, |first, all| counted(Some(first), "v6", all)),
    ("OMPI_MCA_btl_tcp_port_range_v6", PORTS, |_, all| counted(None, "v6", all)),
    ("OMPI_MCA_btl_openib_if_include", DEVICE, same),
    ("UCX_NET_DEVICES", DEVICE, |list, _| Ok(ucx_devices(list, true))),
    ("OMPI_MCA_btl_openib_if_exclude", DEVICE, |list, _| Ok(excluded(list.split(',')))),
];

/// What the variables so far have left of one setting.
#[derive(Default)]
struct Choice {
    /// The first variable that has named something.
    decider: String,
    allowed: Vec<String>,
    excluded: Vec<String>,
}

impl Settings {
    pub(super) fn read_dialects(&mut self, all: &Environment) -> Result<(), InitError> {
        let mut choices = BTreeMap::<&str, Choice>::new();
        for &(names, setting, translate) in TABLE.iter().filter(|(_, setting, _)| !all.contains_key(*setting))
        {
            if setting == DEVICE && !cfg!(feature = "verbs") {
                continue;
            }
            for (name, value) in spellings(names).filter_map(|name| all.get_key_value(&name)) {
                let choice = choices.entry(setting).or_default();
                let narrowed = translate(value, all).and_then(|text| choice.narrow(setting, name, &text));
                let is_heeded = narrowed.map_err(|cause| {
                    InitError::new(format_args!("{name} cannot be {value:?}; {cause}, or set {setting}"))
                })?;
                if !is_heeded {
                    let decider = &choice.decider;
                    self.overruled.push(format!(
                        "{name} disagrees with {decider}, which holds; {setting} replaces both"
                    ));
                }
            }
        }
        for (setting, Choice { mut allowed, excluded, decider }) in choices {
            if setting == DEVICE {
                // A rank uses one port.
                allowed.retain(|device| !excluded.iter().any(|other| other[1..] == *device));
                allowed.truncate(1);
                if allowed.is_empty() && !excluded.is_empty() {
                    let names = "OMPI_MCA_btl_openib_if_exclude or UCX_NET_DEVICES";
                    return Err(InitError::new(format_args!(
                        "{names} leaves RDMA devices out; name one in {DEVICE}"
                    )));
                }
            } else {
                allowed.extend(excluded);
            }
            if !allowed.is_empty() {
                self.read_variable(setting, &allowed.join(",")).unwrap_or(Ok(())).map_err(|advice| {
                    InitError::new(format_args!("{decider} cannot stand for {setting}; {advice}"))
                })?;
            }
        }
        Ok(())
    }
}

impl Choice {
    /// Keeps what `text` allows too. If that would be nothing, it changes nothing and says so.
    fn narrow(&mut self, setting: &str, name: &str, text: &str) -> Result<bool, String> {
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned);
        let (excluded, mut allowed): (Vec<_>, Vec<_>) = items.partition(|item| item.starts_with('^'));
        if setting != DEVICE && !text.is_empty() {
            Settings::default().read_variable(setting, text).unwrap_or(Ok(()))?;
        }
        self.excluded.extend(excluded);
        match (self.allowed.first(), allowed.first()) {
            (_, None) => return Ok(true),
            (None, _) => self.decider = name.into(),
            (Some(ours), Some(theirs)) if setting == PORTS => {
                let (ours, theirs) = (read_ports(ours)?, read_ports(theirs)?);
                let (first, last) = (ours.start().max(theirs.start()), ours.end().min(theirs.end()));
                allowed = Vec::from_iter((first <= last).then(|| format!("{first}-{last}")));
            }
            _ => allowed = self.allowed.iter().filter(|item| allowed.contains(item)).cloned().collect(),
        }
        let agrees = !allowed.is_empty();
        if agrees {
            self.allowed = allowed;
        }
        Ok(agrees)
    }
}

fn spellings(names: &str) -> impl Iterator<Item = String> {
    names.split(' ').flat_map(|name| match name.strip_prefix("MPIR_CVAR_") {
        Some(rest) => vec![name.into(), format!("MPICH_{rest}"), format!("MPIR_PARAM_{rest}")],
        None => vec![name.into()],
    })
}

fn same(text: &str, _: &Environment) -> Result<String, String> {
    Ok(text.into())
}

fn excluded<'a>(names: impl Iterator<Item = &'a str>) -> String {
    names.map(str::trim).filter(|name| !name.is_empty()).map(|name| format!("^{name},")).collect()
}

fn address(host: &str, _: &Environment) -> Result<String, String> {
    match host.parse::<std::net::IpAddr>() {
        _ if host.eq_ignore_ascii_case("localhost") => Ok("127.0.0.1".into()),
        Ok(_) => Ok(host.into()),
        Err(_) => Err("use an IP address".into()),
    }
}

/// Hydra sets this one by itself, to the name that it has for the host.
fn address_unless_hydras(host: &str, all: &Environment) -> Result<String, String> {
    if all.contains_key("HYDI_CONTROL_FD") { Ok(String::new()) } else { address(host, all) }
}

fn netmask(list: &str, _: &Environment) -> Result<String, String> {
    match list.split(':').any(|item| ["ib", "eth"].contains(&item)) {
        true => Err("name an interface or a subnet".into()),
        false => Ok(list.replace(':', ",")),
    }
}

/// UCX names an RDMA port with a colon, and an interface without. A `^` at the start leaves all of them out.
fn ucx_devices(list: &str, rdma: bool) -> String {
    let names = list.trim_start_matches('^').split(',').map(str::trim);
    let names = names.filter(|name| *name != "all" && name.contains(':') == rdma);
    if list.starts_with('^') { excluded(names) } else { Vec::from_iter(names).join(",") }
}

fn family(version: &str, _: &Environment) -> Result<String, String> {
    match version {
        "0" => Ok(String::new()),
        "4" => Ok("^0.0.0.0/0".into()),
        "6" => Ok("^::/0".into()),
        _ => Err("use 4 or 6".into()),
    }
}

/// `0` and `0:0` stand for any port.
fn range(text: &str, _: &Environment) -> Result<String, String> {
    if text.split([':', '-']).all(|port| port.trim() == "0") {
        return Ok(String::new());
    }
    // Older versions of MPICH took a comma.
    Ok(text.replace(',', ":"))
}

/// Open MPI's range: a first port, 1024 by default, and a number of ports.
fn counted(first: Option<&str>, family: &str, all: &Environment) -> Result<String, String> {
    let get = |part| all.get(&format!("OMPI_MCA_btl_tcp_port_{part}_{family}")).map(String::as_str);
    let number = |text: &str| text.parse::<u16>().map_err(|_| "use a number up to 65535");
    // The first port's row checks only that; the count's row narrows it.
    let count = if first.is_some() { u16::MAX } else { number(get("range").unwrap_or_default())? };
    match (number(get("min").unwrap_or("1024"))?, count) {
        (0, _) | (_, 0) => Ok(String::new()),
        (first, count) => Ok(format!("{first}-{}", first.saturating_add(count - 1))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &str) -> Result<Settings, String> {
        let pairs = variables.split(' ').map(|pair| pair.split_once('=').unwrap());
        Settings::from_variables(pairs.map(|(name, value)| (name.into(), value.into())))
            .map_err(|e| e.to_string())
    }

    #[test]
    fn other_mpis_variables_choose_the_ports() {
        for (variables, expected) in [
            ("OMPI_MCA_btl_tcp_port_min_v4=8445 OMPI_MCA_btl_tcp_port_range_v4=16", Some(8445..=8460)),
            ("OMPI_MCA_btl_tcp_port_min_v4=60000", Some(60000..=65535)),
            ("OMPI_MCA_btl_tcp_port_range_v4=2", Some(1024..=1025)),
            ("MPICH_PORT_RANGE=10:20 I_MPI_PORT_RANGE=15:30", Some(15..=20)),
            ("FI_TCP_PORT_LOW_RANGE=5000 FI_TCP_PORT_HIGH_RANGE=5009", Some(5000..=5009)),
            ("MPIR_CVAR_CH3_PORT_RANGE=0:0 UCX_TCP_PORT_RANGE=0", None),
            ("MPICH_PORT_RANGE=nonsense DUNLIN_TCP_PORTS=7-8", Some(7..=8)),
        ] {
            let settings = read(variables).unwrap();
            assert_eq!((settings.tcp.ports, settings.overruled), (expected, Vec::new()), "{variables}");
        }
    }

    #[test]
    fn other_mpis_variables_choose_the_interfaces() {
        for (variables, expected) in [
            ("OMPI_MCA_btl_tcp_if_include=ib0,eth1 I_MPI_HYDRA_IFACE=eth1", "eth1"),
            ("OMPI_MCA_btl_tcp_if_exclude=lo,docker0 HYDRA_IFACE=ib0", "ib0,^lo,^docker0"),
            ("MPICH_NETWORK_IFACE=eth1 OMPI_MCA_btl_tcp_disable_family=6", "eth1,^::/0"),
            ("MPICH_INTERFACE_HOSTNAME=10.0.0.1", "10.0.0.1/32"),
            ("MPIR_CVAR_CH3_INTERFACE_HOSTNAME=node1 HYDI_CONTROL_FD=7", ""),
            ("I_MPI_TCP_NETMASK=ib0:10.0.0.0/8", "ib0,10.0.0.0/8"),
            ("UCX_NET_DEVICES=mlx5_0:1,eth2", "eth2"),
            ("UCX_NET_DEVICES=all FI_PROVIDER=tcp", ""),
            ("FI_TCP_IFACE=eth0 DUNLIN_IFACE=lo", "lo"),
        ] {
            assert_eq!(read(variables).unwrap().tcp.interfaces.to_string(), expected, "{variables}");
        }
    }

    #[test]
    fn what_cannot_be_obeyed_is_named() {
        for variable in [
            "MPICH_PORT_RANGE=9:3",
            "OMPI_MCA_btl_tcp_port_min_v4=x",
            "I_MPI_NETMASK=ib",
            "MPICH_INTERFACE_HOSTNAME=a",
        ] {
            assert!(read(variable).unwrap_err().starts_with(variable.split('=').next().unwrap()));
        }
        let settings = read("FI_TCP_IFACE=eth0 HYDRA_IFACE=eth1").unwrap();
        assert!(settings.overruled[0].starts_with("HYDRA_IFACE disagrees with FI_TCP_IFACE"));
    }
}
