//! The one CSV reader: any common separator and letter case, with titles and empty rows skipped.

use std::cell::{Cell, OnceCell};

use chrono::{DateTime, FixedOffset, Offset, Utc};
use csv::StringRecord;

use super::cells;
use crate::base::error::{Error, Result};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How far down the header may stand.
const MOST_TITLE_LINES: usize = 50;
const MOST_HEADER_BYTES: usize = 1 << 16;
/// What spreadsheets write at the start of a row that sums up the others: as one of its words, and
/// as all of it.
const TOTAL_WORDS: [&str; 3] = ["total", "totals", "subtotal"];
const TOTALS: &str = "sub_total grand_total sum overall average avg mean median summe gesamt \
                      gesamtergebnis totale totaal suma итого 合計 合计 总计";
const NAMES: [&str; 3] = ["hardware", "model", "name"];
const CURRENCIES: [char; 4] = ['$', '€', '£', '¥'];

#[derive(Debug)]
pub struct Table<'a> {
    /// From the header on.
    text: &'a str,
    header_line: u64,
    separator: u8,
    /// In lower case, with `_` between words: "Latency (ms)" is `latency_ms`.
    pub columns: Vec<String>,
    /// Where a total has its label, if the rows begin with figures.
    name_column: Option<usize>,
    decimal_mark: OnceCell<Option<char>>,
    /// For each column, whether a cell of it was asked for.
    is_used: Vec<Cell<bool>>,
    /// Of the last pass over the rows.
    tally: Cell<Tally>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Tally {
    rows: usize,
    totals: usize,
    first_total_line: Option<u64>,
}

impl<'a> Table<'a> {
    /// Finds the first line that has, for each entry of `needed`, one of the columns in it.
    pub fn find(text: &'a str, needed: &[&[&str]]) -> Result<Self> {
        super::check_line_lengths(text)?;
        let has = |columns: &[String], names: &[&str]| {
            columns.iter().any(|column| names.contains(&column.as_str()))
        };
        let (mut start, mut header_line) = (0, 1);
        let mut nearest = Vec::new();
        let mut nearest_score = 0;
        for line in text.split_inclusive(['\n', '\r']).take(2 * MOST_TITLE_LINES) {
            for separator in SEPARATORS.into_iter().filter(|_| line.len() < MOST_HEADER_BYTES) {
                let header = reader(line, separator)
                    .into_records()
                    .next()
                    .and_then(Result::ok)
                    .unwrap_or_default();
                let columns: Vec<String> = header.iter().map(column_name).collect();
                let score = needed.iter().filter(|names| has(&columns, names)).count();
                let widest =
                    SEPARATORS.iter().all(|other| count(line, *other) <= count(line, separator));
                if score == needed.len() && (columns.len() > 1 || widest) {
                    let table = Self {
                        text: &text[start..],
                        header_line,
                        separator,
                        name_column: columns.iter().position(|name| NAMES.contains(&name.as_str())),
                        is_used: vec![Cell::new(false); columns.len()],
                        columns,
                        decimal_mark: OnceCell::new(),
                        tally: Cell::default(),
                    };
                    return table.without_repeated_columns();
                }
                if score > nearest_score {
                    (nearest, nearest_score) = (columns, score);
                }
            }
            start += line.len();
            header_line += u64::from(line.ends_with('\n'));
        }
        let missing: Vec<String> = needed
            .iter()
            .filter(|names| !has(&nearest, names))
            .map(|names| format!("`{}`", names[..names.len().min(4)].join("` or `")))
            .collect();
        Err(Error::invalid(format!(
            "the CSV has no header with the column {}",
            missing.join(", and ")
        )))
    }

    fn without_repeated_columns(self) -> Result<Self> {
        let mut seen = std::collections::HashSet::new();
        let mut named = self.columns.iter().filter(|name| name.contains(char::is_alphanumeric));
        match named.find(|name| !seen.insert(*name)) {
            Some(name) => Err(Error::invalid(format!("the CSV has two columns named `{name}`"))),
            None => Ok(self),
        }
    }

    /// The position of the first of `names` that the header has.
    pub fn column(&self, names: &[&str]) -> Option<usize> {
        names.iter().find_map(|name| self.columns.iter().position(|column| column == name))
    }

