//! RDNA 3 and RDNA 4, on the kernels in `kernels/rdna/`.

use ferrotile_emulator::code_object::CodeObject;
use ferrotile_emulator::machine::FaultKind;
use half::{bf16, f16};

use crate::arithmetic::check_tries;
use crate::{Rig, random};

const PROGRAMS: &str = include_str!("kernels/rdna/programs.s");

/// The number of a generation of RDNA.
#[derive(Clone, Copy)]
struct Chip(u8);

const CHIPS: [Chip; 2] = [Chip(3), Chip(4)];

impl Chip {
    fn object(self) -> &'static [u8] {
        match self.0 {
            3 => include_bytes!("kernels/rdna/gfx1100.hsaco"),
            _ => include_bytes!("kernels/rdna/gfx1201.hsaco"),
        }
    }

    fn code(self) -> CodeObject {
        CodeObject::load(self.object()).unwrap()
    }

    /// The lines that use a macro, or its form for this generation.
    fn lines(self, source: &'static str, name: &str) -> Vec<&'static str> {
        let starts = [format!("{name} "), format!("{name}{} ", self.0)];
        source.lines().filter(|line| starts.iter().any(|start| line.starts_with(start))).collect()
    }

    fn program(self, name: &str, faulty: bool, output: usize, input: &[u8]) -> Rig {
        let mut lines = self.lines(PROGRAMS, "program").into_iter();
        let number = lines.position(|line| line.split(' ').nth(1) == Some(name)).unwrap();
        Rig::new(self.code(), "programs", 2 * number as u32 + u32::from(faulty), output, input)
    }

    /// D's 8 registers in each lane, from A's, B's and C's.
    fn multiply(self, name: &str, lanes: &[[[u32; 8]; 3]; 32]) -> Vec<u32> {
        let mut rig = self.program(name, false, 32 * 32, bytemuck::cast_slice(lanes));
        (rig.packet.grid_size[0], rig.packet.workgroup_size[0]) = (32, 32);
        rig.run().unwrap();
        rig.words()
    }
}

#[test]
fn each_instruction_gives_its_literal_result() {
    for chip in CHIPS {
        let cases = chip.lines(include_str!("kernels/rdna/cases.s"), "try");
        check_tries(chip.code(), "instructions", &cases);
        let cases = chip.lines(include_str!("kernels/rdna/instructions.s"), "try");
        check_tries(chip.code(), "flushing", &cases);
    }
}

#[test]
fn each_check_catches_its_planted_fault_and_passes_the_twin() {
    for (chip, seed) in CHIPS.into_iter().flat_map(|chip| (0..4).map(move |seed| (chip, seed))) {
        for line in chip.lines(PROGRAMS, "program") {
            let Some((program, phrases)) = line.split_once(" ; ") else { continue };
            let [right, wrong] = [false, true].map(|faulty| {
                let mut rig =
                    chip.program(program.split_once(' ').unwrap().1, faulty, 512, &[0; 512]);
                rig.options.seed = seed;
                rig.run().map_err(|fault| fault.to_string())
            });
            assert!(right.is_ok(), "RDNA {}, {line}: {right:?}", chip.0);
            let message = wrong.expect_err(line);
            assert!(
                phrases.split(" | ").all(|phrase| message.contains(phrase)),
                "{line}: {message}"
            );
        }
    }
}

#[test]
fn workgroups_of_32_waves_get_their_ids_and_race_on_lds() {
    for chip in CHIPS {
        let [right, wrong] = [false, true].map(|faulty| {
            let mut rig = chip.program("ids", faulty, 8 * 4096, &[]);
            (rig.packet.grid_size, rig.packet.workgroup_size) = ([32, 16, 16], [16, 8, 8]);
            rig.packet.group_segment_size = 4096;
            rig
        });
        right.run().unwrap();
        let ids =
            |at: u32| (at / 1024) << 28 | (at / 128 % 8) << 20 | (at / 16 % 8) << 10 | at & 15;
        assert_eq!(right.words(), Vec::from_iter((0..8192).map(ids)));
        assert!(matches!(wrong.run().unwrap_err().kind, FaultKind::LdsRace { .. }));
    }
}

#[test]
fn a_kernel_for_waves_of_64_is_refused() {
    for chip in CHIPS {
        let (mut object, code) = (chip.object().to_vec(), chip.code());
        let descriptor = code.kernel("programs").unwrap().address - code.region().address();
        object[descriptor as usize + 57] &= !4;
        let rig = Rig::new(CodeObject::load(&object).unwrap(), "programs", 0, 512, &[]);
        assert!(rig.run().unwrap_err().to_string().contains("size of wave"));
    }
}

