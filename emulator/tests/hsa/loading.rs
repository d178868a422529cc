//! Readers, executables and their lifetimes.

use std::ffi::CStr;

use ferrotile_emulator::hsa::{Agent, Live};

use crate::host::*;

#[test]
fn the_whole_sequence_is_clean_and_leaks_nothing() {
    let host = Host::new();
    let (runtime, counter) = (&host.runtime, host.counter());
    let packet = host.increment(counter);
    assert_eq!((host.run(packet), host.read(counter)), (Ok(0), 1));
    assert_eq!((runtime.executed().valu, runtime.executed().vmem), (2, 2));
    let Live { allocations, bytes, signals, queues, executables, readers, .. } = runtime.live();
    assert_eq!([allocations, bytes, signals, queues, executables, readers], [2, 132, 1, 1, 1, 1]);
    let statuses = [
        call!(runtime, hsa_queue_destroy(host.queue)),
        call!(runtime, hsa_signal_destroy(packet.signal)),
        host.free(counter),
        host.free(packet.arguments),
        call!(runtime, hsa_executable_destroy(host.executable)),
        call!(runtime, hsa_code_object_reader_destroy(host.reader)),
        call!(runtime, hsa_shut_down()),
    ];
    assert_eq!((statuses, runtime.live()), ([0; 7], Live::default()));
    host.assert_clean();
}

#[test]
fn a_destroyed_handle_is_an_error() {
    let host = Host::new();
    let (runtime, signal, symbol) = (&host.runtime, host.signal(1), host.symbol("trap"));
    let destroy_all = || {
        [
            call!(runtime, hsa_queue_destroy(host.queue)),
            call!(runtime, hsa_signal_destroy(signal)),
            call!(runtime, hsa_executable_destroy(host.executable)),
            call!(runtime, hsa_code_object_reader_destroy(host.reader)),
        ]
    };
    assert_eq!([destroy_all(), destroy_all()], [[0; 4], [0x1007, 0x1006, 0x1011, 0x1021]]);
    assert_eq!(call!(runtime, hsa_executable_symbol_get_info(symbol, 22_u32, &mut 0_u64)), 0x1019);
    assert_eq!(host.wait_once(signal), -1);
    host.ring(0);
    assert_eq!((runtime.reports().len(), runtime.live()), (7, Live::default()));
}

#[test]
fn bytes_outlive_the_reader() {
    let (host, mut elf) = (Host::new(), KERNELS.to_vec());
    let (reader, executable) = host.reader_and_executable(&elf);
    *elf.last_mut().unwrap() ^= 1;
    assert_eq!(host.load(executable, host.gpu, reader), INVALID_CODE_OBJECT);
    assert_eq!(call!(host.runtime, hsa_code_object_reader_destroy(reader)), 0);
    host.assert_reported("hsa_code_object_reader_destroy: the code object's bytes changed");
}

#[test]
fn the_reader_outlives_the_executable() {
    let host = Host::new();
    assert_eq!(call!(host.runtime, hsa_code_object_reader_destroy(host.reader)), 0);
    host.assert_reported("the reader must outlive");
}

#[test]
fn the_executable_outlives_its_dispatches() {
    let host = Host::new();
    let signal = host.submit(host.increment(host.counter()));
    assert_eq!(call!(host.runtime, hsa_executable_destroy(host.executable)), 0);
    host.assert_reported("must outlive its dispatches");
    assert_eq!(host.wait(signal), Err(INVALID_CODE_OBJECT));
}

#[test]
fn a_bad_code_object_gets_the_status_of_its_cause() {
    let mut config = patient();
    config.agents.push(Agent::OtherGpu("gfx1100".into()));
    let host = Host::with(config);
    let load = |elf: &[u8], agent| {
        let (reader, executable) = host.reader_and_executable(elf);
        host.load(executable, agent, reader)
    };
    assert_eq!(load(&KERNELS[..200], host.gpu), INVALID_CODE_OBJECT);
    let mut for_gfx90a = KERNELS.to_vec();
    for_gfx90a[48] = 0x3f;
    assert_eq!(load(&for_gfx90a, host.gpu), INCOMPATIBLE_ARGUMENTS);
    assert_eq!(load(KERNELS, list!(host.runtime, hsa_iterate_agents())[2]), INCOMPATIBLE_ARGUMENTS);
    host.runtime.reject_next_code_object();
    assert_eq!([load(KERNELS, host.gpu), load(KERNELS, host.gpu)], [INVALID_CODE_OBJECT, 0]);
    assert_eq!(host.runtime.reports().len(), 3);
}

#[test]
fn a_symbol_needs_its_suffix_its_agent_and_a_frozen_executable() {
    let host = Host::new();
    let find = |executable: u64, name: &CStr, agent: Option<&u64>| {
        let name = name.as_ptr();
        call!(host.runtime, hsa_executable_get_symbol_by_name(executable, name, agent, &mut 0_u64))
    };
    assert_eq!(find(host.executable, c"absent.kd", Some(&host.gpu)), 0x1013);
    host.assert_clean();
    assert_eq!(find(host.executable, c"trap", Some(&host.gpu)), 0x1013);
    host.assert_reported("trap.kd");
    assert_eq!(find(host.executable, c"trap.kd", None), 0x1013);
    assert_eq!(find(host.executable, c"trap.kd", Some(&host.cpu)), 0x1013);
    let (reader, unfrozen) = host.reader_and_executable(KERNELS);
    assert_eq!(host.load(unfrozen, host.gpu, reader), 0);
    assert_eq!(find(unfrozen, c"trap.kd", Some(&host.gpu)), 0x1011);
    assert_eq!(host.load(host.executable, host.gpu, reader), 0x1012);
}
