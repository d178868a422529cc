//! Fingerprints the source, so that kernels built from another version of it are never used.

use std::error::Error;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rerun-if-env-changed=FERROTILE_ONLY");
    println!("cargo::rustc-check-cfg=cfg(gpu)");
    println!("cargo::rustc-check-cfg=cfg(processor, values(any()))");
    if matches!(env::var("CARGO_CFG_TARGET_ARCH")?.as_str(), "amdgpu" | "nvptx64") {
        println!("cargo::rustc-cfg=gpu");
    }

    let mut hash = xxhash_rust::xxh3::Xxh3::new();
    hash.update(env::var("FERROTILE_ONLY").unwrap_or_default().as_bytes());
    for path in glob::glob("src/**/*.rs")? {
        // Line by line, so that a checkout with CRLF endings has the same fingerprint.
        fs::read_to_string(path?)?.lines().for_each(|line| {
            hash.update(line.as_bytes());
            hash.update(b"\n");
        });
    }
    println!("cargo::rustc-env=FERROTILE_FINGERPRINT={:016x}", hash.digest());
    Ok(())
}
