//! What trimtab needs to know of one folder's configuration: variables, modules, backend and the
//! files that it reads.

use std::collections::BTreeMap;
use std::path::Path;

use hcl::edit::expr::{Expression, FuncCall};
use hcl::edit::template::Element;
use hcl::edit::visit::{self, Visit};
use hcl::eval::{Context, Evaluate};
use serde_json::{Map, Value};
use trimtab_schemas::terraform::Backend;

use crate::{Location, Problem};

const BLOCKS_READ: [&str; 4] = ["terraform", "variable", "module", "locals"];
/// How long a chain of locals is followed to find a backend's settings.
const MOST_LOCAL_STEPS: usize = 8;

/// One folder's configuration. Values are in Terraform's JSON syntax, so an expression is text with
/// `${…}`.
#[derive(Debug, Default)]
pub(super) struct Config {
    /// Maps each variable to its default, or to null.
    pub(super) variables: Map<String, Value>,
    locals: Map<String, Value>,
    /// By the module call's name: its source, and where that is written.
    pub(super) sources: BTreeMap<String, (String, Location)>,
    /// The folder's `backend` block. A `cloud` block counts as a backend of type `cloud`.
    pub(super) backend: Option<Backend>,
    /// The fixed paths that functions such as `file` are called with.
    pub(super) paths_read: Vec<PathRead>,
}

#[derive(Debug, PartialEq)]
pub(super) enum PathRead {
    FromModule(String),
    FromRoot(String),
}

/// Decodes a file as leniently as Terraform, which accepts any bytes in a comment, such as a
/// Latin-1 letter, but does not accept UTF-16.
fn decode(file: &Path, content: &[u8]) -> Result<String, Problem> {
    if content.contains(&0) {
        return Err(
            Location::whole(file).problem("Terraform reads only UTF-8; save the file as UTF-8")
        );
    }
    Ok(String::from_utf8_lossy(content)
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        + "\n")
}

fn parse_json(file: &Path, text: &str) -> Result<Value, Problem> {
    serde_json::from_str(text)
        .map_err(|error| Location::whole(file).at(error.line() as u32).problem(error))
}

fn parse_hcl(file: &Path, text: &str) -> Result<hcl::edit::structure::Body, Problem> {
    hcl::edit::parser::parse_body(text).map_err(|error| {
        let cause = format!("invalid Terraform: {}", error.message());
        Location::whole(file)
            .at(error.location().line() as u32)
            .problem(cause)
    })
}

fn as_json(file: &Path, body: hcl::edit::structure::Body) -> Result<Value, Problem> {
    serde_json::to_value(hcl::Value::from(hcl::Body::from(body)))
        .map_err(|error| Location::whole(file).problem(error))
}

fn is_json(file: &Path) -> bool {
    file.extension()
        .is_some_and(|extension| extension == "json")
}

/// The values that a tfvars file sets.
pub(super) fn variable_values(file: &Path, content: &[u8]) -> Result<Map<String, Value>, Problem> {
    let text = decode(file, content)?;
    let values = if is_json(file) {
        parse_json(file, &text)?
    } else {
        as_json(file, parse_hcl(file, &text)?)?
    };
    Ok(entries(&values)
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect())
}

/// The blocks in `value`. JSON syntax has one block as an object, and several as a list of objects.
fn blocks(value: &Value) -> impl Iterator<Item = &Map<String, Value>> {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
        .iter()
        .filter_map(Value::as_object)
}

fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    blocks(value).flatten().filter(|(name, _)| *name != "//")
}

fn entry<'a>(value: &'a Value, name: &'a str) -> impl Iterator<Item = &'a Value> {
    blocks(value).filter_map(move |block| block.get(name))
}

