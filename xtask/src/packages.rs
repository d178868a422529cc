//! Checks each way of getting the crates, from outside the checkout, by running the GPT-2 sample.
//! One of those builds runs the release's examples too.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{root, unpack_release};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const CRATES: [&str; 14] = [
    "ferrotile-gfx90a",
    "ferrotile-gfx942",
    "ferrotile-gfx950",
    "ferrotile-gfx11-generic",
    "ferrotile-gfx12-generic",
    "ferrotile-sm_80",
    "ferrotile-sm_90",
    "ferrotile-device",
    "ferrotile-emulator",
    "ferrotile-build",
    "ferrotile",
    "ferrotile-suite",
    "ferrotile-models",
    "ferrotile-cli",
];
const REQUIRED_FILES: [&str; 3] = ["LICENSE-APACHE", "LICENSE-MIT", "README.md"];
/// The registry's limit.
const MAX_CRATE_BYTES: u64 = 10 << 20;

const SAMPLE: &str = "gpt2-layernorm.safetensors";
const PROGRAM: &str = include_str!("../../host/examples/gpt2_layernorm.rs");

pub fn check() -> Result<()> {
    let sh = Shell::new()?;
    let outside = sh.create_temp_dir()?;
    sh.change_dir(outside.path());
    sh.copy_file(root().join("samples").join(SAMPLE), SAMPLE)?;
    // This makes any compiler refuse unstable features, building `core` from source among them.
    sh.set_var("RUSTC_BOOTSTRAP", "-1");
    // All the builds share their dependencies, and none needs to be fast.
    sh.set_var("CARGO_TARGET_DIR", root().join("target/packages"));
    sh.set_var("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0");

    let repository = outside.path().join("repository");
    snapshot(&sh, &repository)?;
    let url = format!("file://{}", repository.display());
    install(&sh, &["--git", &url, "ferrotile-cli"]).context("installing from git")?;
    depend(&sh, "from-git", &format!("{{ git = {url:?} }}")).context("depending on git")?;
    run_release_examples(&sh, "from-git").context("the release's examples")?;

    package(&sh, &repository)?;
    let source = format!(
        r#"{{ version = "={VERSION}", default-features = false, features = ["emulator", "gfx942"] }}"#
    );
    depend(&sh, "from-package", &source).context("depending on the package")?;
    ensure_left_out(&sh)?;
    install(&sh, &["--path", &format!("ferrotile-cli-{VERSION}")]).context("installing the package")
}

/// Commits the checkout's files as they are now to a new repository, without the ignored ones.
fn snapshot(sh: &Shell, repository: &Path) -> Result<()> {
    let root = root();
    cmd!(sh, "git -c init.defaultBranch=main init -q {repository}").run()?;
    let _inside = sh.push_dir(repository);
    cmd!(sh, "git --work-tree {root} add -A").run()?;
    cmd!(sh, "git -c user.name=xtask -c user.email=xtask@invalid commit -q --no-verify --no-gpg-sign -m Snapshot")
        .run()?;
    Ok(cmd!(sh, "git checkout -q -- .").run()?)
}

/// Packages the crates and unpacks them here, where they stand in for the registry's.
fn package(sh: &Shell, repository: &Path) -> Result<()> {
    let manifest = repository.join("Cargo.toml");
    let packages = CRATES.into_iter().flat_map(|name| ["-p", name]);
    cmd!(sh, "cargo package -q --no-verify --manifest-path {manifest} {packages...}").run()?;
    let mut patches = "[patch.crates-io]\n".to_owned();
    for name in CRATES {
        let folder = format!("{name}-{VERSION}");
        let archive = root().join(format!("target/packages/package/{folder}.crate"));
        let bytes = archive.metadata()?.len();
        ensure!(bytes <= MAX_CRATE_BYTES, "{name} is too large to publish: {bytes} bytes");
        cmd!(sh, "tar -xzmf {archive}").quiet().run()?;
        for file in REQUIRED_FILES {
            ensure!(
                sh.path_exists(Path::new(&folder).join(file)),
                "{name} is packaged without {file}"
            );
        }
        println!("{folder}.crate: {} KiB", bytes >> 10);
        if name != "ferrotile-cli" {
            patches += &format!("{name} = {{ path = {folder:?} }}\n");
        }
    }
    Ok(sh.write_file(".cargo/config.toml", patches)?)
}

/// Installs the command, and has it check the sample. The emulator needs the embedded kernels.
fn install(sh: &Shell, source: &[&str]) -> Result<()> {
    let prefix = sh.create_temp_dir()?;
    let (prefix, command) = (prefix.path(), prefix.path().join("bin/ferrotile"));
    cmd!(sh, "cargo install -q --root {prefix} {source...}").run()?;
    for device in ["cpu", "emulator"] {
        cmd!(sh, "{command} norm {SAMPLE} -o y.safetensors --check --device {device}").run()?;
    }
    Ok(())
}

/// Makes a crate whose dependency on ferrotile is `source`, and has it check the sample.
fn depend(sh: &Shell, name: &str, source: &str) -> Result<()> {
    let manifest = format!(
        "[package]\nname = {name:?}\nedition = \"2024\"\n\n\
         [dependencies]\nferrotile = {source}\nsafetensors = \"0.8\"\nfastrand = \"2\"\n"
    );
    sh.write_file(format!("{name}/Cargo.toml"), manifest)?;
    sh.write_file(format!("{name}/src/main.rs"), PROGRAM)?;
    for device in ["cpu", "emulator"] {
        cmd!(sh, "cargo run -q --release --manifest-path {name}/Cargo.toml {SAMPLE} {device}")
            .run()?;
    }
    Ok(())
}

/// Adds the release's examples to the crate `name`, whose dependencies are built, and runs each.
fn run_release_examples(sh: &Shell, name: &str) -> Result<()> {
    let _inside = sh.push_dir(name);
    unpack_release(sh, "host/examples", "examples")?;
    unpack_release(sh, "samples", "samples")?;
    let sample = format!("samples/{SAMPLE}");
    for (example, file) in
        [("gpt2_layernorm", Some(&sample)), ("quantised_linear", None), ("fp8_block", None)]
    {
        cmd!(sh, "cargo run -q --release --example {example} -- {file...} cpu").run()?;
    }
    Ok(())
}

/// The program that asked for gfx942 alone is the smaller for it, and refuses another target.
fn ensure_left_out(sh: &Shell) -> Result<()> {
    let [all, one] =
        ["from-git", "from-package"].map(|name| root().join("target/packages/release").join(name));
    let saved = all.metadata()?.len().saturating_sub(one.metadata()?.len());
    ensure!(saved > 4 << 20, "leaving out six targets saves only {saved} bytes");
    let refusal = cmd!(sh, "{one} {SAMPLE} emulator:gfx950").ignore_status().read_stderr()?;
    ensure!(
        refusal.contains("without its `gfx950` feature"),
        "a target was not left out: {refusal}"
    );
    Ok(())
}
