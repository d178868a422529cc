//! Finding this process's HIP library.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::Runtime;
use crate::runtime::backend::library::{self, is_named};
use crate::{Error, Result};

const VERSIONED: [&str; 2] = ["libamdhip64.so.7", "libamdhip64.so.6"];

/// The last resort, since it may be a version that is too old.
const UNVERSIONED: &str = "libamdhip64.so";

/// PyTorch's library of streams and devices. A symbol looked up in it is found in its own HIP.
const PYTORCH: &str = "libc10_hip";

pub(super) const INSTALL: &str = "install HIP from ROCm 6.1 or later (package hip-runtime-amd)";

/// The library that the process has loaded, else the installed one. A PyTorch wheel brings its
/// own, and a second copy would be a second runtime that knows none of the first one's streams.
///
/// A failure is not remembered, because the application may load the library later.
pub(in crate::runtime::backend) fn installed() -> Result<Arc<Runtime>> {
    static RUNTIME: OnceLock<Arc<Runtime>> = OnceLock::new();
    if let Some(runtime) = RUNTIME.get() {
        return Ok(Arc::clone(runtime));
    }
    let loaded = choose(library::loaded())?;
    // SAFETY: this is AMD's runtime, or a library that is already loaded.
    let hip =
        unsafe { library::open_rocm(loaded, &[&VERSIONED, &[UNVERSIONED]]) }.map_err(|why| {
            Error::Unavailable(format!("AMD's HIP runtime is missing: {INSTALL} ({why})"))
        })?;
    // SAFETY: the library is never closed.
    let runtime = unsafe { Runtime::start(&hip.path, library::symbols(hip.library)) }?;
    Ok(Arc::clone(RUNTIME.get_or_init(|| runtime)))
}

/// Which of the `loaded` libraries to take HIP's functions from. The loader lists a file once,
/// however many names it was opened by, so two entries are two runtimes.
fn choose(mut loaded: Vec<PathBuf>) -> Result<Option<PathBuf>> {
    if let Some(pytorch) = loaded.iter().find(|path| is_named(path, PYTORCH)) {
        return Ok(Some(pytorch.clone()));
    }
    loaded.retain(|path| is_hip(path));
    if loaded.len() > 1 {
        let paths: Vec<_> = loaded.iter().map(|path| path.to_string_lossy()).collect();
        return Err(Error::Unavailable(format!(
            "this process has loaded {} copies of AMD's HIP runtime, which do not share streams: \
             load only one of {}",
            paths.len(),
            paths.join(", ")
        )));
    }
    Ok(loaded.pop())
}

fn is_hip(path: &Path) -> bool {
    is_named(path, "libamdhip64")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_library_is_known_by_its_file_name() {
        let is_hip = |path: &str| super::is_hip(path.as_ref());
        assert!(is_hip("/opt/rocm/lib/libamdhip64.so.6.3.42134"));
        assert!(is_hip("torch/lib/libamdhip64.so") && is_hip("libamdhip64-0f3c9a1b.so.7"));
        assert!(!is_hip("") && !is_hip("libamdhip64.so/libm.so") && !is_hip("libamdhip64_tool.so"));
    }
}
