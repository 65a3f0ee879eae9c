//! Requests whose items are drawn from many samples.
//!
//! A batch takes as long as its longest item. Profiled at the mean length, a model therefore looks
//! much faster and steadier than it is.

use anyhow::{Context, ensure};
use rand::Rng;
use rand::seq::IndexedRandom;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::inputs::{Inputs, Tensor, checked_size};

/// A request, with the words that say where it is from.
pub type Sample = (String, Inputs);

/// One item of a sample: its part of each input, with a first dimension of 1.
type Item = Vec<Tensor<Vec<Value>>>;

#[derive(Debug)]
pub struct Samples {
    /// Gives the requests all but their tensors.
    first: Inputs,
    /// Each with its sample's origin.
    items: Vec<(String, Item)>,
}

/// A file holds one request, a list of them, or one on each line.
pub fn read(text: &str) -> anyhow::Result<Vec<Inputs>> {
    let requests: Vec<&RawValue> = match text.trim_start().starts_with('[') {
        true => serde_json::from_str(text),
        false => serde_json::Deserializer::from_str(text).into_iter().collect(),
    }
    .context("the text is not valid JSON")?;
    ensure!(!requests.is_empty(), "the file has no request");
    let read = |(index, request): (usize, &&RawValue)| {
        Inputs::from_sample(request.get()).with_context(|| format!("request {}", index + 1))
    };
    requests.iter().enumerate().map(read).collect()
}

impl Samples {
    pub fn new(first: &Inputs, all: &[Sample]) -> anyhow::Result<Self> {
        let mut items = Vec::new();
        for (origin, sample) in all {
            let own = items_of(first, sample).with_context(|| origin.clone())?;
            items.extend(own.into_iter().map(|item| (origin.clone(), item)));
        }
        Ok(Self { first: first.clone(), items })
    }

    /// Each item alone, with its sample's origin.
    pub fn each(&self) -> impl Iterator<Item = (&str, Inputs)> {
        self.items
            .iter()
            .map(|(origin, item)| (origin.as_str(), self.first.with_tensors(item.clone())))
    }

    /// A batch of random items, each padded to the longest with zeros, as a batcher would.
    pub fn draw(&self, batch: u32, random: &mut impl Rng) -> anyhow::Result<Inputs> {
        let items = Vec::from_iter((0..batch).filter_map(|_| Some(&self.items.choose(random)?.1)));
        let mut tensors = items[0].clone();
        let inputs = tensors.len();
        for (at, tensor) in tensors.iter_mut().enumerate() {
            for item in &items {
                let sizes = tensor.shape.iter_mut().zip(&item[at].shape);
                sizes.for_each(|(size, own)| *size = (*size).max(*own));
            }
            tensor.shape[0] = batch.into();
            let mut data = Vec::with_capacity(checked_size(&tensor.shape, inputs)?);
            let zero = zero(&tensor.datatype);
            for own in items.iter().map(|item| &item[at]) {
                let values = own.data.as_deref().unwrap_or_default();
                pad(values, &own.shape[1..], &tensor.shape[1..], &zero, &mut data);
            }
            tensor.data = Some(data);
        }
        Ok(self.first.with_tensors(tensors))
    }
}

/// The sample's items, with their inputs in the order of the first sample's.
fn items_of(first: &Inputs, sample: &Inputs) -> anyhow::Result<Vec<Item>> {
    ensure!(sample.tensors().len() <= first.tensors().len(), "it has more inputs than the first");
    let count = sample.tensors()[0].shape[0];
    let mut items = vec![Item::new(); count as usize];
    for Tensor { name, datatype, shape, .. } in first.tensors() {
        let own = sample.tensors().iter().find(|own| own.name == *name);
        let own = own.with_context(|| format!("it has no `{name}`, which the first has"))?;
        let is_alike = own.datatype == *datatype && own.shape.len() == shape.len();
        ensure!(is_alike, "its `{name}` has another type or number of dimensions than the first's");
        ensure!(own.shape[0] == count, "its inputs differ in their first dimension, the batch");
        let values = own.data.as_deref().unwrap_or_default();
        for (item, part) in items.iter_mut().zip(values.chunks(values.len() / count as usize)) {
            item.push(Tensor {
                name: name.clone(),
                shape: [&[1], &own.shape[1..]].concat(),
                datatype: datatype.clone(),
                data: Some(part.to_vec()),
                parameters: own.parameters.clone(),
            });
        }
    }
    Ok(items)
}

fn zero(datatype: &str) -> Value {
    match datatype {
        "BOOL" => json!(false),
        "BYTES" => json!(""),
        _ => json!(0),
    }
}

/// Appends `values` of one shape as a tensor of another, which is nowhere smaller.
fn pad(values: &[Value], shape: &[i64], to: &[i64], zero: &Value, padded: &mut Vec<Value>) {
    let end = padded.len() + to.iter().product::<i64>() as usize;
    if shape.len() <= 1 {
        padded.extend_from_slice(values);
    } else {
        for row in values.chunks(values.len() / shape[0] as usize) {
            pad(row, &shape[1..], &to[1..], zero, padded);
        }
    }
    padded.resize(end, zero.clone());
}
