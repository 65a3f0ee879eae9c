//! Adds checks to a user's query, for what makes a sum wrong without making it fail. They go in the
//! same request, so they see the same instant, and each gives a series only if it finds something.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use promql_parser::label::MatchOp;
use promql_parser::parser::value::ValueType;
use promql_parser::parser::{self, Expr, Offset, VectorSelector};
use promql_parser::util::{ExprVisitor, walk_expr};

use super::prometheus::{Series, single};
use crate::base::error::{Error, Result};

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

/// A query as it is sent.
#[derive(Debug)]
pub struct Prepared {
    pub query: String,
    /// Why failing scrapes would go unseen in it, if they would.
    pub blind_spot: Option<&'static str>,
}

fn parse(query: &str) -> Option<Expr> {
    let is_an_operator =
        |word: &&str| ["and", "or", "unless", "atan2"].contains(&&*word.to_lowercase());
    let words = query.split(|c: char| !c.is_alphanumeric());
    let nesting =
        query.matches(|c| "([+-*/%^<>=".contains(c)).count() + words.filter(is_an_operator).count();
    (nesting <= MOST_NESTING).then(|| parser::parse(query).ok()).flatten()
}

/// A query that is not standard PromQL is left as it is. Only a rate is checked for gaps.
pub fn with_checks(query: &str, is_a_rate: bool) -> Result<Prepared> {
    let unchecked = || {
        let blind_spot = is_a_rate.then_some("it is not standard PromQL");
        Ok(Prepared { query: query.to_owned(), blind_spot })
    };
    let Some(expression) = parse(query) else { return unchecked() };
    // The line break ends any comment.
    let mut whole = match expression.value_type() {
        ValueType::Vector => format!("({query}\n)"),
        ValueType::Scalar => format!("vector({query}\n)"),
        _ => return unchecked(),
    };
    let mut checks = Checks { is_a_rate, ..Checks::default() };
    let Ok(_) = walk_expr(&mut checks, &expression);
    if let Some(name) = checks.counter.as_ref().filter(|_| is_a_rate && !checks.looks_back) {
        let message = format!("`{name}` is a running total; ask for sum(rate({name}[2m]))");
        return Err(Error::invalid(message));
    }
    for (finding, check) in checks.found {
        whole += &format!(" or label_replace({check}, \"{FINDING}\", \"{finding}\", \"\", \"\")");
    }
    Ok(Prepared { query: whole, blind_spot: checks.blind_spot.filter(|_| is_a_rate) })
}

/// Whether a metric's name is that of a counter, and not of a rule that has its rate.
pub fn is_a_counter(name: &str) -> bool {
    let is_a_rule =
        name.split([':', '_']).any(|word| word.starts_with("rate") && name.contains(':'));
    (name.ends_with("_total") || name.ends_with("_count")) && !is_a_rule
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

#[derive(Default)]
struct Checks {
    is_a_rate: bool,
    found: BTreeSet<(&'static str, String)>,
    blind_spot: Option<&'static str>,
    counter: Option<String>,
    /// Whether it has a range or an offset, and so can make a rate of a counter.
    looks_back: bool,
}

impl ExprVisitor for Checks {
    type Error = Infallible;

    fn pre_visit(&mut self, expression: &Expr) -> Result<bool, Infallible> {
        match expression {
            Expr::VectorSelector(selector) => self.add(selector, None),
            Expr::MatrixSelector(matrix) => self.add(&matrix.vs, Some(matrix.range)),
            Expr::Subquery(_) => self.looks_back = true,
            _ => {}
        }
        Ok(true)
    }
}

impl Checks {
    fn add(&mut self, selector: &VectorSelector, range: Option<Duration>) {
        self.looks_back |= range.is_some() || selector.offset.is_some();
        let by_matcher = required(selector).find(|(label, _)| *label == "__name__");
        let name = selector.name.as_deref().or(by_matcher.map(|(_, name)| name));
        // Checks of a selector for several metrics could fail where the query does not.
        let Some(name) = name.filter(|_| selector.at.is_none()) else {
            self.blind_spot = Some("it has a selector with `@`, or with no single name");
            return;
        };
        if is_a_counter(name) {
            self.counter = Some(name.to_owned());
        } else if name.contains(':') {
            self.blind_spot = Some("it reads a recording rule");
        }
        let mut matched = selector.matchers.matchers.iter().map(|matcher| matcher.name.as_str());
        if !matched.any(|label| CLUSTER_LABELS.contains(&label)) {
            let labels = CLUSTER_LABELS.join(", ");
            self.found.insert((CLUSTERS, format!("count(count by ({labels}) ({selector})) > 1")));
        }
        if self.is_a_rate {
            self.found.extend(gap_checks(selector, range).into_iter().map(|check| (GAP, check)));
        }
    }
}

/// The labels that the selector gives one value.
fn required(selector: &VectorSelector) -> impl Iterator<Item = (&str, &str)> {
    let exact = selector.matchers.matchers.iter().filter(|matcher| matcher.op == MatchOp::Equal);
    exact.map(|matcher| (matcher.name.as_str(), matcher.value.as_str()))
}

/// `up` in the selector's cluster, as another may use the same addresses. Such a label may also be
/// the application's own, which `up` then lacks.
fn up_beside(selector: &VectorSelector) -> String {
    let is_plain = |value: &str| value.chars().all(|c| c.is_alphanumeric() || "-_.:/".contains(c));
    let own = required(selector)
        .filter(|(label, value)| CLUSTER_LABELS.contains(label) && is_plain(value));
    let matchers = Vec::from_iter(own.map(|(label, value)| format!("{label}=~\"{value}|\"")));
    format!("up{{{}}}", matchers.join(","))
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
    let (up, on_target) = (up_beside(selector), "and on (job, instance)");
    let mut checks =
        vec![format!("count(last_over_time({series}[{MEMORY}]) {on_target} {up} == 0)")];
    let Some(range_ms) = range.map(|range| range.as_millis()) else { return checks };

    // A new pod's scrapes fail while it starts, and a removed one's as it stops. Neither counts.
    let span = format!("{}ms", range_ms + offset_ms);
    let served_before = format!("last_over_time({series}[{MEMORY}] offset {span})");
    let failed_lately = format!("min_over_time({up}[{span}]) == 0");
    checks.push(format!("count({served_before} {on_target} {failed_lately} {on_target} {up})"));

    // Where samples just stop coming, as in a stalled remote write, `up` stops with them. The
    // number in a range varies by one anyway.
    let offset = if offset_ms > 0 { format!(" offset {offset_ms}ms") } else { String::new() };
    let samples = format!("max(count_over_time({series}[{range_ms}ms]{offset}))");
    let step_ms = range_ms.max(1000);
    checks.push(format!("{samples} + 1 < max_over_time({samples}[{MEMORY}:{step_ms}ms])"));
    checks
}
