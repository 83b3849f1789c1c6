# Each target first installs what it needs. See README.md.

export PATH := $(CURDIR)/target/tools/bin:$(or $(CARGO_HOME),$(HOME)/.cargo)/bin:$(PATH):/usr/sbin:/sbin

# Loading BPF takes root. A job in the background ignores SIGINT, which the tests send to the programs that they start.
AS_ROOT := $(if $(filter 0,$(shell id -u)),env,sudo -E env) --default-signal "PATH=$(PATH)"

# `ARCH=arm64` on an x86-64 machine builds for that, in a directory of its own.
ARM64 := aarch64-unknown-linux-gnu
CROSS := $(if $(filter-out aarch64,$(shell uname -m)),$(filter arm64 aarch64,$(ARCH)))
FOR_ARM64 := CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc cargo build --release --locked --target $(ARM64)
ifneq ($(filter-out amd64 x86_64 arm64 aarch64,$(ARCH)),)
$(error ARCH is $(ARCH); choose amd64 or arm64)
endif

.PHONY: build deb run test test-arm64 lint check bench setup

build: setup
	$(if $(CROSS),@scripts/setup.sh cross)
	$(if $(CROSS),$(FOR_ARM64),cargo build --release --locked)

# The manual pages are written by a profctl that runs here.
deb: build
	@scripts/setup.sh deb
	$(if $(CROSS),cargo build --release --locked)
	scripts/deb.sh target$(if $(CROSS),/$(ARM64))/release target/debian target/release/profctl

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

# It takes an x86-64 machine, and emulates the guests.
test-arm64: setup
	@scripts/setup.sh test-arm64
	$(FOR_ARM64)
	cargo build --release --locked --all-targets
	$(CARGO_TEST) --test-threads=1 --ignored arm64::$(ONLY)

bench: build
	@scripts/setup.sh bench
	$(AS_ROOT) target/release/bench $(ONLY)
