//! A problem as sweep results store it.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::problem::{
    dtype::DType,
    epilogue::Epilogue,
    factor::{Factor, Scaling, Trans},
    layout::{Batching, Layout},
    packing::Packing,
    product::Problem,
};

#[derive(Serialize, Deserialize)]
struct Stored {
    input: DType,
    output: DType,
    trans: Trans,
    m: u64,
    n: u64,
    k: u64,
    batch: u64,
    batching: Batching,
    a: Layout,
    b: Layout,
    c: Layout,
    d: Layout,
    #[serde(default, skip_serializing_if = "is_unscaled")]
    scaling: [Scaling; 2],
    #[serde(default, skip_serializing_if = "Epilogue::is_plain")]
    epilogue: Epilogue,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    input_b: Option<DType>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    packing: Option<Packing>,
}

fn is_unscaled(scaling: &[Scaling; 2]) -> bool {
    *scaling == [Scaling::None; 2]
}

impl Serialize for Problem {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { a, b, output, m, n, k, batch, batching, c, d, epilogue } = *self;
        let stored = Stored {
            input: a.dtype,
            output,
            trans: self.trans(),
            m,
            n,
            k,
            batch,
            batching,
            a: a.layout,
            b: b.layout,
            c,
            d,
            scaling: [a.scaling, b.scaling],
            epilogue,
            input_b: (b.dtype != a.dtype).then_some(b.dtype),
            packing: a.packing,
        };
        stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Problem {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stored = Stored::deserialize(deserializer)?;
        let Stored { input, output, m, n, k, batch, batching, c, d, epilogue, .. } = stored;
        let Stored { trans, scaling, input_b, packing, .. } = stored;
        let a =
            Factor { dtype: input, op: trans.0, layout: stored.a, scaling: scaling[0], packing };
        let dtype = input_b.unwrap_or(input);
        let b = Factor { dtype, op: trans.1, layout: stored.b, scaling: scaling[1], packing: None };
        Ok(Self { a, b, output, m, n, k, batch, batching, c, d, epilogue })
    }
}
