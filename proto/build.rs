//! Generates the messages and the service, with no need for `protoc`.

use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=profiler");
    println!("cargo::rerun-if-changed=perftools");
    let files = protox::compile(["profiler/v1/profiler.proto", "perftools/profile.proto"], ["."])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), files.encode_to_vec())?;
    let grpc = env::var_os("CARGO_FEATURE_GRPC").is_some();
    // Few samples are stalls, and the others should not carry room for one.
    let generator = tonic_prost_build::configure().boxed(".profiler.v1.Sample.stall");
    generator.build_client(grpc).build_server(grpc).compile_fds(files)?;

    // The agent is a client of these, so they stay out of its reflection.
    println!("cargo::rerun-if-changed=push");
    let files = protox::compile(["push/otlp.proto", "push/pyroscope.proto"], ["."])?;
    tonic_prost_build::configure().build_client(grpc).build_server(false).compile_fds(files)?;
    Ok(())
}
