//! Casts and quantisation give the same bits on every emulated target, and on the CPU.

use anyhow::{Result, ensure};
use ferrotile::DataType::{Bf16, F4E2M1, F8E4M3, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, F16, F32, S8};
use ferrotile::{Block, Cast, DataType, Device, DeviceId, Gfx, ScaleRule, TensorDesc};
use ferrotile_suite::quantize::Quantized;
use ferrotile_suite::{Workload, solve};

const FP8: [DataType; 4] = [F8E4M3, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz];
const FLOATS: [DataType; 3] = [F32, F16, Bf16];

/// The CPU first.
fn devices() -> Result<Vec<Device>> {
    let emulators = Gfx::ALL.iter().map(|&gfx| DeviceId::Emulated(gfx));
    [DeviceId::Cpu].into_iter().chain(emulators).map(|id| Ok(Device::open(id)?)).collect()
}

fn agree<T: PartialEq>(
    devices: &[Device],
    what: &str,
    run: impl Fn(&Device) -> Result<T>,
) -> Result<()> {
    let expected = run(&devices[0])?;
    for device in &devices[1..] {
        ensure!(run(device)? == expected, "{what} gives other bits on {}", device.info().id);
    }
    Ok(())
}

#[test]
fn casts_agree() -> Result<()> {
    // Every code of the narrower types, and of f32 every upper half.
    let halves = (0..=u16::MAX).flat_map(|code| [code.wrapping_mul(0x9c00), code]);
    let (devices, bytes) = (devices()?, Vec::from_iter(halves.flat_map(u16::to_le_bytes)));
    let types = || FLOATS.into_iter().chain(FP8);
    for (from, to) in types().flat_map(|from| types().map(move |to| (from, to))) {
        let len = bytes.len() * 8 / from.bits() as usize;
        let dims = [if from.bits() == 8 { 1024 } else { len }];
        agree(&devices, &format!("{from} to {to}"), |device| {
            let (x, desc) = (device.upload(&bytes)?, TensorDesc::packed(to, &dims)?);
            let mut y = device.zeros::<u8>(desc.storage_bytes())?;
            Cast::new(x.view_as(TensorDesc::packed(from, &dims)?)?, y.view_mut_as(desc)?)
                .run(device)?;
            Ok(y.to_vec()?)
        })?;
    }
    Ok(())
}

#[test]
fn quantisation_agrees() -> Result<()> {
    let devices = devices()?;
    for (dtype, width) in FLOATS.into_iter().flat_map(|dtype| [(dtype, 1024), (dtype, 202)]) {
        let to = |codes| Quantized::new(dtype, &[5, width], codes);
        let blocks = |codes| {
            [Block::Row, Block::Tensor, Block::Tile(1, 128)].map(|block| to(codes).by(block))
        };
        let mx = [F8E4M3, F4E2M1].map(|codes| to(codes).mx(ScaleRule::Even));
        for case in FP8.into_iter().chain([S8]).flat_map(blocks).chain(mx) {
            let inputs = case.inputs()?;
            agree(&devices, &format!("{case:?}"), |device| solve(device, &case, &inputs))?;
        }
    }
    Ok(())
}
