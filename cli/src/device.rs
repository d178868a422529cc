//! The `--device` option and the `devices` command.

use anyhow::{Context, Result};
use ferrotile::{Device, DeviceId, DeviceInfo, internal};

use crate::console;

#[derive(clap::Args)]
pub struct Choice {
    /// auto, cpu, emulator[:GFX], hsa[:N], hip[:N] or cuda[:N]. Only auto falls back: AMD, then NVIDIA, then the CPU
    #[arg(long, default_value_t = DeviceId::Auto)]
    device: DeviceId,
}

impl Choice {
    /// Opens the device, and says which one `auto` took and which GPUs it skipped.
    pub fn open(&self) -> Result<Device> {
        let mut id = self.device;
        if id == DeviceId::Auto {
            let skipped;
            (id, skipped) = DeviceId::choose();
            for (gpu, reason) in skipped {
                console::note(format_args!("device: auto skipped {gpu}. Reason: {reason}"));
            }
            console::note(format_args!("device: auto took {id}"));
        }
        Device::open(id).with_context(|| format!("cannot open {id}"))
    }
}

/// What a device is, on one line.
pub fn describe(info: &DeviceInfo) -> String {
    let DeviceInfo { name, architecture, compute_units, runtime, target, .. } = info;
    let code = target.filter(|target| target != architecture);
    let code = code.map(|target| format!(" with {target} code")).unwrap_or_default();
    format!("{name} ({architecture}{code}, {compute_units} compute units, {runtime})")
}

pub fn list() -> Result<()> {
    internal::devices().into_iter().try_for_each(|(id, info)| match info {
        Ok(info) => console::print(format_args!("{id:16} {}", describe(&info))),
        Err(reason) => console::print(format_args!("{id:16} unavailable: {reason}")),
    })
}
