//! Tickets: what the SQL functions are told of an answer while ClickHouse plans a query.
//!
//! A ticket for a few matches simply lists their ids. A ticket for more has a token, which names a snapshot: a copy
//! of the answer that does not change while the query looks its rows up. It also says roughly where the matches lie,
//! so that ClickHouse can skip the rest of the table.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use byteorder::{LE, WriteBytesExt};
use twox_hash::XxHash3_64;

use super::claims::Claim;
use super::{Answer, Call, Outcome, Output, join};
use crate::cache::{Entry, Part, PinNames, Turn};
use crate::id::{self, IdType, Value, set, write_varint};
use crate::request::{Question, RequestKind};
use crate::window::Window;

/// The most ids, and bytes of them, that a ticket lists. Each costs ClickHouse some microseconds of planning.
const MAX_LISTED: u64 = 2048;
const MAX_LISTED_BYTES: u64 = 128 << 10;
/// The range of integer ids is first cut into at most so many buckets of equal width...
const FINEST_BUCKETS: u32 = 1 << 16;
/// ...which are then widened until at most so many hold a match.
const MAX_BUCKETS: usize = 1024;

#[derive(Default)]
pub(crate) struct Ticket {
    /// The text of its [`Origin`]. It is empty if `ids` lists every match.
    origin: String,
    ids: Vec<u8>,
    /// Only for integer ids.
    spread: Option<Spread>,
}

/// Where integer ids lie: all from `low` to `high`, and, if there are `buckets`, with `id / width` among those.
struct Spread {
    low: i128,
    high: i128,
    width: i128,
    buckets: BTreeSet<i128>,
}

/// All that is needed to find a snapshot's answer again, on a host that lacks the snapshot.
#[derive(Debug, PartialEq)]
pub(crate) struct Origin {
    pub(crate) question: Question,
    /// When the ticket's answer was last known to be right.
    pub(crate) checked: SystemTime,
}

impl Origin {
    /// `nonce` makes the token differ from that of every other answer to the same question.
    fn text(&self, nonce: u64) -> String {
        let Question { query, window: Window { since, until }, kind, .. } = &self.question;
        let millis = self.checked.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        format!("{nonce:x} {millis} {} {since} {until} {query}", u8::from(kind.is_ranked()))
    }

    /// Reads the origin of the ticket that has `token`.
    pub(crate) fn parse(text: &[u8], token: u64) -> Result<Self> {
        let read = || {
            let mut fields = str::from_utf8(text).ok().filter(|text| token_of(text) == token)?.splitn(6, ' ').skip(1);
            let checked = UNIX_EPOCH.checked_add(Duration::from_millis(fields.next()?.parse().ok()?))?;
            let kind = if fields.next()? == "1" { RequestKind::Scores } else { RequestKind::Ids };
            let window = Window { since: fields.next()?.parse().ok()?, until: fields.next()?.parse().ok()? };
            Some(Self {
                question: Question { query: fields.next()?.into(), fields: Vec::new(), window, kind },
                checked,
            })
        };
        read().context("a lookup came without the search that it belongs to: use the functions of `clickwit sql`")
    }
}

fn token_of(origin: &str) -> u64 {
    XxHash3_64::oneshot(origin.as_bytes())
}

/// Whether a ticket says where ids of this type lie.
pub(crate) fn has_spread(id_type: IdType) -> bool {
    id_type.range().is_some() && id_type.width().is_some_and(|width| width <= 8)
}

impl Ticket {
    /// The ticket's type in ClickHouse.
    pub(crate) fn type_name(id_type: IdType) -> String {
        let id = id_type.sql_type();
        let spread = format!(", low {id}, high {id}, width {id}, buckets Array({id})");
        let spread = if has_spread(id_type) { &spread } else { "" };
        format!("Tuple(token UInt64, origin String, listed UInt8, ids Array({id}){spread})")
    }

