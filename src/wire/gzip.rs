//! Decodes a copy of a body that came compressed although nobody asked for that.

use std::io::{self, Write};

use flate2::write::MultiGzDecoder;

/// A body may grow by this factor, plus the allowance. Decoding a bomb would hold up every stream of the thread.
const MAX_RATIO: usize = 100;
const ALLOWANCE: usize = 4 << 20;

#[derive(Debug)]
pub struct Gunzip {
    decoder: MultiGzDecoder<Vec<u8>>,
    budget: usize,
}

impl Gunzip {
    pub fn new() -> Self {
        Self { decoder: MultiGzDecoder::new(Vec::new()), budget: ALLOWANCE }
    }

    /// Gives all that `input` decodes to, in small pieces. After an error the decoder is of no more use.
    pub fn push(&mut self, mut input: &[u8], mut decoded: impl FnMut(&[u8])) -> io::Result<()> {
        while !input.is_empty() {
            // A write decodes no more than fits the decoder's own buffer.
            let result = self.decoder.write(input).and_then(|used| self.decoder.flush().map(|()| used));
            let output = std::mem::take(self.decoder.get_mut());
            decoded(&output);
            let used = result?;
            let budget = self.budget.saturating_add(used * MAX_RATIO).checked_sub(output.len());
            self.budget = budget.filter(|_| used > 0).ok_or(io::ErrorKind::InvalidData)?;
            input = &input[used..];
        }
        Ok(())
    }
}
