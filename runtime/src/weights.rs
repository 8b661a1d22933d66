//! Makes and reads the lines of a [packed weight](Packing) on the host. `kernels/loop/packed.h`
//! decodes the same values.

use std::thread;

use half::{bf16, f16};

use crate::{
    error::{Error, Result},
    problem::{
        dtype::DType,
        packing::{Packing, WeightFormat},
        product::Problem,
    },
};

/// The magnitudes of e2m1, by the low three bits of a code.
const E2M1: [f32; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
/// Fewer values than this are not worth a thread.
const THREAD_VALUES: usize = 1 << 17;

/// What a group's codes share. A code's value is (its number - `zero`) `scale`.
#[derive(Clone, Copy)]
struct Header {
    scale: f32,
    zero: f32,
}

/// The lines of one packed weight. Each has the k values of one row of op(A). Every method takes
/// any number of whole lines, one after another.
#[derive(Clone, Debug)]
pub struct PackedLines {
    packing: Packing,
    dtype: DType,
    k: usize,
    /// The number that each code stands for.
    numbers: Vec<f32>,
}

impl PackedLines {
    /// For lines of k values that are multiplied as `dtype`, which is f16 or bf16.
    pub fn new(packing: Packing, dtype: DType, k: u64) -> Result<Self> {
        if !matches!(dtype, DType::F16 | DType::Bf16) {
            let rule = format!("packed weights are f16 or bf16, not {dtype}");
            return Err(Error::argument("type", rule));
        }
        if k > Problem::MAX_SIZE {
            return Err(Error::argument("k", format!("{k} is over {}", Problem::MAX_SIZE)));
        }
        let number = |code: u8| match packing.format() {
            WeightFormat::Int4 | WeightFormat::Int4Zeros => code.into(),
            WeightFormat::Int8 => (code as i8).into(),
            WeightFormat::F8E4M3 => DType::F8E4M3.decode(&[code]).re as f32,
            WeightFormat::Mxfp4 if code < 8 => E2M1[usize::from(code)],
            WeightFormat::Mxfp4 => -E2M1[usize::from(code - 8)],
        };
        let numbers = (0..1 << packing.format().bits()).map(|code: u32| number(code as u8));
        Ok(Self { packing, dtype, k: k as usize, numbers: numbers.collect() })
    }

    /// The size of a line.
    pub fn line_bytes(&self) -> usize {
        self.packing.line_bytes(self.k as u64) as usize
    }

    /// Rounds finite values to their nearest codes. Each group's scale fits its largest magnitude,
    /// or with zero points, its range.
    pub fn quantize(&self, values: &[f32]) -> Result<Vec<u8>> {
        let lines = self.count("values", values.len(), self.k)?;
        // Magnitudes are in the order of their bits, with NaN last.
        let largest = values.iter().map(|value| value.abs().to_bits()).fold(0, u32::max);
        if !self.rounded(f32::from_bits(largest)).is_finite() {
            let value =
                values.iter().find(|value| value.abs().to_bits() == largest).unwrap_or(&0.0);
            let rule = format!("it holds {value}, and must be finite in {}", self.dtype);
            return Err(Error::argument("values", rule));
        }
        Ok(self.fill_lines(lines, self.line_bytes(), |index, line| {
            for (group, values) in self.groups_of(values, index) {
                let header = self.fitted_header(values);
                let codes = values.iter().map(|&value| self.nearest_code(value, header));
                self.write_group(line, group, header, codes);
            }
        }))
    }

    /// Packs what is quantised already, and changes no value. `codes` has a byte for each value,
    /// and `scales` an entry for each group, as has `zeros` if the format has zero points.
    pub fn pack(&self, codes: &[u8], scales: &[f32], zeros: &[u8]) -> Result<Vec<u8>> {
        let (lines, format) = (self.count("codes", codes.len(), self.k)?, self.packing.format());
        let groups = self.packing.groups(self.k as u64) as usize;
        let zero_count = if format.has_zero_points() { lines * groups } else { 0 };
        for (name, given, needed) in
            [("scales", scales.len(), lines * groups), ("zeros", zeros.len(), zero_count)]
        {
            if given != needed {
                let rule = format!("there are {given}, and these codes need {needed}");
                return Err(Error::argument(name, rule));
            }
        }
        if let Some(code) = codes.iter().find(|&&code| usize::from(code) >= self.numbers.len()) {
            return Err(Error::argument("codes", format!("{code} does not fit in 4 bits")));
        }
        // GPTQ's first version stores one less, and so can reach 16.
        if let Some(zero) = zeros.iter().find(|&&zero| zero > 16) {
            return Err(Error::argument("zeros", format!("{zero} is over 16")));
        }
        let header = |index: usize| Header {
            scale: scales[index],
            zero: zeros.get(index).map_or(self.usual_zero(), |&zero| zero.into()),
        };
        let is_changed = |&scale: &f32| {
            let stored = self.read_header(&self.header_bytes(Header { scale, zero: 0.0 })).scale;
            stored != scale && !(stored.is_nan() && scale.is_nan())
        };
        if let Some(scale) = scales.iter().copied().find(is_changed) {
            let rule = format!("{format} in {} cannot hold the scale {scale:e}", self.dtype);
            return Err(Error::argument("scales", rule));
        }
        Ok(self.fill_lines(lines, self.line_bytes(), |index, line| {
            for (group, codes) in self.groups_of(codes, index) {
                let header = header(index * groups + group);
                self.write_group(line, group, header, codes.iter().copied());
            }
        }))
    }

    /// The values that kernels multiply. Each is exact in the weight's type.
    pub fn dequantize(&self, packed: &[u8]) -> Result<Vec<f32>> {
        let lines = self.count("packed", packed.len(), self.line_bytes())?;
        Ok(self.fill_lines(lines, self.k, |index, values| {
            self.dequantize_from(&packed[index * self.line_bytes()..], 0, values)
        }))
    }

    /// Fills `values` with those of one line from k = `first` on, which must all be within it.
    pub fn dequantize_from(&self, line: &[u8], first: usize, values: &mut [f32]) {
        let (size, bits) = (self.packing.group_size() as usize, self.packing.format().bits());
        let end = first + values.len();
        for group in first / size..end.div_ceil(size) {
            let Header { scale, zero } = self.read_header(&line[self.header_start(group)..]);
            for k in first.max(group * size)..end.min((group + 1) * size) {
                let (byte, shift) = self.place_of_code(k);
                let code = usize::from(line[byte] >> shift) % (1 << bits);
                values[k - first] = self.rounded((self.numbers[code] - zero) * scale);
            }
        }
    }

    /// The code whose value is nearest to `value`, at a scale of 1 and with any zero point at 8.
    pub fn code_for(&self, value: f32) -> u8 {
        self.nearest_code(value, Header { scale: 1.0, zero: self.usual_zero() })
    }

    fn usual_zero(&self) -> f32 {
        let is_int4 = matches!(self.packing.format(), WeightFormat::Int4 | WeightFormat::Int4Zeros);
        if is_int4 { 8.0 } else { 0.0 }
    }

    /// The lines that `length` elements make.
    fn count(&self, name: &'static str, length: usize, line_length: usize) -> Result<usize> {
        if !length.is_multiple_of(line_length) {
            let rule = format!("its {length} elements are not whole lines of {line_length}");
            return Err(Error::argument(name, rule));
        }
        Ok(length / line_length.max(1))
    }

    fn groups_of<'a, T>(
        &self,
        all: &'a [T],
        line: usize,
    ) -> impl Iterator<Item = (usize, &'a [T])> {
        all[line * self.k..][..self.k].chunks(self.packing.group_size() as usize).enumerate()
    }

    /// Makes `lines` lines of `length` elements, on every core if they are many.
    fn fill_lines<T: Clone + Default + Send>(
        &self,
        lines: usize,
        length: usize,
        fill: impl Fn(usize, &mut [T]) + Sync,
    ) -> Vec<T> {
        let mut all = vec![T::default(); lines * length];
        let threads = match lines * self.k / THREAD_VALUES {
            0 | 1 => 1,
            most => thread::available_parallelism().map_or(1, usize::from).min(most),
        };
        let share = lines.div_ceil(threads);
        let fill_share = |(index, part): (usize, &mut [T])| {
            (index * share..).zip(part.chunks_mut(length)).for_each(|(at, line)| fill(at, line));
        };
        thread::scope(|scope| {
            let mut shares = all.chunks_mut((share * length).max(1)).enumerate();
            let own = shares.next();
            for other in shares {
                scope.spawn(move || fill_share(other));
            }
            own.map(fill_share);
        });
        all
    }

    /// A code's byte in its line, and its shift there. In each word, the nibbles of two neighbours
    /// along k are 16 bits apart, so one mask picks both for an instruction that takes pairs.
    fn place_of_code(&self, k: usize) -> (usize, u32) {
        if self.packing.format().bits() == 8 {
            return (k, 0);
        }
        let nibble = k % 2 * 4 + k % 8 / 2;
        (k / 8 * 4 + nibble / 2, nibble as u32 % 2 * 4)
    }

    fn header_start(&self, group: usize) -> usize {
        let headers = self.packing.code_bytes(self.k as u64) as usize;
        headers + group * self.packing.format().header_bytes() as usize
    }

    /// Codes past k stand for zero, or as near as the zero point allows.
    fn write_group(
        &self,
        line: &mut [u8],
        group: usize,
        header: Header,
        codes: impl Iterator<Item = u8>,
    ) {
        let (size, padding) = (self.packing.group_size() as usize, header.zero.min(15.0) as u8);
        for (k, code) in (group * size..(group + 1) * size).zip(codes.chain([padding; 128])) {
            let (byte, shift) = self.place_of_code(k);
            line[byte] |= code << shift;
        }
        let length = self.packing.format().header_bytes() as usize;
        line[self.header_start(group)..][..length]
            .copy_from_slice(&self.header_bytes(header)[..length]);
    }

    fn header_bytes(&self, Header { scale, zero }: Header) -> [u8; 4] {
        let word = match self.packing.format() {
            WeightFormat::F8E4M3 => scale.to_bits(),
            WeightFormat::Mxfp4 => scale.to_bits() >> 23,
            _ => u32::from(self.narrowed(zero)) << 16 | u32::from(self.narrowed(scale)),
        };
        word.to_le_bytes()
    }

    fn read_header(&self, bytes: &[u8]) -> Header {
        let half = |at: usize| self.widened(u16::from_le_bytes([bytes[at], bytes[at + 1]]));
        let scale = match (self.packing.format(), bytes) {
            (WeightFormat::F8E4M3, &[a, b, c, d, ..]) => f32::from_le_bytes([a, b, c, d]),
            (WeightFormat::Mxfp4, [0, ..]) => f32::MIN_POSITIVE / 2.0,
            (WeightFormat::Mxfp4, [255, ..]) => f32::NAN,
            (WeightFormat::Mxfp4, &[exponent, ..]) => f32::from_bits(u32::from(exponent) << 23),
            _ => half(0),
        };
        let has_zeros = self.packing.format().has_zero_points();
        Header { scale, zero: if has_zeros { half(2) } else { self.usual_zero() } }
    }

    #[inline(always)]
    fn narrowed(&self, value: f32) -> u16 {
        match self.dtype {
            DType::F16 => f16::from_f32(value).to_bits(),
            _ => bf16::from_f32(value).to_bits(),
        }
    }

    #[inline(always)]
    fn widened(&self, bits: u16) -> f32 {
        match self.dtype {
            DType::F16 => f16::from_bits(bits).to_f32(),
            _ => bf16::from_bits(bits).to_f32(),
        }
    }

    #[inline(always)]
    fn rounded(&self, value: f32) -> f32 {
        self.widened(self.narrowed(value))
    }

    fn fitted_header(&self, values: &[f32]) -> Header {
        let (least, most) =
            values.iter().fold((0f32, 0f32), |(least, most), &x| (least.min(x), most.max(x)));
        let largest = most.max(-least);
        // A scale that was rounded down would clip the largest value.
        let at_least = |scale: f32| {
            let bits = self.narrowed(scale);
            self.widened(bits + u16::from(self.widened(bits) < scale))
        };
        let scale = match self.packing.format() {
            WeightFormat::Int4 => at_least(largest / 7.5),
            WeightFormat::Int4Zeros => at_least(most / 15.0 - least / 15.0),
            WeightFormat::Int8 => at_least(largest / 127.0),
            WeightFormat::F8E4M3 => largest / 448.0,
            // OCP's rule: the largest value's power of two goes to e2m1's largest, which is 4.
            WeightFormat::Mxfp4 => {
                self.read_header(&[(largest.to_bits() >> 23).saturating_sub(2) as u8]).scale
            }
        };
        let zero = match self.packing.format() {
            WeightFormat::Int4Zeros if scale > 0.0 => (-least / scale).round_ties_even().abs(),
            _ => self.usual_zero(),
        };
        Header { scale, zero }
    }

    fn nearest_code(&self, value: f32, Header { scale, zero }: Header) -> u8 {
        let number = if scale > 0.0 { value / scale } else { 0.0 };
        let whole = |least: f32, most: f32| {
            // This sum rounds to a whole number, for which x86-64 would make a library call.
            const NO_FRACTION: f32 = (3 << 22) as f32;
            let nearest = number.max(least - zero).min(most - zero) + NO_FRACTION - NO_FRACTION;
            // Near the type's largest value, the nearest multiple of the scale may be past it.
            let overflows = scale > 256.0 && self.rounded(nearest * scale).is_infinite();
            zero + if overflows { nearest - nearest.signum() } else { nearest }
        };
        match self.packing.format() {
            WeightFormat::Int4 | WeightFormat::Int4Zeros => whole(0.0, 15.0) as u8,
            WeightFormat::Int8 => whole(-128.0, 127.0) as i8 as u8,
            WeightFormat::F8E4M3 => {
                let mut code = [0];
                DType::F8E4M3.encode(f64::from(number).into(), &mut code);
                code[0]
            }
            WeightFormat::Mxfp4 => {
                // A tie goes to the even code.
                let is_past = |&below: &usize| {
                    let middle = (E2M1[below] + E2M1[below + 1]) / 2.0;
                    number.abs() > middle || (number.abs() == middle && below % 2 == 1)
                };
                (0..7).filter(is_past).count() as u8 | u8::from(number < 0.0) << 3
            }
        }
    }
}
