//! Numbers and network addresses that an index holds as text. They compare by what they stand for.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv6Addr};
use std::ops::{Bound, RangeBounds};

/// A number of any length, in a form whose order is that of the numbers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Number {
    Negative(Reverse<Magnitude>),
    Zero,
    Positive(Magnitude),
}

/// A power of ten, and the digits without zeros at either end.
type Magnitude = (i64, String);

impl Number {
    fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        if mantissa.len() <= usize::from(whole != mantissa)
            || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit())
        {
            return None;
        }
        // No double has an exponent of four digits, but an id in hexadecimal may look so.
        let exponent = exponent.parse::<i64>().ok().filter(|exponent| (-400..=400).contains(exponent))?;
        let digits = [whole, fraction].concat();
        let significant = digits.trim_start_matches('0');
        let power = exponent + significant.len() as i64 - fraction.len() as i64;
        Some(match significant.trim_end_matches('0').to_owned() {
            digits if digits.is_empty() => Self::Zero,
            digits if text.starts_with('-') => Self::Negative(Reverse((power, digits))),
            digits => Self::Positive((power, digits)),
        })
    }
}

pub(crate) fn is_number(text: &str) -> bool {
    Number::parse(text).is_some()
}

pub(crate) fn is_address(text: &str) -> bool {
    address(text).is_some()
}

/// An IPv4 address is taken as the IPv6 address that ClickHouse maps it to.
fn address(text: &str) -> Option<Ipv6Addr> {
    Some(match text.parse().ok()? {
        IpAddr::V4(short) => short.to_ipv6_mapped(),
        IpAddr::V6(long) => long,
    })
}

/// The ways in which ClickHouse may spell the address in `text`, if it is one.
pub(super) fn spellings(text: &str) -> Vec<String> {
    let Some(long) = address(text) else { return Vec::new() };
    let compatible = long.to_ipv4().filter(|_| long.segments()[5] == 0).map(|short| format!("::{short}"));
    [long.to_string(), long.to_canonical().to_string()].into_iter().chain(compatible).collect()
}

/// The first and the last address of a subnet such as `10.0.0.0/24`.
pub(super) fn subnet(text: &str) -> Option<[String; 2]> {
    let (network, bits) = text.split_once('/')?;
    let free = (if network.contains(':') { 128u32 } else { 32 }).checked_sub(bits.parse().ok()?)?;
    let (network, mask) = (address(network)?.to_bits(), u128::MAX.checked_shl(free).unwrap_or(0));
    Some([network & mask, network | !mask].map(|end| Ipv6Addr::from_bits(end).to_canonical().to_string()))
}

/// A range whose bounds are all numbers, or all addresses. A text that is no such value lies outside it.
#[derive(Clone, Debug)]
pub(crate) struct Interval(Ends);

#[derive(Clone, Debug)]
enum Ends {
    Numbers((Bound<Number>, Bound<Number>)),
    Addresses((Bound<Ipv6Addr>, Bound<Ipv6Addr>)),
}

impl Interval {
    pub(crate) fn of(lower: &Bound<String>, upper: &Bound<String>) -> Option<Self> {
        fn read<T>(bound: &Bound<String>, parse: impl Fn(&str) -> Option<T>) -> Option<Bound<T>> {
            Some(match bound {
                Bound::Included(text) => Bound::Included(parse(text)?),
                Bound::Excluded(text) => Bound::Excluded(parse(text)?),
                Bound::Unbounded => Bound::Unbounded,
            })
        }
        let numbers = read(lower, Number::parse).zip(read(upper, Number::parse)).map(Ends::Numbers);
        numbers.or_else(|| read(lower, address).zip(read(upper, address)).map(Ends::Addresses)).map(Self)
    }

    /// What an engine says that would compare the text of `field` letter by letter.
    pub(crate) fn refusal(field: &str) -> String {
        format!(
            "this engine holds `{field}` as text, and cannot compare its values as numbers or addresses: test it in SQL"
        )
    }

    pub(crate) fn is_of_addresses(&self) -> bool {
        matches!(self.0, Ends::Addresses(_))
    }

    pub(crate) fn contains(&self, text: &str) -> bool {
        match &self.0 {
            Ends::Numbers(ends) => Number::parse(text).is_some_and(|number| ends.contains(&number)),
            Ends::Addresses(ends) => address(text).is_some_and(|address| ends.contains(&address)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_digits_with_a_sign_a_point_and_an_exponent_are_a_number() {
        assert!(["0", "-.5", "5.", "+1e-6", "007"].map(is_number) == [true; 5]);
        assert!(["", ".", "-", "1.2.3", "e5", "1e", "12e3456", "nan", "inf", "1 "].map(is_number) == [false; 10]);
        let [less, more] = ["340282366920938463463374607431768211454", "340282366920938463463374607431768211455"];
        assert!(Number::parse(less) < Number::parse(more));
    }

    #[test]
    fn a_subnet_runs_from_its_first_address_to_its_last() {
        assert_eq!(subnet("10.0.0.9/24").unwrap(), ["10.0.0.0", "10.0.0.255"]);
        assert_eq!(subnet("1.2.3.4/0").unwrap(), ["0.0.0.0", "255.255.255.255"]);
        assert_eq!(subnet("2001:db8::/127").unwrap(), ["2001:db8::", "2001:db8::1"]);
        assert_eq!(subnet("::/0").unwrap()[0], "::");
        assert_eq!([subnet("10.0.0.0/33"), subnet("a/b")], [None, None]);
    }

    proptest::proptest! {
        #![proptest_config(crate::fuzz::proptest_config(2000))]

        #[test]
        fn numbers_are_in_the_order_of_their_doubles(texts in ["-?[019]{1,3}(\\.[019]{0,3})?(e-?[0-3])?"; 2]) {
            let [a, b] = texts.each_ref().map(|text| text.parse::<f64>().unwrap());
            assert_eq!(Number::parse(&texts[0]).partial_cmp(&Number::parse(&texts[1])), a.partial_cmp(&b));
        }
    }
}
