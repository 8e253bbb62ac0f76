# The one way in. Run `make` for the list of targets.

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := help

# No registry has this name. It serves for images that are loaded and never pulled.
NO_REGISTRY = local.test
REGISTRY ?= $(NO_REGISTRY)
TAG ?= dev
VERSION ?= $(shell git describe --tags --match 'v[0-9]*' --always --dirty 2>/dev/null)
ARCH ?= $(shell go env GOARCH)
FUZZTIME ?= 30s
SOAK ?= 30m
SEED ?=
PODS ?= 100
KIND_CLUSTER ?= kind
DIST = dist
# Modules of their own, as tools is.
CONFORMANCE = e2e/conformance
COLLECTOR = e2e/collector

export CGO_ENABLED := 0
TOOLS = $(CURDIR)/.tools
export PATH := $(TOOLS)/go:$(TOOLS)/lint/bin:$(TOOLS)/actionlint/bin:$(TOOLS)/cluster/bin:$(TOOLS)/helm/bin:$(TOOLS)/prometheus/bin:$(PATH):/usr/sbin:/sbin

# golangci-lint finds its cached reports by content, but they name files by full path.
# Those of another checkout would escape the path rules of .golangci.yml.
export GOLANGCI_LINT_CACHE := $(TOOLS)/lint-cache$(CURDIR)

# Only link flags differ between these two, so the Kubernetes libraries are
# compiled once for both. Vetting is left to `make vet` for the same reason.
LDFLAGS = -s -w -X github.com/weirmesh/weir/internal/version.version=$(VERSION)
GO_BUILD = go build -ldflags '$(LDFLAGS)'
GO_TEST = go test -vet=off

# Nearly all of weir-proxy is resident in a sidecar. grpcnotrace drops gRPC's debug
# pages, whose templates make the linker keep every exported method: 5 MB.
PROXY_BUILD = go build -tags grpcnotrace -ldflags '$(LDFLAGS)'

# EXAMPLE=shop adds the image of examples/shop, for the tutorial.
EXAMPLE =
IMAGES = $(strip weir-proxy weir-controller weir-agent $(EXAMPLE))
IMAGE_FILES = $(IMAGES:%=$(DIST)/%.tar)
IMAGE_PREFIX = $(REGISTRY:%/=%)

# files-with PATTERN: the test files with a matching line. packages-with gives their folders.
files-with = $(shell grep -rlE --include='*_test.go' --exclude-dir='.?*' '$(1)' .)
packages-with = $(sort $(dir $(call files-with,$(1))))

.PHONY: help
help:
	@awk -F ':.*## ' '/^##@ / { print "\n" substr($$0, 5) } /^[a-z0-9-]+:.*## / { printf "  %-13s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

##@ With only Go

.PHONY: demo test build bin/weir-proxy images fuzz vet cross clean
demo: ## Show balancing, exclusion and timeout without close, on loopback
	go run ./e2e/demo

test: ## Run every test that needs no root and no other program (TESTFLAGS)
	$(GO_TEST) $(TESTFLAGS) ./...
	cd tools && $(GO_TEST) $(TESTFLAGS) ./...

build: bin/weir-proxy ## Build bin/weir-proxy, bin/weir-controller and bin/weir
	$(GO_BUILD) -o bin/ ./cmd/weir-controller ./cmd/weir

bin/weir-proxy:
	$(PROXY_BUILD) -o $@ ./cmd/weir-proxy

images: $(IMAGE_FILES) ## Build the images into dist/, without Docker (REGISTRY, TAG, ARCH)

fuzz: ## Run each fuzzer for FUZZTIME
	for package in $(call packages-with,^func Fuzz); do \
		for fuzzer in $$($(GO_TEST) -tags e2e -list '^Fuzz' $$package | grep '^Fuzz'); do \
			$(GO_TEST) -tags e2e -run '^$$' -fuzz "^$$fuzzer\$$" -fuzztime $(FUZZTIME) $$package; \
		done; \
	done

vet: ## Run go vet on all code
	go vet -tags e2e ./...
	go -C tools vet ./...
	go -C $(CONFORMANCE) vet -tags e2e ./...
	go -C $(COLLECTOR) vet ./...

cross: ## Check that the CLI builds for macOS and Windows, and the proxy and the agent for arm64
	GOOS=darwin GOARCH=arm64 go build -o /dev/null ./cmd/weir
	GOOS=windows GOARCH=amd64 go build -o /dev/null ./cmd/weir
	GOOS=linux GOARCH=arm64 go build -o /dev/null ./cmd/weir-proxy ./cmd/weir-agent

