//! Bit-for-bit agreement with `half` and `microfloat`, on every value or tie.

use ferrotile::{bf16, f16};
use microfloat::{f4e2m1fn, f8e4m3fn, f8e4m3fnuz, f8e5m2, f8e5m2fnuz, f8e8m0fnu};

use super::Spec;
use super::inputs::{beside, every_code, ties};
use super::reference::value;
use crate::prelude::*;

const SMALL: [DataType; 6] = [F8E4M3, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz, F4E2M1, E8M0];

pub(super) fn checks() -> Vec<Check> {
    let mut checks = Vec::new();
    for from in [F16, Bf16].into_iter().chain(SMALL) {
        let tier = if from.bits() == 16 { Tier::Standard } else { Tier::Quick };
        checks.push(Check::new(format!("every_code::{from}"), tier, move |device| {
            let mut destinations = [F32, F16, Bf16].into_iter().chain(SMALL);
            destinations.try_for_each(|to| compare(device, from, to, &every_code(from)))
        }));
    }
    for to in [F16, Bf16].into_iter().chain(SMALL) {
        let tier = if to.bits() == 16 { Tier::Standard } else { Tier::Quick };
        checks.push(Check::new(format!("every_tie::{to}"), tier, move |device| {
            compare(device, F32, to, &beside(F32, &ties(to)))
        }));
    }
    checks
}

fn compare(device: &Device, from: DataType, to: DataType, codes: &[u64]) -> Result<()> {
    for saturate in [true, false] {
        let spec = Spec { saturate, ..Spec::new(from, to) };
        for (&code, got) in codes.iter().zip(spec.check(device, codes)?) {
            let exact = value(from, code) as f32;
            let expected = oracle(to, exact, saturate);
            // The reference has already required the one NaN, where the oracles have many.
            ensure!(
                got == expected || (value(to, got).is_nan() && value(to, expected).is_nan()),
                "{spec:?}: {exact:e} became {got:#x}, but the oracle gives {expected:#x}"
            );
        }
    }
    Ok(())
}

fn oracle(to: DataType, exact: f32, saturate: bool) -> u64 {
    let (lowest, max) = (to.lowest() as f32, to.max_f32());
    let exact = match to {
        E8M0 if saturate && exact.is_finite() => exact.abs().clamp(lowest, max),
        _ if saturate && exact.is_finite() => exact.clamp(lowest, max),
        // microfloat 0.1.3 overflows on this tie, although 448 is the even neighbour.
        F8E4M3 if exact.abs() == 464.0 => max.copysign(exact),
        // It has no mode in which e8m0 overflows.
        E8M0 if exact >= 1.5 * max => f32::NAN,
        _ => exact,
    };
    match to {
        F16 => f16::from_f32(exact).to_bits().into(),
        Bf16 => bf16::from_f32(exact).to_bits().into(),
        F8E4M3 => f8e4m3fn::from_f32(exact).to_bits().into(),
        F8E5M2 => f8e5m2::from_f32(exact).to_bits().into(),
        F8E4M3Fnuz => f8e4m3fnuz::from_f32(exact).to_bits().into(),
        F8E5M2Fnuz => f8e5m2fnuz::from_f32(exact).to_bits().into(),
        // OCP leaves a NaN's result open. microfloat takes -0.
        F4E2M1 if exact.is_nan() => 0,
        F4E2M1 => f4e2m1fn::from_f32(exact).to_bits().into(),
        E8M0 => f8e8m0fnu::from_f32(exact).to_bits().into(),
        _ => exact.to_bits().into(),
    }
}

#[cfg(test)]
mod tests {
    use ferrotile::{F4E2M1, F8E4M3, F8E4M3Fnuz, F8E4M3Ieee, F8E5M2, F8E5M2Fnuz};

    use super::{DataType, bf16, f16};
    use crate::number::identical;

    macro_rules! assert_agree {
        ($ours:ty, $theirs:ty, $codes:expr) => {
            let values: Vec<f32> =
                (0..=$codes).map(|code| <$theirs>::from_bits(code).to_f32()).collect();
            for (code, &value) in (0..=$codes).zip(&values) {
                let ours = <$ours>::from_bits(code);
                for decoded in [ours.to_f32(), ours.to_f16().to_f32(), ours.to_bf16().to_f32()] {
                    assert!(identical(decoded.into(), value.into()), "{code:#x}");
                }
                assert_eq!(ours == ours, !value.is_nan());
            }
            let max = <$theirs>::MAX.to_f32();
            let halves = (0..=u16::MAX).flat_map(|bits| {
                let (half, brain) = (f16::from_bits(bits), bf16::from_bits(bits));
                [
                    (half.to_f32(), <$ours>::from_f16(half)),
                    (brain.to_f32(), <$ours>::from_bf16(brain)),
                ]
            });
            let ties = values.windows(2).map(|pair| pair[0].midpoint(pair[1]));
            let ties = ties.flat_map(|tie| [tie.next_down(), tie.next_up()]);
            for (value, ours) in halves.chain(ties.map(|value| (value, <$ours>::from_f32(value)))) {
                let clamped = if value.is_finite() { value.clamp(-max, max) } else { value };
                let theirs = <$theirs>::from_f32(clamped).to_f32();
                // Without a NaN, the two choose different zeros for one.
                let theirs = if value.is_nan() { theirs.abs() } else { theirs };
                assert!(identical(ours.to_f32().into(), theirs.into()), "{value:e}");
            }
        };
    }

