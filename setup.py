"""Packaging. The dependencies are listed once, in requirements.txt."""

import runpy
from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent
LITERT = ["ai-edge-litert>=2.5"]
ONNX = ["onnxruntime>=1.32", "tf2onnx>=1.18"]

setup(
    name="acktr_tf",
    version=runpy.run_path(str(ROOT / "acktr_tf" / "__init__.py"))["__version__"],
    description="ACKTR, actor-critic with K-FAC natural gradients, in TensorFlow and Keras",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.14",
    packages=find_packages(include=["acktr_tf", "acktr_tf.*"]),
    package_data={
        "acktr_tf": ["py.typed"],
        "acktr_tf.results": ["data/*"],
        "acktr_tf.results.reports": ["templates/*"],
    },
    install_requires=(ROOT / "requirements.txt").read_text(encoding="utf-8").splitlines(),
    extras_require={
        "gpu": ["tensorflow[and-cuda]"],
        "litert": LITERT,
        "onnx": ONNX,
        "ray": ["ray>=2.61,<2.62"],
        "test": [
            *LITERT,
            *ONNX,
            "hypothesis",
            "mypy",
            "opencv-python-headless",
            "optuna",
            "pytest",
            "pytest-xdist",
            "ruff",
            "scikit-learn",
            "types-PyYAML",
            "types-tabulate",
        ],
    },
    entry_points={"console_scripts": ["acktr = acktr_tf.cli.main:main"]},
)
