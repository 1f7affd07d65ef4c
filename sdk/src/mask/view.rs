//! Ways to read a text that undo what programs do to a value when they print it.

use std::ops::Range;

use console::AnsiCodeIterator;

/// Whether `byte` is one that a shell adds when it quotes a word, as in `'a'\''b'`, `a\&b`,
/// `"a\$b"` and `$'a\nb'`.
pub(super) fn is_quoting(byte: u8) -> bool {
    matches!(byte, b'\'' | b'"' | b'\\' | b'$')
}

/// A reading of a text, which remembers where in the original each of its bytes came from.
#[derive(Clone, Default)]
pub(super) struct View {
    pub(super) bytes: Vec<u8>,
    origins: Vec<Range<usize>>,
}

impl View {
    pub(super) fn of(text: &[u8]) -> Self {
        Self {
            bytes: text.to_vec(),
            origins: (0..text.len()).map(|at| at..at + 1).collect(),
        }
    }

    /// The part of the original that `part` was read from. `part` must not be empty.
    pub(super) fn origin(&self, part: Range<usize>) -> Range<usize> {
        self.origins[part.start].start..self.origins[part.end - 1].end
    }

    fn filtered(&self, is_kept: impl Fn(usize) -> bool) -> Self {
        let kept = (0..self.bytes.len()).filter(|at| is_kept(*at));
        let (bytes, origins) = kept
            .map(|at| (self.bytes[at], self.origins[at].clone()))
            .unzip();
        Self { bytes, origins }
    }

    /// Removes colour codes and the terminal's other escape sequences. It also removes each escape
    /// character that starts no sequence, so that no later reader can find one more sequence and
    /// join the text around it.
    pub(super) fn without_colours(&self) -> Self {
        let mut is_kept = Vec::with_capacity(self.bytes.len());
        for chunk in self.bytes.utf8_chunks() {
            for (part, is_sequence) in AnsiCodeIterator::new(chunk.valid()) {
                for character in part.chars() {
                    let is_text = !is_sequence && !matches!(character, '\u{1b}' | '\u{9b}');
                    is_kept.extend(std::iter::repeat_n(is_text, character.len_utf8()));
                }
            }
            is_kept.extend(chunk.invalid().iter().map(|_| true));
        }
        self.filtered(|at| is_kept.get(at) != Some(&false))
    }

    /// What a terminal shows: no colour codes, and no control characters but white space.
    pub(super) fn visible(&self) -> Self {
        let plain = self.without_colours();
        plain.filtered(|at| {
            !plain.bytes[at].is_ascii_control() || plain.bytes[at].is_ascii_whitespace()
        })
    }

    /// Makes each run of white space one space, since a program may wrap a long line at any of a
    /// secret's spaces.
    pub(super) fn unwrapped(&self) -> Self {
        let is_space = |at: usize| self.bytes[at].is_ascii_whitespace();
        let mut view = self.filtered(|at| at == 0 || !(is_space(at) && is_space(at - 1)));
        view.bytes
            .iter_mut()
            .filter(|byte| byte.is_ascii_whitespace())
            .for_each(|byte| *byte = b' ');
        view
    }

    /// Removes all white space, since base64 is wrapped anywhere.
    pub(super) fn without_spaces(&self) -> Self {
        self.filtered(|at| !self.bytes[at].is_ascii_whitespace())
    }

    /// Removes every quoting character. A value then reads the same however, and however often, it
    /// was quoted.
    pub(super) fn without_quoting(&self) -> Self {
        self.filtered(|at| !is_quoting(self.bytes[at]))
    }

    /// Decodes backslash escapes, as a shell does inside `$'…'`.
    pub(super) fn unescaped(&self) -> Self {
        let (mut view, mut at) = (Self::default(), 0);
        while at < self.bytes.len() {
            let (meant, length) = match self.bytes[at..].strip_prefix(b"\\").and_then(escape) {
                Some((meant, length)) => (meant, length + 1),
                None => (vec![self.bytes[at]], 1),
            };
            view.origins.extend(std::iter::repeat_n(
                self.origin(at..at + length),
                meant.len(),
            ));
            view.bytes.extend(meant);
            at += length;
        }
        view
    }
}

/// Reads the escape that follows a backslash. Returns the bytes that it stands for, and its length.
fn escape(text: &[u8]) -> Option<(Vec<u8>, usize)> {
    let number = |digits: Range<usize>, radix| {
        let mut digits = text
            .get(digits)?
            .iter()
            .map(|digit| char::from(*digit).to_digit(radix));
        digits.try_fold(0, |number, digit| Some(number * radix + digit?))
    };
    let (byte, length) = match *text.first()? {
        b'u' => {
            return Some((
                char::from_u32(number(1..5, 16)?)?.to_string().into_bytes(),
                5,
            ));
        }
        b'x' => (u8::try_from(number(1..3, 16)?).ok()?, 3),
        b'0'..=b'3' => (u8::try_from(number(0..3, 8)?).ok()?, 3),
        b'a' => (0x07, 1),
        b'b' => (0x08, 1),
        b'e' | b'E' => (0x1b, 1),
        b'f' => (0x0c, 1),
        b'n' => (b'\n', 1),
        b'r' => (b'\r', 1),
        b't' => (b'\t', 1),
        b'v' => (0x0b, 1),
        other => (other, 1),
    };
    Some((vec![byte], length))
}
