import sys

from Cython.Build import cythonize
from setuptools import Extension, setup

import fastlogreg_kernels

# Add the flags of your processor, such as -mavx2 -mfma, for wider vectors. Never -ffast-math.
FLAGS = ["/O2"] if sys.platform == "win32" else ["-O3", "-g0", "-fno-trapping-math"]
extension = Extension("online_learner", ["online_learner.pyx"], extra_compile_args=FLAGS)

setup(
    name="online-learner",
    version="1.0",
    install_requires=["numpy"],  # the kernels are compiled in, so fastlogreg is needed only to build
    ext_modules=cythonize(extension, include_path=[fastlogreg_kernels.get_include()], build_dir="build"),
)
