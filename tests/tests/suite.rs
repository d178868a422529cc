//! Runs each check of the suite as a test.
//!
//! `FERROTILE_DEVICE` picks the device; without it the suite runs on the CPU and on the emulator.
//! Large checks are ignored unless `FERROTILE_LARGE=1` is set or `--ignored` asks for them. So are
//! the emulator's other processors, which get the quick checks and the one that launches every kernel.

use std::env;
use std::process::ExitCode;
use std::sync::{Arc, LazyLock, Mutex};

use ferrotile::{Device, DeviceId, Gfx};
use ferrotile_suite::{COVERAGE, Check, Runner, Tier};
use libtest_mimic::{Arguments, Trial};

/// Large checks take turns, because together they would not fit in memory.
static LARGE: Mutex<()> = Mutex::new(());

fn main() -> anyhow::Result<ExitCode> {
    let arguments = Arguments::from_args();
    let large = env::var_os("FERROTILE_LARGE").is_some_and(|value| value == "1");
    let whole = |id| trials(id, move |check| Some(check.tier == Tier::Large && !large));
    let brief = |&gfx| {
        let is_wanted = |check: &Check| check.tier == Tier::Quick || check.name == COVERAGE;
        trials(DeviceId::Emulated(gfx), move |check| is_wanted(check).then_some(!large))
    };
    let trials = match env::var_os("FERROTILE_DEVICE").filter(|name| !name.is_empty()) {
        Some(name) => whole(Device::open(name.to_string_lossy().parse()?)?.info().id).collect(),
        None => {
            let others = Gfx::ALL.iter().filter(|&&gfx| gfx != Gfx::Gfx942).flat_map(brief);
            [DeviceId::Cpu, DeviceId::Emulator].into_iter().flat_map(whole).chain(others).collect()
        }
    };
    Ok(libtest_mimic::run(&arguments, trials).exit_code())
}

/// The checks for which `is_ignored` has an answer.
fn trials(
    id: DeviceId,
    is_ignored: impl Fn(&Check) -> Option<bool>,
) -> impl Iterator<Item = Trial> {
    let runner = Arc::new(LazyLock::new(move || Device::open(id).map(Runner::new)));
    ferrotile_suite::checks(id).into_iter().filter_map(move |check| {
        let (runner, is_ignored) = (Arc::clone(&runner), is_ignored(&check)?);
        let trial = Trial::test(format!("{id}::{}", check.name), move || {
            let _turn = (check.tier == Tier::Large).then(|| LARGE.lock());
            Ok(LazyLock::force(&runner)
                .as_ref()?
                .run(&check)
                .map_err(|error| format!("{error:#}"))?)
        });
        Some(trial.with_ignored_flag(is_ignored))
    })
}
