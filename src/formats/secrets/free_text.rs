//! Values in text of no known format, by the names before them. Each is read once, so that a long
//! line takes linear time.

use std::ops::Range;

use super::names::{self, is_among};
use super::{MASK, Mark, Role, line_end, prose, runs, trimmed, unquoted, values};

fn is_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_')
}

/// `NAME=value`, as in a shell's command line.
pub fn variables(text: &str) -> Vec<Mark> {
    let (mut marks, mut done) = (Vec::new(), 0);
    for name in runs(text, is_name).filter(|name| text[name.end..].starts_with('=')) {
        let (word, before) = (&text[name.clone()], &text[..name.start]);
        let starts_word = before.ends_with("--env=")
            || before.bytes().next_back().is_none_or(|byte| b" \t\r\n\"'[(;".contains(&byte));
        if name.start < done || !starts_word {
            continue;
        }
        if names::looks_like_variable(word) || names::names_proxy(word) {
            let role = Role::of_variable(word);
            let value = (role != Role::Plain).then(|| value_at(text, &name, name.end + 1));
            done = value.as_ref().map_or(done, |value| value.end);
            marks.extend(value.and_then(|value| role.mark(text, value)));
        }
    }
    marks
}

pub fn named_values(text: &str) -> Vec<Mark> {
    let mut scan = Scan { text, ..Scan::default() };
    for name in runs(text, is_name) {
        if name.start >= scan.done {
            // logrus colours its keys.
            let after = text[name.end..].trim_start_matches("\x1b[0m");
            let after = after.trim_start_matches(['\\', '"', '\'']).trim_start_matches(' ');
            match after.strip_prefix("=>").or(after.strip_prefix([':', '='])) {
                Some(rest) => scan.assigned(name, text.len() - rest.len()),
                None => scan.followed(name),
            }
        }
    }
    scan.marks
}

#[derive(Default)]
struct Scan<'a> {
    text: &'a str,
    marks: Vec<Mark>,
    /// The end of the last value.
    done: usize,
    /// The end of the last braces that a credential's name has opened.
    braces_end: usize,
    /// The value of the last `name`, for a `value` that may come next.
    name: Option<Range<usize>>,
    /// The end of the last such `value`.
    pair_end: usize,
    /// The end of the last line that runs a program whose `-p` or `-a` takes a password.
    login_end: usize,
    /// The end of what the last `echo` prints.
    pipe_end: usize,
}

