//! Reasons about language-model stages, and their wording.

use std::fmt::{self, Display, Formatter};

use super::{Code, Explanation, Totals};
use crate::base::numbers::brief;

#[derive(Debug, Clone, PartialEq)]
pub enum LanguageReason {
    /// `is_exceeded` if the replicas get more than `covered_rps`. If not, fewer might do.
    EvidenceBinds {
        stage: String,
        covered_rps: f64,
        is_exceeded: bool,
        next: NextBenchmark,
    },
    LengthsNotCovered {
        stage: String,
        next: NextBenchmark,
    },
    /// `limits` are the fields that no benchmark states, each with the value that is used.
    LimitsAssumed {
        stage: String,
        model: String,
        limits: Vec<(&'static str, Option<u32>)>,
    },
    /// `figure` is the one whose left-out error is too high.
    PoorFit {
        stage: String,
        model: String,
        figure: &'static str,
        error_pct: f64,
    },
    /// `other` is the best plan if the stages were split, or if `is_split`, were not.
    Disaggregation {
        is_split: bool,
        other: Option<Totals>,
        chosen: Option<Totals>,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub struct NextBenchmark {
    pub model: String,
    pub hardware: String,
    pub prompt_tokens: u32,
    pub output_tokens: u32,
    pub clients: Vec<u32>,
    pub max_sequences: Option<u32>,
}

impl From<LanguageReason> for Explanation {
    fn from(reason: LanguageReason) -> Self {
        let with_command = |code, message: String, next: NextBenchmark| Self {
            next_benchmark: Some(next.to_string()),
            ..Self::new(code, format!("{message} `{next}`"))
        };
        match reason {
            LanguageReason::EvidenceBinds { stage, covered_rps, is_exceeded, next } => {
                let consequence = match is_exceeded {
                    true => "These replicas get more, so their figures are a guess.",
                    false => "Fewer replicas might do, but none is planned past that.",
                };
                let message = format!(
                    "Benchmarks of `{}` on `{}` cover {} of these requests a second for each \
                     replica. {consequence} To cover more, run",
                    next.model,
                    next.hardware,
                    brief(covered_rps)
                );
                with_command(Code::EvidenceBinds, message, next).at(stage)
            }
            LanguageReason::LengthsNotCovered { stage, next } => {
                let message = format!(
                    "No benchmark of `{}` on `{}` has lengths near the stage's, so its figures \
                     are less sure. To cover them, run",
                    next.model, next.hardware
                );
                with_command(Code::LengthsNotCovered, message, next).at(stage)
            }
            LanguageReason::LimitsAssumed { stage, model, limits } => {
                let each = limits.iter().map(|(field, value)| match value {
                    Some(value) => format!("`{field}` is taken as {value}"),
                    None => format!("`{field}` is taken as enough for the load that they cover"),
                });
                let message = format!(
                    "The benchmarks of `{model}` do not state all the engine's limits: {}.",
                    Vec::from_iter(each).join(", ")
                );
                Self::new(Code::LimitsAssumed, message).at(stage)
            }
            LanguageReason::PoorFit { stage, model, figure, error_pct } => {
                let message = format!(
                    "The benchmarks of `{model}` predict each other's {figure} only within \
                     {error_pct:.0}%, so do not rely on these figures. Check that they are all of \
                     one replica on one hardware, and that their limits and lengths are right."
                );
                Self::new(Code::PoorFit, message).at(stage)
            }
            LanguageReason::Disaggregation { is_split, other, chosen } => {
                let with = if is_split { "Without" } else { "With" };
                let outcome = match (other, chosen) {
                    (None, _) => "no plan fits".to_owned(),
                    (Some(other), None) => format!("a plan fits, with {other}"),
                    (Some(other), Some(own)) => format!("the best plan has {other}, against {own}"),
                };
                Self::new(Code::Disaggregation, format!("{with} `disaggregate`, {outcome}."))
            }
        }
    }
}

impl Display for NextBenchmark {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let clients = Vec::from_iter(self.clients.iter().map(u32::to_string)).join(",");
        write!(out, "trimtab profile --protocol openai --server \"$SERVER_URL\"")?;
        write!(out, " --model={} --hardware={}", quoted(&self.model), quoted(&self.hardware))?;
        write!(
            out,
            " --prompt-tokens {} --output-tokens {}",
            self.prompt_tokens, self.output_tokens
        )?;
        write!(out, " --concurrency {clients}")?;
        self.max_sequences.iter().try_for_each(|most| write!(out, " --max-sequences {most}"))
    }
}

/// A name as one word of a POSIX shell, so that the command is safe to paste.
fn quoted(name: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:".contains(c);
    match name.chars().all(is_plain) {
        true => name.to_owned(),
        false => format!("'{}'", name.replace('\'', r"'\''")),
    }
}