    /// Reads each row with `read`. An error names its line.
    pub fn rows<T>(&self, most: usize, mut read: impl FnMut(&Row) -> Result<T>) -> Result<Vec<T>> {
        let mut reader = reader(self.text, self.separator);
        let mut row = Row { table: self, record: StringRecord::new() };
        // Room for every line spares a large file its copies.
        let mut rows = Vec::with_capacity(count(self.text, b'\n').min(most));
        let mut tally = Tally::default();
        while reader
            .read_record(&mut row.record)
            .map_err(|error| Error::invalid(error.to_string()))?
        {
            if row.holds_no_data() {
                continue;
            }
            if row.is_a_total() {
                tally.totals += 1;
                tally.first_total_line.get_or_insert(row.line());
                continue;
            }
            if rows.len() == most {
                return Err(Error::invalid(format!("the CSV has more than {most} rows; split it")));
            }
            let result = row.check_width().and_then(|()| read(&row));
            rows.push(result.map_err(|error| error.within(format!("line {}", row.line())))?);
        }
        self.tally.set(Tally { rows: rows.len(), ..tally });
        Ok(rows)
    }

    /// The rows that were read.
    pub fn count(&self) -> usize {
        self.tally.get().rows
    }

    /// The named columns whose cells were asked for, or else the others.
    pub fn columns_where_used(&self, is_used: bool) -> Vec<String> {
        let columns = self.columns.iter().zip(&self.is_used);
        let chosen = columns.filter(|(name, used)| !name.is_empty() && used.get() == is_used);
        chosen.map(|(name, _)| name.clone()).collect()
    }

    pub fn note_on_totals(&self) -> Option<String> {
        let Tally { totals, first_total_line, .. } = self.tally.get();
        let more =
            if totals > 1 { format!(", as were {} more", totals - 1) } else { String::new() };
        Some(format!("Line {} is a total or an average, and was skipped{more}.", first_total_line?))
    }

    /// The decimal mark that the file's unambiguous numbers agree on.
    fn decimal_mark(&self) -> Option<char> {
        *self.decimal_mark.get_or_init(|| {
            let mut reader = reader(self.text, self.separator);
            let mut record = StringRecord::new();
            let mut agreed = None;
            while reader.read_record(&mut record).unwrap_or(false) {
                for mark in record.iter().filter_map(|cell| cells::proven_decimal_mark(cell.trim()))
                {
                    if *agreed.get_or_insert(mark) != mark {
                        return None;
                    }
                }
            }
            agreed
        })
    }
}

fn count(line: &str, separator: u8) -> usize {
    line.bytes().filter(|&byte| byte == separator).count()
}

fn reader(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes())
}

pub fn column_name(cell: &str) -> String {
    let lower = cell.to_lowercase();
    let words: Vec<&str> =
        lower.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    // A series may be named `/` or `{}`.
    if words.is_empty() { cell.trim().to_owned() } else { words.join("_") }
}

/// `name` is as `column_name` gives it.
pub fn is_a_name_for_totals(name: &str) -> bool {
    TOTAL_WORDS.contains(&name) || TOTALS.split(' ').any(|total| total == name)
}

/// A cell is named by its column's position. An absent column reads as blank.
#[derive(Debug)]
pub struct Row<'a> {
    table: &'a Table<'a>,
    record: StringRecord,
}

