//! Casts between layouts, against a packed cast whose elements are placed one by one.

use fastrand::Rng;
use ferrotile::Cast;

use super::Spec;
use super::inputs::awkward;
use super::packed::POISON;
use super::reference::code;
use crate::foreign::Foreign;
use crate::prelude::*;

pub(super) fn checks() -> Vec<Check> {
    checks! {
        Quick: known_places, tags, in_place, launch_counts;
        Standard: every_pair_of_types, random, many_tiles, more_axes_than_a_launch_has = many_axes;
        Large: offsets_past_2_to_the_32 = far_apart;
    }
}

pub(super) fn cover(device: &Device, launched: &mut Launched) -> Result<()> {
    let case = Case::tagged(Spec::new(F32, Bf16), &[37, 50], "ab", "bA8a")?;
    case.check_on(device, &case.inputs()?, &[], launched).map(drop)
}

/// Its input and its output are the bytes of the two tensors' whole storage.
#[derive(Debug)]
struct Case {
    spec: Spec,
    x: TensorDesc,
    y: TensorDesc,
}

impl Case {
    fn tagged(spec: Spec, dims: &[usize], from: &str, to: &str) -> Result<Self> {
        let x = TensorDesc::tagged(spec.from, dims, from)?;
        Ok(Self { spec, x, y: TensorDesc::tagged(spec.to, dims, to)? })
    }
}

impl Workload for Case {
    fn inputs(&self) -> Result<Vec<Array>> {
        let Spec { from, to, .. } = self.spec;
        let (pool, mut bytes) = (awkward(from, to), vec![POISON; self.x.storage_bytes()]);
        // By place, so that elements which coincide agree, and with no period that a stride shares.
        for place in places(&self.x, self.x.dims()) {
            let code = *Rng::with_seed(place as u64).choice(&pool).expect("it has codes");
            put(from, &mut bytes, place, code);
        }
        Ok(vec![Array { dtype: U8, dims: vec![bytes.len()], bytes }])
    }

    fn outputs(&self) -> Result<Vec<TensorDesc>> {
        Ok(vec![TensorDesc::packed(U8, &[self.y.storage_bytes()])?])
    }

    fn plan<'a>(&self, device: &'a Device, mut on: Views<'a>) -> Result<Plan<'a>> {
        Ok(self.spec.bind(on.input(), on.output()).plan(device)?)
    }

    fn verify(&self, _: &Device, inputs: &[Array], outputs: &[Array]) -> Result<()> {
        let (Spec { from, to, .. }, x) = (self.spec, &inputs[0].bytes);
        let codes =
            Vec::from_iter(places(&self.x, self.x.dims()).map(|place| code(from, x, place)));
        let results = self.spec.check(&Device::open(DeviceId::Cpu)?, &codes)?;
        let mut y = vec![POISON; self.y.storage_bytes()];
        places(&self.y, self.y.padded_dims()).for_each(|place| put(to, &mut y, place, 0));
        places(&self.y, self.y.dims())
            .zip(results)
            .for_each(|(place, code)| put(to, &mut y, place, code));
        ensure_same(&outputs[0].bytes, &y)
    }

    fn layout(&self, tensor: usize, _: Layout) -> Layout {
        Layout { flush_start: true, flush: tensor == 0, ..Layout::default() }
    }

    fn view(&self, tensor: usize, _: TensorDesc) -> Result<TensorDesc> {
        Ok([&self.x, &self.y][tensor].clone())
    }

    fn poison(&self, _: &[Array]) -> Option<u8> {
        Some(POISON)
    }
}

/// Where each index below `dims` lies, in row-major order, by the definition of the fields.
fn places(desc: &TensorDesc, dims: &[usize]) -> impl Iterator<Item = usize> {
    let mut index = vec![0; dims.len()];
    (0..dims.iter().product()).map(move |mut number: usize| {
        for (at, len) in index.iter_mut().zip(dims).rev() {
            (*at, number) = (number % len, number / len);
        }
        let (mut place, mut span) = (desc.offset(), 1);
        for (dim, len) in desc.inner_blocks().rev() {
            place += index[dim] % len * span;
            (index[dim], span) = (index[dim] / len, span * len);
        }
        place + index.iter().zip(desc.strides()).map(|(at, stride)| at * stride).sum::<usize>()
    })
}

fn put(dtype: DataType, bytes: &mut [u8], place: usize, code: u64) {
    match dtype.bits() as usize / 8 {
        0 => {
            let (byte, shift) = (&mut bytes[place / 2], place % 2 * 4);
            *byte = *byte & !(0xF << shift) | (code as u8) << shift;
        }
        size => bytes[place * size..][..size].copy_from_slice(&code.to_le_bytes()[..size]),
    }
}

