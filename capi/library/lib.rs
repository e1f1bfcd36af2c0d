//! `libmpi_abi`: the calls of `dunlin-capi`, and what only a library with its own copy of `std` may do.

extern crate dunlin_capi;

/// Runs when the library is loaded.
#[used]
#[unsafe(link_section = ".init_array")]
static REPORT_PANICS: extern "C" fn() = {
    extern "C" fn install() {
        std::panic::set_hook(Box::new(|panic| {
            dunlin_objects::job::say(&format!("Dunlin {panic}; please report this bug"));
        }));
    }
    install
};

// Loading the shared unwinder would add a twentieth to the start of a process, and nothing here unwinds.
#[cfg(all(target_env = "gnu", panic = "abort"))]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}
