//! Each incident gives its findings, however it was pasted.

use crate::support::{FLAG_ERROR, ORDINARY, line, of, run};

struct Incident {
    name: &'static str,
    outline: String,
    text: &'static str,
}

fn incidents() -> impl Iterator<Item = Incident> {
    include_str!("incidents.txt").split("@@ ").skip(1).map(|section| {
        let (name, rest) = section.split_once("\n=>").unwrap();
        let (outline, text) = rest.split_once('\n').unwrap();
        let mut findings: Vec<_> = outline.trim().split("; ").collect();
        findings.sort_unstable();
        Incident { name, outline: findings.join("; "), text }
    })
}

#[track_caller]
pub fn survive<T: AsRef<[u8]>>(applies: impl Fn(&str) -> bool, disguise: impl Fn(&str) -> T) {
    let (mut wrong, mut tried) = (Vec::new(), 0);
    for Incident { name, outline, text } in incidents().filter(|incident| applies(incident.text)) {
        tried += 1;
        let pasted = disguise(text);
        let found = of(&pasted);
        let code = i32::from(outline.contains("critical") || outline.contains("warning"));
        if found.outline() != outline || found.code != code {
            wrong.push(format!(
                "{name}: exit {}, {}\n{}",
                found.code,
                found.outline(),
                String::from_utf8_lossy(pasted.as_ref())
            ));
        }
    }
    assert!(tried > 0, "it applies to no incident");
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

pub fn all(_: &str) -> bool {
    true
}

/// Tables lose their meaning when their rows are torn apart.
fn is_log(text: &str) -> bool {
    !["Name: ", "Loaded: ", "CREATED", "RESTARTS", "read '"].iter().any(|mark| text.contains(mark))
}

pub fn each_line(text: &str, change: impl Fn(&str) -> String) -> String {
    text.lines().map(|line| change(line) + "\n").collect()
}

#[test]
fn as_they_are() {
    survive(all, str::to_owned);
}

#[test]
fn word_for_word() {
    // `--until` settles the year of a date that has none.
    let report = |Incident { name, text, .. }| {
        format!("@@ {name}\n{}", run(&["-", "--until=2024-12-31"], text.as_bytes()).1)
    };
    insta::assert_snapshot!(incidents().map(report).collect::<Vec<_>>().join("\n"));
}

#[test]
fn saved_by_powershell() {
    survive(all, |text| {
        format!("\u{feff}{}", text.replace('\n', "\r\n"))
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>()
    });
}

#[test]
fn among_prose_and_invalid_bytes() {
    survive(all, |text| {
        [
            b"Since the upgrade \xff\xfe I get this:\n```\n",
            text.as_bytes(),
            b"```\nAny ideas? Thanks!",
        ]
        .concat()
    });
    survive(is_log, |text| {
        each_line(text, |line| format!("{line}\nThen I waited a while, and saw"))
    });
}

#[test]
fn coloured_doubled_and_quoted() {
    survive(all, |text| {
        each_line(text, |line| format!("\x1b[0;1;31m{}\x1b[0m", line.replacen(':', "\x1b[0m:", 1)))
    });
    survive(all, |text| each_line(text, |line| format!("{line}\r\n{line}\r")));
    survive(all, |text| each_line(text, |line| format!(">     {line}")));
}

#[test]
fn with_markdowns_escapes_or_single_quotes() {
    let fault = line("oak", 0, FLAG_ERROR);
    let escaped = fault.replace('[', "\\[").replace(']', "\\]").replace("--", "\\-\\-");
    for text in [escaped, fault.replace('"', "'")] {
        assert_eq!(of(&text).only()["summary"], of(&fault).only()["summary"], "{text}");
    }
}

#[test]
fn behind_an_unknown_prefix() {
    survive(
        |text| text.contains(".go:") && !text.contains(['$', '(']),
        |text| each_line(text, |line| format!("[agent-3] out | {line}")),
    );
}

#[test]
fn run_together_on_one_line() {
    survive(
        |text| !text.contains("read '") && !text.contains("Roles:") && !text.starts_with('$'),
        |text| text.replace('\n', " "),
    );
}

#[test]
fn wrapped_by_a_terminal() {
    for width in [80, 100] {
        let wrap = |line: &str| {
            line.as_bytes()
                .chunks(width)
                .map(String::from_utf8_lossy)
                .collect::<Vec<_>>()
                .join("\n")
        };
        survive(|text| is_log(text) && !text.contains("output="), |text| each_line(text, wrap));
    }
}

#[test]
fn wrapped_by_a_mail_program() {
    let wrap = |line: &str| {
        let mut lines = vec![String::new()];
        for word in line.split_inclusive(' ') {
            match lines.last_mut().unwrap() {
                last if last.len() + word.len() <= 76 => last.push_str(word),
                _ => lines.push(word.to_owned()),
            }
        }
        lines.iter().map(|line| line.trim_end()).collect::<Vec<_>>().join("\n")
    };
    survive(|text| is_log(text) && !text.contains("output="), |text| each_line(text, wrap));
}

#[test]
fn every_header_gives_the_time_and_the_node() {
    for (header, time) in [
        ("Okt 04 09:00:01 oak kubelet[8]: ", "-10-04T09:00:01Z"),
        ("août  4 09:00:01 oak kubelet[8]: ", "-08-04T09:00:01Z"),
        ("juil. 04 09:00:01.250000 oak kubelet[8]: ", "-07-04T09:00:01.25Z"),
        ("дек 04 09:00:01 oak kubelet: ", "-12-04T09:00:01Z"),
        ("11月 04 09:00:01 oak kubelet[8]: ", "-11-04T09:00:01Z"),
        ("十二月 04 09:00:01 oak kubelet[8]: ", "-12-04T09:00:01Z"),
        ("Feb 29 09:00:01 oak daemon.err kubelet[8]: ", "-02-29T09:00:01Z"),
        ("2024-03-04T10:00:01+0100 oak kubelet[8]: ", "2024-03-04T09:00:01Z"),
        ("Mon 2024-03-04 09:00:01 UTC oak kubelet.service[8]: ", "2024-03-04T09:00:01Z"),
        ("1709542801.000000 oak kubelet[8]: ", "2024-03-04T09:00:01Z"),
        ("[   12.345678] oak kubelet[8]: ", "-01-02T03:04:05Z"),
        ("<30>1 2024-03-04T09:00:01Z oak kubelet 8 - - ", "2024-03-04T09:00:01Z"),
        ("/var/log/syslog:Mar  4 09:00:01 oak kubelet[8]: ", "-03-04T09:00:01Z"),
    ] {
        let found = of(format!("{header}E0102 03:04:05.000000       8 run.go:72] {FLAG_ERROR}"));
        let (node, first) =
            (&found.only()["node"], found.only()["seen"]["first"].as_str().unwrap());
        assert!(node == "oak" && first.ends_with(time), "{header}: {node} {first}");
    }
}

#[test]
fn a_missing_year_comes_from_the_text_and_turns_over() {
    let fault = |time: &str| {
        format!(
            "{time} oak kubelet[8]: Error: failed to parse kubelet flag: unknown flag: --gone\n"
        )
    };
    let found = of(format!(
        "-- Logs begin at Tue 2019-12-31 08:00:00 UTC --\n{}{}",
        fault("Dec 31 23:59:50"),
        fault("Jan 01 00:00:10")
    ));
    let seen = &found.only()["seen"];
    assert_eq!([&seen["first"], &seen["last"]], ["2019-12-31T23:59:50Z", "2020-01-01T00:00:10Z"]);
    assert_eq!(found.json["input"]["year_is_guessed"], false);
    assert_eq!(of(fault("Dec 31 23:59:50")).json["input"]["year_is_guessed"], true);
}

#[test]
fn container_logs_are_put_together() {
    let cri = "2024-03-04T09:00:01Z stderr P Error: open /etc/ap\n2024-03-04T09:00:01Z stderr F p/key: no such file or directory\n";
    let docker = r#"{"log":"Error: open /etc/app/key: no such file or directory\n","stream":"stderr","time":"2024-03-04T09:00:01Z"}"#;
    for log in [cri, docker] {
        assert_eq!(of(log).only()["summary"], "a container cannot see /etc/app/key");
    }
    let outlived = cri.to_owned() + &"2024-03-04T09:00:02Z stdout F serving\n".repeat(500);
    assert_eq!((of(&outlived).code, of(&outlived).outline()), (0, String::new()));
}

#[test]
fn a_windows_path_stays_as_it_is() {
    let text = r#"E0304 09:00:01.000000 812 file.go:98] "Unable to read config path" err="path does not exist, ignoring" path="C:\\k\\new\\pod.yaml""#;
    assert_eq!(of(text).only()["subject"], r"C:\k\new\pod.yaml");
}

#[test]
fn text_that_is_no_log_is_never_clean() {
    let prose = "Failed to run kubelet after the upgrade. Warning Signs were there.\nError: I cannot say\nkubelet.service is what runs it, since 09:00:01\nName: me\n";
    for text in [
        prose.as_bytes(),
        b"date,amount\n2024-05-02T16:50:00Z,12\n",
        b"2024-05-02 16:50:00 lunch\n",
        b"",
        &[1, 2, 3, 4, 5, 6, 14, 15],
    ] {
        let found = of(text);
        found.could_not_check("nothing in it is recognised as a log");
        assert_eq!(found.code, 2);
    }
}

#[test]
fn a_stop_that_systemd_marks_as_failed_is_no_fault() {
    let said = |text| format!("May 02 16:50:00 oak systemd[1]: kubelet.service: {text}\n");
    let stop = said("Main process exited, code=exited, status=143/n/a")
        + &said("Failed with result 'exit-code'.");
    assert_eq!(of(&stop).code, 0);
    assert_eq!(of(stop.replace("143", "1")).only()["rule"], "unit-failing");
}

#[test]
fn a_fault_is_found_wherever_a_block_ends() {
    let filler = line("oak", 0, ORDINARY).repeat(256 * 1024 / line("oak", 0, ORDINARY).len());
    for shift in [0, 30, 70, 110] {
        let found =
            of(format!("{}\n{filler}{}{filler}", " ".repeat(shift), line("oak", 1, FLAG_ERROR)));
        assert_eq!(found.only()["evidence"][0]["line"], filler.lines().count() + 2);
    }
}

#[test]
fn no_mangling_makes_it_crash() {
    let corpus = include_str!("incidents.txt").as_bytes();
    let pieces: [&[u8]; 17] = [
        b"\n{\"message\": ",
        b"\n[\n'",
        b"\n]}",
        b"\nhost,message\n",
        b",\"",
        b"\"\"",
        b"&quot;",
        b"<br>",
        b"\n",
        b"\"",
        b"\xe6\x9c\x88",
        b"\xff",
        b" 09:00:01 ",
        b"\\",
        b"]: ",
        b"\n__CURSOR=\nMESSAGE\n",
        b"\n\n",
    ];
    let mut random = fastrand::Rng::with_seed(5);
    let mut text = Vec::new();
    for _ in 0..20_000 {
        let start = random.usize(..corpus.len());
        text.extend(corpus[start..].iter().take(random.usize(..150)));
        text.extend(random.choice(pieces).unwrap());
    }
    assert_eq!(of(text).code, 1);
}

#[test]
fn a_workloads_log_ends_at_the_next_command_or_the_nodes_journal() {
    let full = "level=error msg=\"failed: write /var/lib/containerd/a: no space left on device\"";
    let code =
        |next: &str| of(format!("$ kubectl -n shop logs web-0\nlistening\n{next}{full}\n")).code;
    for next in [
        "$ sudo kubeadm join\n",
        "root@oak:~# ./collect.sh\n",
        "[root@oak ~]# ./collect.sh\n",
        "(base) a@oak:~/b$ make\n",
        "oak:~ # make\n",
        "Mar 04 09:00:00 oak containerd[7]: ",
    ] {
        assert_eq!(code(next), 1, "{next}");
    }
    assert_eq!(["", "$ node server.js\n"].map(code), [0, 0]);
}
