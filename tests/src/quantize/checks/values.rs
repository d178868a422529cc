//! Values at the ends of the ranges, and at ties.

use ferrotile::Block::{Row, Tile};

use super::*;

pub(super) fn checks() -> Vec<Check> {
    checks! {
        Quick: mx_scales_by_each_rule, ends_of_e8m0, special_blocks, special_given_scales;
        Standard: every_bf16_value, quotients_beside_ties, activations_over_all_floats;
    }
}

const SPECIALS: [f64; 12] = [
    0.0,
    -0.0,
    1e-45,
    -3e-39,
    1e-36,
    1e-25,
    -1.0,
    6e4,
    -3.3e38,
    f64::INFINITY,
    f64::NEG_INFINITY,
    f64::NAN,
];

/// The even element is the low half of its byte.
fn mx_scales_by_each_rule(device: &Device) -> Result<()> {
    for (rule, expected) in
        RULES.into_iter().zip([[127, 127, 127], [127, 128, 128], [127, 127, 128]])
    {
        let case = Quantized::new(Bf16, &[3, 32], F4E2M1).mx(rule);
        let x = Array::from_fn(Bf16, &[3, 32], |at| [[5.0, 6.5, 7.0][at / 32], -1.0][at % 2])?;
        let outputs = case.check_with(device, [(0, x)])?;
        ensure!(outputs[1].bytes == expected, "{rule:?} gave {:?}", outputs[1].bytes);
        ensure!(outputs[0].bytes[0] == 0xA6, "5 and -1 became {:#x}", outputs[0].bytes[0]);
    }
    Ok(())
}

fn ends_of_e8m0(device: &Device) -> Result<()> {
    let case = Quantized::new(F32, &[2, 32], F8E4M3).mx(ScaleRule::Floor).undone();
    let outputs = case.check_edited(device, |inputs| {
        inputs[1].bytes = vec![0, 255];
        inputs[0].set(0, &[1.0; 64])
    })?;
    let values = outputs[0].values()?;
    ensure!(values[0] == power_of_two(-127) && identical(values[32], f64::NAN), "{values:?}");
    Ok(())
}

/// Each block has one special value at its peak, and smaller ones beside it.
fn special_blocks(device: &Device) -> Result<()> {
    let value = |at: usize| match (SPECIALS[at / 32], at % 32) {
        (special, 5) => special,
        (special, at) => {
            (if special.is_finite() { special } else { 2.0 }) * (at as f64 - 15.0) / 17.0
        }
    };
    let scalings = SCALES.map(|scale| (scale, ScaleRule::RoundUp)).into_iter();
    let scalings = scalings.chain([(E8M0, ScaleRule::Floor), (E8M0, ScaleRule::Even)]);
    for (turn, (scale, rule)) in scalings.enumerate() {
        for (codes, dtype) in CODES.into_iter().zip(FLOATS.into_iter().cycle().skip(turn)) {
            for (dims, block) in
                [([SPECIALS.len(), 32], Row), ([1, 32 * SPECIALS.len()], Tile(1, 32))]
            {
                let case =
                    Quantized { scale, rule, ..Quantized::new(dtype, &dims, codes).by(block) };
                case.check_with(device, [(0, Array::from_fn(dtype, &dims, value)?)])?;
            }
        }
    }
    Ok(())
}

/// Every special value over every other, and every code times each.
fn special_given_scales(device: &Device) -> Result<()> {
    for (codes, scale) in
        CODES.into_iter().flat_map(|codes| [F32, E8M0].map(|scale| (codes, scale)))
    {
        let case = Quantized { is_given: true, scale, ..Quantized::new(F32, &[12, 264], codes) };
        let mut scales = Array::cycling(scale, &[12, 1], &SPECIALS)?;
        if scale == E8M0 {
            scales.bytes = vec![0, 1, 2, 30, 100, 126, 127, 128, 200, 253, 254, 255];
        }
        let x = Array::cycling(F32, &case.dims, &SPECIALS)?;
        case.check_with(device, [(0, x), (1, scales.clone())])?;
        case.undone().check_with(device, [(1, scales)])?;
    }
    Ok(())
}

/// All 16-bit patterns, in an order in which a block's are near each other in size.
fn every_pattern(dtype: ferrotile::DataType) -> Array {
    let pattern = |at: u16| (at & 0xFC00 | (at & 31) << 5 | at >> 5 & 31).to_le_bytes();
    Array { dtype, dims: vec![64, 1024], bytes: (0..=u16::MAX).flat_map(pattern).collect() }
}

fn every_bf16_value(device: &Device) -> Result<()> {
    for codes in CODES {
        let case = Quantized::new(Bf16, &[64, 1024], codes).by(Tile(1, 32));
        for case in RULES.map(|rule| case.clone().mx(rule)).into_iter().chain([case]) {
            case.check_with(device, [(0, every_pattern(Bf16))])?;
        }
    }
    Ok(())
}

/// A reciprocal alone would put some of these on the wrong side.
fn quotients_beside_ties(device: &Device) -> Result<()> {
    let (dims, mut random) = ([256, 256], fastrand::Rng::with_seed(0));
    for codes in CODES {
        let grid = Grid::of(codes)?;
        let scales: Vec<_> =
            (0..256).map(|_| f64::from(f32::from_bits(random.u32(1..0x7700_0000)))).collect();
        let ties: Vec<_> = (0..64).map(|_| grid.round(grid.max() * random.f64().powi(9))).collect();
        let value = |at: usize| {
            let code = ties[at / 4 % 64];
            let near = ((code + grid.ulp(code) / 2.0) * scales[at / 256]) as f32;
            f64::from([near, near.next_up(), near.next_down(), -near][at % 4])
        };
        let inputs = [Array::from_fn(F32, &dims, value)?, Array::cycling(F32, &[256, 1], &scales)?];
        let case = Quantized { is_given: true, ..Quantized::new(F32, &dims, codes) };
        case.check_with(device, inputs.into_iter().enumerate())?;
    }
    Ok(())
}

fn activations_over_all_floats(device: &Device) -> Result<()> {
    let dims = vec![64, 1024];
    let dense = Array::from_fn(F32, &dims, |at| (at as f64 / 32768.0 - 1.0).powi(3) * 100.0)?;
    for activation in ACTIVATIONS {
        for gate in [every_pattern(F16), every_pattern(Bf16), dense.clone()] {
            let case = Gated { dtype: gate.dtype, dims: dims.clone(), activation };
            case.check_with(device, [(0, gate)])?;
        }
    }
    Ok(())
}
