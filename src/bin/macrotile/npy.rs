//! NumPy's `.npy` files: any order, byte order and format version in; C order out.

use std::{fs, path::Path};

use macrotile::{Complex64, DType, Error, Result, write_atomically};
use npyz::{Endianness, NpyHeader, TypeChar, TypeStr, WriteOptions, WriterBuilder};

/// The largest array that is made in memory.
const MAX_BYTES: u64 = 16 << 30;

/// The types that NumPy and Macrotile both have.
const SHARED_TYPES: [(DType, &str); 7] = [
    (DType::F16, "f2"),
    (DType::F32, "f4"),
    (DType::F64, "f8"),
    (DType::C32, "c8"),
    (DType::C64, "c16"),
    (DType::I8, "i1"),
    (DType::I32, "i4"),
];

/// An array of numbers, as its file has it.
pub struct Array {
    pub shape: Vec<u64>,
    file: String,
    strides: Vec<u64>,
    stored: TypeStr,
    /// Little-endian.
    data: Vec<u8>,
}

impl Array {
    pub fn read(path: &Path) -> Result<Self> {
        let file = path.display().to_string();
        let bad = |rule: String| Error::Format { file: file.clone(), line: None, rule };
        let mut data = fs::read(path).map_err(Error::io(path))?;
        if data.starts_with(b"PK") {
            return Err(bad("it is an .npz archive; save one array with numpy.save".into()));
        }
        let mut rest = &data[..];
        let header = NpyHeader::from_reader(&mut rest)
            .map_err(|error| bad(format!("it is not a whole .npy file: {error}")))?;
        let stored = match header.dtype() {
            npyz::DType::Plain(stored) if is_number(&stored) => stored,
            other => {
                return Err(bad(format!("its dtype {} is not a usable number", other.descr())));
            }
        };
        let (needed, held) = (size_bytes(header.shape(), stored.size_field()), rest.len());
        if needed > held as u64 {
            return Err(bad(format!("it is cut short: it has {held} of {needed} bytes of data")));
        }
        if needed < held as u64 {
            return Err(bad(format!(
                "it has {held} bytes of data, and its header describes {needed}; save one array \
                 with numpy.save"
            )));
        }
        data.drain(..data.len() - held);
        if stored.endianness() == Endianness::Big {
            let parts = if stored.type_char() == TypeChar::Complex { 2 } else { 1 };
            data.chunks_mut(stored.size_field() as usize / parts).for_each(<[u8]>::reverse);
        }
        Ok(Self {
            shape: header.shape().into(),
            strides: header.strides().into(),
            file,
            stored,
            data,
        })
    }

    /// Its type, if Macrotile has it.
    pub fn dtype(&self) -> Option<DType> {
        let code = format!("{}{}", self.stored.type_char().to_str(), self.stored.size_field());
        SHARED_TYPES.into_iter().find(|shared| shared.1 == code).map(|shared| shared.0)
    }

    /// Its type as NumPy calls it.
    pub fn numpy_name(&self) -> String {
        let kind = match self.stored.type_char() {
            TypeChar::Bool => return "bool".into(),
            TypeChar::Int => "int",
            TypeChar::Uint => "uint",
            TypeChar::Float => "float",
            _ => "complex",
        };
        format!("{kind}{}", 8 * self.stored.size_field())
    }

    /// Checks that it is a matrix, or a batch of them.
    pub fn check_factor(&self) -> Result<()> {
        match self.shape.len() {
            2 | 3 => Ok(()),
            _ => Err(self.bad(format!("its shape is {:?}; a factor is 2-D or 3-D", self.shape))),
        }
    }

