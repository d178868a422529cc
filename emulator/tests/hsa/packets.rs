//! What makes a packet, or a doorbell, valid.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use crate::host::*;

fn queue_error(host: &Host) -> u32 {
    // A second look at the read index counts as waiting.
    eventually(|| (host.read_index(), Some(host.error.load(Acquire)).filter(|&e| e != 0)).1)
}

#[test]
fn each_bad_field_suspends_the_queue_with_its_status() {
    type Edit = fn(&Host, &mut Packet);
    let (format, grid) = (INVALID_PACKET_FORMAT, INCOMPATIBLE_ARGUMENTS);
    let cases: &[(Edit, u32, &str)] = &[
        (|_, p| p.header = 0, format, "bad packet type 0"),
        (|_, p| p.header |= 1 << 13, format, "reserved bits"),
        (|_, p| p.header |= 3 << 9, format, "reserved bits or scopes"),
        (|_, p| p.header = 0x1102, format, "no acquire fence"),
        (|_, p| p.reserved0 = 1, format, "reserved field"),
        (|_, p| p.reserved2 = 1, format, "reserved field"),
        (|_, p| p.header = 0x1503, format, "reserved field"),
        (|_, p| p.setup = 0, grid, "1 to 3 dimensions"),
        (|_, p| p.grid[1] = 2, grid, "must be 1 past dimension 1"),
        (|_, p| p.grid[0] = 0, grid, "is empty"),
        (|_, p| p.grid[0] = 101, grid, "past the limits"),
        (|_, p| (p.setup, p.grid) = (2, [100, 3, 1]), grid, "past the limits"),
        (|_, p| p.workgroup[0] = 0, INVALID_ARGUMENT, "1 to 256 work-items"),
        (|_, p| p.workgroup[0] = 257, INVALID_ARGUMENT, "(kernel increment): workgroup [257"),
        (|_, p| p.lds = 15, INVALID_ALLOCATION, "group segment is 15"),
        (|_, p| p.lds = 65537, INVALID_ALLOCATION, "group segment is 65537"),
        (|h, p| p.kernel = h.symbol("increment"), INVALID_CODE_OBJECT, "no kernel object"),
        (|_, p| p.arguments += 8, format, "not 16-byte aligned"),
        (|_, p| p.arguments = NULL, MEMORY_FAULT, "in no allocation"),
        (|h, p| p.arguments = h.allocate(h.cpu, 3, 8), MEMORY_FAULT, "allow_access"),
        (|h, p| p.arguments = h.allow(h.gpu, h.allocate(h.cpu, 3, 4)), MEMORY_FAULT, "not inside"),
        (|h, p| p.arguments = h.allocate(h.gpu, 4, 8), format, "not in a kernarg pool"),
        (|h, p| p.signal = h.signal(0), 0x1006, "complete too soon"),
        (|_, p| p.signal = 64, 0x1006, "not a live signal"),
    ];
    for (edit, status, cause) in cases {
        let mut config = patient();
        (config.grid_max_dim[0], config.grid_max_size) = (100, 200);
        let host = Host::with(config);
        let counter = host.counter();
        let mut packet = host.increment(counter);
        edit(&host, &mut packet);
        host.submit(packet);
        assert_eq!((queue_error(&host), host.read(counter)), (*status, 0), "{cause}");
        host.assert_reported(cause);
    }
}

#[test]
fn a_bad_doorbell_suspends_the_queue() {
    type Steps = fn(&Host);
    fn publish_next(host: &Host) -> u64 {
        let index = host.reserve();
        host.publish(index, barrier(0x1503, NULL, NULL));
        index
    }
    fn fill_ring(host: &Host) {
        (0..QUEUE_SIZE).for_each(|_| host.ring(publish_next(host)));
    }
    let cases: [(Steps, &str); 4] = [
        (|host| host.ring(publish_next(host) + 1), "not below the write index"),
        (|host| host.ring(host.reserve()), "not published"),
        (
            |host| {
                fill_ring(host);
                host.ring(publish_next(host));
            },
            "overwrote an unread one",
        ),
        (
            |host| {
                fill_ring(host);
                eventually(|| (host.read_index() == QUEUE_SIZE).then_some(()));
                host.ring(publish_next(host) % QUEUE_SIZE);
            },
            "masked index",
        ),
    ];
    for (steps, cause) in cases {
        let host = Host::new();
        steps(&host);
        assert_eq!(queue_error(&host), INVALID_PACKET_FORMAT);
        host.assert_reported(cause);
    }
}

