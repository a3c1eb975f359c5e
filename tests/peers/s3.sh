#!/usr/bin/env bash
# A real S3 server on loopback: SeaweedFS, with the bucket `test`, the access key `tester` and the secret `not-a-secret`.
#
# usage: s3.sh start DIR                     prints http://127.0.0.1:PORT
#        s3.sh curl DIR PATH ARGUMENT...     runs curl with a signed request for PATH, such as /test/name
#        s3.sh stop DIR
set -euo pipefail
# shellcheck source=tests/peers/common.sh
source "$(dirname "$0")/common.sh"
[ $# -ge 2 ] || fail "usage: s3.sh start|curl|stop DIR"
verb=$1
dir=$(realpath -m "$2")
shift 2

request() {
  curl --silent --show-error --fail --max-time 60 --noproxy '*' --aws-sigv4 aws:amz:us-east-1:s3 --user tester:not-a-secret \
    --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "$(cat "$dir/url")$1" "${@:2}"
}

round_trip() {
  request /test -X PUT || true
  request /test/.ready -X PUT -d ready && [ "$(request /test/.ready)" = ready ]
}

start() {
  local part ports flags=() next=0
  need seaweedfs
  mkdir -p "$dir/data"
  cd "$dir"
  echo '{"identities": [{"name": "tester", "actions": ["Admin"],
    "credentials": [{"accessKey": "tester", "secretKey": "not-a-secret"}]}]}' >s3.json
  read -ra ports <<<"$(free_ports 8)"
  for part in s3 master volume filer; do
    flags+=("-$part.port=${ports[next++]}" "-$part.port.grpc=${ports[next++]}")
  done
  "$peers/seaweedfs/bin/weed" server "-dir=$dir/data" -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false \
    -master.peers=none -master.volumeSizeLimitMB=256 -volume.max=32 -volume.preStopSeconds=0 -s3 "-s3.config=$dir/s3.json" \
    -s3.port.iceberg=0 "-filer.localSocket=$dir/filer.sock" "-s3.localSocket=$dir/s3.sock" "${flags[@]}" \
    </dev/null >s3.log 2>&1 &
  echo $! >s3.pid
  echo "http://127.0.0.1:${ports[0]}" >url
  if ! within 100 round_trip >client.log 2>&1; then
    stop_pid "$dir/s3.pid"
    fail "S3 did not start: $(tail s3.log)"
  fi
  cat url
}

case $verb in
  start) start ;;
  curl) request "$@" ;;
  stop) stop_pid "$dir/s3.pid" ;;
  *) fail "usage: s3.sh start|curl|stop DIR" ;;
esac
