//! Adds checks to a user's query, for what makes a sum wrong without making it fail. They go in the
//! same request, so they see the same instant, and each gives a series only if it finds something.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use promql_parser::parser::value::ValueType;
use promql_parser::parser::{self, Expr, Offset, VectorSelector};
use promql_parser::util::{ExprVisitor, walk_expr};

use super::prometheus::{Series, single};
use crate::error::{Error, Result};

const FINDING: &str = "trimtab_finding";
const CLUSTERS: &str = "clusters";
const GAP: &str = "gap";
const CLUSTER_LABELS: [&str; 6] =
    ["cluster", "cluster_id", "cluster_name", "k8s_cluster", "k8s_cluster_name", "kube_cluster"];
/// For how long a target whose scrapes fail is missed. After that it is taken to be gone.
const MEMORY: &str = "1h";
/// The parser and its tree recurse, so a query with more brackets and operators is sent as it is.
const MOST_NESTING: usize = 200;

/// What a query with its checks gave.
#[derive(Debug)]
pub struct Checked {
    pub value: f64,
    /// Samples are missing from its range, so the true value may be higher.
    pub has_gap: bool,
}

/// A query that is no instant vector in standard PromQL is left as it is.
pub fn with_checks(query: &str, looks_for_gaps: bool) -> String {
    let words = query.split(|c: char| !c.is_alphanumeric());
    let nesting = query.matches(|c| "([+-*/%^<>=".contains(c)).count()
        + words
            .filter(|word| ["and", "or", "unless", "atan2"].contains(&&*word.to_lowercase()))
            .count();
    let parsed = (nesting <= MOST_NESTING).then(|| parser::parse(query).ok()).flatten();
    let Some(expression) = parsed.filter(|parsed| parsed.value_type() == ValueType::Vector) else {
        return query.to_owned();
    };
    let mut checks = Checks { looks_for_gaps, found: BTreeSet::new() };
    let Ok(_) = walk_expr(&mut checks, &expression);
    // The line break ends any comment.
    let mut whole = format!("({query}\n)");
    for (finding, check) in checks.found {
        whole += &format!(" or label_replace({check}, \"{FINDING}\", \"{finding}\", \"\", \"\")");
    }
    whole
}

/// Reads the reply to a query from `with_checks`.
pub fn checked(mut series: Vec<Series>, now: f64) -> Result<Checked> {
    let has = |finding| series.iter().any(|one| one.label(FINDING) == finding);
    if has(CLUSTERS) {
        return Err(Error::invalid(
            "its series are of several clusters; choose one with a matcher such as \
             cluster=\"eu-1\", or all with cluster=~\".+\"",
        ));
    }
    let has_gap = has(GAP);
    series.retain(|one| one.label(FINDING).is_empty());
    Ok(Checked { value: single(&series, now)?, has_gap })
}

struct Checks {
    looks_for_gaps: bool,
    found: BTreeSet<(&'static str, String)>,
}

impl ExprVisitor for Checks {
    type Error = Infallible;

    fn pre_visit(&mut self, expression: &Expr) -> Result<bool, Infallible> {
        let (selector, range) = match expression {
            Expr::VectorSelector(selector) => (selector, None),
            Expr::MatrixSelector(matrix) => (&matrix.vs, Some(matrix.range)),
            _ => return Ok(true),
        };
        // Checks of a selector for several metrics could fail where the query does not.
        if selector.name.is_none() || selector.at.is_some() {
            return Ok(true);
        }
        let mut matched = selector.matchers.matchers.iter().map(|matcher| matcher.name.as_str());
        if !matched.any(|label| CLUSTER_LABELS.contains(&label)) {
            let labels = CLUSTER_LABELS.join(", ");
            self.found.insert((CLUSTERS, format!("count(count by ({labels}) ({selector})) > 1")));
        }
        if self.looks_for_gaps {
            self.found.extend(gap_checks(selector, range).into_iter().map(|check| (GAP, check)));
        }
        Ok(true)
    }
}

/// A sum leaves out a target whose scrapes fail. And `rate` divides by its whole range however
/// little of it has samples, so it fades for one range before it is empty, and is low for one more
/// once scrapes work again.
fn gap_checks(selector: &VectorSelector, range: Option<Duration>) -> Vec<String> {
    let offset_ms = match selector.offset {
        Some(Offset::Pos(offset)) => offset.as_millis(),
        _ => 0,
    };
    let series = VectorSelector { offset: None, ..selector.clone() };
    let on_target = "and on (job, instance)";
    let mut checks = vec![format!("count(last_over_time({series}[{MEMORY}]) {on_target} up == 0)")];
    let Some(range_ms) = range.map(|range| range.as_millis()) else { return checks };

    // A new pod's scrapes fail while it starts, and a removed one's as it stops. Neither counts.
    let span = format!("{}ms", range_ms + offset_ms);
    let served_before = format!("last_over_time({series}[{MEMORY}] offset {span})");
    let failed_lately = format!("min_over_time(up[{span}]) == 0");
    checks.push(format!("count({served_before} {on_target} {failed_lately} {on_target} up)"));

    // Where samples just stop coming, as in a stalled remote write, `up` stops with them. The
    // number in a range varies by one anyway.
    let offset = if offset_ms > 0 { format!(" offset {offset_ms}ms") } else { String::new() };
    let samples = format!("max(count_over_time({series}[{range_ms}ms]{offset}))");
    let step_ms = range_ms.max(1000);
    checks.push(format!("{samples} + 1 < max_over_time({samples}[{MEMORY}:{step_ms}ms])"));
    checks
}
