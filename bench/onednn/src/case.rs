//! A layernorm's tensors, and the check of its result.

use std::ops::{Deref, DerefMut};

use anyhow::{Result, ensure};
use ferrotile::{Device, Element, Norm, Plan, Tensor, TensorMut};

pub const EPS: f32 = 1e-5;

/// Elements that start on a cache line, as oneDNN's and PyTorch's own do.
pub struct Aligned<T> {
    storage: Vec<T>,
    start: usize,
}

impl<T: Element> Aligned<T> {
    fn new(len: usize, element: impl FnMut() -> T) -> Self {
        let mut storage = Vec::<T>::with_capacity(len + 64);
        let start = storage.as_ptr().align_offset(64);
        storage.resize(start, T::zeroed());
        storage.resize_with(start + len, element);
        Self { storage, start }
    }
}

impl<T> Deref for Aligned<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.storage[self.start..]
    }
}

impl<T> DerefMut for Aligned<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.storage[self.start..]
    }
}

pub struct Case<T> {
    pub rows: usize,
    pub width: usize,
    pub x: Aligned<T>,
    pub weight: Aligned<T>,
    pub bias: Aligned<T>,
    pub y: Aligned<T>,
}

impl<T: Element + Into<f64>> Case<T> {
    /// The same uniform random values each time, with x within 1 of `mean`. y is all NaN.
    pub fn new(rows: usize, width: usize, mean: f32, narrow: fn(f32) -> T) -> Self {
        let mut state = 1u64;
        let mut random = |len, centre: f32| {
            Aligned::new(len, || {
                state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                narrow(centre + (state >> 40) as f32 / (1 << 23) as f32 - 1.0)
            })
        };
        let (x, weight, bias) =
            (random(rows * width, mean), random(width, 1.0), random(width, 0.0));
        Self { rows, width, x, weight, bias, y: Aligned::new(rows * width, || narrow(f32::NAN)) }
    }

    pub fn plan<'a>(&'a mut self, device: &'a Device) -> Result<Plan<'a>> {
        let dims = [self.rows, self.width];
        let (x, y) =
            (Tensor::from_slice(&self.x, &dims)?, TensorMut::from_slice(&mut self.y, &dims)?);
        let weight = Tensor::from_slice(&self.weight, &[self.width])?;
        let bias = Tensor::from_slice(&self.bias, &[self.width])?;
        Ok(Norm::new(x, y).eps(EPS).weight(weight).bias(bias).plan(device)?)
    }

    /// Fails unless y is within ferrotile's error bound of the float64 result.
    pub fn check(&self, name: &str) -> Result<()> {
        let last_place = 0.5f64.powi(T::DTYPE.digits() as i32 - 1);
        let count = self.width as f64;
        for (row, (x, y)) in self.x.chunks(self.width).zip(self.y.chunks(self.width)).enumerate() {
            let mean = x.iter().map(|&x| x.into()).sum::<f64>() / count;
            let variance = x.iter().map(|&x| (x.into() - mean).powi(2)).sum::<f64>() / count;
            let inv_std = (variance + f64::from(EPS)).sqrt().recip();
            for column in 0..self.width {
                let [x, y, weight, bias]: [f64; 4] =
                    [x, y, &self.weight, &self.bias].map(|tensor| tensor[column].into());
                let normalised = (x - mean) * inv_std;
                let exact = normalised * weight + bias;
                let terms = weight.abs() * (1.0 + normalised.abs() + mean.abs() * inv_std);
                let bound = exact.abs() * last_place + (terms + bias.abs()) / f64::from(1 << 19);
                ensure!(
                    (y - exact).abs() <= bound,
                    "{name}: y[{row}, {column}] is {y}, not {exact}"
                );
            }
        }
        Ok(())
    }
}
