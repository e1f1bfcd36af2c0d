# make            build everything into target/dist/tree, laid out as it is installed
# make demo       build an MPI program and run it on 4 ranks
# make test       run the tests that need no root and no downloads
# make install    install under PREFIX (and DESTDIR); VERBS=1 adds InfiniBand and RoCE; needs no Fortran compiler
# make dist       pack that same tree, with the licences, into a tarball in target/dist
#                 with TARGET=x86_64-unknown-linux-musl these build for musl, in target/TARGET/dist
# make core       build dunlin.h and libdunlin.a into target/core; with TARGET=thumbv7em-none-eabihf, into target/TARGET/core
# make bench      time Dunlin beside Open MPI and MPICH; SUITES="shm match" picks suites of bench/targets.tsv
# make docs       regenerate docs/supported.md

PREFIX ?= /usr/local
CARGO ?= cargo
CARGO_TARGET_DIR ?= target
OBJCOPY ?= objcopy
# Only pkg-config needs modules that are compiled ahead. With no such compiler there are none.
MODULES_FC ?= gfortran
export CARGO_TARGET_DIR

# A Rust target. Only the command line sets it, since other build systems export a variable of this name.
TARGET :=
MUSL := $(filter %-musl,$(TARGET))
# Where the target's standard library is.
SYSROOT = $(shell rustc --print sysroot)
OUT := $(CARGO_TARGET_DIR)$(TARGET:%=/%)
BUILT := $(OUT)/dist
TREE := $(BUILT)/tree
# The libraries with MPICH's ABI, as they are built and as they are installed.
BUILT_MPICH := $(OUT)/mpich
MPICH := $(TREE)/lib/mpich
# Not every shell expands the tilde of PREFIX=~/.local.
ROOT = $(DESTDIR)$(patsubst ~/%,$(HOME)/%,$(PREFIX))
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
SONAME := libmpi_abi.so.$(shell awk '$$1 == "MPI_ABI_VERSION" { print $$3 }' capi/abi/constants.tsv)
RELEASE := dunlin-$(VERSION)-linux-$(shell uname -m)$(if $(MUSL),-musl)
TARBALL ?= $(BUILT)/$(RELEASE).tar.gz
PROGRAMS := mpirun mpicc mpicxx mpifort
LINKS := mpiexec:mpirun mpic++:mpicxx mpif90:mpifort mpif77:mpifort
FORTRAN_SONAME := $(SONAME:libmpi_%=libmpifort_%)
# Build systems ask pkg-config for an MPI by any of these names.
PACKAGES := dunlin mpi mpi-c mpi-cxx mpi_abi mpi-fort

# Cargo tells where a crate's generated files are only in its JSON messages.
JSON := --message-format=json-render-diagnostics
GENERATED = sed -n '/"build-script-executed".*dunlin-$(1)/s/.*"out_dir":"\([^"]*\)".*/\1/p'
# And the folders of the other crates that went into the build.
OTHER_CRATES := sed -n '/"package_id":"registry+/s/.*"manifest_path":"\([^"]*\)\/Cargo.toml".*/\1/p'

# `install -C` leaves an unchanged file alone, so nothing that depends on it is rebuilt.
COPY := install -C -m 644
COPY_PROGRAM := install -C -m 755

# Makes one object of an archive, in which only the given names are global, so that it links beside other Rust archives.
SEAL = $(OBJCOPY) -w $(1:%=-G '%') -R .group -R .llvmbc -R .llvmcmd
FORTRAN_NAMES := mpi* pmpi* MPI_*_f08ts PMPI_*_f08ts dunlin_*_ __mpi_*_MOD_* MPIR_F08_*
# A static libgfortran names these weakly, and calls them all once a program has one of them, as it has through us.
THREAD_CALLS := create join self key_create key_delete getspecific setspecific $(addprefix cond_,init destroy wait broadcast) \
	$(addprefix mutex_,init destroy lock trylock unlock) $(addprefix rwlock_,destroy rdlock wrlock trywrlock unlock)
# Fortran's common blocks and MPI_CONVERSION_FN_NULL are known by their addresses, so they must stay those that the program sees.
LINK_FORTRAN = $(CC) -shared $< -o $@ -static-libgcc -Wl,-soname,$(@F),-rpath,'$$ORIGIN',--enable-new-dtags,--gc-sections,-z,nodelete,-S \
	-Wl,-Bsymbolic-functions,--dynamic-list-data,--export-dynamic-symbol='*mpi_conversion_fn_null*'

ifeq ($(VERBS),1)
FEATURES := --features dunlin-libmpi/verbs
# ibverbs-sys would have CMake build all of rdma-core, and use none of it: it takes the system's library.
export CMAKE := true
endif

ifneq ($(TARGET),)
override CARGO += --config 'build.target="$(TARGET)"' --config 'target.$(TARGET).rustflags=["--sysroot=$(SYSROOT)"]'
endif