    /// The ticket as a Native column of one row.
    fn encode(&self, id_type: IdType) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        out.write_u64::<LE>(token_of(&self.origin))?;
        write_varint(self.origin.len() as u64, &mut out);
        out.extend_from_slice(self.origin.as_bytes());
        out.push(self.origin.is_empty().into());
        out.write_u64::<LE>(id_type.split(&self.ids).count() as u64)?;
        out.extend_from_slice(&self.ids);
        if let Some((low, high)) = id_type.range().filter(|_| has_spread(id_type)) {
            let everywhere = Spread { low, high, width: 1, buckets: BTreeSet::new() };
            let Spread { low, high, width, buckets } = self.spread.as_ref().unwrap_or(&everywhere);
            let len = id_type.width().expect("an integer has a width");
            [low, high, width].iter().for_each(|number| out.extend_from_slice(&number.to_le_bytes()[..len]));
            out.write_u64::<LE>(buckets.len() as u64)?;
            buckets.iter().for_each(|bucket| out.extend_from_slice(&bucket.to_le_bytes()[..len]));
        }
        Ok(out)
    }
}

/// The ticket of `call` as a Native column of one row. `query_id` is the query's id, `@`, and a time.
///
/// In a stored view, ClickHouse asks once for each part of the ticket that the function uses. Parts of different
/// tickets would not fit together, so a query is held to the first one that it was given.
pub(crate) fn for_query(call: &Arc<Call>, query_id: &str, waiting: &mut dyn Output) -> Outcome<Vec<u8>> {
    let (cache, key) = (&call.host.cache, call.key());
    // An id that a client chose is often used again, but one that ClickHouse made is a UUID.
    let shared = query_id.split('@').next().filter(|id| id.parse::<uuid::Uuid>().is_ok());
    let names = PinNames { unique: query_id, shared };
    let read = |entry: Entry| Some(id::text_of(&entry.rows(0..1).ok()?[0].bytes).to_vec());
    if let Some(ticket) = cache.pinned(&names, &key).and_then(read) {
        return Ok(ticket);
    }
    call.respond(waiting)?;
    if let Some(ticket) = cache.pin(&names, &key).and_then(read) {
        return Ok(ticket);
    }
    // Without a cache to hold it in, the ticket must be the same whatever the answer is. So it rules no row out,
    // and the lookups ask for any fresh answer.
    let origin = Origin { question: call.request.question.clone(), checked: UNIX_EPOCH };
    let origin = origin.text(XxHash3_64::oneshot(query_id.as_bytes()));
    Ok(Ticket { origin, ..Ticket::default() }.encode(call.source.id_type())?)
}

/// Fills `claim` with a ticket for the answer that `parts` make up, and stores that answer's snapshot.
pub(super) fn fill(call: &Call, parts: &[Answer], claim: &mut Claim) -> Result<()> {
    let (summary, stamp) = join::sum_up(call, parts)?;
    let (id_type, question) = (call.source.id_type(), &call.request.question);
    let runs = || parts.iter().flat_map(|part| &part.rows).map(|rows| &rows.bytes[..]);
    let is_few = summary.whole.ids <= MAX_LISTED && summary.whole.bytes <= MAX_LISTED_BYTES;
    let mut ticket = Ticket::default();
    if is_few && question.kind == RequestKind::Ids {
        ticket.ids = runs().collect::<Vec<_>>().concat();
        set::sort(id_type, &mut ticket.ids);
    } else {
        ticket.origin =
            Origin { question: question.clone(), checked: stamp.checked }.text(RandomState::new().hash_one(()));
        let key = call.planner().snapshot_key(Part::Snapshot(token_of(&ticket.origin)));
        // Nobody else knows the token yet, so nobody else can hold the claim.
        if let Turn::Fill(draft) = call.host.cache.claim(&key)? {
            join::write_snapshot(call, parts, &draft)?;
            draft.publish(summary, stamp, true)?;
        }
        if has_spread(id_type) && question.kind == RequestKind::Ids {
            ticket.spread = Spread::of(id_type, &runs().collect::<Vec<_>>());
        }
    }
    let (bytes, mut row) = (ticket.encode(id_type)?, Vec::new());
    write_varint(bytes.len() as u64, &mut row);
    row.extend(bytes);
    claim.draft().write(0, &row, 1)?;
    claim.publish(call, summary, stamp)
}

