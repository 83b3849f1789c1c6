//! Boots a Debian kernel under QEMU, and runs shell commands in it as root.
//!
//! Emulation distorts time, so guests show behaviour and never speed.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::process::{Finished, Run};
use crate::scratch::Scratch;
use crate::{built, project};

pub const SERIES: [&str; 2] = ["6.1", "6.12"];

/// Results leave by the second serial port, where the kernel's messages cannot mix with them.
const PRELUDE: &str = r#"#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/usr/bin:/bin
mkdir -p /proc /sys /dev /tmp /run /work
chmod 1777 /tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
stty -F $RESULTS raw
cd /work
"#;

const STEP: &str = r#"
step() {
    timeout 240 sh -e "/steps/$1" >/tmp/stdout 2>/tmp/stderr
    status=$?
    { printf '\036%s\037%s\037' "$1" $status; cat /tmp/stdout; printf '\037'; cat /tmp/stderr; } >$RESULTS
    # Setting the port waits until all has been sent.
    stty -F $RESULTS raw
    # The steps after one that hangs would mostly hang too.
    [ $status != 143 ] || poweroff -f
}
"#;

/// Shell functions for a step that traces one run of a workload. `hold COMMAND` starts the workload
/// as `$held`. `tracer NAME COMMAND` returns once that is tracing, as `$tracer`, into `NAME.out` and
/// `NAME.err`. `release` lets the workload run, and waits for all of them.
pub const TRACED: &str = r#"
hold() {
    rm -f /tmp/go; mkfifo /tmp/go
    "$@" <>/tmp/go >/tmp/held.out &
    held=$!
    until grep -qE '^(0|63) 0x0 ' /proc/$held/syscall; do sleep 0.1; done
}
tracer() {
    name=$1; shift
    rm -f $name.out $name.err
    "$@" >$name.out 2>$name.err &
    tracer=$!
    until grep -qs '^Tracing ' $name.out $name.err; do
        kill -0 $tracer || { cat $name.err >&2; exit 1; }
        sleep 0.2
    done
}
release() { echo >/tmp/go; wait; }
"#;

/// The end of a bpftrace script in single quotes, which says when it is tracing, and ends with a process.
pub fn bpftrace_until(pid: &str) -> String {
    let ready = r#"interval:ms:100 { if (!@said) { @said = 1; printf("Tracing \n"); } }"#;
    format!("tracepoint:sched:sched_process_exit /pid == '{pid}'/ {{ exit(); }} {ready}")
}

pub struct Guest<'a> {
    scratch: &'a Scratch,
    kernel: PathBuf,
    is_arm64: bool,
    steps: Vec<String>,
    under_systemd: bool,
}

pub fn arm64_build() -> PathBuf {
    project().join("target/aarch64-unknown-linux-gnu/release")
}

/// By the name of the step.
pub type Results = BTreeMap<String, Finished>;

impl<'a> Guest<'a> {
    /// It has busybox, the product's programs, and the users `profiler` and `someone`.
    pub fn new(scratch: &'a Scratch, series: &str) -> Self {
        let mut guest = Self::with_users(scratch, &format!("linux-{series}"), false);
        guest
            .copy("/bin/busybox", "/bin/busybox")
            .program(built("profctl"))
            .program(built("profiler-agent"));
        guest
    }

    /// It also has all that `scripts/arm64-root.sh` has unpacked, where `/bin` and `/lib` are links into `/usr`.
    pub fn arm64(scratch: &'a Scratch, series: &str) -> Self {
        let mut guest = Self::with_users(scratch, &format!("linux-{series}-arm64"), true);
        guest.program(arm64_build().join("profctl")).program(arm64_build().join("profiler-agent"));
        guest
    }

    fn with_users(scratch: &'a Scratch, kernel: &str, is_arm64: bool) -> Self {
        let kernel = project().join("target/tools").join(kernel);
        assert!(
            kernel.exists(),
            "{} is missing; run `make test` or `make test-arm64`",
            kernel.display()
        );
        let _ = fs::remove_dir_all(scratch.path("root"));
        let mut guest = Self { scratch, kernel, is_arm64, steps: Vec::new(), under_systemd: false };
        guest.write("/etc/passwd", "root:x:0:0::/:/bin/sh\nprofiler:x:900:900::/:/bin/false\nsomeone:x:1000:1000::/:/bin/sh\n");
        guest.write("/etc/group", "root:x:0:\nprofiler:x:900:\nsomeone:x:1000:\n");
        guest
    }

    pub fn write(&mut self, path: &str, content: impl AsRef<[u8]>) -> &mut Self {
        let inside = format!("root{path}");
        self.scratch.write(&inside, content);
        fs::set_permissions(self.scratch.path(inside), fs::Permissions::from_mode(0o755)).unwrap();
        self
    }

    pub fn copy(&mut self, from: impl AsRef<Path>, to: &str) -> &mut Self {
        let from = self.scratch.path(from);
        self.write(
            to,
            fs::read(&from)
                .unwrap_or_else(|error| panic!("{}: {error}; run `make test`", from.display())),
        )
    }

