PYTHON ?= python3
PIP = .venv/bin/python -m pip --quiet --disable-pip-version-check
# Each of the two workers keeps to one thread. test/conftest.py orders their files.
PYTEST = CUDA_VISIBLE_DEVICES= OMP_NUM_THREADS=1 TORCHINDUCTOR_COMPILE_THREADS=1 \
  .venv/bin/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder
INTERFACES = $(wildcard msg/* action/* cmake/* launch/*.py config/*) CMakeLists.txt package.xml

GPU_PYTHON ?= .venv-gpu/bin/python
# The environment is made only if it is the one that is used.
GPU_SETUP = $(if $(filter .venv-gpu/%,$(GPU_PYTHON)),.venv-gpu/.installed)

.PHONY: demo test test-quick test-gpu test-gpu-on-host test-null-gpu setup setup-controllers
.PHONY: setup-tests bytecode lint clean

demo: setup
	.venv/bin/dreamzero demo

test: setup-tests
	$(PYTEST)

# The unit tests, without those that take seconds each.
test-quick: setup-controllers
	$(PYTEST) -m 'not heavy and not slow' test/unit

# For a computer with a card. With `ON="test/support/null_gpu/run h100"` it is rehearsed without.
test-gpu: $(GPU_SETUP)
	$(ON) $(GPU_PYTHON) -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else \
	  "torch sees no CUDA GPU; check the driver, or run make test-null-gpu")'
	status=0; $(ON) $(GPU_PYTHON) -m pytest -n auto --maxprocesses 4 -m gpu test/gpu || status=$$?; \
	$(ON) $(GPU_PYTHON) -m dreamzero_ros bench --size 14b --all-qualities && exit $$status

# The same tests without a card: the host computes their values. TESTS picks some, as in `-k fp8`.
test-gpu-on-host: $(GPU_SETUP)
	test/support/null_gpu/run --values --cards 2 rtx5090 $(GPU_PYTHON) -m pytest -m gpu -rPs test/gpu $(TESTS)

test-null-gpu: setup $(GPU_SETUP)
	GPU_PYTHON=$(GPU_PYTHON) OMP_NUM_THREADS=1 .venv/bin/python -m pytest -n 2 --dist loadfile -m null_gpu test/null_gpu

setup: .venv/.installed

# With the types that are needed to talk to ros2_control's controllers.
setup-controllers: setup .venv/.test-interfaces

setup-tests: setup-controllers .venv/openpi/.installed

# Compiles what the tests import. Otherwise both workers do so, each for itself.
bytecode: setup-tests $(GPU_SETUP)
	.venv/bin/python -m pytest --collect-only -qq > /dev/null
	$(GPU_PYTHON) -c 'import dreamzero_ros.engine.local, torch._inductor.compile_fx' 2> /dev/null

lint: setup
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

clean:
	rm -rf .venv .venv-gpu build dist *.egg-info

# A sourced ROS would mix its libraries with those of the wheels.
unexport AMENT_PREFIX_PATH CMAKE_PREFIX_PATH COLCON_PREFIX_PATH PYTHONPATH
unexport RMW_IMPLEMENTATION ROS_DISTRO _ROS_WHEELS_BOOTSTRAP_COMPLETE
export LD_LIBRARY_PATH := $(shell echo "$$LD_LIBRARY_PATH" | tr : '\n' | grep -v /opt/ros | paste -sd:)

# Python compiles the few modules that we import, which is quicker than pip compiling them all.
unexport PYTHONDONTWRITEBYTECODE

.venv/.dependencies: requirements/development.txt requirements/ros-wheels.txt
	@$(PYTHON) -c 'import platform as p, sys; \
	  sys.exit(not (p.machine() == "x86_64" and (3, 10) <= sys.version_info < (3, 14)))' || \
	  { echo "The ROS wheels need x86-64 and Python 3.10 to 3.13: see docs/install.md"; exit 1; }
	@command -v c++ > /dev/null || { echo "Install a C++ compiler, such as g++"; exit 1; }
	@echo "Installing torch and ROS 2 into .venv. This takes a few minutes, once."
	$(PYTHON) -m venv .venv
	$(PIP) install --no-compile -r requirements/development.txt
	@touch $@

.venv/.installed: .venv/.dependencies $(INTERFACES) pyproject.toml setup.py
	@echo "Generating the ROS messages."
	$(PIP) install --no-build-isolation --no-deps --editable .
	@touch $@

# After `setup`, because CMake reads the folders that the other build writes.
.venv/.test-interfaces: .venv/.dependencies $(shell find test/support/interfaces -type f) | setup
	@echo "Generating the types of ros2_control and tf2 that we use."
	test/support/interfaces/install .venv
	@touch $@

.venv-gpu/.installed: requirements/gpu.txt requirements/runtime.txt
	@echo "Installing torch's CUDA build into .venv-gpu. This takes a few minutes, once."
	$(PYTHON) -m venv .venv-gpu
	.venv-gpu/bin/python -m pip --quiet --disable-pip-version-check install --no-compile -r $<
	@touch $@

# openpi-client needs NumPy 1, which has no build for Python 3.13. Its test is skipped there.
.venv/openpi/.installed: requirements/openpi.txt | setup
	@if .venv/bin/python -c 'import sys; sys.exit(sys.version_info >= (3, 13))'; then \
	  .venv/bin/python -m venv .venv/openpi && \
	  .venv/openpi/bin/python -m pip --quiet --disable-pip-version-check install --no-compile -r $< && touch $@; fi
