# Each target first installs what it needs. See README.md.

export PATH := $(CURDIR)/target/tools/bin:$(or $(CARGO_HOME),$(HOME)/.cargo)/bin:$(PATH):/usr/sbin:/sbin

# Loading BPF takes root.
AS_ROOT := $(if $(filter 0,$(shell id -u)),env,sudo -E env) "PATH=$(PATH)"

.PHONY: build deb run test lint bench setup

build: setup
	cargo build --release --locked

deb: build
	@scripts/setup.sh deb
	scripts/deb.sh target/release target/debian

setup:
	@scripts/setup.sh build

run: build
	@$(AS_ROOT) scripts/demo.sh

lint:
	@scripts/setup.sh test
	scripts/lint.sh

# The system tests count samples against CPU time, so they run one at a time.
# Choose some with, for example, `make test ONLY=stacks::`.
test: lint build
	CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER='$(subst ",,$(AS_ROOT))' \
		cargo test --release --locked --no-fail-fast -- --test-threads=1 $(ONLY)

bench: build
	@scripts/setup.sh bench
	$(AS_ROOT) target/release/bench $(ONLY)
