//! How many of a request's gaps fall in each bucket: small enough to keep after the gaps themselves have expired.
//!
//! The bytes are the lowest and the highest bucket (`u16`, little-endian), then a byte for each step upwards. Its high
//! half is how many buckets to move and its low half how many gaps to add there. A step that adds none moves 16 times
//! as far.

use crate::record::Elapsed;

const SUB_BUCKET_BITS: u32 = 6;
const SUB_BUCKETS: usize = 1 << SUB_BUCKET_BITS;

/// There are 64 buckets to each doubling, so the middle of one is within 0.8% of all that it holds.
#[inline]
pub fn bucket_of(micros: u64) -> usize {
    let shift = (micros | 1).ilog2().saturating_sub(SUB_BUCKET_BITS);
    shift as usize * SUB_BUCKETS + (micros >> shift) as usize
}

pub fn middle_of(bucket: usize) -> u64 {
    let shift = (bucket / SUB_BUCKETS).saturating_sub(1);
    (((bucket - shift * SUB_BUCKETS) as u64) << shift) + (1 << shift) / 2
}

/// Empty for a request without gaps.
pub fn gap_counts(gaps: &[Elapsed]) -> Vec<u8> {
    let (Some(shortest), Some(longest)) = (gaps.iter().min(), gaps.iter().max()) else { return Vec::new() };
    let (lowest, highest) = (bucket_of(shortest.micros()), bucket_of(longest.micros()));
    let mut counts = vec![0_u32; highest - lowest + 1];
    for gap in gaps {
        counts[bucket_of(gap.micros()) - lowest] += 1;
    }

    let mut bytes = Vec::with_capacity(16 + gaps.len().min(counts.len()));
    bytes.extend([lowest, highest].into_iter().flat_map(|bucket| (bucket as u16).to_le_bytes()));
    let mut position = 0;
    for (index, mut count) in counts.into_iter().enumerate().filter(|&(_, count)| count > 0) {
        let mut distance = index - std::mem::replace(&mut position, index);
        while distance > 15 {
            let leaps = (distance / 16).min(15);
            bytes.push((leaps as u8) << 4);
            distance -= leaps * 16;
        }
        while count > 0 {
            let added = count.min(15);
            bytes.push((std::mem::take(&mut distance) as u8) << 4 | added as u8);
            count -= added;
        }
    }
    bytes
}

/// What `gap_counts` wrote.
#[derive(Clone, Copy, Debug)]
pub struct GapCounts<'a> {
    pub lowest: usize,
    pub highest: usize,
    steps: &'a [u8],
}

impl<'a> GapCounts<'a> {
    /// `None` where there were no gaps.
    #[inline]
    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        let (&[a, b, c, d], steps) = bytes.split_first_chunk()?;
        let (lowest, highest) = (usize::from(u16::from_le_bytes([a, b])), usize::from(u16::from_le_bytes([c, d])));
        (lowest <= highest && highest <= bucket_of(u64::MAX)).then_some(Self { lowest, highest, steps })
    }

    /// Distances from the lowest bucket, rising, with counts. One may come several times, and with a count of 0.
    #[inline]
    pub fn steps(self) -> impl Iterator<Item = (usize, u64)> + 'a {
        let mut position = 0;
        self.steps.iter().map(move |&step| {
            let (distance, count) = (usize::from(step >> 4), step & 15);
            position += if count == 0 { distance * 16 } else { distance };
            (position, u64::from(count))
        })
    }
}