impl Scan<'_> {
    fn hide(&mut self, role: Role, value: Range<usize>) {
        self.done = value.end;
        self.marks.extend(role.mark(self.text, value));
    }

    /// `name=value` and `name: value`. `at` is just past the sign.
    fn assigned(&mut self, name: Range<usize>, at: usize) {
        let text = self.text;
        let (word, before) = (&text[name.clone()], &text[..name.start]);
        let is_tight = at == name.end + 1 && text[..at].ends_with('=');
        let rest = if is_tight { &text[at..] } else { text[at..].trim_start_matches([' ', '\t']) };
        let start = text.len() - rest.len();
        if is_among("name value", word) && name.start >= self.pair_end {
            self.pair(&name, start);
        }
        let is_in_query = before.ends_with(['?', '&']) && is_tight;
        let is_credential = names::names_credential(word)
            || is_in_query && is_among("key sig signature X-Amz-Signature X-Goog-Signature", word)
            || is_among("data stringData", word) && rest.starts_with('{')
            || name.start < self.braces_end && !names::describes_credential(word);
        if !is_credential {
            if word.starts_with('-') && Role::of_flag(word) == Role::User {
                self.hide(Role::User, value_at(text, &name, start));
            } else if word.len() > 2 && word.starts_with("-u") && text[name.end..].starts_with(':')
            {
                self.hide(Role::User, name.start + 2..word_end(text, name.start));
            }
            return;
        }
        // Go prints a type before the braces.
        let typed = rest.trim_start_matches(['&', '(', '*']);
        let untyped = typed.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '.');
        let is_typed = typed.len() < rest.len() && untyped.starts_with(['{', ')']);
        if rest.starts_with('{') && !names::names_password(word) || is_typed {
            if start >= self.braces_end && untyped.starts_with('{') {
                let open = text.len() - untyped.len();
                self.braces_end = bracket_end(text, open);
                if !text[open..self.braces_end].contains([':', '=']) {
                    self.hide(Role::Credential, open..self.braces_end);
                }
            }
            return;
        }
        let is_spaced = start > at && text[..at].ends_with(':');
        let is_prose = is_spaced
            && (prose::is_sentence(rest) && scheme_length(word, rest).is_none()
                || prose::may_be_sentence(rest) && !names::names_password(word) && !is_header(word)
                // The end of a path or of a pod's name.
                || before.ends_with('/'));
        // A list of feature gates goes on after one that is misspelt.
        let is_gate = is_tight
            && rest
                .bytes()
                .take(7)
                .position(|byte| byte == b',')
                .is_some_and(|end| values::is_switch(&rest[..end]));
        if is_prose || is_gate {
            return;
        }
        let value = value_at(text, &name, start);
        // klog names a Secret by its namespace and name.
        let is_object = word == "secret"
            && text[value.clone()].split_once('/').is_some_and(|(namespace, _)| {
                namespace.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-')
            });
        self.hide(if is_object { Role::Public } else { Role::Credential }, value);
    }

    /// kubelet logs a container's variables in JSON, or as Go prints them.
    fn pair(&mut self, key: &Range<usize>, start: usize) {
        const LONGEST_GAP: usize = 24;
        let text = self.text;
        if text[key.clone()].eq_ignore_ascii_case("name") {
            let name = text[start..].trim_start_matches(['\\', '"', '\'']);
            let length = name.bytes().take_while(|byte| is_name(*byte) || *byte == b'.').count();
            self.name = Some(text.len() - name.len()..text.len() - name.len() + length);
            return;
        }
        let is_next = |name: &Range<usize>| {
            let gap = text.get(name.end..key.start).filter(|gap| gap.len() < LONGEST_GAP);
            gap.is_some_and(|gap| !gap.contains(|c: char| c.is_alphanumeric() || "\n}".contains(c)))
        };
        let Some(name) = self.name.take().filter(is_next) else { return };
        let value = quoted(text, start).unwrap_or_else(|| {
            let ends = [",ValueFrom:", " ValueFrom:", "},", "} ", "}]", "\n"];
            let is_end = |at: &usize| {
                ends.iter().any(|end| text.as_bytes()[*at..].starts_with(end.as_bytes()))
            };
            let end = (start..text.len()).find(is_end).unwrap_or(text.len());
            start..start + text[start..end].trim_end_matches([',', '}']).len()
        });
        self.pair_end = value.end;
        self.marks.extend(Role::of_variable(&text[name]).mark(text, value));
    }

    /// `echo abc | docker login --password-stdin`.
    fn piped(&mut self, start: usize) {
        let text = self.text;
        let length = text[start..].find(['|', '\n']).unwrap_or(text.len() - start);
        self.pipe_end = start + length;
        let mut reader = text[self.pipe_end..]
            .strip_prefix('|')
            .into_iter()
            .flat_map(|rest| rest.split([' ', '\n', '\'', '"']).take(12));
        if reader.any(|word| word.ends_with("-stdin") || word == "chpasswd") {
            let value = trimmed(text, start..self.pipe_end);
            self.hide(Role::Credential, unquoted(text, value));
        }
    }

    /// `--token abc`, `Bearer abc`, `password abc` and `<password>abc`.
    fn followed(&mut self, name: Range<usize>) {
        const LOGINS: &str = "login mysql mysqladmin mysqldump sshpass redis-cli mongosh";
        let text = self.text;
        let word = &text[name.clone()];
        if word.starts_with('-') {
            let is_login = name.start < self.login_end;
            if is_login && word.starts_with("-p") && word.len() > 2 {
                return self.hide(Role::Credential, name.start + 2..word_end(text, name.start));
            }
            let role = match word {
                "-p" | "-a" if is_login => Role::Credential,
                "-p" => Role::Plain,
                _ => Role::of_flag(word),
            };
            let start = (role != Role::Plain).then(|| operand(text, name.end)).flatten();
            if let Some(start) = start.filter(|start| !prose::is_sentence(&text[*start..])) {
                self.hide(
                    role,
                    quoted(text, start).unwrap_or_else(|| start..word_end(text, start)),
                );
            }
        } else if text[name.end..].starts_with('>') && text[..name.start].ends_with('<') {
            if names::names_credential(word) {
                let length = text[name.end..].find(['<', '\n']).unwrap_or(text.len() - name.end);
                self.hide(Role::Credential, name.end + 1..name.end + length);
            }
        } else if !text[name.end..].starts_with(' ') {
        } else if word == "auth" {
            self.marks.extend(Role::User.mark(text, name.end + 1..word_end(text, name.end + 1)));
        } else if word.contains('_') && names::names_credential(word) {
            let value = name.end + 1..word_end(text, name.end + 1);
            let found = text[value.clone()].trim_end_matches([':', '.']);
            if !prose::is_words(found)
                && !found.starts_with(['-', '(', '*'])
                && !found.contains('=')
                && !names::looks_like_variable(word)
            {
                self.hide(Role::Credential, value);
            }
        } else if word == "echo" && name.start >= self.pipe_end {
            self.piped(name.end + 1);
        } else if !(5..=10).contains(&word.len()) {
        } else if name.start >= self.login_end && is_among(LOGINS, word) {
            self.login_end = line_end(text, name.end);
        } else if is_among("bearer password passwd passphrase token apikey", word) {
            let rest = &text[name.end + 1..];
            let start = text.len() - rest.strip_prefix("is ").unwrap_or(rest).len();
            let value = quoted(text, start).unwrap_or_else(|| start..word_end(text, start));
            let found = text[value.clone()].trim_end_matches([':', '.', ';']);
            let is_random = found.contains(|c: char| c.is_ascii_digit())
                && found.len() >= if names::names_password(word) { 6 } else { 12 }
                && !found.contains([' ', '=']);
            let is_word = prose::is_sentence(found) || word != "Bearer" && prose::is_words(found);
            let is_token = word.eq_ignore_ascii_case("bearer") && !is_word;
            if is_random || is_token || names::names_password(word) && value.start > start {
                self.hide(Role::Credential, value);
            }
        }
    }
}

