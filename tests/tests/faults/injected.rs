//! Each fault gives a typed error, and no hang, abort, leak or use after free.

use std::ffi::c_void;
use std::mem::transmute;

use ferrotile::internal::{self, Arg};
use ferrotile::{Device, Result};
use ferrotile_emulator::hsa::Agent;

use crate::fixture::{IMPATIENT, Machine, PATIENT, Rows, assert_fails, queue_of_64};

/// Every kind of call fails, with the same cause.
fn assert_lost(device: &Device, rows: &mut Rows, cause: &str) {
    assert_fails!(device.synchronize(), DeviceLost, cause);
    assert_fails!(device.zeros::<f32>(1), DeviceLost, cause);
    assert_fails!(rows.launch(0), DeviceLost, cause);
    assert_fails!(rows.y.to_vec(), DeviceLost, cause);
    assert_fails!(rows.x.write(0, &[Default::default()]), DeviceLost, cause);
}

/// Frees device memory behind the binding's back.
fn free_secretly(machine: &Machine, address: u64) {
    let free = machine.runtime().symbol("hsa_amd_memory_pool_free").expect("an HSA function");
    // SAFETY: this is the function's signature, and the emulator checks every address.
    unsafe { transmute::<*const c_void, extern "C" fn(u64) -> u32>(free)(address) };
}

#[test]
fn each_allocation_may_fail() -> Result<()> {
    let machine = Machine::standard()?;
    machine.work()?;
    let calls = machine.runtime().allocating_calls();
    assert!(calls >= 7, "a reader, an executable, a queue, a signal, arguments and two buffers");
    for failing in 0..calls {
        machine.runtime().fail_allocation(failing);
        assert_fails!(machine.work(), OutOfMemory);
        machine.assert_clean();
    }
    machine.work()
}

#[test]
fn a_device_is_usable_after_its_memory_runs_out() -> Result<()> {
    let machine = Machine::new(|config| config.memory_size = 4 << 20)?;
    {
        let device = machine.open()?;
        let most = device.zeros::<u8>(3 << 20)?;
        assert_fails!(device.zeros::<u8>(2 << 20), OutOfMemory, "2097152 bytes");
        assert_fails!(device.zeros::<u8>(1 << 40), OutOfMemory, "1099511627776 bytes");
        drop(most);
        device.zeros::<u8>(2 << 20)?;
        Rows::new(&device, 3, 0)?.normalise_and_check()?;
    }
    machine.assert_clean();
    Ok(())
}

#[test]
fn a_bad_code_object_fails_its_first_use() -> Result<()> {
    let machine = Machine::standard()?;
    machine.runtime().reject_next_code_object();
    assert_fails!(Rows::new(&machine.open()?, 1, 0)?.launch(0), Runtime, "code object", "0x1010");
    machine.assert_clean();
    machine.work()
}

#[test]
fn a_queue_error_loses_only_its_own_device() -> Result<()> {
    // A trap, too much LDS (which must not pass for a lack of memory), and an illegal instruction.
    for status in [0x1016, 0x1003, 42] {
        let machine = Machine::standard()?;
        {
            let device = machine.open()?;
            let mut rows = Rows::new(&device, 2, 0)?;
            machine.runtime().pause();
            machine.runtime().fail_next_dispatch(status);
            rows.launch(0)?;
            rows.launch(1)?;
            machine.runtime().resume();
            assert_lost(&device, &mut rows, &format!("status {status:#x}"));
            machine.work()?;
        }
        machine.assert_clean();
    }
    Ok(())
}

#[test]
fn a_launch_that_never_completes_times_out_and_keeps_its_memory() -> Result<()> {
    let machine = Machine::standard()?;
    let device = machine.emulator.open(0, IMPATIENT)?;
    let mut rows = Rows::new(&device, 1, 0)?;
    machine.runtime().hang_next_dispatch();
    rows.launch(0)?;
    assert_lost(&device, &mut rows, "FERROTILE_TIMEOUT");

    let live = machine.runtime().live();
    drop((rows, device));
    assert_eq!(machine.runtime().live(), live, "the GPU may still be using all of it");
    assert_eq!(machine.runtime().reports(), []);
    Ok(())
}