# Only glibc's loader takes an audit library.
AUDIT := $(if $(MUSL),,audit.so)

ifneq ($(MUSL),)
ifeq ($(origin CC),default)
CC := musl-gcc
endif
# Rust makes shared libraries only if musl is shared too. It then asks for libgcc_s, which a cross compiler has only
# for glibc, so Rust's own unwinder takes that name.
UNWINDER := $(OUT)/unwinder/libgcc_s.a
override CARGO += --config 'target.$(TARGET).linker="$(CC)"' \
	--config 'target.$(TARGET).rustflags=["-Ctarget-feature=-crt-static", "-Lnative=$(abspath $(dir $(UNWINDER)))"]'
endif

.PHONY: all compile core demo test install dist bench docs clean
.DELETE_ON_ERROR:

all: compile $(addprefix $(TREE)/lib/,libmpi_abi.a libmpifort_abi.a $(FORTRAN_SONAME) fortran libmpi.so $(PACKAGES:%=pkgconfig/%.pc)) \
	$(addprefix $(MPICH)/,libmpifort.so.12 libmpicxx.so.12 $(AUDIT))

# Each build ends with a long link on one core, so the two run side by side.
compile: $(UNWINDER)
	@mkdir -p $(addprefix $(TREE)/,bin include lib/pkgconfig share/fortran) $(MPICH)/include $(BUILT_MPICH)
	$(CARGO) build --locked --profile mpich -p dunlin-libmpi -p dunlin-fortran --features mpich $(FEATURES) \
		$(JSON) >$(BUILT_MPICH)/build.json & \
	$(CARGO) build --locked --profile dist -p dunlin-libmpi -p dunlin-fortran -p dunlin-launcher $(FEATURES) --lib $(PROGRAMS:%=--bin %) \
		$(JSON) >$(BUILT)/build.json; built=$$?; wait $$! && exit $$built
	@$(COPY) "$$($(call GENERATED,capi) $(BUILT)/build.json)/mpi.h" capi/include/*.h fortran/modules/mpif-ext.h $(TREE)/include
	@made="$$($(call GENERATED,fortran) $(BUILT)/build.json)" && $(COPY) "$$made/mpif.h" $(TREE)/include && \
		$(COPY) "$$made/mpi.F90" "$$made/mpi_f08.F90" $(TREE)/share/fortran
	@$(COPY_PROGRAM) $(PROGRAMS:%=$(BUILT)/%) $(TREE)/bin
	@for pair in $(LINKS); do ln -sf "$${pair#*:}" "$(TREE)/bin/$${pair%:*}" || exit; done
	@$(TREE)/bin/mpirun --write-manuals $(TREE)/share
	@$(COPY_PROGRAM) $(BUILT)/libmpi_abi.so $(TREE)/lib/$(SONAME)
	@ln -sf $(SONAME) $(TREE)/lib/libmpi_abi.so
	@$(COPY) "$$($(call GENERATED,capi) $(BUILT_MPICH)/build.json)/mpi.h" $(MPICH)/include
	@$(COPY_PROGRAM) $(BUILT_MPICH)/libmpi_abi.so $(MPICH)/libmpi.so.12
	@ln -sf libmpi.so.12 $(MPICH)/libmpi.so

%/unwinder/libgcc_s.a:
	@$(COPY) -D "$(SYSROOT)/lib/rustlib/$(TARGET)/lib/self-contained/libunwind.a" $@

$(BUILT)/libmpi_abi.a $(BUILT)/libmpifort_abi.a $(BUILT_MPICH)/libmpifort_abi.a: compile ;
$(TREE)/share/fortran/mpi.F90 $(TREE)/share/fortran/mpi_f08.F90: compile ;

# The MPI_ names are weak, so that a profiler can define them too.
$(TREE)/lib/libmpi_abi.a: $(BUILT)/libmpi_abi.a
	@$(LD) -r $$(awk 'NR > 1 { print "-u", $$1, "-u", "P" $$1 }' capi/abi/functions.tsv) $< $(UNWINDER) -o $(BUILT)/mpi_abi.o
	@$(call SEAL,MPI_* PMPI_* MPIX_* PMPIX_*) -W 'MPI_*' -W 'MPIX_*' $(BUILT)/mpi_abi.o
	@rm -f $@
	@$(AR) rcsD $@ $(BUILT)/mpi_abi.o

# For -lmpi. As a script it cannot be opened by a program that seeks MPICH's library under this name.
$(TREE)/lib/libmpi.so: | compile
	@echo 'INPUT(-lmpi_abi)' >$@

# Fortran's shared library is made from this object too, since it needs the C library to link.
%/mpifort.o: %/libmpifort_abi.a
	@$(LD) -r -u pmpi_init_ $(THREAD_CALLS:%=-u pthread_%) $< $(UNWINDER) -o $@
	@$(call SEAL,$(FORTRAN_NAMES)) -W 'mpi_*' -W 'MPI_*' $@

$(TREE)/lib/libmpifort_abi.a: $(BUILT)/mpifort.o
	@rm -f $@
	@$(AR) rcsD $@ $<

$(TREE)/lib/$(FORTRAN_SONAME): $(BUILT)/mpifort.o
	@$(LINK_FORTRAN) -L$(@D) -lmpi_abi
	@ln -sf $(@F) $(@D)/libmpifort_abi.so

$(MPICH)/libmpifort.so.12: $(BUILT_MPICH)/mpifort.o
	@$(LINK_FORTRAN) -L$(@D) -lmpi

# Libraries in C++ name it and use nothing of it.
$(MPICH)/libmpicxx.so.12: | compile
	@$(CC) -shared -nostdlib -x c /dev/null -o $@ -Wl,-soname,$(@F)

$(MPICH)/audit.so: launcher/audit.c | compile
	@$(CC) -O2 -Wall -Wextra -shared -fPIC -nostdlib -ffreestanding -fno-stack-protector -Wl,-z,defs $< -o $@

$(TREE)/lib/fortran: $(TREE)/share/fortran/mpi.F90 $(TREE)/share/fortran/mpi_f08.F90
	@rm -rf $@ && mkdir $@
	@! command -v $(MODULES_FC) >/dev/null || (cd $@ && $(MODULES_FC) -c -fPIC $(abspath $^))
	@cd $@ && $(AR) rcsD libmpifort_types.a $$(find . -name '*.o') && rm -f *.o

$(TREE)/lib/pkgconfig/mpi-fort.pc: capi/dunlin.pc.in Cargo.toml | compile
	@sed 's/@VERSION@/$(VERSION)/; s|-lmpi_abi|-L$${libdir}/fortran -lmpifort_types -lmpifort_abi &|; s|^Cflags:|& -I$${libdir}/fortran|' $< >$@

$(TREE)/lib/pkgconfig/%.pc: capi/dunlin.pc.in Cargo.toml | compile
	@sed 's/@VERSION@/$(VERSION)/' $< >$@

core:
	$(CARGO) rustc --locked --profile small -p dunlin-capi-core --crate-type staticlib
	@$(COPY) -D -t $(OUT)/core capi/core/include/dunlin.h
	@$(COPY) $(OUT)/small/libdunlin_capi_core.a $(OUT)/core/libdunlin.a

demo: all
	$(TREE)/bin/mpicc -O2 examples/c/pi.c -o $(BUILT)/pi -lm
	$(TREE)/bin/mpirun -n 4 $(BUILT)/pi

# The tests install the product. Linking it keeps only one core busy, so they are compiled meanwhile.
test:
	$(MAKE) all & $(CARGO) test --locked --workspace --no-run; compiled=$$?; wait $$! && exit $$compiled
	$(CARGO) test --locked --workspace

install: all
	@root=$$(realpath -m "$(ROOT)") && cd $(TREE) && find . ! -type d | while read -r file; do \
		if [ -L "$$file" ]; then mkdir -p "$$root/$${file%/*}" && cp -Pf --remove-destination "$$file" "$$root/$$file"; \
		elif [ -x "$$file" ]; then $(COPY_PROGRAM) -D "$$file" "$$root/$$file"; \
		else $(COPY) -D "$$file" "$$root/$$file"; fi || exit; \
	done

dist: LICENSES = $(BUILT)/$(RELEASE)/licenses
dist:
	rm -rf $(BUILT)/$(RELEASE)
	$(MAKE) install DESTDIR= PREFIX=$(BUILT)/$(RELEASE)
	@$(COPY) -D -t $(LICENSES) LICENSE-MIT LICENSE-APACHE
	@$(OTHER_CRATES) $(BUILT)/build.json | sort -u | while read -r crate; do \
		find "$$crate" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'copy*' -o -iname 'notice*' \) \
			-exec $(COPY) -D -t "$(LICENSES)/$${crate##*/}" {} + || exit; \
	done
	tar -czf "$(TARBALL)" --owner=0 --group=0 --sort=name -C $(BUILT) $(RELEASE)

bench: all
	$(if $(SUITES),,-bench/compare --prefix $(TREE) --targets bench/between.tsv --rounds 3 --plot $(BUILT)/performance.svg)
	$(if $(SUITES),,bench/programs $(TREE))
	bench/compare --prefix $(TREE) $(SUITES)

docs:
	@mkdir -p $(BUILT)
	$(CARGO) check -p dunlin-capi $(JSON) >$(BUILT)/check.json
	@$(COPY) "$$($(call GENERATED,capi) $(BUILT)/check.json)/supported.md" docs

clean:
	$(CARGO) clean
