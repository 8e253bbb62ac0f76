version: "2"

run:
  build-tags: [e2e]
  relative-path-mode: gitroot
  allow-serial-runners: true

linters:
  # On top of errcheck, govet, ineffassign, staticcheck and unused.
  enable:
    - asciicheck
    - bidichk
    - bodyclose
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - exhaustive
    - forbidigo
    - gocheckcompilerdirectives
    - gocritic
    - godox
    - gosec
    - intrange
    - makezero
    - misspell
    - nilerr
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - predeclared
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - usetesting
    - wastedassign

  settings:
    exhaustive:
      default-signifies-exhaustive: true
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker)$
          msg: decisions take the time as an argument, so that tests can move it
    gosec:
      excludes:
        - G103 # unsafe: system calls need it, and go vet checks its use
        - G104 # unchecked errors: errcheck reports these
        - G115 # integer conversions: nearly every report is a length or a descriptor
        - G204 # running a program named by a variable
        - G304 # opening a file named by a variable
        - G404 # math/rand: balancing and jitter need no secrecy
    nolintlint:
      require-explanation: true
      require-specific: true

  exclusions:
    warn-unused: false
    presets: [std-error-handling]
    rules:
      # The ban on clocks is for the packages that make decisions.
      - linters: [forbidigo]
        path-except: ^dataplane/internal/(http1|http2|message|route|access|ratelimit|pool|balance|health|exchange)/
      - linters: [forbidigo]
        path: _test\.go$
      # Tests and their programs handle no secrets and no hostile input.
      - linters: [gosec]
        path: (_test\.go$|^e2e/)
      # Comments are required on what users can import.
      - linters: [revive]
        path: (^|/)internal/
        text: "^exported: exported .* should have comment"

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/weirmesh/weir]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
