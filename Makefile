PYTHON := .venv/bin/python

.PHONY: faults fuzz test quick lint bench demo dist

test: .venv/ready
	cargo test --locked
	cargo build --locked
	$(PYTHON) -m pytest

# The tests that need no ClickHouse, OpenSearch or Redis. Most of their time is waiting, so they run side by side.
QUICK := bridge cache docs layers protocol quickwit_standin serve warm
quick: .venv/ready
	cargo test --locked
	cargo build --locked
	$(PYTHON) -m pytest --quiet --numprocesses 8 $(QUICK:%=tests/test_%.py)

# `make bench ONLY="hit sql"` runs some of them.
bench: .venv/ready
	cargo build --locked --release
	CLICKWIT_PROGRAMS=$(CURDIR)/target/release $(PYTHON) -m benches $(ONLY)

# `make demo FILE=notes.txt QUERY="disk AND full"` searches the lines of a file of your own.
demo: .venv/ready
	cargo build --locked --profile demo
	CLICKWIT_PROGRAMS=$(CURDIR)/target/demo $(PYTHON) -X utf8 -m testbed.demo

dist:
	cargo build --locked --release
	packaging/dist.sh target/release dist

# The long forms of three of the tests: see docs/testing.md.
CALLS ?= 100000
OPERATIONS ?= 10000
SEED ?= 1
faults: .venv/ready
	cargo build --locked --release
	CLICKWIT_PROGRAMS=$(CURDIR)/target/release $(PYTHON) -m testbed.faults $(CALLS) $(SEED)
	CLICKWIT_PROGRAMS=$(CURDIR)/target/release $(PYTHON) -m testbed.follow $(OPERATIONS) $(SEED)

ROUNDS ?= 1000000
fuzz:
	CLICKWIT_FUZZ_ROUNDS=$(ROUNDS) cargo test --locked --lib

lint: .venv/ready
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m ruff check
	$(PYTHON) -m mypy

.venv/ready: requirements.txt
	test -x $(PYTHON) || python3 -m venv .venv
	$(PYTHON) -m pip install --quiet -r requirements.txt
	touch $@
