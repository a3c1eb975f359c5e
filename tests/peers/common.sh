# shellcheck shell=bash
# shellcheck disable=SC2034 # The scripts that source this file use its variables.
# Where the peers are installed, and the functions that their scripts share.
# KEEP=1 keeps a check's work folder, and LIMIT sets its time limit in seconds.

here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
# shellcheck source=tests/packages.sh
source "$here/../packages.sh"
peers=$tools/peers
spark4=${HEDDLE_PYSPARK:-$tools/pyspark-4.0.1/pyspark}
java=${JAVA_HOME:+$JAVA_HOME/bin/}java
if [ -z "${JAVA_HOME:-}" ] && [ -d "$tools/openjdk" ]; then java=$tools/openjdk/lib/jvm/bin/java; fi
java8=$peers/jdk8/bin/java
# The class path of Hadoop 2.7.4.
hadoop2="$peers/hadoop2/lib/*"
export AWS_EC2_METADATA_DISABLED=true

fail() {
  echo "FAIL: $*" >&2
  exit 1
}

# need PEER...
need() {
  local peer
  for peer; do
    [ -e "$peers/$peer/.installed" ] || fail "$peer is missing; run: tests/peers/install $peer"
  done
}

# Prints the class path of Hadoop 3.4.1's client and its logging, which are among PySpark 4.0.1's jars.
hadoop3() {
  printf '%s\n' "$spark4"/jars/{hadoop-client-,slf4j-api-,log4j-,jcl-over-}*.jar | paste -sd:
}

# free_ports N: prints N distinct loopback ports that are free now. They are below the range from which Linux
# picks the ports of connections, so that none is taken while a server starts.
free_ports() {
  python3 - "$1" <<'END'
import random, socket, sys
held = []
for port in random.sample(range(20000, 32000), 1000):
    try:
        held.append(socket.create_server(("127.0.0.1", port)))
    except OSError:
        continue
    if len(held) == int(sys.argv[1]):
        print(*(server.getsockname()[1] for server in held))
        break
else:
    sys.exit("there are too few free ports")
END
}

# site KEY=VALUE...: prints a Hadoop configuration file.
site() {
  local setting
  echo '<configuration>'
  for setting; do echo "<property><name>${setting%%=*}</name><value>${setting#*=}</value></property>"; done
  echo '</configuration>'
}

# within SECONDS COMMAND...: repeats the command until it succeeds.
within() {
  local end=$((SECONDS + $1))
  shift
  until "$@"; do
    ((SECONDS < end)) || return 1
    sleep 0.2
  done
}

# stop_pid FILE: kills the process in FILE, if its command line still names FILE's folder.
stop_pid() {
  local pid
  pid=$(cat "$1" 2>/dev/null) || return 0
  if grep -qaF "$(dirname "$1")" "/proc/$pid/cmdline" 2>/dev/null; then
    kill -9 "$pid"
    within 20 test ! -e "/proc/$pid/exe"
  fi
  rm -f "$1"
}

# Prints a log4j 1 file that logs to standard error.
log_to_stderr() {
  printf '%s\n' log4j.rootLogger=INFO,e log4j.appender.e=org.apache.log4j.ConsoleAppender \
    log4j.appender.e.target=System.err log4j.appender.e.layout=org.apache.log4j.PatternLayout \
    'log4j.appender.e.layout.ConversionPattern=%d %p %c{2}: %m%n'
}
