version: "2"
run:
  build-tags: [python, hosts, faults, browser, upgrade]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - gocritic
    - misspell
    - modernize
    - nilerr
    - noctx
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
  settings:
    misspell:
      ignore-rules: [cancelled, cancelling]
formatters:
  enable: [goimports]
  settings:
    goimports:
      local-prefixes: [github.com/meshmail]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
