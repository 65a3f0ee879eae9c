//! Stores any mix of resources in one transaction.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Lane, Service};
use crate::base::error::Result;
use crate::catalog::{Benchmark, Hardware, Measurement, Model};
use crate::formats::manifest::Manifest;
use crate::formats::{FileReading, Rows};
use crate::snapshot::{Change, Team, Upload, UploadSummary};

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields, default)]
#[into_params(parameter_in = Query)]
pub struct ApplyOptions {
    /// Check everything and report what would change, but store nothing.
    pub dry_run: bool,
    /// Accept runs that differ sharply from a profile in use.
    pub replace: bool,
}

/// What a write changed, or would change.
#[derive(Debug, Default, Serialize, ToSchema)]
pub struct Applied {
    pub dry_run: bool,
    #[serde(flatten)]
    pub upload: UploadSummary,
    pub changes: Vec<Change>,
    /// What was passed over, and what a pipeline still lacks.
    pub notes: Vec<String>,
    /// How each table, or other tool's file, was read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub read: Vec<FileReading>,
    /// For another tool's file: which rows were used or skipped, and why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rows: Vec<Rows>,
    /// For another tool's file, or a dry run: the first hundred runs, as they were read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub preview: Vec<AnyRun>,
}

#[derive(Debug, Serialize, ToSchema)]
#[serde(untagged)]
pub enum AnyRun {
    Measurement(Box<Measurement>),
    Benchmark(Box<Benchmark>),
}

impl Service {
    pub async fn apply(&self, manifest: Manifest, options: ApplyOptions) -> Result<Applied> {
        self.apply_as(None, manifest, options).await
    }

    /// A team may list what it cannot change, as long as it leaves that as it is.
    pub async fn apply_as(
        &self,
        team: Option<Team>,
        mut manifest: Manifest,
        options: ApplyOptions,
    ) -> Result<Applied> {
        let (mut measurements, benchmarks) = manifest.take_runs()?;
        let Manifest { hardware, models, pipelines, budgets, files, .. } = manifest;
        let lacking = self.add_telemetry_to(&mut measurements).await?;
        let mut runs =
            self.executor.run(Lane::Catalog, || Upload::new(measurements, benchmarks)).await?;
        let names = files.iter().filter_map(|file| file.name.clone());
        runs.files = (!files.is_empty()).then(|| names.collect());
        let ApplyOptions { dry_run, replace } = options;
        self.write(dry_run, move |edit| {
            let mut changes = edit.put_all(&hardware)?;
            changes.extend(edit.put_all(&models)?);
            for file in &files {
                changes.extend(edit.merge_all(&file.hardware)?);
                changes.extend(edit.merge_all(&file.models)?);
            }
            let mut upload = edit.upload(&runs, replace, &mut changes)?;
            upload.upload = upload.upload.filter(|_| !dry_run);
            changes.extend(edit.put_all(&pipelines)?);
            changes.extend(edit.put_all(&budgets)?);
            team.iter().try_for_each(|team| team.check(edit))?;
            edit.note_lookalikes::<Hardware>(&changes);
            edit.note_lookalikes::<Model>(&changes);
            let notes = pipelines.iter().filter_map(|pipeline| {
                let error = edit.snapshot.resolve_afresh(pipeline).err()?;
                Some(format!("Pipeline `{}` cannot be planned yet: {error}.", pipeline.name))
            });
            let notes = lacking.iter().chain(&edit.notes).cloned().chain(notes).collect();
            Ok(Applied { dry_run, upload, changes, notes, ..Applied::default() })
        })
        .await
    }
}
