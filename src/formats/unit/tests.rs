use std::path::Path;

use super::loaded::{LoadedCommand, Properties, Property};
use super::spawn::{Inputs, Source};
use super::*;
use crate::formats::env_file;

const FRAGMENT: &str = "[Service]\nExecStart=/usr/bin/kubelet $ARGS\n";

fn read_on(systemd_version: u32, files: &[&str]) -> Definition {
    let unit_name = "kubelet.service".to_owned();
    let context =
        Context { unit_name, systemd_version, aliases: Some(Arc::default()), ..Context::default() };
    let paths = ["kubelet.service", "10-a.conf"].map(Path::new);
    let files: Vec<_> = paths.into_iter().zip(files.iter().map(|text| text.as_bytes())).collect();
    Definition::read(&context, &files)
}

fn with(lines: &str) -> Definition {
    read_on(257, &[FRAGMENT, &format!("[Service]\n{lines}\n")])
}

fn changed_keys(old: &str, new: &str) -> Vec<String> {
    with(new).changes_since(&with(old)).into_iter().map(|change| change.key).collect()
}

#[test]
fn equal_meaning_is_no_change() {
    for (old, new) in [
        ("Delegate=true", "Delegate = yes"),
        ("RestartSec=90", "RestartSec=1min 30s"),
        ("MemoryMax=1G", "MemoryMax=1024M"),
        ("LimitNOFILE=1024", "LimitNOFILE=1024:1024"),
        ("TimeoutSec=0", "TimeoutStartSec=infinity\nTimeoutStopSec=0"),
        ("Environment=A=1 B=2", "Environment=\"B=2\"\nEnvironment=A='1'"),
        ("Environment=A=1\nEnvironment=", ""),
        ("ReadWriteDirectories=/a /b", "ReadWritePaths=/b\nReadWritePaths=/a"),
        ("StartLimitInterval=0", "[Unit]\nStartLimitIntervalSec=0"),
        ("Restart=no\nRestart=always", "Restart=always\nRestart=sometimes"),
        ("KillSignal=15\nType=simple\nNice=0\nPrivateTmp=false", ""),
        ("ExecStart=\nExecStart=/usr/bin/kubelet \\\n  \"$ARGS\"", ""),
        ("X-Own=1\nNonsense=1\n[Install]\nWantedBy=multi-user.target", "# comment"),
        ("Environment=A=%h/one", "Environment=A=/root/one"),
    ] {
        assert_eq!(changed_keys(old, new), [""; 0], "{old} to {new}");
    }
}

#[test]
fn changes_say_whether_a_restart_is_needed() {
    for (old, new, key, restart) in [
        ("Environment=A=1", "Environment=A=2", "Environment=A", true),
        ("LimitNOFILE=1024", "", "LimitNOFILE", true),
        ("", "CapabilityBoundingSet=", "CapabilityBoundingSet", true),
        ("", "ExecStart=\nExecStart=/usr/bin/kubelet", "ExecStart", true),
        ("", "ExecStartPre=/bin/true", "ExecStartPre", false),
        ("", "MemoryMax=1G", "MemoryMax", false),
        ("", "[Unit]\nDescription=New", "Description", false),
        ("", "[Unit]\nAfter=crio.service", "After", false),
    ] {
        assert_eq!(changed_keys(old, new), [key]);
        assert_eq!(needs_restart(key), restart, "{key}");
    }
}

