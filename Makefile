# A front for CMake. Each goal first installs the Debian packages that it lacks.

# The MLPerf Tiny models and their test vectors. What needs them says that it skipped without them.
THIMBLE_MLPERF_TINY ?= $(abspath $(wildcard ../shared/mlperf-tiny))
ifneq ($(THIMBLE_MLPERF_TINY),)
export THIMBLE_MLPERF_TINY
endif
# Likewise a collection of other networks: a folder with zoo.py and models.tsv.
export THIMBLE_ZOO ?= $(abspath $(wildcard ../shared/zoo))
PYTHON_ENV ?= $(HOME)/.cache/thimble/python
JOBS ?= $(shell nproc)

CONFIGURE = cmake -S . -B build -G Ninja -DCMAKE_UNITY_BUILD=ON --log-level=WARNING
BUILD = cmake --build build -j $(JOBS)
DIGITS = examples/digits

.PHONY: all demo build-tests test python-env python-package test-live fuzz lint docs bench bench-check bench-accuracy \
  bench-scaling check-hosts release deb clean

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
test-live: build-tests python-package
	@scripts/install-packages device browser
	OMP_NUM_THREADS=1 $(PYTHON_ENV)/bin/python -m pytest tests/live -q -rs -n $(JOBS) --durations=10

# Each of FUZZ_TARGETS for FUZZ_SECONDS, under ASan and UBSan. Findings land in build/fuzzing.
FUZZ_TARGETS ?= pt2 pickle tflite onnx npy csv audio image
FUZZ_SECONDS ?= 900
fuzz: python-env
	@scripts/install-packages build fuzz
	cmake -S . -B build/fuzzing -G Ninja --log-level=WARNING -DTHIMBLE_FUZZ=ON -DCMAKE_UNITY_BUILD=ON \
	  -DCMAKE_C_COMPILER=clang-19 -DCMAKE_CXX_COMPILER=clang++-19
	cmake --build build/fuzzing -j $(JOBS) --target fuzz
	$(PYTHON_ENV)/bin/python tests/live/fuzz_seeds.py build/fuzzing/corpus
	printf '%s\n' $(FUZZ_TARGETS) | xargs -P $(JOBS) -I {} tests/fuzz/run build/fuzzing {} $(FUZZ_SECONDS)

lint: build-tests check-hosts
	@scripts/install-packages lint
	scripts/lint build $(PYTHON_ENV)

# Every source, for macOS and Windows.
check-hosts: python-package
	$(PYTHON_ENV)/bin/python scripts/check_hosts.py build

docs: build-tests
	THIMBLE_WRITE_DOCS=1 build/test_docs --gtest_brief=1

bench: all python-env
	@scripts/install-packages device python
	$(PYTHON_ENV)/bin/python -m bench.speed
	$(PYTHON_ENV)/bin/python -m bench.layers
	$(PYTHON_ENV)/bin/python -m bench.host

bench-check: all python-env
	@scripts/install-packages device python
	OMP_NUM_THREADS=1 $(PYTHON_ENV)/bin/python -m bench.check $(CHECK)

bench-accuracy: python-package
	@scripts/install-packages speech
	$(PYTHON_ENV)/bin/python -m pip install -q huggingface_hub transformers
	$(PYTHON_ENV)/bin/python -m pip install -q --no-deps -r bench/accuracy/requirements.txt
	$(PYTHON_ENV)/bin/python -m bench.accuracy
	$(PYTHON_ENV)/bin/python -m bench.accuracy.repairs
	$(PYTHON_ENV)/bin/python -m bench.accuracy.four_bits

bench-scaling: all python-env
	@scripts/install-packages time
	$(PYTHON_ENV)/bin/python -m bench.scaling

release:
	scripts/build-release

deb: all
	@scripts/install-packages deb
	cpack --config build/CPackConfig.cmake -B build

clean:
	rm -rf build
