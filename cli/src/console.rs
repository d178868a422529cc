//! Printing that does not panic on a closed stream, as `println!` does.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use ferrotile_models::{Model, Progress};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

static STDOUT_IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// Leaves standard output to a file's contents.
pub fn give_up_stdout() {
    STDOUT_IS_TAKEN.store(true, Ordering::Relaxed);
}

/// Prints a line of the command's result on standard output, or on standard error if a file has
/// the former to itself.
pub fn print(line: impl Display) -> Result<()> {
    if STDOUT_IS_TAKEN.load(Ordering::Relaxed) {
        note(line);
        return Ok(());
    }
    writeln!(io::stdout(), "{line}").context("cannot write to standard output")
}

/// Prints part of a line on standard output, at once.
pub fn write(text: impl Display) -> Result<()> {
    write!(io::stdout(), "{text}")
        .and_then(|()| io::stdout().flush())
        .context("cannot write to standard output")
}

/// Starts a line on standard error, for the user to finish.
pub fn ask(start: &str) {
    let _ = write!(io::stderr(), "{start}");
}

/// Prints a line on standard error, if that is open.
pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Notes something that the user may not have meant, and that does not stop the command.
pub fn warn(line: impl Display) {
    note(format_args!("warning: {line}"));
}

/// Prints a line on standard output, or on standard error if JSON has the former to itself.
pub fn remark(beside_json: bool, line: impl Display) -> Result<()> {
    if beside_json {
        note(line);
        return Ok(());
    }
    print(line)
}

/// A bar for so many bytes, which only a terminal shows.
pub fn progress(bytes: u64) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{bar:30} {bytes}/{total_bytes} {eta} {wide_msg}")?;
    Ok(ProgressBar::new(bytes).with_style(style).with_finish(ProgressFinish::AndClear))
}

/// Shows a terminal how far `load` has come.
pub fn loading(load: impl FnOnce(Progress<'_>) -> Result<Model>) -> Result<Model> {
    let style = ProgressStyle::with_template("{bar:30} layer {pos} of {len} {eta}")?;
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    load(&|[done, all]| {
        bar.set_length(all as u64);
        bar.set_position(done as u64);
    })
}