    /// The array broadcast to `shape`, of at most three axes, and rounded to `dtype`, in C order.
    pub fn elements(&self, shape: &[u64], dtype: DType) -> Result<Vec<u8>> {
        let mut axes = [(1, 0); 3];
        let mut own = self.shape.iter().zip(&self.strides).rev();
        let misfit =
            || self.bad(format!("its shape {:?} does not broadcast to {shape:?}", self.shape));
        if shape.len() > axes.len() {
            return Err(self.bad(format!("its shape {:?} has over three axes", self.shape)));
        }
        for (axis, &size) in axes.iter_mut().zip(shape.iter().rev()) {
            *axis = match own.next() {
                None | Some((1, _)) => (size, 0),
                Some((&own_size, &stride)) if own_size == size => (size, stride),
                Some(_) => return Err(misfit()),
            };
        }
        if own.next().is_some() {
            return Err(misfit());
        }
        if self.stored.type_char() == TypeChar::Complex && !dtype.is_complex() {
            return Err(self.bad(format!("it is complex, and {dtype} is real")));
        }
        let (own_type, size) = (self.dtype(), self.stored.size_field() as usize);
        let [(columns, across), (rows, down), (_, deep)] = axes;
        let mut bytes = zeros(shape, dtype)?;
        for (index, to) in (0..).zip(bytes.chunks_mut(dtype.bytes())) {
            let row = index / columns;
            let place = row / rows * deep + row % rows * down + index % columns * across;
            let from = &self.data[place as usize * size..][..size];
            if own_type == Some(dtype) {
                to.copy_from_slice(from);
                continue;
            }
            let value = own_type.map_or_else(|| self.integer(from), |own| own.decode(from));
            dtype.encode(value, to);
            if dtype.compute() == DType::I32 && dtype.decode(to) != value {
                return Err(self.bad(format!("it holds {}, which {dtype} cannot", value.re)));
            }
        }
        Ok(bytes)
    }

    fn integer(&self, bytes: &[u8]) -> Complex64 {
        let negative = self.stored.type_char() == TypeChar::Int && bytes[bytes.len() - 1] >= 0x80;
        let mut wide = [if negative { 0xff } else { 0 }; 16];
        wide[..bytes.len()].copy_from_slice(bytes);
        (i128::from_le_bytes(wide) as f64).into()
    }

    fn bad(&self, rule: String) -> Error {
        Error::Format { file: self.file.clone(), line: None, rule }
    }
}

fn is_number(stored: &TypeStr) -> bool {
    use TypeChar::{Bool, Complex, Float, Int, Uint};
    let (kind, size) = (stored.type_char(), stored.size_field());
    matches!((kind, size), (Bool | Int | Uint, 1..=8) | (Float, 2 | 4 | 8) | (Complex, 8 | 16))
}

fn size_bytes(shape: &[u64], element_bytes: u64) -> u64 {
    shape.iter().fold(element_bytes, |bytes, &size| bytes.saturating_mul(size))
}

/// An array of zeros, unless it is over the limit.
pub fn zeros(shape: &[u64], dtype: DType) -> Result<Vec<u8>> {
    match size_bytes(shape, dtype.bytes() as u64) {
        bytes @ ..=MAX_BYTES => Ok(vec![0; bytes as usize]),
        _ => Err(Error::argument("out", format!("{dtype} {shape:?} is over the limit of 16 GiB"))),
    }
}

/// Writes elements that are in C order, as f32 if NumPy lacks their type. Returns the type written.
pub fn write(path: &Path, shape: &[u64], dtype: DType, elements: &[u8]) -> Result<DType> {
    let shared = SHARED_TYPES.into_iter().find(|shared| shared.0 == dtype);
    let (written, code) = shared.unwrap_or((DType::F32, "f4"));
    let order = if written.bytes() == 1 { '|' } else { '<' };
    let stored = format!("{order}{code}").parse().expect("the table's codes are NumPy's");
    let options = WriteOptions::new_header_only().dtype(npyz::DType::Plain(stored));
    let header = options.shape(shape).writer(Vec::new()).write_header_only();
    let mut file = header.map_err(Error::io(path))?;
    if written == dtype {
        file.extend(elements);
    } else {
        let widen = |element| (dtype.decode(element).re as f32).to_le_bytes();
        file.extend(elements.chunks(dtype.bytes()).flat_map(widen));
    }
    write_atomically(path, &file).map(|()| written)
}
