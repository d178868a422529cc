//! C libraries that are opened at run time, so that a program starts without them.

use std::ffi::c_void;
use std::path::{Path, PathBuf};

use libloading::Library;

use crate::Error;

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
                        type Pointer = unsafe extern "C" fn($($type),*) $(-> $result)?;
                        let address = lookup(stringify!($name)).ok_or(stringify!($name))?;
                        // SAFETY: the caller vouches for the address.
                        unsafe { std::mem::transmute::<*const std::ffi::c_void, Pointer>(address) }
                    },)*
                })
            }
        }
    };
}
pub(super) use functions;

/// Opens a library for the rest of the process.
///
/// # Safety
/// The library's initialisers are sound to run.
pub(super) unsafe fn open(name: &Path) -> Result<&'static Library, libloading::Error> {
    // SAFETY: the caller vouches for the library.
    Ok(Box::leak(Box::new(unsafe { Library::new(name) }?)))
}

/// One of ROCm's libraries, open for the rest of the process.
pub(super) struct Rocm {
    pub(super) library: &'static Library,
    /// Its file, for messages.
    pub(super) path: String,
}

/// Opens `loaded`, the copy that the process already has, if there is one. Otherwise a `ROCM_PATH`
/// that is set comes first, since a distribution's older library can have the same name. Then each
/// group of `names` is sought on the loader's path, and in ROCm's default folder, which its packages
/// do not always put there. The error gives every attempt's.
///
/// # Safety
/// As for [`open`].
pub(super) unsafe fn open_rocm(loaded: Option<PathBuf>, names: &[&[&str]]) -> Result<Rocm, String> {
    let explicit = std::env::var_os("ROCM_PATH").filter(|path| !path.is_empty());
    let folder = Path::new(explicit.as_deref().unwrap_or("/opt/rocm".as_ref())).join("lib");
    let in_folder = |names: &[&str]| {
        Vec::from_iter(names.iter().map(|name| folder.join(name)).filter(|path| path.exists()))
    };
    let mut candidates = match (loaded, &explicit) {
        (Some(path), _) => vec![path],
        (None, Some(_)) => in_folder(&names.concat()),
        (None, None) => Vec::new(),
    };
    // A library that was asked for, and is there, never gives way to another.
    if candidates.is_empty() {
        for group in names {
            candidates.extend(group.iter().map(PathBuf::from).chain(in_folder(group)));
        }
    }
    let mut errors = Vec::new();
    for candidate in candidates {
        // SAFETY: the caller vouches for the library.
        match unsafe { open(&candidate) } {
            Ok(library) => {
                let found = self::loaded().into_iter().find(|path| path.ends_with(&candidate));
                return Ok(Rocm {
                    library,
                    path: found.unwrap_or(candidate).display().to_string(),
                });
            }
            Err(error) => errors.push(error.to_string()),
        }
    }
    Err(format!("{}; ROCm's folder is {}", errors.join("; "), folder.display()))
}

/// The error for one of ROCm's libraries that is there, but of an earlier release.
pub(super) fn too_old(path: &str, symptom: &str, remedy: &str) -> Error {
    Error::Unavailable(format!("{path} is too old ({symptom}): {remedy}, or name one in ROCM_PATH"))
}

/// Tools that bundle a library into a wheel may add a hash to its name.
pub(super) fn is_named(path: &Path, stem: &str) -> bool {
    let rest = path.file_name().and_then(|name| name.to_str()?.strip_prefix(stem));
    rest.is_some_and(|rest| rest.starts_with(['.', '-']))
}

/// The shared libraries in the process, in the order that they were loaded.
#[cfg(target_os = "linux")]
pub(super) fn loaded() -> Vec<PathBuf> {
    use std::ffi::{CStr, OsStr, c_int, c_void};
    use std::os::unix::ffi::OsStrExt;

    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the loader passes a record whose name is null or a C string, and the list below.
        unsafe {
            if !(*info).dlpi_name.is_null() {
                let name = OsStr::from_bytes(CStr::from_ptr((*info).dlpi_name).to_bytes());
                (*paths.cast::<Vec<PathBuf>>()).push(name.into());
            }
        }
        0
    }
    let mut paths = Vec::<PathBuf>::new();
    // SAFETY: `add` takes this list, and is not called after the function returns.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut paths).cast()) };
    paths
}

/// ROCm supports the MI300 series on Linux alone.
#[cfg(not(target_os = "linux"))]
pub(super) fn loaded() -> Vec<PathBuf> {
    Vec::new()
}

/// How to look up a library's symbols.
pub(super) fn symbols(library: &'static Library) -> impl Fn(&str) -> Option<*const c_void> {
    // SAFETY: any symbol can be read as an address.
    move |symbol| unsafe { library.get(symbol.as_bytes()) }.ok().map(|found| *found)
}

/// The text in `bytes` up to the first NUL.
pub(super) fn text(bytes: &[u8]) -> String {
    let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(text).trim().into()
}
