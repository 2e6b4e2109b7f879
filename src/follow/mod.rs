//! Copying a ClickHouse table into an engine, and keeping that copy current.
