//! A small revised simplex for the search's relaxation, in which a stage may mix its candidates.
//!
//! Its rows are the limits, scaled to about 1, and then one for each stage. A limit may be broken
//! at a penalty, so there is always a solution. Only the limits' prices matter to the search, and
//! any prices give a valid bound, so rounding here can cost time but never the optimum.

/// One candidate of one stage.
#[derive(Debug, Clone)]
pub struct Column {
    pub stage: usize,
    pub objective: f64,
    /// What it uses of each limit.
    pub uses: Vec<f64>,
    pub excess_ms: f64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Variable {
    Column(usize),
    Slack(usize),
    Breach(usize),
}

#[derive(Debug)]
pub struct Simplex {
    pub penalty: f64,
    limits: usize,
    columns: Vec<Column>,
    basis: Vec<Variable>,
    values: Vec<f64>,
    /// The inverse of the basis, row by row.
    inverse: Vec<f64>,
    duals: Vec<f64>,
}

impl Simplex {
    /// Starts from one column for each stage, in order.
    pub fn new(bounds: &[f64], columns: Vec<Column>, penalty: f64) -> Self {
        let (limits, rows) = (bounds.len(), bounds.len() + columns.len());
        let mut inverse = vec![0.0; rows * rows];
        let (mut basis, mut values) = (Vec::new(), Vec::new());
        for (limit, bound) in bounds.iter().enumerate() {
            let spare = bound - columns.iter().map(|column| column.uses[limit]).sum::<f64>();
            let sign = if spare >= 0.0 { 1.0 } else { -1.0 };
            basis.push(if spare >= 0.0 { Variable::Slack(limit) } else { Variable::Breach(limit) });
            values.push(spare.abs());
            inverse[limit * rows + limit] = sign;
            for (stage, column) in columns.iter().enumerate() {
                inverse[limit * rows + limits + stage] = -sign * column.uses[limit];
            }
        }
        for stage in 0..columns.len() {
            basis.push(Variable::Column(stage));
            values.push(1.0);
            inverse[(limits + stage) * (rows + 1)] = 1.0;
        }
        Self { penalty, limits, columns, basis, values, inverse, duals: vec![0.0; rows] }
    }

    pub fn prices(&self) -> impl Iterator<Item = f64> {
        self.duals[..self.limits].iter().map(|dual| (-dual).max(0.0))
    }

    /// Whether a candidate of `stage` that costs `priced` under the present prices would help.
    pub fn wants(&self, stage: usize, priced: f64) -> bool {
        priced < self.duals[self.limits + stage] - 1e-7 * priced.abs()
    }

    pub fn add(&mut self, column: Column) {
        self.columns.push(column);
    }

    pub fn breaks_a_limit(&self) -> bool {
        let mut solution = self.basis.iter().zip(&self.values);
        solution.any(|(variable, &value)| matches!(variable, Variable::Breach(_)) && value > 1e-9)
    }

    /// The columns in the solution, with their shares.
    pub fn mix(&self) -> impl Iterator<Item = (&Column, f64)> {
        self.shares().map(|(index, share)| (&self.columns[index], share))
    }

    /// The same, by the order in which the columns were given.
    pub fn shares(&self) -> impl Iterator<Item = (usize, f64)> {
        self.basis.iter().zip(&self.values).filter_map(|(variable, &value)| match variable {
            Variable::Column(index) => Some((*index, value)),
            _ => None,
        })
    }

    /// Finds the best mix of the columns so far.
    pub fn optimize(&mut self) {
        self.duals.fill(0.0);
        for (row, &variable) in self.inverse.chunks(self.basis.len()).zip(&self.basis) {
            let cost = self.cost(variable);
            self.duals.iter_mut().zip(row).for_each(|(dual, entry)| *dual += cost * entry);
        }
        // The cap ends cycling in degenerate cases.
        for _ in 0..8 * self.basis.len() {
            let Some((variable, gain)) = self.most_promising() else { break };
            if !self.pivot(variable, gain) {
                break;
            }
        }
    }

    fn cost(&self, variable: Variable) -> f64 {
        match variable {
            Variable::Column(index) => self.columns[index].objective,
            Variable::Slack(_) => 0.0,
            Variable::Breach(_) => self.penalty,
        }
    }

    /// The product of a row vector and the variable's column.
    fn times(&self, row: &[f64], variable: Variable) -> f64 {
        match variable {
            Variable::Slack(limit) => row[limit],
            Variable::Breach(limit) => -row[limit],
            Variable::Column(index) => {
                let column = &self.columns[index];
                let uses = column.uses.iter().zip(row).map(|(used, entry)| used * entry);
                uses.sum::<f64>() + row[self.limits + column.stage]
            }
        }
    }

    fn most_promising(&self) -> Option<(Variable, f64)> {
        let spares =
            (0..self.limits).flat_map(|limit| [Variable::Slack(limit), Variable::Breach(limit)]);
        let mut best = None;
        let mut best_gain = 1e-10 * self.penalty;
        for variable in spares.chain((0..self.columns.len()).map(Variable::Column)) {
            let gain = self.times(&self.duals, variable) - self.cost(variable);
            if gain > best_gain {
                (best, best_gain) = (Some(variable), gain);
            }
        }
        Some((best?, best_gain))
    }

    fn pivot(&mut self, entering: Variable, gain: f64) -> bool {
        let rows = self.basis.len();
        let direction: Vec<f64> =
            self.inverse.chunks(rows).map(|row| self.times(row, entering)).collect();
        let step = |row: usize| self.values[row] / direction[row];
        let blocking = (0..rows).filter(|&row| direction[row] > 1e-9);
        let Some(leaving) = blocking.min_by(|&a, &b| step(a).total_cmp(&step(b))) else {
            return false;
        };
        let length = step(leaving);
        let pivot_row: Vec<f64> = self.inverse[leaving * rows..][..rows]
            .iter()
            .map(|entry| entry / direction[leaving])
            .collect();
        for (index, row) in self.inverse.chunks_mut(rows).enumerate() {
            if index == leaving {
                row.copy_from_slice(&pivot_row);
            } else if direction[index] != 0.0 {
                row.iter_mut()
                    .zip(&pivot_row)
                    .for_each(|(entry, pivot)| *entry -= direction[index] * pivot);
                self.values[index] = (self.values[index] - direction[index] * length).max(0.0);
            }
        }
        self.duals.iter_mut().zip(&pivot_row).for_each(|(dual, pivot)| *dual -= gain * pivot);
        self.values[leaving] = length;
        self.basis[leaving] = entering;
        true
    }
}
