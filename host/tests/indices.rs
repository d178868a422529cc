//! Buffers hold int64, and the built-in operations refuse it.

use ferrotile::{Cast, DataType, Device, DeviceId, Error, Gemm, Norm, Quantize, Result, Rope};

#[test]
fn int64_is_held_and_refused() -> Result<()> {
    assert_eq!(["s64", "int64", "i64"].map(str::parse), [Ok(DataType::S64); 3]);
    assert_eq!(DataType::S64.accumulator(DataType::F32), None);
    for id in [DeviceId::Cpu, DeviceId::Emulator] {
        let (device, values) = (Device::open(id)?, [i64::MIN, -100, 1 << 40, i64::MAX]);
        let (labels, mut copy) = (device.upload(&values)?, device.zeros::<i64>(4)?);
        let (floats, mut y) = (device.zeros::<f32>(4)?, device.zeros::<f32>(4)?);
        assert_eq!(labels.to_vec()?, values);
        let (dims, x) = (&[2, 2], labels.view(&[2, 2])?);
        let table = floats.view(dims)?;
        for outcome in [
            Cast::new(x.clone(), y.view_mut(dims)?).run(&device),
            Cast::new(x.clone(), copy.view_mut(dims)?).run(&device),
            Cast::new(floats.view(dims)?, copy.view_mut(dims)?).run(&device),
            Norm::new(floats.view(dims)?, copy.view_mut(dims)?).run(&device),
            Quantize::new(floats.view(dims)?, copy.view_mut(dims)?).run(&device),
            Gemm::new(x.clone(), x, y.view_mut(dims)?).run(&device),
            Rope::in_place(copy.view_mut(dims)?, table.clone(), table).run(&device),
        ] {
            let is_refused =
                matches!(&outcome, Err(Error::InvalidArgument(why)) if why.contains("is s64"));
            assert!(is_refused, "{outcome:?}");
        }
    }
    Ok(())
}
