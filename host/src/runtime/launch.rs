//! A kernel launch as plain data, which planners make and back ends submit.

use arrayvec::ArrayVec;
pub use ferrotile_device::entry::{Arg, MAX_ARGS};
use ferrotile_device::entry::{Argument, Launched, Writer};

use crate::Result;
use crate::runtime::module::Kernel;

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
    /// A launch of one-dimensional workgroups, in no cluster, of a kernel's `arguments` and its `work`.
    pub(crate) fn new(
        kernel: Kernel,
        grid: [u32; 2],
        threads: u32,
        lds_bytes: u32,
        (arguments, work): (impl Argument, impl Argument),
    ) -> Self {
        Self::written(kernel, grid, threads, lds_bytes, |to| Launched(arguments, work).write(to))
    }

    /// The same, for what `write` gives.
    pub(crate) fn written(
        kernel: Kernel,
        [x, y]: [u32; 2],
        threads: u32,
        lds_bytes: u32,
        write: impl FnOnce(&mut Writer<'_>),
    ) -> Self {
        let mut args = ArrayVec::new();
        Writer::entry(&mut |arg| args.push(arg), write);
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
