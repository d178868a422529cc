//! When work runs, and what waiting does.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use crate::host::*;

#[test]
fn a_host_that_does_not_wait_enough_sees_stale_data() {
    let host = Host::new();
    let counter = host.counter();
    let [first, second] = [(); 2].map(|()| host.submit(host.increment(counter)));
    assert_eq!((host.read_index(), host.read(counter)), (1, 0));
    let forever =
        call!(host.runtime, hsa_signal_wait_scacquire(first, 2_u32, 1_i64, u64::MAX, 0_u32) -> i64);
    assert_eq!((forever, host.read(counter)), (1, 0), "the first wait wakes early");
    assert_eq!((host.wait(first), host.read(counter)), (Ok(0), 1));
    assert_eq!((host.wait(second), host.read(counter)), (Ok(0), 2));
    host.assert_clean();
}

#[test]
fn polling_a_signal_or_only_memory_makes_progress() {
    let host = Host::new();
    let signal = host.submit(host.increment(host.counter()));
    eventually(|| {
        (call!(host.runtime, hsa_signal_load_scacquire(signal) -> i64) == 0).then_some(())
    });

    let mut config = patient();
    config.start_delay = Duration::from_millis(1);
    let host = Host::with(config);
    let flag = host.allow(host.gpu, host.allocate(host.cpu, 2, 4));
    word(flag).store(0, Relaxed);
    host.submit(host.increment(flag));
    eventually(|| (word(flag).load(Relaxed) == 1).then_some(()));
}

#[test]
fn a_barrier_packet_waits_for_the_host_and_for_another_queue() {
    let mut host = Host::new();
    let (counter, gate) = (host.counter(), host.signal(1));
    host.submit(barrier(0x1503, gate, NULL));
    let first = host.submit(host.increment(counter));
    host.queue = host.create_queue(0);
    host.submit(barrier(0x1503, first, NULL));
    let second = host.submit(host.increment(counter));
    assert_eq!(([(); 5].map(|()| host.wait_once(second)), host.read(counter)), ([1; 5], 0));
    host.store(gate, 0);
    assert_eq!((host.wait(second), host.read(counter)), (Ok(0), 2));
    host.assert_clean();
}

#[test]
fn a_signal_and_a_queue_must_outlast_their_packets() {
    let host = Host::new();
    let signal = host.submit(host.increment(host.counter()));
    host.store(signal, 1);
    host.assert_reported("overwritten before the work");
    assert_eq!(call!(host.runtime, hsa_signal_destroy(signal)), 0);
    host.assert_reported("still uses the signal");
    assert_eq!(call!(host.runtime, hsa_queue_destroy(host.queue)), 0);
    host.assert_reported("unfinished packets");
}

#[test]
fn only_a_profiled_queue_gives_times_and_they_are_in_the_system_clock() {
    let mut host = Host::new();
    let now = |host: &Host| get!(host.runtime, hsa_system_get_info(2_u32) -> u64);
    let time = |host: &Host| {
        let packet = host.increment(host.counter());
        assert_eq!(host.run(packet), Ok(0));
        get!(host.runtime, hsa_amd_profiling_get_dispatch_time(host.gpu, packet.signal) -> [u64; 2])
    };
    let plain = host.queue;
    host.queue = host.create_queue(0);
    assert_eq!(call!(host.runtime, hsa_amd_profiling_set_profiler_enabled(host.queue, 1_i32)), 0);
    let (before, [start, end], after) = (now(&host), time(&host), now(&host));
    assert!([before, start, end, after].is_sorted());
    host.assert_clean();
    host.queue = plain;
    time(&host);
    host.assert_reported("no dispatch on a profiled queue");
}

#[test]
fn eight_producers_share_a_ring_without_a_lock() {
    const EACH: u32 = 2000;
    let host = Host::new();
    let produce = || {
        let counter = host.counter();
        let packet = Packet { signal: host.signal(EACH.into()), ..host.increment(counter) };
        for _ in 0..EACH {
            let index = host.reserve();
            eventually(|| (index - host.read_index() < QUEUE_SIZE - 1).then_some(()));
            host.publish(index, packet);
            host.ring(index);
        }
        assert_eq!((host.wait(packet.signal), host.read(counter)), (Ok(0), EACH));
    };
    thread::scope(|scope| [(); 8].map(|()| scope.spawn(produce)).map(|t| t.join().unwrap()));
    host.assert_clean();
}
