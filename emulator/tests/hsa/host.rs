//! A minimal HSA client. Its numbers are the headers' own, so it shares none with the emulator.

use std::ffi::CString;
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use ferrotile_emulator::hsa::{Config, Runtime};

/// Calls an HSA function with the signature that the arguments' types spell.
macro_rules! call {
    ($runtime:expr, $name:ident($($arg:expr),*)) => { call!($runtime, $name($($arg),*) -> u32) };
    ($runtime:expr, $name:ident($($arg:expr),*) -> $result:ty) => {{
        let address: *const std::ffi::c_void = $runtime.symbol(stringify!($name)).unwrap();
        let function: extern "C" fn($(call!(@infer $arg)),*) -> $result =
            $crate::host::function(address);
        function($($arg),*)
    }};
    (@infer $arg:expr) => { _ };
}

/// Makes a call that must succeed, with a place for its result as the last argument.
macro_rules! get {
    ($runtime:expr, $name:ident($($arg:expr),*) -> $type:ty) => {{
        let mut value = <$type>::default();
        assert_eq!(call!($runtime, $name($($arg,)* &raw mut value)), 0, stringify!($name));
        value
    }};
}

/// Collects the handles that an iterator visits.
macro_rules! list {
    ($runtime:expr, $name:ident($($arg:expr),*)) => {
        get!($runtime, $name($($arg,)* $crate::host::PUSH) -> Vec<u64>)
    };
}

pub fn function<F: Copy>(address: *const std::ffi::c_void) -> F {
    // SAFETY: each test spells the signature that the headers give.
    unsafe { std::mem::transmute_copy(&address) }
}

extern "C" fn push(handle: u64, handles: &mut Vec<u64>) -> u32 {
    handles.push(handle);
    0
}
pub const PUSH: extern "C" fn(u64, &mut Vec<u64>) -> u32 = push;

pub const NULL: u64 = 0;
pub const INVALID_ARGUMENT: u32 = 0x1001;
pub const INVALID_ALLOCATION: u32 = 0x1003;
pub const OUT_OF_RESOURCES: u32 = 0x1008;
pub const INVALID_PACKET_FORMAT: u32 = 0x1009;
pub const INCOMPATIBLE_ARGUMENTS: u32 = 0x100d;
pub const INVALID_CODE_OBJECT: u32 = 0x1010;
pub const MEMORY_FAULT: u32 = 43;
pub const QUEUE_SIZE: u64 = 64;

#[repr(align(8))]
struct Aligned<T: ?Sized>(T);
static ELF: &Aligned<[u8]> = &Aligned(*include_bytes!("kernels.hsaco"));
pub static KERNELS: &[u8] = &ELF.0;

#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Packet {
    pub header: u16,
    pub setup: u16,
    pub workgroup: [u16; 3],
    pub reserved0: u16,
    pub grid: [u32; 3],
    pub scratch: u32,
    pub lds: u32,
    pub kernel: u64,
    pub arguments: u64,
    pub reserved2: u64,
    pub signal: u64,
}

pub fn barrier(header: u64, dependency: u64, signal: u64) -> Packet {
    bytemuck::cast([header, dependency, 0, 0, 0, 0, 0, signal])
}

/// A word of a host pool, a ring or a queue structure.
pub fn word(address: u64) -> &'static AtomicU32 {
    // SAFETY: the tests pass aligned addresses in live host memory, and use the result at once.
    unsafe { AtomicU32::from_ptr(ptr::with_exposed_provenance_mut(address as usize)) }
}

fn double_word(address: u64) -> u64 {
    let half = |at| u64::from(word(at).load(Ordering::Relaxed));
    half(address) | half(address + 4) << 32
}

/// No work starts unless the test asks for it, however slow the test is.
pub fn patient() -> Config {
    let mut config = Config::default();
    config.start_delay = Duration::MAX;
    config
}

pub fn started(config: Config) -> Runtime {
    let runtime = Runtime::new(config).unwrap();
    assert_eq!(call!(runtime, hsa_init()), 0);
    runtime
}

