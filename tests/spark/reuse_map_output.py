"""A PySpark job that reads its map output again after all its executors have gone.

usage: reuse_map_output.py FOLDER

It fails if a result is wrong, and prints how many maps ran. Between the readings it makes the
file `idle` in the folder, and waits for the file `resume`.
"""

import sys
import tempfile
import time
from operator import add
from pathlib import Path

from pyspark import SparkContext

NUMBERS = 100_000
MAPS = 4
KEYS = 3


def main():
    folder = Path(sys.argv[1])

    def pairs(numbers):
        tempfile.mkstemp(prefix="map-", dir=folder)
        return ((number % KEYS, number) for number in numbers)

    with SparkContext(appName="sums") as spark:
        sums = spark.range(NUMBERS, numSlices=MAPS).mapPartitions(pairs)
        sums = sums.reduceByKey(add, KEYS)
        first = dict(sums.collect())
        while spark._jsc.sc().getExecutorIds().size() > 0:
            time.sleep(0.2)
        (folder / "idle").touch()
        while not (folder / "resume").exists():
            time.sleep(0.1)
        second = dict(sums.collect())

    expected = {key: sum(range(key, NUMBERS, KEYS)) for key in range(KEYS)}
    if first != expected or second != expected:
        sys.exit(f"wrong results: {first} and {second}")
    print(f"summed twice from {len(list(folder.glob('map-*')))} maps")


if __name__ == "__main__":
    main()
