//! Finding the installed runtimes, and choosing among their GPUs. A process does that once, so each
//! case has its own.

mod loader;

use std::fs;

use anyhow::Result;
use ferrotile::{Device, DeviceId, internal};
use ferrotile_emulator::hsa::Agent::{Cpu, Gfx942, OtherGpu};
use ferrotile_emulator::hsa::{Config, Runtime};

use crate::fixture::{Rows, assert_fails, config};
use loader::{compile, in_new_processes, load_forwarder};

const HSA: &str = "libhsa-runtime64.so.1";

/// Makes an emulated runtime the process's own for good, as a wheel's copy would be.
fn load_hsa(change: impl FnOnce(&mut Config)) -> Result<()> {
    let hsa = Box::leak(Box::new(Runtime::new(config(change))?));
    let functions =
        Vec::from_iter(Runtime::functions().map(|name| (name, hsa.symbol(name).unwrap())));
    std::mem::forget(load_forwarder("wheel/libhsa-runtime64.so".as_ref(), &functions)?);
    Ok(())
}

#[test]
fn rocm_path_comes_before_the_loaders_path() -> Result<()> {
    let cases = [
        ("ROCM_PATH=rocm", "rocm/lib"),
        ("ROCM_PATH=nowhere", "/system"),
        ("ROCM_PATH=", "/system"),
        ("", "/system"),
    ];
    in_new_processes(&cases, |taken| {
        for (id, name) in [(DeviceId::Hsa(0), HSA), (DeviceId::Hip(0), "libamdhip64.so.7")] {
            for folder in ["rocm/lib", "system"] {
                compile(format!("{folder}/{name}").as_ref(), "int nothing;")?;
            }
            assert_fails!(Device::open(id), Unavailable, &format!("{taken}/{name} is too old"));
        }
        Ok(())
    })
}

#[test]
fn a_loaded_copy_comes_before_rocm_path() -> Result<()> {
    in_new_processes(&[("ROCM_PATH=rocm", ())], |()| {
        compile(format!("rocm/lib/{HSA}").as_ref(), "int nothing;")?;
        load_hsa(|_| {})?;
        Ok(Rows::new(&Device::open(DeviceId::Hsa(0))?, 2, 0)?.normalise_and_check()?)
    })
}

#[test]
fn each_library_that_fails_to_load_is_named() -> Result<()> {
    let cases = [("ROCM_PATH=rocm", "rocm/lib"), ("ROCM_PATH=nowhere", "system")];
    in_new_processes(&cases, |folder| {
        fs::create_dir_all(folder)?;
        let names = ["so.7", "so.6", "so"].map(|end| format!("{folder}/libamdhip64.{end}"));
        names.iter().try_for_each(|name| fs::write(name, ""))?;
        let [seven, six, bare] = &names.map(|name| name + ":");
        assert_fails!(Device::open(DeviceId::Hip(0)), Unavailable, "ROCm 6.1", seven, six, bare);
        Ok(())
    })
}

#[test]
fn a_runtime_from_before_rocm_6_is_named_and_skipped() -> Result<()> {
    in_new_processes(&[("", ())], |()| {
        load_hsa(|config| config.before_rocm_6 = true)?;
        let cause = "wheel/libhsa-runtime64.so is too old";
        assert_fails!(Device::open(DeviceId::Hsa(0)), Unavailable, cause, "ROCm 6.0");
        let (_, skipped) = DeviceId::choose();
        assert!(skipped[0].1.to_string().contains(cause), "{skipped:?}");
        Ok(())
    })
}

#[test]
fn auto_gives_the_gpus_that_it_skips() -> Result<()> {
    in_new_processes(&[("", ())], |()| {
        let other = || OtherGpu("gfx1030".into());
        load_hsa(|config| config.agents = vec![Cpu, other(), Gfx942, other()])?;
        let (taken, skipped) = DeviceId::choose();
        let [(DeviceId::Hsa(0), reason)] = &skipped[..] else { panic!("{skipped:?}") };
        assert!(reason.to_string().contains("is a gfx1030"), "{reason}");
        assert_eq!([taken, Device::open(DeviceId::Auto)?.info().id], [DeviceId::Hsa(1); 2]);
        Ok(())
    })
}

#[test]
fn hips_variables_hide_and_renumber_gpus() -> Result<()> {
    // GPU 2 is the gfx942, and the others are known by their processors.
    let cases: [(_, &[&str]); _] = [
        ("", &["gfx900", "gfx901", "gfx942"]),
        ("HIP_VISIBLE_DEVICES=2", &["gfx942"]),
        ("CUDA_VISIBLE_DEVICES=1,2,1,0", &["gfx901", "gfx942", "gfx900"]),
        ("HIP_VISIBLE_DEVICES=1 CUDA_VISIBLE_DEVICES=2", &["gfx901"]),
        ("HIP_VISIBLE_DEVICES=0,3,2", &["gfx900"]),
        ("HIP_VISIBLE_DEVICES=GPU-0300000000000000,GPU-01", &["gfx942", "gfx900"]),
        ("HIP_VISIBLE_DEVICES= CUDA_VISIBLE_DEVICES=2", &["HIP_VISIBLE_DEVICES=\"\" hides"]),
        ("CUDA_VISIBLE_DEVICES=-1", &["CUDA_VISIBLE_DEVICES=\"-1\" hides"]),
    ];
    in_new_processes(&cases, |expected| {
        let other = |processor: &str| OtherGpu(processor.into());
        load_hsa(|config| config.agents = vec![Cpu, other("gfx900"), other("gfx901"), Gfx942])?;
        let mut listed = internal::devices();
        listed.retain(|(id, _)| matches!(id, DeviceId::Hsa(_)));
        assert_eq!(listed.len(), expected.len(), "{listed:?}");
        for ((_, info), &words) in listed.iter().zip(*expected) {
            match words {
                "gfx942" => assert!(info.is_ok(), "{info:?}"),
                _ => assert_fails!(info, Unavailable, words),
            }
        }
        let taken = Some(DeviceId::choose().0).filter(|id| matches!(id, DeviceId::Hsa(_)));
        assert_eq!(taken, expected.iter().position(|&name| name == "gfx942").map(DeviceId::Hsa));
        // The emulator is a machine of its own.
        Ok(Device::open(DeviceId::Emulator).map(drop)?)
    })
}
