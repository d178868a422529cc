//! The GPUs, the current one, and statuses.

use std::ffi::{CString, c_char};
use std::sync::LazyLock;

use bytemuck::Zeroable;

use super::abi::*;
use super::state::{Error, Out, Result, State, out};
use crate::Processor;

/// HIP 6.2.0.
const VERSION: i32 = 60_200_000;

/// The most workgroups along each axis.
pub const MAX_GRID: [i32; 3] = [i32::MAX, 65536, 65536];

pub fn version(_: &mut State, version: Out<i32>) -> Result {
    out(version)?.write(VERSION);
    Ok(())
}

/// The text is the constant's name.
pub fn error_string(_: &mut State, status: u32) -> Result<*const c_char> {
    static NAMES: LazyLock<Vec<(u32, CString)>> = LazyLock::new(|| {
        let statuses = CONSTANTS.iter().filter(|(name, _)| !name.starts_with("hipStream"));
        statuses.map(|&(name, status)| (status, CString::new(name).unwrap_or_default())).collect()
    });
    let name = NAMES.iter().find(|(known, _)| *known == status);
    Ok(name.map_or(c"hipErrorUnknown", |(_, name)| name).as_ptr())
}

pub fn take_last_error(state: &mut State) -> Result<u32> {
    Ok(std::mem::take(&mut state.thread().last_error))
}

pub fn count(state: &mut State, count: Out<i32>) -> Result {
    out(count)?.write(state.gpus.len() as i32);
    state.current_gpu().map(drop)
}

fn index(state: &State, gpu: i32) -> Result<usize> {
    let index = usize::try_from(gpu).ok().filter(|&index| index < state.gpus.len());
    index.ok_or_else(|| Error::violation(hipErrorInvalidDevice, format!("there is no GPU {gpu}")))
}

pub fn properties(state: &mut State, answer: Out<Properties>, gpu: i32) -> Result {
    let processor = &state.config.gpus[index(state, gpu)?];
    let text = |text: String| {
        let mut padded = [0; 256];
        padded[..255].iter_mut().zip(text.bytes()).for_each(|(to, byte)| *to = byte);
        padded
    };
    let answer = out(answer)?.write(Properties::zeroed());
    answer.name = text(format!("{processor} emulator"));
    answer.target = match Processor::named(processor) {
        Some(emulated) => text(emulated.isas().swap_remove(0)),
        None => text(processor.clone()),
    };
    answer.memory_bytes = state.config.memory_size as u64;
    // On RDNA it counts workgroup processors, which are pairs of compute units.
    let model = Processor::named(processor).unwrap_or(Processor::Gfx942);
    let units = model.compute_units() / if model.is_cdna() { 1 } else { 2 };
    (answer.max_grid, answer.compute_units) = (MAX_GRID, units as i32);
    Ok(())
}

pub fn current(state: &mut State, gpu: Out<i32>) -> Result {
    out(gpu)?.write(state.current_gpu()? as i32);
    Ok(())
}

pub fn set_current(state: &mut State, gpu: i32) -> Result {
    state.thread().gpu = index(state, gpu)?;
    Ok(())
}
