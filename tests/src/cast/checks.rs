//! Every pair of types, known faults, layouts and errors.

use ferrotile::Cast;

use super::inputs::{awkward, near, repeated};
use super::packed::pack;
use super::reference::{code, value};
use super::{Spec, layouts, oracles, stochastic};
use crate::prelude::*;

/// The types that have specialised kernels.
const HOT: [DataType; 7] = [F32, F16, Bf16, F8E4M3, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz];

pub(super) fn all() -> Vec<Check> {
    let mut checks = checks! {
        Quick: known_faults, errors;
        Standard: ragged_lengths, misaligned, one_unusual_value;
        Large: more_than_2_to_the_32_elements = many_elements;
    };
    checks.extend(cast_types().map(|from| {
        let tier = if matches!(from, F32 | F16 | Bf16) { Tier::Quick } else { Tier::Standard };
        Check::new(format!("to_every_type::{from}"), tier, move |device| {
            to_every_type(device, from)
        })
    }));
    checks.extend(grouped([
        ("layouts", layouts::checks()),
        ("oracles", oracles::checks()),
        ("stochastic", stochastic::checks()),
    ]));
    checks
}

/// Launches and verifies every cast kernel.
pub(crate) fn cover(device: &Device, launched: &mut Launched) -> Result<()> {
    for (from, to) in hot_pairs() {
        let codes = awkward(from, to);
        let case = Spec::new(from, to).of_len(codes.len());
        case.check_on(device, &case.holding(&codes), &[], launched)?;
    }
    layouts::cover(device, launched)
}

pub(super) fn cast_types() -> impl Iterator<Item = DataType> {
    DataType::ALL.iter().copied().filter(|&dtype| dtype != DataType::S64)
}

fn hot_pairs() -> impl Iterator<Item = (DataType, DataType)> {
    HOT.into_iter().flat_map(|from| HOT.map(|to| (from, to)))
}

fn to_every_type(device: &Device, from: DataType) -> Result<()> {
    for to in cast_types() {
        let codes = awkward(from, to);
        for spec in Spec::new(from, to).variants() {
            spec.check(device, &codes)?;
        }
    }
    Ok(())
}

/// Answers that were worked out from the formats' definitions, and not by the reference.
fn known_faults(device: &Device) -> Result<()> {
    let (nan, infinity, just_above) = (f64::NAN, f64::INFINITY, 1.0 + power_of_two(-40));
    let encodings: &[(DataType, DataType, &[f64], &[u64])] = &[
        (
            F32,
            F8E4M3Fnuz,
            &[2.1e-22, -0.0, -2.1e-22, nan, 248.0, infinity],
            &[0, 0, 0, 0x80, 0x7F, 0x80],
        ),
        (F32, F8E5M2Fnuz, &[61440.0], &[0x7F]),
        (F32, F8E4M3, &[1.062_500_1, -2.1e-22, -infinity], &[0x39, 0x80, 0x7F]),
        (F32, F8E5M2, &[9.0, 1e9, -infinity], &[0x48, 0x7B, 0xFC]),
        (F32, F4E2M1, &[0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0], &[0, 2, 2, 4, 4, 6, 6]),
        (F32, F4E2M1, &[nan, -infinity], &[0, 0xF]),
        (F32, Bf16, &[1.0 + 3.0 * power_of_two(-9), f32::MAX.into()], &[0x3F81, 0x7F7F]),
        (F32, F16, &[65520.0, infinity], &[0x7BFF, 0x7C00]),
        (F32, E8M0, &[1.49, 1.5, 3.0, -4.0, 0.0, infinity], &[127, 128, 129, 129, 0, 255]),
        (F32, S8, &[0.5, 1.5, -128.5, 127.5, nan], &[0, 2, 0x80, 0x7F, 0]),
        (F32, S32, &[2_147_483_520.0, power_of_two(31)], &[2_147_483_520, 0x7FFF_FFFF]),
        (F32, Boolean, &[-0.0, 1e-45, nan], &[0, 1, 1]),
        // Through the nearest f32, each of these would round down from a tie.
        (F64, F8E4M3, &[1.0625 * just_above], &[0x39]),
        (F64, F16, &[(1.0 + power_of_two(-11)) * just_above], &[0x3C01]),
        (F64, U8, &[2.5 * just_above], &[3]),
        (S32, Bf16, &[power_of_two(30) + power_of_two(22) + 1.0], &[0x4E81]),
    ];
    // Alone an element takes the general kernel, and repeated it fills a vector.
    for copies in [1, 16] {
        for &(from, to, values, expected) in encodings {
            for (&value, &expected) in values.iter().zip(expected) {
                let got = Spec::new(from, to).check(device, &vec![near(from, value); copies])?;
                ensure!(got == vec![expected; copies], "{from} {value:e} to {to} gave {got:#x?}");
            }
        }
        for (from, byte, expected) in [
            (F8E4M3Fnuz, 0x80, nan),
            (F8E4M3Fnuz, 0x40, 1.0),
            (F8E4M3, 0x80, -0.0),
            (F8E4M3, 0x40, 2.0),
        ] {
            let got = value(F32, Spec::new(from, F32).check(device, &vec![byte; copies])?[0]);
            ensure!(identical(got, expected), "{from} {byte:#x} was read as {got}");
        }
    }
    Ok(())
}

