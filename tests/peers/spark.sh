#!/usr/bin/env bash
# Runs a Spark 3.5 job whose jars are staged on the default file system, and checks its result.
#
# usage: spark.sh CONF_DIR [SPARK-SUBMIT OPTION...]
set -euo pipefail
# shellcheck source=tests/peers/common.sh
source "$(dirname "$0")/common.sh"
need spark35
conf=$(realpath "$1")
shift
work=$(mktemp -d)
trap '[ -n "${KEEP:-}" ] || rm -rf "$work"' EXIT
cd "$work"

options=()
for option in {driver,executor}.memory=512m ui.enabled=false executor.instances=2 \
  {driver,executor,yarn.am}.extraJavaOptions=-XX:TieredStopAtLevel=1; do
  options+=(--conf "spark.$option")
done
export SPARK_HOME=$peers/spark35/pyspark HADOOP_CONF_DIR=$conf YARN_CONF_DIR=$conf SPARK_LOCAL_IP=127.0.0.1
timeout "${LIMIT:-240}" "$SPARK_HOME/bin/spark-submit" --master yarn "${options[@]}" "$@" "$here/../spark/count_digits.py" \
  >log 2>&1 || fail "$(grep -vE '^\s+at | INFO ' log | tail -30)"
grep -q 'counted 488890 digits' log || fail "the result is wrong: $(tail -30 log)"
echo "PASS: Spark 3.5"
