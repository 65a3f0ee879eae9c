//! One language model on a server of OpenAI's completions API: vLLM, SGLang or llama.cpp.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use futures_util::TryStreamExt;
use reqwest::{Method, RequestBuilder, Response, header};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::io::AsyncBufReadExt;
use tokio_util::io::StreamReader;

use super::{address, below, complaint, error_message, http_client, unanswered};

/// Listing models takes no work, so a longer wait means that the server is stuck.
const LIST_TIMEOUT: Duration = Duration::from_secs(10);
/// A server may put a start token or two before the prompt.
const ADDED_PROMPT_TOKENS: u32 = 2;

#[derive(Clone)]
pub struct OpenAiServer {
    api_url: Arc<str>,
    model: Arc<str>,
    token: Option<Arc<str>>,
    client: reqwest::Client,
}

#[derive(Deserialize)]
pub struct ServedModel {
    id: String,
    /// The context, on vLLM and SGLang.
    max_model_len: Option<u32>,
    meta: Option<LlamaCppModel>,
}

#[derive(Deserialize)]
struct LlamaCppModel {
    /// The context of one sequence.
    n_ctx: Option<u32>,
}

/// One server-sent event of a completion.
#[derive(Deserialize)]
struct Event {
    /// Empty in an event that has only `usage`. Its text may be empty too, for a special token or
    /// part of a character, so the text does not tell whether a token came.
    #[serde(default)]
    choices: Vec<IgnoredAny>,
    usage: Option<Usage>,
    error: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Usage {
    prompt_tokens: u32,
    completion_tokens: u32,
}

/// A request that was answered in full.
#[derive(Debug)]
pub struct Completion {
    pub output_tokens: u32,
    /// When each event with tokens came, counted from the request. It is never empty.
    pub arrivals_ms: Vec<f64>,
}

impl Completion {
    pub fn ttft_ms(&self) -> f64 {
        self.arrivals_ms[0]
    }

    pub fn latency_ms(&self) -> f64 {
        self.arrivals_ms[self.arrivals_ms.len() - 1]
    }

    /// By the count of tokens, since one event may bring several. One token has no gap.
    pub fn tpot_ms(&self) -> Option<f64> {
        let gaps = self.output_tokens - 1;
        (gaps > 0).then(|| (self.latency_ms() - self.ttft_ms()) / f64::from(gaps))
    }
}

impl OpenAiServer {
    /// `url` may end in `/v1`, as OpenAI's own clients want it.
    pub fn new(url: &str, model: &str, token: Option<&str>) -> anyhow::Result<Self> {
        let root = below(&address("--server", url)?, "");
        Ok(Self {
            api_url: format!("{}/v1", root.trim_end_matches("/v1")).into(),
            model: model.into(),
            token: token.map(|token| token.trim().into()),
            client: http_client(),
        })
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, format!("{}{path}", self.api_url));
        // llama.cpp gives each open connection one of its few threads. Were connections kept, the
        // clients that hold them would be served again and again, and the others not at all.
        let request = request.header(header::CONNECTION, "close");
        self.token.iter().fold(request, RequestBuilder::bearer_auth)
    }

    pub async fn models(&self) -> anyhow::Result<Vec<ServedModel>> {
        #[derive(Deserialize)]
        struct List {
            data: Vec<ServedModel>,
        }
        let response = send(self.request(Method::GET, "/models").timeout(LIST_TIMEOUT)).await?;
        let list = response.json::<List>().await.map_err(reqwest::Error::without_url);
        Ok(list.context("the answer is not a list of OpenAI's API")?.data)
    }

    /// The most tokens in a prompt and its output, if the server says. An error if it lacks the
    /// model: llama.cpp would answer for any name, with whichever model it has.
    pub async fn context_tokens(&self) -> anyhow::Result<Option<u32>> {
        let models = self.models().await.context("cannot list the server's models")?;
        let Some(model) = models.iter().find(|model| model.id == *self.model) else {
            let names = Vec::from_iter(models.iter().map(|model| model.id.as_str())).join(", ");
            bail!("the server has no model `{}`; give --served-as, one of: {names}", self.model);
        };
        Ok(model.max_model_len.or_else(|| model.meta.as_ref()?.n_ctx))
    }

    /// Streams exactly `output_tokens` after a prompt of token ids. Anything else is an error.
    pub async fn complete(&self, prompt: &[u32], output_tokens: u32) -> anyhow::Result<Completion> {
        let request = self.request(Method::POST, "/completions").json(&json!({
            "model": &*self.model,
            "prompt": prompt,
            "max_tokens": output_tokens,
            "ignore_eos": true,
            "stream": true,
            "stream_options": {"include_usage": true},
        }));
        let sent = Instant::now();
        let (arrivals_ms, usage) = read_events(send(request).await?, sent).await?;
        let Usage { prompt_tokens, completion_tokens } = usage.context(
            "the stream ended with no count of its tokens; it was cut off, or the server ignores \
             `stream_options.include_usage`",
        )?;
        let prompt_sent = prompt.len() as u32;
        ensure!(
            (prompt_sent..=prompt_sent + ADDED_PROMPT_TOKENS).contains(&prompt_tokens),
            "the server counted {prompt_tokens} tokens in a prompt of {prompt_sent}; it must take \
             token ids as they are"
        );
        ensure!(
            completion_tokens == output_tokens,
            "the server wrote {completion_tokens} tokens of the {output_tokens} asked for; it must \
             honour `ignore_eos`, and have room for {} tokens (see --context-tokens)",
            prompt_sent + output_tokens
        );
        ensure!(!arrivals_ms.is_empty(), "the server counted tokens, but streamed none");
        Ok(Completion { output_tokens, arrivals_ms })
    }
}

async fn send(request: RequestBuilder) -> anyhow::Result<Response> {
    let response = request.send().await.map_err(unanswered);
    let response = response.context("cannot reach the inference server")?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let complaint = complaint(status, &response.bytes().await.map_err(unanswered)?);
    let advice = if status == 401 { "; set TRIMTAB_SERVER_TOKEN to its API key" } else { "" };
    bail!("the inference server answers {complaint}{advice}")
}

/// When each event with tokens came, and the last count of tokens.
async fn read_events(
    response: Response,
    sent: Instant,
) -> anyhow::Result<(Vec<f64>, Option<Usage>)> {
    let kind = response.headers().get(header::CONTENT_TYPE);
    ensure!(
        kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream")),
        "the server does not stream its answers, so the first token cannot be timed"
    );
    let body = response.bytes_stream().map_err(|error| std::io::Error::other(unanswered(error)));
    let mut lines = StreamReader::new(body).lines();
    let (mut arrivals_ms, mut usage) = (Vec::new(), None);
    while let Some(line) = lines.next_line().await.context("the stream broke off")? {
        let arrival_ms = 1000.0 * sent.elapsed().as_secs_f64();
        let Some(data) = line.strip_prefix("data:").filter(|data| data.trim() != "[DONE]") else {
            continue;
        };
        let event: Event = serde_json::from_str(data).context("an event is not of OpenAI's API")?;
        if event.error.is_some() {
            bail!("the server failed during a request: {}", error_message(data.as_bytes()));
        }
        if !event.choices.is_empty() {
            arrivals_ms.push(arrival_ms);
        }
        usage = event.usage.or(usage);
    }
    Ok((arrivals_ms, usage))
}
