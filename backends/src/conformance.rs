//! The suite that every transport passes.
//!
//! Each case takes a factory that makes any number of connected transports in this process, where the
//! one at index `i` is `Peer(i)` to the others. One thread drives them all, and dropping one stands for its
//! death. A case panics at the first broken rule. [`conformance_tests!`](crate::conformance_tests) makes a
//! test of each:
//!
//! ```
//! mod simulated {
//!     use dunlin_backends::fabric::{Fabric, Settings};
//!
//!     dunlin_backends::conformance_tests!(|ranks| Fabric::new(ranks, Settings::calm()).endpoints());
//! }
//! ```

mod buffer;
mod bulk;
mod endings;
mod frames;
mod job;
mod one_sided;

pub use bulk::*;
pub use endings::*;
pub use frames::*;
pub use one_sided::*;

/// Defines one `#[test]` for each case of the [conformance suite](crate::conformance).
///
/// `conformance_tests!(FACTORY)` takes every case. `conformance_tests!(GROUP: FACTORY)` takes one group, for
/// a transport that leaves out optional methods: `frames`, `bulk`, `goodbye`, `death`, `disconnect` or `abandon`.
#[macro_export]
macro_rules! conformance_tests {
    (frames: $make:expr) => {
        $crate::conformance_tests!(@cases $make;
            frames_of_every_size_arrive_in_order
            pieces_keep_their_place_among_frames
            many_senders_reach_one_receiver
            all_pairs_talk_at_once
            a_full_link_recovers
            what_has_left_needs_no_more_polls
            a_steady_stream_is_drained
            enough_loses_nothing
            a_flood_starves_nobody
            an_idle_transport_says_so
        );
    };
    (bulk: $make:expr) => {
        $crate::conformance_tests!(@cases $make;
            bulk_moves_fill_exactly_their_targets
            a_false_key_moves_nothing
            copies_touch_exactly_their_spans
            accesses_touch_exactly_their_bytes
            a_name_serves_all_peers_until_it_is_concealed
        );
    };
    (goodbye: $make:expr) => {
        $crate::conformance_tests!(@cases $make;
            a_goodbye_follows_all_that_was_sent
            everyone_can_leave_at_once
            checks_do_not_harm_the_living
        );
    };
    (death: $make:expr) => {
        $crate::conformance_tests!(@cases $make;
            a_death_follows_all_that_had_left
            a_check_finds_a_dead_stranger
            a_death_ends_its_moves
            a_death_ends_its_accesses
        );
    };
    (disconnect: $make:expr) => {
        $crate::conformance_tests!(@cases $make;
            a_disconnect_closes_one_link
            both_ends_can_disconnect_at_once
        );
    };
    (abandon: $make:expr) => {
        $crate::conformance_tests!(@cases $make; a_stalled_peer_can_be_abandoned);
    };
    (@cases $make:expr; $($case:ident)*) => {
        $(
            #[test]
            fn $case() {
                $crate::conformance::$case($make);
            }
        )*
    };
    ($make:expr) => {
        $crate::conformance_tests!(frames: $make);
        $crate::conformance_tests!(bulk: $make);
        $crate::conformance_tests!(goodbye: $make);
        $crate::conformance_tests!(death: $make);
        $crate::conformance_tests!(disconnect: $make);
        $crate::conformance_tests!(abandon: $make);
    };
}
