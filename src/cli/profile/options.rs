//! The options of `trimtab profile`: those of any server, and those of each protocol.

use std::path::PathBuf;

use clap::value_parser;

use crate::base::bounds::MAX_CLIENTS;

#[derive(clap::Args)]
pub struct Subject {
    /// One replica that gets no other traffic, such as http://localhost:8000
    #[arg(long)]
    pub server: String,
    /// The model's name in Trimtab
    #[arg(long)]
    pub model: String,
    /// The hardware that the server runs on
    #[arg(long)]
    pub hardware: String,
    /// The model's name on the server, if that differs
    #[arg(long)]
    served_as: Option<String>,
    /// Accept results that differ sharply from a profile in use
    #[arg(long)]
    pub replace: bool,
    /// A bearer token or API key for the inference server
    #[arg(long, env = "TRIMTAB_SERVER_TOKEN", hide_env_values = true)]
    pub server_token: Option<String>,
}

impl Subject {
    pub fn served_name(&self) -> &str {
        self.served_as.as_ref().unwrap_or(&self.model)
    }
}

#[derive(clap::Parser)]
#[command(next_help_heading = "Whole batches (--protocol open-inference)")]
pub struct BatchOptions {
    /// The batch sizes that the profile should have
    #[arg(long, value_delimiter = ',', default_value = "1,2,4,8,16,32")]
    pub batches: Vec<u32>,
    /// JSON inference requests, whose items fill the batches; by default the metadata gives the
    /// inputs. Give many if lengths vary: as a list, one on each line, or in several files
    #[arg(long, num_args = 1..)]
    pub sample: Vec<PathBuf>,
    /// The size of input dimensions that the metadata leaves open, such as tokens
    #[arg(long, conflicts_with = "sample")]
    pub length: Option<u32>,
    /// The input class to store the profile under
    #[arg(long)]
    pub input: Option<String>,
    /// Also measure sizes that failed before
    #[arg(long)]
    pub retry_failed: bool,
    /// The fewest timed requests for each size. Several samples raise this to 100
    #[arg(long, default_value_t = 20)]
    pub min_repeats: usize,
    /// How long to wait for a stable mean, and for any one answer
    #[arg(long, default_value_t = 60, value_parser = value_parser!(u32).range(1..))]
    pub max_seconds: u32,
    /// A dcgm-exporter to collect power, utilisation and memory from, such as http://localhost:9400
    #[arg(long, requires = "gpu")]
    pub exporter: Option<String>,
    /// The UUID of a GPU that the model runs on; may be repeated
    #[arg(long)]
    pub gpu: Vec<String>,
    /// How often the GPUs' readings are refreshed; each size runs for twice this long
    #[arg(long, default_value_t = 30, requires = "gpu")]
    pub refresh_s: u32,
}

#[derive(clap::Parser)]
#[command(next_help_heading = "Language models (--protocol openai)")]
pub struct LanguageOptions {
    /// The mean prompt length to centre the runs on. With --concurrency, the only one that is run
    #[arg(long, requires = "output_tokens")]
    pub prompt_tokens: Option<f64>,
    /// The mean output length that goes with it
    #[arg(long, requires = "prompt_tokens")]
    pub output_tokens: Option<f64>,
    /// The numbers of clients to run; by default 1, 4, 16 and so on until throughput stops rising
    #[arg(long, value_delimiter = ',')]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_CLIENTS.into()))]
    pub concurrency: Vec<u32>,
    /// The server's limit on sequences that run at once: vLLM's --max-num-seqs
    #[arg(long)]
    pub max_sequences: Option<u32>,
    /// Its limit on tokens in one step: vLLM's --max-num-batched-tokens
    #[arg(long)]
    pub max_batch_tokens: Option<u32>,
    /// The tokens that its KV cache holds: vLLM logs this as "GPU KV cache size"
    #[arg(long)]
    pub kv_tokens: Option<u32>,
    /// The most tokens in a prompt and its output together, if the server does not say
    #[arg(long)]
    pub context_tokens: Option<u32>,
    /// The requests in a run for each client. Fewer than four clients count as four
    // With six, the start and the drain, when the load is not the stated one, are a small part.
    #[arg(long, default_value_t = 6, value_parser = value_parser!(u32).range(1..=1000))]
    pub rounds: u32,
    /// Also repeat runs that are stored, as after an upgrade of the server
    #[arg(long)]
    pub rerun: bool,
}
