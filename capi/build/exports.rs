//! Writes an `MPI_`/`PMPI_` pair for every call. It goes by the kinds of parameters, never by their names.

use crate::rust::rust_type;
use dunlin_abi::{Abi, Call, Direction, Parameter, Trait};
use std::fmt::{Error, Write};
use std::ops::Range;

pub fn write(abi: &Abi) -> Result<String, Error> {
    let mut out = String::new();
    for call in &abi.calls {
        let parameters: Vec<_> =
            call.parameters.iter().map(|p| format!("{}: {}", p.name, rust_type(abi, &p.c_type()))).collect();
        writeln!(
            out,
            "#[cfg_attr(feature = \"exports\", unsafe(no_mangle))]\n\
             unsafe extern \"C\" fn P{name}({}) -> {} {{\n    {}\n}}\n\
             twin!({name}, P{name});\n",
            parameters.join(", "),
            rust_type(abi, call.returns),
            export_body(abi, call, &parameters.join(", ")),
            name = call.name,
        )?;
    }
    writeln!(
        out,
        "addresses!({});",
        Vec::from_iter(abi.calls.iter().map(|call| format!("{0:?} P{0}", call.name))).join(" ")
    )?;
    Ok(out)
}

fn export_body(abi: &Abi, call: &Call, parameters: &str) -> String {
    let (name, scope) = (call.name, scope(call));
    let body = if abi.constants.iter().any(|constant| constant.name == call.body) {
        format!("crate::tool::refuse({})", call.body)
    } else {
        format!("unsafe {{ crate::{}({}) }}", call.body, arguments(abi, call).join(", "))
    };
    let body = if call.is(Trait::Named) { format!("blocked::in_call({name:?}, || {body})") } else { body };
    let made = call.parameters.iter().find(|it| it.is("REQUEST") && it.direction == Direction::Out);
    let body = match made.zip(call.parameters.iter().find(|it| it.is("COMM"))) {
        Some((request, comm)) if !call.int_form().ends_with("_init") => {
            let request = format!("unsafe {{ Out::new({0}, &{0:?}) }}", request.name);
            format!("{body}.or_else(|failure| crate::request::postpone(failure, {}, {request}))", comm.name)
        }
        _ => body,
    };
    let export = format!("P{name}({parameters}) -> {}, {name:?}", rust_type(abi, call.returns));
    match call.traits.first() {
        Some(Trait::Value) => format!("anytime!({export}, {body})"),
        Some(Trait::Tool) => format!("anytime!({export}, crate::tool::enter(|| {body}))"),
        Some(Trait::Anytime) => format!("anytime!({export}, raising!({name:?}, {scope}, {body}))"),
        Some(Trait::Local) => format!("local!({export}, {scope}, {body})"),
        _ => format!("running!({export}, {scope}, {body})"),
    }
}

/// Whose error handler hears of a failure that names no other.
fn scope(call: &Call) -> String {
    let given = call.parameters.iter().filter(|p| p.direction != Direction::Out && p.length.is_none());
    match given.filter_map(|p| Some((p, p.kind.scope?))).next() {
        _ if call.is(Trait::Files) => "Scope::File(MPI_FILE_NULL)".to_owned(),
        _ if call.is(Trait::Returns) => "Scope::Caller".to_owned(),
        Some((Parameter { name, direction: Direction::In, .. }, scope)) => format!("Scope::{scope}({name})"),
        Some((Parameter { name, .. }, scope)) => format!("Scope::{scope}(unsafe {{ handle_in({name}) }})"),
        None => "Scope::Comm(MPI_COMM_NULL)".to_owned(),
    }
}

fn arguments(abi: &Abi, call: &Call) -> Vec<String> {
    let mut arguments: Vec<_> = (0..call.parameters.len()).map(|index| argument(abi, call, index)).collect();
    if call.is(Trait::Collective) {
        bundle(call, &mut arguments);
    }
    arguments
}

/// The expression that hands one C argument to the body.
fn argument(abi: &Abi, call: &Call, index: usize) -> String {
    let parameter @ Parameter { name, direction, .. } = &call.parameters[index];
    let rust = rust_type(abi, &parameter.c_type());
    let relatives = abi.calls.iter().filter(|other| shares_signature(call, other));
    let types: Vec<_> =
        relatives.filter_map(|other| other.parameters.get(index)).map(Parameter::c_type).collect();
    if parameter.is("POINTER") && *direction == Direction::Out {
        format!("Out::<*mut c_void>::new({name}.cast(), &{name:?})")
    } else if rust.ends_with("c_void") {
        name.to_string()
    } else if parameter.is("STATUS") {
        format!(
            "{}::new(status_or_null({name} as _), &{name:?})",
            if *direction == Direction::In { "In" } else { "Out" }
        )
    } else if rust.starts_with("*const") {
        format!("In::new({name}, &{name:?})")
    } else if rust.starts_with("*mut") {
        format!("Out::new({name}, &{name:?})")
    } else {
        let widest =
            ["MPI_Count", "MPI_Aint"].into_iter().find(|wide| types.iter().any(|other| other == wide));
        widest.map_or(name.to_string(), |wide| format!("{name} as {wide}"))
    }
}

/// Collectives that share a body may differ in their sides, so each is compared with its own forms only.
fn shares_signature(call: &Call, other: &Call) -> bool {
    other.body == call.body && (!call.is(Trait::Collective) || other.int_form() == call.int_form())
}

/// Turns a collective's last arguments into its form and, if it moves blocks, the first into its sides.
fn bundle(call: &Call, arguments: &mut Vec<String>) {
    // A hang, or a failure that shows in another call, must be able to name this one.
    arguments.push(format!("&{:?}", call.name));
    let places = |kind| Vec::from_iter((0..call.parameters.len()).filter(|&at| call.parameters[at].is(kind)));
    let mut wrap = |range: Range<usize>, constructor: &str| {
        let bundled = format!("crate::collective::{constructor}({})", arguments[range.clone()].join(", "));
        arguments.splice(range, [bundled]);
    };
    let form = places("COMM")[0] + 1..call.parameters.len();
    wrap(form.start..form.end + 1, ["Form::Blocking", "Form::Nonblocking", "Form::Persistent"][form.len()]);
    let sides = Some(places("DATATYPE")).filter(|datatypes| datatypes.len() == 2).unwrap_or_default();
    for (buffer, datatype) in places("BUFFER").into_iter().zip(sides).rev() {
        let side = match [buffer + 1, datatype].map(|at| call.parameters[at].length.is_some()) {
            [false, _] => "blocks::Even",
            [true, false] => "blocks::Varied",
            [true, true] => "blocks::Mixed",
        };
        wrap(buffer..datatype + 1, side);
    }
}
