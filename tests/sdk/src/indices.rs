//! Tensors of other widths, optional ones, and those that are reached by index.

use anyhow::{Result, ensure};
use ferrotile::{Device, Recorder, bf16, f16};

use crate::{WIDTHS, kernels, random};

pub fn spans(device: &Device) -> Result<()> {
    for (width, at) in WIDTHS.into_iter().zip([0, 8, 3, 16].into_iter().cycle()) {
        // The second half is one short, and the copy loses its last 8.
        let (len, room) = (2 * width - width % 2, (at + width).saturating_sub(8));
        let (x, bias) = (random(3 * len, |x| x), random(width, |x| x));
        let (given, biases) = (device.upload(&x)?, device.upload(&bias)?);
        let (mut y, mut copy) = (device.zeros::<f32>(3 * width)?, device.zeros::<f32>(3 * room)?);
        let (from, to) = (given.view(&[3, len])?, y.view_mut(&[3, width])?);
        kernels::halves(
            from,
            Some(biases.view(&[width])?),
            to,
            Some(copy.view_mut(&[3, room])?),
            at as u32,
        )
        .run(device)?;
        let product =
            |row: &[f32], column: usize| row[column] * row.get(width + column).unwrap_or(&0.0);
        let rows = Vec::from_iter(
            x.chunks(len)
                .map(|row| Vec::from_iter((0..width).map(|at| product(row, at) + bias[at]))),
        );
        ensure!(y.to_vec()? == rows.concat(), "y is wrong at width {width}");
        let copies =
            rows.iter().flat_map(|row| vec![0.0; at].into_iter().chain(row.clone()).take(room));
        ensure!(copy.to_vec()? == Vec::from_iter(copies), "the copy is wrong at width {width}");

        let x = Vec::from_iter(x.iter().map(|&x| f16::from_f32(x)));
        let (given, mut y) = (device.upload(&x)?, device.zeros::<f16>(3 * width)?);
        kernels::halves(given.view(&[3, len])?, None, y.view_mut(&[3, width])?, None, 0)
            .run(device)?;
        let rows = x.chunks(len).map(|row| Vec::from_iter(row.iter().map(|x| x.to_f32())));
        let expected =
            rows.flat_map(|row| (0..width).map(move |at| f16::from_f32(product(&row, at))));
        ensure!(
            y.to_vec()? == Vec::from_iter(expected),
            "the instance for f16 is wrong at width {width}"
        );
    }
    Ok(())
}

/// It is recorded, and replayed once the indices have changed.
pub fn rows_by_index(device: &Device) -> Result<()> {
    for width in WIDTHS {
        let table = random(3 * width, bf16::from_f32);
        let (given, mut from, to) =
            (device.upload(&table)?, device.zeros::<i64>(5)?, device.upload(&[1, -1, 2, 4, 0])?);
        let (mut y, mut cache) =
            (device.zeros::<bf16>(5 * width)?, device.zeros::<bf16>(4 * width)?);
        let (rows, places) = (y.view_mut(&[5, width])?, cache.view_mut(&[4, width])?);
        let call = kernels::move_rows(
            given.view(&[3, width])?,
            from.view(&[5])?,
            rows,
            to.view(&[5])?,
            places,
        );
        let mut recorder = Recorder::new(device);
        recorder.add(call.plan(device)?)?;
        let mut recording = recorder.finish()?;
        from.write(0, &[2, -100, 0, 1 << 32, 1])?;
        recording.replay()?;

        let (row, y) = (|at: usize| &table[at * width..][..width], y.to_vec()?);
        let found = Vec::from_iter(y.chunks(width));
        ensure!(
            [found[0], found[2], found[4]] == [2, 0, 1].map(row),
            "a row is wrong at width {width}"
        );
        ensure!(
            found[1].iter().chain(found[3]).all(|x| x.is_nan()),
            "a stray row was found at width {width}"
        );
        let expected = [row(1), row(2), row(0), &vec![bf16::ZERO; width]].concat();
        ensure!(cache.to_vec()? == expected, "the cache is wrong at width {width}");
    }
    Ok(())
}

pub fn scatters(device: &Device) -> Result<()> {
    const BASE: i64 = 1 << 40;

    for width in WIDTHS {
        // The first column goes nowhere, and the others in reverse.
        let order = Vec::from_iter(
            (0..2 * width)
                .map(|at| if at % width == 0 { -7 } else { (width - 1 - at % width) as i32 }),
        );
        let x = random(2 * width, |x| x);
        let (given, places, shape) = (device.upload(&x)?, device.upload(&order)?, [2, width]);
        let (mut y, mut sources) =
            (device.zeros::<f16>(2 * width)?, device.zeros::<i64>(2 * width)?);
        let mut last = device.zeros::<i64>(2)?;
        let outputs = (y.view_mut(&shape)?, sources.view_mut(&shape)?, last.view_mut(&[2])?);
        kernels::permute(
            given.view(&shape)?,
            places.view(&shape)?,
            outputs.0,
            outputs.1,
            BASE,
            outputs.2,
        )
        .run(device)?;
        let reversed = x
            .chunks(width)
            .flat_map(|row| row[1..].iter().rev().chain(&[0.0]).map(|&x| f16::from_f32(x)));
        ensure!(y.to_vec()? == Vec::from_iter(reversed), "y is wrong at width {width}");
        let expected =
            Vec::from_iter((1..width as i64).rev().map(|column| BASE + column).chain([-BASE]));
        ensure!(sources.to_vec()? == expected.repeat(2), "the sources are wrong at width {width}");
        ensure!(last.to_vec()? == [BASE, BASE + 1], "the rows' numbers are wrong");
    }
    Ok(())
}
