//! Encodes the numbers of a summary in runs, each as wide as its largest number needs. That reads several times faster
//! than varints, and takes little more space.

use crate::record::Usd;

pub struct Writer<'a>(pub &'a mut Vec<u8>);

pub struct Reader<'a>(pub &'a [u8]);

impl Writer<'_> {
    /// Writes the width in bytes, and then each number in little-endian order.
    #[inline]
    pub fn run<const N: usize>(&mut self, numbers: [u64; N]) {
        match numbers.iter().fold(0, |bits, number| bits | number) {
            0..=0xff => self.of_width::<N, 1>(numbers),
            0x100..=0xffff => self.of_width::<N, 2>(numbers),
            0x1_0000..=0xffff_ffff => self.of_width::<N, 4>(numbers),
            _ => self.of_width::<N, 8>(numbers),
        }
    }

    #[inline]
    fn of_width<const N: usize, const WIDTH: usize>(&mut self, numbers: [u64; N]) {
        self.0.push(WIDTH as u8);
        let narrow = numbers.map(|number| std::array::from_fn::<_, WIDTH, _>(|byte| number.to_le_bytes()[byte]));
        self.0.extend_from_slice(narrow.as_flattened());
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
        self.0.extend_from_slice(bytes);
    }
}

impl<'a> Reader<'a> {
    #[inline(always)]
    pub fn run<const N: usize>(&mut self) -> Option<[u64; N]> {
        match self.0.split_off_first()? {
            1 => self.of_width::<N, 1>(),
            2 => self.of_width::<N, 2>(),
            4 => self.of_width::<N, 4>(),
            8 => self.of_width::<N, 8>(),
            _ => None,
        }
    }

    #[inline(always)]
    fn of_width<const N: usize, const WIDTH: usize>(&mut self) -> Option<[u64; N]> {
        let narrow = self.0.split_off(..N * WIDTH)?;
        let mut numbers = [0; N];
        for (number, narrow) in numbers.iter_mut().zip(narrow.as_chunks::<WIDTH>().0) {
            let mut wide = [0; 8];
            wide[..WIDTH].copy_from_slice(narrow);
            *number = u64::from_le_bytes(wide);
        }
        Some(numbers)
    }

    #[inline]
    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = u32::from_le_bytes(self.0.split_off(..4)?.try_into().ok()?);
        self.0.split_off(..length as usize)
    }
}

/// Encodes `None` as 0, and any other number as one more than itself.
#[inline]
pub fn from_optional(number: Option<u64>) -> u64 {
    number.map_or(0, |number| number.saturating_add(1))
}

#[inline]
pub fn to_optional(number: u64) -> Option<u64> {
    number.checked_sub(1)
}

/// Splits a cost into a flag that it is known, its high half and its low half.
#[inline]
pub fn from_cost(cost: Option<Usd>) -> [u64; 3] {
    let picos = cost.unwrap_or_default().picos();
    [cost.is_some().into(), (picos >> 64) as u64, picos as u64]
}

#[inline]
pub fn to_cost([is_known, high, low]: [u64; 3]) -> Option<Usd> {
    if is_known == 0 {
        return None;
    }
    Some(Usd::from_picos(i128::from(high) << 64 | i128::from(low)))
}
