//! `mpirun` under the name that the MPI standard gives it.

fn main() -> std::process::ExitCode {
    dunlin_launcher::mpirun()
}
