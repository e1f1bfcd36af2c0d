//! Where a process listens, as text.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use crate::ParseError;
use crate::interfaces::Subnet;

const TAG: &str = "tcp1";

pub(crate) const MAX_ADDRESSES: usize = 12;

/// The addresses at which a process listens, best first. It holds no secret.
///
/// Its text, such as `tcp1,10.0.0.5:40112,[fd00::5]:35001`, is under 600 bytes, with no space or `=`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Card(pub(crate) Vec<SocketAddr>);

impl Card {
    /// The same for all processes of a host.
    pub(crate) fn host(&self) -> Vec<IpAddr> {
        self.0.iter().map(SocketAddr::ip).collect()
    }

    /// Whether it is of the host that has these subnets.
    pub(crate) fn is_local(&self, subnets: &[Subnet]) -> bool {
        self.0.iter().all(|address| is_own(address, subnets))
    }

    /// Hosts often share an address, such as docker0's. From here it leads back to this host.
    pub(crate) fn leads_back(&self, address: SocketAddr, subnets: &[Subnet]) -> bool {
        !self.is_local(subnets) && is_own(&address, subnets) && !address.ip().is_loopback()
    }
}

fn is_own(address: &SocketAddr, subnets: &[Subnet]) -> bool {
    subnets.iter().any(|subnet| subnet.ip == address.ip())
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(TAG)?;
        self.0.iter().try_for_each(|address| write!(f, ",{address}"))
    }
}

impl FromStr for Card {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut fields = text.split(',');
        if fields.next() != Some(TAG) {
            let advice = "use the same Dunlin everywhere";
            return Err(ParseError(format!("the address card does not start with {TAG}; {advice}")));
        }
        let parse = |field: &str| {
            let usable =
                |at: &SocketAddr| at.port() != 0 && !at.ip().is_unspecified() && !field.contains('%');
            let shown = || String::from_iter(field.chars().take(60));
            let error =
                || ParseError(format!("{:?} on the address card is not an address and port", shown()));
            field.parse().ok().filter(usable).ok_or_else(error)
        };
        let addresses = fields.take(MAX_ADDRESSES + 1).map(parse).collect::<Result<Vec<_>, _>>()?;
        if !(1..=MAX_ADDRESSES).contains(&addresses.len()) {
            return Err(ParseError(format!("an address card must hold 1 to {MAX_ADDRESSES} addresses")));
        }
        Ok(Self(addresses))
    }
}
