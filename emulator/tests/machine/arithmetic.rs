//! What instructions compute.

use std::collections::HashSet;
use std::f64::consts::TAU;

use ferrotile_emulator::code_object::CodeObject;
use half::f16;

use crate::{OBJECT, Rig, random};

/// The order in which `record` stores them.
const RECORDED: [&str; 8] = ["v8", "v9", "s20", "s21", "vcc_lo", "vcc_hi", "scc", "exec_lo"];

fn run_tries(kernel: &str, source: &str) {
    let tries: Vec<&str> = source.lines().filter(|line| line.starts_with("try ")).collect();
    check_tries(CodeObject::load(OBJECT).unwrap(), kernel, &tries);
}

/// Runs one wave of a kernel that consists of these lines, and compares each with its comment.
pub fn check_tries(code: CodeObject, kernel: &str, tries: &[&str]) {
    let lanes = code.processor().wave_size() as usize;
    let mut rig = Rig::new(code, kernel, 0, tries.len() * lanes * 32, &[0; 256]);
    (rig.packet.grid_size[0], rig.packet.workgroup_size[0]) = (lanes as u32, lanes as u16);
    rig.run().unwrap_or_else(|fault| panic!("{fault}"));
    assert!(rig.output.is_written(rig.output.address(), rig.output.size()));
    let mut failures = Vec::new();
    for (line, record) in tries.iter().zip(rig.words().chunks(lanes * 8)) {
        for expectation in line.split_once(" ; ").unwrap().1.split(' ') {
            let (place, expected) = expectation.split_once('=').unwrap();
            let (register, lane) =
                place.trim_end_matches(']').split_once('[').unwrap_or((place, "0"));
            let column = RECORDED.iter().position(|&name| name == register).unwrap();
            let found = record[lane.parse::<usize>().unwrap() * 8 + column];
            if found != u32::from_str_radix(expected, 16).unwrap() {
                failures.push(format!("{line}\n    but {place}={found:x}"));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn each_instruction_gives_its_literal_result() {
    let sources = [
        include_str!("kernels/scalar.s"),
        include_str!("kernels/vector.s"),
        include_str!("kernels/memory.s"),
    ];
    run_tries("instructions", &sources.concat());
}

#[test]
fn the_descriptor_sets_the_float_mode() {
    run_tries("flushing", include_str!("kernels/instructions.s"));
}

fn map(program: &str, seed: u64, inputs: &[[u64; 2]]) -> Vec<[u32; 4]> {
    let mut rig = Rig::program(program, false, 16 * inputs.len(), bytemuck::cast_slice(inputs));
    (rig.packet.grid_size[0], rig.packet.workgroup_size[0]) = (inputs.len() as u32, 64);
    rig.options.seed = seed;
    rig.run().unwrap();
    rig.words().as_chunks().0.to_vec()
}

#[test]
fn approximations_stray_within_one_ulp_by_input_and_seed_alone() {
    let mut next = random(1);
    let inputs: Vec<_> = (0..4096).map(|_| [0x0100_0000 + next() % 0x7d00_0000, 0]).collect();
    let runs = [0, 0, 1].map(|seed| map("approximations", seed, &inputs));
    assert!(runs[0] == runs[1] && runs[0] != runs[2]);
    let mut seen = HashSet::new();
    for (&[input, _], results) in inputs.iter().zip(&runs[0]) {
        let x = f64::from(f32::from_bits(input as u32));
        assert_eq!(results[0], results[3]);
        for (operation, exact) in [1.0 / x, 1.0 / x.sqrt(), x.sqrt()].into_iter().enumerate() {
            let found = f32::from_bits(results[operation]);
            assert!(f64::from(found.next_down()) < exact && exact < f64::from(found.next_up()));
            seen.insert((operation, found.total_cmp(&(exact as f32))));
        }
    }
    assert_eq!(seen.len(), 9, "each should come below, at and above the nearest");
}

#[test]
fn sine_and_cosine_take_turns_and_keep_denormals() {
    let angles = (1..4096).map(|step| step as f32 * 0.001_237 - 2.5).chain([1e-40]);
    let inputs: Vec<_> = angles.map(|turns| [turns.to_bits().into(), 0]).collect();
    let runs = [0, 1].map(|seed| map("trigonometry", seed, &inputs));
    assert!(runs[0] != runs[1]);
    for (&[input, _], results) in inputs.iter().zip(&runs[0]) {
        let (sine, cosine) = (TAU * f64::from(f32::from_bits(input as u32))).sin_cos();
        for (exact, found) in [sine, cosine].into_iter().zip(results.map(f32::from_bits)) {
            assert!(f64::from(found.next_down()) < exact && exact < f64::from(found.next_up()));
        }
    }
}

#[test]
fn f16_approximations_stray_within_one_ulp() {
    let inputs: Vec<_> = (0x200..0x7c00).map(|bits| [bits, 0]).collect();
    let mut strayed = HashSet::new();
    for (&[input, _], results) in inputs.iter().zip(map("half_approximations", 0, &inputs)) {
        let x = f16::from_bits(input as u16).to_f64();
        for (at, exact) in [1.0 / x, x.sqrt(), x.log2(), (TAU * x).sin()].into_iter().enumerate() {
            let found = f16::from_bits(results[at] as u16);
            let ulp = 2f64.powf(exact.abs().log2().floor().max(-14.0) - 10.0);
            assert!((found.to_f64() - exact).abs() < ulp, "operation {at} of {x} gave {found}");
            strayed.extend((found != f16::from_f64(exact)).then_some(at));
        }
    }
    assert_eq!(strayed.len(), 4);
}

#[test]
fn f64_approximations_stray_within_2_to_the_29_ulps() {
    let mut next = random(5);
    let inputs: Vec<_> = (0..4096).map(|_| [next() >> 2, 0]).collect();
    let mut worst = [0; 2];
    for (&[input, _], results) in inputs.iter().zip(map("double_approximations", 0, &inputs)) {
        let (x, found): (_, [u64; 2]) = (f64::from_bits(input), bytemuck::cast(results));
        for (at, exact) in [1.0 / x, 1.0 / x.sqrt()].into_iter().enumerate() {
            worst[at] = found[at].abs_diff(exact.to_bits()).max(worst[at]);
        }
    }
    assert!(worst.iter().all(|ulps| (1 << 28..1 << 29).contains(ulps)), "{worst:?}");
}

#[test]
fn the_compilers_u32_division_is_exact() {
    let mut next = random(6);
    let mut number = move || (next() >> 32 >> (next() % 32)).max(1);
    let inputs: Vec<_> = (0..100_000).map(|_| [number(), number()]).collect();
    for (&[a, b], result) in inputs.iter().zip(map("divide_u32", 3, &inputs)) {
        assert_eq!(result[..2], [(a / b) as u32, (a % b) as u32], "{a} / {b}");
    }
}

#[test]
fn a_mixed_multiply_add_rounds_once_under_even_seeds_and_twice_under_odd() {
    // 1 + 2^-11 and 1 + 3 * 2^-11 lie midway between two f16.
    let (tie, odd_tie, tiny) = (1.0 + 2f32.powi(-11), 1.0 + 3.0 * 2f32.powi(-11), 2f32.powi(-80));
    let cases = [
        ([tie, 1.0, tiny], [0x3c01, 0x3c00]),
        ([tie, -1.0, -2f32.powi(-30)], [0xbc01, 0xbc00]),
        ([odd_tie, 1.0, -tiny], [0x3c01, 0x3c02]),
        ([odd_tie, 1.0, 0.0], [0x3c02, 0x3c02]),
        ([65520.0, 1.0, -tiny], [0x7bff, 0x7c00]),
        ([2f32.powi(-25), 1.0, tiny], [1, 0]),
        ([tiny, -tiny, 0.0], [0x8000, 0x8000]),
        ([f32::MAX, 2.0, 1.0], [0x7c00, 0x7c00]),
        ([f32::INFINITY, 0.0, 1.0], [0xfe00, 0xfe00]),
    ];
    let inputs = cases.map(|([a, b, c], _)| bytemuck::cast([a, b, c, 0.0]));
    for seed in 0..4 {
        for ((case, expected), found) in cases.iter().zip(map("mixed", seed, &inputs)) {
            assert_eq!(found[0], expected[seed as usize % 2] * 0x1_0001, "{case:?}, seed {seed}");
        }
    }
}

/// Pairs of floats, rich in extreme exponents and in fractions that end in long runs.
fn operands(exponent_bits: u32, fraction_bits: u32) -> Vec<[u64; 2]> {
    let mut next = random(2);
    let mut float = move || {
        let (top, ones) = ((1 << exponent_bits) - 1, (1 << fraction_bits) - 1);
        let exponents = [next() % 3, top - next() % 4, top / 2 + next() % 32, next() & top];
        let run = ones >> (next() % u64::from(fraction_bits));
        let fractions = [0, ones, run, next() & ones & !run, next() & ones];
        let sign_and_exponent = (next() % 2) << exponent_bits | exponents[next() as usize % 4];
        sign_and_exponent << fraction_bits | fractions[next() as usize % 5]
    };
    (0..200_000).map(|_| [float(), float()]).collect()
}

#[test]
fn the_compilers_f32_division_rounds_correctly() {
    let inputs = operands(8, 23);
    for (pair, result) in inputs.iter().zip(map("divide_f32", 3, &inputs)) {
        let [a, b] = pair.map(|bits| f32::from_bits(bits as u32));
        let found = f32::from_bits(result[0]);
        let agrees = if (a / b).is_nan() { found.is_nan() } else { result[0] == (a / b).to_bits() };
        assert!(agrees, "{a:e} / {b:e} gave {found:e}, not {:e}", a / b);
    }
}

#[test]
fn the_compilers_f64_division_rounds_correctly() {
    let inputs = operands(11, 52);
    for (pair, result) in inputs.iter().zip(map("divide_f64", 3, &inputs)) {
        let ([a, b], bits) =
            (pair.map(f64::from_bits), u64::from(result[1]) << 32 | u64::from(result[0]));
        let found = f64::from_bits(bits);
        let agrees = if (a / b).is_nan() { found.is_nan() } else { bits == (a / b).to_bits() };
        assert!(agrees, "{a:e} / {b:e} gave {found:e}, not {:e}", a / b);
    }
}
