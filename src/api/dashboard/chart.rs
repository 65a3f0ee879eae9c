//! Axes and marks in SVG. Colours come from the style sheet, by a series' number.

use std::fmt::Write;

use maud::{Html, html};

use crate::base::numbers::brief;
use crate::controller::moment;

const LEFT: f64 = 52.0;
const RIGHT: f64 = 20.0;
const TOP: f64 = 24.0;
const BOTTOM: f64 = 40.0;
const COLOURS: usize = 8;

pub type Point = (f64, f64);

pub struct Axis {
    low: f64,
    high: f64,
    is_logarithmic: bool,
    ticks: Vec<(f64, String)>,
    title: &'static str,
}

fn bounds(values: impl IntoIterator<Item = f64>) -> (f64, f64) {
    let widen = |(low, high): (f64, f64), value: f64| (low.min(value), high.max(value));
    let (low, high) =
        values.into_iter().filter(|value| value.is_finite()).fold((f64::MAX, f64::MIN), widen);
    if low <= high { (low, high) } else { (1.0, 1.0) }
}

fn multiples(step: f64, low: f64, high: f64) -> impl Iterator<Item = f64> {
    ((low / step - 1e-9).ceil() as i64..=(high / step + 1e-9).floor() as i64)
        .map(move |count| count as f64 * step)
}

impl Axis {
    /// From round number to round number, in steps of at least `least_step`.
    pub fn linear(
        title: &'static str,
        values: impl IntoIterator<Item = f64>,
        least_step: f64,
    ) -> Self {
        let (low, high) = bounds(values);
        let rough = ((high - low) / 5.0).max(least_step);
        let power = 10f64.powf(rough.log10().floor());
        let step =
            [1.0, 2.0, 5.0].map(|digit| digit * power).into_iter().find(|&step| step >= rough);
        let step = step.unwrap_or(10.0 * power);
        let (low, high) =
            ((low / step).floor() * step, ((high / step + 0.02).floor() + 1.0) * step);
        let ticks =
            multiples(step, low, high).map(|tick| (tick, brief(tick).to_string())).collect();
        Self { low, high, is_logarithmic: false, ticks, title }
    }

    /// From one power of `base` to another.
    pub fn logarithmic(
        title: &'static str,
        values: impl IntoIterator<Item = f64>,
        base: f64,
    ) -> Self {
        let (low, high) = bounds(values.into_iter().map(|value| value.log(base)));
        let (low, high) = ((low + 1e-9).floor(), (high - 1e-9).ceil().max(low.floor() + 1.0));
        let powers =
            multiples(((high - low) / 9.0).ceil(), low, high).map(|power| base.powf(power));
        let ticks =
            powers.map(|tick| (tick, crate::base::numbers::tidy(tick).to_string())).collect();
        Self { low: base.powf(low), high: base.powf(high), is_logarithmic: true, ticks, title }
    }

    /// Seconds since 1970 are shown as the time of day, and those from 0 as the time passed.
    pub fn time(low: f64, high: f64) -> Self {
        let high = high.max(low + 1.0);
        let steps = [1.0, 5.0, 15.0, 60.0, 120.0, 300.0, 600.0, 1800.0, 3600.0, 10_800.0, 21_600.0];
        let step = steps.into_iter().find(|step| (high - low) / step <= 10.0).unwrap_or(86_400.0);
        let label = |at: f64| match step < 60.0 {
            true => moment(at).format("%T").to_string(),
            false if low == 0.0 => {
                format!("{}:{:02}", (at / 3600.0) as u64, (at / 60.0) as u64 % 60)
            }
            false => moment(at).format("%R").to_string(),
        };
        let ticks = multiples(step, low, high).map(|tick| (tick, label(tick))).collect();
        Self {
            low,
            high,
            is_logarithmic: false,
            ticks,
            title: if low == 0.0 { "hours and minutes" } else { "UTC" },
        }
    }

    fn share(&self, value: f64) -> f64 {
        let scaled = |value: f64| if self.is_logarithmic { value.ln() } else { value };
        ((scaled(value) - scaled(self.low)) / (scaled(self.high) - scaled(self.low)))
            .clamp(0.0, 1.0)
    }
}

pub struct Chart {
    pub x: Axis,
    pub y: Axis,
    pub width: f64,
    pub height: f64,
}

