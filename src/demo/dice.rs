//! Chance without luck.

/// Comes up in a given share of throws, spread evenly, so that even a short run shows that share.
#[derive(Default)]
pub struct Dice {
    owed: f64,
}

impl Dice {
    pub fn comes_up(&mut self, share: f64) -> bool {
        self.owed += share;
        let is_due = self.owed >= 0.5;
        if is_due {
            self.owed -= 1.0;
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ten_throws_show_the_share() {
        for (share, expected) in [(0.0, 0), (0.2, 2), (0.6, 6), (1.0, 10)] {
            let mut dice = Dice::default();
            assert_eq!((0..10).filter(|_| dice.comes_up(share)).count(), expected);
        }
    }
}
