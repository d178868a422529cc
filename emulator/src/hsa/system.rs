//! Start-up, shut-down and facts about the whole system.

use std::ffi::{CString, c_char};
use std::mem;
use std::sync::LazyLock;

use super::abi::*;
use super::engine::Engine;
use super::pointers::{Address, EventHandler, Info, Out, null_callback};
use super::report::{Error, Result};
use super::state::{Guard, Shared, out_of_resources, tolerate};

pub fn init(shared: &Shared) -> Result {
    if shared.config.driver_missing {
        return Err(out_of_resources());
    }
    shared.state().references += 1;
    Ok(())
}

pub fn shut_down(shared: &Shared) -> Result {
    let mut state = shared.enter()?;
    state.references -= 1;
    if state.references > 0 {
        return Ok(());
    }
    let has_queues = state.engines.values().any(|engine| engine.ring.is_some());
    tear_down(state);
    tolerate(has_queues, "a queue has not been destroyed")
}

/// Kills every handle.
pub fn tear_down(mut state: Guard) {
    state.references = 0;
    let engines = mem::take(&mut state.engines);
    state.wake_waiters();
    state.signals.clear();
    state.readers.clear();
    state.executables.clear();
    state.event_handlers.clear();
    state.allocations.clear();
    state.fences = Default::default();
    drop(state);
    engines.into_values().for_each(Engine::stop);
}

pub fn status_string(_: &Shared, status: u32, text: Out<*const c_char>) -> Result {
    static TEXTS: LazyLock<Vec<(u32, CString)>> = LazyLock::new(|| {
        let describe = |&(name, status): &(&str, u32)| {
            let words = name.strip_prefix("STATUS_")?.trim_start_matches("ERROR_");
            let text = format!("HSA_{name}: {}", words.replace('_', " ").to_lowercase());
            Some((status, CString::new(text).ok()?))
        };
        CONSTANTS.iter().filter_map(describe).collect()
    });
    let known = TEXTS.iter().find(|(known, _)| *known == status);
    text.set(known.ok_or(Error::blameless(STATUS_ERROR_INVALID_ARGUMENT))?.1.as_ptr())
}

pub fn get_info(shared: &Shared, attribute: u32, value: Info) -> Result {
    shared.check_initialised()?;
    match attribute {
        SYSTEM_INFO_VERSION_MAJOR | SYSTEM_INFO_VERSION_MINOR => value.put(1_u16),
        AMD_SYSTEM_INFO_EXT_VERSION_MAJOR => value.put(1_u16),
        AMD_SYSTEM_INFO_EXT_VERSION_MINOR => value.put(0_u16),
        AMD_SYSTEM_INFO_BUILD_VERSION => value.put(c"emulator".as_ptr().expose_provenance()),
        AMD_SYSTEM_INFO_XNACK_ENABLED => value.put(false),
        SYSTEM_INFO_TIMESTAMP => value.put(shared.timestamp()),
        SYSTEM_INFO_TIMESTAMP_FREQUENCY => value.put(1_000_000_000_u64),
        SYSTEM_INFO_SIGNAL_MAX_WAIT => value.put(u64::MAX),
        _ => Err(Error::unknown_attribute(attribute)),
    }
}

pub fn register_event_handler(
    shared: &Shared,
    handler: Option<EventHandler>,
    data: Address,
) -> Result {
    shared.enter()?.event_handlers.push((handler.ok_or_else(null_callback)?, data));
    Ok(())
}
