//! Words for a shell to read.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

/// `word`, quoted if it needs to be.
pub fn quote(word: &OsStr) -> OsString {
    let bytes = word.as_bytes();
    if !bytes.is_empty()
        && bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+,-./:=@_".contains(byte))
    {
        return word.to_owned();
    }
    let parts: Vec<&[u8]> = bytes.split(|&byte| byte == b'\'').collect();
    OsString::from_vec([b"'", &parts.join(&b"'\\''"[..])[..], b"'"].concat())
}

/// A command line that a shell splits into `words` again.
pub fn join(words: &[OsString]) -> OsString {
    words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(OsStr::new(" "))
}

/// The words of a setting such as `ssh -p 2222` or `ccache gcc`.
pub fn split(command: &OsStr) -> Vec<OsString> {
    let words = command.as_bytes().split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    words.map(|word| OsStr::from_bytes(word).to_owned()).collect()
}
