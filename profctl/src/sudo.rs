//! Who is behind a `sudo profctl`.

use std::ffi::CString;

use nix::unistd::{Gid, Uid, User, getgrouplist};
use profiler_agent::sys::launch::Account;

/// The user who ran `sudo profctl`, if one did.
pub fn caller() -> Option<Account> {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    let (uid, gid) = (Uid::from_raw(id("SUDO_UID")?), Gid::from_raw(id("SUDO_GID")?));
    let groups = || getgrouplist(&CString::new(User::from_uid(uid).ok()??.name).ok()?, gid).ok();
    Uid::effective().is_root().then(|| Account { uid, gid, groups: groups().unwrap_or(vec![gid]) })
}
