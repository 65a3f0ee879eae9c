//! Uploads, and every run ever sent.

use chrono::{DateTime, Utc};
use serde::Serialize;
use utoipa::ToSchema;

use super::Store;
use crate::base::error::{Error, Result};
use crate::catalog::Run;
use crate::snapshot::stored;

#[derive(Debug, Clone, Serialize, ToSchema, sqlx::FromRow)]
#[schema(as = Upload)]
pub struct StoredUpload {
    pub id: i64,
    pub created_at: DateTime<Utc>,
    pub measurements: i64,
    pub benchmarks: i64,
    /// A reverted upload no longer counts. Its runs can still be listed by its id.
    pub reverted: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct HistoryFilter<'a> {
    pub model: Option<&'a str>,
    pub hardware: Option<&'a str>,
    pub input: Option<&'a str>,
    pub upload: Option<i64>,
}

/// Where a run stands in the history: its upload, its part, and its place in that.
type Position = (i64, i32, usize);

impl Store {
    /// The newest first, from the id `newest` down.
    pub async fn uploads(&self, newest: i64, most: usize) -> Result<Vec<StoredUpload>> {
        let query =
            sqlx::query_as("select * from uploads where id <= $1 order by id desc limit $2");
        Ok(query.bind(newest).bind(most as i64).fetch_all(&self.pool()).await?)
    }

    pub async fn upload(&self, id: i64) -> Result<StoredUpload> {
        let found = self.uploads(id, 1).await?.pop().filter(|upload| upload.id == id);
        found.ok_or_else(|| Error::not_found("upload", &id.to_string()))
    }

    /// At least `least` of the wanted runs from `first` on, if there are that many; oldest first.
    pub async fn history<R: Run>(
        &self,
        filter: HistoryFilter<'_>,
        wanted: impl Fn(&R) -> bool,
        first: Position,
        least: usize,
    ) -> Result<Vec<(Position, R)>> {
        let select = "
            select upload, part, runs from measurements
            where (upload, part) >= ($1, $2) and ($3::int8 is null or upload = $3)
            and (select $3 is not null or not reverted from uploads where id = upload)
            and ($4::text is null or model = $4) and ($5::text is null or hardware = $5)
            and ($6::text is null or input = $6) and kind = $7
            order by upload, part limit 200";
        let mut found = Vec::new();
        let mut next = (first.0, first.1);
        while found.len() < least {
            // A plan that is made for no filter in particular sorts the whole table for each page.
            let query = sqlx::query_as(select).persistent(false);
            let query = query.bind(next.0).bind(next.1).bind(filter.upload);
            let query = query.bind(filter.model).bind(filter.hardware).bind(filter.input);
            let parts: Vec<(i64, i32, String)> =
                query.bind(R::KIND).fetch_all(&self.pool()).await?;
            if parts.is_empty() {
                break;
            }
            for (upload, part, json) in parts {
                if found.len() >= least {
                    break;
                }
                for (index, mut run) in stored::<Vec<R>>(&json)?.into_iter().enumerate() {
                    if (upload, part, index) >= first && wanted(&run) {
                        run.set_upload(Some(upload));
                        found.push(((upload, part, index), run));
                    }
                }
                next = (upload, part + 1);
            }
        }
        Ok(found)
    }
}
