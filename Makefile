# Each target first installs what it needs. See README.md.

export PATH := $(CURDIR)/target/tools/bin:$(or $(CARGO_HOME),$(HOME)/.cargo)/bin:$(PATH):/usr/sbin:/sbin

# Loading BPF takes root.
AS_ROOT := $(if $(filter 0,$(shell id -u)),env,sudo -E env) "PATH=$(PATH)"

.PHONY: build deb run test lint check bench setup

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

# The lints, and every test that loads no BPF.
check: setup lint
	cargo test --release --locked --workspace --exclude profiler-ebpf --exclude system-tests
	cargo test --release --locked --test runtime_snapshots

# Tests that measure time run one at a time. These others mostly wait, and a guest mostly uses one core.
WAITING := clients:: daemon:: debug_files:: debuginfod_cache:: empty_results:: history:: history_losses:: \
	listeners:: outputs:: page:: perf_text:: push:: push_outages:: remote:: resident::
GUESTS := in_a_guest guests:: hosts:: kernel_functions:: package:: restrictions::lockdown
CARGO_TEST := CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER='$(subst ",,$(AS_ROOT))' \
	cargo test --release --locked --no-fail-fast --

# Runs two commands at once, and fails if either does.
BESIDE = $1 & first=$$!; $2; second=$$?; wait $$first && exit $$second

# Choose some with, for example, `make test ONLY=stacks::`.
test: setup
	$(call BESIDE,scripts/setup.sh test,cargo build --release --locked --all-targets)
	$(if $(ONLY),,$(call BESIDE,nice -n 19 scripts/lint.sh,$(CARGO_TEST) --test-threads=3 $(WAITING)))
	$(if $(ONLY),,$(CARGO_TEST) --test-threads=2 $(GUESTS))
	$(CARGO_TEST) --test-threads=1 $(or $(ONLY),$(addprefix --skip ,$(WAITING) $(GUESTS)))

bench: build
	@scripts/setup.sh bench
	$(AS_ROOT) target/release/bench $(ONLY)
