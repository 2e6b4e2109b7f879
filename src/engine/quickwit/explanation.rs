//! What `clickwit explain` shows of a search: what it means, and the request that Quickwit would get.

use anyhow::Result;

use super::fields::Fields;
use super::scope::Scope;
use super::stream;
use crate::engine::Settings;
use crate::query::Explanation;

impl Scope<'_> {
    pub(super) fn explanation(&self, settings: &Settings) -> Result<Explanation> {
        let explained = settings.question(self.search)?.map(|asked| asked.explain(&Fields::of(self.index)?));
        let sent = if stream::serves(self) { stream::query(self) } else { format!("{:#}", self.query()) };
        Ok(Explanation { sent: Some(sent), ..explained.transpose()?.unwrap_or_default() })
    }
}
