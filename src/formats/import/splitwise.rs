//! Splitwise's `perf_model.csv`: whole batches of a language model, in milliseconds.
//!
//! Its power columns are undocumented. They read as fractions of a GPU's TDP, with 0 for unmeasured.

use super::{OTHER_MODEL, Options, has_several};
use crate::bounds::{MAX_UPLOAD_ROWS, check_range};
use crate::catalog::Measurement;
use crate::error::{Error, Result};
use crate::formats::{Parsed, Row, Table};
use crate::numbers::tidy;

const COLUMNS: [&str; 7] =
    ["model", "hardware", "tensor_parallel", "prompt_size", "token_size", "batch_size", "e2e_time"];
const TDP_W: [(&str, f64); 2] = [("a100", 400.0), ("h100", 700.0)];

pub fn read(text: &str, options: &Options) -> Result<Parsed<Measurement>> {
    check_range("tdp_w", options.tdp_w, 1.0..=1e5)?;
    let table = Table::find(text, &COLUMNS.each_ref().map(std::slice::from_ref))?;
    let [model, hardware, gpus, prompt, tokens, batch, whole] =
        COLUMNS.map(|name| table.column(&[name]));
    let models = table.rows(MAX_UPLOAD_ROWS, |row| row.required(model).map(str::to_owned))?;
    let several = has_several(models.iter().map(String::as_str));
    let (mut parsed, mut odd) = (Parsed::default(), Vec::new());
    table.rows(MAX_UPLOAD_ROWS, |row| {
        let Some(model) = options.model_for(row.required(model)?, several) else {
            parsed.skipped(row.line(), OTHER_MODEL);
            return Ok(());
        };
        let (gpu, gpus, tokens) = (row.required(hardware)?, row.count(gpus)?, row.count(tokens)?);
        let mut run = Measurement {
            model: model.to_owned(),
            hardware: format!("{gpu}:tp{gpus}"),
            input: Some(format!("prompt{}-output{tokens}", row.count(prompt)?)),
            batch: row.count(batch)?,
            latency_ms: row.number(whole)?,
            prompt_ms: row.named_number("prompt_time")?,
            token_ms: row.named_number("token_time")?,
            estimated: gpu.ends_with("-pcap"),
            ..Measurement::default()
        };
        add_power(&mut run, row, gpu, gpus, options)?;
        run.validate()?;
        if !phases_add_up(&run, tokens) {
            odd.push(row.line().to_string());
        }
        let reason = match run.estimated {
            true => "stored as an estimate, because power-capped rows were derived from others",
            false => "the time of one whole batch",
        };
        parsed.used(row.line(), reason);
        parsed.records.push(run);
        Ok(())
    })?;
    if !odd.is_empty() {
        parsed.notes.push(format!(
            "In {} rows, such as line {}, the phases do not add up to the whole time, which is what plans use.",
            odd.len(),
            odd[0]
        ));
    }
    parsed.or_refuse("timing")
}

fn phases_add_up(run: &Measurement, tokens: u32) -> bool {
    let (Some(prompt_ms), Some(token_ms), Some(whole_ms)) =
        (run.prompt_ms, run.token_ms, run.latency_ms)
    else {
        return true;
    };
    (0.5..2.0).contains(&((prompt_ms + f64::from(tokens) * token_ms) / whole_ms))
}

/// The peak is taken as the prompt phase's draw, and the rest of the average as the token phase's.
fn add_power(
    run: &mut Measurement,
    row: &Row,
    gpu: &str,
    gpus: u32,
    options: &Options,
) -> Result<()> {
    let share = |name| Ok::<_, Error>(row.named_number(name)?.filter(|&share| share > 0.0));
    let Some(average) = share("average_power")? else { return Ok(()) };
    check_range("average_power", average, 0.0..=2.0)
        .map_err(|error| error.within("as a fraction of TDP"))?;
    let known = TDP_W.iter().find(|(name, _)| gpu.to_lowercase().starts_with(name));
    let tdp_w = options.tdp_w.or(known.map(|known| known.1));
    let tdp_w = tdp_w
        .ok_or_else(|| Error::field("tdp_w", format!("is needed to read the power of `{gpu}`")))?;
    let watts = |share: f64| tidy(share * tdp_w * f64::from(gpus));
    run.power_w = Some(watts(average));
    if let Some((peak, prompt_share)) = share("peak_power")?.zip(run.prompt_share()) {
        run.prompt_power_w = Some(watts(peak));
        let rest = (average - prompt_share * peak) / (1.0 - prompt_share);
        run.token_power_w = (rest > 0.0 && prompt_share < 1.0).then(|| watts(rest));
    }
    Ok(())
}
