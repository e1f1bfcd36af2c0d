//! `mpicc` and `mpicxx`, in an installed tree with a library of one function.

use crate::rig::{Rig, run};

fn install(rig: &Rig, prefix: &str) {
    for (name, built) in [("mpicc", env!("CARGO_BIN_EXE_mpicc")), ("mpicxx", env!("CARGO_BIN_EXE_mpicxx"))] {
        rig.write_program(&format!("{prefix}/bin/{name}"), &std::fs::read(built).unwrap());
    }
    rig.write_program(&format!("{prefix}/include/mpi.h"), b"int answer(void);\n");
}

#[test]
fn programs_link_against_a_moved_tree_and_can_be_pointed_at_another_library() {
    let rig = Rig::new();
    install(&rig, "first");
    rig.write("library.c", "int answer(void) { return ANSWER; }\n");
    rig.write("main.c", "#include <mpi.h>\nint main(void) { return answer(); }\n");
    let script = r#"set -e; mkdir first/lib other
        shared() { cc -shared -fPIC -DANSWER=$1 -Wl,-soname,libmpi_abi.so.1 library.c -o $2/libmpi_abi.so.1; }
        shared 1 first/lib; shared 2 other; ln -s libmpi_abi.so.1 first/lib/libmpi_abi.so
        cc -c -DANSWER=3 library.c; ar rcs first/lib/libmpi_abi.a library.o
        mv first 'moved, far'; ln -s 'moved, far/bin/mpicc' link
        ./link -v 2>/dev/null; ./link -Werror -c main.c; ./link main.o -o dynamic; ./link -static main.c -o static
        eval "$(./link -show main.o -o shown)"
        for program in ./dynamic ./shown 'env LD_LIBRARY_PATH=other ./dynamic' ./static; do $program || echo $?; done"#;
    assert_eq!(rig.shell(script).lines(), ["1", "1", "2", "3"]);
}

#[test]
fn queries_give_the_flags() {
    let rig = Rig::new();
    install(&rig, "p");
    let ask = |line: &str| rig.shell(line).lines().concat().replace(rig.path.to_str().unwrap(), "");
    let link = "-L/p/lib -Wl,-rpath,/p/lib -Wl,--enable-new-dtags -lmpi_abi";
    assert_eq!(ask("p/bin/mpicc -show"), format!("cc -I/p/include {link}"));
    assert_eq!(
        ask("DUNLIN_CXX='ccache g++' p/bin/mpicxx -showme -c a.cc"),
        "ccache g++ -I/p/include -c a.cc"
    );
    assert_eq!(ask("p/bin/mpicc -cc=clang -compile_info"), "clang -I/p/include");
    assert_eq!(ask("p/bin/mpicc --showme:compile"), "-I/p/include");
    assert_eq!(ask("p/bin/mpicc -showme:link"), link);
    assert_eq!(ask("p/bin/mpicc --showme:version"), format!("mpicc: Dunlin {}", env!("CARGO_PKG_VERSION")));
    for line in [
        "OMPI_CC=x mpicc",
        "MPICH_CC=x I_MPI_CC=x mpicc",
        "I_MPI_CXX=x mpicxx",
        "DUNLIN_CC=x OMPI_CC=y mpicc",
    ] {
        assert_eq!(ask(&format!("PATH=p/bin {line} --showme:command")), "x", "{line}");
    }
    assert_eq!(ask("OMPI_CXX=y MPICH_CXX=z p/bin/mpicxx -CC=x --showme:command"), "x");
    rig.shell("OMPI_CC=x MPICH_CC=y p/bin/mpicc a.c")
        .assert_failed(2, &["OMPI_CC and MPICH_CC name different"]);
    rig.shell("MPICH_CC=p/bin/mpicc p/bin/mpicc a.c").assert_failed(2, &["runs mpicc again", "MPICH_CC"]);
    rig.shell("p/bin/mpicc --showme:colour").assert_failed(2, &["unknown query"]);
    rig.shell("DUNLIN_CC=absent p/bin/mpicc a.c").assert_failed(127, &["absent", "DUNLIN_CC"]);
    run(rig.command(env!("CARGO_BIN_EXE_mpicc")).arg("a.c")).assert_failed(1, &["mpi.h is missing"]);
}
