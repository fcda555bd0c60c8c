//! What generated files are made of.

pub const VARIABLES: &[&str] = &["A", "B", "C", "ARGS", "_x1", "FROM_MANAGER"];

pub const SEARCHED: &[&str] = &[
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
];

#[rustfmt::skip]
pub const PIECES: &[&str] = &[
    "a", "b", "--flag=1", "/x/y", "=", "é", "\"two words\"", "'one two'", "\"it's\"", "\"\"", "\"a\\\"b\"",
    "\\\\", "\\s", "\\t", "\\x41", "\\101", "\\u00e9", "\\n", "%%", "%n", "%N", "%p", "%i", "%I", "%j", "%P",
    "%f", "%H", "%l", "%m", "%b", "%v", "%t", "%S", "%E", "%u", "%G", "%-", "#", ";", "$A", "${B}", "${C}",
    "$$", "$", "${A:-x}", "${", "${NONE}", "`",
];

#[rustfmt::skip]
pub const RISKY_PIECES: &[&str] = &[
    "\"", "'", "\\d", "\\ ", "\\x0", "\\000", "\\;", "%z", "%40", "%h", "%d", "%y", "%D", "%", " ", " # note",
];

#[rustfmt::skip]
pub const WHOLE_ARGUMENTS: &[&str] = &[
    "$A", "$B", "$ARGS", "$ARGS", "\"$C\"", "${ARGS}", "$NONE", "$FROM_MANAGER", "$A$B", "$_x1", "\\;", "\";\"",
    "$INVOCATION_ID",
];

#[rustfmt::skip]
pub const FILE_PIECES: &[&str] = &[
    "a", "b", "--v=2", " ", " ", "\t", "é", "\"two words\"", "'one  two'", "\"it's\"", "\"a\\\"b\\$\\n\"",
    "'a\\b'", "\"over\nlines\"", "\"joined\\\nup\"", "\\\n", "\\ ", "\\\\", "\\\"", "$A", "${B}", "%n", " # note",
    "=", "\"\"", "\"'x y' z\"", "\"a\\\\ b\"",
];

const BOOLEANS: &str = "yes|no|true|False|1|0|on|OFF|y|n||maybe|yes # note";
const SPANS: &str =
    "0|5|5s|90|1min 30s|1m30|2 h|1.5s|.5|100ms|3 4|1M|1w2d|infinity||-1|5x|1.|10 # note|+3|1.2.3";
const SIZES: &str =
    "infinity|1G|512M|1.5G|0.3G|1G 512M|1024|64 K|8B|50%|0|1g|1Gi|1GB||4M4G|1.G|101%";

/// Keys, and the values to draw from.
#[rustfmt::skip]
pub const SERVICE_SETTINGS: &[(&str, &str)] = &[
    ("Type", "simple|exec|notify|oneshot|oneshot|forking|idle|Simple|"),
    // Never `Type=dbus` without a name: loading that crashes systemd 247.
    ("BusName", "org.example.%p|nodots|"),
    ("Restart", "no|always|on-failure|on-success|on-abort|yes|true||\"always\""),
    ("RestartSec TimeoutSec TimeoutStartSec TimeoutStopSec RuntimeMaxSec StartLimitInterval", SPANS),
    ("StartLimitIntervalSec RestartMaxDelaySec LimitCPU LimitRTTIME", SPANS),
    ("RemainAfterExit GuessMainPID SendSIGKILL IgnoreSIGPIPE NoNewPrivileges PrivateDevices PrivateTmp", BOOLEANS),
    ("PrivateUsers ProtectClock ProtectControlGroups ProtectHostname RemoveIPC PrivatePIDs", BOOLEANS),
    ("DynamicUser", "yes|no|no|maybe|"),
    ("ProtectSystem ProtectHome PrivateTmp", "true|no|full|strict|read-only|tmpfs|disconnected|"),
    ("LimitNOFILE", "1024|1048576|infinity|1024:4096|4096:1024|1024:infinity|0x100|010|1K|unlimited||65536 # note|-1"),
    ("LimitNPROC LimitNICE LimitRTPRIO", "0|10|+5|-5|-21|40|41|infinity|1:2|1:2:3|1:"),
    ("LimitCORE LimitMEMLOCK LimitAS", SIZES),
    ("MemoryMax", SIZES),
    ("MemoryHigh MemoryLow MemorySwapMax", SIZES),
    ("TasksMax", "infinity|100|0|15%||many|0x10"),
    ("CPUQuota", "20%|150%|12.5%|0.25%|0%|50||5‰"),
    ("Nice OOMScoreAdjust IOWeight StartLimitBurst", "0|5|-5|+3|19|20|-999|-1001|010||high"),
    ("KillMode", "process|mixed|control-group|none||all"),
    ("KillSignal", "SIGINT|TERM|9|SIGRTMIN+3|sigterm|0|"),
    ("User", "root|nobody|daemon|1000|%p||user # note"),
    ("Group SupplementaryGroups", "root|adm daemon|0|a:b|-1|65535|007|%z|"),
    ("WorkingDirectory RootDirectory", "/|/tmp|/var//lib/./x/|-/none|~|-~|%t/x|relative|-relative|/a/../b||%h|-/"),
    ("Slice", "system.slice|runtime.slice|a-b.slice|runtime|x.service||%j.slice"),
    ("Delegate", "yes|no|true|cpu memory||nonsense"),
    ("UMask", "0022|077|7|999|"),
    ("SyslogIdentifier", "name|%N||two words|%z"),
    ("OOMPolicy", "continue|stop|kill|never"),
    ("PAMName ExitType RestartForceExitStatus", "cgroup|3|"),
    ("LoadCredential", "name:/etc/hostname|"),
    ("Enviroment Description After X-Note WantedBy", "A=b"),
];

#[rustfmt::skip]
pub const UNIT_SETTINGS: &[(&str, &str)] = &[
    ("Description", "A unit|%n on %H||\"quoted\" # not a note|100%|%z|a  b"),
    ("After", "network.target|a.service b.socket|a.service,b.service|docker|default.target|dbus.socket # note||%n"),
    ("Before Wants Requires BindTo PartOf Conflicts OnFailure", "other.service|tpl@.service|tpl@%i.service|autovt@tty9.service|dev-x.device|kmod.service|\"q.service\""),
    ("DefaultDependencies StopWhenUnneeded RefuseManualStop", BOOLEANS),
    ("StartLimitIntervalSec StartLimitInterval", SPANS),
    ("SuccessAction FailureAction", "none|nothing|"),
    ("Environment Restart", "always"),
];
