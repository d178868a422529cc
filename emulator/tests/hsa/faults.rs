//! Machine faults and injected failures.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, atomic::AtomicU32};

use ferrotile_emulator::hsa::Report;

use crate::host::*;

#[test]
fn a_kernel_fault_reaches_the_callback_and_suspends_the_queue() {
    for (kernel, status) in [("trap", 0x1016), ("illegal", 42)] {
        let host = Host::new();
        let counter = host.counter();
        let faulty = host.submit(host.packet(kernel, NULL));
        assert_eq!(host.run(host.increment(counter)), Err(status));
        assert_eq!((host.wait_once(faulty), host.read(counter)), (1, 0));
        assert_eq!(call!(host.runtime, hsa_queue_destroy(host.queue)), 0);
        assert!(matches!(&host.runtime.reports()[..], [Report::Fault(f)] if f.kernel == kernel));
    }
}

#[test]
fn a_page_fault_goes_to_the_system_handler_alone_and_once() {
    type Events = Mutex<Vec<[u64; 3]>>;
    extern "C" fn handle(event: &[u32; 8], events: &Events) -> u32 {
        let wide = |at: usize| u64::from(event[at]) | u64::from(event[at + 1]) << 32;
        events.lock().unwrap().push([event[0].into(), wide(2), wide(4)]);
        0
    }
    let (events, mut host) = (Events::default(), Host::new());
    let handle: extern "C" fn(_, _) -> _ = handle;
    assert_eq!(call!(host.runtime, hsa_amd_register_system_event_handler(handle, &events)), 0);
    let counter = host.counter();
    let signal = host.submit(host.increment(counter + 4));
    let event = eventually(|| (host.wait_once(signal), events.lock().unwrap().pop()).1);
    assert_eq!(call!(host.runtime, hsa_queue_destroy(host.queue)), 0);
    assert_eq!((event, host.error.load(Acquire)), ([0, host.gpu, counter], 0));
    host.assert_reported(&format!("{:#x}", counter + 4));

    host.queue = host.create_queue(0);
    assert_eq!(host.run(host.increment(counter + 4)), Err(MEMORY_FAULT));
    host.assert_reported("would abort: no handler took the page fault");
}

#[test]
fn a_queue_error_with_no_callback_would_abort() {
    let mut host = Host::new();
    host.queue = get!(
        host.runtime,
        hsa_queue_create(host.gpu, 64_u32, 0_u32, NULL, NULL, 0_u32, 0_u32) -> u64
    );
    let signal = host.submit(host.packet("trap", NULL));
    eventually(|| (host.wait_once(signal), host.runtime.reports().get(1).cloned()).1);
    host.assert_reported("would abort: no callback took queue error 0x1016");
}

#[test]
fn a_callback_may_destroy_its_own_queue() {
    struct Cleanup(extern "C" fn(u64) -> u32, AtomicU32);
    extern "C" fn destroy(_: u32, queue: u64, cleanup: &Cleanup) {
        cleanup.1.store(cleanup.0(queue), Release);
    }
    let mut host = Host::new();
    let cleanup = Cleanup(function(host.runtime.symbol("hsa_queue_destroy").unwrap()), 1.into());
    let destroy: extern "C" fn(_, _, _) = destroy;
    host.queue = get!(
        host.runtime,
        hsa_queue_create(host.gpu, 64_u32, 0_u32, destroy, &cleanup, 0_u32, 0_u32) -> u64
    );
    let signal = host.submit(host.packet("trap", NULL));
    eventually(|| (host.wait_once(signal) == 1 && cleanup.1.load(Acquire) == 0).then_some(()));
    assert_eq!(host.runtime.live().queues, 1);
}

#[test]
fn memory_freed_under_a_pending_dispatch_faults() {
    let host = Host::new();
    let counter = host.counter();
    let signal = host.submit(host.increment(counter));
    assert_eq!((host.free(counter), host.wait(signal)), (0, Err(MEMORY_FAULT)));
    host.assert_reported("in an allocation that was freed");
}

#[test]
fn a_kernel_that_never_ends_is_cancelled_with_its_queue() {
    let host = Host::new();
    let signal = host.submit(host.packet("spin", NULL));
    assert_eq!([(); 20].map(|()| host.wait_once(signal)), [1; 20]);
    assert_eq!(call!(host.runtime, hsa_queue_inactivate(host.queue)), 0);
    assert_eq!(call!(host.runtime, hsa_queue_destroy(host.queue)), 0);
    host.assert_clean();
}

#[test]
fn each_allocating_call_can_be_made_to_fail_once() {
    for failing in 0..5 {
        let host = Host::new();
        let (runtime, pool, out) = (&host.runtime, host.pool(host.gpu, 4), &mut 0_u64);
        let (elf, calls) = (KERNELS.as_ptr(), runtime.allocating_calls());
        runtime.fail_allocation(failing as u64);
        let statuses = [
            call!(runtime, hsa_amd_memory_pool_allocate(pool, 4_usize, 0_u32, &raw mut *out)),
            call!(runtime, hsa_signal_create(1_i64, 0_u32, NULL, &raw mut *out)),
            call!(
                runtime,
                hsa_queue_create(host.gpu, 64_u32, 0_u32, NULL, NULL, 0_u32, 0_u32, &raw mut *out)
            ),
            call!(
                runtime,
                hsa_code_object_reader_create_from_memory(elf, KERNELS.len(), &raw mut *out)
            ),
            call!(runtime, hsa_executable_create_alt(1_u32, 0_u32, NULL, &raw mut *out)),
        ];
        let mut expected = [0; 5];
        expected[failing] = OUT_OF_RESOURCES;
        assert_eq!((statuses, runtime.allocating_calls() - calls), (expected, 5));
        host.assert_clean();
    }
}

#[test]
fn a_dispatch_can_be_made_to_fail_or_to_hang() {
    let host = Host::new();
    host.runtime.fail_next_dispatch(45);
    assert_eq!(host.run(host.increment(host.counter())), Err(45));
    host.assert_clean();

    let host = Host::new();
    host.runtime.hang_next_dispatch();
    let signals = [(); 2].map(|()| host.submit(host.increment(host.counter())));
    assert_eq!([(); 5].map(|()| signals.map(|signal| host.wait_once(signal))), [[1; 2]; 5]);
    assert_eq!(call!(host.runtime, hsa_queue_destroy(host.queue)), 0);
    host.assert_clean();
}

#[test]
fn a_paused_queue_fills_up_and_then_drains() {
    let host = Host::new();
    let counter = host.counter();
    let packet = Packet { signal: host.signal(QUEUE_SIZE as i64), ..host.increment(counter) };
    host.runtime.pause();
    for _ in 0..QUEUE_SIZE {
        host.submit(packet);
    }
    assert_eq!([(); 5].map(|()| (host.wait_once(packet.signal), host.read_index())), [(64, 0); 5]);
    host.runtime.resume();
    assert_eq!((host.wait(packet.signal), host.read(counter)), (Ok(0), 64));
    host.assert_clean();
}
