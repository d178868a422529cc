//! gfx950's loads straight into LDS, its transposing reads, and its banks.

use ferrotile_emulator::machine::{Counts, FaultKind};

use crate::GFX950;

/// What LDS and the stored registers hold at first.
const OLD: u32 = 7;

/// Each 16 bits of the input hold their own index.
fn input() -> Vec<Option<u8>> {
    (0..1024u16).flat_map(u16::to_le_bytes).map(Some).collect()
}

/// The dword at a byte of the input.
fn word(at: usize) -> u32 {
    at as u32 / 2 * 0x1_0001 + 0x1_0000
}

fn run(
    name: &str,
    input: &[Option<u8>],
    waves: u16,
    seed: u64,
) -> Result<(Vec<u32>, Counts), FaultKind> {
    let number = GFX950.cases("case").position(|case| case.split(',').next() == Some(name));
    let len = 256 * usize::from(waves);
    GFX950
        .run_waves("special", number.unwrap(), input, len, waves, seed)
        .map_err(|fault| fault.kind)
}

fn gives(name: &str, expected: impl Fn(usize) -> u32) {
    let (words, _) = run(name, &input(), 1, 0).unwrap();
    assert_eq!(words, Vec::from_iter((0..256).map(expected)), "{name}");
}

fn fault(name: &str) -> FaultKind {
    run(name, &input(), 1, 0).unwrap_err()
}

#[test]
fn a_lane_loads_to_its_own_place_and_zeros_from_past_the_buffer() {
    for (kind, end) in [("buffer", 512), ("global", 2048)] {
        for (words, stride) in [(1, 1), (3, 4), (4, 4)] {
            gives(&format!("{kind}_{}", 4 * words), |at| match (at / stride, at % stride) {
                (lane, part) if lane >= 64 || part >= words => OLD,
                (lane, _) if 16 * (63 - lane) >= end => 0,
                (lane, part) => word(16 * (63 - lane) + 4 * part),
            });
        }
    }
    gives("masked", |at| if matches!(at / 4, 1 | 3) { word(4 * at) } else { OLD });
}

#[test]
fn the_instructions_offset_moves_both_addresses_and_the_scalar_one_only_the_source() {
    gives("buffer_offsets", |at| if (2..66).contains(&at) { word(40) } else { OLD });
    gives("global_offset", |at| if (2..66).contains(&at) { word(16 * (at - 2) + 8) } else { OLD });
}

#[test]
fn a_load_into_lds_is_checked_as_a_write() {
    assert!(matches!(fault("outside"), FaultKind::LdsOutOfBounds { address: 163_840, .. }));
    assert!(matches!(fault("unaligned"), FaultKind::Unsupported(what) if what.contains("M0")));
    let mut holed = input();
    holed[100] = None;
    for name in ["buffer_16", "global_16", "columns_16", "columns_8"] {
        assert_eq!(run(name, &holed, 1, 0), Err(FaultKind::Uninitialised("a stored value")));
    }
    // Only each lane's first dword is loaded.
    assert!(run("global_4", &holed, 1, 0).is_ok());
}

#[test]
fn loaded_lds_may_not_be_touched_until_vmcnt_covers_the_load() {
    for (name, address) in [("unwaited", 0x10000), ("overwritten", 0x10004), ("newer", 0x10000)] {
        assert_eq!(fault(name), FaultKind::UnfinishedLdsLoad { address }, "{name}");
    }
    let longer = [input(), input()].concat();
    assert_eq!(run("older", &longer, 1, 0).unwrap().0[..2], [word(0), word(4)]);
}

#[test]
fn another_wave_needs_a_barrier_before_the_load_and_one_after_its_wait() {
    let (mut races, seeds) = (0, 8);
    for seed in 0..seeds {
        let (words, _) = run("shared", &input(), 2, seed).unwrap();
        assert_eq!(words[254..258], [OLD, OLD, word(0), word(4)]);
        for name in ["waited_late", "filled_early"] {
            match run(name, &input(), 2, seed).unwrap_err() {
                FaultKind::LdsRace { address: 0x10000, .. } => races += 1,
                fault => assert_eq!(fault, FaultKind::UnfinishedLdsLoad { address: 0x10000 }),
            }
        }
    }
    assert!(0 < races && races < 2 * seeds, "the waves ran in one order only");
}

#[test]
fn a_transposing_read_gives_each_of_16_lanes_a_column() {
    let lane = |name, lane: usize| run(name, &input(), 1, 0).unwrap().0[4 * lane..][..2].to_vec();
    // Neighbouring lanes exchange their addresses here, and so their four columns.
    assert_eq!(lane("columns_16", 0), [0x0014_0004, 0x0034_0024]);
    assert_eq!(lane("columns_16", 29), [0x0059_0049, 0x0079_0069]);
    assert_eq!(lane("columns_8", 2), [0x1911_0901, 0x3931_2921]);
    assert_eq!(lane("columns_8", 60), [0xded6_cec6, 0xfef6_eee6]);
    for name in ["masked_columns", "unaligned_columns"] {
        assert!(
            matches!(fault(name), FaultKind::Unsupported(what) if what.contains("transposing"))
        );
    }
}

#[test]
fn only_reads_of_8_and_16_bytes_have_64_banks() {
    // Groups of lanes, times the cycles beyond one of each.
    let cases = [
        ("buffer_16", 0),
        ("banks_read_4", 2 * 31),
        ("banks_read_8", 2 * 15),
        ("banks_columns", 2 * 15),
        ("banks_write_8", 4 * 15),
        ("banks_read_16", 0),
        ("banks_quads", 4 * 3),
    ];
    for (name, expected) in cases {
        assert_eq!(run(name, &input(), 1, 0).unwrap().1.lds_bank_conflicts, expected, "{name}");
    }
}
