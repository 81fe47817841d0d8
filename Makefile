# A front for CMake. Each goal first installs the Debian packages that it lacks.

# The MLPerf Tiny models and their test vectors. What needs them says that it skipped without them.
THIMBLE_MLPERF_TINY ?= $(abspath $(wildcard ../shared/mlperf-tiny))
export THIMBLE_MLPERF_TINY
PYTHON_ENV ?= $(HOME)/.cache/thimble/python
JOBS ?= $(shell nproc)

CONFIGURE = cmake -S . -B build -G Ninja -DCMAKE_UNITY_BUILD=ON --log-level=WARNING
BUILD = cmake --build build -j $(JOBS)
DIGITS = examples/digits

.PHONY: all demo build-tests test python-env python-package test-live lint docs bench bench-check bench-accuracy deb clean

all:
	@scripts/install-packages build
	@test -f build/build.ninja || $(CONFIGURE)
	$(BUILD) --target thimble

demo: all
	@scripts/install-packages device
	build/thimble compile $(DIGITS)/cnn.pt2 -o build/digits --target cortex-m55 --calib $(DIGITS)/calibration.npy
	build/thimble validate $(DIGITS)/cnn.pt2 --target cortex-m55 --calib $(DIGITS)/calibration.npy \
	  --input $(DIGITS)/test.npy --labels $(DIGITS)/labels.npy

build-tests:
	@scripts/install-packages build device test
	$(CONFIGURE) -DTHIMBLE_TESTS=ON
	$(BUILD)

test: build-tests
	ctest --test-dir build -j $(JOBS) --verbose --no-tests=error

python-env:
	@scripts/install-packages python
	scripts/python-env $(PYTHON_ENV)

# In build/python, from the library that is already built.
python-package: all python-env
	$(CONFIGURE) -DTHIMBLE_PYTHON=ON -DPython_EXECUTABLE=$(PYTHON_ENV)/bin/python
	$(BUILD) --target thimble_python

# Against live PyTorch, ONNX Runtime, TFLite Micro and Chromium.
test-live: python-package
	@scripts/install-packages device browser
	OMP_NUM_THREADS=1 $(PYTHON_ENV)/bin/python -m pytest tests/live -q -rs -n $(JOBS) --durations=10

lint: build-tests python-package
	@scripts/install-packages lint
	scripts/lint build $(PYTHON_ENV)

docs: build-tests
	THIMBLE_WRITE_DOCS=1 build/test_docs --gtest_brief=1

bench: all python-env
	@scripts/install-packages device python
	$(PYTHON_ENV)/bin/python -m bench.speed

bench-check: all
	@scripts/install-packages device python
	python3 -m bench.check

bench-accuracy: all python-env
	$(PYTHON_ENV)/bin/python -m pip install -q huggingface_hub
	$(PYTHON_ENV)/bin/python -m pip install -q --no-deps -r bench/accuracy/requirements.txt
	$(PYTHON_ENV)/bin/python -m bench.accuracy

deb: all
	@scripts/install-packages deb
	cpack --config build/CPackConfig.cmake -B build

clean:
	rm -rf build
