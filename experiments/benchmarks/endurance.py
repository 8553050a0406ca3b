"""An alias of `experiments.benchmarks.soak_test`."""

import runpy

if __name__ == "__main__":
    runpy.run_module("experiments.benchmarks.soak_test", run_name="__main__")
