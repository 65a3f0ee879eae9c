//! One number for how much work a kernel's inputs make.

use super::Key;

/// Multiplications for a matrix product or a convolution, and input elements for anything else.
pub fn size(key: &Key) -> Option<f64> {
    let dimensions =
        |shape: &str| shape.split(',').map(|size| size.trim().parse::<f64>().ok()).collect();
    let shapes = key.input_shapes.as_ref()?.split(';').filter(|shape| !shape.is_empty());
    let shapes: Vec<Vec<f64>> = shapes.map(dimensions).collect::<Option<_>>()?;
    let elements = |shape: &Vec<f64>| shape.iter().product::<f64>();
    let kind = key.kind.as_ref()?.to_lowercase();
    let is = |names: &[&str]| names.iter().any(|name| kind.contains(name));
    let size = match &shapes[..] {
        [left, right, ..] if is(&["matmul", "dense", "gemm"]) => {
            elements(left) * free_side(left, right)?
        }
        // The filters hold the input channels a second time.
        [image, filters, ..] if is(&["conv"]) => {
            elements(image) * elements(filters) / image.get(1)?
        }
        _ => shapes.iter().map(elements).sum(),
    };
    (size > 0.0 && size < 1e30).then_some(size)
}

/// The side of the right matrix that it does not share with the left. Either may be transposed.
fn free_side(left: &[f64], right: &[f64]) -> Option<f64> {
    let (&[left_rows, left_columns], &[rows, columns]) = (left.last_chunk()?, right.last_chunk()?);
    let shares_rows = rows == left_columns || (columns != left_columns && rows == left_rows);
    Some(if shares_rows { columns } else { rows })
}
