//! Every way in which the planner can tile a product gives the same bits.

use std::collections::HashSet;

use ferrotile::internal::Launch;

use super::*;

/// M, N and the tiles along K. Between them they reach every kernel, tiles that hang over each edge,
/// several tiles for a workgroup, one and two halves of K, and none, one and two folds in each.
/// The first are quick to emulate.
const SHAPES: [[usize; 3]; 11] = [
    [1, 8, 1],
    [270, 264, 2],
    [20, 36, 35],
    [3, 301, 67],
    [16, 9000, 9],
    [61, 520, 113],
    [130, 264, 32],
    [300, 1096, 65],
    [1100, 2312, 3],
    [130, 72, 261],
    [9, 16, 1037],
];

pub(super) fn checks() -> Vec<Check> {
    let mut checks = for_types("same_bits", Tier::Standard, &INPUTS, |device, dtype| {
        cases(device, dtype).try_for_each(|case| agree(device, case, &mut |_, _| true))
    });
    // Few enough launches for a race detector.
    checks.extend(for_types("each_once", Tier::Standard, &INPUTS, |device, dtype| {
        cover(device, dtype, &mut Launched::default())
    }));
    checks.extend(for_types("split", Tier::Standard, &[Bf16, F8E4M3], split));
    checks
}

/// Where two workgroups can share a long K, each tile does so once.
fn split(device: &Device, dtype: DataType) -> Result<()> {
    let mut seen = HashSet::new();
    for m in [5, 136] {
        let case = Case::new(dtype, [m, 200, depth(dtype, 113, 0)]).output(Bf16).class(Class::Rows);
        agree(device, Case { blocks: [dtype != Bf16; 2], ..case.fused() }, &mut |name, _| {
            name.contains("halves 2") && seen.insert(name.split(' ').next().map(str::to_owned))
        })?;
    }
    let has_clusters = device.info().target == Some("sm_90");
    ensure!(seen.is_empty() != has_clusters, "{} kernels split K", seen.len());
    Ok(())
}

/// Checks each choice whose kernel is new. A real GPU starts with a K that takes a ring round.
pub(super) fn cover(device: &Device, dtype: DataType, launched: &mut Launched) -> Result<()> {
    // The ring has a kernel that only 33 to 64 rows take.
    let shapes = if is_real_gpu(device) { 7 } else { 2 };
    let cases =
        Vec::from_iter(cases(device, dtype).take(shapes * if dtype.bits() == 8 { 3 } else { 6 }));
    // RDNA and `sm_80` have kernels that only an f32 result takes.
    let wide = cases.iter().filter(|case| dtype.bits() == 16 && !case.options.fast_accum);
    let wide = wide.map(|case| case.output(F32));
    wide.chain(cases.iter().copied())
        .rev()
        .try_for_each(|case| agree(device, case, &mut |_, launches| launched.record_all(launches)))
}

fn cases(device: &Device, dtype: DataType) -> impl Iterator<Item = Case> {
    let is_real = is_real_gpu(device);
    let shapes = SHAPES.into_iter().take(if is_real { SHAPES.len() } else { 3 });
    shapes.enumerate().flat_map(move |(turn, [m, n, tiles])| {
        // Only fp8 needs more to fold twice. They are past s8's limit, and past where the bound is promised.
        let tiles = if dtype == S8 || dtype.bits() == 16 { tiles.min(261) } else { tiles };
        let case = Case::new(dtype, [m, n, depth(dtype, tiles, 0)])
            .output([Bf16, F16][turn % 2])
            .class(Class::Rows);
        let mut case = Case {
            scale_type: [F32, Bf16][turn / 4 % 2],
            ..if turn % 3 == 0 { case } else { case.fused() }
        };
        case.residual = [None, Some(Bf16), Some(F16), Some(F32)][turn % 4];
        case.ends = [(5, &[0, 3, 29, 29, 60][..]), (7, &[131, 140, 139])]
            .into_iter()
            .find_map(|(at, ends)| (at == turn).then_some(ends));
        let mut fast = if m < 16 && turn > 0 { case.output(F32) } else { case };
        fast.options.fast_accum = true;
        let blocks = Case { blocks: [turn != 4, turn != 5], ..case };
        // A copy engine takes only whole 64s.
        let run = if is_real && turn != 2 { 64 } else { 8 };
        let turned = [case, fast].into_iter().flat_map(move |mut case| {
            (case.shape[1], case.ends) = (n.next_multiple_of(run), None);
            let mut both = case.class(Class::Transposed);
            both.shape = [m.next_multiple_of(run), case.shape[1], case.shape[2] - turn % 2 * 27];
            [case.class(Class::Columns), both]
        });
        let more = if dtype.bits() == 8 { vec![blocks] } else { turned.collect() };
        [case, fast].into_iter().chain(more)
    })
}

/// Checks the planner's choice for rows against float64, and each wanted choice against that.
pub(super) fn agree(
    device: &Device,
    case: Case,
    is_wanted: &mut dyn FnMut(&str, &[Launch]) -> bool,
) -> Result<()> {
    let (mut inputs, mut tensors, mut expected) = (case.inputs()?, case.staged(device)?, vec![]);
    // Its product with some of the other side's scales is subnormal.
    case.find("a_scale").map_or(Ok(()), |at| inputs[at].set(0, &[2e-38]))?;
    let choices = internal::gemm_choices(&case.bind(tensors.views()?), device)?;
    let is_cpu = internal::target(device).is_none();
    ensure!(choices.is_empty() == is_cpu, "{case:?} has {} choices", choices.len());
    for (index, (name, _)) in choices.iter().enumerate() {
        let chosen = Case { choice: Some(index), ..case };
        if is_wanted(name, &internal::launches(&tensors.plan(device, &chosen)?)?) {
            if expected.is_empty() {
                expected = case.class(Class::Rows).check_inputs(device, &inputs)?;
            }
            chosen.ensure_gives(device, &inputs, &expected).with_context(|| name.to_string())?;
        }
    }
    Ok(())
}
