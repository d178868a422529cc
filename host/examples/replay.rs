//! Times a chain of small launches, run one by one and replayed.
//!
//!     cargo run --release -p ferrotile --example replay [DEVICE] [LAUNCHES]

use std::error::Error;
use std::time::Instant;

use ferrotile::{Device, Norm, Plan, Recorder, Result, bf16};

const WIDTH: usize = 4096;
const SAMPLES: usize = 21;

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let device = Device::open(arguments.next().as_deref().unwrap_or("auto").parse()?)?;
    let launches: u32 = arguments.next().as_deref().unwrap_or("500").parse()?;

    let mut rows = [device.upload(&[bf16::ONE; WIDTH])?, device.zeros(WIDTH)?];
    let mut chain = |take: &mut dyn FnMut(Plan<'_>) -> Result<()>| {
        (0..launches).try_for_each(|_| {
            let [x, y] = &mut rows;
            take(Norm::new(x.view(&[WIDTH])?, y.view_mut(&[WIDTH])?).rms(true).plan(&device)?)?;
            rows.reverse();
            Ok(())
        })
    };
    let mut recorder = Recorder::new(&device);
    chain(&mut |plan| recorder.add(plan))?;
    let mut recording = recorder.finish()?;

    println!("{launches} norms of {WIDTH} on {}, in microseconds each", device.info().name);
    let report = |name: &str, work: &mut dyn FnMut() -> Result<()>| -> Result<()> {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..SAMPLES {
            let start = Instant::now();
            work()?;
            times[0].push(start.elapsed());
            device.synchronize()?;
            times[1].push(start.elapsed());
        }
        let [queued, done] = times.map(|mut times| {
            times.sort();
            1e6 * times[SAMPLES / 2].as_secs_f64() / f64::from(launches)
        });
        println!("{name:>10}: {queued:.3} to queue, {done:.3} to complete");
        Ok(())
    };
    report("one by one", &mut || chain(&mut |mut plan| plan.run()))?;
    Ok(report("replayed", &mut || recording.replay())?)
}
