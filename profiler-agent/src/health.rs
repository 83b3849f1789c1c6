//! What is wrong right now: stages that make no progress, and problems that other modules report.
//!
//! Like the log, this belongs to the whole process, so any module can report without being handed
//! anything. `profctl status` and `/metrics` read it.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use crate::lock;

/// A stage that has had work in hand for this long, and has finished none of it, is stalled.
pub const STALL: Duration = Duration::from_secs(5);
/// Further problems are neither logged nor shown until one of these ends.
const MAX_PROBLEMS: usize = 100;

struct Stage {
    name: &'static str,
    /// When it last made progress. `None` while it has nothing to do.
    busy_since: Option<Instant>,
    waits_for: Option<String>,
}

static STAGES: Mutex<Vec<Weak<Mutex<Stage>>>> = Mutex::new(Vec::new());
/// Maps each problem's key to its text and to the time when it lapses.
static PROBLEMS: Mutex<BTreeMap<String, (String, Option<Instant>)>> = Mutex::new(BTreeMap::new());

thread_local! {
    static OWN_STAGE: OnceCell<Arc<Mutex<Stage>>> = const { OnceCell::new() };
}

/// Makes the calling thread a stage with this name, until the thread ends. It starts idle.
pub fn enter_stage(name: &'static str) {
    let stage = Arc::new(Mutex::new(Stage { name, busy_since: None, waits_for: None }));
    let mut stages = lock(&STAGES);
    stages.retain(|stage| stage.strong_count() > 0);
    stages.push(Arc::downgrade(&stage));
    OWN_STAGE.with(|own| drop(own.set(stage)));
}

fn change_own_stage<T>(change: impl FnOnce(&mut Stage) -> T) -> Option<T> {
    OWN_STAGE.with(|own| own.get().map(|stage| change(&mut lock(stage))))
}

/// Says that the calling thread's stage starts a new piece of work.
pub fn progress() {
    change_own_stage(|stage| stage.busy_since = Some(Instant::now()));
}

/// Says that the calling thread's stage has nothing to do.
pub fn idle() {
    change_own_stage(|stage| stage.busy_since = None);
}

/// Runs `wait`. If the stage stalls meanwhile, `what` completes the sentence "it waits for ...".
pub fn waiting_for<T>(what: impl Into<String>, wait: impl FnOnce() -> T) -> T {
    let outer = change_own_stage(|stage| {
        let within =
            stage.waits_for.as_ref().map_or(String::new(), |outer| format!(", for {outer}"));
        stage.waits_for.replace(what.into() + &within)
    });
    let result = wait();
    change_own_stage(|stage| stage.waits_for = outer.flatten());
    result
}

pub struct StageState {
    pub name: &'static str,
    /// For how long it has made no progress. `None` below [`STALL`].
    pub stalled_for: Option<Duration>,
    pub waits_for: Option<String>,
}

impl StageState {
    /// `None` unless it is stalled.
    pub fn problem(&self) -> Option<String> {
        let what = self.waits_for.as_deref().unwrap_or("a CPU, or for the kernel");
        let text = format!(
            "the {} stage has made no progress for {} s, and waits for {what}",
            self.name,
            self.stalled_for?.as_secs()
        );
        Some(profiler_model::text::printable(&text).into())
    }
}

pub fn stages() -> Vec<StageState> {
    let state = |stage: Arc<Mutex<Stage>>| {
        let Stage { name, busy_since, waits_for } = &*lock(&stage);
        let stalled_for = busy_since.map(|since| since.elapsed()).filter(|time| *time >= STALL);
        StageState { name, stalled_for, waits_for: waits_for.clone() }
    };
    lock(&STAGES).iter().filter_map(Weak::upgrade).map(state).collect()
}

fn forget_lapsed(problems: &mut BTreeMap<String, (String, Option<Instant>)>) {
    let now = Instant::now();
    problems.retain(|_, (_, lapses)| lapses.is_none_or(|lapses| lapses > now));
}

/// Shows `text` until [`resolve`] is called with the same key, or until `life` has passed since
/// the last report. It is logged when its key is new. The text gives the cause, and then a remedy.
pub fn report(key: impl Into<String>, text: &str, life: Option<Duration>) {
    let (key, text) = (key.into(), profiler_model::text::printable(text).to_string());
    let mut problems = lock(&PROBLEMS);
    forget_lapsed(&mut problems);
    let is_new = !problems.contains_key(&key);
    if is_new && problems.len() >= MAX_PROBLEMS {
        return;
    }
    problems.insert(key, (text.clone(), life.map(|life| Instant::now() + life)));
    drop(problems);
    if is_new {
        tracing::warn!("{text}");
    }
}

/// Returns whether there was such a problem.
pub fn resolve(key: &str) -> bool {
    lock(&PROBLEMS).remove(key).is_some()
}

/// Stalls come first.
pub fn problems() -> Vec<String> {
    let stalls = Vec::from_iter(stages().iter().filter_map(StageState::problem));
    let mut problems = lock(&PROBLEMS);
    forget_lapsed(&mut problems);
    stalls.into_iter().chain(problems.values().map(|(text, _)| text.clone())).collect()
}
