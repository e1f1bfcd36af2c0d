//! A port's name: `dunlin2/HOST/SECRET/ADDRESSES/CHECK`.
//!
//! The check finds a damaged name at once, which the port itself could do only when it next accepts.

use std::fmt;

use dunlin_backends::handshake::Secret;
use dunlin_uring_tcp::SocketAddrs;
use hmac_sha256::{HMAC, Hash};

use super::PortError;

const FAMILY: &str = "dunlin";
const VERSION: &str = "2";

fn first_word(digest: [u8; 32]) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|index| digest[index]))
}

#[derive(Clone)]
pub(super) struct PortName {
    pub host: u64,
    pub secret: u128,
    pub sockets: SocketAddrs,
}

impl PortName {
    fn derive(&self, purpose: &str) -> [u8; 32] {
        HMAC::mac(purpose, self.secret.to_le_bytes())
    }

    /// What the two ends of a call prove.
    pub fn handshake_secret(&self) -> Secret {
        Secret::new(self.derive("handshake"))
    }

    /// The abstract Unix socket at which the port also listens. Any user can list those.
    pub fn socket(&self) -> String {
        format!("dunlin-port-{:016x}", first_word(self.derive("socket")))
    }

    /// Its text in at most `len` characters, without the last addresses if they do not fit. The first always stays.
    pub fn within(&self, len: usize) -> String {
        let (text, sockets) = (self.to_string(), self.sockets.to_string());
        match sockets.rsplit_once(',').and_then(|(better, _)| better.parse().ok()) {
            Some(sockets) if text.len() > len => Self { sockets, ..*self }.within(len),
            _ => text,
        }
    }

    pub fn parse(text: &str) -> Result<Self, PortError> {
        // A name that came from a file or a pipe often ends in a newline.
        let text = text.trim_ascii();
        let (head, _) = text.split_once('/').unwrap_or_default();
        let problem = match head.strip_prefix(FAMILY) {
            Some(VERSION) => match Self::parse_fields(text) {
                Some(name) => return Ok(name),
                None => "the port's name is damaged; pass it on whole, as it was given".into(),
            },
            Some(version) if version.parse::<u32>().is_ok() => {
                "the port was opened by another version of Dunlin; use the same one on both sides".into()
            }
            _ => {
                // What follows may be a secret.
                let start: String = text.chars().take(24).collect();
                format!("{start:?} is not the name of a port; use one that MPI_Open_port gave")
            }
        };
        Err(PortError::BadPort(problem))
    }

    fn parse_fields(text: &str) -> Option<Self> {
        let [_, host, secret, sockets, _] = text.splitn(6, '/').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (host, secret) = (u64::from_str_radix(host, 16).ok()?, u128::from_str_radix(secret, 16).ok()?);
        Some(Self { host, secret, sockets: sockets.parse().ok()? }).filter(|name| name.to_string() == text)
    }
}

impl fmt::Display for PortName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let body = format!("{FAMILY}{VERSION}/{:016x}/{:032x}/{}", self.host, self.secret, self.sockets);
        write!(f, "{body}/{:08x}", first_word(Hash::hash(body.as_bytes())) as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_name_keeps_the_best_addresses() {
        let sockets = Vec::from_iter((1..9).map(|last| format!("[fd00:1111:2222:3333::{last}]:35001")));
        let name = PortName { host: 7, secret: 9, sockets: sockets.join(",").parse().unwrap() };
        assert_eq!(name.within(1023), name.to_string());
        assert_eq!(PortName::parse(&name.within(255)).unwrap().sockets.to_string(), sockets[..6].join(","));
    }

    #[test]
    fn any_damage_to_a_name_is_found() {
        let sockets = "10.0.0.5:40112,[fd00::5]:35001".parse().unwrap();
        let text = PortName { host: 7, secret: u128::MAX / 3, sockets }.to_string();
        assert_eq!(PortName::parse(&format!("{text}\n")).unwrap().to_string(), text);
        for at in 0..text.len() {
            let other = if &text[at..=at] == "1" { "2" } else { "1" };
            for damaged in [text[..at].to_owned(), [&text[..at], other, &text[at + 1..]].concat()] {
                assert!(matches!(PortName::parse(&damaged), Err(PortError::BadPort(_))), "{damaged}");
            }
        }
    }
}
