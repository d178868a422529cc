//! Runs each check of the suite as a test.
//!
//! `FERROTILE_DEVICE` picks the device; without it the suite runs on the CPU and on the emulator.
//! Large checks are ignored unless `FERROTILE_LARGE=1` is set or `--ignored` asks for them.

use std::env;
use std::process::ExitCode;
use std::sync::{Arc, LazyLock, Mutex};

use ferrotile::{Device, DeviceId};
use ferrotile_suite::{Runner, Tier};
use libtest_mimic::{Arguments, Trial};

/// Large checks take turns, because together they would not fit in memory.
static LARGE: Mutex<()> = Mutex::new(());

fn main() -> anyhow::Result<ExitCode> {
    let arguments = Arguments::from_args();
    let devices = match env::var_os("FERROTILE_DEVICE").filter(|name| !name.is_empty()) {
        Some(name) => vec![Device::open(name.to_string_lossy().parse()?)?.info().id],
        None => vec![DeviceId::Cpu, DeviceId::Emulator],
    };
    let large = env::var_os("FERROTILE_LARGE").is_some_and(|value| value == "1");
    let trials = devices.into_iter().flat_map(|device| trials(device, large)).collect();
    Ok(libtest_mimic::run(&arguments, trials).exit_code())
}

fn trials(id: DeviceId, large: bool) -> impl Iterator<Item = Trial> {
    let runner = Arc::new(LazyLock::new(move || Device::open(id).map(Runner::new)));
    ferrotile_suite::checks(id).into_iter().map(move |check| {
        let (runner, is_large) = (Arc::clone(&runner), check.tier == Tier::Large);
        Trial::test(format!("{id}::{}", check.name), move || {
            let _turn = is_large.then(|| LARGE.lock());
            Ok(LazyLock::force(&runner)
                .as_ref()?
                .run(&check)
                .map_err(|error| format!("{error:#}"))?)
        })
        .with_ignored_flag(is_large && !large)
    })
}