fn is_header(name: &str) -> bool {
    is_among("authorization proxy-authorization cookie set-cookie", name)
}

/// The length of `Basic ` and the like, where a header's value starts with it.
fn scheme_length(name: &str, value: &str) -> Option<usize> {
    let length = value.bytes().take_while(u8::is_ascii_alphabetic).count();
    let scheme = &value[..length];
    let is_scheme = is_among("basic bearer digest negotiate", scheme)
        || is_header(name) && (scheme.eq_ignore_ascii_case("token") || !prose::is_sentence(scheme));
    let gap = value[length..].bytes().take_while(|byte| b" \t".contains(byte)).count();
    (is_scheme && length > 0 && gap > 0).then_some(length + gap)
}

/// Where the operand of a flag starts, past the quotes, commas and line breaks of a unit or a list.
fn operand(text: &str, flag_end: usize) -> Option<usize> {
    let after = &text[flag_end..];
    let bare = after.trim_start_matches(['\\', '"', '\'']);
    let mut rest = bare.trim_start_matches([' ', '\t', ',', '\r', '\n']);
    while let Some(next) = rest.strip_prefix("\\\n").or(rest.strip_prefix("\\\r\n")) {
        rest = next.trim_start();
        // systemd passes over a comment within a continued line.
        while rest.starts_with(['#', ';']) {
            rest = rest[line_end(rest, 0)..].trim_start();
        }
    }
    let gap = &after[..after.len() - rest.len()];
    let is_on_line = !gap.contains('\n') || gap.contains([',', '\\']);
    let is_apart = gap.contains([' ', '\t', ',', '\n']);
    let word = rest.trim_start_matches(['\\', '"', '\'']);
    let word =
        &word[..word.find([' ', '=', '"', '\'', '\\', ',', '\r', '\n']).unwrap_or(word.len())];
    // `-Qx7` may be a password, and `-it` is two switches.
    let is_flag = word.starts_with("--")
        || values::is_flags(word)
        || word.strip_prefix('-').is_some_and(|rest| {
            rest.bytes().all(|b| b.is_ascii_lowercase() || b"-_>".contains(&b))
        });
    (is_apart && is_on_line && !is_flag).then_some(text.len() - rest.len())
}

/// The value at `start`, as far as the way in which `name` is written lets it reach.
fn value_at(text: &str, name: &Range<usize>, start: usize) -> Range<usize> {
    const LONGEST_FIELD: usize = 200;
    let (word, before, rest) = (&text[name.clone()], &text[..name.start], &text[start..]);
    let is_flag = word.starts_with('-');
    let is_closed = text[name.end..].starts_with(['\\', '"', '\'']);
    let enclosing = Quote::before(before).filter(|_| !is_closed);
    if let Some(value) = quoted(text, start) {
        return value;
    }
    if rest.starts_with(MASK) && !rest[MASK.len()..].starts_with(char::is_alphanumeric)
        || rest.starts_with("(no")
    {
        return start..start;
    }
    if rest.starts_with('[') {
        return start..bracket_end(text, start).max(word_end(text, start));
    }
    let indent = before.trim_end_matches("export ").trim_end_matches([' ', '\t', '-', '+', '#']);
    let end = if let Some(quote) = enclosing {
        quote.end(text, start, if is_flag { b" -" } else { b"\n" })
    } else if (indent.is_empty() || indent.ends_with('\n')) && !is_flag && !is_closed {
        field_end(text, start, text.len(), b"\r\n").unwrap_or(text.len())
    } else if text[name.end..start] == *":" && word.starts_with(char::is_uppercase) {
        // A field of a Go struct.
        field_end(text, start, start + LONGEST_FIELD, b"}\"")
            .unwrap_or_else(|| word_end(text, start))
    } else if is_closed {
        // JSON's numbers and literals.
        start + rest.find([',', '}', ']', ' ', '\n']).unwrap_or(rest.len())
    } else {
        word_end(text, start)
    };
    let scheme = scheme_length(word, rest);
    start..scheme.map_or(end, |length| end.max(word_end(text, start + length)))
}

