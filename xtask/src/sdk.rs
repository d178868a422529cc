//! `sdk`: builds kernels as an application does, runs them, and plants an author's mistakes.
//! It runs the release's softmax and the candle example too.

use anyhow::{Context, Result, ensure};
use ferrotile_device::target::{Target, Vendor};
use ferrotile_emulator::Processor;
use xshell::{Shell, cmd};

use crate::{kernels, root, unpack_release};

const KERNELS: &str = "src/kernels.rs";
const ALL_TARGETS: &str = r#"/build" }"#;
const ONE_TARGET: &str = r#"/build", default-features = false, features = ["gfx942"] }"#;

/// What is put before a line of an example, and what the build or the emulator must then say.
type Mistake = (&'static str, &'static [&'static str]);

const IN_SOFTMAX: [Mistake; 7] = [
    (
        "row.for_each(x, |column, value| lds.set(column % 8, value + lds.get(0)));",
        &["softmax__", "LDS"],
    ),
    (
        "unsafe { row.address(y).add(5 * row.width() as usize).write(bf16::ZERO) };",
        &["softmax__", "allocation"],
    ),
    ("row.store(y, powers); let total = row.sum(row.load(y))?;", &["softmax__", "trap"]),
    ("assert!(total < 0.0);", &["softmax__", "trap 2 at kernels.rs:8"]),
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

const IN_ATTENTION: [Mistake; 2] = [
    // Threads could then differ in a stream's trip count.
    (
        "let end = core::cell::Cell::new(0); total.map(|x| { end.set(x as u32); x });",
        &["Cell<u32>` cannot be shared"],
    ),
    (
        "let kept = stream.next(); _ = (stream.next(), kept);",
        &["cannot borrow `stream` as mutable more than once"],
    ),
];

pub fn check(is_amd_only: bool) -> Result<()> {
    let sh = Shell::new()?;
    sh.set_var("CARGO_TARGET_DIR", root().join("target/sdk"));
    sh.set_var("FERROTILE_BUILD_DIR", kernels::folder());
    // Cargo builds `core` again unless it names that source by the same path as for our own kernels.
    sh.set_var("CARGO_UNSTABLE_ROOT_DIR", root());
    sh.set_var("CARGO_PROFILE_DEV_DEBUG", "false");
    let outside = sh.create_temp_dir()?;
    sh.change_dir(outside.path());

    let kernel = copy(&sh, "attention", &["docs/writing-kernels.md"])?;
    if is_amd_only {
        keep_one_target(&sh)?;
    }
    run_on_each(&sh, is_amd_only)?;
    keep_one_target(&sh)?;
    lint(&sh)?;
    plant(&sh, &kernel, "    while let", &IN_ATTENTION)?;

    let kernel = copy(&sh, "softmax", &["README.md", "docs/writing-kernels.md"])?;
    keep_one_target(&sh)?;
    lint(&sh)?;
    cmd!(sh, "cargo run --quiet -- emulator").run()?;
    let refusal = cmd!(sh, "cargo run --quiet -- emulator:gfx950").ignore_status().read_stderr()?;
    ensure!(
        refusal.contains("without the `gfx950` feature"),
        "a target was not left out: {refusal}"
    );
    plant(
        &sh,
        &kernel.replace(") -> Pass", ", lds: Shared<8>) -> Pass"),
        "    row.store(y",
        &IN_SOFTMAX,
    )?;

    // In the same place, so that only the example itself is built again.
    sh.remove_path("src")?;
    unpack_release(&sh, "examples/softmax", ".")?;
    depend_on_checkout(&sh)?;
    keep_one_target(&sh)?;
    cmd!(sh, "cargo run --quiet -- emulator").run().context("the release's softmax")?;

    sh.change_dir(root().join("tests/sdk"));
    lint(&sh)?;
    run_on_each(&sh, is_amd_only)?;

    sh.change_dir(root().join("examples/candle"));
    cmd!(sh, "rustfmt --check --edition 2024 src/main.rs").run()?;
    // `cargo clippy` would check all of candle, which must then be built anyway.
    cmd!(sh, "cargo rustc --quiet -- -D warnings")
        .env("RUSTC_WORKSPACE_WRAPPER", "clippy-driver")
        .run()?;
    Ok(cmd!(sh, "cargo run --quiet").run()?)
}

/// Runs the crate on every emulated processor, with its default targets or else AMD's.
fn run_on_each(sh: &Shell, is_amd_only: bool) -> Result<()> {
    let feature = |target: Target| format!("--features=ferrotile-build/{}", target.spec().name);
    let amd = Target::of(Vendor::Amd).map(feature).chain(["--no-default-features".into()]);
    let flags = &Vec::from_iter(amd.filter(|_| is_amd_only));
    for processor in Processor::ALL.map(Processor::name) {
        cmd!(sh, "cargo run --quiet {flags...} -- emulator:{processor}").run()?;
    }
    Ok(())
}

/// Puts an example here in place of any other, and gives its kernel, which these `pages` must show.
fn copy(sh: &Shell, name: &str, pages: &[&str]) -> Result<String> {
    let example = root().join("examples").join(name);
    cmd!(sh, "cp -R {example}/Cargo.toml {example}/build.rs {example}/rust-toolchain.toml {example}/src .").run()?;
    depend_on_checkout(sh)?;
    let kernel = sh.read_file(KERNELS)?;
    for page in pages {
        ensure!(
            sh.read_file(root().join(page))?.contains(&kernel),
            "{page} does not show the kernel of {name}"
        );
    }
    Ok(kernel)
}

fn depend_on_checkout(sh: &Shell) -> Result<()> {
    Ok(sh.write_file(
        "Cargo.toml",
        sh.read_file("Cargo.toml")?.replace("../..", &root().to_string_lossy()),
    )?)
}

fn keep_one_target(sh: &Shell) -> Result<()> {
    Ok(sh.write_file("Cargo.toml", sh.read_file("Cargo.toml")?.replace(ALL_TARGETS, ONE_TARGET))?)
}

/// Puts each of the `mistakes` in turn `before` some text of the `kernel`.
fn plant(sh: &Shell, kernel: &str, before: &str, mistakes: &[Mistake]) -> Result<()> {
    for (mistake, expected) in mistakes {
        sh.write_file(KERNELS, kernel.replace(before, &format!("{mistake}\n{before}")))?;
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
    Ok(())
}

fn lint(sh: &Shell) -> Result<()> {
    let style = root().join("rustfmt.toml");
    cmd!(sh, "rustfmt --check --edition 2024 --config-path {style} build.rs src/main.rs {KERNELS}")
        .run()?;
    Ok(cmd!(sh, "cargo clippy --quiet --no-default-features -- -D warnings").run()?)
}
