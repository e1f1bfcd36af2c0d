# make            build everything into target/dist/tree, laid out as it is installed
# make demo       build an MPI program and run it on 4 ranks
# make test       run the tests that need no root and no downloads
# make install    install under PREFIX (and DESTDIR); VERBS=1 adds InfiniBand and RoCE
# make bench      time Dunlin beside Open MPI and MPICH; SUITES="shm match" picks suites
# make docs       regenerate docs/supported.md

PREFIX ?= /usr/local
CARGO ?= cargo
CARGO_TARGET_DIR ?= target

# Prints the folder of capi's generated files, given cargo's messages.
GENERATED = sed -n '/"build-script-executed".*dunlin-capi/s/.*"out_dir":"\([^"]*\)".*/\1/p'

.PHONY: docs

docs:
	cp "$$($(CARGO) check -p dunlin-capi --message-format=json-render-diagnostics | $(GENERATED))/supported.md" docs/
