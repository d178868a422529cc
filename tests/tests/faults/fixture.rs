//! An emulated machine, and small norms whose right answers are known.

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};
use std::time::Duration;

use approx::abs_diff_eq;
use ferrotile::internal::Emulator;
use ferrotile::{Buffer, DataType, Device, Norm, Recorder, Recording, Result, TensorDesc, f16};
use ferrotile_emulator::Processor;
use ferrotile_emulator::hsa::{Config, Live, Runtime};

/// A time-out that no working launch reaches.
pub const PATIENT: Duration = Duration::from_secs(600);

/// A time-out for devices on which every wait is meant to fail.
pub const IMPATIENT: Duration = Duration::from_millis(100);

/// Shared by every test, but held alone by one that measures the whole process's heap.
pub static PROCESS: RwLock<()> = RwLock::new(());

pub fn share_process() -> RwLockReadGuard<'static, ()> {
    PROCESS.read().unwrap_or_else(PoisonError::into_inner)
}

pub fn config(change: impl FnOnce(&mut Config)) -> Config {
    let mut config = Config::default();
    change(&mut config);
    config
}

/// What both back ends must count on each processor's best-known card.
pub const UNITS: [(Processor, usize); 5] = [
    (Processor::Gfx90a, 104),
    (Processor::Gfx942, 304),
    (Processor::Gfx950, 256),
    (Processor::Gfx1100, 48),
    (Processor::Gfx1201, 32),
];

pub fn queue_of_64(config: &mut Config) {
    config.queue_max_size = 64;
}

pub struct Machine {
    pub emulator: Arc<Emulator>,
    _process: RwLockReadGuard<'static, ()>,
}

impl Machine {
    pub fn new(change: impl FnOnce(&mut Config)) -> Result<Self> {
        let _process = share_process();
        Ok(Self { emulator: Emulator::new(config(change))?, _process })
    }

    pub fn standard() -> Result<Self> {
        Self::new(|_| {})
    }

    pub fn runtime(&self) -> &Runtime {
        self.emulator.runtime()
    }

    pub fn open(&self) -> Result<Device> {
        self.emulator.open(0, PATIENT)
    }

    /// Opens the GPU, normalises a few rows, and checks them.
    pub fn work(&self) -> Result<()> {
        Rows::new(&self.open()?, 3, 0)?.normalise_and_check()
    }

    /// Nothing has leaked, and no rule was broken: that includes use after free.
    #[track_caller]
    pub fn assert_clean(&self) {
        assert_eq!(self.runtime().reports(), []);
        assert_eq!(self.runtime().live(), Live::default());
    }
}

/// Asserts that a result is an error of one kind, whose message has each of some words.
macro_rules! assert_fails {
    ($result:expr, $kind:ident $(, $words:expr)*) => {
        match $result {
            Err(ferrotile::Error::$kind(message)) => {
                $(assert!(message.contains($words), "{message:?} lacks {:?}", $words);)*
                assert!(!message.is_empty());
            }
            other => panic!("expected {}, and got {other:?}", stringify!($kind)),
        }
    };
}
pub(crate) use assert_fails;

pub const WIDTH: usize = 8;

/// The inputs and outputs of a layernorm, in which no two nearby rows have the same answer.
pub struct Rows {
    device: Device,
    input: Vec<f16>,
    pub x: Buffer<f16>,
    pub y: Buffer<f16>,
}

impl Rows {
    pub fn new(device: &Device, count: usize, seed: u64) -> Result<Self> {
        let mut random = fastrand::Rng::with_seed(seed);
        let input: Vec<_> = (0..count * WIDTH).map(|_| f16::from_f32(random.f32() - 0.5)).collect();
        let (x, y) = (device.upload(&input)?, device.zeros(input.len())?);
        Ok(Self { device: device.clone(), input, x, y })
    }

    /// The norm of the rows that `desc` selects.
    pub fn norm(&mut self, desc: TensorDesc) -> Result<Norm<'_>> {
        Ok(Norm::new(self.x.view_as(desc.clone())?, self.y.view_mut_as(desc)?))
    }

    pub fn all(&self) -> Result<TensorDesc> {
        TensorDesc::packed(DataType::F16, &[self.input.len() / WIDTH, WIDTH])
    }

    /// Launches one row alone, so that a launch given another's arguments leaves a row wrong.
    pub fn launch(&mut self, row: usize) -> Result<()> {
        let device = self.device.clone();
        self.row(row)?.run(&device)
    }

    /// Records a launch for each row.
    pub fn record(&mut self) -> Result<Recording> {
        let (device, mut recorder) = (self.device.clone(), Recorder::new(&self.device));
        for row in 0..self.input.len() / WIDTH {
            recorder.add(self.row(row)?.plan(&device)?)?;
        }
        recorder.finish()
    }

    fn row(&mut self, row: usize) -> Result<Norm<'_>> {
        self.norm(TensorDesc::packed(DataType::F16, &[1, WIDTH])?.with_offset(row * WIDTH)?)
    }

    pub fn normalise_and_check(&mut self) -> Result<()> {
        let device = self.device.clone();
        self.norm(self.all()?)?.run(&device)?;
        self.check()
    }

    pub fn check(&self) -> Result<()> {
        assert_normalised(&self.input, &self.y.to_vec()?);
        Ok(())
    }

    /// The input's values and buffer, and the output's buffer.
    pub fn into_parts(self) -> (Vec<f16>, Buffer<f16>, Buffer<f16>) {
        (self.input, self.x, self.y)
    }
}

pub fn assert_normalised(input: &[f16], output: &[f16]) {
    // No output reaches 4, and this is f16's last place below that.
    const TOLERANCE: f64 = 1.0 / 512.0;
    assert_eq!(input.len(), output.len());
    for (row, (x, y)) in input.chunks(WIDTH).zip(output.chunks(WIDTH)).enumerate() {
        let average =
            |of: &dyn Fn(f64) -> f64| x.iter().map(|x| of(x.to_f64())).sum::<f64>() / WIDTH as f64;
        let mean = average(&|x| x);
        let deviation = (average(&|x| (x - mean).powi(2)) + 1e-5).sqrt();
        for (x, y) in x.iter().zip(y) {
            let exact = (x.to_f64() - mean) / deviation;
            assert!(
                abs_diff_eq!(y.to_f64(), exact, epsilon = TOLERANCE),
                "row {row} has {y}, and not {exact}"
            );
        }
    }
}
