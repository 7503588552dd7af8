//! Waking the gateway less often for a fast stream that goes one way.
//!
//! A sender of small pieces would otherwise take a turn of a processor for each. The price is a short
//! delay where such a stream pauses, so one that is slow, or gets answers, is never batched.

use std::pin::pin;
use std::time::{Duration, Instant};

use tokio::time::timeout;

use crate::options::set_low_water_mark;
use crate::stream::Stream;

/// A stream is fast once this much has passed in that time.
const FAST: (usize, Duration) = (4 << 20, Duration::from_millis(16));
const BATCH_BYTES: usize = 512 << 10;
const PATIENCE: Duration = Duration::from_millis(2);

pub struct Batching<'a> {
    from: &'a Stream,
    is_on: bool,
    /// Since the count began.
    passed: usize,
    began: Instant,
    /// How much had gone the other way by then.
    answered: usize,
}

impl<'a> Batching<'a> {
    pub fn of(from: &'a Stream) -> Self {
        Self {
            from,
            is_on: false,
            passed: 0,
            began: Instant::now(),
            answered: from.output().total(),
        }
    }

    /// For `input`, which ends once the stream is readable.
    pub async fn wait<T>(&mut self, input: impl Future<Output = T>) -> T {
        let mut input = pin!(input);
        if self.is_on {
            if let Ok(read) = timeout(PATIENCE, &mut input).await {
                return read;
            }
            self.begin_again();
        }
        input.await
    }

    pub fn passed(&mut self, bytes: usize) {
        self.passed += bytes;
        let is_slow = !self.is_on && self.began.elapsed() > FAST.1;
        if is_slow || self.answered != self.from.output().total() {
            self.begin_again();
        } else if !self.is_on && self.passed >= FAST.0 {
            let batch = BATCH_BYTES.min(self.from.input().size() / 4);
            self.is_on = set_low_water_mark(self.from.tcp(), batch).is_ok();
        }
    }

    fn begin_again(&mut self) {
        if self.is_on {
            // It cannot fail on a socket that has taken a larger one.
            let _ = set_low_water_mark(self.from.tcp(), 1);
        }
        *self = Self::of(self.from);
    }
}
