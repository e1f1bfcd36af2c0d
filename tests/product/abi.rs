//! The header and the libraries against the ABI's tables, which are read here apart from the generator.

use dunlin_tests::{Program, Scratch, command, have, installed, prefix, repository, run};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;

fn table(name: &str) -> Vec<BTreeMap<String, String>> {
    let text = fs::read_to_string(repository().join("capi/abi").join(name)).unwrap();
    let mut rows = text.lines().map(|line| line.split('\t').map(str::to_owned));
    let columns: Vec<_> = rows.next().unwrap().collect();
    rows.map(|row| columns.iter().cloned().zip(row).collect()).collect()
}

/// The constants of the ABI. The table also has variables.
fn constants() -> Vec<BTreeMap<String, String>> {
    table("constants.tsv").into_iter().filter(|row| row["value"].parse::<i64>().is_ok()).collect()
}

/// A C expression for each fact that the tables have of the standard ABI.
fn facts() -> Vec<String> {
    let mut facts = Vec::new();
    let same = |a: &str, b: &str| format!("__builtin_types_compatible_p({a}, {b})");
    for row in constants() {
        let (name, c_type) = (&row["name"], &row["c_type"]);
        facts.push(format!("(intptr_t){name} == {}", row["value"]));
        // In C, an enumerator is an int.
        let c_type =
            if ["MPI_T_cb_safety", "MPI_T_source_order"].contains(&&**c_type) { "int" } else { c_type };
        facts.push(same(&format!("__typeof__({name})"), c_type));
    }
    for row in table("types.tsv") {
        let (name, definition, size) = (&row["name"], &row["definition"], &row["size_x86_64"]);
        let mut c_type = name.clone();
        if let Some((parent, field)) = name.split_once('.') {
            facts.push(format!("offsetof({parent}, {field}) == {}", row["offset"]));
            c_type = format!("__typeof__((({parent} *)0)->{field})");
        }
        match definition.strip_prefix("align ") {
            Some(alignment) => facts.push(format!("_Alignof({name}) == {alignment}")),
            None if row["kind"] == "enum" => {}
            None => facts.push(same(&c_type, definition)),
        }
        if !size.is_empty() {
            facts.push(format!("sizeof({c_type}) == {size}"));
        }
    }
    facts
}

#[test]
fn the_tables_hold_the_whole_abi() {
    let standard = table("functions.tsv").iter().filter(|row| row["note"] != "outside the ABI").count();
    assert_eq!(standard, 662);
    assert_eq!(constants().iter().filter(|row| !row["name"].starts_with("MPIX_ERR_")).count(), 365);
}

#[test]
fn the_header_has_every_value_type_and_offset() {
    let facts = facts();
    let rows: Vec<_> = facts.iter().map(|fact| format!("{{{fact}, {fact:?}}}")).collect();
    // A static initialiser also shows that each is a constant.
    let source = format!(
        "#include <mpix.h>\n#include <stddef.h>\n#include <stdio.h>\n\
         static const struct {{ int holds; const char *text; }} facts[] = {{{}}};\n\
         int main(void) {{ for (int i = 0; i < {}; i++) if (!facts[i].holds) puts(facts[i].text); }}\n",
        rows.join(",\n"),
        facts.len()
    );
    let folder = Scratch::create();
    fs::write(folder.join("facts.c"), source).unwrap();
    assert_eq!(Program::build(folder.join("facts.c")).run_alone(&[]).succeeds(), "");
}

/// The call table has kinds and no C types. The ABI never changes, so a checksum of its prototypes stands for them.
#[test]
fn the_header_has_the_prototypes_of_the_abi() {
    let header = fs::read_to_string(prefix().join("include/mpi.h")).unwrap();
    let declared = |line: &str| {
        let (start, parameters) = line.strip_suffix(");")?.split_once('(')?;
        let (returns, name) = start.split_once(' ')?;
        let types = parameters.split(", ").map(|parameter| {
            let (declarator, dimensions) = parameter.split_at(parameter.find('[').unwrap_or(parameter.len()));
            let c_type =
                declarator.trim_end_matches(|letter: char| letter.is_alphanumeric() || letter == '_');
            format!("{c_type}{}", dimensions.replacen("[]", "*", 1)).replace(' ', "")
        });
        Some((name.to_owned(), format!("{returns} {name}({})", Vec::from_iter(types).join(","))))
    };
    let prototypes: BTreeMap<_, _> = header.lines().filter_map(declared).collect();
    let standard = table("functions.tsv").into_iter().filter(|row| row["note"] != "outside the ABI");
    let names: BTreeSet<_> = standard.map(|mut row| row.remove("name").unwrap()).collect();
    let bytes = names.iter().flat_map(|name| prototypes[name].bytes());
    assert_eq!(bytes.fold(0u32, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte.into())), 3_452_100_011);
}

#[test]
fn the_header_draws_no_warning_in_any_dialect() {
    let check = |compiler, language, standard| {
        let strict = ["-Wall", "-Wextra", "-Wundef", "-pedantic", "-Werror", "-c", "-o", "/dev/null"];
        let casts = (language == "c++").then_some("-Wold-style-cast");
        run(installed(compiler).args(strict).args(casts).args([
            standard,
            "-x",
            language,
            "tests/c/dialect.c",
        ]))
        .succeeds();
    };
    ["-std=c89", "-std=c99", "-std=c11"].into_iter().for_each(|standard| check("mpicc", "c", standard));
    if have("c++") {
        ["-std=c++98", "-std=c++17"].into_iter().for_each(|standard| check("mpic++", "c++", standard));
    }
}

#[test]
fn both_libraries_export_every_name_and_no_other() {
    let names = table("functions.tsv");
    let variables =
        Vec::from_iter(table("constants.tsv").into_iter().filter(|row| row["value"] == "variable"));
    let symbol = |line: &str| match *Vec::from_iter(line.split(' ')) {
        [_, "B" | "D" | "R" | "V", name] => Some(format!("variable {name}")),
        [_, binding, name] => Some(format!("{binding} {name}")),
        _ => None,
    };
    for (library, flag, mpi_binding) in
        [("libmpi_abi.so.1", "--dynamic", 'T'), ("libmpi_abi.a", "--extern-only", 'W')]
    {
        let listing =
            run(command("nm").args([flag, "--defined-only"]).arg(prefix().join("lib").join(library)))
                .succeeds();
        let found: BTreeSet<_> = listing.lines().filter_map(symbol).collect();
        let expected = names
            .iter()
            .flat_map(|row| [format!("{mpi_binding} {}", row["name"]), format!("T P{}", row["name"])])
            .chain(variables.iter().map(|row| format!("variable {}", row["name"])))
            .collect();
        let differences: Vec<_> = found.symmetric_difference(&expected).take(20).collect();
        assert!(differences.is_empty(), "{library}: {differences:?}");
    }
}

#[test]
fn a_profiler_can_replace_a_call_in_a_shared_or_a_static_link() {
    let linked = |flags: &[&str]| {
        let mut cc = command("cc");
        cc.arg("-I").arg(prefix().join("include")).arg("tests/c/profiler.c");
        Program::build_with(
            cc.arg(prefix().join("lib/libmpi_abi.a")).args(flags).args(["-ldl", "-Wl,--fatal-warnings"]),
        )
    };
    for program in [Program::build("tests/c/profiler.c"), linked(&[]), linked(&["-static"])] {
        assert_eq!(program.run(1, &[]).succeeds(), "MPI_Init 1, MPI_Info_set 2, MPI_Pcontrol 7\n");
    }
}