/// Pairs that between them have every size of element on each side, and both kinds of kernel.
const SHAPED: [(DataType, DataType); 9] = [
    (F32, Bf16),
    (Bf16, F8E4M3),
    (F8E5M2Fnuz, F32),
    (F8E4M3, F16),
    (F32, F8E4M3Fnuz),
    (F16, F4E2M1),
    (S4, F64),
    (U4, S4),
    (F64, S8),
];

fn ragged_lengths(device: &Device) -> Result<()> {
    for (from, to) in SHAPED {
        for len in (0..=9).chain([511, 512, 513, 1025, 4095, 4100, 8191, 8201]) {
            Spec::new(from, to).seeded(3).of_len(len).check(device)?;
        }
    }
    // Enough for the CPU to use threads, and for the general kernel's threads to loop.
    Spec::new(S8, U4).seeded(3).of_len((1 << 22) + 515).check(device).map(drop)
}

fn misaligned(device: &Device) -> Result<()> {
    for (from, to) in SHAPED {
        for shifts in [[1, 0], [0, 1], [1, 1], [3, 3], [7, 7], [2, 6], [4, 4], [8, 0], [5, 13]] {
            for spec in [Spec::new(from, to), Spec::new(from, to).seeded(5)] {
                for case in [3, 75].map(|len| spec.of_len(len)) {
                    let layouts = shifts.map(Layout::shifted);
                    case.check_on(device, &case.inputs()?, &layouts, &mut Launched::default())?;
                }
            }
        }
    }
    Ok(())
}

/// A kernel that treats a vector of ordinary values specially must notice any other in any place.
fn one_unusual_value(device: &Device) -> Result<()> {
    for (from, to) in hot_pairs() {
        let (ordinary, unusual) = if from.bits() == 8 {
            (0x40, vec![0x7C, 0x7F, 0x80, 0xFF])
        } else {
            let values = [f64::NAN, f64::NEG_INFINITY, from.max(), -1.07 * to.max(), -0.0];
            (near(from, 1.0), values.map(|value| near(from, value)).to_vec())
        };
        // Nine apart, so that eight of them take each place in a vector.
        let spaced = |&code: &u64| [&[code][..], &[ordinary; 8]].concat().repeat(8);
        Spec::new(from, to).check(device, &unusual.iter().flat_map(spaced).collect::<Vec<_>>())?;
    }
    Ok(())
}

fn errors(device: &Device) -> Result<()> {
    let (x, mut y) = (device.zeros::<f32>(64)?, device.zeros::<f32>(64)?);
    let packed = TensorDesc::packed;
    for (from, to, cause) in [
        (packed(F32, &[2, 3])?, packed(F16, &[3, 2])?, "y has shape [3, 2]"),
        (packed(F32, &[2])?, packed(U4, &[2])?.with_offset(1)?, "y starts in the middle of a byte"),
    ] {
        ensure_refused(Cast::new(x.view_as(from)?, y.view_mut_as(to)?).run(device), cause)?;
    }
    Ok(())
}

/// Pieces of a long cast, around each multiple of 2^31, must equal short casts at their indices.
fn many_elements(device: &Device) -> Result<()> {
    const LEN: usize = (1 << 32) + 8195;
    const PIECE: usize = 4096;
    let starts = [0, (1 << 31) - PIECE / 2, (1 << 32) - PIECE / 2, LEN - PIECE];
    for (from, to) in [(Bf16, F8E4M3), (F8E5M2, F4E2M1)] {
        let spec = Spec::new(from, to).seeded(11);
        let [x_desc, y_desc] = [from, to].map(|dtype| TensorDesc::packed(dtype, &[LEN]));
        let (x_desc, y_desc) = (x_desc?, y_desc?);
        let mut x = device.zeros::<u8>(x_desc.storage_bytes())?;
        let mut y = device.zeros::<u8>(y_desc.storage_bytes())?;
        let offset = |dtype: DataType, element: usize| element * dtype.bits() as usize / 8;
        let codes = repeated(from, to, PIECE);
        for start in starts {
            x.write(offset(from, start), &pack(from, &codes))?;
        }
        spec.bind(x.view_as(x_desc)?, y.view_mut_as(y_desc)?).run(device)?;
        for start in starts {
            let expected = Spec { first_index: start as u64, ..spec }.check(device, &codes)?;
            let skipped = if to.bits() == 4 { start % 2 } else { 0 };
            let mut bytes = vec![0; offset(to, PIECE) + skipped];
            y.read(offset(to, start), &mut bytes)?;
            let got: Vec<_> = (0..PIECE).map(|at| code(to, &bytes, skipped + at)).collect();
            ensure!(got == expected, "{from} to {to}: the elements from {start} are wrong");
        }
    }
    Ok(())
}
