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
        // together from four products. Rounding the reciprocal and two products, and leaving out the lowest, each lose
        // less than 1: the estimate is at most 3 too low.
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
    use proptest::prelude::*;

    use super::*;

    /// Numbers of any size, and those next to powers of two.
    fn numbers() -> impl Strategy<Value = u64> {
        let edges = (0..=64u32, 0..3u128).prop_map(|(power, step)| ((1u128 << power) + step - 1) as u64);
        prop_oneof![any::<u64>(), (any::<u64>(), 0..64).prop_map(|(number, shift)| number >> shift), edges]
    }

    proptest! {
        #![proptest_config(crate::fuzz::proptest_config(50_000))]

        #[test]
        fn it_agrees_with_division(dividend in numbers(), divisor in numbers()) {
            let divisor = divisor.max(1);
            prop_assert_eq!(Divisor::new(divisor).divide(dividend), (dividend / divisor, dividend % divisor));
        }
    }
}
