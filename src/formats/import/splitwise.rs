//! Splitwise's `perf_model.csv`: whole batches of a language model, in milliseconds.
//!
//! Its power columns are undocumented. They read as fractions of a GPU's TDP, with 0 for
//! unmeasured.

use super::{OTHER_MODEL, Options, has_several};
use crate::base::bounds::{MAX_UPLOAD_ROWS, check_range};
use crate::base::error::{Error, Result};
use crate::base::numbers::tidy;
use crate::catalog::Measurement;
use crate::formats::{Parsed, Row, Table};

const COLUMNS: [&str; 7] =
    ["model", "hardware", "tensor_parallel", "prompt_size", "token_size", "batch_size", "e2e_time"];
/// The phases add up to the whole time within this factor, unless something went wrong.
const MISMATCH: f64 = 1.2;
const TDP_W: [(&str, f64); 2] = [("a100", 400.0), ("h100", 700.0)];

pub fn read(text: &str, options: &Options) -> Result<Parsed<Measurement>> {
    check_range("tdp_w", options.tdp_w, 1.0..=1e5)?;
    let table = Table::find(text, &COLUMNS.each_ref().map(std::slice::from_ref))?;
    let [model, hardware, gpus, prompt, tokens, batch, whole] =
        COLUMNS.map(|name| table.column(&[name]));
    let models = table.rows(MAX_UPLOAD_ROWS, |row| row.required(model).map(str::to_owned))?;
    let several = has_several(models.iter().map(String::as_str));
    let mut parsed = Parsed::default();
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
        let reason = judge(&mut run, tokens);
        run.validate()?;
        parsed.used(row.line(), reason);
        parsed.records.push(run);
        Ok(())
    })?;
    parsed.describe(&table, "splitwise", Some("milliseconds"));
    parsed.or_refuse("timing")
}

/// Says how the row counts, and corrects one whose generation ended before its `tokens`.
fn judge(run: &mut Measurement, tokens: u32) -> &'static str {
    let phases_ms =
        run.prompt_ms.zip(run.token_ms).map(|(prompt, token)| prompt + f64::from(tokens) * token);
    let ratio = phases_ms.zip(run.latency_ms).map_or(1.0, |(phases, whole)| phases / whole);
    if ratio > MISMATCH {
        (run.latency_ms, run.estimated) = (phases_ms.map(tidy), true);
        "stored as an estimate from its phases, because its whole time is too short for so many \
         tokens"
    } else if run.estimated {
        "stored as an estimate, because power-capped rows were derived from others"
    } else if ratio < 1.0 / MISMATCH {
        "the time of one whole batch, though its phases add up to less"
    } else {
        "the time of one whole batch"
    }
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
