//! Sets of ranks as text.

use core::fmt;

/// Shows rising ranks in short.
///
/// ```
/// assert_eq!(dunlin_pmi::Ranges(&[0, 1, 2, 3, 8]).to_string(), "0-3,8");
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Ranges<'a>(pub &'a [u32]);

impl fmt::Display for Ranges<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, run) in self.0.chunk_by(|a, b| a + 1 == *b).enumerate() {
            f.write_str(if index == 0 { "" } else { "," })?;
            match run {
                [first, .., last] => write!(f, "{first}-{last}")?,
                _ => write!(f, "{}", run[0])?,
            }
        }
        Ok(())
    }
}
