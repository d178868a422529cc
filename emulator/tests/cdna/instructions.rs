//! What instructions compute, which processors have them, and how far apart they must be.

use std::collections::BTreeSet;

use ferrotile_emulator::Processor;
use ferrotile_emulator::code_object::{CodeObject, LoadError};
use ferrotile_emulator::machine::FaultKind;

use crate::{Chip, GFX90A, GFX950};

#[test]
fn each_instruction_gives_its_literal_result() {
    for chip in [GFX90A, GFX950] {
        let words = chip.run("instructions", 0, &[None; 4], chip.cases("try").count() * 128);
        let words = words.unwrap_or_else(|fault| panic!("{fault}"));
        for (case, record) in chip.cases("try").zip(words.chunks(128)) {
            for expectation in case.split_once(" ; ").unwrap().1.split(' ') {
                let (place, expected) = expectation.split_once('=').unwrap();
                let lane: usize = place[2..].trim_matches(['[', ']']).parse().unwrap_or(0);
                let found = record[2 * lane + usize::from(place.starts_with("v9"))];
                let expected = u32::from_str_radix(expected, 16).unwrap();
                assert!(found == expected, "{case}: but {place}={found:x}");
            }
        }
    }
}

#[test]
fn a_swap_of_rows_needs_every_lane() {
    let fault = GFX950.run("special", 0, &[None], 256).unwrap_err();
    assert!(matches!(fault.kind, FaultKind::Unsupported(what) if what.contains("lanes off")));
}

/// The object with other `e_flags`.
fn flagged(chip: Chip, flags: u32) -> Vec<u8> {
    [&chip.object[..48], &flags.to_le_bytes(), &chip.object[52..]].concat()
}

/// The mnemonics in a chip's kernels that the processor of `flags` refuses.
fn refused(chip: Chip, flags: u32) -> BTreeSet<String> {
    let [own, other] =
        [chip.object, &flagged(chip, flags)].map(CodeObject::load).map(Result::unwrap);
    let pairs = own.disassemble().zip(other.disassemble()).filter(|(_, line)| !line.is_supported);
    pairs.map(|(line, _)| line.text.split(' ').next().unwrap().replace("_sdwa", "")).collect()
}

#[test]
fn a_processor_refuses_what_it_lacks() {
    let set = |names: &str| BTreeSet::from_iter(names.split_whitespace().map(String::from));
    let only_gfx90a = "buffer_wbinvl1 buffer_wbinvl1_vol v_mac_f32 v_mad_f32
        v_mfma_f32_16x16x16bf16_1k v_mfma_f32_32x32x8bf16_1k v_mfma_i32_16x16x16i8
        v_mfma_i32_32x32x8i8 v_mfma_f32_16x16x4f32 v_mfma_f32_32x32x2f32";
    assert_eq!(refused(GFX90A, 0x54c), set(only_gfx90a));

    let only_gfx950 = set("v_ashr_pk_i8_i32 v_ashr_pk_u8_i32 v_bitop3_b16 v_bitop3_b32
        v_cvt_f32_bf16 v_cvt_pk_bf16_f32 v_cvt_pk_f16_f32 v_maximum3_f32 v_minimum3_f32
        v_pk_maximum3_f16 v_pk_minimum3_f16 v_permlane16_swap_b32 v_permlane32_swap_b32
        v_mfma_f32_16x16x32_bf16 v_mfma_f32_32x32x16_bf16 v_mfma_i32_16x16x64_i8
        v_mfma_i32_32x32x32_i8 buffer_load_dwordx3 buffer_load_dwordx4 global_load_lds_dwordx3
        global_load_lds_dwordx4 ds_read_b64_tr_b16 ds_read_b64_tr_b8");
    // gfx90a has other instructions at these opcodes.
    let reused = set("v_mfma_f32_16x16x32_f16 v_mfma_f32_32x32x16_f16");
    assert_eq!(refused(GFX950, 0x54c), &only_gfx950 | &reused);

    let since_gfx942 = set("v_mov_b64 v_lshl_add_u64 v_cvt_f32_fp8 v_cvt_f32_bf8 v_cvt_pk_f32_fp8
        v_cvt_pk_f32_bf8 v_cvt_pk_fp8_f32 v_cvt_pk_bf8_f32 v_mfma_f32_32x32x8_bf16
        v_mfma_i32_16x16x32_i8 v_mfma_f32_16x16x32_fp8_fp8 v_mfma_f32_16x16x32_fp8_bf8
        v_mfma_f32_16x16x32_bf8_bf8 v_mfma_f32_32x32x16_bf8_fp8 buffer_load_dword
        global_load_lds_dword");
    assert_eq!(&refused(GFX950, 0x53f) - &reused, &only_gfx950 | &since_gfx942);
}

#[test]
fn generic_code_needs_version_6_and_a_processor_of_its_family() {
    let flags = 0x100_055f;
    let (mut object, wrong) = (flagged(GFX950, flags), Err(LoadError::WrongTarget { flags }));
    assert_eq!(CodeObject::load(&object).map(|code| code.processor()), wrong);
    object[8] = 4;
    let load = |processor| CodeObject::load_for(&object, processor).map(|code| code.processor());
    assert_eq!([Processor::Gfx90a, Processor::Gfx950].map(load), [wrong, Ok(Processor::Gfx950)]);
}

#[test]
fn every_planted_miss_is_found_and_no_twin() {
    for chip in [GFX90A, GFX950] {
        let code = CodeObject::load(chip.object).unwrap();
        let mut misses = code.wait_state_misses(code.kernel("waits").unwrap()).into_iter();
        for (case, rule) in chip.cases("pair").filter_map(|line| line.split_once(" ; ")) {
            let (miss, parts) = (misses.next().expect(case), Vec::from_iter(case.split('"')));
            let states: u32 = parts[0].trim_end_matches(", ").parse().unwrap();
            let is_pair =
                miss.first.text.starts_with(parts[1]) && miss.second.text.starts_with(parts[3]);
            assert!(is_pair && miss.rule.contains(rule), "{case}: {miss}");
            assert_eq!((miss.required, miss.found), (states, states - 1), "{case}");
        }
        assert_eq!(misses.next(), None);
    }
}
