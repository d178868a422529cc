//! Empty, ragged and many-tiled shapes.

use std::collections::BTreeSet;

use ferrotile::{Gemm, f16};

use super::*;

/// One token through a layer whose K fills no vector.
const DECODE: [usize; 3] = [1, 5120, 10001];

pub(super) fn checks() -> Vec<Check> {
    let mut checks = vec![
        Check::new("empty", Tier::Quick, empty),
        Check::new("no_depth", Tier::Quick, no_depth),
        Check::new("ones", Tier::Quick, ones),
        Check::new("many_tiles", Tier::Standard, many_tiles),
        Check::new("1x5120x10001", Tier::Standard, |device| {
            check_all(device, [Case::new(F16, DECODE)])
        }),
    ];
    checks.extend(SCHEDULERS.iter().map(|&scheduler| {
        Check::new(format!("1x5120x10001::{scheduler}"), Tier::Large, move |device| {
            check_all(device, [Case::new(Bf16, DECODE).scheduler(scheduler)])
        })
    }));
    checks.extend(for_types("ragged", Tier::Standard, &INPUTS, ragged));
    checks.extend(for_types("tile_edges", Tier::Standard, &[F16, S8], tile_edges));
    checks
}

fn empty(device: &Device) -> Result<()> {
    for shape in [[0, 8, 64], [8, 0, 64], [0, 0, 0], [0, 3, 0]] {
        let case = Case::new(F16, shape).fused();
        case.check(device)?;
        ensure!(case.launches(device)?.is_empty(), "{case:?} makes a launch");
    }
    // No walk along the other side, however long.
    let (input, mut output) = (device.zeros::<f16>(0)?, device.zeros::<f16>(0)?);
    for [m, n] in [[0, usize::MAX], [usize::MAX, 0]] {
        Gemm::new(input.view(&[m, 0])?, input.view(&[n, 0])?, output.view_mut(&[m, n])?)
            .run(device)?;
    }
    Ok(())
}

/// With K = 0, `c` is the bias or zeros.
fn no_depth(device: &Device) -> Result<()> {
    for plain in [F16, S8].into_iter().flat_map(|dtype| scheduled(Case::new(dtype, [3, 70, 0]))) {
        let (zeros, fused) = (plain.check(device)?, plain.fused());
        plain.explaining(|| ensure_values(&zeros[0], &[0.0], 0.0))?;
        let bias = fused.inputs()?[2].bytes.repeat(3);
        ensure!(fused.check(device)?[0].bytes == bias, "{fused:?} does not give the bias");
    }
    Ok(())
}

/// A kernel that reads `c`, which is full of NaN, or drops the end of K does not give 7.
fn ones(device: &Device) -> Result<()> {
    for case in [F16, Bf16, S8].into_iter().flat_map(|dtype| scheduled(Case::new(dtype, [3, 5, 7])))
    {
        let c = case
            .check_edited(device, |inputs| inputs.iter_mut().try_for_each(|it| it.map(|_| 1.0)))?;
        case.explaining(|| ensure_values(&c[0], &[7.0], 0.0))?;
    }
    Ok(())
}

fn ragged(device: &Device, dtype: DataType) -> Result<()> {
    for shape in [[1, 1, 1], [1, 67, 3], [67, 1, 130], [2, 3, 257], [37, 131, 75], [257, 9, 17]] {
        for class in [Class::Rows, Class::Columns] {
            check_all(device, scheduled(Case::new(dtype, shape).fused().class(class)))?;
        }
    }
    Ok(())
}

/// M and N on both sides of every tile's size, for each kernel.
fn tile_edges(device: &Device, dtype: DataType) -> Result<()> {
    let edges = [[31, 66], [33, 62], [64, 128], [127, 130], [129, 258], [256, 256], [257, 126]];
    for (index, [m, n]) in edges.into_iter().enumerate() {
        for n in BTreeSet::from([n, Class::width(device, dtype, n)]) {
            let case = Case::new(dtype, [m, n, depth(dtype, 1, 1)]).output([F32, Bf16][index % 2]);
            check_all(device, on_each_kernel(case.fused()))?;
        }
    }
    Ok(())
}

/// Workgroups take tiles in an order of their own. One that is missed keeps its poison.
fn many_tiles(device: &Device) -> Result<()> {
    let mut shapes = vec![[2310, 650], [3, 9000], [9000, 6], [770, 1160]];
    if is_real_gpu(device) {
        shapes.push([4400, 2700]);
    }
    check_all(device, shapes.into_iter().flat_map(|[m, n]| scheduled(Case::new(F16, [m, n, 8]))))
}
