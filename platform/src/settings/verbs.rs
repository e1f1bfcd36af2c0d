//! The `DUNLIN_VERBS_*` variables.

use std::str::FromStr;

use super::{Variable, read_size};
use crate::VerbsOptions;

pub(super) const VARIABLES: [Variable; 7] = [
    Variable {
        name: "DUNLIN_VERBS_DEVICE",
        description: "The RDMA device and its port: NAME, NAME:PORT or :PORT",
        read: |settings, text| {
            let (name, port) = text.split_once(':').map_or((text, None), |(name, port)| (name, Some(port)));
            let port =
                port.map(|port| number(port, |&port| port > 0, "NAME or NAME:PORT, with a port from 1"));
            (settings.verbs.device, settings.verbs.port) =
                ((!name.is_empty()).then(|| name.into()), port.transpose()?);
            Ok(())
        },
        show: |settings| {
            shown(settings.verbs.device.as_ref()) + &shown(settings.verbs.port.map(|port| format!(":{port}")))
        },
    },
    Variable {
        name: "DUNLIN_VERBS_GID",
        description: "The index of the port's GID: 0 to 255",
        read: |settings, text| {
            number(text, |_| true, "an index from 0 to 255").map(|gid| settings.verbs.gid = Some(gid))
        },
        show: |settings| shown(settings.verbs.gid),
    },
    Variable {
        name: "DUNLIN_VERBS_MTU",
        description: "The most data in an RDMA packet: 256, 512, 1024, 2048 or 4096",
        read: |settings, text| {
            let mtu =
                number(text, |mtu| VerbsOptions::MTUS.contains(mtu), "one of 256, 512, 1024, 2048, 4096");
            mtu.map(|mtu| settings.verbs.mtu = Some(mtu))
        },
        show: |settings| shown(settings.verbs.mtu),
    },
    Variable {
        name: "DUNLIN_VERBS_PKEY",
        description: "The InfiniBand partition: auto, a key such as 0x8001, or a decimal index",
        read: |settings, text| {
            text.parse().map(|partition| settings.verbs.partition = partition).map_err(String::from)
        },
        show: |settings| settings.verbs.partition.to_string(),
    },
    Variable {
        name: "DUNLIN_VERBS_SL",
        description: "The service level of RDMA packets: 0 to 15",
        read: |settings, text| {
            number(text, |&level| level < 16, "a number from 0 to 15")
                .map(|level| settings.verbs.service_level = level)
        },
        show: |settings| settings.verbs.service_level.to_string(),
    },
    Variable {
        name: "DUNLIN_VERBS_TCLASS",
        description: "The traffic class of RDMA packets: 0 to 255",
        read: |settings, text| {
            number(text, |_| true, "a number from 0 to 255").map(|class| settings.verbs.traffic_class = class)
        },
        show: |settings| settings.verbs.traffic_class.to_string(),
    },
    Variable {
        name: "DUNLIN_VERBS_ZERO_COPY",
        description: "From what size a message is read in place by the RDMA card: 64K to 512M",
        read: |settings, text| read_size(text).map(|bytes| settings.verbs.zero_copy = Some(bytes)),
        show: |settings| shown(settings.verbs.zero_copy),
    },
];

fn number<T: FromStr>(text: &str, is_allowed: impl Fn(&T) -> bool, allowed: &str) -> Result<T, String> {
    text.parse().ok().filter(is_allowed).ok_or_else(|| format!("use {allowed}"))
}

fn shown(value: Option<impl ToString>) -> String {
    value.map_or_else(String::new, |value| value.to_string())
}
