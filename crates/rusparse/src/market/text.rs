//! Lines, words and numbers.

/// What is left of some text, and the lines that have ended before it.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    pub(super) rest: &'a [u8],
    pub(super) lines: usize,
}

#[inline(always)]
fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | 0x0b | 0x0c)
}

#[inline(always)]
pub(super) fn ends_line(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

#[inline(always)]
fn ends_word(rest: &[u8]) -> bool {
    rest.first().is_none_or(|&byte| is_blank(byte) || ends_line(byte))
}

pub(super) fn count_lines(text: &[u8]) -> usize {
    let mut cursor = Cursor { rest: text, lines: 0 };
    while !cursor.rest.is_empty() {
        cursor.next_line();
    }
    cursor.lines
}

/// For a message.
pub(super) fn quoted(word: &[u8]) -> String {
    match word {
        [] => "nothing".into(),
        _ => format!("{:?}", String::from_utf8_lossy(&word[..word.len().min(40)])),
    }
}

impl<'a> Cursor<'a> {
    #[inline(always)]
    fn skip_blanks(&mut self) {
        while let [byte, rest @ ..] = self.rest
            && is_blank(*byte)
        {
            self.rest = rest;
        }
    }

    /// A line may end in LF, CRLF or CR.
    #[inline(always)]
    pub(super) fn next_line(&mut self) {
        let len = self.rest.iter().position(|&byte| ends_line(byte)).unwrap_or(self.rest.len());
        self.lines += usize::from(len < self.rest.len());
        self.rest = match &self.rest[len..] {
            [b'\r', b'\n', rest @ ..] | [_, rest @ ..] | rest => rest,
        };
    }

    /// Whether nothing but a comment is left of the line.
    #[inline(always)]
    pub(super) fn is_spent(&mut self) -> bool {
        self.skip_blanks();
        self.rest.first().is_none_or(|&byte| ends_line(byte) || byte == b'%')
    }

    /// Passes blank lines and comments, and says whether there is more.
    #[inline(always)]
    pub(super) fn find_data(&mut self) -> bool {
        while self.is_spent() && !self.rest.is_empty() {
            self.next_line();
        }
        !self.rest.is_empty()
    }

    /// It is empty at the line's end.
    pub(super) fn word(&mut self) -> &'a [u8] {
        self.skip_blanks();
        let len = (0..).find(|&len| ends_word(&self.rest[len..])).unwrap_or(0);
        let (word, rest) = self.rest.split_at(len);
        self.rest = rest;
        word
    }

    /// A whole number that is not negative, or else the word that is there.
    #[inline(always)]
    pub(super) fn count(&mut self) -> Result<usize, &'a [u8]> {
        self.skip_blanks();
        let (mut value, mut len) = (0, 0);
        while let Some(digit @ b'0'..=b'9') = self.rest.get(len).filter(|_| len < 18) {
            (value, len) = (10 * value + usize::from(digit - b'0'), len + 1);
        }
        if len > 0 && ends_word(&self.rest[len..]) {
            self.rest = &self.rest[len..];
            return Ok(value);
        }
        self.unusual_count()
    }

    /// Programs that write a table of floats write the indices so too.
    #[cold]
    fn unusual_count(&mut self) -> Result<usize, &'a [u8]> {
        let word = self.word();
        let exact = |value: f64| Some(value as usize).filter(|&whole| whole as f64 == value && whole < 1 << 53);
        str::from_utf8(word).ok().and_then(|text| text.parse().ok()).or_else(|| exact(real(word)?)).ok_or(word)
    }

    /// A real number, or else the word that is there.
    #[inline(always)]
    pub(super) fn real(&mut self) -> Result<f64, &'a [u8]> {
        self.skip_blanks();
        match fast_float2::parse_partial(self.rest) {
            Ok((value, len)) if ends_word(&self.rest[len..]) => {
                self.rest = &self.rest[len..];
                Ok(value)
            }
            _ => {
                let word = self.word();
                real(word).ok_or(word)
            }
        }
    }
}

/// Fortran writes `1.0D+00`, and drops the letter from an exponent of three digits.
fn real(word: &[u8]) -> Option<f64> {
    let len = fast_float2::parse_partial::<f64, _>(word).ok()?.1;
    let exponent = match &word[len..] {
        [] => return fast_float2::parse(word).ok(),
        [b'd' | b'D', exponent @ ..] => exponent,
        exponent @ [b'+' | b'-', _, _, _] if word[..len].contains(&b'.') => exponent,
        _ => return None,
    };
    fast_float2::parse([&word[..len], b"e", exponent].concat()).ok()
}
