//! Everything that the binding uses of hsa.h and hsa_ext_amd.h, under the headers' own names.
//!
//! Declare things only through the four macros, which is what gets them checked.

#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int, c_void};

use super::declare::{attributes, enums, functions, structs};

enums! {
    hsa_status_t {
        HSA_STATUS_SUCCESS = 0,
        HSA_STATUS_ERROR = 0x1000,
        HSA_STATUS_ERROR_INVALID_ALLOCATION = 0x1003,
        HSA_STATUS_ERROR_OUT_OF_RESOURCES = 0x1008,
    }
    hsa_device_type_t {
        HSA_DEVICE_TYPE_CPU = 0,
        HSA_DEVICE_TYPE_GPU = 1,
    }
    // Not among the attributes, because the header gives its answer's size only in prose.
    hsa_amd_agent_info_t {
        HSA_AMD_AGENT_INFO_UUID = 0xA011,
    }
    hsa_amd_segment_t {
        HSA_AMD_SEGMENT_GLOBAL = 0,
    }
    hsa_amd_memory_pool_global_flag_t {
        HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT = 1,
        HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED = 4,
    }
    hsa_profile_t {
        HSA_PROFILE_FULL = 1,
    }
    hsa_default_float_rounding_mode_t {
        HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT = 0,
    }
    hsa_queue_type_t {
        HSA_QUEUE_TYPE_MULTI = 0,
    }
    hsa_packet_type_t {
        HSA_PACKET_TYPE_KERNEL_DISPATCH = 2,
        HSA_PACKET_TYPE_BARRIER_AND = 3,
    }
    hsa_packet_header_t {
        HSA_PACKET_HEADER_TYPE = 0,
        HSA_PACKET_HEADER_BARRIER = 8,
        HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE = 9,
        HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE = 11,
    }
    hsa_kernel_dispatch_packet_setup_t {
        HSA_KERNEL_DISPATCH_PACKET_SETUP_DIMENSIONS = 0,
    }
    hsa_fence_scope_t {
        HSA_FENCE_SCOPE_AGENT = 1,
        HSA_FENCE_SCOPE_SYSTEM = 2,
    }
    hsa_signal_condition_t {
        HSA_SIGNAL_CONDITION_LT = 2,
    }
    hsa_wait_state_t {
        HSA_WAIT_STATE_BLOCKED = 0,
    }
    hsa_amd_event_type_t {
        HSA_AMD_GPU_MEMORY_FAULT_EVENT = 0,
        HSA_AMD_GPU_HW_EXCEPTION_EVENT = 1,
    }
    hsa_amd_hw_exception_reset_type_t {}
    hsa_amd_hw_exception_reset_cause_t {
        HSA_AMD_HW_EXCEPTION_CAUSE_ECC = 2,
    }
}

// A C `bool` is read as a `u8`, which no answer can make invalid.
attributes! {
    hsa_system_info_t {
        HSA_SYSTEM_INFO_VERSION_MAJOR: u16 = 0,
        HSA_SYSTEM_INFO_VERSION_MINOR: u16 = 1,
        HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY: u64 = 3,
    }
    hsa_agent_info_t {
        HSA_AGENT_INFO_WORKGROUP_MAX_SIZE: u32 = 8,
        HSA_AGENT_INFO_GRID_MAX_DIM: [u32; 3] = 9,
        HSA_AGENT_INFO_GRID_MAX_SIZE: u32 = 10,
        HSA_AGENT_INFO_QUEUE_MIN_SIZE: u32 = 13,
        HSA_AGENT_INFO_QUEUE_MAX_SIZE: u32 = 14,
        HSA_AGENT_INFO_DEVICE: hsa_device_type_t = 17,
        HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT: u32 = 0xA002,
        HSA_AMD_AGENT_INFO_PRODUCT_NAME: [u8; 64] = 0xA009,
        HSA_AMD_AGENT_INFO_NEAREST_CPU: hsa_agent_t = 0xA113,
    }
    hsa_isa_info_t {
        HSA_ISA_INFO_NAME_LENGTH: u32 = 0,
        HSA_ISA_INFO_NAME: () = 1,
    }
    hsa_amd_memory_pool_info_t {
        HSA_AMD_MEMORY_POOL_INFO_SEGMENT: hsa_amd_segment_t = 0,
        HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS: u32 = 1,
        HSA_AMD_MEMORY_POOL_INFO_SIZE: usize = 2,
        HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED: u8 = 5,
    }
    hsa_executable_symbol_info_t {
        HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_SIZE: u32 = 11,
        HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE: u32 = 13,
        HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_PRIVATE_SEGMENT_SIZE: u32 = 14,
        HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_DYNAMIC_CALLSTACK: u8 = 15,
        HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT: u64 = 22,
    }
}

