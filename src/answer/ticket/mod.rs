//! Tickets: what the SQL functions are told of an answer while ClickHouse plans a query.
//!
//! A ticket for a few matches simply lists their ids. A ticket for more has a token, which names a snapshot: a copy
//! of the answer that does not change while the query looks its rows up. It also says roughly where the matches lie,
//! so that ClickHouse can skip the rest of the table.

mod cover;
mod spread;

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use byteorder::{LE, WriteBytesExt};
use twox_hash::XxHash3_64;

use self::cover::Cells;
pub(super) use self::cover::search;
use self::spread::Spread;
use super::claims::Claim;
use super::{Answer, Call, Outcome, Output, join};
use crate::cache::{Entry, Part, PinNames, Turn};
use crate::config::Source;
use crate::id::{self, IdType, set, write_varint};
use crate::log;
use crate::request::{Question, RequestKind};
use crate::window::Window;

/// The most ids, and bytes of them, that a ticket lists. Each costs ClickHouse some microseconds of planning.
const MAX_LISTED: u64 = 2048;
const MAX_LISTED_BYTES: u64 = 128 << 10;

#[derive(Default)]
pub(crate) struct Ticket {
    /// The text of its [`Origin`]. It is empty if `ids` lists every match.
    origin: String,
    ids: Vec<u8>,
    /// Only for integer ids.
    spread: Option<Spread>,
    cells: Cells,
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

/// Whether tickets for ids of this type have a spread.
pub(crate) fn is_integer(id_type: IdType) -> bool {
    id_type.range().is_some() && id_type.width().is_some_and(|width| width <= 8)
}

impl Ticket {
    /// The ticket's type in ClickHouse.
    pub(crate) fn type_name(source: &Source) -> String {
        let id = source.id_type().sql_type();
        let mut parts = vec![format!("token UInt64, origin String, listed UInt8, ids Array({id})")];
        let of_integers = format!("low {id}, high {id}, width {id}, buckets Array({id}), sieve String");
        parts.extend(is_integer(source.id_type()).then_some(of_integers));
        parts.extend(Cells::parts(&source.cover));
        format!("Tuple({})", parts.join(", "))
    }

    /// The ticket as a Native column of one row.
    fn encode(&self, source: &Source) -> Result<Vec<u8>> {
        let id_type = source.id_type();
        let mut out = Vec::new();
        out.write_u64::<LE>(token_of(&self.origin))?;
        write_varint(self.origin.len() as u64, &mut out);
        out.extend_from_slice(self.origin.as_bytes());
        out.push(self.origin.is_empty().into());
        out.write_u64::<LE>(id_type.split(&self.ids).count() as u64)?;
        out.extend_from_slice(&self.ids);
        if let Some((low, high)) = id_type.range().filter(|_| is_integer(id_type)) {
            let everywhere = Spread { low, high, width: 1, buckets: BTreeSet::new() };
            let Spread { low, high, width, buckets } = self.spread.as_ref().unwrap_or(&everywhere);
            let len = id_type.width().expect("an integer has a width");
            [low, high, width].iter().for_each(|number| out.extend_from_slice(&number.to_le_bytes()[..len]));
            out.write_u64::<LE>(buckets.len() as u64)?;
            buckets.iter().for_each(|bucket| out.extend_from_slice(&bucket.to_le_bytes()[..len]));
            // Stored views of an earlier release read the part `sieve`. An empty one rules no row out.
            out.push(0);
        }
        self.cells.encode(&source.cover, &mut out)?;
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
    Ok(Ticket { origin, ..Ticket::default() }.encode(&call.source)?)
}

/// Fills `claim` with a ticket for the answer that `parts` make up, and stores that answer's snapshot.
pub(super) fn fill(call: &Call, parts: &[Answer], claim: &mut Claim) -> Result<()> {
    let (summary, stamp) = join::sum_up(call, parts)?;
    let (id_type, question) = (call.source.id_type(), &call.request.question);
    let runs: Vec<&[u8]> = parts.iter().flat_map(|part| &part.rows).map(|rows| &rows.bytes[..]).collect();
    let is_few = summary.whole.ids <= MAX_LISTED && summary.whole.bytes <= MAX_LISTED_BYTES;
    let mut ticket = Ticket::default();
    if is_few && question.kind == RequestKind::Ids {
        ticket.ids = runs.concat();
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
        if is_integer(id_type) && question.kind == RequestKind::Ids {
            ticket.spread = Spread::of(id_type, &runs);
        }
    }
    if summary.whole.ids > 0 && question.kind == RequestKind::Ids && !call.source.cover.columns.is_empty() {
        let warn = |error: anyhow::Error| {
            log::warn(&error.context("a search goes without its cover, and reads the whole table"))
        };
        ticket.cells = Cells::find(call).map_err(warn).unwrap_or_default();
    }
    let (bytes, mut row) = (ticket.encode(&call.source)?, Vec::new());
    write_varint(bytes.len() as u64, &mut row);
    row.extend(bytes);
    claim.draft().write(0, &row, 1)?;
    claim.publish(call, summary, stamp)
}

#[cfg(test)]
mod tests {
    use super::*;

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
