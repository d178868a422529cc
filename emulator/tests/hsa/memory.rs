//! Allocation, access and copies.

use std::sync::atomic::Ordering::Relaxed;

use ferrotile_emulator::hsa::Agent;

use crate::host::*;

impl Host {
    fn copy_later(&self, to: u64, from: u64, size: usize, after: Option<&u64>, signal: u64) -> u32 {
        let (gpu, cpu, count) = (self.gpu, self.cpu, u32::from(after.is_some()));
        call!(
            self.runtime,
            hsa_amd_memory_async_copy(to, cpu, from, gpu, size, count, after, signal)
        )
    }

    fn staging(&self) -> u64 {
        self.allow(self.gpu, self.allocate(self.cpu, 2, 4))
    }
}

#[test]
fn allocation_respects_the_pool() {
    let mut config = patient();
    config.memory_size = 1000;
    let host = Host::with(config);
    let pool = host.pool(host.gpu, 4);
    let allocate = |size: usize| {
        call!(host.runtime, hsa_amd_memory_pool_allocate(pool, size, 0_u32, &mut 0_u64))
    };
    let held = host.allocate(host.gpu, 4, 600);
    assert_eq!([allocate(401), allocate(usize::MAX)], [OUT_OF_RESOURCES, INVALID_ALLOCATION]);
    host.assert_clean();
    assert_eq!([allocate(0), host.free(held + 4)], [INVALID_ARGUMENT; 2]);
    assert_eq!([host.free(held), host.free(held), allocate(1000)], [0, INVALID_ARGUMENT, 0]);
}

#[test]
fn fresh_memory_is_poison_to_the_host_and_unwritten_to_a_kernel() {
    let host = Host::new();
    let fresh = host.allocate(host.gpu, 4, 4);
    assert_eq!(call!(host.runtime, hsa_memory_copy(fresh, &7_u8, 1_usize)), 0);
    assert_eq!([host.read(fresh), word(host.staging()).load(Relaxed)], [0xffff_ff07, u32::MAX]);
    assert_eq!(host.run(host.increment(fresh)), Err(0x1016));
    host.assert_reported("nothing wrote");
}

#[test]
#[cfg(target_os = "linux")]
fn device_memory_is_not_mapped_in_the_host() {
    let host = Host::new();
    let (device, staging) = (host.counter(), host.staging());
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let is_mapped = |address: u64| {
        maps.lines().any(|line| {
            let mut ends = line.split([' ', '-']).map(|end| u64::from_str_radix(end, 16).unwrap());
            (ends.next().unwrap()..ends.next().unwrap()).contains(&address)
        })
    };
    assert_eq!([device, staging].map(is_mapped), [false, true]);
}

#[test]
fn a_host_pool_is_open_only_to_the_agents_last_named() {
    let mut config = patient();
    config.agents.push(Agent::Gfx942);
    let host = Host::with(config);
    let staging = host.staging();
    word(staging).store(5, Relaxed);
    assert_eq!((host.run(host.increment(staging)), word(staging).load(Relaxed)), (Ok(0), 6));
    host.allow(list!(host.runtime, hsa_iterate_agents())[2], staging);
    assert_eq!(host.run(host.increment(staging)), Err(MEMORY_FAULT));
    host.assert_reported("has not been opened to this GPU with allow_access");
    let with_flags =
        call!(host.runtime, hsa_amd_agents_allow_access(1_u32, &host.gpu, &0_u32, staging));
    assert_eq!(with_flags, INVALID_ARGUMENT);
}

#[test]
fn copies_and_fills_stay_inside_live_allocations() {
    let host = Host::new();
    let (device, staging, mut out) = (host.allocate(host.gpu, 4, 8), host.staging(), [0_u8; 16]);
    let fill = |at: u64, count: usize| call!(host.runtime, hsa_amd_memory_fill(at, 9_u32, count));
    assert_eq!((fill(device, 2), host.read(device + 4)), (0, 9));
    let ordinary = Box::new(0_u32);
    let refused = [fill(device, 3), fill(device + 2, 1), fill(&raw const *ordinary as u64, 1)];
    assert_eq!(refused, [INVALID_ARGUMENT, INVALID_ARGUMENT, INVALID_ALLOCATION]);
    let mut read = |at: u64, size: usize| call!(host.runtime, hsa_memory_copy(&mut out, at, size));
    assert_eq!([read(device, 9), read(device + 8, 1), read(NULL, 1)], [INVALID_ARGUMENT; 3]);
    host.assert_reported("overrun the 8 allocated");
    assert_eq!([host.free(device), host.free(staging)], [0, 0]);
    assert_eq!([read(device, 4), read(staging, 4)], [INVALID_ARGUMENT; 2]);
    host.assert_reported("was freed");
}

#[test]
fn an_asynchronous_copy_follows_only_its_dependencies() {
    let host = Host::new();
    let (counter, staging) = (host.counter(), host.staging());
    let dispatched = host.submit(host.increment(counter));
    for (after, expected) in [(None, 0), (Some(&dispatched), 1)] {
        let copied = host.signal(1);
        assert_eq!(host.copy_later(staging, counter, 4, after, copied), 0);
        assert_ne!(word(staging).load(Relaxed), expected);
        assert_eq!((host.wait(copied), word(staging).load(Relaxed)), (Ok(0), expected));
    }
    host.assert_clean();
}

#[test]
fn an_asynchronous_copy_pins_nothing() {
    let host = Host::new();
    let (counter, signal, mut ordinary) = (host.counter(), host.signal(1), Box::new(5_u32));
    let pointer = &raw mut *ordinary as u64;
    for unreachable in [pointer, host.allocate(host.cpu, 2, 4)] {
        assert_eq!(host.copy_later(unreachable, counter, 4, None, signal), INVALID_ARGUMENT);
    }
    let locked = get!(host.runtime, hsa_amd_memory_lock(pointer, 4_usize, NULL, 0_i32) -> u64);
    assert_eq!(host.copy_later(pointer, counter, 4, None, signal), INVALID_ARGUMENT);
    assert_eq!(host.copy_later(locked, counter, 4, None, signal), 0);
    assert_eq!((host.wait(signal), *ordinary), (Ok(0), 0));
    let unlock = |address: u64| call!(host.runtime, hsa_amd_memory_unlock(address));
    assert_eq!([unlock(locked), unlock(pointer)], [INVALID_ARGUMENT, 0]);
}

#[test]
fn an_asynchronous_copy_has_the_real_quirks() {
    let host = Host::new();
    let (from, to, signal, gpu) = (host.counter(), host.staging(), host.signal(1), host.gpu);
    let with_empty_list = call!(
        host.runtime,
        hsa_amd_memory_async_copy(to, gpu, from, gpu, 4_usize, 0_u32, &signal, signal)
    );
    assert_eq!(with_empty_list, INVALID_ARGUMENT);
    assert_eq!(host.copy_later(to, from, 0, None, signal), 0);
    assert_eq!([host.wait_once(signal), host.wait_once(signal)], [1, 1]);
    assert_eq!([host.copy_later(to, from, 4, None, signal), host.free(from)], [0, 0]);
    assert_eq!(host.wait(signal), Ok(-1));
    host.assert_reported("freed before the copy");
}
