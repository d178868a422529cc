//! Start-up, agents, ISAs and pools.

use std::ffi::{CStr, c_char};

use ferrotile_emulator::hsa::{Agent, Config, Runtime, StartError};

use crate::host::*;

const NOT_INITIALIZED: u32 = 0x100b;

#[test]
fn calls_need_a_reference_count_above_zero() {
    let runtime = Runtime::new(Config::default()).unwrap();
    let ask = || call!(runtime, hsa_system_get_info(3_u32, &mut 0_u64));
    assert_eq!(ask(), NOT_INITIALIZED);
    assert_reported(&runtime, "hsa_system_get_info: HSA is not initialised");
    assert_eq!([call!(runtime, hsa_init()), call!(runtime, hsa_init())], [0, 0]);
    assert_eq!([call!(runtime, hsa_shut_down()), ask()], [0, 0]);
    assert_eq!([call!(runtime, hsa_shut_down()), ask()], [0, NOT_INITIALIZED]);
    assert_eq!(runtime.symbol("hsa_no_such_function"), None);
}

#[test]
fn shutting_down_kills_handles_and_hides_no_leak() {
    let host = Host::new();
    let signal = host.signal(1);
    assert_eq!([call!(host.runtime, hsa_shut_down()), call!(host.runtime, hsa_init())], [0, 0]);
    host.assert_reported("a queue has not been destroyed");
    assert_eq!(call!(host.runtime, hsa_signal_destroy(signal)), 0x1006);
    assert_eq!((host.runtime.live().signals, host.runtime.live().queues), (1, 1));
}

#[test]
fn a_missing_driver_looks_like_exhaustion() {
    let mut config = Config::default();
    config.driver_missing = true;
    let runtime = Runtime::new(config).unwrap();
    assert_eq!(call!(runtime, hsa_init()), OUT_OF_RESOURCES);
    let text = get!(runtime, hsa_status_string(OUT_OF_RESOURCES) -> *const c_char);
    // SAFETY: the runtime returns a static C string.
    let text = unsafe { CStr::from_ptr(text) };
    assert_eq!(text, c"HSA_STATUS_ERROR_OUT_OF_RESOURCES: out of resources");
}

#[test]
fn impossible_configurations_are_refused() {
    let edits: [fn(&mut Config); 4] = [
        |config| config.agents = vec![Agent::Gfx942],
        |config| config.queue_min_size = 48,
        |config| config.queue_max_size = 32,
        |config| config.grid_max_dim[1] = 0,
    ];
    for edit in edits {
        let mut config = Config::default();
        edit(&mut config);
        assert!(matches!(Runtime::new(config), Err(StartError::BadConfig(_))));
    }
}

#[test]
fn runtimes_are_independent_and_their_slots_are_reused() {
    let first = Host::new();
    for _ in 0..200 {
        let other = started(Config::default());
        assert_eq!(call!(other, hsa_agent_get_info(first.gpu, 17_u32, &mut 0_u32)), 0x1004);
        assert_eq!((other.reports().len(), other.live().queues), (1, 0));
    }
    first.assert_clean();
}

#[test]
fn agents_come_as_configured() {
    let mut config = Config::default();
    let other = Agent::OtherGpu("gfx1100".into());
    config.agents = vec![Agent::Npu, other, Agent::Cpu, Agent::Cpu, Agent::Gfx942];
    let runtime = started(config);
    let agents = list!(runtime, hsa_iterate_agents());
    let device = |&agent: &u64| get!(runtime, hsa_agent_get_info(agent, 17_u32) -> u32);
    assert_eq!(agents.iter().map(device).collect::<Vec<_>>(), [3, 1, 0, 0, 1]);
    let nearest_cpu = |i: usize| get!(runtime, hsa_agent_get_info(agents[i], 0xa113_u32) -> u64);
    assert_eq!([nearest_cpu(1), nearest_cpu(4)], [agents[2], agents[3]]);
    let name = |i: usize, attribute: u32| {
        let name = get!(runtime, hsa_agent_get_info(agents[i], attribute) -> [[u8; 32]; 2]);
        CStr::from_bytes_until_nul(name.as_flattened()).unwrap().to_str().unwrap().to_owned()
    };
    assert_eq!([name(1, 0), name(4, 0)], ["gfx1100", "gfx942"]);
    assert!(name(4, 0xa009).contains("emulator"));
}

