//! Renders templates as qontract-reconcile's Jinja2 does, with its functions, filters and tags.
//!
//! `tags` rewrites its two tags into plain Jinja, `filters` and `python` give Python's results,
//! `mutable` has lists that can grow, and `lookups` answers `vault()`. Start at [`Template::render`].

mod filters;
mod lookups;
mod mutable;
pub(crate) mod python;
mod tags;

use std::sync::{Arc, LazyLock};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::merge_maps;
use minijinja::{AutoEscape, Environment, Error, UndefinedBehavior, Value};
use serde::{Deserialize, Serialize};

pub(crate) use self::filters::UNAVAILABLE;
pub(crate) use self::lookups::{Lookups, PLACEHOLDER, with_secrets};
pub(crate) use self::tags::{code_in, rewritten};

/// The most work that one template may do, in MiniJinja's fuel units.
const FUEL: u64 = 2_000_000;

/// Filters and tests that MiniJinja has and Jinja2 lacks, and the two that only `output_format` has
/// here.
pub(crate) const ONLY_HERE: [&str; 11] = [
    "b64decode",
    "b64encode",
    "bool",
    "chain",
    "endingwith",
    "lines",
    "pluralize",
    "split",
    "startingwith",
    "zip",
    "debug",
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Flavour {
    Jinja2,
    /// The delimiters have one more brace, for files that are Go templates too.
    ExtraCurly,
    /// One key or value of an `output_format`. It keeps a final line feed, and has [`ONLY_HERE`].
    OutputFormat,
}

impl Flavour {
    /// The opening and closing delimiters of a tag, an expression and a comment.
    fn delimiters(self) -> [[&'static str; 2]; 3] {
        match self {
            Self::ExtraCurly => [["{{%", "%}}"], ["{{{", "}}}"], ["{{#", "#}}"]],
            _ => [["{%", "%}"], ["{{", "}}"], ["{#", "#}"]],
        }
    }

    fn environment(self, undefined: UndefinedBehavior) -> Environment<'static> {
        let ([tag, expression, comment], mut jinja) = (self.delimiters(), Environment::new());
        let syntax = SyntaxConfig::builder()
            .block_delimiters(tag[0], tag[1])
            .variable_delimiters(expression[0], expression[1])
            .comment_delimiters(comment[0], comment[1])
            .keep_trailing_newline(self == Self::OutputFormat)
            .build();
        jinja.set_syntax(syntax.expect("the delimiters are fixed"));
        jinja.set_fuel(Some(FUEL));
        jinja.set_undefined_behavior(undefined);
        jinja.set_auto_escape_callback(|_| AutoEscape::None);
        // Debug mode lets an error name the part of the template that failed. Only an error's
        // alternate form (`{:#}`) would show values, and that is not used.
        jinja.set_debug(true);
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.set_formatter(|out, _, value| Ok(out.write_str(&python::text(value))?));
        minijinja_contrib::add_to_environment(&mut jinja);
        filters::add_to(&mut jinja);
        for name in ONLY_HERE.into_iter().filter(|_| self != Self::OutputFormat) {
            jinja.remove_filter(name);
            jinja.remove_test(name);
            jinja.remove_global(name);
        }
        jinja
    }

    /// With `is_lenient`, an undefined value is no error.
    pub(crate) fn shared(self, is_lenient: bool) -> &'static Environment<'static> {
        static ALL: LazyLock<[[Environment<'static>; 2]; 3]> = LazyLock::new(|| {
            [Flavour::Jinja2, Flavour::ExtraCurly, Flavour::OutputFormat].map(|flavour| {
                [UndefinedBehavior::Strict, UndefinedBehavior::Chainable]
                    .map(|undefined| flavour.environment(undefined))
            })
        });
        &ALL[self as usize][usize::from(is_lenient)]
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Template<'a> {
    pub(crate) source: &'a str,
    pub(crate) flavour: Flavour,
    pub(crate) is_lenient: bool,
}

/// Why a template could not be rendered.
#[derive(Debug)]
pub(crate) struct TemplateError {
    pub(crate) line: Option<u32>,
    pub(crate) cause: String,
}

impl From<Error> for TemplateError {
    fn from(error: Error) -> Self {
        let cause = error
            .detail()
            .map_or_else(|| error.kind().to_string(), str::to_owned);
        let part = error
            .range()
            .and_then(|range| error.template_source()?.get(range));
        Self {
            line: error.line().and_then(|line| line.try_into().ok()),
            cause: part.map_or(cause.clone(), |part| {
                format!("{cause}, at `{}`", trimtab_schemas::limits::clip(part, 200))
            }),
        }
    }
}

impl<'a> Template<'a> {
    pub(crate) fn new(source: &'a str, flavour: Flavour) -> Self {
        Self {
            source,
            flavour,
            is_lenient: false,
        }
    }

    /// Renders the template. Its calls of `vault` and `yesterday` are answered by `lookups`.
    pub(crate) fn render(
        &self,
        variables: &Value,
        lookups: &Arc<Lookups>,
    ) -> Result<String, TemplateError> {
        // As in qontract-reconcile, a function hides a variable of the same name.
        let context = merge_maps([
            variables.clone(),
            lookups.functions(variables),
            filters::functions(),
        ]);
        let source = rewritten(self.source, self.flavour);
        Ok(self
            .flavour
            .shared(self.is_lenient)
            .render_str(&source, context)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_that_keeps_doubling_is_refused() {
        let source =
            "{% set l = [] %}{% for i in range(40) %}{% set _ = l.append(l) %}{% endfor %}";
        let rendered =
            Template::new(source, Flavour::Jinja2).render(&Value::from(()), &Lookups::on_trial());
        assert!(
            rendered
                .unwrap_err()
                .cause
                .contains("may add 1000000 values")
        );
    }

    #[test]
    fn every_template_gives_what_qontract_reconcile_gives() {
        let mut wrong = Vec::new();
        for line in include_str!("../../../tests/vectors/templates.jsonl").lines() {
            let vector: serde_json::Value = line.parse().unwrap();
            let flavour = if vector["extra_curly"] == true {
                Flavour::ExtraCurly
            } else {
                Flavour::Jinja2
            };
            let variables = python::from_json(vector["variables"].as_str().unwrap()).unwrap();
            let ours = Template::new(vector["template"].as_str().unwrap(), flavour)
                .render(&variables, &Lookups::on_trial());
            // What trimtab lacks must be an error, and never another text.
            let expected = vector["text"]
                .as_str()
                .filter(|_| vector["is_lacking"] != true);
            if ours.as_deref().ok() != expected {
                wrong.push(format!(
                    "{}: {ours:?}, not {}",
                    vector["template"], vector["text"]
                ));
            }
        }
        assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    }
}
