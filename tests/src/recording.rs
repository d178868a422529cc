//! Recordings, against the same plans run one by one.

use anyhow::{Result, ensure};
use ferrotile::{
    ActMul, Block, Buffer, Cast, ConvertFp8, DataType, Dequantize, Device, DeviceId, F8E4M3,
    F8E4M3Fnuz, Gemm, Norm, NormBackward, Plan, Quantize, Recorder, Tensor, TensorDesc, bf16,
};

use crate::check::ensure_refused;
use crate::foreign::Foreign;
use crate::{Check, Tier};

pub(crate) fn checks() -> Vec<Check> {
    let checks = [
        Check::new("layers", Tier::Quick, layers),
        Check::new("longer_than_a_queue", Tier::Standard, longer_than_a_queue),
        Check::new("values_are_not_checked", Tier::Quick, values_are_not_checked),
        Check::new("nothing_to_do", Tier::Quick, nothing_to_do),
        Check::new("refusals", Tier::Quick, refusals),
        Check::new("streams", Tier::Quick, streams),
    ];
    checks.map(|check| check.within("recording")).into()
}

const ROWS: usize = 40;
const WIDTH: usize = 64;
const SHAPE: &[usize] = &[ROWS, WIDTH];

fn random(len: usize, seed: u64) -> Vec<bf16> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| bf16::from_f32(random.f32() - 0.5)).collect()
}

/// The buffers that every layer uses again.
struct Model {
    x: Buffer<bf16>,
    residual: Buffer<bf16>,
    hidden: Buffer<bf16>,
    gate_up: Buffer<bf16>,
    codes: Buffer<i8>,
    scale: Buffer<f32>,
    gradient: Buffer<f32>,
}

impl Model {
    fn new(device: &Device) -> Result<Self> {
        Ok(Self {
            x: device.zeros(ROWS * WIDTH)?,
            residual: device.zeros(ROWS * WIDTH)?,
            hidden: device.zeros(ROWS * WIDTH)?,
            gate_up: device.zeros(2 * ROWS * WIDTH)?,
            codes: device.zeros(ROWS * WIDTH)?,
            scale: device.zeros(1)?,
            gradient: device.zeros(WIDTH)?,
        })
    }

