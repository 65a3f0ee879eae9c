//! The shape of a pipeline: which stage follows which, and how much of the load each sees.

use super::StageSpec;
use super::request_set::RequestSet;
use crate::base::bounds::MAX_PATHS;
use crate::base::error::{Error, Result};

/// Stages are numbered as the pipeline lists them.
#[derive(Debug, Clone)]
pub struct Graph {
    pub nodes: Vec<Node>,
    /// Parents come before their children.
    pub order: Vec<usize>,
    /// Every route from an entry to an exit that is not a short cut of another.
    pub paths: Vec<Vec<usize>>,
}

#[derive(Debug, Clone)]
pub struct Node {
    pub parents: Vec<usize>,
    pub children: Vec<usize>,
    /// The requests that give this stage at least one item.
    pub requests: RequestSet,
    /// The mean number of items that each of those requests brings; 1 or more.
    pub group: f64,
    /// Items here for each request at the pipeline's entry.
    pub items_per_request: f64,
}

impl Graph {
    pub fn new(stages: &[StageSpec]) -> Result<Self> {
        let mut nodes = link(stages)?;
        let order = sort(&nodes, stages)?;
        for (position, &index) in order.iter().enumerate() {
            let parents = &nodes[index].parents;
            let mut requests = match parents.is_empty() {
                true => RequestSet::all(),
                false => RequestSet::union(parents.iter().map(|&parent| &nodes[parent].requests)),
            };
            if stages[index].fanout < 1.0 {
                // Branches off the same parents are alternatives, as far as their shares allow.
                let siblings =
                    order[..position].iter().filter(|&&other| nodes[other].parents == *parents);
                let taken = siblings.map(|&other| stages[other].fanout.min(1.0)).sum();
                requests = requests.part(taken, stages[index].fanout);
            }
            nodes[index].items_per_request = requests.share() * nodes[index].group;
            nodes[index].requests = requests;
        }
        let paths = paths(&nodes, &order)?;
        Ok(Self { nodes, order, paths })
    }

    /// Items over all stages for each request, but at least the request itself.
    pub fn items_per_request(&self) -> f64 {
        self.nodes.iter().map(|node| node.items_per_request).sum::<f64>().max(1.0)
    }

    /// The length of the longest path through the stage.
    pub fn stages_through(&self, stage: usize) -> u32 {
        let through = self.paths.iter().filter(|path| path.contains(&stage));
        through.map(Vec::len).max().unwrap_or(1) as u32
    }

    pub fn stages_after(&self, stage: usize) -> u32 {
        let after = |path: &Vec<usize>| path.iter().rev().position(|&on| on == stage);
        self.paths.iter().filter_map(after).max().unwrap_or(0) as u32
    }

    /// How many routes a request takes side by side at this stage. A request is late if any of
    /// them is, so each gets only that fraction of the SLO's allowance of late requests.
    pub fn width(&self, stage: usize) -> f64 {
        let share = |path: &Vec<usize>| {
            path.iter().map(|&index| self.nodes[index].requests.share()).fold(1.0, f64::min)
        };
        let all: f64 = self.paths.iter().map(share).sum();
        let through: f64 = self.paths.iter().filter(|path| path.contains(&stage)).map(share).sum();
        (all / through.max(1.0)).max(1.0)
    }
}

fn link(stages: &[StageSpec]) -> Result<Vec<Node>> {
    let mut nodes = Vec::new();
    for (index, stage) in stages.iter().enumerate() {
        let find = |name: &String| {
            stages.iter().position(|other| other.name == *name).ok_or_else(|| {
                Error::field(
                    "after",
                    format!("names `{name}`, which is not a stage of this pipeline"),
                )
                .within(format!("stage `{}`", stage.name))
            })
        };
        let mut parents: Vec<usize> = match &stage.after {
            Some(names) => names.iter().map(find).collect::<Result<_>>()?,
            None => index.checked_sub(1).into_iter().collect(),
        };
        parents.sort_unstable();
        parents.dedup();
        let group = stage.fanout.max(1.0);
        let requests = RequestSet::all();
        nodes.push(Node {
            parents,
            children: Vec::new(),
            requests,
            group,
            items_per_request: group,
        });
    }
    for child in 0..nodes.len() {
        for parent in nodes[child].parents.clone() {
            nodes[parent].children.push(child);
        }
    }
    Ok(nodes)
}

fn sort(nodes: &[Node], stages: &[StageSpec]) -> Result<Vec<usize>> {
    let mut order = Vec::new();
    while order.len() < nodes.len() {
        let waiting = || (0..nodes.len()).filter(|index| !order.contains(index));
        let ready = waiting()
            .find(|&index| nodes[index].parents.iter().all(|parent| order.contains(parent)));
        let Some(next) = ready else {
            let stuck: Vec<_> =
                waiting().map(|index| format!("`{}`", stages[index].name)).collect();
            let complaint =
                format!("makes a cycle, so these stages can never start: {}", stuck.join(", "));
            return Err(Error::field("after", complaint));
        };
        order.push(next);
    }
    Ok(order)
}

fn paths(nodes: &[Node], order: &[usize]) -> Result<Vec<Vec<usize>>> {
    let mut ending_at: Vec<Vec<Vec<usize>>> = vec![Vec::new(); nodes.len()];
    let mut complete = Vec::new();
    for &index in order {
        let parents = &nodes[index].parents;
        // An edge that skips ahead of a longer route adds no constraint.
        let is_short_cut = |parent: usize| {
            let mut others = parents.iter().filter(|&&other| other != parent);
            others.any(|&other| ending_at[other].iter().any(|path| path.contains(&parent)))
        };
        let direct = parents.iter().filter(|&&parent| !is_short_cut(parent));
        let mut here: Vec<Vec<usize>> =
            direct.flat_map(|&parent| ending_at[parent].clone()).collect();
        if parents.is_empty() {
            here.push(Vec::new());
        }
        here.iter_mut().for_each(|path| path.push(index));
        if here.len() + complete.len() > MAX_PATHS {
            let complaint =
                format!("make more than {MAX_PATHS} routes through the pipeline; split it");
            return Err(Error::field("stages", complaint));
        }
        match nodes[index].children.is_empty() {
            true => complete.extend(here),
            false => ending_at[index] = here,
        }
    }
    Ok(complete)
}
