//! Writing over a file that exists.

use std::os::unix::fs::MetadataExt;

use system_tests::built;
use system_tests::process::Run;
use system_tests::scratch::Scratch;

fn with_profiles() -> Scratch {
    let scratch = Scratch::default();
    scratch.write("small.folded", "app;main 1\n");
    scratch.write("large.folded", String::from_iter((0..20_000).map(|n| format!("app;f{n} 1\n"))));
    scratch
}

#[test]
fn a_full_disk_leaves_the_old_output_whole() {
    let scratch = with_profiles();
    let old = "old;main 1\n".repeat(1000);
    scratch.write("old", &old);
    // With a second name or a mount on it, the file cannot be replaced by a rename.
    for (name, prepare) in [
        ("plain", ":"),
        ("linked", "ln disk/out.folded disk/link"),
        ("mounted", "mount --bind disk/out.folded disk/out.folded"),
    ] {
        let script = format!(
            "mkdir -p disk; mount -t tmpfs -o size=64k tmpfs disk; cp old disk/out.folded; {prepare}
            ls -A disk >before
            $0 export -i large.folded -o disk/out.folded 2>refusal && exit 1
            cp disk/out.folded kept
            $0 export -i small.folded -o disk/out.folded
            cp disk/out.folded replaced
            ls -A disk >after"
        );
        scratch.run("unshare -m sh -ec").arg(script).arg(built("profctl")).finish().ok();
        assert!(scratch.read("refusal").contains("No space left"), "{}", scratch.read("refusal"));
        assert!(scratch.read("kept") == old, "{name}: the old content is damaged");
        assert_eq!(scratch.read("replaced"), "app;main 1\n", "{name}");
        assert_eq!(scratch.read("before"), scratch.read("after"), "{name}");
    }
}

#[test]
fn an_output_keeps_its_mode_owner_and_links() {
    let scratch = with_profiles();
    scratch.shell(
        "cp large.folded real; chown 1000:1001 real; chmod 640 real; ln -s real soft.folded
        cp large.folded first; ln first hard.folded
        cp large.folded theirs.folded; chown 1000 theirs.folded",
    );
    for name in ["soft", "hard"] {
        scratch.run(&format!("profctl export -i small.folded -o {name}.folded")).finish().ok();
    }
    // This user may write the file, and not its directory.
    scratch.run_as(1000, 1000, "profctl export -i small.folded -o theirs.folded").finish().ok();
    for name in ["real", "first", "theirs.folded"] {
        assert_eq!(scratch.read(name), "app;main 1\n", "{name}");
    }
    let real = scratch.path("real").metadata().unwrap();
    assert_eq!((real.uid(), real.gid(), real.mode() & 0o777), (1000, 1001, 0o640));
    assert!(scratch.path("soft.folded").is_symlink());
    let piped = scratch.run("profctl export -i small.folded --format folded -o /dev/stdout").text();
    assert_eq!(piped, "app;main 1\n");
}
