//! A limit on a sum over the members, and the options that it rules out on its own.

/// By member and option. A member that adds nothing may have an empty list.
type Table = Vec<Vec<i64>>;

/// For each member, the options that it may still take.
pub type Open = Vec<Vec<usize>>;

pub struct Row {
    amounts: Table,
    pub most: i64,
    /// Whether it follows from the others, and is only there to rule choices out sooner.
    pub is_implied: bool,
}

impl Row {
    pub fn new(amounts: Table, most: i64) -> Self {
        Self { amounts, most, is_implied: false }
    }

    pub fn of(&self, member: usize, option: usize) -> i64 {
        self.amounts[member].get(option).copied().unwrap_or(0)
    }

    pub fn total(&self, picks: &[usize]) -> i64 {
        picks.iter().enumerate().map(|(member, &option)| self.of(member, option)).sum()
    }

    /// The least that each member adds.
    pub fn least(&self, open: &Open) -> Vec<i64> {
        let of_member = |member: usize| open[member].iter().map(|&it| self.of(member, it)).min();
        (0..open.len()).map(|member| of_member(member).unwrap_or(0)).collect()
    }

    pub fn can_bind(&self, open: &Open) -> bool {
        let of_member = |member: usize| open[member].iter().map(|&it| self.of(member, it)).max();
        (0..open.len()).filter_map(of_member).sum::<i64>() > self.most
    }
}

/// Drops the options that break a row whatever the others take. False if no choice is left.
pub fn narrow(rows: &[Row], open: &mut Open) -> bool {
    let count = |open: &Open| open.iter().map(Vec::len).sum::<usize>();
    loop {
        let before = count(open);
        for row in rows {
            let least = row.least(open);
            let slack = row.most - least.iter().sum::<i64>();
            if slack < 0 {
                return false;
            }
            for (member, own) in open.iter_mut().enumerate() {
                own.retain(|&option| row.of(member, option) - least[member] <= slack);
            }
        }
        if count(open) == before {
            return true;
        }
    }
}
