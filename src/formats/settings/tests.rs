use super::*;

fn describe(old: Result<Settings, SyntaxError>, new: Result<Settings, SyntaxError>) -> Vec<String> {
    let side = |value: Option<String>| value.unwrap_or("-".into());
    let changes = changes(&old.unwrap(), &new.unwrap()).into_iter();
    changes.map(|c| format!("{} {} {} {:?}", c.key, side(c.old), side(c.new), c.line)).collect()
}

fn command_changes(old: &str, new: &str) -> Vec<String> {
    let manifest = |words: &str| {
        let words: String = words.split(' ').map(|word| format!("\n    - '{word}'")).collect();
        from_manifest(format!("spec:\n  containers:\n  - name: c\n    command:{words}").as_bytes())
    };
    describe(manifest(old), manifest(new))
}

#[test]
fn spelling_makes_no_difference() {
    let yaml = from_yaml(b"# note\nb: {on: yes}\na:\n- 'x'\n- 0x10\nc: ~\n");
    assert!(describe(yaml, from_yaml(br#"{"a": ["x", 16], "b": {"true": true}}"#)).is_empty());
    let toml = from_toml(b"\xef\xbb\xbf[a.\"b.c\"] # note\r\nd = 0x10\r\n[empty]\r\n");
    assert!(describe(toml, from_toml(b"a.'b.c' = {d = 1_6}")).is_empty());
}

#[test]
fn toml_changes_have_keys_and_lines() {
    let old = from_toml(b"disabled_plugins = []\n[plugins.'io.cri']\nsystemd = false\ngone = 1");
    let new = from_toml(b"disabled_plugins = ['cri']\n\n[plugins.'io.cri']\nsystemd = true");
    let expected = [
        "disabled_plugins [] [cri] Some(1)",
        "plugins.\"io.cri\".gone 1 - None",
        "plugins.\"io.cri\".systemd false true Some(4)",
    ];
    assert_eq!(describe(old, new), expected);
    assert_eq!(from_toml(b"a = 1\nb = \n").unwrap_err().line, 2);
}

#[test]
fn flags_are_keyed_by_name() {
    assert_eq!(
        command_changes("run --a=1 --cidr=10.0.0.0/8", "run --cidr=10.1.0.0/16 --a=1"),
        ["spec.containers[c].command[--cidr] 10.0.0.0/8 10.1.0.0/16 Some(6)"]
    );
}

#[test]
fn every_change_of_meaning_shows() {
    for (old, new) in [
        ("run --a=1 --a=2", "run --a=2 --a=1"),
        ("run --a=false", "run --a false"),
        ("run --a", "run --a="),
        ("run x y", "run y x"),
        ("wrap --a=1 run", "wrap run --a=1"),
        ("run --n -1 --m -2", "run --n -2 --m -1"),
    ] {
        assert!(!command_changes(old, new).is_empty(), "{old} => {new}");
    }
}

#[test]
fn named_items_move_freely_unless_their_order_counts() {
    let swapped = |list: &str| {
        let spec = |items| from_manifest(format!("spec: {{{list}: [{items}]}}").as_bytes());
        describe(spec("{name: a}, {name: b}"), spec("{name: b}, {name: a}"))
    };
    assert!(swapped("volumes").is_empty());
    assert_eq!(swapped("initContainers"), ["spec.initContainers.order [a, b] [b, a] Some(1)"]);
}

#[test]
fn refuses_keys_that_multiply() {
    let children: String = (0..2000).map(|n| format!("k{n}: 1, ")).collect();
    let text = format!("a: [{{name: {}, {children}}}]", "x".repeat(100_000));
    assert!(!from_manifest(text.as_bytes()).unwrap_err().certain);
}
