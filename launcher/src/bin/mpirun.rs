//! Starts an MPI job.

fn main() -> std::process::ExitCode {
    dunlin_launcher::mpirun()
}
