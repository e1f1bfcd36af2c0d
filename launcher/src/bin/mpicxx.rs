//! Compiles and links C++ programs against Dunlin.

fn main() -> std::process::ExitCode {
    dunlin_launcher::mpicxx()
}
