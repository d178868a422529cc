//! Fingerprints the source, so that kernels built from another version of it are never used.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use xxhash_rust::xxh3::Xxh3;

/// Only a family that names one of these modules depends on its files. Applications have the first.
const MODULES: [(&str, &[&str]); 3] = [
    ("tile::matrix", &["src/tile/matrix"]),
    ("band::", &["src/band.rs", "src/tile/matrix/band"]),
    ("decoding::", &["src/matrix/decoding.rs", "src/tile/matrix/decoding"]),
];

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

fn publish(name: &str, parts: &[&str]) {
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

    let module = |path: &Path| {
        MODULES.iter().rposition(|(_, files)| files.iter().any(|it| path.starts_with(it)))
    };
    let of =
        |wanted| code("src", |path| !path.starts_with("src/kernels") && module(path) == wanted);
    let (shared, modules) = (of(None)?, [of(Some(0))?, of(Some(1))?, of(Some(2))?]);
    publish("VERBS", &[&shared, &modules[0]]);
    for family in glob::glob("src/kernels/*/")?.flatten() {
        let own = code(&family.to_string_lossy(), |_| true)?;
        let named =
            [0, 1, 2].map(|at| if own.contains(MODULES[at].0) { &modules[at][..] } else { "" });
        publish(
            &family.file_name().unwrap_or_default().to_string_lossy(),
            &[&shared, &named.concat(), &own],
        );
    }
    Ok(())
}
