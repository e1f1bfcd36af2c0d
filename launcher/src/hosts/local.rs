//! Tells which names mean this machine. A name server could take seconds for each host, so it is asked only
//! about names that begin with this machine's. Any other unknown name is reached through the remote shell.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::{IpAddr, ToSocketAddrs};

use super::Host;

pub fn this_host() -> Host {
    let name = nix::unistd::gethostname().ok().and_then(|name| name.into_string().ok());
    Host { name: name.unwrap_or_else(|| "localhost".into()), user: None, is_local: true }
}

pub struct ThisHost {
    name: String,
    addresses: Vec<IpAddr>,
    /// The names that `/etc/hosts` gives to those addresses.
    aliases: Vec<String>,
    namesakes: RefCell<HashMap<String, bool>>,
}

impl ThisHost {
    pub fn discover() -> Self {
        let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
        let addresses: Vec<IpAddr> = interfaces
            .filter_map(|interface| {
                let address = interface.address?;
                let v4 = address.as_sockaddr_in().map(|address| address.ip().into());
                v4.or(address.as_sockaddr_in6().map(|address| address.ip().into()))
            })
            .filter(|address: &IpAddr| !address.is_loopback())
            .collect();
        let mut aliases = Vec::new();
        for line in std::fs::read_to_string("/etc/hosts").unwrap_or_default().lines() {
            let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
            if words.next().and_then(|word| word.parse().ok()).is_some_and(|ip| addresses.contains(&ip)) {
                aliases.extend(words.map(str::to_ascii_lowercase));
            }
        }
        Self {
            name: this_host().name.to_ascii_lowercase(),
            addresses,
            aliases,
            namesakes: RefCell::default(),
        }
    }

    pub fn is(&self, host: &Host) -> bool {
        let name = &host.name.to_ascii_lowercase();
        let is_short_for = |short: &str, long: &str| long.split('.').next() == Some(short);
        host.user.is_none()
            && match name.parse::<IpAddr>() {
                Ok(address) => self.has(address),
                Err(_) => {
                    ["localhost", &self.name].contains(&name.as_str())
                        || is_short_for(name, &self.name)
                        || self.aliases.contains(name)
                        || is_short_for(&self.name, name) && !self.is_namesake(name)
                }
            }
    }

    fn has(&self, address: IpAddr) -> bool {
        address.is_loopback() || self.addresses.contains(&address)
    }

    /// Whether this is a machine of the same short name in another domain.
    fn is_namesake(&self, name: &str) -> bool {
        *self.namesakes.borrow_mut().entry(name.into()).or_insert_with(|| {
            (name, 0).to_socket_addrs().is_ok_and(|mut found| !found.any(|address| self.has(address.ip())))
        })
    }
}