#[track_caller]
pub fn assert_reported(runtime: &Runtime, text: &str) {
    let reports: Vec<_> = runtime.reports().iter().map(ToString::to_string).collect();
    assert!(reports.iter().any(|report| report.contains(text)), "no {text:?} in {reports:#?}");
}

/// A started runtime with the kernels loaded and one queue.
pub struct Host {
    pub runtime: Runtime,
    pub cpu: u64,
    pub gpu: u64,
    pub reader: u64,
    pub executable: u64,
    pub queue: u64,
    /// The status that the queue's callback got. It outlives the runtime.
    pub error: Box<AtomicU32>,
}

extern "C" fn note_error(status: u32, _queue: u64, error: &AtomicU32) {
    error.store(status, Ordering::Release);
}

impl Host {
    pub fn new() -> Self {
        Self::with(patient())
    }

    pub fn with(config: Config) -> Self {
        Self::with_code(config, KERNELS)
    }

    pub fn with_code(config: Config, elf: &[u8]) -> Self {
        let runtime = started(config);
        let [cpu, gpu, ..] = list!(runtime, hsa_iterate_agents())[..] else { panic!("no GPU") };
        let error = Box::default();
        let mut host = Self { runtime, cpu, gpu, reader: 0, executable: 0, queue: 0, error };
        (host.reader, host.executable) = host.reader_and_executable(elf);
        assert_eq!(host.load(host.executable, gpu, host.reader), 0);
        assert_eq!(call!(host.runtime, hsa_executable_freeze(host.executable, NULL)), 0);
        host.queue = host.create_queue(0);
        host
    }

    pub fn create_queue(&self, kind: u32) -> u64 {
        let callback: extern "C" fn(_, _, _) = note_error;
        let (size, hint) = (QUEUE_SIZE as u32, u32::MAX);
        get!(
            self.runtime,
            hsa_queue_create(self.gpu, size, kind, callback, &*self.error, hint, hint) -> u64
        )
    }

    pub fn reader_and_executable(&self, elf: &[u8]) -> (u64, u64) {
        let Self { runtime, .. } = self;
        (
            get!(
                runtime,
                hsa_code_object_reader_create_from_memory(elf.as_ptr(), elf.len()) -> u64
            ),
            get!(runtime, hsa_executable_create_alt(1_u32, 0_u32, NULL) -> u64),
        )
    }

    pub fn load(&self, executable: u64, agent: u64, reader: u64) -> u32 {
        call!(
            self.runtime,
            hsa_executable_load_agent_code_object(executable, agent, reader, NULL, NULL)
        )
    }

    pub fn symbol(&self, kernel: &str) -> u64 {
        let name = CString::new(format!("{kernel}.kd")).unwrap();
        get!(
            self.runtime,
            hsa_executable_get_symbol_by_name(self.executable, name.as_ptr(), &self.gpu) -> u64
        )
    }

    /// The usable pool of an agent that has exactly these flags.
    pub fn pool(&self, agent: u64, flags: u32) -> u64 {
        let Self { runtime, .. } = self;
        let mut pools = list!(runtime, hsa_amd_agent_iterate_memory_pools(agent));
        pools.retain(|&pool| {
            get!(runtime, hsa_amd_memory_pool_get_info(pool, 1_u32) -> u32) == flags
                && get!(runtime, hsa_amd_memory_pool_get_info(pool, 2_u32) -> usize) > 0
                && get!(runtime, hsa_amd_memory_pool_get_info(pool, 5_u32) -> bool)
        });
        assert_eq!(pools.len(), 1);
        pools[0]
    }

    pub fn allocate(&self, agent: u64, flags: u32, size: usize) -> u64 {
        get!(
            self.runtime,
            hsa_amd_memory_pool_allocate(self.pool(agent, flags), size, 0_u32) -> u64
        )
    }

    pub fn allow(&self, agent: u64, address: u64) -> u64 {
        assert_eq!(
            call!(self.runtime, hsa_amd_agents_allow_access(1_u32, &agent, NULL, address)),
            0
        );
        address
    }

    pub fn free(&self, address: u64) -> u32 {
        call!(self.runtime, hsa_amd_memory_pool_free(address))
    }

