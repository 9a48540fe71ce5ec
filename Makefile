# Each target creates the virtual environments that it needs, inside this directory.
PYTHON ?= python$(shell cat .python-version)
# The newest Python that MediaPipe 0.10.14, whose wheel contains Face Mesh, supports.
PEER_PYTHON ?= python3.12
# make run EXTRA=gpu serves from an NVIDIA GPU.
EXTRA ?= cpu
LANDMARKER_MODEL ?= face_landmarker.task
BASELINE ?= ../shapestream-0.2.0
BIN := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
RUN := .venv-run-$(EXTRA)
DEV := .venv
MESH := .venv-peers
LANDMARKER := .venv-landmarker

.PHONY: help run test lint pytest format stubs bench bench-peers bench-host bench-load

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.* ## /\1\t/p' Makefile

# SOURCE goes through the environment, so that no character of a path or URL needs quoting.
run: export SHAPESTREAM_SOURCE = $(value SOURCE)
run: $(RUN)/installed ## Watch the landmarks in your webcam, or in SOURCE=VIDEO|URL|NUMBER
	@$(RUN)/$(BIN)/python client/stream_webcam.py

test: lint pytest ## Lint, check types and imports, and run the tests

lint: $(DEV)/installed
	$(DEV)/$(BIN)/ruff check .
	$(DEV)/$(BIN)/ruff format --check .
	$(DEV)/$(BIN)/mypy
	$(DEV)/$(BIN)/lint-imports --no-cache

pytest: $(DEV)/installed
	$(DEV)/$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile

format: $(DEV)/installed ## Format the code, and apply the linter's fixes
	$(DEV)/$(BIN)/ruff check --fix-only .
	$(DEV)/$(BIN)/ruff format .

stubs: $(DEV)/installed ## Regenerate the gRPC stubs from the .proto file
	$(DEV)/$(BIN)/python -m grpc_tools.protoc -Iproto --python_out=proto --pyi_out=proto \
		--grpc_python_out=proto proto/shapestream_proto/v1/landmarks.proto

# docs/performance.md describes SHAPESTREAM_DATA, LANDMARKER_MODEL and BASELINE.
bench: bench-peers bench-host bench-load ## Run the three below, then detection and tracking accuracy
	$(DEV)/$(BIN)/python benchmarks/detection.py
	$(DEV)/$(BIN)/python benchmarks/video_and_photos.py
	$(DEV)/$(BIN)/python benchmarks/signals.py

bench-peers: $(DEV)/installed $(MESH)/installed $(LANDMARKER)/installed ## Time MediaPipe and dlib
	$(DEV)/$(BIN)/python benchmarks/against_peers.py --mesh-python $(MESH)/$(BIN)/python \
		--landmarker-python $(LANDMARKER)/$(BIN)/python --landmarker-model "$(LANDMARKER_MODEL)" \
		--out docs/performance.md

bench-host: $(DEV)/installed ## Measure the fused backend's host time and error
	$(DEV)/$(BIN)/python benchmarks/host_time.py --baseline "$(BASELINE)" --out docs/performance.md

bench-load: $(DEV)/installed ## Run the load trials (requires Linux and nginx)
	$(DEV)/$(BIN)/python benchmarks/load.py --out docs/performance.md

$(RUN)/installed: PACKAGES = -e ".[$(EXTRA)]"
$(DEV)/installed: PACKAGES = -e ".[cpu,train,plots,parquet,dev]"
$(MESH)/installed: override PYTHON = $(PEER_PYTHON)
$(MESH)/installed: PACKAGES = mediapipe==0.10.14 dlib-bin face_recognition_models "setuptools<70"
$(LANDMARKER)/installed: PACKAGES = "mediapipe==1.5.*"
%/installed: pyproject.toml
	@command -v $(PYTHON) >/dev/null || { echo "Install $(PYTHON), or set PYTHON= (for Face Mesh and dlib, PEER_PYTHON=)" >&2; exit 1; }
	$(PYTHON) -m venv $*
	$*/$(BIN)/python -m pip install --quiet $(PACKAGES)
	@touch $@
