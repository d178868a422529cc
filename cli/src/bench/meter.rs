//! Times launches by the device's clock or the host's, or on the emulator counts their instructions.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use ferrotile::internal::{self, Executed};
use ferrotile::{Device, DeviceId, Plan};
use serde::Serialize;

use super::pool::Pool;
use crate::explain;

/// The most sets of tensors to rotate through. Tiny shapes reach this before the footprint.
pub const MAX_SETS: usize = 1024;

/// Launches in a GPU's sample, where memory allows, over which the cost of starting one is spread.
const GPU_SETS: usize = 8;

/// Samples that are discarded, while clocks rise and pages are mapped.
const WARM_UP: usize = 5;

/// Launches in a sample of the host's time: too few to fill a queue and wait for the device.
const HOST_BATCH: usize = 128;

/// CUDA's copy loses a third of its speed unless its size is a multiple of the first and, on the
/// H200, about the second or less. That would flatter the kernels.
const COPY_MULTIPLE: usize = 4096;
const LARGEST_COPY: usize = 224 << 20;

/// What is measured.
#[derive(Clone, Copy)]
pub enum Mode {
    /// The device's time, beside a copy's.
    Time,
    /// The instructions that the emulator executes.
    Count,
    /// The calling thread's time.
    Host,
}

/// The bytes that one launch reads and writes.
#[derive(Clone, Copy)]
pub struct Traffic {
    /// In every tensor.
    pub total: usize,
    /// In the tensors of x's shape, which is what the copy moves.
    pub streamed: usize,
}

#[derive(Serialize)]
pub struct Measurement {
    /// None on the CPU.
    pub kernel: Option<&'static str>,
    pub bytes: usize,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Figures {
    Timed {
        microseconds: f64,
        gb_per_s: f64,
        copy_gb_per_s: f64,
        share_of_copy: f64,
        /// The memory that the launches rotated through.
        rotated_bytes: usize,
    },
    Counted {
        instructions_per_row: Counts,
    },
    Host {
        /// A call of `Plan::run`.
        planned_ns: f64,
        /// Handing the same launch, ready made, to the back end.
        prepared_ns: f64,
    },
}

/// Wave instructions, by class.
#[derive(Serialize)]
pub struct Counts {
    pub valu: f64,
    pub salu: f64,
    pub vmem: f64,
    pub lds: f64,
}

pub struct Meter<'a> {
    pub device: &'a Device,
    mode: Mode,
    footprint: usize,
    samples: usize,
    /// The runtime's copy rate in GB/s, by the bytes that it reads and writes.
    copy_rates: HashMap<usize, f64>,
    made: Instant,
    first_result: Option<Duration>,
}

impl<'a> Meter<'a> {
    pub fn new(device: &'a Device, mode: Mode, footprint: usize, samples: usize) -> Self {
        let (copy_rates, made) = (HashMap::new(), Instant::now());
        Self { device, mode, footprint, samples, copy_rates, made, first_result: None }
    }

    /// How many plans, each with tensors of its own, [`Meter::measure`] should be given.
    pub fn sets(&self, traffic: Traffic) -> usize {
        let to_fill = self.sets_to_fill(traffic);
        match self.mode {
            Mode::Count | Mode::Host => 1,
            Mode::Time if self.device.info().id == DeviceId::Cpu => to_fill,
            Mode::Time => to_fill.max(GPU_SETS.min(GPU_SETS * self.footprint / traffic.streamed)),
        }
    }

    fn sets_to_fill(&self, traffic: Traffic) -> usize {
        self.footprint.div_ceil(traffic.streamed).clamp(1, MAX_SETS)
    }