    /// A `u32` in device memory, set to zero.
    pub fn counter(&self) -> u64 {
        let address = self.allocate(self.gpu, 4, 4);
        assert_eq!(call!(self.runtime, hsa_memory_copy(address, &0_u32, 4_usize)), 0);
        address
    }

    pub fn read(&self, address: u64) -> u32 {
        let mut value = 0;
        assert_eq!(call!(self.runtime, hsa_memory_copy(&raw mut value, address, 4_usize)), 0);
        value
    }

    pub fn signal(&self, value: i64) -> u64 {
        get!(self.runtime, hsa_signal_create(value, 0_u32, NULL) -> u64)
    }

    /// A valid packet of one work-item, with its own argument block and signal.
    pub fn packet(&self, kernel: &str, pointer: u64) -> Packet {
        let arguments = self.allow(self.gpu, self.allocate(self.cpu, 3, 128));
        assert_eq!(call!(self.runtime, hsa_memory_copy(arguments, &pointer, 8_usize)), 0);
        Packet {
            header: 0x1502,
            setup: 1,
            workgroup: [1; 3],
            grid: [1; 3],
            lds: 16,
            kernel: get!(
                self.runtime,
                hsa_executable_symbol_get_info(self.symbol(kernel), 22_u32) -> u64
            ),
            arguments,
            signal: self.signal(1),
            ..Packet::default()
        }
    }

    pub fn increment(&self, pointer: u64) -> Packet {
        self.packet("increment", pointer)
    }

    pub fn reserve(&self) -> u64 {
        call!(self.runtime, hsa_queue_add_write_index_screlease(self.queue, 1_u64) -> u64)
    }

    pub fn read_index(&self) -> u64 {
        call!(self.runtime, hsa_queue_load_read_index_scacquire(self.queue) -> u64)
    }

    pub fn publish(&self, index: u64, packet: Packet) {
        let slot = double_word(self.queue + 8) + index % QUEUE_SIZE * 64;
        for (i, value) in bytemuck::cast::<_, [u32; 16]>(packet).into_iter().enumerate().rev() {
            word(slot + 4 * i as u64).store(value, Ordering::Release);
        }
    }

    pub fn ring(&self, index: u64) {
        self.store(double_word(self.queue + 16), index as i64);
    }

    pub fn store(&self, signal: u64, value: i64) {
        call!(self.runtime, hsa_signal_store_screlease(signal, value) -> ());
    }

    /// Submits to a queue that has room, and returns the packet's signal.
    pub fn submit(&self, packet: Packet) -> u64 {
        let index = self.reserve();
        self.publish(index, packet);
        self.ring(index);
        packet.signal
    }

    /// One wait, of at most a millisecond, for a value below one.
    pub fn wait_once(&self, signal: u64) -> i64 {
        let (below, timeout) = (2_u32, 1_000_000_u64);
        call!(self.runtime, hsa_signal_wait_scacquire(signal, below, 1_i64, timeout, 0_u32) -> i64)
    }

    /// The signal's last value, or the queue's error.
    pub fn wait(&self, signal: u64) -> Result<i64, u32> {
        eventually(|| match (self.wait_once(signal), self.error.load(Ordering::Acquire)) {
            (value @ ..1, 0) => Some(Ok(value)),
            (_, 0) => None,
            (_, status) => Some(Err(status)),
        })
    }

    pub fn run(&self, packet: Packet) -> Result<i64, u32> {
        self.wait(self.submit(packet))
    }

    #[track_caller]
    pub fn assert_reported(&self, text: &str) {
        assert_reported(&self.runtime, text);
    }

    #[track_caller]
    pub fn assert_clean(&self) {
        assert_eq!(self.runtime.reports(), []);
    }
}

/// Polls until there is an answer. The limit only turns a hang into a failure.
pub fn eventually<T>(mut poll: impl FnMut() -> Option<T>) -> T {
    let start = std::time::Instant::now();
    loop {
        if let Some(answer) = poll() {
            return answer;
        }
        assert!(start.elapsed() < Duration::from_secs(120), "no progress");
        std::thread::yield_now();
    }
}
