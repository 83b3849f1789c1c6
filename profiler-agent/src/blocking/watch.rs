//! Tells a thread that is blocked from one that works, or that waits for a CPU.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::hangs;

/// How often a waiting stage looks at the one that it waits for.
pub const POLL: Duration = Duration::from_millis(25);

static PATIENCE_MS: AtomicU64 = AtomicU64::new(3000);
static HAS_GIVEN_UP: AtomicBool = AtomicBool::new(false);

/// Sets for how long one call may sleep before it counts as hung.
pub fn set_patience(patience: Duration) {
    PATIENCE_MS.store(patience.as_millis() as u64, Relaxed);
}

/// From now on no stage waits for names or tables, so that the last samples are stored in time.
pub fn give_up() {
    HAS_GIVEN_UP.store(true, Relaxed);
}

pub fn has_given_up() -> bool {
    HAS_GIVEN_UP.load(Relaxed)
}

pub struct Watch {
    /// The id of a thread or a process.
    id: u32,
    switches: String,
    last_progress: Instant,
}

impl Watch {
    pub fn new(id: u32) -> Self {
        Self { id, switches: String::new(), last_progress: Instant::now() }
    }

    /// Whether it has been in one and the same sleep for too long. Call this every [`POLL`].
    pub fn is_blocked(&mut self) -> bool {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.id)).unwrap_or_default();
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let switches = field("voluntary_ctxt_switches:").unwrap_or_default();
        if field("State:").is_none_or(|state| state.starts_with('R')) || switches != self.switches {
            (self.switches, self.last_progress) = (switches.into(), Instant::now());
        }
        // Patience shrinks with each hang, so that many of them cannot add up to a long delay.
        let patience =
            Duration::from_millis(PATIENCE_MS.load(Relaxed)) / (1 + hangs::count() as u32);
        self.last_progress.elapsed() >= patience.max(2 * POLL)
    }
}
