//! Properties from a node's systemd, by way of `busctl`.

use nodemend::formats::unit::loaded::{LoadedCommand, Properties, Property};
use serde_json::{Value, from_value};

use crate::support::node::Node;

const MANAGER: &str = "/org/freedesktop/systemd1";

pub fn manager(node: &Node) -> Properties {
    get_all(node, MANAGER).remove(0)
}

pub fn units(node: &Node, names: &[&str]) -> Vec<Properties> {
    let escape = |c: char| {
        if c.is_ascii_alphanumeric() { c.to_string() } else { format!("_{:02x}", u32::from(c)) }
    };
    let path =
        |name: &&str| format!("{MANAGER}/unit/{} ", name.chars().map(escape).collect::<String>());
    let units = get_all(node, &names.iter().map(path).collect::<String>());
    assert_eq!(units.len(), names.len());
    units
}

fn get_all(node: &Node, paths: &str) -> Vec<Properties> {
    let replies = node.sh(&format!(
        "for path in {paths}; do
            busctl --json=short call org.freedesktop.systemd1 $path org.freedesktop.DBus.Properties GetAll s ''
        done"
    ));
    let properties = |reply: &str| {
        let reply: Value = serde_json::from_str(reply).expect("JSON from busctl");
        let all = reply["data"][0].as_object().expect("properties");
        all.iter().filter_map(|(name, variant)| Some((name.clone(), property(variant)?))).collect()
    };
    replies.lines().map(properties).collect()
}

fn property(variant: &Value) -> Option<Property> {
    let data = variant["data"].clone();
    let command = |fields: &Value| LoadedCommand {
        path: from_value(fields[0].clone()).expect("a path"),
        argv: from_value(fields[1].clone()).expect("arguments"),
        ignore_failure: fields[2] == true,
        flags: from_value(fields[2].clone()).unwrap_or_default(),
    };
    Some(match variant["type"].as_str()? {
        "b" => Property::Bool(data.as_bool()?),
        "i" | "x" => Property::Signed(data.as_i64()?),
        "u" | "t" => Property::Unsigned(data.as_u64()?),
        "s" => Property::Text(from_value(data).ok()?),
        "as" => Property::Texts(from_value(data).ok()?),
        "a(sb)" => Property::Files(from_value(data).ok()?),
        "a(sasbttttuii)" | "a(sasasttttuii)" => {
            Property::Commands(data.as_array()?.iter().map(command).collect())
        }
        _ => return None,
    })
}
