//! Which program each process runs, and what it has mapped, as of the event in hand.

mod address_space;
pub mod host;
pub mod labels;
mod location;
mod maps;
pub mod pods;
mod table;
pub mod titles;

pub use address_space::{AddressSpace, Mapping};
pub use location::Location;
pub use table::{Process, Processes};
