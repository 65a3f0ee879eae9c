//! Small numerical tools that several parts of the core share.

/// The middle value, or the mean of the middle two.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut sorted: Vec<f64> = values.into_iter().collect();
    sorted.sort_unstable_by(f64::total_cmp);
    let upper = *sorted.get(sorted.len() / 2)?;
    Some(f64::midpoint(sorted[(sorted.len() - 1) / 2], upper))
}

pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (mut sum, mut count) = (0.0, 0.0);
    for value in values {
        sum += value;
        count += 1.0;
    }
    (count > 0.0).then(|| sum / count)
}

/// The value that `share` of `values` do not exceed. Reorders them.
pub fn quantile<T: Copy + Into<f64>>(values: &mut [T], share: f64) -> Option<f64> {
    let last = values.len().checked_sub(1)?;
    let rank = ((share * values.len() as f64).ceil() as usize).saturating_sub(1).min(last);
    let order = |a: &T, b: &T| f64::total_cmp(&(*a).into(), &(*b).into());
    Some((*values.select_nth_unstable_by(rank, order).1).into())
}

/// Rounds away the noise of floating-point sums, so that 3 x 1.2 reads 3.6.
pub fn tidy(value: f64) -> f64 {
    if value.abs() < 1e-4 || value.abs() > 1e6 {
        return value;
    }
    (value * 1e9).round() / 1e9
}

/// Four significant digits, for messages.
pub fn brief(value: f64) -> f64 {
    format!("{value:.3e}").parse().unwrap_or(value)
}

/// Like `brief`, but never below `value`.
pub fn brief_above(value: f64) -> f64 {
    let nearest = brief(value);
    if nearest >= tidy(value) {
        nearest
    } else {
        brief(value + 0.5 * 10f64.powf(value.log10().floor() - 3.0))
    }
}

/// The largest value between `holds` and `fails` at which `test` is true, to a relative
/// `precision`. Either end may be the larger; "largest" means nearest to `fails`.
pub fn bisect(
    mut holds: f64,
    mut fails: f64,
    precision: f64,
    mut test: impl FnMut(f64) -> bool,
) -> f64 {
    // The cap ends the search when the answer is zero, where no relative precision is reached.
    for _ in 0..60 {
        if (fails - holds).abs() <= precision * fails.abs().max(holds.abs()) {
            break;
        }
        let middle = f64::midpoint(holds, fails);
        if test(middle) {
            holds = middle;
        } else {
            fails = middle;
        }
    }
    holds
}

/// How many standard deviations above its mean a normal variable lies with probability `tail`.
pub fn normal_score(tail: f64) -> f64 {
    // Abramowitz and Stegun 26.2.23, good to 0.0005.
    if tail > 0.5 {
        return -normal_score(1.0 - tail);
    }
    let t = (-2.0 * tail.ln()).sqrt();
    let above = 2.515517 + t * (0.802853 + t * 0.010328);
    let below = 1.0 + t * (1.432788 + t * (0.189269 + t * 0.001308));
    t - above / below
}

/// The slack that keeps rounding errors from turning an exact fit into a miss.
pub fn tolerance(value: f64) -> f64 {
    1e-9 * value.abs().max(1e-3)
}

/// With twice the search's tolerance, so that whatever the search accepts passes here too.
pub fn at_most(value: f64, limit: f64) -> bool {
    value <= limit + 2.0 * tolerance(limit)
}