#[test]
fn only_a_multi_producer_queue_takes_doorbells_out_of_order() {
    for (kind, outcome) in [(0, Ok(0)), (1, Err(INVALID_PACKET_FORMAT))] {
        let mut host = Host::new();
        host.queue = host.create_queue(kind);
        let last = host.signal(1);
        let indices = [host.reserve(), host.reserve(), host.reserve()];
        for (index, signal) in indices.into_iter().zip([NULL, NULL, last]).rev() {
            host.publish(index, barrier(0x1503, NULL, signal));
            host.ring(index);
        }
        assert_eq!(host.wait(last), outcome);
    }
}

#[test]
fn queue_sizes_are_not_rounded() {
    let host = Host::new();
    let create = |agent: u64, size: u32| {
        call!(
            host.runtime,
            hsa_queue_create(agent, size, 0_u32, NULL, NULL, 0_u32, 0_u32, &mut 0_u64)
        )
    };
    assert_eq!([32, 96, 1 << 18].map(|size| create(host.gpu, size)), [INVALID_ARGUMENT; 3]);
    assert_eq!((create(host.cpu, 64), word(host.queue + 24).load(Relaxed)), (0x1002, 64));
}

#[test]
fn a_packet_must_not_change_before_it_is_read() {
    let host = Host::new();
    let packet = host.increment(host.counter());
    host.submit(packet);
    host.publish(0, Packet { lds: 32, ..packet });
    assert_eq!(host.wait(packet.signal), Err(INVALID_PACKET_FORMAT));
    host.assert_reported("the packet changed");
}

#[test]
fn arguments_must_not_change_even_after_the_read_index_passes() {
    let host = Host::new();
    let packet = host.increment(host.counter());
    host.submit(packet);
    assert_eq!(host.read_index(), 1);
    word(packet.arguments).fetch_add(4, Relaxed);
    assert_eq!(host.wait(packet.signal), Err(INVALID_PACKET_FORMAT));
    host.assert_reported("changed or freed before the dispatch completed");
}

#[test]
fn a_later_dispatch_needs_the_barrier_bit_and_fences_only_if_it_shares_memory() {
    let cases = [([0x1502, 0x1402], "no barrier bit"), ([0x0502, 0x1502], "no release fence")];
    for ([first, second], cause) in cases {
        for shared in [false, true] {
            let host = Host::new();
            let counters = [host.counter(), host.counter()];
            host.submit(Packet { header: first, ..host.increment(counters[1]) });
            let packet = Packet { header: second, ..host.increment(counters[usize::from(shared)]) };
            if shared {
                assert_eq!(host.run(packet), Err(INVALID_PACKET_FORMAT));
                host.assert_reported(cause);
            } else {
                assert_eq!(host.run(packet), Ok(0));
            }
        }
    }
    let host = Host::new();
    host.submit(host.increment(host.counter()));
    assert_eq!(host.run(barrier(0x1403, NULL, host.signal(1))), Err(INVALID_PACKET_FORMAT));
}

#[test]
fn agent_scope_serves_between_kernels_but_not_with_the_host() {
    let host = Host::new();
    let counter = host.counter();
    for header in [0x0d02, 0x0b02] {
        assert_eq!(host.run(Packet { header, ..host.increment(counter) }), Ok(0));
    }
    assert_eq!(
        call!(host.runtime, hsa_memory_copy(&mut 0_u32, counter, 4_usize)),
        INVALID_ARGUMENT
    );
    host.assert_reported("released at system scope");
    assert_eq!((host.run(barrier(0x1503, NULL, host.signal(1))), host.read(counter)), (Ok(0), 2));
    let uploaded = Packet { header: 0x0b02, ..host.increment(host.counter()) };
    assert_eq!(host.run(uploaded), Err(INVALID_PACKET_FORMAT));
    host.assert_reported("acquired at system scope");
}
