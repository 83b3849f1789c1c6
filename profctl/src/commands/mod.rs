//! The commands that fit in one file each.

pub mod branches;
pub mod diff;
pub mod doctor;
pub mod export;
pub mod heatmap;
pub mod manual;
pub mod memory;
pub mod slow;
pub mod status;
pub mod threads;