pub fn colour(series: usize) -> String {
    format!("series-{}", series % COLOURS)
}

/// Holds each value until the next, and the last until `end`.
pub fn steps(points: &[Point], end: f64) -> Vec<Point> {
    let ends = points.iter().skip(1).map(|next| next.0).chain([end]);
    points.iter().zip(ends).flat_map(|(&(x, y), until)| [(x, y), (until, y)]).collect()
}

impl Chart {
    fn place(&self, (x, y): Point) -> Point {
        let across = LEFT + self.x.share(x) * (self.width - LEFT - RIGHT);
        let down = TOP + (1.0 - self.y.share(y)) * (self.height - TOP - BOTTOM);
        ((10.0 * across).round() / 10.0, (10.0 * down).round() / 10.0)
    }

    fn listed(&self, points: impl IntoIterator<Item = Point>) -> String {
        coordinates(points.into_iter().map(|point| self.place(point)))
    }

    pub fn line(&self, series: usize, points: &[Point]) -> Html {
        html! { polyline.line.(colour(series)) points=(self.listed(points.iter().copied())) {} }
    }

    /// A line with a wash below it.
    pub fn area(&self, series: usize, points: &[Point]) -> Html {
        let feet =
            [points.last(), points.first()].into_iter().flatten().map(|end| (end.0, self.y.low));
        html! {
            polygon.wash.(colour(series)) points=(self.listed(points.iter().copied().chain(feet)))
                {}
            (self.line(series, points))
        }
    }

    pub fn block(&self, series: usize, from: Point, to: Point, hint: &str) -> Html {
        let corners = [from, (to.0, from.1), to, (from.0, to.1)];
        html! { polygon.block.(colour(series)) points=(self.listed(corners)) { title { (hint) } } }
    }

    /// `kind` is a class: `dot`, `hollow` or `ring`.
    pub fn dot(&self, series: usize, kind: &str, point: Point, hint: &str) -> Html {
        let (x, y) = self.place(point);
        html! {
            circle.(kind).(colour(series)) cx=(x) cy=(y) r=(if kind == "ring" { 9 } else { 4 }) {
                title { (hint) }
            }
        }
    }

    pub fn draw(&self, label: &str, marks: Html) -> Html {
        let (floor, right) = (self.height - BOTTOM, self.width - RIGHT);
        html! {
            svg.chart viewBox={ "0 0 " (self.width) " " (self.height) } role="img"
                aria-label=(label) {
                @for (tick, text) in &self.y.ticks {
                    @let y = self.place((self.x.low, *tick)).1;
                    line.grid x1=(LEFT) x2=(right) y1=(y) y2=(y) {}
                    text x=(LEFT - 8.0) y=(y + 4.0) text-anchor="end" { (text) }
                }
                @for (tick, text) in &self.x.ticks {
                    text x=(self.place((*tick, self.y.low)).0) y=(floor + 18.0)
                        text-anchor="middle" {
                        (text)
                    }
                }
                text x=(LEFT) y="12" { (self.y.title) }
                text x=(right) y=(self.height - 4.0) text-anchor="end" { (self.x.title) }
                (marks)
            }
        }
    }
}

fn coordinates(points: impl IntoIterator<Item = Point>) -> String {
    let mut text = String::new();
    for (x, y) in points {
        write!(text, "{x:.1},{y:.1} ").expect("a String takes any text");
    }
    text
}

pub fn legend<'a>(entries: impl IntoIterator<Item = (usize, &'a str)>) -> Html {
    html! { p.legend { @for (series, name) in entries { span { i.(colour(series)) {} (name) } } } }
}

/// A line the size of a word, with no axes.
pub fn sparkline(points: &[Point]) -> Html {
    let (first, last) = bounds(points.iter().map(|point| point.0));
    let (_, peak) = bounds(points.iter().map(|point| point.1));
    let place = |&(x, y): &Point| {
        (160.0 * (x - first) / (last - first).max(1.0), 30.0 - 28.0 * y / peak.max(1e-9))
    };
    html! {
        svg.spark viewBox="0 0 160 32" aria-hidden="true" {
            polyline.line.(colour(0)) points=(coordinates(points.iter().map(place))) {}
        }
    }
}
