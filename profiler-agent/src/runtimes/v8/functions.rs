//! Reads a function's name, file and line from its `SharedFunctionInfo`.

use profiler_model::Line;

use super::objects::Objects;

/// A scope with this many locals keeps their names in one hash table.
const MAX_LISTED_NAMES: u64 = 75;
/// The index of the first variable part, in a `ScopeInfo` whose position is among those parts.
const VARIABLES_BEFORE_POSITION: u16 = 3;

#[derive(Default)]
struct Naming {
    name: String,
    /// Where the function starts in its script.
    position: u32,
}

impl Objects<'_> {
    /// `position` is where in its script the function has got to, if that is known.
    pub fn function(&self, shared: u64, position: Option<u32>) -> Option<Line> {
        let constants = &self.engine.constants;
        (self.type_of(shared)? == constants.shared_type).then_some(())?;
        let Naming { name, position: start } = match self.follow(shared, constants.shared_name) {
            // The first function of a script is its top level.
            _ if self.memory.value::<i32>(shared, constants.shared_literal_id)? == 0 => {
                Naming::default()
            }
            Some(scope) if self.type_of(scope)? == constants.scope_type => self.naming_in(scope)?,
            Some(name) => Naming { name: self.name(name)?, position: 0 },
            None => Naming::default(),
        };
        let script = self.script(shared);
        let file = script
            .and_then(|script| self.name(self.follow(script, constants.script_name)?))
            .unwrap_or_default();
        let line_at =
            |position| script.and_then(|script| self.line_at(script, position)).unwrap_or(0);
        let start_line = line_at(start);
        let function = match (name.is_empty(), file.rsplit('/').next().unwrap_or_default()) {
            (true, "") => "(anonymous)".into(),
            (true, file) => format!("(anonymous) {file}:{start_line}"),
            (false, _) => name,
        };
        Some(Line {
            function: function.into(),
            file: file.into(),
            line: position.map_or(start_line, line_at),
            start_line,
        })
    }

    /// Scripts are numbered as they are loaded. A built-in function has 0.
    pub fn script_number(&self, shared: u64) -> i32 {
        self.script(shared)
            .and_then(|script| self.integer(script, self.engine.constants.script_id))
            .unwrap_or(0)
    }

    fn script(&self, shared: u64) -> Option<u64> {
        let constants = &self.engine.constants;
        self.follow(shared, constants.shared_script)
            .filter(|script| self.type_of(*script) == Some(constants.script_type))
    }

    /// After its locals, a function's scope has the name, a slot number, the inferred name and perhaps the position.
    fn naming_in(&self, scope: u64) -> Option<Naming> {
        let constants = &self.engine.constants;
        let offset = |index: u64| 8 + 8 * index;
        let locals =
            u64::try_from(self.integer(scope, offset(constants.scope_locals.into()))?).ok()?;
        let after_locals = u64::from(constants.scope_variables)
            + locals
            + if locals < MAX_LISTED_NAMES { locals } else { 1 };
        self.integer(scope, offset(after_locals + 1))?;
        let name_at =
            |index| self.name(self.follow(scope, offset(index))?).filter(|name| !name.is_empty());
        let position = match constants.scope_variables {
            VARIABLES_BEFORE_POSITION => after_locals + 3,
            _ => VARIABLES_BEFORE_POSITION.into(),
        };
        Some(Naming {
            name: name_at(after_locals).or_else(|| name_at(after_locals + 2)).unwrap_or_default(),
            position: self.integer(scope, offset(position))?.try_into().ok()?,
        })
    }
}
