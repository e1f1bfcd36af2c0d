//! Takes the numbers of the predefined handles, the error classes and the special ranks from the ABI's table.

use std::fmt::Write;
use std::{env, error::Error, fs, path::PathBuf};

use dunlin_abi::{Abi, Constant};

/// Each kind of handle: its type here and in C, and what its names lose in front.
const KINDS: [(&str, &str, &str); 15] = [
    ("Comm", "MPI_Comm", "MPI_COMM_"),
    ("Datatype", "MPI_Datatype", "MPI_DATATYPE_"),
    ("Errhandler", "MPI_Errhandler", "MPI_ERRORS_"),
    ("File", "MPI_File", ""),
    ("Group", "MPI_Group", "MPI_GROUP_"),
    ("Info", "MPI_Info", "MPI_INFO_"),
    ("Keyval", "", "MPI_KEYVAL_"),
    ("Message", "MPI_Message", "MPI_MESSAGE_"),
    ("Op", "MPI_Op", "MPI_OP_"),
    ("Request", "MPI_Request", ""),
    ("Session", "MPI_Session", ""),
    ("Win", "MPI_Win", ""),
    ("ToolCvar", "MPI_T_cvar_handle", ""),
    ("ToolPvar", "MPI_T_pvar_handle", "MPI_T_PVAR_"),
    ("ToolSession", "MPI_T_pvar_session", ""),
];

fn main() -> Result<(), Box<dyn Error>> {
    let (abi, out) = (Abi::read(), PathBuf::from(env::var("OUT_DIR")?));
    let mut handles = String::new();
    for (kind, c_type, prefix) in KINDS {
        let all =
            if kind == "Keyval" { abi.keyvals().collect() } else { Vec::from_iter(abi.constants_of(c_type)) };
        let mut names = String::new();
        writeln!(handles, "impl {kind} {{")?;
        // The null handle comes first.
        for (index, Constant { name, value, .. }) in all.into_iter().enumerate() {
            let short = name.strip_prefix(prefix).unwrap_or(&name["MPI_".len()..]);
            let short = short.strip_prefix('2').map_or(short.into(), |pair| format!("TWO_{pair}"));
            writeln!(
                handles,
                "    pub const {}: Self = Self({value});",
                if index == 0 { "NULL" } else { &short }
            )?;
            write!(names, "({name:?}, Self({value})), ")?;
        }
        writeln!(handles, "    pub const PREDEFINED: &[(&str, Self)] = &[{names}];\n}}")?;
    }
    fs::write(out.join("handles.rs"), handles)?;

    let mut classes = String::new();
    for Constant { name, value, .. } in abi.constants.iter().filter(|it| it.name.contains("_ERR_")) {
        writeln!(
            classes,
            "pub const {}: Code = {value};",
            name[name.find('_').unwrap_or(0) + 1..].replacen("ERR_", "", 1)
        )?;
    }
    fs::write(out.join("classes.rs"), classes)?;

    let ranks = ["MPI_ANY_SOURCE", "MPI_PROC_NULL", "MPI_ROOT"];
    let ranks = ranks.map(|name| format!("const {name}: i32 = {};\n", abi.constant(name)));
    fs::write(out.join("numbers.rs"), ranks.concat())?;
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