impl Config {
    /// Adds one file's blocks. Add files in the order of [`files_in_order`](trimtab_schemas::terraform::files_in_order).
    pub(super) fn add(&mut self, file: &Path, content: &[u8]) -> Result<(), Problem> {
        let text = decode(file, content)?;
        let document = if is_json(file) {
            parse_json(file, &text)?
        } else {
            let body = parse_hcl(file, &text)?;
            self.visit_body(&body);
            let wanted = body
                .into_blocks()
                .filter(|block| BLOCKS_READ.contains(&block.ident.as_str()));
            as_json(file, wanted.collect())?
        };
        for (name, block) in entry(&document, "variable").flat_map(entries) {
            let default = self.variables.entry(name).or_insert(Value::Null);
            *default = entry(block, "default").next().unwrap_or(default).clone();
        }
        let owned = |(name, value): (&String, &Value)| (name.clone(), value.clone());
        self.locals
            .extend(entry(&document, "locals").flat_map(entries).map(owned));
        for (name, block) in entry(&document, "module").flat_map(entries) {
            if let Some(source) = entry(block, "source").find_map(Value::as_str) {
                let line = (1..)
                    .zip(text.lines())
                    .find(|(_, line)| line.contains(&format!("\"{source}\"")));
                let location = Location {
                    line: line.map(|(number, _)| number),
                    ..Location::whole(file)
                };
                self.sources
                    .insert(name.clone(), (source.to_owned(), location));
            }
        }
        for settings in entry(&document, "terraform") {
            let backends = entry(settings, "backend")
                .flat_map(entries)
                .map(|(kind, block)| (kind.as_str(), block));
            if let Some((kind, block)) = backends
                .chain(entry(settings, "cloud").map(|block| ("cloud", block)))
                .last()
            {
                self.backend = Some(Backend {
                    kind: kind.to_owned(),
                    settings: entries(block).map(owned).collect(),
                });
            }
        }
        Ok(())
    }

    /// Evaluates the variables and locals in `text`, which OpenTofu allows in a backend's settings
    /// and a module's source. Returns `None` if `text` needs more than `variables` and the
    /// defaults, such as a function.
    pub(super) fn evaluate(&self, text: &str, variables: &Map<String, Value>) -> Option<String> {
        if !text.contains("${") {
            return Some(text.to_owned());
        }
        let render = |text: &str, context: &Context<'_>| {
            text.parse::<hcl::Template>().ok()?.evaluate(context).ok()
        };
        let mut context = Context::new();
        let mut known = self.variables.clone();
        known.extend(variables.clone());
        context.declare_var("var", to_hcl(&known.into(), &|text| Some(text.to_owned()))?);
        for _ in 0..MOST_LOCAL_STEPS {
            let locals = to_hcl(&self.locals.clone().into(), &|text| render(text, &context))?;
            context.declare_var("local", locals);
        }
        render(text, &context)
    }
}

/// Converts JSON to an HCL value. Nulls, references and text that cannot be rendered are left out,
/// so that an expression which uses one fails.
fn to_hcl(value: &Value, render: &dyn Fn(&str) -> Option<String>) -> Option<hcl::Value> {
    Some(match value {
        Value::Null => return None,
        Value::Object(map) if trimtab_schemas::Reference::read(map).is_some() => return None,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number.to_string().into(),
        // Locals that repeat each other could otherwise grow without bound.
        Value::String(text) => render(text)
            .filter(|text| text.len() <= trimtab_schemas::limits::BACKEND_BYTES)?
            .into(),
        Value::Array(items) => items
            .iter()
            .map(|item| to_hcl(item, render))
            .collect::<Option<Vec<_>>>()?
            .into(),
        Value::Object(map) => hcl::Value::Object(
            map.iter()
                .filter_map(|(name, item)| Some((name.clone(), to_hcl(item, render)?)))
                .collect(),
        ),
    })
}

impl Visit for Config {
    fn visit_func_call(&mut self, call: &FuncCall) {
        let name = call.name.name.as_str();
        if name.starts_with("file") || name == "templatefile" {
            self.paths_read
                .extend(call.args.iter().next().and_then(fixed_path));
        }
        visit::visit_func_call(self, call);
    }
}

