# Each target installs what it needs and says so. The work is in scripts/ and conformance/.

PREFIX ?= /usr/local

# What the black-box suite runs against. runc is the reference.
# gVisor needs pages of 4 KiB.
SUBJECTS ?= runc plain hardened $(if $(filter 4096,$(shell getconf PAGESIZE)),gvisor) vm

.PHONY: build demo test install dist conformance bench lint
.NOTPARALLEL:

build:
	@scripts/build

demo:
	@scripts/build --no-wasm
	@scripts/demo

test: build
	@scripts/test $(SUBJECTS)

install: build
	@scripts/manuals
	@scripts/install "$(DESTDIR)$(PREFIX)"

dist:
	@scripts/dist

# The slow suites, which take hours. PARTS chooses among those that `conformance/run --help` lists.
conformance: build
	@conformance/run $(PARTS)

# Rewrites the results in docs/performance.md.
bench: build
	@conformance/bench/run

lint:
	@scripts/lint