impl Spread {
    /// `runs` are sets of integer ids.
    fn of(id_type: IdType, runs: &[&[u8]]) -> Option<Self> {
        let len = id_type.width()?;
        let number = |run: &[u8], index: usize| match id_type.decode(&run[index * len..][..len]) {
            Value::Int(number) => number,
            other => unreachable!("{other} is no integer"),
        };
        // In a set, negative ids follow the others. Each side is in rising order.
        let sides = runs.iter().flat_map(|run| {
            let (positive, negative) = run.split_at(len * first_where(0..run.len() / len, |at| number(run, at) < 0));
            [positive, negative]
        });
        let sides: Vec<&[u8]> = sides.filter(|side| !side.is_empty()).collect();
        let low = sides.iter().map(|side| number(side, 0)).min()?;
        let high = sides.iter().map(|side| number(side, side.len() / len - 1)).max()?;

        let mut width = ((high - low) as u128 / u128::from(FINEST_BUCKETS) + 1).next_power_of_two() as i128;
        // Like ClickHouse's `intDiv`, `/` rounds towards zero.
        let buckets = loop {
            let mut buckets = BTreeSet::new();
            for side in &sides {
                let (mut at, count) = (0, side.len() / len);
                while at < count && buckets.len() <= MAX_BUCKETS {
                    let bucket = number(side, at) / width;
                    buckets.insert(bucket);
                    at = first_where(at..count, |later| number(side, later) / width > bucket);
                }
            }
            if buckets.len() <= MAX_BUCKETS {
                break buckets;
            }
            width *= 4;
        };
        // Testing each row against buckets that leave little out would cost more than it saves.
        let is_sparse = (buckets.len() as i128) < (high / width - low / width) / 2;
        Some(if is_sparse {
            Self { low, high, width, buckets }
        } else {
            Self { low, high, width: 1, buckets: BTreeSet::new() }
        })
    }
}

/// The first of `range` for which `holds` is true, or its end. Once true, `holds` must stay so.
fn first_where(mut range: std::ops::Range<usize>, holds: impl Fn(usize) -> bool) -> usize {
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        range = if holds(middle) { range.start..middle } else { middle + 1..range.end };
    }
    range.start
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::fuzz::proptest_config(48))]

        #[test]
        fn every_id_lies_within_the_spread(
            centres in prop::collection::vec((any::<i64>(), 0..64_u32), 1..5),
            offsets in prop::collection::vec(any::<i64>(), 1..3000),
            scale in 0..64_u32,
        ) {
            let around = |&(centre, shift): &(i64, u32)| -> Vec<i64> {
                offsets.iter().map(|offset| (centre >> shift).wrapping_add(offset >> scale)).collect()
            };
            let numbers: Vec<Vec<i64>> = centres.iter().map(around).collect();
            let mut runs: Vec<Vec<u8>> = numbers.iter().map(|run| bytemuck::cast_slice(run).to_vec()).collect();
            runs.iter_mut().for_each(|run| set::sort(IdType::Int64, run));
            let runs: Vec<&[u8]> = runs.iter().map(Vec::as_slice).collect();
            let Spread { low, high, width, buckets } = Spread::of(IdType::Int64, &runs).unwrap();
            prop_assert!(buckets.len() <= MAX_BUCKETS && i64::try_from(width).is_ok());
            for id in numbers.into_iter().flatten().map(i128::from) {
                prop_assert!((low..=high).contains(&id) && (buckets.is_empty() || buckets.contains(&(id / width))));
            }
        }
    }

    #[test]
    fn an_origin_is_read_back_only_with_its_own_token() {
        let window = Window { since: 5, until: 9 };
        let question =
            Question { query: " two  words ".into(), window, kind: RequestKind::Scores, ..Question::default() };
        let origin = Origin { question, checked: UNIX_EPOCH + Duration::from_millis(1234) };
        let text = origin.text(7);
        assert_eq!(Origin::parse(text.as_bytes(), token_of(&text)).unwrap(), origin);
        assert!(Origin::parse(origin.text(8).as_bytes(), token_of(&text)).is_err());
    }
}
