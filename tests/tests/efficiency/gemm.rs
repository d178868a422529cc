//! The matrix products' hot loops: what they spend for each MFMA, and in what order.
//!
//! A schedule is written with a letter for each instruction that matters: `M` for an MFMA, `g` for a
//! global load, `r` and `w` for an LDS read and write, `|` for a barrier, and `(` and `)` for raising
//! and lowering the wave's priority.

use anyhow::{Context, Result, ensure};
use ferrotile::{DataType, Device, DeviceId, Gemm, TensorDesc, f16, internal};
use ferrotile_emulator::Processor;
use ferrotile_emulator::code_object::{CodeObject, Line};
use ferrotile_emulator::machine::Counts;

use crate::hot_loop;

const TYPES: [&str; 5] = ["f16", "bf16", "s8", "e4m3", "e5m2"];

#[test]
fn the_f16_hot_loop_has_no_conflicts_and_few_instructions_beside_each_mfma() -> Result<()> {
    let hot = hot_loop::measure(Processor::Gfx942, (DataType::F16, false), hot_loop::AT_4096)?;
    let Counts { mfma, valu, lds, vmem, salu, waits, barriers, lds_bank_conflicts, .. } =
        hot.counts;
    assert_eq!(hot.kernel, "gemm_intrawave_f16_256x256");
    let products = hot.pipeline.tile.iter().product::<usize>() * hot.steps;
    assert_eq!(mfma as usize, products / (16 * 16 * 16), "the difference is not whole tiles");
    assert_eq!(lds_bank_conflicts, 0);
    let [vector, scalar] =
        [valu + lds + vmem, salu - waits - barriers].map(|count| count as f64 / mfma as f64);
    let figures = format!("{vector:.3} other vector and {scalar:.3} scalar instructions an MFMA");
    println!("{} waves: {figures}", hot.waves);
    assert!(vector <= 0.4 && scalar <= 0.1, "{figures}");
    Ok(())
}

/// For each 64^3 products, folds included.
#[test]
fn every_hot_loop_has_no_conflicts_and_few_other_vector_instructions() -> Result<()> {
    use Processor::*;

    let limits = [(Gfx90a, [50, 45]), (Gfx950, [18; 2]), (Gfx1100, [175; 2]), (Gfx1201, [120; 2])];
    for (processor, limits) in limits {
        for (dtype, most) in [DataType::F16, DataType::Bf16].into_iter().zip(limits) {
            let hot = hot_loop::measure(processor, (dtype, false), hot_loop::AT_4096)?;
            let Counts { valu, lds, vmem, lds_bank_conflicts, .. } = hot.counts;
            let cubes =
                (hot.pipeline.tile.iter().product::<usize>() * hot.steps / (64 * 64 * 64)) as u64;
            assert!(
                valu + lds + vmem <= most * cubes,
                "{processor} {dtype}: {} in {cubes}",
                valu + lds + vmem
            );
            assert_eq!(lds_bank_conflicts, 0, "{processor} {dtype}");
        }
    }
    Ok(())
}

#[test]
fn four_in_five_compute_units_have_work_on_real_layers() -> Result<()> {
    let device = Device::open(DeviceId::Emulator)?;
    assert_eq!(device.info().compute_units, 304);
    let (input, mut c) = (device.zeros::<f16>(37888 * 8)?, device.zeros::<f16>(4096 * 37888)?);
    let packed = |rows, columns| TensorDesc::packed(DataType::F16, &[rows, columns]);
    for n in [2112, 2560, 3584, 4608, 7168, 8192, 14336, 37888] {
        for m in [1, 16, 64, 256, 1024, 4096] {
            let [a, b] = [m, n].map(|rows| input.view_as(packed(rows, 8)?));
            let plan = Gemm::new(a?, b?, c.view_mut_as(packed(m, n)?)?).plan(&device)?;
            let workgroups = internal::launches(&plan)?[0].grid[0];
            assert!(5 * workgroups >= 4 * 304, "{m} x {n} has {workgroups} workgroups");
        }
    }
    Ok(())
}

/// Past K = 4096 the sums are folded between runs of the hot loop.
#[test]
fn longer_products_spend_at_most_half_a_vector_alu_instruction_an_mfma() -> Result<()> {
    let Counts { mfma, valu, .. } =
        hot_loop::measure(Processor::Gfx942, (DataType::F16, false), [4096, 16384])?.counts;
    println!("{:.3} vector ALU instructions an MFMA", valu as f64 / mfma as f64);
    assert!(2 * valu <= mfma, "{valu} beside {mfma} MFMAs");
    Ok(())
}