#[test]
fn wmma_takes_each_element_from_its_place() {
    let mut next = random(1);
    let [a, b, c] = [(); 3].map(|()| [[0; 16]; 16].map(|row| row.map(|_| (next() % 100) as f32)));
    let formats = [
        ("f16", (|value| f16::from_f32(value).to_bits()) as fn(f32) -> u16),
        ("bf16", |value| bf16::from_f32(value).to_bits()),
    ];
    for (chip, (name, encode)) in
        CHIPS.into_iter().flat_map(|chip| formats.map(|format| (chip, format)))
    {
        let row = |lane: usize, at: usize| {
            if chip.0 == 3 { 2 * at + lane / 16 } else { at + lane / 16 * 8 }
        };
        let lanes = std::array::from_fn(|lane| {
            let k = |at: usize| if chip.0 == 3 { at } else { (at + lane / 16 * 8) % 16 };
            let pack = |matrix: &[[f32; 16]; 16]| {
                bytemuck::cast::<[u16; 16], _>(std::array::from_fn(|at| {
                    encode(matrix[lane % 16][k(at)])
                }))
            };
            [pack(&a), pack(&b), std::array::from_fn(|at| c[row(lane, at)][lane % 16].to_bits())]
        });
        for (at, found) in chip.multiply(name, &lanes).into_iter().enumerate() {
            let (m, n) = (row(at / 8, at % 8), at / 8 % 16);
            let dot: f32 = a[m].iter().zip(b[n]).map(|(a, b)| a * b).sum();
            assert_eq!(f32::from_bits(found), c[m][n] + dot, "RDNA {}, {name}", chip.0);
        }
    }
}

/// Results that AMD recorded on an R9700, each of which changes if K is taken in another order.
#[test]
#[rustfmt::skip]
fn wmma_rounds_as_recorded_on_rdna4() {
    let cases: [(&str, [[u16; 16]; 2], u32, u32); 2] = [
        ("f16", [
            [0xc6e1, 0xb1ea, 0xd31d, 0x2d4f, 0x4a45, 0xd1f1, 0x3362, 0xc244, 0x4a75, 0x443e, 0x5623, 0x4ec3, 0x57c7, 0xb82e, 0xcf34, 0x3660],
            [0xd36c, 0xc886, 0x2f3d, 0x30a3, 0xd070, 0xb2cb, 0x4759, 0xcf27, 0x4ed4, 0x3c97, 0xae37, 0xb63f, 0x35f0, 0x3a25, 0xb0d8, 0x405a],
        ], 0xbf6b_a3b9, 0x43df_c44b),
        ("bf16", [
            [0xbfaa, 0x3ed7, 0x3d5c, 0xbe3a, 0xc0f4, 0x4255, 0xc246, 0x40b2, 0x3d20, 0x40f9, 0xbee9, 0x42d9, 0x3eba, 0x3fb4, 0xbd8a, 0xbd6d],
            [0xc028, 0x417c, 0xc28c, 0x41e8, 0xbdf2, 0xc057, 0x428f, 0x4029, 0x3e28, 0xbce5, 0xc0c7, 0x3e6f, 0x40cc, 0x3cd8, 0x42a2, 0xbe64],
        ], 0x3f47_25a9, 0xc565_bd89),
    ];
    for (name, factors, c, d) in cases {
        let lanes = std::array::from_fn(|lane| {
            let [a, b] = factors.map(|mut elements| {
                elements.rotate_left(lane / 16 * 8);
                bytemuck::cast(elements)
            });
            [a, b, [c; 8]]
        });
        assert_eq!(Chip(4).multiply(name, &lanes), [d; 256], "{name}");
    }
}

/// 1 x 1 and then fifteen times -1 x 0. The first pair is as AMD recorded it for `v_dot2_f32_f16`.
#[test]
fn wmma_is_inexact_on_rdna3_where_signs_differ() {
    let mut lanes = [[[0xbc00_bc00; 8], [0; 8], [0; 8]]; 32];
    lanes.iter_mut().for_each(|[a, b, _]| (a[0], b[0]) = (0x3c00_bc00, 0x3c00_0000));
    assert_eq!(Chip(3).multiply("f16", &lanes), [0x3f7f_ffff; 256]);
}

#[test]
fn every_planted_hazard_is_found_and_no_twin() {
    for chip in CHIPS {
        let code = chip.code();
        let mut misses = code.wait_state_misses(code.kernel("hazards").unwrap()).into_iter();
        for line in chip.lines(include_str!("kernels/rdna/hazards.s"), "pair") {
            let (miss, parts) = (misses.next().expect(line), Vec::from_iter(line.split('"')));
            let is_named = |text: &str, part: &str| text.contains(part.split(' ').next().unwrap());
            let is_pair =
                is_named(&miss.first.text, parts[1]) && is_named(&miss.second.text, parts[3]);
            assert!(
                is_pair && miss.rule.contains(line.split_once(" ; ").unwrap().1),
                "{line}: {miss}"
            );
        }
        assert_eq!(misses.next(), None);
    }
}
