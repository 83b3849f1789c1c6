//! Compiles the BPF programs, which the library embeds.

use std::env;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

const TARGET: &str = "bpfel-unknown-none";
const RUSTFLAGS: [&str; 2] = ["-Cdebuginfo=2", "-Clink-arg=--btf"];

fn main() -> ExitCode {
    match build() {
        Ok(()) => ExitCode::SUCCESS,
        Err(message) => {
            eprintln!("{message}");
            ExitCode::FAILURE
        }
    }
}

fn build() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../profiler-ebpf");
    println!("cargo::rerun-if-changed=../profiler-common");
    Command::new("bpf-linker").arg("--version").output().map_err(|_| {
        "bpf-linker is not on PATH. In a checkout, run `make setup`. Otherwise install llvm-22-dev \
         and libpolly-22-dev, put `llvm-config-22 --bindir` on PATH, and run\n  \
         cargo install bpf-linker --version 0.13.0 --locked --no-default-features --features llvm-22\n  \
         rustup component add rust-src"
    })?;
    // Beside this script's own directory, because clippy runs a second copy that has another.
    let directory = PathBuf::from(env::var("OUT_DIR")?).join("../../bpf");
    let architecture = format!("--cfg=bpf_target_arch={:?}", env::var("CARGO_CFG_TARGET_ARCH")?);
    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--release", "--package=profiler-ebpf", "-Zbuild-std=core"])
        .args(["--target", TARGET, "--target-dir"])
        .arg(&directory)
        // BPF has no prebuilt `core`, and building one is not a stable feature of cargo.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", [&[&*architecture], &RUSTFLAGS[..]].concat().join("\x1f"))
        .env("CARGO_INCREMENTAL", "0")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err(
            "the BPF programs did not build. They need `rustup component add rust-src`".into()
        );
    }
    let object = directory.join(TARGET).join("release/profiler-ebpf");
    println!("cargo::rustc-env=BPF_OBJECT={}", object.display());
    Ok(())
}
