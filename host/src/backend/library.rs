//! C libraries that are opened at run time, so that a program starts without them.

use std::ffi::c_void;
use std::path::Path;

/// Declares `Api`, a table of C functions, and `Api::load`, which fills it by their names.
macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)?;)*) => {
        #[allow(non_snake_case)]
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($argument: $type),*) $(-> $result)?,)*
        }

        impl Api {
            /// The table, or the name of the first function that `lookup` lacks.
            ///
            /// # Safety
            /// Each address is the function of that name, and stays callable while the table lives.
            pub unsafe fn load(
                lookup: impl Fn(&str) -> Option<*const std::ffi::c_void>,
            ) -> Result<Self, &'static str> {
                Ok(Self {
                    $($name: {
                        type Function = unsafe extern "C" fn($($type),*) $(-> $result)?;
                        let address = lookup(stringify!($name)).ok_or(stringify!($name))?;
                        // SAFETY: the caller vouches for the address.
                        unsafe { std::mem::transmute::<*const std::ffi::c_void, Function>(address) }
                    },)*
                })
            }
        }
    };
}
pub(super) use functions;

/// Opens a library for the rest of the process, and returns how to look up its symbols.
///
/// # Safety
/// The library's initialisers are sound to run.
pub(super) unsafe fn open(
    name: &Path,
) -> Result<impl Fn(&str) -> Option<*const c_void> + use<>, libloading::Error> {
    // SAFETY: the caller vouches for the library.
    let library = &*Box::leak(Box::new(unsafe { libloading::Library::new(name) }?));
    // SAFETY: any symbol can be read as an address.
    Ok(move |symbol: &str| unsafe { library.get(symbol.as_bytes()) }.ok().map(|found| *found))
}

/// The text in `bytes` up to the first NUL.
pub(super) fn text(bytes: &[u8]) -> String {
    let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(text).trim().into()
}
