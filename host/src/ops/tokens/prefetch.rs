//! Prefetching.

use ferrotile_device::abi::{Paced, Spread};
use ferrotile_device::kernels::tokens::Step;
use ferrotile_device::kernels::tokens::prefetch::{Args, INSTANCES};

use crate::ops::checks::check_packed;
use crate::plan::{self, Operation, Progress, Role, Words, runnable};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::{Launch, Visit};
use crate::runtime::tensor::Operand;
use crate::{Device, Result, Tensor, catalogue};

/// Has L2 fetch weights while the operation before this one runs. It changes no result.
///
/// That pays behind one that leaves the memory idle, as attention to a short context does. It takes as much as L2 can
/// keep: all of the first tensor if it can, and pieces from all over the second, so that a product which reads that
/// one keeps both L2 and the memory busy. Only Hopper starts a kernel early, so elsewhere it does nothing.
///
/// ```
/// use ferrotile::{Device, DeviceId, Prefetch};
///
/// let device = Device::open(DeviceId::Auto)?;
/// let (out, gate_up) = (device.zeros::<f32>(4096)?, device.zeros::<f32>(8192)?);
/// Prefetch::new([out.view(&[64, 64])?, gate_up.view(&[128, 64])?]).run(&device)?;
/// # Ok::<(), ferrotile::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "it does nothing until it is run"]
pub struct Prefetch<'a>([Tensor<'a>; 2]);

impl<'a> Prefetch<'a> {
    /// If the operation before it reads more bytes than this, the two crowd each other out of L2.
    pub const MOST_TRAFFIC: usize = 8 << 20;

    /// Two packed tensors of any types, in the order in which they will be read.
    pub fn new(tensors: [Tensor<'a>; 2]) -> Self {
        Self(tensors)
    }
}

runnable!(Prefetch);

const NAMES: [&str; 2] = ["the first tensor", "the second tensor"];

impl Operation for Prefetch<'_> {
    const NAME: [u8; 4] = *b"pref";

    fn roles(&self) -> impl AsRef<[Role<'_>]> {
        [0, 1].map(|at| Role::input(NAMES[at], &self.0[at]))
    }

    fn options(&self, _: &mut Words) {}

    fn validate(&self, device: &Device) -> Result<Box<dyn plan::Problem>> {
        let [first, second] = [0, 1].map(|at| {
            let (tensor, bytes) = (&self.0[at], self.0[at].bytes());
            check_packed(NAMES[at], tensor.desc())?;
            Ok((tensor.operand(NAMES[at], device)?, bytes.end - bytes.start))
        });
        Ok(Box::new(Problem([first?, second?])))
    }
}

/// The bytes of one request.
const PIECE: u32 = 16 << 10;
const WORKGROUPS: u32 = 32;
/// What Hopper's L2 keeps of bytes that any compute unit may ask for: each half holds its own copy.
const ROOM: u64 = 20 << 20;
/// Just under the memory's rate, so that the reads of the operation before do not wait in a queue.
const BYTES_A_CYCLE: u32 = 1400;

/// Each tensor, and its bytes.
struct Problem([(Operand, u64); 2]);

impl plan::Problem for Problem {
    fn launches(&self, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
        if !gpu.target.spec().starts_early {
            return Ok(());
        }
        let (piece, workgroups, mut room) = (PIECE, WORKGROUPS, ROOM);
        let tensors = self.0.map(|(start, bytes)| {
            let count = bytes.min(room) / u64::from(piece);
            room -= count * u64::from(piece);
            Spread {
                start: Some(start),
                step: bytes / count.max(1) / 128 * 128,
                count: count as u32,
            }
        });
        let work = Paced { workgroups, piece, interval: piece * workgroups / BYTES_A_CYCLE };
        let kernel = catalogue::named(INSTANCES[0].0);
        visit(&Launch::new(
            kernel,
            [workgroups, 1],
            Step::Prefetch.threads(),
            0,
            (Args { tensors }, work),
        ))
    }

    unsafe fn run_on_cpu(&self, _step: u64) -> Result<Progress> {
        Ok(Progress::Done)
    }
}
