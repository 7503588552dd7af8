//! Taking samples in turns, so that whatever else the machine does falls on all alike.

use std::hash::{BuildHasher, RandomState};
use std::time::Instant;

use anyhow::{Context, Result};

use crate::figure::Samples;

/// One turn, which gives a sample of each of `N` quantities.
type Trial<'a, const N: usize> = Box<dyn FnMut() -> Result<[f64; N]> + 'a>;

struct Contender<'a, const N: usize> {
    name: String,
    /// Or why it is out of the race.
    trial: Result<Trial<'a, N>>,
    samples: Vec<[f64; N]>,
}

#[derive(Default)]
pub struct Race<'a, const N: usize>(Vec<Contender<'a, N>>);

pub fn is_ours(subject: &str) -> bool {
    subject.starts_with("runtier")
}

impl<'a, const N: usize> Race<'a, N> {
    /// Adds a contender, whose preparation may have failed.
    pub fn enter<T: 'a>(
        &mut self,
        name: &str,
        prepared: Result<T>,
        mut trial: impl FnMut(&mut T) -> Result<[f64; N]> + 'a,
    ) {
        self.0.push(Contender {
            name: name.to_owned(),
            trial: prepared.map(|mut own| Box::new(move || trial(&mut own)) as Trial<'a, N>),
            samples: Vec::new(),
        });
    }

    /// The samples of each quantity. A peer's failure leaves it with none; runtier's is an error.
    pub fn run(mut self, warm_up: usize, rounds: usize) -> Result<[Vec<Samples>; N]> {
        for round in 0..warm_up + rounds {
            // The kernel finishes tearing a sandbox down during the next one, so the order varies.
            let (mut order, random) = (Vec::from_iter(&mut self.0), RandomState::new());
            order.sort_by_key(|contender| random.hash_one(&contender.name));
            for contender in order {
                match contender.trial.as_mut().map(|trial| trial()) {
                    Ok(Ok(sample)) if round >= warm_up => contender.samples.push(sample),
                    Ok(Err(error)) => contender.trial = Err(error),
                    _ => {}
                }
            }
            let failed = |each: &Contender<N>| is_ours(&each.name) && each.trial.is_err();
            if let Some(index) = self.0.iter().position(failed) {
                let Contender { name, trial, .. } = self.0.swap_remove(index);
                drop(trial.context(name)?);
            }
        }
        Ok(std::array::from_fn(|quantity| {
            let column = |each: &Contender<N>| match &each.trial {
                Ok(_) => Ok(each.samples.iter().map(|all| all[quantity]).collect()),
                Err(error) => Err(format!("{error:#}")),
            };
            (self.0.iter().map(|each| (each.name.clone(), column(each)))).collect()
        }))
    }
}

/// How long `work` takes, in milliseconds, and what it gives.
pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
    let start = Instant::now();
    let outcome = work()?;
    Ok((start.elapsed().as_secs_f64() * 1e3, outcome))
}

#[cfg(test)]
mod tests {
    use anyhow::ensure;

    use super::*;

    fn failing_on_turn(name: &str, last: u32) -> Result<[Vec<Samples>; 1]> {
        let mut race = Race::default();
        race.enter(name, Ok(0), |turn| {
            *turn += 1;
            ensure!(*turn < last, "broken");
            Ok([f64::from(*turn)])
        });
        race.run(1, 2)
    }

    #[test]
    fn the_warm_up_does_not_count() {
        let [samples] = failing_on_turn("peer", 4).unwrap();
        assert_eq!(samples[0].1, Ok(vec![2.0, 3.0]));
    }

    #[test]
    fn a_failure_never_gives_a_figure() {
        let [samples] = failing_on_turn("peer", 3).unwrap();
        assert_eq!(samples[0].1, Err("broken".into()));
        assert!(failing_on_turn("runtier vm", 3).is_err());
    }
}
