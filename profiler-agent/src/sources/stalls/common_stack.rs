//! The callers that most of a thread's samples share.

use std::borrow::Cow;
use std::collections::HashMap;

use profiler_model::{Dictionary, Frame, Interned, Stack};

/// Names of functions, from the root on. Inlined functions count like any other.
pub type Path<'a> = Vec<Cow<'a, str>>;

fn names(stack: &Stack) -> impl Iterator<Item = Cow<'_, str>> {
    stack.frames.iter().rev().flat_map(|frame| frame.names().rev())
}

pub fn starts_with(stack: &Stack, path: &Path) -> bool {
    names(stack).take(path.len()).eq(path.iter().map(|name| Cow::Borrowed(&**name)))
}

/// The longest path with which that share of the stacks starts. The share is at least a half.
pub fn common_path<'a>(stacks: &[&'a Stack], share: f64) -> Path<'a> {
    let needed = (share * stacks.len() as f64).ceil() as usize;
    let (mut rests, mut path) =
        (Vec::from_iter(stacks.iter().map(|stack| names(stack))), Path::new());
    loop {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for mut rest in rests {
            if let Some(name) = rest.next() {
                by_name.entry(name).or_default().push(rest);
            }
        }
        let Some((name, most)) = by_name.into_iter().find(|(_, rests)| rests.len() >= needed)
        else {
            return path;
        };
        path.push(name);
        rests = most;
    }
}

/// That path as a stack. `None` if it is empty.
pub fn common_stack(
    stacks: &[&Stack],
    share: f64,
    dictionary: &mut Dictionary,
) -> Option<Interned<Stack>> {
    let path = common_path(stacks, share);
    let example = stacks.iter().find(|stack| !path.is_empty() && starts_with(stack, &path))?;
    let (mut frames, mut left) = (Vec::new(), path.len());
    for frame in example.frames.iter().rev() {
        let count = frame.lines.len().max(1);
        if count <= left {
            frames.push(frame.clone());
        } else if left > 0 {
            let (module, lines) = (frame.module.clone(), frame.lines[count - left..].into());
            frames.push(dictionary.frame(Frame { module, lines, ..**frame }));
        }
        left = left.saturating_sub(count);
    }
    frames.reverse();
    Some(dictionary.stack_of(&frames, example.outcome))
}
