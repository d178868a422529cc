//! Choosing among a machine's processors.

use ferrotile::internal::{self, Emulator};
use ferrotile::{DataType, DeviceId, Result};
use ferrotile_emulator::hsa::Agent::{Cpu, Emulated, Gfx942, Npu, OtherGpu};
use ferrotile_suite::gradient::NormGradients;
use ferrotile_suite::{Workload, solve};

use crate::fixture::{Machine, PATIENT, Rows, UNITS, assert_fails, config, share_process};

#[test]
fn only_gpus_are_numbered_and_only_supported_ones_open() -> Result<()> {
    let agents = vec![Cpu, Npu, OtherGpu("gfx1030".into()), Gfx942, Cpu, Gfx942];
    let machine = Machine::new(|config| config.agents = agents)?;
    let listed: Vec<_> =
        machine.emulator.gpus().iter().map(|(id, info)| (*id, info.is_ok())).collect();
    assert_eq!(listed, [0, 1, 2].map(|index| (DeviceId::Hsa(index), index != 0)));

    assert_fails!(machine.open(), Unavailable, "hsa:0", "gfx1030", "gfx942");
    assert_fails!(machine.emulator.open(3, PATIENT), Unavailable, "hsa:3", "is 3");
    {
        let mut first = Rows::new(&machine.emulator.open(1, PATIENT)?, 1, 1)?;
        let mut second = Rows::new(&machine.emulator.open(2, PATIENT)?, 1, 2)?;
        first.launch(0)?;
        second.launch(0)?;
        first.check()?;
        second.check()?;
    }
    machine.assert_clean();
    Ok(())
}

#[test]
fn compute_units_are_the_runtimes_count_or_on_rdna_its_pairs() -> Result<()> {
    for (processor, units) in UNITS {
        let machine = Machine::new(|config| config.agents = vec![Cpu, Emulated(processor)])?;
        assert_eq!(machine.open()?.info().compute_units, units, "{processor}");
    }
    let partition = Machine::new(|config| config.compute_units = Some(38))?;
    assert_eq!(partition.open()?.info().compute_units, 38);
    Ok(())
}

#[test]
fn sums_over_rows_have_the_same_bits_on_a_partition() -> anyhow::Result<()> {
    let case = NormGradients::new(DataType::F32, &[1500, 520], false);
    let inputs = case.inputs()?;
    let sums = |units| {
        let machine = Machine::new(|config| config.compute_units = Some(units))?;
        let device = machine.open()?;
        let found = solve(&device, &case, &inputs)?;
        case.verify(&device, &inputs, &found)?;
        anyhow::Ok(found.into_iter().map(|array| array.bytes).collect::<Vec<_>>())
    };
    assert!(sums(304)? == sums(38)?);
    Ok(())
}

#[test]
fn a_gpu_may_come_before_the_cpu() -> Result<()> {
    let machine = Machine::new(|config| config.agents = vec![Gfx942, Cpu])?;
    machine.work()?;
    machine.assert_clean();
    Ok(())
}

#[test]
fn the_nearest_cpu_may_have_no_memory() -> Result<()> {
    let machine = Machine::new(|config| {
        (config.agents, config.without_memory) = (vec![Cpu, Cpu, Cpu, Gfx942], vec![0, 2]);
    })?;
    machine.work()?;
    machine.assert_clean();
    Ok(())
}

#[test]
fn a_machine_without_a_gpu_says_so() -> Result<()> {
    let machine = Machine::new(|config| config.agents = vec![Cpu, Npu])?;
    assert_fails!(machine.open(), Unavailable, "no AMD GPU", "lists none");
    let [(DeviceId::Hsa(0), reason)] = &machine.emulator.gpus()[..] else { panic!("one entry") };
    assert_fails!(reason, Unavailable, "no AMD GPU");
    machine.assert_clean();
    Ok(())
}

#[test]
fn a_missing_driver_is_not_taken_for_a_lack_of_memory() {
    let _process = share_process();
    let started = Emulator::new(config(|config| config.driver_missing = true));
    assert_fails!(started.map(drop), Unavailable, "no AMD GPU", "did not start");
}

#[test]
fn two_queues_on_one_gpu_keep_their_buffers_apart() -> Result<()> {
    let machine = Machine::standard()?;
    {
        let (first, second) = (machine.open()?, machine.open()?);
        let mut rows = Rows::new(&first, 2, 0)?;
        assert_fails!(rows.norm(rows.all()?)?.run(&second), InvalidArgument, "another Device");
        rows.normalise_and_check()?;
    }
    machine.assert_clean();
    Ok(())
}

#[test]
fn the_list_has_every_family_and_never_passes_the_emulator_off_as_a_gpu() {
    let _process = share_process();
    let devices = internal::devices();
    for id in ["cpu", "emulator", "hsa", "hip", "cuda"].map(|name| name.parse().unwrap()) {
        assert_eq!(devices.iter().filter(|(listed, _)| *listed == id).count(), 1, "{id}");
    }
    let (DeviceId::Emulator, Ok(emulator)) = &devices[1] else { panic!("{devices:?}") };
    assert_eq!((emulator.id, emulator.name.as_str()), (DeviceId::Emulator, "gfx942 emulator"));
}
