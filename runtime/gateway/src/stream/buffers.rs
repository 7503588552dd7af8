//! The kernel's buffers for the gateway's sockets, which no limit of the sandbox's covers.
//!
//! Left alone, each would grow to megabytes. Here each starts small, and those in use double out of
//! one pool.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rustix::net::sockopt;
use tokio::net::TcpStream;

use crate::options;

const POOL_BYTES: usize = 16 << 20;
const LARGEST: usize = 4 << 20;
const IDLE: Duration = Duration::from_secs(1);

static POOL: Mutex<Pool> = Mutex::new(Pool {
    left: POOL_BYTES,
    grown: Vec::new(),
});

struct Pool {
    left: usize,
    grown: Vec<Arc<Mutex<State>>>,
}

/// Dropping it gives back what it has of the pool.
pub struct Buffer(Arc<Mutex<State>>);

struct State {
    socket: Arc<TcpStream>,
    direction: Direction,
    size: usize,
    /// Since it last tried to grow.
    passed: usize,
    tried: Instant,
    total: usize,
}

#[derive(Clone, Copy)]
enum Direction {
    In,
    Out,
}

impl Direction {
    fn smallest(self) -> usize {
        match self {
            // The handshake has promised a window of 64 KiB. Without room for the packets' overhead
            // too, the kernel would drop the last one, and the sender would wait 200 ms.
            Self::In => 80 << 10,
            Self::Out => 32 << 10,
        }
    }
}

impl Buffer {
    /// For input and for output.
    pub(super) fn pair(socket: &Arc<TcpStream>) -> io::Result<[Self; 2]> {
        let new = |direction: Direction| {
            let mut state = State {
                socket: socket.clone(),
                direction,
                size: 0,
                passed: 0,
                tried: Instant::now(),
                total: 0,
            };
            state.resize(direction.smallest())?;
            io::Result::Ok(Self(Arc::new(state.into())))
        };
        Ok([new(Direction::In)?, new(Direction::Out)?])
    }

    pub fn size(&self) -> usize {
        lock(&self.0).size
    }

    pub fn queued(&self) -> usize {
        lock(&self.0).queued()
    }

    /// Of all that has [passed](Self::passed).
    pub fn total(&self) -> usize {
        lock(&self.0).total
    }

    pub fn passed(&self, bytes: usize) {
        let mut state = lock(&self.0);
        state.total += bytes;
        state.passed += bytes;
        // Doubling adds room for only half of this, so a stalled peer cannot set off the next one.
        if state.passed < state.size {
            return;
        }
        (state.passed, state.tried) = (0, Instant::now());
        let size = state.size;
        if size >= LARGEST {
            return;
        }
        let mut pool = lock(&POOL);
        pool.reclaim_for(&self.0, size);
        if pool.left >= size && state.resize(2 * size).is_ok() {
            pool.left -= size;
            if size == state.direction.smallest() {
                pool.grown.push(self.0.clone());
            }
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let extra = lock(&self.0).extra();
        if extra > 0 {
            let mut pool = lock(&POOL);
            pool.left += extra;
            pool.grown.retain(|other| !Arc::ptr_eq(other, &self.0));
        }
    }
}

impl Pool {
    /// Halves larger and idle buffers, but none that is full: its memory would stay in use.
    fn reclaim_for(&mut self, wanting: &Arc<Mutex<State>>, size: usize) {
        if self.left >= size {
            return;
        }
        self.grown.retain(|other| {
            if self.left >= size || Arc::ptr_eq(other, wanting) {
                return true;
            }
            let mut other = lock(other);
            let half = other.size / 2;
            let can_spare = half > size || other.tried.elapsed() > IDLE;
            if can_spare && other.queued() <= half && other.resize(half).is_ok() {
                self.left += half;
            }
            other.extra() > 0
        });
    }
}

impl State {
    fn extra(&self) -> usize {
        self.size - self.direction.smallest()
    }

    /// The kernel doubles what it is told, and then keeps the size.
    fn resize(&mut self, size: usize) -> io::Result<()> {
        let socket = &*self.socket;
        match self.direction {
            Direction::In => {
                sockopt::set_socket_recv_buffer_size_force(socket, size / 2)?;
                if self.size > 0 {
                    options::set_window_clamp(socket, size)?;
                }
            }
            Direction::Out => sockopt::set_socket_send_buffer_size_force(socket, size / 2)?,
        }
        self.size = size;
        Ok(())
    }

    fn queued(&self) -> usize {
        let (input, output) = options::queued(&*self.socket).unwrap_or_default();
        match self.direction {
            Direction::In => input,
            Direction::Out => output,
        }
    }
}

/// There is one thread. The locks are there because hyper wants to be able to use more.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}