#[test]
fn an_iterator_stops_at_a_break() {
    extern "C" fn stop(_: u64, visits: &mut u32) -> u32 {
        *visits += 1;
        1
    }
    let (runtime, mut visits) = (started(Config::default()), 0);
    let stop: extern "C" fn(_, _) -> _ = stop;
    assert_eq!(call!(runtime, hsa_iterate_agents(stop, &mut visits)), 1);
    assert_eq!((visits, runtime.reports()), (1, vec![]));
}

#[test]
fn the_exact_isa_is_first_and_its_length_counts_the_nul() {
    let Host { runtime, gpu, .. } = &Host::new();
    let names = list!(runtime, hsa_agent_iterate_isas(*gpu)).into_iter().map(|isa| {
        let mut name = vec![b'?'; get!(runtime, hsa_isa_get_info_alt(isa, 0_u32) -> u32) as usize];
        assert_eq!(call!(runtime, hsa_isa_get_info_alt(isa, 1_u32, name.as_mut_ptr())), 0);
        String::from_utf8(name).unwrap()
    });
    let expected = ["gfx942", "gfx9-4-generic"]
        .map(|processor| format!("amdgcn-amd-amdhsa--{processor}:sramecc+:xnack-\0"));
    assert_eq!(names.collect::<Vec<_>>(), expected);
}

#[test]
fn attributes_are_written_at_their_exact_width() {
    let host = Host::new();
    let (runtime, pool, symbol) = (&host.runtime, host.pool(host.gpu, 4), host.symbol("trap"));
    let check = |widths: &[(u32, usize)], ask: &dyn Fn(u32, *mut u8) -> u32| {
        for &(attribute, width) in widths {
            let [mut zeros, mut ones] = [[0; 80], [0xff; 80]];
            assert_eq!([&mut zeros, &mut ones].map(|b| ask(attribute, b.as_mut_ptr())), [0, 0]);
            let written = (0..80).filter(|&i| zeros[i] != 0 || ones[i] != 0xff);
            assert!(written.eq(0..width), "attribute {attribute:#x}");
        }
        assert_eq!(ask(0x7777, [0; 80].as_mut_ptr()), INVALID_ARGUMENT);
        assert_eq!(ask(widths[0].0, std::ptr::null_mut()), INVALID_ARGUMENT);
    };
    check(&[(0, 2), (1, 2), (2, 8), (3, 8)], &|a, out| call!(runtime, hsa_system_get_info(a, out)));
    check(&[(0, 64), (6, 4), (7, 6), (9, 12), (13, 4), (0xa002, 4), (0xa113, 8)], &|a, out| {
        call!(runtime, hsa_agent_get_info(host.gpu, a, out))
    });
    check(&[(0, 4), (1, 4), (2, 8), (5, 1), (6, 8), (7, 8), (15, 1)], &|a, out| {
        call!(runtime, hsa_amd_memory_pool_get_info(pool, a, out))
    });
    check(&[(2, 7), (11, 4), (12, 4), (13, 4), (14, 4), (15, 1), (22, 8)], &|a, out| {
        call!(runtime, hsa_executable_symbol_get_info(symbol, a, out))
    });
}

#[test]
fn a_pool_chosen_by_position_cannot_be_used() {
    let host = Host::new();
    let pools = list!(host.runtime, hsa_amd_agent_iterate_memory_pools(host.gpu));
    for pool in [pools[0], pools[1], pools[pools.len() - 1]] {
        let status =
            call!(host.runtime, hsa_amd_memory_pool_allocate(pool, 4_usize, 0_u32, &mut 0_u64));
        assert_eq!(status, INVALID_ALLOCATION);
    }
}
