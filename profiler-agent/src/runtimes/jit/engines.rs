//! The one list of the engines.

use super::engine::Engine;
use super::{hotspot, v8};

pub const ENGINES: [&dyn Engine; 2] = [&v8::V8, &hotspot::HotSpot];
