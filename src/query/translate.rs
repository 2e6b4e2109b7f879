//! From a tree to an engine's query. The Boolean logic is worked out here, once, so that it means the same everywhere.

use anyhow::{Context, Result, bail, ensure};

use super::{Holding, Leaf, Tree};

/// The most ways to choose `N OF` its terms, on an engine that is sent each way.
const MAX_COMBINATIONS: usize = 250;

pub(crate) enum Translation<Q> {
    /// Text without a word, such as `--`. It asks for nothing, and is left out of what surrounds it.
    Wordless,
    Everything,
    Nothing,
    Query(Q),
}

/// An engine's way to write each node of a tree. It refuses what the engine cannot answer completely.
pub(crate) trait Translator: Sized {
    type Query;

    /// Whether it answers every form, so that it refuses only a term that makes no sense for its field.
    const HAS_EVERY_FORM: bool = false;

    /// The fields that terms without one search.
    fn default_fields(&self) -> Vec<String>;

    /// The fields that the index declares. The keys of a map are not among them.
    fn declared_fields(&self) -> Vec<String>;

    /// `None` if no term can search a field of this name.
    fn holding(&self, field: &str) -> Option<Holding>;

    /// Whether clickwit has filled the index, so that it holds a text's [readings](super::readings).
    fn is_filled_by_us(&self) -> bool;

    /// `None` if the text has no word for this field. `is_negated` says that the term is inside an odd number of NOTs.
    fn term(&self, field: &str, leaf: &Leaf, is_negated: bool) -> Result<Option<Self::Query>>;

    /// A whole value, a prefix or a wildcard for a [keyword](Holding::Keyword), whose case does not count.
    fn in_any_case(&self, field: &str, leaf: &Leaf, is_negated: bool) -> Result<Self::Query>;

    /// If `required` is empty, this matches every document that is not excluded.
    fn all(&self, required: Vec<Self::Query>, excluded: Vec<Self::Query>) -> Self::Query;

    /// There are more operands than `count`, which is at least 1.
    fn at_least(&self, count: usize, operands: Vec<Self::Query>) -> Result<Self::Query>;

    fn boost(&self, term: Self::Query, weight: f32) -> Result<Self::Query>;

    /// The tokens that `field` makes of `text`.
    fn tokens(&self, field: &str, text: &str) -> Result<Vec<String>>;

    /// `tree` must be [resolved](super::Question::resolve). Its terms without a field search `fields`.
    fn translate(&self, tree: &Tree, fields: &[String]) -> Result<Translation<Self::Query>> {
        Walk { engine: self, fields }.tree(tree, Above { is_negated: false, weight: 1.0 })
    }
}

/// What the operators above a node of the tree do to it.
#[derive(Clone, Copy)]
struct Above {
    is_negated: bool,
    /// A group's boost goes to each of its terms, since not every engine can boost a group.
    weight: f32,
}

struct Walk<'a, T> {
    engine: &'a T,
    fields: &'a [String],
}

