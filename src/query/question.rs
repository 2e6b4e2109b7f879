//! A tree, with all else that decides what it means.

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;

use super::resolve::Resolver;
use super::{Explanation, Holding, Rule, Synonyms, Translation, Translator, Tree};

pub(crate) struct Question<'a> {
    pub(crate) tree: Tree,
    /// The fields that terms without one search. If there is none, the index decides.
    pub(crate) fields: &'a [String],
    /// A field that it hides counts as one that the index does not have.
    pub(crate) rule: &'a Rule,
    pub(crate) now: Timestamp,
    pub(crate) synonyms: &'a Synonyms,
}

impl<'a> Question<'a> {
    /// A source's `filter`.
    pub(crate) fn filter(tree: Tree, now: Timestamp) -> Self {
        Self { tree: Tree::Exact(tree.into()), fields: &[], rule: Rule::NONE, now, synonyms: Synonyms::NONE }
    }

    /// The fields in which terms without one are looked for.
    pub(crate) fn searched(&self, engine: &impl Translator) -> Vec<String> {
        let mut fields = if self.fields.is_empty() { engine.default_fields() } else { self.fields.to_vec() };
        fields.retain(|field| self.rule.shows(field));
        fields
    }

    fn resolver<'e, T: Translator>(&'e self, engine: &'e T) -> Resolver<'e, T> {
        Resolver::new(engine, self.searched(engine), self.rule, self.now, self.synonyms)
    }

    /// A tree with the same matches, in which each reading of a term is a term of its own.
    pub(crate) fn resolve(&self, engine: &impl Translator) -> Result<Tree> {
        let resolver = self.resolver(engine);
        let filter = self.rule.filter_tree()?.map(|filter| resolver.resolve(&filter)).transpose()?;
        for field in filter.iter().flat_map(Tree::wanted_terms).filter_map(|(field, _)| field) {
            ensure!(
                engine.holding(field) != Some(Holding::Words),
                "a user's filter must be exact, but `{field}` is cut into words, so that `acme` would also find \
                 `AcmeLabs`: test a keyword"
            );
        }
        resolver.resolve(&self.tree)
    }

    pub(crate) fn translate<T: Translator>(&self, engine: &T) -> Result<Translation<T::Query>> {
        self.translate_as(&self.resolve(engine)?, engine)
    }

    /// `resolved` must have the same matches as [`Self::resolve`] gives.
    pub(crate) fn translate_as<T: Translator>(&self, resolved: &Tree, engine: &T) -> Result<Translation<T::Query>> {
        match engine.translate(resolved, &self.searched(engine))? {
            // A filter must not come to match everything by accident.
            Translation::Wordless if matches!(self.tree, Tree::Exact(_)) => bail!("it has no word to search for"),
            translation => Ok(translation),
        }
    }

    /// All of it but what is sent.
    pub(crate) fn explain(&self, engine: &impl Translator) -> Result<Explanation> {
        let resolver = self.resolver(engine);
        let tree = resolver.resolve(&self.tree)?;
        Explanation::new(engine, &tree, &self.searched(engine), resolver.notes.take())
    }
}
