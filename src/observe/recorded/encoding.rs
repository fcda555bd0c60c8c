//! Text in other forms than UTF-8 with line feeds.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    Utf8,
    /// Lines end with a carriage return alone.
    OldMac,
    /// What PowerShell's `>` writes.
    Utf16 {
        is_big_endian: bool,
    },
    Binary,
}

impl Encoding {
    pub fn of(start: &[u8]) -> Self {
        let zeros_at =
            |first| start.iter().skip(first).step_by(2).filter(|byte| **byte == 0).count();
        let (even, odd, half) = (zeros_at(0), zeros_at(1), start.len() / 2);
        let is_odd_control = |byte: &&u8| matches!(byte, 1..=6 | 14..=26 | 28..=31);
        match start {
            [0xff, 0xfe, ..] => Self::Utf16 { is_big_endian: false },
            [0xfe, 0xff, ..] => Self::Utf16 { is_big_endian: true },
            _ if odd > half * 3 / 4 && even == 0 => Self::Utf16 { is_big_endian: false },
            _ if even > half * 3 / 4 && odd == 0 => Self::Utf16 { is_big_endian: true },
            // Zeros alone prove nothing: a crash or logrotate's copytruncate leaves runs of them in a log.
            _ if start.iter().filter(is_odd_control).count() > start.len() / 25 + 4 => Self::Binary,
            _ if start.contains(&b'\r') && !start.contains(&b'\n') => Self::OldMac,
            _ => Self::Utf8,
        }
    }
}

/// Turns a stream into UTF-8 with line feeds, piece by piece.
pub struct Decoder {
    encoding: Encoding,
    /// The start of a character whose end is in the next piece.
    held: Vec<u8>,
    text: Vec<u8>,
    is_at_start: bool,
}

impl Decoder {
    pub fn new(encoding: Encoding) -> Self {
        Self { encoding, held: Vec::new(), text: Vec::new(), is_at_start: true }
    }

    pub fn decode<'a>(&'a mut self, mut bytes: &'a [u8]) -> &'a [u8] {
        match self.encoding {
            Encoding::Utf8 | Encoding::Binary => {
                if self.is_at_start {
                    bytes = &bytes[bytes.iter().take_while(|byte| **byte == 0).count()..];
                    self.is_at_start = bytes.is_empty();
                }
                return bytes;
            }
            Encoding::OldMac => {
                self.text.clear();
                self.text
                    .extend(bytes.iter().map(|&byte| if byte == b'\r' { b'\n' } else { byte }));
            }
            Encoding::Utf16 { is_big_endian } => {
                self.held.extend_from_slice(bytes);
                let unit = |pair: &[u8; 2]| {
                    if is_big_endian {
                        u16::from_be_bytes(*pair)
                    } else {
                        u16::from_le_bytes(*pair)
                    }
                };
                let mut pairs = self.held.as_chunks().0;
                if let Some((_, whole)) =
                    pairs.split_last().filter(|(last, _)| (0xd800..0xdc00).contains(&unit(last)))
                {
                    pairs = whole;
                }
                let characters = char::decode_utf16(pairs.iter().map(unit));
                self.text = characters
                    .map(|found| found.unwrap_or(char::REPLACEMENT_CHARACTER))
                    .collect::<String>()
                    .into_bytes();
                let used = pairs.len() * 2;
                self.held.drain(..used);
            }
        }
        &self.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn utf16_survives_being_cut_anywhere() {
        let text = "a é 𝄞 z\r\n";
        let bytes: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for cut in 0..bytes.len() {
            let mut decoder = Decoder::new(Encoding::Utf16 { is_big_endian: false });
            let start = decoder.decode(&bytes[..cut]).to_vec();
            assert_eq!([&start, decoder.decode(&bytes[cut..])].concat(), text.as_bytes());
        }
    }
}
