//! Division by a constant without a division instruction, in a form that compilers vectorize.

#[derive(Clone, Copy, Debug)]
pub(super) struct Divisor {
    value: u64,
    reciprocal: u64,
}

impl Divisor {
    /// `value` must not be 0.
    pub(super) fn new(value: u64) -> Self {
        Self { value, reciprocal: u64::MAX / value }
    }

    pub(super) fn get(self) -> u64 {
        self.value
    }

    /// The quotient and the remainder.
    #[inline(always)]
    pub(super) fn divide(self, dividend: u64) -> (u64, u64) {
        // Vector units multiply only 32 by 32 bits in full, so the high half of `dividend * reciprocal` is put
        // together from parts. Rounding the reciprocal and two parts, and leaving out the lowest, each lose less than
        // 1: the estimate is at most 3 too low.
        let halves = |word: u64| (word >> 32, word & 0xffff_ffff);
        let ((a, b), (c, d)) = (halves(dividend), halves(self.reciprocal));
        let mut quotient = a * c + ((a * d) >> 32) + ((b * c) >> 32);
        let mut remainder = dividend - quotient * self.value;
        for _ in 0..3 {
            quotient += u64::from(remainder >= self.value);
            remainder = remainder.min(remainder.wrapping_sub(self.value));
        }
        (quotient, remainder)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_division() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut numbers = vec![1, 2, 3, 1 << 32, (1 << 32) - 1, 1 << 63, (1 << 63) + 1, u64::MAX - 1, u64::MAX];
        numbers.extend((0..500).map(|shift| (random.u64(..) >> (shift % 64)).max(1)));
        numbers.extend((0..500).map(|_| random.u64(1..)));
        for &divisor in &numbers {
            for &dividend in numbers.iter().chain(&[0]) {
                assert_eq!(Divisor::new(divisor).divide(dividend), (dividend / divisor, dividend % divisor));
            }
        }
    }
}