structs! {
    hsa_agent_t { handle: u64 }
    hsa_isa_t { handle: u64 }
    hsa_amd_memory_pool_t { handle: u64 }
    hsa_signal_t { handle: u64 }
    hsa_code_object_reader_t { handle: u64 }
    hsa_loaded_code_object_t { handle: u64 }
    hsa_executable_t { handle: u64 }
    hsa_executable_symbol_t { handle: u64 }

    hsa_queue_t {
        r#type: u32,
        features: u32,
        base_address: *mut c_void,
        doorbell_signal: hsa_signal_t,
        size: u32,
        reserved1: u32,
        id: u64,
    }
    hsa_kernel_dispatch_packet_t {
        header: u16,
        setup: u16,
        workgroup_size_x: u16,
        workgroup_size_y: u16,
        workgroup_size_z: u16,
        reserved0: u16,
        grid_size_x: u32,
        grid_size_y: u32,
        grid_size_z: u32,
        private_segment_size: u32,
        group_segment_size: u32,
        kernel_object: u64,
        kernarg_address: *mut c_void,
        reserved2: u64,
        completion_signal: hsa_signal_t,
    }
    hsa_barrier_and_packet_t {
        header: u16,
        reserved0: u16,
        reserved1: u32,
        dep_signal: [hsa_signal_t; 5],
        reserved2: u64,
        completion_signal: hsa_signal_t,
    }
    hsa_amd_profiling_dispatch_time_t { start: u64, end: u64 }
    hsa_amd_gpu_memory_fault_info_t {
        agent: hsa_agent_t,
        virtual_address: u64,
        fault_reason_mask: u32,
    }
    hsa_amd_gpu_hw_exception_info_t {
        agent: hsa_agent_t,
        reset_type: hsa_amd_hw_exception_reset_type_t,
        reset_cause: hsa_amd_hw_exception_reset_cause_t,
    }
    // In C, `memory_fault` is one member of a union that `event_type` selects from.
    hsa_amd_event_t {
        event_type: hsa_amd_event_type_t,
        memory_fault: hsa_amd_gpu_memory_fault_info_t,
    }
}

/// The callback of an iterator over `T`.
pub type Visitor<T> = unsafe extern "C" fn(T, *mut c_void) -> hsa_status_t;

