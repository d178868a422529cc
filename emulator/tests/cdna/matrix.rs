//! The matrix instructions: where their elements are, and how they round.

use ferrotile_emulator::machine::Fault;
use half::{bf16, f16};

use crate::{Chip, GFX90A, GFX950};

/// A lane's input: four words each of A and B, and sixteen of C.
const RECORD: usize = 96;

/// One of a chip's matrix instructions, with inputs that start as zeros.
struct Product {
    chip: Chip,
    kernel: &'static str,
    name: &'static str,
    size: usize,
    depth: usize,
    types: [&'static str; 2],
    input: Vec<Option<u8>>,
}

fn names(chip: Chip) -> impl Iterator<Item = &'static str> {
    chip.cases("product").filter_map(|case| case.strip_prefix("\"v_mfma_")?.split(' ').next())
}

/// The bytes of a number that the type holds exactly. An fp8 must be normal, or zero.
fn encode(ty: &str, value: f32) -> Vec<u8> {
    let bits = value.to_bits();
    match ty {
        "f32" => value.to_le_bytes().into(),
        "f16" => f16::from_f32(value).to_le_bytes().into(),
        "bf16" => bf16::from_f32(value).to_le_bytes().into(),
        "bf8" => f16::from_f32(value).to_le_bytes()[1..].into(),
        "fp8" => vec![(bits >> 24 & 0x80 | (bits << 1 >> 21).saturating_sub(120 << 3)) as u8],
        _ => vec![value as i8 as u8],
    }
}

impl Product {
    fn new(chip: Chip, name: &'static str) -> Self {
        let (size, tail) = (name[4..6].parse().unwrap(), name[10..].trim_end_matches("_1k"));
        let (depth, types) = tail.split_at(tail.find(|c: char| !c.is_ascii_digit()).unwrap());
        let types = types.trim_start_matches('_');
        let types = types.split_once('_').unwrap_or((types, types)).into();
        let (depth, input) = (depth.parse().unwrap(), vec![Some(0); 64 * RECORD]);
        Self { chip, kernel: "products", name, size, depth, types, input }
    }

    fn put(&mut self, at: usize, bytes: &[u8]) {
        self.input[at..].iter_mut().zip(bytes).for_each(|(to, &byte)| *to = Some(byte));
    }

    /// Sets `A[index][k]` (side 0) or `B[k][index]`, and returns where in the input it is.
    fn set_factor(&mut self, side: usize, index: usize, k: usize, value: f32) -> usize {
        let (per_lane, bytes) = (self.depth / (64 / self.size), encode(self.types[side], value));
        let lane = index + self.size * (k / per_lane);
        let at = lane * RECORD + 16 * side + k % per_lane * bytes.len();
        self.put(at, &bytes);
        at
    }

    /// The register and lane of an element of C or D.
    fn place(&self, i: usize, j: usize) -> (usize, usize) {
        let bands = 64 / self.size;
        (i % 4 + 4 * (i / (4 * bands)), j + self.size * (i / 4 % bands))
    }

    fn set_addend(&mut self, i: usize, j: usize, bits: u32) {
        let (register, lane) = self.place(i, j);
        self.put(lane * RECORD + 32 + 4 * register, &bits.to_le_bytes());
    }

    /// The bits of D, by row and column.
    fn run(&self) -> Result<impl Fn(usize, usize) -> u32, Fault> {
        let number = names(self.chip).position(|name| name == self.name).unwrap();
        let words = self.chip.run(self.kernel, number, &self.input, 1024)?;
        Ok(move |i, j| {
            let (register, lane) = self.place(i, j);
            words[16 * lane + register]
        })
    }

    /// One element of D, from its terms as (k, a, b).
    fn dot(mut self, terms: &[(usize, f32, f32)], addend: f32) -> f32 {
        for &(k, a, b) in terms {
            self.set_factor(0, 5, k, a);
            self.set_factor(1, 9, k, b);
        }
        self.set_addend(5, 9, addend.to_bits());
        f32::from_bits(self.run().unwrap()(5, 9))
    }
}

fn products() -> impl Iterator<Item = Product> {
    [GFX90A, GFX950]
        .into_iter()
        .flat_map(|chip| names(chip).map(move |name| Product::new(chip, name)))
}

fn two(exponent: i32) -> f32 {
    f64::from(exponent).exp2() as f32
}

