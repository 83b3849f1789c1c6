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

# Tests that measure time, or boot a guest, run one at a time. These others mostly wait, and run together.
TOGETHER := clients:: daemon:: debug_files:: history:: perf_text:: push:: remote::
CARGO_TEST := CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER='$(subst ",,$(AS_ROOT))' \
	cargo test --release --locked --no-fail-fast --

# Choose some with, for example, `make test ONLY=stacks::`.
test: setup
	@# The tools download while cargo compiles.
	scripts/setup.sh test & tools=$$!; cargo build --release --locked --all-targets; built=$$?; wait $$tools && exit $$built
	scripts/lint.sh
	$(if $(ONLY),,$(CARGO_TEST) --test-threads=3 $(TOGETHER))
	$(CARGO_TEST) --test-threads=1 $(or $(ONLY),$(addprefix --skip ,$(TOGETHER)))

bench: build
	@scripts/setup.sh bench
	$(AS_ROOT) target/release/bench $(ONLY)
