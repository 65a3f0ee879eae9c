//! Inference requests of any batch size, from a model's metadata or from a sample request.

use anyhow::{Context, bail, ensure};
use axum::body::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// Values in one request. More would measure JSON, not the model.
const MAX_VALUES: usize = 50_000_000;

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Tensor<D = Value> {
    name: String,
    shape: Vec<i64>,
    datatype: String,
    #[serde(default)]
    data: D,
    #[serde(skip_serializing_if = "Option::is_none")]
    parameters: Option<Value>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Request<T> {
    inputs: Vec<T>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// Tensors whose `data` is a flat list of values, to be repeated until they fill the shape.
#[derive(Debug)]
pub struct Inputs {
    sample: Request<Tensor<Vec<Value>>>,
    is_batched: bool,
}

impl Inputs {
    /// `length` stands for every dimension of any size but the first.
    pub fn from_metadata(metadata: &Value, length: Option<u32>) -> anyhow::Result<Self> {
        let listed: Vec<Tensor> =
            serde_json::from_value(metadata["inputs"].clone()).unwrap_or_default();
        ensure!(
            !listed.is_empty(),
            "the model's metadata lists no inputs; give a request with --sample"
        );
        let is_batched = listed.iter().all(|input| input.shape.first() == Some(&-1));
        let mut inputs = Vec::new();
        for Tensor { name, mut shape, datatype, parameters, .. } in listed {
            for size in shape.iter_mut().skip(usize::from(is_batched)).filter(|size| **size < 0) {
                let advice = || {
                    format!(
                        "`{name}` may be of any length; give --length, or a request with --sample"
                    )
                };
                *size = length.with_context(advice)?.into();
            }
            // 1 is a valid token, index and mask in nearly every model.
            let value = match datatype.as_str() {
                "BOOL" => json!(true),
                "BYTES" => json!("A short sentence to be measured."),
                name if name.contains("INT") => json!(1),
                _ => json!(0.5),
            };
            inputs.push(Tensor { name, shape, datatype, data: vec![value], parameters });
        }
        Ok(Self { sample: Request { inputs, rest: Map::new() }, is_batched })
    }

    /// The first dimension of each input is the batch. Its items are repeated in turn.
    pub fn from_sample(text: &str) -> anyhow::Result<Self> {
        let Request::<Tensor> { inputs: given, rest } = crate::formats::json::parse(text)?;
        ensure!(!given.is_empty(), "the sample has no `inputs`");
        let mut inputs = Vec::new();
        for Tensor { name, shape, datatype, data, parameters } in given {
            let mut flat = Vec::new();
            flatten(data, &mut flat);
            let fits =
                !shape.is_empty() && !flat.is_empty() && elements(&shape) == Some(flat.len());
            ensure!(
                fits,
                "`{name}` has {} values, which is not what its shape {shape:?} holds",
                flat.len()
            );
            inputs.push(Tensor { name, shape, datatype, data: flat, parameters });
        }
        Ok(Self { sample: Request { inputs, rest }, is_batched: true })
    }

    pub fn request(&self, batch: u32) -> anyhow::Result<Bytes> {
        if !self.is_batched && batch > 1 {
            bail!("the model's inputs have no batch dimension; give --batches 1");
        }
        let mut inputs = Vec::new();
        for Tensor { name, shape, datatype, data, parameters } in &self.sample.inputs {
            let mut shape = shape.clone();
            if self.is_batched {
                shape[0] = batch.into();
            }
            let count =
                elements(&shape).filter(|&count| count <= MAX_VALUES / self.sample.inputs.len());
            let count = count
                .with_context(|| format!("a batch of {batch} has over {MAX_VALUES} values"))?;
            let data: Vec<&Value> = data.iter().cycle().take(count).collect();
            let (name, datatype, parameters) = (name.clone(), datatype.clone(), parameters.clone());
            inputs.push(Tensor { name, shape, datatype, data, parameters });
        }
        Ok(serde_json::to_vec(&Request { inputs, rest: self.sample.rest.clone() })?.into())
    }
}

fn elements(shape: &[i64]) -> Option<usize> {
    shape.iter().try_fold(1_usize, |count, &size| count.checked_mul(size.try_into().ok()?))
}

fn flatten(data: Value, flat: &mut Vec<Value>) {
    match data {
        Value::Array(items) => items.into_iter().for_each(|item| flatten(item, flat)),
        Value::Null => {}
        value => flat.push(value),
    }
}
