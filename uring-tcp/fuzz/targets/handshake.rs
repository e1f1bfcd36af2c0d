#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| dunlin_uring_tcp::exercise::handshake(bytes));
