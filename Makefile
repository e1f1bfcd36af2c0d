# make            build everything into target/dist/tree, laid out as it is installed
# make demo       build an MPI program and run it on 4 ranks
# make test       run the tests that need no root and no downloads
# make install    install under PREFIX (and DESTDIR); VERBS=1 adds InfiniBand and RoCE
# make dist       pack that same tree, with the licences, into a tarball in target/dist
# make bench      time Dunlin beside Open MPI and MPICH; SUITES="shm match" picks suites of bench/targets.tsv
# make docs       regenerate docs/supported.md

PREFIX ?= /usr/local
CARGO ?= cargo
CARGO_TARGET_DIR ?= target
OBJCOPY ?= objcopy
export CARGO_TARGET_DIR

BUILT := $(CARGO_TARGET_DIR)/dist
TREE := $(BUILT)/tree
# Not every shell expands the tilde of PREFIX=~/.local.
ROOT = $(DESTDIR)$(patsubst ~/%,$(HOME)/%,$(PREFIX))
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
SONAME := libmpi_abi.so.$(shell awk '$$1 == "MPI_ABI_VERSION" { print $$3 }' capi/abi/constants.tsv)
RELEASE := dunlin-$(VERSION)-linux-$(shell uname -m)
TARBALL ?= $(BUILT)/$(RELEASE).tar.gz
# mpiexec is a link to mpirun.
PROGRAMS := mpirun mpicc mpicxx
# Build systems ask pkg-config for an MPI by any of these names.
PACKAGES := dunlin mpi mpi-c mpi-cxx mpi_abi

# Cargo tells where capi's generated files are only in its JSON messages.
JSON := --message-format=json-render-diagnostics
GENERATED := sed -n '/"build-script-executed".*dunlin-capi/s/.*"out_dir":"\([^"]*\)".*/\1/p'
# And the folders of the other crates that went into the build.
OTHER_CRATES := sed -n '/"package_id":"registry+/s/.*"manifest_path":"\([^"]*\)\/Cargo.toml".*/\1/p'

# `install -C` leaves an unchanged file alone, so nothing that depends on it is rebuilt.
COPY := install -C -m 644
COPY_PROGRAM := install -C -m 755

ifeq ($(VERBS),1)
FEATURES := --features dunlin-capi/verbs
# ibverbs-sys would have CMake build all of rdma-core, and use none of it: it takes the system's library.
export CMAKE := true
endif

.PHONY: all compile demo test install dist bench docs clean
.DELETE_ON_ERROR:

all: compile $(TREE)/lib/libmpi_abi.a $(PACKAGES:%=$(TREE)/lib/pkgconfig/%.pc)

compile:
	@mkdir -p $(TREE)/bin $(TREE)/include $(TREE)/lib/pkgconfig
	$(CARGO) build --locked --profile dist -p dunlin-capi -p dunlin-launcher $(FEATURES) --lib $(PROGRAMS:%=--bin %) \
		$(JSON) >$(BUILT)/build.json
	@$(COPY) "$$($(GENERATED) $(BUILT)/build.json)/mpi.h" capi/include/mpix.h $(TREE)/include
	@$(COPY_PROGRAM) $(PROGRAMS:%=$(BUILT)/%) $(TREE)/bin
	@ln -sf mpirun $(TREE)/bin/mpiexec
	@$(COPY_PROGRAM) $(BUILT)/libmpi_abi.so $(TREE)/lib/$(SONAME)
	@ln -sf $(SONAME) $(TREE)/lib/libmpi_abi.so

$(BUILT)/libmpi_abi.a: compile ;

# One object in which only MPI's names are global, so that it links beside other Rust archives. The
# MPI_ names are weak, so that a profiler can define them too.
$(TREE)/lib/libmpi_abi.a: $(BUILT)/libmpi_abi.a
	@$(LD) -r $$(awk 'NR > 1 { print "-u", $$1, "-u", "P" $$1 }' capi/abi/functions.tsv) $< -o $(BUILT)/mpi_abi.o
	@$(OBJCOPY) -w -G 'MPI_*' -G 'PMPI_*' -G 'MPIX_*' -G 'PMPIX_*' -W 'MPI_*' -W 'MPIX_*' -R .group -R .llvmbc -R .llvmcmd $(BUILT)/mpi_abi.o
	@rm -f $@
	@$(AR) rcsD $@ $(BUILT)/mpi_abi.o

$(TREE)/lib/pkgconfig/%.pc: capi/dunlin.pc.in Cargo.toml | compile
	@sed 's/@VERSION@/$(VERSION)/' $< >$@

demo: all
	$(TREE)/bin/mpicc -O2 examples/c/pi.c -o $(BUILT)/pi -lm
	$(TREE)/bin/mpirun -n 4 $(BUILT)/pi

# The tests install the product. Linking it keeps only one core busy, so they are compiled meanwhile.
test:
	$(MAKE) all & $(CARGO) test --locked --workspace --no-run; compiled=$$?; wait $$! && exit $$compiled
	$(CARGO) test --locked --workspace

install: all
	mkdir -p "$(ROOT)/bin" "$(ROOT)/include" "$(ROOT)/lib/pkgconfig"
	$(COPY_PROGRAM) $(PROGRAMS:%=$(TREE)/bin/%) "$(ROOT)/bin"
	ln -sf mpirun "$(ROOT)/bin/mpiexec"
	$(COPY) $(TREE)/include/mpi.h $(TREE)/include/mpix.h "$(ROOT)/include"
	$(COPY_PROGRAM) $(TREE)/lib/$(SONAME) "$(ROOT)/lib"
	ln -sf $(SONAME) "$(ROOT)/lib/libmpi_abi.so"
	$(COPY) $(TREE)/lib/libmpi_abi.a "$(ROOT)/lib"
	$(COPY) $(PACKAGES:%=$(TREE)/lib/pkgconfig/%.pc) "$(ROOT)/lib/pkgconfig"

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
	bench/compare --prefix $(TREE) $(SUITES)

docs:
	@mkdir -p $(BUILT)
	$(CARGO) check -p dunlin-capi $(JSON) >$(BUILT)/check.json
	@$(COPY) "$$($(GENERATED) $(BUILT)/check.json)/supported.md" docs

clean:
	$(CARGO) clean