    /// Measures one of `plans`, which differ only in their tensors and have `rows` rows each.
    pub fn measure(
        &mut self,
        plans: &mut [Plan<'_>],
        rows: usize,
        traffic: Traffic,
        pool: &Pool,
    ) -> Result<Measurement> {
        self.first_result.get_or_insert(self.made.elapsed());
        let kernel = internal::launches(&plans[0])?.first().map(|launch| launch.kernel.name());
        let figures = match self.mode {
            Mode::Time => self.time(plans, traffic, pool)?,
            Mode::Count => {
                Figures::Counted { instructions_per_row: self.count(&mut plans[0], rows)? }
            }
            Mode::Host => self.time_host(&mut plans[0])?,
        };
        Ok(Measurement { kernel, bytes: traffic.total, figures })
    }

    /// From this meter's making to its first measurement, which follows a checked result.
    pub fn first_result(&self) -> Option<Duration> {
        self.first_result
    }

    /// The median time of one of `plans`, by the device's clock.
    pub fn seconds(&self, plans: &mut [Plan<'_>]) -> Result<f64> {
        let times = internal::time_plans(self.device, plans, WARM_UP + self.samples)?;
        Ok(median(times) / plans.len() as f64)
    }

    /// What the emulator executes in one run of `plan`.
    pub fn executed(&self, plan: &mut Plan<'_>) -> Result<Executed> {
        let total = || self.device.synchronize().map(|()| internal::executed(self.device));
        let before = total()?.unwrap_or_default();
        plan.run()?;
        Ok(explain::since(total()?.unwrap_or_default(), before))
    }

    fn time(&mut self, plans: &mut [Plan<'_>], traffic: Traffic, pool: &Pool) -> Result<Figures> {
        let seconds = self.seconds(plans)?;
        let gb_per_s = traffic.total as f64 / seconds / 1e9;
        let copy_gb_per_s = self.copy_rate(traffic, pool)?;
        Ok(Figures::Timed {
            microseconds: seconds * 1e6,
            gb_per_s,
            copy_gb_per_s,
            share_of_copy: gb_per_s / copy_gb_per_s,
            rotated_bytes: self.sets_to_fill(traffic) * traffic.streamed,
        })
    }

    /// The two kinds of sample alternate, so that a drift in the host's speed affects both.
    fn time_host(&self, plan: &mut Plan<'_>) -> Result<Figures> {
        let (mut planned, mut prepared) = (Vec::new(), Vec::new());
        for _ in 0..WARM_UP + self.samples {
            let start = Instant::now();
            (0..HOST_BATCH).try_for_each(|_| plan.run())?;
            planned.push(start.elapsed());
            self.device.synchronize()?;
            prepared.push(internal::time_submissions(plan, HOST_BATCH)?);
            self.device.synchronize()?;
        }
        let [planned_ns, prepared_ns] =
            [planned, prepared].map(|times| median(times) * 1e9 / HOST_BATCH as f64);
        Ok(Figures::Host { planned_ns, prepared_ns })
    }

    fn count(&self, plan: &mut Plan<'_>, rows: usize) -> Result<Counts> {
        let Executed { valu, salu, vmem, lds, .. } = self.executed(plan)?;
        let [valu, salu, vmem, lds] = [valu, salu, vmem, lds].map(|all| all as f64 / rows as f64);
        Ok(Counts { valu, salu, vmem, lds })
    }

    /// In GB/s, which count what it reads and what it writes.
    pub fn copy_rate(&mut self, traffic: Traffic, pool: &Pool) -> Result<f64> {
        if let Some(&rate) = self.copy_rates.get(&traffic.streamed) {
            return Ok(rate);
        }
        let bytes = traffic.streamed.div_ceil(2).next_multiple_of(COPY_MULTIPLE).min(LARGEST_COPY);
        let copies = self.sets(traffic);
        let pair = |_| Ok((pool.another(self.device, bytes)?, self.device.zeros(bytes)?));
        let mut pairs: Vec<_> = (0..self.sets_to_fill(traffic)).map(pair).collect::<Result<_>>()?;
        let times = internal::time_copies(self.device, &mut pairs, copies, WARM_UP + self.samples)?;
        let rate = (2 * bytes * copies) as f64 / median(times) / 1e9;
        self.copy_rates.insert(traffic.streamed, rate);
        Ok(rate)
    }
}

/// The median, in seconds, of the samples after the warm-up.
fn median(mut times: Vec<Duration>) -> f64 {
    let times = &mut times[WARM_UP..];
    times.sort_unstable();
    times[times.len() / 2].as_secs_f64()
}
