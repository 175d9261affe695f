# Each target installs what it needs. See docs/building.md.
ENV := scripts/env
CMAKE_FLAGS ?=
TEST_FLAGS ?= --numprocesses auto --maxprocesses 8 --dist worksteal

.PHONY: all configure demo test-tools test lint clean
.NOTPARALLEL:

all: configure
	@$(ENV) cmake --build --preset default

configure:
	@scripts/setup build
	@$(ENV) cmake --preset default --log-level=WARNING $(CMAKE_FLAGS) >/dev/null

demo: configure
	@$(ENV) cmake --build --preset default --target tenon_cli
	@demo/run

# Among them are the header that the VapourSynth plug-in needs, and the packages whose types mypy reads.
test-tools:
	@scripts/setup test

test: test-tools all
	@$(ENV) python scripts/run_tests.py --quiet $(TEST_FLAGS)

lint: test-tools all
	@scripts/setup lint
	@$(ENV) scripts/lint

clean:
	rm -rf build build-*
