//! Calls that overlap a replay. A claim that is held stands for another thread's call.

use std::iter;

use super::*;
use crate::{Buffer, Cast, DeviceId};

fn copy<'a>(device: &'a Device, from: &'a Buffer<f32>, to: &'a mut Buffer<f32>) -> Plan<'a> {
    Cast::new(from.view(&[1]).unwrap(), to.view_mut(&[1]).unwrap()).plan(device).unwrap()
}

fn record(plan: Plan<'_>) -> Recording {
    let mut recorder = Recorder::new(plan.device);
    recorder.add(plan).unwrap();
    recorder.finish().unwrap()
}

fn races(outcome: Result<()>) -> bool {
    outcome.inspect_err(|error| assert!(error.to_string().contains("take turns"))).is_err()
}

#[test]
fn during_a_replay_only_its_inputs_can_be_used_and_only_read() -> Result<()> {
    let cpu = Device::open(DeviceId::Cpu)?;
    let [mut x, mut y, mut z] = [(); 3].map(|()| cpu.zeros::<f32>(1).unwrap());
    let recording = record(copy(&cpu, &x, &mut y));
    let mut try_uses = || {
        [&mut x, &mut y].map(|buffer| {
            let reads = [
                buffer.read(0, &mut [0.0]),
                copy(&cpu, buffer, &mut z).run(),
                record(copy(&cpu, buffer, &mut z)).replay(),
            ];
            let writes = [
                buffer.write(0, &[0.0]),
                copy(&cpu, &z, buffer).run(),
                record(copy(&cpu, &z, buffer)).replay(),
            ];
            [reads.map(races), writes.map(races)]
        })
    };
    let replay = Claim::new(recording.buffers.iter().map(|(memory, access)| (&**memory, *access)))?;
    assert_eq!(try_uses(), [[[false; 3], [true; 3]], [[true; 3]; 2]]);
    drop(replay);
    assert_eq!(try_uses(), [[[false; 3]; 2]; 2]);
    Ok(())
}

#[test]
fn a_replay_that_would_race_does_nothing() -> Result<()> {
    let cpu = Device::open(DeviceId::Cpu)?;
    let (x, mut y) = (cpu.upload(&[1.0f32])?, cpu.zeros::<f32>(1)?);
    let mut recording = record(copy(&cpu, &x, &mut y));
    for (buffer, access, is_race) in [
        (&x, Access::Write, true),
        (&y, Access::Read, true),
        (&y, Access::Write, true),
        (&x, Access::Read, false),
    ] {
        let _call = Claim::new(iter::once((&**buffer.storage().allocation.unwrap(), access)))?;
        assert_eq!(races(recording.replay()), is_race);
        assert_eq!(y.to_vec()?, [if is_race { 0.0 } else { 1.0 }]);
    }
    Ok(())
}
