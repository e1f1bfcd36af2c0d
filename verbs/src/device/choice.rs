//! Finds the ports that can be used, and picks one.

use std::{fs, io};

use rustix::thread::{CpuSet, sched_getaffinity};

use super::{MIN_SEND_DEPTH, RECEIVE_SLOTS, unusable};
use crate::Options;
use crate::address::Gid;
use crate::partition::PartitionKey;
use crate::rails::{self, Network, Rail};
use crate::sys::{self, Card, Port};

pub struct Choice {
    pub number: u8,
    pub port: Port,
    pub gid: Gid,
    /// With its index.
    pub partition: (u16, PartitionKey),
}

impl Choice {
    fn rail(&self, options: &Options, is_near: bool) -> Rail {
        let prefix = self.gid.subnet(&options.addresses);
        let network = Network { prefix, manager: self.port.manager, partition: self.partition.1.0 };
        Rail { fabric: self.gid.fabric, rate: self.port.rate, network, is_near }
    }
}

fn choose_gid(name: &str, port: &Port, options: &Options) -> Result<Gid, String> {
    // A device that is named is wanted whatever its interface.
    let allowed = (options.only_addresses && options.device.is_none()).then_some(&options.addresses[..]);
    Gid::choose(&port.gids, options.gid, allowed).ok_or_else(|| match (options.gid, Gid::choose(&port.gids, None, None)) {
        (Some(index), _) => format!("{name} has no GID {index}; set DUNLIN_VERBS_GID to one in `ibv_devinfo -v`"),
        (None, Some(Gid { value, .. })) => format!(
            "{name} is at {}, which DUNLIN_IFACE leaves out; add its interface to -iface, or set DUNLIN_VERBS_DEVICE",
            value.to_canonical()
        ),
        (None, None) => format!("{name} has no RoCE v2 GID; give its network interface an IP address"),
    })
}

fn examine(card: &Card, number: u8, options: &Options) -> Result<Choice, String> {
    let name = format!("port {number} of {}", card.name);
    let port = card.port(number).map_err(|error| format!("cannot query {name}: {error}"))?;
    if let Some(state) = port.down {
        return Err(format!(
            "{name} is {state}; check its cable, and the subnet manager or the network interface (`rdma link`)"
        ));
    }
    let gid = choose_gid(&name, &port, options)?;
    let partition = PartitionKey::choose(&port.partitions, options.partition).ok_or_else(|| {
        let keys = port.partitions.iter().filter(|&&key| key != 0).map(|key| format!("{key:#06x}"));
        format!(
            "{name} has no partition key for DUNLIN_VERBS_PKEY={}, only [{}]; set it to one of those, or ask the \
             subnet manager for one",
            options.partition,
            Vec::from_iter(keys).join(", ")
        )
    })?;
    let [sends, receives, completions] = card.depths();
    let fewest = u32::from(RECEIVE_SLOTS[RECEIVE_SLOTS.len() - 1]);
    if sends < MIN_SEND_DEPTH || receives < fewest || completions < 4 * fewest {
        return Err(format!(
            "{} has no shared receive queue, or its queues are too short; use another card",
            card.name
        ));
    }
    Ok(Choice { number, port, gid, partition })
}

fn is_near(card: &Card) -> bool {
    let list = fs::read_to_string(format!("/sys/class/infiniband/{}/device/local_cpulist", card.name));
    let (Ok(list), Ok(mask)) = (list, sched_getaffinity(None)) else { return false };
    rails::cpus_in(&list).any(|cpu| cpu < CpuSet::MAX_CPU && mask.is_set(cpu))
}

pub fn choose(options: &Options) -> io::Result<(Card, Choice)> {
    let no_device = "there is no InfiniBand or RoCE device; install the card's driver and its libibverbs \
                     provider (`ibv_devices` must list it), or set DUNLIN_TRANSPORT=tcp";
    let wanted = options.device.as_deref();
    let found = sys::cards(|name| wanted.is_none_or(|wanted| wanted == name)).unwrap_or_default();
    let names = Vec::from_iter(found.iter().map(|(name, _)| name.as_str())).join(", ");
    let (mut cards, mut choices, mut rails, mut faults) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (name, card) in found {
        let card = match card {
            None => continue,
            Some(Ok(card)) => card,
            Some(Err(error)) => {
                faults.push(format!("cannot open {name}: {error}; check the permissions in /dev/infiniband"));
                continue;
            }
        };
        for number in (1..=card.ports()).filter(|&number| options.port.is_none_or(|port| port == number)) {
            match examine(&card, number, options) {
                Ok(choice) => {
                    rails.push(choice.rail(options, is_near(&card)));
                    choices.push((cards.len(), choice));
                }
                Err(fault) => faults.push(fault),
            }
        }
        cards.push(card);
    }
    let Some(index) = rails::choose(&rails, options.local_rank) else {
        return Err(match faults.first() {
            Some(fault) => unusable(fault),
            None if names.is_empty() => unusable(no_device),
            None => unusable(format!(
                "DUNLIN_VERBS_DEVICE names no port of this host, which has {names}; correct it"
            )),
        });
    };
    let (card, choice) = choices.swap_remove(index);
    Ok((cards.swap_remove(card), choice))
}
