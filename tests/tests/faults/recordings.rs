//! Recordings on an HSA queue.

use std::thread;

use ferrotile::{Recorder, Result};

use crate::fixture::{IMPATIENT, Machine, Rows, assert_fails, assert_normalised, queue_of_64};
use crate::memory::allocations;

#[test]
fn a_replay_allocates_nothing_however_small_the_queue() -> Result<()> {
    for size in [2, 64, 1024] {
        let machine =
            Machine::new(|config| (config.queue_min_size, config.queue_max_size) = (size, size))?;
        {
            let mut rows = Rows::new(&machine.open()?, 150, 0)?;
            let mut recording = rows.record()?;
            let counts = || (allocations(), machine.runtime().allocating_calls());
            let before = counts();
            (0..3).try_for_each(|_| recording.replay())?;
            assert_eq!(counts(), before);
            rows.check()?;
        }
        machine.assert_clean();
    }
    Ok(())
}

#[test]
fn only_the_ends_of_replays_fence_with_the_host() -> Result<()> {
    let machine = Machine::standard()?;
    let mut rows = Rows::new(&machine.open()?, 150, 0)?;
    let mut recording = rows.record()?;
    (0..2).try_for_each(|_| recording.replay())?;
    rows.check()?;
    // The first packet's acquire, and both fences of one barrier.
    assert_eq!(machine.runtime().system_fences(), 3);
    Ok(())
}

#[test]
fn buffers_and_the_device_may_be_dropped_first_and_the_recording_in_flight() -> Result<()> {
    let machine = Machine::standard()?;
    for keeps_output in [true, false] {
        let mut rows = Rows::new(&machine.open()?, 3, 0)?;
        let mut recording = rows.record()?;
        let (input, x, y) = rows.into_parts();
        drop(x);
        let y = keeps_output.then_some(y);
        recording.replay()?;
        drop(recording);
        if let Some(y) = y {
            assert_normalised(&input, &y.to_vec()?);
        }
    }
    machine.assert_clean();
    Ok(())
}

#[test]
fn replays_and_launches_of_several_threads_share_one_queue() -> Result<()> {
    let machine = Machine::new(queue_of_64)?;
    let device = machine.open()?;
    let work = |seed| {
        let (mut replayed, mut launched) =
            (Rows::new(&device, 70, seed)?, Rows::new(&device, 70, !seed)?);
        let mut recording = replayed.record()?;
        for row in 0..70 {
            launched.launch(row)?;
            if row % 10 == 0 {
                recording.replay()?;
            }
        }
        replayed.check().and(launched.check())
    };
    thread::scope(|scope| {
        let threads = [0, 1, 2].map(|seed| scope.spawn(move || work(seed)));
        threads.into_iter().try_for_each(|thread| thread.join().expect("no thread panics"))
    })?;
    drop(device);
    machine.assert_clean();
    Ok(())
}

#[test]
fn a_recording_that_runs_out_of_memory_leaks_nothing() -> Result<()> {
    let machine = Machine::standard()?;
    {
        let device = machine.open()?;
        let (mut rows, mut recorder) = (Rows::new(&device, 3, 0)?, Recorder::new(&device));
        recorder.add(rows.norm(rows.all()?)?.plan(&device)?)?;
        machine.runtime().fail_allocation(0);
        assert_fails!(recorder.finish(), OutOfMemory, "recorded arguments");
        rows.record()?.replay()?;
        rows.check()?;
    }
    machine.assert_clean();
    Ok(())
}

#[test]
fn a_fault_in_a_replay_loses_the_device_and_leaks_nothing() -> Result<()> {
    let machine = Machine::new(queue_of_64)?;
    {
        let mut recording = Rows::new(&machine.open()?, 150, 0)?.record()?;
        machine.runtime().fail_next_dispatch(0x1016);
        assert_fails!(recording.replay(), DeviceLost, "status 0x1016");
    }
    machine.assert_clean();
    Ok(())
}

#[test]
fn a_replay_that_never_completes_keeps_its_memory() -> Result<()> {
    let machine = Machine::new(queue_of_64)?;
    let mut recording = Rows::new(&machine.emulator.open(0, IMPATIENT)?, 150, 0)?.record()?;
    machine.runtime().hang_next_dispatch();
    assert_fails!(recording.replay(), DeviceLost, "FERROTILE_TIMEOUT");
    let live = machine.runtime().live();
    drop(recording);
    assert_eq!((machine.runtime().live(), machine.runtime().reports()), (live, vec![]));
    Ok(())
}
