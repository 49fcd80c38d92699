#!/bin/bash
# bootstrap_system.sh FOLDER [PACKAGE]...
# Writes FOLDER/system.tar: a system of the host's distribution, with a working dpkg and apt.
set -euo pipefail
folder=$1
shift
packages=(ca-certificates netbase procps python3 python3-pip python3-venv python-is-python3 "$@")

# shellcheck source=/dev/null
read -r distribution suite < <(. /etc/os-release && echo "$ID ${VERSION_CODENAME-}")
case $distribution in
  debian)
    components=main
    archive=http://deb.debian.org/debian
    security=http://deb.debian.org/debian-security
    ;;
  ubuntu)
    components="main universe"
    archive=http://ports.ubuntu.com/ubuntu-ports security=http://ports.ubuntu.com/ubuntu-ports
    if [[ $(dpkg --print-architecture) == amd64 ]]; then
      archive=http://archive.ubuntu.com/ubuntu security=http://security.ubuntu.com/ubuntu
    fi
    ;;
  *)
    echo "A system is built only on Debian or Ubuntu. On this host, use: sbx image pull debian" >&2
    exit 1
    ;;
esac

# The image gets the distribution's own sources.
cat >"$folder/sources.list" <<EOF
deb $archive $suite $components
deb $archive $suite-updates $components
deb $security $suite-security $components
EOF

# It is built from the host's. Until apt has fetched its lists, it does not know whose each source is.
host_sources() {
  # shellcheck disable=SC2016
  apt-get indextargets "$@" --format '$(RELEASE) $(COMPONENT) $(REPO_URI)' 'Created-By: Packages' |
    awk -v suite="$suite" -v components="$components" -v key="/usr/share/keyrings/$distribution-archive-keyring.gpg" \
      '$1 ~ "^" suite "(-updates|-security)?$" && $2 == "main" && !seen[$1]++ {
         print "deb [signed-by=" key "]", $3, $1, components }'
}
mapfile -t mirrors < <(host_sources "Origin: ${distribution^}")
((${#mirrors[@]} > 0)) || mapfile -t mirrors < <(host_sources --no-release-info)
((${#mirrors[@]} > 0)) || mapfile -t mirrors <"$folder/sources.list"

# The host's proxies and credentials apply to the build, and stay out of the image.
{
  apt-config dump Acquire::http Acquire::https
  echo 'Dir::Etc::netrc "/etc/apt/auth.conf"; Dir::Etc::netrcparts "/etc/apt/auth.conf.d";'
  echo 'Acquire::Retries "3"; APT::Sandbox::User "root";'
} >"$folder/apt.conf"

# The folders of manuals stay, since some packages' scripts need them. In a cell pip can harm nothing of the
# host's, so it is not warned off.
cat >"$folder/dpkg.cfg" <<'EOF'
force-unsafe-io
path-exclude=/usr/share/doc/*
path-include=/usr/share/doc/*/copyright
path-exclude=/usr/share/info/*
path-exclude=/usr/share/locale/*/*
path-exclude=/usr/share/man/*
path-include=/usr/share/man/man[1-9]
path-exclude=/usr/lib/python3*/EXTERNALLY-MANAGED
EOF

cat >"$folder/finish" <<'EOF'
set -eu
cp "$FOLDER/sources.list" "$1/etc/apt/sources.list"
cd "$1"
rm -f etc/apt/apt.conf.d/99mmdebstrap etc/apt/sources.list.d/* etc/resolv.conf etc/hostname
echo 'Acquire::Languages "none";' >etc/apt/apt.conf.d/no-languages
echo 'APT::Keep-Downloaded-Packages "false"; Dir::Cache::pkgcache ""; Dir::Cache::srcpkgcache "";' >etc/apt/apt.conf.d/no-caches
: >etc/resolv.conf
echo sandbox >etc/hostname
printf '127.0.0.1 localhost\n127.0.1.1 sandbox\n::1 localhost ip6-localhost\n' >etc/hosts
EOF

export FOLDER=$folder TMPDIR=$folder
# shellcheck disable=SC2016
mmdebstrap --mode=root --variant=apt --format=directory --quiet --include="${packages[*]}" \
  --aptopt="$folder/apt.conf" --dpkgopt="$folder/dpkg.cfg" --customize-hook='sh "$FOLDER/finish" "$1"' \
  "$suite" "$folder/system" "${mirrors[@]}"

# Packages' scripts start no service. mmdebstrap removes a file of this name as it ends.
printf '#!/bin/sh\nexit 101\n' | install -m 755 /dev/stdin "$folder/system/usr/sbin/policy-rc.d"
tar --create --force-local --numeric-owner --one-file-system --exclude='./dev/*' --file "$folder/system.tar" \
  --directory "$folder/system" .
