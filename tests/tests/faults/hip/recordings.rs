//! Recordings, which are graphs of the library's own.

use ferrotile::{Result, Stream, f16};

use super::{Application, NULL, ROWS};
use crate::fixture::{Rows, WIDTH, assert_normalised};
use crate::memory::allocations;

#[test]
fn a_replay_neither_waits_nor_allocates_and_leaves_nothing_behind() -> Result<()> {
    let app = Application::standard()?;
    {
        let mut rows = Rows::new(&app.library.open(0)?, ROWS, 0)?;
        let mut recording = rows.record()?;
        assert_eq!(rows.y.to_vec()?, [f16::ZERO; ROWS * WIDTH]);
        let counts = || (allocations(), app.hip.blocking_calls(), app.hip.live());
        let before = counts();
        (0..5).try_for_each(|_| recording.replay())?;
        assert_eq!((counts(), app.hip.pending()), (before, 5 * ROWS));
        rows.check()?;
        drop(rows);
        recording.replay()?;
    }
    assert_eq!((app.hip.pending(), app.hip.live(), app.hip.reports()), (0, 0, vec![]));
    Ok(())
}

#[test]
fn a_replay_takes_its_turn_on_the_given_stream() -> Result<()> {
    let app = Application::standard()?;
    let mut rows = Rows::new(&app.library.open(0)?, ROWS, 0)?;
    let mut recording = rows.record()?;
    for (seed, stream) in [(1, app.stream()), (2, NULL)] {
        let input = app.upload(rows.x.as_mut_ptr().cast(), seed, stream);
        // SAFETY: the stream is never destroyed, and the download waits for it.
        unsafe { recording.replay_on(Stream::from_raw(stream)) }?;
        assert_normalised(input, &app.download(rows.y.as_mut_ptr().cast(), stream));
    }
    assert_eq!(app.hip.reports(), []);
    Ok(())
}

#[test]
fn a_recording_runs_on_its_own_gpu_whichever_is_current() -> Result<()> {
    let app = Application::new(|config| config.gpus.push("gfx942".into()))?;
    let (mut rows, mut current) = (Rows::new(&app.library.open(1)?, ROWS, 0)?, -1);
    rows.record()?.replay()?;
    rows.check()?;
    assert_eq!((app.hipGetDevice(&mut current), current, app.hip.reports()), (0, 0, vec![]));
    Ok(())
}
