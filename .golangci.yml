version: "2"
linters:
  default: standard
  enable: [errorlint, misspell, nolintlint, unconvert]
  settings:
    misspell:
      ignore-rules: [cancelled, cancelling, signalled, unsignalled, modelled, unmodelled]
formatters:
  enable: [gofmt]
