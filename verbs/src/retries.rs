//! How long a card keeps sending a packet that is not acknowledged.

use std::time::Duration;

/// A queue pair's `timeout` and `retry_cnt`, which cannot be changed once it sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Retries {
    /// A packet is sent again after 4.096 µs times two to this power.
    pub timeout: u8,
    pub count: u8,
}

impl Retries {
    /// The quickest retries of which the last comes after an outage of `silence`. Soft-RoCE takes the highest
    /// count to mean for ever.
    pub fn outlasting(silence: Duration, is_soft_roce: bool) -> Self {
        let count = if is_soft_roce { 6 } else { 7 };
        let outlasts = |&timeout: &u8| Duration::from_nanos(4096 << timeout) * count.into() >= silence;
        // Under a quarter of a second, congestion would pass for loss.
        Self { timeout: (16..31).find(outlasts).unwrap_or(31), count }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_outlast_the_silence_by_less_than_double() {
        assert_eq!(Retries::outlasting(Duration::from_secs(30), false), Retries { timeout: 20, count: 7 });
        assert_eq!(Retries::outlasting(Duration::from_secs(3), true), Retries { timeout: 17, count: 6 });
        for seconds in [3, 4, 31, 600, 40_000] {
            let Retries { timeout, count } = Retries::outlasting(Duration::from_secs(seconds), false);
            let last = 4.096e-6 * 2f64.powi(timeout.into()) * f64::from(count);
            assert!((1.0..2.0).contains(&(last / seconds as f64)), "{seconds} s");
        }
        // Zero would mean no time-out at all.
        assert_eq!(
            [Duration::ZERO, Duration::MAX].map(|it| Retries::outlasting(it, false).timeout),
            [16, 31]
        );
    }
}
