//! Turns the call table into the entry points of the library, `mpif.h`, and the sources of the modules.

mod constants;
mod entries;
mod interfaces;
mod procedure;

use std::{env, error::Error, fs, path::PathBuf};

use constants::Style;
use procedure::Binding;

fn main() -> Result<(), Box<dyn Error>> {
    let abi = dunlin_abi::Abi::read();
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("abi.rs"), entries::declarations(&abi)?)?;
    fs::write(out.join("entries.rs"), entries::write(&abi)?)?;
    fs::write(
        out.join("mpif.h"),
        include_str!("../modules/mpif.h").replace("@CONSTANTS@\n", &constants::write(&abi, Style::Include)?),
    )?;
    let modules = [
        ("mpi.F90", include_str!("../modules/mpi.F90"), Style::Integers, Binding::Mpi),
        ("mpi_f08.F90", include_str!("../modules/mpi_f08.F90"), Style::Types, Binding::F08),
    ];
    for (name, template, style, binding) in modules {
        let source = (template.replace("@TYPES@\n", &interfaces::handle_types(&abi)?))
            .replace("@CONSTANTS@\n", &constants::write(&abi, Style::Shared)?)
            .replace("@HANDLES@\n", &constants::write(&abi, style)?)
            .replace("@SPECIAL@\n", include_str!("../modules/special.F90"))
            .replace("@INTERFACES@\n", &interfaces::write(&abi, binding)?);
        fs::write(out.join(name), source)?;
    }
    println!("cargo::rerun-if-changed=build");
    println!("cargo::rerun-if-changed=modules");
    Ok(())
}