impl<T: Translator> Walk<'_, T> {
    fn tree(&self, tree: &Tree, above: Above) -> Result<Translation<T::Query>> {
        let place = || format!("at `{:.80}`", tree.to_string());
        match tree {
            Tree::Term(..) | Tree::AnyCase(_) => self.term(tree, above).with_context(place),
            Tree::Exact(_) | Tree::Loose(..) => bail!("the query is not resolved {}", place()),
            Tree::Not(_) => self.all(std::slice::from_ref(tree), above),
            Tree::All(operands) => self.all(operands, above),
            Tree::AtLeast(count, operands) => {
                let operands = operands.iter().map(|operand| self.tree(operand, above)).collect::<Result<_>>()?;
                self.at_least(*count, operands).with_context(place)
            }
            Tree::Boost(inner, weight) => self.tree(inner, Above { weight: above.weight * weight, ..above }),
        }
    }

    fn term(&self, tree: &Tree, above: Above) -> Result<Translation<T::Query>> {
        let (field, leaf) = tree.as_term().expect("it is a term");
        let unweighted = |field: &str| match tree {
            Tree::AnyCase(_) if self.engine.holding(field) == Some(Holding::Keyword) => {
                self.engine.in_any_case(field, leaf, above.is_negated).map(Some)
            }
            _ => self.engine.term(field, leaf, above.is_negated),
        };
        let term = |field: &str| match unweighted(field)? {
            Some(query) if above.weight != 1.0 && !above.is_negated => self.engine.boost(query, above.weight).map(Some),
            query => Ok(query),
        };
        if let Some(name) = field {
            // To leave this term out would widen a filter such as `tenant:"-"` to everything.
            return term(name)?
                .map(Translation::Query)
                .with_context(|| format!("the term for the text field `{name}` has no word, only punctuation"));
        }
        ensure!(!self.fields.is_empty(), "the index has no text field to search: name a field, as in `field:value`");
        let operands = self.fields.iter().map(|name| Ok(term(name)?.map_or(Translation::Wordless, Translation::Query)));
        self.at_least(1, operands.collect::<Result<_>>()?)
    }

    fn all(&self, operands: &[Tree], above: Above) -> Result<Translation<T::Query>> {
        let (mut required, mut excluded) = (Vec::new(), Vec::new());
        let (mut is_wordless, mut is_impossible) = (!operands.is_empty(), false);
        for operand in operands {
            let (operand, is_excluded) =
                if let Tree::Not(inner) = operand { (&**inner, true) } else { (operand, false) };
            match self.tree(operand, Above { is_negated: above.is_negated != is_excluded, ..above })? {
                Translation::Wordless => continue,
                Translation::Everything => is_impossible |= is_excluded,
                Translation::Nothing => is_impossible |= !is_excluded,
                Translation::Query(query) if is_excluded => excluded.push(query),
                Translation::Query(query) => required.push(query),
            }
            is_wordless = false;
        }
        Ok(match (required.len(), excluded.len()) {
            _ if is_wordless => Translation::Wordless,
            _ if is_impossible => Translation::Nothing,
            (0, 0) => Translation::Everything,
            (1, 0) => Translation::Query(required.remove(0)),
            _ => Translation::Query(self.engine.all(required, excluded)),
        })
    }

    fn at_least(&self, mut count: usize, mut operands: Vec<Translation<T::Query>>) -> Result<Translation<T::Query>> {
        operands.retain(|operand| !matches!(operand, Translation::Wordless));
        if operands.is_empty() {
            return Ok(Translation::Wordless);
        }
        count = count.min(operands.len());
        let mut queries = Vec::new();
        for operand in operands {
            match operand {
                Translation::Query(query) => queries.push(query),
                Translation::Everything => count = count.saturating_sub(1),
                _ => {}
            }
        }
        Ok(match queries.len() {
            _ if count == 0 => Translation::Everything,
            len if len < count => Translation::Nothing,
            1 => Translation::Query(queries.remove(0)),
            len if len == count => Translation::Query(self.engine.all(queries, Vec::new())),
            _ => Translation::Query(self.engine.at_least(count, queries)?),
        })
    }
}

/// Every way to choose `count` of `operands`, for an engine that has only AND and OR.
pub(crate) fn combinations<Q: Clone>(count: usize, operands: &[Q], size: impl Fn(&Q) -> usize) -> Result<Vec<Vec<Q>>> {
    let ways = (0..count.min(operands.len() - count))
        .fold(1.0, |ways, step| ways * (operands.len() - step) as f64 / (step + 1) as f64);
    // Each operand is written many times, so a nested `N OF` multiplies the size.
    let len = ways * count as f64 * operands.iter().map(size).max().unwrap_or(0) as f64;
    ensure!(
        ways <= MAX_COMBINATIONS as f64 && len <= f64::from(1 << 20),
        "this engine has no `N OF`, so it is sent every way to choose the terms, and takes at most {MAX_COMBINATIONS} \
         ways and 1 MiB: use fewer terms"
    );
    let mut chosen = vec![Vec::new()];
    for step in 0..count {
        let longer = |places: Vec<usize>| {
            let next = places.last().map_or(0, |last| last + 1)..=operands.len() - (count - step);
            next.map(move |place| [&places[..], &[place]].concat())
        };
        chosen = chosen.into_iter().flat_map(longer).collect();
    }
    Ok(chosen.iter().map(|places| places.iter().map(|&place| operands[place].clone()).collect()).collect())
}
