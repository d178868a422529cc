//! Full queues, threads and large grids.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use ferrotile::{DataType, GemmPipelineScheduler, Norm, Result, internal};
use ferrotile_emulator::Processor;
use ferrotile_emulator::hsa::Agent;
use ferrotile_suite::gemm::Case;
use ferrotile_suite::{Tensors, Workload};

use crate::fixture::{Machine, Rows, WIDTH, assert_normalised, queue_of_64};

/// Runs `action` on a paused GPU, and asserts that it cannot end until the GPU resumes.
fn assert_blocks(machine: &Machine, action: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    let (ended, watch) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(move || ended.send(action()));
        // A slow machine can only make this pass.
        let early = watch.recv_timeout(Duration::from_millis(100));
        machine.runtime().resume();
        assert!(matches!(early, Err(RecvTimeoutError::Timeout)), "it did not wait: {early:?}");
        watch.recv().expect("the action does not panic")
    })
}

#[test]
fn a_full_queue_makes_the_next_launch_wait() -> Result<()> {
    let machine = Machine::new(queue_of_64)?;
    {
        let mut rows = Rows::new(&machine.open()?, 200, 0)?;
        machine.runtime().pause();
        (0..63).try_for_each(|row| rows.launch(row))?;
        assert_blocks(&machine, || rows.launch(63))?;
        (64..200).try_for_each(|row| rows.launch(row))?;
        rows.check()?;
    }
    machine.assert_clean();
    Ok(())
}

#[test]
fn a_buffer_dropped_in_flight_outlives_its_launch() -> Result<()> {
    let machine = Machine::standard()?;
    {
        let mut rows = Rows::new(&machine.open()?, 1, 0)?;
        machine.runtime().pause();
        rows.launch(0)?;
        let (input, x, y) = rows.into_parts();
        assert_blocks(&machine, || {
            drop(x);
            Ok(())
        })?;
        assert_normalised(&input, &y.to_vec()?);
    }
    machine.assert_clean();
    Ok(())
}

#[test]
fn a_write_waits_for_the_launches_that_read_the_old_values() -> Result<()> {
    let machine = Machine::standard()?;
    {
        let mut rows = Rows::new(&machine.open()?, 1, 0)?;
        machine.runtime().pause();
        rows.launch(0)?;
        assert_blocks(&machine, || rows.x.write(0, &[Default::default(); 8]))?;
        rows.check()?;
    }
    machine.assert_clean();
    Ok(())
}

#[test]
fn only_the_ends_of_a_run_of_launches_fence_with_the_host() -> Result<()> {
    let machine = Machine::standard()?;
    {
        let device = machine.open()?;
        for run in 1..=2 {
            let mut rows = Rows::new(&device, 50, run)?;
            (0..50).try_for_each(|row| rows.launch(row))?;
            rows.check()?;
            device.synchronize()?;
            // The first launch's acquire, and both fences of one barrier.
            assert_eq!(machine.runtime().system_fences(), 3 * run);
        }
    }
    machine.assert_clean();
    Ok(())
}

#[test]
fn on_rdna_4_every_launch_acquires_from_the_host() -> Result<()> {
    let machine = Machine::new(|config| config.agents[1] = Agent::Emulated(Processor::Gfx1201))?;
    {
        let mut rows = Rows::new(&machine.open()?, 50, 1)?;
        (0..50).try_for_each(|row| rows.launch(row))?;
        rows.check()?;
        assert_eq!(machine.runtime().system_fences(), 50 + 2);
    }
    machine.assert_clean();
    Ok(())
}

