//! The tests of `dunlin-uring-tcp`, in one binary. Traffic stays on loopback or in namespaces made here.

mod guest;
mod hosts;
mod joining;
mod look_ups;
mod pauses;
mod replays;
mod rig;
mod strangers;

mod uring {
    // Where io_uring is refused this is epoll again, and `guest::io_uring_is_used_where_it_is_allowed` says so.
    dunlin_backends::conformance_tests!(|ranks| crate::rig::transports(
        ranks,
        dunlin_uring_tcp::Driver::Auto
    ));
}

mod epoll {
    dunlin_backends::conformance_tests!(|ranks| crate::rig::transports(
        ranks,
        dunlin_uring_tcp::Driver::Epoll
    ));
}
