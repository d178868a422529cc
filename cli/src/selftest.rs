//! The `selftest` command.

use std::env::consts::{ARCH, OS};
use std::io::{self, IsTerminal};
use std::time::Instant;

use anyhow::{Result, ensure};
use ferrotile_suite::{Check, Runner, Tier};
use indicatif::{ProgressBar, ProgressStyle};

use crate::{console, device};

/// The failures that the report gives in full. It names the rest.
const DETAILED: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// Run only the checks whose names contain one of these
    filter: Vec<String>,
    #[command(flatten)]
    device: device::Choice,
    /// Run only the quickest checks
    #[arg(long, conflicts_with = "large")]
    quick: bool,
    /// Also run the checks that need up to 10 GB of device memory, or minutes on the emulator
    #[arg(long)]
    large: bool,
    /// Print the checks' names, and run none
    #[arg(long)]
    list: bool,
}

impl Args {
    fn selects(&self, check: &Check) -> bool {
        let tier = match (self.quick, self.large) {
            (true, _) => Tier::Quick,
            (_, true) => Tier::Large,
            _ => Tier::Standard,
        };
        let is_named = self.filter.iter().any(|part| check.name.contains(part));
        check.tier <= tier && (is_named || self.filter.is_empty())
    }
}

pub fn run(args: &Args) -> Result<()> {
    let device = args.device.open()?;
    let info = device.info().clone();
    let (checks, left_out): (Vec<_>, Vec<_>) =
        ferrotile_suite::checks(info.id).into_iter().partition(|check| args.selects(check));
    ensure!(
        !checks.is_empty(),
        "no check in this tier matches {:?}; `selftest --large --list` names them all",
        args.filter
    );
    if args.list {
        return checks.iter().try_for_each(|check| console::print(&check.name));
    }

    let start = Instant::now();
    let failures = run_all(&Runner::new(device), &checks)?;
    console::print(format_args!(
        "ferrotile {} selftest on {OS} {ARCH}\n\
         device {}: {}\n\
         {} passed, {} failed, {} not selected, in {:.1} s",
        env!("CARGO_PKG_VERSION"),
        info.id,
        device::describe(&info),
        checks.len() - failures.len(),
        failures.len(),
        left_out.len(),
        start.elapsed().as_secs_f64()
    ))?;
    for (index, (name, error)) in failures.iter().enumerate() {
        let detail = if index < DETAILED { format!("\n    {error:#}") } else { String::new() };
        console::print(format_args!("FAILED {name}{detail}"))?;
    }
    ensure!(failures.is_empty(), "{} of {} checks failed", failures.len(), checks.len());
    Ok(())
}

/// Shows a progress bar on a terminal, and elsewhere a line for each check.
fn run_all<'a>(runner: &Runner, checks: &'a [Check]) -> Result<Vec<(&'a str, anyhow::Error)>> {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {wide_msg}")?;
    let bar = ProgressBar::new(checks.len() as u64).with_style(style);
    let mut failures = Vec::new();
    for check in checks {
        bar.set_message(check.name.clone());
        let start = Instant::now();
        let outcome = runner.run(check);
        if outcome.is_err() || !io::stderr().is_terminal() {
            let verdict = if outcome.is_ok() { "ok" } else { "FAILED" };
            let seconds = start.elapsed().as_secs_f64();
            bar.suspend(|| {
                console::note(format_args!("{verdict:6} {seconds:6.2} s  {}", check.name))
            });
        }
        failures.extend(outcome.err().map(|error| (check.name.as_str(), error)));
        bar.inc(1);
    }
    bar.finish_and_clear();
    Ok(failures)
}
