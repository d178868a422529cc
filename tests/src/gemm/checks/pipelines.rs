//! Every way in which a pipeline fills, runs and drains.

use std::collections::HashSet;

use ferrotile::{Gemm, TailNumber, f16};

use super::*;

/// Past twice the deepest prefetch.
const MOST_TILES: usize = 18;

pub(super) fn checks() -> Vec<Check> {
    let mut checks = for_types("each_kernel", Tier::Quick, &INPUTS, |device, dtype| {
        let n = Class::width(device, dtype, 22);
        check_all(device, on_each_kernel(Case::new(dtype, [19, n, depth(dtype, 2, 3)])))
    });
    for &scheduler in SCHEDULERS {
        for class in Class::ALL {
            let name = format!("k_tiles::{scheduler}::{class:?}").to_lowercase();
            checks.extend(for_types(&name, Tier::Standard, &INPUTS, move |device, dtype| {
                k_tiles(device, Case::new(dtype, [0; 3]).class(class).scheduler(scheduler), class)
            }));
        }
    }
    checks.extend(for_types("k_tiles::fast_accum", Tier::Standard, &INPUTS, |device, dtype| {
        let mut case = Case::new(dtype, [0; 3]).scheduler(GemmPipelineScheduler::Intrawave);
        case.options.fast_accum = true;
        let classes = [Class::Rows, Class::Columns];
        classes.into_iter().try_for_each(|class| k_tiles(device, case.class(class), class))
    }));
    checks.extend(for_types("folds", Tier::Standard, &[Bf16, S8], folds));
    checks.push(Check::new("every_tail_number", Tier::Standard, every_tail_number));
    checks.push(Check::new("choice", Tier::Quick, choice));
    checks
}

/// The types of `c` take turns, because they fold their sums at different intervals.
fn k_tiles(device: &Device, case: Case, class: Class) -> Result<()> {
    // Where it costs nothing, every wave of several workgroups has work.
    let ([m, n], dtype) = (if is_real_gpu(device) { [270, 278] } else { [19, 22] }, case.dtype);
    let n = Class::width(device, dtype, n);
    let sample = Case { shape: [m, n, depth(dtype, 1, 1)], ..case };
    for launch in sample.launches(device)? {
        let name = launch.kernel.name();
        ensure!(Class::of_kernel(name) == class, "{sample:?} takes {name}");
    }
    for tiles in 0..=MOST_TILES {
        let whole = depth(dtype, tiles, 0);
        let cut =
            depth(dtype, 0, 1 + tiles % 7) + usize::from(class == Class::Any) * (1 + tiles % 5);
        for (turn, k) in [Some(whole), whole.checked_sub(cut)].into_iter().flatten().enumerate() {
            let output = [F32, Bf16][(tiles + turn) % 2];
            Case { shape: [m, n, k], seed: k as u64, ..case }.output(output).check(device)?;
        }
    }
    Ok(())
}

/// Around the intervals at which partial sums move to their second level.
fn folds(device: &Device, dtype: DataType) -> Result<()> {
    for (tiles, output) in
        [16, 17, 32, 33, 64, 65, 66, 129].into_iter().flat_map(|n| [(n, F32), (n, Bf16)])
    {
        let case = Case::new(dtype, [5, 6, depth(dtype, tiles, 0)]).output(output);
        check_all(device, scheduled(case))?;
    }
    Ok(())
}

/// Unasked, a decoding step streams `b`, and a large product takes the largest tiles.
fn choice(device: &Device) -> Result<()> {
    use GemmPipelineScheduler::{Interwave, Intrawave};

    for ([m, n], wanted) in
        [([16, 8192], Interwave), ([1, 28672], Interwave), ([4096, 4096], Intrawave)]
    {
        let (a, b) = (device.zeros::<f16>(m * 8)?, device.zeros::<f16>(n * 8)?);
        let mut c = device.zeros::<f16>(m * n)?;
        let product = Gemm::new(a.view(&[m, 8])?, b.view(&[n, 8])?, c.view_mut(&[m, n])?);
        let chosen = product.pipeline(device)?.map(|pipeline| pipeline.scheduler);
        ensure!(chosen == internal::target(device).map(|_| wanted), "{m} x {n} takes {chosen:?}");
    }
    Ok(())
}

/// Runs the shortest product for each tail of each scheduler, with and without a hot loop.
fn every_tail_number(device: &Device) -> Result<()> {
    let mut seen = HashSet::new();
    let depths = (0..=2 * MOST_TILES).map(|tiles| depth(F16, tiles, 0));
    for case in depths.flat_map(|k| on_each_kernel(Case::new(F16, [3, 4, k]))) {
        let pipeline = case.bind(case.staged(device)?.views()?).pipeline(device)?;
        if internal::target(device).is_none() {
            ensure!(pipeline.is_none(), "the CPU has the pipeline {pipeline:?}");
            continue;
        }
        let pipeline = pipeline.context("a GPU has no pipeline")?;
        ensure!(
            Some(pipeline.scheduler) == case.options.scheduler
                && pipeline.k_tiles == case.shape[2].div_ceil(pipeline.tile[2])
                && pipeline.tile[2] == depth(F16, 1, 0)
                && 2 * pipeline.prefetch_stages < MOST_TILES,
            "{pipeline:?} does not suit {case:?}"
        );
        if seen.insert((pipeline.tail, pipeline.scheduler, pipeline.has_hot_loop)) {
            case.check(device)?;
        }
    }
    let is_missed = |tail: &&TailNumber| !seen.iter().any(|(reached, ..)| reached == *tail);
    let missed: Vec<_> = TailNumber::ALL.iter().filter(is_missed).collect();
    ensure!(
        missed.is_empty() || internal::target(device).is_none(),
        "no product ends in {missed:?}"
    );
    Ok(())
}

/// Plans every type, layout and scheduler, with and without folds, and checks each new kernel.
pub(crate) fn cover(device: &Device, launched: &mut Launched) -> Result<()> {
    for dtype in INPUTS.map(|dtype| native_type(device, dtype)) {
        super::choices::cover(device, dtype, launched)?;
        if dtype.bits() == 16 {
            super::split::cover(device, dtype, launched)?;
        }
        for (fast_accum, has_blocks) in [(false, false), (true, false), (false, dtype.bits() == 8)]
        {
            let mut case =
                Case { blocks: [has_blocks; 2], ..Case::new(dtype, [130, 72, depth(dtype, 1, 1)]) };
            case.options.fast_accum = fast_accum;
            for case in on_each_kernel(case) {
                if launched.record_all(&case.launches(device)?) {
                    case.check(device)?;
                }
            }
        }
    }
    Ok(())
}
