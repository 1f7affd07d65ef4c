//! Masks a log that is still growing. Its end is held back while it may be the start of a secret.

use std::collections::VecDeque;

use trimtab_backends::store::live::Piece;
use trimtab_schemas::limits;

use super::{CAPTURED_BYTES, Masker, SHORTEST_CONTAINED};

/// How many times longer than itself a secret may be when printed, with escapes and colours.
const MOST_GROWTH: usize = 16;
/// How far from the end an escape sequence may begin and still be unfinished.
const ESCAPE_BYTES: usize = 32;

/// The last [`CAPTURED_BYTES`] of what a module has printed, not yet masked.
#[derive(Clone, Default)]
pub struct Printed {
    pub tail: VecDeque<u8>,
    /// How many bytes it has printed in all.
    pub total: u64,
}

impl Printed {
    pub fn add(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        self.tail.extend(bytes);
        self.tail
            .drain(..self.tail.len().saturating_sub(CAPTURED_BYTES));
    }
}

pub struct LiveMasker {
    masker: Masker,
    /// How far before a piece a secret may begin and still reach into it.
    reach: usize,
}

impl LiveMasker {
    pub fn new(secrets: &[String]) -> Self {
        let longest = secrets.iter().map(String::len).max().unwrap_or(0);
        Self {
            masker: Masker::new(secrets),
            reach: MOST_GROWTH * longest + ESCAPE_BYTES,
        }
    }

    /// Returns what can safely be shown from byte `from` on. It skips all but as much as a stored
    /// log would keep.
    pub fn since(&self, printed: &Printed, from: u64) -> Piece {
        let unseen = usize::try_from(printed.total.saturating_sub(from)).unwrap_or(usize::MAX);
        let new = unseen.min(limits::LOG_BYTES).min(printed.tail.len());
        let window = Vec::from_iter(
            printed
                .tail
                .range(printed.tail.len().saturating_sub(new + self.reach)..)
                .copied(),
        );
        let (start, end) = (window.len() - new, self.safe_end(&window));
        if end <= start {
            return Piece {
                text: String::new(),
                end: from,
            };
        }
        let notice = if new < unseen {
            "(earlier output was dropped)\n"
        } else {
            ""
        };
        Piece {
            text: notice.to_owned() + &self.masker.part(&window, start..end),
            end: printed.total - (window.len() - end) as u64,
        }
    }

    fn safe_end(&self, text: &[u8]) -> usize {
        let line = text
            .iter()
            .rposition(|byte| *byte == b'\n')
            .map_or(0, |at| at + 1);
        // Half a character or half an escape would hide the start of a secret before it.
        let torn = text
            .utf8_chunks()
            .last()
            .map_or(0, |chunk| chunk.invalid().len());
        let mut recent = line.max(text.len().saturating_sub(ESCAPE_BYTES))..text.len();
        let escape = recent.find(|at| matches!(text[*at], b'\\' | 0x1b));
        let end = escape.unwrap_or(text.len() - torn);
        // Nearly every line ends in the first letter of some secret, so a whole line needs more.
        let shortest = if line == text.len() {
            SHORTEST_CONTAINED
        } else {
            1
        };
        let search = self.masker.search.as_ref();
        search
            .and_then(|search| search.unfinished(&text[..end], shortest))
            .unwrap_or(end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn however_a_log_is_cut_into_reads_its_pieces_show_what_the_stored_log_does() {
        let secrets = ["hunter2&é".to_owned(), "first-line\nsecond-line".to_owned()];
        let log = "a hunter2&é b hun\x1b[31mter2&é\x1b[m c aHVudGVyMibDqQ== d hunter2\\u0026\\u00e9\nfirst-line\nsecond-line hunt.\n";
        for size in 1..20 {
            let (masker, mut printed, mut shown) = (
                LiveMasker::new(&secrets),
                Printed::default(),
                Piece::default(),
            );
            for read in log.as_bytes().chunks(size) {
                printed.add(read);
                let piece = masker.since(&printed, shown.end);
                (shown.text, shown.end) = (shown.text + &piece.text, piece.end);
            }
            assert_eq!(
                shown.text,
                super::super::masked_log(log.as_bytes(), &secrets),
                "reads of {size}"
            );
        }
    }

    #[test]
    fn a_line_is_shown_before_it_ends() {
        let mut printed = Printed::default();
        printed.add(b"waiting... hun");
        assert_eq!(
            LiveMasker::new(&["hunter2".to_owned()])
                .since(&printed, 0)
                .text,
            "waiting... "
        );
    }
}
