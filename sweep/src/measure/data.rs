//! Random device data whose every element the host also knows.

use macrotile_runtime::{
    Arithmetic, Buffer, Complex64, DType, Result, Stream,
    backend::{Command, Transfer},
};

/// The data repeats after this many elements: a prime, so that no two columns are alike.
const PERIOD: usize = 1_000_003;

/// Device memory full of random elements.
pub(super) struct RandomData {
    dtype: DType,
    period: Vec<u8>,
    buffer: Buffer,
}

/// The standard deviation of each part of an element.
pub(super) fn deviation(dtype: DType) -> f64 {
    if dtype == DType::I8 { 40.0 } else { 1.0 }
}

/// One element of [`RandomData::normal`].
pub(super) fn draw_normal(dtype: DType, random: &mut fastrand::Rng) -> Complex64 {
    let radius = deviation(dtype) * (-2.0 * (1.0 - random.f64()).ln()).sqrt();
    let value = Complex64::from_polar(radius, std::f64::consts::TAU * random.f64());
    // Right kernels disagree on subnormals where the matrix unit flushes them.
    if value.re.abs() < Arithmetic::smallest_normal(dtype) { Complex64::ZERO } else { value }
}

impl RandomData {
    /// Normally distributed values, because a GPU's clock depends on the data that it multiplies.
    pub(super) fn normal(stream: &Stream, dtype: DType, bytes: usize) -> Result<Self> {
        Self::new(stream, dtype, bytes, |random| draw_normal(dtype, random))
    }

    /// Values from a half to 1, which neither hide a sum's error nor enlarge it.
    pub(super) fn scales(stream: &Stream, dtype: DType, bytes: usize) -> Result<Self> {
        Self::new(stream, dtype, bytes, |random| (1.0 - random.f64() / 2.0).into())
    }

    fn new(
        stream: &Stream,
        dtype: DType,
        bytes: usize,
        draw: impl Fn(&mut fastrand::Rng) -> Complex64,
    ) -> Result<Self> {
        let mut random = fastrand::Rng::with_seed(dtype as u64);
        let mut period = vec![0; (PERIOD * dtype.bytes()).min(bytes)];
        for element in period.chunks_exact_mut(dtype.bytes()) {
            dtype.encode(draw(&mut random), element);
        }
        Self::repeating(stream, dtype, period, bytes)
    }

    /// As many copies of `period` as make up `bytes`.
    pub(super) fn repeating(
        stream: &Stream,
        dtype: DType,
        period: Vec<u8>,
        bytes: usize,
    ) -> Result<Self> {
        let mut buffer = stream.device().alloc(bytes)?;
        stream.write(&mut buffer, 0, &period)?;
        let mut filled = period.len();
        while filled < bytes {
            let copy = Transfer::contiguous(
                buffer.address(),
                buffer.address() + filled as u64,
                filled.min(bytes - filled),
            );
            // SAFETY: both runs lie apart in `buffer`, and freeing it waits for the device.
            unsafe { stream.enqueue(Command::Copy(copy))? };
            filled *= 2;
        }
        Ok(Self { dtype, period, buffer })
    }

    pub(super) fn holds(&self, dtype: DType, bytes: usize) -> bool {
        self.dtype == dtype && self.buffer.len() >= bytes
    }

    pub(super) fn address(&self) -> u64 {
        self.buffer.address()
    }

    /// The element `index` places past `address`.
    pub(super) fn element(&self, address: u64, index: u64) -> Complex64 {
        self.dtype.decode(self.bytes_from(address, index))
    }

    /// The bytes from that element to the end of its period.
    pub(super) fn bytes_from(&self, address: u64, index: u64) -> &[u8] {
        let offset = (address - self.address()) as usize + index as usize * self.dtype.bytes();
        &self.period[offset % self.period.len()..]
    }
}

#[cfg(test)]
mod tests {
    use macrotile_runtime::{Arch, Device, DeviceId};

    use super::*;

    #[test]
    fn no_value_is_one_that_gfx90a_flushes() {
        let stream = Device::open(DeviceId::Emulator(Arch::GFX90A)).unwrap().stream().unwrap();
        let data = RandomData::normal(&stream, DType::F16, 2 * PERIOD).unwrap();
        let mut sizes = (0..PERIOD as u64).map(|index| data.element(data.address(), index).norm());
        assert!(sizes.all(|size| size == 0.0 || size >= 0.5f64.powi(14)));
    }
}
