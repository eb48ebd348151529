//! Finds where a value ends. Everything is checked but the escapes and the encoding inside strings.

pub const MAX_DEPTH: usize = u128::BITS as usize;

const BLOCK: usize = 64;

#[inline(always)]
pub fn skip_spaces(bytes: &[u8], mut at: usize) -> usize {
    while bytes.get(at).is_some_and(|&byte| byte <= b' ' && matches!(byte, b' ' | b'\n' | b'\r' | b'\t')) {
        at += 1;
    }
    at
}

/// From the end of a key to the start of its value.
#[inline(always)]
pub fn colon_end(bytes: &[u8], at: usize) -> Option<usize> {
    let at = skip_spaces(bytes, at);
    (*bytes.get(at)? == b':').then(|| skip_spaces(bytes, at + 1))
}

pub fn value_end(bytes: &[u8], mut at: usize) -> Option<usize> {
    // One bit for each open bracket, set for an object.
    let mut objects = 0_u128;
    let mut depth = 0;
    loop {
        let mut has_item = true;
        match *bytes.get(at)? {
            b'"' => at = string_end(bytes, at)?,
            open @ (b'{' | b'[') if depth < MAX_DEPTH => {
                objects = objects << 1 | u128::from(open == b'{');
                depth += 1;
                at += 1;
                has_item = false;
            }
            _ => at = scalar_end(bytes, at)?,
        }
        loop {
            if depth == 0 {
                return Some(at);
            }
            at = skip_spaces(bytes, at);
            match (*bytes.get(at)?, objects & 1 == 1) {
                (b'}', true) | (b']', false) => {
                    objects >>= 1;
                    depth -= 1;
                    at += 1;
                    has_item = true;
                }
                (b',', _) if has_item => break at = skip_spaces(bytes, at + 1),
                _ if has_item => return None,
                _ => break,
            }
        }
        if objects & 1 == 1 {
            at = colon_end(bytes, string_end(bytes, at)?)?;
        }
    }
}

fn scalar_end(bytes: &[u8], start: usize) -> Option<usize> {
    let digits_end = |at: usize| {
        let count = bytes.get(at..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then_some(at + count)
    };
    let mut at = match bytes[start..] {
        [b'n', b'u', b'l', b'l', ..] | [b't', b'r', b'u', b'e', ..] => return Some(start + 4),
        [b'f', b'a', b'l', b's', b'e', ..] => return Some(start + 5),
        [b'-', ..] => start + 1,
        _ => start,
    };
    at = if *bytes.get(at)? == b'0' { at + 1 } else { digits_end(at)? };
    if bytes.get(at) == Some(&b'.') {
        at = digits_end(at + 1)?;
    }
    match bytes[at..] {
        [b'e' | b'E', b'+' | b'-', ..] => digits_end(at + 2),
        [b'e' | b'E', ..] => digits_end(at + 1),
        _ => Some(at),
    }
}

/// From an opening quote to just after the closing one.
#[inline]
pub fn string_end(bytes: &[u8], start: usize) -> Option<usize> {
    quoted(bytes, start).map(|(end, _)| end)
}

/// Like `string_end`, and also says whether the string may hold an escape.
#[inline(always)]
pub fn quoted(bytes: &[u8], start: usize) -> Option<(usize, bool)> {
    if *bytes.get(start)? != b'"' {
        return None;
    }
    let mut at = start + 1;
    let mut stop = start + BLOCK;
    let mut is_plain = true;
    loop {
        while let Some(word) = bytes.get(at..at + 8) {
            if let Some(offset) = first_special_byte(u64::from_le_bytes(word.try_into().ok()?)) {
                at += offset;
                break;
            }
            at += 8;
            if at >= stop {
                break;
            }
        }
        match *bytes.get(at)? {
            b'"' => return Some((at + 1, !is_plain)),
            b'\\' => {
                at += 2;
                is_plain = false;
            }
            ..b' ' => return None,
            _ => at += 1,
        }
        if at >= stop {
            at = skip_blocks(bytes, at);
            is_plain = false;
            stop = at + BLOCK;
        }
    }
}

/// Returns the offset of the first quote, backslash or control character among eight bytes.
#[inline(always)]
fn first_special_byte(word: u64) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit);
    let quotes = word ^ (ONES * b'"' as u64);
    let backslashes = word ^ (ONES * b'\\' as u64);
    let special = (below(quotes, 1) | below(backslashes, 1) | below(word, 0x20)) & !word & (ONES << 7);
    if special == 0 { None } else { Some(special.trailing_zeros() as usize / 8) }
}

/// Every backslash is followed by a letter that makes it valid. False does not prove a fault.
pub fn has_only_common_escapes(bytes: &[u8]) -> bool {
    let is_common = |next: u8| (next == b'"') | (next == b'n') | (next == b'\\') | (next == b't');
    let Some(first) = memchr::memchr(b'\\', bytes) else { return true };
    let pairs = bytes[first..].iter().zip(&bytes[first + 1..]);
    pairs.fold(true, |all, (&byte, &next)| all & ((byte != b'\\') | is_common(next)))
}

/// Passes over blocks in which the string cannot end. Neither `start` nor the result is inside an escape.
#[inline(never)]
fn skip_blocks(bytes: &[u8], start: usize) -> usize {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: The processor has just been found to have AVX2.
        return unsafe { skip_blocks_with_avx2(bytes, start) };
    }
    skip_blocks_portably(bytes, start)
}

/// This is the same code, compiled for wider registers. A large prompt waits for its scan before it is sent on.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn skip_blocks_with_avx2(bytes: &[u8], start: usize) -> usize {
    skip_blocks_portably(bytes, start)
}

#[inline(always)]
fn skip_blocks_portably(bytes: &[u8], start: usize) -> usize {
    let mut at = start;
    while let Some(window) = bytes.get(at - 2..).and_then(<[u8]>::first_chunk)
        && !may_end_string(window)
    {
        at += BLOCK;
    }
    let backslashes = bytes.get(start..at).unwrap_or_default().iter().rev().take_while(|&&byte| byte == b'\\');
    at + backslashes.count() % 2
}

/// A quote after exactly one backslash is escaped for certain. This has no branch, so that it is vectorised.
#[inline(always)]
fn may_end_string(window: &[u8; BLOCK + 2]) -> bool {
    (0..BLOCK).fold(false, |found, at| {
        let is_escaped = (window[at] != b'\\') & (window[at + 1] == b'\\');
        found | (window[at + 2] == b'"') & !is_escaped | (window[at + 2] < b' ')
    })
}
