//! The lines of the PMI-1 wire protocol, by which a rank talks to its launcher.
//!
//! A line is `cmd=NAME key=value ...` and ends with a newline. There is no quoting, so a value cannot
//! hold a space or a line break. Launchers differ in the order of the fields and in which they leave
//! out, so fields are found by key.

use core::fmt::{self, Display, Write};
use core::str::FromStr;

/// Why a line cannot be read or written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The line is not UTF-8.
    NotText,
    /// The line does not begin with `cmd=NAME`.
    NoCommand,
    /// The line lacks this field.
    Missing(&'static str),
    /// This field's value is not a number in the range expected.
    NotANumber(&'static str),
    /// This field's value holds white space or a control character, which a line cannot carry.
    Unwritable(&'static str),
    /// The destination has no room for the line.
    Full,
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotText => f.write_str("the PMI line is not UTF-8 text"),
            Self::NoCommand => f.write_str("the PMI line does not begin with cmd=NAME"),
            Self::Missing(key) => write!(f, "the PMI line has no `{key}` field"),
            Self::NotANumber(key) => write!(f, "the PMI field `{key}` is not a number in range"),
            Self::Unwritable(key) => write!(f, "the PMI field `{key}` holds a space or a control character"),
            Self::Full => f.write_str("the PMI line does not fit its buffer"),
        }
    }
}

impl core::error::Error for Error {}

/// A line that was received.
///
/// ```
/// use dunlin_pmi::Line;
///
/// let line = Line::parse(b"cmd=appnum rc=0 appnum=-1\n")?;
/// assert_eq!((line.command(), line.succeeded()), ("appnum", true));
/// assert_eq!(line.number::<i32>("appnum")?, -1);
/// # Ok::<(), dunlin_pmi::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Line<'a> {
    command: &'a str,
    fields: &'a str,
}

impl<'a> Line<'a> {
    /// Reads one line, with or without its newline.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let text = core::str::from_utf8(bytes).map_err(|_| Error::NotText)?.trim_ascii();
        let (first, fields) = text.split_once(|c: char| c.is_ascii_whitespace()).unwrap_or((text, ""));
        match first.strip_prefix("cmd=") {
            Some(command) if !command.is_empty() => Ok(Self { command, fields }),
            _ => Err(Error::NoCommand),
        }
    }

    /// The `NAME` of `cmd=NAME`.
    pub fn command(&self) -> &'a str {
        self.command
    }

    /// The keys and values, in order.
    pub fn fields(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        // A word with no `=` is the tail of another launcher's free-text `msg` field.
        self.fields.split_ascii_whitespace().filter_map(|word| word.split_once('='))
    }

    /// The value of the first field named `key`. A value may itself hold `=`.
    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.fields().find_map(|(name, value)| (name == key).then_some(value))
    }

    /// The value of a field that must be there.
    pub fn require(&self, key: &'static str) -> Result<&'a str, Error> {
        self.get(key).ok_or(Error::Missing(key))
    }

    /// The value of a numeric field that must be there.
    pub fn number<T: FromStr>(&self, key: &'static str) -> Result<T, Error> {
        self.require(key)?.parse().map_err(|_| Error::NotANumber(key))
    }

    /// Whether a reply reports success: `rc=0`, or no `rc` at all, as in Hydra's `barrier_out`.
    pub fn succeeded(&self) -> bool {
        self.get("rc").is_none_or(|rc| rc == "0")
    }
}

/// Writes one line, newline included. After an error `out` holds a part of it, which must not be sent.
///
/// ```
/// let mut line = String::new();
/// dunlin_pmi::write_line(&mut line, "abort", &[("exitcode", &7)])?;
/// assert_eq!(line, "cmd=abort exitcode=7\n");
/// # Ok::<(), dunlin_pmi::Error>(())
/// ```
pub fn write_line(
    out: &mut impl Write,
    command: &'static str,
    fields: &[(&'static str, &dyn Display)],
) -> Result<(), Error> {
    write!(out, "cmd={command}").map_err(|_| Error::Full)?;
    for &(key, value) in fields {
        write!(out, " {key}=").map_err(|_| Error::Full)?;
        let mut word = Word { out, broken: false };
        if write!(word, "{value}").is_err() {
            return Err(if word.broken { Error::Unwritable(key) } else { Error::Full });
        }
    }
    out.write_char('\n').map_err(|_| Error::Full)
}

/// Shows any bytes as one word: `%` and all that is not printable ASCII become `%XX`.
///
/// ```
/// use dunlin_pmi::{Escaped, unescape};
///
/// assert_eq!(Escaped(b"5% of\n\xff").to_string(), "5%25%20of%0A%FF");
/// assert_eq!(unescape("5%25%20of%0A%FF").collect::<Option<Vec<u8>>>().unwrap(), b"5% of\n\xff");
/// assert_eq!(unescape("5%2").collect::<Option<Vec<u8>>>(), None);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Escaped<'a>(pub &'a [u8]);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|&byte| match byte {
            b'!'..=b'~' if byte != b'%' => f.write_char(byte.into()),
            _ => write!(f, "%{byte:02X}"),
        })
    }
}

/// The bytes that an [`Escaped`] word stands for, with `None` for a `%` that lacks its two digits.
pub fn unescape(word: &str) -> impl Iterator<Item = Option<u8>> {
    let mut bytes = word.bytes();
    core::iter::from_fn(move || match bytes.next()? {
        b'%' => {
            let mut digit = || char::from(bytes.next()?).to_digit(16);
            Some(digit().zip(digit()).map(|(high, low)| (high << 4 | low) as u8))
        }
        byte => Some(Some(byte)),
    })
}

/// Passes on text that stays one word.
struct Word<'a, W> {
    out: &'a mut W,
    broken: bool,
}

impl<W: Write> Write for Word<'_, W> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.broken |= text.bytes().any(|byte| byte == b' ' || byte.is_ascii_control());
        if self.broken { Err(fmt::Error) } else { self.out.write_str(text) }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use super::*;
    use std::string::String;

    #[test]
    fn replies_of_other_launchers_are_read() {
        let line = Line::parse(b"cmd=get_result rc=-1 msg=key not found value=a=b \r\n").unwrap();
        assert_eq!((line.command(), line.succeeded(), line.get("value")), ("get_result", false, Some("a=b")));
        assert!(Line::parse(b"cmd=barrier_out\n").unwrap().succeeded());
    }

    #[test]
    fn a_bad_line_names_its_fault() {
        assert_eq!(Line::parse(b"cmd=\xff").unwrap_err(), Error::NotText);
        for line in ["", "cmd=", "rc=0 cmd=put"] {
            assert_eq!(Line::parse(line.as_bytes()).unwrap_err(), Error::NoCommand);
        }
        let line = Line::parse(b"cmd=abort exitcode=many").unwrap();
        assert_eq!(line.number::<i32>("exitcode"), Err(Error::NotANumber("exitcode")));
        assert_eq!(line.require("key"), Err(Error::Missing("key")));
    }

    #[test]
    fn a_value_cannot_add_a_field_or_a_line() {
        for value in ["a rc=1", "a\ncmd=abort"] {
            let written = write_line(&mut String::new(), "put", &[("value", &value)]);
            assert_eq!(written, Err(Error::Unwritable("value")));
        }
    }
}