#[test]
fn a_queue_that_stays_full_times_out_and_may_still_run_later() -> Result<()> {
    let machine = Machine::new(queue_of_64)?;
    Rows::new(&machine.open()?, 1, 0)?.launch(0)?;
    let executed = || machine.runtime().executed().vmem;
    let each = executed();

    let device = machine.emulator.open(0, IMPATIENT)?;
    let mut rows = Rows::new(&device, 64, 0)?;
    machine.runtime().pause();
    (0..63).try_for_each(|row| rows.launch(row))?;
    assert_fails!(rows.launch(63), DeviceLost, "no launch completed");

    drop((rows, device));
    machine.runtime().resume();
    while executed() < 64 * each && machine.runtime().reports().is_empty() {
        std::thread::sleep(IMPATIENT);
    }
    assert_eq!(machine.runtime().reports(), []);
    assert!(each > 0 && executed() == 64 * each, "the 63 abandoned launches found their memory");
    Ok(())
}

#[test]
fn a_page_fault_names_the_kernel_and_the_address() -> Result<()> {
    let machine = Machine::standard()?;
    let device = machine.open()?;
    let mut rows = Rows::new(&device, 1, 0)?;
    let mut plan = rows.norm(rows.all()?)?.plan(&device)?;
    let launch = internal::launches(&plan)?.remove(0);
    let x = launch.args.iter().find_map(|arg| match arg {
        Arg::Tensor(operand) if operand.name == "x" => Some(operand.address()),
        _ => None,
    });
    let x = x.expect("the kernel reads x");

    free_secretly(&machine, x);
    let outcome = plan.run().and_then(|()| device.synchronize());
    assert_fails!(outcome, DeviceLost, launch.kernel.name(), &format!("{x:#x}"));
    assert_lost(&device, &mut rows, "the emulator reports");
    assert_fails!(device.synchronize(), DeviceLost, "page fault at");

    let reports = machine.runtime().reports();
    assert_fails!(machine.open(), DeviceLost, "page fault at", "restarts");
    assert_eq!(machine.runtime().reports(), reports, "opening used an evicted queue");
    Ok(())
}

#[test]
fn a_reset_loses_every_device_and_none_opens_again() -> Result<()> {
    for (ecc, cause) in [(false, "reset it after a hang"), (true, "reset it after an ECC error")] {
        let machine = Machine::new(|config| config.agents.push(Agent::Gfx942))?;
        {
            let (device, other) = (machine.open()?, machine.emulator.open(1, PATIENT)?);
            let (mut rows, mut others) = (Rows::new(&device, 1, 0)?, Rows::new(&other, 1, 0)?);
            machine.runtime().reset_at_next_dispatch(ecc);
            rows.launch(0)?;
            assert_lost(&device, &mut rows, cause);
            assert_lost(&other, &mut others, cause);
        }
        assert_fails!(machine.open(), DeviceLost, cause);
        machine.assert_clean();

        // The emulator would have noticed a call that needs the runtime's own queues.
        let freeze = machine.runtime().symbol("hsa_executable_freeze").expect("an HSA function");
        // SAFETY: this is the function's signature, and the emulator checks the handle.
        unsafe { transmute::<*const c_void, extern "C" fn(u64, usize) -> u32>(freeze)(0, 0) };
        assert!(machine.runtime().reports()[0].to_string().contains("would never return"));
    }
    Ok(())
}

#[test]
fn any_report_from_the_emulator_fails_the_next_call() -> Result<()> {
    let machine = Machine::standard()?;
    let device = machine.open()?;
    let mut rows = Rows::new(&device, 1, 0)?;
    free_secretly(&machine, 0x1000);
    assert_lost(&device, &mut rows, "hsa_amd_memory_pool_free");
    Ok(())
}
