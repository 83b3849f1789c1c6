//! What recording memory costs the target, beside a bpftrace script that does what bcc's memleak does.

use std::io::Write;
use std::process::Stdio;

use system_tests::process::Run;
use system_tests::scratch::Scratch;

use crate::series::alternate;

/// `stack` is what it keeps of each block. memleak keeps the stack, and a size alone is the least that could be done.
fn script(library: &str, stack: &str) -> String {
    format!(
        r#"uprobe:{library}:malloc {{ @size[tid] = arg0; }}
        uretprobe:{library}:malloc /@size[tid]/ {{ @bytes[retval] = @size[tid]; {stack} delete(@size[tid]); }}
        uprobe:{library}:free /@bytes[arg0]/ {{ delete(@bytes[arg0]); {} }}
        interval:ms:100 {{ printf("Tracing \n"); }}"#,
        if stack.is_empty() { "" } else { "delete(@stack[arg0]);" }
    )
}

pub fn run() {
    for (name, flags) in [("libc.so", ""), ("libjemalloc.so", "-ljemalloc")] {
        let scratch = Scratch::default();
        scratch.build(
            &format!("gcc -fno-omit-frame-pointer -o leaks -Wl,--no-as-needed {flags}"),
            "leaks.c",
        );
        let libraries = scratch.run("ldd leaks").text();
        let library = libraries
            .split_whitespace()
            .find(|word| word.starts_with('/') && word.contains(name))
            .unwrap();
        let [ours, memleak, sizes_only] = alternate(9, |contender| {
            let mut program = scratch.run("./leaks timed wait").stdout(Stdio::piped()).start();
            let mut command =
                scratch.run(&format!("profctl record --memory -o out.folded -p {}", program.pid()));
            if contender > 0 {
                let script =
                    script(library, if contender == 1 { "@stack[retval] = ustack;" } else { "" });
                command = scratch.run("unshare --mount sh -c");
                command.arg(r#"mount -t tracefs none /sys/kernel/tracing; exec bpftrace -B none -p "$0" -e "$1" >&2"#).args([program.pid(), script]);
            }
            let mut tracer = command.stderr(Stdio::piped()).start();
            tracer.wait_for_message(if contender == 0 { "Recording " } else { "Tracing " });
            writeln!(program.0.stdin.as_mut().unwrap()).unwrap();
            let micros = program.wait().ok().stdout.trim().parse::<f64>().unwrap() / 1e3;
            assert!(micros > 0.3, "no probe was attached");
            micros
        });
        println!("Microseconds for a malloc and its free in {name}: ours {ours}");
        for (what, theirs) in [("with stacks, as memleak", memleak), ("with no stacks", sizes_only)]
        {
            println!("  bpftrace {what}: {theirs}. Ratio: {:.2}", ours.median() / theirs.median());
        }
    }
}