fn ensure_same(got: &[u8], expected: &[u8]) -> Result<()> {
    let wrong = got.iter().zip(expected).enumerate().find(|(_, (got, expected))| got != expected);
    ensure!(wrong.is_none(), "(byte, (got, expected)) is {wrong:x?}, in hexadecimal");
    Ok(())
}

/// Answers that were worked out from what the tags mean, and not by [`places`].
fn known_places(device: &Device) -> Result<()> {
    let x = device.upload(&[1u8, 2, 3, 4, 5, 6])?;
    for (dtype, tag, expected) in [
        (U8, "ba", &[1, 4, 2, 5, 3, 6][..]),
        (U8, "aB2b", &[1, 2, 3, 0, 4, 5, 6, 0]),
        (U8, "Ba2b", &[1, 2, 4, 5, 3, 0, 6, 0]),
        (U8, "AB2b2a2b", &[1, 2, 4, 5, 3, 0, 6, 0]),
        (U8, "Ab3a", &[1, 4, 0, 2, 5, 0, 3, 6, 0]),
        (U4, "ba", &[0x41, 0x52, 0x63]),
        (U4, "Ab3a", &[0x41, 0x20, 0x05, 0x63, 0xF0]),
    ] {
        let mut y = device.upload(&vec![0xFFu8; expected.len()])?;
        Cast::new(x.view(&[2, 3])?, y.view_mut_as(TensorDesc::tagged(dtype, &[2, 3], tag)?)?)
            .run(device)?;
        ensure_same(&y.to_vec()?, expected).with_context(|| format!("{dtype} {tag}"))?;
    }
    Ok(())
}

fn tags(device: &Device) -> Result<()> {
    let images = ["nchw", "nhwc", "nChw8c", "nChw16c", "NChw4n6c"];
    let weights = ["oihw", "hwio", "OIhw4i16o4i", "OIhw16i16o"];
    for (tags, dims, spec) in [
        (&images[..], [2, 19, 3, 5], Spec::new(F32, Bf16).seeded(1)),
        (&weights, [33, 21, 1, 3], Spec::new(F16, S8)),
        (&images[2..], [2, 0, 3, 5], Spec::new(F32, F32)),
    ] {
        for (from, to) in tags.iter().flat_map(|from| tags.iter().map(move |to| (from, to))) {
            Case::tagged(spec, &dims, from, to)?.check(device)?;
        }
    }
    Ok(())
}

fn every_pair_of_types(device: &Device) -> Result<()> {
    for from in super::checks::cast_types() {
        for to in super::checks::cast_types() {
            for spec in Spec::new(from, to).variants() {
                Case::tagged(spec, &[21, 29], "ab", "ba")?.check(device)?;
            }
        }
    }
    Ok(())
}

/// Any order of dimensions, blocks, padding, gaps and offset. An input may also repeat itself.
fn random_layout(
    rng: &mut Rng,
    dtype: DataType,
    dims: &[usize],
    is_input: bool,
) -> Result<TensorDesc> {
    let count = if dims.is_empty() { 0 } else { [0, 0, 1, 1, 2, 3][rng.usize(..6)] };
    let blocks: Vec<_> = (0..count).map(|_| (rng.usize(..dims.len()), rng.usize(1..=6))).collect();
    let mut order: Vec<_> = (0..dims.len()).rev().collect();
    if rng.bool() {
        rng.shuffle(&mut order);
    }
    let (mut padded, mut strides) = (dims.to_vec(), dims.to_vec());
    let mut span: usize = blocks.iter().map(|&(_, len)| len).product();
    for dim in order {
        let block: usize =
            blocks.iter().filter(|block| block.0 == dim).map(|block| block.1).product();
        let tiles = dims[dim].div_ceil(block) + usize::from(rng.u8(..8) == 0);
        span += if rng.u8(..4) == 0 { rng.usize(1..4) } else { 0 };
        (padded[dim], strides[dim]) = (tiles * block, span);
        span *= tiles;
        if is_input && rng.u8(..10) == 0 {
            strides[dim] = rng.usize(..3);
        }
    }
    let offset = rng.usize(..5) * if dtype.bits() == 4 { 2 } else { 1 };
    Ok(TensorDesc::blocked(dtype, dims, &padded, &strides, &blocks)?.with_offset(offset)?)
}

