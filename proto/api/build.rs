use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

const FILES: [&str; 8] = [
    "ca2ad/v1/administration.proto",
    "ca2ad/v1/agent.proto",
    "ca2ad/v1/callee.proto",
    "ca2ad/v1/caller.proto",
    "ca2ad/v1/ledger.proto",
    "ca2ad/v1/node.proto",
    "ca2ad/v1/payload.proto",
    "ca2ad/v1/payment.proto",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=ca2ad");
    let descriptors = protox::compile(FILES, ["."])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    tonic_prost_build::configure().compile_fds(descriptors)?;
    Ok(())
}
