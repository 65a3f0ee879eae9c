//! Which fields go with a language-model stage, and which do not.

use super::{Padding, PipelineSpec, Queueing, StageSpec};
use crate::base::bounds::{MAX_SPLIT_VARIANTS, check_range};
use crate::base::error::{Error, Result};
use crate::engine::Role;

/// Refuses the first of the fields that is given.
fn refuse_any<const N: usize>(fields: [(&str, bool); N], complaint: &str) -> Result<()> {
    let given = fields.into_iter().find(|(_, is_given)| *is_given);
    given.map_or(Ok(()), |(field, _)| Err(Error::field(field, complaint)))
}

impl PipelineSpec {
    pub(super) fn validate_language_models(&self) -> Result<()> {
        if !self.has_a_language_model() {
            let slo = &self.slo;
            let fields =
                [("slo.ttft_ms", slo.ttft_ms.is_some()), ("slo.tpot_ms", slo.tpot_ms.is_some())];
            return refuse_any(fields, "needs a language-model stage; give one its `lengths`");
        }
        if self.queueing == Queueing::None {
            let complaint = "cannot be `none` with a language model, whose requests share steps";
            return Err(Error::field("queueing", complaint));
        }
        let split = self.stages.iter().filter(|stage| stage.disaggregate);
        let combinations = split.fold(1, |all, stage| stage.variants.len().saturating_mul(all));
        if combinations > MAX_SPLIT_VARIANTS {
            let complaint = format!(
                "that are disaggregated have more than {MAX_SPLIT_VARIANTS} combinations of \
                 variants; list fewer"
            );
            return Err(Error::field("stages", complaint));
        }
        Ok(())
    }
}

impl StageSpec {
    pub(super) fn validate_language_model(&self) -> Result<()> {
        self.validate_roles()?;
        let queries = self.queries.as_ref();
        let Some(lengths) = &self.lengths else {
            let fields = [
                ("queries.prompt_tokens", queries.is_some_and(|of| of.prompt_tokens.is_some())),
                ("queries.output_tokens", queries.is_some_and(|of| of.output_tokens.is_some())),
                ("cached_share", self.cached_share.is_some()),
                ("disaggregate", self.disaggregate),
                ("transfer_token_ms", self.transfer_token_ms.is_some()),
            ];
            return refuse_any(fields, "is for a language model, so the stage needs `lengths`");
        };
        lengths.validate()?;
        check_range("cached_share", self.cached_share, 0.0..=1.0)?;
        check_range("transfer_token_ms", self.transfer_token_ms, 0.0..=1000.0)?;
        let of_whole_batches = [
            ("input", self.input.is_some()),
            ("padding", self.padding != Padding::None),
            ("batch_wait_ms", self.batch_wait_ms > 0.0),
            ("min_replica_rps", self.min_replica_rps.is_some()),
        ];
        refuse_any(of_whole_batches, "is for whole batches, so it cannot go with `lengths`")?;
        let of_one_pool = [("max_latency_ms", self.disaggregate && self.max_latency_ms.is_some())];
        refuse_any(of_one_pool, "is about one pool, so it cannot go with `disaggregate`")
    }

    fn validate_roles(&self) -> Result<()> {
        let has = |role| self.targets.iter().any(|target| target.role == role);
        let (prefill, decode) = (has(Some(Role::Prefill)), has(Some(Role::Decode)));
        if !self.disaggregate && (prefill || decode) {
            return Err(Error::field("targets", "has a `role`, which needs `disaggregate`"));
        }
        if self.disaggregate && (has(None) || prefill != decode) {
            let complaint = "must each have a `role`, with one for `prefill` and one for `decode`";
            return Err(Error::field("targets", complaint));
        }
        Ok(())
    }
}