#[test]
fn ignored_lines_come_with_their_fix() {
    for (drop_in, line, fix) in [
        ("Environment=A=1", 1, "put [Service] above it"),
        ("[Unit]\nEnvironment=A=1", 2, "move it to [Service]"),
        ("[Service]\nStartLimitIntervalSec=0", 2, "move it to [Unit]"),
        ("[service]\nEnvironment=A=1\nUser=a", 1, "write [Service]"),
        ("[Service]\nEnviroment=A=1", 2, "write Environment="),
        ("[Service]\nKUBELET_ARGS=--v=2", 2, "set variables with Environment="),
        ("[Service]\nEnvironment A", 2, "Key=value"),
        ("[Service]\nEnvironment=A=--x --y", 2, "Environment=\"A=...\""),
        ("[Service]\nEnvironment=export A=1", 2, "remove export"),
        ("[Service]\nEnvironment=A=1 \\\n \"B=2", 3, "close the quote"),
        ("[Service]\nEnvironment=P=http://u:p%40x@proxy", 2, "write %%"),
        ("[Service]\nRestart=alway", 2, "write always"),
        ("[Service]\nRestart=always\nRestart=", 3, "write the value"),
        ("[Service]\nMemoryMax=2Gi", 2, "512M"),
        ("[Service]\nLimitNOFILE=1024 # more", 2, "move the comment"),
        ("[Service]\nExecStop=/bin/stop # gently", 2, "move the comment"),
        ("[Service]\nEnvironmentFile=kubelet.env", 2, "from /"),
        ("[Service]\nExecStop=/bin/stop \\ \n --a \\\n --b", 2, "remove the space"),
        ("[Service]\nExecStop=/bin/stop --a \\\nRestart=always", 3, "remove the backslash"),
        ("[Service]\nExecStop=/bin/stop\n --a=1", 3, "with a backslash"),
        ("[Service] # mine\nUser=a", 1, "only [Name]"),
    ] {
        let definition = read_on(257, &[FRAGMENT, drop_in]);
        let [ignored] = definition.ignored.as_slice() else { panic!("{drop_in}: {definition:#?}") };
        assert!(ignored.origin.line == line && ignored.fix.contains(fix), "{drop_in}: {ignored:?}");
        assert_eq!(definition.refusals, []);
    }
}

#[test]
fn harmless_lines_are_not_reported() {
    for (version, lines) in [
        (247, "RestartSteps=3\nType=notify-reload"),
        (257, "Environment=A=1 # it's a note"),
        (257, "Restart=no\nRestart=\nRestart=always"),
        (257, "X-Own=1\n[X-Tool]\nUser=a\n[Container]\nImage=a"),
        (257, "ExecStop=/bin/sh -c 'stop' # gently"),
        (260, "SomethingNew=yes\nProtectHome=something-new\nEnvironment=A=%z"),
    ] {
        assert_eq!(
            read_on(version, &[FRAGMENT, &format!("[Service]\n{lines}")]).ignored,
            [],
            "{lines}"
        );
    }
    assert_eq!(read_on(260, &[FRAGMENT, "[Service]\nEnviroment=A=1"]).ignored.len(), 1);
}

#[test]
fn refusals_name_the_line_to_blame() {
    for (files, place) in [
        (&[FRAGMENT, "[Service]\nExecStart=/bin/other"][..], "10-a.conf:2"),
        (&[FRAGMENT, "[Service]\n\nExecStart="], "10-a.conf:3"),
        (&[FRAGMENT, "[Service]\nType=oneshot\nRestart=always"], "10-a.conf:3"),
        (&["[Service]\nExecStart=bin/kubelet"], "kubelet.service:2"),
        (&["[Service]\nExecStart=/bin/kubelet \"--a"], "kubelet.service:2"),
        (&["[Unit]\nDescription=Nothing"], "kubelet.service:1"),
    ] {
        let places: Vec<_> =
            read_on(257, files).refusals.iter().map(|refusal| refusal.origin.to_string()).collect();
        assert_eq!(places, [place], "{files:?}");
    }
}

#[test]
fn a_fatal_line_in_a_drop_in_ends_only_that_file() {
    let definition = with("Nice=1\nExecStop=bin/stop\nUser=a");
    assert!(
        definition.refusals.is_empty() && definition.ignored[0].why.contains("rest of the file")
    );
    assert!(definition.value("Nice").is_some() && definition.value("User").is_none());
}

#[test]
fn an_oversized_file_gives_no_verdict() {
    let definition = read_on(257, &[&"x\n".repeat(MAX_FILE_BYTES)]);
    assert!(definition.uncertain.is_some() && definition.refusals.is_empty());
    assert_eq!(definition.changes_since(&with("")), []);
}