functions! {
    fn hsa_init() -> hsa_status_t;
    fn hsa_status_string(status: hsa_status_t, text: *mut *const c_char) -> hsa_status_t;
    fn hsa_system_get_info(attribute: hsa_system_info_t, value: *mut c_void) -> hsa_status_t;
    fn hsa_amd_register_system_event_handler(
        callback: Visitor<*const hsa_amd_event_t>,
        data: *mut c_void,
    ) -> hsa_status_t;

    fn hsa_iterate_agents(callback: Visitor<hsa_agent_t>, data: *mut c_void) -> hsa_status_t;
    fn hsa_agent_get_info(
        agent: hsa_agent_t,
        attribute: hsa_agent_info_t,
        value: *mut c_void,
    ) -> hsa_status_t;
    fn hsa_agent_iterate_isas(
        agent: hsa_agent_t,
        callback: Visitor<hsa_isa_t>,
        data: *mut c_void,
    ) -> hsa_status_t;
    fn hsa_isa_get_info_alt(
        isa: hsa_isa_t,
        attribute: hsa_isa_info_t,
        value: *mut c_void,
    ) -> hsa_status_t;

    fn hsa_amd_agent_iterate_memory_pools(
        agent: hsa_agent_t,
        callback: Visitor<hsa_amd_memory_pool_t>,
        data: *mut c_void,
    ) -> hsa_status_t;
    fn hsa_amd_memory_pool_get_info(
        pool: hsa_amd_memory_pool_t,
        attribute: hsa_amd_memory_pool_info_t,
        value: *mut c_void,
    ) -> hsa_status_t;
    fn hsa_amd_memory_pool_allocate(
        pool: hsa_amd_memory_pool_t,
        size: usize,
        flags: u32,
        address: *mut *mut c_void,
    ) -> hsa_status_t;
    fn hsa_amd_memory_pool_free(address: *mut c_void) -> hsa_status_t;
    fn hsa_amd_agents_allow_access(
        agent_count: u32,
        agents: *const hsa_agent_t,
        flags: *const u32,
        address: *const c_void,
    ) -> hsa_status_t;
    fn hsa_amd_memory_fill(address: *mut c_void, value: u32, words: usize) -> hsa_status_t;
    fn hsa_memory_copy(to: *mut c_void, from: *const c_void, size: usize) -> hsa_status_t;

    fn hsa_code_object_reader_create_from_memory(
        code_object: *const c_void,
        size: usize,
        reader: *mut hsa_code_object_reader_t,
    ) -> hsa_status_t;
    fn hsa_code_object_reader_destroy(reader: hsa_code_object_reader_t) -> hsa_status_t;
    fn hsa_executable_create_alt(
        profile: hsa_profile_t,
        rounding: hsa_default_float_rounding_mode_t,
        options: *const c_char,
        executable: *mut hsa_executable_t,
    ) -> hsa_status_t;
    fn hsa_executable_load_agent_code_object(
        executable: hsa_executable_t,
        agent: hsa_agent_t,
        reader: hsa_code_object_reader_t,
        options: *const c_char,
        loaded: *mut hsa_loaded_code_object_t,
    ) -> hsa_status_t;
    fn hsa_executable_freeze(executable: hsa_executable_t, options: *const c_char) -> hsa_status_t;
    fn hsa_executable_destroy(executable: hsa_executable_t) -> hsa_status_t;
    fn hsa_executable_get_symbol_by_name(
        executable: hsa_executable_t,
        name: *const c_char,
        agent: *const hsa_agent_t,
        symbol: *mut hsa_executable_symbol_t,
    ) -> hsa_status_t;
    fn hsa_executable_symbol_get_info(
        symbol: hsa_executable_symbol_t,
        attribute: hsa_executable_symbol_info_t,
        value: *mut c_void,
    ) -> hsa_status_t;

    fn hsa_signal_create(
        value: i64,
        consumer_count: u32,
        consumers: *const hsa_agent_t,
        signal: *mut hsa_signal_t,
    ) -> hsa_status_t;
    fn hsa_signal_destroy(signal: hsa_signal_t) -> hsa_status_t;
    fn hsa_signal_load_scacquire(signal: hsa_signal_t) -> i64;
    fn hsa_signal_store_screlease(signal: hsa_signal_t, value: i64);
    fn hsa_signal_wait_scacquire(
        signal: hsa_signal_t,
        condition: hsa_signal_condition_t,
        value: i64,
        timeout_ticks: u64,
        state: hsa_wait_state_t,
    ) -> i64;

    fn hsa_queue_create(
        agent: hsa_agent_t,
        size: u32,
        kind: u32,
        callback: unsafe extern "C" fn(hsa_status_t, *mut hsa_queue_t, *mut c_void),
        data: *mut c_void,
        private_segment_size: u32,
        group_segment_size: u32,
        queue: *mut *mut hsa_queue_t,
    ) -> hsa_status_t;
    fn hsa_queue_destroy(queue: *mut hsa_queue_t) -> hsa_status_t;
    fn hsa_queue_add_write_index_screlease(queue: *const hsa_queue_t, value: u64) -> u64;
    fn hsa_queue_load_read_index_scacquire(queue: *const hsa_queue_t) -> u64;

    fn hsa_amd_profiling_set_profiler_enabled(
        queue: *mut hsa_queue_t,
        enable: c_int,
    ) -> hsa_status_t;
    fn hsa_amd_profiling_get_dispatch_time(
        agent: hsa_agent_t,
        signal: hsa_signal_t,
        time: *mut hsa_amd_profiling_dispatch_time_t,
    ) -> hsa_status_t;
}