fn letter(line: &Line) -> Option<char> {
    let letters = [
        ("v_mfma", 'M'),
        ("global_load", 'g'),
        ("buffer_load", 'g'),
        ("ds_read", 'r'),
        ("ds_write", 'w'),
        ("s_barrier", '|'),
        ("s_setprio 0", ')'),
        ("s_setprio", '('),
    ];
    letters.into_iter().find(|(start, _)| line.text.starts_with(start)).map(|(_, letter)| letter)
}

/// The lines from where a branch goes back to, up to the branch.
fn loop_ending_at(lines: &[Line], last: usize) -> Option<&[Line]> {
    let (mnemonic, offset) = lines[last].text.split_once(' ')?;
    let words = offset.parse::<u16>().ok().filter(|_| mnemonic.contains("branch"))? as i16;
    let target = lines[last].address.wrapping_add_signed(4 + 4 * i64::from(words));
    Some(&lines[lines[..last].iter().position(|line| line.address == target)?..=last])
}

/// The schedule of the tightest loop that both loads and multiplies.
fn schedule(code: &CodeObject, scheduler: &str, ty: &str) -> Result<String> {
    let name = format!("gemm_{scheduler}_{ty}");
    let kernel = code.kernel(&name).with_context(|| format!("there is no {name}"))?;
    let lines: Vec<Line> = code.disassemble_kernel(kernel).collect();
    let loops = (0..lines.len()).filter_map(|last| loop_ending_at(&lines, last));
    let loops = loops.filter(|body| body.iter().all(|line| line.text != "s_endpgm"));
    let schedules = loops.map(|body| body.iter().filter_map(letter).collect::<String>());
    let hot = schedules.filter(|schedule| "Mgrw".chars().all(|letter| schedule.contains(letter)));
    hot.min_by_key(String::len).with_context(|| format!("{name} has no hot loop"))
}

/// Whether each kind of memory instruction is dealt out between the MFMAs, two to a gap at most on
/// average.
fn is_interleaved(schedule: &str) -> bool {
    "grw".chars().all(|kind| {
        let gaps = schedule.split('M').filter(|gap| gap.contains(kind)).count();
        2 * gaps >= schedule.matches(kind).count()
    })
}

#[test]
fn each_scheduler_has_its_own_order() -> Result<()> {
    let code = CodeObject::load(internal::family("gemm").code(internal::Target::Gfx942)?)?;
    for ty in TYPES {
        let default = schedule(&code, "default", ty)?;
        let intrawave = schedule(&code, "intrawave", ty)?;
        let interwave = schedule(&code, "interwave", ty)?;
        let all =
            format!("{ty}\nDefault:   {default}\nIntrawave: {intrawave}\nInterwave: {interwave}");
        println!("{all}");
        ensure!(is_interleaved(&intrawave), "Intrawave does not interleave {all}");
        // The compiler may spread some of its traffic, but not one access to a gap.
        let is_bunched =
            |schedule: &str| schedule.split('M').any(|gap| gap.matches(['g', 'w']).count() > 2);
        ensure!(
            is_bunched(&default) && !is_bunched(&intrawave),
            "Default interleaves as Intrawave does {all}"
        );
        ensure!(
            !(default.clone() + &intrawave).contains(['(', ')']),
            "a priority changes in {all}"
        );
        ensure!(has_bursts(&interwave), "Interwave has no bursts in {all}");
        ensure!(default != intrawave && default != interwave.replace(['(', ')'], ""), "{all}");
    }
    Ok(())
}

/// Whether the priority is raised around runs of MFMAs with nothing else in them, and most MFMAs are
/// in such runs.
fn has_bursts(schedule: &str) -> bool {
    let bursts: Option<Vec<&str>> =
        schedule.split('(').skip(1).map(|rest| Some(rest.split_once(')')?.0)).collect();
    let is_burst = |burst: &&str| burst.len() > 1 && burst.chars().all(|letter| letter == 'M');
    bursts.is_some_and(|bursts| {
        bursts.iter().all(is_burst) && 2 * bursts.concat().len() > schedule.matches('M').count()
    })
}

#[test]
fn the_patterns_tell_schedules_apart() {
    assert!(is_interleaved("gMrrMwMgMrM|wM") && !is_interleaved("gggMrMwM"));
    assert!(has_bursts("gr|(MMM)wr|M(MM)"));
    for schedule in ["grwMMM", "(MMrM)", "(MMM", "()MMM", "(MM)MMM"] {
        assert!(!has_bursts(schedule), "{schedule}");
    }
}
