LINT_VERSION := v2.15.0
LINT := .cache/lint-$(LINT_VERSION)/golangci-lint
# Tests wait on processes more than they compute. The seed makes property tests repeat.
TEST := RAPID_SEED=1 go test -count=1 -parallel 6

.PHONY: build demo test test-race test-python fuzz lint lint-python bench docs

build:
	CGO_ENABLED=0 go build -trimpath -o bin/meshmail ./cmd/meshmail

demo: build
	bin/meshmail demo

test:
	$(TEST) ./...

test-race:
	$(TEST) -race ./...

test-python:
	$(TEST) -tags python -run Python ./...

fuzz:
	go test -run '^$$' -fuzz FuzzOpen -fuzztime $(or $(FUZZTIME),30s) ./mesh/internal/wire
	go test -run '^$$' -fuzz FuzzRequests -fuzztime $(or $(FUZZTIME),30s) ./sidecar/protocol

$(LINT):
	GOBIN=$(CURDIR)/$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

lint: $(LINT)
	go vet -tags python ./...
	$(LINT) run

PYTOOLS := .cache/pytools/bin

$(PYTOOLS)/ruff:
	micromamba create -q -y -p $(CURDIR)/.cache/pytools -c conda-forge ruff mypy

lint-python: $(PYTOOLS)/ruff
	$(PYTOOLS)/ruff check --no-cache .
	$(PYTOOLS)/mypy --strict --cache-dir .cache/mypy docs/examples

bench: build
	go run ./cmd/bench $(BENCH)

docs:
	go test ./tools/meshtools -run Reference -update
