//! A kernel launch as plain data, which planners make and back ends submit.

use arrayvec::ArrayVec;
use ferrotile_device::entry::Value;

use crate::Result;
use crate::runtime::module::Kernel;
use crate::runtime::tensor::Operand;

/// The most arguments that a kernel takes.
pub const MAX_ARGS: usize = 45;

/// One kernel argument.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arg {
    /// The address of a tensor's element.
    Tensor(Operand),
    /// A 64-bit integer, or a null pointer.
    U64(u64),
    /// A 32-bit integer.
    U32(u32),
    /// A float.
    F32(f32),
}

impl Arg {
    /// The value in the low bytes of a word, and how many bytes it takes. Each argument lies at
    /// the next multiple of its size.
    pub fn encode(&self) -> (u64, usize) {
        match *self {
            Self::Tensor(operand) => (operand.address(), 8),
            Self::U64(value) => (value, 8),
            Self::U32(value) => (value.into(), 4),
            Self::F32(value) => (value.to_bits().into(), 4),
        }
    }
}

impl From<Value<Option<Operand>>> for Arg {
    fn from(value: Value<Option<Operand>>) -> Self {
        match value {
            Value::Pointer(operand) => operand.map_or(Self::U64(0), Self::Tensor),
            Value::U64(value) => Self::U64(value),
            Value::U32(value) => Self::U32(value),
            Value::F32(value) => Self::F32(value),
        }
    }
}

/// Which kernel to run, how widely and on what.
#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    /// The kernel.
    pub kernel: Kernel,
    /// Workgroups in each dimension; none is 0.
    pub grid: [u32; 3],
    /// Threads of a workgroup in each dimension.
    pub workgroup: [u32; 3],
    /// Dynamic LDS, or shared memory, for each workgroup.
    pub lds_bytes: u32,
    /// The arguments, in the kernel's order.
    pub args: ArrayVec<Arg, MAX_ARGS>,
    /// The neighbouring workgroups that run together, on a target with a copy engine.
    pub cluster: u32,
    /// For that engine, descriptions of the first two arguments, which are passed in their place.
    pub maps: Option<[TensorMap; 2]>,
}

impl Launch {
    /// A launch of one-dimensional workgroups, in no cluster.
    pub(crate) fn new(
        kernel: Kernel,
        [x, y]: [u32; 2],
        threads: u32,
        lds_bytes: u32,
        args: impl IntoIterator<Item = impl Into<Arg>>,
    ) -> Self {
        let args = args.into_iter().map(Into::into).collect();
        Self {
            kernel,
            grid: [x, y, 1],
            workgroup: [threads, 1, 1],
            lds_bytes,
            args,
            cluster: 1,
            maps: None,
        }
    }

    /// The same launch, `layers` times over along the grid's third dimension.
    pub(crate) fn layered(mut self, layers: u32) -> Self {
        self.grid[2] = layers;
        self
    }
}

/// A tensor of bytes in three dimensions, innermost first, whose parts land in LDS swizzled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TensorMap {
    /// Its shape.
    pub dims: [u32; 3],
    /// Along the outer two.
    pub strides: [u64; 2],
    /// The shape of what one copy takes.
    pub part: [u32; 3],
}

/// What takes each of an operation's launches in turn.
pub(crate) type Visit<'a> = &'a mut dyn FnMut(&Launch) -> Result<()>;

/// The start and length of each piece of `0..len`, none longer than `most`, which fits a `u32`.
pub(crate) fn pieces(len: u64, most: u64) -> impl Iterator<Item = (u64, u32)> {
    (0..len).step_by(most as usize).map(move |start| (start, most.min(len - start) as u32))
}
