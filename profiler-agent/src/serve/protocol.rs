//! What a TCP listener speaks.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Grpc,
    Http,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        ["grpc", "http"][self as usize]
    }
}
