//! The Fortran bindings, with the compiler that `mpifort` chooses.

use std::fs;
use std::process::Command;

use dunlin_tests::{Program, Scratch, have, installed, prefix, repository, run};

use crate::support::{is_quiet, one_line};

/// It works in the folder, where a program's own modules go.
pub fn mpifort(folder: &Scratch) -> Command {
    let mut mpifort = installed("mpifort");
    mpifort.current_dir(folder.join(".")).env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
    mpifort
}

fn build(sources: &[&str], flags: &[&str]) -> Program {
    let (folder, sources) = (Scratch::create(), sources.iter().map(|source| repository().join(source)));
    Program::link(mpifort(&folder).arg("-O2").args(flags).args(sources))
}

#[test]
fn an_old_program_builds_with_no_flag_and_with_larger_reals() {
    if have("gfortran") {
        for flags in [&[][..], &["-fdefault-real-8"], &["-static"]] {
            is_quiet(&build(&["tests/fortran/old.f"], flags).run(3, &[]));
        }
    }
}

#[test]
fn array_sections_are_buffers_in_every_kind_of_call() {
    if have("gfortran") {
        is_quiet(
            &build(&["tests/fortran/sections.f90"], &["-Wall", "-Wno-maybe-uninitialized", "-Werror"])
                .run(3, &[]),
        );
    }
}

#[test]
fn the_survivors_of_a_death_go_on() {
    if have("gfortran") {
        let program = build(&["tests/fortran/recovery.f90"], &[]);
        let outcome = run(installed("mpirun").args(["--keep-going", "-n", "4"]).arg(program.path()));
        assert_eq!(outcome.succeeds(), "2\n2\n", "{}", outcome.stderr);
    }
}

#[test]
fn handles_callbacks_attributes_and_statuses_cross_to_c() {
    if have("gfortran") {
        is_quiet(&build(&["tests/fortran/mixed.f90", "tests/fortran/mixed.c"], &[]).run(3, &[]));
    }
}

#[test]
fn the_example_gives_the_same_on_any_number_of_ranks() {
    if have("gfortran") {
        let program = build(&["examples/fortran/heat.f90"], &[]);
        for ranks in [1, 7] {
            assert_eq!(program.run(ranks, &[]).succeeds(), "the mean temperature is 13.626\n");
        }
    }
}

#[test]
fn mistakes_and_settings_that_cannot_be_served_do_not_compile() {
    if !have("gfortran") {
        return;
    }
    let folder = Scratch::create();
    for (module, call, complaint) in [
        ("mpi", "MPI_Barrier(MPI_COMM_WORLD)", "ierror"),
        ("mpi", "MPI_Barrier(1.0, code)", "Type mismatch"),
        ("mpi_f08", "MPI_Barrier(MPI_INFO_NULL)", "no specific subroutine"),
    ] {
        fs::write(folder.join("wrong.f90"), format!("use {module}\ninteger code\ncall {call}\nend\n"))
            .unwrap();
        let said = run(mpifort(&folder).args(["-c", "wrong.f90"])).exits(1);
        assert!(said.contains(complaint), "{said}");
    }
    let refusal = run(mpifort(&folder).args(["-c", "-fdefault-integer-8", "wrong.f90"])).exits(2);
    one_line(&refusal, &["-fdefault-integer-8", "4 bytes"]);
    let mut plain = dunlin_tests::command("gfortran");
    plain.args(["-fsyntax-only", "-fdefault-integer-8", "tests/fortran/old.f", "-I"]);
    let (said, header) = (run(plain.arg(prefix().join("include"))).exits(1), prefix().join("include/mpif.h"));
    let line =
        fs::read_to_string(header).unwrap().lines().position(|it| it.contains("NEEDS_4_BYTE_INTEGERS="));
    assert!(said.contains(&format!("mpif.h:{}:", line.unwrap() + 1)), "{said}");
}

#[test]
fn many_compilers_at_once_and_no_home_share_one_set_of_modules() {
    if !have("gfortran") {
        return;
    }
    let folder = Scratch::create();
    fs::write(folder.join("empty.f90"), "use mpi_f08\nend\n").unwrap();
    let compile = || {
        let mut mpifort = mpifort(&folder);
        mpifort.env_remove("XDG_CACHE_HOME").env("HOME", "/proc").env("TMPDIR", folder.join("."));
        run(mpifort.args(["-fsyntax-only", "empty.f90"])).succeeds();
    };
    std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(compile))));
    let caches =
        fs::read_dir(folder.join(".")).unwrap().map(|entry| entry.unwrap().path()).filter(|it| it.is_dir());
    assert_eq!(Vec::from_iter(caches.map(|cache| fs::read_dir(cache).unwrap().count())), [1]);
}