clean: ## Remove what was built
	rm -rf bin dist

# image PACKAGE,USER: builds the program that the target is named for, as an image.
define image
	GOOS=linux GOARCH=$(ARCH) $(GO_BUILD) -o $(abspath $(@D))/linux-$(ARCH)/$(basename $(@F)) $(1)
	.tools/go/mkimage -binary $(@D)/linux-$(ARCH)/$(basename $(@F)) -arch $(ARCH) -user $(2) -version '$(VERSION)' \
		-name $(IMAGE_PREFIX)/$(basename $(@F)):$(TAG) -out $@
endef

# Go decides what is out of date, so these always run.
.PHONY: $(IMAGE_FILES) dist/weir-testapp.tar dist/weir-collector.tar dist/sandbox.tar mkimage
$(DIST)/weir-proxy.tar $(DIST)/weir-agent.tar: GO_BUILD = $(PROXY_BUILD)
$(DIST)/weir-proxy.tar: mkimage
	$(call image,./cmd/weir-proxy,59777)
$(DIST)/weir-controller.tar: mkimage
	$(call image,./cmd/weir-controller,65532)
$(DIST)/weir-agent.tar: mkimage
	$(call image,./cmd/weir-agent,65532)
$(DIST)/shop.tar: mkimage
	$(call image,./examples/shop,65532)
dist/weir-testapp.tar: mkimage
	$(call image,./e2e/testapp,65532)
dist/weir-collector.tar: GO_BUILD = go -C $(COLLECTOR) build -ldflags '-s -w'
dist/weir-collector.tar: mkimage
	$(call image,.,65532)
# The test cluster can pull nothing, so the idle test application holds its pods' namespaces open.
dist/sandbox.tar: dist/weir-testapp.tar
	.tools/go/mkimage -binary dist/linux-$(ARCH)/weir-testapp -arch $(ARCH) -user 65535 -name local.test/sandbox:e2e -out $@
mkimage:
	go -C tools build -o ../.tools/go/ ./mkimage

##@ Releases (see docs/internals/releasing.md)

ARCHES = amd64 arm64
CLI_PLATFORMS = $(ARCHES:%=linux-%) $(ARCHES:%=darwin-%) windows-amd64
RELEASE = $(DIST)/$(VERSION)
STAGE = $(DIST)/stage

# The release-* targets are run through this, so their VERSION suits a chart and an image.
MAKE_RELEASE = version=$$(go -C tools run ./semver '$(VERSION)'); $(MAKE) --no-print-directory VERSION=$$version
GIVEN_TAG = $(if $(filter file,$(origin TAG)),,$(TAG))

.PHONY: release-check packaging kernels upgrade agent-chaos dist push kind-load release-files release-push release-images
release-check: export CI = true
release-check: cross race packaging readme kernels upgrade agent-chaos soak ## Run what a release must pass besides .ci/run; as root (SOAK, SEED)

packaging: deps-dist deps-peers ## Build a release for this machine, and use it outside the checkout (RUN)
	$(E2E_TEST) ./e2e/packaging

kernels: E2E_TIMEOUT = 0
kernels: deps-kernel ## Run the redirect rules, and a sidecar under cgroup v2, on Debian's kernels in qemu (RUN)
	$(E2E_TEST) -v ./e2e/kernel

dist: ## Build a release into dist/VERSION: binaries, images, the chart and checksums (VERSION, REGISTRY)
	$(if $(GIVEN_TAG),$(error The images of a release are tagged with its version: set VERSION, not TAG))
	@+$(MAKE_RELEASE) release-files

push: ## Build the images for amd64 and arm64 and push them, without Docker (REGISTRY, VERSION, TAG, EXAMPLE)
	$(if $(filter-out $(NO_REGISTRY),$(firstword $(subst /, ,$(REGISTRY)))),,$(error Set REGISTRY to a registry of yours, such as registry.example/team))
	@+$(MAKE_RELEASE) release-push TAG=$(or $(GIVEN_TAG),$$version)

