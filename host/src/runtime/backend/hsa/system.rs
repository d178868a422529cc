//! The HSA runtime that is installed on this machine, and why it may find no GPU.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use super::Runtime;
use super::visible::Filter;
use crate::runtime::backend::library;
use crate::{Error, Result};

const LIBRARY: &str = "libhsa-runtime64.so.1";

pub(super) const INSTALL: &str = "install the runtime of ROCm 6.0 or later (package hsa-rocr)";

static CATCH_PAGE_FAULTS: AtomicBool = AtomicBool::new(false);

/// Makes an AMD GPU's page fault or reset an error, where the HSA runtime would abort the process.
/// The handler is the whole process's, so this is for applications and not for libraries. Call it
/// before opening a device.
pub fn catch_page_faults() {
    CATCH_PAGE_FAULTS.store(true, Ordering::Relaxed);
}

/// The installed runtime, which is started on first use.
pub(in crate::runtime::backend) fn installed() -> Result<Arc<Runtime>> {
    static RUNTIME: OnceLock<Result<Arc<Runtime>>> = OnceLock::new();
    let runtime = RUNTIME.get_or_init(start).clone()?;
    if CATCH_PAGE_FAULTS.load(Ordering::Relaxed) {
        runtime.catch_page_faults()?;
    }
    Ok(runtime)
}

fn start() -> Result<Arc<Runtime>> {
    let loaded =
        library::loaded().into_iter().find(|path| library::is_named(path, "libhsa-runtime64"));
    // SAFETY: this is AMD's runtime.
    let hsa = unsafe { library::open_rocm(loaded, &[&[LIBRARY]]) }.map_err(|why| {
        Error::Unavailable(format!("AMD's HSA runtime is missing: {INSTALL} ({why})"))
    })?;
    // SAFETY: the library is never closed, and `installed` keeps the result for good.
    unsafe { Runtime::start(&hsa.path, Filter::from_environment(), library::symbols(hsa.library)) }
}

/// The error for a runtime that offers no GPU, with the likeliest cause.
pub(in crate::runtime::backend) fn no_gpu(symptom: &str) -> Error {
    Error::Unavailable(format!("no AMD GPU: {symptom}, and {}", diagnose(Path::new("/dev"))))
}

/// What is wrong with the device files under `dev`, which the runtime opens to read and write.
fn diagnose(dev: &Path) -> String {
    let open = |path: &Path| File::options().read(true).write(true).open(path);
    let (kfd, dri) = (dev.join("kfd"), dev.join("dri"));
    let mut render_nodes = fs::read_dir(&dri).into_iter().flatten().flatten();
    let cannot_open = |files: PathBuf| {
        format!(
            "{} cannot be opened: add this user to the group that owns it (render or video), and \
             give a container --device /dev/dri",
            files.display()
        )
    };
    match open(&kfd) {
        Err(error) if error.kind() == ErrorKind::NotFound => format!(
            "{} is missing: load the amdgpu kernel driver, and give a container --device /dev/kfd",
            kfd.display()
        ),
        Err(error) => format!("{} ({error})", cannot_open(kfd)),
        Ok(_) => {
            let usable = render_nodes.any(|node| {
                node.file_name().to_string_lossy().starts_with("renderD")
                    && open(&node.path()).is_ok()
            });
            if usable {
                "the device files are in order: try a newer ROCm, since a runtime leaves out GPUs that \
                 it does not know, and check dmesg and ROCR_, HIP_ and CUDA_VISIBLE_DEVICES".into()
            } else {
                cannot_open(dri.join("renderD*"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fault_in_the_device_files_is_named() -> std::io::Result<()> {
        let dev = std::env::temp_dir().join(format!("ferrotile-dev-{}", std::process::id()));
        fs::create_dir_all(dev.join("dri"))?;
        assert!(diagnose(&dev).contains("kfd is missing"));
        // Not even root can open a folder for writing.
        fs::create_dir(dev.join("kfd"))?;
        assert!(diagnose(&dev).contains("kfd cannot be opened"));
        fs::remove_dir(dev.join("kfd"))?;
        fs::write(dev.join("kfd"), "")?;
        fs::write(dev.join("dri/card0"), "")?;
        assert!(diagnose(&dev).contains("renderD* cannot be opened"));
        fs::write(dev.join("dri/renderD128"), "")?;
        assert!(diagnose(&dev).contains("try a newer ROCm"));
        fs::remove_dir_all(dev)
    }
}
