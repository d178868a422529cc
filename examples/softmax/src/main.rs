//! `cargo run -- DEVICE` checks the kernel against float64. On a GPU it times it too.

use std::error::Error;
use std::time::Instant;

use ferrotile::{Cast, Device, Plan, bf16};

mod kernels {
    ferrotile::include_kernels!("kernels");
}

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let name = std::env::args().nth(1).unwrap_or_else(|| "emulator".into());
    let device = Device::open(name.parse()?)?;
    for width in [1, 7, 256, 1001, 4096, 50257, 65536] {
        check(&device, [5, width])?;
    }
    if !device.info().id.is_emulator() {
        time(&device, [16384, 4096])?;
    }
    Ok(())
}

fn logits([rows, width]: [usize; 2]) -> Vec<bf16> {
    (0..rows * width).map(|at| bf16::from_f32(8.0 * (0.7 * at as f32).sin())).collect()
}

fn check(device: &Device, shape: [usize; 2]) -> Result<()> {
    let logits = logits(shape);
    let (x, mut y) = (device.upload(&logits)?, device.zeros::<bf16>(logits.len())?);
    kernels::softmax(x.view(&shape)?, y.view_mut(&shape)?).run(device)?;

    for (x, y) in logits.chunks(shape[1]).zip(y.to_vec()?.chunks(shape[1])) {
        let total: f64 = x.iter().map(|x| x.to_f64().exp()).sum();
        for (x, y) in x.iter().zip(y) {
            // Rounding to bf16 changes a value by at most 2^-8 of it.
            let exact = x.to_f64().exp() / total;
            let is_close = (y.to_f64() / exact - 1.0).abs() < 1.001 / 256.0;
            assert!(is_close, "{shape:?} has {y} where float64 has {exact}");
        }
    }
    println!("{shape:?} agrees with float64 on {}", device.info().name);
    Ok(())
}

fn time(device: &Device, shape: [usize; 2]) -> Result<()> {
    const RUNS: u32 = 200;
    let microseconds = |mut plan: Plan<'_>| -> Result<f64> {
        (0..RUNS).try_for_each(|_| plan.run())?;
        device.synchronize()?;
        let start = Instant::now();
        (0..RUNS).try_for_each(|_| plan.run())?;
        device.synchronize()?;
        Ok((start.elapsed() / RUNS).as_secs_f64() * 1e6)
    };
    let x = device.upload(&logits(shape))?;
    let mut y = device.zeros::<bf16>(x.len())?;
    let ours = microseconds(kernels::softmax(x.view(&shape)?, y.view_mut(&shape)?).plan(device)?)?;
    let copy = microseconds(Cast::new(x.view(&shape)?, y.view_mut(&shape)?).plan(device)?)?;
    println!("{shape:?} takes {ours:.1} us, and a copy {copy:.1} us: {:.0}%", 100.0 * copy / ours);
    Ok(())
}
