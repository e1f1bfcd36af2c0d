//! Turns the tables in `abi/` into `mpi.h`, the Rust types and exports, and the list of supported calls.

mod docs;
mod exports;
mod header;
mod rust;

use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    let abi = dunlin_abi::Abi::read();
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("mpi.h"), header::write(&abi)?)?;
    fs::write(out.join("abi.rs"), rust::definitions(&abi)?)?;
    fs::write(out.join("exports.rs"), exports::write(&abi)?)?;
    fs::write(out.join("supported.md"), docs::write(&abi)?)?;

    println!("cargo::rerun-if-changed=build");
    Ok(())
}
