//! Black-box tests of the real binary, on DATABASE_URL if it is set and on the embedded Postgres
//! otherwise.

mod benchmarks;
mod budgets;
mod catalog;
mod decisions;
mod gateway;
mod history;
mod http;
mod kernels;
mod language_models;
mod lifecycle;
mod openai_profiler;
mod plans;
mod profiler;
mod readings;
mod server;
mod stalls;
mod stored;
mod teams;
mod telemetry;
