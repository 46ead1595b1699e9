//! Reads the daemon's metrics back. It writes no timestamps and no optional spaces, so none are read.

use std::collections::BTreeMap;

use ca2ad_profile::text::quoted;
use serde::Serialize;

use crate::failure::{Failure, Result};

pub type Labels = BTreeMap<String, String>;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Sample {
    pub name: String,
    pub labels: Labels,
    pub value: f64,
}

/// In the order of their names, and then of their labels.
#[derive(Debug, Default, Serialize)]
pub struct Samples(Vec<Sample>);

impl Samples {
    pub fn parse(text: &str) -> Result<Self> {
        let unreadable =
            |line| Failure::new("UNEXPECTED_ANSWER", format_args!("the daemon's metrics hold {}", quoted(line)));
        let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        let mut samples: Vec<_> =
            lines.map(|line| Sample::parse(line).ok_or_else(|| unreadable(line))).collect::<Result<_>>()?;
        samples.sort_by(|one, other| one.series().cmp(&other.series()));
        Ok(Self(samples))
    }

    pub fn all(&self) -> impl Iterator<Item = &Sample> {
        self.0.iter()
    }

    pub fn named(&self, name: &str) -> impl Iterator<Item = &Sample> {
        self.all().filter(move |sample| sample.name == name)
    }

    /// Of a metric without labels.
    pub fn value(&self, name: &str) -> Option<f64> {
        self.named(name).next().map(|sample| sample.value)
    }

    /// The value here of a sample from another reading.
    pub fn value_of(&self, sample: &Sample) -> Option<f64> {
        self.0.binary_search_by(|own| own.series().cmp(&sample.series())).ok().map(|at| self.0[at].value)
    }
}

impl Sample {
    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }

    fn series(&self) -> (&str, &Labels) {
        (&self.name, &self.labels)
    }

    fn parse(line: &str) -> Option<Self> {
        let (series, value) = line.rsplit_once(' ')?;
        let (name, labels) = match series.split_once('{') {
            Some((name, labels)) => (name, parse_labels(labels.strip_suffix('}')?)?),
            None => (series, Labels::new()),
        };
        Some(Self { name: name.to_owned(), labels, value: value.parse().ok()? })
    }
}

fn parse_labels(mut rest: &str) -> Option<Labels> {
    let mut labels = Labels::new();
    while !rest.is_empty() {
        let (name, after) = rest.split_once("=\"")?;
        let (mut value, mut characters) = (String::new(), after.chars());
        loop {
            match characters.next()? {
                '"' => break,
                '\\' => value.push(characters.next().map(|escaped| if escaped == 'n' { '\n' } else { escaped })?),
                other => value.push(other),
            }
        }
        labels.insert(name.to_owned(), value);
        rest = characters.as_str().trim_start_matches(',');
    }
    Some(labels)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_may_hold_what_the_format_is_made_of() {
        let samples = Samples::parse("# HELP a b\na{x=\"{\\\"} ,=\\\\\\n\",y=\"\"} 1e3\nb 2\n").unwrap();
        let a = samples.named("a").next().unwrap();
        assert_eq!((a.label("x"), a.labels.len(), a.value), ("{\"} ,=\\\n", 2, 1000.0));
        assert_eq!(samples.value("b"), Some(2.0));
    }

    #[test]
    fn a_broken_line_is_an_error() {
        for line in ["a", "a b", "a{x=\"1} 2", "a{x=1} 2", "a{x=\"1\" 2", "a{x=\"\\} 2"] {
            assert_eq!(Samples::parse(line).unwrap_err().code, "UNEXPECTED_ANSWER", "{line}");
        }
    }
}
