//! The command that starts an agent on another host.
//!
//! It names the agent and nothing of the job, which travels over the link. So no argument, variable or
//! directory of the user's passes through a shell.

use std::ffi::OsString;
use std::path::Path;

use crate::hosts::Host;
use crate::link::wire::wire;
use crate::options::AGENT_OPTION;
use crate::shell;
use crate::stage::Cargo;

/// The job's own shape, which `srun` would apply to the step that holds only an agent.
const SRUN_SHAPE_VARIABLES: &str = "SLURM_CPUS_PER_TASK SRUN_CPUS_PER_TASK SLURM_TRES_PER_TASK SLURM_DISTRIBUTION \
    SLURM_NTASKS_PER_NODE SLURM_NTASKS_PER_CORE SLURM_NTASKS_PER_SOCKET SLURM_NTASKS_PER_GPU SLURM_HOSTFILE \
    SLURM_LABELIO SLURM_EXACT";

wire! {
    pub struct Starter {
        pub use_srun: bool,
        /// The remote shell and its options; never empty.
        pub shell: Vec<OsString>,
        /// The path of `mpirun` on the other hosts.
        pub agent: OsString,
    }
}

impl Starter {
    pub fn name(&self) -> String {
        if self.use_srun { "srun".into() } else { self.shell[0].to_string_lossy().into_owned() }
    }

    pub fn command(&self, host: &Host, cargo: Option<&Cargo>) -> Vec<OsString> {
        let agent: Vec<OsString> = match cargo {
            Some(cargo) => vec!["/bin/sh".into(), "-c".into(), cargo.bootstrap().into()],
            None => vec![self.agent.clone(), AGENT_OPTION.into()],
        };
        if self.use_srun {
            // The step gets all that the job has on the node, and its streams are passed on at once.
            let srun = "srun --nodes=1 --ntasks=1 --overlap --whole --cpu-bind=none --mpi=none --export=ALL \
                        --unbuffered --quiet --input=all --output=all --error=all --chdir=/";
            return [shell::split(srun.as_ref()), vec![format!("--nodelist={}", host.name).into()], agent]
                .concat();
        }
        let mut command = self.shell.clone();
        if Path::new(&command[0]).ends_with("ssh") {
            // A terminal, which the user's settings may ask for, would garble the link.
            command.push("-T".into());
        }
        command.extend([host.to_string().into(), shell::join(&[vec!["exec".into()], agent].concat())]);
        command
    }

    pub fn environment(&self) -> impl Iterator<Item = (OsString, OsString)> {
        let is_shape = |name: &OsString| SRUN_SHAPE_VARIABLES.split_whitespace().any(|shape| name == shape);
        std::env::vars_os().filter(move |(name, _)| !(self.use_srun && is_shape(name)))
    }
}
