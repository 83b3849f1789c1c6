//! Recognises the kernels on which sampling can freeze the host.
//!
//! On them, reading user memory from a perf interrupt can take a lock that the interrupted code
//! holds. This cannot be probed safely, so it is the one thing that is decided by version.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(u32, u32, u32);

impl Version {
    pub fn running() -> Option<Self> {
        let name = nix::sys::utsname::uname().ok()?;
        let signature = std::fs::read_to_string("/proc/version_signature").unwrap_or_default();
        Self::upstream(name.release().to_str()?, name.version().to_str()?, &signature)
    }

    /// Debian and Ubuntu keep the patch level of the release at 0, and give the real one in the
    /// build string and in `/proc/version_signature`.
    fn upstream(release: &str, build: &str, signature: &str) -> Option<Self> {
        let release = Self::parse(release)?;
        let others = build.split(' ').chain(signature.split_whitespace()).filter_map(Self::parse);
        others.filter(|other| (other.0, other.1) == (release.0, release.1)).chain([release]).max()
    }

    fn parse(text: &str) -> Option<Self> {
        let mut numbers =
            text.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().ok());
        Some(Self(numbers.next()??, numbers.next()??, numbers.next().flatten().unwrap_or(0)))
    }

    /// Such a kernel may still work, if its distribution has backported what is needed.
    pub fn is_older_than_supported(self) -> bool {
        self < Self(6, 1, 0)
    }

    pub fn can_freeze(self) -> bool {
        (Self(5, 19, 0)..Self(6, 1, 36)).contains(&self)
            || (Self(6, 2, 0)..Self(6, 3, 10)).contains(&self)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{}.{}", self.0, self.1, self.2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_patch_level_is_taken_from_where_the_distribution_puts_it() {
        let freezes = |release, build, signature| {
            Version::upstream(release, build, signature).unwrap().can_freeze()
        };
        assert!(freezes("6.1.0-9-amd64", "#1 SMP Debian 6.1.27-1 (2023-05-08)", ""));
        assert!(!freezes("6.1.0-10-amd64", "#1 SMP Debian 6.1.37-1 (2023-07-03)", ""));
        assert!(freezes(
            "6.2.0-39-generic",
            "#40-Ubuntu SMP",
            "Ubuntu 6.2.0-39.40-generic 6.2.16\n"
        ));
        assert!(freezes("6.3.9-arch1-1", "#1 SMP", ""));
        assert!(!freezes("6.3.10", "#1 SMP", ""));
        assert!(!freezes("5.18.19", "#1 SMP", ""));
    }
}
