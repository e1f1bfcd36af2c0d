//! The file of one name, as `docs/names.md` describes it.

use std::fmt;

use dunlin_pmi::{Escaped, unescape};

use super::{NAME_BYTES_MAX, PORT_BYTES_MAX};

const HEADING: &str = "dunlin-name";
const VERSION: &str = "1";
pub const FILE_SUFFIX: &str = ".name";
/// An escaped byte takes three.
pub const FILE_BYTES_MAX: u64 = 4 * NAME_BYTES_MAX as u64;

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub name: Vec<u8>,
    pub port: String,
    /// Only for messages.
    pub owner: String,
}

/// The name's 128-bit FNV-1a hash. It need not resist an attack, since all who write here are one user.
pub fn hash(name: &[u8]) -> u128 {
    const BASIS: u128 = 0x6c62_272e_07bb_0142_62b8_2175_6295_c58d;
    const PRIME: u128 = 1 << 88 | 0x13b;
    name.iter().fold(BASIS, |hash, &byte| (hash ^ u128::from(byte)).wrapping_mul(PRIME))
}

pub fn file_name(name: &[u8]) -> String {
    format!("{:032x}{FILE_SUFFIX}", hash(name))
}

impl Record {
    pub fn new(name: &[u8], port: &str) -> Self {
        let system = rustix::system::uname();
        let owner = format!("process {} on {}", std::process::id(), system.nodename().to_string_lossy());
        Self { name: name.to_owned(), port: port.to_owned(), owner }
    }

    /// An error completes a sentence about the file.
    pub fn parse(bytes: &[u8]) -> Result<Self, &'static str> {
        const DAMAGED: &str = "is damaged";
        let text = str::from_utf8(bytes).ok().filter(|text| text.ends_with('\n')).ok_or(DAMAGED)?;
        let mut fields = text.lines().filter_map(|line| line.split_once(' '));
        match fields.next() {
            Some((HEADING, VERSION)) => {}
            Some((HEADING, _)) => {
                return Err("is from another version of Dunlin; run the same one on both sides");
            }
            _ => return Err(DAMAGED),
        }
        let field = |wanted| {
            let (_, value) = fields.clone().find(|&(key, _)| key == wanted)?;
            unescape(value).collect::<Option<Vec<u8>>>()
        };
        let text = |wanted| String::from_utf8(field(wanted)?).ok();
        let port = text("port").filter(|port| port.len() <= PORT_BYTES_MAX).ok_or(DAMAGED)?;
        Ok(Self { name: field("name").ok_or(DAMAGED)?, port, owner: text("owner").ok_or(DAMAGED)? })
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [name, port, owner] = [&self.name, self.port.as_bytes(), self.owner.as_bytes()].map(Escaped);
        write!(f, "{HEADING} {VERSION}\nname {name}\nport {port}\nowner {owner}\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str =
        "dunlin-name 1\nname ../sea%20%FF%0A%25\nport host:7\nowner process%2041%20on%20node1\n";

    fn sample() -> Record {
        Record { name: b"../sea \xff\n%".into(), port: "host:7".into(), owner: "process 41 on node1".into() }
    }

    #[test]
    fn a_record_is_read_and_written() {
        assert_eq!(Record::parse(FILE.as_bytes()), Ok(sample()));
        assert_eq!(sample().to_string(), FILE);
        assert_eq!(file_name(b"a"), "d228cb696f1a8caf78912b704e4a8964.name");
    }

    #[test]
    fn a_part_of_a_file_or_another_version_is_refused() {
        for end in 0..FILE.len() {
            assert_eq!(Record::parse(&FILE.as_bytes()[..end]), Err("is damaged"));
        }
        assert!(
            Record::parse(FILE.replace("e 1", "e 2").as_bytes()).unwrap_err().contains("another version")
        );
    }
}
