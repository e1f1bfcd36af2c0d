//! Where a process listens and by which key it is known, as text.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use dunlin_backends::handshake::PublicKey;

use crate::ParseError;
use crate::interfaces::Subnet;

const TAG: &str = "tcp2";

pub(crate) const MAX_ADDRESSES: usize = 12;

/// A process's public key and its addresses. Anybody may read it, but whoever can replace it can pass as that
/// process.
///
/// Its text, such as `tcp2,KEY,10.0.0.5:40112,[fd00::5]:35001`, is under 650 bytes, with no space or `=`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Card {
    pub(crate) key: PublicKey,
    pub(crate) addresses: Addresses,
}

impl Card {
    /// Where the process listens.
    pub fn addresses(&self) -> &Addresses {
        &self.addresses
    }
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{TAG},{},{}", self.key, self.addresses)
    }
}

impl FromStr for Card {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut fields = text.splitn(3, ',');
        let key = (fields.next() == Some(TAG)).then(|| PublicKey::parse(fields.next()?)).flatten();
        let key = key.ok_or_else(|| {
            let advice = "use the same Dunlin everywhere";
            ParseError(format!("the address card does not start with {TAG} and a key; {advice}"))
        })?;
        Ok(Self { key, addresses: fields.next().unwrap_or_default().parse()? })
    }
}

/// The addresses at which a process listens, best first. Its text has commas between them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Addresses(pub(crate) Vec<SocketAddr>);

impl Addresses {
    /// The same for all processes of a host.
    pub(crate) fn host(&self) -> Vec<IpAddr> {
        self.0.iter().map(SocketAddr::ip).collect()
    }

    /// Whether they are of the host that has these subnets.
    pub(crate) fn are_local(&self, subnets: &[Subnet]) -> bool {
        self.0.iter().all(|address| is_own(address, subnets))
    }

    /// Hosts often share an address, such as docker0's. From here it leads back to this host.
    pub(crate) fn leads_back(&self, address: SocketAddr, subnets: &[Subnet]) -> bool {
        !self.are_local(subnets) && is_own(&address, subnets) && !address.ip().is_loopback()
    }
}

fn is_own(address: &SocketAddr, subnets: &[Subnet]) -> bool {
    subnets.iter().any(|subnet| subnet.ip == address.ip())
}

impl fmt::Display for Addresses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(SocketAddr::to_string)).join(","))
    }
}

impl FromStr for Addresses {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parse = |field: &str| {
            let usable =
                |at: &SocketAddr| at.port() != 0 && !at.ip().is_unspecified() && !field.contains('%');
            let shown = || String::from_iter(field.chars().take(60));
            let error =
                || ParseError(format!("{:?} on the address card is not an address and port", shown()));
            field.parse().ok().filter(usable).ok_or_else(error)
        };
        let addresses = text.split(',').take(MAX_ADDRESSES + 1).map(parse).collect::<Result<Vec<_>, _>>()?;
        if addresses.len() > MAX_ADDRESSES {
            return Err(ParseError(format!("an address card must hold 1 to {MAX_ADDRESSES} addresses")));
        }
        Ok(Self(addresses))
    }
}
