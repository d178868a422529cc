//! The launch that ends a product which is split along K.

use ferrotile_device::kernels::gemm::{Finish, Tiling, gather};
use ferrotile_device::matrix::Floats;
use ferrotile_device::target::Target;

use crate::runtime::launch::Launch;
use crate::{Result, catalogue};

/// Writes the `finish` of the sum of some f32 `parts` to `c`. The tiling has the rows and the columns, and a tile along K
/// for each part.
pub(super) fn sum_parts(
    parts: Floats,
    c: Floats,
    finish: Finish,
    tiling: Tiling,
    target: Target,
) -> Result<Launch> {
    let policy = gather::Instance.design().policy;
    let [height, width] = policy.tile;
    let workgroups = tiling.rows.div_ceil(height) * tiling.columns.div_ceil(width);
    let given = (gather::Args { parts, c, finish }, Tiling { height, width, workgroups, ..tiling });
    let kernel = catalogue::kernel(gather::INSTANCES, gather::Instance)?;
    Ok(Launch::new(kernel, [workgroups, 1], policy.threads(target), 0, given))
}
