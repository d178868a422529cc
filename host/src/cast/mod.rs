//! Casts between element types.

mod launches;

use ferrotile_device::format::{Codec, Conversion, Noise};
pub(crate) use launches::launches;

use crate::error::require;
use crate::tensor::Operand;
use crate::{Device, Plan, Result, Tensor, TensorMut, plan};

/// Converts every element of a tensor to another type, with the same bits on every device.
///
/// Each value is rounded once, to nearest even, and finite values are clamped to the range of the
/// destination. Infinity stays infinity if the destination has one, else becomes NaN if it has
/// one, else is clamped. NaN becomes the destination's one fixed NaN, or 0 if it has none, or true.
///
/// The tensors are packed and have the same shape. The 4-bit types lie two to a byte, low half
/// first, and an odd number of them leaves the other half of the last byte as it was.
///
/// ```
/// use ferrotile::{Cast, Device, DeviceId, F8E4M3Fnuz, Tensor, TensorMut};
///
/// let x = [0.3f32, -1.0, 1000.0];
/// let mut y = [F8E4M3Fnuz::default(); 3];
/// Cast::new(Tensor::from_slice(&x, &[3])?, TensorMut::from_slice(&mut y, &[3])?)
///     .run(&Device::open(DeviceId::Cpu)?)?;
/// assert_eq!(y.map(f32::from), [0.3125, -1.0, 240.0]);
/// # Ok::<(), ferrotile::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "a cast does nothing until it is run"]
pub struct Cast<'a> {
    x: Tensor<'a>,
    y: Tensor<'a>,
    saturate: bool,
    seed: Option<u64>,
    first_index: u64,
}

impl<'a> Cast<'a> {
    /// A cast from `x` to the type of `y`.
    pub fn new(x: Tensor<'a>, y: TensorMut<'a>) -> Self {
        Self { x, y: y.into_inner(), saturate: true, seed: None, first_index: 0 }
    }

    /// Off, a value that rounds past the largest goes the way of infinity. On by default.
    pub fn saturate(mut self, saturate: bool) -> Self {
        self.saturate = saturate;
        self
    }

    /// Rounds each value to one of its two neighbours, with the probabilities that make the result
    /// unbiased. The choice depends only on the value, `seed` and the element's index.
    pub fn stochastic(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// The index of the first element, so that a tensor that is cast stochastically in pieces gets
    /// the bits that it would get whole. The default is 0, and indices wrap at 2^64.
    pub fn first_index(mut self, index: u64) -> Self {
        self.first_index = index;
        self
    }

    /// Validates the cast for `device`, to be run later or many times.
    pub fn plan(self, device: &'a Device) -> Result<Plan<'a>> {
        let problem = plan::Problem::Cast(Problem::new(&self, device)?);
        // SAFETY: `self` borrows both tensors for `'a`, and took the output as `TensorMut`.
        Ok(unsafe { Plan::new(device, problem) })
    }

    /// Validates and launches the cast. On a GPU this returns before it completes.
    pub fn run(self, device: &'a Device) -> Result<()> {
        self.plan(device)?.run()
    }
}

/// A cast between two runs of `len` elements that do not overlap.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Problem {
    pub(crate) x: Operand,
    pub(crate) y: Operand,
    pub(crate) len: usize,
    pub(crate) first_index: u64,
    pub(crate) conversion: Conversion,
}

impl Problem {
    fn new(cast: &Cast<'_>, device: &Device) -> Result<Self> {
        let (x, y) = (cast.x.desc(), cast.y.desc());
        require!(
            x.dims() == y.dims(),
            "y has shape {:?}, but x has shape {:?}",
            y.dims(),
            x.dims()
        );
        for (name, desc) in [("x", x), ("y", y)] {
            require!(
                desc.is_packed(),
                "{name} has shape {:?} and strides {:?}, but a cast takes only packed tensors",
                desc.dims(),
                desc.strides()
            );
        }
        Ok(Self {
            x: cast.x.operand("x", device)?,
            y: cast.y.operand("y", device)?,
            len: x.elements(),
            first_index: cast.first_index,
            conversion: Conversion {
                from: Codec::of(x.dtype()),
                to: Codec::of(y.dtype()),
                saturate: cast.saturate,
                noise: cast.seed.map(Noise::new),
            },
        })
    }

    /// The `len` elements from `start`, which lies at the start of a byte in both tensors.
    pub(crate) fn part(&self, start: usize, len: usize) -> Self {
        let advanced = |operand: Operand| operand.advanced(bytes(operand, start) as u64);
        Self {
            x: advanced(self.x),
            y: advanced(self.y),
            len,
            first_index: self.first_index.wrapping_add(start as u64),
            conversion: self.conversion,
        }
    }
}

/// The size of `len` elements that lie inside `operand`'s storage.
pub(crate) fn bytes(operand: Operand, len: usize) -> usize {
    operand.dtype.elements_to_bytes(len).expect("the tensor's size was measured")
}
