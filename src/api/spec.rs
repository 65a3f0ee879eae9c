//! The parts of the OpenAPI spec that belong to no single handler.

use axum::http::Method;
use utoipa::OpenApi as _;
use utoipa::openapi::path::{Operation, ParameterBuilder, ParameterIn};
use utoipa::openapi::security::{HttpAuthScheme, HttpBuilder, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, Object, OpenApi, Ref, RefOr, ResponseBuilder, Type};

use super::access::role_needed;
use super::problem::{self, Problem};

#[derive(utoipa::OpenApi)]
#[openapi(
    info(
        title = "Trimtab",
        description = "Which variant, hardware, batch size and replica count each stage of an \
            inference pipeline should run.\n\nThe examples work on `trimtab serve --demo`. Names \
            may hold `/`, written `%2F` in a path.",
    ),
    components(schemas(Problem)),
    tags(
        (name = "plans", description = "The best configuration for a steady rate"),
        (name = "decisions", description = "What to run now, as the load moves"),
        (name = "kubernetes", description = "KEDA's manifests, and the load from Prometheus"),
        (name = "pipelines",
            description = "Graphs of stages, with an SLO, an objective and limits"),
        (name = "budgets", description = "Limits that several pipelines share, and who gives way"),
        (name = "measurements", description = "The time that one replica took for one batch"),
        (name = "benchmarks", description = "Runs of a load generator against a language model"),
        (name = "models", description = "Variants, their accuracy and their fitted profiles"),
        (name = "hardware", description = "What one replica gets, and its price"),
        (name = "operators", description = "Timings of single operators, and estimates from them"),
        (name = "telemetry", description = "Power, utilisation and memory of GPUs"),
        (name = "service", description = "Probes, metrics and backups"),
    ),
)]
struct Outline;

pub fn outline() -> OpenApi {
    let mut outline = Outline::openapi();
    outline.info.contact = None;
    outline
}

/// Adds what all operations share: problem details, roles, and `If-Match` on named resources.
pub fn complete(mut spec: OpenApi) -> OpenApi {
    for (path, item) in &mut spec.paths.paths {
        if path.ends_with("{name}") {
            [&mut item.put, &mut item.delete].into_iter().flatten().for_each(add_if_match);
        }
        let operations = [
            (Method::GET, &mut item.get),
            (Method::PUT, &mut item.put),
            (Method::POST, &mut item.post),
            (Method::DELETE, &mut item.delete),
        ];
        for (method, operation) in operations {
            let Some(operation) = operation else { continue };
            add_problems(operation);
            if let Some(role) = role_needed(&method, path) {
                operation.security = Some(vec![SecurityRequirement::new("token", [role.name()])]);
            }
        }
    }
    let bearer = HttpBuilder::new().scheme(HttpAuthScheme::Bearer).description(Some(
        "Needed only if the service has tokens. Each operation names the least role.",
    ));
    let scheme = SecurityScheme::Http(bearer.build());
    spec.components.get_or_insert_default().add_security_scheme("token", scheme);
    spec
}

fn add_if_match(operation: &mut Operation) {
    let header = ParameterBuilder::new()
        .name("If-Match")
        .parameter_in(ParameterIn::Header)
        .description(Some(
            "The ETag that you read. The answer is 412 if the resource has changed since.",
        ))
        .schema(Some(Object::with_type(Type::String)));
    operation.parameters.get_or_insert_default().push(header.build().into());
}

fn add_problems(operation: &mut Operation) {
    let responses = &mut operation.responses.responses;
    for response in responses.values_mut() {
        if let RefOr::T(response) = response
            && response.description.is_empty()
        {
            response.description = "Success".to_owned();
        }
    }
    for (statuses, description) in
        [("4XX", "The request is refused"), ("5XX", "The service cannot answer now")]
    {
        let content = Content::new(Some(Ref::from_schema_name("Problem")));
        let response =
            ResponseBuilder::new().description(description).content(problem::CONTENT_TYPE, content);
        responses.insert(statuses.to_owned(), response.build().into());
    }
}
