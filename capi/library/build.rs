//! Tells the linker how to make the shared library.

fn main() {
    let abi = dunlin_abi::Abi::read();
    println!("cargo::rerun-if-changed=build.rs");
    let standard = format!("libmpi_abi.so.{}", abi.constant("MPI_ABI_VERSION"));
    println!(
        "cargo::rustc-cdylib-link-arg=-Wl,-soname,{}",
        if abi.is_mpich { "libmpi.so.12" } else { &standard }
    );
    // An MPI_ name then reaches its PMPI_ twin by a direct jump, not through the linkage table.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic-functions");
    // Its exit handlers must outlive a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
