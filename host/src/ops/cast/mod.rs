//! Casts between element types and layouts.

mod cpu;
mod launches;
mod regions;
mod tiles;

use ferrotile_device::format::{Codec, Conversion, Noise};
pub(crate) use regions::{Part, Region};

use crate::plan::{Operation, Problem, Progress, Role, Words, runnable};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::Visit;
use crate::runtime::tensor::Operand;
use crate::types::error::require;
use crate::{DataType, Device, Result, Tensor, TensorDesc, TensorMut};

/// Converts every element of a tensor to another type, another layout or both, with the same bits
/// on every device.
///
/// Each value is rounded once, to nearest even, and finite values are clamped to the range of the
/// destination. Infinity stays infinity if the destination has one, else becomes NaN if it has
/// one, else is clamped. NaN becomes the destination's one fixed NaN, or 0 if it has none, or true.
///
/// The tensors have the same shape, and any type but s64. The 4-bit types lie two to a byte, low
/// half first, and a half that is no element of `y` stays as it was.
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
///
/// Each may have any layout, which makes this oneDNN's reorder too. Layouts change no bit of any
/// element. The padding of `y` gets zero bits, and gaps between its strides are not touched.
///
/// ```
/// use ferrotile::{Cast, DataType, Device, DeviceId, Tensor, TensorDesc, TensorMut};
///
/// // Three rows go into one block of four, column by column.
/// let (x, mut y) = ([1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], [-1i8; 8]);
/// let blocked = TensorDesc::tagged(DataType::S8, &[3, 2], "Ab4a")?;
/// Cast::new(Tensor::from_slice(&x, &[3, 2])?, TensorMut::from_slice_as(&mut y, blocked)?)
///     .run(&Device::open(DeviceId::Cpu)?)?;
/// assert_eq!(y, [1, 3, 5, 0, 2, 4, 6, 0]);
/// # Ok::<(), ferrotile::Error>(())
/// ```
#[doc(alias = "reorder", alias = "transpose", alias = "contiguous")]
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
    /// A cast from `x` to the type and layout of `y`.
    pub fn new(x: Tensor<'a>, y: TensorMut<'a>) -> Self {
        Self { x, y: y.into_inner(), saturate: true, seed: None, first_index: 0 }
    }

    /// Off, a value that rounds past the largest goes the way of infinity. On by default.
    pub fn saturate(mut self, saturate: bool) -> Self {
        self.saturate = saturate;
        self
    }

    /// Rounds each value to one of its two neighbours, with the probabilities that make the result
    /// unbiased. The choice depends only on the value, `seed` and the element's row-major index.
    ///
    /// ```
    /// use ferrotile::{Cast, Device, DeviceId, Tensor, TensorMut};
    ///
    /// let (x, mut y) = ([0.25f32; 4000], [0u8; 4000]);
    /// Cast::new(Tensor::from_slice(&x, &[4000])?, TensorMut::from_slice(&mut y, &[4000])?)
    ///     .stochastic(7)
    ///     .run(&Device::open(DeviceId::Cpu)?)?;
    /// assert!((900..1100).contains(&y.iter().filter(|&&code| code == 1).count()));
    /// # Ok::<(), ferrotile::Error>(())
    /// ```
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
}

runnable!(Cast);

impl Operation for Cast<'_> {
    const NAME: [u8; 4] = *b"cast";

    fn roles(&self) -> impl AsRef<[Role<'_>]> {
        [Role::input("x", &self.x), Role::output("y", &self.y).or_in_place_of("x")]
    }

    fn options(&self, words: &mut Words) {
        let Self { x: _, y: _, saturate, seed, first_index: _ } = *self;
        words.flags([saturate, seed.is_some()]);
        words.word(seed.unwrap_or(0));
        words.word(self.effective_first_index());
    }

    fn validate(&self, device: &Device) -> Result<Box<dyn Problem>> {
        let (x_desc, y_desc) = (self.x.desc(), self.y.desc());
        require!(
            x_desc.dims() == y_desc.dims(),
            "y has shape {:?}, but x has shape {:?}",
            y_desc.dims(),
            x_desc.dims()
        );
        let x = self.x.operand_in_any_layout("x", device)?;
        let y = self.y.operand_in_any_layout("y", device)?;
        for Operand { name, dtype, .. } in [x, y] {
            require!(dtype != DataType::S64, "{name} is s64, which a cast does not take");
        }
        let first_index = self.effective_first_index();
        let conversion = Conversion {
            from: Codec::of(x.dtype),
            to: Codec::of(y.dtype),
            saturate: self.saturate,
            noise: self.seed.map(Noise::new),
        };
        Ok(if x_desc.is_packed() && y_desc.is_packed() {
            Box::new(Packed { x, y, len: x_desc.elements(), first_index, conversion })
        } else {
            let (x_desc, y_desc) = (x_desc.clone(), y_desc.clone());
            Box::new(Reorder { x, y, x_desc, y_desc, first_index, conversion })
        })
    }

    /// A seed is rarely used twice.
    fn is_worth_caching(&self) -> bool {
        self.seed.is_none()
    }
}

impl Cast<'_> {
    /// Only stochastic rounding looks at indices.
    fn effective_first_index(&self) -> u64 {
        self.seed.map_or(0, |_| self.first_index)
    }
}

/// A cast between tensors of one shape that have elements, and are apart or exactly in place.
#[derive(Clone, Debug)]
pub(crate) struct Reorder {
    pub(crate) x: Operand,
    pub(crate) y: Operand,
    x_desc: TensorDesc,
    y_desc: TensorDesc,
    pub(crate) first_index: u64,
    pub(crate) conversion: Conversion,
}

impl Reorder {
    /// A copy between two layouts.
    pub(crate) fn copy(
        (x, x_desc): (Operand, TensorDesc),
        (y, y_desc): (Operand, TensorDesc),
    ) -> Self {
        let codec = Codec::of(x.dtype);
        let conversion = Conversion { from: codec, to: codec, saturate: false, noise: None };
        Self { x, y, x_desc, y_desc, first_index: 0, conversion }
    }
}

/// A cast between two runs of `len` elements, which are apart or exactly in place.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Packed {
    pub(crate) x: Operand,
    pub(crate) y: Operand,
    pub(crate) len: usize,
    pub(crate) first_index: u64,
    pub(crate) conversion: Conversion,
}

impl Packed {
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

impl Problem for Packed {
    fn launches(&self, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
        launches::launches(self, gpu, visit)
    }

    unsafe fn run_on_cpu(&self, _step: u64) -> Result<Progress> {
        // SAFETY: the caller's.
        unsafe { cpu::cast(self) };
        Ok(Progress::Done)
    }
}

impl Problem for Reorder {
    fn launches(&self, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
        tiles::launches(self, gpu, visit)
    }

    unsafe fn run_on_cpu(&self, _step: u64) -> Result<Progress> {
        // SAFETY: the caller's.
        unsafe { cpu::reorder(self) }.map(|()| Progress::Done)
    }
}
