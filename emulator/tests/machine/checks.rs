//! Each strict check catches a planted fault, and passes the same program without it.

use ferrotile_emulator::machine::{Fault, FaultKind};

use crate::Rig;

fn rig(program: &str, faulty: bool) -> Rig {
    Rig::program(program, faulty, 512, &[0; 512])
}

/// Checks both twins under several seeds. The fault's message must hold every phrase.
#[track_caller]
fn catches(program: &str, phrases: &[&str]) {
    for seed in 0..4 {
        let [right, wrong] = [false, true].map(|faulty| {
            let mut rig = rig(program, faulty);
            rig.options.seed = seed;
            rig.run().map_err(|fault| fault.to_string())
        });
        assert!(right.is_ok(), "{program}: {right:?}");
        let message = wrong.expect_err(program);
        assert!(phrases.iter().all(|phrase| message.contains(phrase)), "{program}: {message}");
    }
}

#[test]
fn accesses_out_of_bounds() {
    catches("store_overrun", &["wave 1, lane 63: a store of 4 bytes", "outside every allocation"]);
    catches("load_underrun", &["wave 0, lane 0: a load of 4 bytes"]);
    catches("buffer_overrun", &["wave 1, lane 63: a store of 4 bytes"]);
    catches("buffer_straddle", &["wave 1, lane 63", "ends outside the buffer"]);
    catches("lds_overrun", &["wave 1, lane 63", "LDS address 0x400"]);
}

#[test]
fn use_after_free() {
    let rig = rig("store_overrun", false);
    rig.output.free();
    assert!(matches!(rig.run(), Err(Fault { kind: FaultKind::UseAfterFree { .. }, .. })));
}

#[test]
fn unwritten_values() {
    const STORED: &str = "a stored value depends on";
    catches("unwritten_lane", &["wave 0, lane 5", STORED]);
    catches("unwritten_selected", &["wave 0, lane 9", STORED]);
    for part in ["half", "bytes", "masked", "pair", "neighbour", "memory", "lds"] {
        catches(&format!("unwritten_{part}"), &["global_store_dword", STORED]);
    }
    catches("unwritten_address", &["an address depends on"]);
    catches("unwritten_branch", &["s_cbranch_scc1", "a branch depends on"]);
    catches("unwritten_trace", &["(s_ttracedata)", "trace data depends on"]);
    catches("unwritten_mask", &["wave 0, lane 0", "the EXEC mask depends on"]);
}

#[test]
fn lds_is_unwritten_in_each_workgroup() {
    for seed in 0..4 {
        let [right, wrong] = [false, true].map(|faulty| {
            let mut rig = rig("stale_lds", faulty);
            (rig.packet.grid_size[0], rig.options.seed) = (256, seed);
            rig.run()
        });
        assert!(right.is_ok());
        assert_eq!(wrong.unwrap_err().site.unwrap().workgroup, [1, 0, 0]);
    }
}

#[test]
fn races_and_barriers() {
    for program in ["read_after_write", "write_after_read", "write_after_write"] {
        catches(program, &["race on LDS address"]);
    }
    catches("wide_race", &["race on LDS address 0x17"]);
    catches("missed_barrier", &["(s_barrier)", "wave 1 does not reach this barrier"]);
    catches("masked_barrier", &["(s_barrier)", "wave 1, lane 6", "part of the wave masked off"]);
    catches("write_in_flight", &["(s_barrier)", "an LDS write is still in flight"]);
}

#[test]
fn a_wave_that_is_not_full_passes_a_barrier() {
    let mut rig = rig("masked_barrier", false);
    (rig.packet.grid_size[0], rig.packet.workgroup_size[0]) = (100, 100);
    rig.run().unwrap();
}

#[test]
fn waves_race_on_global_memory() {
    catches("waves_write", &["this wave writes it, and another wave of the workgroup writes it"]);
    for program in ["wave_reads_late", "wave_writes_late"] {
        catches(program, &["race on global address", "reads it", "writes it", "no barrier"]);
    }
}

#[test]
fn workgroups_race_on_one_global_byte() {
    let cases = [("workgroups_write", 1211, "writes it"), ("workgroup_reads", 1724, "reads it")];
    for (program, byte, phrase) in cases {
        // The larger launch is shared among threads.
        for (workgroups, seed) in
            [3, 200].into_iter().flat_map(|n| (0..8).map(move |seed| (n, seed)))
        {
            let [right, wrong] = [false, true].map(|faulty| {
                let mut rig = Rig::program(program, faulty, 700 + 512 * workgroups, &[]);
                (rig.packet.grid_size[0], rig.options.seed) = (128 * workgroups as u32, seed);
                rig
            });
            right.run().unwrap();
            let message = wrong.run().unwrap_err().to_string();
            let address = wrong.output.address() + byte;
            let start =
                format!("kernel programs: race on global address {address:#x}: workgroup [");
            assert!(message.starts_with(&start) && message.contains(phrase), "{message}");
        }
    }
}

#[test]
fn missing_waits() {
    catches("early_use", &["v4 is used before the s_waitcnt"]);
    catches("early_overwrite", &["v3 is used before"]);
    catches("early_lds_use", &["v4 is used before"]);
    catches("early_scalar_use", &["s20 is used before"]);
    catches("early_indexed_use", &["v3 is used before"]);
    catches("early_matrix_use", &["v_mfma", "v4 is used before"]);
}

#[test]
fn registers_beyond_the_descriptor() {
    catches("vector_beyond", &["v24 is beyond"]);
    catches("accumulator_beyond", &["a8 is beyond"]);
    catches("matrix_beyond", &["a8 is beyond"]);
    catches("index_beyond", &["v24 is beyond"]);
    catches("scalar_beyond", &["s48 is beyond"]);
}

#[test]
fn traps_and_unsupported_instructions() {
    catches("trap", &["trap 2"]);
    catches("indexed_sum", &["unsupported", "indexing"]);
    catches("flat", &["unsupported", "flat"]);
    catches("scratch", &["unsupported", "scratch"]);
    catches("matrix", &["unsupported", "MFMA"]);
}

#[test]
fn a_trap_gives_the_text_that_its_wave_sent() {
    for (program, text) in [("trap", "trap 2"), ("located_trap", "trap 2 at kernels.rs:12")] {
        assert_eq!(rig(program, true).run().unwrap_err().kind.to_string(), text);
    }
}

#[test]
fn a_fault_names_its_kernel_and_instruction() {
    let rig = rig("store_overrun", true);
    let text = "global_store_dword v1, v2, s[4:5] offset:1";
    let address = rig.code.disassemble().find(|line| line.text == text).unwrap().address;
    let expected = format!(
        "kernel programs at {address:#x} ({text}), workgroup [0, 0, 0], wave 1, lane 63: \
         a store of 4 bytes at {:#x} is outside every allocation",
        rig.output.address() + 509
    );
    assert_eq!(rig.run().unwrap_err().to_string(), expected);
}

#[test]
fn without_strictness_only_what_stops_the_chip_is_a_fault() {
    let run = |program| {
        let mut rig = rig(program, true);
        rig.options.strict = false;
        rig.run()
    };
    for program in [
        "lds_overrun",
        "unwritten_lane",
        "read_after_write",
        "missed_barrier",
        "masked_barrier",
        "waves_write",
        "early_use",
    ] {
        assert!(run(program).is_ok(), "{program}");
    }
    assert!(matches!(run("store_overrun"), Err(Fault { kind: FaultKind::OutOfBounds { .. }, .. })));
}
