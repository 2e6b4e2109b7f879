//! ClickHouse's hash functions.

use md5::{Digest, Md5};
use twox_hash::{XxHash3_64, XxHash32, XxHash64};

use self::Combination::{City, Farm, Rehash, Xor};
use super::integer::{Integer, replace_each};

#[derive(Debug)]
pub(super) struct Hash {
    pub(super) name: &'static str,
    pub(super) result: Integer,
    method: Method,
    combination: Combination,
}

/// How the hash of the arguments so far is joined with that of the next.
#[derive(Clone, Copy, Debug)]
enum Combination {
    /// CityHash's `Hash128to64`.
    City,
    /// FarmHash's fingerprint of 128 bits.
    Farm,
    /// The hash itself, over the bytes of both.
    Rehash,
    /// `intHash32` or `intHash64` of the first, whichever has the result's width, exclusive-or the second.
    Xor,
}

#[derive(Clone, Copy, Debug)]
enum Method {
    /// Hashes bytes; those of an integer are little-endian, at its own width.
    Bytes(fn(&[u8]) -> u64),
    /// Hashes bytes, but an integer by `intHash64` of its bits, extended with zeros.
    BytesOrBits(fn(&[u8]) -> u64),
    IntHash64,
    IntHash32,
}

const fn hash(name: &'static str, bytes: u32, combination: Combination, method: Method) -> Hash {
    Hash { name, result: Integer { signed: false, bytes }, method, combination }
}

pub(super) static HASHES: [Hash; 13] = [
    hash("cityHash64", 8, City, Method::BytesOrBits(naive_cityhash::cityhash64)),
    hash("farmFingerprint64", 8, Farm, Method::BytesOrBits(farmhash::fingerprint64)),
    hash("halfMD5", 8, Rehash, Method::Bytes(|bytes| (u128::from_be_bytes(Md5::digest(bytes).into()) >> 64) as u64)),
    hash("intHash32", 4, Xor, Method::IntHash32),
    hash("intHash64", 8, Xor, Method::IntHash64),
    hash("murmurHash2_32", 4, Xor, Method::Bytes(|bytes| murmur2::murmur2(bytes, 0).into())),
    hash("murmurHash2_64", 8, Xor, Method::Bytes(|bytes| murmur2::murmur64a(bytes, 0))),
    hash("murmurHash3_32", 4, Xor, Method::Bytes(|bytes| mur3::murmurhash3_x86_32(bytes, 0).into())),
    hash("murmurHash3_64", 8, Xor, Method::Bytes(murmur3_64)),
    hash("sipHash64", 8, Rehash, Method::Bytes(|bytes| siphasher::sip::SipHasher24::new().hash(bytes))),
    hash("xxHash32", 4, Xor, Method::Bytes(|bytes| XxHash32::oneshot(0, bytes).into())),
    hash("xxHash64", 8, City, Method::Bytes(|bytes| XxHash64::oneshot(0, bytes))),
    hash("xxh3", 8, City, Method::Bytes(XxHash3_64::oneshot)),
];

impl Hash {
    pub(super) fn takes_bytes(&self) -> bool {
        matches!(self.method, Method::Bytes(_) | Method::BytesOrBits(_))
    }

    /// Only for a hash that [takes bytes](Self::takes_bytes).
    pub(super) fn of_bytes(&self, bytes: &[u8]) -> u64 {
        match self.method {
            Method::Bytes(hash) | Method::BytesOrBits(hash) => hash(bytes),
            Method::IntHash64 | Method::IntHash32 => unreachable!("{} takes only integers", self.name),
        }
    }

    /// The hash of several arguments, from that of all but the last and that of the last.
    pub(super) fn combine(&self, earlier: u64, last: u64) -> u64 {
        const FACTOR: u64 = 0x9ddf_ea08_eb38_2d69;
        let scramble = |word: u64, shift: u32| word ^ (word >> shift);
        let mixed = || (last ^ scramble((earlier ^ last).wrapping_mul(FACTOR), 47)).wrapping_mul(FACTOR);
        match self.combination {
            City => scramble(mixed(), 47).wrapping_mul(FACTOR),
            Farm => scramble(scramble(mixed(), 44).wrapping_mul(FACTOR), 41).wrapping_mul(FACTOR),
            Rehash => self.of_bytes([earlier.to_le_bytes(), last.to_le_bytes()].as_flattened()),
            Xor if self.result.bytes == 4 => int_hash_32(earlier) ^ last,
            Xor => int_hash_64(earlier) ^ last,
        }
    }

    /// Replaces each of `words`, which are of the type `input`, by its hash.
    #[inline(always)]
    pub(super) fn of_integers(&self, input: Integer, words: &mut [u64]) {
        match self.method {
            Method::Bytes(hash) => replace_each(words, |word| hash(&word.to_le_bytes()[..input.bytes as usize])),
            Method::BytesOrBits(_) => replace_each(words, |word| int_hash_64(word & input.mask())),
            Method::IntHash64 => replace_each(words, int_hash_64),
            Method::IntHash32 => replace_each(words, int_hash_32),
        }
    }
}

fn murmur3_64(bytes: &[u8]) -> u64 {
    let (first, second) = mur3::murmurhash3_x64_128(bytes, 0);
    first ^ second
}

/// MurmurHash3's finalizer, with ClickHouse's salt.
#[inline(always)]
fn int_hash_64(word: u64) -> u64 {
    let fold = |word: u64| word ^ (word >> 33);
    let word = fold(word ^ 0x4cf2_d2ba_ae6d_a887).wrapping_mul(0xff51_afd7_ed55_8ccd);
    fold(fold(word).wrapping_mul(0xc4ce_b9fe_1a85_ec53))
}

/// Thomas Wang's mix of 64 bits into 32, with ClickHouse's salt and rotations in place of shifts.
#[inline(always)]
fn int_hash_32(word: u64) -> u64 {
    let fold = |word: u64, by| word ^ word.rotate_right(by);
    let word = word ^ 0x75d9_543d_e018_bf45;
    let word = fold((!word).wrapping_add(word << 18), 31).wrapping_mul(21);
    fold(fold(word, 11).wrapping_mul(65), 22) & 0xffff_ffff
}

/// Lamping and Veach's jump hash. It must round as ClickHouse's does, so it divides in floating point.
pub(super) fn jump(mut state: u64, buckets: u32) -> u64 {
    let mut bucket = 0;
    loop {
        state = state.wrapping_mul(2_862_933_555_777_941_757).wrapping_add(1);
        let next = ((bucket + 1) as f64 * (2_147_483_648.0 / ((state >> 33) + 1) as f64)) as u64;
        if next >= buckets.into() {
            return bucket;
        }
        bucket = next;
    }
}