#[test]
fn a_buffer_can_be_read_while_another_thread_launches_on_it() -> Result<()> {
    let machine = Machine::new(queue_of_64)?;
    {
        let device = machine.open()?;
        let (input, x, mut y) = Rows::new(&device, 1, 0)?.into_parts();
        thread::scope(|scope| {
            let launcher = scope.spawn(|| {
                let mut plan = Norm::new(x.view(&[WIDTH])?, y.view_mut(&[WIDTH])?).plan(&device)?;
                (0..2000).try_for_each(|_| plan.run())
            });
            while !launcher.is_finished() {
                assert_eq!(x.to_vec()?, input);
            }
            launcher.join().expect("no thread panics")
        })?;
        assert_normalised(&input, &y.to_vec()?);
    }
    machine.assert_clean();
    Ok(())
}

#[test]
fn eight_threads_share_one_queue_for_80_000_launches() -> Result<()> {
    const LAUNCHES: usize = 10_000;
    let machine = Machine::new(queue_of_64)?;
    let device = machine.open()?;
    let work = |seed| {
        let mut rows = Rows::new(&device, LAUNCHES, seed)?;
        for row in 0..LAUNCHES {
            rows.launch(row)?;
            // Allocations, copies, waits and frees race with the other threads' launches.
            if row % 1000 == 100 * seed as usize {
                assert_eq!(device.upload(&[row as i32])?.to_vec()?, [row as i32]);
            }
        }
        rows.check()
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..8).map(|seed| scope.spawn(move || work(seed))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("no thread panics"))
    })?;
    drop(device);
    machine.assert_clean();
    Ok(())
}

#[test]
fn launches_split_at_the_limits_of_the_grid() -> Result<()> {
    for (each, total) in [([2048, 2048, 2048], u32::MAX), ([1 << 20, 65535, 65535], 2048)] {
        let machine =
            Machine::new(|config| (config.grid_max_dim, config.grid_max_size) = (each, total))?;
        {
            let device = machine.open()?;
            let mut rows = Rows::new(&device, 5001, 0)?;
            let launches = internal::launches(&rows.norm(rows.all()?)?.plan(&device)?)?;
            assert!(launches.len() > 1, "{launches:?}");
            rows.normalise_and_check()?;
        }
        machine.assert_clean();
    }
    Ok(())
}

#[test]
fn products_split_along_both_sides_at_the_limits_of_the_grid() -> anyhow::Result<()> {
    let machine = Machine::new(|config| config.grid_max_size = 1024)?;
    {
        let device = machine.open()?;
        for shape in [[530, 100, 16], [260, 300, 16], [40, 600, 17]] {
            let mut case = Case::new(DataType::F16, shape).fused();
            let inputs = case.inputs()?;
            for &scheduler in GemmPipelineScheduler::ALL {
                case.options.scheduler = Some(scheduler);
                let mut tensors = Tensors::packed(&device, &case, &inputs)?;
                assert!(tensors.run(&device, &case)?.len() > 1, "{shape:?} {scheduler}");
                case.verify(&device, &inputs, &tensors.read()?)?;
            }
        }
    }
    machine.assert_clean();
    Ok(())
}

#[test]
fn timing_runs_the_work_once_a_sample_even_through_a_full_queue() -> Result<()> {
    let machine = Machine::new(|config| (config.queue_min_size, config.queue_max_size) = (2, 2))?;
    {
        let device = machine.open()?;
        let mut rows = Rows::new(&device, 3, 0)?;
        let executed = || internal::executed(&device).expect("the emulator counts").valu;
        let mut plans = [rows.norm(rows.all()?)?.plan(&device)?];
        plans[0].run()?;
        device.synchronize()?;
        let once = executed();

        let times = internal::time_plans(&device, &mut plans, 5)?;
        assert!(times.len() == 5 && !times.contains(&Duration::ZERO), "{times:?}");
        assert!(once > 0 && executed() == 6 * once);
        rows.check()?;

        let mut pairs = [(device.upload(&[1u8, 2, 3])?, device.zeros(3)?)];
        assert_eq!(internal::time_copies(&device, &mut pairs, 2, 3)?.len(), 3);
        assert_eq!(pairs[0].1.to_vec()?, [1, 2, 3]);
    }
    machine.assert_clean();
    Ok(())
}
