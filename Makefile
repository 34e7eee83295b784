PREFIX ?= /usr/local
GOLANGCI_LINT := build/bin/golangci-lint
TEST := go test -count=1 -p 2 -timeout 30m
export CGO_ENABLED := 0
export GOFLAGS += -trimpath

.PHONY: build install dist conda demo quick test test-conda check-mlx5 soak bench screenshot record-demos record-corpus lint clean

build: ## Build build/mpistuck
	go build -o build/mpistuck .

install: build ## Install under PREFIX, with the probe, manual pages and shell completions
	packaging/lay-out build/mpistuck "$(DESTDIR)$(PREFIX)"

dist: build ## Make tarballs, .deb and .rpm packages for amd64 and arm64 in build/dist
	fixtures/lab/install-packages dist
	packaging/dist build/mpistuck build/dist amd64 arm64

conda: build ## Make a conda package in build/conda
	packaging/conda/build build/mpistuck build/conda

demo: build ## Start a real deadlocked MPI job and open the live view on it
	fixtures/lab/install-packages demo
	build/mpistuck demo

quick: ## Run the tests that start no job, in seconds
	go test -short ./...

# The guest takes a whole core. Ranks that share the other crawl, so those tests come afterwards. The last measure shares of time, and run alone.
test: ## Run all tests: real MPI jobs, the Soft-RoCE guest, Slurm, ssh and tmux
	fixtures/lab/install-packages test
	CGO_ENABLED=1 $(TEST) -race -short $$(go list ./... | grep -v /fixtures/)
	$(TEST) ./fixtures/guest ./fixtures/install ./fixtures/yama $$(go list ./... | grep -v /fixtures/)
	$(TEST) $$(go list ./fixtures/... | grep -Ev '/(guest|install|yama|pace)$$')
	$(TEST) ./fixtures/pace

test-conda: ## Run the MPI programs under conda-forge's Open MPI 5, MPICH 5 and MVAPICH
	fixtures/lab/install-packages test
	mpis=$$(fixtures/lab/conda openmpi mpich mvapich) && LAB_MPIS=$$mpis go test -count=1 -timeout 40m ./fixtures/local -run 'TestHangs|TestHealthy'

check-mlx5: ## Check the reader of mlx5 rings on this machine's own adapter, under the MPI on PATH
	go test -count=1 -v ./fixtures/mlx5 -run KnownRequests -hardware

soak: ## Run all tests in their long forms
	fixtures/lab/install-packages soak
	LAB_SOAK=1 go test -count=1 -p 1 -timeout 2h ./...

bench: ## Measure each figure beside its baseline; the machine should be idle
	fixtures/lab/install-packages test
	LAB_PATIENCE=10m go test -p 1 -run '^$$' -bench . -benchtime 1x -timeout 1h ./... | grep -Ev '^(\?|PASS|ok|goos|goarch|pkg|cpu)'

screenshot: ## Draw the README's picture again, from a real hang in the guest
	fixtures/lab/install-packages screenshot
	LAB_PATIENCE=5m go test -count=1 ./fixtures/screens -run Picture -picture $(CURDIR)/docs/screenshot.png

record-demos: ## Record the embedded demos again, and the golden screens that show them
	fixtures/lab/install-packages test
	fixtures/scenarios/record-demos
	go test -count=1 ./fixtures/screens -run Golden -update

record-corpus: ## Record the snapshots of the hanging and healthy programs again
	fixtures/lab/install-packages test
	LAB_SOAK=1 LAB_RECORD=1 $(TEST) ./fixtures/local ./fixtures/unprobed -run 'TestHangs|TestHealthy'
	go test -count=1 ./fixtures/corpus -update

lint: $(GOLANGCI_LINT) ## Check the Go, C and shell sources
	fixtures/lab/install-packages lint
	go vet ./...
	$(GOLANGCI_LINT) run --allow-parallel-runners ./...
	.ci/lint-c-and-shell

# conda-forge's build saves minutes of compiling.
$(GOLANGCI_LINT):
	mkdir -p $(@D)
	prefix=$$(fixtures/lab/conda lint) && cp "$$prefix/bin/golangci-lint" $@ || \
		GOBIN=$(CURDIR)/$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2

clean:
	rm -rf build
