//! Tells which names mean this machine. It asks no name server, which could take seconds for each host:
//! a name that it does not recognise is reached through the remote shell.

use std::net::IpAddr;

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
        Self { name: this_host().name.to_ascii_lowercase(), addresses, aliases }
    }

    pub fn is(&self, host: &Host) -> bool {
        let name = &host.name;
        let is_short_for = |short: &str, long: &str| long.split('.').next() == Some(short);
        host.user.is_none()
            && match name.parse::<IpAddr>() {
                Ok(address) => address.is_loopback() || self.addresses.contains(&address),
                Err(_) => {
                    ["localhost", &self.name].contains(&name.as_str())
                        || is_short_for(name, &self.name)
                        || is_short_for(&self.name, name)
                        || self.aliases.contains(name)
                }
            }
    }
}
