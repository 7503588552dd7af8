//! Results, as they are stored. Lower is better in every one.

use serde::{Deserialize, Serialize};

/// What one row of the command line measured.
#[derive(Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    pub host: String,
    pub emulated: bool,
    /// The mean number of runnable tasks over its last minute.
    pub load: f64,
    pub versions: Vec<String>,
    pub figures: Vec<Figure>,
}

#[derive(Serialize, Deserialize)]
pub struct Figure {
    pub work: String,
    pub unit: Unit,
    /// The subject whose median is 1.
    pub reference: Option<String>,
    pub entries: Vec<Entry>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Unit {
    #[serde(rename = "ms")]
    Milliseconds,
    #[serde(rename = "MiB")]
    Mebibytes,
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub subject: String,
    pub samples: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Spread>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ratio: Option<Spread>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_run: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    pub median: f64,
    /// By nearest rank, so with fewer than 100 samples it is the highest.
    pub p99: f64,
}

/// A subject's samples, or why it has none.
pub type Samples = (String, Result<Vec<f64>, String>);

impl Spread {
    fn of(samples: &[f64]) -> Option<Self> {
        let mut sorted = samples.to_vec();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len().checked_sub(1)?;
        Some(Self {
            median: f64::midpoint(sorted[last / 2], sorted[last.div_ceil(2)]),
            p99: sorted[(sorted.len() * 99).div_ceil(100) - 1],
        })
    }

    fn in_units_of(self, one: f64) -> Self {
        let scale = |value: f64| (value / one * 1000.0).round() / 1000.0;
        Self {
            median: scale(self.median),
            p99: scale(self.p99),
        }
    }
}

impl Figure {
    pub fn new(work: &str, unit: Unit, reference: Option<&str>, all: &[Samples]) -> Self {
        let spread = |(_, samples): &Samples| Spread::of(samples.as_ref().ok()?);
        let base = all.iter().find(|(name, _)| Some(&**name) == reference);
        let base = base.and_then(spread);
        let entry = |each: &Samples| Entry {
            subject: each.0.clone(),
            samples: each.1.as_ref().map_or(0, Vec::len),
            value: spread(each).map(|own| own.in_units_of(1.0)),
            ratio: (spread(each).zip(base)).map(|(own, base)| own.in_units_of(base.median)),
            not_run: each.1.clone().err(),
        };
        Self {
            work: work.to_owned(),
            unit,
            reference: reference.map(str::to_owned),
            entries: all.iter().map(entry).collect(),
        }
    }

    /// An emulated host's times mean nothing but in comparison.
    pub fn forget_times(&mut self) {
        if self.unit == Unit::Milliseconds {
            self.entries.iter_mut().for_each(|entry| entry.value = None);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spread(median: f64, p99: f64) -> Option<Spread> {
        Some(Spread { median, p99 })
    }

    #[test]
    fn percentiles_go_by_rank() {
        let samples: Vec<f64> = (1..=200).rev().map(f64::from).collect();
        assert_eq!(Spread::of(&samples), spread(100.5, 198.0));
        assert_eq!(Spread::of(&[3.0, 9.0, 1.0]), spread(3.0, 9.0));
        assert_eq!(Spread::of(&[]), None);
    }

    #[test]
    fn a_ratio_needs_a_reference_that_ran() {
        let all = [
            ("ours".into(), Ok(vec![1.0, 2.0, 6.0])),
            ("peer".into(), Ok(vec![4.0])),
            ("absent".into(), Err("not on PATH".into())),
        ];
        let against = |name| Figure::new("work", Unit::Milliseconds, Some(name), &all).entries;
        assert_eq!(against("peer")[0].ratio, spread(0.5, 1.5));
        assert_eq!(against("peer")[2].ratio, None);
        assert_eq!(against("absent")[0].ratio, None);
    }
}
