"""An alias of `experiments.benchmarks.time_to_threshold`."""

import runpy

if __name__ == "__main__":
    runpy.run_module("experiments.benchmarks.time_to_threshold", run_name="__main__")
