//! Writes the Rust side: the ABI's types and constants, and an `MPI_`/`PMPI_` pair for every call.

use crate::table::{Abi, Call, Constant, Kind, Parameter, Type};
use std::fmt::{Error, Write};
use std::ops::Range;

pub fn definitions(abi: &Abi) -> Result<String, Error> {
    let mut out = String::new();
    for row @ Type { name, kind, definition } in &abi.types {
        match *kind {
            "integer" => writeln!(out, "pub type {name} = {};", rust_type(abi, definition))?,
            "enum" => writeln!(out, "pub type {name} = c_int;")?,
            "handle" => {
                let predefined: Vec<_> = abi.constants_of(name).map(|constant| constant.name).collect();
                writeln!(out, "handle_type!({name}: {});", predefined.join(", "))?;
            }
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
    for Constant { name, c_type, value } in &abi.constants {
        let (rust, value) = match rust_type(abi, c_type) {
            // The predefined callbacks are small integers, not functions.
            rust if rust.starts_with("Option") => ("usize".to_owned(), value.to_string()),
            rust if rust.starts_with('*') => (rust, format!("std::ptr::without_provenance_mut({value})")),
            rust if abi.kind_of(c_type) == Some("handle") => (rust, format!("{c_type}({value})")),
            rust => (rust, value.to_string()),
        };
        writeln!(out, "pub const {name}: {rust} = {value};")?;
    }
    Ok(out)
}

pub fn exports(abi: &Abi) -> Result<String, Error> {
    let mut out = String::new();
    for call in &abi.calls {
        let parameters: Vec<_> =
            call.parameters.iter().map(|p| format!("{}: {}", p.name, rust_type(abi, p.c_type))).collect();
        writeln!(
            out,
            "#[unsafe(no_mangle)]\nunsafe extern \"C\" fn P{name}({}) -> {} {{\n    {}\n}}\n\
             twin!({name}, P{name});\n",
            parameters.join(", "),
            rust_type(abi, call.returns),
            export_body(abi, call),
            name = call.name,
        )?;
    }
    Ok(out)
}

fn export_body(abi: &Abi, call: &Call) -> String {
    let (name, scope) = (call.name, scope(call));
    let Some(body) = call.body else {
        return match call.kind {
            Kind::Running | Kind::Collective | Kind::Anytime => {
                format!("raise::unsupported({name:?}, {scope})")
            }
            Kind::Tool => "MPI_T_ERR_NOT_SUPPORTED".to_owned(),
            Kind::Value => format!("raise::unsupported({name:?}, {scope}); Default::default()"),
        };
    };
    if body.starts_with("MPI_T_ERR_") {
        return format!("crate::tool::enter(|| crate::tool::refuse({body}))");
    }
    let mut arguments: Vec<_> = (0..call.parameters.len()).map(|index| argument(abi, call, index)).collect();
    if call.kind == Kind::Collective {
        bundle(call, &mut arguments);
    }
    let body = format!("unsafe {{ crate::{body}({}) }}", arguments.join(", "));
    match call.kind {
        Kind::Running if blocks_under_its_exports_name(call) => format!("noted!({name:?}, {scope}, {body})"),
        Kind::Running | Kind::Collective => format!("running!({name:?}, {scope}, {body})"),
        Kind::Anytime => format!("anytime!({name:?}, {scope}, {body})"),
        Kind::Tool => format!("crate::tool::enter(|| {body})"),
        Kind::Value => body,
    }
}

/// The calls that make or free a communicator, or wait for an attached buffer.
fn blocks_under_its_exports_name(call: &Call) -> bool {
    call.parameters.iter().any(|p| p.c_type.replace(' ', "") == "MPI_Comm*")
        || call.name.to_lowercase().contains("_buffer")
}

/// Turns a collective's last arguments into its form and, if it moves blocks, the first into its sides.
fn bundle(call: &Call, arguments: &mut Vec<String>) {
    // A hang, or a failure that shows in another call, must be able to name this one.
    arguments.push(format!("&{:?}", call.name));
    let position = |name| call.parameters.iter().position(|p| p.name.starts_with(name));
    let mut wrap = |range: Range<usize>, constructor: &str| {
        let bundled = format!("crate::collective::{constructor}({})", arguments[range.clone()].join(", "));
        arguments.splice(range, [bundled]);
    };
    let form = position("comm").expect("a collective has a communicator") + 1..call.parameters.len();
    wrap(form.start..form.end + 1, ["Form::Blocking", "Form::Nonblocking", "Form::Persistent"][form.len()]);
    for (address, datatype) in [("recvbuf", "recvtype"), ("sendbuf", "sendtype")] {
        if let Some((first, last)) = position(address).zip(position(datatype)) {
            let side = match last - first {
                2 => "blocks::Even",
                _ if call.parameters[last].c_type == "MPI_Datatype" => "blocks::Varied",
                _ => "blocks::Mixed",
            };
            wrap(first..last + 1, side);
        }
    }
}

/// Whose error handler hears of a failure that names no other.
fn scope(call: &Call) -> String {
    let first = |c_type| call.parameters.iter().find(|p| p.c_type == c_type).map(|p| p.name);
    if call.name.starts_with("MPI_File_") || call.name.starts_with("MPI_Register_datarep") {
        "Scope::Files".to_owned()
    } else if call.name.starts_with("MPIX_Init_") {
        "Scope::Caller".to_owned()
    } else if let Some(comm) = first("MPI_Comm") {
        format!("Scope::Comm({comm})")
    } else if let Some(handler) = first("MPI_Errhandler").filter(|_| !call.name.ends_with("_errhandler")) {
        format!("Scope::Given({handler})")
    } else {
        "Scope::Comm(MPI_COMM_NULL)".to_owned()
    }
}

/// The expression that hands one C argument to the body.
fn argument(abi: &Abi, call: &Call, index: usize) -> String {
    let Parameter { c_type, name } = call.parameters[index];
    let rust = rust_type(abi, c_type);
    let is_wide_in = |other: &Call| other.parameters.get(index).is_some_and(|p| p.c_type == "MPI_Count");
    if rust.ends_with("c_void") {
        name.to_owned()
    } else if rust.starts_with("*const") {
        format!("In::new({name}, &{name:?})")
    } else if rust.starts_with("*mut") {
        format!("Out::new({name}, &{name:?})")
    } else if abi.calls.iter().any(|other| shares_signature(call, other) && is_wide_in(other)) {
        format!("{name} as MPI_Count")
    } else {
        name.to_owned()
    }
}

/// Collectives that share a body may differ in their sides, so each is compared with its own forms only.
fn shares_signature(call: &Call, other: &Call) -> bool {
    other.body == call.body && (call.kind != Kind::Collective || other.int_form() == call.int_form())
}

/// The Rust spelling of a C parameter's type.
fn rust_type(abi: &Abi, c_type: &str) -> String {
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
