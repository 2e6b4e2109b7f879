PYTHON := .venv/bin/python

.PHONY: faults fuzz test test-all test-elasticsearch lint bench demo dist

# Many tests wait for a timeout or a server, so there are more workers than two cores could keep busy.
WORKERS ?= 4
PYTEST := $(PYTHON) -m pytest --numprocesses $(WORKERS)

test: .venv/ready
	cargo test --locked
	cargo build --locked
	$(PYTEST) -m "not extended"

test-all: test
	$(PYTEST) -m extended

# The tests for OpenSearch, on the Elasticsearch that Elastic publishes on Maven Central. See tests/elasticsearch.py.
ELASTICSEARCH ?= 7.17.29 8.19.21
test-elasticsearch: .venv/ready
	cargo build --locked
	for release in $(ELASTICSEARCH); do CLICKWIT_ELASTICSEARCH=$$release $(PYTEST) -m "not extended" || exit; done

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

# The long forms of three of the tests: see ARCHITECTURE.md.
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
