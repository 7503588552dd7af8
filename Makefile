# Each target installs what it needs and says so. The work is in scripts/ and conformance/.

PREFIX ?= /usr/local

# What the black-box suite runs against. runc is the reference.
SUBJECTS ?= runc plain hardened vm

.PHONY: build demo test install dist conformance bench lint
.NOTPARALLEL:

build:
	@scripts/build

demo: build
	@scripts/demo

test: build
	@scripts/test $(SUBJECTS)

install: build
	@scripts/manuals
	@scripts/install "$(DESTDIR)$(PREFIX)"

dist:
	@scripts/dist

# Slower suites: systemd on each cgroup layout, crashes, races, real work, runc's own suite here and on cgroup v2,
# the real engines, and each way to install.
conformance: build
	@conformance/suite --systemd v2 --subjects plain,hardened,vm host_
	@for layout in hybrid v1; do conformance/suite --systemd $$layout host_ || exit; done
	@for topic in crashes races; do conformance/suite --slow --subjects plain,hardened slow_$$topic || exit; done
	@conformance/suite --testbed --slow --subjects runc,plain,hardened,vm
	@conformance/fuzz/run
	@conformance/runc-suite/run
	@conformance/runc-suite/run --nested
	@conformance/engines/run
	@conformance/engines/run --testbed --tiers vm
	@conformance/packages/setup-engines
	@conformance/packages/run

# Rewrites the results in docs/performance.md.
bench: build
	@conformance/bench/run

lint:
	@scripts/lint
