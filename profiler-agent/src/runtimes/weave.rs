//! Puts an interpreter's frames into a native stack, in place of the evaluation functions that run them.

use profiler_common::runtimes::{MAX_RUNTIME_FRAMES, RuntimeFrame};
use profiler_model::Outcome;

use super::interface::Role;

#[derive(Debug, PartialEq, Eq)]
pub enum Woven<'a> {
    /// By its position in the native stack.
    Native(usize),
    Interpreted(&'a RuntimeFrame),
}

/// `roles` are those of the native frames, and `outcome` says how their walk ended. All lists are leaf first.
pub fn weave<'a>(
    mut roles: &[Role],
    mut outcome: Outcome,
    own: &'a [RuntimeFrame],
    has_more: bool,
) -> (Vec<Woven<'a>>, Outcome) {
    let groups =
        Vec::from_iter(own.split_inclusive(|frame| frame.detail & RuntimeFrame::ENTRY != 0));
    if let Some(length) = coroutine_length(roles, outcome, groups.len()).filter(|_| !has_more) {
        (roles, outcome) = (&roles[..length], Outcome::Whole);
    }
    let is_whole = outcome == Outcome::Whole;
    // The innermost call may not have pushed its frame yet, or may have popped it already.
    let calls = roles.iter().filter(|role| **role == Role::Evaluation).count();
    let mut without_group =
        if is_whole && !has_more { calls.saturating_sub(groups.len()) } else { 0 };

    let (mut groups, mut woven) = (groups.into_iter(), Vec::with_capacity(roles.len() + own.len()));
    for (position, role) in roles.iter().enumerate().filter(|(_, role)| **role != Role::Dispatch) {
        let is_evaluation = *role == Role::Evaluation;
        let is_next = is_evaluation && without_group == 0;
        without_group = without_group.saturating_sub(is_evaluation.into());
        match is_next.then(|| groups.next()).flatten() {
            Some(group) => woven.extend(group.iter().map(Woven::Interpreted)),
            None => woven.push(Woven::Native(position)),
        }
    }
    // Where the native walk stopped short, these are still the callers.
    woven.extend(groups.filter(|_| !is_whole).flatten().map(Woven::Interpreted));
    let cut =
        if own.len() < MAX_RUNTIME_FRAMES { Outcome::UnreadableStack } else { Outcome::TooDeep };
    (woven, if is_whole && has_more { cut } else { outcome })
}

/// If the frames are a coroutine's, returns how many of the native ones are its own.
fn coroutine_length(roles: &[Role], outcome: Outcome, groups: usize) -> Option<usize> {
    let mut evaluations = roles.iter().enumerate().filter(|(_, role)| **role == Role::Evaluation);
    let (outermost, _) = evaluations.nth(groups.checked_sub(1)?)?;
    let library = roles[outermost..].iter().position(|role| *role == Role::CoroutineLibrary);
    // A fiber has a stack of its own, whose first function has no caller.
    let is_fiber = matches!(outcome, Outcome::NoRule | Outcome::UnknownMapping)
        && roles.last() == Some(&Role::Runtime);
    library.map(|position| outermost + position + 1).or(is_fiber.then_some(roles.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Roles are given by their initials, and a capital letter is a frame that starts a group.
    fn woven(roles: &str, outcome: Outcome, own: &str) -> (String, Outcome) {
        let role = |letter| match letter {
            'e' => Role::Evaluation,
            'd' => Role::Dispatch,
            'r' => Role::Runtime,
            'c' => Role::CoroutineLibrary,
            _ => Role::Foreign,
        };
        let frame = |letter: char| {
            RuntimeFrame::new(1, letter.into(), u64::from(letter.is_uppercase()) << 63)
        };
        let own = Vec::from_iter(own.chars().map(frame));
        let (woven, outcome) =
            weave(&Vec::from_iter(roles.chars().map(role)), outcome, &own, false);
        let letter = |woven: &Woven| match woven {
            Woven::Native(position) => roles.as_bytes()[*position] as char,
            Woven::Interpreted(frame) => frame.address() as u8 as char,
        };
        (woven.iter().map(letter).collect(), outcome)
    }

    #[test]
    fn each_group_takes_the_place_of_its_own_call() {
        assert_eq!(woven("fderef", Outcome::Whole, "xYZ").0, "fxYrZf");
        assert_eq!(woven("erderef", Outcome::Whole, "xYZ").0, "erxYrZf");
    }

    #[test]
    fn a_coroutine_ends_where_it_starts_and_a_broken_stack_stays_broken() {
        assert_eq!(woven("cercfe", Outcome::UnknownMapping, "X"), ("cXrc".into(), Outcome::Whole));
        assert_eq!(woven("err", Outcome::NoRule, "X"), ("Xrr".into(), Outcome::Whole));
        assert_eq!(woven("err", Outcome::NoRule, "XY"), ("XrrY".into(), Outcome::NoRule));
    }
}
