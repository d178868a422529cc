//! Turns a cast between layouts into kernel launches.

use std::array;

use ferrotile_device::abi::Threads;
use ferrotile_device::kernels::cast::reorder::{
    AXES, Args, Axis, INSTANCES, Instance, MAX_LEN, Step, TILED_AXES, WORKGROUP,
};
use ferrotile_device::target::MAX_WINDOW_OFFSET;

use super::Reorder;
use super::regions::{Part, Region, locate};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::{Launch, Visit};
use crate::{Result, catalogue};

/// A tile has up to 2^12 elements, which spreads the cost of finding it...
const LARGE_TILE_BITS: u32 = 12;
/// ...but only 2^10, what a workgroup takes at once, until there are this many to share out.
const SMALL_TILE_BITS: u32 = 10;
const MANY_ELEMENTS: u64 = 1 << 21;

/// A side this long is worth having, however much of the last tile it leaves idle.
const MIN_RUN: u64 = 32;

/// Calls `visit` on each launch.
pub(crate) fn launches(reorder: &Reorder, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
    reorder.parts(&mut |part| match part {
        Part::Packed(packed) => super::launches::launches(&packed, gpu, visit),
        Part::Strided(region) => split(reorder, region, gpu, visit),
    })
}

/// Launches `region`, in pieces if it has too many axes or tiles.
fn split(reorder: &Reorder, region: &Region, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
    let len = |at: usize| region.axes[at].len;
    let halved = if region.axes.len() > AXES {
        (0..region.axes.len()).min_by_key(|&at| len(at))
    } else {
        let tiling = Tiling::new(reorder, region);
        let [most, _] = gpu.largest_grid(WORKGROUP, u64::MAX);
        if tiling.count() <= most && region.axes.iter().all(|axis| axis.len <= MAX_LEN) {
            return visit(&launch(reorder, region, &tiling)?);
        }
        (0..region.axes.len()).max_by_key(|&at| len(at))
    };
    let at = halved.expect("a region with no axis is one tile");
    [0..len(at) / 2, len(at) / 2..len(at)]
        .into_iter()
        .try_for_each(|half| split(reorder, &region.slice(at, half), gpu, visit))
}

/// A region's axes in the kernel's order, and the base-2 logarithm of a tile's side along each.
struct Tiling {
    axes: [Axis; AXES],
    bits: [u32; AXES],
}

impl Tiling {
    /// Neighbouring threads follow y, so stores coalesce. If x runs another way, half of the tile's
    /// bits go to that axis, so that a workgroup uses the whole of the cache lines that it loads.
    fn new(reorder: &Reorder, region: &Region) -> Self {
        let axes = array::from_fn(|at| region.axes.get(at).copied().unwrap_or(Axis::UNIT));
        let mut tiling = Self { axes, bits: [0; AXES] };
        let elements: u64 = region.axes.iter().map(|axis| axis.len).product();
        let all = if elements < MANY_ELEMENTS { SMALL_TILE_BITS } else { LARGE_TILE_BITS };
        if let Some(densest @ 1..) = region.densest_in_x() {
            let at = densest.min(TILED_AXES - 1);
            tiling.axes[at..=densest].rotate_right(1);
            tiling.grow(reorder, at, all / 2, false);
        }
        // At first a side stops short rather than leave much of the last tile idle.
        for only_snug in [true, false] {
            (0..TILED_AXES).for_each(|at| tiling.grow(reorder, at, all, only_snug));
        }
        tiling
    }

    /// Doubles side `at` while the tile has under `limit` bits and fits a window. With
    /// `only_snug`, the tiles may overrun the axis by an eighth at most.
    fn grow(&mut self, reorder: &Reorder, at: usize, limit: u32, only_snug: bool) {
        let Axis { len, step } = self.axes[at];
        let bytes = |step: u64, bits: u32| step.saturating_mul(bits.div_ceil(8).into());
        let stride =
            bytes(step.x, reorder.x.dtype.bits()).max(bytes(step.y, reorder.y.dtype.bits()));
        let reach = MAX_WINDOW_OFFSET / (TILED_AXES as u64 + 1);
        while self.bits.iter().sum::<u32>() < limit && 1 << self.bits[at] < len {
            let side = 2u64 << self.bits[at];
            let spare = len.wrapping_neg() % side;
            let is_snug = side <= MIN_RUN || 8 * spare <= len;
            if only_snug && !is_snug || stride.saturating_mul(side - 1) > reach {
                return;
            }
            self.bits[at] += 1;
        }
    }

    fn count(&self) -> u64 {
        self.axes.iter().zip(self.bits).map(|(axis, bits)| axis.len.div_ceil(1 << bits)).product()
    }
}

fn launch(reorder: &Reorder, region: &Region, tiling: &Tiling) -> Result<Launch> {
    let ((x, x_odd), (y, y_odd)) =
        (locate(reorder.x, region.start.x), locate(reorder.y, region.start.y));
    let index = reorder.first_index.wrapping_add(region.start.index);
    let args = Args {
        x: (!region.is_padding).then_some(x),
        y: Some(y),
        origin: Step { x: x_odd.into(), y: y_odd.into(), index },
        conversion: reorder.conversion,
        tile: u32::from_le_bytes(array::from_fn(|at| tiling.bits[at] as u8)),
        steps: tiling.axes.map(|axis| axis.step),
        lens: tiling.axes.map(|axis| axis.len as u32),
    };
    let kernel = catalogue::kernel(INSTANCES, Instance)?;
    Ok(Launch::new(kernel, [tiling.count() as u32, 1], WORKGROUP, 0, (args, Threads {})))
}

#[cfg(test)]
mod tests {
    use ferrotile_device::format::{Codec, Conversion};

    use super::*;
    use crate::internal::Target;
    use crate::runtime::launch::Arg;
    use crate::runtime::tensor::Operand;
    use crate::{DataType, TensorDesc};

    /// The first byte of y and the number of elements of each launch, from `strides` to packed.
    fn pieces(dims: &[usize], strides: &[usize], limit: u32) -> Vec<(u64, u64)> {
        let (dtype, codec) = (DataType::U8, Codec::of(DataType::U8));
        let operand = Operand { name: "", dtype, base: 256, offset: 0 };
        let reorder = Reorder {
            x: operand,
            y: operand,
            x_desc: TensorDesc::strided(dtype, dims, strides).unwrap(),
            y_desc: TensorDesc::packed(dtype, dims).unwrap(),
            first_index: 0,
            conversion: Conversion { from: codec, to: codec, saturate: true, noise: None },
        };
        let gpu = Gpu {
            target: Target::Gfx942,
            max_workgroups: [limit; 3],
            max_threads: [u32::MAX.into(); 3],
            max_total_threads: u32::MAX.into(),
            compute_units: 304,
        };
        let mut seen = Vec::new();
        launches(&reorder, &gpu, &mut |launch| {
            let Arg::Tensor(y) = launch.args[1] else { panic!("{launch:?}") };
            assert!(launch.grid[0] <= limit);
            seen.push((
                y.offset,
                launch.args.iter().rev().skip(1).take(AXES).map(|len| len.encode().0).product(),
            ));
            Ok(())
        })
        .unwrap();
        seen
    }

    #[test]
    fn launches_are_split_at_the_limits() {
        assert_eq!(pieces(&[64, 64], &[1, 64], 4), [(0, 4096)]);
        assert_eq!(pieces(&[64, 64], &[1, 64], 3), [(0, 2048), (2048, 2048)]);
        assert_eq!(pieces(&[1 << 32], &[2], u32::MAX), [(0, 1 << 31), (1 << 31, 1 << 31)]);
    }
}
