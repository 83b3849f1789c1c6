//! The names of functions in views for people.

use std::sync::LazyLock;

use regex::Regex;

use crate::{Frame, FrameKind, Line};

const MAX_PARAMETER_BYTES: usize = 24;

/// What compilers append to the name of a function's part or special copy, mangled or not.
static CLONE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?: \[clone [^\]]*\]|\.(?:cold|localalias)(?:\.\d+)?|\.(?:isra|part|constprop|lto_priv|llvm)\.\d+)+$").expect("the pattern is valid")
});

/// `None` if the name stays as it is.
pub fn short(frame: &Frame, line: &Line) -> Option<String> {
    let name = &*line.function;
    let short = match frame.kind {
        FrameKind::Interpreted => {
            let is_python = frame.module.as_ref().is_some_and(|module| &*module.path == "[python]");
            return (is_python && !line.file.is_empty())
                .then(|| format!("{name} ({})", python_module(&line.file)));
        }
        FrameKind::Jit => return None,
        _ if !name.contains(['.', '(']) => return None,
        // In Go's names a dot parts the package from the function.
        _ if line.file.ends_with(".go") => return None,
        _ => without_long_parameters(&CLONE.replace(name, "")),
    };
    (short != name && !short.is_empty()).then_some(short)
}

/// It shortens the last list in parentheses.
fn without_long_parameters(name: &str) -> String {
    let end = name.trim_end_matches(" const").strip_suffix(')').map(str::len);
    let mut depth = 0;
    let start = end.and_then(|end| {
        name[..end].rfind(|letter| {
            depth += i32::from(letter == ')') - i32::from(letter == '(');
            depth < 0
        })
    });
    match start.zip(end).filter(|(start, end)| end - start > MAX_PARAMETER_BYTES) {
        Some((start, end)) => format!("{}(…{}", &name[..start], &name[end..]),
        None => name.into(),
    }
}

/// As `import` names it, for a file in a library. A program's own root is unknown, so its file's name has to do.
fn python_module(file: &str) -> String {
    if let Some(frozen) = file.strip_prefix("<frozen ") {
        return frozen.trim_end_matches('>').into();
    }
    let path = file.trim_end_matches(".py").trim_end_matches("/__init__");
    let in_library = path
        .rsplit_once("-packages/")
        .or_else(|| path.rsplit_once("/lib/python")?.1.split_once('/'));
    in_library.or(path.rsplit_once('/')).map_or(path, |(_, module)| module).replace('/', ".")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clones_and_long_parameter_lists_go() {
        let frame = Frame {
            kind: FrameKind::Native,
            module: None,
            address: 0,
            into_function: 0,
            lines: [].into(),
        };
        for (name, expected) in [
            ("parse.isra.0.cold", Some("parse")),
            ("a::b(int) [clone .part.0] [clone .cold]", Some("a::b(int)")),
            ("f(std::function<void (int)>, char const*) const", Some("f(…) const")),
            ("(anonymous namespace)::go(int)", None),
            ("main.(*T).part", None),
        ] {
            assert_eq!(
                short(&frame, &Line { function: name.into(), ..Line::default() }).as_deref(),
                expected
            );
        }
    }

    #[test]
    fn a_python_file_gives_its_module() {
        let files = [
            "/v/lib/python3.11/site-packages/a/b/__init__.py",
            "/usr/lib/python3.11/json/decoder.py",
            "/srv/shop.py",
            "<frozen runpy>",
            "<string>",
        ];
        assert_eq!(files.map(python_module), ["a.b", "json.decoder", "shop", "runpy", "<string>"]);
    }
}
