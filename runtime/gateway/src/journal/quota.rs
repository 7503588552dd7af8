//! Which events get a record of their own, and which are only counted.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use runtier_audit::{Decision, Event};
use tokio::time::Instant;

use super::allowance::{Allowance, DAY, IN_A_DAY};

/// Each has its own allowance, so that a flood of one hides nothing of another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Allowed,
    Denied,
    Secret,
    Process,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Write,
    Count(Kind),
    /// It is new, and could only be counted.
    Refuse,
}

pub struct Quota {
    /// Keyed, so that a workload cannot make a new subject look like an old one.
    hasher: RandomState,
    seen: HashSet<u64>,
    day: Instant,
    /// Of names, destinations, secrets, requests, and requests whatever their path.
    firsts: [u32; 5],
    first_denials: Allowance,
    repeats: [Allowance; 3],
}

impl Quota {
    pub fn new(now: Instant) -> Self {
        Self {
            hasher: RandomState::new(),
            seen: HashSet::new(),
            day: now,
            firsts: [0; 5],
            first_denials: Allowance::new(now),
            repeats: [Allowance::new(now); 3],
        }
    }

    /// Under a new policy every use is a first one again.
    pub fn forget(&mut self) {
        self.seen.clear();
    }

    pub fn refuses(&mut self, event: &Event, now: Instant) -> bool {
        if now >= self.day + DAY {
            (self.day, self.firsts) = (now, [0; 5]);
            self.forget();
        }
        let (kind, family, subject) = self.describe(event);
        kind != Kind::Denied && self.firsts[family] >= IN_A_DAY && !self.seen.contains(&subject)
    }

    pub fn judge(&mut self, event: &Event, now: Instant) -> Verdict {
        if self.refuses(event, now) {
            return Verdict::Refuse;
        }
        let (kind, family, subject) = self.describe(event);
        let is_first = !self.seen.contains(&subject);
        if is_first && (kind != Kind::Denied || self.first_denials.grants(now)) {
            self.firsts[family] += u32::from(kind != Kind::Denied);
            self.seen.insert(subject);
            Verdict::Write
        } else if !is_first && self.repeats[kind as usize].grants(now) {
            Verdict::Write
        } else {
            Verdict::Count(kind)
        }
    }

    /// Its kind, its place in `firsts`, and what makes it the same as an earlier one.
    fn describe(&self, event: &Event) -> (Kind, usize, u64) {
        let kind_of = |decision: &Decision| match decision {
            Decision::Allowed => Kind::Allowed,
            Decision::Denied(_) => Kind::Denied,
        };
        let hasher = &self.hasher;
        match event {
            Event::Dns { decision, name, .. } => {
                let subject = (0, decision, name.to_ascii_lowercase());
                (kind_of(decision), 0, hasher.hash_one(subject))
            }
            Event::Connection {
                decision,
                protocol,
                destination,
                name,
            } => {
                let subject = (1, decision, protocol, destination, name);
                (kind_of(decision), 1, hasher.hash_one(subject))
            }
            Event::Secret { env, host, .. } => (Kind::Secret, 2, hasher.hash_one((2, env, host))),
            Event::Request {
                decision,
                host,
                port,
                method,
                path,
                tool,
                ..
            } => {
                // A crawler has no end of paths, and is not to be stopped for that.
                let path = (self.firsts[3] < IN_A_DAY).then_some(path);
                let subject = (3, decision, host, port, method, path, tool);
                (
                    kind_of(decision),
                    if path.is_some() { 3 } else { 4 },
                    hasher.hash_one(subject),
                )
            }
            _ => unreachable!("a workload causes no other"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lookup(name: impl ToString) -> Event {
        Event::Dns {
            decision: Decision::Allowed,
            name: name.to_string(),
            kind: "A".into(),
            addresses: Vec::new(),
        }
    }

    #[test]
    fn a_flood_of_paths_stops_no_request_and_hides_no_new_method() {
        let request = |method: &str, path: u32| Event::Request {
            decision: Decision::Allowed,
            host: "api.test".into(),
            port: 443,
            method: method.into(),
            path: format!("/{path}"),
            tool: None,
            status: None,
            sent: 0,
            received: 0,
        };
        let now = Instant::now();
        let mut quota = Quota::new(now);
        assert!((0..IN_A_DAY).all(|it| quota.judge(&request("GET", it), now) == Verdict::Write));
        let more = (0..5000).map(|it| quota.judge(&request("GET", IN_A_DAY + it), now));
        assert_eq!(more.last(), Some(Verdict::Count(Kind::Allowed)));
        assert_eq!(quota.judge(&request("DELETE", 0), now), Verdict::Write);
    }

    #[test]
    fn a_new_name_is_written_or_refused_but_never_only_counted() {
        let now = Instant::now();
        let mut quota = Quota::new(now);
        let repeats = (0..5000).map(|_| quota.judge(&lookup("same"), now));
        assert_eq!(repeats.last(), Some(Verdict::Count(Kind::Allowed)));
        assert!((1..IN_A_DAY).all(|it| quota.judge(&lookup(it), now) == Verdict::Write));
        assert_eq!(quota.judge(&lookup("new"), now), Verdict::Refuse);
        assert_eq!(
            quota.judge(&lookup("SAME"), now),
            Verdict::Count(Kind::Allowed)
        );
        assert_eq!(quota.judge(&lookup("new"), now + DAY), Verdict::Write);
    }
}
