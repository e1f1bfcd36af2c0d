//! Reads PMI-1's `mcmd=spawn`: for each program, a block of `key=value` lines that ends with `endcmd`.
//!
//! Dunlin's library adds the line `dunlin=1`. Then the values are [escaped](dunlin_pmi::Escaped),
//! the children are on trial, and there may be `sizes`, `directory` and `node` lines.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use dunlin_pmi::unescape;

use crate::hosts::parse_count;
use crate::spawn::{Order, Request};

pub const OPENING: &[u8] = b"mcmd=spawn\n";
const CLOSING: &[u8] = b"endcmd\n";
const REQUEST_BYTES_MAX: usize = 16 << 20;

/// A request that is arriving. One that is refused is still read to its end.
#[derive(Default)]
pub struct Reader {
    request: Request,
    refusal: Option<String>,
    bytes: usize,
    line: Vec<u8>,
    block: Block,
}

#[derive(Default)]
struct Block(HashMap<Vec<u8>, Vec<u8>>);

impl Reader {
    /// Takes a line or a part of one, and gives the request once it is whole.
    pub fn take(&mut self, part: &[u8]) -> Option<Result<Request, String>> {
        self.bytes = self.bytes.saturating_add(part.len());
        self.line.extend(part);
        let is_too_long = self.bytes > REQUEST_BYTES_MAX;
        if is_too_long {
            self.refusal = Some(format!("the commands take over {} MiB", REQUEST_BYTES_MAX >> 20));
            self.line.truncate(32);
        }
        if !part.ends_with(b"\n") {
            return None;
        }
        let line = std::mem::take(&mut self.line);
        if line != CLOSING {
            let mut parts = line[..line.len() - 1].splitn(2, |&byte| byte == b'=');
            let (key, value) = (parts.next()?, parts.next()?);
            if !is_too_long || key == b"totspawns" || key == b"spawnssofar" {
                self.block.0.insert(key.into(), value.into());
            }
            return None;
        }
        let block = std::mem::take(&mut self.block);
        if self.refusal.is_none() {
            self.refusal = block.add_to(&mut self.request).err();
        }
        let has_more = block.number("spawnssofar").unwrap_or(0) < block.number("totspawns").unwrap_or(0);
        (!has_more).then(|| self.refusal.take().map_or_else(|| Ok(std::mem::take(&mut self.request)), Err))
    }
}

impl Block {
    fn is_ours(&self) -> bool {
        self.0.get(&b"dunlin"[..]).is_some_and(|version| version == b"1")
    }

    fn bytes(&self, key: &str) -> Result<OsString, String> {
        let value = self.0.get(key.as_bytes()).and_then(|value| match self.is_ours() {
            true => unescape(str::from_utf8(value).ok()?).collect(),
            false => Some(value.clone()),
        });
        value.map(OsString::from_vec).ok_or_else(|| format!("the request has no valid `{key}`"))
    }

    fn text(&self, key: &str) -> Result<String, String> {
        Ok(self.bytes(key)?.to_string_lossy().into_owned())
    }

    fn number(&self, key: &str) -> Option<u32> {
        self.text(key).ok()?.parse().ok()
    }

    /// The pairs of `KIND_key_N` and `KIND_val_N`.
    fn pairs(&self, kind: &str) -> Result<Vec<(String, OsString)>, String> {
        let pair = |n| Ok((self.text(&format!("{kind}_key_{n}"))?, self.bytes(&format!("{kind}_val_{n}"))?));
        (0..self.number(&format!("{kind}_num")).unwrap_or(0)).map(pair).collect()
    }

    fn add_to(&self, request: &mut Request) -> Result<(), String> {
        let arguments = (1..=self.number("argcnt").unwrap_or(0)).map(|n| self.bytes(&format!("arg{n}")));
        let command = [self.bytes("execname")].into_iter().chain(arguments).collect::<Result<_, _>>()?;
        let sizes = self.text("sizes").or_else(|_| self.text("nprocs"))?;
        let sizes = sizes.split(',').map(parse_count).collect::<Result<Vec<_>, _>>();
        let mut sizes = sizes.map_err(|cause| format!("the number of processes: {cause}"))?;
        sizes.sort_unstable();
        let mut hints = BTreeMap::from_iter(self.pairs("info")?);
        let hosts = hints.remove("host").map(|hosts| hosts.to_string_lossy().into_owned());
        let (directory, path) = (hints.remove("wdir"), hints.remove("path"));
        request.orders.push(Order {
            command,
            sizes,
            hosts,
            directory,
            path,
            hints: hints.into_iter().collect(),
        });

        let values = self.pairs("preput")?.into_iter();
        request.values = values.map(|(key, value)| (key, value.to_string_lossy().into_owned())).collect();
        if request.values.iter().any(|(_, value)| value.contains(|c: char| c == ' ' || c.is_ascii_control()))
        {
            return Err("a value for the children holds a space or a control character".into());
        }
        request.is_on_trial = self.is_ours();
        (request.directory, request.host_name) = (self.bytes("directory").ok(), self.text("node").ok());
        Ok(())
    }
}