/// Reads `"x"`, `"${path.module}/x"`, `"${path.root}/x"` and `"${path.cwd}/x"`.
fn fixed_path(argument: &Expression) -> Option<PathRead> {
    if let Some(text) = argument.as_str() {
        return Some(PathRead::FromRoot(text.to_owned())).filter(|_| !text.starts_with(['/', '~']));
    }
    let parts = Vec::from_iter(argument.as_string_template()?.iter());
    let [Element::Interpolation(start), Element::Literal(rest)] = parts[..] else {
        return None;
    };
    let rest = rest.strip_prefix('/')?.to_owned();
    match start.expr.to_string().trim() {
        "path.module" => Some(PathRead::FromModule(rest)),
        "path.root" | "path.cwd" => Some(PathRead::FromRoot(rest)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use trimtab_schemas::terraform::{ToolName, files_in_order};

    use serde_json::json;

    use super::*;

    fn read(name: &str, text: &str) -> Result<Config, Problem> {
        let mut config = Config::default();
        config
            .add(Path::new(name), text.as_bytes())
            .map(|()| config)
    }

    #[test]
    fn comments_heredocs_and_windows_files_hide_nothing_and_invent_nothing() {
        let text = r#"# module "old" { source = "../old" }
/* backend "gcs" {} */
terraform { required_version = ">= 1" }
terraform {
  backend s3 {
    bucket = "b"
    assume_role = { role_arn = "r" }
  }
}
variable size { type = object({ a = optional(string, "x") }) }
locals {
  text = <<-EOT
    module "quoted" { source = "../quoted" }
  EOT
  page = [for name in var.size : templatefile("${path.module}/../page.tpl", { a = file("../key"), b = file(name) })]
}
module "app" {
  source = "../app" // shared
}"#;
        for text in [
            text.to_owned(),
            format!("\u{feff}{}", text.replace('\n', "\r\n")),
        ] {
            let config = read("main.tf", &text).unwrap();
            let sources = Vec::from_iter(
                config
                    .sources
                    .values()
                    .map(|(source, at)| (source.as_str(), at.line)),
            );
            assert_eq!(sources, [("../app", Some(18))]);
            assert_eq!(
                json!(config.backend),
                json!({"s3": {"bucket": "b", "assume_role": {"role_arn": "r"}}})
            );
            assert_eq!(json!(config.variables), json!({"size": null}));
            let paths = [
                PathRead::FromModule("../page.tpl".into()),
                PathRead::FromRoot("../key".into()),
            ];
            assert_eq!(config.paths_read, paths);
        }
    }

    #[test]
    fn json_syntax_is_read_and_a_backends_variables_are_evaluated() {
        let text = json!({
            "variable": [{"env": {"default": "dev"}}, {"name": {}}],
            "locals": {"key": "${local.prefix}/${var.name}", "prefix": "state/${var.env}"},
            "terraform": [{"backend": {"s3": {"//": "a comment", "key": "${local.key}"}}}],
        });
        let config = read("main.tf.json", &text.to_string()).unwrap();
        assert_eq!(
            json!(config.backend),
            json!({"s3": {"key": "${local.key}"}})
        );
        let key = |name: Value| {
            config.evaluate("${local.key}", json!({"name": name}).as_object().unwrap())
        };
        assert_eq!(key(json!("db")).as_deref(), Some("state/dev/db"));
        assert_eq!(key(json!({"$secret": "s", "field": "f"})), None);
    }

    #[test]
    fn invalid_or_too_deep_code_is_an_error_with_its_line() {
        for second_line in ["b = ".to_owned(), format!("b = {}", "[".repeat(100_000))] {
            let reading = std::thread::Builder::new()
                .stack_size(8 << 20)
                .spawn(move || read("main.tf", &format!("a = 1\n{second_line}")).map(drop));
            assert_eq!(
                reading.unwrap().join().unwrap().unwrap_err().location.line,
                Some(2)
            );
        }
    }

    #[test]
    fn overrides_come_last_and_a_tofu_file_hides_its_twin() {
        let names = [
            "a_override.tf",
            "b.tf",
            "b.tofu",
            "c.tf.json",
            ".d.tf",
            "e.tfvars",
        ]
        .map(str::to_owned);
        assert_eq!(
            files_in_order(&names, None),
            ["b.tofu", "c.tf.json", "a_override.tf"]
        );
        assert_eq!(
            files_in_order(&names, Some(ToolName::Terraform)),
            ["b.tf", "c.tf.json", "a_override.tf"]
        );
    }

    #[test]
    fn keys_that_are_no_text_and_comments_that_are_no_utf_8_are_read() {
        let text = b"# caf\xe9\nvariable \"ports\" { default = {80 = \"http\", true = 1.5, (a.b) = null} }";
        let mut config = Config::default();
        config.add(Path::new("main.tf"), text).unwrap();
        assert_eq!(config.variables["ports"]["80"], "http");
        let values = variable_values(Path::new("a.tfvars"), b"ports = {443 = 2}").unwrap();
        assert_eq!(values["ports"]["443"], 2);
    }
}