    /// Puts it in `/usr/bin`, with its libraries. A relative path is in the scratch directory.
    pub fn program(&mut self, path: impl AsRef<Path>) -> &mut Self {
        let path = self.scratch.path(path);
        let libraries = self.scratch.command("ldd").arg(&path).finish().stdout;
        for library in libraries.split_whitespace().filter(|word| word.starts_with('/')) {
            self.copy(library, library);
        }
        self.copy(&path, &format!("/usr/bin/{}", path.file_name().unwrap().display()))
    }

    /// Puts one of the kernel's modules at `/modules/NAME.ko`.
    pub fn module(&mut self, name: &str) -> &mut Self {
        let found = self
            .scratch
            .command("find")
            .arg(&self.kernel)
            .args(["-name", &format!("{name}.ko*")])
            .text();
        let path =
            found.lines().next().unwrap_or_else(|| panic!("the guest kernel has no module {name}"));
        let unpack = if path.ends_with(".xz") { "xzcat" } else { "cat" };
        let bytes = self.scratch.command("busybox").args([unpack, path]).output().unwrap().stdout;
        self.write(&format!("/modules/{name}.ko"), bytes)
    }

    /// Makes systemd the first process, and runs the steps as a service.
    pub fn under_systemd(&mut self) -> &mut Self {
        self.under_systemd = true;
        if !self.is_arm64 {
            self.program("/lib/systemd/systemd").program("/bin/systemctl");
        }
        self.write("/etc/os-release", "ID=test\n");
        self.write("/etc/systemd/system/sysinit.target", "[Unit]\n")
            .write("/etc/systemd/system/basic.target", "[Unit]\n");
        self.write(
            "/etc/systemd/system/steps.service",
            "[Service]\nWorkingDirectory=/work\nExecStart=/bin/sh /run-steps\nExecStopPost=/bin/poweroff -f\n",
        )
    }

    /// Steps run in order. Each ends at its first command that fails.
    pub fn step(&mut self, name: &str, script: &str) -> &mut Self {
        self.steps.push(name.into());
        self.write(&format!("/steps/{name}"), script)
    }

    pub fn run(&mut self) -> Results {
        let steps: String = self.steps.iter().map(|name| format!("step {name}\n")).collect();
        let first = if self.under_systemd {
            "systemd --unit=steps.service --log-target=console"
        } else {
            "sh /run-steps"
        };
        let (console, port, machine) = if self.is_arm64 {
            let second_port =
                "-chardev file,id=results,path=results -device pci-serial,chardev=results";
            (
                "ttyAMA0",
                "ttyS0",
                format!(
                    "aarch64 -accel tcg,thread=multi -M virt -cpu max,pauth-impdef=on,sve=off -m 3072 -serial file:console {second_port}"
                ),
            )
        } else {
            // The CPUs take turns on one thread. With a thread each, QEMU can keep a stale translation
            // of the breakpoint that the kernel puts in its code while it attaches or removes a
            // probe. Linux 6.12 then crashes, and 6.1 traps on it for ever.
            let ports = "-serial file:console -serial file:results";
            ("ttyS0", "ttyS1", format!("x86_64 -accel tcg,thread=single -cpu max -m 2048 {ports}"))
        };
        let with_port = |script: String| script.replace("$RESULTS", &format!("/dev/{port}"));
        self.write("/run-steps", with_port(format!("{STEP}{steps}sleep 0.5; poweroff -f\n")))
            .write("/init", with_port(format!("{PRELUDE}exec {first}\n")));
        let base = self.is_arm64.then(|| project().join("target/tools/arm64-root"));
        for directory in base.into_iter().chain(["root".into()]) {
            self.scratch.shell(&format!(
                "(cd {} && find . | cpio --quiet -o -H newc) >>next-initrd",
                directory.display()
            ));
        }
        self.scratch.shell("mv next-initrd initrd");
        let mut qemu = self.scratch.run(&format!(
            "timeout 900 qemu-system-{machine} -smp 2 -display none -no-reboot -nic none -initrd initrd"
        ));
        // At this level the console also gets the stack of a CPU that hangs.
        qemu.arg("-kernel")
            .arg(self.kernel.join("vmlinuz"))
            .args(["-append", &format!("console={console} quiet loglevel=5 panic=-1")]);

        let text = |name| {
            String::from_utf8_lossy(&fs::read(self.scratch.path(name)).unwrap_or_default())
                .into_owned()
        };
        let read = || -> Results { text("results").split('\x1e').filter_map(parse_step).collect() };
        // The serial port can garble the record of a step that has run. Only that earns another boot.
        let is_garbled = |results: Results| {
            results.len() < self.steps.len()
                && self.steps.last().is_some_and(|last| results.contains_key(last))
        };
        let mut ended = qemu.finish();
        for _ in 0..3 {
            if is_garbled(read()) {
                ended = qemu.finish();
            }
        }
        let results = read();
        assert_eq!(
            results.len(),
            self.steps.len(),
            "the guest stopped early: {ended:?}\n{}\n{results:?}",
            text("console")
        );
        results
    }
}

fn parse_step(text: &str) -> Option<(String, Finished)> {
    let [name, status, stdout, stderr] = Vec::from_iter(text.splitn(4, '\x1f')).try_into().ok()?;
    Some((
        name.into(),
        Finished { status: status.parse().ok(), stdout: stdout.into(), stderr: stderr.into() },
    ))
}
