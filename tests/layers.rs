//! Imports point one way, as docs/architecture.md says.

const LAYERS: [&[&str]; 10] = [
    &["formats"],
    &["model", "config"],
    &["rules"],
    &["track"],
    &["state"],
    &["cluster"],
    &["observe"],
    &["repair"],
    &["report"],
    &["daemon", "cli"],
];
const PURE: [&str; 4] = ["formats", "model", "rules", "track"];

/// The code of a module's files, without their tests.
fn sources(module: &str) -> Vec<(String, String)> {
    let paths =
        glob::glob(&format!("{}/src/{module}/**/*.rs", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let paths = paths
        .map(|path| path.unwrap().display().to_string())
        .filter(|path| !path.ends_with("/tests.rs"));
    let code = |text: String| text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned();
    let sources: Vec<_> =
        paths.map(|path| (path.clone(), code(std::fs::read_to_string(path).unwrap()))).collect();
    assert!(!sources.is_empty(), "no files in {module}");
    sources
}

#[test]
fn no_module_imports_one_above_it() {
    for (height, layer) in LAYERS.iter().enumerate() {
        for (path, code) in layer.iter().flat_map(|module| sources(module)) {
            for above in LAYERS[height + 1..].concat() {
                assert!(!code.contains(&format!("crate::{above}")), "{path} imports {above}");
            }
        }
    }
}

#[test]
fn pure_modules_read_no_clock_and_no_file() {
    for (path, code) in PURE.into_iter().flat_map(sources) {
        for impure in ["::now()", "std::fs", "std::process", "tokio::", ".exists()", ".metadata()"]
        {
            assert!(!code.contains(impure), "{path} uses {impure}");
        }
    }
}
