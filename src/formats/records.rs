//! Measurements, hardware and models as CSV, with the column names of their JSON fields.

use super::{Parsed, Table};
use crate::bounds::{MAX_UPLOAD_ROWS, check_name};
use crate::catalog::{Hardware, Measurement, Model};
use crate::error::Result;

/// Looks columns up, and remembers which were never asked for.
struct Columns<'a> {
    table: &'a Table<'a>,
    used: Vec<usize>,
}

impl<'a> Columns<'a> {
    fn of(table: &'a Table<'a>) -> Self {
        Self { table, used: Vec::new() }
    }

    fn find(&mut self, names: &[&str]) -> Option<usize> {
        self.table.column(names).inspect(|&column| self.used.push(column))
    }

    fn with<T>(&self, records: Vec<T>) -> Parsed<T> {
        let columns = self.table.columns.iter().enumerate();
        let unused = columns.filter(|(at, name)| !name.is_empty() && !self.used.contains(at));
        Parsed {
            records,
            rows: Vec::new(),
            notes: unused.map(|(_, name)| format!("The column `{name}` was ignored.")).collect(),
        }
    }
}

pub fn measurements(text: &str) -> Result<Parsed<Measurement>> {
    let table = Table::find(
        text,
        &[&["model"], &["hardware"], &["batch", "batch_size"], &["latency_ms", "error"]],
    )?;
    let mut columns = Columns::of(&table);
    let batch = columns.find(&["batch", "batch_size"]);
    let [model, hardware, input, error, estimated, measured_at] =
        ["model", "hardware", "input", "error", "estimated", "measured_at"]
            .map(|name| columns.find(&[name]));
    let [latency, p99, throughput, power] =
        ["latency_ms", "latency_p99_ms", "throughput_rps", "power_w"]
            .map(|name| columns.find(&[name]));
    let [prompt, token, prompt_power, token_power] =
        ["prompt_ms", "token_ms", "prompt_power_w", "token_power_w"]
            .map(|name| columns.find(&[name]));
    let records = table.rows(MAX_UPLOAD_ROWS, |row| {
        let measurement = Measurement {
            model: row.required(model)?.to_owned(),
            hardware: row.required(hardware)?.to_owned(),
            input: row.cell(input).map(str::to_owned),
            batch: row.count(batch)?,
            latency_ms: row.number(latency)?,
            latency_p99_ms: row.number(p99)?,
            throughput_rps: row.number(throughput)?,
            power_w: row.number(power)?,
            prompt_ms: row.number(prompt)?,
            token_ms: row.number(token)?,
            prompt_power_w: row.number(prompt_power)?,
            token_power_w: row.number(token_power)?,
            error: row.cell(error).map(str::to_owned),
            estimated: row.flag(estimated)?.unwrap_or(false),
            measured_at: row.moment(measured_at)?,
            ..Measurement::default()
        };
        measurement.validate().map(|()| measurement)
    })?;
    Ok(columns.with(records))
}

pub fn hardware(text: &str) -> Result<Parsed<Hardware>> {
    let figures = [
        "cost_per_hour",
        "cpus",
        "gpus",
        "idle_power_w",
        "busy_power_w",
        "prompt_power_w",
        "token_power_w",
        "server_idle_power_w",
    ];
    let table = Table::find(text, &[&["hardware", "name"], &figures])?;
    let mut columns = Columns::of(&table);
    let name = columns.find(&["hardware", "name"]);
    let [cost, cpus, gpus, idle, busy, prompt, token, server] =
        figures.map(|name| columns.find(&[name]));
    let records = table.rows(MAX_UPLOAD_ROWS, |row| {
        let hardware = Hardware {
            name: row.required(name)?.to_owned(),
            cost_per_hour: row.quantity(cost, "$")?,
            cpus: row.number(cpus)?,
            gpus: row.number(gpus)?,
            idle_power_w: row.number(idle)?,
            busy_power_w: row.number(busy)?,
            prompt_power_w: row.number(prompt)?,
            token_power_w: row.number(token)?,
            server_idle_power_w: row.number(server)?,
        };
        check_name("hardware", &hardware.name).and(hardware.validate()).map(|()| hardware)
    })?;
    Ok(columns.with(records))
}

pub fn models(text: &str) -> Result<Parsed<Model>> {
    let table = Table::find(text, &[&["model", "name"], &["accuracy"]])?;
    let mut columns = Columns::of(&table);
    let (name, accuracy) = (columns.find(&["model", "name"]), columns.find(&["accuracy"]));
    let records = table.rows(MAX_UPLOAD_ROWS, |row| {
        let model = Model { name: row.required(name)?.to_owned(), accuracy: row.number(accuracy)? };
        check_name("model", &model.name).and(model.validate()).map(|()| model)
    })?;
    Ok(columns.with(records))
}