#[test]
fn every_instruction_multiplies_small_integers_exactly() {
    let draw = |side: usize, index: usize, k: usize| {
        ((side * 7919 + index * 131 + k + 50).pow(3) % 1009 % 15) as f32 - 7.0
    };
    for mut product in products() {
        let Product { name, size, depth, .. } = product;
        let bits = |x: f32| if name.ends_with("i8") { x as i32 as u32 } else { x.to_bits() };
        let pairs = |columns| (0..size * columns).map(move |at| (at / columns, at % columns));
        for (index, k) in pairs(depth) {
            product.set_factor(0, index, k, draw(0, index, k));
            product.set_factor(1, index, k, draw(1, index, k));
        }
        pairs(size).for_each(|(i, j)| product.set_addend(i, j, bits(draw(2, i, j))));
        let found = product.run().unwrap();
        for (i, j) in pairs(size) {
            let sum = (0..depth).fold(draw(2, i, j), |sum, k| sum + draw(0, i, k) * draw(1, j, k));
            assert_eq!(found(i, j), bits(sum), "{name} at {i}, {j}");
        }
    }
}

#[test]
fn an_unwritten_factor_spoils_its_column() {
    for mut product in products() {
        let last = product.depth - 1;
        product.set_factor(0, 0, last, 1.0);
        let at = product.set_factor(1, 9, last, 1.0);
        product.input[at] = None;
        let fault = product.run().err().expect(product.name);
        assert_eq!(fault.site.unwrap().lane, Some(9), "{}", product.name);
    }
}

#[test]
fn gfx90a_adds_sixteen_bit_products_in_pairs_and_flushes_denormals() {
    for name in names(GFX90A).filter(|name| name.contains("f16")) {
        let dot = |terms: &[_], addend| Product::new(GFX90A, name).dot(terms, addend);
        // Each small product is half of the last place of 1.
        let small = |k| (k, two(-12), two(-12));
        assert_eq!(dot(&[(0, 1.0, 1.0), small(1), small(2)], 0.0), 1.0);
        assert_eq!(dot(&[(0, 1.0, 1.0), small(2), small(3)], 0.0), 1f32.next_up());
        assert_eq!(dot(&[small(0), small(3)], 1.0), 1f32.next_up());
        assert_eq!(dot(&[small(3), small(4)], 1.0), 1.0);

        let least = two(if name.contains("bf16") { -126 } else { -14 });
        assert_eq!(dot(&[(7, least, 4.0)], 0.0), 4.0 * least);
        assert_eq!(dot(&[(7, least / 2.0, 4.0), (0, 4.0, least / 2.0)], 0.0), 0.0);
        assert_eq!(dot(&[], -two(-127)).to_bits(), 0);
        assert_eq!(dot(&[(0, least / 2.0, f32::INFINITY)], 0.0).to_bits(), 0xffc0_0000);
    }
    let dot = |terms: &[_], c| Product::new(GFX90A, "f32_16x16x16bf16_1k").dot(terms, c);
    assert_eq!(dot(&[(0, two(-100), two(-27))], two(-126)), two(-126));
    assert_eq!(dot(&[(0, two(-100), -two(-26))], 1.5 * two(-126)), 0.0);
}

#[test]
fn gfx90a_fuses_each_f32_product_and_follows_the_mode() {
    let product = |kernel| Product { kernel, ..Product::new(GFX90A, "f32_16x16x4f32") };
    let dot = |terms: &[_], addend| product("products").dot(terms, addend);
    let above = 1f32.next_up();
    assert_eq!(dot(&[(2, above, above)], -above.next_up()), two(-46));
    assert_eq!(dot(&[(0, two(-24), 1.0), (1, two(-24), 1.0)], 1.0), 1.0);
    assert_eq!(dot(&[(0, two(-24), 1.0), (1, two(-24), 1.0), (2, 1.0, 1.0)], 0.0), above);
    let tiny = [(3, two(-140), 0.5)];
    assert_eq!(dot(&tiny, two(-141)), two(-140));
    assert_eq!(product("special").dot(&tiny, two(-141)), two(-141));
}

#[test]
fn gfx950_rounds_after_every_eight_products_and_keeps_denormals() {
    for name in names(GFX950).take(4) {
        let dot = |terms: &[_], addend| Product::new(GFX950, name).dot(terms, addend);
        let halves = |j, k| dot(&[(j, two(-12), two(-12)), (k, two(-12), two(-12))], 1.0);
        assert_eq!([halves(0, 7), halves(8, 15)], [1f32.next_up(); 2]);
        assert_eq!([halves(0, 8), halves(7, 8)], [1.0; 2]);
        assert_eq!(dot(&[(13, two(-24), 0.5)], 0.0), two(-25));
    }
}

#[test]
fn gfx950_multiplies_ocp_floats() {
    let dot = |a, b| Product::new(GFX950, "f32_16x16x32_fp8_bf8").dot(&[(3, a, b)], 1.0);
    assert_eq!([dot(448.0, 2.0), dot(-0.0, -0.0)], [897.0, 1.0]);
    assert_eq!(dot(-1.0, f32::INFINITY), f32::NEG_INFINITY);
    // 480 would have the code of NaN.
    assert!(dot(480.0, 1.0).is_nan() && dot(0.0, f32::INFINITY).is_nan());
}
