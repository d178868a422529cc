//! Strides, alignment, and the tensors around the product.

use ferrotile::Gemm;

use super::*;

const SIZES: [DataType; 2] = [F16, S8];

pub(super) fn checks() -> Vec<Check> {
    [
        for_types("leading_dimensions", Tier::Standard, &SIZES, leading_dimensions),
        for_types("misaligned", Tier::Standard, &SIZES, misaligned),
        for_types("any_strides", Tier::Standard, &SIZES, any_strides),
        for_types("shared_elements", Tier::Standard, &SIZES, shared_elements),
        for_types("epilogues", Tier::Standard, &INPUTS, epilogues),
        vec![
            Check::new("scale_shapes", Tier::Quick, scale_shapes),
            Check::new("absent", Tier::Quick, absent),
        ],
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn base(dtype: DataType) -> Case {
    Case::new(dtype, [35, 72, depth(dtype, 1, 2)])
}

/// The gaps hold NaN, in those that keep the rows aligned and those that do not.
fn leading_dimensions(device: &Device, dtype: DataType) -> Result<()> {
    for (index, gaps) in [[16, 48, 8], [16, 2, 2], [0, 1, 4], [3, 16, 1]].into_iter().enumerate() {
        let mut case = base(dtype).output(OUTPUTS[index % 3]);
        let placement = &mut case.placement;
        [placement.a.line_gap, placement.b.line_gap, placement.c.row_gap] = gaps;
        check_all(device, on_each_kernel(case))?;
    }
    Ok(())
}

/// Each pointer in turn is a few elements off.
fn misaligned(device: &Device, dtype: DataType) -> Result<()> {
    for (tensor, offset) in (0..5).flat_map(|tensor| [1, 2, 4].map(|offset| (tensor, offset))) {
        let mut case = base(dtype).output(OUTPUTS[offset % 3]).fused();
        let placement = &mut case.placement;
        match tensor {
            0 => placement.a.offset = offset,
            1 => placement.b.offset = offset,
            2 => placement.b = Strides { by_column: true, offset, ..placement.b },
            3 => placement.c = Layout::shifted(offset),
            _ => placement.vectors = Layout::shifted(offset),
        }
        check_all(device, scheduled(case))?;
    }
    Ok(())
}

fn any_strides(device: &Device, dtype: DataType) -> Result<()> {
    let strides = [(false, 0), (true, 0), (false, 2), (true, 1)].map(|(by_column, element_gap)| {
        Strides { by_column, element_gap, line_gap: element_gap, offset: 0, flush: true }
    });
    for (a, b) in strides.into_iter().flat_map(|a| strides.map(|b| (a, b))) {
        let mut case = base(dtype);
        (case.placement.a, case.placement.b) = (a, b);
        check_all(device, scheduled(case))?;
    }
    Ok(())
}

/// Inputs that are broadcast along either axis, or whose rows are sliding windows.
fn shared_elements(device: &Device, dtype: DataType) -> Result<()> {
    for strides in [[0, 1], [1, 0], [0, 0], [16, 1], [1, 2]] {
        scheduled(base(dtype).output(F32))
            .try_for_each(|case| case.check_strided(device, &[0, 1], strides))?;
    }
    Ok(())
}

/// Every type of `c` with every bias and every pair of scales, the schedulers taking turns.
fn epilogues(device: &Device, dtype: DataType) -> Result<()> {
    let kinds = [Scale::Absent, Scale::One, Scale::Each];
    let biases = [None].into_iter().chain(OUTPUTS.map(Some));
    let mut schedulers = SCHEDULERS.iter().cycle();
    for (output, bias) in biases.flat_map(|bias| OUTPUTS.map(|output| (output, bias))) {
        let pairs = kinds.into_iter().flat_map(|a| kinds.map(|b| [a, b]));
        // One more than there are pairs, so that the next round pairs them differently.
        let turns: Vec<_> = schedulers.by_ref().take(10).collect();
        for (scales, &scheduler) in pairs.zip(turns) {
            let mut case = Case { bias, scales, ..Case::new(dtype, [5, 14, depth(dtype, 0, 1)]) };
            case.placement.vectors.flush = true;
            case.output(output).scheduler(scheduler).check(device)?;
        }
    }
    Ok(())
}

/// A norm writes its scales as `[M, 1]`, and checkpoints hold a weight's either way round.
fn scale_shapes(device: &Device) -> Result<()> {
    for b_dims in [[6, 1], [1, 6]] {
        Case::new(S8, [5, 6, 16]).output(Bf16).fused().check_edited(device, |inputs| {
            (inputs[3].dims, inputs[4].dims) = (vec![5, 1], b_dims.into());
            Ok(())
        })?;
    }
    Ok(())
}

fn absent(device: &Device) -> Result<()> {
    let (a, mut c) = (device.upload(&[2i8, 3])?, device.zeros::<f32>(1)?);
    let nothing = || a.view_as(TensorDesc::ABSENT);
    let gemm = Gemm::new(a.view(&[1, 2])?, a.view(&[1, 2])?, c.view_mut(&[1, 1])?);
    gemm.bias(nothing()?).a_scale(nothing()?).b_scale(nothing()?).run(device)?;
    let c = c.to_vec()?;
    ensure!(c == [13.0], "with absent scales and bias, c is {c:?}");
    Ok(())
}
