//! Chooses the kernels to embed: a local build of today's device source, else the committed one.

use std::path::Path;
use std::{env, fs};

use ferrotile_device::FINGERPRINT;

fn main() {
    println!("cargo::rustc-check-cfg=cfg(stale_kernels)");
    let manifest = env::var_os("CARGO_MANIFEST_DIR").expect("cargo sets it");
    let shipped = Path::new(&manifest).join("kernels");
    let local = Path::new(&manifest).join("../target/kernels").join(FINGERPRINT);
    let is_fresh = |folder: &&Path| {
        fs::read_to_string(folder.join("fingerprint")).is_ok_and(|text| text.trim() == FINGERPRINT)
    };
    if let Some(folder) = [local.as_path(), &shipped].into_iter().find(is_fresh) {
        println!("cargo::rerun-if-changed={}", folder.join("fingerprint").display());
        println!("cargo::rustc-env=FERROTILE_KERNELS={}", folder.display());
    } else {
        // Cargo looks again on every build while a watched file is missing.
        println!("cargo::rerun-if-changed={}", local.join("fingerprint").display());
        println!("cargo::rustc-cfg=stale_kernels");
        println!("cargo::warning=the kernels are stale: run `cargo xtask build-kernels`");
    }
}
