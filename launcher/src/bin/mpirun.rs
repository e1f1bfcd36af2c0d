//! Starts an MPI job.

// Loading the shared unwinder would add a twentieth to the start of a process, and nothing here unwinds.
#[cfg(all(target_env = "gnu", panic = "abort"))]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}

fn main() -> std::process::ExitCode {
    dunlin_launcher::mpirun()
}
