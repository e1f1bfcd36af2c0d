//! Writes the ABI's types and constants for Rust.

use dunlin_abi::{Abi, Constant, Type};
use std::fmt::{Error, Write};

pub fn definitions(abi: &Abi) -> Result<String, Error> {
    let mut out = String::new();
    for row @ Type { name, kind, definition } in &abi.types {
        match *kind {
            "integer" => writeln!(out, "pub type {name} = {};", rust_type(abi, definition))?,
            "alias" if abi.kind_of(definition) == Some("struct") => {
                writeln!(out, "pub type {name} = {definition};")?
            }
            "enum" => writeln!(out, "pub type {name} = c_int;")?,
            "callback" | "variadic callback" => {
                let (returns, parameters) = row.signature();
                let parameters: Vec<_> = (parameters.trim_matches(['(', ')']).split(", "))
                    .map(|text| {
                        text.rfind([' ', '*']).map_or(text.into(), |end| rust_type(abi, &text[..=end]))
                    })
                    .collect();
                let returns = if returns == "void" { "" } else { " -> c_int" };
                writeln!(
                    out,
                    "pub type {name} = unsafe extern \"C\" fn({}){returns};",
                    parameters.join(", ")
                )?;
            }
            _ => {}
        }
    }
    for Constant { name, c_type, value, .. } in &abi.constants {
        let (rust, value) = match rust_type(abi, c_type) {
            // The predefined callbacks are small integers, not functions.
            rust if rust.starts_with("Option") => ("usize".to_owned(), value.to_string()),
            rust if rust.starts_with('*') => {
                (rust, format!("std::ptr::without_provenance_mut({value}isize as usize)"))
            }
            rust if abi.kind_of(c_type) == Some("handle") => (rust, format!("{c_type}({value})")),
            rust => (rust, value.to_string()),
        };
        writeln!(out, "pub const {name}: {rust} = {value};")?;
    }
    for Constant { name, c_type, .. } in abi.constants.iter().filter(|it| it.symbol == Some(it.name)) {
        let rust = rust_type(abi, c_type);
        writeln!(
            out,
            "#[cfg(feature = \"exports\")]\n#[unsafe(export_name = {name:?})]\nstatic mut {name}_VARIABLE: {rust} = {name};"
        )?;
    }
    Ok(out)
}

/// The Rust spelling of a C parameter's type.
pub fn rust_type(abi: &Abi, c_type: &str) -> String {
    let c_type = c_type.trim();
    let pointer = if c_type.starts_with("const ") { "*const" } else { "*mut" };
    let c_type = c_type.trim_start_matches("const ");
    if let Some(element) = c_type.strip_suffix("[][3]") {
        return format!("{pointer} [{}; 3]", rust_type(abi, element));
    }
    if let Some(target) = c_type.strip_suffix("[]").or(c_type.strip_suffix('*')) {
        let target = rust_type(abi, target);
        return if target.starts_with("Option") { target } else { format!("{pointer} {target}") };
    }
    match c_type {
        "int" | "char" | "void" | "double" => format!("c_{c_type}"),
        "intptr_t" => "isize".to_owned(),
        "int64_t" => "i64".to_owned(),
        _ if abi.kind_of(c_type).is_some_and(|kind| kind.ends_with("callback")) => {
            format!("Option<{c_type}>")
        }
        _ => c_type.to_owned(),
    }
}
