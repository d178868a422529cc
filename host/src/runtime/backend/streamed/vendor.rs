//! What CUDA and HIP each supply, and ownership of the objects that they make.

use std::ffi::c_void;
use std::sync::Arc;

use ferrotile_device::target::Target;

use super::raw::{self, Api, Function, Module, Status, Stream};
use crate::runtime::launch::Launch;
use crate::runtime::module::Kernel;
use crate::{Error, Result};

/// Calls a function of a vendor's table, and turns its status into a `Result` that names it.
macro_rules! call {
    ($vendor:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $vendor.check(($vendor.api().$name)($($argument),*), stringify!($name))
    };
}
pub(super) use call;

/// Which vendor's names to look up, as a column of [`raw::NAMES`].
#[derive(Clone, Copy)]
pub(in crate::runtime::backend) enum Names {
    Cuda = 1,
    Hip = 2,
}

impl Names {
    /// The shared functions, or the name of the first that `lookup` lacks.
    ///
    /// # Safety
    /// As for [`Api::load`], with this vendor's names.
    pub(in crate::runtime::backend) unsafe fn load(
        self,
        lookup: impl Fn(&str) -> Option<*const c_void>,
    ) -> Result<Api, &'static str> {
        let theirs = |ours: &str| {
            let names = raw::NAMES.iter().find(|names| names[0] == ours);
            names.expect("one macro declares the table and its names")[self as usize]
        };
        // SAFETY: as the caller promises.
        unsafe { Api::load(|name| lookup(theirs(name))) }.map_err(theirs)
    }
}

/// One GPU, as its vendor's runtime presents it.
pub(in crate::runtime::backend) trait Vendor:
    Send + Sync + Sized + 'static
{
    /// Whether one of the runtime's modules holds all the kernels of one of ours, or only one.
    const LOADS_WHOLE: bool;

    fn api(&self) -> &Api;

    fn error(&self, status: Status, action: &str) -> Error;

    /// Runs `calls` with this GPU current, then gives the thread its own back.
    fn enter<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T>;

    /// Loads the module that holds `kernel`. This GPU is current.
    fn load_module(&self, kernel: Kernel, target: Target, module: &mut Module) -> Result<()>;

    /// Does whatever a function needs once, before its first launch.
    ///
    /// # Safety
    /// The function is loaded, and this GPU is current.
    unsafe fn prepare(&self, _function: Function) -> Result<()> {
        Ok(())
    }

    /// # Safety
    /// As for [`Backend::launch_on`](super::Backend::launch_on). This GPU is current, `function` is
    /// the launch's kernel, and `arguments` has a pointer to each of its arguments.
    unsafe fn launch(
        &self,
        function: Function,
        launch: &Launch,
        stream: Stream,
        arguments: *mut *mut c_void,
    ) -> Status;

    fn check(&self, status: Status, action: &str) -> Result<()> {
        if status == raw::SUCCESS { Ok(()) } else { Err(self.error(status, action)) }
    }

    /// [`Self::enter`], for calls that load, allocate, free or wait.
    ///
    /// While the application captures a graph, on any thread, the runtime refuses such calls and
    /// spoils the capture, in case the graph depends on their being replayed. None of ours needs
    /// to be, and the relaxed mode says so.
    fn enter_relaxed<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        self.enter(|| {
            let mut mode = raw::CAPTURE_RELAXED;
            // SAFETY: the runtime swaps one integer.
            unsafe { call!(self, exchange_capture_mode(&mut mode)) }?;
            let result = calls();
            // SAFETY: as above. This restores the thread's mode.
            unsafe { (self.api().exchange_capture_mode)(&mut mode) };
            result
        })
    }
}

type Destructor<H> = unsafe extern "C" fn(H) -> Status;

/// A stream, module, graph or event, which keeps its GPU open.
pub(super) struct Owned<V: Vendor, H: Copy> {
    vendor: Arc<V>,
    pub(super) handle: H,
    destroy: Destructor<H>,
}

impl<V: Vendor, H: Copy + Default> Owned<V, H> {
    /// Takes ownership of the object that `create` makes on the vendor's GPU.
    ///
    /// # Safety
    /// `destroy` is the destructor for the handle that `create` stores when it succeeds.
    pub(super) unsafe fn new(
        vendor: &Arc<V>,
        destroy: Destructor<H>,
        create: impl FnOnce(&mut H) -> Result<()>,
    ) -> Result<Self> {
        let mut handle = H::default();
        vendor.enter_relaxed(|| create(&mut handle))?;
        Ok(Self { vendor: Arc::clone(vendor), handle, destroy })
    }
}

impl<V: Vendor> Owned<V, Stream> {
    /// A stream that does not wait for the application's default stream.
    pub(super) fn stream(vendor: &Arc<V>) -> Result<Self> {
        // SAFETY: the two functions are a pair.
        unsafe {
            Self::new(vendor, vendor.api().destroy_stream, |stream| {
                call!(vendor, create_stream(stream, raw::STREAM_NON_BLOCKING))
            })
        }
    }
}

impl<V: Vendor, H: Copy> Drop for Owned<V, H> {
    fn drop(&mut self) {
        // A failure means that the GPU is lost, and the object goes with it.
        // SAFETY: `new` paired the handle with its destructor.
        let _ = self.vendor.enter_relaxed(|| Ok(unsafe { (self.destroy)(self.handle) }));
    }
}
