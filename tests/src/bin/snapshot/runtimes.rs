//! Stops a workload of each runtime in its hot function, and saves what reading its frames takes.
//! `tests/tests/runtime_snapshots.rs` replays the files.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use nix::sys::ptrace;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use profiler_agent::elf::{Elf, Segments};
use profiler_agent::runtimes::memory::{ALLOWANCE, TargetMemory};
use profiler_agent::runtimes::{Attempt, RUNTIMES};
use system_tests::incidents::ready;
use system_tests::languages::Language;
use system_tests::process::Running;
use system_tests::runtime_snapshot::{Snapshot, directory, functions};
use system_tests::scratch::{Scratch, workload};
use system_tests::{optional_tool, wait_for};

pub fn save_all() {
    std::fs::create_dir_all(directory()).unwrap();
    for language in Language::ALL {
        let scratch = language.scratch();
        for program in language.programs() {
            save(&language.start(&scratch, &program, "", "plain"), "");
        }
        let interpreted = match language {
            Language::Java => "-Xint",
            Language::Node => "--no-opt --no-sparkplug",
            Language::Php | Language::Ruby => continue,
        };
        save(
            &language.start(&scratch, language.program().as_ref(), interpreted, "plain"),
            "-interpreted",
        );
    }
    let scratch = Scratch::default();
    scratch.write("chain.py", std::fs::read(workload("chain.py")).unwrap());
    for version in ["3.9", "3.11", "3.13", "3.14", "3.14t"] {
        let python = optional_tool(&format!("python{version}/bin/python3")).unwrap();
        save(&ready(&scratch, &format!("{} chain.py", python.display())), "");
    }
}

/// A snapshot that has only what the runtime's file says.
fn recognise(pid: &str) -> Option<Snapshot> {
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    maps.lines().find_map(|line| {
        let [range, _, "00000000", _, _, path] = Vec::from_iter(line.split_whitespace())[..] else {
            return None;
        };
        let bytes = std::fs::read(path).ok()?;
        let elf = Elf::parse(&bytes).ok()?;
        let segments = Segments::of(&elf);
        let start = u64::from_str_radix(range.split_once('-')?.0, 16).ok()?;
        RUNTIMES.iter().find_map(|runtime| {
            Some(Snapshot {
                facts: runtime.recognise(&elf, &segments)?,
                runtime: runtime.language()?.name.into(),
                load_bias: start - segments.all()[0].address,
                ..Snapshot::default()
            })
        })
    })
}

fn running_thread(pid: &str) -> Option<Pid> {
    let mut tasks = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let is_running = |task: &Path| {
        std::fs::read_to_string(task.join("stat")).is_ok_and(|stat| stat.contains(") R "))
    };
    Some(Pid::from_raw(
        tasks.find(|task| is_running(&task.path()))?.file_name().to_str()?.parse().ok()?,
    ))
}

fn save(program: &Running, suffix: &str) {
    let (pid, mut snapshot) = (program.pid(), recognise(&program.pid()).unwrap());
    let version = wait_for("a sample in leaf", || {
        let thread = running_thread(&pid)?;
        ptrace::seize(thread, ptrace::Options::empty())
            .and_then(|()| ptrace::interrupt(thread))
            .unwrap();
        waitpid(thread, Some(WaitPidFlag::__WALL)).unwrap();
        read_registers(thread, &mut snapshot);
        let version = record_memory(&mut snapshot, &pid);
        ptrace::detach(thread, None).unwrap();
        version
    });
    let name = format!("{}-{}{suffix}.gz", snapshot.runtime, version.replace(' ', "-"));
    snapshot.save(&directory().join(name.to_lowercase()));
}

#[cfg(target_arch = "x86_64")]
fn read_registers(thread: Pid, into: &mut Snapshot) {
    let r = ptrace::getregs(thread).unwrap();
    into.thread_pointer = r.fs_base;
    into.registers = vec![
        r.rip, 0, r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11,
        r.r12, r.r13, r.r14, r.r15,
    ];
}

#[cfg(not(target_arch = "x86_64"))]
fn read_registers(_: Pid, _: &mut Snapshot) {
    panic!("the snapshots of runtimes are taken on x86-64")
}

/// That code is not ours, and so stays out of the snapshots.
fn code_of_files(pid: &str) -> Vec<std::ops::Range<u64>> {
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let code = maps.lines().filter(|line| line.contains(" r-xp ") && line.contains('/'));
    let address = |text| u64::from_str_radix(text, 16).unwrap();
    let ends = code.filter_map(|line| line.split_once(' ')?.0.split_once('-'));
    ends.map(|(start, end)| address(start)..address(end)).collect()
}

/// Returns the runtime's version, if the thread is in the hot function.
fn record_memory(snapshot: &mut Snapshot, pid: &str) -> Option<String> {
    let (file, seen) =
        (File::open(format!("/proc/{pid}/mem")).unwrap(), RefCell::new(BTreeMap::new()));
    let programs = code_of_files(pid);
    let read = |address: u64, into: &mut [u8]| {
        let is_read = address < 1 << 47
            && !programs.iter().any(|code| code.contains(&address))
            && file.read_exact_at(into, address).is_ok();
        seen.borrow_mut().extend((address..).zip(into.iter().copied()).filter(|_| is_read));
        is_read
    };
    let memory = TargetMemory::new(&read, ALLOWANCE);
    let Attempt::Attached(version, reader) = snapshot.attach(&memory) else {
        panic!("{} cannot be read", snapshot.runtime)
    };
    let found = functions(&*reader, &snapshot.frames(&*reader, &memory), "outer", &memory);
    snapshot.memory.clear();
    for (address, byte) in seen.take() {
        match snapshot
            .memory
            .last_entry()
            .filter(|run| run.key() + run.get().len() as u64 == address)
        {
            Some(run) => run.into_mut().push(byte),
            None => drop(snapshot.memory.insert(address, vec![byte])),
        }
    }
    found.first()?.function.ends_with("leaf").then_some(version)
}
