//! The HTTP API. One route table makes both the router and the OpenAPI spec.

mod access;
mod backup;
mod benchmarks;
mod budgets;
mod dashboard;
mod decisions;
mod documents;
mod edge;
mod engines;
mod estimates;
mod extract;
mod hardware;
mod health;
mod history;
mod joint_plans;
mod kernels;
mod kubernetes;
mod measurements;
mod metrics;
mod models;
mod pipelines;
mod plans;
mod predictions;
mod problem;
mod profiles;
mod replays;
mod respond;
mod runs;
mod shared_replays;
mod spec;
mod telemetry;
mod uploads;

use std::sync::Arc;

use axum::Router;
use utoipa::openapi::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use utoipa_swagger_ui::{Config, SwaggerUi};

use crate::service::Service;

type App = Arc<Service>;

fn route_table() -> OpenApiRouter<App> {
    OpenApiRouter::with_openapi(spec::outline())
        .routes(routes!(plans::plan, plans::plan_what_if))
        .routes(routes!(plans::evaluate))
        .routes(routes!(plans::frontier))
        .routes(routes!(plans::breakpoints))
        .routes(routes!(decisions::observe))
        .routes(routes!(decisions::get_decision))
        .routes(routes!(decisions::get_replicas))
        .routes(routes!(decisions::list_decisions))
        .routes(routes!(
            decisions::get_override,
            decisions::put_override,
            decisions::delete_override
        ))
        .routes(routes!(history::list_history, history::add_history, history::forget_history))
        .routes(routes!(replays::replay))
        .routes(routes!(kubernetes::keda_manifests))
        .routes(routes!(kubernetes::try_queries))
        .routes(routes!(pipelines::list_pipelines))
        .routes(routes!(
            pipelines::get_pipeline,
            pipelines::put_pipeline,
            pipelines::delete_pipeline
        ))
        .routes(routes!(budgets::list_budgets))
        .routes(routes!(budgets::get_budget, budgets::put_budget, budgets::delete_budget))
        .routes(routes!(joint_plans::plan_jointly))
        .routes(routes!(budgets::get_grants))
        .routes(routes!(shared_replays::replay_jointly))
        .routes(routes!(uploads::apply))
        .routes(routes!(
            measurements::list_measurements,
            measurements::upload_measurements,
            measurements::delete_measurements
        ))
        .routes(routes!(measurements::gaps))
        .routes(routes!(
            benchmarks::list_benchmarks,
            benchmarks::upload_benchmarks,
            benchmarks::delete_benchmarks
        ))
        .routes(routes!(predictions::predict_benchmarks))
        .routes(routes!(uploads::list_uploads))
        .routes(routes!(uploads::get_upload))
        .routes(routes!(uploads::revert_upload))
        .routes(routes!(models::list_models, models::merge_models))
        .routes(routes!(models::get_model, models::put_model, models::delete_model))
        .routes(routes!(profiles::list_profiles))
        .routes(routes!(profiles::get_profile))
        .routes(routes!(hardware::list_hardware, hardware::merge_hardware))
        .routes(routes!(hardware::get_hardware, hardware::put_hardware, hardware::delete_hardware))
        .routes(routes!(kernels::list_timings, kernels::upload_timings, kernels::delete_timings))
        .routes(routes!(kernels::list_results))
        .routes(routes!(estimates::look_up))
        .routes(routes!(estimates::estimate))
        .routes(routes!(telemetry::read_range, telemetry::post_telemetry))
        .routes(routes!(telemetry::read_latest))
        .routes(routes!(telemetry::read_feed))
        .routes(routes!(telemetry::read_summary))
        .routes(routes!(backup::export))
        .routes(routes!(backup::import))
        .routes(routes!(health::healthz))
        .routes(routes!(health::readyz))
        .routes(routes!(metrics::metrics))
}

pub fn openapi() -> OpenApi {
    spec::complete(route_table().into_openapi())
}

pub fn router(service: Arc<Service>) -> Router {
    // Swagger UI would otherwise ask a validator on the internet.
    let offline = Config::default().validator_url("none").try_it_out_enabled(true);
    Router::from(route_table())
        .merge(SwaggerUi::new("/docs").url("/openapi.json", openapi()).config(offline))
        .merge(dashboard::routes())
        .layer(edge::panic_guard())
        .layer(axum::middleware::from_fn_with_state(Arc::clone(&service), edge::handle))
        .with_state(service)
}
