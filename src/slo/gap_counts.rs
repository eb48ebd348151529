//! A compact histogram of a request's token gaps, small enough to keep after the gaps themselves have expired.
//!
//! Buckets are grouped in strips of 16, which are stored in ascending order. A strip takes nine bytes: its number, and
//! then a little-endian `u64` with a four-bit count for each bucket, lowest bucket first. A count over 15 is split over
//! several strips with the same number. Empty strips are left out.

use crate::record::Elapsed;

/// The number of buckets in a strip.
pub const STRIP: usize = 16;
const SUB_BUCKET_BITS: u32 = 6;
const SUB_BUCKETS: usize = 1 << SUB_BUCKET_BITS;

/// There are 64 buckets for each power of two, so a bucket's midpoint is within 0.8% of every value in it.
#[inline]
pub fn bucket_of(micros: u64) -> usize {
    let shift = (micros | 1).ilog2().saturating_sub(SUB_BUCKET_BITS);
    shift as usize * SUB_BUCKETS + (micros >> shift) as usize
}

pub fn middle_of(bucket: usize) -> u64 {
    let shift = (bucket / SUB_BUCKETS).saturating_sub(1);
    (((bucket - shift * SUB_BUCKETS) as u64) << shift) + (1 << shift) / 2
}

/// Encodes the histogram of `gaps`. The result is empty if there are none.
pub fn gap_counts(gaps: &[Elapsed]) -> Vec<u8> {
    let (Some(shortest), Some(longest)) = (gaps.iter().min(), gaps.iter().max()) else { return Vec::new() };
    let lowest = bucket_of(shortest.micros()) / STRIP;
    let highest = bucket_of(longest.micros()) / STRIP;
    let mut strips = vec![[0_u32; STRIP]; highest - lowest + 1];
    for gap in gaps {
        strips.as_flattened_mut()[bucket_of(gap.micros()) - lowest * STRIP] += 1;
    }
    let mut bytes = Vec::with_capacity(128);
    for (number, mut counts) in (lowest..).zip(strips) {
        while counts != [0; STRIP] {
            bytes.push(number as u8);
            let packed = counts.iter().rfold(0, |bits, &count| bits << 4 | u64::from(count.min(15)));
            bytes.extend(packed.to_le_bytes());
            counts = counts.map(|count| count.saturating_sub(15));
        }
    }
    bytes
}

/// A view of the bytes that `gap_counts` encoded.
#[derive(Clone, Copy, Debug)]
pub struct GapCounts<'a>(&'a [[u8; 9]]);

impl<'a> GapCounts<'a> {
    /// Returns `None` if there were no gaps.
    #[inline]
    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        let strips = bytes.as_chunks().0;
        if strips.is_empty() { None } else { Some(Self(strips)) }
    }

    /// Yields each strip's number and its packed counts.
    #[inline]
    pub fn strips(self) -> impl ExactSizeIterator<Item = (usize, u64)> + DoubleEndedIterator + 'a {
        self.0.iter().map(|&[number, counts @ ..]| (usize::from(number), u64::from_le_bytes(counts)))
    }

    /// Counts the gaps in this bucket and in all higher ones.
    pub fn count_from(self, bucket: usize) -> u64 {
        let strips = self.strips().rev().take_while(|&(number, _)| number >= bucket / STRIP);
        let above = strips.map(|(number, counts)| counts >> (4 * bucket.saturating_sub(number * STRIP)));
        above.map(|counts| (0..STRIP).map(|index| counts >> (4 * index) & 15).sum::<u64>()).sum()
    }
}
