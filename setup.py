"""Adds the generated messages and the launch files to what pip installs."""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from setuptools import Command, Distribution, setup


class InstallRosFiles(Command):
    """Runs the same CMake build as colcon, with the wheel's data folder as its prefix."""

    user_options = []  # noqa: RUF012

    def initialize_options(self) -> None:
        self.install_dir: str | None = None

    def finalize_options(self) -> None:
        self.set_undefined_options("install", ("install_data", "install_dir"))

    def run(self) -> None:
        generator = find_spec("rosidl_generator_py")
        if generator is None or generator.origin is None:
            self.warn("ROS 2 was not found, so this build has the model and no ROS messages")
            return
        ros, prefix = Path(generator.origin).parents[4], Path(str(self.install_dir)).resolve()
        options = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_INSTALL_PREFIX": prefix,
            "CMAKE_PREFIX_PATH": ros,
            "Python3_EXECUTABLE": sys.executable,
            "BUILD_TESTING": "OFF",
            "INSTALL_PYTHON_SOURCE": "OFF",
        }
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        environment = os.environ | {"AMENT_PREFIX_PATH": str(ros), "PATH": path}
        with tempfile.TemporaryDirectory() as scratch:
            # A copy, because CMake refuses NumPy's headers in a .venv under the source folder.
            source, build = Path(scratch, "source"), Path(scratch, "build")
            for folder in ("action", "cmake", "config", "launch", "msg", "scripts"):
                shutil.copytree(folder, source / folder)
            for file in ("CMakeLists.txt", "package.xml"):
                shutil.copy(file, source)
            for arguments in (
                [
                    "-S",
                    source,
                    "-B",
                    build,
                    *(f"-D{name}={value}" for name, value in options.items()),
                ],
                ["--build", build, "--target", "install", "--parallel", str(os.cpu_count())],
            ):
                subprocess.run(["cmake", *arguments], env=environment, check=True)
        # pip installs our own __init__.py and its own record of the package.
        for site in prefix.glob("lib/python*/site-packages"):
            (site / "dreamzero_ros" / "__init__.py").unlink()
            for folder in [*site.glob("*.egg-info"), *site.rglob("__pycache__")]:
                shutil.rmtree(folder)

    def get_outputs(self) -> list[str]:
        return []


class WithRosFiles(Distribution):
    def has_data_files(self) -> bool:
        return True

    has_data = has_data_files  # The name that editable installs ask for.

    def has_ext_modules(self) -> bool:
        return True


setup(cmdclass={"install_data": InstallRosFiles}, distclass=WithRosFiles)
