//! `sdk`: builds kernels as an application does, runs them, and plants an author's mistakes.
//! It runs the release's softmax and the candle example too.

use anyhow::{Context, Result, ensure};
use ferrotile_emulator::Processor;
use xshell::{Shell, cmd};

use crate::{root, unpack_release};

const KERNELS: &str = "src/kernels.rs";
const BUILD: &str = r#"path = "../../build""#;
const ONE_TARGET: &str = r#"default-features = false, features = ["gfx942"]"#;
const STORE: &str = "    row.store(y, powers * (1.0 / total));\n";

/// What is put before the example's store, and what the build or the emulator must then say.
const MISTAKES: [(&str, &[&str]); 6] = [
    (
        "row.for_each(x, |column, value| lds.set(column % 8, value + lds.get(0)));",
        &["softmax__", "LDS"],
    ),
    (
        "unsafe { row.address(y).add(5 * row.width() as usize).write(bf16::ZERO) };",
        &["softmax__", "allocation"],
    ),
    ("row.store(y, powers); let total = row.sum(row.load(y))?;", &["softmax__", "trap"]),
    ("let _: u32 = total;", &["mismatched types", "src/kernels.rs:8:"]),
    (
        "let mut counts = [0.0; 4096]; counts[total as usize] = 1.0; let total = counts[row.index() as usize];",
        &["in softmax__", "scratch memory", "indexed by a value"],
    ),
    (
        "fn paths(x: f32) -> f32 { if x < 2.0 { 1.0 } else { paths(x - 1.0) * paths(x - 2.0) } } let total = paths(total);",
        &["in softmax__", "paths", "recursive"],
    ),
];

pub fn check() -> Result<()> {
    let (sh, example) = (Shell::new()?, root().join("examples/softmax"));
    sh.set_var("CARGO_TARGET_DIR", root().join("target/sdk"));
    sh.set_var("CARGO_PROFILE_DEV_DEBUG", "false");
    let kernel = sh.read_file(example.join(KERNELS))?;
    for page in ["README.md", "docs/writing-kernels.md"] {
        ensure!(
            sh.read_file(root().join(page))?.contains(&kernel),
            "{page} does not show the example's kernel"
        );
    }

    let outside = sh.create_temp_dir()?;
    sh.change_dir(outside.path());
    cmd!(sh, "cp -R {example}/build.rs {example}/rust-toolchain.toml {example}/src .").run()?;
    sh.copy_file(example.join("Cargo.toml"), "Cargo.toml")?;
    depend_on_checkout(&sh)?;
    lint(&sh)?;
    cmd!(sh, "cargo run --quiet -- emulator").run()?;
    let refusal = cmd!(sh, "cargo run --quiet -- emulator:gfx950").ignore_status().read_stderr()?;
    ensure!(
        refusal.contains("without the `gfx950` feature"),
        "a target was not left out: {refusal}"
    );

    for (mistake, expected) in MISTAKES {
        let planted = kernel.replace(STORE, &format!("{mistake}\n{STORE}"));
        sh.write_file(KERNELS, planted.replace(") -> Pass", ", lds: Shared<8>) -> Pass"))?;
        let output = cmd!(sh, "cargo run --quiet -- emulator").ignore_status().output()?;
        let report = String::from_utf8_lossy(&output.stderr);
        ensure!(
            !output.status.success() && expected.iter().all(|words| report.contains(words)),
            "`{mistake}` was not reported with {expected:?}:\n{report}"
        );
        let line =
            report.lines().rfind(|line| line.contains(expected[0])).context("no such line")?;
        println!("planted `{mistake}`\n    {}", line.trim());
    }

    // In the same place, so that only the example itself is built again.
    sh.remove_path("src")?;
    unpack_release(&sh, "examples/softmax", ".")?;
    depend_on_checkout(&sh)?;
    cmd!(sh, "cargo run --quiet -- emulator").run().context("the release's softmax")?;

    sh.change_dir(root().join("tests/sdk"));
    lint(&sh)?;
    for processor in Processor::ALL.map(Processor::name) {
        cmd!(sh, "cargo run --quiet -- emulator:{processor}").run()?;
    }

    sh.change_dir(root().join("examples/candle"));
    cmd!(sh, "rustfmt --check --edition 2024 src/main.rs").run()?;
    cmd!(sh, "cargo clippy --quiet -- -D warnings").run()?;
    Ok(cmd!(sh, "cargo run --quiet").run()?)
}

/// Has a copy of the example build against today's crates, for one target.
fn depend_on_checkout(sh: &Shell) -> Result<()> {
    let manifest = sh.read_file("Cargo.toml")?.replace(BUILD, &format!("{BUILD}, {ONE_TARGET}"));
    Ok(sh.write_file("Cargo.toml", manifest.replace("../..", &root().to_string_lossy()))?)
}

fn lint(sh: &Shell) -> Result<()> {
    let style = root().join("rustfmt.toml");
    cmd!(sh, "rustfmt --check --edition 2024 --config-path {style} build.rs src/main.rs {KERNELS}")
        .run()?;
    Ok(cmd!(sh, "cargo clippy --quiet --no-default-features -- -D warnings").run()?)
}
