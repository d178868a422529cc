//! Blocks, widths and layouts.

use ferrotile::Block;
use ferrotile::Block::{Row, Tensor, Tile};

use super::*;

/// A shape for each way that the planner has to a block's scale.
const BLOCKS: [(&str, &[usize], Block); 16] = [
    ("short_rows", &[3, 5, 40], Row),
    ("row", &[3, 9000], Row),
    ("row_past_a_workgroup", &[2, 33002], Row),
    ("groups", &[2, 9100], Tile(1, 128)),
    ("small_groups", &[5, 72], Tile(1, 16)),
    ("odd_groups", &[3, 350], Tile(1, 100)),
    ("groups_past_a_workgroup", &[2, 70000], Tile(1, 33000)),
    ("tiles", &[2, 130, 264], Tile(128, 128)),
    ("odd_tiles", &[2, 7, 50], Tile(3, 18)),
    ("flat_tiles", &[5, 4100], Tile(2, 4096)),
    ("tiles_past_a_workgroup", &[300, 260], Tile(256, 256)),
    ("columns", &[1100, 6], Tile(usize::MAX, 2)),
    ("vector", &[300], Tile(4, 32)),
    ("tensor", &[3, 4, 1000], Tensor),
    ("small_tensor", &[6, 10], Tensor),
    ("tall_tensor", &[17000, 2], Tensor),
];

pub(super) fn checks() -> Vec<Check> {
    let blocks = BLOCKS.into_iter().enumerate().map(|(turn, (name, dims, block))| {
        Check::new(format!("blocks::{name}"), Tier::Quick, move |device| {
            blocks(device, dims, block, turn)
        })
    });
    let others = [
        Check::new("edge_blocks_stand_alone", Tier::Standard, edge_blocks_stand_alone),
        Check::new("empty", Tier::Quick, empty),
        Check::new("every_column_is_gated", Tier::Quick, every_column_is_gated),
        Check::new("twins", Tier::Quick, twins),
        Check::new("usual_ways", Tier::Standard, usual_ways),
        Check::new("property", Tier::Standard, property),
        Check::new("more_pieces_than_a_grid_has", Tier::Large, |device| {
            Quantized::new(Bf16, &[2, 66000 * 6], S8).by(Tile(1, 6)).check(device).map(drop)
        }),
    ];
    blocks.chain(others).collect()
}

fn blocks(device: &Device, dims: &[usize], block: Block, turn: usize) -> Result<()> {
    let mut draw = Draw::new(turn as u64);
    let case = |at: usize| Quantized {
        scale: SCALES[(turn + at) % 4],
        ..Quantized::new(FLOATS[(turn + at) % 3], dims, CODES[(turn + at) % 6]).by(block)
    };
    case(0).check_layouts(device, &draw.layouts(3))?;
    case(1).gated(ACTIVATIONS[turn % 3]).check_layouts(device, &draw.layouts(4))?;
    Quantized { is_given: true, ..case(2) }.check_layouts(device, &draw.layouts(3))?;
    case(3).undone().check_layouts(device, &draw.layouts(3))
}

/// DeepSeek has a weight of 576 rows, in blocks of 128.
fn edge_blocks_stand_alone(device: &Device) -> Result<()> {
    let case = Quantized::new(Bf16, &[576, 7168], F8E4M3).by(Tile(128, 128));
    let outputs = case.check_edited(device, |inputs| inputs[0].set(511 * 7168, &[448.0; 7168]))?;
    let scales = outputs[1].values()?;
    ensure!(outputs[1].dims == [5, 56], "the scales have shape {:?}", outputs[1].dims);
    ensure!(
        scales[3 * 56..4 * 56] == [1.0; 56] && scales[4 * 56..].iter().all(|&scale| scale < 0.03)
    );
    Ok(())
}

/// A block with no elements has the least scale.
fn empty(device: &Device) -> Result<()> {
    for dims in [&[0, 8][..], &[3, 0], &[2, 0, 4], &[0]] {
        for block in [Row, Tensor, Tile(2, 2)] {
            let case = Quantized::new(F16, dims, F8E4M3).by(block);
            case.check(device)?;
            case.undone().check(device)?;
        }
        Gated { dtype: F32, dims: dims.into(), activation: Activation::Silu }.check(device)?;
    }
    Ok(())
}

fn every_column_is_gated(device: &Device) -> Result<()> {
    let mut draw = Draw::new(0);
    for width in [1, 768, 1001, 8200] {
        for (dtype, activation) in
            FLOATS.into_iter().zip(ACTIVATIONS.into_iter().cycle().skip(width))
        {
            let case = Gated { dtype, dims: vec![2, 2, width], activation };
            case.check_layouts(device, &draw.layouts(3))?;
        }
    }
    Ok(())
}

