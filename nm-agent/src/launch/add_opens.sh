# shellcheck shell=bash
# Prints the options that Hadoop's code needs from Java 17 on, for the first of the arguments that is a Java program.
add_opens() {
  local java home version=
  for java; do
    [[ $java == */* ]] || java=$(command -v "$java") || continue
    home=$(readlink -f "$java") || home=$java
    home=${home%/bin/java}
    if [[ -r $home/release ]]; then
      version=$(<"$home/release")
      version=${version#*JAVA_VERSION=\"}
      break
    elif [[ -x $java ]]; then
      version=$("$java" -version 2>&1)
      version=${version#*version \"}
      break
    fi
  done
  if [[ $version =~ ^[0-9]+ ]] && ((BASH_REMATCH[0] >= 17)); then
    echo --add-opens=java.base/java.lang=ALL-UNNAMED \
      --add-exports=java.base/sun.net.dns=ALL-UNNAMED --add-exports=java.base/sun.net.util=ALL-UNNAMED
  fi
}
