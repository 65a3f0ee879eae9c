//! Inference requests of any batch size, from a model's metadata or from a sample request.

use anyhow::{Context, bail, ensure};
use half::{bf16, f16};
use rand::{Rng, RngExt};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::clients::inference::Payload;

/// Values in one request. More would measure JSON, not the model.
const MAX_VALUES: usize = 50_000_000;
const MAX_DIMENSIONS: usize = 32;
/// The values that are changed to make a request new.
const VARIED_VALUES: usize = 32;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Tensor<D = Value> {
    pub name: String,
    pub shape: Vec<i64>,
    pub datatype: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<D>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parameters: Option<Value>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Request<T> {
    inputs: Vec<T>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// Tensors whose `data` is a flat list of values, to be repeated until they fill the shape.
#[derive(Debug, Clone)]
pub struct Inputs {
    sample: Request<Tensor<Vec<Value>>>,
    is_batched: bool,
    is_made_up: bool,
    /// Whether 16-bit floats go as bytes. Triton takes and gives them in no other way.
    halves_as_bytes: bool,
}

fn is_half(datatype: &str) -> bool {
    matches!(datatype, "FP16" | "BF16")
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
            inputs.push(Tensor { name, shape, datatype, data: Some(vec![value]), parameters });
        }
        let sample = Request { inputs, rest: Map::new() };
        Ok(Self { sample, is_batched, is_made_up: true, halves_as_bytes: false })
    }

    /// The first dimension of each input is the batch. Its items are repeated in turn.
    pub fn from_sample(text: &str) -> anyhow::Result<Self> {
        let Request::<Tensor> { inputs: given, rest } = crate::formats::json::parse(text)?;
        ensure!(!given.is_empty(), "the sample has no `inputs`");
        let mut inputs = Vec::new();
        for Tensor { name, shape, datatype, data, parameters } in given {
            ensure!(shape.len() <= MAX_DIMENSIONS, "`{name}` has over {MAX_DIMENSIONS} dimensions");
            let mut flat = Vec::new();
            flatten(data.unwrap_or_default(), &mut flat);
            let fits =
                !shape.is_empty() && !flat.is_empty() && elements(&shape) == Some(flat.len());
            ensure!(
                fits,
                "`{name}` has {} values, which is not what its shape {shape:?} holds",
                flat.len()
            );
            inputs.push(Tensor { name, shape, datatype, data: Some(flat), parameters });
        }
        let sample = Request { inputs, rest };
        Ok(Self { sample, is_batched: true, is_made_up: false, halves_as_bytes: false })
    }

    pub(super) fn tensors(&self) -> &[Tensor<Vec<Value>>] {
        &self.sample.inputs
    }

    pub(super) fn with_tensors(&self, inputs: Vec<Tensor<Vec<Value>>>) -> Self {
        Self { sample: Request { inputs, rest: self.sample.rest.clone() }, ..*self }
    }

    /// A sample without the batch's dimension would be cut into single values.
    pub fn check_dimensions(&self, metadata: &Value) -> anyhow::Result<()> {
        for listed in metadata["inputs"].as_array().into_iter().flatten() {
            let own = self.tensors().iter().find(|own| listed["name"] == own.name);
            if let Some((Tensor { name, shape, .. }, wanted)) = own.zip(listed["shape"].as_array())
                && shape.len() < wanted.len()
            {
                bail!(
                    "the sample's `{name}` has the shape {shape:?}, but the model's has {} \
                     dimensions; the first is the batch",
                    wanted.len()
                );
            }
        }
        Ok(())
    }

    /// Uses the binary tensor extension, if these inputs or the model's outputs need it.
    pub fn send_halves_as_bytes(&mut self, metadata: &Value) {
        let outputs = metadata["outputs"].as_array().into_iter().flatten();
        let inputs = self.sample.inputs.iter().map(|input| input.datatype.as_str());
        let mut datatypes = inputs.chain(outputs.filter_map(|output| output["datatype"].as_str()));
        self.halves_as_bytes = datatypes.any(is_half);
        if self.halves_as_bytes {
            let parameters = self.sample.rest.entry("parameters").or_insert(json!({}));
            set(parameters, "binary_data_output", true.into());
        }
    }

    /// The same inputs with a few other values, which no cache has seen. Integers may be indices,
    /// so they stay among those that are known to be valid.
    pub fn varied(&self, random: &mut impl Rng) -> Self {
        let mut varied = self.clone();
        let Tensor { datatype, data, .. } = &mut varied.sample.inputs[0];
        let data = data.get_or_insert_default();
        if self.is_made_up {
            *data = vec![data[0].clone(); VARIED_VALUES];
        }
        for at in 0..data.len().min(VARIED_VALUES) {
            data[at] = match &data[at] {
                Value::String(text) => {
                    json!(format!("{text}{}", " ".repeat(random.random_range(0..64))))
                }
                Value::Number(number) if datatype.contains('F') => {
                    json!(number.as_f64().unwrap_or(0.0) + random.random_range(0.0..0.25))
                }
                Value::Number(_) if self.is_made_up => json!(random.random_range(0..=1)),
                _ => data[random.random_range(0..data.len())].clone(),
            };
        }
        varied
    }

    pub fn request(&self, batch: u32) -> anyhow::Result<Payload> {
        if !self.is_batched && batch > 1 {
            bail!("the model's inputs have no batch dimension; give --batches 1");
        }
        let (mut inputs, mut bytes) = (Vec::new(), Vec::new());
        for Tensor { name, shape, datatype, data, parameters } in &self.sample.inputs {
            let (mut shape, mut parameters) = (shape.clone(), parameters.clone());
            if self.is_batched {
                shape[0] = batch.into();
            }
            let count = checked_size(&shape, self.sample.inputs.len())?;
            let values = data.iter().flatten().cycle().take(count);
            let data = if self.halves_as_bytes && is_half(datatype) {
                bytes.extend(values.flat_map(|value| half_bytes(datatype, value)));
                set(parameters.get_or_insert(json!({})), "binary_data_size", (2 * count).into());
                None
            } else {
                Some(Vec::from_iter(values))
            };
            let (name, datatype) = (name.clone(), datatype.clone());
            inputs.push(Tensor { name, shape, datatype, data, parameters });
        }
        let mut body = serde_json::to_vec(&Request { inputs, rest: self.sample.rest.clone() })?;
        let json_length = (!bytes.is_empty()).then_some(body.len());
        body.extend(bytes);
        Ok(Payload { body: body.into(), json_length })
    }
}

fn half_bytes(datatype: &str, value: &Value) -> [u8; 2] {
    let value = value.as_f64().unwrap_or_default();
    match datatype {
        "BF16" => bf16::from_f64(value).to_le_bytes(),
        _ => f16::from_f64(value).to_le_bytes(),
    }
}

fn set(parameters: &mut Value, name: &str, value: Value) {
    if let Some(parameters) = parameters.as_object_mut() {
        parameters.insert(name.to_owned(), value);
    }
}

/// The values in a tensor, if so many `inputs` of that size stay within the limit.
pub(super) fn checked_size(shape: &[i64], inputs: usize) -> anyhow::Result<usize> {
    let count = elements(shape).filter(|&count| count <= MAX_VALUES / inputs);
    count.with_context(|| format!("a batch of shape {shape:?} has over {MAX_VALUES} values"))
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
