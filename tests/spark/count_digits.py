"""A PySpark job with a shuffle, which fails unless its result is right.

usage: count_digits.py [FOLDER]

With a folder, each task of the second stage leaves a file there, and waits for the file `resume`.
"""

import os
import sys
import time
from collections import Counter
from operator import add
from pathlib import Path

from pyspark import SparkContext

NUMBERS = 100_000


def main():
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else None

    def pause(pairs):
        if folder:
            (folder / os.environ["CONTAINER_ID"]).touch()
            while not (folder / "resume").exists():
                time.sleep(0.1)
        return pairs

    with SparkContext(appName="digit counts") as spark:
        digits = spark.parallelize(range(NUMBERS), 4).flatMap(str)
        counts = digits.map(lambda digit: (digit, 1)).reduceByKey(add, 4)
        result = dict(counts.mapPartitions(pause).collect())

    expected = Counter("".join(map(str, range(NUMBERS))))
    if result != expected:
        sys.exit(f"wrong result: {result}")
    print(f"counted {sum(result.values())} digits")


if __name__ == "__main__":
    main()
