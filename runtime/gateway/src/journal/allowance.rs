//! How many records a workload may cause.

use std::time::Duration;

use tokio::time::Instant;

pub const BURST: u32 = 2000;
pub const IN_A_DAY: u32 = 100_000;
pub const DAY: Duration = Duration::from_secs(24 * 3600);
const INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub struct Allowance {
    /// When the burst is whole again.
    rested: Instant,
    day: Instant,
    left: u32,
}

impl Allowance {
    pub fn new(now: Instant) -> Self {
        Self {
            rested: now,
            day: now,
            left: IN_A_DAY,
        }
    }

    pub fn grants(&mut self, now: Instant) -> bool {
        if now >= self.day + DAY {
            (self.day, self.left) = (now, IN_A_DAY);
        }
        let rested = self.rested.max(now) + INTERVAL;
        if self.left == 0 || rested > now + INTERVAL * BURST {
            return false;
        }
        (self.rested, self.left) = (rested, self.left - 1);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gets_a_burst_then_a_trickle_then_nothing_until_the_next_day() {
        let start = Instant::now();
        let mut allowance = Allowance::new(start);
        let mut granted = |after: u64| {
            let now = start + Duration::from_secs(after);
            (0..5000).filter(|_| allowance.grants(now)).count()
        };
        assert_eq!([granted(0), granted(1)], [2000, 50]);
        let later: usize = (1..100).map(|minute| granted(minute * 60)).sum();
        assert_eq!(later, 100_000 - 2050);
        assert_eq!(granted(DAY.as_secs()), 2000);
    }
}