    #[test]
    fn the_rust_types_agree_with_microfloat() {
        assert_agree!(F8E4M3, microfloat::f8e4m3fn, 255);
        assert_agree!(F8E5M2, microfloat::f8e5m2, 255);
        assert_agree!(F8E4M3Fnuz, microfloat::f8e4m3fnuz, 255);
        assert_agree!(F8E5M2Fnuz, microfloat::f8e5m2fnuz, 255);
        assert_agree!(F8E4M3Ieee, microfloat::f8e4m3, 255);
        assert_agree!(F4E2M1, microfloat::f4e2m1fn, 15);
    }

    #[test]
    fn the_rust_types_overflow_and_round_as_asked() {
        let with =
            |value, saturate, random| F8E4M3Ieee::from_f32_with(value, saturate, random).to_f32();
        assert_eq!([with(247.9, false, None), with(248.0, true, None)], [240.0; 2]);
        assert_eq!(with(-248.0, false, None), f32::NEG_INFINITY);
        // A quarter of the way from 1 to 1.125.
        assert_eq!(
            [0xBFFF_FFFF, 0xC000_0000].map(|bits| with(1.03125, true, Some(bits))),
            [1.0, 1.125]
        );
        assert!(F8E5M2::from_f32(-2.0) < F8E5M2::from_f32(1.0));
        assert_eq!(format!("{:.2}", F4E2M1::from_f32(1.4)), "1.50");
    }

    #[test]
    fn the_limits_of_each_type_are_the_published_ones() {
        let two = crate::number::power_of_two;
        let table = [
            ("DOUBLE", 53, f64::MIN_POSITIVE, f64::MAX, f64::MIN),
            ("float32", 24, two(-126), f32::MAX.into(), f32::MIN.into()),
            ("TF32", 11, two(-126), 2047.0 * two(117), -2047.0 * two(117)),
            ("fp16", 11, two(-14), 65504.0, -65504.0),
            ("bfloat16", 8, two(-126), bf16::MAX.into(), bf16::MIN.into()),
            ("float8_e4m3fn", 4, two(-6), 448.0, -448.0),
            ("F8_E5M2", 3, two(-14), 57344.0, -57344.0),
            ("float8_e4m3fnuz", 4, two(-7), 240.0, -240.0),
            ("e5m2fnuz", 3, two(-15), 57344.0, -57344.0),
            ("fp4", 2, 1.0, 6.0, -6.0),
            ("F8_E8M0", 1, two(-127), two(127), two(-127)),
            ("int32", 31, -two(31), two(31) - 1.0, -two(31)),
            ("int8", 7, -128.0, 127.0, -128.0),
            ("uint8", 8, 0.0, 255.0, 0.0),
            ("int4", 3, -8.0, 7.0, -8.0),
            ("uint4", 4, 0.0, 15.0, 0.0),
            ("bool", 1, 0.0, 1.0, 0.0),
            ("int64", 63, -two(63), two(63) - 1024.0, -two(63)),
        ];
        assert_eq!(table.len(), DataType::ALL.len());
        for (&dtype, (alias, digits, min, max, lowest)) in DataType::ALL.iter().zip(table) {
            assert_eq!([alias.parse(), dtype.name().parse()], [Ok(dtype); 2]);
            assert_eq!(
                (dtype.digits(), dtype.min(), dtype.max(), dtype.lowest()),
                (digits, min, max, lowest)
            );
            assert_eq!(dtype.is_integral(), alias.contains("int"));
        }
        assert!(["", "fp8", "f16 bf16"].iter().all(|text| text.parse::<DataType>().is_err()));
        assert_eq!(
            [DataType::S32, DataType::F64].map(DataType::max_f32),
            [2_147_483_520.0, f32::MAX]
        );
    }

    #[test]
    fn sizes_round_to_whole_bytes_and_do_not_overflow() {
        assert_eq!(
            [3, usize::MAX].map(|len| DataType::S4.elements_to_bytes(len)),
            [Some(2), Some(usize::MAX / 2 + 1)]
        );
        assert_eq!(
            [3, usize::MAX].map(|len| DataType::F32.elements_to_bytes(len)),
            [Some(12), None]
        );
        assert_eq!([3, usize::MAX].map(|len| DataType::U4.bytes_to_elements(len)), [Some(6), None]);
        assert_eq!(DataType::F32.bytes_to_elements(7), Some(1));
    }

    #[test]
    fn accumulators_are_those_of_onednn() {
        use DataType::{Bf16, Boolean, F32, F64, S8, S32, U4};
        for (from, to, sum) in [
            (S8, F32, Some(S32)),
            (U4, Bf16, Some(S32)),
            (Bf16, S8, Some(F32)),
            (S32, F32, Some(F32)),
            (F64, F32, Some(F32)),
            (F64, F64, Some(F64)),
            (S32, S8, Some(S32)),
            (Boolean, Boolean, None),
        ] {
            assert_eq!(from.accumulator(to), sum, "{from} to {to}");
        }
    }
}
