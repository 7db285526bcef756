LINT_VERSION := v2.15.0
LINT := .cache/lint-$(LINT_VERSION)/golangci-lint
# Tests wait on processes more than they compute. The seed makes property tests repeat.
TEST := RAPID_SEED=1 go test -count=1 -parallel 6

.PHONY: build dist demo test test-browser test-race test-python test-hosts lock-hosts test-faults test-upgrade fuzz lint lint-python lint-typescript bench docs

build:
	CGO_ENABLED=0 go build -trimpath -o bin/meshmail ./cmd/meshmail

PLATFORMS := linux/amd64 linux/arm64 darwin/amd64 darwin/arm64

# An archive for each platform, with the manual. Go stamps each binary with the git tag or commit.
dist:
	rm -rf dist
	set -e; for platform in $(PLATFORMS); do \
		name=meshmail-$${platform%/*}-$${platform#*/}; \
		CGO_ENABLED=0 GOOS=$${platform%/*} GOARCH=$${platform#*/} go build -buildvcs=auto -trimpath -ldflags '-s -w' -o dist/$$name/meshmail ./cmd/meshmail; \
		cp -R README.md CHANGELOG.md docs dist/$$name; \
		tar -C dist -czf dist/$$name.tar.gz $$name; \
		rm -r dist/$$name; \
	done
	cd dist && $(if $(shell command -v sha256sum),sha256sum,shasum -a 256) *.tar.gz >SHA256SUMS

demo: build
	bin/meshmail demo

test:
	$(TEST) ./...

test-race:
	$(TEST) -race ./...

test-python:
	$(TEST) -tags python -run Python ./...

# SCREENSHOTS=DIR keeps pictures of the page.
test-browser:
	command -v chromium || { apt-get update -q && apt-get install -qy --no-install-recommends chromium; }
	$(TEST) -tags browser -v -run Browser ./cmd/internal/web

# FAULT_MESSAGES, FAULT_COUNT and FAULT_SEED size it.
test-faults:
	$(TEST) -tags faults -v -timeout 30m ./cmd/internal/faulttest

# The commit of every release. A new one needs only adding here.
RELEASES := 9a19565
RELEASED := $(RELEASES:%=.cache/releases/%/meshmail)

.cache/releases/%/meshmail:
	@git cat-file -e '$*^{commit}' || { echo 'Release $* is built from git history, which this copy lacks: try git fetch --unshallow'; exit 1; }
	rm -rf $(@D) && mkdir -p $(@D)/source
	git archive $* | tar -x -C $(@D)/source
	go build -C $(@D)/source -buildvcs=false -o ../meshmail ./cmd/meshmail
	rm -r $(@D)/source

test-upgrade: $(RELEASED)
	RELEASES='$(RELEASES)' $(TEST) -tags upgrade ./cmd/internal/upgradetest

# Pinned copies of the agent CLIs, and what checks the OpenCode plugin.
HOSTS := .cache/hosts
NODE := PATH=$(CURDIR)/$(HOSTS)/tools/bin:$(CURDIR)/$(HOSTS)/node_modules/.bin:$$PATH

PINS := sidecar/hosts/hosttest

$(HOSTS)/tools/bin/npm:
	micromamba create -q -y -p $(CURDIR)/$(HOSTS)/tools -c conda-forge nodejs=24 tmux

$(HOSTS)/installed: $(PINS)/package.json $(PINS)/package-lock.json | $(HOSTS)/tools/bin/npm
	cp $^ $(HOSTS)
	$(NODE) npm ci --no-audit --no-fund --prefix $(HOSTS)
	touch $@

# Run after a change to package.json. The lockfile keeps hashes and no URL, so it works with any registry.
lock-hosts: | $(HOSTS)/tools/bin/npm
	cd $(PINS) && $(NODE) npm install --package-lock-only --omit-lockfile-registry-resolved --no-audit --no-fund
	cd $(PINS) && $(NODE) node -e 'const drop = (key, value) => ["funding", "deprecated"].includes(key) ? undefined : value;'\
	'fs.writeFileSync("package-lock.json", JSON.stringify(require("./package-lock.json"), drop, 2) + "\n")'

# RUN narrows it, as in RUN=/claude.
test-hosts: $(HOSTS)/installed
	$(TEST) -p 1 -timeout 30m -tags hosts -v -run 'Real$(RUN)' $$(dirname $$(grep -rl --include '*_test.go' 'go:build hosts' executor sidecar) | sort -u | sed 's|^|./|')

fuzz:
	go test -run '^$$' -fuzz FuzzOpen -fuzztime $(or $(FUZZTIME),30s) ./mesh/internal/wire
	go test -run '^$$' -fuzz FuzzAddedFields -fuzztime $(or $(FUZZTIME),30s) ./mesh/internal/wire
	go test -run '^$$' -fuzz FuzzRequests -fuzztime $(or $(FUZZTIME),30s) ./sidecar/protocol

$(LINT):
	GOBIN=$(CURDIR)/$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

lint: $(LINT)
	go vet -tags python,hosts,faults,browser,upgrade ./...
	$(LINT) run

PYTOOLS := .cache/pytools/bin

$(PYTOOLS)/ruff:
	micromamba create -q -y -p $(CURDIR)/.cache/pytools -c conda-forge ruff mypy

lint-python: $(PYTOOLS)/ruff
	$(PYTOOLS)/ruff check --no-cache .
	$(PYTOOLS)/mypy --strict --cache-dir .cache/mypy docs/examples
	MYPYPATH=sidecar/hosts/testdata/hermes $(PYTOOLS)/mypy --strict --cache-dir .cache/mypy sidecar/hosts/plugins/hermes

# The copy lets both tools find their packages.
lint-typescript: $(HOSTS)/installed
	cp sidecar/hosts/plugins/opencode/* $(HOSTS)
	cd $(HOSTS) && $(NODE) eslint meshmail.ts meshmail-tui.ts eslint.config.mjs && $(NODE) tsc
	rm -rf $(HOSTS)/page && cp -R cmd/internal/web/page $(HOSTS)
	cd $(HOSTS) && $(NODE) eslint page && $(NODE) tsc -p page

bench: build
	go run ./cmd/bench $(BENCH)

docs:
	go test ./tools/meshtools -run Reference -update
