//! One function of a key, over integers, with the result type that ClickHouse gives it.

use super::divisor::Divisor;
use super::hash::{self, Hash};
use super::integer::{Integer, replace_each};
use super::key::Arithmetic;

#[derive(Clone, Debug)]
pub(super) struct Step {
    operation: Operation,
    input: Integer,
    pub(super) result: Integer,
}

#[derive(Clone, Copy, Debug)]
enum Operation {
    Hash(&'static Hash),
    Cast,
    Remainder(Divisor),
    Quotient { divisor: Divisor, negative: bool },
    Jump { buckets: u32 },
}

impl Step {
    pub(super) fn hash(hash: &'static Hash, input: Integer) -> Self {
        Self { operation: Operation::Hash(hash), input, result: hash.result }
    }

    pub(super) fn cast(result: Integer, input: Integer) -> Self {
        Self { operation: Operation::Cast, input, result }
    }

    pub(super) fn arithmetic(arithmetic: Arithmetic, input: Integer) -> Self {
        let magnitude = |literal: i128| Divisor::new(literal.unsigned_abs() as u64);
        let (operation, result) = match arithmetic {
            Arithmetic::Jump(buckets) => (Operation::Jump { buckets }, Integer { signed: true, bytes: 4 }),
            Arithmetic::Modulo(literal) => {
                let bytes = (Integer::of_literal(literal).bytes << u32::from(input.signed)).min(8);
                (Operation::Remainder(magnitude(literal)), Integer { bytes, ..input })
            }
            Arithmetic::IntDiv(literal) => {
                let result = Integer { signed: input.signed || literal < 0, ..input };
                // If one side is signed, ClickHouse reads both so: as the divisor of an Int32, 3000000000 is negative.
                let bytes = Integer::of_literal(literal).bytes.max(input.bytes);
                let literal = Integer { bytes, ..result }.cast(literal);
                (Operation::Quotient { divisor: magnitude(literal), negative: literal < 0 }, result)
            }
        };
        Self { operation, input, result }
    }

    #[inline(always)]
    pub(super) fn apply(&self, words: &mut [u64]) {
        let Self { input, result, .. } = *self;
        match self.operation {
            Operation::Hash(hash) => hash.of_integers(input, words),
            Operation::Cast => replace_each(words, |word| result.wrap(word)),
            Operation::Jump { buckets } => replace_each(words, |word| hash::jump(word, buckets)),
            Operation::Remainder(divisor) => {
                for word in words {
                    let sign = input.sign(*word);
                    *word = negate_if(sign, divisor.divide(negate_if(sign, *word)).1);
                }
            }
            Operation::Quotient { divisor, negative } => {
                for word in words {
                    let dividend = result.wrap(*word);
                    let sign = result.sign(dividend);
                    let quotient = divisor.divide(negate_if(sign, dividend)).0;
                    *word = result.wrap(negate_if(sign ^ u64::from(negative).wrapping_neg(), quotient));
                }
            }
        }
    }
}

#[inline(always)]
fn negate_if(sign: u64, word: u64) -> u64 {
    (word ^ sign).wrapping_sub(sign)
}
