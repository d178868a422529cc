//! Several GPUs, and what can go wrong with one.

use ferrotile::internal::HipRuntime;
use ferrotile::{DeviceId, Result};

use super::{Application, NULL, create, normalise};
use crate::fixture::{Rows, UNITS, assert_fails, assert_normalised};

fn with_gpus(processors: &[&str]) -> Result<Application> {
    Application::new(|config| config.gpus = processors.iter().map(|&name| name.into()).collect())
}

#[test]
fn only_supported_gpus_open() -> Result<()> {
    let app = with_gpus(&["gfx1030", "gfx942"])?;
    let listed = Vec::from_iter(app.library.gpus().iter().map(|(id, info)| (*id, info.is_ok())));
    assert_eq!(listed, [(DeviceId::Hip(0), false), (DeviceId::Hip(1), true)]);
    assert_fails!(app.library.open(0), Unavailable, "hip:0", "gfx1030", "gfx942");
    assert_fails!(app.library.open(2), Unavailable, "hip:2", "is 2");
    let info = app.library.open(1)?.info().clone();
    assert_eq!(
        (&*info.architecture, &*info.runtime, info.compute_units),
        ("gfx942", "HIP 6.2", 304)
    );
    assert_eq!((app.hip.live(), app.hip.reports()), (0, vec![]));
    Ok(())
}

#[test]
fn compute_units_are_those_that_hsa_counts() -> Result<()> {
    let app = with_gpus(&UNITS.map(|(processor, _)| processor.name()))?;
    for (index, (processor, units)) in UNITS.into_iter().enumerate() {
        assert_eq!(app.library.open(index)?.info().compute_units, units, "{processor}");
    }
    Ok(())
}

#[test]
fn a_missing_gpu_or_function_is_named() -> Result<()> {
    let app = with_gpus(&[])?;
    assert_fails!(app.library.open(0), Unavailable, "no AMD GPU", "hipErrorNoDevice");
    for missing in ["hipGetDevicePropertiesR0600", "hipStreamBeginCapture"] {
        // SAFETY: nothing is made from the functions.
        let old = unsafe {
            HipRuntime::start("old.so", |name| app.hip.symbol(name).filter(|_| name != missing))
        };
        assert_fails!(old.map(drop), Unavailable, "old.so is too old", missing, "ROCm 6.1");
    }
    Ok(())
}

#[test]
fn hip_6_1_is_the_oldest_that_opens() -> Result<()> {
    extern "C" fn report<const VERSION: i32>(version: &mut i32) -> u32 {
        *version = VERSION;
        0
    }
    let app = Application::standard()?;
    let open = |report: extern "C" fn(&mut i32) -> u32| {
        let lookup = |name: &str| match name {
            "hipRuntimeGetVersion" => Some(report as *const _),
            _ => app.hip.symbol(name),
        };
        // SAFETY: the device is dropped before the application.
        unsafe { HipRuntime::start("old.so", lookup) }?.open(0).map(drop)
    };
    assert_fails!(
        open(report::<60_032_831>),
        Unavailable,
        "old.so is too old (HIP 6.0)",
        "ROCm 6.1"
    );
    open(report::<60_140_091>)
}

#[test]
fn the_applications_current_gpu_is_restored() -> Result<()> {
    let app = with_gpus(&["gfx942"; 3])?;
    assert_eq!(app.hipSetDevice(2), 0);
    let [x, y] = app.tensors();
    let input = app.upload(x, 0, NULL);
    assert_eq!(app.hipSetDevice(1), 0);
    for index in 0..3 {
        Rows::new(&app.library.open(index)?, 2, 0)?.normalise_and_check()?;
    }
    let device = app.library.open(2)?;
    // The null stream is the device's GPU's, and not the current one's.
    normalise(&device, [x, y], NULL)?;
    assert_fails!(device.zeros::<u8>(1 << 40), OutOfMemory);
    let mut current = -1;
    assert_eq!((app.hipGetDevice(&mut current), current), (0, 1));
    assert_eq!(app.hipSetDevice(2), 0);
    assert_normalised(input, &app.download(y, NULL));
    assert_eq!(app.hip.reports(), []);
    Ok(())
}

#[test]
fn a_refused_call_leaves_the_device_and_the_application_usable() -> Result<()> {
    let app = with_gpus(&["gfx942"; 2])?;
    let of_another_gpu = app.stream();
    assert_eq!(app.hipSetDevice(1), 0);
    let (device, tensors) = (app.library.open(1)?, app.tensors());
    let no_stream = create(|event| app.hipEventCreateWithFlags(event, 0));
    assert_fails!(normalise(&device, tensors, no_stream), Runtime, "launching", "InvalidHandle");
    assert_fails!(normalise(&device, tensors, of_another_gpu), Runtime, "InvalidDevice");
    assert_fails!(device.zeros::<u8>(1 << 40), OutOfMemory, "1099511627776 bytes");
    assert_eq!(app.hipGetLastError(), 0, "the application would blame its own next launch");
    Rows::new(&device, 2, 0)?.normalise_and_check()
}

#[test]
fn a_fault_loses_the_device() -> Result<()> {
    let app = Application::standard()?;
    let (device, stream, [x, y]) = (app.library.open(0)?, app.stream(), app.tensors());
    let buffer = device.zeros::<u8>(1)?;
    app.upload(x, 0, stream);
    normalise(&device, [x, y.wrapping_byte_add(16)], stream)?;
    assert_ne!(app.hipStreamSynchronize(stream), 0);
    app.assert_reported("outside every allocation");
    assert_fails!(buffer.to_vec(), DeviceLost, "hipErrorIllegalAddress");
    assert_fails!(normalise(&device, [x, y], stream), DeviceLost);
    assert_fails!(app.library.open(0), DeviceLost);
    Ok(())
}