    /// Shows `take` each plan in turn. Each layer's weight is dropped before the next is made.
    fn step(
        &mut self,
        device: &Device,
        mut take: impl FnMut(Plan<'_>) -> ferrotile::Result<()>,
    ) -> Result<()> {
        let Self { x, residual, hidden, gate_up, codes, scale, gradient } = self;
        // The first layer has fewer rows, so that workspaces differ in size.
        for rows in [ROWS / 4, ROWS] {
            let (weight, wide) = (random(2 * WIDTH * WIDTH, rows as u64), [ROWS, 2 * WIDTH]);
            let weight = device.upload(&weight)?;
            let norm = Norm::new(x.view(SHAPE)?, hidden.view_mut(SHAPE)?).rms(true);
            take(norm.residual_in_place(residual.view_mut(SHAPE)?).plan(device)?)?;
            let (a, b) = (hidden.view(SHAPE)?, weight.view(&[2 * WIDTH, WIDTH])?);
            take(Gemm::new(a, b, gate_up.view_mut(&wide)?).plan(device)?)?;
            let (gate, up) = gate_up.view(&wide)?.split_at(1, WIDTH)?;
            take(ActMul::new(gate, up, hidden.view_mut(SHAPE)?).plan(device)?)?;
            let quantize = Quantize::new(hidden.view(SHAPE)?, codes.view_mut(SHAPE)?);
            take(quantize.block(Block::Tensor).scale_out(scale.view_mut(&[1])?).plan(device)?)?;
            let back = Dequantize::new(codes.view(SHAPE)?, scale.view(&[1])?, x.view_mut(SHAPE)?);
            take(back.block(Block::Tensor).plan(device)?)?;
            let top = TensorDesc::packed(DataType::Bf16, &[rows, WIDTH])?;
            let backward = NormBackward::new(residual.view_as(top.clone())?, x.view_as(top)?);
            take(backward.dweight(gradient.view_mut(&[WIDTH])?).plan(device)?)?;
        }
        Ok(())
    }

    fn results(&self) -> Result<(Vec<bf16>, Vec<bf16>, Vec<f32>)> {
        Ok((self.x.to_vec()?, self.residual.to_vec()?, self.gradient.to_vec()?))
    }
}

fn layers(device: &Device) -> Result<()> {
    let (mut recorded, mut plain) = (Model::new(device)?, Model::new(device)?);
    let (mut recorder, mut needs) = (Recorder::new(device), Vec::new());
    recorded.x.write(0, &random(ROWS * WIDTH, 0))?;
    let before = recorded.results()?;
    recorded.step(device, |plan| {
        needs.push(plan.workspace_bytes());
        recorder.add(plan)
    })?;
    let mut recording = recorder.finish()?;
    ensure!(recorded.results()? == before, "recording ran something");
    needs.retain(|&bytes| bytes > 0);
    ensure!(needs.len() > 1 || device.info().id == DeviceId::Cpu, "no workspace is shared");
    let (bytes, most) = (recording.workspace_bytes(), needs.iter().max().unwrap_or(&0));
    ensure!(bytes == *most, "the workspace has {bytes} bytes, for needs of {needs:?}");

    for (seed, replays) in [(1, 1), (2, 2)] {
        let x = random(ROWS * WIDTH, seed);
        recorded.x.write(0, &x)?;
        plain.x.write(0, &x)?;
        (0..replays).try_for_each(|_| recording.replay())?;
        (0..replays).try_for_each(|_| plain.step(device, |mut plan| plan.run()))?;
        let results = recorded.results()?;
        ensure!(results.0 != x && results == plain.results()?, "the bits differ for input {seed}");
    }
    Ok(())
}

/// Each launch moves a value one place on, so it arrives only if all of them run, in order.
fn longer_than_a_queue(device: &Device) -> Result<()> {
    const LAUNCHES: usize = 1500;
    let mut sides = [device.zeros::<f32>(LAUNCHES + 1)?, device.zeros(LAUNCHES + 1)?];
    let mut recorder = Recorder::new(device);
    for at in 0..LAUNCHES {
        let one = |at| TensorDesc::packed(DataType::F32, &[1])?.with_offset(at);
        let [from, to] = &mut sides;
        let copy = Cast::new(from.view_as(one(at)?)?, to.view_mut_as(one(at + 1)?)?);
        recorder.add(copy.plan(device)?)?;
        sides.reverse();
    }
    let (mut recording, mut last) = (recorder.finish()?, [0.0]);
    for value in [3.0, 5.0] {
        sides[0].write(0, &[value])?;
        recording.replay()?;
        sides[0].read(LAUNCHES, &mut last)?;
        ensure!(last == [value], "{value} arrived as {last:?}");
    }
    Ok(())
}

fn values_are_not_checked(device: &Device) -> Result<()> {
    let fnuz = device.upload(&[240.0, 2.0].map(F8E4M3Fnuz::from_f32))?;
    let (scale, mut new_scale) = (device.upload(&[1.0f32])?, device.zeros::<f32>(1)?);
    let (mut ocp, mut recorder) = (device.zeros::<F8E4M3>(2)?, Recorder::new(device));
    let (from, to) =
        ((fnuz.view(&[2])?, scale.view(&[1])?), (ocp.view_mut(&[2])?, new_scale.view_mut(&[1])?));
    let mut plan = ConvertFp8::new(from, to).plan(device)?;
    ensure_refused(plan.run(), "the codes hold 240")?;
    recorder.add(plan)?;
    recorder.finish()?.replay()?;
    let (codes, scale) = (ocp.to_vec()?, new_scale.to_vec()?[0]);
    ensure!(codes[0].to_f32().is_nan() && codes[1].to_f32() * scale == 2.0, "{codes:?} {scale}");
    Ok(())
}

fn nothing_to_do(device: &Device) -> Result<()> {
    Recorder::new(device).finish()?.replay()?;
    let (x, mut y) = (device.zeros::<f32>(0)?, device.zeros::<f32>(0)?);
    let mut recorder = Recorder::new(device);
    recorder.add(Norm::new(x.view(&[0, 8])?, y.view_mut(&[0, 8])?).plan(device)?)?;
    let mut recording = recorder.finish()?;
    ensure!(recording.workspace_bytes() == 0, "no rows need a workspace");
    Ok(recording.replay()?)
}

fn refusals(device: &Device) -> Result<()> {
    let (cpu, mut y) = (Device::open(DeviceId::Cpu)?, device.zeros::<f32>(1)?);
    let (foreign, mut recorder) = (Foreign::new(device, &[1.0f32])?, Recorder::new(device));
    let x = foreign.input(TensorDesc::packed(DataType::F32, &[1])?)?;
    let plan = Cast::new(x, y.view_mut(&[1])?).plan(device)?;
    ensure_refused(recorder.add(plan), "x is a slice or a foreign pointer")?;

    let mut on_cpu = cpu.zeros::<f32>(1)?;
    let plan =
        Cast::new(Tensor::from_slice(&[1.0f32], &[1])?, on_cpu.view_mut(&[1])?).plan(&cpu)?;
    let is_cpu = device.info().id == DeviceId::Cpu;
    ensure_refused(recorder.add(plan), if is_cpu { "x is a slice" } else { "another Device" })?;

    recorder.finish()?.replay()?;
    ensure!([y.to_vec()?, on_cpu.to_vec()?] == [[0.0]; 2], "a refused plan ran");
    Ok(())
}

fn streams(device: &Device) -> Result<()> {
    let (x, mut y) = (device.upload(&[7.0f32])?, device.zeros::<f32>(1)?);
    let mut recorder = Recorder::new(device);
    recorder.add(Cast::new(x.view(&[1])?, y.view_mut(&[1])?).plan(device)?)?;
    let mut recording = recorder.finish()?;
    // SAFETY: it is the device's own stream, which orders the replay with the buffers' uses.
    let outcome = unsafe { recording.replay_on(device.stream().unwrap_or_default()) };
    if device.stream().is_none() && device.info().id != DeviceId::Cpu {
        return ensure_refused(outcome, "private queue");
    }
    outcome?;
    ensure!(y.to_vec()? == [7.0], "the replay did not run");
    Ok(())
}
