//! Refuses a search whose answer depends on a part of a row that the index has [lost](super::loss).
//!
//! A term is *in doubt* for the documents whose flags say that it cannot be judged on what is left. A search fails only
//! if some document matches when each doubt goes one way, and does not match when each goes the other.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::holding::ends;
use super::loss::{FLAGS, Loss, MAX_KEY, MAX_SECONDS, Unit};
use super::reach::Reach;
use super::words::{self, ANY, ONE, Words};
use super::{Leaf, Question, Translation, Translator, Tree, searched_by, time};

/// `has_match` says whether a query matches any document in the search's window.
pub(crate) fn check<T: Translator>(
    engine: &T,
    asked: &Question,
    filter: Option<&Question>,
    has_match: impl Fn(T::Query) -> Result<bool>,
) -> Result<()> {
    check_keys(&asked.tree)?;
    let has = |flags: &Tree| match engine.translate(flags, &[])? {
        Translation::Query(query) => has_match(query),
        _ => Ok(false),
    };
    if !has(&Tree::Term(Some(FLAGS.into()), Leaf::Exists))? {
        return Ok(());
    }

    let defaults = engine.default_fields();
    let resolve = |question: &Question| Ok((question.resolve(engine)?, question.searched(engine)));
    let resolved = [asked].into_iter().chain(filter).map(resolve).collect::<Result<Vec<_>>>()?;
    let mut causes = Causes { flags: BTreeMap::new(), texts: &defaults };
    let [possible, certain] = [true, false].map(|leans_to_match| {
        Vec::from_iter(resolved.iter().map(|(tree, fields)| (causes.settle(tree, fields, leans_to_match), fields)))
    });
    let all = |trees: &[(Tree, &Vec<String>)]| -> Result<Option<T::Query>> {
        let mut parts = Vec::new();
        for (tree, fields) in trees {
            match engine.translate(tree, fields)? {
                Translation::Nothing => return Ok(None),
                Translation::Query(query) => parts.push(query),
                Translation::Wordless | Translation::Everything => {}
            }
        }
        Ok(Some(engine.all(parts, Vec::new())))
    };
    // The flags are first looked for alone, which costs little. The whole query may go through every term of a field.
    let is_possible = |flags: Tree, unless: Option<&[_]>| -> Result<bool> {
        if !has(&flags)? {
            return Ok(false);
        }
        let Some(required) = all(&[&[(flags, &defaults)], &possible[..]].concat())? else { return Ok(false) };
        has_match(engine.all(vec![required], Vec::from_iter(unless.map(all).transpose()?.flatten())))
    };
    let refuse = |cause: String| {
        format!(
            "the index cannot answer this search for a row, since {cause}: add `NOT {FLAGS}:*` to leave such rows out"
        )
    };
    let identity = flag(Loss::Identity, "", "");
    if !has(&Tree::any(causes.flags.values().flatten().chain([&identity]).cloned().collect()))? {
        return Ok(());
    }
    ensure!(!is_possible(identity, None)?, refuse(Loss::Identity.cause("")));
    for ((loss, field), flags) in causes.flags {
        ensure!(!is_possible(Tree::any(flags), Some(&certain))?, refuse(loss.cause(&format!("{field:.80}"))));
    }
    Ok(())
}

/// Refuses a key of a map that the index would hold in another spelling.
pub(crate) fn check_keys(tree: &Tree) -> Result<()> {
    let is_held = |field: &str| field.len() < MAX_KEY - 4 && !field.contains('\0');
    ensure!(
        tree.fields().into_iter().flatten().all(is_held),
        "a key of a map cannot be searched if it has a zero byte, or about {MAX_KEY} bytes or more"
    );
    Ok(())
}

/// The documents that each loss in each field puts in doubt.
struct Causes<'a> {
    flags: BTreeMap<(Loss, String), Vec<Tree>>,
    /// The fields that are cut into words.
    texts: &'a [String],
}

