//! Times ferrotile's CPU layernorm beside oneDNN's. `run.sh` builds and starts it.

mod case;
mod peer;

use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use ferrotile::{Device, DeviceId, bf16, f16};
use libloading::Library;

use crate::case::Case;
use crate::peer::Peer;

/// Each side with the size of its elements.
const SIDES: [(&str, usize); 4] =
    [("oneDNN f32", 4), ("ferrotile f32", 4), ("ferrotile f16", 2), ("ferrotile bf16", 2)];

const ROUNDS: usize = 8;
const WARM_UP: Duration = Duration::from_millis(10);
const TURN: Duration = Duration::from_millis(30);

/// Long enough for the previous side's threads to stop spinning.
const PAUSE: Duration = Duration::from_millis(30);

fn main() -> Result<()> {
    let mut arguments = env::args().skip(1);
    let peer = arguments.next().context("start this with bench/onednn/run.sh")?;
    let mut shapes: Vec<String> = arguments.collect();
    if shapes.is_empty() {
        shapes = vec!["64x4096".into(), "3328x4096".into()];
    }
    let mean = match env::var("MEAN") {
        Ok(mean) => mean.parse().with_context(|| format!("MEAN is {mean}, which is no number"))?,
        Err(_) => 0.0,
    };
    // SAFETY: loading peer.cpp and oneDNN has no precondition. OpenMP's threads outlive this
    // function, so their code is never unloaded.
    let library = Box::leak(Box::new(unsafe { Library::new(peer) }?));
    let device = Device::open(DeviceId::Cpu)?;

    println!("Layernorm with weight and bias. Threads: {}.\n", device.info().compute_units);
    println!("| Rows x N     | Side           | Median us |   Best us |   GB/s | Speed-up |");
    println!("| ------------ | -------------- | --------- | --------- | ------ | -------- |");
    for shape in shapes {
        let (rows, width) = parse(&shape).with_context(|| format!("{shape} is not ROWSxN"))?;
        let samples = compare(library, &device, rows, width, mean)?;
        let median = |samples: &[f64]| samples[samples.len() / 2];
        for ((name, bytes), times) in SIDES.iter().zip(&samples) {
            let (time, best) = (median(times), times[0]);
            let rate = (2 * rows * width * bytes) as f64 / time / 1e3;
            let speed_up = median(&samples[0]) / time;
            println!(
                "| {shape:12} | {name:14} | {time:9.1} | {best:9.1} | {rate:6.1} | {speed_up:8.2} |"
            );
        }
    }
    Ok(())
}

fn parse(shape: &str) -> Result<(usize, usize)> {
    let (rows, width) = shape.split_once('x').context("it has no x")?;
    let (rows, width): (u32, u32) = (rows.parse()?, width.parse()?);
    ensure!(rows > 0 && width > 0, "it is empty");
    Ok((rows as usize, width as usize))
}

/// Checks each of [`SIDES`], then times them in turn. Returns their microseconds, sorted.
fn compare(
    library: &Library,
    device: &Device,
    rows: usize,
    width: usize,
    mean: f32,
) -> Result<[Vec<f64>; 4]> {
    let mut single = Case::new(rows, width, mean, |value| value);
    let mut half = Case::new(rows, width, mean, f16::from_f32);
    let mut brain = Case::new(rows, width, mean, bf16::from_f32);

    Peer::new(library, &mut single)?.run();
    single.check(SIDES[0].0)?;
    single.y.fill(f32::NAN);
    single.plan(device)?.run()?;
    single.check(SIDES[1].0)?;
    half.plan(device)?.run()?;
    half.check(SIDES[2].0)?;
    brain.plan(device)?.run()?;
    brain.check(SIDES[3].0)?;

    // Both f32 sides use the same memory, so neither is luckier with its pages.
    let mut samples = SIDES.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        let mut peer = Peer::new(library, &mut single)?;
        take_turn(&mut samples[0], || {
            peer.run();
            Ok(())
        })?;
        drop(peer);
        let plans = [single.plan(device)?, half.plan(device)?, brain.plan(device)?];
        for (samples, mut plan) in samples[1..].iter_mut().zip(plans) {
            take_turn(samples, || plan.run())?;
        }
    }
    samples.iter_mut().for_each(|samples| samples.sort_by(f64::total_cmp));
    Ok(samples)
}

/// Times calls that follow one another directly.
fn take_turn(samples: &mut Vec<f64>, mut run: impl FnMut() -> ferrotile::Result<()>) -> Result<()> {
    thread::sleep(PAUSE);
    let start = Instant::now();
    while start.elapsed() < WARM_UP {
        run()?;
    }
    let turn = Instant::now();
    while turn.elapsed() < TURN {
        let start = Instant::now();
        run()?;
        samples.push(start.elapsed().as_secs_f64() * 1e6);
    }
    Ok(())
}
