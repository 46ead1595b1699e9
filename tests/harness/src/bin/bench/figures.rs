//! Figures with their spread, and Markdown tables of them.

use std::fmt;

use serde::Serialize;

/// Over the rounds.
#[derive(Clone, Copy, Serialize)]
pub struct Spread {
    pub median: f64,
    pub min: f64,
    pub max: f64,
}

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        Self::of_any(values).expect("there is at least one round")
    }

    pub fn of_any(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut sorted: Vec<_> = values.into_iter().collect();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len().checked_sub(1)?;
        Some(Self { median: sorted[last / 2].midpoint(sorted[last.div_ceil(2)]), min: sorted[0], max: sorted[last] })
    }

    pub fn text(&self, decimals: usize) -> String {
        let Self { median, min, max } = self;
        format!("{median:.decimals$} ({min:.decimals$}–{max:.decimals$})")
    }
}

/// Empty for a figure that was not measured.
pub fn cell(figure: Option<Spread>, decimals: usize) -> String {
    figure.map(|figure| figure.text(decimals)).unwrap_or_default()
}

/// Writes nothing if there is no body.
pub fn table(f: &mut fmt::Formatter<'_>, head: &[&str], body: impl IntoIterator<Item = Vec<String>>) -> fmt::Result {
    let mut lines = vec![head.iter().map(ToString::to_string).collect()];
    lines.extend(body);
    if lines.len() == 1 {
        return Ok(());
    }
    let widths: Vec<_> = (0..head.len())
        .map(|column| lines.iter().map(|line| line[column].chars().count()).fold(0, usize::max))
        .collect();
    lines.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    for line in lines {
        line.iter().zip(&widths).try_for_each(|(cell, &width)| write!(f, "| {cell:width$} "))?;
        writeln!(f, "|")?;
    }
    writeln!(f)
}