/// Where the next `name=` or `Name:` starts, or one of `ends` is, before `limit`.
fn field_end(text: &str, start: usize, limit: usize, ends: &[u8]) -> Option<usize> {
    let bytes = text.as_bytes();
    let starts_field = |rest: &[u8]| {
        let length =
            rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count();
        match rest.get(length) {
            Some(b':') => length > 0 && rest[0].is_ascii_uppercase(),
            Some(b'=') => {
                length > 0 && rest.get(length + 1).is_some_and(|next| !b"= \n".contains(next))
            }
            _ => false,
        }
    };
    let ends_word = |at: usize| bytes.get(at + 1).is_none_or(|next| !next.is_ascii_alphanumeric());
    (start..limit.min(bytes.len())).find(|&at| match bytes[at] {
        b'\n' | b'\r' => true,
        b' ' | b',' => starts_field(&bytes[at + 1..]),
        byte => ends.contains(&byte) && ends_word(at),
    })
}

/// A word ends at white space or at a quote that closes what it is in, less closing punctuation.
fn word_end(text: &str, start: usize) -> usize {
    let bytes = text.as_bytes();
    let ends = |at: &usize| match bytes[*at] {
        b'"' | b'\'' => bytes.get(at + 1).is_none_or(|next| b" \t\r\n,:;)]}\"".contains(next)),
        b' ' => *at == start || bytes[at - 1] != b'\\',
        byte => byte.is_ascii_whitespace(),
    };
    let word = &text[start..(start..bytes.len()).find(ends).unwrap_or(bytes.len())];
    let closers: &[char] = match word.starts_with('$') {
        true => &['\\', ',', ';'],
        false => &['\\', ',', ';', ')', ']', '}'],
    };
    start + word.trim_end_matches(closers).len()
}

/// Just past the bracket that closes the one at `start`, or else the end of the line.
fn bracket_end(text: &str, start: usize) -> usize {
    let (bytes, mut depth) = (text.as_bytes(), 0_usize);
    for at in start..bytes.len() {
        match bytes[at] {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            b'\n' | b'\r' => return at,
            _ => {}
        }
        // Go writes `[]string{"a"}`.
        let is_type = text.as_bytes()[start..].starts_with(b"[]") && bytes[at] != b'}';
        if depth == 0 && !(is_type && bytes.get(at + 1).is_some_and(u8::is_ascii_alphanumeric)) {
            return at + 1;
        }
    }
    bytes.len()
}

/// The inside of the string that opens at `start`, if one does.
fn quoted(text: &str, start: usize) -> Option<Range<usize>> {
    let rest = text[start..].trim_start_matches('\\');
    let sign = *rest.as_bytes().first().filter(|byte| b"\"'`".contains(byte))?;
    let quote = Quote { sign, escapes: text.len() - rest.len() - start };
    let signs = if rest.as_bytes().starts_with(&[sign; 3]) { 3 } else { 1 };
    let inside = text.len() - rest.len() + signs;
    // As in `msg="bad token:" level=info`, the quote may close another string.
    let closes = text[inside..].starts_with(' ') && !text[..start].ends_with([' ', '=']);
    Some(inside..if closes { inside } else { quote.end(text, inside, b"\n") })
}

/// A quote, and the backslashes that it has from each string that it is within.
struct Quote {
    sign: u8,
    escapes: usize,
}

impl Quote {
    fn before(text: &str) -> Option<Self> {
        let rest = text.strip_suffix(['"', '\''])?;
        let escapes = rest.len() - rest.trim_end_matches('\\').len();
        Some(Self { sign: text.as_bytes()[rest.len()], escapes })
    }

    /// Where it closes, or else where `stop` or the end of the line is.
    fn end(&self, text: &str, start: usize, stop: &[u8]) -> usize {
        let (bytes, mut escapes) = (text.as_bytes(), 0);
        for at in start..bytes.len() {
            let closes = bytes[at] == self.sign
                && escapes % (2 * self.escapes + 2) == self.escapes
                && bytes.get(at + 1).is_none_or(|next| !next.is_ascii_alphanumeric());
            if closes {
                return at - self.escapes;
            }
            if matches!(bytes[at], b'\n' | b'\r') || bytes[at..].starts_with(stop) {
                return at;
            }
            escapes = if bytes[at] == b'\\' { escapes + 1 } else { 0 };
        }
        bytes.len()
    }
}
