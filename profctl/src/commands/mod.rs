//! The commands that fit in one file each.

pub mod doctor;
pub mod export;
pub mod slow;
pub mod status;