#[test]
fn the_loaded_unit_shows_removed_settings_and_added_dependencies() {
    let properties = |pairs: Vec<(&str, Property)>| -> Properties {
        assert!(pairs.iter().all(|(name, _)| loaded::is_compared(name)));
        pairs.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    };
    let argv = vec!["/usr/bin/kubelet".to_owned(), "$ARGS".to_owned()];
    let command = LoadedCommand { path: argv[0].clone(), argv, ..LoadedCommand::default() };
    let unit = properties(vec![
        ("ExecStart", Property::Commands(vec![command])),
        ("Environment", Property::Texts(vec!["GONE=1".to_owned()])),
        ("LimitNOFILE", Property::Unsigned(9)),
        ("LimitNOFILESoft", Property::Unsigned(9)),
        ("After", Property::Texts(vec!["basic.target".to_owned()])),
    ]);
    let manager = properties(vec![
        ("DefaultLimitNOFILE", Property::Unsigned(4096)),
        ("DefaultLimitNOFILESoft", Property::Unsigned(1024)),
    ]);
    let changes = with("[Unit]\nAfter=crio.service").changes_from_loaded(&unit, &manager);
    let changes: Vec<_> =
        changes.iter().map(|c| (c.key.as_str(), c.old.as_deref(), c.new.as_deref())).collect();
    assert_eq!(
        changes,
        [
            ("Environment=GONE", Some("1"), None),
            ("LimitNOFILE", Some("9"), None),
            ("After", None, Some("crio.service"))
        ]
    );
}

#[test]
fn arguments_lead_back_to_the_line_that_supplied_them() {
    let definition =
        with("Environment=ARGS=--old\nExecStart=\nExecStart=/bin/k $ARGS \\\n --own $MAINPID");
    let file = env_file::read(Path::new("env"), b"\nARGS=--a 'b c'\n", 257);
    let inputs = Inputs::from_definition(&definition);
    let environment = inputs.environment(&Properties::new(), [&file]);
    let variable = &environment.variables["ARGS"];
    assert_eq!(
        (variable.source, variable.beaten.as_ref().unwrap().value.as_str()),
        (Source::File, "--old")
    );

    let arguments = environment.expand(&inputs.programs[0]);
    let shown = arguments.iter().map(|a| {
        format!("{} {:?} {} {}", a.value, a.variable, a.origin.as_ref().unwrap(), a.known)
    });
    assert_eq!(
        shown.collect::<Vec<_>>(),
        [
            "/bin/k None 10-a.conf:4 true",
            "--a Some(\"ARGS\") env:2 true",
            "b c Some(\"ARGS\") env:2 true",
            "--own None 10-a.conf:5 true",
            "$MAINPID None 10-a.conf:5 false",
        ]
    );
}

#[test]
fn no_text_panics_or_differs_from_itself() {
    let names: Vec<_> = keys::names().collect();
    let pieces: Vec<_> = "\\|\"|'|%|%i|%I|$|${|}| |\n|\r|\0|é|\u{feff}|[|]|#|;|-|@|~|:|.|/|=|1|99999999999999999999|E|y|\\x|\\u|‰".split('|').collect();
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let value: String = (0..rng.usize(..8)).map(|_| *rng.choice(&pieces).unwrap()).collect();
        let key = *rng
            .choice(&[*rng.clone().choice(&names).unwrap(), "ExecStart", "Environment"])
            .unwrap();
        let text = format!("[{:?}]\n{key}={value}", keys::home_of(key).unwrap());
        let version = *rng.choice(&[219, 239, 247, 257, 260]).unwrap();
        let definition = read_on(version, &[FRAGMENT, &text]);
        assert_eq!(definition.changes_since(&definition), []);
        let inputs = Inputs::from_definition(&definition);
        let file = env_file::read(Path::new("env"), format!("ARGS={value}").as_bytes(), version);
        let environment = inputs.environment(&Properties::new(), [&file]);
        assert!(
            inputs
                .programs
                .iter()
                .flat_map(|program| environment.expand(program))
                .all(|a| !a.value.contains('\0'))
        );
    }
}

/// A newer systemd may know these keys, so they add no complaint that would end the search.
#[test]
fn only_the_first_unknown_keys_are_searched_for_a_near_miss() {
    let complaints = [MAX_IGNORED - 1, MAX_IGNORED].map(|count| {
        let text = format!("[Service]\n{}Enviroment=A=1\n", "FromTheFuture=1\n".repeat(count));
        read_on(NEWEST_KNOWN + 1, &[FRAGMENT, &text]).ignored.len()
    });
    assert_eq!(complaints, [1, 0]);
}
