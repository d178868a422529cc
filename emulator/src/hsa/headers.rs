//! Lets a C++ compiler compare the emulator's idea of HSA with AMD's headers.

use std::mem::offset_of;

use super::{abi, exports};

const PRELUDE: &str = "\
#include <cstddef>
#include <type_traits>
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
template <size_t...> struct Sizes {};
template <class T> constexpr size_t size = sizeof(T);
template <> constexpr size_t size<void> = 0;
template <class R, class... A> Sizes<size<R>, size<A>...> sizes(R (*)(A...));
";

/// Pairs C expressions with their values here. A field's C name follows `as` where it differs.
macro_rules! layout {
    ($rust:ty, $c:literal: $($field:ident $(as $c_field:literal)?),*) => {
        [(format!("sizeof({})", $c), size_of::<$rust>()), $({
            let name = [$($c_field,)? stringify!($field)][0];
            (format!("offsetof({}, {name})", $c), offset_of!($rust, $field))
        }),*]
    };
}

/// C++17 source that compiles only if AMD's headers agree with the emulator on every constant,
/// every structure's layout, and the size of every function's arguments and result.
pub fn header_assertions() -> String {
    let mut values: Vec<_> = abi::CONSTANTS
        .iter()
        .map(|&(name, value)| (format!("HSA_{name}"), value as usize))
        .collect();
    values.extend(layout!(abi::Queue, "hsa_queue_t":
        r#type as "type", features, base_address, doorbell_signal, size, reserved1, id));
    values.extend(layout!(abi::DispatchPacket, "hsa_kernel_dispatch_packet_t":
        header, setup, workgroup_size as "workgroup_size_x", reserved0, grid_size as "grid_size_x",
        private_segment_size, group_segment_size, kernel_object, kernarg_address, reserved2,
        completion_signal));
    values.extend(layout!(abi::BarrierPacket, "hsa_barrier_and_packet_t":
        header, reserved0, reserved1, dep_signal, reserved2, completion_signal));
    values.extend(layout!(abi::Event, "hsa_amd_event_t":
        event_type, agent as "memory_fault.agent",
        virtual_address as "memory_fault.virtual_address",
        fault_reason_mask as "memory_fault.fault_reason_mask"));

    let mut source = PRELUDE.to_owned();
    for (expression, value) in values {
        source += &format!("static_assert({expression} == {value});\n");
    }
    for signature in exports::SIGNATURES {
        let sizes = signature.sizes.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
        for name in signature.names {
            source += &format!(
                "static_assert(std::is_same_v<decltype(sizes({name})), Sizes<{sizes}>>);\n"
            );
        }
    }
    source
}