fn twins(device: &Device) -> Result<()> {
    let mut draw = Draw::new(0);
    for (turn, [ocp, fnuz]) in [[F8E4M3, F8E4M3Fnuz], [F8E5M2, F8E5M2Fnuz]].into_iter().enumerate()
    {
        for types in [[ocp, fnuz], [fnuz, ocp]] {
            for (scale, width) in SCALES.into_iter().cycle().skip(turn).zip([48, 1, 333, 17008]) {
                let case = Converted {
                    types,
                    scale,
                    dims: vec![if width < 300 { 300 } else { 2 }, width],
                };
                case.check_layouts(device, &draw.layouts(4))?;
            }
        }
    }
    Ok(())
}

/// A case for each kernel that has a way to quantise compiled in.
fn usual(device: &Device) -> impl Iterator<Item = Quantized> {
    let (fp8, mut cases) = (device.native_e4m3(), Vec::new());
    for (turn, (dtype, is_long)) in
        [(F16, false), (F16, true), (Bf16, false), (Bf16, true)].into_iter().enumerate()
    {
        let dims = if is_long { [1, 32800] } else { [7, 416] };
        let to = |codes| Quantized::new(dtype, &dims, codes);
        let plain = [
            Quantized { dims: if is_long { vec![4, 8200] } else { dims.into() }, ..to(fp8) },
            to(fp8).by(Tile(1, 128)),
            Quantized { is_given: true, ..to(fp8).by(Tensor) },
            to(F8E4M3).mx(RULES[turn % 3]),
            to(F4E2M1).mx(RULES[(turn + 1) % 3]),
        ];
        cases.extend(plain.clone().map(|case| case.gated(ACTIVATIONS[turn % 3])));
        cases.extend(plain);
    }
    cases.into_iter()
}

/// Those kernels are the first choice, and must meet every kind of block as the general ones do.
fn usual_ways(device: &Device) -> Result<()> {
    usual(device).try_for_each(|case| {
        let is_f16 = case.dtype == F16;
        let odd = [
            0.0,
            if is_f16 { 2e-7 } else { 2e-39 },
            if is_f16 { 6e4 } else { 3e38 },
            f64::INFINITY,
            f64::NAN,
        ];
        let apart = if case.dims[0] == 7 { 416 } else { 2048 };
        let edit = |inputs: &mut [Array]| {
            (0..5).try_for_each(|at| {
                inputs[0].set(at * apart, &vec![odd[at]; if at < 2 { 416 } else { 1 }])
            })
        };
        case.check_edited(device, edit).map(drop)
    })
}

fn property(device: &Device) -> Result<()> {
    (0..300).try_for_each(|seed| {
        let mut draw = Draw::new(seed);
        let (codes, scale) = (draw.pick(&CODES), draw.pick(&SCALES));
        let unit = draw.pick(&[1, 8, 128]).max(8 / codes.bits() as usize);
        let width = unit * draw.0.usize(1..=1500 / unit);
        let dims = [draw.0.usize(1..3), draw.0.usize(1..7), width];
        let any = unit * draw.0.usize(1..5);
        let columns = draw.pick(&[8, 32, 64, 128, 256, any]);
        let blocks = [Row, Tensor, Tile(1, columns), Tile(draw.0.usize(1..8), columns)];
        let case = Quantized {
            scale,
            rule: if scale == E8M0 { draw.pick(&RULES) } else { ScaleRule::default() },
            max: draw.one_in(5).then(|| draw.pick(&[1.0, 3.0, 4.0])),
            is_given: draw.one_in(4),
            activation: draw.one_in(3).then(|| draw.pick(&ACTIVATIONS)),
            ..Quantized::new(draw.pick(&FLOATS), &dims, codes).by(draw.pick(&blocks))
        };
        let layouts = draw.layouts(4);
        if draw.one_in(4) {
            case.undone().check_layouts(device, &layouts)
        } else {
            case.check_layouts(device, &layouts)
        }
    })
}

/// Reaches each kernel: with few vectors and with many, aligned and not.
pub(crate) fn cover(device: &Device, launched: &mut Launched) -> Result<()> {
    fn check(
        case: &impl Checked,
        shift: usize,
        device: &Device,
        launched: &mut Launched,
    ) -> Result<()> {
        case.check_on(device, &case.inputs()?, &[Layout::shifted(shift)], launched).map(drop)
    }
    for dtype in FLOATS {
        for (width, shift) in [(64, 0), (9000, 0), (64, 1)] {
            let case = Quantized::new(dtype, &[2, 2 * width], F8E5M2).by(Tile(1, width));
            check(&case, shift, device, launched)?;
            check(&case.clone().gated(Activation::Silu), shift, device, launched)?;
            check(&case.undone(), shift, device, launched)?;
            let gated = Gated { dtype, dims: vec![2, 4 * width], activation: Activation::Silu };
            check(&gated, shift, device, launched)?;
        }
    }
    usual(device).try_for_each(|case| check(&case, 0, device, launched))?;
    let twins = Converted { types: [F8E4M3, F8E4M3Fnuz], scale: F32, dims: vec![2, 160] };
    (0..2).try_for_each(|shift| check(&twins, shift, device, launched))
}