impl Row<'_> {
    pub fn line(&self) -> u64 {
        let Some(position) = self.record.position() else { return 0 };
        // The reader's position is where it began to look, before any empty lines.
        let ahead = self.table.text.as_bytes()[position.byte() as usize..].iter();
        let skipped =
            ahead.take_while(|byte| matches!(byte, b'\r' | b'\n')).filter(|&&byte| byte == b'\n');
        self.table.header_line + position.line() - 1 + skipped.count() as u64
    }

    /// An empty row, a comment or Markdown's fence, or the header, which joined files repeat.
    fn holds_no_data(&self) -> bool {
        let cells = || self.record.iter().map(str::trim);
        let is_comment =
            self.record[0].starts_with(['#', '`']) && cells().skip(1).all(str::is_empty);
        let starts_alike = |(cell, name): (&str, &String)| {
            cell.chars().find(|c| c.is_alphanumeric()).map(|c| c.to_ascii_lowercase())
                == name.chars().find(|c| c.is_alphanumeric())
        };
        let pairs = || cells().zip(&self.table.columns);
        let is_header =
            pairs().all(starts_alike) && pairs().all(|(cell, name)| column_name(cell) == *name);
        cells().all(str::is_empty) || is_comment || is_header
    }

    /// "Total" or "l4 Total"; or with only figures beside it, "Total cost", "Average" and the like.
    fn is_a_total(&self) -> bool {
        let filled = || self.record.iter().map(str::trim).filter(|cell| !cells::is_blank(cell));
        let name = self.table.name_column.and_then(|column| self.record.get(column));
        let mut places = filled().take(1).chain(name.map(str::trim));
        let Some(label) = places.find(|cell| cell.starts_with(char::is_alphabetic)) else {
            return false;
        };
        let is_total = |word: &str| {
            TOTAL_WORDS.iter().any(|total| word.trim_end_matches(':').eq_ignore_ascii_case(total))
        };
        if label.rsplit(' ').next().is_some_and(is_total) {
            return true;
        }
        filled().filter(|cell| cell.contains(char::is_alphabetic)).nth(1).is_none()
            && (label.split(' ').any(is_total) || is_a_name_for_totals(&column_name(label)))
    }

    fn check_width(&self) -> Result<()> {
        let named =
            self.table.columns.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        if self.record.iter().skip(named).all(|cell| cell.trim().is_empty()) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "it has more cells than the header's {named}; is a separator inside a value?"
        )))
    }

    pub fn cell(&self, column: Option<usize>) -> Option<&str> {
        self.table.is_used[column?].set(true);
        Some(self.record.get(column?)?.trim()).filter(|cell| !cells::is_blank(cell))
    }

    pub fn required(&self, column: Option<usize>) -> Result<&str> {
        self.cell(column).ok_or_else(|| Error::field(self.name(column), "is empty"))
    }

    pub fn named(&self, column: &str) -> Option<&str> {
        self.cell(self.table.column(&[column]))
    }

    pub fn named_number(&self, column: &str) -> Result<Option<f64>> {
        self.number(self.table.column(&[column]))
    }

    /// A number, of which 50% is 0.5.
    pub fn number(&self, column: Option<usize>) -> Result<Option<f64>> {
        let scale =
            if self.cell(column).is_some_and(|cell| cell.ends_with('%')) { 100.0 } else { 1.0 };
        Ok(self.quantity(column, "%")?.map(|value| value / scale))
    }

    /// A number that may have its unit beside it.
    pub fn quantity(&self, column: Option<usize>, unit: &str) -> Result<Option<f64>> {
        self.parsed(column, |cell| {
            let digits = match unit {
                "$" => cell.trim_matches(CURRENCIES).trim(),
                _ => cell.strip_suffix(unit).map_or(cell, str::trim),
            };
            // Semicolons are the sign of a locale in which a point groups thousands.
            let usual = (self.table.separator != b';' && !digits.contains(',')).then_some('.');
            cells::number(digits, || self.table.decimal_mark().or(usual))
        })
    }

    /// A whole number, which spreadsheets may save as 8.0 or 1,024.
    pub fn count(&self, column: Option<usize>) -> Result<u32> {
        self.required(column)?;
        let read = |cell: &str| {
            let whole =
                |value: &f64| value.fract() == 0.0 && (0.0..=f64::from(u32::MAX)).contains(value);
            let in_file = cells::number(cell, || self.table.decimal_mark().or(Some('.')));
            in_file.ok().filter(whole).map(|value| value as u32).ok_or("is not a whole number")
        };
        Ok(self.parsed(column, read)?.unwrap_or_default())
    }

    pub fn moment(&self, column: Option<usize>) -> Result<Option<DateTime<Utc>>> {
        self.local_moment(column, None)
    }

    /// A time that names no zone is taken to be in `zone`, or else in UTC.
    pub fn local_moment(
        &self,
        column: Option<usize>,
        zone: Option<FixedOffset>,
    ) -> Result<Option<DateTime<Utc>>> {
        self.parsed(column, |cell| cells::moment(cell, zone.unwrap_or(Utc.fix())))
    }

    pub fn flag(&self, column: Option<usize>) -> Result<Option<bool>> {
        self.parsed(column, |cell| match cell.to_lowercase().as_str() {
            "true" | "yes" | "1" => Ok(true),
            "false" | "no" | "0" => Ok(false),
            _ => Err("is neither true nor false"),
        })
    }

    fn parsed<T>(
        &self,
        column: Option<usize>,
        parse: impl FnOnce(&str) -> Result<T, &'static str>,
    ) -> Result<Option<T>> {
        let Some(cell) = self.cell(column) else { return Ok(None) };
        let refuse = |complaint| {
            Error::field(self.name(column), format!("is `{cell:.60}`, which {complaint}"))
        };
        parse(cell).map(Some).map_err(refuse)
    }

    fn name(&self, column: Option<usize>) -> &str {
        column.map_or("", |column| &self.table.columns[column])
    }
}