kind-load: ## Build the images and load them into a kind cluster (KIND_CLUSTER, REGISTRY, TAG, EXAMPLE)
	@command -v kind >/dev/null || { echo 'Install kind (https://kind.sigs.k8s.io), then try again.' >&2; exit 1; }
	$(MAKE) --no-print-directory images
	for image in $(IMAGE_FILES); do kind load image-archive --name '$(KIND_CLUSTER)' $$image; done

release-files: deps-dist release-images
	rm -rf $(RELEASE)
	helm package charts/weir --version $(VERSION) --app-version $(VERSION) --destination $(RELEASE)
	for arch in $(ARCHES); do for image in $(IMAGES); do \
		cp $(STAGE)/$$arch/linux-$$arch/$$image $(RELEASE)/$$image-$(VERSION)-linux-$$arch; \
		cp $(STAGE)/$$arch/$$image.tar $(RELEASE)/$$image-$(VERSION)-linux-$$arch-image.tar; \
	done; done
	for platform in $(CLI_PLATFORMS); do \
		export GOOS=$${platform%-*} GOARCH=$${platform#*-}; \
		$(GO_BUILD) -o $(RELEASE)/weir-$(VERSION)-$$platform$$(go env GOEXE) ./cmd/weir; \
	done
	cp LICENSE $(RELEASE)
	cd $(RELEASE) && sha256sum LICENSE weir-* | tee SHA256SUMS

release-push: release-images
	for image in $(IMAGES); do \
		go -C tools run ./pushimage $(IMAGE_PREFIX)/$$image:$(TAG) $(abspath $(ARCHES:%=$(STAGE)/%/$$image.tar)); \
	done

release-images:
	for arch in $(ARCHES); do $(MAKE) images ARCH=$$arch DIST=$(STAGE)/$$arch TAG=$(VERSION); done

##@ Checks

.PHONY: check lint race race-proxy generators generate tidy drift deps deps-go deps-lint deps-cluster deps-bench deps-peers deps-dist deps-registry deps-kernel
check: lint vet test race-proxy drift ## Run all that CI runs, except e2e

lint: deps-lint ## Run golangci-lint, buf lint, buf breaking, shellcheck and actionlint
	golangci-lint run ./...
	cd tools && golangci-lint run ./...
	cd $(CONFORMANCE) && golangci-lint run ./...
	cd $(COLLECTOR) && golangci-lint run ./...
	buf lint
	buf breaking --against internal/discovery/released.binpb
	shellcheck .ci/run tools/deps e2e/cluster/control e2e/cluster/control-plane e2e/cluster/node e2e/cluster/host.sh e2e/tutorial/testdata/kind $(wildcard e2e/kernel/testdata/init)
	actionlint .github/workflows/*.yaml

RACE_TEST = CGO_ENABLED=1 $(GO_TEST) -race $(TESTFLAGS)
race: ## Run the tests under the race detector; needs a C compiler
	$(RACE_TEST) $(filter-out $(HEAVY),$(shell go list ./...))
	$(RACE_TEST) -p 1 -parallel 8 $(filter $(HEAVY),$(shell go list ./...))

# These tests are long, and turn every loop from one goroutine, where no race can show.
ONE_GOROUTINE = %/http1 %/h1relay %/h2relay %/simulation
# These keep time against real servers, which the race detector starves unless few run at once.
HEAVY = %/oracle %/differential
race-proxy: ## The same for the proxy's concurrent packages, which spares compiling the Kubernetes libraries again
	$(RACE_TEST) $(filter-out $(ONE_GOROUTINE) $(HEAVY),$(shell go list ./netpoll/... ./dataplane/... ./endpoints/...))

generators:
	go -C tools build -ldflags '-s -w' -o ../.tools/go/ google.golang.org/protobuf/cmd/protoc-gen-go \
		google.golang.org/grpc/cmd/protoc-gen-go-grpc sigs.k8s.io/controller-tools/cmd/controller-gen

generate: deps-lint generators ## Regenerate the generated files
	buf generate
	go generate ./...
	go -C tools run ./dashboards ../charts/weir/dashboards

tidy:
	go mod tidy -diff
	go -C tools mod tidy -diff
	go -C $(CONFORMANCE) mod tidy -diff
	go -C $(COLLECTOR) mod tidy -diff

checksums = git ls-files -z --cached --others --exclude-standard | xargs -0 sha256sum
drift: tidy ## Fail if a generated file or a go.mod is out of date
	before=$$($(checksums)); \
	$(MAKE) generate; \
	diff <(echo "$$before") <($(checksums)) || { echo 'These files were out of date. Commit them as they are now.' >&2; exit 1; }

deps: deps-lint deps-cluster deps-peers ## Install the linters and the programs that tests run
deps-lint deps-cluster deps-bench deps-peers deps-dist deps-registry deps-kernel: deps-%:
	@tools/deps $*
deps-go:
	go mod download
	go -C tools mod download
	go -C $(CONFORMANCE) mod download
	go -C $(COLLECTOR) mod download

##@ On a real cluster, as root (see docs/internals/testing.md)

CLUSTER = e2e/cluster/control
E2E_IMAGES = $(IMAGE_FILES) dist/weir-testapp.tar
E2E_TIMEOUT = 30m
ALL_TESTS = .
E2E_TEST = $(GO_TEST) -tags e2e -count 1 -timeout $(E2E_TIMEOUT) -run '$(or $(value RUN),$(ALL_TESTS))' $(TESTFLAGS)
# The soak, and the upgrade from the last release, run only if RUN selects them.
SKIPPED = ^TestSoak$$|^TestReleased$(if $(WITHOUT_OUTAGES),|$(OUTAGE_TESTS))
# These take the controller away, so each runs alone, and they mostly wait.
OUTAGE_TESTS = ^Test(FirstCallsUnderControllerFaults|NothingIsPlaintextWhile|PodIsUnreadyWhile|ControllerOnTheHostsNetwork)
CLUSTER_TEST = WEIR_E2E_REGISTRY=$(REGISTRY) WEIR_E2E_TAG=$(TAG) $(E2E_TEST) $(if $(value RUN),,-skip '$(SKIPPED)') \
	-v -parallel 8 -artifacts -outputdir $(CURDIR)/dist
# Runs e2e-test on a cluster that lasts as long.
TEST_ON_NEW_CLUSTER = $(CLUSTER) during dist/sandbox.tar $(MAKE_COMMAND) --assume-old=e2e-images e2e-test

# The other tests of these files' packages are left to `make test`.
HOST_FILES = $(filter-out $(wildcard ./e2e/*.go) ./e2e/packaging/% ./e2e/kernel/% ./e2e/tutorial/% ./$(CONFORMANCE)/%,$(call files-with,^//go:build.*e2e))
HOST_TESTS = $(shell grep -hoP '^func \KTest\w+' $(HOST_FILES) | paste -sd '|')

.PHONY: e2e e2e-cluster e2e-outages conformance conformance-build conformance-test tutorial readme tutorial-test soak e2e-host e2e-build e2e-up e2e-test e2e-down e2e-images enforcer e2e-external
e2e: e2e-host e2e-cluster $(if $(value RUN),,conformance tutorial) ## Run e2e-host, e2e-cluster and, without RUN, conformance and tutorial

e2e-cluster: deps-cluster e2e-build ## Boot a cluster, install the chart, run the tests, remove it all (RUN)
	$(TEST_ON_NEW_CLUSTER)

# .ci/run has this beside e2e-cluster WITHOUT_OUTAGES=true.
e2e-outages: export WEIR_E2E_NAME = weir-outages
e2e-outages: deps-cluster e2e-build
	$(TEST_ON_NEW_CLUSTER) RUN='$(OUTAGE_TESTS)'

conformance: export WEIR_E2E_NAME ?= weir-conformance
conformance: deps-cluster dist/sandbox.tar conformance-build ## Boot a cluster and run Gateway API's conformance tests of a mesh
	$(CLUSTER) during dist/sandbox.tar $(MAKE_COMMAND) --assume-old=conformance-build conformance-test

# The stand-in takes the name of the image in the suite's manifests.
conformance-build: $(E2E_IMAGES)
	cd $(CONFORMANCE) && $(GO_BUILD) -o $(CURDIR)/dist/linux-$(ARCH)/client ./echo && go list -export -test -tags e2e ./... >/dev/null
	suite=$$(go -C $(CONFORMANCE) list -m -f '{{.Dir}}' sigs.k8s.io/gateway-api/conformance); \
	.tools/go/mkimage -binary dist/linux-$(ARCH)/client -arch $(ARCH) -user 65532 -out dist/echo.tar \
		-name "$$(grep -m 1 -oP 'image: \K\S+' "$$suite/mesh/manifests.yaml")"

conformance-test: conformance-build
	$(CLUSTER) load $(E2E_IMAGES) dist/echo.tar
	cd $(CONFORMANCE) && $(CLUSTER_TEST) -exec '$(CURDIR)/$(CLUSTER) run' ./...

tutorial: export WEIR_E2E_NAME ?= weir-tutorial
tutorial: deps-cluster dist/sandbox.tar ## Boot a cluster and run the commands of docs/tutorial.md
	$(CLUSTER) during dist/sandbox.tar $(MAKE_COMMAND) tutorial-test RUN='^TestTutorial'

readme: export WEIR_E2E_NAME ?= weir-readme
readme: deps-cluster deps-registry dist/sandbox.tar ## Boot a cluster and run the README's commands, from a clone of HEAD and from a release
	$(CLUSTER) during dist/sandbox.tar $(MAKE_COMMAND) tutorial-test RUN='^TestReadme'

tutorial-test:
	$(E2E_TEST) -v -exec '$(CURDIR)/$(CLUSTER) run' ./e2e/tutorial

soak: export WEIR_SOAK = $(SOAK)
soak: export WEIR_SOAK_SEED = $(SEED)
soak: deps-cluster e2e-build ## Boot a cluster and run seeded chaos under load, beside the same without the mesh (SOAK, SEED)
	$(TEST_ON_NEW_CLUSTER) RUN='^TestSoak$$' E2E_TIMEOUT=0

RELEASED = $(TOOLS)/released
upgrade: deps-cluster e2e-build ## Boot a cluster, install the last release from Git's history, and upgrade it under load
	rm -rf $(RELEASED) && mkdir -p $(RELEASED)
	git archive $$(grep -oP '^const Commit = "\K\w+' e2e/internal/released/released.go) | tar --extract --directory $(RELEASED)
	$(MAKE) -C $(RELEASED) images TAG=released VERSION=released
	$(TEST_ON_NEW_CLUSTER) RUN='^TestReleased' E2E_IMAGES="$(E2E_IMAGES) $$(echo $(RELEASED)/dist/*.tar)"

agent-chaos: export WEIR_AGENT_PODS = $(PODS)
agent-chaos: export WEIR_SOAK_SEED = $(SEED)
agent-chaos: deps-cluster e2e-build ## Boot a cluster and kill the node agent at random while pods and Jobs start (PODS, SEED)
	$(TEST_ON_NEW_CLUSTER) RUN='^TestPodsStartMeshedWhileTheAgentIsKilled$$'

e2e-host: ALL_TESTS = ^($(HOST_TESTS))$$
e2e-host: deps-cluster deps-peers ## Run the tests that need root or other programs, but no cluster (RUN)
	$(E2E_TEST) $(sort $(dir $(HOST_FILES)))

# The tests, and the CLI that they build, are compiled before a cluster competes for the CPU.
e2e-build: e2e-images dist/sandbox.tar
	go list -export -test -tags e2e ./e2e ./cmd/weir >/dev/null

e2e-up: deps-cluster dist/sandbox.tar ## Boot a cluster and leave it up
	$(CLUSTER) up dist/sandbox.tar

e2e-test: e2e-images ## Load fresh images into that cluster and run the tests (RUN)
	$(CLUSTER) load $(E2E_IMAGES) dist/weir-collector.tar
	$(CLUSTER_TEST) -exec '$(CURDIR)/$(CLUSTER) run' ./e2e

e2e-down: ## Remove that cluster
	$(CLUSTER) down

e2e-images: $(E2E_IMAGES) dist/weir-collector.tar enforcer ## Build the images, the test application's and collector's, and the NetworkPolicy enforcer

enforcer:
	go -C tools build -ldflags '-s -w' -o ../.tools/go/ ./enforcer

e2e-external: ## Run the tests on a disposable cluster of yours, such as kind (WEIR_E2E_KUBECONFIG, RUN)
	$(if $(WEIR_E2E_KUBECONFIG),,$(error Set WEIR_E2E_KUBECONFIG to the kubeconfig file of a disposable cluster))
	WEIR_E2E_KUBECONFIG='$(abspath $(WEIR_E2E_KUBECONFIG))' $(CLUSTER_TEST) ./e2e

##@ Benchmarks

.PHONY: bench
bench: bin/weir-proxy deps-bench $(if $(filter 0,$(shell id -u)),deps-cluster) ## Measure Weir beside HAProxy, nginx and Traefik; as root, on an API server too (BENCHFLAGS)
	go run ./e2e/bench $(BENCHFLAGS)
