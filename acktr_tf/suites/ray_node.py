"""`python -m acktr_tf.suites.ray_node FLAGS` is `ray start FLAGS`, without Ray's telemetry.

Ray's own switches are not enough. With its dashboard and usage statistics off, a head still starts
the dashboard's process, which asks the clouds' metadata addresses where it runs and then tells
usage-stats.ray.io that reporting is off. Here that process never starts.
"""

import os

from acktr_tf import compat


def main() -> None:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    from ray.scripts import scripts

    compat.disable_ray_dashboard()
    scripts.start(prog_name="python -m acktr_tf.suites.ray_node")


if __name__ == "__main__":
    main()
