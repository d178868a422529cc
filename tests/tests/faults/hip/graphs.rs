//! Launches inside the application's graph captures.

use std::thread;

use ferrotile::{Result, internal};

use super::{Application, BYTES, Handle, NULL, create, normalise};
use crate::fixture::{Rows, assert_normalised};

const GLOBAL: u32 = 0;
const THREAD_LOCAL: u32 = 1;
const RELAXED: u32 = 2;

const CAPTURE_UNSUPPORTED: u32 = 900;
const CAPTURE_INVALIDATED: u32 = 901;

impl Application {
    /// An executable graph of what `work` puts on `stream`.
    fn capture(
        &self,
        stream: Handle,
        mode: u32,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<Handle> {
        assert_eq!(self.hipStreamBeginCapture(stream, mode), 0);
        work()?;
        let graph = create(|graph| self.hipStreamEndCapture(stream, graph));
        Ok(create(|executable| self.hipGraphInstantiateWithFlags(executable, graph, 0)))
    }
}

#[test]
fn the_very_first_use_can_be_captured_and_replayed() -> Result<()> {
    for mode in [GLOBAL, THREAD_LOCAL, RELAXED] {
        let app = Application::standard()?;
        let (stream, [x, y], mut device) = (app.stream(), app.tensors(), None);
        let graph = app.capture(stream, mode, || {
            normalise(device.insert(app.library.open(0)?), [x, y], stream)
        })?;
        assert_eq!(app.hip.pending(), 0);
        for seed in 0..3 {
            let input = app.upload(x, seed, stream);
            assert_eq!(app.hipGraphLaunch(graph, stream), 0);
            assert_normalised(input, &app.download(y, stream));
        }
        let mut threads_mode = GLOBAL;
        assert_eq!(app.hipThreadExchangeStreamCaptureMode(&mut threads_mode), 0);
        assert_eq!((threads_mode, app.hip.reports()), (GLOBAL, vec![]));
    }
    Ok(())
}

#[test]
fn a_devices_own_work_leaves_a_capture_alone() -> Result<()> {
    let app = Application::standard()?;
    let library = &app.library;
    let work = || Rows::new(&library.open(0)?, 2, 0)?.normalise_and_check();
    app.capture(app.stream(), GLOBAL, || {
        work()?;
        thread::scope(|scope| scope.spawn(work).join().unwrap())
    })?;
    assert_eq!(app.hip.reports(), []);
    Ok(())
}

#[test]
fn a_recording_leaves_a_capture_alone() -> Result<()> {
    let app = Application::standard()?;
    app.capture(app.stream(), GLOBAL, || {
        let mut rows = Rows::new(&app.library.open(0)?, 2, 0)?;
        rows.record()?.replay()?;
        rows.check()
    })?;
    assert_eq!(app.hip.reports(), []);
    Ok(())
}

/// The tests above prove nothing unless this holds.
#[test]
fn the_runtime_refuses_what_a_graph_cannot_replay() -> Result<()> {
    let app = Application::standard()?;
    let (stream, other, elf) =
        (app.stream(), app.stream(), internal::family("rope").code(internal::Target::Gfx942)?);
    let [x, _] = app.tensors();
    let calls: [&dyn Fn(&mut Handle) -> u32; 5] = [
        &|address| app.hipMalloc(address, BYTES),
        &|_| app.hipFree(x),
        &|module| app.hipModuleLoadData(module, elf.as_ptr()),
        &|_| app.hipStreamSynchronize(stream),
        &|_| app.hipStreamSynchronize(other),
    ];
    for (mode, call) in [GLOBAL, THREAD_LOCAL].into_iter().flat_map(|m| calls.map(|c| (m, c))) {
        let mut handle = NULL;
        assert_eq!(app.hipStreamBeginCapture(stream, mode), 0);
        assert_eq!(call(&mut handle), CAPTURE_UNSUPPORTED);
        assert_eq!(app.hipStreamEndCapture(stream, &mut handle), CAPTURE_INVALIDATED);
    }
    assert_eq!(app.hip.reports().len(), 2 * calls.len());
    Ok(())
}

#[test]
fn a_graph_that_outlives_its_memory_or_its_device_is_caught() -> Result<()> {
    for frees_memory in [true, false] {
        let app = Application::standard()?;
        let (device, stream, [x, y]) = (app.library.open(0)?, app.stream(), app.tensors());
        let graph = app.capture(stream, GLOBAL, || normalise(&device, [x, y], stream))?;
        app.upload(x, 0, stream);
        if frees_memory {
            assert_eq!(app.hipFree(y), 0);
        } else {
            drop(device);
        }
        assert_eq!(app.hipGraphLaunch(graph, stream), 0);
        assert_ne!(app.hipStreamSynchronize(stream), 0);
        app.assert_reported(if frees_memory { "outside every allocation" } else { "unloaded" });
    }
    Ok(())
}

#[test]
fn timing_replays_graphs_and_leaves_nothing_behind() -> Result<()> {
    let app = Application::standard()?;
    {
        let device = app.library.open(0)?;
        let mut rows = Rows::new(&device, 2, 0)?;
        let times =
            internal::time_plans(&device, &mut [rows.norm(rows.all()?)?.plan(&device)?], 3)?;
        assert_eq!(times.len(), 3);
        rows.check()?;

        let mut pairs = [(device.upload(&[1u8, 2, 3])?, device.zeros(3)?)];
        assert_eq!(internal::time_copies(&device, &mut pairs, 2, 4)?.len(), 4);
        assert_eq!(pairs[0].1.to_vec()?, [1, 2, 3]);
    }
    assert_eq!((app.hip.live(), app.hip.reports()), (0, vec![]));
    Ok(())
}
