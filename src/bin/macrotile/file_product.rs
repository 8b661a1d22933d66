//! The product that `run`'s `.npy` files describe.

use std::rc::Rc;

use macrotile::{
    ArrayGemm, Complex64, DType, Error, Folded, Operand, PerOperand, Problem, RawArray, Rejection,
};

use crate::{flags::ProblemFlags, npy::Array};

/// A product of files, with their elements in C order and rounded to its types.
pub struct FileProduct {
    pub gemm: ArrayGemm,
    pub elements: PerOperand<Vec<u8>>,
    /// The result's shape and type.
    pub shape: Vec<u64>,
    pub output: DType,
}

impl FileProduct {
    pub fn new(flags: &ProblemFlags, files: &PerOperand<Option<Rc<Array>>>) -> Result<Self, Error> {
        let file = |operand| files[operand as usize].as_deref();
        let [a, b] = [Operand::A, Operand::B].map(|it| file(it).expect("--a requires --b"));
        let c = file(Operand::C);
        let mut gemm = ArrayGemm::default();
        (gemm.alpha, gemm.activation) = (flags.alpha, flags.activation);
        gemm.beta =
            flags.beta.unwrap_or(if c.is_some() { Complex64::ONE } else { Complex64::ZERO });
        match (c, gemm.beta == Complex64::ZERO) {
            (None, false) => return Err(Error::argument("beta", "without --c it must be 0")),
            (Some(_), true) => tracing::warn!("--beta is 0, so --c has no effect"),
            _ => {}
        }
        a.check_factor().and(b.check_factor())?;
        let rows = file(Operand::Rows).map(|rows| &rows.shape[..]);
        let shape = match file(Operand::Offsets) {
            Some(offsets) => ArrayGemm::grouped_shape([&a.shape, &b.shape, &offsets.shape], rows),
            None => ArrayGemm::result_shape(&a.shape, &b.shape),
        };
        let shape = shape.map_err(refusal)?;
        let [input, output] = types(flags, a, b, c)?;
        let is_wide = output.bytes() < 4
            && file(Operand::Bias).is_some_and(|bias| bias.dtype() != Some(output));

        let mut product = Self { gemm, elements: PerOperand::default(), shape, output };
        for operand in Operand::ALL {
            let Some(array) = file(operand) else { continue };
            let dtype = match operand {
                Operand::A | Operand::B | Operand::Gate => input,
                Operand::Bias | Operand::GateBias if !is_wide => output,
                Operand::C => output,
                Operand::Offsets | Operand::Rows | Operand::OutRows => DType::I32,
                _ => DType::F32,
            };
            let is_index = Operand::INDICES.contains(&operand);
            let may_round = flags.input.is_some() || operand == Operand::C || is_index;
            if array.dtype() != Some(dtype) && !may_round {
                let rule =
                    format!("it is {}, and must be {dtype}; --type rounds it", array.numpy_name());
                return Err(Error::argument(operand.name(), rule));
            }
            product.hold(operand, &array.shape, dtype, array.elements(&array.shape, dtype)?);
        }
        Ok(product)
    }

    pub fn hold(&mut self, operand: Operand, shape: &[u64], dtype: DType, elements: Vec<u8>) {
        // The arrays are not on the device yet. These addresses are aligned, and far apart.
        let address = (operand as u64 + 1) << 56;
        self.gemm.set(operand, RawArray::row_major(address, dtype, shape));
        self.elements[operand as usize] = elements;
    }

    /// Checks the values of any offsets and indices, for the problem that the product folds to.
    pub fn check_groups(&self, problem: &Problem) -> Result<(), Error> {
        let Some(groups) = problem.groups() else { return Ok(()) };
        let values = |operand: Operand| {
            let words = self.elements[operand as usize].as_chunks().0;
            Vec::from_iter(words.iter().copied().map(i32::from_ne_bytes))
        };
        let lists = Operand::INDICES.map(|operand| (operand.name(), values(operand)));
        groups.check_lists(problem.sizes(), lists.each_ref().map(|(name, list)| (*name, &list[..])))
    }

    /// Folds the product, after expanding each array that cannot be read as it is broadcast.
    pub fn fold(
        &mut self,
        files: &PerOperand<Option<Rc<Array>>>,
    ) -> Result<(Folded, Problem), Error> {
        loop {
            let scalars = [self.gemm.alpha, self.gemm.beta];
            let folded = Folded::new(&self.gemm).and_then(|folded| {
                let (problem, _) = folded.first(&self.gemm.addresses(), scalars)?;
                Ok((folded, problem))
            });
            if let Err(Rejection::Layout(operand, shape)) = &folded
                && let (Some(file), Some(held)) =
                    (&files[*operand as usize], self.gemm.get(*operand))
                && held.shape != *shape
            {
                self.hold(*operand, shape, held.dtype, file.elements(shape, held.dtype)?);
                continue;
            }
            return folded.map_err(refusal);
        }
    }
}

pub fn refusal(rejection: Rejection) -> Error {
    match rejection {
        Rejection::Shape(rule) => Error::argument("shape", rule),
        Rejection::Layout(operand, _) => Error::argument(operand.name(), "no kernel can read it"),
        Rejection::Failure(error) => error,
    }
}

/// The types of the factors and of the result. Files are converted only when a flag asks.
fn types(
    flags: &ProblemFlags,
    a: &Array,
    b: &Array,
    c: Option<&Array>,
) -> Result<[DType; 2], Error> {
    let input = match flags.input {
        Some(input) => input,
        None => a
            .dtype()
            .filter(|own| DType::INPUTS.contains(own) && b.dtype() == Some(*own))
            .ok_or_else(|| {
                let rule = format!(
                    "A is {} and B is {}; both must be float16, float32, float64, complex64, \
                 complex128 or int8, or --type must say what to round them to",
                    a.numpy_name(),
                    b.numpy_name(),
                );
                Error::argument("type", rule)
            })?,
    };
    // NumPy has no bf16.
    let usual = Some(input.default_output()).filter(|&usual| usual != DType::Bf16);
    let of_c = c.and_then(Array::dtype).filter(|own| input.outputs().contains(own));
    match (flags.output.or(of_c), c) {
        (None, Some(c)) if flags.input.is_none() => {
            let (own, wanted) = (c.numpy_name(), input.default_output());
            let rule =
                format!("it is {own}, and the result is {wanted}; --output {wanted} rounds it");
            Err(Error::argument("c", rule))
        }
        (output, _) => Ok([input, output.or(usual).unwrap_or(DType::F32)]),
    }
}