impl Causes<'_> {
    /// `tree` with each doubt settled for a match, or against one.
    fn settle(&mut self, tree: &Tree, fields: &[String], leans_to_match: bool) -> Tree {
        let mut each =
            |operands: &[Tree]| operands.iter().map(|one| self.settle(one, fields, leans_to_match)).collect();
        let (field, leaf) = match tree {
            Tree::All(operands) => return Tree::All(each(operands)),
            Tree::AtLeast(count, operands) => return Tree::AtLeast(*count, each(operands)),
            Tree::Not(inner) => return Tree::Not(self.settle(inner, fields, !leans_to_match).into()),
            Tree::Boost(inner, _) | Tree::Exact(inner) => return self.settle(inner, fields, leans_to_match),
            _ => tree.as_term().expect("the tree is resolved"),
        };
        if field.is_none() && leaf.text().is_some_and(|text| !words::has_word(text)) {
            return tree.clone();
        }
        let mut flags = Vec::new();
        for field in searched_by(field, fields) {
            for Doubt { loss, start, trusts_a_match } in doubts(leaf) {
                // What a whole column or its words have lost, its keys have too.
                let is_shared =
                    matches!(loss, Loss::Column | Loss::Order | Loss::Start(Unit::Word) | Loss::Pieces(Unit::Word));
                let parents = field.match_indices('.').filter(|_| is_shared).map(|(dot, _)| &field[..dot]);
                for name in parents.chain([field]) {
                    let mut flagged = flag(loss, name, &start);
                    // This flag alone keeps the case of a value.
                    if loss == Loss::Dropped && matches!(tree, Tree::AnyCase(_)) {
                        flagged = Tree::AnyCase(flagged.into());
                    }
                    self.flags.entry((loss, name.to_owned())).or_default().push(flagged.clone());
                    if let (Loss::Order, Leaf::Text(text) | Leaf::Slop(text, _)) = (loss, leaf)
                        && self.texts.iter().any(|own| own == field)
                    {
                        // A phrase can match only a text that has each of its words.
                        let each =
                            Words::new(text).map(|word| Tree::Term(Some(name.into()), Leaf::Text(word.text.into())));
                        flagged = Tree::all(each.filter(|_| text.is_ascii()).chain([flagged]).collect());
                    }
                    flags.extend((leans_to_match || !trusts_a_match).then_some(flagged));
                }
            }
        }
        match flags {
            _ if flags.is_empty() => tree.clone(),
            _ if leans_to_match => Tree::AtLeast(1, vec![tree.clone(), Tree::any(flags)]),
            _ => Tree::All(vec![tree.clone(), Tree::any(flags).negated()]),
        }
    }
}

fn flag(loss: Loss, field: &str, start: &str) -> Tree {
    if let Some(keys) = field.strip_suffix('*') {
        let any_key = loss.flag(keys, "").trim_end_matches(':').to_owned();
        return Tree::Term(Some(FLAGS.into()), Leaf::Prefix(any_key));
    }
    let flag = loss.flag(field, start);
    let is_whole = matches!(loss, Loss::Order | Loss::Time | Loss::Identity | Loss::Column);
    Tree::Term(Some(FLAGS.into()), if is_whole { Leaf::Text(flag) } else { Leaf::Prefix(flag) })
}

/// A term cannot be judged on a value that begins with `start` and has suffered `loss`.
struct Doubt {
    loss: Loss,
    start: String,
    /// Whether a match on what is left is a true one, so that only a miss is in doubt.
    trusts_a_match: bool,
}

/// The doubts about `leaf`, in a field of any kind.
fn doubts(leaf: &Leaf) -> Vec<Doubt> {
    let whole = |loss| Doubt { loss, start: String::new(), trusts_a_match: false };
    let mut doubts = vec![whole(Loss::Column)];
    let mut add = |unit, reach: Reach, is_in_phrase: bool| {
        let Reach { start, is_open_ended, fits_the_start, fits_a_piece, trusts_a_match } = reach;
        if unit == Unit::Keyword && (!fits_the_start || is_open_ended || matches!(leaf, Leaf::Prefix(_))) {
            doubts.push(Doubt { loss: Loss::Dropped, start: start.clone(), trusts_a_match: true });
        }
        if !fits_the_start {
            doubts.push(Doubt { loss: Loss::Start(unit), start: start.clone(), trusts_a_match: false });
            // Only a word's first piece stands in the word's place.
            if !fits_a_piece || is_in_phrase {
                doubts.push(Doubt { loss: Loss::Pieces(unit), start, trusts_a_match: trusts_a_match && !is_in_phrase });
            }
        }
    };
    let (mut is_phrase, mut times) = (false, Vec::new());
    match leaf {
        Leaf::Exists => {}
        Leaf::Regex(source) => {
            add(Unit::Keyword, Reach::of_regex(source), false);
            add(Unit::Word, Reach::of_regex(&words::normalize(source)), false);
        }
        Leaf::Range(lower, upper) => {
            for text in ends(lower, upper) {
                add(Unit::Keyword, Reach::of_bound(text), false);
                times.push(text);
            }
        }
        Leaf::Text(text) | Leaf::Slop(text, _) | Leaf::Prefix(text) | Leaf::Wildcard(text) | Leaf::Fuzzy(text, _) => {
            let reach = |text: &str| match leaf {
                Leaf::Fuzzy(..) => Reach { start: String::new(), ..Reach::of_text(text) },
                _ if text.contains([ANY, ONE]) => Reach::of_wildcard(text),
                _ => Reach::of_text(text),
            };
            add(Unit::Keyword, reach(text), false);
            let normal = words::normalize(text);
            let words = Vec::from_iter(Words::new(&normal).map(|word| word.text));
            is_phrase = words.len() > 1;
            words.iter().for_each(|word| add(Unit::Word, reach(word), is_phrase));
            times.push(text);
        }
    }
    doubts.extend(is_phrase.then(|| whole(Loss::Order)));
    // A date stands for its whole day.
    let is_far = |text: &&str| time(text).is_ok_and(|time| time.as_second().abs() >= MAX_SECONDS - 86_400);
    doubts.extend(times.iter().any(is_far).then(|| whole(Loss::Time)));
    doubts
}
