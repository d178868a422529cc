//! Fingerprints the source, so that kernels built from another version of it are never used.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use xxhash_rust::xxh3::Xxh3;

/// Only a family that names this module depends on it.
const MATRIX_VERBS: (&str, &str) = ("tile::matrix", "src/tile/matrix");

/// The lines of the files under `folder` that are `wanted`, without comments or line endings.
fn code(folder: &str, wanted: impl Fn(&Path) -> bool) -> Result<String, Box<dyn Error>> {
    let mut code = String::new();
    for path in glob::glob(&format!("{folder}/**/*.rs"))?.flatten().filter(|path| wanted(path)) {
        let text = fs::read_to_string(path)?;
        let lines = text.lines().map(str::trim).filter(|line| !line.starts_with("//"));
        code.extend(lines.filter(|line| !line.is_empty()).flat_map(|line| [line, "\n"]));
    }
    Ok(code)
}

fn publish(name: &str, parts: [&str; 3]) {
    let mut hash = Xxh3::new();
    parts.iter().for_each(|part| hash.update(part.as_bytes()));
    hash.update(env::var("FERROTILE_ONLY").unwrap_or_default().as_bytes());
    println!("cargo::rustc-env=FERROTILE_FINGERPRINT_{name}={:016x}", hash.digest());
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rerun-if-env-changed=FERROTILE_ONLY");
    println!("cargo::rustc-check-cfg=cfg(gpu, built_in, ferrotile_survey)");
    println!("cargo::rustc-check-cfg=cfg(processor, family, values(any()))");
    if matches!(env::var("CARGO_CFG_TARGET_ARCH")?.as_str(), "amdgpu" | "nvptx64") {
        println!("cargo::rustc-cfg=gpu");
    }

    let (name, folder) = MATRIX_VERBS;
    let shared = code("src", |path| !path.starts_with("src/kernels") && !path.starts_with(folder))?;
    let matrices = code(folder, |_| true)?;
    publish("VERBS", [&shared, &matrices, ""]);
    for family in glob::glob("src/kernels/*/")?.flatten() {
        let own = code(&family.to_string_lossy(), |_| true)?;
        let family = family.file_name().unwrap_or_default().to_string_lossy();
        publish(&family, [&shared, if own.contains(name) { &matrices } else { "" }, &own]);
    }
    Ok(())
}