fn random(device: &Device) -> Result<()> {
    const TYPES: [DataType; 10] = [F64, S32, F32, F16, Bf16, F8E4M3, E8M0, S8, F4E2M1, S4];
    let mut rng = Rng::with_seed(6);
    for _ in 0..400 {
        let rank = rng.usize(..=5);
        let dims: Vec<_> = (0..rank).map(|_| rng.usize(1..=[1, 300, 50, 13, 7, 4][rank])).collect();
        let [from, to] = [(); 2].map(|()| TYPES[rng.usize(..TYPES.len())]);
        let spec = Spec::new(from, to).variants()[rng.usize(..4)];
        let case = Case {
            spec: Spec { first_index: [0, 5, u64::MAX - 9][rng.usize(..3)], ..spec },
            x: random_layout(&mut rng, from, &dims, true)?,
            y: random_layout(&mut rng, to, &dims, false)?,
        };
        case.check(device)?;
    }
    Ok(())
}

/// Enough for the CPU to use threads, and for a GPU to use its larger tile.
fn many_tiles(device: &Device) -> Result<()> {
    Case::tagged(Spec::new(Bf16, F8E4M3), &[3, 701, 1000], "abc", "acb")?.check(device)?;
    Case::tagged(Spec::new(F16, S4).seeded(2), &[301, 1111], "ba", "ab")?.check(device)?;
    let rows = TensorDesc::strided(Bf16, &[70, 2500], &[2600, 1])?;
    Case { x: rows, ..Case::tagged(Spec::new(Bf16, F32), &[70, 2500], "ab", "ab")? }
        .check(device)
        .map(drop)
}

fn many_axes(device: &Device) -> Result<()> {
    let (spec, dims) = (Spec::new(F32, F16).seeded(3), [4, 2, 3, 2, 2, 2, 2, 4]);
    Case::tagged(spec, &dims, "abcdefgh", "hgfedcba")?.check(device)?;
    Case::tagged(spec, &dims, "Abcdefgh2a", "Hgfedcba2h")?.check(device).map(drop)
}

fn in_place(device: &Device) -> Result<()> {
    for (from, to) in [(F32, S32), (F16, Bf16), (S32, S32), (S4, F4E2M1)] {
        for tag in ["ab", "ba", "Ab4a"] {
            let case = Case::tagged(Spec::new(from, to), &[7, 300], tag, tag)?;
            let x = case.inputs()?;
            let memory = Foreign::new(device, &x[0].bytes)?;
            case.spec
                .bind(memory.input(case.x.clone())?, memory.output(case.y.clone())?)
                .run(device)?;
            let y = Array { bytes: memory.to_vec()?, ..x[0].clone() };
            case.explaining(|| case.verify(device, &x, &[y]))?;
        }
    }
    Ok(())
}

/// Common layouts take few launches, and equal ones take the vector kernels.
fn launch_counts(device: &Device) -> Result<()> {
    for (dims, from, to, expected) in [
        ([2, 32, 3, 3], "nhwc", "nhwc", &["cast_f32_f16"][..]),
        ([2, 32, 3, 3], "nChw16c", "nChw16c", &["cast_f32_f16"]),
        ([2, 32, 3, 3], "nchw", "nhwc", &["reorder_any"]),
        ([2, 32, 3, 3], "nChw8c", "nChw16c", &["reorder_any"]),
        ([32, 32, 3, 3], "oihw", "OIhw4i16o4i", &["reorder_any"]),
        ([2, 3, 3, 3], "nchw", "nChw16c", &["reorder_any"; 2]),
    ] {
        let case = Case::tagged(Spec::new(F32, F16), &dims, from, to)?;
        let names = Vec::from_iter(case.launches(device)?.iter().map(|it| it.kernel.name()));
        let expected = if internal::target(device).is_some() { expected } else { &[] };
        ensure!(names == expected, "{case:?} launches {names:?}");
        case.check(device)?;
    }
    Ok(())
}

/// Rows that are 2^31 bytes apart are written, and then read back.
fn far_apart(device: &Device) -> Result<()> {
    const STRIDE: usize = (1 << 31) + 3;
    let far = TensorDesc::strided(U8, &[3, 40], &[STRIDE, 1])?;
    let values: Vec<u8> = (1..=120).collect();
    let (x, mut back) = (device.upload(&values)?, device.zeros::<u8>(120)?);
    let mut y = device.zeros::<u8>(far.storage_bytes())?;
    Cast::new(x.view(&[3, 40])?, y.view_mut_as(far.clone())?).run(device)?;
    for (row, expected) in values.chunks(40).enumerate() {
        let mut got = [0; 40];
        y.read(row * STRIDE, &mut got)?;
        ensure_same(&got, expected)?;
    }
    Cast::new(y.view_as(far)?, back.view_mut(&[3, 40])?).run(device)?;
    ensure_same(&back.to_vec()?, &values)
}
