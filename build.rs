//! Turns the known errors, the distributions and their advice into static data, so that the program neither parses nor holds them.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use toml::{Table, Value};

const FOLDER: &str = "src/rules/known_errors";
const DISTRIBUTIONS: &str = "src/formats/distributions.toml";
const PLATFORMS: &str = "src/rules/shared/platforms.toml";

fn main() -> Result<(), Box<dyn Error>> {
    for path in [FOLDER, DISTRIBUTIONS, PLATFORMS] {
        println!("cargo::rerun-if-changed={path}");
    }
    let mut paths =
        fs::read_dir(FOLDER)?.map(|file| Ok(file?.path())).collect::<std::io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|it| it == "toml"));
    paths.sort();
    generate("known_errors.rs", &paths, "Entry", entry_field)?;
    generate("platforms.rs", &[PLATFORMS.into()], "Platform", plain_field)?;
    generate("distributions.rs", &[DISTRIBUTIONS.into()], "Distribution", distribution_field)
}

/// Writes a slice of `kind`, with one for each table of the files' arrays.
fn generate(
    name: &str,
    paths: &[PathBuf],
    kind: &str,
    field: fn(&str, &Value) -> Option<String>,
) -> Result<(), Box<dyn Error>> {
    let mut code = String::from("&[\n");
    for path in paths {
        let file: Table = (fs::read_to_string(path)?.parse())
            .map_err(|error| format!("{}: {error}", path.display()))?;
        for row in file.values().filter_map(Value::as_array).flatten() {
            let fields = row.as_table().into_iter().flatten();
            let fields: String = fields.filter_map(|(key, value)| field(key, value)).collect();
            writeln!(code, "{kind} {{ {fields}..{kind}::EMPTY }},")?;
        }
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join(name), code + "]")?)
}

fn plain_field(key: &str, value: &Value) -> Option<String> {
    Some(format!("{key}: {}, ", literal(value)))
}

fn distribution_field(key: &str, value: &Value) -> Option<String> {
    match key {
        "kubelet" => Some(format!("kubelet: Runs::{}, ", variant(value))),
        _ => plain_field(key, value),
    }
}

/// An unknown key, rule or severity becomes an error of the compiler's.
fn entry_field(key: &str, value: &Value) -> Option<String> {
    Some(match key {
        "samples" | "near_misses" => return None,
        "rule" => format!("rule: Some(Id::{}), ", variant(value)),
        "severity" => format!("severity: Severity::{}, ", variant(value)),
        "why" => format!("cause: {}, ", literal(value)),
        _ => format!("{key}: {}, ", literal(value)),
    })
}

fn variant(name: &Value) -> String {
    let words = name.as_str().unwrap_or_default().split('-');
    let words = words.filter_map(|word| word.split_at_checked(1));
    words.map(|(first, rest)| first.to_uppercase() + rest).collect()
}

fn literal(value: &Value) -> String {
    let list = |items: Vec<String>| format!("&[{}]", items.join(", "));
    match value {
        Value::String(text) => format!("{text:?}"),
        Value::Integer(number) => number.to_string(),
        Value::Boolean(flag) => flag.to_string(),
        Value::Array(items) => list(items.iter().map(literal).collect()),
        Value::Table(pairs) => list(
            pairs.iter().map(|(key, value)| format!("({key:?}, {})", literal(value))).collect(),
        ),
        other => format!("{other:?}"),
    }
}
