//! Who may search a source, and what they see of it.
//!
//! ClickHouse checks no grant for a function, and does not tell the program who calls it. So each installed source has
//! a view, which gives its reader a [`Key`]: their name, the time and the list of who may search, encrypted with the
//! source's secret. The program has that secret too, as a [`Seal`]. A caller can neither read a key nor make one up.

pub(crate) mod grants;
mod key;
mod seal;
mod view;

use std::collections::BTreeMap;

pub(crate) use self::key::Key;
pub(crate) use self::seal::{Seal, SecretFile};
pub(crate) use self::view::KeyView;
use crate::query::Rule;

/// The ClickHouse users who may search a source, each with what they may see.
pub(crate) type Allowed = BTreeMap<String, Rule>;
